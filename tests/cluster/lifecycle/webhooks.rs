//! A rollback needs no webhook of the addon's own.

use testkit::{ControlPlane, merged};

use super::*;

const WEBHOOK: &str = "ValidatingWebhookConfiguration";

fn pruning(addon: Addon, prunes: bool) -> Addon {
    addon.with("prune", json!({"inventory": prunes}))
}

fn deployment(scenario: &Scenario, number: u8) -> Value {
    let image = json!({"image": format!("example.com/app:{number}")});
    scenario.workload("Deployment", "app", "app", image)
}

/// Revision 2 adds a webhook that is down, on every core kind in every namespace. It is in force
/// from the moment that it is written, so it refuses the state, the history and the record too.
fn upgrade_to_a_total_block(scenario: &Scenario, prunes: bool, flags: &[&str]) {
    scenario
        .apply(&[pruning(app(scenario, 1), prunes)])
        .succeeds();
    make_ready(scenario);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
    let webhook = scenario.webhook("*", json!({"namespaceSelector": null, "rules": [rule]}));
    let second = maps(scenario, 2, &[deployment(scenario, 2), webhook]);
    let apply = applying(scenario, &pruning(second, prunes)).args(flags);
    let run = Stopped::after(scenario, apply, |request| {
        request.path.contains("/validatingwebhookconfigurations")
    });
    scenario.await_webhook(&scenario.map("probe", "1"));
    run.finish().exits(1);
}

/// Runs the case for an addon that prunes and for one that does not.
fn gets_past_a_total_block(case: fn(&Scenario, bool)) {
    let cluster = ControlPlane::fresh();
    for prunes in [true, false] {
        let scenario = Scenario::on(cluster.another_admin());
        case(&scenario, prunes);
        assert!(!scenario.has(WEBHOOK, &scenario.ns), "prunes: {prunes}");
        let expected = match prunes {
            true => FIRST,
            false => "changed=1 only1=1 only2=2 same=0",
        };
        assert_eq!(scenario.live(), expected);
        assert_eq!(status(&scenario)["version"], "1.0.0");
        let mark = scenario.cluster.mark();
        let outcome = scenario.command().run();
        assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
    }
}

#[test]
fn an_automatic_rollback_gets_past_a_new_webhook_on_all_core_kinds() {
    gets_past_a_total_block(|scenario, prunes| upgrade_to_a_total_block(scenario, prunes, &[SOON]));
}

#[test]
fn a_rollback_by_hand_gets_past_a_new_webhook_on_all_core_kinds() {
    gets_past_a_total_block(|scenario, prunes| {
        upgrade_to_a_total_block(scenario, prunes, &[]);
        roll_back(scenario).succeeds();
    });
}

#[test]
fn the_older_channel_gets_past_a_new_webhook_on_all_core_kinds() {
    gets_past_a_total_block(|scenario, prunes| {
        upgrade_to_a_total_block(scenario, prunes, &[]);
        scenario
            .apply(&[pruning(app(scenario, 1), prunes)])
            .succeeds();
    });
}

#[test]
fn a_rollback_deletes_a_new_webhook_and_policy_though_the_addon_does_not_prune() {
    let scenario = Scenario::new();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    let policy = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": scenario.ns}, "spec": spec});
    let added = [scenario.webhook("pods", json!({})), policy];
    for addon in [maps(&scenario, 1, &[]), maps(&scenario, 2, &added)] {
        scenario.apply(&[pruning(addon, false)]).succeeds();
    }
    roll_back(&scenario).succeeds();
    assert!(!scenario.has(WEBHOOK, &scenario.ns));
    assert!(!scenario.has("ValidatingAdmissionPolicy", &scenario.ns));
    assert_eq!(scenario.live(), "changed=1 only1=1 only2=2 same=0");
}

/// No webhook has endpoints here, so this one stands for a working one until [`take_down`].
fn dormant_webhook(scenario: &Scenario) -> Value {
    let selector = json!({"namespaceSelector": {"matchLabels": {"down": "true"}}});
    scenario.webhook("configmaps", selector)
}

fn take_down(scenario: &Scenario) {
    let labels = json!({"metadata": {"labels": {"down": "true"}}});
    scenario.edit("test", "Namespace", &scenario.ns, labels);
    scenario.await_webhook(&scenario.map("probe", "1"));
}

#[test]
fn a_rollback_gets_past_a_webhook_that_both_revisions_declare_and_leaves_it_closed() {
    for is_automatic in [true, false] {
        let scenario = Scenario::new();
        let revision = |number| {
            let objects = [deployment(&scenario, number), dormant_webhook(&scenario)];
            maps(&scenario, number, &objects)
        };
        scenario.apply(&[revision(1)]).succeeds();
        make_ready(&scenario);
        let webhook = uid(&scenario, WEBHOOK, &scenario.ns);
        let apply = applying(&scenario, &revision(2));
        if is_automatic {
            leave_overdue(&scenario, apply, &scenario.name("a"));
            take_down(&scenario);
            scenario.command().run().exits(1).prints("Rolled back");
        } else {
            apply.run().succeeds();
            take_down(&scenario);
            roll_back(&scenario).succeeds();
        }
        assert_eq!(uid(&scenario, WEBHOOK, &scenario.ns), webhook);
        assert_eq!(
            scenario.at(WEBHOOK, &scenario.ns, "/webhooks/0/failurePolicy"),
            "Fail"
        );
        assert_stays_held_at(&scenario, 1);
    }
}

#[test]
fn a_rollback_leaves_someone_elses_webhook_alone() {
    let scenario = at_revision(2);
    let name = json!({"metadata": {"name": scenario.name("theirs")}});
    let theirs = scenario
        .api()
        .apply(&merged(dormant_webhook(&scenario), name));
    take_down(&scenario);
    roll_back(&scenario).exits(1).logs("guard.example.com");
    assert_eq!(
        scenario.get(WEBHOOK, &scenario.name("theirs")),
        Some(theirs)
    );
}
