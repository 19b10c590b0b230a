//! An upgrade that asks for protection has it, whatever the API server answers.

use std::time::{Duration, Instant};

use testkit::{Action, ControlPlane, Request};

use super::*;

fn is_state_write(request: &Request) -> bool {
    request.is_write() && is_state(request)
}

/// The upgrade does not begin while these requests fail, and is protected once they work.
#[track_caller]
fn assert_waits_for(filter: Filter) {
    let scenario = ready();
    let apply = applying(&scenario, &app(&scenario, 2)).args([SOON]);
    let mark = scenario.cluster.mark();
    let impatient = apply.clone().args(["--request-timeout=5s"]);
    let outcome = run_refused(&scenario, impatient, 500, filter);
    assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
    outcome.exits(1).logs("injected");
    apply.run().exits(1).prints("Rolled back");
    assert_held_at(&scenario, 1);
}

#[test]
fn it_does_not_begin_while_the_state_cannot_be_written() {
    assert_waits_for(is_state_write);
}

#[test]
fn it_does_not_begin_while_the_history_cannot_be_read() {
    assert_waits_for(|request| is_history(request) && request.method.is_safe());
}

#[test]
fn it_does_not_begin_while_the_running_objects_cannot_be_read() {
    assert_waits_for(|request| is_deployment(request) && request.method.is_safe());
}

#[test]
fn it_is_rolled_back_though_the_namespace_cannot_be_written() {
    let scenario = ready();
    let apply = applying(&scenario, &app(&scenario, 2)).args([SOON, "--request-timeout=5s"]);
    run_refused(&scenario, apply, 500, |request| {
        request.is_write() && is_namespace(request)
    })
    .exits(1);
    assert_stays_held_at(&scenario, 1);
}

#[test]
fn an_unprotected_upgrade_with_no_state_deletes_and_records_nothing() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[]));
    run_refused(&scenario, apply, 500, is_state_write).exits(1);
    assert_eq!(scenario.live(), "changed=2 only1=1 only2=2 same=0");
    assert!(scenario.is_recorded("a", &maps(&scenario, 1, &[])));
    assert_ne!(status(&scenario)["health"], "Ready");
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), SECOND);
    assert_eq!(scenario.annotations().as_object().unwrap().len(), 1);
}

#[test]
fn a_rollback_a_removal_and_a_retry_do_not_begin_while_the_state_cannot_be_written() {
    let scenario = at_revision(2);
    let refused = |verb, flags: &[&str]| {
        let mark = scenario.cluster.mark();
        let run = command(&scenario, verb, flags);
        let outcome = run_refused(&scenario, run, 403, is_state_write).exits(1);
        assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
    };
    refused("rollback", &["--yes"]);
    refused("delete", &["--yes"]);
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), SECOND);
    roll_back(&scenario).succeeds();
    refused("retry", &[]);
    assert_stays_held_at(&scenario, 1);
}

#[test]
fn a_good_revision_outlasts_a_write_that_fails_for_a_while() {
    let faults: [fn() -> Action; 2] = [|| refusal(503), || Action::Cut];
    for fault in faults {
        let scenario = at_revision(1);
        // One request is tried six times, so this takes more than one pass.
        let mut failures = 0..8;
        let proxy = faulty(&scenario, move |request| {
            let is_hit = request.is_write() && request.path.ends_with("/changed");
            match is_hit && failures.next().is_some() {
                true => fault(),
                false => Action::Pass,
            }
        });
        let apply = applying(&scenario, &maps(&scenario, 2, &[])).args(PATIENTLY);
        through(&proxy, apply).run().succeeds();
        assert_eq!(scenario.live(), SECOND);
        assert_eq!(status(&scenario)["held"], Value::Null);
    }
}

#[test]
fn a_write_that_fails_until_the_deadline_causes_a_rollback() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[])).args([SOON]);
    run_refused(&scenario, apply, 503, |request| {
        request.is_write() && request.path.ends_with("/only2")
    })
    .exits(1)
    .prints("Rolled back");
    assert_stays_held_at(&scenario, 1);
}

/// These reads fail from the upgrade's apply until well after its deadline. The deadline is a time,
/// so the outage has to be one too, but the right result does not depend on when it ends.
#[track_caller]
fn assert_outlasts_an_outage_of(filter: Filter) {
    let scenario = ready();
    let mut applied = None;
    let proxy = faulty(&scenario, move |request| {
        if request.is_write() && is_deployment(request) {
            applied.get_or_insert_with(Instant::now);
        }
        let is_out = applied.is_some_and(|at| at.elapsed() < Duration::from_secs(6));
        match is_out && request.method.is_safe() && filter(request) {
            true => refusal(500),
            false => Action::Pass,
        }
    });
    let apply = applying(&scenario, &app(&scenario, 2)).args([SOON]);
    through(&proxy, apply).run().exits(1).prints("Rolled back");
    assert_held_at(&scenario, 1);
}

#[test]
fn a_one_off_apply_rolls_back_after_its_objects_could_not_be_read_at_the_deadline() {
    assert_outlasts_an_outage_of(is_deployment);
}

#[test]
fn a_one_off_apply_rolls_back_after_the_state_could_not_be_read_at_the_deadline() {
    assert_outlasts_an_outage_of(is_state);
}

#[test]
fn a_refused_hook_causes_a_rollback_at_once() {
    for event in ["post-upgrade", "pre-upgrade"] {
        let scenario = at_revision(1);
        let hooks = [hook(job(&scenario, "migrate"), event, 0, "")];
        let apply = applying(&scenario, &with_hooks(&scenario, 2, &hooks)).args(PATIENTLY);
        run_refused(&scenario, apply, 403, |request| {
            request.is_write() && request.path.contains("/jobs")
        })
        .exits(1)
        .logs("injected");
        assert_stays_held_at(&scenario, 1);
    }
}

#[test]
fn three_hundred_upgrades_that_fail_together_are_all_rolled_back_and_stay_so() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let names = Vec::from_iter((0..300).map(|index| format!("controller-{index}")));
    let channel = |number: u8| {
        let addon = |name: &String| {
            let image = json!({"image": format!("example.com/app:{number}")});
            let objects = [scenario.workload("Deployment", name, name, image)];
            scenario.addon(&format!("{name}.addons.example.com"), &objects)
        };
        Vec::from_iter(names.iter().map(addon))
    };
    let rolled_back = || {
        let deployments = scenario.api().list("Deployment", &scenario.ns);
        let is_first = |it: &&Value| {
            it["spec"]["template"]["spec"]["containers"][0]["image"] == "example.com/app:1"
        };
        deployments.iter().filter(is_first).count()
    };
    scenario.apply(&channel(1)).succeeds();
    let ready = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    for name in &names {
        scenario
            .api()
            .patch_status("Deployment", &scenario.ns, name, &ready);
    }

    let outcome = scenario.run("apply", &channel(2), &["--yes", SOON]);
    assert_eq!((outcome.code, rolled_back()), (Some(1), 300));
    let mark = scenario.cluster.mark();
    let outcome = scenario.command().run();
    assert_eq!((outcome.code, rolled_back()), (Some(1), 300));
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    let report = scenario
        .cluster
        .channels(&["status", "-ojson"])
        .run()
        .json();
    let rows = report["addons"].as_array().unwrap().iter();
    assert_eq!(rows.filter(|row| row["held"].is_object()).count(), 300);
}
