//! The one index of which addons declare each object, and which of them applies it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::decide::Action;
use super::desired::{DesiredAddon, DesiredState};
use super::resolve::possible_ids;
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, ObjectSet, Role};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

/// kOps puts this on the objects of its own addons.
pub const KOPS_ADDON_LABEL: &str = "addon.kops.k8s.io/name";

#[derive(Default)]
pub struct Owners<'a> {
    objects: HashMap<Cow<'a, ObjectId>, Ownership<'a>>,
    /// What revisions that are rejected, or due and not applied now, declare.
    stored: Vec<(&'a AddonKey, &'a ObjectSet)>,
    /// The addons that only kOps has applied, and that this pass does not take over.
    kops_alone: Vec<&'a AddonKey>,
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
    /// The addons that declare it in a revision which this pass does not apply.
    wanted_by: Vec<&'a AddonKey>,
    /// The last in the channels' order, so that every pass and runner picks the same one.
    owner: Option<&'a DesiredAddon>,
    /// The later addons that leave it to the owner, as they have it only in a chart's `crds/` folder.
    deferring: Vec<&'a AddonKey>,
    /// An addon from another channel that has applied it.
    owner_elsewhere: Option<&'a AddonKey>,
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
            unknown: (!desired.pass.all_channels_loaded).then(|| "a channel".to_owned()),
            ..Self::default()
        };
        let by_key: HashMap<_, _> = desired.addons.iter().map(|it| (&it.key, it)).collect();
        let is_listed = |it: &&DesiredAddon| it.offer.is_some() || it.has_objects_planned();
        for (key, installed) in &desired.pass.installation.addons {
            let addon = by_key.get(key).copied();
            let is_removed = addon.is_some_and(|it| it.intent.action == Action::Remove);
            let is_elsewhere =
                !is_removed && !addon.is_some_and(|it| is_listed(&it) || it.is_orphan);
            for entry in installed.inventory().iter().filter(|it| it.is_declared()) {
                let ownership = owners.ownership(&entry.object);
                if !is_removed && addon.filter(is_listed).is_none() {
                    ownership.declared_by = Some(key);
                }
                match entry.role {
                    _ if entry.is_anothers_crd() => {}
                    Role::Owned if is_elsewhere => ownership.owner_elsewhere = Some(key),
                    Role::Owned => ownership.applied_by.push((key, entry)),
                    Role::Shared | Role::Leftover => {}
                }
            }
            if is_removed || addon.is_some_and(DesiredAddon::applies_now) {
                continue;
            }
            for id in installed.state().iter().flat_map(|state| &state.hooks) {
                owners.ownership(id).declared_by = Some(key);
            }
            // The manifest of a due revision tells more than its note.
            let is_read = addon.and_then(|it| it.offer.as_ref()).is_some();
            let due = installed
                .due
                .iter()
                .filter(|_| !is_read)
                .map(|it| &it.objects);
            let sets = due.chain(installed.state().map(|state| &state.rejected));
            owners
                .stored
                .extend(sets.filter(|set| !set.is_empty()).map(|set| (key, set)));
            if installed.is_stale && !addon.is_some_and(|it| it.intent.action == Action::Adopt) {
                owners.kops_alone.push(key);
            }
        }
        for (key, id) in &desired.pass.also_declared {
            owners.want(key, id);
        }
        for addon in desired.addons.iter().filter(is_listed) {
            owners.add(addon);
        }
        owners
    }

    fn ownership(&mut self, id: &'a ObjectId) -> &mut Ownership<'a> {
        self.objects.entry(Cow::Borrowed(id)).or_default()
    }

    fn want(&mut self, addon: &'a AddonKey, unresolved: &ObjectId) {
        for id in possible_ids(unresolved, &addon.namespace) {
            self.objects
                .entry(Cow::Owned(id))
                .or_default()
                .wanted_by
                .push(addon);
        }
    }

    fn add(&mut self, addon: &'a DesiredAddon) {
        let (key, inventory) = (&addon.key, addon.installed.inventory());
        let follows_manifest = addon.has_objects_planned() && addon.manifest().is_some();
        let mut holds: Vec<&ObjectId> = match follows_manifest {
            true => addon.ids().collect(),
            false => declared(inventory).collect(),
        };
        let in_manifest = addon.manifest().into_iter().flat_map(|it| it.all_ids());
        for id in in_manifest.chain(holds.iter().copied()) {
            self.ownership(id).declared_by = Some(key);
        }
        for id in pki_ids(&key.name)
            .into_iter()
            .filter(|_| addon.entry.needs_pki)
        {
            self.objects.entry(Cow::Owned(id)).or_default().declared_by = Some(key);
        }
        if let Some(offer) = &addon.offer {
            let offered = offer.manifest.iter().filter(|_| addon.takes_from_history());
            let previous = offer.previous.iter().flat_map(|(_, manifest)| manifest);
            let previous = previous.filter(|_| !addon.applies_now());
            for id in offered.chain(previous).flat_map(|it| it.all_ids()) {
                self.want(key, id);
            }
            if offer.manifest.is_none() && (addon.is_due() || addon.is_unadopted()) {
                self.unknown = Some(format!("the manifest of addon {:?}", key.name));
            }
        } else {
            // With no channel it has no place in their order, and so takes no object back.
            holds.retain(|id| !was_shared(addon, id));
        }
        if addon.is_waiting() {
            let running: HashSet<&ObjectId> = declared(inventory).collect();
            holds.retain(|id| running.contains(id));
            for id in running {
                self.ownership(id).used_by = Some(key);
            }
        }
        for id in holds {
            let ownership = self.ownership(id);
            let keeps_it = |earlier: &DesiredAddon| {
                !has_in_crds_folder(earlier, id)
                    || (has_applied(earlier, id) && !has_applied(addon, id))
            };
            if ownership.owner.is_some_and(keeps_it) && has_in_crds_folder(addon, id) {
                ownership.deferring.push(key);
            } else if let Some(earlier) = self.ownership(id).owner.replace(addon)
                && (addon.applies_revision() || earlier.applies_revision())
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

    /// The addons that declare the object in a revision which is rejected, is yet to be applied,
    /// or was applied by kOps alone.
    fn wanted_by(&self, id: &ObjectId, live: Option<&Metadata>) -> Vec<&'a AddonKey> {
        let label = live.and_then(|it| it.labels.get(KOPS_ADDON_LABEL));
        let loaded = self
            .objects
            .get(id)
            .into_iter()
            .flat_map(|it| &it.wanted_by);
        let stored = self.stored.iter().filter(|(_, set)| set.contains(id));
        let labelled = self
            .kops_alone
            .iter()
            .filter(|key| Some(&key.name) == label);
        (loaded.chain(stored.map(|(key, _)| key)).chain(labelled))
            .copied()
            .collect()
    }

    /// Only an addon's own rollback may delete what it wants.
    pub fn wanted_by_another(
        &self,
        id: &ObjectId,
        live: Option<&Metadata>,
        addon: &AddonKey,
    ) -> Option<&'a AddonKey> {
        self.wanted_by(id, live)
            .into_iter()
            .find(|other| *other != addon)
    }

    /// Whether any revision that counts declares the object.
    pub fn is_declared(&self, id: &ObjectId) -> bool {
        self.needed_by(id, true).is_some() || !self.wanted_by(id, None).is_empty()
    }

    /// The addon that has the object among those that it applies.
    pub fn applier(&self, id: &ObjectId) -> Option<&'a AddonKey> {
        let ownership = self.objects.get(id)?;
        ownership
            .owner
            .map(|it| &it.key)
            .or(ownership.owner_elsewhere)
    }

    /// The addon that applies an object which `addon` shares.
    pub fn other_applier(&self, id: &ObjectId, addon: &AddonKey) -> Option<&'a AddonKey> {
        let in_the_pass = self.applier(id).filter(|it| *it != addon);
        in_the_pass.or(self.objects.get(id)?.owner_elsewhere)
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
        // A run with just some of a cluster's channels must not take back what the whole set gave away.
        let is_given_away = |it: &Ownership| {
            it.owner_elsewhere.is_some() || (addon.offer.is_none() && it.owner.is_some())
        };
        let stays_shared = was_shared(addon, id) && self.objects.get(id).is_some_and(is_given_away);
        let defers = |it: &Ownership| {
            it.deferring.contains(&&addon.key)
                || (it.owner_elsewhere.is_some()
                    && has_in_crds_folder(addon, id)
                    && !has_applied(addon, id))
        };
        match self.owner(id) {
            _ if self.objects.get(id).is_some_and(defers) => Role::Shared,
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

fn was_shared(addon: &DesiredAddon, id: &ObjectId) -> bool {
    let before = addon.installed.state().and_then(|state| state.entry(id));
    before.is_some_and(|entry| entry.role == Role::Shared)
}

fn has_applied(addon: &DesiredAddon, id: &ObjectId) -> bool {
    let before = addon.installed.state().and_then(|state| state.entry(id));
    before.is_some_and(|entry| entry.role.is_owned() && !entry.is_anothers_crd())
}

fn has_in_crds_folder(addon: &DesiredAddon, id: &ObjectId) -> bool {
    if !id.is_crd() {
        return false;
    }
    let mut offered = addon
        .objects()
        .iter()
        .filter(|_| !addon.takes_from_history());
    let stored = addon.installed.state().and_then(|state| state.entry(id));
    match offered.find(|it| it.object.id == *id) {
        Some(crd) => crd.is_from_crds_folder,
        None => stored.is_some_and(|entry| entry.crds_folder.is_some()),
    }
}
