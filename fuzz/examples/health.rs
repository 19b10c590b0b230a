//! Any JSON as an object to judge. Whatever is not Ready has a cause.

#![no_main]

use channels::Health;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(object) = serde_json::from_slice::<Value>(bytes) else {
        return;
    };
    let health = Health::of(&object);
    assert!(health.is_ready() || health.cause().is_some_and(|cause| !cause.reason.is_empty()));
});
