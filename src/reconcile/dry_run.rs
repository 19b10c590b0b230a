//! Dry runs, so that an upgrade that the server would reject is never begun.

use serde_json::Value;

use super::conflicts::{self, PrunedService};
use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::diff::MaskedDiff;
use crate::plan::dry_run::PlannedWrites;
use crate::plan::explain;
use crate::plan::{Action, AddonPlan, ApplyOp, Change, Plan};

enum Finding {
    Accepted,
    Unchecked(String),
    Recreate,
    Rejected(String),
}

struct Rehearsal<'a> {
    cluster: &'a Cluster,
    changes: PlannedWrites,
    services: Vec<PrunedService>,
    with_diffs: bool,
}

/// `with_diffs` rehearses first installs and drift too, and keeps what each step would change.
pub async fn rehearse(cluster: &Cluster, plan: &mut Plan, with_diffs: bool) {
    let is_rehearsed = |addon: &AddonPlan| with_diffs || addon.action == Action::Upgrade;
    if !plan.addons.iter().any(is_rehearsed) {
        return;
    }
    let rehearsal = Rehearsal {
        cluster,
        changes: PlannedWrites::of(plan),
        services: conflicts::doomed_services(plan.addons.iter().enumerate()),
        with_diffs,
    };
    let steps = plan
        .addons
        .iter()
        .filter(|addon| is_rehearsed(addon))
        .flat_map(|addon| addon.steps.iter().map(move |step| (addon, step)));
    let mut results = cluster
        .each(steps, async |(addon, step)| {
            rehearsal.run(addon, step).await
        })
        .await
        .into_iter();
    for addon in plan.addons.iter_mut().filter(|addon| is_rehearsed(addon)) {
        let mut rejected = Vec::new();
        for (step, (finding, diff)) in addon.steps.iter_mut().zip(&mut results) {
            step.diff = diff;
            match finding {
                Finding::Accepted => {}
                Finding::Unchecked(why) => step.unchecked = Some(why),
                Finding::Recreate => step.change = Change::Recreate,
                Finding::Rejected(why) => rejected.push((step.object.clone(), why)),
            }
        }
        let is_blocked = addon.action == Action::Upgrade && !rejected.is_empty();
        for (object, why) in rejected {
            let lead = if is_blocked {
                "nothing of the addon is applied, as a dry run failed"
            } else {
                "a dry run failed"
            };
            addon
                .errors
                .push(addon.fault_at(&object, format!("{lead}: {why}")));
        }
        if is_blocked {
            addon.refuse();
        }
    }
    if with_diffs {
        let drift = plan
            .addons
            .iter_mut()
            .flat_map(|addon| &mut addon.drift)
            .filter_map(|drifted| drifted.illustration.as_mut());
        let illustrate = async |step: &mut ApplyOp| {
            step.diff = rehearsal
                .diff(
                    step,
                    cluster
                        .dry_run_apply(&step.resource, &step.object, true)
                        .await
                        .ok(),
                )
                .await
                .ok()
        };
        cluster
            .each(drift.filter(|step| step.live.is_some()), illustrate)
            .await;
    }
}

impl Rehearsal<'_> {
    async fn run(&self, addon: &AddonPlan, step: &ApplyOp) -> (Finding, Option<MaskedDiff>) {
        let (finding, result) = match self.changes.rules_out(step) {
            Some(why) => (Finding::Unchecked(why.to_owned()), None),
            None => match self
                .cluster
                .dry_run_apply(&step.resource, &step.object, self.with_diffs)
                .await
            {
                Ok(result) => (Finding::Accepted, Some(result)),
                Err(error) => (self.judge(addon, step, &error).await, None),
            },
        };
        if !self.with_diffs {
            return (finding, None);
        }
        match self.diff(step, result).await {
            Ok(diff) => (finding, Some(diff)),
            Err(_) if !matches!(finding, Finding::Accepted) => (finding, None),
            Err(error) => (
                Finding::Unchecked(format!("it cannot be read: {error}")),
                None,
            ),
        }
    }

    async fn judge(&self, addon: &AddonPlan, step: &ApplyOp, error: &ApiError) -> Finding {
        if let Some(why) = self.changes.excuses(step, error) {
            return Finding::Unchecked(why);
        }
        let way_round = match error.rejection() {
            Rejection::Immutable if addon.may_recreate(step) => {
                conflicts::check_recreate(self.cluster, step, error)
                    .await
                    .map(|_| Finding::Recreate)
            }
            Rejection::Allocated => {
                let holders = conflicts::holders(self.cluster, step, error, &self.services).await;
                holders.map(|_| {
                    Finding::Unchecked(
                        "it needs a port or address that the prune will free".to_owned(),
                    )
                })
            }
            _ => Err(explain::refusal(error, &step.object, step.live.as_ref())),
        };
        way_round.unwrap_or_else(Finding::Rejected)
    }

    async fn diff(&self, step: &ApplyOp, result: Option<Value>) -> Result<MaskedDiff, ApiError> {
        let id = &step.object.id;
        let live = if step.live.is_some() {
            self.cluster.get(&step.resource, id).await?
        } else {
            None
        };
        Ok(match (live, result) {
            (Some(live), Some(result)) => MaskedDiff::new(id, live, result),
            (Some(live), None) => MaskedDiff::estimated(id, &live, step.object.value()),
            (None, _) => MaskedDiff::new(id, Value::Null, step.object.value()),
        })
    }
}
