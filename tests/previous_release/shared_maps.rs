//! What e195dc7 kept in the two ConfigMaps that all addons shared.

use serde_json::json;
use testkit::{ControlPlane, Scenario, merged, namespace, wait_for};

use crate::*;

/// On a control plane of its own, where no other test keeps those ConfigMaps alive.
fn alone() -> Scenario {
    E195DC7.installed(Scenario::on(ControlPlane::fresh()))
}

#[track_caller]
fn assert_moved_and_gone(scenario: &Scenario) {
    assert_moved(scenario);
    for name in [PENDING_ANNOTATIONS, DUE_REVISIONS] {
        assert_eq!(shared_map(scenario, name), None);
    }
}

/// Does this while a webhook that is down guards the Namespace.
fn with_the_namespace_blocked(scenario: &Scenario, action: impl FnOnce()) {
    let api = scenario.api();
    let probe = json!({"metadata": {"labels": {"probe": "1"}}});
    let probe = merged(namespace(&scenario.ns), probe);
    api.apply(&scenario.webhook("namespaces", json!({})));
    scenario.await_webhook(&probe);
    action();
    assert!(shared_map(scenario, PENDING_ANNOTATIONS).is_some());
    api.delete("ValidatingWebhookConfiguration", "", &scenario.ns);
    let path = api.path_of(&probe) + "?dryRun=All";
    wait_for("the webhook to go", || {
        let body = ("application/merge-patch+json", &probe);
        api.send(reqwest::Method::PATCH, &path, Some(body)).0 == 200
    });
}

#[test]
fn a_deferred_record_counts_and_is_written_once_it_can_be() {
    let scenario = alone();
    let second = revision(&scenario, 2);
    with_the_namespace_blocked(&scenario, || {
        E195DC7.writes(&scenario, &second, &UPGRADE);
        assert_eq!(status(Ours, &scenario)["hash"], second.hash());
    });
    assert!(!scenario.is_recorded("addon", &second));
    Ours.writes(&scenario, &second, &[]);
    assert!(scenario.is_recorded("addon", &second));
    assert_moved_and_gone(&scenario);
}

#[test]
fn a_deferred_pause_holds_until_it_is_ended() {
    let scenario = alone();
    let second = revision(&scenario, 2);
    with_the_namespace_blocked(&scenario, || {
        E195DC7.on_addon(&scenario, "pause", &[]).run().succeeds();
        assert_eq!(status(Ours, &scenario)["paused"], true);
    });
    for _ in 0..2 {
        Ours.writes(&scenario, &second, &[]).prints("it is paused");
    }
    Ours.on_addon(&scenario, "resume", &[]).run().succeeds();
    Ours.writes(&scenario, &second, &UPGRADE);
    assert_moved_and_gone(&scenario);
}

#[test]
fn the_note_of_a_due_revision_is_shown_until_that_is_applied() {
    let scenario = alone();
    let second = revision(&scenario, 2);
    E195DC7.on_addon(&scenario, "pause", &[]).run().succeeds();
    E195DC7.writes(&scenario, &second, &[]);
    assert!(shared_map(&scenario, DUE_REVISIONS).is_some());
    let note = status(E195DC7, &scenario)["pending"].take();
    assert_eq!(note["version"], "2.0.0");
    assert_eq!(status(Ours, &scenario)["pending"], note);

    Ours.on_addon(&scenario, "resume", &[]).run().succeeds();
    Ours.writes(&scenario, &second, &UPGRADE);
    assert_eq!(status(Ours, &scenario)["pending"], Value::Null);
    assert_moved_and_gone(&scenario);
}
