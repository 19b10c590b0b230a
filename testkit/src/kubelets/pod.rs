//! What a kubelet would do with one pod.

use reqwest::Method;
use serde_json::{Value, json};

use super::status::{self, Step};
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
    /// Its containers keep crashing. A pod that is never restarted fails.
    CrashLoop,
    /// Its containers run, and fail their readiness probes.
    NeverReady,
}

/// Brings the pod to its fate, or finishes its deletion. Returns false if that must be tried again.
pub fn settle(api: &Api, pod: &Value, fate: Fate) -> bool {
    let phase = &pod["status"]["phase"];
    let has_ended = phase == "Succeeded" || phase == "Failed";
    let is_deleted = pod["metadata"]["deletionTimestamp"].is_string();
    let policy = &pod["spec"]["restartPolicy"];
    if has_ended && is_deleted {
        let preconditions = json!({"uid": pod["metadata"]["uid"]});
        let options = json!({"gracePeriodSeconds": 0, "preconditions": preconditions});
        let body = ("application/json", &options);
        return is_done(api.try_send(Method::DELETE, &path(pod), Some(body)));
    }
    if has_ended || (!is_deleted && has_met(pod, fate)) {
        return true;
    }
    let step = match fate {
        // A kubelet reports that the pod has ended before it lets the pod go.
        _ if is_deleted && is_ready(pod) => Step::Exit(0),
        _ if is_deleted => Step::Exit(137),
        Fate::Run if policy == "Always" => Step::Run { ready: true },
        Fate::Run => Step::Exit(0),
        Fate::NeverReady => Step::Run { ready: false },
        Fate::Start => Step::Create,
        Fate::ImagePullBackOff => Step::FailToPull,
        Fate::CrashLoop if policy == "Never" => Step::Exit(1),
        Fate::CrashLoop => Step::CrashLoop,
    };
    report(api, pod, step)
}

/// Writes the status that follows the step. Returns false if the pod has changed since it was read.
pub fn report(api: &Api, pod: &Value, step: Step) -> bool {
    let metadata = json!({"resourceVersion": pod["metadata"]["resourceVersion"]});
    let patch = json!({"metadata": metadata, "status": status::after(pod, step)});
    let path = format!("{}/status?fieldManager=kubelet", path(pod));
    let body = ("application/merge-patch+json", &patch);
    is_done(api.try_send(Method::PATCH, &path, Some(body)))
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn has_met(pod: &Value, fate: Fate) -> bool {
    let observed = &pod["status"]["observedGeneration"];
    if !observed.is_null() && *observed != pod["metadata"]["generation"] {
        return false;
    }
    let state = &pod["status"]["containerStatuses"][0]["state"];
    match fate {
        Fate::Run => is_ready(pod),
        Fate::NeverReady => state["running"].is_object() && !is_ready(pod),
        Fate::Start => state["waiting"]["reason"] == "ContainerCreating",
        Fate::ImagePullBackOff => state["waiting"]["reason"] == "ImagePullBackOff",
        Fate::CrashLoop => state["waiting"]["reason"] == "CrashLoopBackOff",
    }
}

fn path(pod: &Value) -> String {
    let text = |field: &str| pod["metadata"][field].as_str().unwrap_or("");
    let (namespace, name) = (text("namespace"), text("name"));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn is_done(reply: reqwest::Result<(u16, Value)>) -> bool {
    reply.is_ok_and(|(code, _)| code < 300 || code == 404)
}
