//! The proxy between the binary and the API server. It notes the writes, spoils one of them, and
//! plays the Deployment and Job controllers before it answers, so that nothing has to wait.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use testkit::{Action, Api, ControlPlane, Outcome, Proxy, Request, Run, wait_for};

use super::subject::{BROKEN, MARKER};
use super::{is_lease, refusal};

/// What happens to one write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The runner gets SIGKILL, and the server never sees the write. Of the writes that were sent
    /// beside that one, chance decides which it does.
    Kill,
    /// The answer is a 403, which is not retried.
    Refuse,
}

/// What has been seen since the channel last changed or the addon was retried.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// The number of the revision that each write to an object was from, in order.
    pub written: Vec<u8>,
    /// The revision that `status` first called rejected, and how many writes had been made by then.
    pub rejected: Option<(u8, usize)>,
    /// How often each Job was created.
    pub jobs: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Shared {
    attempt: Attempt,
    /// The fault, and how many writes are to pass before it.
    planned: Option<(Fault, usize)>,
    spoilt: Option<Request>,
    /// It stays set until the next run, so that nothing that the dead runner had sent gets through.
    is_dying: bool,
    /// Each write holds a clone until it is answered, or its connection closes.
    in_flight: Arc<()>,
    file_to_lose: Option<PathBuf>,
}

impl Shared {
    fn is_quiet(&self) -> bool {
        Arc::strong_count(&self.in_flight) == 1
    }
}

pub struct Traffic {
    proxy: Proxy,
    shared: Arc<Mutex<Shared>>,
}

fn revision_in(request: &Request) -> Option<u8> {
    // The state may quote anything, and a hook is written to again when it has ended.
    if request.path.contains("kube-system") || request.path.contains("/jobs") {
        return None;
    }
    let body = String::from_utf8_lossy(&request.body);
    body.split_once(MARKER)?.1.split_once('.')?.0.parse().ok()
}

fn is_broken(workload: &Value) -> bool {
    workload["spec"].to_string().contains(BROKEN)
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn roll_out_deployments(api: &Api, shared: &mut Shared) {
    for deployment in api.list("Deployment", "default") {
        let ready = u8::from(!is_broken(&deployment));
        let status = json!({"observedGeneration": deployment["metadata"]["generation"], "replicas": 1,
            "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready});
        api.patch_status("Deployment", "default", name(&deployment), &status);
        if let Some(file) = shared.file_to_lose.take_if(|_| ready == 0) {
            std::fs::remove_file(file).unwrap();
        }
    }
}

fn run_jobs(api: &Api, shared: &mut Shared) {
    for job in api.list("Job", "default") {
        if job["status"]["startTime"].is_null() {
            *shared.attempt.jobs.entry(name(&job).into()).or_default() += 1;
            api.end_job("default", name(&job), !is_broken(&job));
        }
    }
}

impl Traffic {
    pub fn start(cluster: &ControlPlane, mut rng: fastrand::Rng) -> Self {
        let (proxy, shared) = (cluster.proxy(), Arc::<Mutex<Shared>>::default());
        let (api, for_rule) = (cluster.api().clone(), shared.clone());
        proxy.on_request(move |request| {
            if !request.is_write() {
                return Action::Pass;
            }
            let mut shared = for_rule.lock().unwrap();
            if shared.is_dying && (shared.is_quiet() || rng.bool()) {
                return Action::Hang;
            }
            match &mut shared.planned {
                Some(_) if is_lease(request) || request.path.contains("/events") => {}
                Some((fault, 0)) => {
                    let fault = *fault;
                    shared.planned = None;
                    shared.spoilt = Some(request.clone());
                    shared.is_dying = fault == Fault::Kill;
                    return match fault {
                        Fault::Kill => Action::Hang,
                        Fault::Refuse => refusal(403),
                    };
                }
                Some((_, before)) => *before -= 1,
                None => {}
            }
            shared.attempt.written.extend(revision_in(request));
            let in_flight = shared.in_flight.clone();
            let (api, shared, path) = (api.clone(), for_rule.clone(), request.path.clone());
            Action::After(Box::new(move || {
                let mut shared = shared.lock().unwrap();
                if path.contains("/deployments") {
                    roll_out_deployments(&api, &mut shared);
                } else if path.contains("/jobs") {
                    run_jobs(&api, &mut shared);
                }
                drop(in_flight);
            }))
        });
        Self { proxy, shared }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap()
    }

    /// A run of the binary through the proxy.
    pub fn channels(&self, arguments: &[&str]) -> Run {
        self.shared().is_dying = false;
        self.proxy.channels(arguments)
    }

    pub fn attempt(&self) -> Attempt {
        self.shared().attempt.clone()
    }

    pub fn begin_attempt(&self) {
        self.shared().attempt = Attempt::default();
    }

    pub fn note_rejected(&self, number: u8) {
        let attempt = &mut self.shared().attempt;
        attempt
            .rejected
            .get_or_insert((number, attempt.written.len()));
    }

    /// Removes the file once a broken Deployment is written, as when an upgrade breaks DNS.
    pub fn lose_with_broken_deployment(&self, file: Option<PathBuf>) {
        self.shared().file_to_lose = file;
    }

    /// Spoils the run's write number `at`, not counting the Lease or Events. Returns how the run
    /// ended, and that write unless the run made fewer.
    pub fn spoil(&self, run: Run, fault: Fault, at: usize) -> (Outcome, Option<Request>) {
        self.shared().planned = Some((fault, at));
        let mut run = run.spawn();
        wait_for("the write or the end", || {
            self.shared().spoilt.is_some() || !run.is_running()
        });
        if let Some(write) = &self.shared().spoilt {
            println!("{fault:?} at write {at}: {} {}", write.method, write.path);
        }
        // No write may still be on its way when the next run starts.
        wait_for("the run to be cut off or to end", || {
            let has_ended = !run.is_running();
            let shared = self.shared();
            (shared.is_dying || has_ended) && shared.is_quiet()
        });
        let is_dying = self.shared().is_dying;
        let outcome = if is_dying { run.kill() } else { run.wait() };
        let mut shared = self.shared();
        shared.planned = None;
        (outcome, shared.spoilt.take())
    }
}
