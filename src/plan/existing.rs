//! Objects that were there before an addon first applied them. They are disowned, not deleted.
//!
//! An annotation says so on the object, and so outlasts the addon's state. It belongs to our own
//! field manager, so no apply removes it.

use serde_json::{Value, json};

use super::prune::KEEP_ANNOTATION;
use crate::k8s::fields::{self, Field, members};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::{ADDON_MANAGER, ManagedFieldsEntry, Metadata, OWN_MANAGER};

/// Holds the fingerprint of the declared fields that the object had before we applied them.
const FOUND_ANNOTATION: &str = "channels.addons.k8s.io/found";
/// Some found objects have this as the value of the keep annotation. It asks for nothing more.
pub const KEEP_VALUE: &str = "found";

pub fn is_marked(live: &Metadata) -> bool {
    live.annotations.contains_key(FOUND_ANNOTATION)
}

/// Whether kOps wrote the object, or we made it as the Namespace of an entry.
pub fn is_from_a_channel(live: &Metadata) -> bool {
    live.managed_fields.iter().any(|entry| {
        entry.manager == ADDON_MANAGER
            || (entry.manager == OWN_MANAGER
                && entry.fields()["f:metadata"]["f:labels"].is_object())
    })
}

fn existing(live: &Metadata) -> Fingerprint {
    let text = live.annotations.get(FOUND_ANNOTATION).cloned();
    text.and_then(|text| text.try_into().ok())
        .unwrap_or_default()
}

fn present<'a>(
    entries: impl Iterator<Item = &'a ManagedFieldsEntry>,
    object: &Value,
) -> Fingerprint {
    let fields = entries.flat_map(|entry| members(&entry.fields(), object));
    let fields: Vec<Field> = fields
        .filter(|field| field.is_leaf && field.value.is_some())
        .collect();
    Fingerprint::of(fields.iter().map(|field| field.path.as_str()))
}

/// The annotations that the object needs before `declared` is applied, unless it has them.
pub fn marks_before(live: &Metadata, declared: &Value) -> Option<Value> {
    marks(live, &present(live.other_entries(), declared))
}

/// The same afterwards. Only the reply shows that we have taken fields which had no manager.
pub fn marks_after(before: &Value, reply: &Metadata) -> Option<Value> {
    let ours = |live: &Metadata| present(live.our_entry().into_iter(), before);
    marks(reply, &ours(reply).without(&ours(&Metadata::of(before))))
}

fn marks(live: &Metadata, more: &Fingerprint) -> Option<Value> {
    let all = existing(live).with(more);
    (!is_marked(live) || all != existing(live))
        .then(|| json!({FOUND_ANNOTATION: String::from(all)}))
}

/// A patch that removes the annotations.
pub fn no_marks(live: &Metadata) -> Value {
    let mut patch = json!({FOUND_ANNOTATION: null});
    if live
        .annotations
        .get(KEEP_ANNOTATION)
        .is_some_and(|value| value == KEEP_VALUE)
    {
        patch[KEEP_ANNOTATION] = Value::Null;
    }
    patch
}

/// The object without the fields that we added, and with no trace of us. A field that we changed
/// keeps the value that it has now.
pub fn disowned(mut object: Value) -> Value {
    let live = Metadata::of(&object);
    let (existing, mut added) = (
        existing(&live),
        live.our_entry().map(|it| it.fields()).unwrap_or_default(),
    );
    let others: Vec<_> = live
        .managed_fields
        .iter()
        .filter(|it| !it.is_ours())
        .collect();
    let mut kept: Vec<Value> = others.iter().map(|entry| entry.fields()).collect();
    kept.push(fields::take(&mut added, &Value::Null, |field| {
        existing.contains(&field.path)
    }));
    fields::remove(&mut object, &added, &kept.iter().collect::<Vec<_>>());
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            let marks = no_marks(&live);
            annotations.retain(|key, _| marks.get(key).is_none());
        }
        // An empty list would leave the entries as they are.
        metadata.insert(
            "managedFields".to_owned(),
            if others.is_empty() {
                json!([{}])
            } else {
                json!(others)
            },
        );
    }
    object
}
