//! Who declares each object, and who applies it when several do.

use std::collections::{HashMap, HashSet};

use super::DesiredState;
use super::desired::{DesiredAddon, SyncStatus};
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::object::ObjectId;
use crate::plan::prune::Declared;

#[derive(Default)]
pub struct Owners {
    pub declared: Declared,
    /// The last addon in the channels' order, so that every pass and runner picks the same one.
    owners: HashMap<ObjectId, AddonKey>,
    applying: HashSet<AddonKey>,
    /// Objects applied by addons from other channels.
    owned_elsewhere: HashSet<ObjectId>,
    /// A channel or addon whose objects are not known.
    pub unknown: Option<String>,
    pub warnings: Vec<String>,
}

fn declared_items(items: &[InventoryEntry]) -> impl Iterator<Item = &ObjectId> {
    items
        .iter()
        .filter(|item| item.is_declared())
        .map(|item| &item.object)
}

/// Whether its manifest, and not its inventory, says what it holds when the pass ends.
fn follows_manifest(candidate: &DesiredAddon) -> bool {
    candidate.is_free() && candidate.manifest.is_some()
}

impl Owners {
    /// Addons in `leaving` are being removed, and claim nothing.
    pub fn of(survey: &DesiredState, leaving: &[&AddonKey]) -> Self {
        let mut owners = Self {
            unknown: (!survey.all_channels_loaded).then(|| "a channel".to_owned()),
            ..Self::default()
        };
        let in_pass: HashSet<&AddonKey> = survey
            .candidates
            .iter()
            .map(|candidate| &candidate.key)
            .collect();
        for (key, installed) in &survey.installation.addons {
            if !in_pass.contains(key) && !leaving.contains(&key) {
                owners.protect(key, declared_items(installed.inventory()));
                let owned = installed
                    .inventory()
                    .iter()
                    .filter(|item| item.role.is_owned());
                owners
                    .owned_elsewhere
                    .extend(owned.map(|item| item.object.clone()));
            }
        }
        for candidate in survey
            .candidates
            .iter()
            .filter(|candidate| !leaving.contains(&&candidate.key))
        {
            owners.add(candidate);
        }
        owners
    }

    fn add(&mut self, candidate: &DesiredAddon) {
        let key = &candidate.key;
        let in_manifest = || {
            candidate
                .declarations()
                .iter()
                .map(|declaration| &declaration.object.id)
        };
        let holds: Vec<&ObjectId> = if follows_manifest(candidate) {
            in_manifest().collect()
        } else {
            self.protect(key, in_manifest());
            declared_items(candidate.installed.inventory()).collect()
        };
        self.protect(key, holds.iter().copied());
        if candidate.entry.needs_pki {
            self.protect(key, &pki_ids(&key.name));
        }
        if candidate.applies() {
            self.applying.insert(key.clone());
        }
        if candidate.manifest.is_none() && candidate.sync_status() != SyncStatus::Synced {
            self.unknown = Some(format!("the manifest of addon {:?}", key.name));
        }
        for id in holds {
            let Some(earlier) = self.owners.insert(id.clone(), key.clone()) else {
                continue;
            };
            if follows_manifest(candidate) || self.applying.contains(&earlier) {
                self.warnings.push(format!(
                    "{id} is declared by both {:?} and {:?}; only the latter applies it",
                    earlier.name, key.name
                ));
            }
        }
    }

    fn protect<'a>(&mut self, addon: &AddonKey, ids: impl IntoIterator<Item = &'a ObjectId>) {
        self.declared
            .extend(ids.into_iter().map(|id| (id.clone(), addon.clone())));
    }

    pub fn role(&self, addon: &AddonKey, id: &ObjectId, before: Option<&InventoryEntry>) -> Role {
        // A run with just some of a cluster's channels must not take back what the whole set gave away.
        let stays_shared = before.is_some_and(|item| item.role == Role::Shared)
            && self.owned_elsewhere.contains(id);
        if self.owners.get(id) == Some(addon) && !stays_shared {
            Role::Owned
        } else {
            Role::Shared
        }
    }

    pub fn owner_applies(&self, id: &ObjectId) -> bool {
        self.owners
            .get(id)
            .is_some_and(|owner| self.applying.contains(owner))
    }
}
