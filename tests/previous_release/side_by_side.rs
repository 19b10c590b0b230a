//! A loop of e195dc7 beside ours, as during a roll of the control plane.

use testkit::{ControlPlane, Running, Scenario, wait_for};

use crate::*;

/// Waits for a condition, and checks `/readyz` of every runner each time that it looks.
#[track_caller]
fn stay_ready_until(runners: &[Running], description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || {
        for runner in runners {
            let (code, body) = runner.get("/readyz");
            assert_eq!(code, 200, "{body}");
        }
        condition()
    });
}

fn let_passes_go_by(runners: &[Running]) {
    for runner in runners {
        let enough = runner.metric("channels_passes_total") + 4.0;
        stay_ready_until(runners, "further passes", || {
            runner.metric("channels_passes_total") >= enough
        });
    }
}

#[test]
fn both_loops_stay_ready_through_upgrades_and_a_hold_and_write_each_object_once() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let runners = [E195DC7, Ours].map(|release| {
        let apply = release.applying(&scenario, &revision(&scenario, 1));
        let runner = apply.args(["--interval=100ms"]).serve();
        runner.wait_for_probe("/readyz", 200, "ok");
        runner
    });
    make_ready(&scenario, "app");
    let settles_with = |mark, expected: [&str; 3]| {
        let_passes_go_by(&runners);
        let mut writes = scenario.object_writes(mark);
        writes.sort();
        assert_eq!(writes, expected);

        let mark = scenario.cluster.mark();
        let_passes_go_by(&runners);
        let mut writes = scenario.cluster.writes(mark);
        writes.retain(|write| write.resource != "events");
        assert_eq!(writes, []);
    };
    let publish = |number, expected| {
        let mark = scenario.cluster.mark();
        let addon = revision(&scenario, number);
        scenario.files.publish(std::slice::from_ref(&addon));
        stay_ready_until(&runners, "the record", || {
            scenario.is_recorded("addon", &addon)
        });
        settles_with(mark, expected);
    };
    publish(2, UPGRADE);
    publish(1, DOWNGRADE);
    publish(3, UPGRADE);

    let mark = scenario.cluster.mark();
    let mut rollback = Ours.on_addon(&scenario, "rollback", &["--yes"]).spawn();
    stay_ready_until(&runners, "the rollback", || !rollback.is_running());
    rollback.wait().succeeds();
    settles_with(mark, DOWNGRADE);
    assert_eq!(scenario.live(), FIRST);
    assert!(status(Ours, &scenario)["held"].is_object());

    let fixed = revision(&scenario, 4);
    let mark = scenario.cluster.mark();
    scenario.files.publish(std::slice::from_ref(&fixed));
    stay_ready_until(&runners, "the end of the hold", || {
        scenario.is_recorded("addon", &fixed)
    });
    let_passes_go_by(&runners);
    let mut writes = scenario.object_writes(mark);
    writes.retain(|write| !is_resent_after_a_hold(write));
    writes.sort();
    assert_eq!(writes, UPGRADE);
    for runner in runners {
        let errors = runner.metric("channels_pass_errors_total");
        assert_eq!(errors, 0.0, "{}", runner.log());
        runner.terminate().succeeds();
    }
}
