//! Turns an addon's desired state into an earlier revision.

use semver::Version;

use super::desired::DesiredAddon;
use crate::addon::channel::Entry;
use crate::addon::history::HistoryEntry;
use crate::addon::installed::Installed;
use crate::addon::record::Revision;
use crate::addon::rollback::{Rollback, Rollout, label};
use crate::k8s::text::shortened;

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error(
        "its history has no earlier revision; `channels history addon {0}` shows what was saved"
    )]
    NoEarlier(String),
    #[error("its history has no revision {0}; `channels history addon {1}` shows what was saved")]
    NoSuch(u64, String),
    #[error(
        "revision {0} is the one that was rolled back; `channels retry addon {1}` lets the channel apply it again"
    )]
    Rejected(u64, String),
    #[error("it runs revision {0} already")]
    Current(u64),
    #[error("it has no record, so there is nothing to roll back")]
    NotRecorded,
}

impl Entry {
    /// What the state remembers of an addon's entry.
    pub fn from_state(name: &str, namespace: &str, installed: &Installed) -> Self {
        let settings = installed
            .state()
            .map(|state| state.settings.clone())
            .unwrap_or_default();
        let mut entry = Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            version: settings.version,
            health: settings.health,
            drift: settings.drift,
            needs_pki: settings.needs_pki,
            depends_on: settings.depends_on,
            ignore: settings.ignore,
            ..Self::default()
        };
        entry.prune.inventory = settings.prune_inventory;
        entry
    }
}

impl DesiredAddon {
    /// Makes the rollback's revision the desired one.
    pub fn hold_at(&mut self, rollback: Rollback) {
        let entry = &mut self.entry;
        (entry.version, entry.needs_rolling_update) = (rollback.version.clone(), rollback.nodes);
        // The saved rules replace these when the revision is loaded.
        entry.health = self
            .installed
            .state()
            .map(|state| state.settings.health.clone())
            .unwrap_or_default();
        (self.rollback, self.rollout, self.objects) = (Some(rollback), None, None);
        self.skipped.clear();
        self.hooks.clear();
    }

    /// The saved revision that runs.
    pub fn running_entry(&self) -> Option<&HistoryEntry> {
        self.history.as_ref()?.running(&self.installed)
    }

    /// The revision that was last applied, in whole or in part, and whether only the record names it.
    fn latest_revision(&self) -> Option<(Revision, bool)> {
        let installed = &self.installed;
        let attempted = installed
            .unfinished()
            .filter(|attempt| !attempt.removing)
            .map(|attempt| &attempt.revision);
        let known = attempted
            .or(installed.running())
            .map(|revision| (revision.clone(), false));
        known.or_else(|| Some((installed.record.as_ref()?.revision(), true)))
    }

    /// Plans `rollback addon`. Returns the target, and the revision that is left if it was saved.
    pub fn roll_back_by_hand(
        &mut self,
        to: Option<u64>,
    ) -> Result<(HistoryEntry, Option<HistoryEntry>), TargetError> {
        let (installed, name) = (&self.installed, self.key.name.clone());
        let history = self.history.clone().unwrap_or_default();
        let (latest, known_by_record) = self
            .latest_revision()
            .filter(|_| installed.record.is_some())
            .ok_or(TargetError::NotRecorded)?;
        let held = installed
            .rollback
            .clone()
            .filter(|held| held.to == latest || held.rejects(&latest));
        let is_at_rest =
            installed.unfinished().is_none() && held.as_ref().is_none_or(|held| held.to == latest);
        let from = match &held {
            Some(held) if is_at_rest => history.numbered(held.number),
            Some(held) => history.last_of(&held.rejected),
            None => history.last_of(&latest),
        };
        let rejected = held.as_ref().map_or(&latest, |held| &held.rejected);
        let target = match (to, &held) {
            (Some(number), _) => history
                .numbered(number)
                .ok_or_else(|| TargetError::NoSuch(number, name.clone()))?,
            // Running the command again finishes a rollback that was cut short.
            (None, Some(held)) if !is_at_rest => history
                .numbered(held.number)
                .ok_or_else(|| TargetError::NoSuch(held.number, name.clone()))?,
            (None, _) => history
                .rollback_target(
                    from.map_or(u64::MAX, |from| from.number),
                    &[rejected, &latest],
                )
                .ok_or_else(|| TargetError::NoEarlier(name.clone()))?,
        };
        if target.revision == latest && (is_at_rest || held.is_none()) {
            return Err(TargetError::Current(target.number));
        } else if target.revision == *rejected {
            return Err(TargetError::Rejected(target.number, name));
        }
        let rejected_version = if known_by_record {
            String::new()
        } else {
            self.entry.version.clone()
        };
        let first = Rollback {
            rejected: latest.clone(),
            known_by_record,
            rejected_version,
            ..Rollback::default()
        };
        let mut rollback = held.unwrap_or(first).going_to(target);
        rollback.cause.take_if(|_| is_at_rest);
        let chosen = (target.clone(), from.cloned());
        self.hold_at(rollback);
        Ok(chosen)
    }

    /// Begins an automatic rollback, or says why there can be none.
    pub fn roll_back_for(
        &mut self,
        cause: &str,
        rollout: &Rollout,
        server: &Version,
    ) -> Result<(), String> {
        let fallback = self
            .history
            .as_ref()
            .and_then(|history| history.numbered(rollout.fallback));
        let why_not = match fallback {
            Some(fallback) if fallback.fits(server) => {
                let rollback = Rollback {
                    rejected: self.revision(),
                    rejected_version: self.entry.version.clone(),
                    cause: Some(shortened(cause, 600).into_owned()),
                    ..Rollback::default()
                };
                let rollback = rollback.going_to(fallback);
                self.hold_at(rollback);
                return Ok(());
            }
            Some(_) => format!("is not for Kubernetes {server}"),
            None => "cannot be found in its history".to_owned(),
        };
        Err(format!(
            "it is not rolled back, as revision {} {why_not}: {cause}",
            rollout.fallback
        ))
    }
}

impl Rollback {
    fn going_to(self, target: &HistoryEntry) -> Self {
        Self {
            to: target.revision.clone(),
            number: target.number,
            version: target.version.clone(),
            ..self
        }
    }
}

/// Why `rollback addon` goes to this revision.
pub fn choice(target: &HistoryEntry, was_named: bool) -> String {
    let why = match (was_named, target.is_good()) {
        (true, _) => format!("whose status is {:?}", target.status()),
        (false, true) => "the last that was seen Ready".to_owned(),
        (false, false) => "the previous one, as no earlier one was seen Ready".to_owned(),
    };
    format!(
        "revision {} ({}), {why}",
        target.number,
        label(&target.version, &target.revision)
    )
}
