//! One item of `ignore`, as an entry or an override declares it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::addon::overrides::Target;

/// Fields of some of an addon's objects that are never changed once the object exists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Ignore {
    pub target: Target,
    /// JSONPaths, such as `.spec.replicas`. With none, the whole object is only ever created.
    pub fields: Vec<String>,
    /// Lets the target match nothing.
    pub optional: bool,
    #[serde(skip)]
    pub place: Place,
}

/// Where a setting is written, which makes no difference between two.
#[derive(Clone, Debug, Default, Eq)]
pub struct Place {
    /// `None` for the entry itself.
    pub file: Option<String>,
    pub line: usize,
}

impl PartialEq for Place {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
