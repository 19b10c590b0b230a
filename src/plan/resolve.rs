//! Gives each object of a manifest its resource and its true namespace.

use std::collections::HashMap;

use super::DesiredState;
use super::desired::DesiredAddon;
use crate::addon::error::Error;
use crate::k8s::discovery::{ApiResource, Discovery, GroupUnavailable};
use crate::k8s::object::{Object, ObjectId};

pub struct DesiredObject {
    pub object: Object,
    pub target: Mapping,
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
            target: Mapping::NotServed(None),
        }
    }

    pub fn resource(&self) -> Option<&ApiResource> {
        match &self.target {
            Mapping::Served(resource) | Mapping::Defined(resource) => Some(resource),
            Mapping::NotServed(_) | Mapping::Unknown(_) => None,
        }
    }
}

/// Resolves every loaded manifest, and fails the addons that cannot be applied as they stand.
pub fn resolve(survey: &mut DesiredState) {
    let (mut coming, mut mentioned) = (Discovery::default(), Discovery::default());
    for candidate in &survey.candidates {
        for DesiredObject { object, .. } in candidate.declarations() {
            for resource in object
                .id
                .is_crd()
                .then(|| ApiResource::defined_by(&object.value()))
                .into_iter()
                .flatten()
            {
                if candidate.applies() {
                    &mut coming
                } else {
                    &mut mentioned
                }
                .add(resource, &[]);
            }
        }
    }
    for candidate in &mut survey.candidates {
        resolve_one(candidate, &survey.discovery, &coming, &mentioned);
    }
}

fn resolve_one(
    candidate: &mut DesiredAddon,
    served: &Discovery,
    coming: &Discovery,
    mentioned: &Discovery,
) {
    let Some(manifest) = &mut candidate.manifest else {
        return;
    };
    let mut first: HashMap<ObjectId, Object> = HashMap::new();
    manifest.declarations.retain_mut(|declaration| {
        let object = &declaration.object;
        let [served, coming, mentioned] = [served, coming, mentioned]
            .map(|discovery| discovery.find(&object.id.group, &object.id.kind, &object.version));
        let any_version = [&served, &coming, &mentioned]
            .into_iter()
            .find_map(|found| found.clone().ok().flatten());
        declaration.target = match (served, coming) {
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
                &mut declaration.object,
                resource.namespaced,
                &candidate.key.namespace,
            );
        }
        // Two objects that looked different may have become one.
        let object = &declaration.object;
        let Some(twin) = first.insert(object.id.clone(), object.clone()) else {
            return true;
        };
        if twin.json() != object.json() {
            let why = format!(
                "{} declares it twice with different content, at lines {} and {}; remove one",
                manifest.file, twin.line, object.line
            );
            candidate
                .errors
                .push(Error::of_object(&candidate.key, &object.id, why));
        }
        false
    });
}

fn place(object: &mut Object, namespaced: bool, default: &str) {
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
