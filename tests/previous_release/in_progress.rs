//! Addons that e195dc7 left in the middle of a hold, a rollback, a rollout or a hook.

use serde_json::json;
use testkit::{Addon, Scenario};

use crate::interrupt::{kill_at, leave_overdue, while_running};
use crate::*;

fn upgraded() -> Scenario {
    let scenario = E195DC7.installed(Scenario::new());
    E195DC7.writes(&scenario, &revision(&scenario, 2), &UPGRADE);
    scenario
}

fn ready() -> Scenario {
    let scenario = E195DC7.installed(Scenario::new());
    make_ready(&scenario, "app");
    scenario
}

/// Revision 2, with a Deployment that is not Ready until the test says so.
fn slow(scenario: &Scenario) -> Addon {
    let deployment = scenario.workload("Deployment", "slow", "slow", json!({}));
    revision_with(scenario, 2, &[deployment])
}

/// Both releases say the same of the hold and of the history.
#[track_caller]
fn assert_same_hold(scenario: &Scenario) {
    let [mut theirs, mut ours] = [E195DC7, Ours].map(|release| status(release, scenario));
    // Ours goes on to say whether the revision is Ready.
    let [said, says] = [&mut theirs, &mut ours].map(|it| it["held"]["message"].take());
    assert!(
        says.as_str().unwrap().starts_with(said.as_str().unwrap()),
        "{says}"
    );
    for field in ["held", "version", "hash", "paused"] {
        assert_eq!(ours[field], theirs[field], "{field}");
    }
    let [theirs, ours] = [E195DC7, Ours].map(|release| {
        let history = release.on_addon(scenario, "history", &["-ojson"]);
        let mut history = history.run().succeeds().json();
        for revision in history["revisions"].as_array_mut().unwrap() {
            for field in ["cause", "actor", "firstActor", "signer", "commit", "dirty"] {
                revision.as_object_mut().unwrap().remove(field);
            }
        }
        history
    });
    assert_eq!(ours, theirs);
}

#[track_caller]
fn assert_upgrades_from_the_hold(scenario: &Scenario, number: u8) {
    let mark = scenario.cluster.mark();
    let apply = Ours.applying(scenario, &revision(scenario, number));
    let outcome = apply.run().succeeds();
    let mut writes = scenario.object_writes(mark);
    writes.retain(|write| !is_resent_after_a_hold(write));
    writes.sort();
    assert_eq!(writes, UPGRADE, "{outcome}");
    assert_moved(scenario);
}

#[test]
fn a_hold_by_hand_lasts_until_a_retry() {
    let scenario = upgraded();
    let second = revision(&scenario, 2);
    let rollback = E195DC7.on_addon(&scenario, "rollback", &["--yes"]);
    rollback.run().succeeds();
    E195DC7.writes(&scenario, &second, &[]);
    assert_same_hold(&scenario);
    let mark = scenario.cluster.mark();
    Ours.writes(&scenario, &second, &[])
        .prints("held at revision 1")
        .never_says("paused");
    assert_eq!(scenario.cluster.writes(mark), []);

    assert_writes(&scenario, Ours.on_addon(&scenario, "retry", &[]), &[]).succeeds();
    assert_moved(&scenario);
    assert_upgrades_from_the_hold(&scenario, 2);
}

#[test]
fn a_hold_outlasts_a_pause_and_its_end() {
    let scenario = upgraded();
    let rollback = E195DC7.on_addon(&scenario, "rollback", &["--yes"]);
    rollback.run().succeeds();
    for verb in ["pause", "resume"] {
        Ours.on_addon(&scenario, verb, &[]).run().succeeds();
    }
    Ours.writes(&scenario, &revision(&scenario, 2), &[])
        .prints("held at revision 1");
    assert_upgrades_from_the_hold(&scenario, 3);
}

#[test]
fn an_automatic_hold_keeps_its_cause_and_lasts_until_a_new_revision() {
    let scenario = ready();
    let apply = E195DC7.applying(&scenario, &slow(&scenario));
    let protected = apply.args(["--rollback-on-failure=1s"]);
    protected.run().exits(1).prints("Rolled back");
    assert_same_hold(&scenario);
    assert_writes(&scenario, Ours.applying(&scenario, &slow(&scenario)), &[])
        .exits(1)
        .logs("rolled back automatically (not Ready after 1s: Deployment");
    assert_upgrades_from_the_hold(&scenario, 3);
}

#[test]
fn a_killed_rollback_is_finished_by_an_apply_or_by_running_it_again() {
    for is_run_again in [false, true] {
        let scenario = upgraded();
        let second = revision(&scenario, 2);
        let rollback = |release: Release| release.on_addon(&scenario, "rollback", &["--yes"]);
        kill_at(&scenario, rollback(E195DC7), |request| {
            request.path.ends_with("/configmaps/b")
        });
        assert_eq!(scenario.value("b"), "2");
        make_ready(&scenario, "app");
        assert_ne!(status(Ours, &scenario)["health"], "Ready");
        match is_run_again {
            true => rollback(Ours).run().succeeds(),
            false => Ours.applying(&scenario, &second).run().succeeds(),
        };
        assert_eq!(scenario.live(), FIRST);
        Ours.writes(&scenario, &second, &[])
            .prints("held at revision 1");
        assert!(scenario.is_recorded("addon", &second));
        assert_moved(&scenario);
    }
}

#[test]
fn a_rollout_that_becomes_ready_keeps_its_deadline_and_is_pruned() {
    let scenario = ready();
    let apply = E195DC7.applying(&scenario, &slow(&scenario));
    let mut run = apply.args(["--rollback-on-failure=1h"]).spawn();
    while_running(&mut run, "its wait", |run| {
        run.stdout().contains("Waiting for")
    });
    run.kill();
    let deadline = status(E195DC7, &scenario)["rollbackDeadline"].take();
    assert!(deadline.is_string());
    Ours.writes(&scenario, &slow(&scenario), &[]);
    assert_eq!(status(Ours, &scenario)["rollbackDeadline"], deadline);

    make_ready(&scenario, "slow");
    Ours.writes(&scenario, &slow(&scenario), &["delete configmaps/old"])
        .prints("Finished the upgrade of");
    assert_moved(&scenario);
}

#[test]
fn a_rollout_that_misses_its_deadline_is_rolled_back() {
    let scenario = ready();
    let apply = |release: Release| release.applying(&scenario, &slow(&scenario));
    leave_overdue(&scenario, apply(E195DC7), &scenario.name("addon"));
    let mark = scenario.cluster.mark();
    apply(Ours).run().exits(1).prints("Rolled back");
    let mut writes = scenario.object_writes(mark);
    writes.retain(|write| !write.starts_with("patch configmaps/"));
    assert_eq!(writes, ["delete deployments/slow"]);
    assert_eq!(scenario.live(), FIRST);
    assert_writes(&scenario, apply(Ours), &[])
        .exits(1)
        .logs("held at revision 1");
    assert_moved(&scenario);
}

#[test]
fn a_hook_that_has_succeeded_or_is_running_does_not_run_again() {
    for (event, rest) in [
        ("pre-upgrade", &UPGRADE[..]),
        ("post-upgrade", &UPGRADE[..0]),
    ] {
        let scenario = E195DC7.installed(Scenario::new());
        let job = |name, weight: &str| {
            let annotations = json!({"helm.sh/hook": event, "helm.sh/hook-weight": weight});
            let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job:1"}]});
            let rest = json!({"metadata": {"annotations": annotations}, "spec": {"template": {"spec": pod}}});
            scenario.object("batch/v1", "Job", name, rest)
        };
        let hooks = [job("done", "1"), job("running", "2")];
        let second = revision_with(&scenario, 2, &hooks).with("hooks", true);
        E195DC7.applying(&scenario, &second).run().succeeds();
        scenario.api().end_job(&scenario.ns, "done", true);
        E195DC7.applying(&scenario, &second).run().succeeds();
        assert!(scenario.has("Job", "running"));

        Ours.writes(&scenario, &second, &[])
            .prints(&format!("waits for its {event} hook Job"));
        scenario.api().end_job(&scenario.ns, "running", true);
        Ours.writes(&scenario, &second, rest);
        assert_eq!(scenario.live(), SECOND);
        assert!(scenario.is_recorded("addon", &second));
        assert_moved(&scenario);
    }
}
