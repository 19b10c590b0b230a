//! The annotations that keep a rollback in force, and that let any runner begin one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::channel::RollingUpdate;
use super::record::{AddonKey, AnnotationPatch, PAUSED_PREFIX, Revision};

pub const ROLLBACK_PREFIX: &str = "rollback.channels.addons.k8s.io/";
pub const ROLLOUT_PREFIX: &str = "rollout.channels.addons.k8s.io/";
/// The value of the pause annotation that only keeps the first release from undoing a rollback.
pub const PAUSED_FOR_ROLLBACK: &str = "rolled-back";

/// An addon is held at an earlier revision. This counts only while kOps's record names `rejected`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollback {
    pub rejected: Revision,
    /// Only kOps's record named `rejected`, so no more of it is known than its id and hash.
    pub known_by_record: bool,
    pub rejected_version: String,
    pub to: Revision,
    /// That revision's number in the history, and its version.
    pub number: u64,
    pub version: String,
    /// What caused an automatic rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The nodes that the rollback marks for rolling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<RollingUpdate>,
}

/// An upgrade that is rolled back if it fails. Its prune and node marks wait until it is Ready.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub revision: Revision,
    /// The number in the history of the revision to go back to.
    pub fallback: u64,
    /// `None` once it has passed with nothing wrong that may cause a rollback.
    pub deadline: Option<Timestamp>,
    /// The seconds that it has from the end of its apply.
    pub seconds: u64,
    /// Whether all its objects have been applied.
    pub applied: bool,
    pub nodes: Option<RollingUpdate>,
}

impl Rollout {
    /// With a deadline counted from `now`.
    pub fn starting(self, now: Timestamp) -> Self {
        let deadline = now.checked_add(std::time::Duration::from_secs(self.seconds));
        Self {
            deadline: Some(deadline.unwrap_or(Timestamp::MAX)),
            ..self
        }
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// A revision as people know it: by its version, or else by the start of its hash.
pub fn label(version: &str, revision: &Revision) -> String {
    let hash = if revision.manifest_hash.is_empty() {
        &revision.content
    } else {
        &revision.manifest_hash
    };
    match version {
        "" => hash.chars().take(12).collect(),
        version => version.to_owned(),
    }
}

impl Rollback {
    pub fn rejects(&self, revision: &Revision) -> bool {
        let Revision {
            id, manifest_hash, ..
        } = &self.rejected;
        self.rejected == *revision
            || (self.known_by_record
                && (id, manifest_hash) == (&revision.id, &revision.manifest_hash))
    }

    /// That the addon is held, at what, why, and how that ends.
    pub fn describe(&self, addon: &AddonKey) -> String {
        let how = match &self.cause {
            Some(cause) => format!("automatically ({cause})"),
            None => "by hand".to_owned(),
        };
        format!(
            "it is held at revision {} ({}), as {} was rolled back {how}; a new revision in the channel, or `channels retry addon {}`, ends that",
            self.number,
            label(&self.version, &self.to),
            label(&self.rejected_version, &self.rejected),
            addon.name
        )
    }
}

impl AnnotationPatch {
    pub fn rollback(addon: &AddonKey, rollback: Option<&Rollback>) -> Self {
        Self::new(ROLLBACK_PREFIX, addon, rollback)
    }

    pub fn rollout(addon: &AddonKey, rollout: Option<&Rollout>) -> Self {
        Self::new(ROLLOUT_PREFIX, addon, rollout)
    }

    pub fn paused_for_rollback(addon: &AddonKey) -> Self {
        Self {
            namespace: addon.namespace.clone(),
            annotation: format!("{PAUSED_PREFIX}{}", addon.name),
            value: Some(PAUSED_FOR_ROLLBACK.to_owned()),
        }
    }
}
