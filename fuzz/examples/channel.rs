//! Any bytes as a channel. No version gets two entries for one addon.

#![no_main]

use std::collections::HashSet;

use channels::Channel;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(channel) = Channel::parse(bytes) else {
        return;
    };
    let chosen = channel.addons_for("1.34.0").expect("a version");
    let names: HashSet<_> = chosen
        .iter()
        .map(|it| (it.namespace(), it.name()))
        .collect();
    assert_eq!(names.len(), chosen.len());
});
