//! The guards that every delete goes through.

use serde_json::{Value, json};
use testkit::{ControlPlane, Scenario, by_inventory, merged, wait_for};

fn owned_by(object: Value, owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    merged(
        object,
        json!({"metadata": {"ownerReferences": [reference]}}),
    )
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

#[test]
fn nothing_is_deleted_that_would_take_a_claim_or_a_kept_object_along() {
    let scenario = Scenario::on(ControlPlane::fresh());
    scenario.cluster.start_controllers();
    let (api, kind) = (scenario.api(), scenario.widget_kind());
    let widgets = ["with-claim", "with-kept", "plain"].map(|name| scenario.widget(name, json!({})));
    let frozen = |value| merged(scenario.map("frozen", value), json!({"immutable": true}));
    let role = scenario.object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "role",
        json!({}),
    );
    let addon = |objects: &[Value]| {
        [
            by_inventory(scenario.addon("a", &[objects, &[scenario.crd(&["v1"])]].concat()))
                .with("recreate", true),
        ]
    };
    scenario
        .apply(&addon(&[&widgets[..], &[frozen("1"), role]].concat()))
        .succeeds();
    let claim = |name| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        scenario.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
    };
    let live = |kind: &str, name| scenario.get(kind, name).unwrap();
    let between = api.apply(&owned_by(
        scenario.map("between", "1"),
        &live(&kind, "with-claim"),
    ));
    api.apply(&owned_by(claim("data"), &between));
    api.apply(&owned_by(claim("of-map"), &live("ConfigMap", "frozen")));
    api.apply(&owned_by(claim("of-role"), &live("ClusterRole", "role")));
    let kept = annotated(scenario.map("kept", "1"), "helm.sh/resource-policy", "keep");
    api.apply(&owned_by(kept, &live(&kind, "with-kept")));
    api.apply(&owned_by(
        scenario.map("incidental", "1"),
        &live(&kind, "plain"),
    ));

    scenario
        .apply(&addon(&[frozen("2")]))
        .exits(1)
        .logs("would delete PersistentVolumeClaim");
    scenario
        .apply(&addon(&[frozen("1")]))
        .succeeds()
        .prints("/data with it")
        .prints("/kept with it")
        .prints("/of-role with it");
    let removal = scenario
        .cluster
        .channels(&["delete", "addon", &scenario.name("a"), "--yes"]);
    removal
        .run()
        .succeeds()
        .prints("/of-map with it")
        .prints("keep CustomResourceDefinition");
    // The garbage collector learns of a new kind within 30 s, and has then been at work.
    wait_for("the garbage collector", || {
        !scenario.has("ConfigMap", "incidental")
    });
    assert_eq!(scenario.live(), "between=1 frozen=1 kept=1");
    assert!(
        ["data", "of-map", "of-role"]
            .iter()
            .all(|name| scenario.has("PersistentVolumeClaim", name))
    );
}

#[test]
fn other_tools_marks_keep_an_object_from_every_delete() {
    let scenario = Scenario::new();
    let marks = [
        ("helm.sh/resource-policy", "keep"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        (
            "argocd.argoproj.io/sync-options",
            "Replace=true,Prune=false",
        ),
        ("kapp.k14s.io/delete-strategy", "orphan"),
    ];
    let objects = |value: &str| -> Vec<Value> {
        let maps = scenario
            .maps(&["a", "b", "c", "d"], value)
            .into_iter()
            .zip(marks);
        maps.map(|(map, (key, mark))| merged(annotated(map, key, mark), json!({"immutable": true})))
            .collect()
    };
    let addon = |objects: &[Value]| [scenario.sole_addon(objects).with("recreate", true)];
    scenario.apply(&addon(&objects("1"))).succeeds();
    let recreation = scenario.apply(&addon(&objects("2"))).exits(1);
    let prune = scenario.apply(&addon(&[])).succeeds();
    let removal = scenario
        .cluster
        .channels(&["delete", "addon", &scenario.ns, "--yes"])
        .run()
        .succeeds();
    for outcome in [recreation, prune, removal] {
        marks
            .iter()
            .for_each(|(key, _)| drop(outcome.clone().says(key)));
    }
    assert_eq!(scenario.live(), "a=1 b=1 c=1 d=1");
}

#[test]
fn a_renamed_addon_stays_until_its_replacement_is_applied() {
    for common in [&[][..], &["common"]] {
        let scenario = Scenario::new();
        let addon = |name, image| {
            let app = scenario.workload("Deployment", name, name, json!({"image": image}));
            [scenario.addon(name, &[scenario.maps(common, "1"), vec![app]].concat())]
        };
        let apply = |addons: &[_]| scenario.run("apply", addons, &["--yes", "--remove-orphans"]);
        apply(&addon("old", "a")).succeeds();
        apply(&addon("new", ""))
            .exits(1)
            .logs("is not removed until")
            .never_says("Removed");
        assert!(scenario.has("Deployment", "old") && scenario.record("old").is_some());
        apply(&addon("new", "a")).succeeds().prints("Removed");
        assert!(scenario.has("Deployment", "new") && !scenario.has("Deployment", "old"));
    }
}
