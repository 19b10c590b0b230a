//! `rollback`, `retry`, `pause` and `resume`.

use testkit::Run;

use super::{BOTH, FIRST, SECOND, THIRD, checked, excused, waiting};
use crate::faults::invariants::{check, runs};
use crate::faults::resettable::Resettable;
use crate::faults::subject::{Kind, Revision};
use crate::faults::sweep::sweep;
use crate::faults::traffic::Fault;

/// Applies the revisions in turn, and returns the command that goes back from the last.
fn rollback_after(scenario: &Resettable, revisions: &[Revision]) -> Run {
    scenario.reset_to(revisions[0]);
    for revision in &revisions[1..] {
        waiting(scenario.apply(*revision)).run().succeeds();
    }
    scenario.roll_nodes();
    scenario.tell("rollback").args(["--yes"])
}

#[test]
fn a_rollback_that_is_run_again_with_no_source_goes_back_one_revision() {
    let scenario = &Resettable::new();
    let begin = || {
        let rollback = rollback_after(scenario, &[FIRST, SECOND, THIRD]);
        drop(scenario.without_source());
        rollback
    };
    begin().run().succeeds();
    let after = checked(scenario);
    assert!(runs(SECOND, &scenario.objects()));

    sweep(scenario, BOTH, 8, begin, |spoilt| {
        if spoilt.outcome.code != Some(0) {
            scenario.tell("rollback").args(["--yes"]).run().succeeds();
        }
        checked(scenario).assert_same(&after, &excused(spoilt), "");
    });
}

fn is_done_or_not_begun_after_an_apply(revisions: &[Revision], faults: &[Fault]) {
    let scenario = &Resettable::new();
    let apply = || {
        let last = *revisions.last().unwrap();
        scenario.apply(last).run().succeeds();
        checked(scenario)
    };
    let rollback = rollback_after(scenario, revisions);
    let before = apply();
    rollback.run().succeeds();
    let after = apply();
    assert_ne!(before, after);

    let begin = || rollback_after(scenario, revisions);
    sweep(scenario, faults, 8, begin, |spoilt| {
        let has_begun = spoilt.status.is_held() || spoilt.status.is_unfinished();
        assert!(has_begun || spoilt.outcome.code != Some(0));
        let expected = if has_begun { &after } else { &before };
        apply().assert_same(expected, &excused(spoilt), "");
    });
}

#[test]
fn an_apply_finishes_a_rollback_that_has_begun() {
    is_done_or_not_begun_after_an_apply(&[FIRST, SECOND, THIRD], BOTH);
}

#[test]
fn an_apply_finishes_a_rollback_that_makes_a_crd_and_a_namespace_again() {
    is_done_or_not_begun_after_an_apply(&[Revision::One, Revision::Two], &[Fault::Kill]);
}

#[test]
fn a_retry_leaves_the_addon_held_or_due_and_its_hooks_run_afresh() {
    let (scenario, hooked) = (&Resettable::new(), Revision::App(2, Kind::Hooks));
    let apply = || waiting(scenario.apply(hooked)).run().succeeds();
    let begin = || {
        scenario.reset_to(FIRST);
        apply();
        scenario.tell("rollback").args(["--yes"]).run().succeeds();
        scenario.tell("retry")
    };
    begin().run().succeeds();
    check(scenario);
    apply();
    let after = checked(scenario);

    sweep(scenario, BOTH, 1, begin, |spoilt| {
        if spoilt.status.is_held() {
            assert_ne!(spoilt.outcome.code, Some(0));
            apply();
            assert!(check(scenario).is_rolled_back());
            scenario.tell("retry").run().succeeds();
        }
        apply();
        checked(scenario).assert_same(&after, &excused(spoilt), "");
        assert!(runs(hooked, &scenario.objects()));
        assert_eq!(scenario.traffic.attempt().jobs.len(), 2);
    });
}

#[test]
fn a_pass_obeys_what_status_says_of_a_pause_or_a_resume() {
    let scenario = &Resettable::new();
    let upgrade = |is_paused| {
        scenario.apply(SECOND).run().succeeds();
        let snapshot = checked(scenario);
        let running = if is_paused { FIRST } else { SECOND };
        assert!(runs(running, &scenario.objects()));
        snapshot
    };
    for (verb, pauses) in [("pause", true), ("resume", false)] {
        let begin = || {
            scenario.reset_to(FIRST);
            if !pauses {
                scenario.tell("pause").run().succeeds();
            }
            scenario.tell(verb)
        };
        drop(begin());
        let not_done = upgrade(!pauses);
        begin().run().succeeds();
        let done = upgrade(pauses);

        sweep(scenario, BOTH, 1, begin, |spoilt| {
            let is_paused = spoilt.status.row["paused"] == true;
            let is_done = is_paused == pauses;
            assert!(is_done || spoilt.outcome.code != Some(0));
            let expected = if is_done { &done } else { &not_done };
            upgrade(is_paused).assert_same(expected, &[], verb);
        });
    }
}
