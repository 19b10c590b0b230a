//! Which Kubernetes versions an addon's entries cover.

use std::collections::BTreeSet;

use semver::Version;

use crate::addon::channel::{Entry, choose};

const LOWEST_VERSION: Version = Version::new(1, 0, 0);

/// The first version of each stretch of Kubernetes 1 within which no entry's answer changes.
pub fn stretches<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> BTreeSet<Version> {
    let edges = entries.into_iter().flat_map(|entry| entry.range.edges());
    edges
        .filter(|edge| edge.major == 1)
        .chain([LOWEST_VERSION])
        .collect()
}

/// The versions that none of `entries` is for, as a range. `None` if there are none.
pub fn gaps(entries: &[&Entry]) -> Option<String> {
    let mut gaps = Vec::new();
    let mut open_since = None;
    for version in stretches(entries.iter().copied()) {
        if !entries.iter().any(|entry| entry.range.matches(&version)) {
            open_since.get_or_insert(version);
        } else if let Some(start) = open_since.take() {
            gaps.push(if start == LOWEST_VERSION {
                format!("<{version}")
            } else {
                format!(">={start} <{version}")
            });
        }
    }
    gaps.extend(open_since.map(|start| format!(">={start}")));
    (!gaps.is_empty()).then(|| gaps.join(" || "))
}

pub fn is_for_no_version(entry: &Entry) -> bool {
    !stretches([entry])
        .iter()
        .any(|version| entry.range.matches(version))
}

/// Whether a cluster of some version gets `entry`, which is one of `entries`.
pub fn is_ever_chosen(entries: &[Entry], entry: &Entry) -> bool {
    let versions = stretches(entries);
    versions.iter().any(|it| is_chosen(entries, entry, it))
}

/// Whether a cluster at `server` gets this very entry, which is one of `entries`.
pub fn is_chosen(entries: &[Entry], entry: &Entry, server: &Version) -> bool {
    let mut chosen = choose(entries, server).into_iter();
    chosen.any(|it| std::ptr::eq(it, entry))
}

/// The oldest Kubernetes version that a range starts at, or else the newest that it ends with.
pub fn version_to_render_for(range: &crate::addon::range::Range) -> Option<Version> {
    let edges: BTreeSet<Version> = range.edges().filter(|edge| edge.major == 1).collect();
    let before = |edge: &Version| {
        Version::new(
            1,
            edge.minor.saturating_sub(u64::from(edge.patch == 0)),
            edge.patch.saturating_sub(1),
        )
    };
    let first = edges.iter().find(|edge| range.matches(edge)).cloned();
    first.or_else(|| {
        edges
            .iter()
            .rev()
            .map(before)
            .find(|version| range.matches(version))
    })
}
