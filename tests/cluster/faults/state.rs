//! Records and state that are corrupt, from the future, unwritable or large.

use serde_json::json;
use testkit::{Action, Scenario};

use super::{inject, is_state, refusal};

fn overwrite_state(scenario: &Scenario, text: &str) {
    let head = &scenario.states()[0]["metadata"]["name"];
    let patch = json!({"data": {"state.json": text}});
    scenario
        .api()
        .patch("ConfigMap", "kube-system", head.as_str().unwrap(), &patch);
}

fn overwrite_record(scenario: &Scenario, text: &str) {
    let patch =
        json!({"metadata": {"annotations": {format!("addons.k8s.io/{}", scenario.ns): text}}});
    scenario.api().patch("Namespace", "", &scenario.ns, &patch);
}

#[test]
fn corrupt_state_means_apply_again_and_never_delete() {
    for corrupt in [overwrite_record, overwrite_state] {
        let scenario = Scenario::new();
        scenario.install(&["a", "b"], "1");
        corrupt(&scenario, r#"{"channel":"#);
        scenario
            .cluster
            .channels(&["delete", "addon", &scenario.ns, "--yes"])
            .run()
            .exits(1);
        scenario.api().delete("ConfigMap", &scenario.ns, "a");
        scenario.command().run().succeeds().logs("is applied again");
        assert_eq!(scenario.live(), "a=1 b=1");

        corrupt(&scenario, "");
        scenario.publish(&["a"], "2");
        scenario
            .command()
            .run()
            .succeeds()
            .logs("nothing is deleted");
        let mark = scenario.cluster.mark();
        scenario
            .command()
            .run()
            .succeeds()
            .never_says("is applied again");
        assert_eq!(scenario.cluster.writes(mark), []);
        assert_eq!(scenario.live(), "a=2 b=1");
    }
}

#[test]
fn state_in_a_newer_format_is_left_alone() {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "1");
    overwrite_state(&scenario, r#"{"format":2,"shape":"unknown"}"#);
    let before = (scenario.states(), scenario.annotations());
    let refuses = |run: testkit::Run| drop(run.run().exits(1).logs("format 2"));
    refuses(scenario.command());
    scenario.publish(&["a"], "2");
    refuses(scenario.command());
    refuses(
        scenario
            .cluster
            .channels(&["delete", "addon", &scenario.ns, "--yes"]),
    );
    assert_eq!((scenario.states(), scenario.annotations()), before);
    assert_eq!(scenario.live(), "a=1 b=1");
}

#[test]
fn an_unwritable_state_or_record_blocks_no_apply() {
    let is_record = |request: &testkit::Request| request.path.matches('/').count() == 4;
    // Without its state nothing is deleted. The record is only written afterwards.
    for (is_target, live) in [is_state, is_record].into_iter().zip(["a=2 b=1", "a=2"]) {
        let scenario = Scenario::new();
        scenario.install(&["a", "b"], "1");
        let (record, proxy) = (scenario.sole_record(), scenario.cluster.proxy());
        inject(&proxy, move |request| {
            match request.is_write() && is_target(request) {
                true => refusal(403),
                false => Action::Pass,
            }
        });
        scenario.publish(&["a"], "2");
        scenario
            .command_through(&proxy)
            .run()
            .exits(1)
            .logs("injected");
        assert_eq!(
            (scenario.live(), scenario.sole_record()),
            (live.into(), record)
        );
        scenario.install(&["a", "b"], "1");
        assert_eq!(scenario.live(), "a=1 b=1");
    }
}

#[test]
fn an_addon_too_large_for_one_config_map_is_installed_upgraded_and_removed() {
    let scenario = Scenario::new();
    // No other kind takes names this long, and they fill the state with few objects.
    let publish = |numbers: std::ops::Range<usize>| {
        let role = |number| {
            let metadata = json!({"namespace": scenario.ns, "name": format!("{number:r>4000}")});
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata})
        };
        scenario
            .files
            .publish(&[scenario.sole_addon(&Vec::from_iter(numbers.map(role)))]);
    };
    let proxy = scenario.cluster.proxy();
    inject(&proxy, |_| Action::Pass);
    let roles = || scenario.api().list("Role", &scenario.ns).len();
    let assert_parts_are_those_named = || {
        let states = scenario.states();
        let head = states[0]["data"]["state.json"].as_str().unwrap();
        let head: serde_json::Value = serde_json::from_str(head).unwrap();
        assert_eq!(head["parts"].as_array().unwrap().len(), states.len() - 1);
        assert!(states.len() > 3);
    };
    publish(0..270);
    scenario.command_through(&proxy).run().succeeds();
    assert_parts_are_those_named();

    // The parts are written, and then the head is not.
    publish(20..280);
    let head = scenario.states()[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    inject(&proxy, move |request| {
        match request.is_write() && request.path.ends_with(&head) {
            true => refusal(403),
            false => Action::Pass,
        }
    });
    scenario.command_through(&proxy).run().exits(1);
    assert_eq!(roles(), 280);
    inject(&proxy, |_| Action::Pass);
    scenario
        .command_through(&proxy)
        .run()
        .succeeds()
        .never_says("applied again");
    assert_eq!(roles(), 260);
    assert_parts_are_those_named();

    let remove = [
        "delete",
        "addon",
        &scenario.ns,
        "--yes",
        "--max-deletes=260",
    ];
    proxy.channels(&remove).run().succeeds();
    assert_eq!((roles(), scenario.states().len()), (0, 0));
    assert!(scenario.annotations().is_null());
}
