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
