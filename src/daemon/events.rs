//! Reports each change once, in the log and in an Event.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};

use tokio::sync::Notify;

use super::corrections::DriftBackoff;
use crate::addon::due::DueReason;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::cluster::events::Event;
use crate::health::Health;
use crate::plan::outcome::{self, Outcome};
use crate::report::snapshot::{AddonView, StatusSnapshot};

/// While the API server is away, the oldest Events are dropped.
const QUEUE: usize = 200;

pub struct EventRecorder {
    /// `None` if nothing may be written.
    cluster: Option<Cluster>,
    queue: RefCell<VecDeque<Event>>,
    queued: Notify,
    /// Each failing addon's error, as last reported.
    failures: RefCell<HashMap<AddonKey, String>>,
    /// Each addon when it could last be read whole.
    reported: RefCell<HashMap<AddonKey, AddonView>>,
}

fn event(addon: &AddonKey, is_warning: bool, reason: &'static str, message: String) -> Event {
    Event {
        addon: addon.clone(),
        is_warning,
        reason,
        message,
    }
}

fn log(event: &Event) {
    let (addon, reason, message) = (&event.addon.name, event.reason, &event.message);
    if event.is_warning {
        tracing::warn!(addon, reason, "{message}");
    } else {
        tracing::info!(addon, reason, "{message}");
    }
}

fn summary(mut lines: Vec<String>) -> String {
    const SHOWN: usize = 3;
    if lines.len() > SHOWN {
        let more = lines.split_off(SHOWN).len();
        lines.push(format!("and {more} more"));
    }
    lines.join("; ")
}

impl EventRecorder {
    pub fn new(cluster: Option<Cluster>) -> Self {
        Self {
            cluster,
            queue: RefCell::default(),
            queued: Notify::new(),
            failures: RefCell::default(),
            reported: RefCell::default(),
        }
    }

    pub async fn deliver(&self) {
        let Some(cluster) = &self.cluster else { return };
        loop {
            let next = self.queue.borrow_mut().pop_front();
            match next {
                Some(event) => cluster.publish(&event).await,
                None => self.queued.notified().await,
            }
        }
    }

    fn record(&self, event: Event) {
        log(&event);
        let mut queue = self.queue.borrow_mut();
        if queue.len() == QUEUE {
            queue.pop_front();
        }
        queue.push_back(event);
        self.queued.notify_one();
    }

    /// A good pass's Events are written before it counts as ended. A failed one's are queued, as the
    /// API server may be what failed.
    pub async fn record_pass(&self, outcome: &Outcome, backoffs: Vec<DriftBackoff>) {
        let mut all = Vec::new();
        let mut corrected: BTreeMap<&AddonKey, Vec<String>> = BTreeMap::new();
        // The pass itself writes the Event of a rollback or a removal, whichever command makes it.
        for (addon, happened) in outcome.events() {
            let (reason, message) = match happened {
                outcome::Event::Updated(versions) if versions.is_empty() => {
                    ("Updated", "applied and recorded")
                }
                outcome::Event::Updated(versions) => {
                    ("Updated", &*format!("applied and recorded: {versions}"))
                }
                outcome::Event::Finished => (
                    "UpgradeFinished",
                    "it is Ready, so it has been pruned and its nodes marked",
                ),
                outcome::Event::Removed => {
                    let message = "removed, as its channel no longer lists it";
                    log(&event(addon, false, "Removed", message.to_owned()));
                    continue;
                }
                outcome::Event::Corrected(id) => {
                    corrected.entry(addon).or_default().push(id.to_string());
                    continue;
                }
                _ => continue,
            };
            all.push(event(addon, false, reason, message.to_owned()));
        }
        all.extend(corrected.into_iter().map(|(addon, ids)| {
            event(
                addon,
                false,
                "DriftCorrected",
                format!("put back {}", summary(ids)),
            )
        }));
        for DriftBackoff {
            addon,
            object,
            pause,
        } in backoffs
        {
            let message = format!(
                "something keeps changing {object} back; backing off for {pause:?}. Take the field out of the manifest, `ignore` it, or set {}",
                crate::addon::overrides::advice(&addon.name, "drift: report")
            );
            all.push(event(&addon, true, "DriftFight", message));
        }
        all.extend(self.new_failures(outcome));
        match self
            .cluster
            .as_ref()
            .filter(|_| outcome.errors().is_empty())
        {
            Some(cluster) => drop(
                cluster
                    .each(all.iter().inspect(|event| log(event)), async |event| {
                        cluster.publish(event).await
                    })
                    .await,
            ),
            None => all.into_iter().for_each(|event| self.record(event)),
        }
    }

    fn new_failures(&self, outcome: &Outcome) -> Vec<Event> {
        let Some(scope) = &outcome.scope else {
            return Vec::new();
        };
        let errors = outcome.errors();
        let errors = || errors.iter().chain(outcome.failed_corrections());
        let first_error = |addon: &AddonKey| {
            Some((
                addon.clone(),
                errors()
                    .find(|error| error.addon.as_ref() == Some(addon))?
                    .detail(),
            ))
        };
        let before = self
            .failures
            .replace(scope.iter().filter_map(first_error).collect());
        let now = self.failures.borrow();
        let changed = now
            .iter()
            .filter(|(addon, why)| before.get(addon) != Some(why));
        changed
            .map(|(addon, why)| event(addon, true, "ApplyFailed", why.clone()))
            .collect()
    }

    pub fn record_change(&self, before: &StatusSnapshot, now: &StatusSnapshot) {
        for error in now
            .errors
            .iter()
            .filter(|error| !before.errors.contains(error))
        {
            tracing::warn!("some health is unknown: {error}");
        }
        let mut reported = self.reported.borrow_mut();
        reported.retain(|key, _| now.addons.iter().any(|addon| addon.key == *key));
        for addon in now
            .addons
            .iter()
            .filter(|addon| !addon.has_unread_objects() || !addon.binding_causes().is_empty())
        {
            let earlier = reported.insert(addon.key.clone(), addon.clone());
            let earlier = earlier.as_ref();
            // A failure has an Event of its own.
            if let Some(due) = addon
                .pending
                .as_ref()
                .filter(|due| due.reason != DueReason::Failed)
                && earlier.is_none_or(|it| it.pending != addon.pending)
            {
                self.record(event(
                    &addon.key,
                    !due.reason.is_routine(),
                    "Pending",
                    due.to_string(),
                ));
            }
            let known: HashMap<_, _> = earlier.into_iter().flat_map(AddonView::drifted).collect();
            let drift: Vec<String> = addon
                .drifted()
                .filter(|(id, drift)| known.get(id) != Some(drift))
                .map(|(id, drift)| format!("{id}: {drift}"))
                .collect();
            if !drift.is_empty() {
                self.record(event(
                    &addon.key,
                    true,
                    "Drifted",
                    format!("drift: {}", summary(drift)),
                ));
            }
            if let Some(hold) = &addon.hold
                && earlier.is_none_or(|it| it.hold != addon.hold)
            {
                self.record(event(&addon.key, true, "Held", hold.describe(&addon.key)));
            }
            match (earlier.map(AddonView::health), addon.health()) {
                (Some(earlier), health) if earlier.severity() == health.severity() => {}
                (_, Health::Unhealthy(_)) => self.record(event(
                    &addon.key,
                    true,
                    "Unhealthy",
                    summary(addon.causes()),
                )),
                (Some(_), Health::Ready(_)) => self.record(event(
                    &addon.key,
                    false,
                    "Ready",
                    "all its objects are Ready".to_owned(),
                )),
                (_, Health::Progressing(_)) => log(&event(
                    &addon.key,
                    false,
                    "Progressing",
                    summary(addon.causes()),
                )),
                (None, Health::Ready(_)) => {}
            }
        }
    }
}
