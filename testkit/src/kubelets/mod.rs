//! Plays the kubelets of a small cluster. No container runs: only the API objects change.
//!
//! Pods get no IP address. Services then have no endpoints, so the API server never dials a
//! webhook or an aggregated API that is not there.

mod node;
mod pod;
mod status;

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub use node::{CONTROL_PLANE_NODE, WORKER_NODES};
pub use pod::Fate;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Api;

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);

type Rule = Box<dyn Fn(&Value) -> Fate + Send>;

enum Message {
    /// A new watch has begun, which repeats every pod that exists.
    Relist,
    Event(Value),
    Rule(Rule),
    Stop,
}

/// One control-plane node and two workers, all Ready, whose pods start at once. They stop
/// reporting on drop.
pub struct Kubelets {
    api: Api,
    messages: Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

impl Kubelets {
    pub(crate) fn start(api: &Api) -> Self {
        node::register_all(api);
        let (messages, inbox) = mpsc::channel();
        let (watcher, events) = (api.clone(), messages.clone());
        thread::spawn(move || watch_pods(&watcher, &events));
        let worker = Worker {
            api: api.clone(),
            rule: Box::new(|_| Fate::Run),
            pods: HashMap::new(),
        };
        let kubelets = Self {
            api: api.clone(),
            messages,
            thread: Some(thread::spawn(move || worker.run(&inbox))),
        };
        crate::wait_for("the control plane's own pods to run", || {
            let pods = api.list_labelled("Pod", "kube-system", "tier=control-plane");
            !pods.is_empty() && pods.iter().all(|pod| pod["status"]["phase"] == "Running")
        });
        kubelets
    }

    /// Decides the fate of every pod, present and future.
    pub fn decide(&self, rule: impl Fn(&Value) -> Fate + Send + 'static) {
        let sent = self.messages.send(Message::Rule(Box::new(rule)));
        assert!(sent.is_ok(), "the kubelets have stopped");
    }

    /// Makes the pods whose names start with `prefix` crash-loop, and all others run.
    pub fn crash_loop(&self, prefix: &str) {
        let prefix = prefix.to_owned();
        self.decide(move |pod| match pod["metadata"]["name"].as_str() {
            Some(name) if name.starts_with(&prefix) => Fate::CrashLoop,
            _ => Fate::Run,
        });
    }

    /// Makes every pod run.
    pub fn recover(&self) {
        self.decide(|_| Fate::Run);
    }

    /// Once the pod is Ready, has its first container exit with code 1 and start again. The pod is
    /// Ready again in the same write, so its workload's status shows nothing of it.
    #[track_caller]
    pub fn restart(&self, namespace: &str, pod_name: &str) {
        crate::wait_for(&format!("the pod {pod_name} to be Ready"), || {
            let found = self.api.get("Pod", namespace, pod_name);
            let ready = found.filter(pod::is_ready);
            ready.is_some_and(|it| pod::report(&self.api, &it, status::Step::Restart))
        });
    }

    /// Reports a node as Ready or not.
    pub fn set_node_ready(&self, name: &str, ready: bool) {
        let status = json!({"conditions": node::conditions(ready)});
        self.api.patch_status("Node", "", name, &status);
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns once nobody is listening.
fn watch_pods(api: &Api, events: &Sender<Message>) {
    while events.send(Message::Relist).is_ok() {
        // With no version, the server waits for its cache to reach etcd's revision, and an etcd
        // older than 3.4.31 does not tell it of writes to other kinds.
        let path = "/api/v1/pods?watch=true&resourceVersion=0&timeoutSeconds=60";
        if let Ok(reply) = api.request(Method::GET, path).send() {
            for line in BufReader::new(reply).lines().map_while(Result::ok) {
                let event = serde_json::from_str(&line).unwrap_or_default();
                if events.send(Message::Event(event)).is_err() {
                    return;
                }
            }
        }
        thread::sleep(RETRY);
    }
}

struct Worker {
    api: Api,
    rule: Rule,
    /// By UID, each with whether we have acted on this version of it.
    pods: HashMap<String, (Value, bool)>,
}

impl Worker {
    fn run(mut self, inbox: &Receiver<Message>) {
        let mut next_heartbeat = Instant::now();
        loop {
            let first = inbox.recv_timeout(RETRY).ok();
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Relist => self.pods.clear(),
                    Message::Event(event) => self.note(event),
                    Message::Rule(rule) => {
                        self.rule = rule;
                        self.pods.values_mut().for_each(|(_, done)| *done = false);
                    }
                    Message::Stop => return,
                }
            }
            for (pod, done) in self.pods.values_mut().filter(|(_, done)| !done) {
                *done = pod::settle(&self.api, pod, (self.rule)(pod));
            }
            if Instant::now() >= next_heartbeat {
                node::renew_leases(&self.api);
                next_heartbeat = Instant::now() + HEARTBEAT;
            }
        }
    }

    fn note(&mut self, mut event: Value) {
        let uid = event["object"]["metadata"]["uid"].to_string();
        if event["type"] == "DELETED" {
            self.pods.remove(&uid);
        } else if event["object"]["spec"]["nodeName"].is_string() {
            self.pods.insert(uid, (event["object"].take(), false));
        }
    }
}
