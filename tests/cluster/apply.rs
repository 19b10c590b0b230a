//! `apply channel` and `get addons`: output, records and failures.

use serde_json::{Value, json};
use testkit::{ControlPlane, Scenario, Server, config_map, digest, merged, words};

fn conditions(pairs: &[(&str, &str)]) -> Value {
    let condition = |(kind, status): &(&str, &str)| json!({"type": kind, "status": status, "reason": "Because", "message": "it is so"});
    json!({"status": {"conditions": pairs.iter().map(condition).collect::<Value>()}})
}

#[test]
fn the_output_and_the_record_are_those_of_kops() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let get = || {
        scenario
            .cluster
            .channels(&["get", "addon"])
            .run()
            .succeeds()
            .stdout
    };
    assert_eq!(get(), "No managed addons found\n");
    let addons = [
        scenario
            .addon("b", &[scenario.map("b", "1")])
            .with("id", "k8s-1.30"),
        scenario.addon("a", &[scenario.map("a", "1")]),
    ];
    let (a, b, hash_a, hash_b) = (
        scenario.name("a"),
        scenario.name("b"),
        addons[1].hash(),
        addons[0].hash(),
    );
    let table = [
        vec!["NAME", "CURRENT", "UPDATE", "PKI"],
        vec![&a, "-", &hash_a, "no"],
        vec![&b, "-", &hash_b, "no"],
    ];

    let mark = scenario.cluster.mark();
    let preview = scenario
        .run("apply", &addons, &["--node-name=absent", "--yes=false"])
        .succeeds()
        .stdout;
    assert_eq!(words(&preview)[..3], table);
    assert!(
        preview.ends_with("no\n\nMust specify --yes to update\n"),
        "{preview}"
    );
    assert!(
        scenario
            .cluster
            .requests(mark)
            .iter()
            .all(|request| ["get", "list"].contains(&&*request.verb))
    );

    let applied = scenario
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
        scenario.record("b"),
        Some(merged(
            scenario.kops_record(&addons[0]),
            json!({"id": "k8s-1.30"})
        ))
    );
    assert_eq!(
        scenario
            .at("Namespace", &scenario.ns, "/metadata/annotations")
            .as_object()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        scenario.at("ConfigMap", "a", "/metadata/managedFields/0/manager"),
        "kops"
    );

    let url = scenario.record("a").unwrap()["channel"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        words(&get()),
        [
            ["NAMESPACE", "NAME", "HASH", "CHANNEL"],
            [&scenario.ns, &a, &hash_a, &url],
            [&scenario.ns, &b, &hash_b, &url]
        ]
    );
    let mark = scenario.cluster.mark();
    assert_eq!(
        scenario.apply(&addons).succeeds().stdout,
        "No update required\n"
    );
    assert!(scenario.cluster.writes(mark).is_empty());
}

#[test]
fn only_allowlisted_conditions_count() {
    let scenario = Scenario::new();
    let quiet = conditions(&[
        ("Ready", "True"),
        ("Active", "False"),
        ("Fallback", "False"),
        ("Paused", "False"),
    ]);
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": scenario.ns}});
    scenario.api().apply(&node);
    let pressures = conditions(&[
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ]);
    scenario
        .api()
        .patch_status("Node", "", &scenario.ns, &pressures["status"]);
    let well = scenario.addon(
        "well",
        &[scenario.crd(&["v1"]), scenario.widget("quiet", quiet), node],
    );
    let ill = scenario.addon(
        "ill",
        &[scenario.widget("broken", conditions(&[("Ready", "False")]))],
    );
    for _ in 0..2 {
        scenario
            .apply(&[well.clone(), ill.clone()])
            .exits(1)
            .logs(&scenario.name("ill"))
            .logs("/broken: applied, but unhealthy")
            .logs("it is so");
        assert!(scenario.is_recorded("well", &well) && scenario.record("ill").is_none());
    }
    scenario
        .cluster
        .channels(&["status", &scenario.name("well")])
        .run()
        .succeeds();
    scenario.api().delete("Node", "", &scenario.ns);
}

#[test]
fn the_loop_names_a_rejection_and_recovers() {
    let scenario = Scenario::new();
    let channel = scenario
        .files
        .publish(&[scenario.addon("a", &[scenario.map("a", "1")])]);
    let runner = scenario
        .cluster
        .channels(&["apply", "channel", &channel, "--yes", "--interval=200ms"])
        .serve();
    assert_eq!(runner.wait_for_probe("/readyz", 200, ""), "ok\n");
    scenario
        .files
        .publish(&[scenario.addon("a", &[scenario.invalid("bad")])]);
    let body = runner.wait_for_probe("/readyz", 503, "70000");
    assert!(
        body.starts_with(&format!(
            "apply iterations are failing\naddon \"{}\": Service {}/bad: ",
            scenario.name("a"),
            scenario.ns
        )),
        "{body}"
    );
    scenario
        .files
        .publish(&[scenario.addon("a", &[scenario.map("a", "2")])]);
    runner.wait_for_probe("/readyz", 200, "ok");
    assert_eq!(scenario.value("a"), "2");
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
fn an_invalid_addon_stops_no_other() {
    let scenario = Scenario::new();
    let good = scenario.addon("good", &[scenario.map("good", "1")]);
    let addons = [
        scenario.addon("rejected", &[scenario.invalid("bad")]),
        scenario.addon(
            "misspelt",
            &[merged(scenario.map("typo", "1"), json!({"dtaa": {}}))],
        ),
        scenario.addon("unserved", &[scenario.widget("w", json!({}))]),
        scenario
            .addon("tampered", &[scenario.map("tampered", "1")])
            .with("manifestHash", digest("other")),
        scenario
            .addon("ranged", &[scenario.map("ranged", "1")])
            .with("kubernetesVersion", "^1.30"),
        scenario.addon("unplaced", &[config_map("nowhere", "a", "1")]),
        scenario.addon("empty", &[]).without_hash(),
        good.clone(),
    ];
    let mark = scenario.cluster.mark();
    let outcome = scenario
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
    assert!(scenario.is_recorded("good", &good) && scenario.record("rejected").is_none());
    assert!(
        ["tampered", "ranged"]
            .iter()
            .all(|name| !scenario.has("ConfigMap", name))
    );
    // An unknown field is a 500 that no retry cures.
    assert_eq!(
        scenario
            .object_writes(mark)
            .iter()
            .filter(|write| write.ends_with("/typo"))
            .count(),
        1
    );
    scenario
        .run("apply", &addons[3..4], &["--yes", "--skip-hash-check"])
        .succeeds();
    assert!(scenario.has("ConfigMap", "tampered"));
}

#[test]
fn a_manifest_with_no_hash_is_followed() {
    let scenario = Scenario::new();
    let addon = |value| {
        [scenario
            .addon("a", &[scenario.map("a", value)])
            .without_hash()]
    };
    scenario.apply(&addon("1")).succeeds();
    scenario
        .apply(&addon("1"))
        .succeeds()
        .prints("No update required");
    scenario.apply(&addon("2")).succeeds().prints("Updated");
    assert_eq!(scenario.value("a"), "2");
    assert!(scenario.record("a").unwrap().get("manifestHash").is_none());
}

#[test]
fn going_back_after_a_failed_upgrade_applies_again() {
    let scenario = Scenario::new();
    let version = |value, ready| {
        [scenario.addon(
            "a",
            &[
                scenario.crd(&["v1"]),
                scenario.map("a", value),
                scenario.widget("w", conditions(&[("Ready", ready)])),
            ],
        )]
    };
    scenario.apply(&version("1", "True")).succeeds();
    scenario.apply(&version("2", "False")).exits(1);
    assert_eq!(scenario.value("a"), "2");
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .exits(2)
        .prints("ApplyFailed");
    scenario
        .apply(&version("1", "True"))
        .succeeds()
        .prints("Updated");
    assert_eq!(scenario.value("a"), "1");
    scenario
        .apply(&version("1", "True"))
        .succeeds()
        .prints("No update required");
}

#[test]
fn namespaces_are_filled_in_and_dropped_by_scope() {
    let scenario = Scenario::new();
    let unplaced = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let role = scenario.object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        &scenario.ns,
        json!({}),
    );
    scenario
        .apply(&[scenario.addon("a", &[unplaced.clone(), role])])
        .succeeds();
    assert!(scenario.has("ConfigMap", "a") && scenario.has("ClusterRole", &scenario.ns));
    scenario
        .apply(&[scenario.addon("a", &[unplaced, scenario.map("a", "other")])])
        .exits(1)
        .logs("twice");
}

#[test]
fn several_urls_are_planned_together() {
    let scenario = Scenario::new();
    let web = Server::files(scenario.files.path());
    let first = scenario.files.publish_as(
        "first.yaml",
        &[scenario.addon("a", &[scenario.map("a", "first")])],
    );
    scenario.files.publish_as(
        "second.yaml",
        &[scenario.addon("a", &[scenario.map("a", "second")])],
    );
    let manifest = scenario.map("bare", "1").to_string();
    scenario.files.write("bare.yaml", &manifest);
    let (second, bare) = (web.url("/second.yaml"), web.url("/bare.yaml"));
    let apply = || {
        scenario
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
    std::fs::remove_file(scenario.files.path().join("second.yaml")).unwrap();
    apply().exits(1).logs("second.yaml");
    assert_eq!(
        (scenario.value("a"), scenario.value("bare")),
        (json!("second"), json!("1"))
    );
}

#[test]
fn an_edit_that_was_not_pinned_gets_a_warning() {
    let scenario = Scenario::new();
    let addon = scenario.addon("a", &[scenario.map("a", "1")]);
    let channel = scenario.files.publish(std::slice::from_ref(&addon));
    let apply = || {
        scenario
            .cluster
            .channels(&["apply", "channel", &channel, "--yes"])
            .run()
            .succeeds()
    };
    apply();
    scenario
        .files
        .write(addon.file(), scenario.map("a", "2").to_string());
    apply()
        .prints("No update required")
        .logs("channels pin channel");
}
