//! How an addon's revisions have fared in this cluster, for the clusters that follow it.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lifecycle::Versioned;
use super::range::loose_version;
use super::record::Revision;

const REMEMBERED: usize = 20;

/// It changes only along with the lifecycle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Track {
    /// When the change to the present revision began.
    pub began: Option<Timestamp>,
    /// As far as that change has shown. A `Sighting` overrules it.
    pub ready_since: Option<Timestamp>,
    /// The oldest comes first.
    pub earlier: Vec<Earlier>,
}

/// What a runner has seen of the revision that runs. It is stored under a key of its own, with no Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    /// With `began`, this tells that it is about the present revision.
    pub revision: Revision,
    pub began: Option<Timestamp>,
    pub ready_since: Option<Timestamp>,
}

/// What two clusters compare to tell whether they have the same version of an addon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Published {
    pub version: String,
    pub hash: String,
}

/// A revision that has been replaced, or was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Earlier {
    #[serde(flatten)]
    pub published: Published,
    /// How long it had been Ready when it was replaced. `None` if it was not Ready then, or was
    /// rolled back.
    pub ready_seconds: Option<u64>,
}

impl Published {
    pub fn new(revision: &Revision, version: &str) -> Self {
        let hash = match revision.manifest_hash.as_str() {
            "" => &revision.content,
            _ => &revision.manifest_hash,
        };
        Self {
            version: version.to_owned(),
            hash: hash.clone(),
        }
    }

    pub fn of(it: &Versioned) -> Self {
        Self::new(&it.revision, &it.version)
    }

    /// By version, or by hash where one of the two has none.
    pub fn is(&self, other: &Self) -> bool {
        match self.version.is_empty() || other.version.is_empty() {
            true => !self.hash.is_empty() && self.hash == other.hash,
            false => self.version.trim_start_matches('v') == other.version.trim_start_matches('v'),
        }
    }

    /// `None` unless both have a version of numbers.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        Some(loose_version(&self.version)?.cmp(&loose_version(&other.version)?))
    }

    pub fn label(&self) -> String {
        match self.version.is_empty() {
            true => self.hash.chars().take(12).collect(),
            false => self.version.clone(),
        }
    }
}

impl Track {
    /// Where among `earlier` this very manifest last ran, if it ran well.
    pub fn ran_well(&self, it: &Published) -> Option<usize> {
        let position = (self.earlier.iter()).rposition(|old| old.published.hash == it.hash)?;
        self.earlier[position].ready_seconds.map(|_| position)
    }

    /// The track once a change from `left` to `next` has begun.
    pub fn advanced(mut self, left: Option<Earlier>, next: &Published, now: Timestamp) -> Self {
        self.earlier.extend(left);
        // A channel that goes back is a rollback of all that lies between.
        let returns_to = self.ran_well(next);
        for (position, old) in self.earlier.iter_mut().enumerate() {
            if returns_to.is_some_and(|it| it < position)
                || old.published.compare(next) == Some(Ordering::Greater)
            {
                old.ready_seconds = None;
            }
        }
        let forgotten = self.earlier.len().saturating_sub(REMEMBERED);
        Self {
            began: Some(now),
            ready_since: None,
            earlier: self.earlier.split_off(forgotten),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a version, or a letter for a hash alone, and was Ready when it was left.
    #[test]
    fn going_back_condemns_what_lies_between() {
        for (steps, expected) in [
            ("1 2 3", "1 2"),
            ("1 2 3 1", "1 2! 3!"),
            ("2 3 1", "2! 3!"),
            ("1 2 1 2 3", "1 2! 1 2"),
            ("1 1 2", "1 1"),
            ("a b c b", "a b c!"),
            ("a b a b", "a b! a"),
        ] {
            let published = |step: &str| Published {
                version: step.chars().filter(char::is_ascii_digit).collect(),
                hash: step.to_owned(),
            };
            let (mut track, mut left) = (Track::default(), None);
            for next in steps.split(' ').map(published) {
                track = track.advanced(left, &next, Timestamp::UNIX_EPOCH);
                left = Some(Earlier {
                    published: next,
                    ready_seconds: Some(1),
                });
            }
            let shown = track
                .earlier
                .iter()
                .map(|it| it.published.label() + it.ready_seconds.map_or("!", |_| ""));
            assert_eq!(Vec::from_iter(shown).join(" "), expected, "{steps}");
        }
    }
}
