//! Manifests whose lists repeat a key, which server-side apply refuses.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Addon, Scenario, merged};

const POD: &str = "/spec/template/spec";

fn env(variables: &[(&str, &str)]) -> Value {
    let variable = |(name, value): &(&str, &str)| json!({"name": name, "value": value});
    variables.iter().map(variable).collect()
}

fn app(scenario: &Scenario, container: Value) -> Value {
    scenario.workload("Deployment", "app", "app", container)
}

fn with_patch(scenario: &Scenario, patch: Value) -> String {
    let patch = json!({"target": {"kind": "Deployment"}, "patch": patch});
    let change = json!({"addon": scenario.name("a"), "patches": [patch]});
    let file = json!({"kind": "Addons", "spec": {"overrides": [change]}});
    let path = scenario.files.write("site.yaml", file.to_string());
    path.display().to_string()
}

fn live_env(scenario: &Scenario) -> Value {
    scenario.at("Deployment", "app", &format!("{POD}/containers/0/env"))
}

#[test]
fn the_last_one_wins_and_lint_says_so() {
    let scenario = Scenario::new();
    let variables = [
        ("A", "1"),
        ("URL", "x/$(A)"),
        ("A", "2"),
        ("PATH", "/a"),
        ("PATH", "$(PATH):/b"),
    ];
    let ports = json!([{"containerPort": 53, "name": "dns"}, {"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}]);
    let pod = json!({"imagePullSecrets": [{"name": "pull"}, {"name": "pull"}],
        "hostAliases": [{"ip": "10.0.0.1", "hostnames": ["a"]}, {"ip": "10.0.0.1", "hostnames": ["b"]}]});
    let container = json!({"env": env(&variables), "ports": ports});
    let object = merged(
        app(&scenario, container),
        json!({"spec": {"template": {"spec": pod}}}),
    );
    // Helm 3 and `kubectl create` leave the repeats in the live object.
    let path = format!("/apis/apps/v1/namespaces/{}/deployments", scenario.ns);
    let body = Some(("application/json", &object));
    assert_eq!(scenario.api().send(Method::POST, &path, body).0, 201);

    let addons = [scenario.addon("a", &[object])];
    let linted = scenario.run("lint", &addons, &[]).succeeds();
    linted
        .prints(r#"`env` of container "main" repeats "A"; the last one wins"#)
        .prints(r#"repeats "53/TCP""#);
    scenario.apply(&addons).succeeds();
    assert_eq!(
        live_env(&scenario),
        env(&[("URL", "x/1"), ("A", "2"), ("PATH", "/a:/b")])
    );
    let live = scenario.at("Deployment", "app", POD);
    assert_eq!(live["hostAliases"][0]["hostnames"], json!(["a", "b"]));
    assert_eq!(
        live["containers"][0]["ports"],
        json!([{"containerPort": 53, "name": "dns", "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}])
    );
    scenario.diff(&addons).succeeds();
}

#[test]
fn a_patch_changes_the_one_that_wins_and_a_rollback_undoes_it() {
    let scenario = Scenario::new();
    let object = app(&scenario, json!({"env": env(&[("A", "1"), ("A", "2")])}));
    let addons = [scenario.addon("a", &[object])];
    scenario.apply(&addons).succeeds();
    let container = json!({"name": "main", "env": env(&[("A", "merged")])});
    let added = json!({"name": "A", "value": "added"});
    for (patch, value) in [
        (
            json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
            "merged",
        ),
        (
            json!([{"op": "add", "path": format!("{POD}/containers/0/env/-"), "value": added}]),
            "added",
        ),
    ] {
        let file = with_patch(&scenario, patch);
        scenario.run("apply", &addons, &[&file, "--yes"]).succeeds();
        assert_eq!(live_env(&scenario), env(&[("A", value)]));
    }
    let rollback = ["rollback", "addon", &scenario.name("a"), "--yes", "--to=1"];
    scenario.cluster.channels(&rollback).run().succeeds();
    assert_eq!(live_env(&scenario), env(&[("A", "2")]));
}

#[test]
fn a_repeat_that_cannot_go_without_loss_is_refused_until_it_is_patched() {
    let scenario = Scenario::new();
    let from_pod = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
    let variables =
        json!([from_pod, {"name": "URL", "value": "$(A)"}, {"name": "A", "value": "2"}]);
    let ports =
        json!([{"containerPort": 80, "name": "http"}, {"containerPort": 80, "name": "metrics"}]);
    let mounts = json!([{"mountPath": "/a", "name": "a"}, {"mountPath": "/a", "name": "b"}]);
    let service = scenario.service(
        "web",
        json!({"ports": [{"port": 80, "targetPort": "http"}]}),
    );
    let addon = |container| -> [Addon; 1] {
        [scenario.addon("a", &[app(&scenario, container), service.clone()])]
    };
    for (container, why) in [
        (
            json!({"env": variables}),
            r#"the value of "URL" needs the earlier one"#,
        ),
        (
            json!({"ports": ports}),
            r#"/web needs the earlier one's name "http""#,
        ),
        (
            json!({"volumeMounts": mounts}),
            r#"repeats "/a" with different settings"#,
        ),
    ] {
        let addons = addon(container);
        scenario.run("lint", &addons, &[]).exits(1).prints(why);
        scenario
            .apply(&addons)
            .exits(1)
            .logs(why)
            .logs("Deployment");
    }
    assert!(!scenario.has("Service", "web"));
    let remove = json!([{"op": "remove", "path": format!("{POD}/containers/0/env/2")}]);
    let file = with_patch(&scenario, remove);
    scenario
        .run(
            "apply",
            &addon(json!({"env": variables})),
            &[&file, "--yes"],
        )
        .succeeds();
}
