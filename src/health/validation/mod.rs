//! Cluster validation, as `kops validate cluster` does it, from nodes and pods alone.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::health::Condition;
use crate::k8s::node_roles::{CONTROL_PLANE, NodeRole, ROLES, WORKER};
use crate::k8s::object::{items_at, text_at};

const CRITICAL_PRIORITIES: [&str; 2] = ["system-cluster-critical", "system-node-critical"];

/// Serializes as kOps's JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Validation {
    pub failures: Vec<ValidationFailure>,
    pub nodes: Vec<NodeSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ValidationFailure {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeSummary {
    pub name: String,
    pub zone: String,
    pub role: &'static str,
    pub hostname: String,
    /// The status of its `Ready` condition.
    pub status: String,
}

#[derive(Clone, Debug)]
struct ControlPlaneNode {
    roles: Vec<&'static NodeRole>,
    ready: bool,
    /// The components seen on it so far.
    running: BTreeSet<&'static str>,
}

/// Takes one object at a time and keeps no pod, so that lists can be paged.
#[derive(Clone, Debug, Default)]
pub struct Validator {
    found: Validation,
    control_plane: BTreeMap<String, ControlPlaneNode>,
}

impl Validator {
    pub fn add_node(&mut self, node: &Value) {
        let name = text_at(node, "/metadata/name");
        let label = |key: &str| node["metadata"]["labels"][key].as_str();
        let roles: Vec<_> = ROLES
            .iter()
            .filter(|role| **role != WORKER && label(role.label).is_some())
            .collect();
        let role = roles.first().map_or(WORKER.name, |role| role.name);
        let status = Condition::find(node, "Ready").map_or("Unknown", |ready| ready.status);
        let ready = status == "True"
            && !Condition::find(node, "NetworkUnavailable").is_some_and(|it| it.is_true());
        if !ready {
            let message = format!("node {name:?} of role {role:?} is not ready");
            self.add_failure("Node", name, message);
        }
        let zone = label("topology.kubernetes.io/zone")
            .or_else(|| label("failure-domain.beta.kubernetes.io/zone"));
        self.found.nodes.push(NodeSummary {
            name: name.to_owned(),
            zone: zone.unwrap_or_default().to_owned(),
            role,
            hostname: label("kubernetes.io/hostname").unwrap_or("").to_owned(),
            status: status.to_owned(),
        });
        if !roles.is_empty() {
            let running = BTreeSet::new();
            let node = ControlPlaneNode {
                roles,
                ready,
                running,
            };
            self.control_plane.insert(name.to_owned(), node);
        }
    }

    /// Call this only after the last node was added.
    pub fn add_pod(&mut self, pod: &Value) {
        let namespace = text_at(pod, "/metadata/namespace");
        let name = text_at(pod, "/metadata/name");
        if namespace == "kube-system"
            && let Some(node) = self.control_plane.get_mut(text_at(pod, "/spec/nodeName"))
        {
            let app = text_at(pod, "/metadata/labels/k8s-app");
            let mut components = ROLES.iter().filter_map(|role| role.component);
            node.running.extend(components.find(|it| *it == app));
        }
        let priority = text_at(pod, "/spec/priorityClassName");
        if CRITICAL_PRIORITIES.contains(&priority)
            && let Some(fault) = pod_fault(pod)
        {
            let message = format!("{priority} pod {name:?} is {fault}");
            self.add_failure("Pod", &format!("{namespace}/{name}"), message);
        }
    }

    pub fn add_failure(&mut self, kind: &str, name: &str, message: String) {
        self.found.failures.push(ValidationFailure {
            kind: kind.to_owned(),
            name: name.to_owned(),
            message,
        });
    }

    pub fn finish(mut self) -> Validation {
        let nodes = std::mem::take(&mut self.control_plane);
        for role in &ROLES {
            let Some(component) = role.component else {
                continue;
            };
            let is_split = nodes.values().any(|node| node.roles.contains(&role));
            let home = if is_split { role } else { &CONTROL_PLANE };
            // A node that is not ready has failed already, and its pods would add nothing.
            for (name, node) in nodes.iter().filter(|(_, node)| node.ready) {
                if node.roles.contains(&home) && !node.running.contains(component) {
                    let message = format!("{} node {name:?} is missing {component} pod", home.name);
                    self.add_failure("Node", name, message);
                }
            }
        }
        if self.found.nodes.is_empty() {
            self.add_failure("Cluster", "nodes", "the cluster has no node".to_owned());
        }
        self.found.failures.sort();
        self.found.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        self.found
    }
}

/// What is wrong with the pod, in kOps's words.
fn pod_fault(pod: &Value) -> Option<String> {
    match text_at(pod, "/status/phase") {
        "Succeeded" => None,
        "Pending" => Some("pending".to_owned()),
        "Unknown" => Some("unknown phase".to_owned()),
        _ => {
            let unready: Vec<_> = items_at(pod, "/status/containerStatuses")
                .iter()
                .filter(|container| container["ready"] != true)
                .map(|container| text_at(container, "/name"))
                .collect();
            (!unready.is_empty()).then(|| format!("not ready ({})", unready.join(",")))
        }
    }
}
