//! Upgrades under `--rollback-on-failure`.

use super::{BOTH, BRIEFLY, FIRST, HISTORY, LATE, SECOND, checked, excused, waiting};
use crate::faults::invariants::{SOON, assert_rolls_back, check, is_bad_revision_live, runs};
use crate::faults::resettable::Resettable;
use crate::faults::subject::{Kind, Revision};
use crate::faults::sweep::sweep;
use crate::faults::traffic::Fault;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Stays,
    /// It goes with the write of the broken Deployment, or at the fault if that comes first.
    IsLost,
}

#[test]
fn a_good_upgrade_ends_ready() {
    let scenario = &Resettable::new();
    let upgrade = || waiting(scenario.apply(SECOND)).args([LATE, BRIEFLY]);
    let begin = || {
        scenario.reset_to(FIRST);
        upgrade()
    };
    begin().run().succeeds();
    let after = checked(scenario);

    sweep(scenario, BOTH, 9, begin, |spoilt| {
        let mut except = excused(spoilt);
        // A refusal is a reason to roll back. A kill is none.
        if spoilt.fault == Fault::Refuse && spoilt.status.is_held() {
            scenario.apply(SECOND).run().exits(1);
            assert!(check(scenario).is_rolled_back() && runs(FIRST, &scenario.objects()));
            scenario.tell("retry").run().succeeds();
            except.push(HISTORY);
        }
        upgrade().run().succeeds();
        checked(scenario).assert_same(&after, &except, "");
    });
}

#[test]
fn a_window_that_closes_stops_only_an_upgrade_that_has_not_begun() {
    let (scenario, next) = (&Resettable::new(), Revision::App(2, Kind::Hooks));
    let upgrade = || waiting(scenario.apply(next)).args([LATE, BRIEFLY]);
    let begin = || {
        scenario.reset_to(FIRST);
        upgrade()
    };
    sweep(scenario, &[Fault::Kill], 9, begin, |spoilt| {
        let has_begun = spoilt.status.row["version"] == next.version();
        scenario.is_window_closed.set(true);
        upgrade().run().succeeds();
        let status = check(scenario);
        assert!(runs(
            if has_begun { next } else { FIRST },
            &scenario.objects()
        ));
        assert!(status.row["readySince"].is_string(), "{}", status.row);
        assert_eq!(status.row["pending"]["reason"] == "Window", !has_begun);
    });
}

fn ends_rolled_back(kind: Kind, flag: &str, source: Source, faults: &[Fault]) {
    let (scenario, bad) = (&Resettable::new(), Revision::App(2, kind));
    let upgrade = || scenario.apply(bad).args([flag]);
    scenario.reset_to(FIRST);
    upgrade().run().exits(1).prints("Rolled back");
    let after = checked(scenario);
    assert!(runs(FIRST, &scenario.objects()));

    let begin = || {
        scenario.reset_to(FIRST);
        if source == Source::IsLost {
            let channel = Some(scenario.channel());
            scenario.traffic.lose_with_broken_deployment(channel);
        }
        upgrade()
    };
    sweep(scenario, faults, 9, begin, |spoilt| {
        scenario.traffic.lose_with_broken_deployment(None);
        if is_bad_revision_live(scenario, &scenario.objects()) || spoilt.status.is_held() {
            assert_rolls_back(scenario, spoilt.status.clone(), || match source {
                Source::Stays => scenario.apply(bad),
                Source::IsLost => scenario.without_source(),
            });
        }
        // This is the upgrade if that had not begun, and otherwise a pass that must not undo the hold.
        upgrade().run().exits(1);
        let mut except = Vec::new();
        // A revision that is cut short may not be saved, and may not get as far as its hooks.
        if spoilt.fault == Fault::Refuse || source == Source::IsLost {
            except.extend([HISTORY, "Job/"]);
        }
        checked(scenario).assert_same(&after, &except, "");
    });
}

#[test]
fn an_upgrade_that_is_not_ready_in_time_ends_rolled_back() {
    ends_rolled_back(Kind::NeverReady, SOON, Source::Stays, &[Fault::Kill]);
}

#[test]
fn an_upgrade_that_cuts_off_its_source_ends_rolled_back() {
    ends_rolled_back(Kind::NeverReady, SOON, Source::IsLost, BOTH);
}

#[test]
fn an_upgrade_whose_hook_fails_ends_rolled_back() {
    ends_rolled_back(Kind::FailingHook, LATE, Source::Stays, BOTH);
}
