//! Any text as a label selector. What is sent to the server is what was read.

#![no_main]

use channels_fuzz::selector::LabelSelector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let written = LabelSelector::parse(text).ok();
    let structured = serde_json::from_str(text)
        .ok()
        .and_then(|value| LabelSelector::from_object(&value));
    for selector in written.into_iter().chain(structured) {
        assert_eq!(selector.is_empty(), text.trim().is_empty());
        assert_eq!(LabelSelector::parse(&selector.to_string()), Ok(selector));
    }
});
