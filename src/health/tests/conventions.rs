use serde_json::{Value, json};

use crate::health::{Context, Rule, judge};
use crate::k8s::object::ObjectId;

fn verdict(object: &Value, rules: &[Rule]) -> String {
    let health = judge(
        object,
        &Context {
            rules,
            ..Context::default()
        },
    );
    assert!(!health.fails_probe(), "{object}");
    format!(
        "{}, {}",
        health.name(),
        health.rule(&ObjectId::of(object), rules)
    )
}

fn widget(status: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generation": 2}, "status": status})
}

fn with(kind: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": status, "reason": reason}]})
}

#[test]
fn shared_conventions_are_advisory_and_a_channels_rule_overrules_each() {
    const WELL: &str = "Ready, no sign of trouble";
    let failing = |observed| json!({"observedGeneration": observed, "conditions": [{"type": "Ready", "status": "False", "reason": "Failed", "observedGeneration": 2}]});
    let rule = [Rule {
        group: "example.com".into(),
        kind: "Widget".into(),
        ready: Some(".status".into()),
        ..Rule::default()
    }];
    for (status, expected) in [
        (
            with("SpecError", "True", ""),
            "Unhealthy, advisory: condition",
        ),
        (
            with("EtcdHealthy", "False", "NoMembers"),
            "Progressing, advisory: condition",
        ),
        (
            json!({"phase": "UpdateFailed"}),
            "Unhealthy, advisory: phase",
        ),
        (
            json!({"phase": "Waiting for pods"}),
            "Progressing, advisory: in progress",
        ),
        (json!({"phase": "NotFailed"}), WELL),
        (with("NoErrors", "True", ""), WELL),
        (with("ErrorBudgetAvailable", "True", ""), WELL),
        (
            with("PodsHealthy", "False", "CreateFailed"),
            "Unhealthy, advisory: condition",
        ),
        (
            with("PodsHealthy", "False", "Progressing"),
            "Progressing, advisory: condition",
        ),
        (with("BackupReady", "False", "NotConfigured"), WELL),
        (with("Paused", "False", "ResumeFailed"), WELL),
        (with("MemoryPressure", "False", "Error"), WELL),
        (
            with("Reconciling", "True", ""),
            "Progressing, advisory: condition",
        ),
        (with("Progressing", "True", "NewReplicaSetAvailable"), WELL),
        (
            json!({"job": {"state": "FAILED"}}),
            "Unhealthy, advisory: phase of a part",
        ),
        (
            json!({"overallStatus": "Provisioning"}),
            "Progressing, advisory: phase of a part",
        ),
        (
            json!({"phase": "Running", "backup": {"state": "Failed"}}),
            WELL,
        ),
        (
            json!({"lastRun": {"state": "Failed"}, "runs": [{"state": "Failed"}]}),
            WELL,
        ),
        (
            json!({"replicas": 3, "readyReplicas": 2}),
            "Progressing, advisory: replica counts",
        ),
        (json!({"replicas": 3}), WELL),
        (
            json!({"ready": false}),
            "Progressing, advisory: ready field",
        ),
        (json!({"ready": true, "job": {"state": "Failed"}}), WELL),
        (
            json!({"conditions": []}),
            "Progressing, advisory: no status",
        ),
        (
            json!({"ancestors": [{"conditions": [{"type": "Accepted", "status": "True", "observedGeneration": 1}]}]}),
            "Progressing, observed generation",
        ),
        (failing(-1), "Unhealthy, advisory: condition"),
        (failing(1), "Unhealthy, advisory: condition"),
    ] {
        let object = widget(status);
        assert_eq!(verdict(&object, &[]), expected, "{object}");
        assert_eq!(verdict(&object, &rule), "Ready, channel rule", "{object}");
    }
}

#[test]
fn a_stateful_set_waits_out_its_min_ready_seconds() {
    for (available, expected) in [(0, "Progressing"), (1, "Ready")] {
        let status = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": available});
        let object = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"minReadySeconds": 30}, "status": status});
        assert_eq!(verdict(&object, &[]), format!("{expected}, built-in kind"));
    }
}
