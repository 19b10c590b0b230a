//! Objects that were there before the addon.

use serde_json::{Value, json};
use testkit::{Addon, Scenario, by_inventory, merged};

fn users_map(scenario: &Scenario) {
    let create = [
        "create",
        "configmap",
        "shared",
        "--from-literal=theirs=1",
        "--from-literal=value=theirs",
    ];
    scenario
        .cluster
        .kubectl(&create)
        .args(["-n", &scenario.ns])
        .run()
        .succeeds();
}

/// It adds one key, and changes one.
fn ours(scenario: &Scenario) -> Value {
    merged(
        scenario.map("shared", "ours"),
        json!({"data": {"added": "1"}}),
    )
}

fn addon(scenario: &Scenario, name: &str, objects: &[Value]) -> Addon {
    by_inventory(scenario.addon(name, &[objects, &[scenario.map(name, "1")]].concat()))
}

#[track_caller]
fn assert_released(scenario: &Scenario) {
    let map = scenario.get("ConfigMap", "shared").unwrap();
    assert_eq!(map["data"], json!({"theirs": "1", "value": "ours"}));
    assert!(
        !map.to_string().contains("channels") && !map.to_string().contains("kops"),
        "{map}"
    );
}

#[test]
fn a_found_object_loses_only_the_fields_that_we_added() {
    let scenario = Scenario::new();
    users_map(&scenario);
    let (with, without) = (
        [addon(&scenario, "a", &[ours(&scenario)])],
        [addon(&scenario, "a", &[])],
    );
    scenario
        .apply(&with)
        .succeeds()
        .prints("exists already, written by kubectl-create");
    scenario.diff(&with).succeeds();
    scenario
        .diff(&without)
        .exits(1)
        .prints("release ConfigMap")
        .prints("-  added: \"1\"");
    scenario
        .run("apply", &without, &["--yes", "--max-deletes=0"])
        .succeeds()
        .prints("Release ConfigMap");
    assert_released(&scenario);
    scenario.diff(&without).succeeds();

    // By now the key that we changed has no manager.
    scenario.apply(&with).succeeds();
    scenario
        .cluster
        .channels(&["delete", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds()
        .prints("release ConfigMap");
    assert_released(&scenario);
}

#[test]
fn a_found_object_stays_found_when_it_moves_or_the_state_is_lost() {
    let scenario = Scenario::new();
    users_map(&scenario);
    let channel = |a: &[Value], b: &[Value]| [addon(&scenario, "a", a), addon(&scenario, "b", b)];
    scenario.apply(&channel(&[ours(&scenario)], &[])).succeeds();
    scenario.apply(&channel(&[], &[ours(&scenario)])).succeeds();
    for state in scenario.states() {
        scenario.api().delete(
            "ConfigMap",
            "kube-system",
            state["metadata"]["name"].as_str().unwrap(),
        );
    }
    scenario.apply(&channel(&[], &[ours(&scenario)])).succeeds();
    scenario.apply(&channel(&[], &[])).succeeds();
    assert_released(&scenario);
}

#[test]
fn a_found_object_that_is_invalid_without_our_fields_stays_as_it_is() {
    let scenario = Scenario::new();
    let app = |name| scenario.workload("Deployment", "app", "app", json!({"name": name}));
    scenario.api().apply(&app("theirs"));
    scenario
        .apply(&[addon(&scenario, "a", &[app("ours")])])
        .succeeds();
    // Now ours is the only container.
    scenario.api().apply(&merged(
        app("theirs"),
        json!({"spec": {"template": {"spec": {"containers": []}}}}),
    ));
    let (before, without) = (
        scenario.get("Deployment", "app"),
        [addon(&scenario, "a", &[])],
    );
    scenario
        .run("apply", &without, &[])
        .succeeds()
        .prints("stays as it is");
    scenario.apply(&without).succeeds().prints("Updated");
    assert_eq!(scenario.get("Deployment", "app"), before);
}

#[test]
fn taking_ownership_or_a_selector_deletes_a_found_object() {
    for way in ["flag", "entry", "later", "selector", "kops"] {
        let scenario = Scenario::new();
        users_map(&scenario);
        let labelled = testkit::labelled(ours(&scenario));
        let with = addon(&scenario, "a", std::slice::from_ref(&labelled));
        let mut without = addon(&scenario, "a", &[]);
        if way == "kops" {
            scenario.api().apply_as("kops", &labelled);
        }
        let flags = if way == "flag" {
            &["--yes", "--take-ownership"][..]
        } else {
            &["--yes"]
        };
        scenario
            .run(
                "apply",
                &[with.clone().with("takeOwnership", way == "entry")],
                flags,
            )
            .succeeds();
        if way == "later" {
            let with = [with.with("takeOwnership", true)];
            scenario.diff(&with).exits(1);
            scenario
                .apply(&with)
                .succeeds()
                .prints("becomes the addon's own");
            scenario.diff(&with).succeeds();
        } else if way == "selector" {
            without = without.with("prune", json!({"kinds": [{"kind": "ConfigMap", "namespaces": [scenario.ns], "labelSelector": "owner=addon"}]}));
        }
        scenario
            .apply(&[without])
            .succeeds()
            .prints("Prune ConfigMap");
        assert!(!scenario.has("ConfigMap", "shared"), "{way}");
    }
}

#[test]
fn a_found_object_is_recreated_only_once_it_is_ours() {
    let scenario = Scenario::new();
    scenario.api().apply(&merged(
        scenario.map("a", "theirs"),
        json!({"immutable": true}),
    ));
    let addon = [scenario
        .addon("a", &[scenario.map("a", "ours")])
        .with("recreate", true)];
    scenario.apply(&addon).exits(1).logs("--take-ownership");
    assert_eq!(scenario.value("a"), "theirs");
    scenario
        .run("apply", &addon, &["--yes", "--take-ownership"])
        .succeeds();
    assert_eq!(scenario.value("a"), "ours");
}
