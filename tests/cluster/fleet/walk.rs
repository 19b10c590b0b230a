//! One channel on three control planes, each of which follows the one before it.

use serde_json::{Value, json};
use testkit::{
    Addon, ChannelDir, ControlPlane, Receiver, Running, by_inventory, config_map, wait_for,
};

use crate::readiness::fixtures::{NAMESPACE, deployment, set_available};

const BAD: u8 = 3;

fn release(number: u8) -> Addon {
    let mut app = deployment("app");
    app["spec"]["template"]["spec"]["containers"][0]["image"] =
        json!(format!("example.com/app:{number}"));
    let objects = [app, config_map(NAMESPACE, "version", &number.to_string())];
    let addon = by_inventory(Addon::of("app", &objects)).with("version", format!("{number}.0.0"));
    let after = if number == BAD { "3s" } else { "1h" };
    addon.with("rollback", json!({"after": after, "minReady": "100ms"}))
}

struct Stage {
    cluster: ControlPlane,
    runner: Running,
}

impl Stage {
    fn runs(&self) -> Value {
        let map = self.cluster.api().get("ConfigMap", NAMESPACE, "version");
        map.unwrap_or_default()["data"]["value"].take()
    }

    fn row(&self) -> Value {
        let status = self.runner.get("/status").1.parse::<Value>();
        status.unwrap_or_default()["addons"][0].clone()
    }

    /// Plays the Deployment's controller once the version has arrived.
    fn take(&self, number: u8) {
        wait_for("the version to be applied", || {
            self.row()["version"] == format!("{number}.0.0") && self.row()["reason"] != "Applying"
        });
        set_available(&self.cluster, "app", true);
        wait_for("the version to be seen Ready", || {
            self.row()["readySince"].is_string()
        });
    }

    fn wait_until_pending(&self, number: u8, why: &str) {
        wait_for(why, || {
            let pending = self.row()["pending"].take();
            pending["version"] == format!("{number}.0.0")
                && pending["message"].to_string().contains(why)
        });
    }
}

#[test]
fn a_good_version_walks_three_clusters_and_a_bad_one_stops_at_the_first() {
    let (files, receiver) = (ChannelDir::new(), Receiver::start());
    let channel = files.publish(&[release(1)]);
    let mut stages: Vec<Stage> = Vec::new();
    for name in ["dev", "staging", "production"] {
        let cluster = ControlPlane::fresh();
        let ahead = Vec::from_iter(stages.last().map(|it| it.runner.url("/status")));
        let spec =
            json!({"kind": "Addons", "spec": {"follow": {"status": ahead, "readyFor": "1s"}}});
        let own = files.write(&format!("{name}.yaml"), spec.to_string());
        let run = cluster.channels(&["apply", "channel", &channel, "--yes", "--interval=500ms"]);
        let flags = ["--notify", &receiver.webhook(), "--cluster-name", name];
        let runner = run.args([own]).args(flags).serve();
        stages.push(Stage { cluster, runner });
        stages[stages.len() - 1].take(1);
    }
    let [dev, staging, production] = &stages[..] else {
        unreachable!()
    };
    let told = |version: &str| {
        let notices = receiver
            .notices()
            .into_iter()
            .filter(|it| it["version"] == version);
        Vec::from_iter(
            notices.map(|it| format!("{} {}", it["cluster"], it["reason"]).replace('"', "")),
        )
    };

    files.publish(&[release(2)]);
    staging.wait_until_pending(2, "is not seen Ready");
    production.wait_until_pending(2, "which runs 1.0.0");
    dev.take(2);
    production.wait_until_pending(2, "is not seen Ready");
    assert_eq!([staging.runs(), production.runs()], ["2", "1"]);
    staging.take(2);
    production.take(2);
    wait_for("three notices", || told("2.0.0").len() == 3);
    let before = receiver.notices().len();

    files.publish(&[release(BAD)]);
    wait_for("dev to go back", || dev.row()["held"].is_object());
    dev.take(2);
    staging.wait_until_pending(BAD, "was rolled back or failed");
    production.wait_until_pending(BAD, "which runs 2.0.0");
    receiver.wait_for("RolledBack");
    for follower in [staging, production] {
        assert_eq!(follower.runs(), "2");
        follower.runner.wait_for_probe("/readyz", 200, "ok");
    }

    files.publish(&[release(4)]);
    stages.iter().for_each(|stage| stage.take(4));
    wait_for("three more notices", || told("4.0.0").len() == 3);
    assert_eq!(told("3.0.0"), ["dev RolledBack"]);
    assert_eq!(
        receiver.notices().len(),
        before + 4,
        "{:?}",
        receiver.headlines()
    );
}
