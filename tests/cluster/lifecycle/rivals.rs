//! Two commands at work on one addon.

use super::*;

#[test]
fn a_retry_waits_for_the_lease_that_a_rollback_holds() {
    let scenario = at_revision(2);
    let rollback = command(&scenario, "rollback", &["--yes"]);
    let rollback = Stopped::after(&scenario, rollback, is_object);
    let mut retry = command(&scenario, "retry", &[]).spawn();
    while_running(&mut retry, "it waited for the Lease", |retry| {
        retry.log().contains("waiting for Lease")
    });
    rollback.finish().succeeds();
    retry.wait().succeeds();
    assert_eq!(scenario.live(), FIRST);
    assert_eq!(status(&scenario)["version"], "1.0.0");
    scenario.command().run().succeeds().prints("Updated");
    assert_eq!(scenario.live(), SECOND);
}

#[test]
fn a_retry_that_lands_in_a_rollback_with_no_lease_leaves_the_addon_held_or_due() {
    let scenario = at_revision(2);
    let rollback = command(&scenario, "rollback", &["--yes"]);
    let rollback = Stopped::before(&scenario, rollback, is_object);
    command(&scenario, "retry", &[]).run().succeeds();
    rollback.finish();
    let outcome = scenario.command().run().succeeds();
    if status(&scenario)["held"].is_object() {
        assert_stays_held_at(&scenario, 1);
    } else {
        assert_eq!(scenario.live(), SECOND, "{outcome}");
    }
}

#[test]
fn a_pause_does_not_wait_for_the_lease_and_outlasts_the_upgrade_that_holds_it() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[]));
    let upgrade = Stopped::after(&scenario, apply, is_object);
    for verb in ["pause", "resume", "pause"] {
        command(&scenario, verb, &[])
            .run()
            .succeeds()
            .never_says("waiting for Lease");
    }
    upgrade.finish();
    assert_eq!(status(&scenario)["paused"], true);
    command(&scenario, "resume", &[]).run().succeeds();
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), SECOND);
    assert_eq!(status(&scenario)["health"], "Ready");
}

#[test]
fn an_upgrade_that_was_planned_before_a_rival_rejected_it_is_not_applied() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[]));
    let late = Stopped::before(&scenario, apply, |_| true);
    scenario.command().run().succeeds();
    roll_back(&scenario).succeeds();
    let mark = scenario.cluster.mark();
    let outcome = late.finish();
    assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
    assert_stays_held_at(&scenario, 1);
}

#[test]
fn an_upgrade_that_was_planned_before_a_pause_is_not_applied() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[]));
    let late = Stopped::before(&scenario, apply, |_| true);
    command(&scenario, "pause", &[]).run().succeeds();
    let outcome = late.finish();
    assert_eq!(scenario.live(), FIRST, "{outcome}");
    assert_eq!(status(&scenario)["paused"], true);
}

#[test]
fn a_rollback_that_was_planned_before_a_rival_applied_a_fix_does_not_undo_it() {
    let scenario = overdue();
    let late = Stopped::before(&scenario, scenario.command(), is_state);
    let fixed = [maps(&scenario, 3, &[])];
    scenario
        .run("apply", &fixed, &["--yes", "--min-ready=0s"])
        .succeeds();
    let outcome = late.finish();
    // The fix has inherited the protection, so its prune comes with the next pass.
    scenario.command().run().succeeds().prints("Finished");
    assert_eq!(scenario.live(), "changed=3 only3=3 same=0", "{outcome}");
    assert!(scenario.is_recorded("a", &fixed[0]));
    assert_eq!(status(&scenario)["held"], Value::Null);
}
