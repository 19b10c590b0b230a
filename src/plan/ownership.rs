//! Which fields of a live object we take over, so that an apply can remove them.

use serde_json::{Map, Value, json};

use super::obstacles::{self, Refused};
use crate::addon::state::InventoryEntry;
use crate::k8s::api_error::ApiError;
use crate::k8s::field_path::FieldPath;
use crate::k8s::fields::{
    Field, is_blank, members, merge, remove_as_applied, shown_path, take, take_holders, topmost,
    unite,
};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::{ADDON_MANAGER, ManagedFieldsEntry, Metadata, is_our_annotation};
use crate::k8s::object::Object;

pub const REPLICAS: &str = ".spec.replicas";

/// Client-side writers of manifests. An apply never removes a field that one of them holds.
const PREDECESSORS: [&str; 3] = ["kubectl-edit", "kubectl-client-side-apply", ADDON_MANAGER];

pub fn is_predecessor(entry: &ManagedFieldsEntry) -> bool {
    entry.operation == "Update"
        && entry.subresource.is_empty()
        && PREDECESSORS.contains(&entry.manager.as_str())
}

/// Whether the name is that of a tool which installs manifests, or of a person's command.
pub fn is_known_installer(entry: &ManagedFieldsEntry) -> bool {
    const INSTALLERS: [&str; 9] = [
        "kubectl",
        "helm",
        "kustomize",
        "argocd",
        "kapp",
        "terraform",
        "pulumi",
        "before-first-apply",
        ADDON_MANAGER,
    ];
    let name = entry.manager.to_ascii_lowercase();
    name != "kops-controller"
        && INSTALLERS
            .iter()
            .any(|installer| name.starts_with(installer))
}

/// An update that leaves a value as it is gains no field. So a manager that shares one with us by
/// an update wrote it before we did, as an installer does.
fn wrote_first(entry: &ManagedFieldsEntry) -> bool {
    let is_controller = || {
        ["controller", "operator", "injector", "scaler"]
            .iter()
            .any(|word| entry.manager.contains(word))
    };
    entry.operation == "Update" && !is_controller()
}

/// The object's `managedFields` with our predecessors' fields made ours; `None` if they hold none.
pub fn takeover(live: &Metadata) -> Option<Vec<ManagedFieldsEntry>> {
    let template = live.our_entry().or_else(|| {
        live.managed_fields
            .iter()
            .find(|entry| is_predecessor(entry))
    })?;
    let mut ours = live.our_entry().map(ManagedFieldsEntry::fields);
    let mut entries = Vec::new();
    let mut took = false;
    for entry in live.managed_fields.iter().filter(|entry| !entry.is_ours()) {
        if !is_predecessor(entry) {
            entries.push(entry.clone());
            continue;
        }
        let mut fields = entry.fields();
        if let Some(kept) = split_off_our_annotations(&mut fields) {
            entries.push(with_fields(entry, &kept));
        }
        if fields.as_object().is_some_and(|fields| !fields.is_empty()) {
            took = true;
            match &mut ours {
                Some(ours) => unite(ours, &fields),
                None => ours = Some(fields),
            }
        }
    }
    entries.push(as_ours(template, &ours?));
    took.then_some(entries)
}

/// The manager that made the object again since our last apply, as a backup tool does. Its name can
/// be anything, so it is known by holding more of that apply's fields than any other.
pub fn remade_by<'a>(
    applied: &InventoryEntry,
    live: &'a Metadata,
) -> Option<&'a ManagedFieldsEntry> {
    applied.uid.as_ref().filter(|uid| **uid != live.uid)?;
    let missing = |entry: &ManagedFieldsEntry| applied.fields.without(&paths(&entry.fields()));
    let maker = live
        .other_entries()
        .filter(|entry| entry.subresource.is_empty())
        .min_by_key(|entry| (missing(entry).len(), entry.time.clone()))?;
    // A backup that has put our entry back has put those of controllers back too.
    let (missing, ours) = (missing(maker), paths(&our_fields(live)));
    (missing != applied.fields && missing.without(&ours) == missing).then_some(maker)
}

/// What has to change in an object's `managedFields` before an apply, so that the apply removes
/// just the fields that have left the manifest, and what cannot stay beside it.
#[derive(Clone)]
pub struct Handover {
    declared: Object,
    /// The fields that our last apply had. Others may have taken some of them since.
    previous: Fingerprint,
    /// The name and operation of the manager that has them because it made the object again.
    maker: Option<(String, String)>,
    /// An autoscaler takes over `replicas`, which would otherwise go back to 1.
    leaves_replicas: bool,
    /// The parts that go whoever has fields in them, and even if nobody has.
    removed: Vec<FieldPath>,
    /// What the plan says of those parts.
    pub notes: Vec<String>,
}

impl Handover {
    pub fn new(
        declared: &Object,
        live: &Metadata,
        applied: Option<&InventoryEntry>,
        leaves_replicas: bool,
    ) -> Self {
        let maker = applied.and_then(|applied| remade_by(applied, live));
        let handover = Self {
            declared: declared.clone(),
            previous: applied.map(|it| it.fields.clone()).unwrap_or_default(),
            maker: maker.map(|it| (it.manager.clone(), it.operation.clone())),
            leaves_replicas,
            removed: Vec::new(),
            notes: Vec::new(),
        };
        if handover.is_idle(live) {
            return handover;
        }
        // The server removes a list's item with all that is in it, unless another manager holds the item itself.
        let (value, live) = (declared.value(), handover.reclaimed(live));
        let theirs: Vec<Value> = live.other_entries().map(|it| it.fields()).collect();
        let held: Vec<Fingerprint> = theirs.iter().map(paths).collect();
        let mut items = FieldPath::items(&our_fields(&live));
        items.retain(|item| {
            theirs.iter().any(|set| item.is_in(set))
                && item.find(&value).is_none()
                && held.iter().all(|it| !it.contains(&item.to_string()))
        });
        handover.removing(items, &live)
    }

    /// Whether we are the only manager, and neither keep nor remove more than an apply does.
    fn is_idle(&self, live: &Metadata) -> bool {
        !self.leaves_replicas && self.removed.is_empty() && live.other_entries().next().is_none()
    }

    /// The same, and these parts go too.
    pub fn removing(mut self, parts: Vec<FieldPath>, live: &Metadata) -> Self {
        for part in parts {
            if part.steps().any(|step| self.removed.contains(&step)) {
                continue;
            }
            let was_ours = part.is_in(&our_fields(&self.reclaimed(live)));
            for entry in live.other_entries().filter(|it| part.is_in(&it.fields())) {
                let manager = &entry.manager;
                let part = shown_path(&part.to_string(), live, self.declared.is_decrypted);
                self.notes.push(match was_ours {
                    true => format!("{part} has left the manifest, and what the field manager {manager:?} has set in it goes too"),
                    false => format!("{part}, which the field manager {manager:?} has set, cannot stay beside what the manifest has, and goes"),
                });
            }
            self.removed.push(part);
        }
        self
    }

    /// Whether it takes the live object to tell if `rekeyed_items` has any.
    pub fn may_have_rekeyed_items(&self, live: &Metadata) -> bool {
        !self.is_idle(live) && !obstacles::foreign_items(live, &self.declared.value()).is_empty()
    }

    /// The items of `live` that an apply of `sent` would add a second time, under their own keys.
    pub fn rekeyed_items(&self, live: &Value, sent: &Value) -> Vec<FieldPath> {
        let metadata = Metadata::of(live);
        let mut items = obstacles::foreign_items(&metadata, sent);
        items.retain(|item| {
            self.may_remove(item, &metadata)
                && obstacles::is_rekeyed(item, live, sent, &self.previous)
        });
        items
    }

    /// The parts of `result`, what an apply of `sent` makes of `live`, that `error` may be about.
    pub fn suspects(
        &self,
        live: &Value,
        sent: &Value,
        result: &Value,
        error: &ApiError,
    ) -> Vec<FieldPath> {
        let metadata = self.reclaimed(&Metadata::of(live));
        let refused = Refused {
            live,
            declared: sent,
            result,
            ours: &our_fields(&metadata),
            all: &all_fields(&metadata),
        };
        let causes = error.causes().iter();
        let mut suspects: Vec<FieldPath> = causes.flat_map(|it| refused.suspects(it)).collect();
        // What is declared and not sent has been left to a controller.
        let declared = self.declared.value();
        suspects.retain(|part| part.find(&declared).is_none() && self.may_remove(part, &metadata));
        suspects
    }

    /// An object that we have never applied is still another tool's, and loses nothing that it set.
    fn may_remove(&self, part: &FieldPath, live: &Metadata) -> bool {
        let was_applied = !self.previous.is_empty() || live.our_entry().is_some();
        was_applied || live.other_entries().all(|it| !part.is_in(&it.fields()))
    }

    /// The object as if we had made it again ourselves: the fields of our last apply are ours alone.
    fn reclaimed(&self, live: &Metadata) -> Metadata {
        let mut live = live.clone();
        let is_maker = |it: &ManagedFieldsEntry| {
            it.subresource.is_empty()
                && self.maker == Some((it.manager.clone(), it.operation.clone()))
        };
        let Some(at) = live.managed_fields.iter().position(is_maker) else {
            return live;
        };
        let (maker, mut ours) = (live.managed_fields.remove(at), our_fields(&live));
        let mut fields = maker.fields();
        let mut taken = take(&mut fields, &Value::Null, |field| {
            field.is_leaf && self.previous.contains(&field.path)
        });
        take_holders(&mut fields, &mut taken);
        add(&mut ours, &taken);
        let ours = as_ours(live.our_entry().unwrap_or(&maker), &ours);
        live.managed_fields.retain(|entry| !entry.is_ours());
        live.managed_fields.push(ours);
        if !is_blank(&fields) {
            live.managed_fields.push(with_fields(&maker, &fields));
        }
        live
    }

    /// Whether a field, looked up in the new manifest, was in an earlier one; and if so, whether it
    /// goes although `entry` holds it.
    fn dropped(&self, live: &Metadata) -> impl Fn(&ManagedFieldsEntry, &Field) -> Option<bool> {
        let ours = paths(&our_fields(live));
        move |entry, field| {
            // An item cannot stay without its key.
            let is_gone = field.value.is_none() && (field.is_leaf || field.path.ends_with(']'));
            let is_shared = ours.contains(&field.path);
            (is_gone && (is_shared || self.previous.contains(&field.path))).then(|| {
                entry.subresource.is_empty()
                    && (is_known_installer(entry) || (is_shared && wrote_first(entry)))
            })
        }
    }

    /// The object's new `managedFields`, unless they can stay as they are.
    pub fn entries(&self, live: &Metadata) -> Option<Vec<ManagedFieldsEntry>> {
        if self.is_idle(live) {
            return None;
        }
        let live = &self.reclaimed(live);
        let (declared, dropped) = (self.declared.value(), self.dropped(live));
        let removed: Vec<String> = self.removed.iter().map(FieldPath::to_string).collect();
        let taken_over = takeover(live);
        let mut has_changed = taken_over.is_some() || self.maker.is_some() || !removed.is_empty();
        let (mine, others): (Vec<_>, Vec<_>) = taken_over
            .unwrap_or_else(|| live.managed_fields.clone())
            .into_iter()
            .partition(ManagedFieldsEntry::is_ours);
        let mut ours = mine
            .first()
            .map(ManagedFieldsEntry::fields)
            .unwrap_or_default();
        let mut entries = Vec::new();
        for entry in &others {
            let mut fields = entry.fields();
            let taken = take(&mut fields, &declared, |field| {
                removed.contains(&field.path) || dropped(entry, field) == Some(true)
            });
            has_changed |= !is_blank(&taken);
            add(&mut ours, &taken);
            if !is_blank(&fields) {
                entries.push(with_fields(entry, &fields));
            }
        }
        for part in &self.removed {
            add(&mut ours, &part.as_set());
        }
        has_changed |= !is_blank(&take(&mut ours, &declared, |field| {
            self.leaves_replicas && field.path == REPLICAS
        }));
        entries.push(as_ours(mine.first().or(others.first())?, &ours));
        has_changed.then_some(entries)
    }

    /// The fields that have left the manifest and stay, each with the controller that holds it.
    pub fn kept_by_controllers(&self, live: &Metadata) -> Vec<(String, String)> {
        if self.is_idle(live) {
            return Vec::new();
        }
        let live = &self.reclaimed(live);
        let (declared, dropped) = (self.declared.value(), self.dropped(live));
        let stays = |path: &String| {
            !path.ends_with(".caBundle")
                && !self
                    .removed
                    .iter()
                    .any(|part| path.starts_with(&part.to_string()))
        };
        let controllers = live.other_entries().filter(|entry| !entry.is_autoscaling());
        controllers
            .flat_map(|entry| {
                topmost(&entry.fields(), &declared, |field| {
                    dropped(entry, field) == Some(false)
                })
                .into_iter()
                .filter(stays)
                .map(|path| shown_path(&path, live, self.declared.is_decrypted))
                .map(|path| (path, entry.manager.clone()))
            })
            .collect()
    }

    /// Removes from an object what an apply of `sent` removes once the handover is done.
    pub fn remove_dropped(&self, object: &mut Value, sent: &Value) {
        let mut live = Metadata::of(object);
        if let Some(entries) = self.entries(&live) {
            live.managed_fields = entries;
        }
        let mut ours = our_fields(&live);
        let dropped = take(&mut ours, sent, |field| field.value.is_none());
        let others = live.managed_fields.iter().filter(|it| !it.is_ours());
        let kept: Vec<Value> = others.map(|it| it.fields()).chain([ours]).collect();
        remove_as_applied(object, &dropped, &kept.iter().collect::<Vec<_>>());
    }

    /// What an apply of `sent` makes of `live`, for when the server refuses to merge the two.
    pub fn estimate(&self, live: &Value, sent: &Value) -> Value {
        let metadata = Metadata::of(live);
        // A struct that we applied empty looks like an atomic map, but its defaults stay.
        let (ours, mut set) = (paths(&our_fields(&metadata)), all_fields(&metadata));
        take(&mut set, live, |field| {
            field.is_leaf
                && field.value.is_some_and(Value::is_object)
                && ours.contains(&field.path)
                && !self.previous.contains(&field.path)
        });
        let mut result = live.clone();
        self.remove_dropped(&mut result, sent);
        merge(&mut result, sent, &set);
        result
    }
}

/// The object's `managedFields` with every entry at `api_version`; `None` if they all are. An entry
/// keeps the version that wrote it, and later applies fail if that lacks a field or has gone.
pub fn at_version(live: &Metadata, api_version: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries: Vec<ManagedFieldsEntry> = Vec::new();
    for entry in &live.managed_fields {
        // A manager has an entry for each version at which it has made an update.
        let is_same = |it: &&mut ManagedFieldsEntry| {
            (&it.manager, &it.operation, &it.subresource)
                == (&entry.manager, &entry.operation, &entry.subresource)
        };
        match entries.iter_mut().find(is_same) {
            Some(same) => {
                let mut fields = same.fields();
                unite(&mut fields, &entry.fields());
                *same = with_fields(same, &fields);
            }
            None => entries.push(ManagedFieldsEntry {
                api_version: api_version.to_owned(),
                ..entry.clone()
            }),
        }
    }
    live.managed_fields
        .iter()
        .any(|entry| entry.api_version != api_version)
        .then_some(entries)
}

fn our_fields(live: &Metadata) -> Value {
    live.our_entry()
        .map(ManagedFieldsEntry::fields)
        .unwrap_or_default()
}

fn all_fields(live: &Metadata) -> Value {
    let mut all = Value::Null;
    for entry in &live.managed_fields {
        add(&mut all, &entry.fields());
    }
    all
}

fn paths(set: &Value) -> Fingerprint {
    let fields = members(set, &Value::Null);
    Fingerprint::of(fields.iter().map(|field| field.path.as_str()))
}

/// A union of whole sets, of which either may be empty.
fn add(set: &mut Value, other: &Value) {
    if is_blank(set) {
        *set = other.clone();
    } else if !is_blank(other) {
        unite(set, other);
    }
}

fn as_ours(template: &ManagedFieldsEntry, fields: &Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        manager: ADDON_MANAGER.to_owned(),
        operation: "Apply".to_owned(),
        subresource: String::new(),
        ..with_fields(template, fields)
    }
}

fn with_fields(entry: &ManagedFieldsEntry, fields: &Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        fields_v1: serde_json::value::to_raw_value(fields).ok(),
        ..entry.clone()
    }
}

/// Takes records, pauses and `keep` out of a set. No manifest has them, so were they ours, the next
/// apply would delete them.
fn split_off_our_annotations(fields: &mut Value) -> Option<Value> {
    let metadata = fields.get_mut("f:metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("f:annotations")?.as_object_mut()?;
    let is_ours = |element: &str| is_our_annotation(element.trim_start_matches("f:"));
    let kept: Map<String, Value> = annotations
        .clone()
        .into_iter()
        .filter(|(element, _)| is_ours(element))
        .collect();
    if kept.is_empty() {
        return None;
    }
    annotations.retain(|element, _| element != "." && !is_ours(element));
    if annotations.is_empty() {
        metadata.remove("f:annotations");
    }
    if metadata.is_empty() {
        fields.as_object_mut()?.remove("f:metadata");
    }
    Some(json!({"f:metadata": {"f:annotations": kept}}))
}

/// The fields that others hold and `declared` does not have, each with its manager.
pub fn leftovers(live: &Metadata, declared: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for entry in live.other_entries().filter(|entry| !is_predecessor(entry)) {
        let fields = members(&entry.fields(), declared);
        let undeclared = fields
            .into_iter()
            .filter(|field| field.is_leaf && field.value.is_none());
        found.extend(undeclared.map(|field| (field.path, entry.manager.clone())));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::metadata::fixture;

    fn live(entries: &[(&str, &str, Value)]) -> Metadata {
        let entry = |(manager, operation, fields): &(&str, &str, Value)| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        fixture(json!({"managedFields": entries.iter().map(entry).collect::<Vec<_>>()}))
    }

    fn summary(entries: &[ManagedFieldsEntry]) -> Vec<(&str, &str, Value)> {
        entries
            .iter()
            .map(|entry| (&*entry.manager, &*entry.operation, entry.fields()))
            .collect()
    }

    #[test]
    fn predecessors_are_taken_over_and_controllers_are_not() {
        let before = live(&[
            ("kubectl-edit", "Update", json!({"f:a": {}})),
            ("controller", "Update", json!({"f:b": {}})),
            ("kops", "Update", json!({"f:c": {}})),
            ("kops", "Apply", json!({"f:d": {}})),
        ]);
        let expected = [
            ("controller", "Update", json!({"f:b": {}})),
            ("kops", "Apply", json!({"f:a": {}, "f:c": {}, "f:d": {}})),
        ];
        assert_eq!(summary(&takeover(&before).unwrap()), expected);
        assert!(takeover(&live(&expected)).is_none());
    }

    #[test]
    fn records_are_never_taken_over() {
        let kept = json!({"f:metadata": {"f:annotations": {"f:addons.k8s.io/a": {}}}});
        let mixed =
            json!({"f:metadata": {"f:annotations": {".": {}, "f:addons.k8s.io/a": {}, "f:b": {}}}});
        let expected = [
            ("kops", "Update", kept),
            (
                "kops",
                "Apply",
                json!({"f:metadata": {"f:annotations": {"f:b": {}}}}),
            ),
        ];
        assert_eq!(
            summary(&takeover(&live(&[("kops", "Update", mixed)])).unwrap()),
            expected
        );
        assert!(takeover(&live(&expected)).is_none());
    }

    #[test]
    fn a_dropped_field_is_taken_from_installers_and_not_from_controllers() {
        let declared = Object::new(&json!({"kept": 1}), 1);
        let both = json!({"f:kept": {}, "f:dropped": {}});
        for (manager, operation, is_taken) in [
            ("helm", "Update", true),
            ("kubectl", "Apply", true),
            ("HashiCorp", "Update", true),
            ("helm-controller", "Apply", true),
            ("some-operator", "Update", false),
            ("tuner", "Apply", false),
        ] {
            let before = live(&[
                (
                    manager,
                    operation,
                    json!({"f:kept": {}, "f:dropped": {}, "f:theirs": {}}),
                ),
                ("kops", "Apply", both.clone()),
            ]);
            let handover = Handover::new(&declared, &before, None, false);
            let expected = [
                (manager, operation, json!({"f:kept": {}, "f:theirs": {}})),
                ("kops", "Apply", both.clone()),
            ];
            assert_eq!(
                handover.entries(&before).as_deref().map(summary),
                is_taken.then(|| expected.to_vec())
            );
            assert_eq!(
                handover.kept_by_controllers(&before).is_empty(),
                is_taken,
                "{manager}"
            );
        }
    }
}
