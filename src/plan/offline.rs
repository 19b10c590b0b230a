//! What becomes of each object when a cluster that runs one state of the channels gets another.
//! It knows only the files, so nothing here is ever carried out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::diff::{MaskedDiff, Masking};
use super::error::Error;
use super::object_diff::{DiffDetail, ObjectDiff};
use super::prune::{self, Guard};
use super::resolve::place;
use crate::addon::arrival::Arrival;
use crate::addon::channel::Entry;
use crate::addon::helm::take_crds_folder_mark;
use crate::addon::hooks::{self, Hook};
use crate::addon::lifecycle::Versioned;
use crate::addon::manifest::{Encryption, SkippedHook};
use crate::addon::overrides::{Effect, ignore};
use crate::addon::record::AddonKey;
use crate::k8s::built_in;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};

/// One state of the channels.
#[derive(Default)]
pub struct Snapshot {
    pub addons: BTreeMap<AddonKey, Declared>,
    /// With those that have no entry for the Kubernetes version.
    pub listed: BTreeSet<AddonKey>,
    /// The entries that are not for the newest Kubernetes, if no version was chosen.
    pub for_other_versions: BTreeMap<AddonKey, Vec<Entry>>,
    /// What its files give as `spec.cluster`.
    pub clusters: BTreeSet<String>,
    /// The addons that could not be loaded.
    pub failed: BTreeSet<AddonKey>,
    pub has_encrypted_channel: bool,
    /// The digests of the encrypted channels and overrides files that there was no key for.
    pub without_key: BTreeSet<String>,
    /// One of those could not be read at all.
    pub has_unreadable_channel: bool,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
}

impl Snapshot {
    /// Whether the addon's entries for other Kubernetes versions are the same in both.
    pub fn agrees_on_other_versions(&self, other: &Self, addon: &AddonKey) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.for_other_versions.get(addon));
        let [ours, theirs] = [ours, theirs].map(|it| it.map_or(&[][..], Vec::as_slice));
        let is_same = |(a, b): (&Entry, &Entry)| {
            a.manifest_hash == b.manifest_hash && a.has_the_settings_of(b)
        };
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same)
    }
}

pub struct Declared {
    pub entry: Entry,
    pub effect: Effect,
    pub target: Versioned,
    /// Of the manifest as it is published.
    pub digest: String,
    pub encryption: Encryption,
    pub objects: Vec<Object>,
    pub skipped: Vec<SkippedHook>,
}

pub enum Fate {
    Create,
    Update,
    /// It holds values that could not be read, from a file that has changed.
    MayDiffer,
    Hook,
    Prune,
    Keep(Guard),
}

pub struct Compared {
    pub id: ObjectId,
    pub fate: Fate,
    pub reason: String,
    pub diff: Option<ObjectDiff>,
}

pub struct Comparison<'a> {
    old: &'a Snapshot,
    new: &'a Snapshot,
    detail: DiffDetail,
    /// The ordinary objects of each side, each with an addon that declares it.
    owners: [HashMap<ObjectId, (&'a AddonKey, Object)>; 2],
}

/// An addon's objects, by when a cluster gets them.
#[derive(Default)]
struct Parts {
    objects: Vec<Object>,
    /// Each with its event, in the order in which they run.
    hooks: Vec<(String, Hook)>,
    /// What only the other arrival has.
    others: Vec<Object>,
    from_crds_folder: HashSet<ObjectId>,
}

/// Gives each object its true namespace, unless only a cluster knows its kind.
pub fn resolve(sides: [&mut Snapshot; 2]) {
    let addons = || sides.iter().flat_map(|it| it.addons.values());
    let objects = || addons().flat_map(|it| &it.objects);
    // Parsing a CRD is slow, so only those with an object in the channels are read.
    let groups: HashSet<&str> = objects().map(|it| it.id.group.as_str()).collect();
    let is_used = |it: &&Object| {
        let group = it.id.name.split_once('.').map(|it| it.1);
        it.id.is_crd() && group.is_some_and(|it| groups.contains(it))
    };
    let crds = objects().filter(is_used);
    let defined = Vec::from_iter(crds.flat_map(|it| ApiResource::defined_by(&it.value())));
    let is_namespaced = |id: &ObjectId| {
        let found = defined
            .iter()
            .find(|it| id.group_kind() == (&it.group, &it.kind));
        let built_in = || built_in::resource_for(&format!("{}/v1", id.group), &id.kind).namespaced;
        (found.map(|it| it.namespaced)).or_else(|| built_in::has_group(&id.group).then(built_in))
    };
    for addon in sides.into_iter().flat_map(|it| it.addons.values_mut()) {
        for object in &mut addon.objects {
            if let Some(is_namespaced) = is_namespaced(&object.id) {
                place(object, is_namespaced, &addon.entry.namespace);
            }
        }
    }
}

fn other_than(arrival: Arrival) -> Arrival {
    match arrival {
        Arrival::Install => Arrival::Upgrade,
        Arrival::Upgrade => Arrival::Install,
    }
}

fn by_id<'a>(objects: impl IntoIterator<Item = &'a Object>) -> HashMap<&'a ObjectId, &'a Object> {
    objects.into_iter().map(|it| (&it.id, it)).collect()
}

impl Parts {
    fn of(addon: &Declared, arrival: Arrival) -> Self {
        let mut from_crds_folder = HashSet::new();
        let mut split = |arrival: Arrival| {
            let (mut objects, mut all_hooks) = (Vec::new(), Vec::new());
            for mut object in arrival.select(&addon.objects) {
                let is_from_folder = take_crds_folder_mark(&mut object);
                if is_from_folder {
                    from_crds_folder.insert(object.id.clone());
                }
                match Hook::of(&object).filter(|_| addon.entry.hooks) {
                    Some(hook) => all_hooks.push(hook),
                    None => objects.push(object),
                }
            }
            let mut run = Vec::new();
            for event in ["pre", "post"].map(|phase| format!("{phase}-{arrival}")) {
                let hooks = hooks::for_event(all_hooks.iter(), &event);
                run.extend(hooks.into_iter().map(|it| (event.clone(), it.clone())));
            }
            (objects, run)
        };
        let (objects, hooks) = split(arrival);
        let (mut others, other_hooks) = split(other_than(arrival));
        others.extend(other_hooks.into_iter().map(|it| it.1.object));
        let sent = objects.iter().chain(hooks.iter().map(|it| &it.1.object));
        let mut seen: HashSet<_> = sent.map(|it| it.json().clone()).collect();
        others.retain(|it| seen.insert(it.json().clone()));
        Self {
            objects,
            hooks,
            others,
            from_crds_folder,
        }
    }
}

impl Compared {
    fn new(id: &ObjectId, fate: Fate, diff: Option<ObjectDiff>) -> Self {
        Self {
            id: id.clone(),
            fate,
            reason: String::new(),
            diff,
        }
    }

    fn because(mut self, reason: impl Into<String>) -> Self {
        if !self.reason.is_empty() {
            self.reason += "; ";
        }
        self.reason += &reason.into();
        self
    }
}

impl<'a> Comparison<'a> {
    /// Both sides must have been resolved.
    pub fn new(old: &'a Snapshot, new: &'a Snapshot, detail: DiffDetail) -> Self {
        let mut comparison = Self {
            old,
            new,
            detail,
            owners: Default::default(),
        };
        comparison.owners = [old, new].map(|side| {
            let mut owners = HashMap::new();
            for (key, addon) in &side.addons {
                let arrival = comparison.arrival(key);
                for object in Parts::of(addon, arrival).objects {
                    owners.insert(object.id.clone(), (key, object));
                }
            }
            owners
        });
        comparison
    }

    fn arrival(&self, key: &AddonKey) -> Arrival {
        match self.old.addons.contains_key(key) {
            true => Arrival::Upgrade,
            false => Arrival::Install,
        }
    }

    /// Whether the addon has values that could not be read, from a file that has changed.
    pub fn has_unknown_values(&self, old: &Declared, new: &Declared) -> bool {
        let has_stand_ins = |it: &Declared| matches!(it.encryption, Encryption::StandIns { .. });
        let sides = [old, new];
        (old.digest != new.digest && sides.into_iter().any(has_stand_ins))
            || (self.old.without_key != self.new.without_key
                && sides.iter().any(|it| it.entry.is_customised()))
    }

    /// The objects of an addon of the new side. Hooks are run if `runs_hooks`.
    pub fn objects(&self, key: &AddonKey, runs_hooks: bool) -> Vec<Compared> {
        let (Some(new), arrival) = (self.new.addons.get(key), self.arrival(key)) else {
            return Vec::new();
        };
        let old = self.old.addons.get(key);
        let before = old.map(|it| Parts::of(it, arrival)).unwrap_or_default();
        let after = Parts::of(new, arrival);
        let old_objects = by_id(before.others.iter().chain(&before.objects));
        let mut found = Vec::new();
        for object in &after.objects {
            let moved = self.owners[0].get(&object.id);
            match (old_objects.get(&object.id), moved) {
                (None, Some((from, previous))) => {
                    let change =
                        self.change(Some(previous), object, self.old.addons.get(from), new);
                    let same = || Compared::new(&object.id, Fate::Update, None);
                    let change = change.filter(|it| !matches!(it.fate, Fate::Keep(_)));
                    let reason = format!("addon {:?} had it", from.name);
                    found.push(change.unwrap_or_else(same).because(reason));
                }
                (previous, _) => found.extend(self.change(previous.copied(), object, old, new)),
            }
        }
        let old_hooks = before.hooks.iter().map(|it| &it.1.object);
        let old_hooks = by_id(before.objects.iter().chain(old_hooks));
        for (event, hook) in &after.hooks {
            let (object, weight) = (&hook.object, hook.weight);
            let change = self.change(old_hooks.get(&object.id).copied(), object, old, new);
            if runs_hooks {
                let run = Compared::new(&object.id, Fate::Hook, change.and_then(|it| it.diff));
                let policies = hook.policies();
                found.push(run.because(format!(
                    "{event}, weight {weight}, delete policy {policies}"
                )));
            } else {
                found.extend(
                    change.map(|it| it.because(format!("a {event} hook, which is not run"))),
                );
            }
        }
        let old_hooks = before.hooks.iter().map(|it| &it.1.object);
        let old_others = by_id(before.objects.iter().chain(old_hooks).chain(&before.others));
        for object in &after.others {
            let change = self.change(old_others.get(&object.id).copied(), object, old, new);
            found.extend(change.map(|it| it.because(format!("only on {}", other_than(arrival)))));
        }
        if let Some(old) = old {
            let hooks = after.hooks.iter().map(|it| &it.1.object);
            let staying = by_id(after.objects.iter().chain(hooks));
            found.extend(self.leftovers(old, &before, Some(&new.entry), |id| {
                staying.contains_key(id)
            }));
        }
        found
    }

    /// The objects of an addon that only the old side has.
    pub fn removal(&self, old: &Declared) -> Vec<Compared> {
        self.leftovers(old, &Parts::of(old, Arrival::Upgrade), None, |_| false)
    }

    fn change(
        &self,
        before: Option<&Object>,
        after: &Object,
        old: Option<&Declared>,
        new: &Declared,
    ) -> Option<Compared> {
        let id = &after.id;
        let Some(before) = before else {
            let diff = ObjectDiff::of_creation(after, self.detail);
            return Some(Compared::new(id, Fate::Create, Some(diff)));
        };
        let is_decrypted = before.is_decrypted || after.is_decrypted;
        let is_unknown = is_decrypted && old.is_some_and(|old| self.has_unknown_values(old, new));
        if before.json() == after.json() && !is_unknown {
            return None;
        }
        let masking = Masking::new(id, is_decrypted);
        let ignored = ignore::paths(&new.entry, after);
        let kept = || Compared::new(id, Fate::Keep(Guard::Ignored), None);
        if ignored.iter().any(|it| it == ignore::WHOLE_OBJECT) {
            return Some(kept().because("the change reaches only clusters that lack it"));
        }
        let before = before.value();
        let sent = ignore::with_live_values(after, &ignored, &before);
        let masked = match is_unknown {
            true => MaskedDiff::of_stand_ins(masking, before, sent.value()),
            false => MaskedDiff::lazily(masking, before, || sent.value()),
        };
        let diff = ObjectDiff::new(id, masked, self.detail);
        const NO_KEY: &str = "its values may have changed, and there is no key to compare them";
        match (diff.is_empty, is_unknown) {
            (true, true) => Some(Compared::new(id, Fate::MayDiffer, None).because(NO_KEY)),
            (false, true) => Some(Compared::new(id, Fate::Update, Some(diff)).because(NO_KEY)),
            (false, false) => Some(Compared::new(id, Fate::Update, Some(diff))),
            (true, false) if sent.json() == after.json() => None,
            (true, false) => Some(kept().because("only fields that are ignored change")),
        }
    }

    /// `entry` is the new one, and `None` if the addon is removed.
    fn leftovers(
        &self,
        old: &Declared,
        parts: &Parts,
        entry: Option<&Entry>,
        stays: impl Fn(&ObjectId) -> bool,
    ) -> Vec<Compared> {
        let is_ordinary = |it: &&Object| !old.entry.hooks || Hook::of(it).is_none();
        let of_installs = parts.others.iter().filter(is_ordinary).map(|it| (it, true));
        let all = of_installs.chain(parts.objects.iter().map(|it| (it, false)));
        let left: BTreeMap<_, _> = all
            .filter(|it| !stays(&it.0.id))
            .map(|it| (&it.0.id, it))
            .collect();
        let mut found = Vec::new();
        for (id, (object, is_of_installs)) in left {
            let is_from_folder = parts.from_crds_folder.contains(id);
            let leftover = self.leftover(id, &object.value(), entry, is_from_folder);
            match (is_of_installs, &leftover.fate) {
                (false, _) => found.push(leftover),
                (true, Fate::Prune) => {
                    found.push(leftover.because("only where the old revision was the first"))
                }
                (true, _) => {}
            }
        }
        found
    }

    fn leftover(
        &self,
        id: &ObjectId,
        object: &Value,
        entry: Option<&Entry>,
        is_from_folder: bool,
    ) -> Compared {
        let metadata = Metadata::of(object);
        let mut kinds = entry.iter().flat_map(|it| &it.prune.kinds);
        let selector = kinds.find(|it| it.selects(id, &metadata.labels));
        let by_inventory = entry.is_none_or(|it| it.prune.inventory);
        let guard = match self.owners[1].get(id) {
            Some((other, _)) => Some(Guard::Declared((*other).clone())),
            None => prune::keeps(id, &metadata).or(match selector {
                Some(_) => None,
                None if prune::is_storage(id) => Some(Guard::HoldsData),
                None if is_from_folder && entry.is_some() => Some(Guard::CrdsFolder),
                None => (!by_inventory).then_some(Guard::NotAskedFor),
            }),
        };
        if let Some(guard) = guard.or_else(|| self.holder_in_use(id, object)) {
            return Compared::new(id, Fate::Keep(guard), None);
        }
        let pruned = Compared::new(id, Fate::Prune, None);
        match selector.filter(|it| !by_inventory && !it.field_selector.is_empty()) {
            Some(it) => pruned.because(format!("if it matches {}", it.field_selector)),
            None if id.is_crd() || id.is_namespace() => {
                pruned.because("unless it holds objects of others")
            }
            None => pruned,
        }
    }

    /// Keeps a Namespace or a CRD that the new side still has an object in, or of.
    fn holder_in_use(&self, id: &ObjectId, object: &Value) -> Option<Guard> {
        if !id.is_namespace() && !id.is_crd() {
            return None;
        }
        let spec = &object["spec"];
        let holds = |other: &ObjectId| match id.is_namespace() {
            true => other.namespace == id.name,
            false => spec["group"] == other.group && spec["names"]["kind"] == other.kind,
        };
        let held = self.owners[1].iter().filter(|it| holds(it.0));
        let first = held.min_by_key(|it| it.0);
        let declared = first
            .map(|(other, (addon, _))| format!("{other}, which addon {:?} declares", addon.name));
        let mut listed = self.new.listed.iter();
        let record = listed.find(|it| id.is_namespace() && it.namespace == id.name);
        let record = record.map(|it| format!("the record of addon {:?}", it.name));
        record.or(declared).map(Guard::HoldsOthers)
    }
}
