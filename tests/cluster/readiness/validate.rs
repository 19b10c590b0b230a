//! `validate cluster`, with nodes and pods written by hand.

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, wait_for};

use super::fixtures::*;

fn add_node(cluster: &ControlPlane, name: &str, role: &str) {
    let labels = json!({
        format!("node-role.kubernetes.io/{role}"): "",
        "topology.kubernetes.io/zone": "zone-a", "kubernetes.io/hostname": name,
    });
    cluster.api().apply(&json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
    }));
    set_ready(cluster, name, "True");
}

fn set_ready(cluster: &ControlPlane, node: &str, status: &str) {
    let conditions = json!({"conditions": [{"type": "Ready", "status": status}]});
    cluster.api().patch_status("Node", "", node, &conditions);
}

fn pod(node: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "kube-system", "name": format!("{app}-{node}"), "labels": {"k8s-app": app}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "example.com/app:1"}]},
    })
}

fn failures(cluster: &ControlPlane) -> String {
    let template = r#"jsonpath={range .failures[*]}{.type} {.name}: {.message}{"\n"}{end}"#;
    let ended = cluster
        .channels(&["validate", "cluster", "-o", template])
        .run();
    let code = if ended.stdout.is_empty() { 0 } else { 2 };
    ended.exits(code).stdout
}

/// One control plane serves all the steps, since each looks at the whole cluster.
#[test]
fn validation_follows_nodes_components_critical_pods_and_addons() {
    let cluster = ControlPlane::fresh();
    cluster.api().apply(&json!({
        "apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "kube-system", "name": "default"},
    }));
    components_run_where_their_role_says(&cluster);
    it_waits_and_counts(&cluster);
    an_addon_fails_it_as_it_would_the_probe(&cluster);
    an_addon_that_only_kops_has_applied_is_shown_and_fails_nothing(&cluster);
    a_critical_pod_is_found_on_a_later_page(&cluster);
    cluster
        .without_rights()
        .channels(&["validate", "cluster"])
        .run()
        .exits(1)
        .logs("cannot list the nodes");
}

fn components_run_where_their_role_says(cluster: &ControlPlane) {
    add_node(cluster, "main", "control-plane");
    add_node(cluster, "worker", "node");
    cluster.api().apply(&pod("main", "kube-apiserver"));
    cluster.api().apply(&pod("main", "kube-controller-manager"));
    assert_eq!(
        failures(cluster),
        "Node main: control-plane node \"main\" is missing kube-scheduler pod\n"
    );
    add_node(cluster, "split", "scheduler");
    assert_eq!(
        failures(cluster),
        "Node split: scheduler node \"split\" is missing kube-scheduler pod\n"
    );
    cluster.api().apply(&pod("split", "kube-scheduler"));

    let validate = |format| {
        cluster
            .channels(&["validate", "cluster", "-o", format])
            .run()
            .succeeds()
    };
    let report = validate("json").json();
    assert_eq!(report["failures"], json!([]));
    assert_eq!(
        report["nodes"][2],
        json!({"name": "worker", "zone": "zone-a", "role": "node", "hostname": "worker", "status": "True"})
    );
    validate("yaml").prints("failures: []");
    validate("wide").prints("zone-a");
    validate("table").prints("Your cluster is ready");
}

fn it_waits_and_counts(cluster: &ControlPlane) {
    let validate = cluster.channels(&["validate", "cluster", "--interval=50ms"]);
    set_ready(cluster, "worker", "False");
    validate
        .clone()
        .args(["--wait=200ms"])
        .run()
        .exits(2)
        .prints("node \"worker\" of role \"node\" is not ready");
    let waiting = validate.args(["--wait=10m", "--count=3"]).spawn();
    waiting.wait_for_log("will try again");
    set_ready(cluster, "worker", "True");
    waiting
        .wait()
        .succeeds()
        .logs("passed 2 of 3")
        .prints("Your cluster is ready");
}

fn an_addon_fails_it_as_it_would_the_probe(cluster: &ControlPlane) {
    cluster
        .channels(&["status"])
        .run()
        .succeeds()
        .prints("No managed addons found");
    install(
        cluster,
        &ChannelDir::new(),
        Addon::of("app", &[deployment("app")]),
    );
    assert_eq!(failures(cluster), "");
    set_available(cluster, "app", false);
    assert_eq!(
        failures(cluster),
        "Addon app: addon \"app\" is unhealthy: Deployment default/app: Unavailable: 0 of 1 pods available\n"
    );
    cluster
        .channels(&["pause", "addon", "app"])
        .run()
        .succeeds();
    assert_eq!(failures(cluster), "");
}

fn an_addon_that_only_kops_has_applied_is_shown_and_fails_nothing(cluster: &ControlPlane) {
    let record = json!({"channel": "s3://bucket/channel.yaml", "manifestHash": "abc", "systemGeneration": 1});
    let annotations =
        json!({"metadata": {"annotations": {"addons.k8s.io/older": record.to_string()}}});
    cluster
        .api()
        .patch("Namespace", "", "kube-system", &annotations);
    cluster
        .channels(&["status", "older"])
        .run()
        .exits(2)
        .prints("NotAdopted")
        .prints("--yes");
    assert_eq!(failures(cluster), "");
}

fn a_critical_pod_is_found_on_a_later_page(cluster: &ControlPlane) {
    for index in 0..250 {
        cluster
            .api()
            .apply(&pod("worker", &format!("filler-{index}")));
    }
    let mut critical = pod("worker", "vital");
    critical["spec"]["priorityClassName"] = json!("system-node-critical");
    wait_for("the built-in priority classes", || {
        cluster
            .api()
            .get("PriorityClass", "", "system-node-critical")
            .is_some()
    });
    cluster.api().apply(&critical);
    let mark = cluster.mark();
    assert_eq!(
        failures(cluster),
        "Pod kube-system/vital-worker: system-node-critical pod \"vital-worker\" is pending\n"
    );
    assert!(
        cluster
            .requests(mark)
            .iter()
            .any(|request| request.resource == "pods" && request.uri.contains("continue="))
    );
}
