//! Objects whose health a test sets by hand, and ways to ask for the verdict.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, Running, unique, wait_for};

pub const NAMESPACE: &str = "default";
/// With this interval, whatever happens after the first pass is the watches' doing.
pub const HOURLY: &str = "--interval=1h";

pub fn workload(kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": kind,
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "main", "image": "example.com/app:1"}]},
            },
        },
    })
}

pub fn deployment(name: &str) -> Value {
    workload("Deployment", name)
}

/// Plays the controller of a Deployment of one pod whose rollout has finished.
pub fn set_available(cluster: &ControlPlane, name: &str, available: bool) {
    let live = cluster.api().get("Deployment", NAMESPACE, name).unwrap();
    let (count, holds) = if available { (1, "True") } else { (0, "False") };
    let status = json!({
        "observedGeneration": live["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": count, "availableReplicas": count,
        "conditions": [
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            {"type": "Available", "status": holds},
        ],
    });
    cluster
        .api()
        .patch_status("Deployment", NAMESPACE, name, &status);
}

/// A custom kind in a group of its own, whose status anyone may write in any shape.
pub struct Widgets {
    pub group: String,
}

impl Widgets {
    pub fn define(cluster: &ControlPlane, declares_conditions: bool) -> Self {
        let group = format!("{}.example.com", unique("widgets"));
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let mut schema = anything.clone();
        if declares_conditions {
            let mut status = anything.clone();
            status["properties"] = json!({"conditions": {"type": "array", "items": anything}});
            schema["properties"] = json!({"status": status});
        }
        cluster.api().apply(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("widgets.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        }));
        cluster.api().wait_for_kind(&format!("Widget.{group}"));
        Self { group }
    }

    pub fn object(&self, name: &str) -> Value {
        json!({
            "apiVersion": format!("{}/v1", self.group), "kind": "Widget",
            "metadata": {"namespace": NAMESPACE, "name": name}, "spec": {"size": 1},
        })
    }

    pub fn set_status(&self, cluster: &ControlPlane, name: &str, status: Value) {
        let kind = format!("Widget.{}", self.group);
        cluster
            .api()
            .patch(&kind, NAMESPACE, name, &json!({"status": status}));
    }
}

/// Applies a channel of one addon, once.
pub fn install(cluster: &ControlPlane, files: &ChannelDir, addon: Addon) {
    let channel = files.publish(&[addon]);
    cluster
        .channels(&["apply", "channel", &channel, "--yes"])
        .run()
        .succeeds();
}

/// Starts the loop, and waits until it has made a good pass and read its addons.
pub fn start_loop(cluster: &ControlPlane, channel: &str, flags: &[&str]) -> Running {
    let runner = cluster
        .channels(&["apply", "channel", channel, "--yes"])
        .args(flags)
        .serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    runner.wait_for_probe("/readyz/addons", 200, "ok");
    runner
}

pub fn addon_metric(runner: &Running, metric: &str, addon: &str, more_labels: &str) -> f64 {
    runner.metric(&format!(
        r#"channels_addon_{metric}{{addon="{addon}",addon_namespace="kube-system"{more_labels}}}"#
    ))
}

#[track_caller]
pub fn wait_for_health(runner: &Running, addon: &str, health: &str) {
    wait_for(&format!("{addon} to be {health}"), || {
        addon_metric(runner, "health", addon, &format!(r#",health="{health}""#)) == 1.0
    });
}

/// The addon's entry in `status -o json`.
pub fn status_of(cluster: &ControlPlane, addon: &str) -> Value {
    cluster
        .channels(&["status", addon, "-o", "json"])
        .run()
        .json()["addons"][0]
        .take()
}

/// The verdict on an addon's first object, as `Progressing NoStatus`.
pub fn verdict(cluster: &ControlPlane, addon: &str) -> String {
    let object = &status_of(cluster, addon)["objects"][0];
    let word = |field: &str| object[field].as_str().unwrap();
    format!("{} {}", word("health"), word("reason"))
        .trim_end()
        .to_owned()
}

/// The messages of the addon's Events with this reason.
pub fn events(cluster: &ControlPlane, addon: &str, reason: &str) -> Vec<String> {
    let all = cluster.api().list("Event", "kube-system");
    all.iter()
        .filter(|event| event["reason"] == reason)
        .filter_map(|event| event["message"].as_str())
        .filter(|message| message.starts_with(&format!("addon {addon:?}")))
        .map(str::to_owned)
        .collect()
}

/// Fails if the probe gives anything but 200 while `action` runs or at its end, or if `action` was
/// over before the probe could be asked.
#[track_caller]
pub fn assert_always_ok(runner: &Running, path: &str, action: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let action = scope.spawn(action);
        let mut probes = 0;
        while !action.is_finished() {
            assert_eq!(runner.get(path), (200, "ok\n".to_owned()));
            probes += 1;
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(probes > 0, "{path} was not asked while the action ran");
    });
    assert_eq!(runner.get(path), (200, "ok\n".to_owned()));
}
