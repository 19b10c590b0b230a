//! Fields that leave the manifest, and fields that are a controller's.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Addon, Scenario, by_inventory, merged};

fn app(scenario: &Scenario, container: Value, pod: Value) -> Value {
    merged(
        scenario.workload("Deployment", "app", "app", container),
        json!({"spec": {"template": {"spec": pod}}}),
    )
}

fn addon(scenario: &Scenario, objects: &[Value]) -> [Addon; 1] {
    [by_inventory(scenario.addon("a", objects))]
}

fn pod(scenario: &Scenario, pointer: &str) -> Value {
    scenario.at(
        "Deployment",
        "app",
        &format!("/spec/template/spec{pointer}"),
    )
}

fn patch(scenario: &Scenario, manager: &str, body: Value) {
    let arguments = [
        "patch",
        "deployment",
        "app",
        "-n",
        &scenario.ns,
        "--field-manager",
        manager,
        "-p",
        &body.to_string(),
    ];
    scenario.cluster.kubectl(&arguments).run().succeeds();
}

#[test]
fn a_dropped_field_goes_whichever_installer_wrote_it_first() {
    for command in [
        &["create", "--field-manager=helm"][..],
        &["create"],
        &["apply", "--server-side"],
    ] {
        let scenario = Scenario::new();
        let container = json!({"env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}], "livenessProbe": {"httpGet": {"port": 80}}});
        let full = app(&scenario, container, json!({"nodeSelector": {"a": "b"}}));
        let theirs = merged(
            full.clone(),
            json!({"spec": {"template": {"spec": {"hostname": "theirs"}}}}),
        );
        scenario
            .cluster
            .kubectl(command)
            .args(["-f-"])
            .stdin(theirs.to_string())
            .run()
            .succeeds();
        scenario.apply(&addon(&scenario, &[full])).succeeds();
        let bare = addon(&scenario, &[app(&scenario, json!({}), json!({}))]);
        scenario
            .diff(&bare)
            .exits(1)
            .prints("-  nodeSelector:")
            .prints("-  livenessProbe:")
            .never_says("unchecked");
        scenario.apply(&bare).succeeds();
        for gone in [
            "/nodeSelector",
            "/containers/0/env",
            "/containers/0/ports",
            "/containers/0/livenessProbe",
        ] {
            assert_eq!(pod(&scenario, gone), Value::Null, "{command:?} {gone}");
        }
        assert_eq!(pod(&scenario, "/hostname"), "theirs");
        scenario.diff(&bare).succeeds();
    }
}

#[test]
fn a_dropped_field_that_a_controller_holds_stays_with_a_warning() {
    let scenario = Scenario::new();
    let with = |data: Value| merged(scenario.map("a", "1"), json!({"data": data}));
    scenario
        .apply(&addon(
            &scenario,
            &[with(json!({"shared": "1", "changed": "1", "patched": "1"}))],
        ))
        .succeeds();
    scenario.api().apply_as(
        "sharer",
        &scenario.object("v1", "ConfigMap", "a", json!({"data": {"shared": "1"}})),
    );
    scenario.edit(
        "changer",
        "ConfigMap",
        "a",
        json!({"data": {"changed": "2"}}),
    );
    scenario.edit(
        "kubectl-patch",
        "ConfigMap",
        "a",
        json!({"data": {"patched": "2"}}),
    );
    scenario
        .apply(&addon(&scenario, &[with(json!({}))]))
        .succeeds()
        .logs(".data.shared has left the manifest, but stays while the field manager \"sharer\"")
        .logs(".data.changed has left the manifest, but stays while the field manager \"changer\"");
    assert_eq!(
        scenario.at("ConfigMap", "a", "/data"),
        json!({"value": "1", "shared": "1", "changed": "2"})
    );
}

#[test]
fn an_invalid_remnant_goes_with_what_held_it() {
    // An apply holds the item itself, and a patch only its field.
    for is_apply in [false, true] {
        let scenario = Scenario::new();
        let with = |init: Value| addon(&scenario, &[app(&scenario, json!({}), init)]);
        scenario
            .apply(&with(
                json!({"initContainers": [{"name": "init", "image": "a"}]}),
            ))
            .succeeds();
        let theirs =
            json!([{"name": "init", "workingDir": "/tuned"}, {"name": "injected", "image": "b"}]);
        let change = json!({"spec": {"template": {"spec": {"initContainers": theirs}}}});
        match is_apply {
            true => drop(scenario.api().apply_as(
                "tuner",
                &scenario.object("apps/v1", "Deployment", "app", change),
            )),
            false => patch(&scenario, "tuner", change),
        }
        scenario.diff(&with(json!({}))).exits(1).prints("\"tuner\"");
        scenario
            .apply(&with(json!({})))
            .succeeds()
            .prints("[name=init] has left the manifest")
            .prints("\"tuner\"");
        let left = pod(&scenario, "/initContainers");
        assert_eq!(
            (left.as_array().unwrap().len(), &left[0]["name"]),
            (1, &json!("injected"))
        );
    }
}

#[test]
fn a_dropped_service_account_leaves_the_pods() {
    let scenario = Scenario::new();
    let account = scenario.object("v1", "ServiceAccount", "own", json!({}));
    for field in ["serviceAccountName", "serviceAccount"] {
        scenario
            .apply(&addon(
                &scenario,
                &[
                    account.clone(),
                    app(&scenario, json!({}), json!({field: "own"})),
                ],
            ))
            .succeeds();
        assert_eq!(pod(&scenario, "/serviceAccountName"), "own");
        let without = addon(&scenario, &[app(&scenario, json!({}), json!({}))]);
        scenario.apply(&without).succeeds();
        assert!(
            !pod(&scenario, "").to_string().contains("serviceAccount"),
            "{field}"
        );
        scenario.diff(&without).succeeds();
    }
}

#[test]
fn a_value_that_a_controller_filled_in_survives_and_is_no_drift() {
    let scenario = Scenario::new();
    let secret = |label: &str| {
        let rest = json!({"metadata": {"labels": {"a": label}}, "type": "kubernetes.io/tls", "data": {"tls.key": "", "tls.crt": null}});
        [scenario
            .addon(
                "a",
                &[
                    scenario.object("v1", "Secret", "tls", rest),
                    scenario.map("a", ""),
                ],
            )
            .with("drift", "correct")]
    };
    scenario.apply(&secret("1")).succeeds();
    let filled = json!({"tls.key": "a2V5", "tls.crt": "Y3J0"});
    scenario.edit("rotator", "Secret", "tls", json!({"data": filled}));
    scenario.edit(
        "rotator",
        "ConfigMap",
        "a",
        json!({"data": {"value": "filled"}}),
    );
    scenario.diff(&secret("1")).succeeds();
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .never_says("drift");
    scenario.apply(&secret("2")).succeeds();
    assert_eq!(
        (scenario.at("Secret", "tls", "/data"), scenario.value("a")),
        (filled, json!("filled"))
    );
}

fn scaled(scenario: &Scenario, image: &str, replicas: Option<u8>) -> Value {
    let app = app(scenario, json!({"image": image}), json!({}));
    replicas.map_or(app.clone(), |replicas| {
        merged(app, json!({"spec": {"replicas": replicas}}))
    })
}

fn autoscaler(scenario: &Scenario) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    scenario.object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "app",
        json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}}),
    )
}

#[test]
fn an_autoscaler_keeps_its_replicas_until_the_addon_drops_it() {
    let scenario = Scenario::new();
    let replicas = || scenario.at("Deployment", "app", "/spec/replicas");
    let with = |image| {
        addon(
            &scenario,
            &[scaled(&scenario, image, Some(2)), autoscaler(&scenario)],
        )
    };
    scenario.apply(&with("a")).succeeds();
    let path = scenario.api().path_of(&scaled(&scenario, "a", None))
        + "/scale?fieldManager=kube-controller-manager";
    scenario.api().send(
        Method::PATCH,
        &path,
        Some((
            "application/merge-patch+json",
            &json!({"spec": {"replicas": 7}}),
        )),
    );
    scenario.diff(&with("a")).succeeds();
    scenario.diff(&with("b")).exits(1).never_says("-  replicas");
    scenario.apply(&with("b")).succeeds();
    assert_eq!(replicas(), 7);
    scenario
        .apply(&addon(&scenario, &[scaled(&scenario, "b", Some(3))]))
        .succeeds();
    assert_eq!(replicas(), 3);
}

#[test]
fn dropped_replicas_stay_only_for_an_autoscaler() {
    for (whose, expected) in [("the addon's", 5), ("the user's", 5), ("none", 1)] {
        let scenario = Scenario::new();
        scenario
            .apply(&addon(&scenario, &[scaled(&scenario, "a", Some(5))]))
            .succeeds();
        let mut objects = vec![scaled(&scenario, "a", None)];
        match whose {
            "the addon's" => objects.push(autoscaler(&scenario)),
            "the user's" => drop(scenario.api().apply(&autoscaler(&scenario))),
            _ => {}
        }
        let diff = scenario.diff(&addon(&scenario, &objects));
        assert_eq!(
            diff.stdout.contains("-  replicas: 5"),
            expected == 1,
            "{diff}"
        );
        scenario.apply(&addon(&scenario, &objects)).succeeds();
        assert_eq!(
            scenario.at("Deployment", "app", "/spec/replicas"),
            expected,
            "{whose}"
        );
    }
}

#[test]
fn an_expanded_claim_keeps_its_size_until_the_manifest_asks_for_more() {
    let scenario = Scenario::new();
    let class = json!({"provisioner": "example.com/none", "allowVolumeExpansion": true});
    scenario.api().apply(&scenario.object(
        "storage.k8s.io/v1",
        "StorageClass",
        &scenario.ns,
        class,
    ));
    let size = |size: &str| json!({"spec": {"resources": {"requests": {"storage": size}}}});
    let claim = |label: &str, wanted| {
        let rest = json!({"metadata": {"labels": {"a": label}}, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": scenario.ns}});
        addon(
            &scenario,
            &[scenario.object(
                "v1",
                "PersistentVolumeClaim",
                "data",
                merged(rest, size(wanted)),
            )],
        )
    };
    scenario.apply(&claim("1", "900Mi")).succeeds();
    scenario.api().patch_status(
        "PersistentVolumeClaim",
        &scenario.ns,
        "data",
        &json!({"phase": "Bound", "capacity": {"storage": "900Mi"}}),
    );
    scenario.edit("kubectl-edit", "PersistentVolumeClaim", "data", size("2Gi"));
    scenario.diff(&claim("1", "900Mi")).succeeds();
    for (label, declared, expected) in [
        ("2", "900Mi", "2Gi"),
        ("3", "900Mi", "2Gi"),
        ("3", "3Gi", "3Gi"),
    ] {
        scenario.apply(&claim(label, declared)).succeeds();
        assert_eq!(
            scenario.at(
                "PersistentVolumeClaim",
                "data",
                "/spec/resources/requests/storage"
            ),
            expected
        );
    }
}
