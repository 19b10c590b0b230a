//! Any text as a selector for pruning. A blank one is never accepted.

#![no_main]

use channels::Channel;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let entry = json!({"name": "a", "manifest": "a", "prune": {"kinds": [{"kind": "Pod", "labelSelector": text}]}});
    let file = json!({"kind": "Addons", "spec": {"addons": [entry]}}).to_string();
    let Ok(channel) = Channel::parse(file.as_bytes()) else {
        return;
    };
    let is_accepted = channel.addons().all(|addon| addon.errors().is_empty());
    assert!(!(is_accepted && text.trim().is_empty()));
});
