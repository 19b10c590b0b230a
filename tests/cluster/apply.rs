//! `apply channel` and `get addons`: output, records and failures.

use serde_json::{Value, json};
use testkit::{ControlPlane, Server, config_map, digest};

use crate::scene::{Scene, merged, words};

fn conditions(pairs: &[(&str, &str)]) -> Value {
    let condition = |(kind, status): &(&str, &str)| json!({"type": kind, "status": status, "reason": "Because", "message": "it is so"});
    json!({"status": {"conditions": pairs.iter().map(condition).collect::<Value>()}})
}

#[test]
fn the_output_and_the_record_are_those_of_kops() {
    let scene = Scene::on(ControlPlane::fresh());
    let get = || {
        scene
            .cluster
            .channels(&["get", "addon"])
            .run()
            .succeeds()
            .stdout
    };
    assert_eq!(get(), "No managed addons found\n");
    let addons = [
        scene
            .addon("b", &[scene.map("b", "1")])
            .with("id", "k8s-1.30"),
        scene.addon("a", &[scene.map("a", "1")]),
    ];
    let (a, b, hash_a, hash_b) = (
        scene.name("a"),
        scene.name("b"),
        addons[1].hash(),
        addons[0].hash(),
    );
    let table = [
        vec!["NAME", "CURRENT", "UPDATE", "PKI"],
        vec![&a, "-", &hash_a, "no"],
        vec![&b, "-", &hash_b, "no"],
    ];

    let mark = scene.cluster.mark();
    let preview = scene
        .run("apply", &addons, &["--node-name=absent", "--yes=false"])
        .succeeds()
        .stdout;
    assert_eq!(words(&preview)[..3], table);
    assert!(
        preview.ends_with("no\n\nMust specify --yes to update\n"),
        "{preview}"
    );
    assert!(
        scene
            .cluster
            .requests(mark)
            .iter()
            .all(|request| ["get", "list"].contains(&&*request.verb))
    );

    let applied = scene
        .run(
            "apply",
            &addons,
            &[
                "-v",
                "4",
                "--logtostderr",
                "--stderrthreshold=2",
                "--config",
                "x",
                "--skip_headers=true",
                "-y",
            ],
        )
        .succeeds()
        .stdout;
    assert_eq!(words(&applied)[..3], table);
    assert!(
        applied.ends_with(&format!("no\nUpdated \"{a}\"\nUpdated \"{b}\"\n")),
        "{applied}"
    );
    assert_eq!(
        scene.record("b"),
        Some(merged(
            scene.kops_record(&addons[0]),
            json!({"id": "k8s-1.30"})
        ))
    );
    assert_eq!(
        scene
            .at("Namespace", &scene.ns, "/metadata/annotations")
            .as_object()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        scene.at("ConfigMap", "a", "/metadata/managedFields/0/manager"),
        "kops"
    );

    let url = scene.record("a").unwrap()["channel"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        words(&get()),
        [
            ["NAMESPACE", "NAME", "HASH", "CHANNEL"],
            [&scene.ns, &a, &hash_a, &url],
            [&scene.ns, &b, &hash_b, &url]
        ]
    );
    let mark = scene.cluster.mark();
    assert_eq!(
        scene.apply(&addons).succeeds().stdout,
        "No update required\n"
    );
    assert!(scene.cluster.writes(mark).is_empty());
}

#[test]
fn row_01_only_allowlisted_conditions_count() {
    let scene = Scene::new();
    let quiet = conditions(&[
        ("Ready", "True"),
        ("Active", "False"),
        ("Fallback", "False"),
        ("Paused", "False"),
    ]);
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": scene.ns}});
    scene.api().apply(&node);
    let pressures = conditions(&[
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ]);
    scene
        .api()
        .patch_status("Node", "", &scene.ns, &pressures["status"]);
    let well = scene.addon(
        "well",
        &[scene.crd(&["v1"]), scene.widget("quiet", quiet), node],
    );
    let ill = scene.addon(
        "ill",
        &[scene.widget("broken", conditions(&[("Ready", "False")]))],
    );
    for _ in 0..2 {
        scene
            .apply(&[well.clone(), ill.clone()])
            .exits(1)
            .logs(&scene.name("ill"))
            .logs("/broken: applied, but unhealthy")
            .logs("it is so");
        assert!(scene.is_recorded("well", &well) && scene.record("ill").is_none());
    }
    scene
        .cluster
        .channels(&["status", &scene.name("well")])
        .run()
        .succeeds();
    scene.api().delete("Node", "", &scene.ns);
}

#[test]
fn row_02_the_loop_names_a_rejection_and_recovers() {
    let scene = Scene::new();
    let channel = scene
        .files
        .publish(&[scene.addon("a", &[scene.map("a", "1")])]);
    let runner = scene
        .cluster
        .channels(&["apply", "channel", &channel, "--yes", "--interval=200ms"])
        .serve();
    assert_eq!(runner.wait_for_probe("/readyz", 200, ""), "ok\n");
    scene
        .files
        .publish(&[scene.addon("a", &[scene.invalid("bad")])]);
    let body = runner.wait_for_probe("/readyz", 503, "70000");
    assert!(
        body.starts_with(&format!(
            "apply iterations are failing\naddon \"{}\": Service {}/bad: ",
            scene.name("a"),
            scene.ns
        )),
        "{body}"
    );
    scene
        .files
        .publish(&[scene.addon("a", &[scene.map("a", "2")])]);
    runner.wait_for_probe("/readyz", 200, "ok");
    assert_eq!(scene.value("a"), "2");
    runner.terminate().succeeds();
}

#[test]
fn a_busy_port_and_a_usage_error_exit_1() {
    let taken = Server::files(".");
    testkit::channels(&[
        "apply",
        "channel",
        "x",
        "--interval=1m0s",
        "--listen",
        &taken.address().to_string(),
    ])
    .run()
    .exits(1)
    .logs("--listen");
    testkit::channels(&["apply", "channel"])
        .run()
        .exits(1)
        .logs("Usage");
    testkit::channels(&["apply", "channel", "x", "--interval=60"])
        .run()
        .exits(1)
        .logs("1m0s");
    testkit::channels(&["--kubeconfig", "x", "diff", "channel", "x", "--nonsense"])
        .run()
        .exits(2)
        .logs("--nonsense");
}

#[test]
fn row_05_an_invalid_addon_stops_no_other() {
    let scene = Scene::new();
    let good = scene.addon("good", &[scene.map("good", "1")]);
    let addons = [
        scene.addon("rejected", &[scene.invalid("bad")]),
        scene.addon(
            "misspelt",
            &[merged(scene.map("typo", "1"), json!({"dtaa": {}}))],
        ),
        scene.addon("unserved", &[scene.widget("w", json!({}))]),
        scene
            .addon("tampered", &[scene.map("tampered", "1")])
            .with("manifestHash", digest("other")),
        scene
            .addon("ranged", &[scene.map("ranged", "1")])
            .with("kubernetesVersion", "^1.30"),
        scene.addon("homeless", &[config_map("nowhere", "a", "1")]),
        scene.addon("empty", &[]).without_hash(),
        good.clone(),
    ];
    let mark = scene.cluster.mark();
    let outcome = scene
        .apply(&addons)
        .exits(1)
        .logs("Service")
        .logs("70000")
        .logs(".dtaa")
        .logs("add the CRD")
        .logs("channels pin")
        .logs("^1.30")
        .logs("Add that Namespace")
        .logs("has no objects");
    assert_eq!(outcome.stdout.matches("Updated").count(), 1);
    assert!(scene.is_recorded("good", &good) && scene.record("rejected").is_none());
    assert!(
        ["tampered", "ranged"]
            .iter()
            .all(|name| !scene.has("ConfigMap", name))
    );
    // An unknown field is a 500 that no retry cures.
    assert_eq!(
        scene
            .object_writes(mark)
            .iter()
            .filter(|write| write.ends_with("/typo"))
            .count(),
        1
    );
    scene
        .run("apply", &addons[3..4], &["--yes", "--skip-hash-check"])
        .succeeds();
    assert!(scene.has("ConfigMap", "tampered"));
}

#[test]
fn row_06_a_manifest_with_no_hash_is_followed() {
    let scene = Scene::new();
    let addon = |value| [scene.addon("a", &[scene.map("a", value)]).without_hash()];
    scene.apply(&addon("1")).succeeds();
    scene
        .apply(&addon("1"))
        .succeeds()
        .prints("No update required");
    scene.apply(&addon("2")).succeeds().prints("Updated");
    assert_eq!(scene.value("a"), "2");
    assert!(scene.record("a").unwrap().get("manifestHash").is_none());
}

#[test]
fn row_07_going_back_after_a_failed_upgrade_applies_again() {
    let scene = Scene::new();
    let version = |value, ready| {
        [scene.addon(
            "a",
            &[
                scene.crd(&["v1"]),
                scene.map("a", value),
                scene.widget("w", conditions(&[("Ready", ready)])),
            ],
        )]
    };
    scene.apply(&version("1", "True")).succeeds();
    scene.apply(&version("2", "False")).exits(1);
    assert_eq!(scene.value("a"), "2");
    scene
        .cluster
        .channels(&["status", &scene.name("a")])
        .run()
        .exits(2)
        .prints("ApplyFailed");
    scene
        .apply(&version("1", "True"))
        .succeeds()
        .prints("Updated");
    assert_eq!(scene.value("a"), "1");
    scene
        .apply(&version("1", "True"))
        .succeeds()
        .prints("No update required");
}

#[test]
fn namespaces_are_filled_in_and_dropped_by_scope() {
    let scene = Scene::new();
    let homeless = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let role = scene.object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        &scene.ns,
        json!({}),
    );
    scene
        .apply(&[scene.addon("a", &[homeless.clone(), role])])
        .succeeds();
    assert!(scene.has("ConfigMap", "a") && scene.has("ClusterRole", &scene.ns));
    scene
        .apply(&[scene.addon("a", &[homeless, scene.map("a", "other")])])
        .exits(1)
        .logs("twice");
}

#[test]
fn several_urls_are_planned_together() {
    let scene = Scene::new();
    let web = Server::files(scene.files.path());
    let first = scene.files.publish_as(
        "first.yaml",
        &[scene.addon("a", &[scene.map("a", "first")])],
    );
    scene.files.publish_as(
        "second.yaml",
        &[scene.addon("a", &[scene.map("a", "second")])],
    );
    let manifest = scene.map("bare", "1").to_string();
    scene.files.write("bare.yaml", &manifest);
    let (second, bare) = (web.url("/second.yaml"), web.url("/bare.yaml"));
    let apply = || {
        scene
            .cluster
            .channels(&["apply", "channel", &first, &second, &bare, "--yes"])
            .run()
    };
    let name = format!("manifest-{}", &digest(&bare)[..12]);
    apply()
        .succeeds()
        .logs("the later is used")
        .prints(&name)
        .prints(&digest(manifest));
    apply().succeeds().prints("No update required");
    std::fs::remove_file(scene.files.path().join("second.yaml")).unwrap();
    apply().exits(1).logs("second.yaml");
    assert_eq!(
        (scene.value("a"), scene.value("bare")),
        (json!("second"), json!("1"))
    );
}

#[test]
fn an_edit_that_was_not_pinned_gets_a_warning() {
    let scene = Scene::new();
    let addon = scene.addon("a", &[scene.map("a", "1")]);
    let channel = scene.files.publish(std::slice::from_ref(&addon));
    let apply = || {
        scene
            .cluster
            .channels(&["apply", "channel", &channel, "--yes"])
            .run()
            .succeeds()
    };
    apply();
    scene
        .files
        .write(addon.file(), scene.map("a", "2").to_string());
    apply()
        .prints("No update required")
        .logs("channels pin channel");
}
