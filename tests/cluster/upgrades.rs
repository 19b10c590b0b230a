//! Upgrades that do not half-happen, `recreate`, and `dependsOn`.

use serde_json::{Value, json};
use testkit::{Scenario, merged};

#[test]
fn a_rejected_upgrade_writes_nothing_of_its_addon() {
    let scenario = Scenario::new();
    let first = scenario.addon("a", &[scenario.map("a", "1")]);
    scenario.apply(std::slice::from_ref(&first)).succeeds();
    for bad in [
        scenario.invalid("bad"),
        scenario.widget("unserved", json!({})),
    ] {
        let (mark, second) = (
            scenario.cluster.mark(),
            [scenario.addon("a", &[scenario.map("a", "2"), bad])],
        );
        scenario.diff(&second).exits(2);
        scenario.apply(&second).exits(1);
        assert!(
            scenario
                .cluster
                .writes(mark)
                .iter()
                .all(|write| write.is_lease_or_state())
        );
    }
    scenario
        .apply(&[first])
        .succeeds()
        .prints("No update required");
}

#[test]
fn an_upgrade_of_one_object_costs_the_same_however_many_there_are() {
    let requests = |count: usize| {
        let scenario = Scenario::new();
        let secret = |n| {
            scenario.object(
                "v1",
                "Secret",
                &format!("s{n}"),
                json!({"stringData": {"key": "value"}}),
            )
        };
        let addon = |value| {
            let unchanged =
                (0..count).flat_map(|n| [scenario.map(&format!("m{n}"), "1"), secret(n)]);
            [scenario.addon(
                "a",
                &unchanged
                    .chain([scenario.map("changed", value)])
                    .collect::<Vec<_>>(),
            )]
        };
        scenario.apply(&addon("1")).succeeds();
        let mark = scenario.cluster.mark();
        scenario.apply(&addon("2")).succeeds();
        assert_eq!(scenario.object_writes(mark), ["patch configmaps/changed"]);
        scenario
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
    let scenario = Scenario::new();
    let crd = |fields: Value| {
        let mut crd = scenario.crd(&["v1"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": fields});
        crd
    };
    let text = json!({"type": "string"});
    scenario
        .apply(&[scenario.addon(
            "a",
            &[
                crd(json!({"old": text})),
                scenario.widget("w", json!({"old": "a"})),
            ],
        )])
        .succeeds();
    let home = scenario.name("home");
    let pod = scenario.object(
        "v1",
        "Pod",
        "pod",
        json!({"spec": {"priorityClassName": scenario.ns, "containers": [{"name": "a", "image": "a"}]}}),
    );
    let objects = [
        crd(json!({"old": text, "new": text})),
        scenario.widget("w", json!({"new": "a"})),
        testkit::namespace(&home),
        testkit::config_map(&home, "a", "1"),
        pod,
        scenario.object(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            &scenario.ns,
            json!({"value": 1}),
        ),
    ];
    let second = [scenario.addon("a", &objects)];
    scenario
        .diff(&second)
        .exits(1)
        .prints("its CRD changes")
        .prints("its Namespace comes")
        .prints("needs an object");
    scenario.apply(&second).succeeds();
    assert_eq!(scenario.at(&scenario.widget_kind(), "w", "/new"), "a");
}

#[test]
fn an_immutable_field_needs_recreate() {
    let scenario = Scenario::new();
    let addon = |app, container, recreate| {
        [scenario
            .addon("a", &[scenario.workload("DaemonSet", "d", app, container)])
            .with("recreate", recreate)]
    };
    let uid = || scenario.at("DaemonSet", "d", "/metadata/uid");
    scenario.apply(&addon("old", json!({}), false)).succeeds();
    let first = uid();
    scenario
        .apply(&addon("new", json!({}), false))
        .exits(1)
        .logs("spec.selector is immutable")
        .logs("`recreate: true`");
    scenario
        .apply(&addon("new", json!({"name": "Not Valid"}), true))
        .exits(1)
        .logs("Not Valid");
    scenario
        .run(
            "apply",
            &addon("new", json!({}), true),
            &["--yes", "--max-deletes=0"],
        )
        .exits(1)
        .logs("--max-deletes 1");
    scenario
        .diff(&addon("new", json!({}), true))
        .exits(1)
        .prints("recreate DaemonSet")
        .prints("+  app: new");
    assert_eq!(uid(), first);
    scenario
        .apply(&addon("new", json!({}), true))
        .succeeds()
        .prints("Recreate DaemonSet");
    assert_ne!(uid(), first);
    scenario.diff(&addon("new", json!({}), true)).succeeds();
}

#[test]
fn recreate_knows_each_way_of_being_immutable_and_keeps_data() {
    let scenario = Scenario::new();
    let objects = |value: &str| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": value}]});
        [
            merged(scenario.map("map", value), json!({"immutable": true})),
            scenario.object(
                "v1",
                "Secret",
                "secret",
                json!({"immutable": true, "stringData": {"a": value}}),
            ),
            scenario.object(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                "binding",
                json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": value}}),
            ),
            scenario.object(
                "storage.k8s.io/v1",
                "StorageClass",
                &scenario.ns,
                json!({"provisioner": value}),
            ),
            scenario.object(
                "batch/v1",
                "Job",
                "job",
                json!({"spec": {"template": {"spec": pod}}}),
            ),
            merged(
                scenario.workload("StatefulSet", "set", "a", json!({})),
                json!({"spec": {"serviceName": value}}),
            ),
            scenario.service(
                "service",
                if value == "a" {
                    json!({})
                } else {
                    json!({"clusterIP": "None"})
                },
            ),
        ]
    };
    for value in ["a", "b"] {
        let outcome = scenario
            .apply(&[scenario.addon("a", &objects(value)).with("recreate", true)])
            .succeeds();
        assert_eq!(
            outcome.stdout.matches("Recreate").count(),
            if value == "a" { 0 } else { 7 },
            "{outcome}"
        );
    }
    let claim = |mode| {
        scenario.object(
            "v1",
            "PersistentVolumeClaim",
            "claim",
            json!({"spec": {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}}),
        )
    };
    let set = |app| {
        merged(
            scenario.workload("StatefulSet", "data", app, json!({})),
            json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}),
        )
    };
    let data = |mode, app| {
        [scenario
            .addon("data", &[claim(mode), set(app)])
            .with("recreate", true)]
    };
    scenario.apply(&data("ReadWriteOnce", "a")).succeeds();
    let mark = scenario.cluster.mark();
    scenario
        .apply(&data("ReadWriteMany", "b"))
        .exits(1)
        .logs("never deletes this kind")
        .logs("would delete its claims");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
}

#[test]
fn a_stored_version_cannot_be_dropped() {
    let scenario = Scenario::new();
    scenario
        .apply(&[scenario.addon("a", &[scenario.crd(&["v1"]), scenario.map("a", "1")])])
        .succeeds();
    let mark = scenario.cluster.mark();
    scenario
        .apply(&[scenario.addon("a", &[scenario.crd(&["v2"]), scenario.map("a", "2")])])
        .exits(1)
        .logs("storedVersions")
        .logs("migrated");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
}

#[test]
fn a_dead_webhook_blocks_only_what_it_guards() {
    let scenario = Scenario::new();
    let addon = |guarded, other, policy| {
        let objects = [
            scenario.map("guarded", guarded),
            scenario.service("hook", json!({"selector": {"app": other}})),
            scenario.webhook("configmaps", json!({"failurePolicy": policy})),
        ];
        [scenario.addon("a", &objects)]
    };
    scenario.apply(&addon("1", "a", "Fail")).succeeds();
    scenario.await_webhook(&scenario.map("probe", "1"));
    assert_eq!(
        scenario.diff(&addon("1", "a", "Fail")).succeeds().stdout,
        ""
    );
    scenario.apply(&addon("1", "b", "Fail")).succeeds();
    scenario
        .diff(&addon("2", "c", "Fail"))
        .exits(1)
        .prints("unchecked: a webhook is down")
        .prints("+  value: \"2\"");
    scenario
        .apply(&addon("2", "c", "Fail"))
        .exits(1)
        .logs("guard.example.com");
    assert_eq!(scenario.at("Service", "hook", "/spec/selector/app"), "c");
    // This one fixes it, and so needs no second pass.
    scenario.apply(&addon("2", "c", "Ignore")).succeeds();
    assert_eq!(scenario.value("guarded"), "2");
}

#[test]
fn a_dependent_waits_until_its_dependency_is_ready() {
    let scenario = Scenario::new();
    let after = |short, other| {
        scenario
            .addon(short, &[scenario.map(short, "1")])
            .with("dependsOn", json!([scenario.name(other)]))
    };
    let addons = [
        after("last", "middle"),
        after("middle", "first"),
        scenario.addon(
            "first",
            &[scenario.service("balancer", json!({"type": "LoadBalancer"}))],
        ),
    ];
    scenario.apply(&addons).succeeds().prints("waits for");
    let mark = scenario.cluster.mark();
    scenario.apply(&addons).succeeds().never_says("Updated");
    assert!(scenario.cluster.writes(mark).is_empty() && !scenario.has("ConfigMap", "middle"));
    scenario.api().patch_status(
        "Service",
        &scenario.ns,
        "balancer",
        &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
    );
    assert_eq!(
        scenario
            .apply(&addons)
            .succeeds()
            .stdout
            .matches("Updated")
            .count(),
        2
    );
    scenario
        .apply(&[after("x", "y"), after("y", "x")])
        .exits(1)
        .logs("cycle");
    scenario
        .apply(&[after("x", "unknown")])
        .exits(1)
        .logs("dependsOn");
    assert!(!scenario.has("ConfigMap", "x"));
}
