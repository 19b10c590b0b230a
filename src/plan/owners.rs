//! The one index of which addons declare each object, and which of them applies it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::desired::{DesiredAddon, DesiredState, SyncStatus};
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::object::ObjectId;

#[derive(Default)]
pub struct Owners<'a> {
    objects: HashMap<Cow<'a, ObjectId>, Ownership<'a>>,
    /// A channel or addon whose objects are not known.
    pub unknown: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Ownership<'a> {
    /// An addon that declares it, so that nothing may delete it.
    declared_by: Option<&'a AddonKey>,
    /// An addon that waits to drop it, and until then still runs with it.
    used_by: Option<&'a AddonKey>,
    /// The addons that are rolled back, and that declare it again once they are retried.
    wanted_by: Vec<&'a AddonKey>,
    /// The last in the channels' order, so that every pass and runner picks the same one.
    owner: Option<&'a DesiredAddon>,
    /// An addon from another channel has applied it.
    is_owned_elsewhere: bool,
    /// The addons of these channels whose inventories say that they applied it.
    applied_by: Vec<(&'a AddonKey, &'a InventoryEntry)>,
}

fn declared(inventory: &[InventoryEntry]) -> impl Iterator<Item = &ObjectId> {
    inventory
        .iter()
        .filter(|entry| entry.is_declared())
        .map(|entry| &entry.object)
}

impl<'a> Owners<'a> {
    pub fn of(desired: &'a DesiredState) -> Self {
        let mut owners = Self {
            unknown: (!desired.all_channels_loaded).then(|| "a channel".to_owned()),
            ..Self::default()
        };
        let listed: HashSet<&AddonKey> = desired.addons.iter().map(|addon| &addon.key).collect();
        let removed: HashSet<&AddonKey> = desired.removals.iter().map(|(key, _)| key).collect();
        for (key, installed) in &desired.installation.addons {
            let is_elsewhere = !listed.contains(key) && !desired.orphans.contains(key);
            for entry in installed.inventory().iter().filter(|it| it.is_declared()) {
                let ownership = owners.ownership(&entry.object);
                if !listed.contains(key) && !removed.contains(key) {
                    ownership.declared_by = Some(key);
                }
                match entry.role {
                    Role::Owned if is_elsewhere => ownership.is_owned_elsewhere = true,
                    Role::Owned => ownership.applied_by.push((key, entry)),
                    Role::Shared | Role::Leftover => {}
                }
            }
        }
        desired.addons.iter().for_each(|addon| owners.add(addon));
        owners
    }

    fn ownership(&mut self, id: &'a ObjectId) -> &mut Ownership<'a> {
        self.objects.entry(Cow::Borrowed(id)).or_default()
    }

    fn add(&mut self, addon: &'a DesiredAddon) {
        let (key, inventory) = (&addon.key, addon.installed.inventory());
        let follows_manifest = addon.is_free() && addon.objects.is_some();
        let mut holds: Vec<&ObjectId> = match follows_manifest {
            true => addon.ids().collect(),
            false => declared(inventory).collect(),
        };
        for id in addon
            .ids()
            .chain(holds.iter().copied())
            .chain(addon.hooks.iter().map(|hook| &hook.object.id))
        {
            self.ownership(id).declared_by = Some(key);
        }
        for id in pki_ids(&key.name)
            .into_iter()
            .filter(|_| addon.entry.needs_pki)
        {
            self.objects.entry(Cow::Owned(id)).or_default().declared_by = Some(key);
        }
        for id in &addon.rejected_objects {
            self.ownership(id).wanted_by.push(key);
        }
        if !addon.waits_for.is_empty() {
            let running: HashSet<&ObjectId> = declared(inventory).collect();
            holds.retain(|id| running.contains(id));
            for id in running {
                self.ownership(id).used_by = Some(key);
            }
        }
        if addon.objects.is_none() && addon.sync_status() != SyncStatus::Synced {
            self.unknown = Some(format!("the manifest of addon {:?}", key.name));
        }
        for id in holds {
            if let Some(earlier) = self.ownership(id).owner.replace(addon)
                && (addon.has_new_revision() || earlier.has_new_revision())
            {
                self.warnings.push(format!(
                    "{id} is declared by both {:?} and {:?}; only the latter applies it",
                    earlier.key.name, key.name
                ));
            }
        }
    }

    /// An addon that needs the object. A delete that `waits` comes after the addons that wait.
    pub fn needed_by(&self, id: &ObjectId, waits: bool) -> Option<&'a AddonKey> {
        let ownership = self.objects.get(id)?;
        ownership
            .declared_by
            .or(ownership.used_by.filter(|_| !waits))
    }

    /// Another addon whose rejected revision has the object. Only its own rollback may delete that.
    pub fn wanted_by_another(&self, id: &ObjectId, addon: &AddonKey) -> Option<&'a AddonKey> {
        self.objects
            .get(id)?
            .wanted_by
            .iter()
            .copied()
            .find(|other| *other != addon)
    }

    /// The first object that `is_wanted` and that an addon declares.
    pub fn first_declared(
        &self,
        is_wanted: impl Fn(&ObjectId) -> bool,
    ) -> Option<(&ObjectId, &'a AddonKey)> {
        let found = self.objects.iter().filter(|(id, _)| is_wanted(id));
        found
            .filter_map(|(id, ownership)| Some((&**id, ownership.declared_by?)))
            .min()
    }

    pub fn owner(&self, id: &ObjectId) -> Option<&'a DesiredAddon> {
        self.objects.get(id)?.owner
    }

    /// The addon's role for an object that it declares.
    pub fn role(&self, addon: &DesiredAddon, id: &ObjectId) -> Role {
        let before = addon.installed.state().and_then(|state| state.entry(id));
        // A run with just some of a cluster's channels must not take back what the whole set gave away.
        let stays_shared = before.is_some_and(|entry| entry.role == Role::Shared)
            && self.objects.get(id).is_some_and(|it| it.is_owned_elsewhere);
        match self.owner(id) {
            Some(owner) if owner.position > addon.position => Role::Shared,
            _ if stays_shared => Role::Shared,
            _ => Role::Owned,
        }
    }

    /// Whether the addon is to apply an object that another addon may have applied last.
    pub fn changes_hands(&self, addon: &DesiredAddon, entry: &InventoryEntry) -> bool {
        let id = &entry.object;
        let is_other_version = |(key, other): &(&AddonKey, &InventoryEntry)| {
            **key != addon.key && other.digest != entry.digest
        };
        let is_contested = || {
            self.objects
                .get(id)
                .is_some_and(|it| it.applied_by.iter().any(is_other_version))
        };
        (entry.role == Role::Shared || (entry.role.is_owned() && is_contested()))
            && self.role(addon, id) == Role::Owned
    }
}
