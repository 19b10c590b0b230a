//! Following kOps's program: adoption, taking over fields, and nodes.

use serde_json::{Value, json};
use testkit::{Action, ControlPlane, Reply};

use crate::scene::{Scene, by_inventory, merged};

#[test]
fn adoption_writes_to_no_object_and_keeps_the_record() {
    let scene = Scene::new();
    let objects = [
        scene.map("a", "1"),
        scene.map("edited", "1"),
        scene.service("s", json!({})),
        scene.object("v1", "ServiceAccount", "bare", json!({})),
    ];
    let addon = by_inventory(scene.addon("a", &objects));
    scene.apply_as_kops("a", &objects, scene.kops_record(&addon));
    scene.edit(
        "kubectl-edit",
        "ConfigMap",
        "edited",
        json!({"data": {"value": "mine"}}),
    );
    let (mark, books) = (scene.cluster.mark(), scene.get("Namespace", &scene.ns));
    let outcome = scene
        .apply(&[addon])
        .succeeds()
        .logs("changed by kubectl-edit");
    assert_eq!(outcome.stdout, "No update required\n");
    assert_eq!(scene.object_writes(mark), [""; 0]);
    assert_eq!(scene.get("Namespace", &scene.ns), books);
    // The inventory is as good as one of our own making.
    scene
        .apply(&[by_inventory(scene.addon("a", &objects[..2]))])
        .succeeds();
    assert!(!scene.has("Service", "s") && !scene.has("ServiceAccount", "bare"));
}

#[test]
fn what_kops_did_in_between_is_believed() {
    let scene = Scene::new();
    let ours = by_inventory(scene.addon("a", &[scene.map("a", "1"), scene.map("old", "1")]));
    scene.apply(&[ours]).succeeds();
    let objects = [scene.map("a", "2")];
    let theirs = by_inventory(scene.addon("a", &objects));
    scene.apply_as_kops("a", &objects, scene.kops_record(&theirs));
    let mark = scene.cluster.mark();
    scene
        .apply(&[theirs])
        .succeeds()
        .prints("No update required");
    assert_eq!(scene.object_writes(mark), [""; 0]);
    // Our digest of `a` says that it is 1 already.
    scene
        .apply(&[by_inventory(scene.addon("a", &[scene.map("a", "1")]))])
        .succeeds();
    assert_eq!(scene.value("a"), "1");
    assert!(!scene.has("ConfigMap", "old"));
}

#[test]
fn a_change_that_kops_missed_for_want_of_a_hash_is_applied() {
    let scene = Scene::new();
    let record = json!({"channel": "s3://bucket/channel.yaml", "systemGeneration": 1});
    scene.apply_as_kops("same", &[scene.map("same", "1")], record.clone());
    scene.apply_as_kops("stale", &[scene.map("stale", "1")], record);
    let mark = scene.cluster.mark();
    scene
        .apply(&[
            scene
                .addon("same", &[scene.map("same", "1")])
                .without_hash(),
            scene
                .addon("stale", &[scene.map("stale", "2")])
                .without_hash(),
        ])
        .succeeds();
    assert_eq!(scene.object_writes(mark), ["patch configmaps/stale"]);
}

#[test]
fn an_object_of_two_addons_does_not_flip() {
    let scene = Scene::new();
    let first = |own| {
        by_inventory(scene.addon(
            "first",
            &[scene.map("shared", "first"), scene.map("own", own)],
        ))
    };
    let second = by_inventory(scene.addon("second", &[scene.map("shared", "second")]));
    scene
        .apply(&[first("1"), second.clone()])
        .succeeds()
        .logs("declared by both");
    scene
        .run(
            "apply",
            &[first("2"), second.clone()],
            &["--yes", "--drift=correct"],
        )
        .succeeds();
    scene.diff(&[first("2"), second]).succeeds();
    assert_eq!(scene.value("shared"), "second");
    let uid = scene.at("ConfigMap", "shared", "/metadata/uid");
    scene
        .apply(&[first("2"), by_inventory(scene.addon("second", &[]))])
        .succeeds();
    assert_eq!(
        (
            scene.value("shared"),
            scene.at("ConfigMap", "shared", "/metadata/uid")
        ),
        (json!("first"), uid)
    );
}

fn budget(scene: &Scene, spec: Value) -> Value {
    scene.object(
        "policy/v1",
        "PodDisruptionBudget",
        "budget",
        json!({"spec": merged(json!({"selector": {"matchLabels": {"a": "b"}}}), spec)}),
    )
}

#[test]
fn row_08_fields_of_client_side_apply_are_taken_over() {
    let scene = Scene::new();
    scene
        .apply(&[scene.addon("a", &[scene.map("a", "1")])])
        .succeeds();
    scene
        .cluster
        .kubectl(&["apply", "-f", "-"])
        .stdin(budget(&scene, json!({"minAvailable": 1})).to_string())
        .run()
        .succeeds();
    scene.edit("kubectl-edit", "PodDisruptionBudget", "budget", json!({"metadata": {"labels": {"edited": "yes"}, "annotations": {"channels.addons.k8s.io/keep": "true"}}}));
    scene.edit(
        "controller",
        "PodDisruptionBudget",
        "budget",
        json!({"metadata": {"labels": {"managed": "yes"}}}),
    );
    let addons = [scene.addon("a", &[budget(&scene, json!({"maxUnavailable": 1}))])];
    scene.diff(&addons).exits(1).prints("taken over");
    scene.apply(&addons).succeeds();
    let live = scene.get("PodDisruptionBudget", "budget").unwrap();
    assert_eq!(
        (
            &live["spec"]["minAvailable"],
            &live["spec"]["maxUnavailable"]
        ),
        (&Value::Null, &json!(1))
    );
    assert_eq!(live["metadata"]["labels"], json!({"managed": "yes"}));
    assert_eq!(
        live["metadata"]["annotations"],
        json!({"channels.addons.k8s.io/keep": "true"})
    );
}

#[test]
fn another_managers_leftover_is_named() {
    let scene = Scene::new();
    scene
        .api()
        .apply_as("helm", &budget(&scene, json!({"minAvailable": 1})));
    scene
        .apply(&[scene.addon("a", &[budget(&scene, json!({"maxUnavailable": 1}))])])
        .exits(1)
        .logs(".spec.minAvailable, held by the field manager \"helm\"");
}

#[test]
fn row_09_an_injected_bundle_survives() {
    for config in [
        json!({}),
        json!({"caBundle": "Cg=="}),
        json!({"caBundle": ""}),
    ] {
        let scene = Scene::new();
        let addon = |seconds| {
            [scene.addon(
                "a",
                &[scene.webhook(
                    "pods",
                    json!({"timeoutSeconds": seconds, "clientConfig": config}),
                )],
            )]
        };
        scene.apply(&addon(5)).succeeds();
        let mut hooks = scene.at("ValidatingWebhookConfiguration", &scene.ns, "/webhooks");
        hooks[0]["clientConfig"]["caBundle"] = json!("aW5qZWN0ZWQ=");
        scene.edit(
            "cainjector",
            "ValidatingWebhookConfiguration",
            &scene.ns,
            json!({"webhooks": hooks}),
        );
        assert_eq!(scene.diff(&addon(5)).succeeds().stdout, "");
        scene.apply(&addon(6)).succeeds();
        let hook = scene.at("ValidatingWebhookConfiguration", &scene.ns, "/webhooks/0");
        assert_eq!(
            (&hook["timeoutSeconds"], &hook["clientConfig"]["caBundle"]),
            (&json!(6), &json!("aW5qZWN0ZWQ="))
        );
    }
}

fn join(scene: &Scene, name: &str, role: &str) {
    scene.api().apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {role: ""}}}));
}

/// Returns the marked nodes, and unmarks them as a roll would.
fn roll(scene: &Scene) -> Vec<String> {
    const MARK: &str = "kops.k8s.io/needs-update";
    let marked = scene
        .api()
        .list("Node", "")
        .into_iter()
        .filter(|node| node["metadata"]["annotations"][MARK] == "");
    let names: Vec<String> = marked
        .map(|node| node["metadata"]["name"].as_str().unwrap().to_owned())
        .collect();
    for name in &names {
        scene.edit(
            "test",
            "Node",
            name,
            json!({"metadata": {"annotations": {MARK: null}}}),
        );
    }
    names
}

#[test]
fn row_10_nodes_are_marked_once_for_each_update() {
    let scene = Scene::on(ControlPlane::fresh());
    for role in ["api-server", "control-plane", "etcd", "node"] {
        join(&scene, role, &format!("node-role.kubernetes.io/{role}"));
    }
    let addon = |value, which| {
        [scene
            .addon("a", &[scene.map("a", value)])
            .with("needsRollingUpdate", which)]
    };
    scene.apply(&addon("1", "all")).succeeds();
    assert_eq!(roll(&scene), [""; 0]);
    scene
        .run("apply", &addon("2", "workers"), &[])
        .succeeds()
        .prints("\n\nMark Node node for rolling");
    scene
        .diff(&addon("2", "workers"))
        .exits(1)
        .prints("mark Node node");
    assert_eq!(roll(&scene), [""; 0]);
    for (value, which, expected) in [
        ("2", "workers", &["node"][..]),
        (
            "3",
            "control-plane",
            &["api-server", "control-plane", "etcd"],
        ),
    ] {
        scene.apply(&addon(value, which)).succeeds();
        assert_eq!(roll(&scene), expected);
    }

    // The record cannot be written, so the addon stays due after its nodes are marked.
    let proxy = scene.cluster.proxy();
    proxy.on_request(|request| {
        match String::from_utf8_lossy(&request.body).contains("systemGeneration") {
            true => Action::Reply(Reply::status(403, "no")),
            false => Action::Pass,
        }
    });
    proxy
        .channels(&[
            "apply",
            "channel",
            &scene.files.publish(&addon("4", "all")),
            "--yes",
        ])
        .run()
        .exits(1)
        .logs("cannot write its record");
    assert_eq!(roll(&scene).len(), 4);
    join(&scene, "late", "node-role.kubernetes.io/node");
    scene.apply(&addon("4", "all")).succeeds().prints("Updated");
    scene
        .apply(&addon("4", "all"))
        .succeeds()
        .prints("No update required");
    assert_eq!(roll(&scene), [""; 0]);
}

#[test]
fn the_node_is_labelled_only_when_something_differs() {
    let scene = Scene::new();
    let addons = [scene.addon("a", &[scene.map("a", "1")])];
    let apply = |flags: &[&str]| {
        scene.run(
            "apply",
            &addons,
            &[&["--node-name", &scene.ns, "--node-labels=a,b=c"], flags].concat(),
        )
    };
    apply(&["--yes"])
        .exits(1)
        .logs("cannot label Node")
        .prints("Updated");
    join(&scene, &scene.ns, "theirs");
    let labels = || scene.at("Node", &scene.ns, "/metadata/labels");
    apply(&[]).succeeds();
    assert_eq!(labels(), json!({"theirs": ""}));
    apply(&["--yes", "--node-labels-only"]).succeeds();
    assert_eq!(labels(), json!({"theirs": "", "a": "", "b": "c"}));
    apply(&["--yes"]).succeeds();
    let kops = json!({"node-role.kubernetes.io/control-plane": "", "kops.k8s.io/kops-controller-pki": "", "node.kubernetes.io/exclude-from-external-load-balancers": ""});
    assert_eq!(
        labels(),
        merged(kops, json!({"theirs": "", "a": "", "b": "c"}))
    );
    assert!(
        scene
            .at("Node", &scene.ns, "/metadata/managedFields")
            .to_string()
            .contains("\"kops-channels\"")
    );
    let mark = scene.cluster.mark();
    apply(&["--yes"]).succeeds();
    assert!(scene.cluster.writes(mark).is_empty());
    scene.api().delete("Node", "", &scene.ns);
}
