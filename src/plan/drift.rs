//! Seeing, from metadata alone, that someone has changed what we applied.
//!
//! Whoever changes or removes a field takes it out of our entry in `managedFields`. So drift needs
//! no dry run, no rules for defaults, and no Secret's value.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::controllers::{is_claim, is_placeholder};
use crate::addon::hooks;
use crate::addon::state::InventoryEntry;
use crate::k8s::fields::{Field, members, paths_without_keys, unite};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::{ADDON_MANAGER, ManagedFieldsEntry, Metadata};
use crate::k8s::text::counted;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Drift {
    Deleted,
    /// Deleted, and made again by someone else.
    Replaced {
        managers: BTreeSet<String>,
    },
    Edited {
        /// The server keeps no note of who removed a field, so this can be empty.
        managers: BTreeSet<String>,
        changed: BTreeSet<String>,
        removed: usize,
    },
}

impl Drift {
    /// Something else applied other content as our field manager, which only a comparison shows.
    pub fn overwritten() -> Self {
        Self::Edited {
            managers: [ADDON_MANAGER.to_owned()].into(),
            changed: BTreeSet::new(),
            removed: 0,
        }
    }
}

/// Whether losing this field would mean that someone overruled the manifest.
fn is_tracked(field: &Field) -> bool {
    // An empty value is there for a controller to fill in, except that a label may well be empty.
    let is_label = field.path.contains("abels.");
    let says_something = field
        .value
        .is_some_and(|value| !is_placeholder(value) || (is_label && value == ""));
    field.is_leaf
        && says_something
        && !field.path.starts_with(".status.")
        && !field.path.ends_with(".caBundle")
}

/// An entry's fields, with a Secret's `stringData` where the server puts it. kOps sends that as it
/// stands, where we send `data`.
fn as_stored(entry: &ManagedFieldsEntry) -> Value {
    let mut fields = entry.fields();
    if let Some(keys) = fields.get("f:stringData").cloned() {
        unite(&mut fields, &json!({"f:data": keys}));
    }
    fields
}

fn tracked<'a>(
    entries: impl Iterator<Item = &'a ManagedFieldsEntry>,
    declared: &Value,
) -> Fingerprint {
    let fields: Vec<Field> = entries
        .flat_map(|entry| members(&as_stored(entry), declared))
        .filter(is_tracked)
        .collect();
    Fingerprint::of(fields.iter().map(|field| field.path.as_str()))
}

/// The fields to watch on an object, from the reply to its apply.
pub fn baseline(reply: &Metadata, declared: &Value) -> Fingerprint {
    tracked(reply.our_entry().into_iter(), declared)
}

/// The same, less each field that is ignored or has an ignored part.
pub fn baseline_ignoring(reply: &Metadata, declared: &Value, ignored: &[String]) -> Fingerprint {
    let Some(ours) = reply.our_entry().filter(|_| !ignored.is_empty()) else {
        return baseline(reply, declared);
    };
    let (set, blanked) = (
        ours.fields(),
        crate::addon::overrides::ignore::blanked(declared, ignored),
    );
    let fields = members(&set, declared)
        .into_iter()
        .zip(members(&set, &blanked));
    let kept: Vec<String> = fields
        .filter(|(field, other)| is_tracked(field) && field.value == other.value)
        .map(|(field, _)| field.path)
        .collect();
    Fingerprint::of(kept.iter().map(String::as_str))
}

/// The same for an object that kOps applied. Declared fields that kubectl has taken since count as
/// well, so that an edit from before the switch shows.
pub fn adopted_baseline(live: &Metadata, declared: &Value) -> Fingerprint {
    // With no apply of kOps's on it, it may be kubectl that made the object and not that edited it.
    let by_hand = live.other_entries().filter(|entry| {
        entry.is_edit() || (entry.manager.starts_with("kubectl") && live.our_entry().is_some())
    });
    tracked(live.our_entry().into_iter().chain(by_hand), declared)
}

/// The paths as the inventory keeps them. Those of a decrypted object name no list item by its
/// keys, which could be guessed from their hashes. Like paths are counted instead.
pub fn stored(entry: &InventoryEntry, live: &Metadata, paths: Fingerprint) -> Fingerprint {
    if !entry.is_decrypted() {
        return paths;
    }
    let known = without_keys(live).into_iter();
    let safe = known.filter(|(path, _)| paths.contains(path));
    Fingerprint::of(
        numbered(safe.map(|(_, safe)| safe))
            .iter()
            .map(String::as_str),
    )
}

fn without_keys(live: &Metadata) -> HashMap<String, String> {
    let entries = live.managed_fields.iter();
    entries
        .flat_map(|it| paths_without_keys(&as_stored(it)))
        .collect()
}

/// The second of two like paths is `PATH#2`.
fn numbered(paths: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts = HashMap::<String, usize>::new();
    let number = |path: String| {
        let count = counts.entry(path.clone()).or_default();
        *count += 1;
        if *count == 1 {
            path
        } else {
            format!("{path}#{count}")
        }
    };
    paths.map(number).collect()
}

/// How `live` has drifted from `entry`. `None` for `live` is a confirmed absence.
pub fn detect(entry: &InventoryEntry, live: Option<&Metadata>) -> Option<Drift> {
    if !entry.role.is_owned() || entry.unconfirmed {
        return None;
    }
    let Some(live) = live else {
        return (!entry.expires).then_some(Drift::Deleted);
    };
    // It is the addon's own hook of that name that has changed it.
    if hooks::has_written(live) {
        return None;
    }
    if entry.uid.is_some() && !entry.is(live, true) {
        return Some(Drift::Replaced {
            managers: live
                .other_entries()
                .map(|entry| entry.manager.clone())
                .collect(),
        });
    }
    let safe = entry.is_decrypted().then(|| without_keys(live));
    let as_kept = |path: String| {
        safe.as_ref()
            .and_then(|it| it.get(&path).cloned())
            .unwrap_or(path)
    };
    let paths = |entry: &ManagedFieldsEntry| -> Vec<String> {
        members(&as_stored(entry), &Value::Null)
            .into_iter()
            .map(|field| as_kept(field.path))
            .collect()
    };
    let accounted = live
        .managed_fields
        .iter()
        .filter(|entry| entry.is_ours() || entry.is_autoscaling());
    let mut accounted: Vec<String> = accounted.flat_map(paths).collect();
    accounted
        .extend(is_claim(&entry.object).then(|| ".spec.resources.requests.storage".to_owned()));
    let mut counts = HashMap::<String, usize>::new();
    if entry.is_decrypted() {
        for path in &accounted {
            *counts.entry(path.clone()).or_default() += 1;
        }
        accounted = numbered(accounted.into_iter());
    }
    let lost = entry
        .fields
        .without(&Fingerprint::of(accounted.iter().map(String::as_str)));
    if lost.is_empty() {
        return None;
    }
    let is_lost = |path: &String| match counts.get(path) {
        Some(count) => lost.contains(&format!("{path}#{}", count + 1)),
        None => lost.contains(path),
    };
    let (mut managers, mut changed, mut taken) = (BTreeSet::new(), BTreeSet::new(), 0);
    for entry in live.other_entries() {
        for path in paths(entry).into_iter().filter(is_lost) {
            taken += usize::from(safe.is_some() || !changed.contains(&path));
            managers.insert(entry.manager.clone());
            changed.insert(path);
        }
    }
    let removed = lost.len().saturating_sub(taken);
    Some(Drift::Edited {
        managers,
        changed,
        removed,
    })
}

/// Whether it is a Secret whose edit `detect` would miss. A key under `stringData` and the same key
/// under `data` are two fields to the server, so whoever writes one takes nothing from the other.
pub fn may_hide_an_edit(entry: &InventoryEntry, live: &Metadata) -> bool {
    let is_proven = (entry.last_apply.as_ref()).is_some_and(|last| last.still_holds(live))
        || hooks::has_written(live);
    entry.object.is_secret()
        && entry.role.is_owned()
        && !entry.unconfirmed
        && !is_proven
        && live.our_entry().is_some_and(|it| it.mentions("stringData"))
}

/// Such an edit, without the manifest: a key that someone has written since kOps did, or that
/// `secret` lacks. Only a comparison can tell whether they wrote another value.
pub fn hidden_edit(
    entry: &InventoryEntry,
    live: &Metadata,
    secret: Option<&Value>,
) -> Option<Drift> {
    let ours = live.our_entry().filter(|_| may_hide_an_edit(entry, live))?;
    let (mut managers, mut changed, mut removed) = (BTreeSet::new(), BTreeSet::new(), 0);
    let fields = ours.fields();
    for (name, _) in fields["f:stringData"].as_object()? {
        let key = name.strip_prefix("f:").unwrap_or(name);
        let path = format!(".data.{key}");
        if !entry.fields.contains(&path) {
            continue;
        }
        removed += usize::from(secret.is_some_and(|it| it["data"].get(key).is_none()));
        for writer in live.other_entries().filter(|it| it.time >= ours.time) {
            if writer.fields()["f:data"].get(name).is_some() {
                managers.insert(writer.manager.clone());
                changed.insert(path.clone());
            }
        }
    }
    (removed > 0 || !changed.is_empty()).then_some(Drift::Edited {
        managers,
        changed,
        removed,
    })
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        let some = |names: &BTreeSet<String>| {
            let shown: Vec<&str> = names.iter().take(SHOWN).map(String::as_str).collect();
            match names.len().saturating_sub(SHOWN) {
                0 => shown.join(", "),
                more => format!("{} and {more} more", shown.join(", ")),
            }
        };
        match self {
            Self::Deleted => f.write_str("deleted"),
            _ if *self == Self::overwritten() => {
                write!(
                    f,
                    "it differs from the manifest, as if overwritten by kOps or another program that applies as {ADDON_MANAGER:?}"
                )
            }
            Self::Replaced { managers } if managers.is_empty() => {
                f.write_str("deleted and made again")
            }
            Self::Replaced { managers } => {
                write!(f, "deleted and made again by {}", some(managers))
            }
            Self::Edited {
                managers,
                changed,
                removed,
            } => {
                let changed = (!changed.is_empty())
                    .then(|| format!("{} changed by {}", some(changed), some(managers)));
                let removed =
                    (*removed > 0).then(|| format!("{} removed", counted(*removed, "field")));
                f.write_str(
                    &changed
                        .into_iter()
                        .chain(removed)
                        .collect::<Vec<_>>()
                        .join("; "),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::metadata::fixture;

    fn live(uid: &str, ours: &[&str], other: (&str, &str, &[&str])) -> Metadata {
        let set = |names: &[&str]| {
            names
                .iter()
                .map(|name| (format!("f:{name}"), json!({})))
                .collect::<Value>()
        };
        let mut entries = vec![
            json!({"manager": other.0, "operation": "Update", "subresource": other.1, "fieldsV1": set(other.2)}),
        ];
        if !ours.is_empty() {
            entries.push(json!({"manager": "kops", "operation": "Apply", "fieldsV1": set(ours)}));
        }
        fixture(json!({"uid": uid, "managedFields": entries}))
    }

    #[test]
    fn drift_in_a_decrypted_object_is_seen_without_the_keys_of_its_list_items() {
        let live = |ours: &[&str], theirs: &[&str]| {
            let entry = |manager, operation, names: &[&str]| {
                let item = |name| {
                    (
                        format!("k:{}", json!({"name": name})),
                        json!({"f:value": {}}),
                    )
                };
                json!({"manager": manager, "operation": operation, "fieldsV1": {"f:env": names.iter().map(item).collect::<Value>()}})
            };
            fixture(
                json!({"managedFields": [entry("kops", "Apply", ours), entry("kubectl", "Update", theirs)]}),
            )
        };
        let applied = |names: &[&str]| {
            let env: Value = names
                .iter()
                .map(|it| json!({"name": it, "value": "1"}))
                .collect();
            let mut entry = InventoryEntry {
                decrypted: Some(crate::addon::state::Decrypted::Now),
                ..InventoryEntry::default()
            };
            let reply = live(names, &[]);
            entry.fields = stored(&entry, &reply, baseline(&reply, &json!({"env": env})));
            entry
        };
        let entry = applied(&["a", "b", "c"]);
        assert_eq!(entry, applied(&["x", "y", "z"]));
        for (live, expected) in [
            (live(&["a", "b", "c"], &["d"]), None),
            (
                live(&["b", "c"], &["a"]),
                Some(".env[***].value changed by kubectl"),
            ),
            (
                live(&[], &["a", "b", "c"]),
                Some(".env[***].value changed by kubectl"),
            ),
            (live(&["a"], &[]), Some("2 fields removed")),
        ] {
            let drift = detect(&entry, Some(&live)).map(|it| it.to_string());
            assert_eq!(drift.as_deref(), expected);
        }
    }

    #[test]
    fn only_overruling_the_manifest_is_drift() {
        const ALL: &[&str] = &["image", "replicas", "empty", "caBundle"];
        let declared = json!({"image": "a", "replicas": 1, "empty": {}, "caBundle": "Cg=="});
        let fields = baseline(&live("1", ALL, ("", "", &[])), &declared);
        let entry = InventoryEntry {
            uid: Some("1".to_owned()),
            fields,
            ..InventoryEntry::default()
        };
        for (live, expected) in [
            (live("1", ALL, ("controller", "", &["extra"])), None),
            (
                live(
                    "1",
                    &["image", "replicas"],
                    ("injector", "", &["empty", "caBundle"]),
                ),
                None,
            ),
            (
                live(
                    "1",
                    &["image"],
                    ("kube-controller-manager", "scale", &["replicas"]),
                ),
                None,
            ),
            (live("restored", ALL, ("", "", &[])), None),
            (
                live("1", &["image"], ("kubectl", "scale", &["replicas"])),
                Some(".replicas changed by kubectl"),
            ),
            (
                live("1", &["image"], ("controller", "", &["extra"])),
                Some("1 field removed"),
            ),
            (
                live("2", &[], ("helm", "", ALL)),
                Some("deleted and made again by helm"),
            ),
        ] {
            assert_eq!(
                detect(&entry, Some(&live))
                    .map(|drift| drift.to_string())
                    .as_deref(),
                expected
            );
        }
        assert_eq!(detect(&entry, None), Some(Drift::Deleted));
        assert_eq!(
            detect(
                &InventoryEntry {
                    expires: true,
                    ..entry
                },
                None
            ),
            None
        );
    }
}
