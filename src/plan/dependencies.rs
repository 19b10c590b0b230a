//! Which addons wait for which.

use std::collections::HashSet;

use super::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use super::rollout::RolloutStep;
use crate::addon::record::AddonKey;

impl DesiredState {
    fn dependencies<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a DesiredAddon> {
        self.addons
            .iter()
            .filter(move |other| other.key.name == name)
    }

    /// The addons whose health decides whether another may be applied.
    pub fn dependencies_to_judge(&self) -> Vec<AddonKey> {
        let names = self
            .addons
            .iter()
            .filter(|addon| addon.heeds_dependencies())
            .flat_map(|addon| &addon.entry.depends_on);
        let dependencies = names.flat_map(|name| self.dependencies(name));
        dependencies
            .filter(|other| other.is_settled() && other.hold != Some(Hold::NotSelected))
            .map(|other| other.key.clone())
            .collect()
    }

    /// Has each addon wait for those of its dependencies that are not `ready`.
    pub fn await_dependencies(&mut self, ready: &HashSet<AddonKey>) {
        for index in 0..self.addons.len() {
            let is_awaited = |name: &&String| {
                let mut dependencies = self.dependencies(name).peekable();
                // A name that no addon has is in a channel that failed to load.
                dependencies.peek().is_none()
                    || dependencies.any(|other| {
                        other.hold != Some(Hold::NotSelected)
                            && !(other.is_settled() && ready.contains(&other.key))
                    })
            };
            let addon = &self.addons[index];
            if addon.heeds_dependencies() {
                self.addons[index].waits_for = addon
                    .entry
                    .depends_on
                    .iter()
                    .filter(is_awaited)
                    .cloned()
                    .collect();
            }
        }
    }
}

impl DesiredAddon {
    /// Going back, or finishing what is Ready, waits for nothing.
    fn heeds_dependencies(&self) -> bool {
        self.has_new_revision()
            && self.rollback.is_none()
            && self.rollout != Some(RolloutStep::Finish)
    }

    /// Whether what runs now is what will go on running.
    fn is_settled(&self) -> bool {
        let has_failed = self.rollback.as_ref().is_some_and(|it| it.cause.is_some());
        (self.sync_status() != SyncStatus::OutOfSync && !has_failed)
            || matches!(self.hold, Some(Hold::Paused | Hold::NewerServer(_)))
    }
}
