//! The objects of a revision, from its manifest or from the history.

use crate::addon::arrival::Arrival;
use crate::addon::channel::Entry;
use crate::addon::helm::take_crds_folder_mark;
use crate::addon::hooks::Hook;
use crate::addon::manifest::SkippedHook;
use crate::addon::overrides::ignore;
use crate::addon::saved::Saved;
use crate::addon::saved_secrets::SavedSecrets;
use crate::addon::state::InventoryEntry;
use crate::k8s::discovery::{ApiResource, GroupUnavailable};
use crate::k8s::object::{Object, ObjectId, items_at, text_at};
use crate::k8s::text::sha256_hex;

#[derive(Default)]
pub struct Manifest {
    /// As messages name it.
    pub file: String,
    pub objects: Vec<DesiredObject>,
    /// These are not among the objects, and so in no inventory.
    pub hooks: Vec<DesiredObject>,
    pub skipped: Vec<SkippedHook>,
    /// The one whose objects these are, if an install and an upgrade have different ones.
    pub arrival: Option<Arrival>,
    /// The objects of both, in that case.
    of_both: Vec<Object>,
}

impl Manifest {
    /// It has the objects of an upgrade, until `select` says otherwise.
    pub fn new(file: String, entry: &Entry, objects: Vec<Object>) -> Self {
        let mut manifest = Self {
            file,
            ..Self::default()
        };
        if objects.iter().any(|it| Arrival::of(it).is_some()) {
            manifest.of_both = objects;
            manifest.select(entry, Arrival::Upgrade);
        } else {
            manifest.fill(entry, objects);
        }
        manifest
    }

    /// If that changes the objects, they have to be resolved again.
    pub fn select(&mut self, entry: &Entry, arrival: Arrival) {
        if !self.of_both.is_empty() && self.arrival != Some(arrival) {
            self.arrival = Some(arrival);
            self.fill(entry, arrival.select(&self.of_both));
        }
    }

    fn fill(&mut self, entry: &Entry, objects: Vec<Object>) {
        (self.hooks, self.objects) = (objects.into_iter())
            .map(|object| DesiredObject::unresolved(object).ignoring(entry))
            .partition(|it| entry.hooks && Hook::of(&it.object).is_some());
    }

    /// Every object that it may put into an inventory. It serves only to look them up.
    pub fn of_either_arrival(&self) -> Self {
        let selected = self.objects.iter().map(|it| &it.object);
        let all = selected.chain(self.of_both.iter().filter(|it| Arrival::of(it).is_some()));
        Self {
            objects: all.cloned().map(DesiredObject::unresolved).collect(),
            ..Self::default()
        }
    }

    pub fn saved(number: u64, entry: &Entry, saved: &Saved, secrets: &SavedSecrets) -> Self {
        let desired = |object: &Object| {
            let desired = match secrets
                .get(&object.id, &entry.namespace)
                .filter(|_| object.id.is_secret())
            {
                Some(secret) => DesiredObject::unresolved(secret.clone()),
                None => DesiredObject::saved(object.clone()),
            };
            desired.ignoring(entry)
        };
        Self {
            file: format!("revision {number}"),
            objects: saved.objects().iter().map(desired).collect(),
            hooks: saved.hooks().iter().map(desired).collect(),
            ..Self::default()
        }
    }

    /// Of its objects and its hooks.
    pub fn all_ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects
            .iter()
            .chain(&self.hooks)
            .map(|it| &it.object.id)
    }

    pub fn secrets(&self, default_namespace: &str) -> SavedSecrets {
        let objects = self.objects.iter().chain(&self.hooks);
        SavedSecrets::among(objects.map(|it| &it.object), default_namespace)
    }

    /// An object of the inventory whose API version one of its CRDs no longer serves.
    pub fn stops_serving<'a>(&self, inventory: &'a [InventoryEntry]) -> Option<&'a ObjectId> {
        let mut crds = self
            .objects
            .iter()
            .map(|it| &it.object)
            .filter(|it| it.id.is_crd());
        crds.find_map(|crd| {
            let is_its = |it: &&InventoryEntry| {
                it.is_declared() && crd.id.name == format!("{}.{}", it.resource, it.object.group)
            };
            let mut own = inventory.iter().filter(is_its).peekable();
            let crd = own.peek().map(|_| crd.value())?;
            let versions = items_at(&crd, "/spec/versions");
            let is_served = |name: &str| {
                versions
                    .iter()
                    .any(|it| it["name"] == name && it["served"] == true)
            };
            Some(&own.find(|it| !is_served(&it.version))?.object)
        })
    }

    /// A DaemonSet whose pods stay as they are until their nodes roll.
    pub fn updated_on_delete(&self) -> Option<&ObjectId> {
        let mut objects = self.objects.iter().map(|it| &it.object);
        let found = objects.find(|it| {
            it.id.group_kind() == ("apps", "DaemonSet")
                && text_at(&it.value(), "/spec/updateStrategy/type") == "OnDelete"
        });
        found.map(|object| &object.id)
    }
}

pub struct DesiredObject {
    pub object: Object,
    pub mapping: Mapping,
    pub sending: Sending,
    /// The paths that keep their live value.
    pub ignored: Vec<String>,
    pub is_from_crds_folder: bool,
}

/// When an object may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sending {
    Always,
    /// Only if it is missing. With the reason, for the plan.
    ToCreate(&'static str),
    /// It is a Secret of a saved revision, of which we have only the name.
    Never,
}

/// Where an object is to be sent.
#[derive(Clone, Debug)]
pub enum Mapping {
    Served(ApiResource),
    /// A CRD of this pass defines its kind or version.
    Defined(ApiResource),
    /// With the version at which its kind is served, if there is one.
    NotServed(Option<String>),
    Unknown(GroupUnavailable),
}

impl DesiredObject {
    pub fn unresolved(mut object: Object) -> Self {
        Self {
            is_from_crds_folder: take_crds_folder_mark(&mut object),
            object,
            mapping: Mapping::NotServed(None),
            sending: Sending::Always,
            ignored: Vec::new(),
        }
    }

    /// An object of a revision that is rolled back to.
    fn saved(object: Object) -> Self {
        let sending = match &object.id {
            id if id.is_secret() => Sending::Never,
            id if id.is_crd() => Sending::ToCreate(
                "a rollback leaves a CRD as it is, since its objects may use what is new",
            ),
            _ => Sending::Always,
        };
        Self {
            sending,
            ..Self::unresolved(object)
        }
    }

    fn ignoring(mut self, entry: &Entry) -> Self {
        self.ignored = ignore::paths(entry, &self.object);
        if self.sending == Sending::Always
            && self.ignored.iter().any(|path| path == ignore::WHOLE_OBJECT)
        {
            self.sending = Sending::ToCreate("it is ignored once it exists");
        }
        self
    }

    /// It changes with what is ignored too, since the fields that are watched for drift do.
    pub fn digest(&self) -> String {
        let digest = super::diff::digest(&self.object);
        match self.ignored.is_empty() {
            true => digest,
            false => sha256_hex(format!("{digest} {}", self.ignored.join(" ")).as_bytes())[..32]
                .to_owned(),
        }
    }

    /// Whether its digest cannot tell if it is what `entry` has applied, and only the live object can.
    pub fn may_be_resalted(&self, entry: &InventoryEntry) -> bool {
        let before = entry
            .digest
            .as_ref()
            .filter(|_| self.object.is_decrypted && entry.is_decrypted());
        before.is_some_and(|before| {
            let after = self.digest();
            *before != after && super::diff::may_be_resalted(before, &after)
        })
    }

    pub fn resource(&self) -> Option<&ApiResource> {
        match &self.mapping {
            Mapping::Served(resource) | Mapping::Defined(resource) => Some(resource),
            Mapping::NotServed(_) | Mapping::Unknown(_) => None,
        }
    }
}
