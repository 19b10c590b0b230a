//! Installs, upgrades and removals that ask for no protection.

use testkit::wait_for_value;

use super::{BOTH, FIRST, HISTORY, checked, excused, waiting};
use crate::faults::resettable::Resettable;
use crate::faults::subject::{Kind, Revision};
use crate::faults::sweep::{Spoilt, sweep};
use crate::faults::traffic::Fault;

/// The channel goes on offering `to`, or after a kill it may go back to `from`.
fn leaves_no_trace(from: Revision, to: Revision, least_writes: usize) {
    let scenario = &Resettable::new();
    scenario.reset_to(from);
    let before = checked(scenario);
    scenario.apply(to).run().succeeds();
    let after = checked(scenario);
    assert_ne!(before, after);

    let lasting = std::cell::RefCell::new(None);
    let begin = || {
        scenario.reset_to(from);
        lasting.replace(scenario.uid("changed"));
        scenario.apply(to)
    };
    let end_at = |revision| {
        scenario.apply(revision).run().succeeds();
        if ![from, to].contains(&Revision::Without) {
            assert_eq!(scenario.uid("changed"), *lasting.borrow());
        }
        checked(scenario)
    };
    sweep(scenario, BOTH, least_writes, begin, |spoilt| {
        end_at(to).assert_same(&after, &excused(spoilt), "");
    });
    sweep(scenario, &[Fault::Kill], least_writes, begin, |_| {
        let (marked, end) = (scenario.marked_nodes(), end_at(from));
        let context = "The channel went back.";
        end.assert_same(&before, &[HISTORY, "marked nodes"], context);
        // A mark cannot be taken back, as a roll may have begun.
        assert!(end.marked_nodes() >= marked, "{context}");
        if to == Revision::Without || from == Revision::Without {
            assert_eq!(end.marked_nodes(), 0, "{context}");
        }
    });
}

#[test]
fn an_install_leaves_no_trace_of_a_fault() {
    leaves_no_trace(Revision::Without, Revision::One, 10);
}

#[test]
fn an_upgrade_leaves_no_trace_of_a_fault() {
    leaves_no_trace(Revision::One, Revision::Two, 12);
}

#[test]
fn a_removal_leaves_no_trace_of_a_fault() {
    leaves_no_trace(Revision::One, Revision::Without, 10);
}

#[test]
fn an_override_leaves_no_trace_of_a_fault() {
    leaves_no_trace(FIRST, Revision::App(1, Kind::Overridden), 5);
}

#[test]
fn an_upgrade_of_a_sops_manifest_leaves_no_trace_of_a_fault() {
    let [from, to] = [1, 2].map(|number| Revision::App(number, Kind::Encrypted));
    leaves_no_trace(from, to, 9);
}

#[test]
fn a_signed_upgrade_that_has_begun_cannot_be_undone_by_a_replay() {
    let scenario = &Resettable::new();
    let [from, to] = [1, 2].map(|number| Revision::App(number, Kind::Signed));
    let old = std::cell::RefCell::new(Vec::new());
    let begin = || {
        scenario.reset_to(from);
        old.replace(std::fs::read(scenario.channel()).unwrap());
        scenario.apply(to)
    };
    begin().run().succeeds();
    let after = checked(scenario);
    sweep(scenario, BOTH, 10, begin, |spoilt| {
        // The first write has the cluster remember the file.
        if !String::from_utf8_lossy(&spoilt.write.body).contains("accepted.json") {
            std::fs::write(scenario.channel(), &*old.borrow()).unwrap();
            scenario.command().run().exits(1).logs("may be a replay");
        }
        scenario.apply(to).run().succeeds();
        checked(scenario).assert_same(&after, &excused(spoilt), "");
    });
}

#[test]
fn a_chart_that_is_cut_short_goes_on_as_the_install_or_upgrade_that_it_was() {
    let scenario = &Resettable::new();
    let first = Revision::App(1, Kind::InstalledChart);
    let second = Revision::App(2, Kind::Chart);
    for (from, to, absent) in [
        (Revision::Without, first, "on-upgrade"),
        (first, second, "on-install"),
    ] {
        let begin = || {
            scenario.reset_to(from);
            scenario.apply(to)
        };
        begin().run().succeeds();
        let after = checked(scenario);
        assert_eq!(scenario.uid(absent), None);
        sweep(scenario, &[Fault::Kill], 9, begin, |_| {
            scenario.apply(to).run().succeeds();
            checked(scenario).assert_same(&after, &[], "");
        });
    }
}

#[test]
fn each_hook_of_an_upgrade_runs_once() {
    let (scenario, hooked) = (&Resettable::new(), Revision::App(2, Kind::Hooks));
    let upgrade = || waiting(scenario.apply(hooked));
    let begin = || {
        scenario.reset_to(FIRST);
        upgrade()
    };
    let assert_both_ran = || {
        let jobs = Vec::from_iter(scenario.traffic.attempt().jobs.into_keys());
        assert_eq!(jobs, ["post-upgrade", "pre-upgrade"]);
    };
    begin().run().succeeds();
    let after = checked(scenario);
    assert_both_ran();

    sweep(scenario, BOTH, 12, begin, |spoilt: &Spoilt| {
        let outcome = wait_for_value("a hook that was refused to be tried again", || {
            let outcome = upgrade().run();
            let may_back_off = spoilt.is_refusal_of("/jobs");
            (outcome.code == Some(0) || !may_back_off).then_some(outcome)
        });
        outcome.succeeds();
        checked(scenario).assert_same(&after, &excused(spoilt), "");
        assert_both_ran();
    });
}
