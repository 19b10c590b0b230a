//! Applies the health rules that a channel gives.

use serde_json::Value;

use super::Rule;
use super::conditions::binding_signal;
use super::status::Condition;
use super::verdict::{Health, reason};
use crate::k8s::jsonpath::Path;
use crate::k8s::object::ObjectId;

/// The verdict of the rules for this kind. `None` leaves the object to the general rules.
pub fn judge(object: &Value, id: &ObjectId, rules: &[Rule]) -> Option<Health> {
    let rules = || rules_for(id, rules);
    let mut unhealthy = rules().filter_map(|rule| rule.unhealthy.as_deref());
    if let Some(path) = unhealthy.find(|path| holds(path, object) == Some(true)) {
        let message = format!("the channel's `unhealthy` path holds: {path}");
        return Some(Health::unhealthy(reason::RULE_UNHEALTHY, message));
    }
    let listed = Condition::all(object)
        .filter(|condition| rules().any(|rule| lists(rule, condition)))
        .filter_map(|condition| binding_signal(object, &condition));
    let ready = rules().filter_map(|rule| {
        let path = rule.ready.as_deref()?;
        Some(if holds(path, object)? {
            Health::Ready(None)
        } else {
            let message = format!("the channel's `ready` path does not hold: {path}");
            Health::progressing(reason::RULE_NOT_READY, message)
        })
    });
    let is_affirmed =
        Condition::all(object).any(|it| it.is_true() && rules().any(|rule| lists(rule, &it)));
    Health::worst(
        listed
            .chain(ready)
            .chain(is_affirmed.then_some(Health::Ready(None))),
    )
}

/// Whether a `ready` path takes the place of the general rules for this kind.
pub fn defines_ready(id: &ObjectId, rules: &[Rule]) -> bool {
    rules_for(id, rules).any(|rule| rule.ready.is_some())
}

pub fn allowlists(id: &ObjectId, rules: &[Rule], condition: &Condition) -> bool {
    rules_for(id, rules).any(|rule| lists(rule, condition))
}

fn rules_for<'a>(id: &ObjectId, rules: &'a [Rule]) -> impl Iterator<Item = &'a Rule> {
    rules
        .iter()
        .filter(|rule| (rule.group.as_str(), rule.kind.as_str()) == id.group_kind())
}

fn lists(rule: &Rule, condition: &Condition) -> bool {
    rule.conditions.iter().any(|kind| kind == condition.kind)
}

/// `None` for a bad path. A channel with one does not load, but stored rules can be edited.
fn holds(path: &str, object: &Value) -> Option<bool> {
    Some(!Path::parse(path).ok()?.select(object).is_empty())
}
