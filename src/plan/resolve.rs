//! Gives each object of a manifest its resource and its true namespace.

use std::collections::HashMap;

use super::desired::{DesiredAddon, DesiredState};
use crate::addon::channel::Entry;
use crate::addon::error::Error;
use crate::addon::hooks::Hook;
use crate::addon::overrides::ignore;
use crate::k8s::discovery::{ApiResource, Discovery, GroupUnavailable};
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::sha256_hex;

pub struct DesiredObject {
    pub object: Object,
    pub mapping: Mapping,
    pub sending: Sending,
    /// The paths that keep their live value.
    pub ignored: Vec<String>,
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
    pub fn unresolved(object: Object) -> Self {
        Self {
            object,
            mapping: Mapping::NotServed(None),
            sending: Sending::Always,
            ignored: Vec::new(),
        }
    }

    /// An object of a revision that is rolled back to.
    pub fn saved(object: Object) -> Self {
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

    pub fn ignoring(mut self, entry: &Entry) -> Self {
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

    pub fn resource(&self) -> Option<&ApiResource> {
        match &self.mapping {
            Mapping::Served(resource) | Mapping::Defined(resource) => Some(resource),
            Mapping::NotServed(_) | Mapping::Unknown(_) => None,
        }
    }
}

/// Resolves every loaded manifest, and fails the addons that cannot be applied as they stand.
pub fn resolve(desired: &mut DesiredState) {
    // The kinds that CRDs define: those applied now, those applied now or later, and all.
    let mut defined: [Discovery; 3] = Default::default();
    for addon in &desired.addons {
        let crds = addon
            .objects()
            .iter()
            .filter(|desired| desired.object.id.is_crd());
        for resource in crds.flat_map(|crd| ApiResource::defined_by(&crd.object.value())) {
            for (kinds, counts) in
                defined
                    .iter_mut()
                    .zip([addon.applies_now(), addon.has_new_revision(), true])
            {
                if counts {
                    kinds.add(resource.clone(), &[]);
                }
            }
        }
    }
    let [now, later, mentioned] = &defined;
    for addon in &mut desired.addons {
        let coming = if addon.waits_for.is_empty() {
            now
        } else {
            later
        };
        resolve_one(addon, &desired.discovery, coming, mentioned);
    }
}

fn resolve_one(
    addon: &mut DesiredAddon,
    served: &Discovery,
    coming: &Discovery,
    mentioned: &Discovery,
) {
    let Some(objects) = &mut addon.objects else {
        return;
    };
    for Hook { object, .. } in &mut addon.hooks {
        if let Some(resource) = [served, coming].into_iter().find_map(|it| {
            it.find(&object.id.group, &object.id.kind, &object.version)
                .ok()?
        }) {
            place(object, resource.namespaced, &addon.key.namespace);
        }
    }
    let mut first: HashMap<ObjectId, Object> = HashMap::new();
    objects.retain_mut(|desired| {
        let object = &desired.object;
        let [served, coming, mentioned] = [served, coming, mentioned]
            .map(|discovery| discovery.find(&object.id.group, &object.id.kind, &object.version));
        let any_version = [&served, &coming, &mentioned]
            .into_iter()
            .find_map(|found| found.clone().ok().flatten());
        desired.mapping = match (served, coming) {
            (Ok(Some(resource)), _) if resource.version == object.version => {
                Mapping::Served(resource.clone())
            }
            (_, Ok(Some(resource))) if resource.version == object.version => {
                Mapping::Defined(resource.clone())
            }
            (Err(unavailable), _) => Mapping::Unknown(unavailable),
            (Ok(other), _) => Mapping::NotServed(other.map(|resource| resource.version.clone())),
        };
        if let Some(resource) = any_version {
            place(
                &mut desired.object,
                resource.namespaced,
                &addon.key.namespace,
            );
        }
        // Two objects that looked different may have become one.
        let object = &desired.object;
        let Some(twin) = first.insert(object.id.clone(), object.clone()) else {
            return true;
        };
        if twin.json() != object.json() {
            let why = format!(
                "{} declares it twice with different content, at lines {} and {}; remove one",
                addon.manifest_file, twin.line, object.line
            );
            addon
                .errors
                .push(Error::of_object(&addon.key, &object.id, why));
        }
        false
    });
}

pub fn place(object: &mut Object, namespaced: bool, default: &str) {
    if namespaced != object.id.namespace.is_empty() {
        return;
    }
    let mut value = object.value();
    let Some(metadata) = value
        .get_mut("metadata")
        .and_then(|metadata| metadata.as_object_mut())
    else {
        return;
    };
    if namespaced {
        metadata.insert("namespace".to_owned(), default.into());
    } else {
        metadata.remove("namespace");
    }
    *object = Object::new(&value, object.line);
}
