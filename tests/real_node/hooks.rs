//! Hook Jobs that really run.

use serde_json::{Value, json};
use testkit::{Outcome, merged};

use crate::fixtures::*;

/// Installs a Deployment after a hook that runs the script.
fn install_after(test: &OnNode, script: &str) -> Outcome {
    let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}});
    let job = merged(test.job("migrate", pod(script, json!({}))), hook);
    let [addon] = test.revision(1, &[job, test.app("Deployment", SERVE, json!({}))]);
    test.run("apply", &[addon.with("hooks", true)], &["--yes", "--wait"])
}

#[test]
fn an_install_goes_on_once_its_hook_has_completed() {
    let test = OnNode::new();
    install_after(&test, "sleep 2").succeeds();
    assert!(matches!(&test.pods()[..], [pod] if is_ready(pod)));
    let time = |it: Value| it.as_str().unwrap().to_owned();
    let completed = time(test.at("Job", "migrate", "/status/completionTime"));
    let created = time(test.at("Deployment", "app", "/metadata/creationTimestamp"));
    assert!(completed <= created, "{completed} is after {created}");
    test.status().run().succeeds();
}

#[test]
fn a_hook_that_fails_stops_the_install_and_gives_its_exit_code() {
    let test = OnNode::new();
    install_after(&test, "exit 3")
        .exits(1)
        .says("container main: Error, exit code 3");
    assert!(!test.has("Deployment", "app"));
}
