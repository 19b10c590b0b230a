//! An upgrade is finished only when it has stayed Ready.

use testkit::{Running, WORKER_NODES, wait_for};

use super::*;

fn daemon(scenario: &Scenario, number: u8, more: &[Value]) -> Addon {
    let daemon = running(scenario, "DaemonSet", &format!("app:{number}"), json!({}));
    maps(scenario, number, &[&[daemon], more].concat())
}

/// Starts the upgrade to revision 2, and returns once that is Ready.
fn upgrading(scenario: &Scenario, more: &[Value], after: &str, min_ready: &str) -> Running {
    let rollback = json!({"after": after, "minReady": min_ready});
    scenario
        .files
        .publish(&[daemon(scenario, 2, more).with("rollback", rollback)]);
    let run = scenario.command().spawn();
    wait_for("the clock to start", || {
        run.stdout().contains("has to stay so")
    });
    run
}

fn restart(scenario: &Scenario, kubelets: &Kubelets, image: &str) -> String {
    let pod = pods_with(scenario, image).remove(0);
    let name = pod["metadata"]["name"].as_str().unwrap();
    kubelets.restart(&scenario.ns, name);
    name.to_owned()
}

#[test]
fn a_container_that_keeps_restarting_is_rolled_back_though_it_is_always_ready() {
    let (scenario, kubelets) = with_nodes();
    install(&scenario, daemon(&scenario, 1, &[]));
    let mut run = upgrading(&scenario, &[], "8s", "1h");
    scenario
        .cluster
        .channels(&["status"])
        .run()
        .prints("it has to stay Ready until");
    assert_eq!(statuses(&scenario), "1 Ready, 2* never seen Ready");
    assert!(scenario.has("ConfigMap", "only1"));

    let pod = pods_with(&scenario, "app:2").remove(0);
    let name = pod["metadata"]["name"].as_str().unwrap();
    let path = format!("{}/status", scenario.api().path_of(&pod));
    let mut status = pod["status"].clone();
    restart(&scenario, &kubelets, "app:2");
    status["containerStatuses"] = scenario.at("Pod", name, "/status/containerStatuses");
    let mut count = 1;
    wait_for("the rollback", || {
        count += 1;
        status["containerStatuses"][0]["restartCount"] = json!(count);
        let patch = json!({"status": {"containerStatuses": status["containerStatuses"]}});
        scenario.api().send(
            "PATCH".parse().unwrap(),
            &path,
            Some(("application/merge-patch+json", &patch)),
        );
        !run.is_running()
    });
    run.wait().exits(1).prints("is Ready again, at revision 1");
    assert_eq!(statuses(&scenario), "1* Ready, 2 rolled back");
    let cause = format!("pod {name}, container main: restarted after exit code 1");
    assert!(
        cause_of(&scenario, 2).contains(&cause),
        "{}",
        cause_of(&scenario, 2)
    );

    // The cause outlasts the pod and the hold, and a gate on `status` is closed until then.
    scenario
        .cluster
        .channels(&["status"])
        .run()
        .exits(2)
        .prints("held");
    command(&scenario, "retry", &[]).run().succeeds();
    scenario.cluster.channels(&["status"]).run().succeeds();
    install(&scenario, daemon(&scenario, 2, &[]));
    assert_eq!(statuses(&scenario), "1 Ready, 2 rolled back, 3* Ready");
    command(&scenario, "history", &[]).run().prints(&cause);
}

#[test]
fn one_restart_starts_the_clock_again_and_a_pod_from_before_does_not() {
    let (scenario, kubelets) = with_nodes();
    let other = [scenario.workload("Deployment", "other", "other", json!({"image": "other:1"}))];
    install(&scenario, daemon(&scenario, 1, &other));
    let created =
        pods_with(&scenario, "other:1").remove(0)["metadata"]["creationTimestamp"].clone();
    wait_for("the next second", || {
        created != format!("{:.0}", jiff::Timestamp::now())
    });
    let run = upgrading(&scenario, &other, "1h", "1h");
    let steady = || {
        let states = scenario.api().list_labelled(
            "ConfigMap",
            "kube-system",
            "channels.addons.k8s.io/state",
        );
        let stored: Value =
            serde_json::from_str(states[0]["data"]["lifecycle.json"].as_str().unwrap()).unwrap();
        stored["lifecycle"]["protection"]["steady"].clone()
    };
    let first = steady();
    restart(&scenario, &kubelets, "other:1");
    scenario.cluster.channels(&["status"]).run();
    assert_eq!(steady(), first);
    restart(&scenario, &kubelets, "app:2");
    wait_for("the clock to start again", || steady() != first);
    // Four bytes in Base64 stand for one restart.
    assert_eq!(steady()["restarts"].as_str().map(str::len), Some(6));
    assert!(steady()["since"].as_str() > first["since"].as_str());
    run.kill();
}

#[test]
fn a_node_that_joins_or_goes_is_no_failure() {
    let (scenario, kubelets) = with_nodes();
    install(&scenario, daemon(&scenario, 1, &[]));
    let run = upgrading(&scenario, &[], "6s", "8s");
    kubelets.decide(|pod| match pod["spec"]["nodeName"] == "late" {
        true => Fate::Start,
        false => Fate::Run,
    });
    let mut node = scenario.api().get("Node", "", WORKER_NODES[0]).unwrap();
    node["metadata"] = json!({"name": "late", "labels": node["metadata"]["labels"]});
    let body = Some(("application/json", &node));
    assert_eq!(
        scenario
            .api()
            .send("POST".parse().unwrap(), "/api/v1/nodes", body)
            .0,
        201
    );
    let drained = pods_with(&scenario, "app:2").remove(0);
    scenario.api().delete(
        "Pod",
        &scenario.ns,
        drained["metadata"]["name"].as_str().unwrap(),
    );
    run.wait().succeeds().prints("Finished the upgrade");
    assert!(
        pods_with(&scenario, "app:2")
            .iter()
            .any(|it| it["status"]["phase"] == "Pending")
    );
    assert!(!scenario.has("ConfigMap", "only1"));
}

#[test]
fn the_time_is_the_entry_s_or_the_flag_s_or_a_tenth() {
    let scenario = Scenario::new();
    install(&scenario, maps(&scenario, 1, &[]));
    for (rollback, flags, seconds) in [
        (json!(null), &["--rollback-on-failure"][..], 60.0),
        (json!({"after": "5s"}), &["--rollback-on-failure"], 0.5),
        (json!({}), &["--min-ready=7s"], 7.0),
        (json!({"minReady": "0s"}), &["--min-ready=7s"], 0.0),
    ] {
        let addon = maps(&scenario, 2, &[]).with("rollback", rollback);
        let report = scenario
            .run("apply", &[addon], &[flags, &["-ojson"]].concat())
            .succeeds()
            .json();
        assert_eq!(report["addons"][0]["minReadySeconds"], seconds, "{flags:?}");
    }
    let addon = maps(&scenario, 2, &[]).with("rollback", json!({"minReady": "soon"}));
    scenario
        .apply(&[addon])
        .exits(1)
        .logs("`minReady` is \"soon\"");
}
