//! A channel in a real registry.

use std::sync::Arc;

use serde_json::json;
use testkit::{Action, Registry, Scenario, SigningKey, wait_for};

/// Pushes an addon whose ConfigMap has this value, and one with no hash, which every pass reads.
fn push(scenario: &Scenario, registry: &Registry, value: &str) {
    let addon = |name| scenario.addon(name, &[scenario.map(name, value)]);
    scenario
        .files
        .publish(&[addon("pinned"), addon("unpinned").without_hash()]);
    registry.flux_push("addons:stable", scenario.files.path());
}

#[test]
fn the_loop_follows_a_tag_fetches_no_blob_while_idle_and_rolls_back_without_the_registry() {
    let (scenario, registry) = (Scenario::new(), Registry::start());
    push(&scenario, &registry, "1");
    let front = registry.front();
    let channel = format!("oci://{}/addons:stable", front.address());
    let apply = ["apply", "channel", &channel, "--yes", "--interval=100ms"];
    let runner = scenario.cluster.channels(&apply).serve();
    let blobs = || {
        let requests = front.requests();
        requests
            .iter()
            .filter(|it| it.path.contains("/blobs/"))
            .count()
    };
    let settle_at = |value: &str| {
        wait_for("both addons", || {
            ["pinned", "unpinned"]
                .iter()
                .all(|it| scenario.has("ConfigMap", it) && scenario.value(it) == value)
        });
        let enough = runner.metric("channels_passes_total") + 5.0;
        wait_for("idle passes", || {
            runner.metric("channels_passes_total") >= enough
        });
        assert_eq!(scenario.record("pinned").unwrap()["channel"], channel);
    };
    settle_at("1");
    assert_eq!(blobs(), 1);
    let requests = front.requests();
    let pulls = requests
        .iter()
        .filter(|it| it.method == "GET" && it.path.contains("/manifests/"));
    assert_eq!(pulls.count(), 1);

    push(&scenario, &registry, "2");
    settle_at("2");
    assert_eq!(blobs(), 2);

    runner.terminate().succeeds();
    drop((front, registry));
    let rollback = ["rollback", "addon", &scenario.name("pinned"), "--yes"];
    scenario.cluster.channels(&rollback).run().succeeds();
    assert_eq!(scenario.value("pinned"), "1");
}

#[test]
fn a_pass_keeps_to_one_digest_while_its_tag_moves() {
    let scenario = Arc::new(Scenario::new());
    let registry = Arc::new(Registry::start());
    push(&scenario, &registry, "1");
    let front = registry.front();
    let mut publisher = Some((scenario.clone(), registry.clone()));
    front.on_request(move |request| {
        match publisher.take_if(|_| request.path.contains("/blobs/")) {
            Some((scenario, registry)) => {
                Action::After(Box::new(move || push(&scenario, &registry, "2")))
            }
            None => Action::Pass,
        }
    });
    let channel = format!("oci://{}/addons:stable", front.address());
    for value in ["1", "2"] {
        let apply = ["apply", "channel", &channel, "--yes"];
        scenario.cluster.channels(&apply).run().succeeds();
        assert_eq!(scenario.value("pinned"), value);
        assert_eq!(scenario.value("unpinned"), value);
    }
}

#[test]
fn a_slow_pass_does_not_undo_a_newer_artifact_that_another_runner_applied() {
    let scenario = Arc::new(Scenario::new());
    let registry = Arc::new(Registry::start());
    let apply = |scenario: &Scenario, host: String| {
        let channel = format!("oci://{host}/addons:stable");
        let apply = [
            "apply",
            "channel",
            &channel,
            "--yes",
            "--request-timeout=3m",
        ];
        scenario.cluster.channels(&apply).run().succeeds();
    };
    push(&scenario, &registry, "1");
    let front = registry.front();
    let mut rival = Some((scenario.clone(), registry.clone()));
    front.on_request(
        move |request| match rival.take_if(|_| request.path.contains("/blobs/")) {
            Some((scenario, registry)) => Action::After(Box::new(move || {
                push(&scenario, &registry, "2");
                apply(&scenario, registry.host());
            })),
            None => Action::Pass,
        },
    );
    apply(&scenario, front.address().to_string());
    assert_eq!(scenario.value("pinned"), "2");
}

#[test]
fn a_signed_channel_and_its_overrides_are_applied_from_one_artifact() {
    let (scenario, registry, key) = (Scenario::new(), Registry::start(), SigningKey::new());
    let addon = scenario.addon("app", &[scenario.map("app", "${value}")]);
    let channel = scenario
        .files
        .publish(&[addon.with("values", json!({"value": "default"}))]);
    let overrides = json!({
        "kind": "Addons", "metadata": {"name": "overrides"},
        "spec": {"overrides": [{"addon": scenario.name("app"), "values": {"value": "ours"}}]},
    });
    let overrides = scenario
        .files
        .write("overrides.yaml", format!("{overrides:#}\n"));
    let front = registry.front();
    let url = format!("oci://{}/addons:stable", front.address());
    let push_and_apply = || {
        registry.flux_push("addons:stable", scenario.files.path());
        let second = format!("{url}//overrides.yaml");
        let apply = [
            "apply",
            "channel",
            &url,
            &second,
            "--yes",
            "--trust",
            &key.public(),
        ];
        scenario.cluster.channels(&apply).run()
    };
    key.sign(&channel);
    key.sign(overrides.to_str().unwrap());
    push_and_apply().succeeds();
    assert_eq!(scenario.value("app"), "ours");
    assert_eq!(front.count("/manifests/stable"), 1);

    let forged = scenario
        .files
        .read("overrides.yaml")
        .replace("ours", "theirs");
    scenario.files.write("overrides.yaml", forged);
    push_and_apply()
        .exits(1)
        .says("changed since it was signed");
    assert_eq!(scenario.value("app"), "ours");
}
