//! Which of an addon's entries a cluster gets.

use std::collections::HashMap;

use semver::Version;

use super::Entry;
use crate::range::loose_version;

/// One entry for each addon that has any for `server`, in the file's order.
///
/// A range that cannot be read may have been meant for this server, so its entry is the one
/// chosen, and its error fails the addon.
pub fn choose<'a>(entries: &'a [Entry], server: &Version) -> Vec<&'a Entry> {
    let mut addons: HashMap<_, Vec<Candidate>> = HashMap::new();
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
                .push(Candidate {
                    position,
                    entry: failed.unwrap_or(entry),
                    unreadable: failed.is_some(),
                });
        }
    }
    let mut chosen: Vec<_> = addons
        .values()
        .filter_map(|candidates| best(candidates))
        .collect();
    chosen.sort_by_key(|candidate| candidate.position);
    chosen
        .into_iter()
        .map(|candidate| candidate.entry)
        .collect()
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    position: usize,
    entry: &'a Entry,
    unreadable: bool,
}

fn best<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let version = |candidate: &Candidate| loose_version(&candidate.entry.version);
    let all_give_one = candidates
        .iter()
        .all(|candidate| version(candidate).is_some());
    candidates.iter().copied().max_by_key(|candidate| {
        let version = version(candidate).filter(|_| all_give_one);
        (candidate.unreadable, version, candidate.position)
    })
}
