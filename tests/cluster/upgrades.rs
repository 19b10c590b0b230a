//! Upgrades that do not half-happen, `recreate`, and `dependsOn`.

use serde_json::{Value, json};

use crate::scene::{Scene, merged};

#[test]
fn a_rejected_upgrade_writes_nothing_of_its_addon() {
    let scene = Scene::new();
    let first = scene.addon("a", &[scene.map("a", "1")]);
    scene.apply(std::slice::from_ref(&first)).succeeds();
    for bad in [scene.invalid("bad"), scene.widget("unserved", json!({}))] {
        let (mark, second) = (
            scene.cluster.mark(),
            [scene.addon("a", &[scene.map("a", "2"), bad])],
        );
        scene.diff(&second).exits(2);
        scene.apply(&second).exits(1);
        assert!(
            scene
                .cluster
                .writes(mark)
                .iter()
                .all(|write| write.resource == "leases")
        );
    }
    scene
        .apply(&[first])
        .succeeds()
        .prints("No update required");
}

#[test]
fn an_upgrade_of_one_object_costs_the_same_however_many_there_are() {
    let requests = |count: usize| {
        let scene = Scene::new();
        let secret = |n| {
            scene.object(
                "v1",
                "Secret",
                &format!("s{n}"),
                json!({"stringData": {"key": "value"}}),
            )
        };
        let addon = |value| {
            let unchanged = (0..count).flat_map(|n| [scene.map(&format!("m{n}"), "1"), secret(n)]);
            [scene.addon(
                "a",
                &unchanged
                    .chain([scene.map("changed", value)])
                    .collect::<Vec<_>>(),
            )]
        };
        scene.apply(&addon("1")).succeeds();
        let mark = scene.cluster.mark();
        scene.apply(&addon("2")).succeeds();
        assert_eq!(scene.object_writes(mark), ["patch configmaps/changed"]);
        scene
            .cluster
            .requests(mark)
            .iter()
            .filter(|request| request.resource != "leases")
            .count()
    };
    assert_eq!(requests(10), requests(80));
}

#[test]
fn what_a_dry_run_cannot_judge_is_applied() {
    let scene = Scene::new();
    let crd = |fields: Value| {
        let mut crd = scene.crd(&["v1"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": fields});
        crd
    };
    let text = json!({"type": "string"});
    scene
        .apply(&[scene.addon(
            "a",
            &[
                crd(json!({"old": text})),
                scene.widget("w", json!({"old": "a"})),
            ],
        )])
        .succeeds();
    let home = scene.name("home");
    let pod = scene.object(
        "v1",
        "Pod",
        "pod",
        json!({"spec": {"priorityClassName": scene.ns, "containers": [{"name": "a", "image": "a"}]}}),
    );
    let objects = [
        crd(json!({"old": text, "new": text})),
        scene.widget("w", json!({"new": "a"})),
        testkit::namespace(&home),
        testkit::config_map(&home, "a", "1"),
        pod,
        scene.object(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            &scene.ns,
            json!({"value": 1}),
        ),
    ];
    let second = [scene.addon("a", &objects)];
    scene
        .diff(&second)
        .exits(1)
        .prints("its CRD changes")
        .prints("its Namespace comes")
        .prints("needs an object");
    scene.apply(&second).succeeds();
    assert_eq!(scene.at(&scene.widget_kind(), "w", "/new"), "a");
}

#[test]
fn row_18_an_immutable_field_needs_recreate() {
    let scene = Scene::new();
    let addon = |app, container, recreate| {
        [scene
            .addon("a", &[scene.workload("DaemonSet", "d", app, container)])
            .with("recreate", recreate)]
    };
    let uid = || scene.at("DaemonSet", "d", "/metadata/uid");
    scene.apply(&addon("old", json!({}), false)).succeeds();
    let first = uid();
    scene
        .apply(&addon("new", json!({}), false))
        .exits(1)
        .logs("spec.selector is immutable")
        .logs("`recreate: true`");
    scene
        .apply(&addon("new", json!({"name": "Not Valid"}), true))
        .exits(1)
        .logs("Not Valid");
    scene
        .run(
            "apply",
            &addon("new", json!({}), true),
            &["--yes", "--max-deletes=0"],
        )
        .exits(1)
        .logs("--max-deletes 1");
    scene
        .diff(&addon("new", json!({}), true))
        .exits(1)
        .prints("recreate DaemonSet")
        .prints("+      app: new");
    assert_eq!(uid(), first);
    scene
        .apply(&addon("new", json!({}), true))
        .succeeds()
        .prints("Recreate DaemonSet");
    assert_ne!(uid(), first);
    scene.diff(&addon("new", json!({}), true)).succeeds();
}

#[test]
fn recreate_knows_each_way_of_being_immutable_and_spares_data() {
    let scene = Scene::new();
    let objects = |value: &str| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": value}]});
        [
            merged(scene.map("map", value), json!({"immutable": true})),
            scene.object("v1", "Secret", "secret", json!({"immutable": true, "stringData": {"a": value}})),
            scene.object("rbac.authorization.k8s.io/v1", "RoleBinding", "binding", json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": value}})),
            scene.object("storage.k8s.io/v1", "StorageClass", &scene.ns, json!({"provisioner": value})),
            scene.object("batch/v1", "Job", "job", json!({"spec": {"template": {"spec": pod}}})),
            merged(scene.workload("StatefulSet", "set", "a", json!({})), json!({"spec": {"serviceName": value}})),
            scene.service("service", if value == "a" { json!({}) } else { json!({"clusterIP": "None"}) }),
        ]
    };
    for value in ["a", "b"] {
        let outcome = scene
            .apply(&[scene.addon("a", &objects(value)).with("recreate", true)])
            .succeeds();
        assert_eq!(
            outcome.stdout.matches("Recreate").count(),
            if value == "a" { 0 } else { 7 },
            "{outcome}"
        );
    }
    let claim = |mode| {
        scene.object(
            "v1",
            "PersistentVolumeClaim",
            "claim",
            json!({"spec": {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}}),
        )
    };
    let set = |app| {
        merged(
            scene.workload("StatefulSet", "data", app, json!({})),
            json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}),
        )
    };
    let data = |mode, app| {
        [scene
            .addon("data", &[claim(mode), set(app)])
            .with("recreate", true)]
    };
    scene.apply(&data("ReadWriteOnce", "a")).succeeds();
    let mark = scene.cluster.mark();
    scene
        .apply(&data("ReadWriteMany", "b"))
        .exits(1)
        .logs("never deletes this kind")
        .logs("would delete its claims");
    assert_eq!(scene.object_writes(mark), [""; 0]);
}

#[test]
fn row_19_a_stored_version_cannot_be_dropped() {
    let scene = Scene::new();
    scene
        .apply(&[scene.addon("a", &[scene.crd(&["v1"]), scene.map("a", "1")])])
        .succeeds();
    let mark = scene.cluster.mark();
    scene
        .apply(&[scene.addon("a", &[scene.crd(&["v2"]), scene.map("a", "2")])])
        .exits(1)
        .logs("storedVersions")
        .logs("migrated");
    assert_eq!(scene.object_writes(mark), [""; 0]);
}

#[test]
fn row_24_a_dead_webhook_blocks_only_what_it_guards() {
    let scene = Scene::new();
    let addon = |guarded, other, policy| {
        let objects = [
            scene.map("guarded", guarded),
            scene.service("hook", json!({"selector": {"app": other}})),
            scene.webhook("configmaps", json!({"failurePolicy": policy})),
        ];
        [scene.addon("a", &objects)]
    };
    scene.apply(&addon("1", "a", "Fail")).succeeds();
    scene.await_webhook(&scene.map("probe", "1"));
    assert_eq!(scene.diff(&addon("1", "a", "Fail")).succeeds().stdout, "");
    scene.apply(&addon("1", "b", "Fail")).succeeds();
    scene
        .diff(&addon("2", "c", "Fail"))
        .exits(1)
        .prints("unchecked: a webhook is down")
        .prints("+  value: \"2\"");
    scene
        .apply(&addon("2", "c", "Fail"))
        .exits(1)
        .logs("guard.example.com");
    assert_eq!(scene.at("Service", "hook", "/spec/selector/app"), "c");
    // This one mends it, and so needs no second pass.
    scene.apply(&addon("2", "c", "Ignore")).succeeds();
    assert_eq!(scene.value("guarded"), "2");
}

#[test]
fn a_dependent_waits_until_its_dependency_is_ready() {
    let scene = Scene::new();
    let after = |short, other| {
        scene
            .addon(short, &[scene.map(short, "1")])
            .with("dependsOn", json!([scene.name(other)]))
    };
    let addons = [
        after("last", "middle"),
        after("middle", "first"),
        scene.addon(
            "first",
            &[scene.service("balancer", json!({"type": "LoadBalancer"}))],
        ),
    ];
    scene.apply(&addons).succeeds().prints("waits for");
    let mark = scene.cluster.mark();
    scene.apply(&addons).succeeds().never_says("Updated");
    assert!(scene.cluster.writes(mark).is_empty() && !scene.has("ConfigMap", "middle"));
    scene.api().patch_status(
        "Service",
        &scene.ns,
        "balancer",
        &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
    );
    assert_eq!(
        scene
            .apply(&addons)
            .succeeds()
            .stdout
            .matches("Updated")
            .count(),
        2
    );
    scene
        .apply(&[after("x", "y"), after("y", "x")])
        .exits(1)
        .logs("cycle");
    scene
        .apply(&[after("x", "unknown")])
        .exits(1)
        .logs("dependsOn");
    assert!(!scene.has("ConfigMap", "x"));
}
