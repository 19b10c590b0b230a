//! The roles of a kOps cluster's nodes, and the labels that give them.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub struct NodeRole {
    pub label: &'static str,
    /// As cluster validation prints it.
    pub name: &'static str,
    /// The `k8s-app` of the `kube-system` pod that validation expects on such a node.
    pub component: Option<&'static str>,
}

const fn role(
    label: &'static str,
    name: &'static str,
    component: Option<&'static str>,
) -> NodeRole {
    NodeRole {
        label,
        name,
        component,
    }
}

pub const CONTROL_PLANE: NodeRole = role(
    "node-role.kubernetes.io/control-plane",
    "control-plane",
    None,
);
pub const WORKER: NodeRole = role("node-role.kubernetes.io/node", "node", None);

/// Every role. All but the worker's belong to the control plane.
#[rustfmt::skip]
pub static ROLES: [NodeRole; 9] = [
    CONTROL_PLANE,
    role("node-role.kubernetes.io/api-server", "apiserver", Some("kube-apiserver")),
    role("node-role.kubernetes.io/etcd", "etcd", None),
    role("node-role.kubernetes.io/kube-controller-manager", "kube-controller-manager", Some("kube-controller-manager")),
    role("node-role.kubernetes.io/scheduler", "scheduler", Some("kube-scheduler")),
    role("node-role.kops.k8s.io/cloud-controller-manager", "cloud-controller-manager", None),
    role("node-role.kops.k8s.io/kops-channel", "kops-channel", None),
    role("node-role.kops.k8s.io/kops-controller", "kops-controller", None),
    WORKER,
];

/// What kOps's program puts on its node, whatever it is told.
const STANDARD_LABELS: [&str; 3] = [
    CONTROL_PLANE.label,
    "kops.k8s.io/kops-controller-pki",
    "node.kubernetes.io/exclude-from-external-load-balancers",
];

/// The labels for the runner's node: those given and, unless `only`, the standard three.
pub fn node_labels(given: &BTreeMap<String, String>, only: bool) -> BTreeMap<String, String> {
    let mut labels = given.clone();
    if !only {
        labels.extend(STANDARD_LABELS.map(|label| (label.to_owned(), String::new())));
    }
    labels
}

/// Whether the node has any role of the control plane, split or not.
pub fn is_control_plane(labels: &BTreeMap<String, String>) -> bool {
    ROLES
        .iter()
        .any(|role| *role != WORKER && labels.contains_key(role.label))
}

pub fn is_worker(labels: &BTreeMap<String, String>) -> bool {
    labels.contains_key(WORKER.label)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(key: &str) -> BTreeMap<String, String> {
        BTreeMap::from([(key.to_owned(), String::new())])
    }

    #[test]
    fn a_split_role_is_of_the_control_plane() {
        for (label, control_plane, worker) in [
            ("node-role.kubernetes.io/control-plane", true, false),
            ("node-role.kubernetes.io/etcd", true, false),
            ("node-role.kops.k8s.io/kops-channel", true, false),
            ("node-role.kubernetes.io/node", false, true),
            ("node-role.kubernetes.io/spot-worker", false, false),
        ] {
            let labels = labelled(label);
            let found = (is_control_plane(&labels), is_worker(&labels));
            assert_eq!(found, (control_plane, worker), "{label}");
        }
    }

    #[test]
    fn the_standard_labels_can_be_left_out() {
        let given = labelled("a");
        assert_eq!(node_labels(&given, true), given);
        assert_eq!(
            Vec::from_iter(node_labels(&given, false).into_keys()),
            [
                "a",
                "kops.k8s.io/kops-controller-pki",
                "node-role.kubernetes.io/control-plane",
                "node.kubernetes.io/exclude-from-external-load-balancers",
            ]
        );
    }
}
