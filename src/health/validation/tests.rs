use serde_json::json;

use super::*;

const COMPONENTS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

fn node(name: &str, roles: &[&str]) -> Value {
    let labels: BTreeMap<_, _> = roles
        .iter()
        .map(|role| (format!("node-role.kubernetes.io/{role}"), ""))
        .collect();
    json!({"metadata": {"name": name, "labels": labels},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

fn component(node: &str, app: &str) -> Value {
    json!({"metadata": {"name": app, "namespace": "kube-system", "labels": {"k8s-app": app}},
        "spec": {"nodeName": node}, "status": {"phase": "Running"}})
}

fn validate(nodes: &[Value], pods: &[Value]) -> Validation {
    let mut validator = Validator::default();
    nodes.iter().for_each(|node| validator.add_node(node));
    pods.iter().for_each(|pod| validator.add_pod(pod));
    validator.finish()
}

fn messages(nodes: &[Value], pods: &[Value]) -> Vec<String> {
    let failures = validate(nodes, pods).failures;
    failures.into_iter().map(|it| it.message).collect()
}

#[test]
fn the_report_has_the_shape_of_kops() {
    let lost = json!({"metadata": {"name": "a", "labels": {
            "topology.kubernetes.io/zone": "z", "kubernetes.io/hostname": "h"}},
        "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    assert_eq!(
        json!(validate(&[lost], &[])),
        json!({
            "failures": [{"type": "Node", "name": "a",
                "message": r#"node "a" of role "node" is not ready"#}],
            "nodes": [{"name": "a", "zone": "z", "role": "node", "hostname": "h",
                "status": "Unknown"}],
        })
    );
}

#[test]
fn a_node_needs_ready_and_a_network() {
    for (conditions, failures) in [
        (json!([["Ready", "True"], ["DiskPressure", "True"]]), 0),
        (
            json!([["Ready", "True"], ["NetworkUnavailable", "Unknown"]]),
            0,
        ),
        (
            json!([["Ready", "True"], ["NetworkUnavailable", "True"]]),
            1,
        ),
        (json!([["Ready", "False"]]), 1),
        (json!([]), 1),
    ] {
        let mut node = node("a", &["node"]);
        node["status"]["conditions"] = items_at(&conditions, "")
            .iter()
            .map(|pair| json!({"type": pair[0], "status": pair[1]}))
            .collect();
        assert_eq!(messages(&[node], &[]).len(), failures, "{conditions}");
    }
}

#[test]
fn only_critical_pods_count() {
    let cluster = "system-cluster-critical";
    let node = "system-node-critical";
    for (priority, phase, ready, fault) in [
        (cluster, "Running", true, None),
        (cluster, "Running", false, Some("not ready (a,b)")),
        (node, "Pending", true, Some("pending")),
        (node, "Unknown", true, Some("unknown phase")),
        (node, "Succeeded", false, None),
        ("high", "Pending", false, None),
    ] {
        let pod = json!({"metadata": {"name": "p", "namespace": "n"},
            "spec": {"priorityClassName": priority},
            "status": {"phase": phase, "containerStatuses":
                [{"name": "a", "ready": ready}, {"name": "b", "ready": ready}]}});
        let expected = fault.map(|fault| format!(r#"{priority} pod "p" is {fault}"#));
        assert_eq!(
            messages(&[self::node("a", &["node"])], &[pod]),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn each_control_plane_node_runs_every_component() {
    let nodes = ["a", "b"].map(|name| node(name, &["control-plane"]));
    let mut pods = Vec::from_iter(COMPONENTS.map(|app| component("a", app)));
    pods.extend(COMPONENTS.map(|app| component("b", app)));
    assert_eq!(messages(&nodes, &pods), [""; 0]);

    pods[5]["metadata"]["namespace"] = json!("default");
    assert_eq!(
        messages(&nodes, &pods),
        [r#"control-plane node "b" is missing kube-scheduler pod"#]
    );
}

#[test]
fn a_component_with_nodes_of_its_own_is_expected_there() {
    let nodes = [
        node("api", &["api-server"]),
        node("db", &["etcd"]),
        node("main", &["control-plane"]),
        node("sched", &["scheduler"]),
    ];
    assert_eq!(
        messages(&nodes, &[component("api", "kube-apiserver")]),
        [
            r#"control-plane node "main" is missing kube-controller-manager pod"#,
            r#"scheduler node "sched" is missing kube-scheduler pod"#,
        ]
    );
}
