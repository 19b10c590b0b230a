//! With kubectl alone, the bundled manifests are accepted and become Ready on the simulated nodes.

use testkit::{ControlPlane, wait_for};

const ADDONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../addons");

#[test]
fn bundled_workloads_roll_out_crash_and_recover() {
    let cluster = ControlPlane::fresh();
    let kubelets = cluster.start_nodes();
    let api = cluster.api();
    let rolled_out = |namespace, workload| {
        let status = ["rollout", "status", "-n", namespace, workload];
        cluster.kubectl(&status).run().succeeds();
    };

    for version in [0, 1] {
        let mut apply = cluster.kubectl(&["apply", "--server-side", "--warnings-as-errors"]);
        for addon in std::fs::read_dir(ADDONS).unwrap() {
            let files = addon.unwrap().path().read_dir().unwrap();
            let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
            files.sort();
            apply = apply.args(["-f"]).args([&files[version]]);
        }
        apply.run().succeeds();
        rolled_out("cert-manager", "deployment");
        rolled_out("kube-flannel", "daemonset");
        rolled_out("kube-system", "daemonset");
    }
    assert_eq!(api.list("Pod", "kube-flannel").len(), 3);

    let webhook_is_available = || {
        let webhook = api.get("Deployment", "cert-manager", "cert-manager-webhook");
        webhook.unwrap()["status"]["availableReplicas"] == 1
    };
    kubelets.crash_loop("cert-manager-webhook");
    wait_for("the webhook to fail", || !webhook_is_available());
    kubelets.recover();
    wait_for("the webhook to recover", webhook_is_available);
    assert_eq!(api.list("Lease", "kube-node-lease").len(), 3);
}
