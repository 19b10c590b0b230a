//! `delete addon`, orphans, and `pause`.

use serde_json::{Value, json};
use testkit::{Outcome, Scenario, config_map, merged, namespace};

fn delete(scenario: &Scenario, short: &str, flags: &[&str]) -> Outcome {
    scenario
        .cluster
        .channels(&["delete", "addon", &scenario.name(short)])
        .args(flags)
        .run()
}

fn is_stored(scenario: &Scenario, short: &str) -> bool {
    let all = [
        scenario.api().list("ConfigMap", "kube-system"),
        vec![scenario.at("Namespace", &scenario.ns, "/metadata/annotations")],
    ]
    .concat();
    all.iter()
        .any(|object| object.to_string().contains(&scenario.name(short)))
}

#[test]
fn an_addon_is_removed_in_a_safe_order() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    let objects = [
        namespace(&home),
        scenario.crd(&["v1"]),
        config_map(&home, "a", "1"),
        scenario.workload("Deployment", "d", "a", json!({})),
        scenario.widget("w", json!({})),
        scenario.webhook("pods", json!({})),
    ];
    scenario.apply(&[scenario.addon("a", &objects)]).succeeds();
    let mark = scenario.cluster.mark();
    delete(&scenario, "a", &[])
        .succeeds()
        .prints("  delete Namespace")
        .prints("Must specify --yes to delete")
        .logs("will bring it back");
    delete(&scenario, "absent", &["--yes"])
        .exits(1)
        .logs("channels get addons");
    assert!(scenario.cluster.writes(mark).is_empty());
    delete(&scenario, "a", &["--yes"])
        .succeeds()
        .prints("Removed");
    let deletes = scenario
        .cluster
        .writes(mark)
        .into_iter()
        .filter(|write| write.verb == "delete" && write.code < 300);
    let order: Vec<String> = deletes.map(|write| write.resource).collect();
    assert_eq!(
        order,
        [
            "validatingwebhookconfigurations",
            "widgets",
            "deployments",
            "configmaps",
            "customresourcedefinitions",
            "namespaces",
            "secrets",
            "configmaps"
        ]
    );
    assert!(!is_stored(&scenario, "a"));
}

#[test]
fn what_holds_a_users_objects_stays() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    scenario
        .apply(&[scenario.addon(
            "a",
            &[
                namespace(&home),
                scenario.crd(&["v1"]),
                scenario.widget("ours", json!({})),
                config_map(&home, "ours", "1"),
            ],
        )])
        .succeeds();
    scenario.api().apply(&scenario.widget("theirs", json!({})));
    scenario.api().apply(&config_map(&home, "theirs", "1"));
    delete(&scenario, "a", &["--yes"])
        .succeeds()
        .prints(&format!("it holds Widget {}/theirs", scenario.ns))
        .prints(&format!("it holds ConfigMap {home}/theirs"));
    assert!(
        scenario.has("Namespace", &home)
            && scenario.has(&scenario.widget_kind(), "theirs")
            && !scenario.has(&scenario.widget_kind(), "ours")
    );
    assert!(!is_stored(&scenario, "a"));
}

#[test]
fn a_controller_outlives_the_finalizers_that_need_it() {
    let scenario = Scenario::new();
    let held = scenario.widget(
        "w",
        json!({"metadata": {"finalizers": ["example.com/cleanup"]}}),
    );
    scenario
        .apply(&[scenario.addon(
            "a",
            &[
                scenario.crd(&["v1"]),
                held,
                scenario.workload("Deployment", "controller", "a", json!({})),
            ],
        )])
        .succeeds();
    delete(&scenario, "a", &["--yes", "--request-timeout=3s"])
        .exits(1)
        .logs("finalizer");
    assert!(scenario.has("Deployment", "controller"));
    scenario.edit(
        "controller",
        &scenario.widget_kind(),
        "w",
        json!({"metadata": {"finalizers": null}}),
    );
    delete(&scenario, "a", &["--yes"]).succeeds();
    assert!(!scenario.has("Deployment", "controller"));
}

#[test]
fn what_only_kops_installed_is_found_by_channel_or_by_label() {
    let scenario = Scenario::new();
    let listed = [scenario.map("listed", "1")];
    let addon = scenario.addon("listed", &listed);
    scenario.files.publish(std::slice::from_ref(&addon));
    let labels = |object| -> Value {
        merged(
            object,
            json!({"metadata": {"labels": {"addon.kops.k8s.io/name": scenario.name("labelled"), "app.kubernetes.io/managed-by": "kops"}}}),
        )
    };
    scenario.apply_as_kops("listed", &listed, scenario.kops_record(&addon));
    scenario.apply_as_kops(
        "labelled",
        &[labels(scenario.map("labelled", "1"))],
        scenario.kops_record(&addon),
    );
    scenario.apply_as_kops(
        "lost",
        &[scenario.map("lost", "1")],
        scenario.kops_record(&addon),
    );
    scenario.api().apply(&labels(scenario.map("copy", "1")));
    for short in ["listed", "labelled"] {
        delete(&scenario, short, &["--yes"]).succeeds();
        assert!(!scenario.has("ConfigMap", short) && !is_stored(&scenario, short));
    }
    delete(&scenario, "lost", &["--yes"])
        .exits(1)
        .logs("cannot be found")
        .logs("kubectl annotate");
    assert!(
        scenario.has("ConfigMap", "copy")
            && scenario.has("ConfigMap", "lost")
            && is_stored(&scenario, "lost")
    );
}

#[test]
fn an_orphan_is_removed_only_when_asked_and_when_sure() {
    let scenario = Scenario::new();
    let (kept, orphan) = (
        scenario.addon("kept", &[scenario.map("kept", "1")]),
        scenario.addon("orphan", &[scenario.map("orphan", "1")]),
    );
    scenario.apply(&[kept.clone(), orphan.clone()]).succeeds();
    let remove = ["--yes", "--remove-orphans"];
    scenario
        .run(
            "apply",
            &[kept.clone(), orphan.with("kubernetesVersion", "<1.0.0")],
            &remove,
        )
        .succeeds()
        .never_says("orphan");
    let rest = [kept];
    scenario.apply(&rest).succeeds().logs("is an orphan");
    scenario
        .run(
            "apply",
            &rest,
            &["missing.yaml", "--yes", "--remove-orphans"],
        )
        .exits(1);
    let channel = scenario.files.write("channel.yaml", "");
    scenario
        .cluster
        .channels(&["apply", "channel"])
        .args([channel])
        .args(remove)
        .run()
        .succeeds();
    assert!(scenario.has("ConfigMap", "orphan") && scenario.has("ConfigMap", "kept"));
    scenario
        .run("diff", &rest, &["--remove-orphans"])
        .exits(1)
        .prints("prune ConfigMap");
    scenario
        .run("apply", &rest, &remove)
        .succeeds()
        .prints("Removed");
    assert!(
        !scenario.has("ConfigMap", "orphan")
            && !is_stored(&scenario, "orphan")
            && scenario.has("ConfigMap", "kept")
    );
}

#[test]
fn a_paused_addon_is_left_alone() {
    let scenario = Scenario::new();
    let addon = |value| [scenario.addon("a", &[scenario.map("a", value)])];
    let run = |verb: &[&str]| {
        scenario
            .cluster
            .channels(verb)
            .args([scenario.name("a")])
            .run()
            .succeeds()
    };
    scenario.apply(&addon("1")).succeeds();
    run(&["pause", "addon"]).prints("Paused");
    run(&["status"]).prints("paused");
    scenario.edit(
        "kubectl-edit",
        "ConfigMap",
        "a",
        json!({"data": {"value": "mine"}}),
    );
    let mark = scenario.cluster.mark();
    scenario
        .run("apply", &addon("1"), &["--yes", "--drift=correct"])
        .succeeds();
    scenario
        .apply(&addon("2"))
        .succeeds()
        .prints("it is paused");
    let writes = scenario.cluster.writes(mark);
    assert!(
        matches!(&writes[..], [note] if note.is_lease_or_state()),
        "{writes:?}"
    );
    run(&["resume", "addon"]).prints("Resumed");
    scenario.apply(&addon("2")).succeeds();
    assert_eq!(scenario.value("a"), "2");
}
