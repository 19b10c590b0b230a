//! What may be said of an object that holds a decrypted value, which its controller and its pods
//! can quote. The verdict and its code stay as they are.

use serde_json::Value;

use super::inputs::is_custom;
use super::pods::{self, PodState, pod_state};
use super::status::Condition;
use super::verdict::{Cause, Health, reason::*};
use crate::k8s::object::ObjectId;
use crate::k8s::text::MASK;

pub const WITHHELD: &str = "the message is withheld, as it may quote a decrypted value";

/// The codes whose messages are our own words, up to any condition that they quote.
const OWN_WORDS: [&str; 17] = [
    MISSING,
    REMOVED,
    TERMINATING,
    NO_STATUS,
    STALE_STATUS,
    RULE_UNHEALTHY,
    RULE_NOT_READY,
    NOT_READY,
    AWAITING_CONSUMER,
    AWAITING_ADDRESS,
    AWAITING_NODE_ROLL,
    AWAITING_PODS,
    ROLLING_OUT,
    BELOW_MINIMUM,
    UNAVAILABLE,
    REPLICA_FAILURE,
    VOLUME_LOST,
];

pub(super) fn verdict(object: &Value, verdict: Health) -> Health {
    let id = ObjectId::of(object);
    if id.group_kind() == ("", "Pod") && verdict == pods::judge(object) {
        return pods::judge(&without_quotes(object));
    }
    let reworded = |cause: Cause| Cause {
        message: message(object, &id, &cause),
        ..cause
    };
    match verdict {
        Health::Ready(note) => Health::Ready(note.map(reworded)),
        Health::Progressing(cause) => Health::Progressing(reworded(cause)),
        Health::Unhealthy(cause) => Health::Unhealthy(reworded(cause)),
    }
}

fn message(object: &Value, id: &ObjectId, cause: &Cause) -> String {
    let is_own = OWN_WORDS.contains(&cause.reason.as_str())
        || (cause.reason == IN_PROGRESS
            && matches!(
                id.group_kind(),
                ("batch", "Job") | ("", "PersistentVolumeClaim")
            ));
    let quoted = Condition::all(object).filter_map(|it| {
        let start = cause.message.find(&format!("{}={}", it.kind, it.status))?;
        Some((start, it)).filter(|_| start == 0 || is_own)
    });
    match quoted.min_by_key(|(start, _)| *start) {
        Some((start, condition)) => {
            // Kubernetes's own reasons are codes, and another controller's can be anything.
            let bare = Condition {
                reason: if is_custom(id) { "" } else { condition.reason },
                message: "",
                ..condition
            };
            format!("{}{bare}; {WITHHELD}", &cause.message[..start])
        }
        None if is_own => cause.message.clone(),
        None => WITHHELD.to_owned(),
    }
}

/// How a pod is doing whose workload may hold a decrypted value.
pub fn pod_state_of(pod: &Value, is_decrypted: bool) -> Option<PodState> {
    match is_decrypted {
        true => pod_state(&without_quotes(pod)),
        false => pod_state(pod),
    }
}

/// The pod without its images, and without the scheduler's words, which name what it asks for.
fn without_quotes(pod: &Value) -> Value {
    let mut pod = pod.clone();
    for (list, field) in [
        ("/status/conditions", "message"),
        ("/status/containerStatuses", "image"),
        ("/status/initContainerStatuses", "image"),
    ] {
        let items = pod.pointer_mut(list).and_then(Value::as_array_mut);
        for text in items
            .into_iter()
            .flatten()
            .filter_map(|it| it.get_mut(field))
        {
            *text = MASK.into();
        }
    }
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::judge::{Context, judge};
    use super::*;

    #[test]
    fn a_verdict_keeps_its_code_and_quotes_no_value() {
        let condition = |kind, status, reason| json!([{"type": kind, "status": status, "reason": reason, "message": "hunter2"}]);
        let pulling = json!([{"name": "c", "image": "hunter2", "state": {"waiting": {"reason": "ErrImagePull"}}}]);
        for (version, kind, status, said) in [
            (
                "a.io/v1",
                "A",
                json!({"conditions": condition("Ready", "False", "hunter2")}),
                "Ready=False;",
            ),
            (
                "a.io/v1",
                "A",
                json!({"phase": "Failed at hunter2"}),
                WITHHELD,
            ),
            (
                "a.io/v1",
                "A",
                json!({"parents": [{"conditions": condition("Failed", "True", "")}]}),
                WITHHELD,
            ),
            (
                "apps/v1",
                "Deployment",
                json!({"conditions": condition("ReplicaFailure", "True", "FailedCreate")}),
                "0 of 1 pods updated; ReplicaFailure=True (FailedCreate);",
            ),
            (
                "batch/v1",
                "Job",
                json!({"conditions": condition("Failed", "True", "PodFailurePolicy")}),
                "Failed=True (PodFailurePolicy);",
            ),
            (
                "v1",
                "Pod",
                json!({"containerStatuses": pulling}),
                "ErrImagePull for image ***",
            ),
            (
                "v1",
                "Pod",
                json!({"conditions": condition("PodScheduled", "False", "")}),
                "is unschedulable",
            ),
        ] {
            let object = json!({"apiVersion": version, "kind": kind, "status": status});
            let context = Context {
                is_decrypted: true,
                ..Context::default()
            };
            let (plain, masked) = (Health::of(&object), judge(&object, &context));
            let (before, after) = (plain.cause().unwrap(), masked.cause().unwrap());
            assert!(before.message.contains("hunter2"), "{before:?}");
            assert!(
                after.message.contains(said) && !after.message.contains("hunter2"),
                "{after:?}"
            );
            assert_eq!(
                (plain.severity(), &before.reason),
                (masked.severity(), &after.reason)
            );
        }
    }
}
