//! The bundled channels do what docs/addons.md says.

use serde_json::json;
use testkit::{Action, ControlPlane, Reply};

#[test]
fn they_upgrade_roll_back_and_choose_by_the_servers_version() {
    let cluster = ControlPlane::fresh();
    let server = cluster.proxy();
    let apply = |channel: &str| {
        let channel = format!("{}/channels/{channel}.yaml", env!("CARGO_MANIFEST_DIR"));
        let run = server.channels(&["apply", "channel", &channel, "--yes"]);
        run.run().succeeds();
        [
            ("DaemonSet", "kube-flannel", "kube-flannel-ds"),
            ("DaemonSet", "kube-system", "aws-cloud-controller-manager"),
            ("Deployment", "cert-manager", "cert-manager"),
        ]
        .map(|(kind, namespace, name)| {
            let workload = cluster.api().get(kind, namespace, name).unwrap();
            let image = workload["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
            image.unwrap().split_once(":v").unwrap().1.to_owned()
        })
    };

    server.on_request(|request| match request.path.as_str() {
        "/version" => Action::Reply(Reply::new(200, r#"{"gitVersion": "v1.33.5"}"#)),
        _ => Action::Pass,
    });
    let stable = apply("stable");
    assert_eq!(stable, ["0.27.4", "1.33.0", "1.18.2"]);
    assert_eq!(apply("next"), ["0.28.9", "1.33.0", "1.19.5"]);
    server.heal();
    assert_eq!(apply("next"), ["0.28.9", "1.34.0", "1.19.5"]);
    assert_eq!(apply("stable"), stable);
}

#[test]
fn the_overrides_on_their_page_take_effect_on_an_installed_cluster() {
    let (cluster, files) = (ControlPlane::fresh(), testkit::Scratch::create());
    let overrides = files.write(
        "overrides.yaml",
        testkit::blocks(include_str!("../../docs/addons.md"), "yaml")
            .next()
            .unwrap(),
    );
    let apply = || {
        cluster.channels(&[
            "apply",
            "channel",
            concat!(env!("CARGO_MANIFEST_DIR"), "/channels/stable.yaml"),
            "--yes",
        ])
    };
    apply().run().succeeds();
    apply().args([overrides]).run().succeeds();
    let shown = |kind, namespace, name| {
        cluster
            .api()
            .get(kind, namespace, name)
            .unwrap()
            .to_string()
    };
    assert!(shown("ConfigMap", "kube-flannel", "kube-flannel-cfg").contains("10.32.0.0/12"));
    assert!(
        shown("DaemonSet", "kube-system", "aws-cloud-controller-manager")
            .contains("--cluster-name=")
    );
}

#[test]
fn they_replace_flannels_release_and_leave_a_namespaces_policy_alone() {
    const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    let (cluster, files) = (ControlPlane::fresh(), testkit::Scratch::create());
    let labels = json!({"app": "flannel", "k8s-app": "flannel"});
    let existing = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-flannel"}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cert-manager", "labels": {ENFORCE: "baseline"}}},
        {
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": {"name": "kube-flannel-ds", "namespace": "kube-flannel"},
            "spec": {"selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "kube-flannel", "image": "flannel"}]},
            }},
        },
    ]});
    let existing = files.write("existing.json", existing.to_string());
    cluster
        .kubectl(&["create", "-f", existing.to_str().unwrap()])
        .run()
        .succeeds();
    let channel = concat!(env!("CARGO_MANIFEST_DIR"), "/channels/stable.yaml");
    cluster
        .channels(&["apply", "channel", channel, "--yes"])
        .run()
        .succeeds();
    let flannel = cluster
        .api()
        .get("DaemonSet", "kube-flannel", "kube-flannel-ds")
        .unwrap();
    assert_eq!(
        flannel["spec"]["selector"]["matchLabels"],
        json!({"app": "flannel"})
    );
    let namespace = cluster.api().get("Namespace", "", "cert-manager").unwrap();
    assert_eq!(namespace["metadata"]["labels"][ENFORCE], "baseline");
}
