//! Automatic rollbacks, which must end with the old revision's pods Ready.

use serde_json::{Value, json};
use testkit::{merged, wait_for};

use crate::fixtures::*;

/// Upgrades, and has the upgrade rolled back only after its pod has shown the fault. A slow node
/// may take longer than any deadline to get that far, so no runner is there meanwhile.
#[track_caller]
fn upgrade_until(test: &OnNode, objects: &[Value], has_fault: impl Fn(&Value) -> bool) {
    test.files.publish(&test.revision(2, objects));
    let apply = test.command().args(["--rollback-on-failure=15s"]);
    let first = apply.clone().spawn();
    wait_for("the upgrade", || first.stdout().contains("Waiting for"));
    first.kill();
    test.sole_pod("the new pod to show its fault", has_fault);
    apply.run().exits(1).logs("rolled back automatically");
}

fn has_crashed(pod: &Value) -> bool {
    let container = container(pod);
    ["state", "lastState"]
        .iter()
        .any(|run| container[run]["terminated"]["exitCode"] == 7)
}

fn history(test: &OnNode) -> Value {
    let arguments = ["history", "addon", &test.name("a"), "-ojson"];
    test.cluster.channels(&arguments).run().succeeds().json()["revisions"].take()
}

/// Waits until the one pod is Ready and runs the first revision's script.
#[track_caller]
fn is_back(test: &OnNode, old_script: &str) {
    let revisions = history(test);
    assert_eq!(revisions[0]["current"], true, "{revisions}");
    assert_eq!(revisions[1]["status"], "rolled back", "{revisions}");
    test.sole_pod("the old revision's pod to be Ready", |pod| {
        script(pod) == old_script && is_ready(pod)
    });
}

/// The workload stops its old pod before it starts a new one, so the rollback has to make one.
#[track_caller]
fn replaces_a_crashing_pod(kind: &str, rest: Value) {
    let test = OnNode::new();
    let app = |script| merged(test.app(kind, script, probed()), rest.clone());
    test.install(&[app(LISTEN)]);
    upgrade_until(&test, &[app("exit 7")], has_crashed);
    is_back(&test, LISTEN);
}

fn recreating() -> Value {
    json!({"spec": {"strategy": {"type": "Recreate"}}})
}

#[test]
fn a_deployment_that_crashes_goes_back() {
    replaces_a_crashing_pod("Deployment", recreating());
}

#[test]
fn a_daemon_set_that_crashes_goes_back() {
    replaces_a_crashing_pod("DaemonSet", json!({}));
}

#[test]
fn a_container_that_is_ready_for_seconds_at_a_time_goes_back_and_the_history_says_why() {
    let test = OnNode::new();
    let app = |script| merged(test.app("Deployment", script, json!({})), recreating());
    test.install(&[app(SERVE)]);
    let second = test.revision(2, &[app("sleep 4; exit 7")]);
    // A busy node takes half a minute to replace a pod, and ten seconds to report an exit.
    let flags = ["--yes", "--rollback-on-failure=100s", "--min-ready=30s"];
    let pod = std::thread::scope(|scope| {
        let pod = scope.spawn(|| test.sole_pod("the new pod", |pod| script(pod) != SERVE));
        test.run("apply", &second, &flags)
            .exits(1)
            .logs("rolled back automatically");
        pod.join().unwrap()
    });
    is_back(&test, SERVE);
    let cause = history(&test)[1]["cause"].to_string();
    let name = pod["metadata"]["name"].as_str().unwrap();
    for part in [name, "container main", "exit code 7"] {
        assert!(cause.contains(part), "no {part:?} in the cause {cause}");
    }
}

#[test]
fn a_stateful_set_whose_new_pod_is_never_ready_goes_back() {
    let test = OnNode::new();
    let app = |script| test.app("StatefulSet", script, probed());
    test.install(&[app(LISTEN)]);
    upgrade_until(&test, &[app(SERVE)], |pod| {
        script(pod) == SERVE && container(pod)["started"] == true
    });
    is_back(&test, LISTEN);
}

#[test]
fn a_secret_that_the_bad_revision_changed_goes_back_with_it() {
    let test = OnNode::new();
    let check = format!(r#"[ "$PASSWORD" = right ] || exit 7; {LISTEN}"#);
    let objects = |password: &str, script: &str| {
        let content = json!({"stringData": {"PASSWORD": password}});
        let env = json!({"envFrom": [{"secretRef": {"name": "login"}}]});
        let app = test.app("Deployment", script, merged(probed(), env));
        [
            test.object("v1", "Secret", "login", content),
            merged(app, recreating()),
        ]
    };
    test.install(&objects("right", &check));
    let before = test.at("Secret", "login", "/data");
    let second = objects("wrong", &format!("{check} # The second."));
    upgrade_until(&test, &second, has_crashed);
    assert_eq!(test.at("Secret", "login", "/data"), before);
    is_back(&test, &check);
}
