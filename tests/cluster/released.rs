//! What has been released, and so must stay: stored state, JSON keys and metrics.
//!
//! A later release may give more than the files in `released/` have, and must give all of that, or
//! read it. `tests/previous_release/` checks the reading.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testkit::{Addon, ControlPlane, Scenario, config_map, merged, wait_for, widgets_crd};

fn released(file: &str) -> String {
    let path = format!(
        "{}/tests/cluster/released/{file}",
        env!("CARGO_MANIFEST_DIR")
    );
    std::fs::read_to_string(path).unwrap()
}

/// Each value with its path. Lists are numbered if `numbered`.
fn flattened(value: &Value, path: &str, numbered: bool) -> Vec<(String, Value)> {
    let inner = |path: String, value| flattened(value, &path, numbered);
    match value {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| inner(format!("{path}.{key}"), value))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| match numbered {
                true => inner(format!("{path}[{index}]"), item),
                false => inner(format!("{path}[]"), item),
            })
            .collect(),
        _ => vec![(path.to_owned(), value.clone())],
    }
}

#[track_caller]
fn assert_has_every_line(file: &str, current: &BTreeSet<String>) {
    let released = released(file);
    let lost: Vec<_> = released
        .lines()
        .filter(|line| !current.contains(*line))
        .collect();
    assert!(lost.is_empty(), "{file} has lost {lost:#?} in {current:#?}");
    assert!(released.lines().count() > 10, "{file} is all but empty");
}

fn in_default(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default"});
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
        rest,
    )
}

fn deployment(image: &str) -> Value {
    let container = json!({"name": "main", "image": image, "ports": [{"containerPort": 80}]});
    let template =
        json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    in_default("apps/v1", "Deployment", "app", json!({"spec": spec}))
}

/// One of each thing that the state treats in a way of its own.
fn objects() -> Vec<Value> {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    let job = json!({"spec": {"ttlSecondsAfterFinished": 9, "template": {"spec": pod}}});
    let secret = json!({"metadata": {"annotations": {"a": "b"}}, "stringData": {"key": "value"}});
    vec![
        config_map("default", "shared", "é \"1\"\n"),
        deployment("a:1"),
        in_default("batch/v1", "Job", "job", job),
        in_default("v1", "Secret", "secret", secret),
        widgets_crd("example.com", &["v1"]),
    ]
}

/// Its reply fails the pass, which leaves the attempt unfinished.
fn failing(size: f64) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
    in_default(
        "example.com/v1",
        "Widget",
        "w",
        json!({"spec": {"size": size}, "status": status}),
    )
}

/// The annotations and the state ConfigMaps, less what differs from one cluster to the next.
fn stored(scenario: &Scenario) -> Value {
    let (api, folder) = (scenario.api(), scenario.files.path().display().to_string());
    let namespace = api.get("Namespace", "", "kube-system").unwrap();
    let mut stored = json!({"annotations": namespace["metadata"]["annotations"]});
    for map in api.list_labelled("ConfigMap", "kube-system", "channels.addons.k8s.io/state") {
        let mut state: Value =
            serde_json::from_str(map["data"]["state.json"].as_str().unwrap()).unwrap();
        let hide = |value: Option<&mut Value>| value.map(|value| *value = json!(value.is_string()));
        hide(state.get_mut("serverVersion"));
        for entry in state["inventory"].as_array_mut().unwrap() {
            hide(entry.get_mut("uid"));
        }
        let mut lifecycle: Value =
            serde_json::from_str(map["data"]["lifecycle.json"].as_str().unwrap()).unwrap();
        hide(lifecycle.pointer_mut("/lifecycle/failure/message"));
        let metadata = &map["metadata"];
        stored[metadata["name"].as_str().unwrap()] = json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "state.json": state, "lifecycle.json": lifecycle, "paused": map["data"]["paused"]});
    }
    serde_json::from_str(&stored.to_string().replace(&folder, "/DIR")).unwrap()
}

#[test]
fn records_state_digests_and_field_hashes_stay() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let rule = json!([{"group": "example.com", "kind": "Widget", "conditions": ["Up"]}]);
    let first = |objects: &[Value]| {
        let addon = Addon::of("first.example", objects).with("id", "k8s-\"1\" é\u{301}");
        addon
            .with("version", "1.0")
            .with("drift", "correct")
            .with("health", rule.clone())
    };
    let second = Addon::of("second", &[config_map("default", "shared", "2")]).without_hash();
    let second = second.with("prune", json!({"inventory": true}));
    let mut lines = BTreeSet::new();
    let mut note = |step: &str| {
        let values = flattened(&stored(&scenario), step, true);
        lines.extend(
            values
                .iter()
                .map(|(path, value)| format!("{path} = {value}")),
        );
    };
    scenario
        .apply(&[first(&objects()), second.clone()])
        .succeeds();
    note("installed");
    for (step, size) in [("failed", 1.5), ("failed-again", 2.0)] {
        let objects = [&objects()[2..], &[failing(size)]].concat();
        scenario.apply(&[first(&objects), second.clone()]).exits(1);
        scenario
            .cluster
            .channels(&["pause", "addon", "second"])
            .run()
            .succeeds();
        note(step);
    }
    assert_has_every_line("state.txt", &lines);
}

#[test]
fn json_keys_and_metrics_stay() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let (api, mut keys) = (scenario.api(), BTreeSet::new());
    let mut note = |name: &str, arguments: &[&str]| {
        let output = scenario
            .cluster
            .channels(arguments)
            .args(["-o", "json"])
            .run()
            .json();
        for (path, value) in flattened(&output, name, false) {
            keys.insert(match value {
                Value::String(word) if path.ends_with(".action") || path.ends_with(".change") => {
                    format!("{path} = {word}")
                }
                Value::String(_) => format!("{path}: string"),
                Value::Number(_) => format!("{path}: number"),
                Value::Bool(_) => format!("{path}: boolean"),
                _ => path,
            });
        }
    };
    let labels = json!({"node-role.kubernetes.io/node": "", "topology.kubernetes.io/zone": "z"});
    api.apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": labels}}),
    );
    let map = |name, value| config_map("default", name, value);
    let entry = |objects: &[Value]| {
        Addon::of("a", objects)
            .with("id", "x")
            .with("needsRollingUpdate", "all")
    };
    let pruned =
        |objects: &[Value]| Addon::of("pruned", objects).with("prune", json!({"inventory": true}));
    let channel = scenario.files.publish(&[
        entry(&[deployment("a:1"), map("edited", "1"), map("left", "1")]),
        pruned(&[map("p", "1"), map("q", "1")]),
        Addon::of("orphan", &[map("orphan", "1")]),
    ]);
    note("apply", &["apply", "channel", &channel, "--yes"]);
    api.patch(
        "ConfigMap",
        "default",
        "edited",
        &json!({"data": {"value": "2"}}),
    );
    scenario.files.publish(&[
        entry(&[
            deployment("a:2"),
            map("edited", "1"),
            testkit::namespace("new"),
            config_map("new", "m", "1"),
        ]),
        pruned(&[map("p", "1")]),
        Addon::of("waits", &[map("waits", "1")]).with("dependsOn", json!(["a"])),
        Addon::of("invalid", &[scenario.invalid("s")]).with("misspelt", 1),
        Addon::new("unreadable", "kind: ["),
    ]);
    note("lint", &["lint", "channel", &channel]);
    note("diff", &["diff", "channel", &channel]);
    let mut published: Value = serde_json::from_str(&scenario.files.read("channel.yaml")).unwrap();
    published["spec"]["addons"].as_array_mut().unwrap().pop();
    scenario.files.write("channel.yaml", published.to_string());
    note("diff", &["diff", "channel", &channel]);
    note("apply", &["apply", "channel", &channel, "--yes"]);
    note("status", &["status"]);
    note("get", &["get", "addons"]);
    note("validate", &["validate", "cluster"]);
    note("delete", &["delete", "addon", "orphan", "--yes"]);
    let degraded = json!({"status": {"conditions": [{"type": "Degraded", "status": "True"}]}});
    let file = scenario
        .files
        .write("objects.json", merged(failing(1.0), degraded).to_string());
    note("status-f", &["status", "-f", file.to_str().unwrap()]);
    assert_has_every_line("json.txt", &keys);

    let runner = scenario.command().args(["--interval=1h"]).serve();
    wait_for("health to be read", || {
        runner.metric("channels_addon_health") > 0.0
    });
    let (_, text) = runner.get("/metrics");
    let series = text
        .lines()
        .filter(|line| !line.starts_with("# HELP"))
        .map(|line| match line.starts_with('#') {
            true => line.to_owned(),
            false => line.rsplit_once(' ').unwrap().0.to_owned(),
        });
    assert_has_every_line("metrics.txt", &series.collect());
}
