//! For how long an addon counts as having been Ready, which is what other clusters wait for.

use std::time::Duration;

use jiff::Timestamp;

use super::snapshot::{AddonView, ObjectView};
use crate::health::reason;

impl AddonView {
    /// Whether something has failed that a node roll cannot account for. An aggregated API, or a
    /// custom resource, may only echo a pod that is moving.
    pub fn has_surely_failed(&self) -> bool {
        let is_moving = |object: &ObjectView| object.transit.is_some_and(|it| it.is_moving);
        let has_pods = self.objects.iter().any(|it| it.id.group == "apps");
        let mut failing = self.objects.iter().filter(|it| it.health.fails_probe());
        failing.any(|object| match object.id.group_kind() {
            _ if object.has_reason(reason::MISSING) => true,
            ("apps", _) => !is_moving(object),
            ("apiregistration.k8s.io", _) if has_pods => false,
            _ => !self.objects.iter().any(is_moving),
        })
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        (self.sighting.as_ref()?.ready_since).filter(|_| !self.has_surely_failed())
    }

    /// Why what its channel offers cannot be said to have been Ready here for so long.
    pub fn short_of(&self, ready_for: Duration, now: Timestamp) -> Option<String> {
        let enough = |since: Timestamp| since.checked_add(ready_for).unwrap_or(Timestamp::MAX);
        Some(match self.ready_since() {
            _ if self.pending.is_some() || self.hold.is_some() => {
                "it does not run what its channel offers".to_owned()
            }
            Some(since) if enough(since) <= now => return None,
            Some(since) => format!(
                "it has been Ready since {since:.0}, which is long enough at {:.0}",
                enough(since)
            ),
            None if self.sighting.is_none() || !self.health().is_ready() => {
                "its time as Ready has not begun".to_owned()
            }
            None => "no runner has seen it Ready; the loop does, and so does `apply --wait`".into(),
        })
    }
}
