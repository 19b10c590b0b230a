//! Each attempt runs its hooks once, and a rollback runs none.

use super::*;

fn with_migration(scenario: &Scenario, event: &str) -> Addon {
    with_hooks(scenario, 2, &[hook(job(scenario, "migrate"), event, 0, "")])
}

#[test]
fn a_hook_does_not_run_again_because_the_record_could_not_be_written() {
    for event in ["pre-upgrade", "post-upgrade"] {
        let scenario = at_revision(1);
        let second = with_migration(&scenario, event);
        applying(&scenario, &second).run().succeeds();
        let migration = uid(&scenario, "Job", "migrate");
        scenario.api().end_job(&scenario.ns, "migrate", true);
        run_refused(&scenario, scenario.command(), 500, |request| {
            request.is_write() && is_namespace(request)
        })
        .exits(1);
        assert_eq!(scenario.live(), SECOND);

        let mark = scenario.cluster.mark();
        let outcome = scenario.command().run().succeeds();
        assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
        assert_eq!(uid(&scenario, "Job", "migrate"), migration);
        assert!(scenario.is_recorded("a", &second));
    }
}

#[test]
fn a_hook_does_not_run_again_after_a_kill_at_the_record() {
    let scenario = at_revision(1);
    let second = with_migration(&scenario, "pre-upgrade");
    applying(&scenario, &second).run().succeeds();
    let migration = uid(&scenario, "Job", "migrate");
    scenario.api().end_job(&scenario.ns, "migrate", true);
    kill_at(&scenario, scenario.command(), is_namespace);
    scenario.command().run().succeeds();
    assert_eq!(uid(&scenario, "Job", "migrate"), migration);
    assert!(scenario.is_recorded("a", &second));
}

/// After a retry the migration is made anew, once, and the upgrade ends with it.
#[track_caller]
fn assert_runs_afresh(scenario: &Scenario) {
    let old = uid(scenario, "Job", "migrate");
    command(scenario, "retry", &[]).run().succeeds();
    scenario.command().run().succeeds().prints("waits for its");
    let new = uid(scenario, "Job", "migrate");
    assert_ne!(new, old);
    scenario.command().run().succeeds().prints("waits for its");
    scenario.api().end_job(&scenario.ns, "migrate", true);
    scenario.command().run().succeeds();
    assert_eq!(uid(scenario, "Job", "migrate"), new);
    assert_eq!(scenario.live(), SECOND);
}

#[test]
fn a_retry_runs_the_hook_that_failed_afresh() {
    for event in ["pre-upgrade", "post-upgrade"] {
        let scenario = at_revision(1);
        let apply = applying(&scenario, &with_migration(&scenario, event));
        let mut run = apply.args(PATIENTLY).spawn();
        while_running(&mut run, "the hook", |_| scenario.has("Job", "migrate"));
        scenario.api().end_job(&scenario.ns, "migrate", false);
        run.wait().exits(1);
        assert_held_at(&scenario, 1);
        assert_runs_afresh(&scenario);
    }
}

#[test]
fn a_retry_runs_a_hook_that_succeeded_afresh() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &with_migration(&scenario, "pre-upgrade"));
    apply.clone().run().succeeds();
    scenario.api().end_job(&scenario.ns, "migrate", true);
    apply.run().succeeds();
    roll_back(&scenario).succeeds();
    assert_runs_afresh(&scenario);
}

#[test]
fn a_rollback_puts_back_a_hooks_config_map() {
    for is_automatic in [false, true] {
        let scenario = Scenario::new();
        let revision = |number: u8| {
            let settings = scenario.map("settings", &number.to_string());
            let hooks = [hook(settings, "pre-install,pre-upgrade", 0, "")];
            with_hooks(&scenario, number, &hooks)
        };
        scenario.apply(&[revision(1)]).succeeds();
        let apply = applying(&scenario, &revision(2));
        if is_automatic {
            run_refused(&scenario, apply.args(PATIENTLY), 403, |request| {
                request.is_write() && request.path.ends_with("/only2")
            })
            .exits(1)
            .prints("Rolled back");
        } else {
            apply.run().succeeds();
            assert_eq!(scenario.value("settings"), "2");
            roll_back(&scenario).succeeds();
        }
        assert_eq!(scenario.live(), format!("{FIRST} settings=1"));
    }
}

#[test]
fn a_rollback_names_the_hook_that_it_cannot_put_back() {
    let scenario = Scenario::new();
    for number in [1, 2] {
        let mut migration = job(&scenario, "migrate");
        migration["spec"]["template"]["spec"]["containers"][0]["image"] =
            format!("example.com/job:{number}").into();
        let hooks = [hook(migration, "pre-install,pre-upgrade", 0, "")];
        let apply = applying(&scenario, &with_hooks(&scenario, number, &hooks));
        apply.clone().run().succeeds();
        scenario.api().end_job(&scenario.ns, "migrate", true);
        apply.run().succeeds();
    }
    let migration = scenario.get("Job", "migrate");
    let outcome = roll_back(&scenario).succeeds();
    let names_it =
        |line: &str| line.contains("migrate") && line.contains("a rollback runs no hook");
    assert!(outcome.stdout.lines().any(names_it), "{outcome}");
    assert_eq!(scenario.get("Job", "migrate"), migration);
    assert_held_at(&scenario, 1);
}
