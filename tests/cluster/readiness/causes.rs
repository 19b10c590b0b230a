//! Readiness is never stale, and whatever is not Ready, pending or failed has a cause.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Action, Addon, ChannelDir, ControlPlane, Reply, Scenario, merged, unique, wait_for};

use super::fixtures::*;

fn status(scenario: &Scenario, short: &str) -> testkit::Run {
    scenario
        .cluster
        .channels(&["status", &scenario.name(short)])
}

#[test]
fn a_failure_is_seen_although_every_open_connection_has_gone_silent() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("silent"));
    install(&cluster, &files, Addon::of(&name, &[deployment(&name)]));
    set_available(&cluster, &name, true);
    let (relay, kubeconfig) = cluster.relay(Duration::ZERO);
    let channel = files.path().join("channel.yaml").display().to_string();
    let runner = start_loop(
        &cluster,
        &channel,
        &[
            HOURLY,
            "--request-timeout=3s",
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
        ],
    );
    relay.silence_open_connections();
    set_available(&cluster, &name, false);
    runner.wait_for_probe("/readyz/addons", 503, "Unavailable");
}

#[test]
fn what_cannot_be_read_is_neither_ready_nor_an_outage() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("unread"));
    let proxy = cluster.proxy();
    let forbid = |resource: &'static str| {
        proxy.on_request(move |request| {
            if request.path.contains(resource) {
                Action::Reply(Reply::status(403, "injected"))
            } else {
                Action::Pass
            }
        });
    };
    forbid("/pods");
    let channel = files.publish(&[Addon::of(&name, &[deployment(&name)])]);
    let runner = start_loop(
        &cluster,
        &channel,
        &[HOURLY, "--kubeconfig", proxy.kubeconfig().to_str().unwrap()],
    );
    assert_always_ok(&runner, "/readyz/addons", || {
        set_available(&cluster, &name, false);
        wait_for("the cause", || {
            proxy
                .channels(&["status", &name])
                .run()
                .stdout
                .contains("0 of 1 pods available; cannot read the pods")
        });
        set_available(&cluster, &name, true);
        wait_for_health(&runner, &name, "Ready");
        forbid("/deployments");
        proxy.cut_connections();
        wait_for_health(&runner, &name, "Progressing");
        assert_eq!(addon_metric(&runner, "health_unknown", &name, ""), 1.0);
        proxy
            .channels(&["status", &name])
            .run()
            .prints("its health is unknown")
            .prints("injected");
    });
}

#[test]
fn refused_pods_are_the_cause_until_they_are_admitted() {
    let scenario = Scenario::on(super::workloads::cluster_with_nodes());
    let daemons = merged(
        scenario.workload("DaemonSet", "d", "d", json!({})),
        json!({"spec": {"template": {"spec": {"priorityClassName": scenario.ns}}}}),
    );
    scenario.files.publish(&[scenario.addon("a", &[daemons])]);
    let run = scenario.command().args(["--wait"]).spawn();
    let cause = "no PriorityClass with name";
    wait_for("the cause", || run.stdout().contains(cause));
    status(&scenario, "a")
        .run()
        .exits(2)
        .prints("FailedCreate")
        .prints(cause);
    scenario
        .api()
        .apply(&json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": scenario.ns}, "value": 1}));
    run.wait().succeeds();
    let mark = scenario.cluster.mark();
    status(&scenario, "a").run().succeeds();
    assert!(
        scenario
            .cluster
            .requests(mark)
            .iter()
            .all(|request| request.resource != "events")
    );
}

#[test]
fn a_warning_of_the_server_is_shown_once_with_its_objects() {
    let scenario = Scenario::new();
    let selector = json!({"spec": {"template": {"spec": {"nodeSelector": {"beta.kubernetes.io/os": "linux"}}}}});
    let addon = |value: &str| {
        let env = json!({"env": [{"name": "A", "value": value}], "ports": [{"containerPort": 80, "hostPort": 80}]});
        let workload = |name| {
            merged(
                scenario.workload("Deployment", name, name, env.clone()),
                selector.clone(),
            )
        };
        [
            scenario.addon("a", &["d", "e"].map(workload)),
            scenario.addon("b", &[workload("f")]),
        ]
    };
    for value in ["1", "2"] {
        for outcome in [scenario.diff(&addon(value)), scenario.apply(&addon(value))] {
            let lines = Vec::from_iter(
                outcome
                    .stderr
                    .lines()
                    .filter(|line| line.contains("deprecated since")),
            );
            let is_named = |name| lines[0].contains(&format!("Deployment {}/{name}", scenario.ns));
            assert!(
                lines.len() == 1 && ["d", "e", "f"].into_iter().all(is_named),
                "{outcome}"
            );
        }
    }
    // An upgrade has dry runs, and the install beside it has none.
    let [upgraded, _] = addon("3");
    let new = merged(
        scenario.workload("Deployment", "g", "g", json!({})),
        selector.clone(),
    );
    let outcome = scenario
        .apply(&[upgraded, scenario.addon("c", &[new])])
        .succeeds();
    for name in ["d", "e", "g"] {
        let id = format!("Deployment {}/{name}", scenario.ns);
        assert_eq!(outcome.stderr.matches(&id).count(), 1, "{outcome}");
    }
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_is_ready_until_it_has_one() {
    let scenario = Scenario::new();
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": scenario.ns}, "provisioner": "example.com/p", "volumeBindingMode": "WaitForFirstConsumer"});
    let spec = json!({"storageClassName": scenario.ns, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    scenario
        .run(
            "apply",
            &[scenario.addon(
                "a",
                &[
                    class,
                    scenario.object("v1", "PersistentVolumeClaim", "c", json!({"spec": spec})),
                ],
            )],
            &["--yes", "--wait"],
        )
        .succeeds();
    status(&scenario, "a")
        .run()
        .succeeds()
        .prints("WaitForFirstConsumer");
    scenario.edit(
        "scheduler",
        "PersistentVolumeClaim",
        "c",
        json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "n"}}}),
    );
    status(&scenario, "a").run().exits(2);
}

#[test]
fn a_daemon_set_whose_pod_never_gets_ready_stalls_by_the_clock_alone() {
    let scenario = Scenario::new();
    let daemons = scenario.workload("DaemonSet", "d", "d", json!({}));
    scenario
        .apply(&[scenario.addon("a", std::slice::from_ref(&daemons))])
        .succeeds();
    let (api, ns) = (scenario.api(), &scenario.ns);
    api.patch_status(
        "DaemonSet",
        ns,
        "d",
        &json!({"observedGeneration": 1, "desiredNumberScheduled": 1, "updatedNumberScheduled": 1}),
    );
    api.apply(&scenario.object("v1", "ServiceAccount", "default", json!({})));
    api.apply(&scenario.object("v1", "Pod", "p", daemons["spec"]["template"].clone()));
    let runner = scenario.command().args([HOURLY]).serve();
    runner.wait_for_probe("/readyz/addons", 200, "ok");
    let started = format!("{:.0}", jiff::Timestamp::now() - Duration::from_secs(597));
    let container = json!({"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": {"running": {"startedAt": started}}});
    api.patch_status(
        "Pod",
        ns,
        "p",
        &json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": started}], "containerStatuses": [container]}),
    );
    runner.wait_for_log("Stalled: pod p has run for over 10 minutes");
    assert_eq!(runner.get("/readyz/addons").0, 200);
}

#[test]
fn what_waits_or_is_paused_is_shown_with_its_reason() {
    let scenario = Scenario::new();
    let base = scenario.addon(
        "base",
        &[scenario.workload("Deployment", "d", "d", json!({}))],
    );
    let channel = |value| {
        [
            base.clone(),
            scenario
                .addon("a", &[scenario.map("a", value)])
                .with("dependsOn", vec![scenario.name("base")]),
            scenario.addon("b", &[scenario.map("b", value)]),
        ]
    };
    scenario.apply(&channel("1")).succeeds();
    scenario
        .cluster
        .channels(&["pause", "addon", &scenario.name("b")])
        .run()
        .succeeds();
    scenario
        .run(
            "apply",
            &channel("2"),
            &["--yes", "--only", &scenario.name("b")],
        )
        .succeeds()
        .never_says("No update required");
    let runner = scenario.command().args([HOURLY]).serve();
    for (short, reason, why) in [
        ("a", "Dependency", "it waits for base"),
        ("b", "Paused", "it is paused"),
    ] {
        let name = scenario.name(short);
        wait_for("the Event", || {
            events(&scenario.cluster, &name, "Pending")
                .iter()
                .any(|it| it.contains(why))
        });
        status(&scenario, short)
            .run()
            .prints(&format!("is pending: {why}"));
        assert_eq!(
            runner.metric(&format!(
                r#"channels_addon_pending{{addon="{name}",addon_namespace="{}",reason="{reason}"}}"#,
                scenario.ns
            )),
            1.0
        );
    }
    drop(runner);
    scenario.apply(&channel("1")[2..]).succeeds();
    status(&scenario, "a").run().exits(1).logs("no addon named");
    assert_eq!(
        status(&scenario, "b").args(["-ojson"]).run().json()["addons"][0]["pending"],
        Value::Null
    );
}

#[test]
fn an_apply_that_has_failed_is_said_to_have_failed() {
    let scenario = Scenario::new();
    let addon = |objects: &[Value]| [scenario.addon("a", objects)];
    scenario.apply(&addon(&[scenario.map("a", "1")])).succeeds();
    scenario.apply(&addon(&[scenario.invalid("bad")])).exits(1);
    status(&scenario, "a")
        .run()
        .prints("could not be applied")
        .prints("70000");

    // The state cannot say why, when it is the record that fails.
    let (proxy, second) = (scenario.cluster.proxy(), addon(&[scenario.map("a", "2")]));
    proxy.on_request(|request| {
        match request.is_write()
            && String::from_utf8_lossy(&request.body).contains("systemGeneration")
        {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        }
    });
    scenario.files.publish(&second);
    scenario.command_through(&proxy).run().exits(1);
    status(&scenario, "a")
        .run()
        .exits(2)
        .prints("ApplyFailed")
        .never_says("Applying");
    scenario.apply(&second).succeeds();
    status(&scenario, "a").run().succeeds().never_says("failed");
}
