//! With kubectl alone, the bundled manifests are accepted and become Ready on the simulated nodes.

use serde_json::{Value, json};
use testkit::{ControlPlane, Fate, wait_for, wait_for_value};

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

#[test]
fn a_container_keeps_its_past_through_restarts_and_changes_of_fate() {
    let cluster = ControlPlane::fresh();
    let kubelets = cluster.start_nodes();
    let api = cluster.api();
    let container_once = |description: &str, holds: fn(&Value) -> bool| {
        wait_for_value(description, || {
            let pod = api.get("Pod", "default", "p")?;
            Some(pod["status"]["containerStatuses"][0].clone()).filter(holds)
        })
    };
    kubelets.decide(|_| Fate::NeverReady);
    let spec = json!({"containers": [{"name": "main", "image": "i"}]});
    let metadata = json!({"name": "p", "namespace": "default"});
    api.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let first = container_once("it to run", |it| it["started"] == true);
    assert_eq!(first["ready"], false);

    kubelets.recover();
    kubelets.restart("default", "p");
    let second = container_once("a restart", |it| it["restartCount"] == 1);
    let ended = &second["lastState"]["terminated"];
    assert_eq!(second["ready"], true);
    assert_eq!(ended["exitCode"], 1);
    assert_eq!(ended["startedAt"], first["state"]["running"]["startedAt"]);
    assert_eq!(ended["finishedAt"], second["state"]["running"]["startedAt"]);

    kubelets.crash_loop("p");
    container_once("a crash loop", |it| it["ready"] == false);
    kubelets.recover();
    let recovered = container_once("a recovery", |it| it["ready"] == true);
    assert_eq!(recovered["restartCount"], 5);

    api.delete("Pod", "default", "p");
    wait_for("the pod to go", || api.get("Pod", "default", "p").is_none());
}
