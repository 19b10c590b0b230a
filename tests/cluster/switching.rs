//! Following kOps's program: adoption, taking over fields, and nodes.

use serde_json::{Value, json};
use testkit::{Action, ControlPlane, Reply, Scenario, by_inventory, merged};

#[test]
fn adoption_writes_to_no_object_and_keeps_the_record() {
    let scenario = Scenario::new();
    let objects = [
        scenario.map("a", "1"),
        scenario.map("edited", "1"),
        scenario.service("s", json!({})),
        scenario.object("v1", "ServiceAccount", "bare", json!({})),
    ];
    let addon = by_inventory(scenario.addon("a", &objects));
    scenario.apply_as_kops("a", &objects, scenario.kops_record(&addon));
    scenario.edit(
        "kubectl-edit",
        "ConfigMap",
        "edited",
        json!({"data": {"value": "mine"}}),
    );
    let (mark, before) = (
        scenario.cluster.mark(),
        scenario.get("Namespace", &scenario.ns),
    );
    let outcome = scenario
        .apply(&[addon])
        .succeeds()
        .logs("changed by kubectl-edit");
    assert_eq!(outcome.stdout, "No update required\n");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    assert_eq!(scenario.get("Namespace", &scenario.ns), before);
    // The inventory is as good as one of our own making.
    scenario
        .apply(&[by_inventory(scenario.addon("a", &objects[..2]))])
        .succeeds();
    assert!(!scenario.has("Service", "s") && !scenario.has("ServiceAccount", "bare"));
}

#[test]
fn what_kops_did_in_between_is_believed() {
    let scenario = Scenario::new();
    let ours =
        by_inventory(scenario.addon("a", &[scenario.map("a", "1"), scenario.map("old", "1")]));
    scenario.apply(&[ours]).succeeds();
    let objects = [scenario.map("a", "2")];
    let theirs = by_inventory(scenario.addon("a", &objects));
    scenario.apply_as_kops("a", &objects, scenario.kops_record(&theirs));
    let mark = scenario.cluster.mark();
    scenario
        .apply(&[theirs])
        .succeeds()
        .prints("No update required");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    // Our digest of `a` says that it is 1 already.
    scenario
        .apply(&[by_inventory(scenario.addon("a", &[scenario.map("a", "1")]))])
        .succeeds();
    assert_eq!(scenario.value("a"), "1");
    assert!(!scenario.has("ConfigMap", "old"));
}

#[test]
fn a_change_that_kops_missed_for_want_of_a_hash_is_applied() {
    let scenario = Scenario::new();
    let record = json!({"channel": "s3://bucket/channel.yaml", "systemGeneration": 1});
    scenario.apply_as_kops("same", &[scenario.map("same", "1")], record.clone());
    scenario.apply_as_kops("stale", &[scenario.map("stale", "1")], record);
    let mark = scenario.cluster.mark();
    scenario
        .apply(&[
            scenario
                .addon("same", &[scenario.map("same", "1")])
                .without_hash(),
            scenario
                .addon("stale", &[scenario.map("stale", "2")])
                .without_hash(),
        ])
        .succeeds();
    assert_eq!(scenario.object_writes(mark), ["patch configmaps/stale"]);
}

#[test]
fn an_object_of_two_addons_does_not_flip() {
    let scenario = Scenario::new();
    let first = |own| {
        by_inventory(scenario.addon(
            "first",
            &[scenario.map("shared", "first"), scenario.map("own", own)],
        ))
    };
    let second = by_inventory(scenario.addon("second", &[scenario.map("shared", "second")]));
    scenario
        .apply(&[first("1"), second.clone()])
        .succeeds()
        .logs("declared by both");
    scenario
        .run(
            "apply",
            &[first("2"), second.clone()],
            &["--yes", "--drift=correct"],
        )
        .succeeds();
    scenario.diff(&[first("2"), second]).succeeds();
    assert_eq!(scenario.value("shared"), "second");
    let uid = scenario.at("ConfigMap", "shared", "/metadata/uid");
    scenario
        .apply(&[first("2"), by_inventory(scenario.addon("second", &[]))])
        .succeeds();
    assert_eq!(
        (
            scenario.value("shared"),
            scenario.at("ConfigMap", "shared", "/metadata/uid")
        ),
        (json!("first"), uid)
    );
}

fn budget(scenario: &Scenario, spec: Value) -> Value {
    scenario.object(
        "policy/v1",
        "PodDisruptionBudget",
        "budget",
        json!({"spec": merged(json!({"selector": {"matchLabels": {"a": "b"}}}), spec)}),
    )
}

#[test]
fn fields_of_client_side_apply_are_taken_over() {
    let scenario = Scenario::new();
    scenario
        .apply(&[scenario.addon("a", &[scenario.map("a", "1")])])
        .succeeds();
    scenario
        .cluster
        .kubectl(&["apply", "-f", "-"])
        .stdin(budget(&scenario, json!({"minAvailable": 1})).to_string())
        .run()
        .succeeds();
    scenario.edit(
        "kubectl-edit",
        "PodDisruptionBudget",
        "budget",
        json!({"metadata": {"labels": {"edited": "yes"}, "annotations": {"channels.addons.k8s.io/keep": "true"}}}),
    );
    scenario.edit(
        "controller",
        "PodDisruptionBudget",
        "budget",
        json!({"metadata": {"labels": {"managed": "yes"}}}),
    );
    let addons = [scenario.addon("a", &[budget(&scenario, json!({"maxUnavailable": 1}))])];
    scenario.diff(&addons).exits(1).prints("taken over");
    scenario.apply(&addons).succeeds();
    let live = scenario.get("PodDisruptionBudget", "budget").unwrap();
    assert_eq!(
        (
            &live["spec"]["minAvailable"],
            &live["spec"]["maxUnavailable"]
        ),
        (&Value::Null, &json!(1))
    );
    assert_eq!(live["metadata"]["labels"], json!({"managed": "yes"}));
    let annotations = live["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(annotations["channels.addons.k8s.io/keep"], "true");
    assert!(annotations.keys().all(|key| key.starts_with("channels.")));
}

#[test]
fn another_managers_leftover_is_named() {
    let scenario = Scenario::new();
    scenario
        .api()
        .apply_as("helm", &budget(&scenario, json!({"minAvailable": 1})));
    scenario
        .apply(&[scenario.addon("a", &[budget(&scenario, json!({"maxUnavailable": 1}))])])
        .exits(1)
        .logs(".spec.minAvailable, held by the field manager \"helm\"");
}

#[test]
fn an_injected_bundle_survives() {
    for config in [
        json!({}),
        json!({"caBundle": "Cg=="}),
        json!({"caBundle": ""}),
    ] {
        let scenario = Scenario::new();
        let addon = |seconds| {
            [scenario.addon(
                "a",
                &[scenario.webhook(
                    "pods",
                    json!({"timeoutSeconds": seconds, "clientConfig": config}),
                )],
            )]
        };
        scenario.apply(&addon(5)).succeeds();
        let mut hooks = scenario.at("ValidatingWebhookConfiguration", &scenario.ns, "/webhooks");
        hooks[0]["clientConfig"]["caBundle"] = json!("aW5qZWN0ZWQ=");
        scenario.edit(
            "cainjector",
            "ValidatingWebhookConfiguration",
            &scenario.ns,
            json!({"webhooks": hooks}),
        );
        assert_eq!(scenario.diff(&addon(5)).succeeds().stdout, "");
        scenario.apply(&addon(6)).succeeds();
        let hook = scenario.at(
            "ValidatingWebhookConfiguration",
            &scenario.ns,
            "/webhooks/0",
        );
        assert_eq!(
            (&hook["timeoutSeconds"], &hook["clientConfig"]["caBundle"]),
            (&json!(6), &json!("aW5qZWN0ZWQ="))
        );
    }
}

fn join(scenario: &Scenario, name: &str, role: &str) {
    scenario
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {role: ""}}}));
}

/// Returns the marked nodes, and unmarks them as a roll would.
fn roll(scenario: &Scenario) -> Vec<String> {
    const MARK: &str = "kops.k8s.io/needs-update";
    let marked = scenario
        .api()
        .list("Node", "")
        .into_iter()
        .filter(|node| node["metadata"]["annotations"][MARK] == "");
    let names: Vec<String> = marked
        .map(|node| node["metadata"]["name"].as_str().unwrap().to_owned())
        .collect();
    for name in &names {
        scenario.edit(
            "test",
            "Node",
            name,
            json!({"metadata": {"annotations": {MARK: null}}}),
        );
    }
    names
}

#[test]
fn nodes_are_marked_once_for_each_update() {
    let scenario = Scenario::on(ControlPlane::fresh());
    for role in ["api-server", "control-plane", "etcd", "node"] {
        join(&scenario, role, &format!("node-role.kubernetes.io/{role}"));
    }
    let addon = |value, which| {
        [scenario
            .addon("a", &[scenario.map("a", value)])
            .with("needsRollingUpdate", which)]
    };
    scenario.apply(&addon("1", "all")).succeeds();
    assert_eq!(roll(&scenario), [""; 0]);
    scenario
        .run("apply", &addon("2", "workers"), &[])
        .succeeds()
        .prints("\n\nMark Node node for rolling");
    scenario
        .diff(&addon("2", "workers"))
        .exits(1)
        .prints("mark Node node");
    assert_eq!(roll(&scenario), [""; 0]);
    for (value, which, expected) in [
        ("2", "workers", &["node"][..]),
        (
            "3",
            "control-plane",
            &["api-server", "control-plane", "etcd"],
        ),
    ] {
        scenario.apply(&addon(value, which)).succeeds();
        assert_eq!(roll(&scenario), expected);
    }

    // The record cannot be written, so it is still owed after the nodes are marked.
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|request| {
        match request.is_write()
            && request.path.matches('/').count() == 4
            && request.path.contains("/namespaces/")
        {
            true => Action::Reply(Reply::status(403, "no")),
            false => Action::Pass,
        }
    });
    proxy
        .channels(&[
            "apply",
            "channel",
            &scenario.files.publish(&addon("4", "all")),
            "--yes",
        ])
        .run()
        .exits(1)
        .logs("cannot write its record");
    assert_eq!(roll(&scenario).len(), 4);
    join(&scenario, "late", "node-role.kubernetes.io/node");
    scenario.apply(&addon("4", "all")).succeeds();
    assert!(scenario.is_recorded("a", &addon("4", "all")[0]));
    scenario
        .apply(&addon("4", "all"))
        .succeeds()
        .prints("No update required");
    assert_eq!(roll(&scenario), [""; 0]);
}

#[test]
fn the_node_is_labelled_only_when_something_differs() {
    let scenario = Scenario::new();
    let addons = [scenario.addon("a", &[scenario.map("a", "1")])];
    let apply = |flags: &[&str]| {
        scenario.run(
            "apply",
            &addons,
            &[&["--node-name", &scenario.ns, "--node-labels=a,b=c"], flags].concat(),
        )
    };
    apply(&["--yes"])
        .exits(1)
        .logs("cannot label Node")
        .prints("Updated");
    join(&scenario, &scenario.ns, "theirs");
    let labels = || scenario.at("Node", &scenario.ns, "/metadata/labels");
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
        scenario
            .at("Node", &scenario.ns, "/metadata/managedFields")
            .to_string()
            .contains("\"kops-channels\"")
    );
    let mark = scenario.cluster.mark();
    apply(&["--yes"]).succeeds();
    assert!(scenario.cluster.writes(mark).is_empty());
    scenario.api().delete("Node", "", &scenario.ns);
}
