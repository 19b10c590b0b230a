//! The simulated nodes, and the static pods of the control plane.

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Api;

/// The name of the control-plane node.
pub const CONTROL_PLANE_NODE: &str = "control-plane-a";
/// The names of the workers.
pub const WORKER_NODES: [&str; 2] = ["worker-a", "worker-b"];

pub fn register_all(api: &Api) {
    let role = "node-role.kubernetes.io/control-plane";
    register(
        api,
        CONTROL_PLANE_NODE,
        &[role, "kops.k8s.io/kops-controller-pki"],
        json!([{"key": role, "effect": "NoSchedule"}]),
    );
    for name in WORKER_NODES {
        register(api, name, &["node-role.kubernetes.io/node"], json!([]));
    }
    for component in [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ] {
        api.apply_as("kubelet", &static_pod(component));
    }
}

fn register(api: &Api, name: &str, roles: &[&str], taints: Value) {
    let mut labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("zone-{}", &name[name.len() - 1..]),
    });
    for &role in roles {
        labels[role] = json!("");
    }
    let metadata = json!({"name": name, "labels": labels});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    api.apply_as("kubelet", &node);
    let room = json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "1Ti", "pods": "500"});
    let status = json!({
        "capacity": room,
        "allocatable": room,
        "addresses": [{"type": "Hostname", "address": "localhost"}],
        "conditions": conditions(true),
    });
    api.patch_status("Node", "", name, &status);
    // A new node is tainted until the node controller and the cloud's have seen it. Leaving only
    // its lasting taints stands for both, whether or not the channel has a cloud controller.
    let spec = json!({"spec": {"taints": taints}});
    api.patch_as("kubelet", "Node", "", name, &spec);
}

pub fn conditions(ready: bool) -> Value {
    let condition = |kind, holds, reason| {
        let status = if holds { "True" } else { "False" };
        let now = super::status::now();
        json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": now, "lastHeartbeatTime": now})
    };
    let readiness = match ready {
        true => "KubeletReady",
        false => "KubeletNotReady",
    };
    json!([
        condition("MemoryPressure", false, "KubeletHasSufficientMemory"),
        condition("DiskPressure", false, "KubeletHasNoDiskPressure"),
        condition("PIDPressure", false, "KubeletHasSufficientPID"),
        condition("Ready", ready, readiness),
    ])
}

fn static_pod(component: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": "kube-system",
            "name": format!("{component}-{CONTROL_PLANE_NODE}"),
            "labels": {"k8s-app": component, "tier": "control-plane"},
        },
        "spec": {
            "nodeName": CONTROL_PLANE_NODE,
            "priorityClassName": "system-cluster-critical",
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": component, "image": component}],
        },
    })
}

/// A heartbeat that is lost, as while the API server is down, is made up for by the next.
pub fn renew_leases(api: &Api) {
    for name in WORKER_NODES.into_iter().chain([CONTROL_PLANE_NODE]) {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": 40,
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let path = format!("{leases}/{name}?fieldManager=kubelet");
        let body = ("application/apply-patch+yaml", &lease);
        let _ = api.try_send(Method::PATCH, &path, Some(body));
    }
}
