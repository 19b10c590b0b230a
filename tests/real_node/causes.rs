//! What `status` says of containers that really fail.

use serde_json::{Value, json};
use testkit::{RealNode, wait_for};

use crate::fixtures::*;

#[track_caller]
fn shows(script: &str, container: Value, health: &str, cause: &str) {
    let test = OnNode::new();
    let app = test.app("Deployment", script, container);
    test.apply(&test.revision(1, &[app])).succeeds();
    names_the_pod(&test, health, cause);
}

/// Waits until `status` gives the pod's name, and then the cause.
#[track_caller]
fn names_the_pod(test: &OnNode, health: &str, cause: &str) {
    let pod = test.sole_pod("a pod", |_| true);
    let expected = format!("pod {}{cause}", pod["metadata"]["name"].as_str().unwrap());
    // Running `status` over and over would take the processor from the node.
    let watch = test.status().args(["--watch"]).spawn();
    wait_for(&expected, || watch.stdout().contains(&expected));
    wait_for("the same from a single run", || {
        let outcome = test.status().args(["-ojson"]).run();
        let addon = &outcome.json()["addons"][0];
        let message = addon["message"].as_str().unwrap_or_default();
        outcome.code == Some(2) && addon["health"] == health && message.contains(&expected)
    });
}

#[test]
fn a_crash_loop_with_its_exit_code() {
    let cause = ", container main: CrashLoopBackOff after exit code 7;";
    shows("exit 7", probed(), "Unhealthy", cause);
}

#[test]
fn a_missing_image_by_its_name() {
    let container = json!({"image": "images.test/absent:1"});
    let cause = ", container main: ImagePullBackOff for image images.test/absent:1;";
    shows(SERVE, container, "Unhealthy", cause);
}

#[test]
fn a_kill_for_want_of_memory() {
    let container = json!({"resources": {"limits": {"memory": "32Mi"}}});
    // The pause lets containerd start to watch for the kill, which it would otherwise miss.
    let script = "sleep 2; exec busybox dd if=/dev/zero of=/dev/null bs=64M";
    let cause = ", container main: CrashLoopBackOff after exit code 137 (OOMKilled);";
    shows(script, container, "Unhealthy", cause);
}

#[test]
fn a_readiness_probe_that_never_passes() {
    let cause = " is starting (container main has not passed its readiness probe);";
    shows(SERVE, probed(), "Progressing", cause);
}

#[test]
fn a_readiness_probe_that_stops_passing() {
    let test = OnNode::new();
    let port = SHARED.server.address().port();
    let file = SHARED.files.write(&test.ns, "up");
    let host = RealNode::address_of(port).ip().to_string();
    let request = json!({"host": host, "port": port, "path": format!("/{}", test.ns)});
    let probe = json!({"httpGet": request, "periodSeconds": 1, "timeoutSeconds": 10});
    test.install(&[test.app("Deployment", SERVE, json!({"readinessProbe": probe}))]);
    std::fs::remove_file(file).unwrap();
    names_the_pod(&test, "Unhealthy", " is not ready (container main);");
}
