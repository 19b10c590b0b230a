//! `apply channel` and `get addons`: output, order, records and failures.

use base64::Engine;
use serde_json::{Value, json};
use testkit::{ControlPlane, Server, config_map, digest, namespace};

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
fn row_03_order_within_and_between_addons_does_not_matter() {
    let scene = Scene::new();
    let (first, second) = (scene.name("first"), scene.name("second"));
    let pod = json!({"spec": {"serviceAccountName": "late", "containers": [{"name": "a", "image": "a"}]}});
    let early = [
        scene.object("v1", "Pod", "pod", pod),
        scene.widget("w", json!({})),
        config_map(&second, "a", "1"),
        config_map(&first, "a", "1"),
        namespace(&first),
    ];
    let late = [
        scene.crd(&["v1"]),
        namespace(&second),
        scene.object("v1", "ServiceAccount", "late", json!({})),
    ];
    // The second is recorded in a namespace that it makes itself.
    let addons = [
        scene.addon("early", &early),
        scene.addon("late", &late).with("namespace", &*second),
    ];
    scene.apply(&addons).succeeds();
    assert!(
        scene.has(&scene.widget_kind(), "w")
            && scene.has("Pod", "pod")
            && scene.api().get("ConfigMap", &second, "a").is_some()
    );
    scene.apply(&addons).succeeds().prints("No update required");
}

#[test]
fn row_04_a_webhook_with_no_pods_blocks_only_what_comes_after_it() {
    let scene = Scene::new();
    let mut addons = vec![scene.addon(
        "guard",
        &[
            scene.webhook("services", json!({})),
            scene.service("hook", json!({})),
        ],
    )];
    addons.extend(["a", "b", "c"].map(|name| scene.addon(name, &[scene.service(name, json!({}))])));
    scene.apply(&addons).succeeds();
    let late = scene.service("late", json!({}));
    scene.await_webhook(&late);
    addons.push(scene.addon("late", &[late]));
    scene
        .apply(&addons)
        .exits(1)
        .logs("guard.example.com")
        .logs("no endpoints");
}

#[test]
fn a_webhook_is_not_registered_without_the_rest_of_its_addon() {
    let scene = Scene::new();
    scene
        .apply(&[scene.addon(
            "guard",
            &[scene.webhook("services", json!({})), scene.invalid("hook")],
        )])
        .exits(1);
    assert!(!scene.has("ValidatingWebhookConfiguration", &scene.ns));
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
fn pki_is_made_when_missing_and_never_overwritten() {
    let scene = Scene::on(ControlPlane::fresh());
    let names =
        json!({"group": "cert-manager.io", "names": {"kind": "Issuer", "plural": "issuers"}});
    let issuers = merged(
        scene.crd(&["v1"]),
        json!({"metadata": {"name": "issuers.cert-manager.io"}, "spec": names}),
    );
    let addons = [
        scene.addon("a", &[]).with("needsPKI", true),
        scene.addon("issuers", &[issuers]),
    ];
    let (name, secret_name) = (scene.name("a"), scene.name("a") + "-ca");
    scene
        .apply(&addons[..1])
        .exits(1)
        .logs("needsPKI")
        .logs("issuers.cert-manager.io");
    let secret = scene
        .api()
        .get("Secret", "kube-system", &secret_name)
        .unwrap();
    assert_eq!(secret["type"], "kubernetes.io/tls");
    let pem = base64::engine::general_purpose::STANDARD
        .decode(secret["data"]["tls.crt"].as_str().unwrap())
        .unwrap();
    let certificate = testkit::Run::of("openssl", &["x509", "-noout", "-text"])
        .stdin(pem)
        .run()
        .succeeds();
    certificate
        .prints("CA:TRUE")
        .prints("Certificate Sign")
        .prints(&name);

    let hash = addons[0].hash();
    assert_eq!(
        words(&scene.apply(&addons).succeeds().stdout)[1],
        [&name, &hash, "-", "yes"]
    );
    assert_eq!(
        scene.api().get("Issuer", "kube-system", &name).unwrap()["spec"],
        json!({"ca": {"secretName": secret_name}})
    );
    let edited = scene.api().patch(
        "Issuer",
        "kube-system",
        &name,
        &json!({"spec": {"ca": {"secretName": "mine"}}}),
    );
    scene.apply(&addons).succeeds().prints("No update required");
    assert_eq!(
        scene.api().get("Issuer", "kube-system", &name),
        Some(edited)
    );
    assert_eq!(
        scene.api().get("Secret", "kube-system", &secret_name),
        Some(secret)
    );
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
fn the_namespace_of_an_entry_is_made_if_nothing_else_makes_it() {
    let scene = Scene::new();
    let home = scene.name("home");
    let addon = |short| {
        scene
            .addon(short, &[config_map(&home, short, "1")])
            .with("namespace", &*home)
    };
    let addons = [addon("a"), addon("b")];
    scene
        .diff(&addons)
        .exits(1)
        .prints(&format!("create Namespace {home}"));
    assert_eq!(words(&scene.apply(&addons).succeeds().stdout)[1][3], "no");
    scene.apply(&addons).succeeds().prints("No update required");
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
