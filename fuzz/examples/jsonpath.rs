//! Any text as the JSONPath of a health rule, run on one object.

#![no_main]

use channels::Channel;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let entry = json!({"name": "a", "manifest": "a", "health": [{"group": "a.b", "kind": "A", "ready": text}]});
    let file = json!({"kind": "Addons", "spec": {"addons": [entry]}}).to_string();
    let Ok(channel) = Channel::parse(file.as_bytes()) else {
        return;
    };
    let object = json!({
        "apiVersion": "a.b/v1", "kind": "A",
        "metadata": {"labels": {"k8s-app": "é", "a.b/c": ""}},
        "status": {"ready": 1, "phase": null, "conditions": [{"type": "Ready", "status": "True"}, [], 1.5]},
    });
    for addon in channel.addons() {
        addon.health_of(&object);
    }
});
