//! `status -f`, which needs no cluster.

use serde_json::{Value, json};
use testkit::{Outcome, Scratch, channels, config_map};

fn judge(input: impl Into<Vec<u8>>, format: &str) -> Outcome {
    channels(&["status", "-f", "-", "-o", format])
        .stdin(input)
        .run()
}

fn crashing() -> Value {
    let metadata = |name| json!({"namespace": "apps", "name": name, "labels": {"app": "web"}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("web"),
            "spec": {"selector": {"matchLabels": {"app": "web"}}}, "status": {"replicas": 1, "updatedReplicas": 1}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata("web-1"), "status": {"phase": "Pending",
            "initContainerStatuses": [{"name": "setup", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}},
    ]})
}

#[test]
fn pods_in_the_input_explain_their_workload_in_every_format() {
    let judge = |format| judge(crashing().to_string(), format).exits(2);
    let report = judge("json").json();
    assert_eq!(report["ready"], false);
    assert_eq!(
        report["objects"][0],
        json!({"kind": "Deployment", "namespace": "apps", "name": "web", "health": "Unhealthy", "reason": "CrashLoopBackOff", "rule": "built-in kind",
            "message": "pod web-1, init container setup: CrashLoopBackOff; 0 of 1 pods available"})
    );
    judge("table").prints("0 of 2 objects Ready");
    judge("wide").prints("REASON");
    judge("yaml").prints("ready: false");
    assert_eq!(judge("jsonpath={.objects[*].name}").stdout, "web web-1");
}

#[test]
fn a_file_of_ready_objects_exits_0() {
    let files = Scratch::create();
    let path = files.write(
        "objects.yaml",
        format!("---\n{}\n---\n", config_map("apps", "a", "1")),
    );
    channels(&["status", "-f"])
        .args([path])
        .run()
        .succeeds()
        .prints("1 of 1 object Ready");
}

#[test]
fn input_that_is_not_objects_is_an_error_and_never_ready() {
    for (input, complaint) in [
        ("", "standard input is empty"),
        (
            "error: You must be logged in to the server\n",
            "not a Kubernetes object",
        ),
        (
            r#"{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403}"#,
            "not a Kubernetes object",
        ),
        ("[1]", "not a Kubernetes object"),
        ("{\"kind\": ", "standard input:"),
    ] {
        assert_eq!(judge(input, "json").exits(1).logs(complaint).stdout, "");
    }
    channels(&["status", "-f", "/no/such/file"])
        .run()
        .exits(1)
        .logs("/no/such/file");
}
