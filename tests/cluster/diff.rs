//! `diff channel`, and drift in a single run.

use serde_json::json;
use testkit::{config_map, namespace};

use crate::scene::{Scene, merged};

#[test]
fn row_20_a_first_install_shows_as_creations() {
    let scene = Scene::new();
    let home = scene.name("home");
    let addons = [scene.addon(
        "a",
        &[
            namespace(&home),
            config_map(&home, "a", "1"),
            scene.crd(&["v1"]),
            scene.widget("w", json!({})),
        ],
    )];
    let mark = scene.cluster.mark();
    assert_eq!(
        scene
            .diff(&addons)
            .exits(1)
            .stdout
            .matches("  create ")
            .count(),
        4
    );
    let report = scene.run("diff", &addons, &["-o", "json"]).exits(1).json();
    assert_eq!(
        (
            &report["addons"][0]["action"],
            &report["addons"][0]["objects"][3]["change"]
        ),
        (&json!("install"), &json!("create"))
    );
    assert!(scene.cluster.writes(mark).is_empty());
    scene
        .cluster
        .channels(&["diff", "channel", "missing.yaml"])
        .run()
        .exits(2);
}

#[test]
fn row_21_a_secret_shows_keys_and_no_value() {
    let scene = Scene::new();
    let addon = |values, other| {
        [scene.addon(
            "a",
            &[
                scene.object("v1", "Secret", "s", json!({"stringData": values})),
                scene.map("other", other),
            ],
        )]
    };
    let (first, second) = (
        json!({"same": "hunter1", "changed": "hunter2", "dropped": "hunter3", "none": null}),
        json!({"same": "hunter1", "changed": "hunter4", "none": null}),
    );
    let quiet = |outcome: testkit::Outcome| outcome.never_says("hunter").never_says("aHVudGVy");
    quiet(
        scene
            .run("diff", &addon(&first, "1"), &["-o", "wide"])
            .exits(1)
            .prints("changed:"),
    );
    scene.apply(&addon(&first, "1")).succeeds();
    assert_eq!(scene.diff(&addon(&first, "1")).succeeds().stdout, "");
    scene
        .diff(&addon(&first, "2"))
        .exits(1)
        .never_says("Secret");
    for format in ["table", "json", "yaml", "jsonpath={..diff}"] {
        quiet(
            scene
                .run("diff", &addon(&second, "1"), &["-v=9", "-o", format])
                .exits(1)
                .prints("+  changed:")
                .prints("-  dropped:"),
        );
    }
    let only_a_value = merged(first.clone(), json!({"changed": "hunter5"}));
    scene.apply(&addon(&only_a_value, "1")).succeeds();
    assert_eq!(scene.at("Secret", "s", "/data/changed"), "aHVudGVyNQ==");
    scene.apply(&addon(&second, "1")).succeeds();
    assert!(scene.at("Secret", "s", "/data/dropped").is_null());
}

#[test]
fn row_22_defaults_and_controllers_are_not_drift() {
    let scene = Scene::new();
    let container = json!({"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "ports": [{"containerPort": 80}], "env": null, "securityContext": {}});
    let deployment = merged(
        scene.workload("Deployment", "d", "a", container),
        json!({"metadata": {"annotations": null}, "spec": {"strategy": {}}}),
    );
    let addon = scene.addon(
        "a",
        &[
            deployment,
            scene.service("s", json!({"type": "LoadBalancer"})),
        ],
    );
    scene.apply(std::slice::from_ref(&addon)).succeeds();
    scene.edit(
        "autoscaler",
        "Deployment",
        "d",
        json!({"spec": {"replicas": 5}, "metadata": {"annotations": {"revision": "1"}}}),
    );
    scene
        .cluster
        .kubectl(&["rollout", "restart", "deployment/d", "-n", &scene.ns])
        .run()
        .succeeds();
    scene.api().patch_status(
        "Service",
        &scene.ns,
        "s",
        &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": "Proxy"}]}}),
    );
    assert_eq!(
        scene.diff(std::slice::from_ref(&addon)).succeeds().stdout,
        ""
    );
    scene
        .diff(&[addon.with("id", "new")])
        .succeeds()
        .prints("only its record");
}

#[test]
fn row_23_an_edit_is_reported_and_reverted_only_if_asked() {
    let scene = Scene::new();
    let addon = |other| {
        scene.addon(
            "a",
            &[
                scene.map("edited", "1"),
                scene.map("emptied", "1"),
                scene.map("deleted", "1"),
                scene.map("other", other),
            ],
        )
    };
    let current = [addon("1")];
    scene.apply(&current).succeeds();
    scene.edit(
        "kubectl-edit",
        "ConfigMap",
        "edited",
        json!({"data": {"value": "mine"}}),
    );
    scene.edit(
        "kubectl-edit",
        "ConfigMap",
        "emptied",
        json!({"data": null}),
    );
    scene.api().delete("ConfigMap", &scene.ns, "deleted");
    let mark = scene.cluster.mark();
    let status = scene.cluster.channels(&["status", &scene.name("a")]).run();
    for outcome in [
        scene.diff(&current).exits(1).prints("-  value: mine"),
        scene.apply(&current).succeeds(),
        status,
    ] {
        outcome
            .says(".data.value changed by kubectl-edit")
            .says("1 field removed")
            .says("deleted: ");
    }
    scene.run("diff", &current, &["--drift=ignore"]).succeeds();
    scene
        .run("apply", &current, &["--yes", "--drift=ignore"])
        .succeeds()
        .never_says("drift");
    assert!(scene.cluster.writes(mark).is_empty());
    scene
        .run(
            "apply",
            &[addon("1").with("drift", "report")],
            &["--yes", "--drift=correct"],
        )
        .succeeds();
    assert_eq!(scene.object_writes(mark), [""; 0]);

    // A new revision needs all its objects, but leaves an edit to one that it does not change.
    scene
        .apply(&[addon("2")])
        .succeeds()
        .prints("Restore ConfigMap");
    assert_eq!(
        (scene.value("deleted"), scene.value("edited")),
        (json!("1"), json!("mine"))
    );
    scene
        .run("apply", &[addon("2")], &["--yes", "--drift=correct"])
        .succeeds();
    assert_eq!(
        (scene.value("emptied"), scene.value("edited")),
        (json!("1"), json!("1"))
    );
    scene.diff(&[addon("2")]).succeeds();
}
