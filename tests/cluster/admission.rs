//! An addon's own webhooks and policies block neither its repair nor our records.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Addon, ControlPlane, Scenario, by_inventory, merged, wait_for};

const PENDING: &str = "kOps cannot see it yet";

fn addon(scenario: &Scenario, objects: &[Value]) -> [Addon; 1] {
    [by_inventory(scenario.addon("a", objects))]
}

/// A policy and its binding, which refuse every update and delete of the namespace's ConfigMaps.
fn policy(scenario: &Scenario) -> Vec<Value> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE", "DELETE"], "resources": ["configmaps"]});
    let constraints = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scenario.ns}}, "resourceRules": [rule]});
    let object = |kind, spec| {
        scenario.object(
            "admissionregistration.k8s.io/v1",
            kind,
            &scenario.ns,
            json!({"spec": spec}),
        )
    };
    vec![
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": scenario.ns, "validationActions": ["Deny"]}),
        ),
    ]
}

fn await_admission(scenario: &Scenario, object: &Value, refuses: bool) {
    let path = scenario.api().path_of(object) + "?dryRun=All";
    let patch = json!({"metadata": {"labels": {"probe": "1"}}});
    wait_for("admission to change", || {
        (scenario
            .api()
            .send(
                Method::PATCH,
                &path,
                Some(("application/merge-patch+json", &patch)),
            )
            .0
            != 200)
            == refuses
    });
}

#[test]
fn a_dropped_webhook_or_policy_is_pruned_before_what_it_guards() {
    for is_policy in [false, true] {
        let scenario = Scenario::new();
        let guard = if is_policy {
            policy(&scenario)
        } else {
            vec![scenario.webhook("configmaps", json!({}))]
        };
        let with =
            |value, more: &[Value]| addon(&scenario, &[&[scenario.map("a", value)], more].concat());
        scenario.apply(&with("1", &guard)).succeeds();
        await_admission(&scenario, &scenario.map("a", "1"), true);
        // It stays while it is declared, and while the upgrade has another fault.
        scenario.apply(&with("2", &guard)).exits(1);
        scenario
            .apply(&with("2", &[scenario.invalid("bad")]))
            .exits(1);
        assert!(
            scenario.has(guard[0]["kind"].as_str().unwrap(), &scenario.ns)
                && scenario.value("a") == "1"
        );
        scenario.apply(&with("2", &[])).succeeds().prints("Updated");
        assert_eq!(scenario.value("a"), "2");
    }
}

#[test]
fn an_addons_own_policy_does_not_block_its_removal() {
    let scenario = Scenario::new();
    scenario
        .apply(&addon(
            &scenario,
            &[policy(&scenario), vec![scenario.map("a", "1")]].concat(),
        ))
        .succeeds();
    await_admission(&scenario, &scenario.map("a", "1"), true);
    scenario
        .cluster
        .channels(&["delete", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds();
    assert_eq!(scenario.live(), "");
}

#[test]
fn someone_elses_webhook_is_no_reason_to_prune_ours_early() {
    let scenario = Scenario::new();
    let ours = scenario.webhook("pods", json!({"name": "ours.example.com"}));
    scenario
        .apply(&addon(&scenario, &[scenario.map("a", "1"), ours]))
        .succeeds();
    scenario.api().apply(&merged(
        scenario.webhook("configmaps", json!({})),
        json!({"metadata": {"name": scenario.name("theirs")}}),
    ));
    await_admission(&scenario, &scenario.map("a", "1"), true);
    scenario
        .apply(&addon(&scenario, &[scenario.map("a", "2")]))
        .exits(1);
    assert!(scenario.has("ValidatingWebhookConfiguration", &scenario.ns));
}

#[test]
fn a_dropped_webhook_that_refuses_our_state_is_pruned() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let selector = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}});
    scenario
        .apply(&addon(
            &scenario,
            &[
                scenario.map("old", "1"),
                scenario.webhook("pods", selector.clone()),
            ],
        ))
        .succeeds();
    scenario
        .api()
        .apply_as("kops", &scenario.webhook("configmaps", selector));
    await_admission(&scenario, &scenario.states()[0], true);
    scenario
        .apply(&addon(&scenario, &[scenario.map("new", "1")]))
        .succeeds()
        .prints("Updated");
    assert_eq!(scenario.live(), "new=1");
}

#[test]
fn records_wait_while_admission_refuses_their_namespace() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let (namespace, hook) = (
        testkit::namespace(&scenario.ns),
        scenario.webhook("namespaces", json!({})),
    );
    let other = |name, value| by_inventory(scenario.addon(name, &[scenario.map(name, value)]));
    let run = |verb, name| {
        scenario
            .cluster
            .channels(&[verb, "addon", &scenario.name(name)])
    };
    let listed = || {
        scenario
            .cluster
            .channels(&["get", "addons"])
            .run()
            .succeeds()
    };
    scenario
        .apply(&[other("b", "1"), other("gone", "1")])
        .succeeds();
    let guard = by_inventory(scenario.addon("a", std::slice::from_ref(&hook)));
    scenario
        .apply(&[guard.clone(), other("b", "1")])
        .succeeds()
        .prints("Updated");
    await_admission(&scenario, &namespace, true);
    let before = scenario.annotations();

    let channel = |value| [guard.clone(), other("b", value), other("new", "1")];
    scenario
        .apply(&channel("2"))
        .succeeds()
        .prints("Updated")
        .logs(PENDING);
    let mark = scenario.cluster.mark();
    scenario
        .apply(&channel("2"))
        .succeeds()
        .prints("No update required")
        .logs(PENDING);
    assert_eq!(scenario.cluster.writes(mark), []);
    run("pause", "b").run().succeeds();
    scenario
        .apply(&channel("3"))
        .succeeds()
        .prints("it is paused");
    run("delete", "gone")
        .args(["--yes"])
        .run()
        .succeeds()
        .logs(PENDING);
    listed().prints(&other("b", "2").hash()).never_says("gone");
    assert_eq!(
        (scenario.live(), scenario.annotations()),
        ("b=2 new=1".to_owned(), before)
    );

    run("delete", "a").args(["--yes"]).run().succeeds();
    await_admission(&scenario, &namespace, false);
    // What kOps has recorded since is newer than what is pending.
    let theirs = other("new", "theirs");
    scenario.apply_as_kops(
        "new",
        &[scenario.map("new", "theirs")],
        scenario.kops_record(&theirs),
    );
    scenario
        .apply(&[other("b", "3"), theirs.clone()])
        .succeeds()
        .prints("it is paused")
        .never_says(PENDING);
    assert!(scenario.is_recorded("b", &other("b", "2")) && scenario.is_recorded("new", &theirs));
    assert!(scenario.record("gone").is_none() && scenario.record("a").is_none());
}
