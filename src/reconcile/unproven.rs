//! A last look at revisions that are about to be replaced, so that the history knows whether a
//! rollback may go back to them.

use std::rc::Rc;

use serde_json::Value;

use super::reader::Reader;
use super::reconciler::Depth;
use crate::addon::history::Mark;
use crate::addon::record::AddonKey;
use crate::addon::state::InventoryEntry;
use crate::health::{Context, Rule, judge};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::desired::DesiredState;
use crate::plan::facts::{AddonFacts, Verdict};
use crate::report::snapshot::StatusSnapshot;

pub struct Unproven {
    key: AddonKey,
    workload: Option<(ApiResource, ObjectId)>,
    rules: Vec<Rule>,
}

impl Reader<'_> {
    /// The addons that are about to be upgraded, and whose revision has not been seen Ready.
    /// This is the last chance to see that, and only their history needs it.
    pub fn unproven(&self, desired: &DesiredState) -> Vec<Unproven> {
        let is_unproven = |addon: &AddonFacts| {
            let running = addon
                .history()
                .and_then(|it| it.running(&addon.installed.lifecycle));
            running.map_or(addon.may_save_previous(&desired.pass), |it| {
                !it.is(Mark::SeenReady)
            }) && addon.verdict == Verdict::Unknown
                && !addon.installed.lifecycle.is_unfinished()
                && !addon.installed.is_stale
        };
        let upgraded = desired
            .addons
            .iter()
            .filter(|it| it.applies_now() && it.is_due());
        let unproven = upgraded.filter(|it| self.depth == Depth::Apply && is_unproven(it));
        let workload = |addon: &AddonFacts| {
            let inventory = addon.installed.inventory().iter();
            let mut workloads =
                inventory.filter(|it| it.is_declared() && it.object.group == "apps");
            workloads.find_map(
                |InventoryEntry {
                     object, version, ..
                 }| {
                    let found = desired
                        .pass
                        .discovery
                        .find(&object.group, &object.kind, version);
                    Some((found.ok()??.clone(), object.clone()))
                },
            )
        };
        let unproven = unproven.map(|addon| Unproven {
            key: addon.key.clone(),
            workload: workload(addon),
            rules: (addon.installed.state().map(|it| it.settings.health.clone()))
                .unwrap_or_default(),
        });
        unproven.collect()
    }

    /// The health of those that may be Ready. One workload that is not spares reading all the rest.
    pub async fn last_look(&self, addons: Vec<Unproven>) -> Rc<StatusSnapshot> {
        let may_be_ready = async |addon: Unproven| {
            let context = Context {
                rules: &addon.rules,
                ..Context::default()
            };
            if let Some((resource, id)) = &addon.workload
                && let Ok(Some(live)) = self.cluster.get::<Value>(resource, id).await
                && !judge(&live, &context).is_ready()
            {
                return None;
            }
            Some(addon.key)
        };
        let scope = self.cluster.each(addons, may_be_ready).await;
        self.snapshot(scope.into_iter().flatten().collect()).await
    }
}
