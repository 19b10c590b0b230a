//! An addon's state as ConfigMaps: a head, and parts for an inventory too large for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{InventoryEntry, State};
use crate::addon::record::AddonKey;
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
    /// Written by a later release, in this format.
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

#[derive(Serialize)]
struct Head<'a> {
    format: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    parts: &'a [String],
    #[serde(flatten)]
    state: &'a State,
}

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

/// The parts, then the head. A part is named after its content, so writing the head is what
/// switches from the old state to the new, in one step.
pub fn encode(state: &State) -> (Vec<Object>, Object) {
    let name = head_name(&state.addon);
    let config_map = |name: &str, key: &str, content: String| {
        let metadata = json!({"name": name, "namespace": STATE_NAMESPACE,
            "labels": {STATE_LABEL: "true"}, "annotations": {ADDON_ANNOTATION: qualified(&state.addon)}});
        Object::new(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: content}}),
            0,
        )
    };
    let head = |state, parts| {
        serde_json::to_string(&Head {
            format: FORMAT,
            parts,
            state,
        })
        .unwrap_or_default()
    };
    let whole = head(state, &[]);
    if whole.len() <= PART_BYTES {
        return (Vec::new(), config_map(&name, HEAD_KEY, whole));
    }
    let part = |content: String| {
        config_map(
            &format!("{name}-{}", &sha256_hex(content.as_bytes())[..16]),
            PART_KEY,
            content,
        )
    };
    let parts: Vec<Object> = split(&state.inventory).into_iter().map(part).collect();
    let names: Vec<String> = parts.iter().map(|part| part.id.name.clone()).collect();
    let rest = State {
        inventory: Vec::new(),
        ..state.clone()
    };
    (parts, config_map(&name, HEAD_KEY, head(&rest, &names)))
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

/// Reads an addon's state out of all the state ConfigMaps, by name.
pub fn decode(addon: &AddonKey, maps: &BTreeMap<String, ConfigMap>) -> Stored {
    #[derive(Deserialize)]
    struct Format {
        format: u64,
    }
    let name = head_name(addon);
    if !maps.contains_key(&name) {
        return Stored::Missing;
    }
    let read = || match content::<Format>(maps, &name, HEAD_KEY)?.format {
        FORMAT => Ok(Stored::Readable(Rc::new(decode_format_1(
            addon, &name, maps,
        )?))),
        0 => Err(Corruption::Format(config_map_id(&name))),
        newer => Ok(Stored::Newer(newer)),
    };
    read().unwrap_or_else(Stored::Corrupt)
}

fn decode_format_1(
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
        let (parts, head) = encode(state);
        let read = |object: &Object| {
            (
                object.id.name.clone(),
                serde_json::from_slice(object.json()).unwrap(),
            )
        };
        parts.iter().chain([&head]).map(read).collect()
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
        let again = stored(&state)
            .into_values()
            .next()
            .unwrap()
            .data
            .remove(HEAD_KEY)
            .unwrap();
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(value(&again), value(text));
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
