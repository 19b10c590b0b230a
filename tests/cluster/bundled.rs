//! The bundled channels do what docs/addons.md says.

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
            ("DaemonSet", "kube-flannel", "flannel"),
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
