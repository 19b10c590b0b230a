//! What the operator asks of a pass.

use std::time::Duration;

use super::object_diff::DiffDetail;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::record::AddonKey;

/// Addons are named as the operator typed them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    /// Bring the cluster to the channels.
    #[default]
    Apply,
    Rollback {
        name: String,
        to: Option<u64>,
    },
    Remove(Vec<String>),
    Retry(Vec<String>),
}

impl Goal {
    pub fn names(&self) -> &[String] {
        match self {
            Self::Apply => &[],
            Self::Rollback { name, .. } => std::slice::from_ref(name),
            Self::Remove(names) | Self::Retry(names) => names,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub goal: Goal,
    pub drift: DriftMode,
    pub max_deletes: usize,
    pub remove_orphans: bool,
    pub allow_downgrade: bool,
    pub take_ownership: bool,
    pub allow_field_loss: bool,
    pub strict: bool,
    /// How long an upgrade has to become Ready, where its entry does not say.
    pub rollback_after: Option<Duration>,
    /// How long it then has to stay Ready.
    pub min_ready: Option<Duration>,
    /// How many revisions of each addon to keep.
    pub history: usize,
    /// The only addons to apply, as the operator typed them. Empty for all.
    pub only: Vec<String>,
    /// Whether upgrades wait for no other cluster and no window.
    pub skips_gates: bool,
    pub forget_overrides: bool,
    pub skip_hash_check: bool,
    pub diff_detail: DiffDetail,
    /// The plan is only shown, so what the user has no right to see is left unchecked.
    pub may_only_read: bool,
}

impl Policy {
    /// Whether `only` lets the addon through.
    pub fn selects(&self, addon: &AddonKey) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| addon.answers_to(name))
    }

    pub fn rollback_after_for(&self, entry: &Entry) -> Option<Duration> {
        entry.rollback.map(|it| it.after).or(self.rollback_after)
    }

    pub fn min_ready_for(&self, entry: &Entry) -> Option<Duration> {
        let own = entry.rollback.and_then(|it| it.min_ready);
        own.or(self.min_ready)
            .or(self.rollback_after_for(entry).map(|it| it / 10))
    }
}
