//! A pod's status, as a kubelet writes it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::items;

/// What happens to a pod's containers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Create,
    FailToPull,
    Run {
        ready: bool,
    },
    /// The first container exits with code 1, and is started again.
    Restart,
    CrashLoop,
    /// They end for good, with this code.
    Exit(u8),
}

/// The pod's status after the step. What the step does not change keeps its time and its count.
pub fn after(pod: &Value, step: Step) -> Value {
    let now = now();
    let (spec, before) = (&pod["spec"], &pod["status"]);
    let containers = items(&spec["containers"]).iter().enumerate();
    let containers: Vec<_> = containers
        .map(|(index, container)| {
            let step = match step {
                Step::Restart if index > 0 => Step::Run { ready: true },
                step => step,
            };
            container_after(container, &before["containerStatuses"][index], step, &now)
        })
        .collect();
    let init_containers = items(&spec["initContainers"]).iter().enumerate();
    let init_containers = init_containers.map(|(index, container)| {
        let is_sidecar = container["restartPolicy"] == "Always";
        let before = &before["initContainerStatuses"][index];
        if is_sidecar && !matches!(step, Step::Exit(_)) {
            return container_after(container, before, Step::Run { ready: true }, &now);
        }
        if before["state"]["terminated"].is_object() {
            return before.clone();
        }
        let mut status = container_after(container, before, Step::Exit(0), &now);
        status["ready"] = json!(!is_sidecar);
        status
    });
    let phase = match step {
        Step::Create | Step::FailToPull => "Pending",
        Step::Run { .. } | Step::Restart | Step::CrashLoop => "Running",
        Step::Exit(0) => "Succeeded",
        Step::Exit(_) => "Failed",
    };
    json!({
        "observedGeneration": pod["metadata"]["generation"],
        "phase": phase,
        "startTime": before.get("startTime").unwrap_or(&now),
        "conditions": conditions(pod, &containers, step, &now),
        "initContainerStatuses": init_containers.collect::<Value>(),
        "containerStatuses": containers,
    })
}

fn container_after(container: &Value, before: &Value, step: Step, now: &Value) -> Value {
    let started_at = before["state"]["running"].get("startedAt").unwrap_or(now);
    let terminated = |code: u8, started_at: &Value| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started_at, "finishedAt": now}})
    };
    let was_backing_off = before["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    let mut restarts = before["restartCount"].as_u64().unwrap_or(0);
    let mut last_state = before.get("lastState").cloned().unwrap_or(json!({}));
    let state = match step {
        Step::Create => json!({"waiting": {"reason": "ContainerCreating"}}),
        Step::FailToPull => {
            let message = format!("Back-off pulling image {}", container["image"]);
            json!({"waiting": {"reason": "ImagePullBackOff", "message": message}})
        }
        Step::Run { .. } => {
            restarts += u64::from(was_backing_off);
            json!({"running": {"startedAt": started_at}})
        }
        Step::Restart => {
            restarts += 1;
            last_state = terminated(1, started_at);
            json!({"running": {"startedAt": now}})
        }
        Step::CrashLoop => {
            if !was_backing_off {
                restarts += 3;
                last_state = terminated(1, now);
            }
            let message = "back-off 40s restarting failed container";
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
        }
        Step::Exit(code) => terminated(code, started_at),
    };
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": matches!(step, Step::Run { ready: true } | Step::Restart),
        "started": state["running"].is_object(),
        "restartCount": restarts,
        "state": state,
        "lastState": last_state,
    })
}

fn conditions(pod: &Value, containers: &[Value], step: Step, now: &Value) -> Value {
    let condition = |kind: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        let mut earlier = items(&pod["status"]["conditions"]).iter();
        let unchanged = earlier.find(|it| it["type"] == kind && it["status"] == status);
        let since = unchanged.map_or(now, |it| &it["lastTransitionTime"]);
        let generation = &pod["metadata"]["generation"];
        json!({"type": kind, "status": status, "lastTransitionTime": since, "observedGeneration": generation})
    };
    let unready = containers.iter().filter(|it| it["ready"] == false);
    let unready: Vec<_> = unready.filter_map(|it| it["name"].as_str()).collect();
    let readiness = |kind| {
        let mut condition = condition(kind, unready.is_empty());
        match step {
            Step::Run { ready: true } => {}
            // The pod was not Ready for the moment between the two runs.
            Step::Restart => condition["lastTransitionTime"] = now.clone(),
            Step::Exit(0) => condition["reason"] = json!("PodCompleted"),
            Step::Exit(_) => condition["reason"] = json!("PodFailed"),
            _ => {
                let names = unready.join(" ");
                condition["reason"] = json!("ContainersNotReady");
                condition["message"] = json!(format!("containers with unready status: [{names}]"));
            }
        }
        condition
    };
    let has_sandbox = !matches!(step, Step::Create | Step::Exit(_));
    let mut initialized = condition("Initialized", true);
    if step == Step::Exit(0) {
        initialized["reason"] = json!("PodCompleted");
    }
    json!([
        condition("PodReadyToStartContainers", has_sandbox),
        initialized,
        readiness("Ready"),
        readiness("ContainersReady"),
        condition("PodScheduled", true),
    ])
}

pub fn now() -> Value {
    json!(format!("{:.0}", Timestamp::now()))
}
