//! Gives each object of a manifest its resource and its true namespace.

use std::collections::HashMap;

use super::desired::DesiredState;
use super::error::{Error, Problem};
use super::object::{DesiredObject, Manifest, Mapping, Sending};
use crate::addon::record::AddonKey;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::object::{Object, ObjectId};

/// Resolves every loaded manifest, and refuses the addons that cannot be applied as they stand.
pub fn resolve(desired: &mut DesiredState) {
    // The kinds that CRDs define: those applied now, those applied now or later, and all.
    let mut defined: [Discovery; 3] = Default::default();
    for addon in &desired.addons {
        let objects = addon.objects().iter().chain(addon.hooks());
        let crds = objects.filter(|it| it.object.id.is_crd());
        let defined_by = |crd: &DesiredObject| {
            let mut resources = ApiResource::defined_by(&crd.object.value());
            // A CRD that is only ever created adds no version to a kind that is served.
            let is_served = |it: &ApiResource| {
                matches!(
                    desired.pass.discovery.find(&it.group, &it.kind, ""),
                    Ok(Some(_))
                )
            };
            resources.retain(|it| crd.sending == Sending::Always || !is_served(it));
            resources
        };
        for resource in crds.flat_map(defined_by) {
            let counts = [addon.applies_now(), addon.applies_revision(), true];
            for (kinds, _) in defined.iter_mut().zip(counts).filter(|it| it.1) {
                kinds.add(resource.clone(), &[]);
            }
        }
    }
    let [now, later, mentioned] = &defined;
    for addon in &mut desired.addons {
        let coming = if addon.is_waiting() { later } else { now };
        let kinds = [&desired.pass.discovery, coming, mentioned];
        let key = addon.key.clone();
        if let Some(manifest) = addon.manifest_mut() {
            for error in resolve_one(&key, manifest, kinds) {
                addon.refuse(error);
            }
        }
    }
}

/// Takes the kinds that are served, those that will be, and those that any manifest defines.
pub fn resolve_one(
    addon: &AddonKey,
    manifest: &mut Manifest,
    kinds: [&Discovery; 3],
) -> Vec<Error> {
    for desired in manifest.objects.iter_mut().chain(&mut manifest.hooks) {
        locate(desired, &addon.namespace, kinds);
    }
    // Two objects that looked different may have become one.
    let (mut first, mut errors) = (HashMap::<ObjectId, Object>::new(), Vec::new());
    manifest.objects.retain(|DesiredObject { object, .. }| {
        let Some(twin) = first.insert(object.id.clone(), object.clone()) else {
            return true;
        };
        if twin.json() != object.json() {
            let problem = Problem::DeclaredTwice(manifest.file.clone(), twin.line, object.line);
            errors.push(Error::of_object(addon, &object.id, problem));
        }
        false
    });
    errors
}

fn locate(desired: &mut DesiredObject, namespace: &str, kinds: [&Discovery; 3]) {
    let object = &desired.object;
    let [served, coming, mentioned] =
        kinds.map(|it| it.find(&object.id.group, &object.id.kind, &object.version));
    let any_version = [&served, &coming, &mentioned]
        .into_iter()
        .find_map(|found| found.clone().ok().flatten());
    desired.mapping = match (served, coming) {
        (Ok(Some(it)), _) if it.version == object.version => Mapping::Served(it.clone()),
        (_, Ok(Some(it))) if it.version == object.version => Mapping::Defined(it.clone()),
        (Err(unavailable), _) => Mapping::Unknown(unavailable),
        (Ok(other), _) => Mapping::NotServed(other.map(|it| it.version.clone())),
    };
    if let Some(resource) = any_version {
        place(&mut desired.object, resource.namespaced, namespace);
    }
}

/// What an object of a manifest that is not resolved may turn out to be.
pub fn possible_ids(id: &ObjectId, default: &str) -> [ObjectId; 2] {
    let namespace = if id.namespace.is_empty() {
        default
    } else {
        &id.namespace
    };
    [namespace, ""].map(|namespace| ObjectId::new(&id.group, &id.kind, namespace, &id.name))
}

pub(super) fn place(object: &mut Object, namespaced: bool, default: &str) {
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
    *object = object.with_value(&value);
}
