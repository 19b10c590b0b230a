//! One addon that the channels ask for, and how it stands against the cluster's books.

use super::resolve::DesiredObject;
use crate::addon::channel::Entry;
use crate::addon::error::Error;
use crate::addon::installed::Installed;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::state::InventoryEntry;

#[derive(Default)]
pub struct DesiredAddon {
    pub key: AddonKey,
    pub entry: Entry,
    /// Which of the pass's channels it comes from, and that channel's URL.
    pub source: usize,
    pub channel: String,
    pub installed: Installed,
    /// The manifest's digest, where the entry has no hash.
    pub content: String,
    /// LoadedChannel only when it is needed.
    pub manifest: Option<Manifest>,
    pub hold: Option<Hold>,
    pub errors: Vec<Error>,
    /// kOps's record has no hash to tell, and the cluster turned out to differ from the manifest.
    pub differs_from_cluster: bool,
}

pub struct Manifest {
    pub file: String,
    pub declarations: Vec<DesiredObject>,
}

/// Why an addon is left alone. None of these is a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Paused,
    /// It was recorded from this channel, which could not be loaded.
    ChannelFailed(String),
    /// An API server of this version chose another entry.
    NewerServer(String),
    /// For these addons to be Ready.
    Waiting(Vec<String>),
    /// It failed earlier in this pass, or its adoption did.
    NextPass,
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
        Revision {
            id: self.entry.id.clone(),
            manifest_hash: self.entry.manifest_hash.clone(),
            content: self.content.clone(),
        }
    }

    pub fn sync_status(&self) -> SyncStatus {
        let (installed, revision) = (&self.installed, self.revision());
        let recorded = installed
            .record
            .as_ref()
            .is_some_and(|record| record.satisfies(&revision));
        if !recorded
            || self.differs_from_cluster
            || installed.unfinished().is_some()
            || installed.corruption().is_some()
        {
            return SyncStatus::OutOfSync;
        }
        match installed.trusted_state() {
            None => SyncStatus::NotAdopted,
            Some(state) if state.completed.as_ref() == Some(&revision) => SyncStatus::Synced,
            Some(_) => SyncStatus::OutOfSync,
        }
    }

    /// Whether nothing keeps the pass from acting on it.
    pub fn is_free(&self) -> bool {
        self.hold.is_none() && self.errors.is_empty()
    }

    pub fn applies(&self) -> bool {
        self.is_free() && self.sync_status() == SyncStatus::OutOfSync
    }

    pub fn declarations(&self) -> &[DesiredObject] {
        self.manifest
            .as_ref()
            .map_or(&[], |manifest| &manifest.declarations)
    }

    /// The inventory's entry for an object, if its digest can be believed.
    pub fn applied(&self, id: &crate::k8s::object::ObjectId) -> Option<&InventoryEntry> {
        self.installed
            .trusted_state()?
            .item(id)
            .filter(|item| item.role.is_owned() && !item.pending)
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
            // With no hash, only our own digest can tell.
            Some(record) => completed.is_some_and(|completed| {
                record.names(completed) && !completed.content.is_empty() && *completed != revision
            }),
            None => {
                self.installed.record_is_corrupt
                    && completed.is_some_and(|completed| *completed != revision)
            }
        }
    }
}
