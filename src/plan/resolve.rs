//! Gives each object of a manifest its resource and its true namespace.

use std::collections::HashMap;

use super::Survey;
use super::candidate::Candidate;
use crate::catalog::{Catalog, GroupUnavailable, Resource};
use crate::fault::Fault;
use crate::object::{Object, ObjectId};

pub struct Declaration {
    pub object: Object,
    pub target: Target,
}

/// Where an object is to be sent.
#[derive(Clone, Debug)]
pub enum Target {
    Served(Resource),
    /// A CRD of this pass defines its kind or version.
    Defined(Resource),
    /// With the version at which its kind is served, if there is one.
    NotServed(Option<String>),
    Unknown(GroupUnavailable),
}

impl Declaration {
    pub fn unresolved(object: Object) -> Self {
        Self {
            object,
            target: Target::NotServed(None),
        }
    }

    pub fn resource(&self) -> Option<&Resource> {
        match &self.target {
            Target::Served(resource) | Target::Defined(resource) => Some(resource),
            Target::NotServed(_) | Target::Unknown(_) => None,
        }
    }
}

/// Resolves every loaded manifest, and fails the addons that cannot be applied as they stand.
pub fn resolve(survey: &mut Survey) {
    let (mut coming, mut mentioned) = (Catalog::default(), Catalog::default());
    for candidate in &survey.candidates {
        for Declaration { object, .. } in candidate.declarations() {
            for resource in object
                .id
                .is_crd()
                .then(|| Resource::defined_by(&object.value()))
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
        resolve_one(candidate, &survey.catalog, &coming, &mentioned);
    }
}

fn resolve_one(candidate: &mut Candidate, served: &Catalog, coming: &Catalog, mentioned: &Catalog) {
    let Some(manifest) = &mut candidate.manifest else {
        return;
    };
    let mut first: HashMap<ObjectId, Object> = HashMap::new();
    manifest.declarations.retain_mut(|declaration| {
        let object = &declaration.object;
        let [served, coming, mentioned] = [served, coming, mentioned]
            .map(|catalog| catalog.find(&object.id.group, &object.id.kind, &object.version));
        let any_version = [&served, &coming, &mentioned]
            .into_iter()
            .find_map(|found| found.clone().ok().flatten());
        declaration.target = match (served, coming) {
            (Ok(Some(resource)), _) if resource.version == object.version => {
                Target::Served(resource.clone())
            }
            (_, Ok(Some(resource))) if resource.version == object.version => {
                Target::Defined(resource.clone())
            }
            (Err(unavailable), _) => Target::Unknown(unavailable),
            (Ok(other), _) => Target::NotServed(other.map(|resource| resource.version.clone())),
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
                .faults
                .push(Fault::of_object(&candidate.key, &object.id, why));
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
