//! Nothing is deleted that another addon declares, wherever that addon stands.

use super::*;

fn shared(scenario: &Scenario) -> [Value; 1] {
    [scenario.map("shared", "1")]
}

/// Revision 2 of the addon `a` has added the ConfigMap `shared`. `claim` then brings in other addons,
/// of which one declares it too, and returns their entries. It stays however `a` lets go of it.
#[track_caller]
fn assert_kept_for(claim: fn(&Scenario, &Addon) -> Vec<Addon>) {
    let mut deleted_by = Vec::new();
    for verb in ["delete", "rollback", "apply"] {
        let scenario = at_revision(1);
        let second = maps(&scenario, 2, &shared(&scenario));
        applying(&scenario, &second).run().succeeds();
        let before = uid(&scenario, "ConfigMap", "shared");
        let mut channel = claim(&scenario, &second);
        if verb == "apply" {
            channel.push(maps(&scenario, 3, &[]));
            scenario.apply(&channel).succeeds();
        } else {
            command(&scenario, verb, &["--yes"]).run().succeeds();
        }
        assert!(!scenario.has("ConfigMap", "only2"), "{verb}");
        let after = scenario.get("ConfigMap", "shared").unwrap_or_default();
        if after["metadata"]["uid"] != before {
            deleted_by.push(verb);
        }
    }
    assert_eq!(deleted_by, [""; 0]);
}

fn applied_by_kops(scenario: &Scenario, a: &Addon) -> Vec<Addon> {
    let b = scenario.addon("b", &shared(scenario));
    scenario.files.publish(&[b.clone(), a.clone()]);
    scenario.apply_as_kops("b", &shared(scenario), scenario.kops_record(&b));
    vec![b]
}

fn on_b(scenario: &Scenario, verb: &str, flags: &[&str]) {
    let run = scenario
        .cluster
        .channels(&[verb, "addon", &scenario.name("b")]);
    run.args(flags).run().succeeds();
}

#[test]
fn an_object_stays_for_an_addon_that_only_kops_has_applied() {
    assert_kept_for(applied_by_kops);
}

#[test]
fn an_object_stays_for_a_paused_addon_that_only_kops_has_applied() {
    assert_kept_for(|scenario, a| {
        let channel = applied_by_kops(scenario, a);
        on_b(scenario, "pause", &[]);
        channel
    });
}

#[test]
fn an_object_stays_for_an_addon_that_waits_for_a_dependency() {
    assert_kept_for(|scenario, a| {
        let never_ready = scenario.workload("Deployment", "slow", "slow", json!({}));
        let slow = scenario.addon("slow", &[never_ready]);
        let b = scenario
            .addon("b", &shared(scenario))
            .with("dependsOn", json!([scenario.name("slow")]));
        scenario
            .apply(&[slow.clone(), b.clone(), a.clone()])
            .succeeds();
        assert_eq!(scenario.record("b"), None);
        vec![slow, b]
    });
}

#[test]
fn an_object_stays_for_the_rejected_revision_of_a_held_addon() {
    assert_kept_for(|scenario, a| {
        let rejected = scenario.addon("b", &shared(scenario));
        for b in [
            scenario.addon("b", &[scenario.map("b", "1")]),
            rejected.clone(),
        ] {
            scenario.apply(&[b, a.clone()]).succeeds();
        }
        on_b(scenario, "rollback", &["--yes"]);
        vec![rejected]
    });
}
