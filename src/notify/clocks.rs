//! For how long this runner has seen each addon Unhealthy, or Ready.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::addon::record::{AddonKey, Revision};
use crate::plan::notices::Lasting;
use crate::report::snapshot::{AddonView, StatusSnapshot};

const UNHEALTHY_FOR: SignedDuration = SignedDuration::from_mins(1);
/// A container that keeps crashing can be Ready for a moment at each restart.
const READY_FOR: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Clocks(BTreeMap<AddonKey, Clock>);

struct Clock {
    is_ready: bool,
    revision: Option<Revision>,
    since: Timestamp,
}

/// `None` for whatever is neither Ready nor a sure sign of failure.
pub fn health_of(addon: &AddonView) -> Option<Lasting> {
    let mut causes = addon.binding_causes().into_iter();
    match (causes.next(), causes.len()) {
        (Some(cause), 0) => Some(Lasting::Unhealthy(cause)),
        (Some(cause), more) => Some(Lasting::Unhealthy(format!("{cause} (and {more} more)"))),
        (None, _) => addon.health().is_ready().then_some(Lasting::Ready),
    }
}

impl Clocks {
    pub fn note(&mut self, snapshot: &StatusSnapshot, now: Timestamp) {
        // While a watcher starts afresh, old verdicts stand in.
        if !snapshot.settled {
            return;
        }
        let mut before = std::mem::take(&mut self.0);
        for addon in &snapshot.addons {
            let Some(health) = health_of(addon) else {
                continue;
            };
            let is_ready = health == Lasting::Ready;
            let running = before.remove(&addon.key);
            let running =
                running.filter(|it| it.is_ready == is_ready && it.revision == addon.revision);
            let mut clock = running.unwrap_or(Clock {
                is_ready,
                revision: addon.revision.clone(),
                since: now,
            });
            // Until its deadline, a rollback will say all that there is to say.
            if let Some(deadline) = addon.protection.as_ref().and_then(|it| it.deadline)
                && !is_ready
            {
                clock.since = clock.since.max(deadline);
            }
            self.0.insert(addon.key.clone(), clock);
        }
    }

    /// The addons whose health is not as it was told, each with the time at which that has lasted.
    pub fn untold(
        &self,
        is_told_unhealthy: impl Fn(&AddonKey) -> bool,
    ) -> Vec<(AddonKey, Timestamp)> {
        let untold = self.0.iter();
        let untold = untold.filter(|(key, clock)| clock.is_ready == is_told_unhealthy(key));
        let due = |(key, clock): (&AddonKey, &Clock)| {
            let wait = if clock.is_ready {
                READY_FOR
            } else {
                UNHEALTHY_FOR
            };
            Some((key.clone(), clock.since.checked_add(wait).ok()?))
        };
        untold.filter_map(due).collect()
    }

    /// Whether a fresh read agrees with the watches. If not, the addon's clock starts again.
    pub fn confirm(&mut self, addon: &AddonKey, read: Option<&Lasting>, now: Timestamp) -> bool {
        let Some(clock) = self.0.get_mut(addon) else {
            return false;
        };
        let agrees = read.is_some_and(|it| (*it == Lasting::Ready) == clock.is_ready);
        if !agrees {
            clock.since = now;
        }
        agrees
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::addon::channel::DriftMode;
    use crate::addon::installed::Installed;
    use crate::addon::lifecycle::{Lifecycle, Protection, Versioned};
    use crate::addon::state::storage::Stored;
    use crate::addon::state::{InventoryEntry, State};
    use crate::health::{self, Cause, Health};
    use crate::report::snapshot::ObjectStatus;

    fn snapshot(word: &str) -> StatusSnapshot {
        let state = State {
            inventory: vec![InventoryEntry::default()],
            ..State::default()
        };
        let mut running = Versioned::default();
        running.revision.id = if word == "other" { "2" } else { "1" }.to_owned();
        let lifecycle = match word {
            "protected" => Lifecycle::Verifying {
                running,
                protection: Protection {
                    deadline: Timestamp::from_second(600).ok(),
                    ..Protection::default()
                },
                nodes: None,
            },
            _ => Lifecycle::Current {
                running,
                restored: false,
            },
        };
        let installed = Installed {
            lifecycle,
            stored: Stored::Readable(Rc::new(state)),
            paused: word == "paused",
            ..Installed::default()
        };
        let health = match word {
            "ready" | "unsettled" => Health::Ready(None),
            "unread" => health::unknown("no answer"),
            "loose" => Health::Unhealthy(Cause {
                advisory: true,
                ..Cause::new("Loose", "")
            }),
            _ => health::terminating(),
        };
        let status = |_: &_| {
            Some(ObjectStatus {
                health: health.clone(),
                ..ObjectStatus::default()
            })
        };
        let key = AddonKey::default();
        StatusSnapshot {
            addons: vec![AddonView::new(&key, &installed, DriftMode::Ignore, status)],
            settled: word != "unsettled",
            ..StatusSnapshot::default()
        }
    }

    #[test]
    fn only_a_sure_sign_that_lasts_is_told() {
        // The snapshots are a second apart.
        for (story, is_told, due) in [
            ("bad bad bad", false, Some(60)),
            ("bad ready bad", false, Some(62)),
            ("bad unread bad", false, Some(62)),
            ("bad unsettled bad", false, Some(60)),
            ("bad other", false, Some(61)),
            ("protected", false, Some(660)),
            ("protected other", false, Some(61)),
            ("ready", false, None),
            ("loose", false, None),
            ("paused", false, None),
            ("bad", true, None),
            ("unread", true, None),
            ("paused", true, None),
            ("ready bad ready ready", true, Some(12)),
        ] {
            let mut clocks = Clocks::default();
            for (second, word) in (0..).zip(story.split(' ')) {
                clocks.note(&snapshot(word), Timestamp::from_second(second).unwrap());
            }
            let untold = clocks.untold(|_| is_told);
            assert_eq!(untold.first().map(|it| it.1.as_second()), due, "{story}");
        }
    }
}
