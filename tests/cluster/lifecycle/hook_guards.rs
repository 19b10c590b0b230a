//! A hook's object has the dry run and the guards that any other object has.

use testkit::merged;

use super::*;

fn before_each(object: Value) -> Value {
    hook(object, "pre-install,pre-upgrade", 0, "")
}

fn credentials(scenario: &Scenario, value: &str) -> [Value; 2] {
    [
        scenario.object("v1", "ServiceAccount", "runner", json!({})),
        secret(scenario, "token", value),
    ]
}

#[track_caller]
fn credential_uids(scenario: &Scenario) -> [Value; 2] {
    [
        uid(scenario, "ServiceAccount", "runner"),
        uid(scenario, "Secret", "token"),
    ]
}

#[test]
fn objects_stay_when_their_entry_turns_hooks_on() {
    let mut lost = Vec::new();
    for events in ["pre-install", "pre-install,pre-upgrade", "post-upgrade"] {
        // The setting comes alone, or with a new revision.
        for number in [1, 2] {
            let scenario = Scenario::new();
            let hooks = credentials(&scenario, "AAAA").map(|object| hook(object, events, 0, ""));
            scenario.apply(&[maps(&scenario, 1, &hooks)]).succeeds();
            for number in [number, number, number, 3, 3] {
                scenario
                    .apply(&[with_hooks(&scenario, number, &hooks)])
                    .succeeds();
                if !scenario.has("ServiceAccount", "runner") || !scenario.has("Secret", "token") {
                    lost.push(format!("{events}, at revision {number}"));
                    break;
                }
            }
        }
    }
    assert_eq!(lost, [""; 0]);
}

#[test]
fn objects_that_become_hooks_and_ordinary_again_are_updated_in_place() {
    let scenario = Scenario::new();
    let first = with_hooks(&scenario, 1, &credentials(&scenario, "AAAA"));
    scenario.apply(&[first]).succeeds();
    let before = credential_uids(&scenario);
    for (number, value, objects) in [
        (2, "BBBB", credentials(&scenario, "BBBB").map(before_each)),
        (3, "CCCC", credentials(&scenario, "CCCC")),
    ] {
        let channel = [with_hooks(&scenario, number, &objects)];
        for said in ["Updated", "No update required"] {
            scenario.apply(&channel).succeeds().prints(said);
            assert_eq!(credential_uids(&scenario), before);
            assert_eq!(scenario.at("Secret", "token", "/data/key"), value);
        }
    }
}

#[test]
fn an_edit_to_a_hook_under_ignore_is_kept() {
    let target = json!({"kind": "Secret", "name": "token"});
    for rule in [
        json!({"target": target}),
        json!({"target": target, "fields": [".data.key"]}),
    ] {
        let scenario = Scenario::new();
        let revision = |number, value| {
            let hooks = [before_each(secret(&scenario, "token", value))];
            [with_hooks(&scenario, number, &hooks).with("ignore", json!([rule]))]
        };
        scenario.apply(&revision(1, "AAAA")).succeeds();
        let edit = json!({"data": {"key": "MINE"}});
        scenario.edit("kubectl-edit", "Secret", "token", edit);
        scenario.apply(&revision(2, "BBBB")).succeeds();
        assert_eq!(scenario.at("Secret", "token", "/data/key"), "MINE");
        assert_eq!(scenario.live(), SECOND);
    }
}

#[test]
fn a_hook_that_the_server_would_refuse_stops_the_upgrade_before_it_begins() {
    for events in ["pre-install,pre-upgrade", "post-install,post-upgrade"] {
        let scenario = Scenario::new();
        let revision = |number, service| {
            [with_hooks(
                &scenario,
                number,
                &[hook(service, events, 0, "")],
            )]
        };
        let headless = scenario.service("setup", json!({"clusterIP": "None"}));
        scenario.apply(&revision(1, headless)).succeeds();
        let mark = scenario.cluster.mark();
        let refused = revision(2, scenario.invalid("setup"));
        let outcome = scenario.apply(&refused).exits(1).logs("70000");
        assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
        scenario.diff(&refused).says("70000");
    }
}

/// Revision 1 runs, with the hook ConfigMaps `one` and `two`. Returns revision 2, which replaces them.
fn with_two_hooks(scenario: &Scenario) -> [Addon; 1] {
    let revision = |number: u8| {
        let map = |name| before_each(scenario.map(name, &format!("setting-{number}")));
        [scenario
            .addon("a", &[map("one"), map("two"), scenario.map("main", "1")])
            .with("hooks", true)]
    };
    scenario.apply(&revision(1)).succeeds();
    revision(2)
}

#[test]
fn diff_shows_what_changes_in_a_hook() {
    let scenario = Scenario::new();
    let second = with_two_hooks(&scenario);
    let mark = scenario.cluster.mark();
    scenario.diff(&second).exits(1).prints("value: setting-2");
    assert_eq!(scenario.cluster.writes(mark), []);
}

#[test]
fn the_deletes_of_hooks_count_towards_the_limit() {
    let scenario = Scenario::new();
    let second = with_two_hooks(&scenario);
    let before = uid(&scenario, "ConfigMap", "one");
    let mark = scenario.cluster.mark();
    scenario
        .run("apply", &second, &["--yes", "--max-deletes=1"])
        .exits(1)
        .logs("--max-deletes 2");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    scenario
        .run("apply", &second, &["--yes", "--max-deletes=2"])
        .succeeds();
    assert_ne!(uid(&scenario, "ConfigMap", "one"), before);
}

/// The upgrade goes through, and deletes the hook `two` but not the one that `guard` has protected.
#[track_caller]
fn assert_not_deleted(guard: fn(&Scenario)) {
    let scenario = Scenario::new();
    let second = with_two_hooks(&scenario);
    guard(&scenario);
    let mark = scenario.cluster.mark();
    scenario.apply(&second).succeeds();
    let mut deletes = scenario.object_writes(mark);
    deletes.retain(|write| write.starts_with("delete"));
    assert_eq!(deletes, ["delete configmaps/two"]);
}

#[test]
fn a_hook_is_not_deleted_if_a_claim_would_go_with_it() {
    assert_not_deleted(|scenario| {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "one", "uid": uid(scenario, "ConfigMap", "one")});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = scenario.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}));
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        scenario.api().apply(&merged(claim, owned));
    });
}

#[test]
fn a_hook_is_not_deleted_if_it_is_marked_to_be_kept() {
    assert_not_deleted(|scenario| {
        let mark = json!({"metadata": {"annotations": {"channels.addons.k8s.io/keep": "true"}}});
        scenario.edit("kubectl-annotate", "ConfigMap", "one", mark);
    });
}

#[test]
fn a_hook_is_not_deleted_if_an_addon_of_another_channel_declares_it() {
    assert_not_deleted(|scenario| {
        let b = scenario.addon("b", &[before_each(scenario.map("one", "setting-1"))]);
        let other = scenario.files.publish_as("other.yaml", &[b]);
        scenario.command_for(&other).run().succeeds();
    });
}
