//! Objects that a revision has only where it is installed, or only where it is upgraded to.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::object::Object;

pub const ONLY_ON_ANNOTATION: &str = "channels.addons.k8s.io/only-on";

/// How a revision comes to a cluster, as Helm would tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Arrival {
    Install,
    Upgrade,
}

#[derive(Debug, thiserror::Error)]
#[error("the annotation `{ONLY_ON_ANNOTATION}` must be `install` or `upgrade`")]
pub struct UnknownArrival;

impl Arrival {
    /// What the object's annotation says, if it has that.
    pub fn read(object: &Value) -> Result<Option<Self>, UnknownArrival> {
        let value = object["metadata"]["annotations"].get(ONLY_ON_ANNOTATION);
        let arrival = value.map(|value| match value.as_str() {
            Some("install") => Ok(Self::Install),
            Some("upgrade") => Ok(Self::Upgrade),
            _ => Err(UnknownArrival),
        });
        arrival.transpose()
    }

    /// The only arrival that has this object of a parsed manifest. `None` if both have it.
    pub fn of(object: &Object) -> Option<Self> {
        if !object.mentions(ONLY_ON_ANNOTATION) {
            return None;
        }
        Self::read(&object.value()).ok()?
    }

    /// The objects that this arrival has, as they are sent.
    pub fn select(self, objects: &[Object]) -> Vec<Object> {
        let selected = objects.iter().filter_map(|object| match Self::of(object) {
            None => Some(object.clone()),
            Some(only) => (only == self).then(|| without_annotation(object)),
        });
        selected.collect()
    }
}

impl fmt::Display for Arrival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
        })
    }
}

fn without_annotation(object: &Object) -> Object {
    let mut value = object.value();
    if let Some(metadata) = value["metadata"].as_object_mut()
        && let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
    {
        annotations.remove(ONLY_ON_ANNOTATION);
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    object.with_value(&value)
}

/// Gives a patched object the annotation that it had, which a patch of all its annotations drops.
pub fn keep_annotation(before: &Object, patched: &mut Value) -> Result<(), String> {
    match (Arrival::of(before), Arrival::read(patched)) {
        (before, Ok(after)) if before == after => Ok(()),
        (Some(before), Ok(None)) => {
            let annotations = &mut patched["metadata"]["annotations"];
            if !annotations.is_object() {
                *annotations = Value::Null;
            }
            annotations[ONLY_ON_ANNOTATION] = before.to_string().into();
            Ok(())
        }
        _ => Err(format!(
            "a patch cannot set the annotation `{ONLY_ON_ANNOTATION}`; only the manifest can"
        )),
    }
}
