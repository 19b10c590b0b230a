//! Addons that no earlier runner is at work on.

use serde_json::json;
use testkit::{ControlPlane, Scenario, by_inventory, merged};

use crate::interrupt::run_refused;
use crate::*;

#[test]
fn an_installed_addon_is_current_and_is_upgraded_watched_and_removed() {
    for earlier in EARLIER {
        let scenario = earlier.installed(Scenario::new());
        let mark = scenario.cluster.mark();
        let outcome = Ours.writes(&scenario, &revision(&scenario, 1), &[]);
        assert_eq!(outcome.stdout, "No update required\n");
        // 04112b2 kept no history, so the revision that runs is saved, and the state moved with that.
        let mut writes = scenario.cluster.writes(mark);
        if earlier != E195DC7 {
            writes.retain(|write| write.resource != "secrets" && !write.is_lease_or_state());
        }
        assert_eq!(writes, []);
        let diff = Ours.command(&scenario, &["diff", "channel", &scenario.channel()]);
        assert_eq!(diff.run().succeeds().stdout, "");

        let edit = json!({"data": {"value": "edited"}});
        scenario.edit("kubectl-edit", "ConfigMap", "old", edit);
        Ours.writes(&scenario, &revision(&scenario, 1), &[])
            .logs("changed by kubectl-edit");
        Ours.writes(&scenario, &revision(&scenario, 2), &UPGRADE);
        assert_moved(&scenario);

        let rollback = Ours.on_addon(&scenario, "rollback", &["--yes"]);
        assert_writes(&scenario, rollback, &DOWNGRADE).succeeds();
        assert_moved(&scenario);
        let delete = Ours.on_addon(&scenario, "delete", &["--yes"]);
        delete.run().succeeds();
        assert_eq!(scenario.live(), "");
        assert_eq!(scenario.states().len(), 0);
    }
}

#[test]
fn a_pause_holds_until_it_is_ended() {
    for earlier in EARLIER {
        let scenario = earlier.installed(Scenario::new());
        let second = revision(&scenario, 2);
        earlier.on_addon(&scenario, "pause", &[]).run().succeeds();
        assert_eq!(status(Ours, &scenario)["paused"], true);
        for _ in 0..2 {
            Ours.writes(&scenario, &second, &[]).prints("it is paused");
        }
        assert_writes(&scenario, Ours.on_addon(&scenario, "resume", &[]), &[]).succeeds();
        Ours.writes(&scenario, &second, &UPGRADE);
        assert_moved(&scenario);
    }
}

#[test]
fn a_pause_outlasts_its_move() {
    let scenario = E195DC7.installed(Scenario::new());
    let third = revision(&scenario, 3);
    E195DC7.writes(&scenario, &revision(&scenario, 2), &UPGRADE);
    E195DC7.on_addon(&scenario, "pause", &[]).run().succeeds();
    let rollback = Ours.on_addon(&scenario, "rollback", &["--yes"]);
    assert_writes(&scenario, rollback, &DOWNGRADE).succeeds();
    assert_moved(&scenario);
    Ours.writes(&scenario, &third, &[]).prints("it is paused");
}

#[test]
fn a_failed_install_or_upgrade_is_finished_with_the_writes_that_it_lacks() {
    for earlier in EARLIER {
        for (scenario, number, rest) in [
            (Scenario::new(), 1, &["patch configmaps/b"][..]),
            (
                earlier.installed(Scenario::new()),
                2,
                &["delete configmaps/old", "patch configmaps/b"],
            ),
        ] {
            let addon = revision(&scenario, number);
            let apply = earlier.applying(&scenario, &addon);
            run_refused(&scenario, apply, 403, |request| {
                request.is_write() && request.path.ends_with("/configmaps/b")
            })
            .exits(1);
            make_ready(&scenario, "app");
            assert_ne!(status(Ours, &scenario)["health"], "Ready");
            Ours.writes(&scenario, &addon, rest).prints("Updated");
            assert_eq!(status(Ours, &scenario)["health"], "Ready");
            assert_moved(&scenario);
        }
    }
}

#[test]
fn what_04112b2_found_and_applied_stays_the_addons_own() {
    let scenario = Scenario::new();
    scenario.api().apply(&scenario.map("old", "theirs"));
    let scenario = EARLIER[0].installed(scenario);
    Ours.writes(&scenario, &revision(&scenario, 2), &UPGRADE);
}

#[test]
fn what_e195dc7_found_is_released_and_not_deleted() {
    for is_updated_first in [false, true] {
        let scenario = Scenario::new();
        let theirs = json!({"data": {"theirs": "1"}});
        let theirs = merged(scenario.map("found", "theirs"), theirs);
        scenario.api().apply(&theirs);
        let addon = |names: &[&str], value| {
            by_inventory(scenario.addon("addon", &scenario.maps(names, value)))
        };
        let first = addon(&["a", "found"], "1");
        E195DC7.applying(&scenario, &first).run().succeeds();
        let annotations = || scenario.at("ConfigMap", "found", "/metadata/annotations");
        assert_eq!(annotations()["channels.addons.k8s.io/keep"], "found");

        Ours.writes(&scenario, &first, &[]);
        let mut value = "1";
        if is_updated_first {
            value = "2";
            let both = ["patch configmaps/a", "patch configmaps/found"];
            Ours.writes(&scenario, &addon(&["a", "found"], value), &both);
        }
        Ours.applying(&scenario, &addon(&["a"], "3"))
            .run()
            .succeeds()
            .prints("Release ConfigMap");
        assert_eq!(
            scenario.at("ConfigMap", "found", "/data"),
            json!({"theirs": "1", "value": value})
        );
        assert_eq!(annotations(), Value::Null);
        assert_moved(&scenario);
    }
}

#[test]
fn the_overrides_that_e195dc7_applied_stay_in_force() {
    let scenario = Scenario::new();
    let patches = json!([{"target": {"name": "a"}, "patch": {"data": {"value": "mine"}}}]);
    let spec = json!({"kind": "Addons", "spec": {"overrides": [{"addon": scenario.name("addon"), "patches": patches}]}});
    let file = scenario.files.write("overrides.yaml", spec.to_string());
    let apply =
        |release: Release, number| release.applying(&scenario, &revision(&scenario, number));
    apply(E195DC7, 1).args([&file]).run().succeeds();
    let in_force = status(E195DC7, &scenario)["overrides"].take();
    assert!(in_force.is_array());
    assert_eq!(status(Ours, &scenario)["overrides"], in_force);

    assert_writes(&scenario, apply(Ours, 1).args([&file]), &[]).prints("No update required");
    assert_writes(&scenario, apply(Ours, 2), &[])
        .exits(1)
        .logs("--forget-overrides");
    let writes = ["delete configmaps/old", "patch configmaps/b"];
    assert_writes(&scenario, apply(Ours, 2).args([&file]), &writes).succeeds();
    assert_eq!(scenario.live(), "a=mine b=2");
    assert_moved(&scenario);
}

#[test]
fn the_bundled_channel_of_04112b2_becomes_ours_in_one_apply() {
    let scenario = Scenario::on(ControlPlane::fresh());
    build::unpack(build::COMMITS[0], scenario.files.path());
    let apply = |release: Release, root: &str| {
        let channel = format!("{root}/channels/stable.yaml");
        let run = release.command(&scenario, &["apply", "channel", &channel, "--yes"]);
        run.run().succeeds()
    };
    apply(EARLIER[0], scenario.files.path().to_str().unwrap());
    apply(Ours, env!("CARGO_MANIFEST_DIR"));
    assert_eq!(scenario.api().list("DaemonSet", "kube-flannel").len(), 1);
    apply(Ours, env!("CARGO_MANIFEST_DIR")).prints("No update required");
}
