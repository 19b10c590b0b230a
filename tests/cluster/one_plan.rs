//! The preview is what happens: one plan for every addon, under one delete limit.

use serde_json::{Value, json};
use testkit::{Action, Addon, Scenario, by_inventory, merged, wait_for};

/// What a report says of an addon's objects, as `prune name`.
fn changes(scenario: &Scenario, report: &Value, short: &str) -> Vec<String> {
    let objects = addon(scenario, report, short)["objects"]
        .as_array()
        .unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    objects
        .iter()
        .map(|it| text(&it["change"]) + " " + &text(&it["name"]))
        .collect()
}

fn addon<'a>(scenario: &Scenario, report: &'a Value, short: &str) -> &'a Value {
    let mut addons = report["addons"].as_array().unwrap().iter();
    addons
        .find(|addon| addon["name"] == scenario.name(short))
        .unwrap()
}

fn after(scenario: &Scenario, addon: Addon, short: &str) -> Addon {
    by_inventory(addon).with("dependsOn", json!([scenario.name(short)]))
}

#[test]
fn a_hash_pasted_from_another_entry_fails_in_every_command() {
    let scenario = Scenario::new();
    let addon = |name, value| by_inventory(scenario.addon(name, &[scenario.map(name, value)]));
    scenario
        .apply(&[addon("a", "1"), addon("b", "1")])
        .succeeds();
    let pasted = [
        addon("a", "2"),
        addon("b", "2").with("manifestHash", addon("a", "2").hash()),
    ];
    scenario
        .run("lint", &pasted, &[])
        .exits(1)
        .prints("does not match");
    scenario
        .diff(&pasted)
        .exits(2)
        .logs("declares manifestHash");
    scenario
        .apply(&pasted)
        .exits(1)
        .logs("declares manifestHash");
    assert_eq!(scenario.live(), "a=2 b=1");
}

#[test]
fn one_delete_limit_covers_a_chain_of_dependencies() {
    let scenario = Scenario::new();
    let chain = |count: usize| {
        let addon = |name| {
            let maps: Vec<_> = (0..count)
                .map(|n| scenario.map(&format!("{name}{n}"), "1"))
                .collect();
            by_inventory(scenario.addon(name, &maps))
        };
        [
            addon("a"),
            after(&scenario, addon("b"), "a"),
            after(&scenario, addon("c"), "b"),
        ]
    };
    scenario.apply(&chain(4)).succeeds();
    let before = scenario.live();
    scenario
        .run("diff", &chain(1), &["--max-deletes=3"])
        .exits(2)
        .logs("--max-deletes 9");
    scenario
        .run("apply", &chain(1), &["--yes", "--max-deletes=3"])
        .exits(1)
        .logs("--max-deletes 9");
    assert_eq!(scenario.live(), before);
    let outcome = scenario
        .run("apply", &chain(1), &["--yes", "--max-deletes=9"])
        .succeeds();
    assert_eq!(
        outcome.stdout.matches("Prune ConfigMap").count(),
        9,
        "{outcome}"
    );
    assert_eq!(scenario.live(), "a0=1 b0=1 c0=1");
}

#[test]
fn a_dependent_is_previewed_and_reported_like_any_addon() {
    let scenario = Scenario::new();
    let channel = |value, names: &[&str]| {
        let dependent = scenario.addon("b", &scenario.maps(names, value));
        [
            scenario.addon("a", &[scenario.map("a", value)]),
            after(&scenario, dependent, "a"),
        ]
    };
    scenario.apply(&channel("1", &["b", "old"])).succeeds();
    let second = channel("2", &["b"]);
    scenario
        .diff(&second)
        .exits(1)
        .prints("/b\n@@")
        .prints("/old");
    scenario
        .run("apply", &second, &[])
        .succeeds()
        .prints("Prune ConfigMap");
    let report = scenario
        .run("apply", &second, &["--yes", "-ojson"])
        .succeeds()
        .never_says("has changed")
        .json();
    assert_eq!(changes(&scenario, &report, "a"), ["update a"]);
    assert_eq!(changes(&scenario, &report, "b"), ["update b", "prune old"]);
    for short in ["a", "b"] {
        let addon = addon(&scenario, &report, short);
        assert_eq!(
            (&addon["action"], &addon["done"]),
            (&json!("upgrade"), &json!(true))
        );
        let objects = addon["objects"].as_array().unwrap();
        assert!(!objects.is_empty() && objects.iter().all(|it| it["done"] == true));
    }
}

#[test]
fn what_changes_during_a_wait_is_shown_first_and_counts_against_the_same_limit() {
    for (limit, code, left) in [
        ("--max-deletes=2", 0, "b=1"),
        ("--max-deletes=1", 1, "b=1 late=1"),
    ] {
        let scenario = Scenario::new();
        let balancer = scenario.service("balancer", json!({"type": "LoadBalancer"}));
        scenario
            .apply(&[by_inventory(
                scenario.addon("a", &[scenario.map("old", "1")]),
            )])
            .succeeds();
        let dependent = scenario
            .sole_addon(&scenario.maps(&["b"], "1"))
            .with("dependsOn", json!([scenario.name("a")]));
        scenario
            .files
            .publish(&[by_inventory(scenario.addon("a", &[balancer])), dependent]);
        let run = scenario.command().args(["--wait", limit]).spawn();
        wait_for("the wait to begin", || {
            run.stdout().contains("it depends on")
        });
        scenario.api().apply(&scenario.maps(&["late"], "1")[0]);
        let address = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        scenario
            .api()
            .patch_status("Service", &scenario.ns, "balancer", &address);
        let outcome = run.wait().exits(code);
        match code {
            0 => outcome
                .prints("The cluster has changed")
                .prints("/late from"),
            _ => outcome.logs("--max-deletes 2"),
        };
        assert_eq!(scenario.live(), left);
    }
}

#[test]
fn a_recreation_is_shown_before_it_is_done_even_if_no_dry_run_found_it() {
    let scenario = Scenario::new();
    let addon = |value| {
        [scenario
            .addon("a", &[scenario.map("a", value)])
            .with("recreate", true)]
    };
    scenario.apply(&addon("1")).succeeds();
    scenario.files.publish(&addon("2"));
    let (proxy, api, ns) = (
        scenario.cluster.proxy(),
        scenario.api().clone(),
        scenario.ns.clone(),
    );
    let mut freeze =
        Some(move || drop(api.patch("ConfigMap", &ns, "a", &json!({"immutable": true}))));
    proxy.on_request(
        move |request| match freeze.take_if(|_| request.query.contains("dryRun")) {
            Some(freeze) => Action::After(Box::new(freeze)),
            None => Action::Pass,
        },
    );
    scenario
        .command_through(&proxy)
        .run()
        .succeeds()
        .prints("The cluster has changed")
        .prints("Recreate ConfigMap");
    assert_eq!(scenario.value("a"), "2");

    scenario.edit("test", "ConfigMap", "a", json!({"immutable": true}));
    scenario
        .run("apply", &addon("3"), &[])
        .succeeds()
        .prints("Recreate ConfigMap");
    assert_eq!(scenario.value("a"), "2");
}

#[test]
fn diff_shows_the_fields_that_a_takeover_removes_and_no_defaults() {
    let scenario = Scenario::new();
    let objects = [
        scenario.map("a", "1"),
        scenario.workload("Deployment", "app", "app", json!({})),
    ];
    for object in [
        merged(objects[0].clone(), json!({"data": {"b": "2"}})),
        objects[1].clone(),
    ] {
        scenario
            .cluster
            .kubectl(&["apply", "-f-"])
            .stdin(object.to_string())
            .run()
            .succeeds();
    }
    let addon = [scenario.addon("a", &objects)];
    scenario
        .diff(&addon)
        .exits(1)
        .prints("-  b: \"2\"")
        .never_says("revisionHistoryLimit");
    scenario.apply(&addon).succeeds();
    assert_eq!(
        scenario.at("ConfigMap", "a", "/data"),
        json!({"value": "1"})
    );
    scenario.diff(&addon).succeeds();
}

#[test]
fn an_invalid_admission_policy_is_rejected_before_any_write() {
    let scenario = Scenario::new();
    let addon = |value, expression| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
        let policy = scenario.object(
            "admissionregistration.k8s.io/v1",
            "ValidatingAdmissionPolicy",
            &scenario.ns,
            json!({"spec": spec}),
        );
        [scenario.addon("a", &[scenario.map("a", value), policy])]
    };
    scenario.apply(&addon("1", "true")).succeeds();
    let mark = scenario.cluster.mark();
    scenario.diff(&addon("2", "objekt.a")).exits(2);
    scenario
        .apply(&addon("2", "objekt.a"))
        .exits(1)
        .logs("objekt");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
}

#[test]
fn a_first_apply_that_meets_existing_objects_is_all_or_nothing() {
    let scenario = Scenario::new();
    scenario.api().apply(&scenario.crd(&["v1"]));
    scenario
        .api()
        .apply(&scenario.workload("Deployment", "app", "theirs", json!({})));
    let objects = [
        scenario.crd(&["v1", "v2"]),
        scenario.map("a", "1"),
        scenario.workload("Deployment", "app", "ours", json!({})),
    ];
    let mark = scenario.cluster.mark();
    scenario
        .apply(&[scenario.addon("a", &objects)])
        .exits(1)
        .logs("spec.selector is immutable");
    assert!(
        scenario
            .cluster
            .writes(mark)
            .iter()
            .all(|write| write.is_lease_or_state())
    );
}

#[test]
fn names_that_are_also_keywords_or_each_others_are_nothing_special() {
    let scenario = Scenario::new();
    let invalid = merged(
        scenario.invalid("bad"),
        json!({"metadata": {"namespace": "secrets"}}),
    );
    let name = scenario.name("twin");
    let healthy = scenario.addon("twin", &[scenario.map("a", "1")]);
    scenario.files.publish(&[
        healthy,
        Addon::of(&name, &[invalid]).with("namespace", "secrets"),
    ]);
    scenario.command().run().exits(1).logs("70000");
    let runner = scenario.command().args(["--interval=1h"]).serve();
    runner.wait_for_probe("/readyz", 503, "70000");
    let failed = |namespace: &str| {
        runner.metric(&format!(
            r#"channels_addon_apply_failed{{addon="{name}",addon_namespace="{namespace}"}}"#
        ))
    };
    assert_eq!((failed(&scenario.ns), failed("secrets")), (0.0, 1.0));
    runner.terminate().succeeds();
    for rest in [&["channel", &scenario.channel()][..], &["--no-such-flag"]] {
        scenario
            .cluster
            .channels(&["--context", "status", "diff"])
            .args(rest)
            .run()
            .exits(2);
    }
    scenario
        .cluster
        .channels(&["--context", "diff", "status"])
        .run()
        .exits(1);
}
