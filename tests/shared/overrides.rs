//! Overrides on the channel that kOps generates.

use serde_json::json;
use testkit::{ControlPlane, Run, Scratch};

const OVERRIDES: &str = "kind: Addons
metadata: {name: production}
spec:
  images:
  - {from: registry.k8s.io, to: mirror.example.com/k8s}
  overrides:
  - addon: coredns.addons.k8s.io
    patches:
    - target: {kind: Deployment, name: coredns}
      patch:
        spec: {template: {spec: {containers: [{name: coredns, resources: {limits: {memory: 340Mi}}}]}}}
    - target: {kind: PodDisruptionBudget}
      exclude: true
    ignore:
    - target: {kind: ConfigMap, name: coredns}
      fields: [.data.Corefile]
    recreate: true
";

#[test]
fn they_last_through_an_upgrade_and_a_rollback_of_many_addons() {
    let (cluster, files) = (ControlPlane::fresh(), Scratch::create());
    let data = format!(
        "{}/../shared/data/kops-channels/many-addons/.",
        env!("CARGO_MANIFEST_DIR")
    );
    Run::of("/bin/cp", &["-r", "--no-preserve=mode", &data])
        .args([files.path()])
        .run()
        .succeeds();
    files.write("overrides.yaml", OVERRIDES);
    let run = |arguments: &[&str]| {
        cluster
            .channels(arguments)
            .in_directory(files.path())
            .run()
            .succeeds()
    };
    let apply = || {
        run(&[
            "apply",
            "channel",
            "bootstrap-channel.yaml",
            "overrides.yaml",
            "--yes",
        ])
    };
    let api = cluster.api();
    let check = |is_upgraded: bool| {
        let container = api.get("Deployment", "kube-system", "coredns").unwrap()["spec"]["template"]["spec"]["containers"][0].take();
        let image = container["image"].as_str().unwrap();
        assert!(
            image.starts_with("mirror.example.com/k8s/coredns/")
                && image.contains(":v9") == is_upgraded,
            "{image}"
        );
        assert_eq!(container["resources"]["limits"]["memory"], "340Mi");
        assert_eq!(
            api.get("ConfigMap", "kube-system", "coredns").unwrap()["data"]["Corefile"],
            "mine"
        );
        assert_eq!(
            api.get("PodDisruptionBudget", "kube-system", "kube-dns"),
            None
        );
    };

    apply();
    assert!(
        !json!([api.list("Deployment", ""), api.list("DaemonSet", "")])
            .to_string()
            .contains("registry.k8s.io")
    );
    api.patch_as(
        "kubectl-edit",
        "ConfigMap",
        "kube-system",
        "coredns",
        &json!({"data": {"Corefile": "mine"}}),
    );
    apply().prints("No update required").never_says("drift");
    check(false);

    let manifest = "coredns.addons.k8s.io/k8s-1.12.yaml";
    files.write(
        manifest,
        files
            .read(manifest)
            .replace("coredns/coredns:v1", "coredns/coredns:v9"),
    );
    run(&["pin", "channel", "bootstrap-channel.yaml"]);
    assert_eq!(apply().stdout.matches("Updated").count(), 1);
    check(true);
    run(&["rollback", "addon", "coredns.addons.k8s.io", "--yes"]);
    apply().prints("held at revision 1");
    check(false);
}
