//! How a pod is doing, and what that means for its workload.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::allowlists::{IMAGE_FAILURES, START_FAILURES};
use super::status::{Condition, is_being_deleted};
use super::verdict::{Cause, Health, reason, terminating};
use crate::k8s::object::{items_at, text_at};
use crate::k8s::text::shortened;

/// The kubelet forgets a container's crashes once it has run for this long.
const BACK_OFF_RESET: SignedDuration = SignedDuration::from_mins(10);

/// A Deployment's default, since no other workload has one of its own.
const PROGRESS_DEADLINE: SignedDuration = SignedDuration::from_mins(10);

/// From the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A container keeps crashing, or has no image.
    Broken,
    /// It was ready, and no longer is.
    Lapsed,
    /// It waits for something that a rollout often has to wait for: a node, a port, a Secret.
    Blocked,
    Starting,
    /// It has ended. Evicted pods linger long after they were replaced.
    Failed,
    /// It is being deleted, so its controller is about to replace it.
    Leaving,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum PodLocation {
    InitContainer,
    Container,
    Pod,
}

/// Whether a pod is ready, and why not. The least in order is the most telling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodState {
    kind: Kind,
    place: PodLocation,
    /// Starts with the pod's name, which therefore breaks ties.
    message: String,
    reason: &'static str,
    /// Since when its containers have run without its ever being ready.
    running_since: Option<Timestamp>,
    /// Its containers were ready when its node was last heard of.
    has_lost_node: bool,
}

/// Where a pod stands with which nothing is wrong.
pub(super) enum Passage {
    Coming,
    Ready,
    Going,
}

impl PodState {
    pub(super) fn passage(&self) -> Option<Passage> {
        match self.kind {
            Kind::Ready => Some(Passage::Ready),
            Kind::Starting => Some(Passage::Coming),
            Kind::Blocked if self.reason == reason::UNSCHEDULABLE => Some(Passage::Coming),
            Kind::Leaving | Kind::Failed => Some(Passage::Going),
            Kind::Lapsed if self.has_lost_node => Some(Passage::Going),
            Kind::Broken | Kind::Blocked | Kind::Lapsed => None,
        }
    }
}

/// `None` for a pod that has succeeded.
pub fn pod_state(pod: &Value) -> Option<PodState> {
    let phase = text_at(pod, "/status/phase");
    let ready = Condition::find(pod, "Ready");
    let untroubled = |kind| PodState {
        kind,
        place: PodLocation::Pod,
        message: String::new(),
        reason: "",
        running_since: None,
        has_lost_node: false,
    };
    if is_being_deleted(pod) {
        return Some(untroubled(Kind::Leaving));
    }
    if phase == "Succeeded" {
        return None;
    }
    let name = text_at(pod, "/metadata/name");
    let of_pod = |kind, reason, what: &str| PodState {
        kind,
        place: PodLocation::Pod,
        message: format!("pod {name} {}", shortened(what, 400)),
        reason,
        running_since: None,
        has_lost_node: false,
    };
    if phase == "Failed" {
        let what = match text_at(pod, "/status/reason") {
            "" => format!("has failed{}", failed_container(pod).unwrap_or_default()),
            why => format!("has failed ({why})"),
        };
        return Some(of_pod(Kind::Failed, reason::POD_FAILED, &what));
    }
    if ready.is_some_and(|ready| ready.is_true()) {
        return Some(untroubled(Kind::Ready));
    }
    let of_containers = [
        (PodLocation::InitContainer, "/status/initContainerStatuses"),
        (PodLocation::Container, "/status/containerStatuses"),
    ]
    .into_iter()
    .flat_map(|(place, list)| {
        let containers = items_at(pod, list).iter();
        containers.filter_map(move |container| container_trouble(name, place, container))
    });
    if let Some(worst) = of_containers.min() {
        return Some(worst);
    }
    if let Some(unplaced) = Condition::find(pod, "PodScheduled").filter(Condition::is_false) {
        let what = match unplaced.message {
            "" => "is unschedulable".to_owned(),
            why => format!("is unschedulable: {why}"),
        };
        return Some(of_pod(Kind::Blocked, reason::UNSCHEDULABLE, &what));
    }
    Some(match ready {
        Some(ready) if matches!(phase, "Running" | "Unknown") && was_ready(pod, &ready) => {
            let what = format!("is not ready{}", unready_containers(pod));
            PodState {
                has_lost_node: unready_containers(pod).is_empty()
                    && ready.reason != "ReadinessGatesNotReady",
                ..of_pod(Kind::Lapsed, reason::POD_NOT_READY, &what)
            }
        }
        _ if phase == "Running" => {
            let starts = items_at(pod, "/status/containerStatuses")
                .iter()
                .filter_map(|it| text_at(it, "/state/running/startedAt").parse().ok());
            let what = format!("is starting{}", awaited_probe(pod).unwrap_or_default());
            PodState {
                running_since: starts.min(),
                ..of_pod(Kind::Starting, reason::POD_STARTING, &what)
            }
        }
        _ => of_pod(Kind::Starting, reason::POD_STARTING, "is starting"),
    })
}

/// Only a probe keeps a running container from being ready, and `started` tells which.
fn awaited_probe(pod: &Value) -> Option<String> {
    let container = items_at(pod, "/status/containerStatuses")
        .iter()
        .find(|it| it["ready"] != true && it["state"]["running"].is_object())?;
    let name = text_at(container, "/name");
    let probe = match container["started"].as_bool()? {
        true => "readiness",
        false => "startup",
    };
    Some(format!(
        " (container {name} has not passed its {probe} probe)"
    ))
}

/// The kubelet's reason, such as `OOMKilled`, and the exit code.
fn failed_container(pod: &Value) -> Option<String> {
    let mut containers = ["/status/initContainerStatuses", "/status/containerStatuses"]
        .into_iter()
        .flat_map(|list| items_at(pod, list));
    containers.find_map(|container| {
        let ended = &container["state"]["terminated"];
        let code = ended["exitCode"].as_i64().filter(|code| *code != 0)?;
        Some(format!(
            " (container {}: {}, exit code {code})",
            text_at(container, "/name"),
            ended["reason"].as_str().unwrap_or("Error")
        ))
    })
}

/// Quotes nothing that the container or its runtime wrote, since that may hold a secret.
fn container_trouble(pod: &str, place: PodLocation, container: &Value) -> Option<PodState> {
    let waiting = text_at(container, "/state/waiting/reason");
    let among = |reasons: &[&'static str]| reasons.iter().copied().find(|it| *it == waiting);
    let (kind, reason, detail) = if let Some(reason) = among(IMAGE_FAILURES) {
        let image = text_at(container, "/image");
        (Kind::Broken, reason, format!(" for image {image}"))
    } else if waiting == reason::CRASH_LOOP || is_between_crashes(container) {
        let last_run = &container["lastState"]["terminated"];
        // Exit code 137 alone is also what a kill after a failed liveness probe gives.
        let why = match text_at(last_run, "/reason") {
            "OOMKilled" => " (OOMKilled)",
            _ => "",
        };
        let code = last_run["exitCode"].as_i64();
        let detail = code.map(|code| format!(" after exit code {code}{why}"));
        (Kind::Broken, reason::CRASH_LOOP, detail.unwrap_or_default())
    } else {
        (Kind::Blocked, among(START_FAILURES)?, String::new())
    };
    let noun = match place {
        PodLocation::InitContainer => "init container",
        _ => "container",
    };
    let name = text_at(container, "/name");
    Some(PodState {
        kind,
        place,
        message: format!("pod {pod}, {noun} {name}: {reason}{detail}"),
        reason,
        running_since: None,
        has_lost_node: false,
    })
}

/// The kubelet says `CrashLoopBackOff` only while it waits. Without this, the verdict would turn
/// good again at each attempt.
fn is_between_crashes(container: &Value) -> bool {
    let is_quick_crash = |run: &Value| {
        let time = |field| text_at(run, field).parse::<Timestamp>().ok();
        let span = time("/startedAt").zip(time("/finishedAt"));
        run["exitCode"].as_i64().is_some_and(|code| code != 0)
            && span.is_some_and(|(start, end)| end.duration_since(start) < BACK_OFF_RESET)
    };
    let ended = &container["state"]["terminated"];
    container["ready"] != true
        && container["restartCount"].as_u64() >= Some(2)
        && is_quick_crash(&container["lastState"]["terminated"])
        && (ended.is_null() || is_quick_crash(ended))
}

/// A pod that has never been ready has had `Ready=False` since before its containers started.
fn was_ready(pod: &Value, ready: &Condition) -> bool {
    let first_start = items_at(pod, "/status/containerStatuses")
        .iter()
        .filter(|container| container["restartCount"].as_u64().unwrap_or(0) == 0)
        .map(|container| text_at(container, "/state/running/startedAt"))
        .filter_map(|time| time.parse::<Timestamp>().ok())
        .max();
    let unready_since = ready.changed_at.parse::<Timestamp>().ok();
    let first_start = first_start.or_else(|| text_at(pod, "/status/startTime").parse().ok());
    unready_since
        .zip(first_start)
        .is_none_or(|(since, start)| since > start)
}

fn unready_containers(pod: &Value) -> String {
    let names: Vec<_> = items_at(pod, "/status/containerStatuses")
        .iter()
        .filter(|container| container["ready"] != true)
        .map(|container| text_at(container, "/name"))
        .collect();
    if names.is_empty() {
        String::new()
    } else {
        format!(" (container {})", names.join(", "))
    }
}

/// The verdict for a pod that is itself the object.
pub fn judge(pod: &Value) -> Health {
    let Some(state) = pod_state(pod) else {
        return Health::Ready(None);
    };
    let cause = Cause::new(state.reason, state.message);
    match state.kind {
        Kind::Broken | Kind::Lapsed | Kind::Failed => Health::Unhealthy(cause),
        Kind::Blocked | Kind::Starting => Health::Progressing(cause),
        Kind::Leaving => terminating(),
        Kind::Ready => Health::Ready(None),
    }
}

/// A workload's verdict while its pods, which may yet explain it, are being read.
pub fn before_pods(workload: Health) -> Health {
    match workload {
        Health::Unhealthy(own) if own.reason == reason::UNAVAILABLE => {
            Health::progressing(reason::BELOW_MINIMUM, own.message)
        }
        other => other,
    }
}

/// Adds the most telling of the pods' troubles to a verdict that is not Ready.
///
/// A broken pod raises the verdict. Pods that are merely on their way explain a Deployment's
/// unavailability, or every drain of a node and every scale-up from zero would raise an alarm.
pub fn with_pods<'a>(workload: Health, pods: impl IntoIterator<Item = &'a PodState>) -> Health {
    let pods: Vec<&PodState> = pods.into_iter().collect();
    let worst_living = pods
        .iter()
        .map(|pod| pod.kind)
        .filter(|kind| *kind != Kind::Failed)
        .min();
    let workload = match worst_living {
        Some(Kind::Starting | Kind::Leaving | Kind::Ready) => before_pods(workload),
        _ => workload,
    };
    let (Health::Progressing(own) | Health::Unhealthy(own)) = &workload else {
        return workload;
    };
    let is_gone = [reason::MISSING, reason::TERMINATING].contains(&own.reason.as_str());
    let Some(worst) = pods.into_iter().min().filter(|_| !is_gone) else {
        return workload;
    };
    let code = match worst.kind {
        Kind::Broken | Kind::Blocked => worst.reason,
        Kind::Lapsed if own.reason == reason::BELOW_MINIMUM => reason::UNAVAILABLE,
        Kind::Lapsed | Kind::Starting | Kind::Failed => &own.reason,
        Kind::Leaving | Kind::Ready => return workload,
    };
    let cause = Cause::new(code, format!("{}; {}", worst.message, own.message));
    if worst.kind == Kind::Broken || code == reason::UNAVAILABLE {
        return Health::Unhealthy(cause);
    }
    match &workload {
        Health::Unhealthy(_) => Health::Unhealthy(Cause {
            advisory: own.advisory,
            ..cause
        }),
        _ => Health::Progressing(cause),
    }
}

/// Calls a DaemonSet or StatefulSet stalled once a pod has run past the deadline and never been
/// ready. Also returns when that will be, if it is still to come.
pub fn with_deadline<'a>(
    workload: Health,
    kind: &str,
    pods: impl IntoIterator<Item = &'a PodState>,
    now: Timestamp,
) -> (Health, Option<Timestamp>) {
    let oldest = pods
        .into_iter()
        .filter_map(|pod| {
            Some((
                pod.running_since?.checked_add(PROGRESS_DEADLINE).ok()?,
                &pod.message,
            ))
        })
        .min();
    match (
        &workload,
        oldest.filter(|_| ["DaemonSet", "StatefulSet"].contains(&kind)),
    ) {
        (Health::Progressing(own), Some((deadline, pod))) if deadline <= now => {
            let rest = own
                .message
                .strip_prefix(&format!("{pod}; "))
                .unwrap_or(&own.message);
            let pod = pod.split(" is starting").next().unwrap_or(pod);
            (
                Health::advisory(
                    reason::STALLED,
                    format!("{pod} has run for over 10 minutes, and has never been ready; {rest}"),
                ),
                None,
            )
        }
        (Health::Progressing(_), Some((deadline, _))) => (workload, Some(deadline)),
        _ => (workload, None),
    }
}
