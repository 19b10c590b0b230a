//! When drift is put back: at once, until something keeps undoing that.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::addon::channel::DriftMode;
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::{Event, Outcome};
use crate::report::snapshot::StatusSnapshot;

const PROMPT_CORRECTIONS: u32 = 5;
/// Time for the watches to see a correction, so that it is not made twice.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// An object that stays right for this long after its pause starts afresh.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Corrections(HashMap<ObjectId, History>);

struct History {
    corrections: u32,
    /// Passes in a row that looked and did not put it back.
    misses: u32,
    not_before: Instant,
}

/// An object that will not stay as it was applied, and how long it is now left alone.
pub struct DriftBackoff {
    pub addon: AddonKey,
    pub object: ObjectId,
    pub pause: Duration,
}

fn drifted(snapshot: &StatusSnapshot) -> impl Iterator<Item = &ObjectId> {
    let addons = snapshot
        .addons
        .iter()
        .filter(|addon| addon.drift_mode == DriftMode::Correct && !addon.paused);
    addons.flat_map(|addon| addon.drifted().map(|(id, _)| id))
}

fn doubled(first: Duration, times: u32) -> Duration {
    (first * (1 << times.min(16))).min(LONGEST_PAUSE)
}

impl Corrections {
    pub fn due(&self, snapshot: &StatusSnapshot, now: Instant) -> HashSet<ObjectId> {
        drifted(snapshot)
            .filter(|id| {
                self.0
                    .get(id)
                    .is_none_or(|history| history.not_before <= now)
            })
            .cloned()
            .collect()
    }

    pub fn next_due(&self, snapshot: &StatusSnapshot) -> Option<Instant> {
        drifted(snapshot)
            .map(|id| {
                self.0
                    .get(id)
                    .map_or_else(Instant::now, |history| history.not_before)
            })
            .min()
    }

    /// Notes what a pass made of the objects that were due.
    pub fn note(
        &mut self,
        tried: &HashSet<ObjectId>,
        outcome: &Outcome,
        now: Instant,
    ) -> Vec<DriftBackoff> {
        self.0
            .retain(|_, history| now < history.not_before + FORGOTTEN_AFTER);
        let corrected: HashMap<&ObjectId, &AddonKey> = outcome
            .events()
            .filter_map(|(addon, event)| match event {
                Event::Corrected(id) => Some((id, addon)),
                _ => None,
            })
            .collect();
        let mut backoffs = Vec::new();
        for id in tried {
            let history = self.0.entry(id.clone()).or_insert(History {
                corrections: 0,
                misses: 0,
                not_before: now,
            });
            let Some(&addon) = corrected.get(id) else {
                history.not_before = now + doubled(SHORTEST_PAUSE, history.misses);
                history.misses += 1;
                continue;
            };
            history.corrections += 1;
            history.misses = 0;
            let excess = history.corrections.checked_sub(PROMPT_CORRECTIONS);
            let pause = excess.map_or(SHORTEST_PAUSE, |excess| {
                doubled(Duration::from_secs(2), excess)
            });
            history.not_before = now + pause;
            backoffs.extend(excess.map(|_| DriftBackoff {
                addon: addon.clone(),
                object: id.clone(),
                pause,
            }));
        }
        backoffs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_backs_off_and_is_forgotten() {
        let id = ObjectId::default();
        let mut outcome = Outcome::default();
        let addon = outcome.addons.entry(AddonKey::default()).or_default();
        addon.events.push(Event::Corrected(id.clone()));
        let (mut corrections, tried, now) =
            (Corrections::default(), HashSet::from([id]), Instant::now());
        let mut pause_at = |now| {
            corrections
                .note(&tried, &outcome, now)
                .first()
                .map(|backoff| backoff.pause.as_secs())
        };
        let pauses: Vec<Option<u64>> = (0..14).map(|_| pause_at(now)).collect();
        assert_eq!(
            pauses[..7],
            [None, None, None, None, Some(2), Some(4), Some(8)]
        );
        assert_eq!(pauses[13], Some(300));
        assert_eq!(pause_at(now + LONGEST_PAUSE + FORGOTTEN_AFTER), None);
    }
}
