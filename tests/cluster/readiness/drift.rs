//! Drift, as the loop reports and corrects it.

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, config_map, unique, wait_for};

use super::fixtures::*;

fn edit(cluster: &ControlPlane, name: &str) {
    let patch = json!({"data": {"value": "edited"}});
    cluster
        .api()
        .patch_as("kubectl-edit", "ConfigMap", NAMESPACE, name, &patch);
}

fn value(cluster: &ControlPlane, name: &str) -> Value {
    let live = cluster.api().get("ConfigMap", NAMESPACE, name);
    live.unwrap_or_default()["data"]["value"].clone()
}

fn addon(name: &str) -> Addon {
    Addon::of(name, &[config_map(NAMESPACE, name, "1")])
}

#[test]
fn drift_is_reported_once_and_left_alone_unless_the_entry_says_otherwise() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let [reported, ignored, corrected] = ["reported", "ignored", "corrected"].map(unique);
    let channel = files.publish(&[
        addon(&reported),
        addon(&ignored).with("drift", "ignore"),
        addon(&corrected).with("drift", "correct"),
    ]);
    let runner = start_loop(&cluster, &channel, &[HOURLY]);
    edit(&cluster, &ignored);
    edit(&cluster, &reported);
    let what = format!("ConfigMap default/{reported}: .data.value changed by kubectl-edit");
    runner.wait_for_log(&what);
    assert_eq!(addon_metric(&runner, "drifted_objects", &reported, ""), 1.0);
    assert_eq!(addon_metric(&runner, "drifted_objects", &ignored, ""), 0.0);
    cluster
        .channels(&["status", &reported])
        .run()
        .succeeds()
        .prints("changed by kubectl-edit");

    edit(&cluster, &corrected);
    wait_for("the correction's Event", || {
        !events(&cluster, &corrected, "DriftCorrected").is_empty()
    });
    assert_eq!(
        [&reported, &ignored, &corrected].map(|name| value(&cluster, name)),
        ["edited", "edited", "1"]
    );
    assert_eq!(
        events(&cluster, &reported, "Drifted"),
        [format!("addon {reported:?}: drift: {what}")]
    );
    assert_eq!(runner.get("/readyz").0, 200);
    let log = runner.terminate().stderr;
    assert_eq!(log.matches(&what).count(), 1, "{log}");
    assert!(!log.contains(&format!("default/{ignored}")), "{log}");
}

#[test]
fn edits_and_deletions_are_put_back_between_passes_but_not_while_paused() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let (name, witness) = (unique("kept"), unique("witness"));
    let channel = files.publish(&[addon(&name), addon(&witness)]);
    let runner = start_loop(&cluster, &channel, &[HOURLY, "--drift=correct"]);
    let put_back = |name: &str| wait_for("the correction", || value(&cluster, name) == "1");
    edit(&cluster, &name);
    put_back(&name);
    cluster.api().delete("ConfigMap", NAMESPACE, &name);
    put_back(&name);

    cluster
        .channels(&["pause", "addon", &name])
        .run()
        .succeeds();
    edit(&cluster, &name);
    edit(&cluster, &witness);
    put_back(&witness);
    wait_for("the pass to end", || {
        runner.metric("channels_drift_corrections_total") == 3.0
    });
    assert_eq!(value(&cluster, &name), "edited");
    cluster
        .channels(&["resume", "addon", &name])
        .run()
        .succeeds();
    put_back(&name);
    runner.terminate().succeeds();
}

#[test]
fn a_fight_with_a_controller_backs_off_and_says_so() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("fought"));
    let runner = start_loop(
        &cluster,
        &files.publish(&[addon(&name)]),
        &[HOURLY, "--drift=correct"],
    );
    wait_for("the loop to back off further", || {
        edit(&cluster, &name);
        runner.log().contains("backing off for 4s")
    });
    assert!(events(&cluster, &name, "DriftFight")[0].contains("set `drift: report`"));
    assert_eq!(runner.get("/readyz").0, 200);
    let log = runner.terminate().stderr;
    let until_then = log.split("backing off for 4s").next().unwrap();
    assert_eq!(until_then.matches("put back").count(), 6, "{log}");
}
