//! Takes the server's answers to the dry runs into a draft.

use std::collections::{HashMap, HashSet};

use super::Draft;
use crate::k8s::api_error::ApiError;
use crate::k8s::object::ObjectId;
use crate::plan::decide::Action;
use crate::plan::dry_run::{DryRun, Warning};
use crate::plan::error::{Problem, about};
use crate::plan::field_loss::FieldLoss;
use crate::plan::hooks;
use crate::plan::object_diff::ObjectDiff;
use crate::plan::ops::{Change, OpIndex, Purpose};
use crate::plan::prune::{Guard, PruneDecision};
use crate::plan::whole::{AddonPlan, Note};

impl Draft<'_> {
    pub fn add_dry_runs(
        &mut self,
        results: Vec<(OpIndex, DryRun, Option<ObjectDiff>)>,
        warnings: Vec<(OpIndex, Warning)>,
        losses: Vec<(OpIndex, Result<Vec<FieldLoss>, Problem>)>,
        is_outline: bool,
    ) {
        let mut refused = HashSet::new();
        for ((a, index), losses) in losses {
            let (addon, warnings) = (&mut self.plan.addons[a], &mut self.plan.warnings);
            if addon.add_field_losses(index, losses, (self.policy, is_outline), warnings) {
                refused.insert(a);
            }
        }
        let mut warned = Vec::new();
        for ((a, index), warning) in warnings {
            let addon = &mut self.plan.addons[a];
            let object = &addon.applies[index].object;
            match warning {
                Warning::Deprecation(text) if self.policy.strict => {
                    addon
                        .errors
                        .push(addon.error_at(object, Problem::Strict(text)));
                    refused.insert(a);
                }
                Warning::Deprecation(text) | Warning::Other(text) => {
                    warned.push(((a, index), text))
                }
            }
        }
        self.plan.add_server_warnings(warned);
        // From the last, so that an apply can be taken out.
        for ((a, index), result, diff) in results.into_iter().rev() {
            let addon = &mut self.plan.addons[a];
            let (is_waiting, is_blocked) = (addon.is_waiting(), addon.is_all_or_nothing());
            let is_rollback = addon.action == Action::RollBack;
            let op = &mut addon.applies[index];
            op.diff = diff;
            match result {
                DryRun::Accepted => {}
                DryRun::WithRemnants(handover) => op.handover = Some(handover),
                DryRun::Inconclusive(why) => op.unchecked = Some(why),
                DryRun::Recreate => op.change = Change::Recreate,
                // Its dependency may be what it lacks. It is tried again before it is applied.
                DryRun::Rejected(why) if is_waiting => {
                    op.unchecked = Some(format!("it waits, and a dry run fails for now: {why}"))
                }
                DryRun::Rejected(why)
                    if op.purpose == Purpose::RestoredHook && !why.is_transient() =>
                {
                    let id = addon.applies.remove(index).object.id;
                    addon
                        .notes
                        .push((id, Note::LeftAlone(hooks::NOT_RESTORED.into())));
                }
                DryRun::Rejected(why) if is_rollback && why.is_unchangeable() => {
                    let warning = addon.leave_unchangeable(index);
                    self.plan.warnings.push(about(&addon.key, warning));
                }
                DryRun::Rejected(why) => {
                    let problem = match is_blocked {
                        true => Problem::NotBegun(Box::new(why)),
                        false => Problem::DryRun(Box::new(why)),
                    };
                    addon
                        .errors
                        .insert(0, addon.error_at(&addon.applies[index].object, problem));
                    if is_blocked {
                        refused.insert(a);
                    }
                }
            }
        }
        for a in refused {
            let addon = &mut self.plan.addons[a];
            addon.refused = Some(Box::new(AddonPlan {
                applies: std::mem::take(&mut addon.applies),
                prunes: std::mem::take(&mut addon.prunes),
                hooks: std::mem::take(&mut addon.hooks),
                ..AddonPlan::default()
            }));
            addon.give_up(Action::Refuse);
        }
    }

    pub fn add_drift_previews(&mut self, mut diffs: HashMap<ObjectId, ObjectDiff>) {
        let drift = self
            .plan
            .addons
            .iter_mut()
            .flat_map(|addon| &mut addon.drift);
        for op in drift.filter_map(|drifted| drifted.preview.as_mut()) {
            op.diff = diffs.remove(&op.object.id);
        }
    }

    /// Takes in what disowning each object would change, or why the server refuses that.
    pub fn add_disowning_dry_runs(
        &mut self,
        results: Vec<(OpIndex, Result<ObjectDiff, ApiError>)>,
    ) {
        for ((a, index), result) in results {
            let op = &mut self.plan.addons[a].prunes[index];
            match result.map_err(|error| Guard::of_refused_disowning(&error)) {
                Ok(diff) => op.diff = Some(diff),
                Err(Some(guard)) => op.decision = PruneDecision::Keep(guard),
                Err(None) => {}
            }
        }
    }
}
