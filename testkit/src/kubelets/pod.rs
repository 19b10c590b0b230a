//! What a kubelet would report of one pod.

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Api;
use crate::api::items;

/// What becomes of a scheduled pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is Ready, or has succeeded if it is a Job's.
    Run,
    /// It stays in `ContainerCreating`.
    Start,
    /// Its image cannot be pulled.
    ImagePullBackOff,
    /// Its containers keep crashing.
    CrashLoop,
}

impl Fate {
    fn waiting_reason(self) -> Option<&'static str> {
        match self {
            Self::Run => None,
            Self::Start => Some("ContainerCreating"),
            Self::ImagePullBackOff => Some("ImagePullBackOff"),
            Self::CrashLoop => Some("CrashLoopBackOff"),
        }
    }
}

/// Brings the pod to its fate, or finishes its deletion. Returns false if that must be tried again.
pub fn settle(api: &Api, pod: &Value, fate: Fate) -> bool {
    let metadata = &pod["metadata"];
    let text = |field: &str| metadata[field].as_str().unwrap_or("");
    let (namespace, name) = (text("namespace"), text("name"));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let reply = if metadata["deletionTimestamp"].is_string() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        api.try_send(Method::DELETE, &path, Some(("application/json", &options)))
    } else if has_met(pod, fate) {
        return true;
    } else {
        let patch = json!({"metadata": {"uid": metadata["uid"]}, "status": status(pod, fate)});
        let path = format!("{path}/status?fieldManager=kubelet");
        let body = ("application/merge-patch+json", &patch);
        api.try_send(Method::PATCH, &path, Some(body))
    };
    reply.is_ok_and(|(code, _)| code < 300 || code == 404)
}

fn has_met(pod: &Value, fate: Fate) -> bool {
    let status = &pod["status"];
    let is_ready = items(&status["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    let waiting = &status["containerStatuses"][0]["state"]["waiting"]["reason"];
    let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
    has_ended || fate.waiting_reason().map_or(is_ready, |why| waiting == why)
}

fn status(pod: &Value, fate: Fate) -> Value {
    let spec = &pod["spec"];
    let running = json!({"running": {"startedAt": now()}});
    let completed = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
    let (phase, state) = match (fate, fate.waiting_reason()) {
        (_, None) if spec["restartPolicy"] == "Always" => ("Running", running.clone()),
        (_, None) => ("Succeeded", completed.clone()),
        (Fate::CrashLoop, reason) => {
            let message = "back-off 40s restarting failed container";
            let waiting = json!({"waiting": {"reason": reason, "message": message}});
            ("Running", waiting)
        }
        (_, reason) => ("Pending", json!({"waiting": {"reason": reason}})),
    };
    let ready = state["running"].is_object();
    let containers = items(&spec["containers"]).iter().map(|container| {
        let mut status = container_status(container, &state, ready);
        if fate == Fate::CrashLoop {
            status["restartCount"] = json!(3);
            status["lastState"] = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
        }
        status
    });
    let init_containers = items(&spec["initContainers"]).iter().map(|container| {
        let is_sidecar = container["restartPolicy"] == "Always";
        let state = if is_sidecar { &running } else { &completed };
        container_status(container, state, true)
    });
    json!({
        "phase": phase,
        "startTime": pod["status"].get("startTime").cloned().unwrap_or_else(now),
        "conditions": [
            condition("PodScheduled", true),
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "initContainerStatuses": init_containers.collect::<Value>(),
        "containerStatuses": containers.collect::<Value>(),
    })
}

fn container_status(container: &Value, state: &Value, ready: bool) -> Value {
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "ready": ready,
        "started": state["running"].is_object(),
        "restartCount": 0,
    })
}

pub fn condition(kind: &str, holds: bool) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "lastTransitionTime": now()})
}

fn now() -> Value {
    json!(format!("{:.0}", Timestamp::now()))
}
