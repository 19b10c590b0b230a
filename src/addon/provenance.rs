//! Who applied a revision, and who signed the files that it came from.

use serde::{Deserialize, Serialize};

/// What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    /// The Kubernetes user that last applied it.
    pub actor: String,
    /// The user that it was first saved with, if another has applied it since.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub first_actor: String,
    #[serde(flatten)]
    pub channel: Signoff,
    /// The other signed files that override it, or overrode the revision before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<SignedOverrides>,
}

/// What a verified signature says of where its file comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signoff {
    pub signer: String,
    pub commit: String,
    /// Whether the tree had changes that the commit lacks.
    pub dirty: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SignedOverrides {
    pub file: String,
    #[serde(flatten)]
    pub signoff: Signoff,
}

impl Provenance {
    /// For a revision that is applied again, so that the user who began it is not forgotten.
    pub fn after(mut self, earlier: Self) -> Self {
        let first = match earlier.first_actor.is_empty() {
            true => earlier.actor,
            false => earlier.first_actor,
        };
        if first != self.actor {
            self.first_actor = first;
        }
        self
    }
}
