use super::*;

pub const LOST: &str = "Progressing=True/NewReplicaSetAvailable Available=False";

/// Two replicas are wanted. The counts are of all pods, the updated and the available.
pub fn deployment([all, updated, available]: [u32; 3], text: &str) -> Value {
    let status = json!({"observedGeneration": 2, "conditions": conditions(text),
        "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
    object("apps/v1 Deployment", json!({"replicas": 2}), status)
}

pub fn at_revision(mut deployment: Value, revision: &str) -> Value {
    deployment["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": revision});
    deployment
}

#[test]
fn a_deployment_is_unhealthy_only_outside_a_rollout() {
    #[rustfmt::skip]
    let table = [
        ([0, 0, 0], "Progressing=True/NewReplicaSetCreated Available=False ReplicaFailure=True", "Progressing RollingOut"),
        ([2, 2, 0], "Progressing=True/ReplicaSetUpdated Available=False", "Progressing AwaitingPods"),
        ([3, 2, 2], "Progressing=True/ReplicaSetUpdated Available=True", "Progressing RollingOut"),
        ([2, 2, 2], "Progressing=True/NewReplicaSetAvailable Available=True", "Ready"),
        ([2, 2, 1], "Progressing=True/NewReplicaSetAvailable Available=True", "Progressing AwaitingPods"),
        ([2, 2, 0], "Progressing=True/NewReplicaSetAvailable Available=True", "Progressing BelowMinimum"),
        ([2, 0, 0], LOST, "Progressing RollingOut"),
        ([0, 0, 0], LOST, "Progressing RollingOut"),
        ([2, 2, 0], LOST, "Unhealthy Unavailable"),
        ([2, 2, 1], LOST, "Unhealthy Unavailable"),
        ([0, 0, 0], &format!("{LOST} ReplicaFailure=True"), "Unhealthy ReplicaFailure"),
        ([3, 1, 2], "Progressing=False/ProgressDeadlineExceeded Available=True", "Unhealthy ProgressDeadlineExceeded"),
    ];
    for (counts, text, expected) in table {
        let deployment = deployment(counts, text);
        assert_eq!(verdict(&deployment), expected, "{counts:?} {text}");
        let fails = fails_apply(&deployment, &Context::default()).is_some();
        assert_eq!(
            fails,
            expected.starts_with("Unhealthy"),
            "{counts:?} {text}"
        );
    }
}

#[test]
fn what_may_be_a_scale_up_or_a_rollback_is_left_to_the_pods() {
    for (available, revision, strategy, expected) in [
        (1, "1", "RollingUpdate", "Progressing BelowMinimum"),
        (1, "2", "RollingUpdate", "Unhealthy Unavailable"),
        (0, "1", "RollingUpdate", "Unhealthy Unavailable"),
        (0, "2", "Recreate", "Progressing BelowMinimum"),
        (1, "2", "Recreate", "Progressing BelowMinimum"),
        (0, "1", "Recreate", "Unhealthy Unavailable"),
    ] {
        let mut deployment = at_revision(deployment([2, 2, available], LOST), revision);
        deployment["spec"]["strategy"] = json!({"type": strategy});
        assert_eq!(verdict(&deployment), expected, "{deployment}");
    }
}

#[test]
fn a_workload_without_a_current_status_is_progressing() {
    for kind in ["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"] {
        for (status, expected) in [
            (json!(null), "Progressing NoStatus"),
            (json!({"desiredNumberScheduled": 0}), "Progressing NoStatus"),
            (json!({"observedGeneration": 1}), "Progressing StaleStatus"),
            (json!({"observedGeneration": 2}), "Ready"),
        ] {
            let workload = object(&format!("apps/v1 {kind}"), json!({"replicas": 0}), status);
            assert_eq!(verdict(&workload), expected, "{workload}");
        }
    }
}

#[test]
fn counts_alone_never_make_a_set_unhealthy() {
    for (strategy, updated, available, expected) in [
        ("RollingUpdate", 3, 3, "Ready"),
        ("RollingUpdate", 1, 3, "Progressing RollingOut"),
        ("RollingUpdate", 3, 0, "Progressing AwaitingPods"),
        ("OnDelete", 0, 3, "Ready AwaitingNodeRoll"),
        ("OnDelete", 1, 2, "Progressing AwaitingPods"),
    ] {
        let spec = json!({"replicas": 3, "updateStrategy": {"type": strategy}});
        let daemons = json!({"desiredNumberScheduled": 3,
            "updatedNumberScheduled": updated, "numberAvailable": available});
        let replicas = json!({"updatedReplicas": updated, "readyReplicas": available});
        for (type_name, status) in [
            ("apps/v1 DaemonSet", daemons),
            ("apps/v1 StatefulSet", replicas),
        ] {
            let set = object(type_name, spec.clone(), status);
            assert_eq!(verdict(&set), expected, "{set}");
        }
    }
}

#[test]
fn a_job_may_be_deleted_once_it_has_completed() {
    for (text, expected) in [
        ("Complete=True", "Ready Removed"),
        ("", "Unhealthy Terminating"),
    ] {
        let status = json!({"conditions": conditions(text)});
        let mut job = object("batch/v1 Job", json!({}), status);
        job["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(verdict(&job), expected);
    }
}

#[test]
fn a_partition_holds_pods_back_on_purpose() {
    let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let status = json!({"updatedReplicas": 1, "readyReplicas": 3});
    let set = object("apps/v1 StatefulSet", spec, status);
    assert_eq!(verdict(&set), "Ready");
}
