//! A rollback that is killed goes on to the same revision.

use testkit::Request;

use super::*;

/// Every write but that of the state.
fn is_after_the_state(request: &Request) -> bool {
    !is_state(request)
}

fn rolling_back(scenario: &Scenario) -> Run {
    command(scenario, "rollback", &["--yes"])
}

#[test]
fn an_automatic_rollback_that_is_killed_as_it_begins_goes_on() {
    let scenario = overdue();
    kill_at(&scenario, scenario.command(), |request| {
        is_namespace(request) || is_object(request)
    });
    assert_ne!(status(&scenario)["health"], "Ready");
    scenario.command().run().exits(1).logs("automatically");
    assert_stays_held_at(&scenario, 1);
}

#[test]
fn a_killed_automatic_rollback_goes_on_though_the_rejected_revision_becomes_ready() {
    let filters: [Filter; 2] = [is_deployment, |request| {
        is_namespace(request) || is_object(request)
    }];
    for is_fatal in filters {
        let scenario = overdue();
        kill_at(&scenario, scenario.command(), is_fatal);
        make_ready(&scenario);
        scenario.command().run().exits(1).logs("automatically");
        assert_stays_held_at(&scenario, 1);
    }
}

#[test]
fn a_killed_rollback_that_is_run_again_goes_to_the_same_revision() {
    let filters: [Filter; 3] = [is_object, is_after_the_state, |request| {
        request.method == "DELETE" && is_object(request)
    }];
    for is_fatal in filters {
        let scenario = at_revision(3);
        kill_at(&scenario, rolling_back(&scenario), is_fatal);
        roll_back(&scenario).succeeds();
        assert_stays_held_at(&scenario, 2);
    }
}

#[test]
fn the_next_apply_finishes_a_killed_rollback() {
    for is_fatal in [is_object, is_after_the_state] {
        let scenario = at_revision(3);
        kill_at(&scenario, rolling_back(&scenario), is_fatal);
        scenario.command().run().succeeds();
        assert_stays_held_at(&scenario, 2);
    }
}

#[test]
fn a_killed_rollback_to_a_named_revision_keeps_its_target() {
    let scenario = at_revision(3);
    let run = rolling_back(&scenario).args(["--to=1"]);
    kill_at(&scenario, run, is_after_the_state);
    scenario.command().run().succeeds();
    assert_stays_held_at(&scenario, 1);
}
