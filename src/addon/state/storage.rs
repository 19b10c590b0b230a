//! An addon's state as ConfigMaps: a head, and parts for an inventory too large for it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::earlier::Fields;
use super::{InventoryEntry, ObjectSet, State};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::record::{AddonKey, Revision, Seen};
use crate::addon::track::Track;
use crate::k8s::metadata::{Metadata, or_default};
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::sha256_hex;

/// All state is here, wherever the record is. It is then there before an addon's own Namespace and
/// after it, and a tenant cannot forge it.
pub const STATE_NAMESPACE: &str = "kube-system";
pub const STATE_LABEL: &str = "channels.addons.k8s.io/state";
const ADDON_ANNOTATION: &str = "channels.addons.k8s.io/addon";
const FORMAT: u64 = 1;
const HEAD_KEY: &str = "state.json";
const LIFECYCLE_KEY: &str = "lifecycle.json";
pub const PAUSED_KEY: &str = "paused";
pub const DUE_KEY: &str = "due.json";
pub const READY_KEY: &str = "ready.json";
const PART_KEY: &str = "inventory.json";
/// A ConfigMap holds 1 MiB, and the head needs room for the rest of the state.
const PART_BYTES: usize = 512 * 1024;

#[derive(Debug, Deserialize)]
pub struct ConfigMap {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    pub data: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub enum Stored {
    #[default]
    Missing,
    Readable(Rc<State>),
    Corrupt(Corruption),
    /// Written by a later version, in this format.
    Newer(u64),
}

/// What is wrong with an addon's record or state.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Corruption {
    #[error("its record cannot be read")]
    Record,
    #[error("{0} has no valid format")]
    Format(ObjectId),
    #[error("{0} is about another addon")]
    OtherAddon(ObjectId),
    #[error("{0} lists an object with no name")]
    Unnamed(ObjectId),
    #[error("{0} has no {1}")]
    MissingKey(ObjectId, &'static str),
    #[error("{1} in {0} cannot be read: {2}")]
    Json(ObjectId, &'static str, String),
}

/// The addon's ConfigMap as it was read. A write is conditional on its still being so.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// Its UID and resource version, if it exists.
    pub version: Option<(String, String)>,
    /// A digest of the state and the lifecycle, which a pause or a note leaves as it is. It is
    /// empty while there is no state.
    pub content: String,
    /// False while the lifecycle is stored in pieces.
    pub has_lifecycle: bool,
    pub paused: Option<bool>,
    pub has_note: bool,
    /// When it was last written, by the API server's clock.
    pub written: Option<jiff::Timestamp>,
    /// The names of the state's parts, with any that an interrupted write left behind.
    pub parts: Vec<String>,
}

#[derive(Serialize)]
struct StateJson<'a> {
    format: u64,
    /// What the record is to name. A runner that knows no `lifecycle.json` changes this, or adds an
    /// attempt, when it applies a revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    completed: Option<&'a Revision>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    parts: &'a [String],
    #[serde(flatten)]
    state: &'a State,
}

#[derive(Serialize, Deserialize)]
struct LifecycleJson {
    format: u64,
    lifecycle: Lifecycle,
    seen: Seen,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hooks: BTreeSet<ObjectId>,
    #[serde(default, skip_serializing_if = "ObjectSet::is_empty")]
    rejected: ObjectSet,
    #[serde(default)]
    track: Track,
}

pub type Data = BTreeMap<String, String>;

/// The head's name: readable, valid whatever the addon is called, and the addon's alone.
pub fn head_name(addon: &AddonKey) -> String {
    let readable: String = (addon.name.chars().take(63))
        .map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '-'
            }
        })
        .collect();
    format!(
        "channels-{readable}-{}",
        &sha256_hex(qualified(addon).as_bytes())[..10]
    )
}

pub fn config_map_id(name: &str) -> ObjectId {
    ObjectId::new("", "ConfigMap", STATE_NAMESPACE, name)
}

fn qualified(addon: &AddonKey) -> String {
    format!("{}/{}", addon.namespace, addon.name)
}

/// The addon whose head or part this is.
pub fn addon_of(map: &ConfigMap) -> Option<AddonKey> {
    let (namespace, name) = map
        .metadata
        .annotations
        .get(ADDON_ANNOTATION)?
        .split_once('/')?;
    let addon = AddonKey::new(namespace, name);
    map.metadata
        .name
        .starts_with(&head_name(&addon))
        .then_some(addon)
}

pub fn config_map(addon: &AddonKey, name: &str, data: &Data) -> Object {
    let metadata = json!({"name": name, "namespace": STATE_NAMESPACE,
        "labels": {STATE_LABEL: "true"}, "annotations": {ADDON_ANNOTATION: qualified(addon)}});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    Object::new(&map, 0)
}

fn completed(lifecycle: &Lifecycle) -> Option<&Revision> {
    let is_adopted = !matches!(lifecycle, Lifecycle::Recorded { .. });
    lifecycle.recorded().filter(|_| is_adopted)
}

fn state_json(state: &State, parts: &[String]) -> String {
    let json = StateJson {
        format: FORMAT,
        completed: completed(&state.lifecycle),
        parts,
        state,
    };
    serde_json::to_string(&json).unwrap_or_default()
}

/// The data of a head that is only there for a pause or a note.
pub fn without_state(addon: &AddonKey) -> Data {
    let state = State {
        addon: addon.clone(),
        ..State::default()
    };
    [(HEAD_KEY.to_owned(), state_json(&state, &[]))].into()
}

/// The parts, and the head's data. A part is named after its content, so writing the head is what
/// switches from the old state to the new, in one step.
pub fn encode(state: &State) -> (Vec<Object>, Data) {
    let lifecycle = LifecycleJson {
        format: FORMAT,
        lifecycle: state.lifecycle.clone(),
        seen: state.seen.clone(),
        hooks: state.hooks.clone(),
        rejected: state.rejected.clone(),
        track: state.track.clone(),
    };
    let lifecycle = serde_json::to_string(&lifecycle).unwrap_or_default();
    let (mut whole, mut parts) = (state_json(state, &[]), Vec::new());
    if whole.len() + lifecycle.len() > PART_BYTES {
        for content in split(&state.inventory) {
            let digest = sha256_hex(content.as_bytes());
            let name = format!("{}-{}", head_name(&state.addon), &digest[..16]);
            parts.push(config_map(
                &state.addon,
                &name,
                &[(PART_KEY.to_owned(), content)].into(),
            ));
        }
        let names: Vec<String> = parts.iter().map(|part| part.id.name.clone()).collect();
        let rest = State {
            inventory: Vec::new(),
            ..state.clone()
        };
        whole = state_json(&rest, &names);
    }
    let data = [(HEAD_KEY, whole), (LIFECYCLE_KEY, lifecycle)];
    (parts, data.map(|(key, text)| (key.to_owned(), text)).into())
}

/// What `Head::content` is for this data.
pub fn digest(addon: &AddonKey, data: &Data) -> String {
    let texts = [HEAD_KEY, LIFECYCLE_KEY].map(|key| data.get(key).map(String::as_str));
    if texts == [without_state(addon).get(HEAD_KEY).map(String::as_str), None] {
        return String::new();
    }
    texts
        .map(|text| sha256_hex(text.unwrap_or_default().as_bytes()))
        .concat()
}

impl Head {
    pub fn of(addon: &AddonKey, map: &ConfigMap) -> Self {
        Self {
            version: Some((
                map.metadata.uid.clone(),
                map.metadata.resource_version.clone(),
            )),
            // Without the label it is never listed, and so is no state.
            content: match map.metadata.labels.contains_key(STATE_LABEL) {
                true => digest(addon, &map.data),
                false => String::new(),
            },
            paused: map.data.get(PAUSED_KEY).map(|value| value != "false"),
            has_note: map.data.contains_key(DUE_KEY),
            written: (map.metadata.managed_fields.iter())
                .filter_map(|it| it.time.as_ref()?.parse().ok())
                .max(),
            ..Self::default()
        }
    }
}

fn split(inventory: &[InventoryEntry]) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    for item in inventory
        .iter()
        .filter_map(|item| serde_json::to_string(item).ok())
    {
        match parts.last_mut() {
            Some(part) if part.len() + item.len() < PART_BYTES => part.extend([",", &item]),
            _ => parts.push(item),
        }
    }
    parts.iter().map(|items| format!("[{items}]")).collect()
}

/// Reads an addon's state out of all the state ConfigMaps, by name. `from_pieces` gives the
/// lifecycle of one that has none of its own.
pub fn decode(
    addon: &AddonKey,
    maps: &BTreeMap<String, ConfigMap>,
    from_pieces: impl Fn(&Fields) -> (Lifecycle, Seen),
) -> (Stored, Head) {
    let name = head_name(addon);
    let mut head = maps
        .get(&name)
        .map(|map| Head::of(addon, map))
        .unwrap_or_default();
    let parts = maps.range(format!("{name}-")..format!("{name}."));
    let parts = parts.filter(|(_, map)| addon_of(map).as_ref() == Some(addon));
    head.parts = parts.map(|(name, _)| name.clone()).collect();
    if head.content.is_empty() {
        let (lifecycle, seen) = from_pieces(&Fields::default());
        // A removal can have deleted the state, and not the record.
        if lifecycle == Lifecycle::Absent && seen.record.is_none() {
            return (Stored::Missing, head);
        }
        let state = State {
            addon: addon.clone(),
            lifecycle,
            seen,
            ..State::default()
        };
        return (Stored::Readable(Rc::new(state)), head);
    }
    let mut read = || {
        let has_lifecycle = maps[&name].data.contains_key(LIFECYCLE_KEY);
        for key in [HEAD_KEY]
            .into_iter()
            .chain(has_lifecycle.then_some(LIFECYCLE_KEY))
        {
            match content::<Format>(maps, &name, key)?.format {
                FORMAT => {}
                0 => return Err(Corruption::Format(config_map_id(&name))),
                newer => return Ok(Stored::Newer(newer)),
            }
        }
        let mut state = decode_state_json(addon, &name, maps)?;
        let fields: Fields = content(maps, &name, HEAD_KEY)?;
        let own = has_lifecycle.then(|| content::<LifecycleJson>(maps, &name, LIFECYCLE_KEY));
        let is_last = |own: &LifecycleJson| {
            fields.attempt.is_none() && fields.completed.as_ref() == completed(&own.lifecycle)
        };
        if let Some(own) = own.transpose()?.filter(is_last) {
            head.has_lifecycle = true;
            state.lifecycle = own.lifecycle;
            state.seen = own.seen;
            state.hooks = own.hooks;
            state.rejected = own.rejected;
            state.track = own.track;
        } else {
            (state.lifecycle, state.seen) = from_pieces(&fields);
            // These were the rejected revision's.
            if fields.from_history
                && state
                    .lifecycle
                    .target()
                    .is_some_and(|it| it.revision.overrides.is_empty())
            {
                state.settings.overrides.clear();
            }
        }
        Ok(Stored::Readable(Rc::new(state)))
    };
    (read().unwrap_or_else(Stored::Corrupt), head)
}

#[derive(Deserialize)]
struct Format {
    format: u64,
}

fn decode_state_json(
    addon: &AddonKey,
    name: &str,
    maps: &BTreeMap<String, ConfigMap>,
) -> Result<State, Corruption> {
    #[derive(Deserialize)]
    struct Parts {
        #[serde(default)]
        parts: Vec<String>,
    }
    let mut state: State = content(maps, name, HEAD_KEY)?;
    if state.addon != *addon {
        return Err(Corruption::OtherAddon(config_map_id(name)));
    }
    let mut items = std::mem::take(&mut state.inventory);
    for part in content::<Parts>(maps, name, HEAD_KEY)?.parts {
        items.extend(content::<Vec<InventoryEntry>>(maps, &part, PART_KEY)?);
    }
    if items
        .iter()
        .any(|item| item.object.name.is_empty() || item.object.kind.is_empty())
    {
        return Err(Corruption::Unnamed(config_map_id(name)));
    }
    state.set_inventory(items);
    Ok(state)
}

fn content<T: serde::de::DeserializeOwned>(
    maps: &BTreeMap<String, ConfigMap>,
    name: &str,
    key: &'static str,
) -> Result<T, Corruption> {
    let id = config_map_id(name);
    let text = maps
        .get(name)
        .and_then(|map| map.data.get(key))
        .ok_or_else(|| Corruption::MissingKey(id.clone(), key))?;
    serde_json::from_str(text).map_err(|error| Corruption::Json(id, key, error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addon::channel::DriftMode;
    use crate::addon::state::Role;

    fn stored(state: &State) -> BTreeMap<String, ConfigMap> {
        let (parts, data) = encode(state);
        let head = config_map(&state.addon, &head_name(&state.addon), &data);
        let read = |object: &Object| {
            (
                object.id.name.clone(),
                serde_json::from_slice(object.json()).unwrap(),
            )
        };
        parts.iter().chain([&head]).map(read).collect()
    }

    fn decode(addon: &AddonKey, maps: &BTreeMap<String, ConfigMap>) -> Stored {
        let none = Default::default();
        super::decode(addon, maps, |fields| fields.lifecycle(&none, &none)).0
    }

    fn with_head(text: &str) -> Stored {
        let state = State {
            addon: AddonKey::new("kube-system", "a.b"),
            ..State::default()
        };
        let mut maps = stored(&state);
        maps.get_mut("channels-a-b-e860b658f7")
            .unwrap()
            .data
            .insert(HEAD_KEY.to_owned(), text.to_owned());
        decode(&state.addon, &maps)
    }

    /// This text is format 1 as released. It must open, whole, for ever: add cases, never edit it.
    #[test]
    fn format_1_opens_whole() {
        let text = r#"{"format":1,"addon":{"name":"a.b","namespace":"kube-system"},"channel":"s3://b/c",
            "completed":{"id":"x","manifestHash":"h"},
            "attempt":{"revision":{"content":"d"},"token":"t","removing":true},"failure":"why","serverVersion":"1.34.1",
            "settings":{"version":"1.2","health":[{"group":"g","kind":"K","conditions":["Up"],"ready":"$.a","unhealthy":"$.b"}],
                "drift":"correct","needsPKI":true,"pruneInventory":true},
            "nodesToMark":["n"],
            "inventory":[{"object":{"kind":"Namespace","name":"n"},"version":"v1","resource":"namespaces","role":"shared"},
                {"object":{"group":"batch","kind":"Job","namespace":"n","name":"j"},"version":"v1","resource":"jobs",
                "role":"leftover","uid":"u","digest":"d","fields":"5AwpLA","pending":true,"expires":true}]}"#;
        let Stored::Readable(state) = with_head(text) else {
            panic!("unreadable")
        };
        assert_eq!(state.settings.drift, Some(DriftMode::Correct));
        assert_eq!(state.inventory[1].role, Role::Leftover);
        let running = json!({"id": "x", "manifestHash": "h"});
        assert_eq!(
            json!(state.lifecycle),
            json!({"phase": "Removing", "running": running})
        );
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let mut rest = value(text);
        for moved in ["attempt", "failure"] {
            rest.as_object_mut().unwrap().remove(moved);
        }
        assert_eq!(value(&encode(&state).1[HEAD_KEY]), rest);
    }

    #[test]
    fn what_cannot_be_read_is_never_empty() {
        assert!(matches!(
            with_head(r#"{"format":2,"parts":{}}"#),
            Stored::Newer(2)
        ));
        for text in [
            "",
            "{}",
            r#"{"format":1}"#,
            r#"{"format":0}"#,
            r#"{"format":1,"addon":{"na"#,
        ] {
            assert!(matches!(with_head(text), Stored::Corrupt(_)), "{text}");
        }
    }

    #[test]
    fn a_large_inventory_is_split_and_needs_every_part() {
        let mut state = State::default();
        let item = |n| InventoryEntry {
            object: ObjectId::new("", "ConfigMap", "a", &format!("{n:0200}")),
            ..InventoryEntry::default()
        };
        state.set_inventory((0..5000).map(item).collect());
        let mut maps = stored(&state);
        assert!(maps.len() > 2);
        assert!(
            maps.values()
                .flat_map(|map| map.data.values())
                .all(|text| text.len() < 1 << 20)
        );
        assert!(matches!(decode(&state.addon, &maps), Stored::Readable(read) if *read == state));
        maps.pop_last();
        assert!(matches!(decode(&state.addon, &maps), Stored::Corrupt(_)));
    }
}
