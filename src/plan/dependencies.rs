//! Which addons wait for which.

use std::collections::HashSet;

use super::facts::{AddonFacts, Facts, SkipReason};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::record::AddonKey;

impl Facts {
    fn dependencies<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a AddonFacts> {
        let offered = self.addons.iter().filter(|other| other.offer.is_some());
        offered.filter(move |other| other.key.name == name)
    }

    /// The addons whose health decides whether another may be applied.
    pub fn dependencies_to_judge(&self) -> impl Iterator<Item = &AddonKey> {
        let names = self.addons.iter().flat_map(AddonFacts::heeded_dependencies);
        names
            .flat_map(|name| self.dependencies(name))
            .filter(|other| other.is_settled() && other.skip != Some(SkipReason::NotSelected))
            .map(|other| &other.key)
    }

    /// Has each addon wait for those of its dependencies that are not `ready`.
    pub fn await_dependencies(&mut self, ready: &HashSet<AddonKey>) {
        for index in 0..self.addons.len() {
            let is_awaited = |name: &&String| {
                let mut dependencies = self.dependencies(name).peekable();
                // A name that no addon has is in a channel that failed to load.
                dependencies.peek().is_none()
                    || dependencies.any(|other| {
                        other.skip != Some(SkipReason::NotSelected)
                            && !(other.is_settled() && ready.contains(&other.key))
                    })
            };
            let names = self.addons[index].heeded_dependencies().iter();
            self.addons[index].waits_for = names.filter(is_awaited).cloned().collect();
        }
    }
}

impl AddonFacts {
    fn heeded_dependencies(&self) -> &[String] {
        let offer = self.usable_offer().filter(|_| self.is_due());
        offer.map_or(&[], |offer| &offer.entry.depends_on)
    }

    /// Whether what runs now is what will go on running.
    fn is_settled(&self) -> bool {
        let has_failed = match &self.installed.lifecycle {
            Lifecycle::Held(hold) => hold.cause.is_some(),
            lifecycle => lifecycle.is_unfinished(),
        };
        (!self.is_due() && !has_failed)
            || matches!(
                self.skip,
                Some(SkipReason::Paused | SkipReason::NewerServer(_) | SkipReason::Gated(_))
            )
    }
}
