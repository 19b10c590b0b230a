//! A rollback needs no channel and no manifest.

use testkit::{Action, Reply, Server, wait_for};

use super::*;

#[track_caller]
fn assert_rolls_back_after(spoil: fn(&Scenario)) {
    let scenario = overdue();
    spoil(&scenario);
    scenario.command().run().exits(1).prints("Rolled back");
    assert_held_at(&scenario, 1);
    scenario.files.publish(&[app(&scenario, 2)]);
    assert_stays_held_at(&scenario, 1);
}

#[test]
fn an_overdue_upgrade_is_rolled_back_with_its_channel_gone() {
    assert_rolls_back_after(|scenario| std::fs::remove_file(scenario.channel()).unwrap());
}

#[test]
fn an_overdue_upgrade_is_rolled_back_with_its_channel_garbled() {
    assert_rolls_back_after(|scenario| drop(scenario.files.write("channel.yaml", "spec: [")));
}

#[test]
fn an_overdue_upgrade_is_rolled_back_with_its_manifests_gone() {
    assert_rolls_back_after(|scenario| {
        std::fs::remove_dir_all(scenario.files.path().join(scenario.name("a"))).unwrap();
    });
}

#[test]
fn the_loop_rolls_back_an_upgrade_that_cut_it_off_from_its_source() {
    let scenario = ready();
    scenario.files.publish(&[app(&scenario, 2)]);
    let store = Server::files(scenario.files.path());
    let (api, namespace) = (scenario.api().clone(), scenario.ns.clone());
    store.on_request(
        move |_| match api.get("ConfigMap", &namespace, "only2").is_some() {
            true => Action::Reply(Reply::new(404, "not found")),
            false => Action::Pass,
        },
    );
    let apply = scenario.command_for(&store.url("channel.yaml"));
    let runner = apply.args([SOON, "--interval=1h"]).serve();
    wait_for("the rollback", || {
        status(&scenario)["held"].is_object() && scenario.live() == FIRST
    });
    runner.terminate().succeeds();
    assert_stays_held_at(&scenario, 1);
}
