//! A set of objects that is small enough to store whatever an addon's size.

use serde::{Deserialize, Serialize};

use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::object::ObjectId;

/// It can take an object for a member that is none, so it may only ever keep one from being deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObjectSet(Fingerprint);

fn path(id: &ObjectId) -> String {
    format!("{}/{}/{}/{}", id.group, id.kind, id.namespace, id.name)
}

impl ObjectSet {
    /// The objects, and the Namespaces that they are in.
    pub fn of<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> Self {
        let paths: Vec<String> = ids
            .flat_map(|id| [path(id), path(&ObjectId::of_namespace(&id.namespace))])
            .collect();
        Self(Fingerprint::of(paths.iter().map(String::as_str)))
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.0.contains(&path(id))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
