//! Annotations that admission would not let us write to a Namespace.
//!
//! A webhook that guards Namespaces may be down, and may be the very addon that is being installed
//! or repaired. The record, attempt or pause then waits in a ConfigMap, and counts as written.

use serde::{Deserialize, Serialize};

use super::record::AnnotationPatch;
use super::state::storage::ConfigMap;
use crate::k8s::metadata::Metadata;
use crate::k8s::text::sha256_hex;

/// It has the state's label, so it is listed and watched with the state. The first release ignores it.
pub const CONFIG_MAP: &str = "channels-pending-annotations";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingAnnotation {
    #[serde(flatten)]
    pub patch: AnnotationPatch,
    /// The Namespace's UID and the annotation's value at the time. Whoever has changed either since
    /// has the last word.
    uid: String,
    was: Option<String>,
}

impl AnnotationPatch {
    /// Its key in the ConfigMap.
    pub fn key(&self) -> String {
        let digest = sha256_hex(self.annotation.as_bytes());
        format!("{}.{}", self.namespace, &digest[..16])
    }
}

impl PendingAnnotation {
    /// `None` if the Namespace is as the patch would leave it.
    pub fn new(patch: &AnnotationPatch, namespace: &Metadata) -> Option<Self> {
        let was = namespace.annotations.get(&patch.annotation).cloned();
        (was != patch.value).then(|| Self {
            patch: patch.clone(),
            uid: namespace.uid.clone(),
            was,
        })
    }

    pub fn all_in(map: &ConfigMap) -> Vec<Self> {
        map.data
            .values()
            .filter_map(|text| serde_json::from_str(text).ok())
            .collect()
    }

    /// Makes the edit, and returns true, unless it is for another Namespace or has been overtaken.
    pub fn apply_to(&self, namespace: &mut Metadata) -> bool {
        let AnnotationPatch {
            annotation, value, ..
        } = &self.patch;
        let applies =
            namespace.uid == self.uid && namespace.annotations.get(annotation) == self.was.as_ref();
        match value.clone() {
            Some(value) if applies => drop(namespace.annotations.insert(annotation.clone(), value)),
            None if applies => drop(namespace.annotations.remove(annotation)),
            _ => {}
        }
        applies
    }
}

pub fn warning(namespace: &str) -> String {
    format!(
        "admission refuses writes to Namespace {namespace}, so a record or pause is kept in ConfigMap kube-system/{CONFIG_MAP} until an apply can write it; kOps and the first release of channels cannot see it yet"
    )
}
