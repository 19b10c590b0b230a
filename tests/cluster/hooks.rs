//! Helm's hooks, for entries with `hooks: true`.

use serde_json::{Value, json};
use testkit::{Addon, Scenario, by_inventory, merged, wait_for};

pub fn hook(object: Value, events: &str, weight: i32, policy: &str) -> Value {
    let annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string(), "helm.sh/hook-delete-policy": policy});
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

pub fn job(scenario: &Scenario, name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job:1"}]});
    scenario.object(
        "batch/v1",
        "Job",
        name,
        json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}}),
    )
}

fn addon(scenario: &Scenario, value: &str) -> Addon {
    let objects = [
        scenario.map("main", value),
        hook(job(scenario, "after"), "post-install,post-upgrade", 0, ""),
        hook(job(scenario, "before"), "pre-install", 10, "hook-succeeded"),
        hook(
            scenario.map("setup", value),
            "pre-install,pre-upgrade",
            -5,
            "hook-succeeded",
        ),
        hook(job(scenario, "never"), "pre-delete", 0, ""),
    ];
    by_inventory(scenario.addon("a", &objects)).with("hooks", true)
}

#[test]
fn they_run_in_order_once_each_and_hold_up_nothing_else() {
    let scenario = Scenario::new();
    let channel = |value| {
        [
            addon(&scenario, value),
            scenario.addon("b", &[scenario.map("other", "1")]),
        ]
    };
    scenario
        .diff(&channel("1"))
        .exits(1)
        .prints("run hook Job")
        .prints("pre-install, weight 10");
    let mark = scenario.cluster.mark();
    for _ in 0..2 {
        scenario
            .apply(&channel("1"))
            .succeeds()
            .prints("waits for its pre-install hook Job");
    }
    assert_eq!(
        (scenario.live().as_str(), scenario.record("a")),
        ("other=1 setup=1", None)
    );
    assert_eq!(
        scenario.at("Job", "before", "/spec/ttlSecondsAfterFinished"),
        Value::Null
    );
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .exits(2)
        .prints("AwaitingHook");

    scenario.api().end_job(&scenario.ns, "before", true);
    let run = scenario.command().args(["--wait"]).spawn();
    wait_for("the last hook", || scenario.has("Job", "after"));
    assert_eq!(scenario.live(), "main=1 other=1");
    scenario.api().end_job(&scenario.ns, "after", true);
    run.wait().succeeds().prints("Ready: 2 addons");
    let mut writes = scenario.object_writes(mark);
    writes.retain(|write| !write.ends_with("/other"));
    // The second write to a Job gives it back its TTL.
    assert_eq!(
        writes,
        [
            "patch configmaps/setup",
            "patch jobs/before",
            "patch jobs/before",
            "delete jobs/before",
            "delete configmaps/setup",
            "patch configmaps/main",
            "patch jobs/after",
            "patch jobs/after"
        ]
    );

    let (uid, mark) = (
        scenario.at("Job", "after", "/metadata/uid"),
        scenario.cluster.mark(),
    );
    scenario.diff(&channel("1")).succeeds();
    scenario.files.publish(&channel("2"));
    let runners = [(); 2].map(|()| scenario.command().args(["--interval=200ms"]).serve());
    wait_for("a new Job", || {
        scenario
            .get("Job", "after")
            .is_some_and(|job| job["metadata"]["uid"] != uid)
    });
    runners
        .iter()
        .for_each(|runner| drop(runner.wait_for_probe("/readyz", 200, "ok")));
    scenario.api().end_job(&scenario.ns, "after", true);
    wait_for("the record", || scenario.is_recorded("a", &channel("2")[0]));
    runners
        .into_iter()
        .for_each(|runner| drop(runner.terminate()));
    assert_eq!(
        scenario.object_writes(mark),
        [
            "patch configmaps/setup",
            "delete configmaps/setup",
            "patch configmaps/main",
            "delete jobs/after",
            "patch jobs/after",
            "patch jobs/after"
        ]
    );

    scenario.api().delete("Job", &scenario.ns, "after");
    assert_eq!(scenario.diff(&channel("2")).succeeds().stdout, "");
    let mark = scenario.cluster.mark();
    scenario
        .cluster
        .channels(&["rollback", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds();
    assert_eq!(scenario.object_writes(mark), ["patch configmaps/main"]);
}

#[test]
fn a_failed_hook_fails_the_addon_with_its_pods_reason_and_is_tried_again() {
    let scenario = Scenario::new();
    scenario.files.publish(&[addon(&scenario, "1")]);
    let runner = scenario.command().args(["--interval=1h"]).serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    let first = scenario.get("Job", "before").unwrap();
    scenario
        .api()
        .apply(&scenario.object("v1", "ServiceAccount", "default", json!({})));
    scenario
        .api()
        .apply(&scenario.object("v1", "Pod", "p", first["spec"]["template"].clone()));
    let ended = json!({"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}});
    scenario.api().patch_status(
        "Pod",
        &scenario.ns,
        "p",
        &json!({"phase": "Failed", "containerStatuses": [ended]}),
    );
    scenario.api().end_job(&scenario.ns, "before", false);
    runner.wait_for_probe("/readyz", 503, "OOMKilled");
    assert_eq!(scenario.live(), "setup=1");

    wait_for("another try", || {
        scenario
            .get("Job", "before")
            .is_some_and(|job| job["metadata"]["uid"] != first["metadata"]["uid"])
    });
    scenario.api().end_job(&scenario.ns, "before", true);
    wait_for("the addon's objects", || scenario.live() == "main=1");
}

#[test]
fn a_hook_deletes_nothing_that_is_not_a_hook_and_a_refused_upgrade_runs_none() {
    let scenario = Scenario::new();
    scenario.api().apply(&scenario.map("setup", "theirs"));
    scenario
        .apply(&[addon(&scenario, "1")])
        .exits(1)
        .logs("is no hook");
    assert_eq!(scenario.live(), "setup=theirs");

    scenario
        .apply(&[scenario.addon("b", &[scenario.map("b", "1")])])
        .succeeds();
    let objects = [
        scenario.invalid("bad"),
        hook(job(&scenario, "migrate"), "pre-upgrade", 0, ""),
    ];
    scenario
        .apply(&[scenario.addon("b", &objects).with("hooks", true)])
        .exits(1)
        .logs("a dry run failed");
    assert!(!scenario.has("Job", "migrate"));
}

#[test]
fn an_upgrade_whose_hook_never_ends_is_rolled_back_if_that_is_asked_for() {
    let scenario = Scenario::new();
    scenario
        .apply(&[scenario.addon("a", &[scenario.map("main", "1")])])
        .succeeds();
    scenario
        .run(
            "apply",
            &[addon(&scenario, "2")],
            &["--yes", "--rollback-on-failure=1s"],
        )
        .exits(1)
        .logs("not done in time: post-upgrade hook");
    assert_eq!(scenario.value("main"), "1");
}

#[test]
fn another_addons_webhook_does_not_cut_them_short() {
    let scenario = Scenario::new();
    let objects = [
        scenario.map("main", "1"),
        hook(job(&scenario, "after"), "post-install", 0, ""),
    ];
    let channel = [
        scenario.addon("a", &objects).with("hooks", true),
        scenario.addon("guard", &[scenario.webhook("configmaps", json!({}))]),
    ];
    scenario
        .apply(&channel)
        .succeeds()
        .prints("waits for its post-install hook Job");
    assert_eq!(scenario.record("a"), None);
    scenario.api().end_job(&scenario.ns, "after", true);
    scenario.apply(&channel).succeeds();
    assert!(scenario.is_recorded("a", &channel[0]));
}

#[test]
fn a_changed_hook_that_was_applied_as_an_ordinary_job_points_to_the_setting() {
    let scenario = Scenario::new();
    let channel = |policy| {
        let pod = json!({"spec": {"template": {"spec": {"restartPolicy": policy}}}});
        [scenario.addon(
            "a",
            &[hook(
                merged(job(&scenario, "setup"), pod),
                "pre-upgrade",
                0,
                "",
            )],
        )]
    };
    scenario.apply(&channel("Never")).succeeds();
    scenario
        .apply(&channel("OnFailure"))
        .exits(1)
        .logs("`hooks: true`")
        .logs("recreate: true");
}
