//! Which notices are owed: the difference between the stored state and what has been told.
//!
//! Nothing here depends on having seen a change happen. So a notice outlives the runner that made
//! the change, and every runner comes to the same ones.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::outcome::Outcome;
use crate::addon::due::DueReason;
use crate::addon::installed::{Installation, Installed};
use crate::addon::lifecycle::{Hold, Lifecycle, Versioned};
use crate::addon::outbox::{NEWS, Notice, Outbox, Reason, Severity, Told};
use crate::addon::record::{AddonKey, Revision};
use crate::k8s::text::sha256_hex;

#[cfg(test)]
mod tests;

pub const RECOVERED: &str = "all its objects are Ready again";
const REMEMBERED_FAILURES: usize = 3;

/// As much of an addon's state as notices depend on.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    lifecycle: Lifecycle,
    failed: Option<Failed>,
    /// When the state was last written.
    written: Option<Timestamp>,
}

/// A revision that a pass could not apply, and why.
#[derive(Clone, Debug)]
pub struct Failed(Versioned, String);

pub type Standings = BTreeMap<AddonKey, Standing>;
pub type Failures = BTreeMap<AddonKey, Failed>;

/// An addon's health, once that has lasted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lasting {
    /// Takes the cause.
    Unhealthy(String),
    Ready,
}

pub fn standings(installation: &Installation) -> Standings {
    let addons = installation.listed();
    addons
        .map(|(key, it)| (key.clone(), Standing::of(it)))
        .collect()
}

/// What a single run could not apply. It leaves no note of an addon that it cannot load.
/// `None` if its pass has changed nothing, and waits for nothing.
pub fn failures(outcome: &Outcome) -> Option<Failures> {
    let mut addons = outcome.addons.values();
    if addons.all(|it| it.events.is_empty() && it.errors.is_empty() && it.wait.is_none()) {
        return None;
    }
    let failed = outcome.addons.iter().filter_map(|(key, addon)| {
        let error = addon.errors.iter().find(|it| !it.problem.is_overtaken())?;
        Some((key.clone(), Failed(addon.target.clone(), error.detail())))
    });
    Some(failed.collect())
}

fn name_of(addon: &AddonKey) -> String {
    format!("{}/{}", addon.namespace, addon.name)
}

pub fn is_told_unhealthy(outbox: &Outbox, addon: &AddonKey) -> bool {
    let told = outbox.told.get(&name_of(addon));
    told.is_some_and(|it| it.unhealthy)
}

/// The outbox of a cluster that has none: nothing that has happened so far is news.
pub fn first_outbox(standings: &Standings) -> Outbox {
    let mut outbox = Outbox::default();
    for (key, standing) in standings {
        let told = outbox.told.entry(name_of(key)).or_default();
        standing.news(key, told, None);
    }
    outbox
}

/// Queues a notice for each change that has not been told.
pub fn note_changes(
    outbox: &mut Outbox,
    standings: &Standings,
    failures: &Failures,
    now: Timestamp,
) {
    let keys: BTreeSet<&AddonKey> = standings.keys().chain(failures.keys()).collect();
    let names: BTreeSet<String> = keys.iter().map(|key| name_of(key)).collect();
    // An install that could not be loaded has no state to show that it is still wanted.
    let is_failed_install = |told: &Told| told.running.is_none() && !told.failed.is_empty();
    (outbox.told).retain(|name, told| names.contains(name) || is_failed_install(told));
    let (absent, mut notices) = (Standing::default(), Vec::new());
    for key in keys {
        let (standing, failed) = (standings.get(key).unwrap_or(&absent), failures.get(key));
        let told = outbox.told.entry(name_of(key)).or_default();
        // No runner has had `--notify` since.
        let is_history = standing
            .written
            .is_some_and(|it| now.duration_since(it) > NEWS);
        let news = standing.news(key, told, failed);
        if !is_history || failed.is_some() {
            notices.extend(news.into_iter().map(|it| it.notice(key, now)));
        }
    }
    outbox.add(notices, now);
}

/// Queues a notice for each health that has not been told, and returns the addons that have recovered.
pub fn note_health(
    outbox: &mut Outbox,
    standings: &Standings,
    health: &BTreeMap<AddonKey, Lasting>,
    now: Timestamp,
) -> Vec<AddonKey> {
    let (mut notices, mut recovered) = (Vec::new(), Vec::new());
    for (key, lasting) in health {
        let (Some(told), Some(standing)) = (outbox.told.get_mut(&name_of(key)), standings.get(key))
        else {
            continue;
        };
        let (reason, severity, message) = match (lasting, told.unhealthy) {
            (Lasting::Unhealthy(cause), false) => (Reason::Unhealthy, Severity::Error, &**cause),
            (Lasting::Ready, true) => {
                recovered.push(key.clone());
                (Reason::Recovered, Severity::Info, RECOVERED)
            }
            _ => continue,
        };
        told.unhealthy = reason == Reason::Unhealthy;
        let revision = standing.lifecycle.target().cloned().unwrap_or_default();
        notices.push(News(reason, severity, &revision, message.to_owned()).notice(key, now));
    }
    outbox.add(notices, now);
    recovered
}

struct News<'a>(Reason, Severity, &'a Versioned, String);

impl News<'_> {
    fn notice(self, addon: &AddonKey, time: Timestamp) -> Notice {
        let Self(reason, severity, revision, message) = self;
        Notice {
            time,
            addon: addon.name.clone(),
            version: revision.label(),
            reason,
            severity,
            message,
        }
    }
}

fn is_same(known: Option<&Revision>, revision: &Revision) -> bool {
    known.is_some_and(|it| it.has_the_objects_of(revision))
}

impl Failed {
    fn digest(&self) -> String {
        sha256_hex(format!("{} {}", self.0.label(), self.1).as_bytes())[..16].to_owned()
    }
}

impl Standing {
    fn of(installed: &Installed) -> Self {
        // The records come from another list than the state and the outbox, which may be older.
        let stored = installed.state().map(|it| &it.lifecycle);
        let stored = stored.filter(|it| **it != Lifecycle::Absent);
        let due = installed.due.as_ref();
        let failed = due.filter(|it| it.reason == DueReason::Failed).map(|due| {
            let revision = Versioned {
                revision: due.revision.clone(),
                version: due.version.clone(),
                ..Versioned::default()
            };
            Failed(revision, due.message.clone())
        });
        Self {
            lifecycle: stored.unwrap_or(&installed.lifecycle).clone(),
            failed,
            written: installed.head.written,
        }
    }

    /// The revision that has failed, unless a rollback will see to it or has done so.
    fn failure<'a>(
        &'a self,
        told: &Told,
        unnoted: Option<&'a Failed>,
    ) -> Option<(&'a Versioned, String)> {
        let lifecycle = &self.lifecycle;
        // Any other may be gone before the pass ends. If not, the pass leaves a note.
        let refusal = lifecycle.failure().filter(|it| it.is_final);
        match (lifecycle, refusal) {
            (Lifecycle::RollingBack { hold, .. }, Some(refusal)) => {
                let message = format!("it cannot be rolled back: {}", refusal.message);
                return Some((&hold.to, message));
            }
            (Lifecycle::RollingBack { .. } | Lifecycle::Removing { .. }, _) => return None,
            _ => {}
        }
        let noted = self.failed.iter();
        let noted = noted.filter(|it| told.cause != Some(it.digest()));
        let noted = unnoted.into_iter().chain(noted).map(|it| (&it.0, &it.1));
        let refused = lifecycle.target().zip(refusal.map(|it| &it.message));
        let mut failures = noted.chain(refused);
        let failure = failures.find(|(failed, _)| !self.is_no_failure(&failed.revision));
        match (failure, lifecycle) {
            (Some((failed, message)), _) => Some((failed, message.clone())),
            (None, Lifecycle::Verifying { running, .. }) if lifecycle.deadline().is_none() => {
                let message = "it was not Ready by its deadline, and is not rolled back; `channels status` says why";
                Some((running, message.to_owned()))
            }
            (None, _) => None,
        }
    }

    /// Whether the revision runs already, is rolled back, or will be if it goes on failing.
    fn is_no_failure(&self, failed: &Revision) -> bool {
        let lifecycle = &self.lifecycle;
        // What overrides make of a manifest is not known while that cannot be read.
        let is_failed = |known: &Versioned| {
            let mut known = known.revision.clone();
            if failed.overrides.is_empty() {
                known.overrides.clear();
            }
            known.has_the_objects_of(failed)
        };
        let is_at_rest = matches!(
            lifecycle,
            Lifecycle::Recorded { .. } | Lifecycle::Current { .. } | Lifecycle::Held(_)
        );
        let target = lifecycle.target();
        let is_rejected = |hold: &Hold| hold.rejects(failed) || is_failed(&hold.rejected);
        (is_at_rest && is_same(target.map(|it| &it.revision), failed))
            || (lifecycle.deadline().is_some() && target.is_some_and(is_failed))
            || lifecycle.hold().is_some_and(is_rejected)
    }

    /// Brings `told` up to date, and returns what was not in it.
    fn news<'a>(
        &'a self,
        addon: &AddonKey,
        told: &mut Told,
        unnoted: Option<&'a Failed>,
    ) -> Vec<News<'a>> {
        let mut news = Vec::from_iter(self.ending(addon, told));
        if let (Lifecycle::Held(_), Some(failed)) = (&self.lifecycle, &self.failed)
            && self.is_no_failure(&failed.0.revision)
        {
            told.cause = Some(failed.digest());
        }
        if let Some((failed, message)) = self.failure(told, unnoted)
            && !told
                .failed
                .iter()
                .any(|it| is_same(Some(it), &failed.revision))
        {
            // Runners that are offered different revisions must not tell of them in turn.
            told.failed.insert(0, failed.revision.clone());
            told.failed.truncate(REMEMBERED_FAILURES);
            news.push(News(Reason::ApplyFailed, Severity::Error, failed, message));
        }
        news
    }

    /// An upgrade or a rollback that has ended.
    fn ending(&self, addon: &AddonKey, told: &mut Told) -> Option<News<'_>> {
        let known = told.running.as_ref().map(|it| &it.revision);
        match &self.lifecycle {
            Lifecycle::Current { running, .. } => {
                let is_new = !is_same(known, &running.revision);
                let before = told.running.replace(running.clone());
                let (reason, how) = match std::mem::take(&mut told.protected) {
                    true => (Reason::UpgradeFinished, ", and it is Ready"),
                    false => (Reason::Updated, ""),
                };
                told.rejected = None;
                if !is_new {
                    return None;
                }
                let has_failed = !std::mem::take(&mut told.failed).is_empty();
                let message = match before.map(|it| it.label()) {
                    // A new cluster installs every addon, which is no news unless one had failed.
                    None if !has_failed => return None,
                    None => "installed".to_owned(),
                    Some(from) if from.is_empty() || from == running.label() => {
                        format!("a new revision is applied{how}")
                    }
                    Some(from) => format!("upgraded from {from}{how}"),
                };
                Some(News(reason, Severity::Info, running, message))
            }
            Lifecycle::Held(hold) => {
                let rejected = &hold.rejected.revision;
                if is_same(told.rejected.as_ref(), rejected) && is_same(known, &hold.to.revision) {
                    return None;
                }
                *told = Told {
                    running: Some(hold.to.clone()),
                    rejected: Some(rejected.clone()),
                    unhealthy: told.unhealthy,
                    ..Told::default()
                };
                let severity = match hold.cause {
                    Some(_) => Severity::Error,
                    None => Severity::Warning,
                };
                let message = hold.describe(addon);
                Some(News(Reason::RolledBack, severity, &hold.rejected, message))
            }
            Lifecycle::Applying(attempt) => {
                told.running = told.running.take().or(attempt.from.clone());
                told.protected = attempt.protection.is_some();
                told.rejected = None;
                None
            }
            Lifecycle::Verifying { .. } | Lifecycle::Finishing { .. } => {
                // It is an upgrade, even if the outbox is too new to know from what.
                told.running.get_or_insert_default();
                told.protected = true;
                told.rejected = None;
                None
            }
            Lifecycle::Recorded { running } => {
                told.running.get_or_insert_with(|| running.clone());
                None
            }
            Lifecycle::Absent => {
                told.running = None;
                None
            }
            Lifecycle::RollingBack { .. } | Lifecycle::Removing { .. } => None,
        }
    }
}
