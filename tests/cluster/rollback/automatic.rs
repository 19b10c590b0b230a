//! `--rollback-on-failure` and `rollback` on an entry.

use serde_json::json;
use testkit::{Action, ControlPlane, Reply, Scenario, wait_for};

use super::*;

const SOON: [&str; 2] = ["--yes", "--rollback-on-failure=1s"];

fn ready(scenario: Scenario) -> Scenario {
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    scenario
}

fn with_a_node() -> Scenario {
    let scenario = ready(Scenario::on(ControlPlane::fresh()));
    scenario
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}));
    scenario
}

fn is_marked(scenario: &Scenario) -> bool {
    scenario.api().get("Node", "", "n").unwrap()["metadata"]["annotations"]["kops.k8s.io/needs-update"].is_string()
}

#[test]
fn an_upgrade_that_is_not_ready_in_time_goes_back_once_and_fails_every_pass() {
    let scenario = with_a_node();
    let second = [app(&scenario, 2).with("needsRollingUpdate", "all")];
    let uid = scenario.at("ConfigMap", "only1", "/metadata/uid");
    scenario
        .run("diff", &second, &SOON[1..])
        .exits(1)
        .prints("rolled back unless it is Ready within 1s");
    let cause = "rolled back automatically (not Ready after 1s: Deployment";
    scenario
        .run("apply", &second, &SOON)
        .exits(1)
        .prints("Rolled back")
        .logs(cause);
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
    assert_eq!(scenario.at("ConfigMap", "only1", "/metadata/uid"), uid);
    assert!(!is_marked(&scenario));
    assert_eq!(statuses(&scenario), "1* Ready, 2 rolled back");

    let mark = scenario.cluster.mark();
    scenario.apply(&second).exits(1).logs(cause);
    scenario.diff(&second).succeeds();
    assert_eq!(scenario.cluster.writes(mark), []);
    let runner = scenario.command().args(["--interval=100ms"]).serve();
    runner.wait_for_probe("/readyz", 503, cause);
    command(&scenario, "pause", &[]).run().succeeds();
    runner.wait_for_probe("/readyz", 200, "ok");
    command(&scenario, "resume", &[]).run().succeeds();
    runner.wait_for_probe("/readyz", 503, cause);
    scenario.files.publish(&[app(&scenario, 3)]);
    runner.wait_for_probe("/readyz", 200, "ok");
}

#[test]
fn the_prune_and_the_marks_wait_for_ready_and_survive_a_restart() {
    let scenario = with_a_node();
    let second = app(&scenario, 2).with("needsRollingUpdate", "all");
    scenario.files.publish(std::slice::from_ref(&second));
    let run = scenario
        .command()
        .args(["--rollback-on-failure", "--min-ready=0s"])
        .spawn();
    wait_for("the wait", || run.stdout().contains("Waiting for"));
    assert!(
        scenario.is_recorded("a", &second)
            && scenario.has("ConfigMap", "only1")
            && !is_marked(&scenario)
    );
    assert_eq!(
        scenario
            .api()
            .get("Lease", "kube-system", "kops-channels")
            .unwrap()["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default(),
        ""
    );
    run.kill();
    scenario
        .cluster
        .channels(&["status"])
        .run()
        .exits(2)
        .prints("goes back to revision 1 unless it is Ready by");

    scenario
        .command()
        .run()
        .succeeds()
        .logs("nothing is pruned until the new revision is Ready");
    let runner = scenario.command().args(["--interval=1h"]).serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    make_ready(&scenario);
    wait_for("the Event", || {
        !events(&scenario, "UpgradeFinished").is_empty()
    });
    assert!(!scenario.has("ConfigMap", "only1") && is_marked(&scenario));
    assert_eq!(scenario.annotations().as_object().unwrap().len(), 1);
    assert_eq!(statuses(&scenario), "1 Ready, 2* Ready");
}

#[test]
fn a_one_off_apply_waits_for_a_good_upgrade() {
    let scenario = ready(Scenario::new());
    scenario
        .files
        .publish(&[app(&scenario, 2).with("rollback", json!({"after": "1h", "minReady": "0s"}))]);
    let run = scenario.command().spawn();
    wait_for("the wait", || run.stdout().contains("Waiting for"));
    make_ready(&scenario);
    run.wait().succeeds().prints("Finished the upgrade of");
    assert_eq!(scenario.live(), "changed=2 only2=2 same=0");
}

#[test]
fn an_upgrade_that_fails_part_way_goes_back_at_once() {
    let scenario = ready(Scenario::new());
    let proxy = scenario.cluster.proxy();
    proxy.on_request(
        |request| match request.is_write() && request.path.ends_with("/only2") {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        },
    );
    let second = app(&scenario, 2);
    scenario.files.publish(std::slice::from_ref(&second));
    scenario
        .command_through(&proxy)
        .args(["--rollback-on-failure", "--min-ready=0s"])
        .run()
        .exits(1)
        .prints("Rolled back")
        .logs("injected");
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
    assert!(scenario.is_recorded("a", &second));
    scenario.command().run().exits(1).logs("injected");
    command(&scenario, "retry", &[]).run().succeeds();
    scenario.command().run().succeeds().prints("Updated");
}

#[test]
fn three_loops_roll_back_once_between_them() {
    let scenario = ready(Scenario::on(ControlPlane::fresh()));
    let runners = [(); 3].map(|()| {
        scenario
            .command()
            .args(["--interval=100ms", SOON[1]])
            .serve()
    });
    let mark = scenario.cluster.mark();
    scenario.files.publish(&[app(&scenario, 2)]);
    for runner in &runners {
        runner.wait_for_probe("/readyz", 503, "rolled back automatically");
    }
    wait_for("the Event", || !events(&scenario, "RolledBack").is_empty());
    let mut writes = scenario.object_writes(mark);
    writes.retain(|write| write.contains("deployments"));
    assert_eq!(
        (writes.len(), events(&scenario, "RolledBack").len()),
        (2, 1)
    );
}

#[test]
fn a_fix_is_applied_at_once_and_falls_back_to_what_was_ready() {
    let scenario = ready(Scenario::new());
    scenario.files.publish(&[app(&scenario, 2)]);
    let run = scenario
        .command()
        .args(["--rollback-on-failure=1h", "--min-ready=0s"])
        .spawn();
    wait_for("the wait", || run.stdout().contains("Waiting for"));
    run.kill();
    scenario
        .run("apply", &[app(&scenario, 3)], &SOON)
        .exits(1)
        .logs("held at revision 1");
    assert_eq!(scenario.value("changed"), "1");
}

#[test]
fn an_upgrade_with_nothing_safe_to_go_back_to_says_that_it_is_not_protected() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    scenario
        .run("apply", &[app(&scenario, 2)], &SOON)
        .succeeds()
        .logs("not protected")
        .logs("is not Ready");
    assert!(!scenario.has("ConfigMap", "only1"));

    // No server changes its version here, so the saved range is changed instead.
    make_ready(&scenario);
    let secret = history_secrets(&scenario).remove(1);
    let key = "channels.addons.k8s.io/revision";
    let entry = secret["metadata"]["annotations"][key]
        .as_str()
        .unwrap()
        .replace(
            r#""kubernetesVersion":"""#,
            r#""kubernetesVersion":"<1.20.0""#,
        );
    scenario.api().patch(
        "Secret",
        "kube-system",
        secret["metadata"]["name"].as_str().unwrap(),
        &json!({"metadata": {"annotations": {key: entry}}}),
    );
    scenario
        .run("apply", &[app(&scenario, 3)], &SOON)
        .succeeds()
        .logs("is not for Kubernetes");
    command(&scenario, "rollback", &[])
        .run()
        .succeeds()
        .logs("is for Kubernetes \"<1.20.0\"");
}

#[test]
fn an_on_delete_daemon_set_marks_its_nodes_and_is_not_seen_ready_before_they_roll() {
    let scenario = with_a_node();
    let daemons = testkit::merged(
        scenario.workload("DaemonSet", "d", "d", json!({})),
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}),
    );
    scenario
        .run(
            "apply",
            &[maps(&scenario, 2, &[daemons]).with("needsRollingUpdate", "all")],
            &SOON,
        )
        .succeeds()
        .logs("not protected")
        .logs("OnDelete");
    assert!(is_marked(&scenario));
    for (updated, expected) in [(0, "2* never seen Ready"), (1, "2* Ready")] {
        let status = json!({"observedGeneration": 1, "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "numberReady": 1, "numberAvailable": 1, "updatedNumberScheduled": updated});
        scenario
            .api()
            .patch_status("DaemonSet", &scenario.ns, "d", &status);
        scenario.command().args(["--wait"]).run().succeeds();
        assert!(statuses(&scenario).ends_with(expected));
    }
}

#[test]
fn only_the_allowlist_or_a_rule_rolls_a_custom_resource_back() {
    let rule = |scenario: &Scenario| json!([{"group": scenario.group(), "kind": "Widget", "ready": "{.status.done}"}]);
    for (status, has_rule, code) in [
        (json!({"phase": "Failed"}), false, 0),
        (
            json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
            false,
            1,
        ),
        (json!({"phase": "Failed"}), true, 1),
    ] {
        let scenario = Scenario::new();
        scenario
            .apply(&[maps(&scenario, 1, &[scenario.crd(&["v1"])])])
            .succeeds();
        let second = maps(
            &scenario,
            2,
            &[
                scenario.crd(&["v1"]),
                scenario.widget("w", json!({"status": status})),
            ],
        );
        let second = if has_rule {
            second.with("health", rule(&scenario))
        } else {
            second
        };
        scenario
            .run("apply", &[second], &SOON)
            .exits(code)
            .logs(["so loose a sign", "rolled back automatically"][code as usize]);
        assert!(scenario.has("ConfigMap", "only1"));
    }
}

#[test]
fn what_cannot_be_read_causes_no_rollback() {
    let scenario = ready(Scenario::new());
    let proxy = scenario.cluster.proxy();
    scenario.files.publish(&[app(&scenario, 2)]);
    let mut is_applied = false;
    proxy.on_request(move |request| {
        let is_deployment = request.path.contains("/deployments");
        is_applied |= is_deployment && request.is_write();
        match is_applied && is_deployment && !request.is_write() {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        }
    });
    scenario
        .command_through(&proxy)
        .args(&SOON[1..])
        .args(["--request-timeout=3s"])
        .run()
        .exits(1)
        .logs("is not rolled back while")
        .logs("neither Ready nor rolled back");
    assert_eq!(scenario.value("changed"), "2");
}

#[test]
fn a_prune_that_the_upgrade_needs_is_not_put_off() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let service = |name| {
        scenario.service(
            name,
            json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}),
        )
    };
    scenario
        .apply(&[maps(&scenario, 1, &[service("old")])])
        .succeeds();
    let second = maps(
        &scenario,
        2,
        &[
            service("new"),
            scenario.workload("Deployment", "app", "app", json!({})),
        ],
    );
    scenario
        .run("apply", &[second], &SOON)
        .exits(1)
        .logs("not Ready after 1s");
    assert!(scenario.has("Service", "old") && !scenario.has("Service", "new"));
}
