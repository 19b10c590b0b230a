//! The overrides that an entry carries until its manifest is read, and the files that gave them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::images::ImageRule;
use super::patch::Patch;
use crate::health::Rule;
use crate::sops::Salt;

/// A file with overrides: its URL as it is recorded, and as messages name it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub url: String,
    pub file: String,
}

/// The overrides for one entry that depend on its objects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attached {
    pub(super) patches: Vec<(Origin, Patch)>,
    pub(super) images: Vec<(Origin, ImageRule)>,
    pub(super) health: Vec<(Origin, Rule)>,
    pub(super) in_force: BTreeSet<InForce>,
    /// The names of the entry's values that were encrypted.
    pub(crate) decrypted_values: BTreeSet<String>,
    /// Of the encrypted files that its values, patches and image rules come from.
    pub(crate) salt: Salt,
}

/// One override that an addon was applied with. It holds no patch and no value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InForce {
    pub file: String,
    pub target: String,
}

impl InForce {
    pub(super) const GATES: &str = "gates";

    /// Whether it says only when an upgrade may begin, and so changes nothing of what runs.
    pub fn is_gate(&self) -> bool {
        self.target == Self::GATES
    }
}

impl Origin {
    pub(super) fn in_force(&self, target: String) -> InForce {
        InForce {
            file: self.url.clone(),
            target,
        }
    }
}
