//! Taking an addon's objects over from a Helm release.

use std::collections::BTreeSet;

use super::crds_folder;
use super::desired::DesiredAddon;
use super::ops::{HelmTakeover, StoredRelease};
use super::planner::Planner;
use super::resolve::possible_ids;
use super::whole::AddonPlan;
use crate::addon::helm::Release;
use crate::k8s::object::ObjectId;

impl Planner<'_> {
    /// The annotations outlast a release, so these are only candidates until its storage is read.
    pub fn find_helm_releases(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let takes_ownership = self.takes_ownership(addon);
        if desired.takes_from_history() || !(takes_ownership || desired.applies_revision()) {
            return;
        }
        let inventory = desired
            .installed
            .inventory()
            .iter()
            .filter(|entry| entry.is_declared() && desired.manifest().is_none());
        // Another tool's CRD may name the release that it belongs to.
        let declared = desired.objects().iter();
        let declared = declared.filter(|it| it.sending != crds_folder::LEFT_ALONE);
        let ids = (declared.map(|it| &it.object.id)).chain(inventory.map(|entry| &entry.object));
        let releases: BTreeSet<Release> = ids
            .filter_map(|id| Release::of(self.live.get(id)?))
            .collect();
        let takeover = |release| HelmTakeover {
            release,
            takes_ownership,
            retires: false,
            uncovered: Vec::new(),
            obstacle: String::new(),
            records: Vec::new(),
        };
        addon.helm = releases.into_iter().map(takeover).collect();
    }
}

impl AddonPlan {
    /// Takes what was read for each candidate, in order.
    pub(super) fn add_helm_releases(&mut self, stored: Vec<Option<StoredRelease>>) {
        for (mut takeover, stored) in std::mem::take(&mut self.helm).into_iter().zip(stored) {
            let Some(stored) = stored else { continue };
            // A chart may leave a namespace out, or give one to a kind that has none.
            let is_covered = |id: &ObjectId| {
                let mut ids = possible_ids(id, &takeover.release.namespace).into_iter();
                ids.any(|id| self.state.declares(&id))
            };
            match stored.objects {
                Ok(ids) => {
                    takeover.uncovered = Vec::from_iter(
                        ids.into_iter()
                            .filter(|id| !is_covered(id))
                            .collect::<BTreeSet<_>>(),
                    )
                }
                Err(why) => takeover.obstacle = why,
            }
            takeover.retires = takeover.takes_ownership
                && takeover.uncovered.is_empty()
                && takeover.obstacle.is_empty();
            takeover.records = stored.records;
            self.helm.push(takeover);
        }
    }
}
