//! `diff channel`, and drift in a single run.

use serde_json::json;
use testkit::{Scenario, config_map, merged, namespace};

#[test]
fn a_first_install_shows_as_creations() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    let addons = [scenario.addon(
        "a",
        &[
            namespace(&home),
            config_map(&home, "a", "1"),
            scenario.crd(&["v1"]),
            scenario.widget("w", json!({})),
        ],
    )];
    let mark = scenario.cluster.mark();
    assert_eq!(
        scenario
            .diff(&addons)
            .exits(1)
            .stdout
            .matches("  create ")
            .count(),
        4
    );
    let report = scenario
        .run("diff", &addons, &["-o", "json"])
        .exits(1)
        .json();
    assert_eq!(
        (
            &report["addons"][0]["action"],
            &report["addons"][0]["objects"][3]["change"]
        ),
        (&json!("install"), &json!("create"))
    );
    assert!(scenario.cluster.writes(mark).is_empty());
    scenario
        .cluster
        .channels(&["diff", "channel", "missing.yaml"])
        .run()
        .exits(2);
}

#[test]
fn a_secret_shows_keys_and_no_value() {
    let scenario = Scenario::new();
    let addon = |values, other| {
        [scenario.addon(
            "a",
            &[
                scenario.object("v1", "Secret", "s", json!({"stringData": values})),
                scenario.map("other", other),
            ],
        )]
    };
    let (first, second) = (
        json!({"same": "hunter1", "changed": "hunter2", "dropped": "hunter3", "none": null}),
        json!({"same": "hunter1", "changed": "hunter4", "none": null}),
    );
    let quiet = |outcome: testkit::Outcome| outcome.never_says("hunter").never_says("aHVudGVy");
    quiet(
        scenario
            .run("diff", &addon(&first, "1"), &["-o", "wide"])
            .exits(1)
            .prints("changed:"),
    );
    scenario.apply(&addon(&first, "1")).succeeds();
    assert_eq!(scenario.diff(&addon(&first, "1")).succeeds().stdout, "");
    scenario
        .diff(&addon(&first, "2"))
        .exits(1)
        .never_says("Secret");
    for format in ["table", "json", "yaml", "jsonpath={..diff}"] {
        quiet(
            scenario
                .run("diff", &addon(&second, "1"), &["-v=9", "-o", format])
                .exits(1)
                .prints("+  changed:")
                .prints("-  dropped:"),
        );
    }
    let only_a_value = merged(first.clone(), json!({"changed": "hunter5"}));
    scenario.apply(&addon(&only_a_value, "1")).succeeds();
    assert_eq!(scenario.at("Secret", "s", "/data/changed"), "aHVudGVyNQ==");
    scenario.apply(&addon(&second, "1")).succeeds();
    assert!(scenario.at("Secret", "s", "/data/dropped").is_null());
}

#[test]
fn defaults_and_controllers_are_not_drift() {
    let scenario = Scenario::new();
    let container = json!({"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "ports": [{"containerPort": 80}], "env": null, "securityContext": {}});
    let deployment = merged(
        scenario.workload("Deployment", "d", "a", container),
        json!({"metadata": {"annotations": null}, "spec": {"strategy": {}}}),
    );
    let addon = scenario.addon(
        "a",
        &[
            deployment,
            scenario.service("s", json!({"type": "LoadBalancer"})),
        ],
    );
    scenario.apply(std::slice::from_ref(&addon)).succeeds();
    scenario.edit(
        "autoscaler",
        "Deployment",
        "d",
        json!({"spec": {"replicas": 5}, "metadata": {"annotations": {"revision": "1"}}}),
    );
    scenario
        .cluster
        .kubectl(&["rollout", "restart", "deployment/d", "-n", &scenario.ns])
        .run()
        .succeeds();
    scenario.api().patch_status(
        "Service",
        &scenario.ns,
        "s",
        &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": "Proxy"}]}}),
    );
    assert_eq!(
        scenario
            .diff(std::slice::from_ref(&addon))
            .succeeds()
            .stdout,
        ""
    );
    scenario
        .diff(&[addon.with("id", "new")])
        .succeeds()
        .prints("only its record");
}

#[test]
fn an_edit_is_reported_and_reverted_only_if_asked() {
    let scenario = Scenario::new();
    let addon = |other| {
        scenario.addon(
            "a",
            &[
                scenario.map("edited", "1"),
                scenario.map("emptied", "1"),
                scenario.map("deleted", "1"),
                scenario.map("other", other),
            ],
        )
    };
    let current = [addon("1")];
    scenario.apply(&current).succeeds();
    scenario.edit(
        "kubectl-edit",
        "ConfigMap",
        "edited",
        json!({"data": {"value": "mine"}}),
    );
    scenario.edit(
        "kubectl-edit",
        "ConfigMap",
        "emptied",
        json!({"data": null}),
    );
    scenario.api().delete("ConfigMap", &scenario.ns, "deleted");
    let mark = scenario.cluster.mark();
    let status = scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run();
    for outcome in [
        scenario.diff(&current).exits(1).prints("-  value: mine"),
        scenario.apply(&current).succeeds(),
        status,
    ] {
        outcome
            .says(".data.value changed by kubectl-edit")
            .says("1 field removed")
            .says("deleted: ");
    }
    scenario
        .run("diff", &current, &["--drift=ignore"])
        .succeeds();
    scenario
        .run("apply", &current, &["--yes", "--drift=ignore"])
        .succeeds()
        .never_says("drift");
    assert!(scenario.cluster.writes(mark).is_empty());
    scenario
        .run(
            "apply",
            &[addon("1").with("drift", "report")],
            &["--yes", "--drift=correct"],
        )
        .succeeds();
    assert_eq!(scenario.object_writes(mark), [""; 0]);

    // A new revision needs all its objects, but leaves an edit to one that it does not change.
    scenario
        .apply(&[addon("2")])
        .succeeds()
        .prints("Restore ConfigMap");
    assert_eq!(
        (scenario.value("deleted"), scenario.value("edited")),
        (json!("1"), json!("mine"))
    );
    scenario
        .run("apply", &[addon("2")], &["--yes", "--drift=correct"])
        .succeeds();
    assert_eq!(
        (scenario.value("emptied"), scenario.value("edited")),
        (json!("1"), json!("1"))
    );
    scenario.diff(&[addon("2")]).succeeds();
}
