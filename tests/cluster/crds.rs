//! Upgrades of CRDs and of their objects, and `migrate crd`.

use serde_json::{Value, json};
use testkit::{Action, Addon, Reply, Run, Scenario, merged, wait_for};

/// The first version is the stored one. Each has these properties in its `spec`.
fn crd(scenario: &Scenario, versions: &[(&str, Value)]) -> Value {
    let mut crd = scenario.crd(&Vec::from_iter(versions.iter().map(|(name, _)| *name)));
    for (index, (_, properties)) in versions.iter().enumerate() {
        crd["spec"]["versions"][index]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    }
    crd
}

fn texts(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| (*name, json!({"type": "string"})))
        .collect()
}

fn widget(scenario: &Scenario, version: &str, name: &str, spec: Value) -> Value {
    let api_version = format!("{}/{version}", scenario.group());
    scenario.widget(name, json!({"apiVersion": api_version, "spec": spec}))
}

fn addon(scenario: &Scenario, objects: &[Value]) -> [Addon; 1] {
    [scenario.addon("a", objects)]
}

fn spec(scenario: &Scenario, version: &str, name: &str) -> Value {
    let path = scenario
        .api()
        .path_of(&widget(scenario, version, name, json!({})));
    scenario.api().send(reqwest::Method::GET, &path, None).1["spec"].take()
}

#[test]
fn an_upgrade_converges_once_an_operator_has_made_the_crd() {
    let scenario = Scenario::new();
    scenario
        .apply(&addon(&scenario, &[scenario.map("a", "1")]))
        .succeeds();
    let second = addon(
        &scenario,
        &[
            scenario.map("a", "1"),
            scenario.map("template", "1"),
            scenario.widget("w", json!({})),
        ],
    );
    scenario
        .apply(&second)
        .exits(1)
        .logs("does not serve this kind");
    assert!(scenario.has("ConfigMap", "template"));
    scenario.api().apply(&scenario.crd(&["v1"]));
    scenario.api().wait_for_kind(&scenario.widget_kind());
    scenario.apply(&second).succeeds().prints("Updated");
    assert!(scenario.has(&scenario.widget_kind(), "w"));
}

#[test]
fn an_object_moves_to_a_version_that_has_a_new_field() {
    let scenario = Scenario::new();
    let beta = ("v1beta1", texts(&["a", "b"]));
    let stable = (
        "v1",
        merged(
            texts(&["a", "b"]),
            json!({"new": {"type": "string", "default": "d"}}),
        ),
    );
    let first = [
        crd(&scenario, std::slice::from_ref(&beta)),
        widget(&scenario, "v1beta1", "w", json!({"a": "1"})),
    ];
    scenario.apply(&addon(&scenario, &first)).succeeds();
    scenario.api().apply_as(
        "controller",
        &widget(&scenario, "v1beta1", "w", json!({"b": "theirs"})),
    );
    let both = crd(&scenario, &[stable, beta]);
    for (declared, new) in [
        (json!({"a": "2"}), "d"),
        (json!({"a": "2", "new": "n"}), "n"),
    ] {
        let next = addon(
            &scenario,
            &[both.clone(), widget(&scenario, "v1", "w", declared)],
        );
        scenario.apply(&next).succeeds();
        assert_eq!(
            spec(&scenario, "v1", "w"),
            json!({"a": "2", "b": "theirs", "new": new})
        );
        scenario.diff(&next).succeeds();
    }
}

#[test]
fn a_null_is_dropped_only_where_the_schema_refuses_it() {
    let scenario = Scenario::new();
    let item = json!({"type": "object", "properties": texts(&["a"])});
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let crd = crd(
        &scenario,
        &[(
            "v1",
            json!({"config": item, "list": {"type": "array", "items": item}, "map": {"type": "object", "additionalProperties": item}, "values": free}),
        )],
    );
    for value in ["1", "2"] {
        let declared = json!({"config": null, "list": [{"a": null}, {"a": value}], "map": {"a.b": null}, "values": {"unset": null}});
        let addon = addon(
            &scenario,
            &[crd.clone(), widget(&scenario, "v1", "w", declared)],
        );
        scenario.apply(&addon).succeeds();
        assert_eq!(
            spec(&scenario, "v1", "w"),
            json!({"list": [{}, {"a": value}], "map": {}, "values": {"unset": null}})
        );
        scenario.diff(&addon).succeeds();
    }
}

#[test]
fn recreate_knows_a_crds_own_rule_whatever_its_message() {
    let scenario = Scenario::new();
    let rules = json!([{"rule": "self == oldSelf", "message": "pick one and stay"}, {"rule": "self != 'bad'"}]);
    let crd = crd(
        &scenario,
        &[(
            "v1",
            json!({"a": {"type": "string", "maxLength": 9, "x-kubernetes-validations": rules}}),
        )],
    );
    let with = |value, recreate| {
        [scenario
            .addon(
                "a",
                &[
                    crd.clone(),
                    widget(&scenario, "v1", "w", json!({"a": value})),
                ],
            )
            .with("recreate", recreate)]
    };
    scenario.apply(&with("1", false)).succeeds();
    scenario
        .apply(&with("2", false))
        .exits(1)
        .logs("pick one and stay")
        .logs("`recreate: true`");
    scenario
        .apply(&with("bad", true))
        .exits(1)
        .never_says("Recreate");
    assert_eq!(spec(&scenario, "v1", "w")["a"], "1");
    scenario
        .apply(&with("2", true))
        .succeeds()
        .prints("Recreate Widget");
    assert_eq!(spec(&scenario, "v1", "w")["a"], "2");
}

#[test]
fn a_deprecation_is_shown_once_or_with_strict_refused_before_any_write() {
    let scenario = Scenario::new();
    let mut crd = scenario.crd(&["v1"]);
    crd["spec"]["versions"][0]["deprecated"] = json!(true);
    let home = scenario.name("home");
    let endpoints = merged(
        scenario.object("v1", "Endpoints", "e", json!({})),
        json!({"metadata": {"namespace": home}}),
    );
    let cases = [
        [testkit::namespace(&home), endpoints],
        [crd, scenario.widget("w", json!({}))],
    ];
    // Endpoints are deprecated only since Kubernetes 1.33.
    for objects in cases
        .into_iter()
        .skip(testkit::other_kubernetes().is_some().into())
    {
        let mark = scenario.cluster.mark();
        scenario
            .run("apply", &addon(&scenario, &objects), &["--yes", "--strict"])
            .exits(1)
            .logs("--strict")
            .logs("deprecated");
        assert!(
            scenario
                .cluster
                .writes(mark)
                .iter()
                .all(|write| write.is_lease_or_state() || write.name.contains(".v"))
        );
        let outcome = scenario.apply(&addon(&scenario, &objects)).succeeds();
        assert_eq!(outcome.stderr.matches("deprecated").count(), 1, "{outcome}");
    }
}

#[test]
fn migration_pages_survives_conflicts_and_failures_and_frees_the_old_version() {
    let scenario = Scenario::new();
    let with = |versions: &[&str]| addon(&scenario, &[scenario.crd(versions)]);
    let stored = || {
        scenario.at(
            "CustomResourceDefinition",
            &scenario.crd_name(),
            "/status/storedVersions",
        )
    };
    scenario.apply(&with(&["v1"])).succeeds();
    for number in 0..510 {
        // One with no fields has no entry in `managedFields`.
        let rest = if number == 9 {
            json!({})
        } else {
            json!({"spec": {"a": 1}})
        };
        scenario
            .api()
            .apply(&scenario.widget(&format!("w{number}"), rest));
    }
    scenario.apply(&with(&["v2", "v1"])).succeeds();
    let advice = format!("channels migrate crd {} --yes", scenario.crd_name());
    scenario.apply(&with(&["v2"])).exits(1).logs(&advice);
    let migrate = |flags: &[&str]| -> Run {
        scenario
            .cluster
            .channels(&["migrate", "crd", &scenario.crd_name()])
            .args(flags)
    };
    let mark = scenario.cluster.mark();
    migrate(&[])
        .run()
        .succeeds()
        .prints("510 of 510 objects at v2")
        .prints("Must specify --yes");
    assert_eq!(scenario.cluster.writes(mark), []);

    let (proxy, api, widget) = (
        scenario.cluster.proxy(),
        scenario.api().clone(),
        scenario.widget("w1", json!({"spec": {"b": 1}})),
    );
    let mut edit = Some(move || drop(api.apply_as("controller", &widget)));
    proxy.on_request(
        move |request| match edit.take_if(|_| request.query.contains("limit=")) {
            Some(edit) => Action::After(Box::new(edit)),
            None if request.is_write() && request.path.ends_with("/w7") => {
                Action::Reply(Reply::status(403, "injected"))
            }
            None => Action::Pass,
        },
    );
    migrate(&["--yes"])
        .env("KUBECONFIG", proxy.kubeconfig())
        .run()
        .exits(1)
        .logs("/w7: injected")
        .never_says("/w1:");
    assert_eq!(stored(), json!(["v1", "v2"]));
    migrate(&["--yes"])
        .run()
        .succeeds()
        .logs("500 objects so far")
        .prints("Removed v1");
    assert_eq!(stored(), json!(["v2"]));
    migrate(&["--yes"])
        .run()
        .succeeds()
        .prints("No migration required");

    // An object that was still stored at v1, or had fields managed at it, would now fail.
    scenario.apply(&with(&["v2"])).succeeds();
    let old = format!("/apis/{}/v1", scenario.group());
    wait_for("v1 to go", || {
        scenario.api().send(reqwest::Method::GET, &old, None).0 == 404
    });
    let (code, all) = scenario.api().send(
        reqwest::Method::GET,
        &format!("/apis/{}/v2/widgets", scenario.group()),
        None,
    );
    assert_eq!((code, all["items"].as_array().unwrap().len()), (200, 510));
    assert!(
        !all.to_string()
            .contains(&format!("{}/v1", scenario.group()))
    );
    scenario
        .cluster
        .channels(&["migrate", "crd", "no.such.crd"])
        .run()
        .exits(1)
        .logs("kubectl get crds");
}
