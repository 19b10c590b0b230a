use super::workloads::{LOST, at_revision, deployment};
use super::*;

fn minute(minute: u32) -> String {
    format!("2026-01-01T00:{minute:02}:00Z")
}

/// A pod that has not been ready since that minute.
fn pod(name: &str, since: u32, container: Value) -> Value {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": minute(since)});
    let status = json!({"phase": "Running", "startTime": minute(0),
        "conditions": [ready], "containerStatuses": [container]});
    let mut pod = object("v1 Pod", json!({}), status);
    pod["metadata"]["name"] = json!(name);
    pod
}

fn waiting(reason: &str) -> Value {
    json!({"name": "c", "image": "app:2", "state": {"waiting": {"reason": reason, "message": "hunter2"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "hunter2"}}})
}

fn running() -> Value {
    json!({"name": "c", "state": {"running": {"startedAt": minute(1)}}})
}

/// Running again, after a run of that many minutes that ended in a crash.
fn restarted(restarts: u32, minutes: u32) -> Value {
    json!({"name": "c", "restartCount": restarts, "state": {"running": {"startedAt": minute(50)}},
        "lastState": {"terminated":
            {"exitCode": 1, "startedAt": minute(0), "finishedAt": minute(minutes)}}})
}

fn unschedulable() -> Value {
    let unplaced = json!({"type": "PodScheduled", "status": "False", "message": "no free ports"});
    let status = json!({"phase": "Pending", "conditions": [unplaced]});
    object("v1 Pod", json!({}), status)
}

fn with(workload: &Value, pods: &[Value]) -> Health {
    let states: Vec<_> = pods.iter().filter_map(pod_state).collect();
    with_pods(judge(workload, &Context::default()), &states)
}

fn rolling() -> Value {
    deployment([2, 2, 0], "Progressing=True Available=False")
}

#[test]
fn only_a_broken_pod_makes_a_rollout_unhealthy() {
    let evicted = json!({"phase": "Failed", "reason": "Evicted"});
    let mut deleted = pod("p", 0, waiting("CrashLoopBackOff"));
    deleted["metadata"]["deletionTimestamp"] = json!(minute(5));
    let waits = "Progressing AwaitingPods";
    let looping = "Unhealthy CrashLoopBackOff";
    let pulling = "Unhealthy ImagePullBackOff";
    let unconfigured = "Progressing CreateContainerConfigError";
    #[rustfmt::skip]
    let table = [
        (pod("p", 0, waiting("ContainerCreating")), waits, "Progressing PodStarting"),
        (pod("p", 0, running()), waits, "Progressing PodStarting"),
        (pod("p", 5, running()), waits, "Unhealthy PodNotReady"),
        (unschedulable(), "Progressing Unschedulable", "Progressing Unschedulable"),
        (pod("p", 0, waiting("CreateContainerConfigError")), unconfigured, unconfigured),
        (pod("p", 0, waiting("CrashLoopBackOff")), looping, looping),
        (pod("p", 0, waiting("ImagePullBackOff")), pulling, pulling),
        (pod("p", 0, restarted(2, 1)), looping, looping),
        (pod("p", 0, restarted(1, 1)), waits, "Progressing PodStarting"),
        (pod("p", 40, restarted(9, 40)), waits, "Unhealthy PodNotReady"),
        (object("v1 Pod", json!({}), evicted), waits, "Unhealthy PodFailed"),
        (object("v1 Pod", json!({}), json!({"phase": "Succeeded"})), waits, "Ready"),
        (deleted, waits, "Unhealthy Terminating"),
    ];
    for (pod, of_workload, of_pod) in table {
        assert_eq!(verdict(&pod), of_pod, "{pod}");
        let health = with(&rolling(), std::slice::from_ref(&pod));
        assert_eq!(summary(&health), of_workload, "{pod}");
        assert!(!health.cause().unwrap().message.contains("hunter2"));
    }
}

#[test]
fn the_most_telling_cause_wins_in_any_order() {
    let mut initializing = pod("z", 0, waiting("PodInitializing"));
    initializing["status"]["initContainerStatuses"] = json!([waiting("ImagePullBackOff")]);
    let mut pods = vec![
        pod("a", 0, running()),
        unschedulable(),
        pod("c", 0, waiting("CrashLoopBackOff")),
        pod("b", 0, waiting("CrashLoopBackOff")),
        initializing,
    ];
    for expected in [
        "pod z, init container c: ImagePullBackOff for image app:2",
        "pod b, container c: CrashLoopBackOff after exit code 1",
        "pod c, container c: CrashLoopBackOff after exit code 1",
        "pod a is unschedulable: no free ports",
        "pod a is starting",
    ] {
        let health = with(&rolling(), &pods);
        let message = &health.cause().unwrap().message;
        assert_eq!(*message, format!("{expected}; 0 of 2 pods available"));
        let reversed: Vec<_> = pods.iter().rev().cloned().collect();
        assert_eq!(with(&rolling(), &reversed), health);
        pods.pop();
    }
}

#[test]
fn the_cause_names_a_lack_of_memory_and_the_probe_that_is_awaited() {
    let killed = |reason| {
        let mut container = waiting("CrashLoopBackOff");
        container["lastState"] = json!({"terminated": {"exitCode": 137, "reason": reason}});
        container
    };
    let started = |started| {
        let mut container = running();
        container["started"] = json!(started);
        container
    };
    #[rustfmt::skip]
    let table = [
        (killed("OOMKilled"), "pod p, container c: CrashLoopBackOff after exit code 137 (OOMKilled)"),
        (killed("Error"), "pod p, container c: CrashLoopBackOff after exit code 137"),
        (started(true), "pod p is starting (container c has not passed its readiness probe)"),
        (started(false), "pod p is starting (container c has not passed its startup probe)"),
        (running(), "pod p is starting"),
        (waiting("ContainerCreating"), "pod p is starting"),
    ];
    for (container, expected) in table {
        let health = judge(&pod("p", 0, container), &Context::default());
        assert_eq!(health.cause().unwrap().message, expected);
    }
}

#[test]
fn pods_tell_a_scale_up_from_an_outage() {
    let short = at_revision(deployment([2, 2, 1], LOST), "1");
    for (since, expected) in [
        (0, "Progressing BelowMinimum"),
        (5, "Unhealthy Unavailable"),
    ] {
        let health = with(&short, &[pod("p", since, running())]);
        assert_eq!(summary(&health), expected);
    }
}

#[test]
fn only_pods_that_are_on_their_way_excuse_a_lost_deployment() {
    let with_status = |status| object("v1 Pod", json!({}), status);
    let starting = || pod("p", 0, waiting("ContainerCreating"));
    let ready = || with_status(json!({"phase": "Running", "conditions": conditions("Ready=True")}));
    let evicted = || with_status(json!({"phase": "Failed", "reason": "Evicted"}));
    let mut leaving = ready();
    leaving["metadata"]["deletionTimestamp"] = json!(minute(5));
    let excused = "Progressing BelowMinimum";
    let lost = "Unhealthy Unavailable";
    #[rustfmt::skip]
    let table = [
        (vec![starting()], excused),
        (vec![with_status(json!({"phase": "Pending"}))], excused),
        (vec![evicted(), starting()], excused),
        (vec![leaving.clone()], excused),
        // Its status lags behind the pods, or `minReadySeconds` has yet to pass.
        (vec![evicted(), ready()], excused),
        (vec![], lost),
        (vec![evicted()], lost),
        (vec![starting(), pod("q", 5, running())], lost),
        (vec![leaving, unschedulable()], "Unhealthy Unschedulable"),
        (vec![ready(), pod("q", 0, waiting("CrashLoopBackOff"))], "Unhealthy CrashLoopBackOff"),
    ];
    for (pods, expected) in table {
        let health = with(&deployment([2, 2, 0], LOST), &pods);
        assert_eq!(summary(&health), expected, "{pods:?}");
    }
    let refused = deployment([1, 1, 0], &format!("{LOST} ReplicaFailure=True"));
    assert!(with(&refused, &[starting()]).fails_probe());
}

#[test]
fn pods_never_spoil_a_ready_verdict() {
    let crashing = pod("p", 0, waiting("CrashLoopBackOff"));
    assert!(with(&deployment([2, 2, 2], ""), &[crashing]).is_ready());
}
