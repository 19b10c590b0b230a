//! The content of a saved revision, and its compressed form.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{BufReader, Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::channel::{Entry, PruneKind, RollingUpdate};
use super::history::DATA_KEY;
use super::overrides::InForce;
use crate::health::Rule;
use crate::k8s::object::{Object, parse_json};
use crate::sops::Salt;

/// A Secret holds 1 MiB.
const PART_BYTES: u64 = 900 * 1024;
/// Several times the largest manifest, which can grow as JSON.
const MAX_BYTES: u64 = 256 << 20;

/// A revision's objects, and the settings that a rollback needs when it has no channel.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Saved {
    pub needs_rolling_update: Option<RollingUpdate>,
    pub recreate: bool,
    pub prune_kinds: Vec<PruneKind>,
    pub health: Vec<Rule>,
    /// Each has its place in the list for a line.
    #[serde(skip_serializing, deserialize_with = "read_objects")]
    objects: Vec<Object>,
    #[serde(skip_serializing, deserialize_with = "read_objects")]
    hooks: Vec<Object>,
    /// The salt of each that is decrypted, by its place among the objects and then the hooks.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    decrypted: BTreeMap<usize, Salt>,
    /// The overrides that it was applied with, where that is known.
    pub overrides: Option<BTreeSet<InForce>>,
}

/// One object's text is held at a time.
fn read_objects<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<Object>, D::Error> {
    #[derive(Deserialize)]
    #[serde(from = "Box<RawValue>")]
    struct Read(Object);

    impl From<Box<RawValue>> for Read {
        fn from(raw: Box<RawValue>) -> Self {
            Self(Object::new(
                &parse_json(raw.get().as_bytes()).unwrap_or_default(),
                0,
            ))
        }
    }

    let numbered = |(Read(mut object), line)| {
        object.line = line;
        object
    };
    let objects = Vec::<Read>::deserialize(reader)?.into_iter();
    Ok(objects.zip(1..).map(numbered).collect())
}

/// Bytes in parts, as a revision's Secrets hold them. Each part is freed once it is read.
#[derive(Default)]
pub struct Parts(VecDeque<Cursor<Bytes>>);

impl Parts {
    /// Adds a Secret's part. `None` if it is missing or damaged.
    pub fn add(&mut self, secret: &Value) -> Option<()> {
        let part = BASE64_STANDARD.decode(secret["data"][DATA_KEY].as_str()?);
        self.0.push_back(Cursor::new(part.ok()?.into()));
        Some(())
    }
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while let Some(part) = self.0.front_mut() {
            match part.read(buffer)? {
                0 if !buffer.is_empty() => drop(self.0.pop_front()),
                count => return Ok(count),
            }
        }
        Ok(0)
    }
}

impl Saved {
    /// Of a Secret only the name is kept.
    pub fn new<'a>(
        entry: &Entry,
        objects: impl Iterator<Item = &'a Object>,
        hooks: impl Iterator<Item = &'a Object>,
        overrides: &BTreeSet<InForce>,
    ) -> Self {
        let without_values = |object: &Object| match &object.id {
            id if id.is_secret() => Object::new(
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": id.name, "namespace": id.namespace}}),
                0,
            ),
            _ => object.clone(),
        };
        Self {
            needs_rolling_update: entry.needs_rolling_update,
            recreate: entry.recreate,
            prune_kinds: entry.prune.kinds.clone(),
            health: entry.health.clone(),
            objects: objects.map(without_values).collect(),
            hooks: hooks.map(without_values).collect(),
            decrypted: BTreeMap::new(),
            overrides: Some(overrides.clone()),
        }
        .noting_marks()
    }

    fn noting_marks(mut self) -> Self {
        let all = self.objects.iter().chain(&self.hooks).enumerate();
        let marked = all.filter(|(_, it)| it.is_decrypted);
        self.decrypted = marked.map(|(place, it)| (place, it.salt)).collect();
        self
    }

    pub(super) fn of_objects(objects: Vec<Object>) -> Self {
        Self {
            objects,
            ..Self::default()
        }
        .noting_marks()
    }

    pub fn objects(&self) -> Vec<Object> {
        self.objects.clone()
    }

    /// Only its settings.
    pub fn without_objects(self) -> Self {
        Self {
            objects: Vec::new(),
            hooks: Vec::new(),
            ..self
        }
    }

    pub fn hooks(&self) -> &[Object] {
        &self.hooks
    }

    /// Its JSON, compressed as it is read, in chunks that each fit a Secret. Together they may be
    /// tens of megabytes, and the objects are JSON already, so none of it is held twice.
    pub fn compress(&self) -> impl Iterator<Item = std::io::Result<Vec<u8>>> + use<> {
        let mut settings = json!(self).to_string();
        settings.pop();
        let mut pieces = vec![Bytes::from(settings)];
        for (key, objects) in [("objects", &self.objects), ("hooks", &self.hooks)] {
            pieces.push(format!(",\"{key}\":[").into());
            for (place, object) in objects.iter().enumerate() {
                pieces.extend((place > 0).then(|| ",".into()));
                pieces.push(object.json().clone());
            }
            pieces.push("]".into());
        }
        pieces.push("}".into());
        let json = Parts(pieces.into_iter().map(Cursor::new).collect());
        let mut compressed = GzEncoder::new(json, Compression::new(2));
        std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = compressed.by_ref().take(PART_BYTES).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then_some(chunk)).transpose()
        })
    }

    pub fn decompress(compressed: Parts) -> std::io::Result<Self> {
        let json = BufReader::new(GzDecoder::new(compressed).take(MAX_BYTES));
        let mut saved: Self = serde_json::from_reader(json)?;
        for (place, object) in saved.objects.iter_mut().chain(&mut saved.hooks).enumerate() {
            if let Some(salt) = saved.decrypted.get(&place) {
                object.is_decrypted = true;
                object.salt = *salt;
            }
        }
        Ok(saved)
    }
}
