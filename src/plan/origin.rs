//! Whether an existing object is an addon's own, or one that it found.

use std::collections::BTreeSet;

use super::existing;
use super::planner::Planner;
use super::whole::AddonPlan;
use crate::addon::state::InventoryEntry;
use crate::k8s::metadata::{Metadata, OWN_MANAGER};
use crate::k8s::object::ObjectId;

#[derive(Default)]
pub struct Origin {
    pub is_found: bool,
    /// Who has written it, if no inventory has it.
    pub managers: Option<BTreeSet<String>>,
}

impl Planner<'_> {
    pub fn takes_ownership(&self, addon: &AddonPlan) -> bool {
        self.pass.policy.take_ownership || addon.entry.take_ownership
    }

    pub fn origin(&self, addon: &AddonPlan, id: &ObjectId, live: &Metadata) -> Origin {
        let states = self
            .pass
            .installation
            .addons
            .values()
            .filter_map(|it| it.state());
        let entries = states.filter_map(|state| state.entry(id));
        let known: Vec<&InventoryEntry> = entries
            .filter(|it| (it.found && it.unconfirmed) || it.is(live, addon.was_restored))
            .collect();
        // An apply that owns no field leaves no trace, so there only kOps's record can tell.
        let kops_was_here =
            addon.installed.record.is_some() && addon.installed.trusted_state().is_none();
        let is_ours = existing::is_from_a_channel(live) || (kops_was_here && live.may_be_ours());
        let is_found = existing::is_marked(live)
            || known.iter().any(|entry| entry.found)
            || (known.is_empty() && !is_ours);
        let managers = live
            .managed_fields
            .iter()
            .filter(|it| it.subresource != "status" && it.manager != OWN_MANAGER);
        let is_new =
            known.is_empty() && (is_found || addon.installed.lifecycle.running().is_none());
        Origin {
            is_found: is_found && !self.takes_ownership(addon),
            managers: is_new.then(|| managers.map(|entry| entry.manager.clone()).collect()),
        }
    }

    /// Makes the objects that the addon found its own, if that is asked for.
    pub fn plan_claims(&self, addon: &mut AddonPlan) {
        if !self.takes_ownership(addon) {
            return;
        }
        for entry in addon
            .state
            .clone()
            .inventory
            .iter()
            .filter(|it| it.role.is_owned())
        {
            let id = &entry.object;
            if let Some(live) = self.live.get(id)
                && (entry.found || existing::is_marked(live))
                && let Ok(Some(resource)) =
                    self.pass
                        .discovery
                        .find(&id.group, &id.kind, &entry.version)
            {
                addon
                    .claims
                    .push((id.clone(), resource.clone(), existing::no_marks(live)));
                addon.state_mut().update(InventoryEntry {
                    found: false,
                    ..entry.clone()
                });
            }
        }
    }
}
