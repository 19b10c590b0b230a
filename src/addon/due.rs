//! Revisions that a channel offers and the last pass did not apply, noted for `status` to show.
//! Nothing else depends on these notes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::installed::Installed;
use super::record::{AddonKey, Revision};
use super::rollback::label;

/// It has the state's label, so it is listed and watched with the state. The first release ignores it.
pub const CONFIG_MAP: &str = "channels-due-revisions";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DueRevision {
    pub addon: AddonKey,
    pub channel: String,
    pub revision: Revision,
    pub version: String,
    pub reason: DueReason,
    pub message: String,
    /// The hash that the record had. Whoever changes that has overtaken this note.
    pub recorded: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DueReason {
    Dependency,
    Hook,
    Paused,
    Held,
    Failed,
    /// kOps applied it, and we cannot take it over.
    NotAdopted,
}

impl DueRevision {
    pub fn recorded_hash(installed: &Installed) -> Option<String> {
        installed
            .record
            .as_ref()
            .map(|record| record.manifest_hash.clone())
    }
}

impl fmt::Display for DueRevision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.reason {
            DueReason::Failed => "could not be applied",
            DueReason::NotAdopted => "is not adopted",
            _ => "is pending",
        };
        write!(
            f,
            "{} {state}: {}",
            label(&self.version, &self.revision),
            self.message
        )
    }
}
