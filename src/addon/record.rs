//! The annotations on an addon's namespace: kOps's record, and our attempt and pause beside it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::k8s::text::sha256_hex;

pub const RECORD_PREFIX: &str = "addons.k8s.io/";
// kOps takes everything under its own prefix for a record. An addon's name can fill the part after
// the slash, so what an annotation means goes before it.
pub const ATTEMPT_PREFIX: &str = "attempt.channels.addons.k8s.io/";
pub const PAUSED_PREFIX: &str = "paused.channels.addons.k8s.io/";

const SYSTEM_GENERATION: i64 = 1;

/// What makes an addon the same addon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddonKey {
    pub name: String,
    /// Where its record is kept.
    pub namespace: String,
}

impl AddonKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
        }
    }

    /// Whether a person who typed `NAME` or `NAMESPACE/NAME` meant this addon.
    pub fn answers_to(&self, typed: &str) -> bool {
        match typed.split_once('/') {
            Some((namespace, name)) => namespace == self.namespace && name == self.name,
            None => typed == self.name,
        }
    }
}

impl fmt::Display for AddonKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// One version of an addon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// As the channel declares it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manifest_hash: String,
    /// The digest of the manifest, where the channel declares no hash.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content: String,
    /// The digest of what values and overrides have made of the manifest.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub overrides: String,
}

impl Revision {
    /// Whether the two come from one manifest, whatever their overrides.
    pub fn is_published_as(&self, other: &Self) -> bool {
        (&self.id, &self.manifest_hash, &self.content)
            == (&other.id, &other.manifest_hash, &other.content)
    }

    /// Whether the two have the same objects, whichever of their fields are ignored.
    pub fn has_the_objects_of(&self, other: &Self) -> bool {
        self.is_published_as(other)
            && self.overrides.split('.').next() == other.overrides.split('.').next()
    }
}

/// kOps's record. Its fields stand in the order in which kOps writes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(
        skip_serializing_if = "String::is_empty",
        deserialize_with = "crate::k8s::metadata::or_default"
    )]
    pub channel: String,
    #[serde(
        skip_serializing_if = "String::is_empty",
        deserialize_with = "crate::k8s::metadata::or_default"
    )]
    pub id: String,
    #[serde(
        skip_serializing_if = "String::is_empty",
        deserialize_with = "crate::k8s::metadata::or_default"
    )]
    pub manifest_hash: String,
    pub system_generation: i64,
}

impl Record {
    pub fn new(channel: &str, revision: &Revision) -> Self {
        Self {
            channel: channel.to_owned(),
            id: revision.id.clone(),
            manifest_hash: revision.manifest_hash.clone(),
            system_generation: SYSTEM_GENERATION,
        }
    }

    pub fn parse(annotation: &str) -> Option<Self> {
        let record: Self = annotation
            .trim_start()
            .starts_with('{')
            .then(|| serde_json::from_str(annotation).ok())??;
        // kOps records a URL with its credentials.
        Some(Self {
            channel: if record.channel.starts_with("http") {
                crate::k8s::redact::recorded(&record.channel)
            } else {
                record.channel
            },
            ..record
        })
    }

    /// As much of the revision as a record tells.
    pub fn revision(&self) -> Revision {
        Revision {
            id: self.id.clone(),
            manifest_hash: self.manifest_hash.clone(),
            ..Revision::default()
        }
    }

    pub fn names(&self, revision: &Revision) -> bool {
        self.id == revision.id && self.manifest_hash == revision.manifest_hash
    }

    /// kOps's own test of whether an addon needs no update. It leaves a record of a later
    /// generation alone only if the revision is the same, and so do we.
    pub fn satisfies(&self, revision: &Revision) -> bool {
        self.names(revision) && self.system_generation >= SYSTEM_GENERATION
    }
}

/// A change to an addon that has begun and not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    pub revision: Revision,
    /// The same in the annotation and in the state only if the state saw this very attempt begin.
    pub token: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removing: bool,
}

impl Attempt {
    /// A new attempt, whose token follows from the two before it (the annotation's and the state's)
    /// and so differs from both. The first release hashed the same text.
    pub fn after(revision: &Revision, earlier: [Option<&Self>; 2]) -> Self {
        let spelled = |Revision {
                           id,
                           manifest_hash,
                           content,
                           ..
                       }: &Revision| {
            format!(
                "Revision {{ id: {id:?}, manifest_hash: {manifest_hash:?}, content: {content:?} }}"
            )
        };
        let [annotated, stored] = earlier.map(|attempt| match attempt {
            None => "None".to_owned(),
            Some(Self {
                revision,
                token,
                removing,
            }) => {
                format!(
                    "Some(Attempt {{ revision: {}, token: {token:?}, removing: {removing} }})",
                    spelled(revision)
                )
            }
        });
        let token = sha256_hex(format!("{}{annotated}{stored}", spelled(revision)).as_bytes());
        Self {
            revision: revision.clone(),
            token: token[..12].to_owned(),
            removing: false,
        }
    }
}

/// An edit to one annotation of an addon's namespace. `None` removes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnnotationPatch {
    pub namespace: String,
    pub annotation: String,
    pub value: Option<String>,
}

impl AnnotationPatch {
    pub(super) fn new(prefix: &str, addon: &AddonKey, value: Option<&impl Serialize>) -> Self {
        Self {
            namespace: addon.namespace.clone(),
            annotation: format!("{prefix}{}", addon.name),
            value: value.and_then(|value| serde_json::to_string(value).ok()),
        }
    }

    pub fn record(addon: &AddonKey, record: Option<&Record>) -> Self {
        Self::new(RECORD_PREFIX, addon, record)
    }

    pub fn attempt(addon: &AddonKey, attempt: Option<&Attempt>) -> Self {
        Self::new(ATTEMPT_PREFIX, addon, attempt)
    }

    pub fn paused(addon: &AddonKey, paused: bool) -> Self {
        Self::new(PAUSED_PREFIX, addon, paused.then_some(&true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(id: &str, hash: &str) -> Revision {
        Revision {
            id: id.to_owned(),
            manifest_hash: hash.to_owned(),
            content: "ours".to_owned(),
            overrides: String::new(),
        }
    }

    #[test]
    fn a_record_is_written_as_kops_writes_it() {
        let written = |revision| {
            AnnotationPatch::record(
                &AddonKey::default(),
                Some(&Record::new("s3://b/c", &revision)),
            )
            .value
            .unwrap()
        };
        assert_eq!(
            written(revision("a", "h")),
            r#"{"channel":"s3://b/c","id":"a","manifestHash":"h","systemGeneration":1}"#
        );
        assert_eq!(
            written(revision("", "")),
            r#"{"channel":"s3://b/c","systemGeneration":1}"#
        );
    }

    #[test]
    fn a_record_satisfies_its_own_revision() {
        for (annotation, expected) in [
            (
                r#"{"id":"a","manifestHash":"h","systemGeneration":1,"version":"old"}"#,
                Some(true),
            ),
            (
                r#"{"id":"a","manifestHash":"h","systemGeneration":2,"channel":null}"#,
                Some(true),
            ),
            (r#"{"id":"a","manifestHash":"h"}"#, Some(false)),
            (
                r#"{"id":"b","manifestHash":"h","systemGeneration":1}"#,
                Some(false),
            ),
            (r#"{"id":"a","systemGeneration":1}"#, Some(false)),
            (r#"{"id":"a","#, None),
            ("[]", None),
        ] {
            assert_eq!(
                Record::parse(annotation).map(|record| record.satisfies(&revision("a", "h"))),
                expected,
                "{annotation}"
            );
        }
    }
}
