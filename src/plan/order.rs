//! The order in which objects are applied and deleted, across all addons.

use crate::k8s::object::ObjectId;

/// The group of webhook configurations, admission policies and their bindings.
pub const ADMISSION: &str = "admissionregistration.k8s.io";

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
