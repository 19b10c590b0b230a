//! Something that went wrong in a pass, and which addon and object it concerns.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Error {
    #[serde(flatten, serialize_with = "name_and_namespace")]
    pub addon: Option<AddonKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<ObjectId>>,
    pub message: String,
}

fn name_and_namespace<S: Serializer>(addon: &Option<AddonKey>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(
        addon
            .iter()
            .flat_map(|key| [("addon", &key.name), ("addonNamespace", &key.namespace)]),
    )
}

impl Error {
    pub fn of_pass(message: impl fmt::Display) -> Self {
        Self {
            addon: None,
            object: None,
            message: message.to_string(),
        }
    }

    pub fn reading_records(error: impl fmt::Display) -> Self {
        Self::of_pass(format!("cannot read the addons' records: {error}"))
    }

    pub fn of_addon(addon: &AddonKey, message: impl fmt::Display) -> Self {
        Self {
            addon: Some(addon.clone()),
            ..Self::of_pass(message)
        }
    }

    pub fn of_object(addon: &AddonKey, object: &ObjectId, message: impl fmt::Display) -> Self {
        Self {
            object: Some(Box::new(object.clone())),
            ..Self::of_addon(addon, message)
        }
    }

    /// A line for each error, but only so many for one addon, so that every addon is seen.
    pub fn summarised(errors: &[Self]) -> Vec<String> {
        const SHOWN: usize = 10;
        let mut lines = Vec::new();
        for group in errors.chunk_by(|a, b| a.addon == b.addon) {
            lines.extend(group.iter().take(SHOWN).map(Self::to_string));
            if let Some(next) = group.get(SHOWN) {
                lines.push(
                    Self {
                        object: None,
                        message: format!("and {} more", group.len() - SHOWN),
                        ..next.clone()
                    }
                    .to_string(),
                );
            }
        }
        lines
    }

    /// The error without its addon's name.
    pub fn detail(&self) -> String {
        match &self.object {
            Some(object) => format!("{object}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(addon) = &self.addon {
            write!(f, "addon {:?}: ", addon.name)?;
        }
        f.write_str(&self.detail())
    }
}

impl std::error::Error for Error {}
