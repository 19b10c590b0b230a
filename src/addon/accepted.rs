//! The signed file that the cluster last accepted from each URL, which no older one may follow.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::outbox::OUTBOX;
use super::state::storage::{ConfigMap, STATE_LABEL, STATE_NAMESPACE, config_map_id};
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::sha256_hex;
use crate::signature::CLOCK_SKEW;

/// The name of an addon's state has no dot.
const PREFIX: &str = "channels-accepted.";
const KEY: &str = "accepted.json";

/// A signed file, as the cluster remembers it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    /// In its recorded form, which has no credentials.
    pub url: String,
    /// The name that its signature gives.
    pub channel: String,
    pub time: Timestamp,
}

/// One URL's ConfigMap as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Remembered {
    pub resource_version: String,
    /// `None` if it is damaged.
    accepted: Option<Accepted>,
}

/// Every URL's, by the name of its ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AcceptedFiles(BTreeMap<String, Remembered>);

/// How a file that is not refused stands to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Same,
    Newer,
    /// It takes the place of this time, which is so far ahead that it must be wrong.
    Corrects(Timestamp),
}

/// Each reads on from the file's name, and ends with the command that has the cluster forget it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "was signed at {time}, and the cluster has accepted one from there that was signed at {last}, so this may be a replay. To go back to it, sign it again with `channels sign channel FILE --key KEY` and publish that. If a clock was wrong, run `{forget}`"
    )]
    Older {
        time: Timestamp,
        last: Timestamp,
        forget: String,
    },
    #[error(
        "is signed as the channel {name:?}, and the cluster has accepted the channel {last:?} from there. Publish that channel again; or if it has been renamed, run `{forget}`"
    )]
    OtherChannel {
        name: String,
        last: String,
        forget: String,
    },
    #[error(
        "cannot be checked for a replay, as {KEY} in {id} is damaged. To accept the file that is there now, run `{forget}`"
    )]
    Damaged { id: Box<ObjectId>, forget: String },
}

/// Whether a manifest's object is one of these ConfigMaps or the outbox, or may be once it has a
/// namespace.
pub fn is_reserved(id: &ObjectId) -> bool {
    id.group.is_empty()
        && id.kind == "ConfigMap"
        && (id.name.starts_with(PREFIX) || id.name == OUTBOX)
        && ["", STATE_NAMESPACE].contains(&id.namespace.as_str())
}

impl Remembered {
    pub fn of(map: &ConfigMap) -> Self {
        let text = map.data.get(KEY);
        Self {
            resource_version: map.metadata.resource_version.clone(),
            accepted: text.and_then(|it| serde_json::from_str(it).ok()),
        }
    }
}

impl AcceptedFiles {
    pub fn new(maps: &BTreeMap<String, ConfigMap>) -> Self {
        let ours = maps.iter().filter(|(name, _)| name.starts_with(PREFIX));
        let read = ours.map(|(name, map)| (name.clone(), Remembered::of(map)));
        Self(read.collect())
    }

    /// What is remembered of this file's URL.
    pub fn before(&self, file: &Accepted) -> Option<&Remembered> {
        self.0.get(&file.id().name)
    }
}

impl Accepted {
    pub fn id(&self) -> ObjectId {
        let digest = sha256_hex(self.url.as_bytes());
        config_map_id(&format!("{PREFIX}{}", &digest[..20]))
    }

    /// With the label of the state, it is listed along with that and is never pruned.
    pub fn config_map(&self) -> Object {
        let metadata = json!({"name": self.id().name, "namespace": STATE_NAMESPACE, "labels": {STATE_LABEL: "true"}});
        let data = json!({KEY: json!(self).to_string()});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        Object::new(&map, 0)
    }

    pub fn check(&self, last: Option<&Remembered>, now: Timestamp) -> Result<Freshness, Refusal> {
        let Some(last) = last else {
            return Ok(Freshness::Newer);
        };
        let id = self.id();
        let forget = format!("kubectl -n {STATE_NAMESPACE} delete configmap {}", id.name);
        match last.accepted.as_ref().filter(|it| it.url == self.url) {
            None => Err(Refusal::Damaged {
                id: Box::new(id),
                forget,
            }),
            Some(last) if last.channel != self.channel => Err(Refusal::OtherChannel {
                name: self.channel.clone(),
                last: last.channel.clone(),
                forget,
            }),
            Some(last) if last.time == self.time => Ok(Freshness::Same),
            Some(last) if last.time < self.time => Ok(Freshness::Newer),
            // No file that is so far ahead is loaded, so none could ever follow it.
            Some(last) if last.time.duration_since(now) > CLOCK_SKEW => {
                Ok(Freshness::Corrects(last.time))
            }
            Some(last) => Err(Refusal::Older {
                time: self.time,
                last: last.time,
                forget,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_channel_at_the_same_or_a_later_time_follows_a_file() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let file = |url: &str, channel: &str, second| Accepted {
            url: url.to_owned(),
            channel: channel.to_owned(),
            time: at(second),
        };
        for (last, expected) in [
            (Some(file("u", "a", 99)), "Ok(Newer"),
            (Some(file("u", "a", 100)), "Ok(Same"),
            (Some(file("u", "a", 101)), "Err(Older"),
            (Some(file("u", "a", 3800)), "Err(Older"),
            (Some(file("u", "a", 3801)), "Ok(Corrects"),
            (Some(file("u", "b", 99)), "Err(OtherChannel"),
            (Some(file("u", "b", 100)), "Err(OtherChannel"),
            (Some(file("u", "b", 3801)), "Err(OtherChannel"),
            (Some(file("v", "a", 99)), "Err(Damaged"),
            (None, "Err(Damaged"),
        ] {
            let last = Remembered {
                resource_version: String::new(),
                accepted: last,
            };
            let found = format!("{:?}", file("u", "a", 100).check(Some(&last), at(200)));
            assert!(found.starts_with(expected), "{last:?}: {found}");
        }
    }
}
