//! What we read of a live object when its content does not matter.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::k8s::object::parse_json;

/// The field manager of every addon's objects. It is kOps's, so that either program can follow the
/// other.
pub const ADDON_MANAGER: &str = "kops";
/// The field manager of everything that is ours and no addon's.
pub const OWN_MANAGER: &str = "channels";

pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// How Helm, Flux, Argo CD and kapp are told not to delete an object.
pub const KEEP_MARKS: [(&str, &str); 5] = [
    (HELM_RESOURCE_POLICY, "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("kapp.k14s.io/delete-strategy", "orphan"),
];

/// A live object, or as much of one as has `metadata`.
#[derive(Clone, Debug, Deserialize)]
pub struct PartialObjectMetadata {
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    /// Only ours, kOps's, Helm's and the marks for keeping: others can be large, and kubectl's holds a Secret's values.
    #[serde(deserialize_with = "our_annotations")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<Owner>,
    #[serde(deserialize_with = "or_default")]
    pub managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

/// One entry of `managedFields`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFieldsEntry {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub fields_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields_v1: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
}

impl ManagedFieldsEntry {
    pub fn is_ours(&self) -> bool {
        self.manager == ADDON_MANAGER && self.operation == "Apply" && self.subresource.is_empty()
    }

    /// Whether it comes from a command that changes objects and never makes one.
    pub fn is_edit(&self) -> bool {
        let command = self.manager.strip_prefix("kubectl-");
        matches!(
            command,
            Some("edit" | "patch" | "label" | "annotate" | "set" | "rollout")
        )
    }

    pub fn is_autoscaling(&self) -> bool {
        self.subresource == "scale"
            && (self.manager == "kube-controller-manager"
                || self.manager.contains("autoscaler")
                || self.manager.starts_with("keda"))
    }

    /// Whether it holds a field of this name anywhere. That takes no parsing.
    pub fn mentions(&self, name: &str) -> bool {
        self.fields_v1
            .as_ref()
            .is_some_and(|set| set.get().contains(&format!("\"f:{name}\"")))
    }

    pub fn fields(&self) -> Value {
        self.fields_v1
            .as_ref()
            .and_then(|raw| parse_json(raw.get().as_bytes()).ok())
            .unwrap_or_default()
    }
}

impl fmt::Debug for ManagedFieldsEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.manager, self.operation)
    }
}

impl Metadata {
    /// Of a whole object. `managedFields` are kept as text, which only a reader of text can give.
    pub fn of(object: &Value) -> Self {
        parse_json(object["metadata"].to_string().as_bytes()).unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The entry that our applies, and kOps's, have left.
    pub fn our_entry(&self) -> Option<&ManagedFieldsEntry> {
        self.managed_fields.iter().find(|entry| entry.is_ours())
    }

    /// Whether an apply of ours or kOps's may be what made the object. One that owns no field leaves
    /// no entry, as with a bare Namespace, so it is enough that nobody else can have made it.
    pub fn may_be_ours(&self) -> bool {
        let only_amends = |entry: &ManagedFieldsEntry| {
            entry.is_edit()
                || [OWN_MANAGER, "kube-controller-manager"].contains(&entry.manager.as_str())
        };
        self.managed_fields
            .iter()
            .any(|entry| entry.manager == ADDON_MANAGER)
            || self.other_entries().all(only_amends)
    }

    /// Everyone else who has written to the object, status aside.
    pub fn other_entries(&self) -> impl Iterator<Item = &ManagedFieldsEntry> {
        self.managed_fields
            .iter()
            .filter(|entry| !entry.is_ours() && entry.subresource != "status")
    }
}

/// What the cluster said about one object. A failed request is none of these.
#[derive(Clone, Debug)]
pub enum Observed {
    Absent,
    KindNotServed,
    Live(Box<Metadata>),
}

impl Observed {
    pub fn live(&self) -> Option<&Metadata> {
        match self {
            Self::Live(metadata) => Some(metadata),
            Self::Absent | Self::KindNotServed => None,
        }
    }
}

impl From<Option<Metadata>> for Observed {
    fn from(found: Option<Metadata>) -> Self {
        found.map_or(Self::Absent, |metadata| Self::Live(Box::new(metadata)))
    }
}

/// Reads `null`, which Go writes for an empty list or map, as empty.
pub fn or_default<'de, D, T>(reader: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(reader)?.unwrap_or_default())
}

/// Whether an annotation is one of those that we and kOps keep our own state in.
pub fn is_our_annotation(annotation: &str) -> bool {
    annotation
        .split_once('/')
        .is_some_and(|(prefix, _)| prefix.ends_with("addons.k8s.io"))
}

fn our_annotations<'de, D: Deserializer<'de>>(
    reader: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut annotations: BTreeMap<String, String> = or_default(reader)?;
    let is_keep_mark = |key: &str| KEEP_MARKS.iter().any(|(mark, _)| *mark == key);
    annotations.retain(|key, _| {
        is_our_annotation(key)
            || key.starts_with("kops.k8s.io/")
            || is_keep_mark(key)
            || key.starts_with("meta.helm.sh/")
            || key == "helm.sh/hook"
    });
    Ok(annotations)
}

#[cfg(test)]
pub fn fixture(metadata: Value) -> Metadata {
    serde_json::from_str(&metadata.to_string()).unwrap()
}
