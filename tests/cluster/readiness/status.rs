//! `status` against a cluster, with each object's status written by hand.

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, config_map, unique, wait_for};

use super::fixtures::*;

#[test]
fn status_gives_the_version_the_verdict_and_the_cause_in_every_format() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let addon = Addon::of(
        &name,
        &[deployment(&name), config_map(NAMESPACE, &name, "1")],
    )
    .with("version", "1.2.3");
    install(&cluster, &files, addon.clone());
    drop(files);
    let status = |format: &str| cluster.channels(&["status", &name, "-o", format]).run();
    set_available(&cluster, &name, false);
    let mark = cluster.mark();

    let report = status("json").exits(2).json();
    let row = &report["addons"][0];
    assert_eq!(report["ready"], false);
    assert_eq!(
        [&row["name"], &row["namespace"], &row["health"]],
        [&name, "kube-system", "Unhealthy"]
    );
    let object = |kind, rule, health, reason, message| json!({"kind": kind, "rule": rule, "namespace": NAMESPACE, "name": name, "health": health, "reason": reason, "message": message});
    assert_eq!(
        row["objects"],
        json!([
            object("ConfigMap", "existence", "Ready", "", ""),
            object(
                "Deployment",
                "built-in kind",
                "Unhealthy",
                "Unavailable",
                "0 of 1 pods available"
            )
        ])
    );
    assert_eq!(
        status("table").exits(2).stdout,
        format!(
            "NAME        VERSION  HEALTH     READY  NOTES\n\
             {name}  1.2.3    Unhealthy  1/2    -\n\n\
             {name}:\n  Deployment default/{name}: Unavailable: 0 of 1 pods available\n"
        )
    );
    status("wide")
        .exits(2)
        .prints(&addon.hash())
        .prints("channel.yaml");
    status("yaml").exits(2).prints("ready: false\n");
    let path = r#"jsonpath={.addons[0].objects[?(@.health=="Unhealthy")].kind}"#;
    assert_eq!(status(path).exits(2).stdout, "Deployment");
    status("xml").exits(1);

    set_available(&cluster, &name, true);
    assert_eq!(status("json").succeeds().json()["ready"], true);
    assert_eq!(cluster.writes(mark), []);
    cluster
        .channels(&["status", "unknown"])
        .run()
        .exits(1)
        .logs("no addon named \"unknown\"");
    let denied = cluster
        .without_rights()
        .channels(&["status", "-o", "json"])
        .run();
    assert_eq!(denied.exits(1).logs("forbidden").stdout, "");
}

#[test]
fn the_other_commands_that_report_take_every_format_too() {
    let (cluster, files, name) = (ControlPlane::fresh(), ChannelDir::new(), unique("shown"));
    let addon = |value| Addon::of(&name, &[config_map(NAMESPACE, &name, value)]);
    install(&cluster, &files, addon("1"));
    let channel = files.publish(&[addon("2")]);
    for (command, code) in [
        (&["get", "addons"][..], 0),
        (&["apply", "channel", &channel], 0),
        (&["diff", "channel", &channel], 1),
        (&["delete", "addon", &name], 0),
    ] {
        let run = |format| {
            cluster
                .channels(command)
                .args(["-o", format])
                .run()
                .exits(code)
        };
        assert!(run("json").prints(&name).json().is_object());
        run("yaml").prints(&format!("name: {name}\n"));
        run("wide").prints(&name);
        run("jsonpath={.addons[*].name}")
            .prints(&name)
            .never_says("{");
    }
}

#[test]
fn watch_prints_again_at_each_change() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    install(&cluster, &files, Addon::of(&name, &[deployment(&name)]));
    let watching = cluster
        .channels(&["status", &name, "--watch", "-o", "json"])
        .spawn();
    wait_for("the first report", || {
        watching.stdout().contains("NoStatus")
    });
    set_available(&cluster, &name, false);
    wait_for("the second", || watching.stdout().contains("Unavailable"));
    set_available(&cluster, &name, true);
    wait_for("the third", || {
        watching.stdout().contains("\"ready\": true")
    });
    let stdout = watching.terminate().succeeds().stdout;
    let reports = serde_json::Deserializer::from_str(&stdout).into_iter::<Value>();
    let seen: Vec<Value> = reports
        .map(|report| report.unwrap()["addons"][0]["health"].take())
        .collect();
    assert_eq!(seen, ["Progressing", "Unhealthy", "Ready"]);
}

#[test]
fn a_workload_with_no_status_or_an_old_one_is_progressing() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let mut app = deployment(&name);
    install(
        &cluster,
        &files,
        Addon::of(&name, std::slice::from_ref(&app)),
    );
    assert_eq!(verdict(&cluster, &name), "Progressing NoStatus");
    set_available(&cluster, &name, true);
    assert_eq!(verdict(&cluster, &name), "Ready");

    app["spec"]["minReadySeconds"] = json!(1);
    install(&cluster, &files, Addon::of(&name, &[app]));
    assert_eq!(verdict(&cluster, &name), "Progressing StaleStatus");
    let listed = cluster.kubectl(&["get", "deployments", "-o", "json", "--field-selector"]);
    let listed = listed
        .args([format!("metadata.name={name}")])
        .run()
        .succeeds()
        .stdout;
    testkit::channels(&["status", "-f", "-", "-o", "wide"])
        .stdin(listed)
        .run()
        .exits(2)
        .prints("StaleStatus");
}

#[test]
fn a_malformed_status_is_no_error_and_no_alarm() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("odd"));
    let widgets = Widgets::define(&cluster, false);
    let statuses = [
        json!(null),
        json!("up"),
        json!({"conditions": {"Ready": "False"}}),
        json!({"conditions": ["Ready", 7, null, ["False"]]}),
        json!({"observedGeneration": "5f7c9d8b6"}),
    ];
    let odd = statuses.into_iter().enumerate().map(|(index, status)| {
        let mut object = widgets.object(&format!("odd-{index}"));
        object["status"] = status;
        object
    });
    install(&cluster, &files, Addon::of(&name, &odd.collect::<Vec<_>>()));
    assert_eq!(
        cluster
            .channels(&["status", &name])
            .run()
            .succeeds()
            .prints("5/5")
            .stderr,
        ""
    );
}

#[test]
fn a_custom_resource_with_no_status_waits_only_if_its_crd_declares_conditions() {
    let cluster = ControlPlane::shared();
    for (declares, expected) in [(false, "Ready"), (true, "Progressing NoStatus")] {
        let (widgets, name) = (Widgets::define(&cluster, declares), unique("blank"));
        install(
            &cluster,
            &ChannelDir::new(),
            Addon::of(&name, &[widgets.object(&name)]),
        );
        assert_eq!(verdict(&cluster, &name), expected);
        widgets.set_status(
            &cluster,
            &name,
            json!({"conditions": [{"type": "Ready", "status": "True"}]}),
        );
        assert_eq!(verdict(&cluster, &name), "Ready");
    }
}

#[test]
fn a_load_balancer_waits_for_its_address_and_then_shows_it() {
    let (cluster, files, name) = (
        ControlPlane::shared(),
        ChannelDir::new(),
        unique("balanced"),
    );
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]},
    });
    install(&cluster, &files, Addon::of(&name, &[service]));
    assert_eq!(verdict(&cluster, &name), "Progressing AwaitingAddress");
    let ingress = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7", "ipMode": "Proxy"}]}});
    cluster
        .api()
        .patch_status("Service", NAMESPACE, &name, &ingress);
    cluster
        .channels(&["status", &name])
        .run()
        .succeeds()
        // Kubernetes 1.29 drops `ipMode`.
        .prints(match testkit::other_kubernetes() {
            Some(_) => "192.0.2.7",
            None => "192.0.2.7 (ipMode Proxy)",
        });
}
