//! What one runner sees while another writes.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Action, Addon, ChannelDir, ControlPlane, config_map, unique, wait_for};

use super::fixtures::*;

fn without_data(mut config_map: Value) -> Value {
    config_map["data"] = json!({"other": "1"});
    config_map
}

#[test]
fn another_runners_upgrade_prune_recreation_and_removal_are_no_alarm_and_no_drift() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let [name, dropped, held, witness] = ["app", "dropped", "held", "witness"].map(unique);
    let witnessing = Addon::of(&witness, &[config_map(NAMESPACE, &witness, "1")]);
    let publish = |objects: &[Value]| {
        let addon = Addon::of(&name, objects).with("recreate", true);
        files.publish(&[
            addon.with("prune", json!({"inventory": true})),
            witnessing.clone(),
        ])
    };
    let reselected = |name: &str| {
        let mut changed = deployment(name);
        changed["spec"]["selector"]["matchLabels"]["tier"] = json!("new");
        changed["spec"]["template"]["metadata"]["labels"]["tier"] = json!("new");
        changed
    };
    let settings = config_map(NAMESPACE, &name, "1");
    let first = [
        deployment(&name),
        deployment(&held),
        deployment(&dropped),
        settings.clone(),
    ];
    let second = [reselected(&name), reselected(&held), without_data(settings)];
    let channel = publish(&first);
    let observer = start_loop(&cluster, &channel, &[HOURLY, "--drift=correct"]);
    let finalizers = |list: Value| {
        let patch = json!({"metadata": {"finalizers": list}});
        cluster.api().patch("Deployment", NAMESPACE, &held, &patch);
    };
    finalizers(json!(["example.com/hold"]));

    // Slow writes make each state in between last long enough to be seen.
    let writer = cluster.proxy();
    writer.on_request(
        |request| match request.is_write() && !request.path.contains("/leases") {
            true => Action::Delay(Duration::from_millis(150)),
            false => Action::Pass,
        },
    );
    let apply = ["apply", "channel", &channel, "--yes"];
    assert_always_ok(&observer, "/readyz/addons", || {
        publish(&second);
        let upgrade = writer.channels(&apply).spawn();
        upgrade.wait_for_log(&format!(
            "deleted Deployment default/{held} to make it again"
        ));
        let seen = status_of(&cluster, &name);
        finalizers(json!(null));
        upgrade.wait().succeeds();
        assert_eq!(seen["health"], "Progressing", "{seen:#}");
        assert!(
            cluster
                .api()
                .get("Deployment", NAMESPACE, &dropped)
                .is_none()
        );

        publish(&first);
        writer.channels(&apply).run().succeeds();
        files.publish(std::slice::from_ref(&witnessing));
        writer
            .channels(&["delete", "addon", &name, "--yes"])
            .run()
            .succeeds();
    });
    observer.wait_for_probe(&format!("/readyz/addons/{name}"), 404, "");
    assert_eq!(observer.metric("channels_passes_total"), 1.0);

    cluster.api().delete("ConfigMap", NAMESPACE, &witness);
    wait_for("real drift to be put back", || {
        observer.metric("channels_drift_corrections_total") == 1.0
    });
    let log = observer.terminate().stderr;
    let alarms = log
        .lines()
        .filter(|line| line.contains("Warning") && line.contains(&name));
    assert_eq!(alarms.collect::<Vec<_>>(), [""; 0]);
}
