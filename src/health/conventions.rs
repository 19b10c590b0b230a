//! What many APIs do alike, for a custom resource of which the allowlists have said nothing.
//!
//! Each rule follows a Kubernetes convention or at least three unrelated API groups. None can fail
//! a probe, and none is tried on an object that says that it is Ready.

use serde_json::Value;

use super::allowlists::*;
use super::status::{Condition, phases, staleness};
use super::verdict::{Health, reason};

pub fn judge(object: &Value) -> Option<Health> {
    let status = &object["status"];
    let is_true = |kind| Condition::find(object, kind).is_some_and(|it| it.is_true());
    if is_true("Ready") || status["ready"] == true {
        return None;
    }
    let is_up =
        is_true("Available") || phases(object).any(|(_, phase)| is_one_of(phase, READY_STATES));
    let by_conditions = condition_lists(status).flat_map(|list| {
        let is_fresh = |it: &Condition| staleness(object, it.observed_generation).is_none();
        let stale = list
            .first()
            .and_then(|it| staleness(object, it.observed_generation))
            .filter(|_| !list.iter().any(is_fresh));
        let signals: Vec<Health> = list
            .iter()
            .filter(|it| is_fresh(it))
            .filter_map(|it| by_condition(it, is_up))
            .collect();
        signals
            .into_iter()
            .chain(stale.map(|why| Health::progressing(reason::STALE_STATUS, why)))
    });
    // A summary outranks what its parts say.
    let by_parts = (!is_up && phases(object).all(|(_, phase)| phase.is_empty()))
        .then(|| by_part_phases(status))
        .flatten();
    let not_ready = (status["ready"] == false)
        .then(|| Health::progressing(reason::NOT_READY, "status.ready is false"));
    let unreported = status.as_object().is_some_and(|fields| fields.len() == 1)
        && status["conditions"] == Value::Array(Vec::new());
    let by_own = phases(object).filter_map(|(field, phase)| {
        by_phase(
            &format!("status.{field}"),
            phase,
            [reason::FAILURE_PHASE, reason::IN_PROGRESS],
        )
    });
    Health::worst(
        by_conditions
            .chain(by_own)
            .chain(by_parts)
            .chain(by_replicas(object))
            .chain(not_ready)
            .chain(unreported.then(Health::no_status)),
    )
}

/// The object's own conditions, and those that it has for each parent.
fn condition_lists(status: &Value) -> impl Iterator<Item = Vec<Condition<'_>>> {
    let parents = NESTED_CONDITIONS
        .iter()
        .filter_map(|list| status[list].as_array())
        .flatten();
    std::iter::once(status)
        .chain(parents)
        .map(|holder| Condition::within(holder).collect())
}

/// The type's last word gives its polarity, as in `PodsHealthy` and `ReplicaFailure`.
fn by_condition(condition: &Condition, is_up: bool) -> Option<Health> {
    let words = split_words(condition.kind);
    let last = words.last()?.as_str();
    let is_negated = words
        .iter()
        .any(|word| ["no", "not", "non"].contains(&word.as_str()));
    let is_good = !is_negated && GOOD_TYPE_ENDINGS.contains(&last);
    let is_bad = !is_negated && BAD_TYPE_ENDINGS.contains(&last);
    let said = condition.to_string();
    let names_failure = mentions(condition.reason, FAILURE_WORDS);
    let is_working =
        is_one_of(condition.kind, WORKING_TYPES) && !mentions(condition.reason, FINISHED_WORDS);
    match condition.status {
        "True" if is_bad => Some(Health::advisory(reason::FAILURE_CONDITION, said)),
        "True" if is_working && !is_up => Some(Health::progressing(reason::RECONCILING, said)),
        "False"
            if condition.kind == "Progressing" && condition.reason == reason::DEADLINE_EXCEEDED =>
        {
            Some(Health::advisory(reason::DEADLINE_EXCEEDED, said))
        }
        "False" if is_good && names_failure => Some(Health::advisory(reason::PART_NOT_READY, said)),
        // `UpdateAvailable` and `BackupReady` can be `False` for good, and `EtcdHealthy` cannot.
        "False" | "Unknown"
            if is_good && (last == "healthy" || mentions(condition.reason, UNDERWAY_WORDS)) =>
        {
            Some(Health::progressing(reason::PART_NOT_READY, said))
        }
        _ => None,
    }
}

/// A phase can be several words, as in `UpdateFailed` and `Waiting for pods`. `codes` are those for
/// a failure and for progress.
fn by_phase(path: &str, phase: &str, codes: [&str; 2]) -> Option<Health> {
    let words = split_words(phase);
    let said = format!("{path} is {phase}");
    let first = words.first()?.as_str();
    // A database that has failed over is serving.
    let is_failover = words.get(1).is_some_and(|word| word == "over");
    if (FAILURE_STATES.contains(&first) && !is_failover)
        || (words.len() == 2 && words[1] == "failed" && mentions(phase, FAILURE_STATES))
    {
        return Some(Health::advisory(codes[0], said));
    }
    (is_one_of(phase, UNDERWAY_WORDS)
        || UNDERWAY_WORDS.contains(&first)
        || TRANSITION_STATES.contains(&first))
    .then(|| Health::progressing(codes[1], said))
}

/// Fields such as `status.overallStatus`, `status.job.state` and `status.shards.a.phase`. Lists are
/// left out, as they are often of past runs.
fn by_part_phases(status: &Value) -> Option<Health> {
    fn collect(holder: &Value, path: &str, depth: usize, found: &mut Vec<Health>) {
        for (name, value) in holder.as_object().into_iter().flatten() {
            let words = split_words(name);
            if words
                .iter()
                .any(|word| NOT_THE_PRESENT.contains(&word.as_str()))
            {
                continue;
            }
            let is_phase = words
                .last()
                .is_some_and(|last| PHASE_FIELDS.contains(&last.as_str()))
                && (depth == 0 || words.len() == 1);
            match value.as_str().filter(|_| is_phase) {
                // One of many like parts may wait for as long as nothing needs it.
                Some(phase) => found.extend(
                    by_phase(&format!("{path}.{name}"), phase, [reason::PART_PHASE; 2])
                        .filter(|it| depth < 2 || matches!(it, Health::Unhealthy(_))),
                ),
                None if depth < 2 => collect(value, &format!("{path}.{name}"), depth + 1, found),
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    collect(status, "status", 0, &mut found);
    Health::worst(found)
}

/// The counts of Kubernetes's own workloads, which custom ones copy.
fn by_replicas(object: &Value) -> Option<Health> {
    let spec = &object["spec"];
    let status = &object["status"];
    let wanted = [
        &status["desiredReplicas"],
        &status["desiredNumberScheduled"],
        &spec["replicas"],
        &status["replicas"],
    ]
    .into_iter()
    .find_map(Value::as_u64)?;
    // An autoscaler may have overruled the spec.
    let wanted = status["replicas"]
        .as_u64()
        .filter(|count| *count > 0)
        .map_or(wanted, |count| count.min(wanted));
    let (field, ready) = ["availableReplicas", "readyReplicas", "numberReady"]
        .into_iter()
        .find_map(|field| Some((field, status[field].as_u64()?)))?;
    (ready < wanted).then(|| {
        Health::progressing(
            reason::AWAITING_REPLICAS,
            format!("status.{field} is {ready} of {wanted}"),
        )
    })
}
