//! Overrides through failed reads and rollbacks.

use super::*;

/// Writes an overrides file for the addon `a`, and returns its path.
fn overrides(scenario: &Scenario, mut changes: Value) -> String {
    changes["addon"] = scenario.name("a").into();
    let file = json!({"kind": "Addons", "spec": {"overrides": [changes]}});
    let path = scenario.files.write("overrides.yaml", file.to_string());
    path.display().to_string()
}

fn patch_same(scenario: &Scenario) -> String {
    let patch = json!({"target": {"name": "same"}, "patch": {"data": {"value": "mine"}}});
    overrides(scenario, json!({"patches": [patch]}))
}

#[test]
fn a_rotated_password_whose_secret_cannot_be_read_fails_the_addon() {
    let scenario = Scenario::new();
    let content = json!({"stringData": {"key": "${password}"}});
    let addon = scenario
        .addon("a", &[scenario.object("v1", "Secret", "login", content)])
        .with("values", json!({"password": null}));
    let with = |password| overrides(&scenario, json!({"values": {"password": password}}));
    let apply = applying(&scenario, &addon).args([with("hunter2")]);
    apply.clone().run().succeeds();
    let arguments = ["diff", "channel", &scenario.channel(), &with("hunter3")];
    let diff = scenario.cluster.channels(&arguments);
    for (run, status, code) in [(&apply, 500, 1), (&apply, 403, 1), (&diff, 403, 2)] {
        run_refused(&scenario, run.clone(), status, |request| {
            request.method.is_safe() && request.path.contains("/secrets") && !is_history(request)
        })
        .exits(code)
        .logs("injected")
        .never_says("hunter");
    }
    apply.run().succeeds().prints("Updated");
    assert_eq!(scenario.at("Secret", "login", "/data/key"), "aHVudGVyMw==");
}

#[test]
fn the_file_of_a_first_override_can_be_dropped_after_its_rollback() {
    for is_automatic in [false, true] {
        let scenario = at_revision(1);
        let apply = scenario.command().args([patch_same(&scenario)]);
        if is_automatic {
            run_refused(&scenario, apply.args(PATIENTLY), 403, |request| {
                request.is_write() && String::from_utf8_lossy(&request.body).contains("\"mine\"")
            })
            .exits(1)
            .prints("Rolled back");
        } else {
            apply.run().succeeds();
            roll_back(&scenario).succeeds();
        }
        assert_held_at(&scenario, 1);
        scenario.apply(&[maps(&scenario, 2, &[])]).succeeds();
        assert_eq!(scenario.live(), SECOND);
        assert_eq!(status(&scenario)["overrides"], Value::Null);
    }
}

#[test]
fn the_file_of_an_override_that_a_rollback_went_back_to_is_still_needed() {
    let scenario = Scenario::new();
    let file = patch_same(&scenario);
    for number in [1, 2] {
        let apply = applying(&scenario, &maps(&scenario, number, &[]));
        apply.args([&file]).run().succeeds();
    }
    roll_back(&scenario).succeeds();
    scenario
        .apply(&[maps(&scenario, 3, &[])])
        .exits(1)
        .logs("--forget-overrides");
    assert_eq!(scenario.live(), "changed=1 only1=1 same=mine");
}

#[test]
fn a_file_that_cannot_be_loaded_does_not_end_a_hold() {
    let scenario = at_revision(1);
    let apply = applying(&scenario, &maps(&scenario, 2, &[])).args([patch_same(&scenario)]);
    apply.clone().run().succeeds();
    roll_back(&scenario).succeeds();
    scenario.files.write("overrides.yaml", "spec: [");
    apply.clone().run().exits(1).logs("overrides.yaml");
    assert_held_at(&scenario, 1);
    patch_same(&scenario);
    apply.run().succeeds().prints("held at revision 1");
    assert_held_at(&scenario, 1);
}
