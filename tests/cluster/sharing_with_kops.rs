//! What happens between kOps's program and ours on one cluster.

use serde_json::json;
use testkit::{Action, Addon, ControlPlane, Reply, Scenario, Server, by_inventory};

#[test]
fn a_url_that_holds_only_comments_is_a_warning_and_removes_nothing() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let other = scenario.files.publish_as(
        "other.yaml",
        &[scenario.addon("b", &[scenario.map("b", "1")])],
    );
    scenario
        .files
        .write("channel.yaml", "# Disabled for now.\n---\n");
    let runner = scenario
        .command()
        .args([&other, "--interval=1h", "--remove-orphans"])
        .serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    runner.terminate().logs("has only comments");
    assert_eq!(scenario.live(), "a=1 b=1");
}

#[test]
fn what_kops_calls_current_and_we_cannot_apply_is_a_warning() {
    for case in 0..3 {
        let scenario = Scenario::new();
        let removed = scenario.object("policy/v1beta1", "PodSecurityPolicy", "p", json!({}));
        let addon = scenario
            .addon(
                "a",
                &[
                    scenario.map("a", "1"),
                    if case == 0 {
                        removed
                    } else {
                        scenario.invalid("bad")
                    },
                ],
            )
            .without_hash();
        scenario.apply_as_kops(
            "a",
            &[scenario.map("a", "1")],
            json!({"channel": "file:///c", "systemGeneration": 1}),
        );
        scenario.files.publish(std::slice::from_ref(&addon));
        if case == 2 {
            std::fs::remove_file(scenario.files.path().join(addon.file())).unwrap();
        }
        let mark = scenario.cluster.mark();
        scenario
            .command()
            .run()
            .succeeds()
            .logs("it is left as it is");
        assert_eq!(scenario.object_writes(mark), [""; 0]);
    }
}

#[test]
fn a_bare_manifest_with_a_token_is_found_under_either_name() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let (server, manifest) = (
        Server::files(scenario.files.path()),
        scenario.map("a", "1").to_string(),
    );
    for (file, recorded) in [
        ("kops.yaml", "kops.yaml?token=hunter2"),
        ("ours.yaml", "ours.yaml"),
    ] {
        scenario.files.write(file, &manifest);
        scenario.api().apply_as("kops", &scenario.map("a", "1"));
        let name = format!("manifest-{}", &testkit::digest(server.url(recorded))[..12]);
        let record = json!({"channel": server.url(recorded), "manifestHash": testkit::digest(&manifest), "systemGeneration": 1});
        scenario.api().patch(
            "Namespace",
            "",
            "kube-system",
            &json!({"metadata": {"annotations": {format!("addons.k8s.io/{name}"): record.to_string()}}}),
        );
        for token in ["hunter2", "rotated"] {
            scenario
                .command_for(&server.url(&format!("{file}?token={token}")))
                .run()
                .succeeds()
                .prints("No update required");
        }
    }
    assert_eq!(
        scenario
            .cluster
            .channels(&["get", "addons"])
            .run()
            .never_says("hunter2")
            .stdout
            .lines()
            .count(),
        3
    );
}

#[test]
fn an_upgrade_of_ours_that_kops_has_finished_is_not_applied_again() {
    let scenario = Scenario::new();
    let objects = |value| [scenario.map("a", value), scenario.map("b", value)];
    let addon = |value| {
        [by_inventory(scenario.addon("a", &objects(value))).with("needsRollingUpdate", "all")]
    };
    scenario.apply(&addon("1")).succeeds();
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|request| {
        if request.is_write() && request.path.ends_with("/b") {
            Action::Reply(Reply::status(403, "injected"))
        } else {
            Action::Pass
        }
    });
    scenario.files.publish(&addon("2"));
    scenario.command_through(&proxy).run().exits(1);
    scenario.apply_as_kops("a", &objects("2"), scenario.kops_record(&addon("2")[0]));

    let mark = scenario.cluster.mark();
    assert_eq!(
        scenario.command().run().succeeds().stdout,
        "No update required\n"
    );
    assert_eq!(
        (
            scenario.object_writes(mark).len(),
            scenario.annotations().as_object().unwrap().len()
        ),
        (0, 1)
    );
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .never_says("fail");
}

#[test]
fn status_says_why_an_addon_with_a_stale_hash_is_not_adopted() {
    let scenario = Scenario::new();
    let (objects, stale) = ([scenario.map("a", "1")], "0".repeat(64));
    scenario.apply_as_kops(
        "a",
        &objects,
        json!({"channel": "file:///c", "manifestHash": stale, "systemGeneration": 1}),
    );
    let status = || {
        scenario
            .cluster
            .channels(&["status", &scenario.name("a")])
            .run()
    };
    scenario
        .apply(&[scenario.addon("a", &objects).with("manifestHash", stale)])
        .succeeds();
    status()
        .exits(2)
        .prints("declares manifestHash")
        .prints("--skip-hash-check");
    scenario
        .command()
        .args(["--skip-hash-check"])
        .run()
        .succeeds();
    status().succeeds();
}

#[test]
fn a_secret_that_kops_has_upgraded_and_rolled_back_is_no_drift() {
    let scenario = Scenario::new();
    let secret =
        |value| [scenario.object("v1", "Secret", "s", json!({"stringData": {"key": value}}))];
    let addon = |value| [scenario.addon("a", &secret(value))];
    scenario.apply(&addon("1")).succeeds();
    for value in ["2", "1"] {
        scenario.apply_as_kops("a", &secret(value), scenario.kops_record(&addon(value)[0]));
    }
    scenario.diff(&addon("1")).succeeds();
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .never_says("drift");
}

#[test]
fn diff_says_all_that_swapping_the_image_would_do() {
    let scenario = Scenario::on(ControlPlane::fresh());
    scenario
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "cp", "labels": {"node-role.kubernetes.io/control-plane": ""}}}));
    let addon = |name, value| scenario.addon(name, &[scenario.map(name, value)]);
    for name in ["current", "due", "bad"] {
        scenario.apply_as_kops(
            name,
            &[scenario.map(name, "1")],
            scenario.kops_record(&addon(name, "1")),
        );
    }
    let channel: [Addon; 3] = [
        addon("current", "1"),
        addon("due", "2").with("needsRollingUpdate", "control-plane"),
        addon("bad", "2").with("manifestHash", "0".repeat(64)),
    ];
    let (mark, line) = (scenario.cluster.mark(), |name, what| {
        format!("addon {:?}: {what}", scenario.name(name))
    });
    scenario
        .diff(&channel)
        .exits(2)
        .prints(&line("current", "adopt"))
        .prints(&line("due", "upgrade"))
        .prints(&line("bad", "fails"))
        .prints("mark Node cp");
    assert_eq!(scenario.cluster.writes(mark), []);
}
