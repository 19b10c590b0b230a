//! A revision that a channel offers and the last pass did not apply.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{AddonKey, Revision};
use super::state::ObjectSet;

/// A note for `status`, and for the prunes of other addons. No step of the addon depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DueRevision {
    pub addon: AddonKey,
    pub channel: String,
    pub revision: Revision,
    pub version: String,
    pub reason: DueReason,
    pub message: String,
    /// When its wait for another cluster or a window is over, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The hash of the revision that ran. Whoever changes that has overtaken this note.
    pub recorded: Option<String>,
    /// What the revision declares, if its manifest has been read.
    #[serde(default, skip_serializing_if = "ObjectSet::is_empty")]
    pub objects: ObjectSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DueReason {
    Dependency,
    Hook,
    Paused,
    /// It is skipped for another reason.
    Held,
    Failed,
    /// kOps applied it, and we cannot take it over.
    NotAdopted,
    Follow,
    Window,
}

/// What keeps an upgrade from beginning yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    /// `Follow` or `Window`.
    pub reason: DueReason,
    /// It is stored, so it must not change from one pass to the next while nothing else does.
    pub message: String,
    pub until: Option<Timestamp>,
    /// By this runner's clock.
    pub look_again: Option<Timestamp>,
}

impl DueReason {
    /// Whether it is only a matter of time, and nothing that a person has to see to.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Hook | Self::Follow | Self::Window)
    }
}

impl fmt::Display for DueRevision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.reason {
            DueReason::Failed => "could not be applied",
            DueReason::NotAdopted => "is not adopted",
            _ => "is pending",
        };
        let label = self.revision.label(&self.version);
        write!(f, "{label} {state}: {}", self.message)
    }
}
