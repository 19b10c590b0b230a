//! A last look at revisions that are about to be replaced, so that the history knows whether a
//! rollback may go back to them. What the plan's own reads have shown Ready is not read again.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::reconciler::Depth;
use crate::addon::history::Mark;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::health::{Health, Rule, needs_content};
use crate::k8s::object::ObjectId;
use crate::monitor::Monitor;
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::facts::Verdict;
use crate::plan::live::LiveState;
use crate::report::snapshot::{AddonView, StatusSnapshot};

pub struct LastLook {
    addons: BTreeSet<AddonKey>,
    /// Those that are Ready by their metadata, and the CRDs that the plan is about to read.
    spared: HashSet<ObjectId>,
    /// Of those CRDs, the ones that have not turned out to be Ready.
    doubted: RefCell<HashSet<ObjectId>>,
}

/// Whether it is about to be upgraded, and its revision has not been seen Ready.
fn is_unproven(addon: &DesiredAddon, desired: &DesiredState) -> bool {
    let installed = &addon.installed;
    let running = addon
        .history()
        .and_then(|it| it.running(&installed.lifecycle));
    addon.applies_now()
        && addon.is_due()
        && running.map_or(addon.may_save_previous(&desired.pass), |it| {
            !it.is(Mark::SeenReady)
        })
        && addon.verdict == Verdict::Unknown
        && !installed.lifecycle.is_unfinished()
        && !installed.is_stale
}

impl LastLook {
    /// Each of `changed_crds` is to be given to [`Self::note_crd`].
    pub fn new(
        desired: &DesiredState,
        depth: Depth,
        live: &LiveState,
        changed_crds: HashSet<&ObjectId>,
    ) -> Self {
        let addons = desired.addons.iter();
        let addons =
            Vec::from_iter(addons.filter(|it| depth == Depth::Apply && is_unproven(it, desired)));
        let states = addons.iter().filter_map(|it| it.installed.state());
        let rules: Vec<Rule> = states.flat_map(|it| it.settings.health.clone()).collect();
        let (mut spared, mut doubted) = (HashSet::new(), HashSet::new());
        let inventory = addons.iter().flat_map(|it| it.installed.inventory());
        for id in inventory.filter(|it| it.is_declared()).map(|it| &it.object) {
            if changed_crds.contains(id) && rules.iter().all(|it| it.kind != id.kind) {
                doubted.insert(id.clone());
            } else if needs_content(id, &rules) || live.get(id).is_none_or(|it| it.is_terminating())
            {
                continue;
            }
            spared.insert(id.clone());
        }
        Self {
            addons: addons.iter().map(|it| it.key.clone()).collect(),
            spared,
            doubted: doubted.into(),
        }
    }

    pub fn note_crd(&self, live: &Value) {
        if Health::of(live).is_ready() {
            self.doubted.borrow_mut().remove(&ObjectId::of(live));
        }
    }

    /// Judges the other objects.
    pub async fn read(&self, cluster: &Cluster) -> std::rc::Rc<StatusSnapshot> {
        match self.addons.is_empty() {
            true => Default::default(),
            false => Monitor::of_the_rest(cluster, self.addons.clone(), self.spared.clone()).await,
        }
    }

    /// The addons whose revision is Ready.
    pub fn ready(self, snapshot: &StatusSnapshot) -> BTreeSet<AddonKey> {
        let doubted = self.doubted.into_inner();
        let is_ready = |addon: &&AddonView| {
            snapshot.verdict(&addon.key) == Verdict::Ready
                && addon.objects.iter().all(|it| !doubted.contains(&it.id))
        };
        let ready = snapshot.addons.iter().filter(is_ready);
        ready.map(|it| it.key.clone()).collect()
    }
}
