//! What rollbacks and prunes do about pods.

use testkit::{labelled, wait_for};

use super::*;
use crate::lifecycle::interrupt::kill_at;

fn uids(pods: Vec<Value>) -> Vec<Value> {
    pods.iter()
        .map(|it| it["metadata"]["uid"].clone())
        .collect()
}

#[test]
fn a_rollback_deletes_the_stuck_pod_of_a_stateful_set_and_no_other() {
    let (scenario, _kubelets) = with_nodes();
    let set = |number, image| {
        maps(
            &scenario,
            number,
            &[running(
                &scenario,
                "StatefulSet",
                image,
                json!({"replicas": 2}),
            )],
        )
    };
    install(&scenario, set(1, "app:1"));
    let first = scenario.at("Pod", "app-0", "/metadata/uid");
    scenario.apply(&[set(2, "bad:2")]).succeeds();
    wait_for("the crash", || {
        scenario
            .cluster
            .channels(&["status"])
            .run()
            .stdout
            .contains("CrashLoopBackOff")
    });
    let shown = format!("Delete Pod {}/app-1 of", scenario.ns);
    command(&scenario, "rollback", &[])
        .run()
        .succeeds()
        .prints(&shown)
        .never_says("app-0");
    assert_eq!(pods_with(&scenario, "bad:2").len(), 1);
    command(&scenario, "rollback", &["--yes", "--wait"])
        .run()
        .succeeds()
        .prints(&shown);
    assert_eq!(pods_with(&scenario, "app:1").len(), 2);
    assert_eq!(scenario.at("Pod", "app-0", "/metadata/uid"), first);
    let cause = cause_of(&scenario, 2);
    assert!(
        cause.contains("pod app-1, container main: CrashLoopBackOff after exit code 1"),
        "{cause}"
    );

    let flags = ["--yes", "--rollback-on-failure=3s"];
    scenario
        .run("apply", &[set(3, "bad:3")], &flags)
        .exits(1)
        .prints("is Ready again");
    assert_eq!(pods_with(&scenario, "app:1").len(), 2);
}

#[test]
fn a_rollback_that_is_killed_before_it_deletes_a_stuck_pod_is_finished_by_the_next_apply() {
    let (scenario, _kubelets) = with_nodes();
    let set = |number, image| {
        maps(
            &scenario,
            number,
            &[running(&scenario, "StatefulSet", image, json!({}))],
        )
    };
    install(&scenario, set(1, "app:1"));
    scenario.apply(&[set(2, "bad:2")]).succeeds();
    wait_for("the broken pod", || {
        pods_with(&scenario, "bad:2").len() == 1
    });
    kill_at(
        &scenario,
        command(&scenario, "rollback", &["--yes"]),
        |request| request.path.contains("/pods/"),
    );
    assert_eq!(pods_with(&scenario, "bad:2").len(), 1);
    scenario
        .api()
        .delete("Lease", "kube-system", "kops-channels");
    install(&scenario, set(2, "bad:2"));
    assert_eq!(pods_with(&scenario, "app:1").len(), 1);
}

#[test]
fn a_rollback_deletes_only_the_rejected_pods_of_an_on_delete_daemon_set_that_are_not_ready() {
    let (scenario, kubelets) = with_nodes();
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let set = |number, image| {
        maps(
            &scenario,
            number,
            &[running(&scenario, "DaemonSet", image, on_delete.clone())],
        )
    };
    install(&scenario, set(1, "app:1"));
    scenario.apply(&[set(2, "bad:2")]).succeeds();
    wait_for("the controller", || {
        scenario.at("DaemonSet", "app", "/status/observedGeneration") == 2
    });
    let rolled = pods_with(&scenario, "app:1").remove(0);
    scenario.api().delete(
        "Pod",
        &scenario.ns,
        rolled["metadata"]["name"].as_str().unwrap(),
    );
    kubelets.decide(|_| Fate::NeverReady);
    wait_for("one pod of each, and neither Ready", || {
        pods_with(&scenario, "bad:2").len() == 1
            && scenario.at("DaemonSet", "app", "/status/numberReady") == 0
    });
    let old = uids(pods_with(&scenario, "app:1"));
    roll_back(&scenario)
        .succeeds()
        .prints("is of the restored revision");
    assert!(pods_with(&scenario, "bad:2").is_empty());
    let now = uids(pods_with(&scenario, "app:1"));
    assert!(!old.is_empty() && old.iter().all(|it| now.contains(it)));
}

#[test]
fn a_pod_that_started_with_the_rejected_settings_is_made_again() {
    let (scenario, kubelets) = with_nodes();
    let container = json!({"image": "app:1", "envFrom": [{"configMapRef": {"name": "changed"}}]});
    let workload = [scenario.workload("Deployment", "app", "app", container)];
    install(&scenario, maps(&scenario, 1, &workload));
    scenario.apply(&[maps(&scenario, 2, &workload)]).succeeds();
    let broken = uids(pods_with(&scenario, "app:1")).remove(0);
    kubelets.decide(move |pod| {
        if pod["metadata"]["uid"] == broken {
            Fate::NeverReady
        } else {
            Fate::Run
        }
    });
    wait_for("the outage", || {
        scenario
            .at("Deployment", "app", "/status/readyReplicas")
            .is_null()
    });
    command(&scenario, "rollback", &["--yes", "--wait"])
        .run()
        .succeeds()
        .prints("Delete Pod");
}

#[test]
fn every_report_says_so_if_the_old_revision_is_not_ready_either() {
    let (scenario, kubelets) = with_nodes();
    let recreate = json!({"strategy": {"type": "Recreate"}});
    let app = |number, image| {
        maps(
            &scenario,
            number,
            &[running(&scenario, "Deployment", image, recreate.clone())],
        )
    };
    install(&scenario, app(1, "app:1"));
    let first = uids(pods_with(&scenario, "app:1")).remove(0);
    kubelets.decide(move |pod| {
        if pod["metadata"]["uid"] == first {
            Fate::Run
        } else {
            Fate::CrashLoop
        }
    });
    let (second, either) = ([app(2, "app:2")], "is not Ready either");
    scenario
        .run("apply", &second, &["--yes", "--rollback-on-failure=3s"])
        .exits(1)
        .logs(either)
        .never_says("Ready again");
    let status = || scenario.cluster.channels(&["status"]).run().exits(2);
    wait_for("the crash", || status().stdout.contains(either));
    scenario.apply(&second).exits(1).logs(either);
    assert!(cause_of(&scenario, 1).contains("it is not Ready now"));
    let runner = scenario.command().args(["--interval=200ms"]).serve();
    runner.wait_for_probe("/readyz", 503, either);
    wait_for("the Event", || {
        events(&scenario, "ApplyFailed")
            .iter()
            .any(|it| it.contains(either))
    });
    wait_for("the metric", || {
        runner.metric(&metric(&scenario, "rolled_back", "")) == 1.0
    });
    kubelets.recover();
    wait_for("the recovery", || !runner.get("/readyz").1.contains(either));
    status().never_says(either);
}

#[test]
fn a_prune_waits_for_the_pods_that_use_the_object() {
    let selector = json!({"kinds": [{"kind": "ConfigMap", "labelSelector": "owner=addon"}]});
    for prune in [json!({"inventory": true}), selector] {
        let scenario = Scenario::new();
        let addon = |names: &[&str]| {
            let objects = Vec::from_iter(names.iter().map(|it| labelled(scenario.map(it, "1"))));
            [scenario.addon("a", &objects).with("prune", prune.clone())]
        };
        scenario
            .apply(&addon(&["used", "ended", "unused"]))
            .succeeds();
        scenario
            .api()
            .apply(&scenario.object("v1", "ServiceAccount", "default", json!({})));
        for name in ["used", "ended"] {
            let spec = json!({"containers": [{"name": "a", "image": "a"}], "volumes": [{"name": "v", "configMap": {"name": name}}]});
            scenario
                .api()
                .apply(&scenario.object("v1", "Pod", name, json!({"spec": spec})));
        }
        scenario
            .api()
            .patch_status("Pod", &scenario.ns, "ended", &json!({"phase": "Succeeded"}));
        scenario
            .apply(&addon(&["new"]))
            .succeeds()
            .prints("pod used still uses ConfigMap")
            .prints("Updated");
        assert_eq!(scenario.live(), "new=1 used=1");
        let status = scenario.cluster.channels(&["status", &scenario.name("a")]);
        status
            .run()
            .succeeds()
            .prints("it is pruned once no pod uses it");
        let mark = scenario.cluster.mark();
        scenario.apply(&addon(&["new"])).succeeds();
        assert_eq!(scenario.cluster.writes(mark), []);

        let runner = scenario.command().args(["--interval=100ms"]).serve();
        runner.wait_for_probe("/readyz", 200, "ok");
        scenario.api().delete("Pod", &scenario.ns, "used");
        wait_for("the prune", || scenario.live() == "new=1");
    }
}

#[test]
fn a_job_s_pod_with_a_deployment_s_labels_does_not_count_against_it() {
    let (scenario, kubelets) = with_nodes();
    kubelets.decide(|pod| {
        if pod["spec"]["containers"][0]["image"] == "bad" {
            Fate::CrashLoop
        } else {
            Fate::Start
        }
    });
    let pod =
        json!({"restartPolicy": "OnFailure", "containers": [{"name": "main", "image": "bad"}]});
    let template = json!({"metadata": {"labels": {"app": "app"}}, "spec": pod});
    let job = json!({"spec": {"backoffLimit": 99, "template": template}});
    scenario
        .api()
        .apply(&scenario.object("batch/v1", "Job", "app", job));
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    wait_for("both pods", || {
        let pods = json!(scenario.api().list("Pod", &scenario.ns)).to_string();
        pods.contains("CrashLoopBackOff") && pods.contains("ContainerCreating")
    });
    let live = scenario.cluster.channels(&["status"]).run();
    let dump = scenario
        .cluster
        .kubectl(&["get", "deployments,pods", "-n", &scenario.ns, "-ojson"])
        .run()
        .stdout;
    let from_file = testkit::channels(&["status", "-f", "-", "-ojson"])
        .stdin(dump)
        .run()
        .json();
    live.exits(2)
        .prints("is starting")
        .never_says("CrashLoopBackOff");
    assert_eq!(
        from_file["objects"][0]["health"], "Progressing",
        "{from_file:#}"
    );
}
