//! Hooks that charts have, and that Helm runs.

use testkit::merged;

use super::*;

const BEFORE: &str = "pre-install,pre-upgrade";

/// Applies the addon, ends the Job that it waits for, and applies it again.
#[track_caller]
fn apply_with_job(scenario: &Scenario, addon: &Addon, job: &str) {
    applying(scenario, addon)
        .run()
        .succeeds()
        .prints("waits for its");
    scenario.api().end_job(&scenario.ns, job, true);
    scenario.command().run().succeeds();
    assert!(scenario.is_recorded("a", addon));
}

#[test]
fn a_hook_may_be_of_a_kind_that_the_chart_defines() {
    for (crd_events, events, policy) in [
        ("", BEFORE, ""),
        ("", BEFORE, "hook-succeeded"),
        ("", "post-install,post-upgrade", ""),
        (BEFORE, BEFORE, ""),
        (BEFORE, "post-install,post-upgrade", "hook-succeeded"),
    ] {
        println!("{crd_events:?} {events:?} {policy:?}");
        let scenario = Scenario::new();
        let crd = match crd_events {
            "" => scenario.crd(&["v1"]),
            _ => hook(scenario.crd(&["v1"]), crd_events, -1, ""),
        };
        let objects = [
            crd,
            hook(scenario.widget("setup", json!({})), events, 0, policy),
            scenario.widget("main", json!({})),
        ];
        for number in [1, 2] {
            let channel = [with_hooks(&scenario, number, &objects)];
            scenario.diff(&channel).exits(1);
            scenario.apply(&channel).succeeds();
            assert!(scenario.is_recorded("a", &channel[0]));
            assert!(scenario.has(&scenario.widget_kind(), "main"));
            assert_eq!(
                scenario.has(&scenario.widget_kind(), "setup"),
                policy.is_empty()
            );
        }
    }
}

#[test]
fn a_hook_may_be_of_a_kind_that_an_earlier_job_defines() {
    let scenario = Scenario::new();
    let objects = [
        hook(job(&scenario, "crds"), BEFORE, 0, ""),
        hook(scenario.widget("setup", json!({})), BEFORE, 1, ""),
    ];
    let channel = [with_hooks(&scenario, 1, &objects)];
    scenario.apply(&channel).succeeds().prints("waits for its");
    scenario
        .apply(&[scenario.addon(
            "b",
            &[scenario.crd(&["v1"]), scenario.widget("b", json!({}))],
        )])
        .succeeds();
    scenario.api().end_job(&scenario.ns, "crds", true);
    scenario.apply(&channel).succeeds();
    assert!(scenario.has(&scenario.widget_kind(), "setup"));
}

#[test]
fn an_object_may_be_both_a_hook_and_an_ordinary_one() {
    for policy in ["", "hook-succeeded"] {
        let scenario = Scenario::new();
        let revision = |number| {
            let objects = [
                hook(secret(&scenario, "token", "HOOK"), BEFORE, 0, policy),
                hook(job(&scenario, "migrate"), BEFORE, 1, ""),
                hook(
                    secret(&scenario, "token", "LATE"),
                    "post-upgrade",
                    0,
                    "hook-succeeded",
                ),
                secret(&scenario, "token", "MAIN"),
            ];
            with_hooks(&scenario, number, &objects)
        };
        let mut uids = Vec::new();
        for number in [1, 2] {
            applying(&scenario, &revision(number)).run().succeeds();
            assert_eq!(scenario.at("Secret", "token", "/data/key"), "HOOK");
            scenario.api().end_job(&scenario.ns, "migrate", true);
            scenario.command().run().succeeds();
            let token = scenario.get("Secret", "token").unwrap();
            assert_eq!(token["data"]["key"], "MAIN");
            assert_eq!(token["metadata"]["annotations"], Value::Null);
            scenario.diff(&[revision(number)]).succeeds();
            uids.push(uid(&scenario, "Secret", "token"));
        }
        assert_eq!(uids[0], uids[1]);

        // A rollback from the middle of the hooks puts the ordinary one back.
        applying(&scenario, &revision(3)).run().succeeds();
        let rollback = ["rollback", "addon", &scenario.name("a"), "--yes", "--to=2"];
        scenario.cluster.channels(&rollback).run().succeeds();
        assert_eq!(scenario.at("Secret", "token", "/data/key"), "MAIN");

        scenario.apply(&[with_hooks(&scenario, 4, &[])]).succeeds();
        assert!(!scenario.has("Secret", "token"));
    }
}

#[test]
fn a_hook_leaves_alone_what_its_ordinary_namesake_will_find() {
    let scenario = Scenario::new();
    scenario.api().apply(&secret(&scenario, "token", "MINE"));
    let before = uid(&scenario, "Secret", "token");
    let objects = [
        hook(
            secret(&scenario, "token", "HOOK"),
            BEFORE,
            0,
            "hook-succeeded",
        ),
        secret(&scenario, "token", "MAIN"),
    ];
    for (number, objects) in [(1, &objects[..]), (2, &objects[..]), (3, &[])] {
        scenario
            .apply(&[with_hooks(&scenario, number, objects)])
            .succeeds();
        assert_eq!(uid(&scenario, "Secret", "token"), before);
    }
}

#[test]
fn two_jobs_of_one_name_run_each_for_its_own_event() {
    let scenario = Scenario::new();
    let jobs = ["pre-install", "post-upgrade"].map(|event| {
        let labels = json!({"spec": {"template": {"metadata": {"labels": {"event": event}}}}});
        hook(merged(job(&scenario, "setup"), labels), event, 0, "")
    });
    for (number, event) in [(1, "pre-install"), (2, "post-upgrade")] {
        apply_with_job(&scenario, &with_hooks(&scenario, number, &jobs), "setup");
        assert_eq!(
            scenario.at("Job", "setup", "/spec/template/metadata/labels/event"),
            event
        );
    }
}

#[test]
fn a_job_is_replaced_despite_helms_mark_for_keeping_and_not_despite_ours() {
    let scenario = Scenario::new();
    let mark = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    let jobs = [hook(merged(job(&scenario, "setup"), mark), BEFORE, 0, "")];
    let uids = [1, 2].map(|number| {
        apply_with_job(&scenario, &with_hooks(&scenario, number, &jobs), "setup");
        uid(&scenario, "Job", "setup")
    });
    assert_ne!(uids[0], uids[1]);

    let mark = json!({"metadata": {"annotations": {"channels.addons.k8s.io/keep": "true"}}});
    scenario.edit("kubectl-annotate", "Job", "setup", mark);
    scenario
        .apply(&[with_hooks(&scenario, 3, &jobs)])
        .exits(1)
        .logs("cannot be deleted");
    assert_eq!(uid(&scenario, "Job", "setup"), uids[1]);
}

/// Revision 1 runs. Returns revision 2, whose Deployment has another selector and this container.
fn with_new_selector(scenario: &Scenario, container: Value) -> [Addon; 1] {
    let revision = |number, app, container| {
        let objects = [
            scenario.workload("Deployment", "app", app, container),
            hook(job(scenario, "clean-up"), "pre-upgrade", 0, ""),
        ];
        [with_hooks(scenario, number, &objects)]
    };
    scenario.apply(&revision(1, "old", json!({}))).succeeds();
    revision(2, "new", container)
}

#[test]
fn a_job_may_delete_what_cannot_be_changed_and_that_is_checked_afterwards() {
    let scenario = Scenario::new();
    let second = with_new_selector(&scenario, json!({}));
    scenario
        .diff(&second)
        .exits(1)
        .prints("runs first, and a dry run fails for now");
    scenario
        .apply(&second)
        .succeeds()
        .prints("waits for its pre-upgrade hook");
    scenario.api().end_job(&scenario.ns, "clean-up", true);
    scenario.apply(&second).exits(1).logs("a dry run failed");
    assert_eq!(scenario.live(), FIRST);

    let job = uid(&scenario, "Job", "clean-up");
    scenario.api().delete("Deployment", &scenario.ns, "app");
    scenario.apply(&second).succeeds();
    assert_eq!(scenario.live(), SECOND);
    assert_eq!(uid(&scenario, "Job", "clean-up"), job);
}

#[test]
fn a_refusal_that_no_job_can_cure_stops_the_upgrade_before_it_begins() {
    let scenario = Scenario::new();
    let second = with_new_selector(&scenario, json!({"ports": [{"containerPort": 70000}]}));
    scenario.apply(&second).exits(1).logs("70000");
    assert!(!scenario.has("Job", "clean-up"));
}

#[test]
fn an_upgrade_that_its_job_has_not_cured_is_rolled_back_if_that_is_asked_for() {
    let scenario = Scenario::new();
    let revision = |number, role: &str| {
        let role = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role}});
        let objects = [
            scenario.object("rbac.authorization.k8s.io/v1", "RoleBinding", "app", role),
            hook(job(&scenario, "clean-up"), "pre-upgrade", 0, ""),
        ];
        with_hooks(&scenario, number, &objects)
    };
    scenario.apply(&[revision(1, "old")]).succeeds();
    let run = applying(&scenario, &revision(2, "new"))
        .args(PATIENTLY)
        .spawn();
    testkit::wait_for("the Job", || scenario.has("Job", "clean-up"));
    scenario.api().end_job(&scenario.ns, "clean-up", true);
    run.wait().exits(1).logs("roleRef");
    assert_held_at(&scenario, 1);
}

#[test]
fn a_job_may_upgrade_a_crd_or_free_a_port_that_the_addon_needs() {
    let scenario = Scenario::new();
    let node_port = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let others = [
        scenario.crd(&["v1"]),
        scenario.widget("theirs", json!({})),
        scenario.service("old", node_port),
    ];
    scenario.apply(&[scenario.addon("b", &others)]).succeeds();
    scenario.apply(&[with_hooks(&scenario, 1, &[])]).succeeds();
    let port = scenario.at("Service", "old", "/spec/ports/0/nodePort");
    let version = json!({"apiVersion": format!("{}/v2", scenario.group())});
    let objects = [
        scenario.service(
            "new",
            json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}),
        ),
        merged(scenario.widget("main", json!({})), version),
        hook(job(&scenario, "prepare"), "pre-upgrade", 0, ""),
    ];
    let second = [with_hooks(&scenario, 2, &objects)];
    scenario
        .apply(&second)
        .succeeds()
        .prints("waits for its pre-upgrade hook");

    scenario.api().delete("Service", &scenario.ns, "old");
    scenario.api().apply(&scenario.crd(&["v1", "v2"]));
    scenario.api().end_job(&scenario.ns, "prepare", true);
    testkit::wait_for("the new version to be served", || {
        scenario.apply(&second).code == Some(0)
    });
    assert!(scenario.is_recorded("a", &second[0]));
}

#[test]
fn a_namespace_may_be_both_a_hook_and_an_ordinary_object() {
    let scenario = Scenario::new();
    let name = scenario.name("own");
    let namespace = testkit::namespace(&name);
    let objects = [
        hook(namespace.clone(), BEFORE, 0, "hook-succeeded"),
        hook(testkit::config_map(&name, "setup", "1"), BEFORE, 1, ""),
        namespace,
    ];
    for number in [1, 2] {
        scenario
            .apply(&[with_hooks(&scenario, number, &objects)])
            .succeeds();
        let live = scenario.api().get("Namespace", "", &name).unwrap();
        assert_eq!(live["metadata"]["annotations"], Value::Null);
        assert_eq!(live["status"]["phase"], "Active");
    }
}

#[test]
fn a_post_hook_takes_the_place_of_its_ordinary_namesake_and_that_is_no_drift() {
    const AFTER: &str = "post-install,post-upgrade";
    let scenario = Scenario::new();
    let revision = |number| {
        let objects = [
            secret(&scenario, "token", "MAIN"),
            hook(secret(&scenario, "token", "LATE"), AFTER, 0, ""),
            hook(job(&scenario, "check"), AFTER, 1, ""),
        ];
        with_hooks(&scenario, number, &objects).with("drift", "correct")
    };
    let value = || scenario.at("Secret", "token", "/data/key");
    for number in [1, 2] {
        apply_with_job(&scenario, &revision(number), "check");
        let mark = scenario.cluster.mark();
        scenario.command().run().succeeds();
        assert_eq!(scenario.diff(&[revision(number)]).succeeds().stdout, "");
        assert_eq!(scenario.object_writes(mark), [""; 0]);
        assert_eq!(value(), "LATE");
    }
    let ordinary = [secret(&scenario, "token", "MAIN")];
    scenario
        .apply(&[with_hooks(&scenario, 3, &ordinary)])
        .succeeds();
    assert_eq!(value(), "MAIN");

    // With no Job to wait for, one plan sends both. The prune that follows leaves the hook's.
    let both = [
        ordinary[0].clone(),
        hook(secret(&scenario, "token", "LATE"), AFTER, 0, ""),
    ];
    for number in [4, 5] {
        let addon = with_hooks(&scenario, number, &both).with("drift", "correct");
        for _ in 0..2 {
            applying(&scenario, &addon).args(PATIENTLY).run().succeeds();
            assert_eq!(value(), "LATE");
        }
    }
    scenario.apply(&[with_hooks(&scenario, 6, &[])]).succeeds();
    assert!(!scenario.has("Secret", "token"));
}
