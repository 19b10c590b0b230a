//! Any JSON as an object to judge.

#![no_main]

use channels_fuzz::health::{self, Context, Rule};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(object) = serde_json::from_slice::<Value>(bytes) else {
        return;
    };
    let rules = [Rule {
        group: "example.com".into(),
        kind: "Ruled".into(),
        conditions: vec!["Up".into()],
        ..Rule::default()
    }];
    let context = Context {
        rules: &rules,
        declares_conditions: bytes.len().is_multiple_of(2),
    };
    let verdict = health::judge(&object, &context);
    if health::fails_apply(&object, &context).is_some() {
        assert!(!verdict.is_ready());
    }
    health::with_pods(verdict, &health::pod_state(&object));
    health::declares_conditions(&object, "v1");
    health::lacks_status(&object);
    health::pod_selector(&object);
});
