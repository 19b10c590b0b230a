//! Where an addon stands. It is stored whole in one object, so each step is one write.
//!
//! `plan/decide/mod.rs` chooses the steps, and `docs/architecture.md` has a diagram of them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::arrival::Arrival;
use super::channel::RollingUpdate;
use super::hooks::HookProgress;
use super::record::{AddonKey, Record, Revision};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::object::ObjectId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all_fields = "camelCase")]
#[expect(
    clippy::large_enum_variant,
    reason = "An addon has only a few of these."
)]
pub enum Lifecycle {
    #[default]
    Absent,
    /// kOps applied it, and only its record says what runs.
    Recorded {
        running: Versioned,
    },
    Current {
        running: Versioned,
        /// The objects came from the history, which restores no CRD. So the same revision is due
        /// once a channel offers it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        restored: bool,
    },
    Applying(Attempt),
    /// The revision is applied, and is rolled back unless it becomes Ready.
    Verifying {
        running: Versioned,
        protection: Protection,
        nodes: Option<RollingUpdate>,
    },
    /// It has become Ready, and its prune and its node marks are due.
    Finishing {
        running: Versioned,
        nodes: Option<RollingUpdate>,
    },
    RollingBack {
        hold: Hold,
        /// The number in the history of the revision that is left, if it was saved.
        left: Option<u64>,
        /// Whether nodes may have rolled to that revision.
        marks_nodes: bool,
        failure: Option<Failure>,
    },
    Held(Hold),
    Removing {
        running: Option<Versioned>,
    },
}

/// A revision, with the version that its entry gave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versioned {
    #[serde(flatten)]
    pub revision: Revision,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// How it came to this cluster, if its manifest has objects that depend on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
}

/// An install or an upgrade that has begun and not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    /// The last revision that was applied whole. A first install has none.
    pub from: Option<Versioned>,
    pub to: Versioned,
    /// The nodes that it marks for rolling.
    pub nodes: Option<RollingUpdate>,
    pub hooks: Option<HookProgress>,
    pub protection: Option<Protection>,
    /// Why no rollback could follow it. Once it has begun, the inventory no longer shows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unserved: Option<ObjectId>,
    pub failure: Option<Failure>,
}

/// What an automatic rollback needs to know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Protection {
    /// The number in the history of the revision to go back to.
    pub fallback: u64,
    /// How long the apply has, and then how long the revision has to become Ready.
    pub seconds: u64,
    /// `None` once it has passed, and no rollback has come of that.
    pub deadline: Option<Timestamp>,
    /// How long it has to stay Ready.
    pub min_ready_millis: u64,
    /// When the first revision since `fallback` began to be applied.
    pub began: Option<Timestamp>,
    pub steady: Option<Steady>,
}

/// A time for which a revision has been Ready without a break.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steady {
    pub since: Timestamp,
    /// The restarts of containers from before then.
    pub restarts: Fingerprint,
}

/// An addon stays at an earlier revision, and the rejected one is not applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hold {
    pub rejected: Versioned,
    /// Only kOps's record named `rejected`, so no more of it is known than its id and hash.
    pub known_by_record: bool,
    pub to: Versioned,
    /// The number of `to` in the history.
    pub number: u64,
    /// What caused an automatic rollback.
    pub cause: Option<String>,
}

/// Why a change has not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    /// Whether the server or a hook said no. Anything else may pass when it is tried again.
    pub is_final: bool,
}

impl Lifecycle {
    /// The last revision that was applied whole.
    pub fn running(&self) -> Option<&Versioned> {
        match self {
            Self::Absent => None,
            Self::Recorded { running }
            | Self::Current { running, .. }
            | Self::Verifying { running, .. }
            | Self::Finishing { running, .. } => Some(running),
            Self::Applying(Attempt { from: running, .. }) | Self::Removing { running } => {
                running.as_ref()
            }
            Self::RollingBack { hold, .. } => Some(&hold.rejected),
            Self::Held(hold) => Some(&hold.to),
        }
    }

    /// The revision that runs once no change is unfinished.
    pub fn target(&self) -> Option<&Versioned> {
        match self {
            Self::Applying(attempt) => Some(&attempt.to),
            Self::RollingBack { hold, .. } => Some(&hold.to),
            Self::Removing { .. } => None,
            _ => self.running(),
        }
    }

    /// What kOps's record is to name. A hold has it name the rejected revision, so that kOps does
    /// not apply that again either.
    pub fn recorded(&self) -> Option<&Revision> {
        let named = self.hold().map(|hold| &hold.rejected).or(self.running());
        named.map(|it| &it.revision)
    }

    /// Whether our own next step could have written this record.
    pub fn expects(&self, record: &Record) -> bool {
        let names = |it: &Versioned| record.satisfies(&it.revision);
        match self {
            Self::RollingBack { hold, .. } | Self::Held(hold) => {
                names(&hold.rejected) || names(&hold.to)
            }
            // What we could not apply, and has been recorded since, is kOps's work.
            Self::Applying(it) => {
                names(&it.to) && (it.failure.is_none() || it.protection.is_some())
            }
            _ => self.target().is_some_and(names),
        }
    }

    /// Whether the objects may be of two revisions.
    pub fn is_unfinished(&self) -> bool {
        matches!(
            self,
            Self::Applying(_) | Self::RollingBack { .. } | Self::Removing { .. }
        )
    }

    /// Whether the two are steps of one change, whatever has been learned in between.
    pub fn is_same_change(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.target().map(|it| &it.revision) == other.target().map(|it| &it.revision)
    }

    pub fn hold(&self) -> Option<&Hold> {
        match self {
            Self::RollingBack { hold, .. } | Self::Held(hold) => Some(hold),
            _ => None,
        }
    }

    pub fn protection(&self) -> Option<&Protection> {
        match self {
            Self::Applying(attempt) => attempt.protection.as_ref(),
            Self::Verifying { protection, .. } => Some(protection),
            _ => None,
        }
    }

    /// When it is rolled back, unless it is Ready by then.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.protection()?.deadline
    }

    /// The nodes that are yet to be marked for the revision that is applied.
    pub fn nodes(&self) -> Option<RollingUpdate> {
        match self {
            Self::Applying(Attempt { nodes, .. })
            | Self::Verifying { nodes, .. }
            | Self::Finishing { nodes, .. } => *nodes,
            _ => None,
        }
    }

    pub fn hooks(&self) -> Option<&HookProgress> {
        match self {
            Self::Applying(attempt) => attempt.hooks.as_ref(),
            _ => None,
        }
    }

    pub fn hooks_mut(&mut self) -> Option<&mut HookProgress> {
        match self {
            Self::Applying(attempt) => attempt.hooks.as_mut(),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Applying(Attempt { failure, .. }) | Self::RollingBack { failure, .. } => {
                failure.as_ref()
            }
            _ => None,
        }
    }

    /// What follows once every operation of its plan has succeeded.
    pub fn succeeded(self, now: Timestamp) -> Self {
        match self {
            Self::Applying(Attempt {
                to: running,
                protection: Some(protection),
                nodes,
                ..
            }) => Self::Verifying {
                running,
                protection: protection.starting(now),
                nodes,
            },
            Self::Applying(Attempt { to: running, .. }) | Self::Finishing { running, .. } => {
                Self::Current {
                    running,
                    restored: false,
                }
            }
            Self::RollingBack { hold, .. } => Self::Held(hold),
            Self::Removing { .. } => Self::Absent,
            at_rest => at_rest,
        }
    }

    /// What follows if one has failed.
    pub fn failed(mut self, why: Option<Failure>) -> Self {
        if let Self::Applying(Attempt { failure, .. }) | Self::RollingBack { failure, .. } =
            &mut self
        {
            *failure = why;
        }
        self
    }

    /// The same, with no rollback to come. The prune and the node marks go on waiting.
    pub fn without_deadline(mut self) -> Self {
        if let Self::Verifying { protection, .. }
        | Self::Applying(Attempt {
            protection: Some(protection),
            ..
        }) = &mut self
        {
            protection.deadline = None;
        }
        self
    }
}

impl Versioned {
    /// As much as a record tells.
    pub fn of_record(record: &Record) -> Self {
        Self {
            revision: record.revision(),
            ..Self::default()
        }
    }

    /// As people know it: by its version, or else by the start of its hash.
    pub fn label(&self) -> String {
        self.revision.label(&self.version)
    }

    /// The change of version that leads to it, as in `1.18.2 → 1.19.5`.
    pub fn change_from(&self, from: &str) -> String {
        match from.is_empty() || from == self.version {
            true => self.version.clone(),
            false => format!("{from} → {}", self.label()),
        }
    }
}

impl Protection {
    pub fn min_ready(&self) -> Duration {
        Duration::from_millis(self.min_ready_millis)
    }

    /// When it will have been Ready for long enough, if it is Ready.
    pub fn steady_until(&self) -> Option<Timestamp> {
        let until = self.steady.as_ref()?.since.checked_add(self.min_ready());
        Some(until.unwrap_or(Timestamp::MAX))
    }

    /// Whether a pod that was made at this time is a new one. The server's times are in whole seconds.
    pub fn covers_pod(&self, created: Option<Timestamp>) -> bool {
        let times = created.zip(self.began);
        times.is_none_or(|(created, began)| created.as_second() >= began.as_second())
    }

    /// With a deadline counted from `now`.
    pub fn starting(self, now: Timestamp) -> Self {
        let deadline = now.checked_add(Duration::from_secs(self.seconds));
        Self {
            deadline: Some(deadline.unwrap_or(Timestamp::MAX)),
            ..self
        }
    }
}

impl Hold {
    pub fn rejects(&self, revision: &Revision) -> bool {
        let rejected = &self.rejected.revision;
        rejected == revision
            || (self.known_by_record
                && rejected.id == revision.id
                && rejected.manifest_hash == revision.manifest_hash)
    }

    /// That the addon is held, at what, why, and how that ends.
    pub fn describe(&self, addon: &AddonKey) -> String {
        let how = match &self.cause {
            Some(cause) => format!("automatically ({cause})"),
            None => "by hand".to_owned(),
        };
        let (kept, rejected) = (&self.to.revision, &self.rejected.revision);
        let rejected =
            match kept.is_published_as(rejected) && kept != rejected && !self.known_by_record {
                true => "a change to only its overrides or values".to_owned(),
                false => self.rejected.label(),
            };
        format!(
            "it is held at revision {} ({}), as {rejected} was rolled back {how}; a new revision in the channel, or `channels retry addon {}`, ends that",
            self.number,
            self.to.label(),
            addon.name
        )
    }
}
