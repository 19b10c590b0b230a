//! Any text as a `kubernetesVersion` range, and on a second line as a server's version.

#![no_main]

use channels::Channel;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (range, version) = text.split_once('\n').unwrap_or((text, "1.34.0"));
    let entry = json!({"name": "a", "manifest": "a", "kubernetesVersion": range});
    let file = json!({"kind": "Addons", "spec": {"addons": [entry]}}).to_string();
    let Ok(channel) = Channel::parse(file.as_bytes()) else {
        return;
    };
    if let Ok(chosen) = channel.addons_for(version) {
        assert!(chosen.len() <= 1);
    }
});
