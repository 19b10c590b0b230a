//! The bundled channels from install to outage and back, under the real controllers.

use testkit::{ChannelDir, ControlPlane, wait_for};

use super::fixtures::*;

#[test]
fn the_bundled_channel_installs_upgrades_breaks_and_recovers() {
    let (cluster, files) = (ControlPlane::fresh(), ChannelDir::new());
    let kubelets = cluster.start_nodes();
    let publish = |name: &str| {
        let root = env!("CARGO_MANIFEST_DIR");
        let text = std::fs::read_to_string(format!("{root}/channels/{name}.yaml")).unwrap();
        let path = files.write(
            "channel.yaml",
            text.replace("../addons", &format!("{root}/addons")),
        );
        path.display().to_string()
    };
    let runner = start_loop(
        &cluster,
        &publish("stable"),
        &["--interval=1s", "--readiness=live"],
    );
    let all_ready = || {
        for addon in ["flannel", "aws-cloud-controller-manager", "cert-manager"] {
            wait_for_health(&runner, addon, "Ready");
        }
        wait_for("status to agree", || {
            cluster.channels(&["status"]).run().code == Some(0)
        });
    };
    let validate = || cluster.channels(&["validate", "cluster"]).run();
    all_ready();
    validate().succeeds();

    assert_always_ok(&runner, "/readyz", || {
        publish("next");
        wait_for("the upgrade", || {
            runner.stdout().matches("Updated").count() == 6
        });
        all_ready();
    });
    assert_eq!(status_of(&cluster, "cert-manager")["version"], "1.19.5");

    kubelets.crash_loop("cert-manager-webhook");
    let body = runner.wait_for_probe("/readyz", 503, "CrashLoopBackOff");
    assert!(
        body.contains("addon \"cert-manager\"") && body.contains("pod cert-manager-webhook-"),
        "{body}"
    );
    assert_eq!(runner.get("/readyz/addons/flannel").0, 200);
    validate()
        .exits(2)
        .prints("addon \"cert-manager\" is unhealthy")
        .prints("CrashLoopBackOff");

    kubelets.recover();
    runner.wait_for_probe("/readyz", 200, "ok");
    all_ready();
    validate().succeeds();
    runner.terminate().succeeds().never_says("drift");
}
