//! Any text as a JSONPath, in either form, run on one object.

#![no_main]

use channels_fuzz::jsonpath::Path;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(path) = Path::parse(text) {
        path.select(&json!({
            "metadata": {"labels": {"k8s-app": "é", "a.b/c": ""}},
            "status": {"ready": 1, "phase": null, "conditions": [{"type": "Ready", "status": "True"}, [], 1.5]},
        }));
    }
});
