//! What has to be loaded and observed before a plan can be made.

use std::collections::{BTreeMap, HashSet};

use super::desired::{DesiredAddon, SyncStatus};
use super::owners::Owners;
use super::{DesiredState, LiveState, Policy};
use crate::addon::channel::DriftMode;
use crate::addon::pki::pki_ids;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::object::{Object, ObjectId};
use crate::plan::diff;
use crate::plan::drift;

/// Objects to look up.
pub type Lookups = BTreeMap<ObjectId, Lookup>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub version: String,
    /// The kind's plural, if it is known to have been served.
    pub resource: String,
}

impl Lookup {
    pub fn of(item: &InventoryEntry) -> (ObjectId, Self) {
        (
            item.object.clone(),
            Self {
                version: item.version.clone(),
                resource: item.resource.clone(),
            },
        )
    }

    pub fn at(version: &str) -> Self {
        Self {
            version: version.to_owned(),
            resource: String::new(),
        }
    }
}

/// What the loop's watches know already, so that an idle pass need not ask.
#[derive(Clone, Default)]
pub struct WatchCache {
    /// The only objects of current addons to look at.
    pub to_correct: HashSet<ObjectId>,
    pub present_pki: HashSet<ObjectId>,
}

impl DesiredAddon {
    pub fn drift_mode(&self, policy: &Policy) -> DriftMode {
        self.entry.drift.unwrap_or(policy.drift)
    }

    /// Whether the entry has just begun to ask for pruning by inventory, with no new revision.
    pub fn starts_pruning(&self) -> bool {
        self.entry.prune.inventory
            && self
                .installed
                .state()
                .is_some_and(|state| !state.settings.prune_inventory)
    }

    /// Whether it now has to apply an object that another addon used to.
    pub fn inherits(&self, item: &InventoryEntry, owners: &Owners) -> bool {
        item.role == Role::Shared && owners.role(&self.key, &item.object, Some(item)) == Role::Owned
    }

    pub fn rolls_nodes(&self) -> bool {
        self.applies()
            && self.entry.needs_rolling_update.is_some()
            && (self.replaces_a_revision() || self.awaits_only_its_record())
    }

    /// Whether a current addon needs its manifest after all. `to_show` is for `diff`.
    pub fn needs_manifest(
        &self,
        seen: &LiveState,
        owners: &Owners,
        policy: &Policy,
        to_show: bool,
    ) -> bool {
        let heeds_drift = match self.drift_mode(policy) {
            DriftMode::Correct => true,
            DriftMode::Report => to_show,
            DriftMode::Ignore => false,
        };
        let has_drifted = |item: &InventoryEntry| matches!(seen.live.get(&item.object), Some(Ok(found)) if drift::detect(item, found.live()).is_some());
        let needs_it = |item| self.inherits(item, owners) || (heeds_drift && has_drifted(item));
        self.is_free() && self.manifest.is_none() && self.installed.inventory().iter().any(needs_it)
    }
}

pub fn lookups(
    survey: &DesiredState,
    owners: &Owners,
    policy: &Policy,
    watch_cache: Option<&WatchCache>,
) -> Lookups {
    let mut lookups = Lookups::new();
    for candidate in survey
        .candidates
        .iter()
        .filter(|candidate| candidate.is_free())
    {
        let is_current = candidate.sync_status() == SyncStatus::Synced;
        let is_needed = |item: &&InventoryEntry| match (item.role, watch_cache) {
            _ if !is_current || candidate.inherits(item, owners) => true,
            (Role::Shared, _) => false,
            (Role::Leftover, _) => watch_cache.is_none() || candidate.starts_pruning(),
            (Role::Owned, Some(watch_cache)) => watch_cache.to_correct.contains(&item.object),
            (Role::Owned, None) => candidate.drift_mode(policy) != DriftMode::Ignore,
        };
        lookups.extend(
            candidate
                .installed
                .inventory()
                .iter()
                .filter(is_needed)
                .map(Lookup::of),
        );
        for declaration in candidate.declarations() {
            lookups.insert(
                declaration.object.id.clone(),
                Lookup::at(&declaration.object.version),
            );
        }
        if candidate.entry.needs_pki {
            let unseen = |id: &ObjectId| {
                watch_cache.is_none_or(|watch_cache| !watch_cache.present_pki.contains(id))
            };
            lookups.extend(
                pki_ids(&candidate.key.name)
                    .into_iter()
                    .filter(unseen)
                    .map(|id| (id, Lookup::at("v1"))),
            );
        }
    }
    lookups
}

/// The Secrets that are unchanged unless their values are, which only the live ones can tell.
pub fn secrets_to_compare(survey: &DesiredState) -> Vec<&Object> {
    let mut secrets = Vec::new();
    for candidate in survey
        .candidates
        .iter()
        .filter(|candidate| candidate.applies())
    {
        let objects = candidate
            .declarations()
            .iter()
            .map(|declaration| &declaration.object);
        secrets.extend(objects.filter(|object| {
            object.id.is_secret()
                && candidate
                    .applied(&object.id)
                    .is_some_and(|item| item.digest == Some(diff::digest(object)))
        }));
    }
    secrets
}
