//! Chooses the rule for an object, and gives its verdict.

use serde_json::Value;

use super::allowlists::{self, GATEWAY_API};
use super::inputs::{is_custom, lacks_status, owns_pods, reads_status};
use super::rule::Rule;
use super::status::{self, Condition};
use super::verdict::{Cause, Health, reason, terminating};
use super::{channel_rules, conditions, conventions, kinds, pods, withheld, workloads};
use crate::k8s::object::{ObjectId, text_at};

/// What a verdict needs beyond the object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    pub rules: &'a [Rule],
    /// Whether the object's CRD declares `status.conditions`.
    pub declares_conditions: bool,
    /// Whether a claim's class binds it only once a pod uses it.
    pub binds_late: bool,
    /// Whether the object may hold a decrypted value, so that its status must not be quoted.
    pub is_decrypted: bool,
}

pub fn judge(object: &Value, context: &Context) -> Health {
    let verdict = by_any_rule(object, context);
    match context.is_decrypted {
        true => withheld::verdict(object, verdict),
        false => verdict,
    }
}

fn by_any_rule(object: &Value, context: &Context) -> Health {
    let id = ObjectId::of(object);
    if status::is_being_deleted(object) {
        // A TTL deletes a Job in the foreground, so it lingers until its pods have gone.
        let is_done = id.group_kind() == ("batch", "Job") && workloads::job(object).is_ready();
        return if is_done { missing(&id) } else { terminating() };
    }
    if let Some(how) = conditions::pause(object) {
        return Health::noted(reason::PAUSED, how);
    }
    let observed = object["status"]["observedGeneration"].as_i64();
    if let Some(stale) = status::staleness(object, observed).filter(|_| reads_status(&id)) {
        // Some controllers move it only when they succeed, and keep it at -1 until then.
        let is_current = |it: &Condition| {
            it.observed_generation.is_some() && it.observed_generation == status::generation(object)
        };
        let has_reported = observed < Some(0) || Condition::all(object).any(|it| is_current(&it));
        if !(has_reported && channel_rules::defines_ready(&id, context.rules)) {
            let failure = conditions::failure_among(object, &id, is_current);
            return failure.unwrap_or_else(|| Health::progressing(reason::STALE_STATUS, stale));
        }
    }
    let general = || by_kind(object, &id, context);
    match channel_rules::judge(object, &id, context.rules) {
        None => general(),
        Some(ruled) if channel_rules::defines_ready(&id, context.rules) => ruled,
        // What the channel has listed is all that it wants said of a custom resource, but for the allowlist.
        Some(ruled) if is_custom(&id) && !general().is_sure(&id) => ruled,
        Some(ruled) => Health::worst([ruled, general()]).unwrap_or(Health::Ready(None)),
    }
}

fn by_kind(object: &Value, id: &ObjectId, context: &Context) -> Health {
    match id.group_kind() {
        ("apps", "Deployment") => workloads::deployment(object),
        ("apps", "DaemonSet") => workloads::daemon_set(object),
        ("apps", "StatefulSet") => workloads::stateful_set(object),
        ("apps", "ReplicaSet") => workloads::replica_set(object),
        ("batch", "Job") => workloads::job(object),
        ("", "Pod") => pods::judge(object),
        ("", "PersistentVolumeClaim") => kinds::volume_claim(object, context.binds_late),
        ("", "Node") => kinds::node(object),
        ("", "Service") => kinds::service(object),
        ("", "Namespace") if text_at(object, "/status/phase") == "Terminating" => terminating(),
        ("apiregistration.k8s.io", "APIService") => kinds::api_service(object, id),
        (GATEWAY_API, "Gateway") => kinds::requiring(&["Programmed"], object, id),
        (GATEWAY_API, "GatewayClass") => kinds::requiring(&["Accepted"], object, id),
        (GATEWAY_API, kind) if kind.ends_with("Route") => kinds::route(object, id),
        _ if id.is_crd() => kinds::requiring(&["Established"], object, id),
        _ if !reads_status(id) => Health::Ready(None),
        _ if context.declares_conditions && lacks_status(object) => Health::no_status(),
        _ => match conditions::judge(object, id) {
            Health::Ready(None) if is_custom(id) => {
                conventions::judge(object).unwrap_or(Health::Ready(None))
            }
            verdict => verdict,
        },
    }
}

/// Why the server's reply to an apply fails the pass, if it does.
///
/// Both must agree: kOps's allowlist with the channel's own rules, so that no channel fails here
/// that passes there, and [`judge`], which knows when a `False` is only a rollout.
pub fn fails_apply(reply: &Value, context: &Context) -> Option<Cause> {
    let Health::Unhealthy(cause) = judge(reply, context) else {
        return None;
    };
    let id = ObjectId::of(reply);
    let is_allowlisted = |condition: &Condition| {
        allowlists::is_binding_type(id.group_kind(), condition.kind)
            || channel_rules::allowlists(&id, context.rules, condition)
    };
    let is_gated = [reason::TERMINATING, reason::RULE_UNHEALTHY].contains(&cause.reason.as_str())
        || Condition::all(reply).any(|it| it.is_false() && is_allowlisted(&it));
    (is_gated && !cause.advisory).then_some(cause)
}

impl Health {
    /// Judges an object, as the API server returns it, by the built-in rules.
    pub fn of(object: &Value) -> Self {
        judge(object, &Context::default())
    }

    /// Whether it is not Ready by the rule of a built-in kind, the allowlist or a channel's own rule.
    pub(crate) fn is_sure(&self, id: &ObjectId) -> bool {
        let code = self.cause().map_or("", |cause| &cause.reason);
        !self.is_ready()
            && code != reason::NOT_READ
            && (!is_custom(id)
                || self.fails_probe()
                || [reason::CONDITION_UNKNOWN, reason::RULE_NOT_READY].contains(&code))
    }

    /// Which of the rules gave this verdict on the object.
    pub(crate) fn rule(&self, id: &ObjectId, rules: &[Rule]) -> &'static str {
        use reason::*;
        match self.cause().map_or("", |cause| &cause.reason) {
            NOT_READ | "NotApplied" => "none",
            MISSING | REMOVED | TERMINATING => "existence",
            PAUSED => "pause",
            STALE_STATUS => "observed generation",
            RULE_UNHEALTHY | RULE_NOT_READY => "channel rule",
            "" | CONDITION_FALSE if channel_rules::defines_ready(id, rules) => "channel rule",
            "" if !reads_status(id) => "existence",
            _ if !is_custom(id) => "built-in kind",
            "" => "no sign of trouble",
            _ if self.is_sure(id) => "allowlist",
            NO_STATUS => "advisory: no status",
            FAILURE_PHASE => "advisory: phase",
            IN_PROGRESS => "advisory: in progress",
            PART_PHASE => "advisory: phase of a part",
            AWAITING_REPLICAS => "advisory: replica counts",
            NOT_READY => "advisory: ready field",
            _ => "advisory: condition",
        }
    }
}

/// The verdict for an object that was applied and is no longer there.
pub fn missing(id: &ObjectId) -> Health {
    const MESSAGE: &str = "it is not in the cluster";
    match id.group_kind() {
        ("batch", "Job") => {
            Health::noted(reason::REMOVED, "it is gone, as finished Jobs often are")
        }
        ("", "Pod") => Health::unhealthy(reason::MISSING, MESSAGE),
        _ if owns_pods(id) => Health::unhealthy(reason::MISSING, MESSAGE),
        _ => Health::advisory(reason::MISSING, MESSAGE),
    }
}
