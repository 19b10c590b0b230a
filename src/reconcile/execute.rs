//! Carries a plan out, in an order that leaves the state true wherever it is cut short. It may do
//! less than the plan shows, and never more.

use std::collections::HashSet;

use jiff::Timestamp;

use super::admission::is_webhook;
use super::apply::{Applier, Job};
use super::conflicts;
use super::progress::{AddonProgress, ApplyError, Phase};
use crate::addon::error::Error;
use crate::addon::hooks::HookPhase;
use crate::cluster::Cluster;
use crate::k8s::api_error::Rejection;
use crate::k8s::discovery::ApiResource;
use crate::plan::order::Stage;
use crate::plan::outcome::Outcome;
use crate::plan::prune::cascade::PendingDeletes;
use crate::plan::rollout::RolloutStep;
use crate::plan::{Action, AddonPlan, ApplyOp, Change, OpIndex, Plan, prerequisite_purpose};

pub struct Execution<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub progress: Vec<AddonProgress>,
    /// What has gone by now, or is going along with that.
    pub deleted: PendingDeletes,
    pub outcome: Outcome,
}

pub async fn execute(cluster: &Cluster, plan: &Plan) -> Outcome {
    let mut execution = Execution {
        cluster,
        plan,
        progress: plan.addons.iter().map(AddonProgress::new).collect(),
        deleted: plan.deleted.clone(),
        outcome: Outcome {
            errors: plan
                .errors
                .iter()
                .cloned()
                .chain(plan.automatic_rollbacks())
                .collect(),
            warnings: plan.all_warnings(),
            ..Outcome::default()
        },
    };
    if plan.writes() {
        execution.begin(|addon| !addon.is_orphan).await;
        execution.apply_objects().await;
        execution.run_hooks(HookPhase::Pre).await;
        execution.begin_orphans().await;
        execution.free_allocations().await;
        execution.update_webhooks().await;
        execution.prune_blocking_admission().await;
        execution.retry_what_admission_refused().await;
        execution.create_webhooks().await;
        execution.prune().await;
        execution.run_hooks(HookPhase::Post).await;
        execution.retire_helm_releases().await;
        let new_kinds = execution.new_kinds();
        futures::join!(execution.commit_all(), await_discovery(cluster, new_kinds));
    }
    execution.into_outcome()
}

/// Whatever comes next, be it a dependent addon or kubectl, looks for these kinds in discovery.
async fn await_discovery(cluster: &Cluster, kinds: HashSet<&ApiResource>) {
    let is_listed = async |kind: &ApiResource| cluster.listing(kind).await.ok()?;
    cluster
        .each(kinds, async |kind| {
            let _waiting = cluster.activities().begin(
                "",
                format!(
                    "waiting for the API server to list the new kind {}",
                    kind.kind
                ),
            );
            cluster
                .poll(cluster.timeout(), async || is_listed(kind).await)
                .await
        })
        .await;
}

impl<'a> Execution<'a> {
    async fn apply_objects(&mut self) {
        let mut jobs = self.applies(|_, op| !is_webhook(op));
        jobs.extend(self.jobs(|addon| addon.prerequisites.len(), Job::Prerequisite));
        self.apply(jobs).await;
        self.apply(self.jobs(|addon| addon.claims.len(), Job::Claim))
            .await;
        // What was refused for want of another object of the pass has that by now.
        self.apply(self.refused(&[
            Rejection::Forbidden,
            Rejection::NotFound,
            Rejection::Allocated,
        ]))
        .await;
    }

    /// An orphan may have been renamed, so it stays unless every other addon has been applied. A
    /// Service that is still to be given the orphan's port is no failure yet.
    async fn begin_orphans(&mut self) {
        if self
            .failed_addon(|error| !error.is(Rejection::Allocated))
            .is_none()
        {
            self.begin(|addon| addon.is_orphan).await;
        }
    }

    /// The position of an addon that was due and has an error, or an apply's error that `counts`.
    pub fn failed_addon(&self, counts: impl Fn(&ApplyError) -> bool) -> Option<usize> {
        let mut addons = self.plan.addons.iter().zip(&self.progress);
        addons.position(|(addon, progress)| {
            addon.due
                && (progress.is_suspended
                    || !progress.errors.is_empty()
                    || progress.failed.values().any(&counts))
        })
    }

    /// Prunes, ahead of its time, a Service that holds a port or an address which a new one needs.
    async fn free_allocations(&mut self) {
        for at @ (a, index) in self
            .plan
            .find_applies(|at, _| self.was_refused(at, &[Rejection::Allocated]))
        {
            let Some(error) = self.progress[a]
                .failed
                .get(&index)
                .and_then(ApplyError::refusal)
            else {
                continue;
            };
            let may_prune = |a: usize| self.progress[a].phase == Phase::Begun;
            match conflicts::holders(
                self.cluster,
                self.plan,
                self.plan.apply(at),
                error,
                may_prune,
            )
            .await
            {
                Ok(holders) => {
                    self.delete(&holders).await;
                    self.await_finalizers(&holders).await;
                    self.apply(self.refused(&[Rejection::Allocated])).await;
                }
                Err(error) => drop(
                    self.progress[a]
                        .failed
                        .insert(index, ApplyError::Conflict(error)),
                ),
            }
        }
    }

    /// Kinds that were not served when the pass began, and of which it has applied an object.
    fn new_kinds(&self) -> HashSet<&'a ApiResource> {
        let addons = self.plan.addons.iter().zip(&self.progress);
        let done = addons.filter(|(_, it)| {
            it.phase != Phase::Idle && it.is_sound() && it.prerequisite_errors.is_empty()
        });
        done.flat_map(|(addon, _)| {
            let applied = addon
                .applies
                .iter()
                .filter(|op| !op.served)
                .map(|op| &op.resource);
            applied.chain(
                addon
                    .prerequisites
                    .iter()
                    .map(|(_, it)| it)
                    .filter(|it| !it.group.is_empty()),
            )
        })
        .collect()
    }

    fn jobs(&self, count: fn(&AddonPlan) -> usize, job: fn(OpIndex) -> Job) -> Vec<Job> {
        let addons = self
            .plan
            .addons
            .iter()
            .enumerate()
            .filter(|(a, _)| self.progress[*a].is_open());
        addons
            .flat_map(|(a, addon)| (0..count(addon)).map(move |index| job((a, index))))
            .collect()
    }

    pub fn applies(&self, is_wanted: impl Fn(OpIndex, &ApplyOp) -> bool) -> Vec<Job> {
        let found = self.plan.find_applies(|at, op| {
            // As with Helm, hooks can count on the Namespace and on new CRDs.
            let is_in_time = !self.plan.addons[at.0].has_hooks_first()
                || (Stage::of(&op.object.id) <= Stage::Crd && op.change == Change::Create);
            self.progress[at.0].is_open() && is_in_time && is_wanted(at, op)
        });
        found.into_iter().map(Job::Apply).collect()
    }

    fn was_refused(&self, (a, index): OpIndex, rejections: &[Rejection]) -> bool {
        let error = self.progress[a].failed.get(&index);
        error.is_some_and(|error| rejections.iter().any(|rejection| error.is(*rejection)))
    }

    pub fn refused(&self, rejections: &[Rejection]) -> Vec<Job> {
        self.applies(|at, _| self.was_refused(at, rejections))
    }

    pub async fn apply(&mut self, jobs: Vec<Job>) {
        let applier = Applier::new(self.cluster, self.plan, &self.progress);
        let (results, effects) = applier.run(jobs).await;
        self.outcome.recreated += effects.recreated;
        effects
            .warnings
            .into_iter()
            .for_each(|it| self.outcome.warn(it));
        for (job, result) in results {
            match (job, result) {
                (Job::Apply((a, index)), Ok(entry)) => {
                    let progress = &mut self.progress[a];
                    progress.failed.remove(&index);
                    progress.applied.insert(index);
                    progress.state_mut().update(entry);
                }
                (Job::Apply((a, index)), Err(error)) => {
                    drop(self.progress[a].failed.insert(index, error))
                }
                (Job::Prerequisite(_), Ok(_)) => {}
                (Job::Claim((a, index)), result) => {
                    let addon = &self.plan.addons[a];
                    let (key, (id, ..)) = (&addon.key, &addon.claims[index]);
                    match result {
                        Ok(_) => self.outcome.applied.push((key.clone(), id.clone())),
                        Err(error) => self.progress[a].prerequisite_errors.push(Error::of_object(
                            key,
                            id,
                            format!("cannot take ownership: {error}"),
                        )),
                    }
                }
                (Job::Prerequisite((a, index)), Err(error)) => {
                    let addon = &self.plan.addons[a];
                    let (id, _) = &addon.prerequisites[index];
                    let message = format!("{}: {error}", prerequisite_purpose(id));
                    self.progress[a]
                        .prerequisite_errors
                        .push(Error::of_object(&addon.key, id, message));
                }
            }
        }
    }

    fn into_outcome(self) -> Outcome {
        let failed = self
            .failed_addon(|_| true)
            .map(|a| &self.plan.addons[a].key);
        let mut outcome = self.outcome;
        for (addon, progress) in self.plan.addons.iter().zip(self.progress) {
            let key = &addon.key;
            if addon.is_orphan
                && !outcome.removed.contains(key)
                && let Some(failed) = failed
            {
                outcome
                    .warnings
                    .push(crate::plan::explain::orphan_stays(key, failed));
            }
            if addon.is_waiting() && addon.has_new_revision() && progress.errors.is_empty() {
                outcome.waiting.push((key.clone(), addon.waits_for.clone()));
            }
            let drifted: HashSet<_> = addon.drift.iter().map(|drifted| &drifted.id).collect();
            let is_updated = outcome.updated.contains(key);
            if is_updated && addon.has_new_revision() {
                outcome.versions.insert(key.clone(), addon.versions());
                outcome.rolled_back.extend(
                    addon
                        .rollback
                        .as_ref()
                        .map(|it| (key.clone(), it.describe(key))),
                );
                outcome
                    .finished
                    .extend((addon.rollout == Some(RolloutStep::Finish)).then(|| key.clone()));
            }
            let rollout = match &addon.rollout {
                Some(RolloutStep::Wait(rollout)) => Some(rollout.clone()),
                Some(RolloutStep::Apply(rollout)) if progress.is_suspended => Some(rollout.clone()),
                _ => addon
                    .rollout_once_applied(Timestamp::now())
                    .filter(|_| is_updated),
            };
            outcome.rollouts.extend(rollout.map(|it| (key.clone(), it)));
            if addon.has_new_revision()
                && let Some(first) = progress.apply_errors(addon).first()
            {
                outcome.failed_part_way.push((key.clone(), first.detail()));
            }
            for id in progress
                .applied
                .iter()
                .map(|index| &addon.applies[*index].object.id)
            {
                outcome
                    .corrected
                    .extend(drifted.contains(id).then(|| (key.clone(), id.clone())));
                outcome
                    .applied
                    .extend((!is_updated).then(|| (key.clone(), id.clone())));
            }
            let needs_recreate = |(index, error): (&usize, &ApplyError)| {
                error.is(Rejection::Immutable) && addon.may_recreate(&addon.applies[*index])
            };
            outcome.to_plan_again.extend(
                progress
                    .failed
                    .iter()
                    .any(needs_recreate)
                    .then(|| key.clone()),
            );
            match addon.action {
                Action::Maintain => outcome
                    .failed_corrections
                    .extend(progress.apply_errors(addon)),
                _ => outcome.errors.extend(progress.apply_errors(addon)),
            }
            outcome.errors.extend(
                progress
                    .errors
                    .into_iter()
                    .chain(progress.prerequisite_errors),
            );
        }
        outcome
    }
}
