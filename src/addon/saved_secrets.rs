//! The Secrets of a saved revision. They are kept in the namespace of the originals, so that nobody
//! can read them who could not before.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::history::{DATA_KEY, HISTORY_LABEL, HistoryEntry, Mark, label_value};
use super::saved::Saved;
use crate::k8s::object::{Object, ObjectId};

const SECRET_TYPE: &str = "channels.addons.k8s.io/revision-secrets.v1";
const PARTS_KEY: &str = "parts";

/// By namespace.
#[derive(Default)]
pub struct SavedSecrets(pub BTreeMap<String, Vec<Object>>);

impl SavedSecrets {
    /// The Secrets among `objects`. One that names no namespace is in `default`.
    pub fn among<'a>(objects: impl Iterator<Item = &'a Object>, default: &str) -> Self {
        let mut secrets = Self::default();
        for object in objects.filter(|it| it.id.is_secret()) {
            let namespace = namespace_of(&object.id, default).to_owned();
            secrets.0.entry(namespace).or_default().push(object.clone());
        }
        secrets
    }

    /// The mark by which a revision says where they are.
    pub fn mark(&self) -> (Mark, Option<String>) {
        let namespaces = Vec::from_iter(self.0.keys().map(String::as_str)).join(",");
        (
            Mark::SecretsIn,
            Some(namespaces).filter(|it| !it.is_empty()),
        )
    }

    /// Whoever can write in one namespace must not have a say in another's Secrets.
    pub fn get(&self, id: &ObjectId, default: &str) -> Option<&Object> {
        let own = self.0.get(namespace_of(id, default))?;
        own.iter().find(|it| it.id == *id && it.version == "v1")
    }
}

fn namespace_of<'a>(id: &'a ObjectId, default: &'a str) -> &'a str {
    if id.namespace.is_empty() {
        default
    } else {
        &id.namespace
    }
}

impl HistoryEntry {
    pub fn secret_namespaces(&self) -> impl Iterator<Item = &str> {
        let mark = self.marks.get(&Mark::SecretsIn);
        mark.into_iter().flat_map(|it| it.split(','))
    }

    pub fn secrets_part(&self, namespace: &str, index: usize) -> ObjectId {
        ObjectId::new(
            "",
            "Secret",
            namespace,
            &format!("{}{index}", self.secrets_prefix()),
        )
    }

    /// The Secrets that hold one namespace's. The first says how many there are.
    pub fn encode_secrets(
        &self,
        namespace: &str,
        secrets: &[Object],
    ) -> std::io::Result<Vec<Object>> {
        let chunks = Saved::of_objects(secrets.to_vec()).compress();
        let chunks = chunks.collect::<Result<Vec<_>, _>>()?.into_iter();
        let count = BASE64_STANDARD.encode(chunks.len().to_string());
        let part = |(index, chunk)| {
            let name = self.secrets_part(namespace, index).name;
            let metadata = json!({"name": name, "namespace": namespace, "labels": {HISTORY_LABEL: label_value(&self.addon)}});
            let data = json!({DATA_KEY: BASE64_STANDARD.encode(chunk), PARTS_KEY: count});
            Object::new(
                &json!({"apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE, "metadata": metadata, "data": data}),
                0,
            )
        };
        Ok(chunks.enumerate().map(part).collect())
    }
}

/// How many Secrets hold a namespace's, as each of them says. `None` if it is damaged.
pub fn count_of_parts(secret: &Value) -> Option<usize> {
    let count = BASE64_STANDARD.decode(secret["data"][PARTS_KEY].as_str()?);
    String::from_utf8(count.ok()?).ok()?.parse().ok()
}
