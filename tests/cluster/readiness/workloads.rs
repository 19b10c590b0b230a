//! Workloads under the real controllers and scheduler.

use std::sync::OnceLock;

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, Fate, Kubelets, wait_for, wait_for_value};

use super::fixtures::*;

/// The control plane that these tests share. A pod's `fate` annotation decides what becomes of it.
pub fn cluster_with_nodes() -> ControlPlane {
    static SHARED: OnceLock<(ControlPlane, Kubelets)> = OnceLock::new();
    let (cluster, _) = SHARED.get_or_init(|| {
        let cluster = ControlPlane::fresh();
        let kubelets = cluster.start_nodes();
        kubelets.decide(
            |pod| match pod["metadata"]["annotations"]["fate"].as_str() {
                Some("start") => Fate::Start,
                Some("no-image") => Fate::ImagePullBackOff,
                _ => Fate::Run,
            },
        );
        (cluster, kubelets)
    });
    cluster.another_admin()
}

fn pods(cluster: &ControlPlane, app: &str) -> Vec<Value> {
    cluster
        .api()
        .list_labelled("Pod", NAMESPACE, &format!("app={app}"))
}

/// Waits for the workload's pod that is held at its start, and decides its fate.
fn decide(cluster: &ControlPlane, app: &str, fate: &str) -> String {
    let is_held = |pod: &Value| pod["metadata"]["annotations"]["fate"] == "start";
    let pod = wait_for_value("a new pod", || pods(cluster, app).into_iter().find(is_held));
    let name = pod["metadata"]["name"].as_str().unwrap();
    cluster.api().patch(
        "Pod",
        NAMESPACE,
        name,
        &json!({"metadata": {"annotations": {"fate": fate}}}),
    );
    name.to_owned()
}

#[test]
fn a_replacement_that_is_starting_is_no_alarm_and_one_that_cannot_start_is() {
    let (cluster, files, name) = (cluster_with_nodes(), ChannelDir::new(), "evicted");
    let api = cluster.api();
    let mut app = deployment(name);
    app["spec"]["minReadySeconds"] = json!(1);
    app["spec"]["template"]["metadata"]["annotations"] = json!({"fate": "start"});
    app["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": name});
    let set_pool = |pool: Value| {
        api.patch(
            "Node",
            "",
            "worker-a",
            &json!({"metadata": {"labels": {"pool": pool}}}),
        )
    };
    let scale = |replicas| {
        api.patch(
            "Deployment",
            NAMESPACE,
            name,
            &json!({"spec": {"replicas": replicas}}),
        )
    };
    let runner = start_loop(
        &cluster,
        &files.publish(&[Addon::of(name, &[app])]),
        &[HOURLY],
    );
    let let_start = || {
        let pod = decide(&cluster, name, "run");
        wait_for_health(&runner, name, "Ready");
        pod
    };
    let shows = |expected: &str| wait_for(expected, || verdict(&cluster, name) == expected);

    let mut pod = String::new();
    assert_always_ok(&runner, "/readyz/addons", || {
        shows("Progressing Unschedulable");
        set_pool(json!(name));
        api.delete("Pod", NAMESPACE, &let_start());
        shows("Progressing BelowMinimum");
        let_start();
        scale(0);
        wait_for("the pod to go", || pods(&cluster, name).is_empty());
        shows("Ready");
        scale(1);
        shows("Progressing BelowMinimum");
        pod = let_start();
    });
    assert!(!runner.log().contains("Unhealthy"));

    set_pool(json!(null));
    api.delete("Pod", NAMESPACE, &pod);
    runner.wait_for_probe("/readyz/addons", 503, "didn't match Pod's node affinity");
    set_pool(json!(name));
    runner.wait_for_probe("/readyz/addons", 200, "ok");
    decide(&cluster, name, "no-image");
    runner.wait_for_probe(
        "/readyz/addons",
        503,
        "ImagePullBackOff for image example.com/app:1",
    );
}

#[test]
fn an_upgraded_on_delete_daemon_set_is_ready_with_a_note() {
    let (cluster, files, name) = (cluster_with_nodes(), ChannelDir::new(), "on-delete");
    let mut daemons = workload("DaemonSet", name);
    daemons["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    for (image, expected) in [
        ("example.com/app:1", "Ready"),
        ("example.com/app:2", "Ready AwaitingNodeRoll"),
    ] {
        daemons["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
        let channel = files.publish(&[Addon::of(name, std::slice::from_ref(&daemons))]);
        cluster
            .channels(&["apply", "channel", &channel, "--yes", "--wait"])
            .run()
            .succeeds();
        assert_eq!(verdict(&cluster, name), expected);
    }
    cluster
        .channels(&["status", name])
        .run()
        .succeeds()
        .prints("0 of 2 pods updated; the rest await a node roll");
}

#[test]
fn a_job_removed_by_its_ttl_is_not_drift_and_does_not_run_again() {
    let (cluster, files, name) = (cluster_with_nodes(), ChannelDir::new(), "once");
    let mut template = deployment(name)["spec"]["template"].take();
    template["spec"]["restartPolicy"] = json!("Never");
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"ttlSecondsAfterFinished": 0, "template": template},
    });
    let with_setting = |value| {
        Addon::of(
            name,
            &[job.clone(), testkit::config_map(NAMESPACE, name, value)],
        )
    };
    let channel = files.publish(&[with_setting("1")]);
    let runner = start_loop(&cluster, &channel, &[HOURLY, "--drift=correct"]);
    let mark = cluster.mark();
    wait_for("the Job to go", || {
        cluster.api().get("Job", NAMESPACE, name).is_none()
    });
    wait_for_health(&runner, name, "Ready");

    cluster
        .channels(&["diff", "channel", &channel])
        .run()
        .succeeds();
    cluster
        .channels(&["apply", "channel", &channel, "--yes", "--drift=correct"])
        .run()
        .succeeds();
    install(&cluster, &files, with_setting("2"));
    cluster
        .channels(&["status", name])
        .run()
        .succeeds()
        .never_says("drift");
    runner
        .terminate()
        .never_says("drift")
        .never_says("Unhealthy");
    assert!(
        cluster
            .writes(mark)
            .iter()
            .all(|write| write.resource != "jobs")
    );
}
