//! Ways to stop a run at a chosen point. `tests/previous_release` uses them too.

use std::sync::{Arc, Mutex, mpsc};

use jiff::Timestamp;
use testkit::{Action, Outcome, Proxy, Reply, Request, Run, Running, Scenario, wait_for};

/// Chooses the requests that a fault is for.
pub type Filter = fn(&Request) -> bool;

pub fn is_state(request: &Request) -> bool {
    request.path.contains("/kube-system/configmaps")
}

pub fn is_history(request: &Request) -> bool {
    request.path.contains("/kube-system/secrets")
}

/// A request for a Namespace itself, which is where the record is.
pub fn is_namespace(request: &Request) -> bool {
    let name = request.path.strip_prefix("/api/v1/namespaces/");
    name.is_some_and(|name| !name.contains('/'))
}

pub fn is_deployment(request: &Request) -> bool {
    request.path.contains("/deployments")
}

/// A request for one of the addon's objects.
pub fn is_object(request: &Request) -> bool {
    request.path.contains("/namespaces/scenario-") && !is_namespace(request)
}

pub fn refusal(code: u16) -> Action {
    Action::Reply(Reply::status(code, "injected"))
}

/// A proxy with this rule. It withholds the Lease, so that a run which hangs or dies holds up no
/// later run.
pub fn faulty(
    scenario: &Scenario,
    mut rule: impl FnMut(&Request) -> Action + Send + 'static,
) -> Proxy {
    let proxy = scenario.cluster.proxy();
    proxy.on_request(move |request| match request.path.contains("/leases") {
        true => refusal(403),
        false => rule(request),
    });
    proxy
}

pub fn through(proxy: &Proxy, run: Run) -> Run {
    run.env("KUBECONFIG", proxy.kubeconfig())
}

/// Runs it while every request that `filter` chooses gets this status.
pub fn run_refused(scenario: &Scenario, run: Run, code: u16, filter: Filter) -> Outcome {
    let proxy = faulty(scenario, move |request| match filter(request) {
        true => refusal(code),
        false => Action::Pass,
    });
    through(&proxy, run).run()
}

/// Waits for a condition, and fails at once if the run ends without it.
#[track_caller]
pub fn while_running(run: &mut Running, description: &str, condition: impl Fn(&Running) -> bool) {
    wait_for(description, || !run.is_running() || condition(run));
    assert!(condition(run), "the run ended before {description}");
}

/// Kills a run that has stored its state, at a write that `is_fatal`. The server sees no such write.
#[track_caller]
pub fn kill_at(scenario: &Scenario, run: Run, is_fatal: Filter) {
    #[derive(Default)]
    struct Tally {
        is_stored: bool,
        is_stuck: bool,
        unanswered: usize,
    }
    let tally = Arc::new(Mutex::new(Tally::default()));
    let shared = tally.clone();
    let proxy = faulty(scenario, move |request| {
        if !request.is_write() {
            return Action::Pass;
        }
        let mut tally = shared.lock().unwrap();
        tally.is_stuck |= is_fatal(request);
        if is_fatal(request) || (tally.is_stuck && tally.is_stored) {
            return Action::Hang;
        }
        tally.is_stored |= is_state(request);
        tally.unanswered += 1;
        let shared = shared.clone();
        Action::After(Box::new(move || shared.lock().unwrap().unanswered -= 1))
    });
    let mut run = through(&proxy, run).spawn();
    while_running(&mut run, "the fatal write", |_| {
        let tally = tally.lock().unwrap();
        tally.is_stored && tally.is_stuck && tally.unanswered == 0
    });
    run.kill();
}

/// Leaves a protected upgrade of a Deployment applied, past its deadline and not yet judged. The run
/// cannot read the Deployment once it has written it, so it cannot roll back before it is killed.
#[track_caller]
pub fn leave_overdue(scenario: &Scenario, apply: Run, addon: &str) {
    let mut is_applied = false;
    let proxy = faulty(scenario, move |request| {
        is_applied |= is_deployment(request) && request.is_write();
        match is_applied && is_deployment(request) && request.method.is_safe() {
            true => refusal(403),
            false => Action::Pass,
        }
    });
    let apply = apply.args(["--rollback-on-failure=1s"]);
    let mut run = through(&proxy, apply).spawn();
    while_running(&mut run, "its wait", |run| {
        run.stdout().contains("Waiting for") || run.log().contains("is not rolled back while")
    });
    run.kill();
    let status = scenario.cluster.channels(&["status", addon, "-ojson"]);
    let deadline = status.run().json()["addons"][0]["rollbackDeadline"].take();
    let deadline: Timestamp = serde_json::from_value(deadline).expect("a deadline");
    wait_for("the deadline", || Timestamp::now() > deadline);
}

/// A run that stands still at one of its writes.
pub struct Stopped {
    run: Running,
    release: mpsc::Sender<()>,
    _proxy: Proxy,
}

impl Stopped {
    /// Before the server sees the first write that `filter` chooses. The run has no Lease.
    #[track_caller]
    pub fn before(scenario: &Scenario, run: Run, filter: Filter) -> Self {
        Self::start(run, |stop| {
            let mut stop = Some(stop);
            faulty(scenario, move |request| {
                if let Some(stop) = stop.take_if(|_| request.is_write() && filter(request)) {
                    stop();
                }
                Action::Pass
            })
        })
    }

    /// After the server has made that write. The run holds the Lease, and goes on renewing it.
    #[track_caller]
    pub fn after(scenario: &Scenario, run: Run, filter: Filter) -> Self {
        Self::start(run, |stop| {
            let proxy = scenario.cluster.proxy();
            let mut stop = Some(stop);
            proxy.on_request(move |request| {
                let stop = stop.take_if(|_| request.is_write() && filter(request));
                stop.map_or(Action::Pass, Action::After)
            });
            proxy
        })
    }

    #[track_caller]
    fn start(run: Run, proxy: impl FnOnce(Box<dyn FnOnce() + Send>) -> Proxy) -> Self {
        let (release, released) = mpsc::channel();
        let arrived = Arc::new(Mutex::new(false));
        let arrive = arrived.clone();
        let proxy = proxy(Box::new(move || {
            *arrive.lock().unwrap() = true;
            let _ = released.recv();
        }));
        let mut run = through(&proxy, run).spawn();
        while_running(&mut run, "the write", |_| *arrived.lock().unwrap());
        Self {
            run,
            release,
            _proxy: proxy,
        }
    }

    /// Lets it go on, and waits for its end.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        drop(self.release);
        self.run.wait()
    }
}
