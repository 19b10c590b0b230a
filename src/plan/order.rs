//! The order in which objects are applied and deleted, across all addons.

use serde_json::Value;

use crate::k8s::object::{Object, ObjectId, items_at, text_at};

/// The group of webhook configurations, admission policies and their bindings.
pub const ADMISSION: &str = "admissionregistration.k8s.io";

/// Marks a webhook configuration that a rollback has set to fail open, until it is applied again.
pub const FAILS_OPEN: &str = "channels.addons.k8s.io/fails-open";

/// In the order of applying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Namespace,
    Crd,
    /// What pods read or run as.
    Config,
    Workload,
    /// Custom resources, which may have to wait for their CRD and are acted on by a workload.
    Custom,
    /// What routes other requests through pods that may not be able to run yet, or may refuse them.
    Webhook,
}

impl Stage {
    pub const DELETION_ORDER: [Self; 6] = [
        Self::Webhook,
        Self::Custom,
        Self::Workload,
        Self::Config,
        Self::Crd,
        Self::Namespace,
    ];

    pub fn of(id: &ObjectId) -> Self {
        match id.group_kind() {
            _ if id.is_namespace() => Self::Namespace,
            _ if id.is_crd() => Self::Crd,
            (ADMISSION, _) | ("apiregistration.k8s.io", "APIService") => Self::Webhook,
            ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => Self::Workload,
            (group, _) if is_built_in(group) => Self::Config,
            _ => Self::Custom,
        }
    }
}

/// Whether an object of the last stage could refuse the writes that end an addon's change: to its
/// state, history and record, to nodes, or to the Lease. Of a policy that is not known.
pub fn may_intercept_records(object: &Object) -> bool {
    const GROUPS: [&str; 3] = ["*", "", "coordination.k8s.io"];
    const RESOURCES: [&str; 6] = [
        "*",
        "configmaps",
        "secrets",
        "namespaces",
        "nodes",
        "leases",
    ];
    let names_any = |rule: &Value, list: &str, known: &[&str]| {
        let mut names = items_at(rule, list)
            .iter()
            .map(|name| name.as_str().unwrap_or_default());
        names.any(|name| known.contains(&name.split('/').next().unwrap_or_default()))
    };
    let value = object.value();
    match object.id.kind.as_str() {
        "APIService" => GROUPS.contains(&text_at(&value, "/spec/group")),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            items_at(&value, "/webhooks")
                .iter()
                .flat_map(|webhook| items_at(webhook, "/rules"))
                .any(|rule| {
                    names_any(rule, "/apiGroups", &GROUPS)
                        && names_any(rule, "/resources", &RESOURCES)
                })
        }
        _ => true,
    }
}

/// The names by which a refusal can know a webhook configuration, a policy or a binding.
pub fn admission_names(object: &Value) -> Vec<String> {
    let webhooks = items_at(object, "/webhooks")
        .iter()
        .map(|it| text_at(it, "/name"));
    let own = ["/metadata/name", "/spec/policyName"].map(|pointer| text_at(object, pointer));
    webhooks.chain(own).map(str::to_owned).collect()
}

/// A CRD's group has a dot. Kubernetes's own groups with a dot have one label before `k8s.io`,
/// where its extensions (`gateway.networking`, `snapshot.storage`) mostly have two.
fn is_built_in(group: &str) -> bool {
    let stem = group.strip_suffix(".k8s.io");
    matches!(stem, Some("rbac.authorization" | "flowcontrol.apiserver"))
        || !stem.unwrap_or(group).contains('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_admission_can_refuse_our_records() {
        let webhook = |group: &str, resource: &str| {
            let rules = serde_json::json!([{"apiGroups": ["apps", group], "resources": ["pods", resource]}]);
            serde_json::json!({"kind": "MutatingWebhookConfiguration", "webhooks": [{}, {"rules": rules}]})
        };
        for (object, expected) in [
            (webhook("", "configmaps"), true),
            (webhook("*", "*"), true),
            (webhook("", "*/*"), true),
            (webhook("*", "namespaces"), true),
            (webhook("coordination.k8s.io", "leases"), true),
            (webhook("", "services"), false),
            (webhook("cert-manager.io", "*/*"), false),
            (
                serde_json::json!({"kind": "ValidatingAdmissionPolicyBinding"}),
                true,
            ),
            (
                serde_json::json!({"kind": "APIService", "spec": {"group": "metrics.k8s.io"}}),
                false,
            ),
        ] {
            assert_eq!(
                may_intercept_records(&Object::new(&object, 1)),
                expected,
                "{object}"
            );
        }
    }

    #[test]
    fn kinds_have_their_stage() {
        for (group, kind, stage) in [
            ("", "Namespace", Stage::Namespace),
            ("example.com", "Namespace", Stage::Custom),
            (
                "apiextensions.k8s.io",
                "CustomResourceDefinition",
                Stage::Crd,
            ),
            ("rbac.authorization.k8s.io", "Role", Stage::Config),
            ("scheduling.k8s.io", "PriorityClass", Stage::Config),
            ("apps", "DaemonSet", Stage::Workload),
            ("gateway.networking.k8s.io", "Gateway", Stage::Custom),
            (
                "admissionregistration.k8s.io",
                "MutatingWebhookConfiguration",
                Stage::Webhook,
            ),
            ("apiregistration.k8s.io", "APIService", Stage::Webhook),
        ] {
            assert_eq!(
                Stage::of(&ObjectId::new(group, kind, "", "a")),
                stage,
                "{kind}"
            );
        }
    }
}
