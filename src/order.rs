//! The order in which objects are applied and deleted, across all addons.

use crate::object::ObjectId;

/// In the order of applying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Namespace,
    Definition,
    /// What pods read or run as.
    Support,
    Workload,
    /// Custom resources, which may have to wait for their CRD and are acted on by a workload.
    Custom,
    /// What routes other requests through pods that may not be able to run yet.
    Interceptor,
}

impl Stage {
    pub const DELETION_ORDER: [Self; 6] = [
        Self::Interceptor,
        Self::Custom,
        Self::Workload,
        Self::Support,
        Self::Definition,
        Self::Namespace,
    ];

    pub fn of(id: &ObjectId) -> Self {
        match id.group_kind() {
            _ if id.is_namespace() => Self::Namespace,
            _ if id.is_crd() => Self::Definition,
            (
                "admissionregistration.k8s.io",
                "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration",
            )
            | ("apiregistration.k8s.io", "APIService") => Self::Interceptor,
            ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => Self::Workload,
            (group, _) if is_built_in(group) => Self::Support,
            _ => Self::Custom,
        }
    }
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
    fn kinds_have_their_stage() {
        for (group, kind, stage) in [
            ("", "Namespace", Stage::Namespace),
            ("example.com", "Namespace", Stage::Custom),
            (
                "apiextensions.k8s.io",
                "CustomResourceDefinition",
                Stage::Definition,
            ),
            ("rbac.authorization.k8s.io", "Role", Stage::Support),
            ("scheduling.k8s.io", "PriorityClass", Stage::Support),
            ("apps", "DaemonSet", Stage::Workload),
            ("gateway.networking.k8s.io", "Gateway", Stage::Custom),
            (
                "admissionregistration.k8s.io",
                "MutatingWebhookConfiguration",
                Stage::Interceptor,
            ),
            ("apiregistration.k8s.io", "APIService", Stage::Interceptor),
        ] {
            assert_eq!(
                Stage::of(&ObjectId::new(group, kind, "", "a")),
                stage,
                "{kind}"
            );
        }
    }
}
