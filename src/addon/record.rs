//! kOps's record of an addon, which is an annotation on the addon's namespace.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const RECORD_PREFIX: &str = "addons.k8s.io/";
/// Marks a change whose state could not be written. kOps takes everything under its own prefix for
/// a record, and an addon's name can fill the part after the slash.
pub const ATTEMPT_PREFIX: &str = "attempt.channels.addons.k8s.io/";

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

    /// Whether the two have the same objects, whichever of their fields are ignored. A record
    /// does not tell the content of a manifest with no hash, so that counts only if both have it.
    pub fn has_the_objects_of(&self, other: &Self) -> bool {
        let is_unknown = self.content.is_empty() != other.content.is_empty();
        self.id == other.id
            && self.manifest_hash == other.manifest_hash
            && (is_unknown
                || (self.content == other.content
                    && self.overrides.split('.').next() == other.overrides.split('.').next()))
    }

    /// As people know it: by its version, or else by the start of its hash.
    pub fn label(&self, version: &str) -> String {
        match (version, self.manifest_hash.as_str()) {
            ("", "") => self.content.chars().take(12).collect(),
            ("", hash) => hash.chars().take(12).collect(),
            (version, _) => version.to_owned(),
        }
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

/// What a Namespace says of an addon. A state keeps this, to tell when someone else has changed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    /// Without its channel, which makes no difference to what runs.
    pub record: Option<Record>,
    /// The annotation under `ATTEMPT_PREFIX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
}

impl Seen {
    pub fn new(record: Option<Record>, attempt: Option<String>) -> Self {
        let record = record.map(|record| Record {
            channel: String::new(),
            ..record
        });
        Self { record, attempt }
    }
}

/// An edit to one annotation of an addon's namespace. `None` removes it.
#[derive(Clone, Debug, Deserialize)]
pub struct AnnotationPatch {
    pub namespace: String,
    pub annotation: String,
    pub value: Option<String>,
}

impl AnnotationPatch {
    fn new(prefix: &str, addon: &AddonKey, value: Option<&impl Serialize>) -> Self {
        Self {
            namespace: addon.namespace.clone(),
            annotation: format!("{prefix}{}", addon.name),
            value: value.and_then(|value| serde_json::to_string(value).ok()),
        }
    }

    pub fn record(addon: &AddonKey, record: Option<&Record>) -> Self {
        Self::new(RECORD_PREFIX, addon, record)
    }

    /// The time tells this mark from an earlier one that the state knows of.
    pub fn attempt(addon: &AddonKey, revision: &Revision, time: jiff::Timestamp) -> Self {
        let attempt = serde_json::json!({"revision": revision, "token": time});
        Self::new(ATTEMPT_PREFIX, addon, Some(&attempt))
    }

    pub fn removing(prefix: &str, addon: &AddonKey) -> Self {
        Self::new(prefix, addon, None::<&()>)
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
