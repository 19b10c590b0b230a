//! What a live object has that cannot stay beside its manifest, although an apply would leave it.

use kube::core::response::StatusCause;
use serde_json::Value;

use crate::k8s::api_error::{is_about_a_combination, is_immutable};
use crate::k8s::field_path::FieldPath;
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::Metadata;

/// The items that others hold in lists that the manifest has, and that may be ours under a new key.
/// Only a container is still the same under another name.
pub fn foreign_items(live: &Metadata, declared: &Value) -> Vec<FieldPath> {
    let items = live
        .other_entries()
        .flat_map(|entry| FieldPath::items(&entry.fields()));
    items
        .filter(|item| {
            let list = item.parent();
            item.find(declared).is_none()
                && list.find(declared).is_some()
                && (!item.keys().contains_key("name") || list.to_string().ends_with("ontainers"))
        })
        .collect()
}

/// Whether `item` is one of the manifest's whose key someone changed, so that an apply would add
/// it a second time. `previous` are the fields of our last apply.
pub fn is_rekeyed(
    item: &FieldPath,
    live: &Value,
    declared: &Value,
    previous: &Fingerprint,
) -> bool {
    let (list, keys) = (item.parent(), item.keys());
    let (Some(theirs), Some(Value::Array(ours))) = (item.find(live), list.find(declared)) else {
        return false;
    };
    let is_port = list.to_string().ends_with(".ports");
    let is_service_port = is_port && declared["kind"] == "Service";
    ours.iter().any(|ours| {
        let place = item.with_keys_of(ours);
        let was_applied = |key| previous.contains(&format!("{place}.{key}"));
        let is_lost = place.find(live).is_none() && keys.keys().any(was_applied);
        let same = |field: &str| ours[field] == theirs[field];
        match (ours["name"].is_string(), theirs["name"].is_string()) {
            _ if keys.contains_key("name") => is_lost && same("image"),
            // A Service's port can do without a name only while it is alone.
            (_, false) if is_service_port => true,
            (false, true) => is_service_port && is_lost,
            // No two ports can have one name, while a volume can be mounted twice.
            (true, _) => same("name") && (is_port || (is_lost && same("subPath"))),
            (false, false) => {
                let mut fields = ours.as_object().into_iter().flatten();
                is_lost && fields.all(|(field, _)| keys.contains_key(field) || same(field))
            }
        }
    })
}

/// An apply that the server finds invalid.
pub struct Refused<'a> {
    pub live: &'a Value,
    pub declared: &'a Value,
    /// The object as the apply would leave it.
    pub result: &'a Value,
    /// Our fields, and those of all managers.
    pub ours: &'a Value,
    pub all: &'a Value,
}

impl Refused<'_> {
    /// The undeclared parts that may be behind `cause`. Only a dry run without them can tell.
    pub fn suspects(&self, cause: &StatusCause) -> Vec<FieldPath> {
        if is_immutable(cause) {
            return Vec::new();
        }
        let blamed = FieldPath::of_cause(&cause.field, self.result, self.all);
        let undeclared: Vec<FieldPath> = blamed
            .steps()
            .filter(|step| step.find(self.declared).is_none())
            .collect();
        // Items that others have added to a list are not part of what we dropped from it.
        let was_ours = |part: &&FieldPath| {
            part.is_in(self.ours) && !part.find(self.result).is_some_and(Value::is_array)
        };
        if let Some(part) = undeclared.iter().find(was_ours) {
            return vec![part.clone()];
        }
        let is_combination = is_about_a_combination(cause);
        let mut suspects = match undeclared.first() {
            Some(_) if undeclared.iter().any(FieldPath::is_item) => Vec::new(),
            Some(part) => vec![part.clone()],
            // Of two fields that exclude each other, the server may blame ours.
            None if is_combination => [blamed.parent(), blamed]
                .iter()
                .flat_map(|holder| holder.children(self.result))
                .collect(),
            None => blamed.children(self.result),
        };
        suspects.retain(|part| {
            part.find(self.declared).is_none()
                && !["", ".metadata"].contains(&part.parent().to_string().as_str())
                && (is_combination || self.changes_variant(&part.parent()))
        });
        suspects
    }

    /// Whether the manifest gives `holder` a new field, or new text such as another `type`.
    fn changes_variant(&self, holder: &FieldPath) -> bool {
        holder.children(self.declared).iter().any(|field| {
            let (before, after) = (field.find(self.live), field.find(self.declared));
            before.is_none_or(Value::is_string) && before != after
        })
    }
}
