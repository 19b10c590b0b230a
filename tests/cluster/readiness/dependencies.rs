//! `dependsOn`, released by the watches.

use serde_json::json;
use testkit::{Addon, ChannelDir, ControlPlane, config_map, unique, wait_for};

use super::fixtures::*;

fn dependent(name: &str, value: &str, on: &str) -> Addon {
    Addon::of(name, &[config_map(NAMESPACE, name, value)]).with("dependsOn", json!([on]))
}

#[test]
fn the_loop_applies_a_dependent_as_soon_as_its_dependency_is_ready() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let [base, middle, top] = ["base", "middle", "top"].map(unique);
    let channel = files.publish(&[
        Addon::of(&base, &[deployment(&base)]),
        dependent(&middle, "1", &base),
        dependent(&top, "1", &middle),
    ]);
    let runner = start_loop(&cluster, &channel, &[HOURLY, "--readiness=live"]);
    assert!(cluster.api().get("ConfigMap", NAMESPACE, &middle).is_none());

    set_available(&cluster, &base, true);
    wait_for_health(&runner, &top, "Ready");
    assert_eq!(runner.metric("channels_pass_errors_total"), 0.0);
    runner.terminate().succeeds();
}

#[test]
fn wait_sees_a_chain_through_and_ignores_an_old_revision_that_is_ready() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let [base, middle, top] = ["base", "middle", "top"].map(unique);
    let publish = |value: &str| {
        let mut app = deployment(&base);
        app["spec"]["template"]["metadata"]["labels"]["value"] = json!(value);
        files.publish(&[
            Addon::of(&base, &[app]),
            dependent(&middle, value, &base),
            dependent(&top, value, &middle),
        ])
    };
    for value in ["1", "2"] {
        let waiting = cluster
            .channels(&["apply", "channel", &publish(value), "--yes", "--wait"])
            .spawn();
        let held = format!("Waiting for {top:?}: it depends on {middle}");
        wait_for("the wait to begin", || waiting.stdout().contains(&held));
        let mark = cluster.mark();
        set_available(&cluster, &base, false);
        wait_for("the outage to show", || {
            waiting.stdout().contains("Unavailable")
        });
        assert!(
            cluster
                .requests(mark)
                .iter()
                .all(|request| !request.uri.starts_with("/version"))
        );

        set_available(&cluster, &base, true);
        waiting
            .wait()
            .succeeds()
            .prints(&format!("Updated {top:?}"))
            .prints("Ready: 3 addons");
        let applied = cluster.api().get("ConfigMap", NAMESPACE, &top).unwrap();
        assert_eq!(applied["data"]["value"], value);
    }
}
