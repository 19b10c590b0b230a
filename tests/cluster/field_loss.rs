//! A CRD whose new schema lacks a field that objects have.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Action, Addon, Reply, Scenario, merged};

/// Its objects have these in their `spec` and in their `status`. `filled` has a default.
fn crd(scenario: &Scenario, spec: &[&str], status: &[&str]) -> Value {
    let field = |name: &&str| match *name {
        "filled" => (name.to_string(), json!({"type": "string", "default": "d"})),
        _ => (name.to_string(), json!({"type": "string"})),
    };
    let part = |names: &[&str]| json!({"type": "object", "properties": names.iter().map(field).collect::<Value>()});
    let mut crd = scenario.crd(&["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": part(spec), "status": part(status)}});
    crd
}

fn with_fields(scenario: &Scenario, spec: &[&str]) -> [Addon; 1] {
    [scenario.addon("a", &[crd(scenario, spec, &[])])]
}

fn put(scenario: &Scenario, name: &str, rest: Value) {
    scenario.api().wait_for_kind(&scenario.widget_kind());
    scenario.api().apply(&scenario.widget(name, rest));
}

/// The addon, and someone's object that has its field `used`.
fn in_use() -> Scenario {
    let scenario = Scenario::new();
    let first = with_fields(&scenario, &["a", "used", "unused"]);
    scenario.apply(&first).succeeds();
    put(&scenario, "theirs", json!({"spec": {"used": "1"}}));
    scenario
}

fn has_field(scenario: &Scenario, name: &str) -> bool {
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    scenario.at("CustomResourceDefinition", &scenario.crd_name(), fields)[name].is_object()
}

#[test]
fn a_value_that_would_be_lost_refuses_the_addon_before_any_write() {
    let scenario = in_use();
    let fits = with_fields(&scenario, &["a", "used"]);
    scenario.apply(&fits).succeeds().never_says("lost");
    let lost = format!(
        ".spec.used, which would be lost from Widget {}/theirs",
        scenario.ns
    );
    let objects = [crd(&scenario, &["a"], &[]), scenario.map("new", "1")];
    let (mark, drops) = (scenario.cluster.mark(), [scenario.addon("a", &objects)]);
    scenario.diff(&drops).exits(2).logs(&lost);
    for flags in [
        &[][..],
        &["--yes"],
        &["--yes", "--strict"],
        &["--yes", "--rollback-on-failure"],
    ] {
        let refused = scenario.run("apply", &drops, flags).exits(1).logs(&lost);
        refused
            .logs("--allow-field-loss")
            .logs("allowFieldLoss: true");
    }
    let runner = scenario.command().args(["--interval=1h"]).serve();
    runner.wait_for_log(&lost);
    runner.terminate();

    // The objects would reach a new storage version as they are.
    let mut moved = crd(&scenario, &["a"], &[]);
    moved["spec"]["versions"][0]["name"] = "v2".into();
    let old = merged(
        crd(&scenario, &["a", "used"], &[])["spec"]["versions"][0].take(),
        json!({"storage": false}),
    );
    moved["spec"]["versions"].as_array_mut().unwrap().push(old);
    scenario
        .apply(&[scenario.addon("a", &[moved])])
        .exits(1)
        .logs(&lost);
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    assert_eq!(
        scenario.at(&scenario.widget_kind(), "theirs", "/spec/used"),
        "1"
    );

    put(&scenario, "theirs", json!({"spec": {"a": "1"}}));
    scenario.apply(&drops).succeeds().never_says("lost");
}

#[test]
fn the_flag_the_entry_or_an_override_accepts_the_loss_even_with_strict() {
    let scenario = in_use();
    let [drops] = with_fields(&scenario, &["a"]);
    let allows = [drops.clone().with("allowFieldLoss", true)];
    let drops = [drops];
    let overriding = |allows: bool| {
        let change = json!({"addon": scenario.name("a"), "allowFieldLoss": allows});
        let file = json!({"kind": "Addons", "spec": {"overrides": [change]}});
        let path = scenario.files.write("site.yaml", file.to_string());
        path.display().to_string()
    };
    for (addons, flag) in [
        (&drops, "--allow-field-loss"),
        (&allows, "--strict"),
        (&drops, &overriding(true)),
    ] {
        scenario
            .run("diff", addons, &[flag])
            .exits(1)
            .logs("would be lost");
    }
    scenario
        .run("apply", &allows, &[&overriding(false), "--yes"])
        .exits(1);
    assert!(has_field(&scenario, "used"));
    let accepted = scenario.run("apply", &drops, &[&overriding(true), "--yes", "--strict"]);
    accepted.succeeds().logs("would be lost");
    assert!(!has_field(&scenario, "used"));
}

#[test]
fn status_and_defaults_that_nobody_set_are_only_warned_of() {
    let scenario = Scenario::new();
    let addon = |spec, status| [scenario.addon("a", &[crd(&scenario, spec, status)])];
    scenario
        .apply(&addon(&["a", "filled"], &["seen"]))
        .succeeds();
    put(
        &scenario,
        "applied",
        json!({"spec": {"a": "1"}, "status": {"seen": "1"}}),
    );
    let created = scenario.widget("created", json!({"spec": {}}));
    let path = scenario.api().path_of(&created).replace("/created", "");
    let body = Some(("application/json", &created));
    assert_eq!(scenario.api().send(Method::POST, &path, body).0, 201);
    put(&scenario, "chosen", json!({"spec": {"filled": "d"}}));

    let drops = addon(&["a"], &[]);
    let lost = format!(
        ".spec.filled, which would be lost from Widget {}/chosen.",
        scenario.ns
    );
    scenario.apply(&drops).exits(1).logs(&lost);
    scenario
        .api()
        .delete(&scenario.widget_kind(), &scenario.ns, "chosen");
    scenario
        .run("diff", &drops, &["--strict"])
        .exits(2)
        .logs(".status.seen");
    let applied = scenario.apply(&drops).succeeds();
    applied
        .logs(".status.seen, which would be lost")
        .logs("only its old default");
}

#[test]
fn objects_that_cannot_be_listed_refuse_only_a_schema_that_lacks_something() {
    let scenario = in_use();
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|request| match request.path.ends_with("/widgets") {
        true => Action::Reply(Reply::status(403, "injected")),
        false => Action::Pass,
    });
    let apply = |fields, flags: &[&str]| {
        scenario.files.publish(&with_fields(&scenario, fields));
        scenario.command_through(&proxy).args(flags).run()
    };
    apply(&["a", "used", "unused", "more"], &[]).succeeds();
    apply(&["a"], &[])
        .exits(1)
        .logs("injected")
        .logs("--allow-field-loss");
    assert!(has_field(&scenario, "used"));
    apply(&["a"], &["--allow-field-loss"])
        .succeeds()
        .logs("cannot tell");
}

#[test]
fn an_addon_may_drop_a_field_of_its_own_object_and_still_be_rolled_back() {
    let scenario = Scenario::new();
    let addon = |field: &str| {
        let own = scenario.widget("own", json!({"spec": {field: "1"}}));
        let objects = [
            crd(&scenario, &["a", field], &[]),
            own,
            scenario.map("map", field),
        ];
        [scenario.addon("a", &objects)]
    };
    scenario.apply(&addon("old")).succeeds();
    let finalizer = json!({"metadata": {"finalizers": ["example.com/x"]}, "spec": {"a": "1"}});
    scenario.edit("controller", &scenario.widget_kind(), "own", finalizer);
    scenario.apply(&addon("new")).succeeds().never_says("lost");
    put(&scenario, "theirs", json!({"spec": {"new": "kept"}}));

    let rollback = ["rollback", "addon", &scenario.name("a"), "--yes"];
    let rolled_back = scenario.cluster.channels(&rollback).run().succeeds();
    rolled_back.logs("/own: it is not rolled back");
    assert_eq!(scenario.value("map"), "old");
    assert_eq!(
        scenario.at(&scenario.widget_kind(), "theirs", "/spec/new"),
        "kept"
    );
}

#[test]
fn an_automatic_rollback_is_not_refused_and_keeps_what_uses_the_new_schema() {
    let scenario = in_use();
    let stuck = scenario.workload("Deployment", "stuck", "stuck", json!({}));
    let bad = [crd(&scenario, &["a", "used", "new"], &[]), stuck];
    let protected = testkit::by_inventory(scenario.addon("a", &bad));
    scenario
        .run(
            "apply",
            &[protected],
            &["--yes", "--rollback-on-failure=1s"],
        )
        .exits(1)
        .says("olled back");
    assert!(!scenario.has("Deployment", "stuck"));
    put(&scenario, "later", json!({"spec": {"new": "kept"}}));
    scenario.command().args(["--drift=correct"]).run().exits(1);
    assert_eq!(
        scenario.at(&scenario.widget_kind(), "later", "/spec/new"),
        "kept"
    );
    assert!(has_field(&scenario, "new"));
}
