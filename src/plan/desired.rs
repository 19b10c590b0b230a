//! What the channels ask for, beside what the records and the state say is installed.

use semver::Version;

use super::Policy;
use super::resolve::DesiredObject;
use super::rollout::{RolloutStep, Verdict};
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::error::Error;
use crate::addon::history::History;
use crate::addon::hooks::Hook;
use crate::addon::installed::{Installation, Installed};
use crate::addon::manifest::SkippedHook;
use crate::addon::overrides::Effect;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::rollback::Rollback;
use crate::addon::state::InventoryEntry;
use crate::k8s::discovery::Discovery;
use crate::k8s::object::ObjectId;

pub struct DesiredState {
    pub server: Version,
    pub installation: Installation,
    pub discovery: Discovery,
    pub addons: Vec<DesiredAddon>,
    /// Addons that came from these channels, which no longer list them.
    pub orphans: Vec<AddonKey>,
    /// Addons to remove, each with the objects found to be its own.
    pub removals: Vec<(AddonKey, Vec<InventoryEntry>)>,
    /// Every addon that these channels are responsible for, even if they could not be loaded.
    pub scope: Vec<AddonKey>,
    pub all_channels_loaded: bool,
    /// The URLs of those that are.
    pub loaded_channels: Vec<String>,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct DesiredAddon {
    pub key: AddonKey,
    pub entry: Entry,
    /// Its place in the order of the channels and their entries.
    pub position: usize,
    /// Which of the pass's channels it comes from, and that channel's URL.
    pub source: usize,
    pub channel: String,
    pub installed: Installed,
    /// The manifest's digest, where the entry has no hash.
    pub content: String,
    pub manifest_file: String,
    /// Loaded only when they are needed.
    pub objects: Option<Vec<DesiredObject>>,
    pub skipped: Vec<SkippedHook>,
    /// These are not among the objects, and so in no inventory.
    pub hooks: Vec<Hook>,
    pub hold: Option<Hold>,
    /// Its dependencies that are not Ready.
    pub waits_for: Vec<String>,
    pub errors: Vec<Error>,
    /// kOps's record has no hash to tell, and the cluster turned out to differ from the manifest.
    pub differs_from_cluster: bool,
    pub effect: Effect,
    pub has_bad_overrides: bool,
    /// Why what kOps applied cannot be adopted.
    pub not_adopted: Option<String>,
    /// Read only when it is needed.
    pub history: Option<History>,
    /// The channel's entry for the recorded revision, if that is not the chosen one.
    pub recorded_entry: Option<Entry>,
    pub verdict: Verdict,
    /// With one, the desired revision and its objects come from the history.
    pub rollback: Option<Rollback>,
    /// The objects of the rejected revision that the channel still offers. Read only before a prune.
    pub rejected_objects: Vec<ObjectId>,
    pub rollout: Option<RolloutStep>,
}

/// Why an addon is left alone. None of these is a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Paused,
    /// It was recorded from this channel, which could not be loaded.
    ChannelFailed(String),
    /// An API server of this version chose another entry.
    NewerServer(String),
    /// It failed earlier in this pass, or its adoption did.
    NextPass,
    /// It was applied with overrides from this file, which is not given or cannot be loaded.
    OverridesMissing(String),
    /// `--only` names others.
    NotSelected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncStatus {
    OutOfSync,
    /// The record is current, and we have no state that agrees with it.
    NotAdopted,
    Synced,
}

impl DesiredAddon {
    pub fn revision(&self) -> Revision {
        if let Some(rollback) = &self.rollback {
            return rollback.to.clone();
        }
        Revision {
            id: self.entry.id.clone(),
            manifest_hash: self.entry.manifest_hash.clone(),
            content: self.content.clone(),
            overrides: self.effect.digest.clone(),
        }
    }

    pub fn put_off_adoption(&mut self, why: &str) {
        self.hold = Some(Hold::NextPass);
        self.not_adopted = Some(format!(
            "kOps's record calls it current, and it is left as it is and not adopted, as {why}"
        ));
    }

    /// Takes the overrides to be what they were, when that cannot be worked out.
    pub fn assume_stored_effect(&mut self) {
        let (installed, published) = (&self.installed, self.revision());
        let settings = installed
            .state()
            .map(|state| state.settings.clone())
            .unwrap_or_default();
        let known = [
            installed.rollback.as_ref().map(|it| &it.rejected),
            installed.unfinished().map(|it| &it.revision),
            installed.running(),
        ];
        let same = known
            .into_iter()
            .flatten()
            .find(|revision| revision.is_published_as(&published));
        self.effect = Effect {
            digest: same.map(|it| it.overrides.clone()).unwrap_or_default(),
            changed: Vec::new(),
            in_force: settings.overrides,
            health: settings.health,
        };
    }

    pub fn sync_status(&self) -> SyncStatus {
        let (installed, revision) = (&self.installed, self.revision());
        let recorded = installed
            .record
            .as_ref()
            .is_some_and(|record| record.satisfies(&revision));
        if !recorded
            || self.differs_from_cluster
            || self.rollout == Some(RolloutStep::Finish)
            || self.installed.rollback.as_ref().map(|it| &it.to)
                != self.rollback.as_ref().map(|it| &it.to)
            || installed.unfinished().is_some()
            || installed.corruption().is_some()
        {
            return SyncStatus::OutOfSync;
        }
        match installed.trusted_state() {
            None if self.rollback.is_some() || !revision.overrides.is_empty() => {
                SyncStatus::OutOfSync
            }
            None => SyncStatus::NotAdopted,
            Some(state) if state.from_history && self.rollback.is_none() => SyncStatus::OutOfSync,
            Some(state) if state.completed.as_ref() == Some(&revision) => SyncStatus::Synced,
            Some(_) => SyncStatus::OutOfSync,
        }
    }

    /// Whether nothing keeps the pass from acting on it.
    pub fn is_free(&self) -> bool {
        self.hold.is_none() && self.errors.is_empty()
    }

    /// Whether its revision is to be applied, now or once its dependencies are Ready.
    pub fn has_new_revision(&self) -> bool {
        self.is_free() && self.sync_status() == SyncStatus::OutOfSync
    }

    pub fn applies_now(&self) -> bool {
        self.has_new_revision() && self.waits_for.is_empty()
    }

    pub fn objects(&self) -> &[DesiredObject] {
        self.objects.as_deref().unwrap_or_default()
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects().iter().map(|desired| &desired.object.id)
    }

    /// The inventory's entry for an object that this addon last applied in a change that we saw.
    pub fn applied(&self, id: &ObjectId) -> Option<&InventoryEntry> {
        let entry = self.installed.trusted_state()?.entry(id)?;
        (entry.role.is_owned() && !entry.pending).then_some(entry)
    }

    pub fn drift_mode(&self, policy: &Policy) -> DriftMode {
        self.entry.drift.unwrap_or(policy.drift)
    }

    /// Whether the entry has just begun to ask for pruning by inventory, with no new revision.
    pub fn starts_pruning(&self) -> bool {
        let state = self.installed.state();
        self.entry.prune.inventory && state.is_some_and(|state| !state.settings.prune_inventory)
    }

    pub fn may_prune(&self) -> bool {
        self.has_new_revision()
            || self.starts_pruning()
            || self.installed.inventory().iter().any(|entry| entry.moving)
    }

    pub fn rolls_nodes(&self) -> bool {
        self.has_new_revision()
            && self.entry.needs_rolling_update.is_some()
            && (self.replaces_a_revision()
                || self.awaits_only_its_record()
                || self.installed.rollout.is_some())
    }

    /// Whether the revision was applied whole by a pass that then failed to write the record.
    pub fn awaits_only_its_record(&self) -> bool {
        let revision = self.revision();
        let completed = self
            .installed
            .state()
            .and_then(|state| state.completed.as_ref());
        completed == Some(&revision)
            && self
                .installed
                .attempt
                .as_ref()
                .is_some_and(|attempt| attempt.revision == revision)
    }

    /// Whether the revision replaces another. A first install rolls no node, and neither does
    /// applying the same revision again.
    pub fn replaces_a_revision(&self) -> bool {
        let revision = self.revision();
        let completed = self
            .installed
            .state()
            .and_then(|state| state.completed.as_ref());
        match &self.installed.record {
            Some(record) if !record.satisfies(&revision) => true,
            // Only our own digests can tell of a change to overrides, or to a manifest with no hash.
            Some(record) => completed.is_some_and(|completed| {
                record.names(completed)
                    && completed.content.is_empty() == revision.content.is_empty()
                    && !completed.has_the_objects_of(&revision)
            }),
            None => {
                self.installed.record_is_corrupt
                    && completed.is_some_and(|completed| *completed != revision)
            }
        }
    }
}
