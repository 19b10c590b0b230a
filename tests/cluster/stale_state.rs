//! The cluster is the truth, and our state only a cache of it.

use serde_json::{Value, json};
use testkit::{Addon, Scenario, by_inventory, merged};

#[test]
fn going_back_after_a_rename_applies_the_first_content_again() {
    for removes_the_new_name_first in [false, true] {
        let scenario = Scenario::new();
        let named = |name, value| [scenario.addon(name, &[scenario.map("x", value)])];
        scenario.apply(&named("old", "1")).succeeds();
        scenario.apply(&named("new", "2")).succeeds();
        if removes_the_new_name_first {
            scenario
                .cluster
                .channels(&["delete", "addon", &scenario.name("new"), "--yes"])
                .run()
                .succeeds();
        }
        assert_eq!(scenario.value("x"), "2");
        scenario
            .diff(&named("old", "1"))
            .exits(1)
            .prints("+  value: \"1\"");
        scenario
            .apply(&named("old", "1"))
            .succeeds()
            .prints("Applied 1 object");
        assert_eq!(scenario.value("x"), "1");
        let mark = scenario.cluster.mark();
        scenario
            .apply(&named("old", "1"))
            .succeeds()
            .prints("No update required");
        assert_eq!(scenario.cluster.writes(mark), []);
    }
}

#[test]
fn an_object_that_moves_to_a_failing_addon_is_pruned_when_it_leaves_that_too() {
    let scenario = Scenario::new();
    let addon =
        |name, names: &[&str]| by_inventory(scenario.addon(name, &scenario.maps(names, "1")));
    scenario
        .apply(&[addon("a", &["a", "x"]), addon("b", &["b"])])
        .succeeds();
    let failing = [
        scenario.maps(&["b", "x"], "1"),
        vec![scenario.invalid("bad")],
    ]
    .concat();
    scenario
        .apply(&[
            addon("a", &["a"]),
            by_inventory(scenario.addon("b", &failing)),
        ])
        .exits(1);
    assert_eq!(scenario.live(), "a=1 b=1 x=1");
    let last = [addon("a", &["a"]), addon("b", &["b"])];
    scenario.diff(&last).exits(1).prints("prune ConfigMap");
    scenario.apply(&last).succeeds().prints("Deleted 1 object");
    assert_eq!(scenario.live(), "a=1 b=1");
}

#[test]
fn what_another_program_applied_as_our_manager_is_drift_and_the_next_revision_undoes_it() {
    let scenario = Scenario::new();
    let app = |image| scenario.workload("Deployment", "app", "app", json!({"image": image}));
    let addon = |value| {
        [scenario.addon(
            "a",
            &[
                app("good"),
                scenario.map("same", "1"),
                scenario.map("other", value),
            ],
        )]
    };
    let image = || {
        scenario.at(
            "Deployment",
            "app",
            "/spec/template/spec/containers/0/image",
        )
    };
    scenario.apply(&addon("1")).succeeds();
    scenario.api().apply_as("kops", &app("bad"));
    scenario
        .api()
        .apply_as("kops", &scenario.map("same", "bad"));
    scenario
        .diff(&addon("1"))
        .exits(1)
        .prints("drift Deployment")
        .prints("drift ConfigMap");
    scenario
        .apply(&addon("1"))
        .succeeds()
        .logs("overwritten by kOps");
    assert_eq!(image(), "bad");
    scenario.apply(&addon("3")).succeeds().prints("Updated");
    assert_eq!(
        (image(), scenario.live()),
        (json!("good"), "other=3 same=1".to_owned())
    );
}

#[test]
fn others_writes_that_change_nothing_of_ours_cause_no_write() {
    let scenario = Scenario::new();
    let app = scenario.workload(
        "Deployment",
        "app",
        "app",
        json!({"resources": {"limits": {"cpu": 0.5}}}),
    );
    let addon = |value| {
        [scenario.addon(
            "a",
            &[
                app.clone(),
                scenario.map("same", "1"),
                scenario.map("other", value),
            ],
        )]
    };
    scenario.apply(&addon("1")).succeeds();
    scenario.edit(
        "controller",
        "ConfigMap",
        "same",
        json!({"data": {"theirs": "1"}}),
    );
    scenario.edit(
        "controller",
        "Deployment",
        "app",
        json!({"spec": {"replicas": 3}}),
    );
    let mark = scenario.cluster.mark();
    scenario.diff(&addon("1")).succeeds();
    scenario.apply(&addon("1")).succeeds();
    assert_eq!(scenario.cluster.writes(mark), []);
    scenario.apply(&addon("2")).succeeds();
    assert_eq!(scenario.object_writes(mark), ["patch configmaps/other"]);
}

#[test]
fn pruning_and_removal_work_after_a_backup_is_restored() {
    let scenario = Scenario::new();
    let bare = scenario.object("v1", "ServiceAccount", "bare", json!({}));
    let objects = [scenario.map("a", "1"), bare, scenario.map("old", "1")];
    scenario
        .apply(&[by_inventory(scenario.addon("a", &objects))])
        .succeeds();
    for (kind, name) in [
        ("ConfigMap", "a"),
        ("ServiceAccount", "bare"),
        ("ConfigMap", "old"),
    ] {
        let backup = scenario.get(kind, name).unwrap();
        scenario.api().delete(kind, &scenario.ns, name);
        let fields = json!({"metadata": {"managedFields": backup["metadata"]["managedFields"]}});
        let unset = json!({"uid": Value::Null, "resourceVersion": Value::Null, "managedFields": Value::Null});
        // A creation takes every field, so a backup tool puts `managedFields` back afterwards.
        scenario
            .api()
            .apply_as("backup", &merged(backup, json!({"metadata": unset})));
        scenario.edit("backup", kind, name, fields);
    }
    scenario
        .apply(&[by_inventory(scenario.addon("a", &objects[..2]))])
        .succeeds();
    assert_eq!(scenario.live(), "a=1");
    scenario
        .cluster
        .channels(&["delete", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds();
    assert!(!scenario.has("ConfigMap", "a") && !scenario.has("ServiceAccount", "bare"));
}

#[test]
fn an_addon_belongs_to_the_channel_that_last_found_it_current() {
    let scenario = Scenario::new();
    let addon = |name| scenario.addon(name, &[scenario.map(name, "1")]);
    let apply = |file, addons: &[Addon]| {
        let channel = scenario.files.publish_as(file, addons);
        scenario
            .command_for(&channel)
            .args(["--remove-orphans"])
            .run()
            .succeeds();
    };
    apply("a.yaml", &[addon("stays"), addon("moves")]);
    apply("b.yaml", &[addon("other"), addon("moves")]);
    apply("a.yaml", &[addon("stays")]);
    assert_eq!(scenario.live(), "moves=1 other=1 stays=1");
    apply("b.yaml", &[addon("other")]);
    assert_eq!(scenario.live(), "other=1 stays=1");
}
