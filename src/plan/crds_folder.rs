//! The CRDs of a chart's `crds/` folder. Many charts ship a copy of the same one, and Helm makes it
//! only if it is missing. We upgrade those that are ours, and leave the others alone.

use std::collections::BTreeSet;

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::about;
use super::existing;
use super::facts::PassFacts;
use super::live::takes_ownership;
use super::object::{DesiredObject, Sending};
use super::planner::Planner;
use super::whole::{AddonPlan, Plan};
use crate::addon::helm::Release;
use crate::addon::state::{InventoryEntry, MadeBy, Role};
use crate::k8s::metadata::Metadata;

/// How one that is another tool's is sent.
pub const LEFT_ALONE: Sending =
    Sending::ToCreate("it is from the chart's crds/ folder, and is another tool's");

/// Whether the CRD is ours, as far as that shows without asking which Helm release brought it.
pub fn is_ours(
    addon: &DesiredAddon,
    pass: &PassFacts,
    crd: &DesiredObject,
    live: &Metadata,
) -> bool {
    let states = pass.installation.addons.values();
    let mut entries = states.filter_map(|it| it.state()?.entry(&crd.object.id));
    takes_ownership(addon, &pass.policy)
        || (existing::is_from_a_channel(live) && !existing::is_marked(live))
        || entries.any(|it| it.crds_folder == Some(MadeBy::Us) && it.is(live, false))
}

pub fn warning(crd: &DesiredObject, live: &Metadata) -> String {
    let managers: BTreeSet<&str> = live.other_entries().map(|it| &*it.manager).collect();
    let whose = match Release::of(live) {
        Some(release) => format!("the Helm release {}/{}", release.namespace, release.name),
        None if managers.is_empty() => "another tool".to_owned(),
        None => format!("another tool ({})", Vec::from_iter(managers).join(", ")),
    };
    format!(
        "{}: it belongs to {whose}, so the copy in the chart's crds/ folder is not applied; --take-ownership takes it over",
        crd.object.id
    )
}

impl Planner<'_> {
    /// Notes in the inventory whose each of these CRDs is. A current addon takes over those that it
    /// has left alone, if that is asked for.
    pub fn plan_crds_folder(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        if !desired.has_objects_planned() || addon.action.is_idle() {
            return;
        }
        for crd in desired.objects().iter().filter(|it| it.object.id.is_crd()) {
            let id = &crd.object.id;
            let Some(entry) = addon.state.entry(id).cloned() else {
                continue;
            };
            let stored = desired.installed.state().and_then(|it| it.entry(id));
            let stored = stored.and_then(|it| it.crds_folder);
            let made_by = match crd.sending {
                // The history does not have the mark.
                _ if desired.takes_from_history() => stored,
                _ if !crd.is_from_crds_folder => None,
                LEFT_ALONE => Some(MadeBy::Another),
                _ => Some(MadeBy::Us),
            };
            let role = self.owners.role(desired, id);
            let is_sent = addon.applies.iter().any(|op| op.object.id == *id);
            if addon.action != Action::Maintain {
                addon.state_mut().update(InventoryEntry {
                    crds_folder: made_by,
                    ..entry
                });
            } else if made_by == Some(MadeBy::Another) && entry.role != role {
                // No apply will come to confirm that it has changed hands.
                addon.state_mut().update(InventoryEntry { role, ..entry });
            } else if (stored, made_by) == (Some(MadeBy::Another), Some(MadeBy::Us))
                && role == Role::Owned
                && self.live.get(id).is_some()
                && !is_sent
            {
                let op = self.apply_op(addon, crd, role).ok().flatten();
                addon.applies.extend(op);
                addon.drift.retain(|it| it.id != *id);
            }
            for op in addon.applies.iter_mut().filter(|op| op.object.id == *id) {
                op.entry.crds_folder = made_by.map(|_| MadeBy::Us);
            }
            if let Some(other) = self.owners.other_applier(id, &addon.key)
                && (made_by, role) == (Some(MadeBy::Us), Role::Shared)
                && desired.applies_revision()
            {
                let text = format!(
                    "{id}: addon {:?} applies it, so the copy in the chart's crds/ folder is not applied",
                    other.name
                );
                plan.warnings.push(about(&addon.key, text));
            }
        }
    }
}
