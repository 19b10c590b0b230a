//! Any bytes as a channel, to lint and to edit. An edit changes no other field.

#![no_main]

use channels_fuzz::authoring::{self, Linter, NewEntry};
use channels_fuzz::channel::Entry;

/// All that an entry says, apart from its hash.
fn meaning(entry: &Entry) -> String {
    let Entry {
        name,
        namespace,
        manifest,
        id,
        version,
        range,
        prune,
        health,
        depends_on,
        ..
    } = entry;
    format!(
        "{:?}",
        (
            name, namespace, manifest, id, version, range, prune, health, depends_on
        )
    )
}

fn meanings(channel: &[u8]) -> Vec<String> {
    authoring::entries(channel)
        .expect("a channel")
        .iter()
        .map(meaning)
        .collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut linter = Linter::default();
    linter.add_channel("file", "url", Ok(bytes));
    linter.finish().render();

    let Ok(entries) = authoring::entries(bytes) else {
        return;
    };
    let before = meanings(bytes);
    if let Ok(pinned) = authoring::pin(bytes, &vec!["hash".to_owned(); entries.len()]) {
        assert_eq!(meanings(&pinned), before);
    }
    let new = NewEntry {
        name: "new".into(),
        manifest: "new.yaml".into(),
        manifest_hash: "hash".into(),
        ..NewEntry::default()
    };
    if let Ok(added) = authoring::add(bytes, &new) {
        assert!(meanings(&added).starts_with(&before));
    }
});
