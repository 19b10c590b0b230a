//! Rules for the kinds that own pods.
//!
//! A count of pods cannot tell a node that is joining from a pod that is broken, so a shortfall is
//! Progressing here, and only the pods' own state makes it worse.

use serde_json::Value;

use super::status::{Condition, count, generation};
use super::verdict::{Health, reason};
use crate::k8s::object::text_at;

pub fn deployment(object: &Value) -> Health {
    if is_unobserved(object) {
        return Health::no_status();
    }
    let progress = Condition::find(object, "Progressing");
    if let Some(stuck) = progress.filter(Condition::is_false) {
        let code = match stuck.reason {
            reason::DEADLINE_EXCEEDED => reason::DEADLINE_EXCEEDED,
            _ => reason::CONDITION_FALSE,
        };
        return Health::unhealthy(code, stuck.to_string());
    }

    let wanted = replicas(object);
    let updated = count(object, "updatedReplicas");
    let available = count(object, "availableReplicas");
    let old = count(object, "replicas").saturating_sub(updated);
    let refused = Condition::find(object, "ReplicaFailure").filter(Condition::is_true);
    let tally = |done: u64, state: &str| match refused {
        Some(refusal) => format!("{}; {refusal}", share(done, wanted, state)),
        None => share(done, wanted, state),
    };

    // The condition alone is not enough: it still says "finished" while `Recreate` removes the
    // old pods.
    let says_finished = progress.is_some_and(|it| it.reason == "NewReplicaSetAvailable");
    let has_its_pods = old == 0 && (updated >= wanted || refused.is_some());
    let below_minimum = Condition::find(object, "Available").is_some_and(|it| it.is_false());
    // With one replica and `maxUnavailable: 1`, the controller's minimum is no pod at all.
    let serves_nothing = wanted > 0 && available == 0;
    if (below_minimum || serves_nothing) && says_finished && has_its_pods {
        let message = tally(available, "available");
        return if below_minimum && refused.is_some() {
            Health::unhealthy(reason::REPLICA_FAILURE, message)
        } else if !below_minimum || may_be_changing(object, available) {
            Health::progressing(reason::BELOW_MINIMUM, message)
        } else {
            Health::unhealthy(reason::UNAVAILABLE, message)
        };
    }

    if updated < wanted {
        Health::progressing(reason::ROLLING_OUT, tally(updated, "updated"))
    } else if old > 0 {
        Health::progressing(
            reason::ROLLING_OUT,
            format!("old pods still to stop: {old}"),
        )
    } else if available < wanted || below_minimum {
        Health::progressing(reason::AWAITING_PODS, tally(available, "available"))
    } else {
        Health::Ready(None)
    }
}

/// The controller goes on calling the rollout finished during a scale-up, and during a rollback
/// under `Recreate`. Both then look just like an outage, and only the pods can tell them from one.
fn may_be_changing(object: &Value, available: u64) -> bool {
    let annotation = "/metadata/annotations/deployment.kubernetes.io~1revision";
    let Ok(revision) = text_at(object, annotation).parse::<i64>() else {
        return false;
    };
    // Scaling makes a generation without making a revision.
    let was_scaled = generation(object).is_some_and(|generation| generation > revision);
    let recreates = text_at(object, "/spec/strategy/type") == "Recreate";
    (was_scaled && available > 0) || (recreates && revision > 1)
}

pub fn daemon_set(object: &Value) -> Health {
    if is_unobserved(object) {
        return Health::no_status();
    }
    let wanted = count(object, "desiredNumberScheduled");
    let updated = count(object, "updatedNumberScheduled");
    rollout(object, wanted, updated, count(object, "numberAvailable"))
}

pub fn stateful_set(object: &Value) -> Health {
    if is_unobserved(object) {
        return Health::no_status();
    }
    let wanted = replicas(object);
    // Pods below the partition are meant to stay as they are.
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
    let updated = count(object, "updatedReplicas").saturating_add(partition.unwrap_or(0));
    let waits = object["spec"]["minReadySeconds"].as_u64() > Some(0);
    rollout(
        object,
        wanted,
        updated,
        count(
            object,
            if waits {
                "availableReplicas"
            } else {
                "readyReplicas"
            },
        ),
    )
}

pub fn replica_set(object: &Value) -> Health {
    if is_unobserved(object) {
        return Health::no_status();
    }
    let wanted = replicas(object);
    rollout(object, wanted, wanted, count(object, "availableReplicas"))
}

pub fn job(object: &Value) -> Health {
    let holds = |kind| Condition::find(object, kind).filter(Condition::is_true);
    if let Some(failed) = holds("Failed") {
        Health::unhealthy(reason::JOB_FAILED, failed.to_string())
    } else if holds("Complete").is_some() {
        Health::Ready(None)
    } else {
        Health::progressing(reason::IN_PROGRESS, "it has not completed")
    }
}

fn rollout(object: &Value, wanted: u64, updated: u64, available: u64) -> Health {
    let on_delete = text_at(object, "/spec/updateStrategy/type") == "OnDelete";
    if updated < wanted && !on_delete {
        Health::progressing(reason::ROLLING_OUT, share(updated, wanted, "updated"))
    } else if available < wanted {
        Health::progressing(reason::AWAITING_PODS, share(available, wanted, "available"))
    } else if updated < wanted {
        let tally = share(updated, wanted, "updated");
        let note = format!("{tally}; the rest await a node roll or deletion (OnDelete)");
        Health::noted(reason::AWAITING_NODE_ROLL, note)
    } else {
        Health::Ready(None)
    }
}

/// The server gives a new workload a status full of zeros, which would read as "all of none".
fn is_unobserved(object: &Value) -> bool {
    let says_something = |value: &Value| !value.is_null() && *value != 0;
    !object["status"]
        .as_object()
        .is_some_and(|status| status.values().any(says_something))
}

fn replicas(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn share(done: u64, wanted: u64, state: &str) -> String {
    format!("{done} of {wanted} pods {state}")
}
