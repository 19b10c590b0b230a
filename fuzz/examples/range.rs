//! Any text as a range. Its answer changes only at its edges.

#![no_main]

use channels_fuzz::range::{Range, server_version};
use semver::Version;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (range, version) = text.split_once('\n').unwrap_or((text, "1.34.0"));
    if let (Ok(range), Ok(version)) = (Range::parse(range), server_version(version)) {
        let edge = range.edges().filter(|edge| *edge <= version).max();
        assert_eq!(
            range.matches(&version),
            range.matches(&edge.unwrap_or(Version::new(0, 0, 0)))
        );
    }
});
