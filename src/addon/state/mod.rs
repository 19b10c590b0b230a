//! What we remember of an addon. `docs/state.md` describes the format, which is promised: a later
//! version must read whatever an earlier one stored.

pub mod earlier;
mod last_apply;
mod object_set;
pub mod storage;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::last_apply::LastApply;
pub use self::object_set::ObjectSet;
use super::expiry::Expiry;
use super::lifecycle::Lifecycle;
use super::overrides::ignore::Ignore;
use super::overrides::{Effect, InForce};
use super::track::Track;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::record::{AddonKey, Seen};
use crate::health::rule::Rule;
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub addon: AddonKey,
    pub channel: String,
    /// This and the next four are stored under a key of their own.
    #[serde(skip)]
    pub lifecycle: Lifecycle,
    #[serde(skip)]
    pub seen: Seen,
    /// The objects of its hooks, which are in no inventory.
    #[serde(skip)]
    pub hooks: BTreeSet<ObjectId>,
    /// What a rejected revision declares.
    #[serde(skip)]
    pub rejected: ObjectSet,
    #[serde(skip)]
    pub track: Track,
    /// The newest API server that chose the revision.
    pub server_version: String,
    #[serde(default)]
    pub settings: Settings,
    /// The UIDs of the nodes that the unfinished change has yet to mark for rolling.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes_to_mark: Vec<String>,
    /// The first to expire of the certificates in the revision's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Expiry>,
    /// Those of `hooks` that hold a decrypted value, or once did.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub decrypted_hooks: BTreeSet<ObjectId>,
    /// Sorted by object.
    pub inventory: Vec<InventoryEntry>,
}

/// The parts of a channel entry that commands need when they have only the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<DriftMode>,
    #[serde(rename = "needsPKI", skip_serializing_if = "std::ops::Not::not")]
    pub needs_pki: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prune_inventory: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<Ignore>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub overrides: BTreeSet<InForce>,
}

impl Settings {
    /// As much of the entry as they tell.
    pub fn entry(&self, addon: &AddonKey) -> Entry {
        let mut entry = Entry::default();
        entry.name.clone_from(&addon.name);
        entry.namespace.clone_from(&addon.namespace);
        entry.version.clone_from(&self.version);
        entry.health.clone_from(&self.health);
        entry.depends_on.clone_from(&self.depends_on);
        entry.ignore.clone_from(&self.ignore);
        entry.drift = self.drift;
        entry.needs_pki = self.needs_pki;
        entry.prune.inventory = self.prune_inventory;
        entry
    }

    /// The overrides that bear on what runs.
    pub fn changes(&self) -> BTreeSet<InForce> {
        let changes = self.overrides.iter().filter(|it| !it.is_gate());
        changes.cloned().collect()
    }

    pub fn of(entry: &Entry, effect: &Effect) -> Self {
        let has_own = |rule: &&Rule| {
            entry
                .health
                .iter()
                .any(|own| (&own.group, &own.kind) == (&rule.group, &rule.kind))
        };
        Self {
            version: entry.version.clone(),
            health: entry
                .health
                .iter()
                .chain(effect.health.iter().filter(|rule| !has_own(rule)))
                .cloned()
                .collect(),
            ignore: entry.ignore.clone(),
            overrides: effect.in_force.clone(),
            drift: entry.drift,
            needs_pki: entry.needs_pki,
            prune_inventory: entry.prune.inventory,
            depends_on: entry.depends_on.clone(),
        }
    }
}

/// One object of an inventory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InventoryEntry {
    pub object: ObjectId,
    pub version: String,
    /// The kind's plural, by which its CRD can be found when discovery does not list it.
    pub resource: String,
    #[serde(default, skip_serializing_if = "Role::is_owned")]
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Of the object as it was last applied, if we know that. A Secret's values are no part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The fields whose loss is drift.
    #[serde(default, skip_serializing_if = "Fingerprint::is_empty")]
    pub fields: Fingerprint,
    /// The live object when it was last known to match `digest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_apply: Option<LastApply>,
    /// It was there before, and kOps had not written it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found: bool,
    /// A leftover whose prune is due: a rollback has dropped it, or it is kept only until the addon that
    /// now declares it has it in its inventory.
    #[serde(rename = "moving", default, skip_serializing_if = "std::ops::Not::not")]
    pub prune_is_due: bool,
    /// Its prune waits for a pod that uses it.
    #[serde(rename = "inUse", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_use: bool,
    /// An apply may have been sent whose result is not stored.
    #[serde(
        rename = "pending",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub unconfirmed: bool,
    /// The object deletes itself when it is done, as a Job with a TTL does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expires: bool,
    /// Set for a CRD of a chart's `crds/` folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crds_folder: Option<MadeBy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decrypted: Option<Decrypted>,
}

/// When an object has held a decrypted value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Decrypted {
    /// It may hold one still.
    Now,
    /// Until its last apply. Its status and its old pods may still quote the value.
    Earlier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MadeBy {
    /// Or by the Helm release that the addon has taken over.
    Us,
    /// So it is neither written nor deleted.
    Another,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    #[default]
    Owned,
    /// Declared here, and applied by another addon that declares it too.
    Shared,
    /// No longer declared, and not deleted.
    Leftover,
}

impl Role {
    pub fn is_owned(&self) -> bool {
        *self == Self::Owned
    }
}

impl InventoryEntry {
    pub fn is_declared(&self) -> bool {
        self.role != Role::Leftover
    }

    pub fn is_decrypted(&self) -> bool {
        self.decrypted == Some(Decrypted::Now)
    }

    pub fn is_anothers_crd(&self) -> bool {
        self.crds_folder == Some(MadeBy::Another)
    }

    /// Whether `live` is the object that we made, or that object as a backup restored it. A restore
    /// gives new UIDs and keeps `managedFields`. An object on which an apply leaves no entry there
    /// shows nothing, so for it the rest of its addon has to be `restored`.
    pub fn is(&self, live: &Metadata, restored: bool) -> bool {
        self.uid.as_ref() == Some(&live.uid)
            || live.our_entry().is_some()
            || ((self.unconfirmed || (restored && self.fields.is_empty())) && live.may_be_ours())
    }

    /// Whether `live` has a new UID and our entry in `managedFields`.
    pub fn was_restored(&self, live: &Metadata) -> bool {
        self.uid.as_ref().is_some_and(|uid| *uid != live.uid) && live.our_entry().is_some()
    }
}

impl State {
    pub fn entry(&self, id: &ObjectId) -> Option<&InventoryEntry> {
        self.position(id).map(|index| &self.inventory[index])
    }

    pub fn declares(&self, id: &ObjectId) -> bool {
        self.entry(id).is_some_and(InventoryEntry::is_declared)
    }

    /// Whether the live object may hold a decrypted value.
    pub fn is_decrypted(&self, id: &ObjectId) -> bool {
        self.entry(id).is_some_and(InventoryEntry::is_decrypted)
            || self.decrypted_hooks.contains(id)
    }

    /// The objects of which the cluster may quote a decrypted value.
    pub fn ever_decrypted(&self) -> impl Iterator<Item = &ObjectId> {
        let entries = self.inventory.iter().filter(|it| it.decrypted.is_some());
        entries.map(|it| &it.object).chain(&self.decrypted_hooks)
    }

    /// Replaces the entry for the same object.
    pub fn update(&mut self, entry: InventoryEntry) {
        if let Some(index) = self.position(&entry.object) {
            self.inventory[index] = entry;
        }
    }

    fn position(&self, id: &ObjectId) -> Option<usize> {
        self.inventory
            .binary_search_by(|item| item.object.cmp(id))
            .ok()
    }

    pub fn set_inventory(&mut self, mut items: Vec<InventoryEntry>) {
        items.sort_by(|a, b| a.object.cmp(&b.object));
        self.inventory = items;
    }
}
