//! The verdict for a kind with no rule of its own, from its conditions and its phase.

use serde_json::Value;

use super::allowlists::{
    ADVISORY_TYPES, FAILURE_STATES, FAILURE_TYPES, FAILURE_WORDS, FINISHED_WORDS,
    NESTED_CONDITIONS, PAUSE_FIELDS, PAUSED_STATES, PAUSED_WORDS, PHASE_FIELD_ENDINGS,
    UNDERWAY_REASONS, UNDERWAY_WORDS, is_binding_type, is_one_of, mentions,
};
use super::status::{Condition, phases, staleness};
use super::verdict::{Health, reason};
use crate::k8s::object::ObjectId;

/// How the object says that it was stopped on purpose, if it does.
pub fn pause(object: &Value) -> Option<String> {
    let by_spec = PAUSE_FIELDS
        .iter()
        .find(|field| object["spec"][field] == true)
        .map(|field| format!("spec.{field} is true"));
    let by_condition = || {
        Condition::all(object)
            .find(|condition| condition.is_true() && is_one_of(condition.kind, PAUSED_STATES))
            .map(|condition| condition.to_string())
    };
    by_spec
        .or_else(by_condition)
        .or_else(|| phase_among(object, PAUSED_STATES))
}

/// The worst of what the object's status says.
pub fn judge(object: &Value, id: &ObjectId) -> Health {
    let is_binding = |condition: &Condition| is_binding_type(id.group_kind(), condition.kind);
    let own = Condition::all(object).filter_map(|condition| {
        if is_binding(&condition) {
            binding_signal(object, &condition)
        } else {
            advisory_signal(object, &condition)
        }
    });
    let nested = NESTED_CONDITIONS
        .iter()
        .filter_map(|list| object["status"][list].as_array())
        .flatten()
        .flat_map(Condition::within)
        .filter_map(|condition| advisory_signal(object, &condition));
    let failed = phase_among(object, FAILURE_STATES)
        .map(|phase| Health::advisory(reason::FAILURE_PHASE, phase));
    // Some controllers pass through `Reconciling` at every resync, and stay Ready meanwhile.
    let affirmed = Condition::find(object, "Ready").is_some_and(|ready| ready.is_true());
    let underway = phase_among(object, UNDERWAY_WORDS)
        .filter(|_| !affirmed)
        .map(|phase| Health::progressing(reason::IN_PROGRESS, phase));
    Health::worst(own.chain(nested).chain(failed).chain(underway)).unwrap_or(Health::Ready(None))
}

/// A failure that one of the wanted conditions reports, as advisory.
pub fn failure_among(
    object: &Value,
    id: &ObjectId,
    is_wanted: impl Fn(&Condition) -> bool,
) -> Option<Health> {
    let signal = |it: Condition| {
        if is_binding_type(id.group_kind(), it.kind) {
            binding_signal(object, &it)
        } else {
            advisory_signal(object, &it)
        }
    };
    Condition::all(object)
        .filter(is_wanted)
        .filter_map(signal)
        .find(|it| matches!(it, Health::Unhealthy(_)))
        .map(softened)
}

/// What a condition of an allowlisted type says, if anything.
pub fn binding_signal(object: &Value, condition: &Condition) -> Option<Health> {
    if let Some(stale) = staleness(object, condition.observed_generation) {
        return Some(Health::progressing(reason::STALE_STATUS, stale));
    }
    if !matches!(condition.status, "False" | "Unknown") {
        return None;
    }
    let said = condition.to_string();
    let names_failure = mentions(condition.reason, FAILURE_WORDS);
    if !names_failure && (mentions(condition.reason, PAUSED_WORDS) || has_paused_part(object)) {
        return Some(Health::noted(reason::PAUSED, said));
    }
    if !condition.is_false() {
        return Some(Health::progressing(reason::CONDITION_UNKNOWN, said));
    }
    let reason_is_underway =
        UNDERWAY_REASONS.contains(&condition.reason) || mentions(condition.reason, UNDERWAY_WORDS);
    Some(match (names_failure, is_underway(object)) {
        (false, underway) if underway || reason_is_underway => {
            Health::progressing(reason::IN_PROGRESS, said)
        }
        // It failed and is trying again: worth showing, but it may yet succeed.
        (true, true) => Health::advisory(reason::CONDITION_FALSE, said),
        _ => Health::unhealthy(reason::CONDITION_FALSE, said),
    })
}

fn advisory_signal(object: &Value, condition: &Condition) -> Option<Health> {
    if condition.is_true() && FAILURE_TYPES.contains(&condition.kind) {
        return Some(match staleness(object, condition.observed_generation) {
            Some(stale) => Health::progressing(reason::STALE_STATUS, stale),
            None => Health::advisory(reason::FAILURE_CONDITION, condition.to_string()),
        });
    }
    if !condition.is_false() || !ADVISORY_TYPES.contains(&condition.kind) {
        return None;
    }
    binding_signal(object, condition).map(softened)
}

/// The same verdict, made advisory if it is Unhealthy.
pub fn softened(health: Health) -> Health {
    match health {
        Health::Unhealthy(cause) => Health::advisory(&cause.reason, cause.message),
        other => other,
    }
}

/// Whether the object as a whole says that it is on its way.
fn is_underway(object: &Value) -> bool {
    phase_among(object, UNDERWAY_WORDS).is_some()
        || Condition::all(object).any(|condition| {
            condition.is_true()
                && is_one_of(condition.kind, UNDERWAY_WORDS)
                && !mentions(condition.reason, FINISHED_WORDS)
        })
}

fn has_paused_part(object: &Value) -> bool {
    let mut fields = object["status"].as_object().into_iter().flatten();
    fields.any(|(name, value)| {
        PHASE_FIELD_ENDINGS.iter().any(|end| name.ends_with(end))
            && value
                .as_str()
                .is_some_and(|it| is_one_of(it, PAUSED_STATES))
    })
}

fn phase_among(object: &Value, words: &[&str]) -> Option<String> {
    phases(object)
        .find(|(_, phase)| is_one_of(phase, words))
        .map(|(field, phase)| format!("status.{field} is {phase}"))
}
