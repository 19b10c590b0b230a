//! A refused apply, with its cause and the way out.

use kube::core::response::StatusCause;

use crate::addon::hooks::Hook;
use crate::addon::record::AddonKey;
use crate::k8s::api_error::{ApiError, Rejection, is_by_transition_rule};
use crate::k8s::fields::{field_names, shown_path};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::Object;
use crate::plan::ownership::leftovers;
use crate::plan::prune::may_recreate;

pub fn refusal(
    addon: &AddonKey,
    error: &ApiError,
    object: &Object,
    live: Option<&Metadata>,
) -> String {
    let causes = error.causes();
    let advice = match error.rejection() {
        Rejection::Immutable => {
            let way_out = if may_recreate(&object.id) {
                let as_hook = match Hook::of(object).is_some() && Hook::runs(&object.id) {
                    true => {
                        "it is a Helm hook, which `hooks: true` on the addon's entry runs as Helm does; or, "
                    }
                    false => "",
                };
                &format!(
                    "{as_hook}to have it deleted and made again, set {}",
                    crate::addon::overrides::advice(&addon.name, "recreate: true")
                )
            } else {
                "`recreate` never deletes this kind, as data would go with it; undo the change or replace the object by hand"
            };
            return format!("{}; {way_out}", immutable_fields(error));
        }
        Rejection::WebhookDown => {
            "The webhook is down; fix its pods or delete its configuration".to_owned()
        }
        Rejection::NotFound if error.subject() == object.id.namespace => {
            "Add that Namespace to a manifest, or make it the entry's `namespace`".to_owned()
        }
        Rejection::Allocated => "Another Service holds it; prune or change that one".to_owned(),
        Rejection::Invalid
            if causes
                .iter()
                .any(|cause| cause.field.starts_with("status.storedVersions")) =>
        {
            format!(
                "Keep that version in the CRD until another is the storage version and its objects are migrated, which `channels migrate crd {} --yes` does",
                object.id.name
            )
        }
        Rejection::Invalid => match live.map(|live| blame(error, object, live)) {
            Some(held) if !held.is_empty() => format!(
                "The live object has what the manifest does not: {}; remove that, or declare it in the manifest for one release",
                held.join(", ")
            ),
            _ => return error.to_string(),
        },
        _ => return error.to_string(),
    };
    format!("{}. {advice}", error.to_string().trim_end_matches('.'))
}

pub fn orphan_stays(orphan: &AddonKey, replacement: &AddonKey) -> String {
    format!(
        "addon {:?} is not removed until {:?}, which may replace it, has been applied",
        orphan.name, replacement.name
    )
}

pub fn immutable_fields(error: &ApiError) -> String {
    let mut fields: Vec<&str> = error
        .causes()
        .iter()
        .map(|cause| cause.field.as_str())
        .collect();
    fields.dedup();
    let rules = error
        .causes()
        .iter()
        .filter(|cause| is_by_transition_rule(cause));
    let rules: String = rules.map(|cause| format!(" ({})", cause.message)).collect();
    format!(
        "{} {} immutable{rules}",
        fields.join(" and "),
        if fields.len() == 1 { "is" } else { "are" }
    )
}

/// Other managers' fields that may be what makes the merged object invalid.
fn blame(error: &ApiError, object: &Object, live: &Metadata) -> Vec<String> {
    let mut held = leftovers(live, &object.value());
    held.retain(|(path, _)| error.causes().iter().any(|cause| concerns(cause, path)));
    held.iter()
        .take(4)
        .map(|(path, manager)| {
            let path = shown_path(path, live, object.is_decrypted);
            format!("{path}, held by the field manager {manager:?}")
        })
        .collect()
}

/// A cause names either the field at error, the struct around it, or the sibling that it excludes.
fn concerns(cause: &StatusCause, path: &str) -> bool {
    let (field, path) = (field_names(&cause.field), field_names(path));
    let Some((_, parent)) = field.split_last() else {
        return false;
    };
    let is_named = |depth: usize| {
        path.get(depth)
            .is_some_and(|name| cause.message.contains(name.as_str()))
    };
    if path.starts_with(&field) {
        return field.len() > 1 || is_named(field.len());
    }
    path.starts_with(parent) && (is_named(parent.len()) || cause.message.contains("more than"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_matched_to_the_fields_around_it() {
        for (field, message, path, expected) in [
            (
                "spec",
                "minAvailable and maxUnavailable cannot be both set",
                ".spec.minAvailable",
                true,
            ),
            (
                "spec",
                "minAvailable and maxUnavailable cannot be both set",
                ".spec.selector",
                false,
            ),
            (
                "spec.strategy.rollingUpdate",
                "may not be specified",
                ".spec.strategy.rollingUpdate.maxSurge",
                true,
            ),
            (
                "spec.env[0].valueFrom",
                "not when `value` is set",
                ".spec.env[name=a.b].value",
                true,
            ),
            (
                "spec.probe.exec",
                "more than 1 handler",
                ".spec.probe.httpGet.port",
                true,
            ),
            ("spec.replicas", "must be positive", ".spec.paused", false),
            ("", "anything", ".spec.paused", false),
        ] {
            let cause = StatusCause {
                field: field.to_owned(),
                message: message.to_owned(),
                reason: String::new(),
            };
            assert_eq!(concerns(&cause, path), expected, "{field} {path}");
        }
    }
}
