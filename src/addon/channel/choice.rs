//! Which of an addon's entries a cluster gets.

use std::collections::HashMap;

use semver::Version;

use super::Entry;
use crate::addon::range::loose_version;

/// One entry for each addon that has any for `server`, in the file's order.
///
/// A range that cannot be read may have been meant for this server, so its entry is the one
/// chosen, and its error fails the addon.
pub fn choose<'a>(entries: &'a [Entry], server: &Version) -> Vec<&'a Entry> {
    let mut addons: HashMap<_, Vec<Match>> = HashMap::new();
    for (position, entry) in entries.iter().enumerate() {
        let matches = entry.range.matches(server);
        let failed = entry
            .unreadable
            .as_deref()
            .filter(|_| !(matches && entry.range.is_broken_off()));
        if matches || failed.is_some() {
            addons
                .entry((&entry.namespace, &entry.name))
                .or_default()
                .push(Match {
                    position,
                    entry: failed.unwrap_or(entry),
                    unreadable: failed.is_some(),
                });
        }
    }
    let mut chosen: Vec<_> = addons
        .values()
        .filter_map(|matches| best(matches))
        .collect();
    chosen.sort_by_key(|found| found.position);
    chosen.into_iter().map(|found| found.entry).collect()
}

#[derive(Clone, Copy)]
struct Match<'a> {
    position: usize,
    entry: &'a Entry,
    unreadable: bool,
}

fn best<'a>(matches: &[Match<'a>]) -> Option<Match<'a>> {
    let version = |found: &Match| loose_version(&found.entry.version);
    let all_give_one = matches.iter().all(|found| version(found).is_some());
    matches.iter().copied().max_by_key(|found| {
        let version = version(found).filter(|_| all_give_one);
        (found.unreadable, version, found.position)
    })
}
