//! Carries a plan out, in an order that leaves the state true wherever it is cut short. It may do
//! less than the plan shows, and never more.

use std::collections::HashSet;

use super::admission::is_webhook;
use super::apply::Job;
use super::conflicts;
use super::execution::Execution;
use super::progress::{AddonProgress, Phase};
use super::writer::Writer;
use crate::addon::hooks::HookPhase;
use crate::cluster::Cluster;
use crate::k8s::api_error::Rejection;
use crate::k8s::discovery::ApiResource;
use crate::plan::decide::Action;
use crate::plan::error::Problem;
use crate::plan::explain::orphan_stays;
use crate::plan::outcome::{Event, Outcome, Wait};
use crate::plan::{AddonPlan, OpIndex, Plan};

pub async fn execute(writer: &Writer, plan: &Plan, heeds_pause: bool, outcome: &mut Outcome) {
    let mut execution = Execution {
        writer,
        plan,
        heeds_pause,
        progress: plan.addons.iter().map(AddonProgress::new).collect(),
        deleted: plan.deleted.clone(),
        warnings: Vec::new(),
        server_warnings: Vec::new(),
    };
    execution.begin(|addon| !addon.is_removed_as_orphan()).await;
    execution.begin_past_own_admission().await;
    execution.go_on_untracked().await;
    execution.apply_objects().await;
    execution.run_hooks(HookPhase::Pre).await;
    execution.begin_orphans().await;
    execution.free_allocations().await;
    execution.update_webhooks().await;
    execution.retry_what_admission_refused().await;
    execution.create_webhooks().await;
    execution.delete_stuck_pods().await;
    execution.prune().await;
    execution.run_hooks(HookPhase::Post).await;
    execution.retire_helm_releases().await;
    let new_kinds = execution.new_kinds();
    futures::join!(execution.commit_all(), await_discovery(writer, new_kinds));
    execution.close_webhooks().await;
    execution.report(outcome);
}

/// Whatever comes next, be it a dependent addon or kubectl, looks for these kinds in discovery.
async fn await_discovery(cluster: &Cluster, kinds: HashSet<&ApiResource>) {
    let is_listed = async |kind: &ApiResource| cluster.listing(kind).await.ok()?;
    let wait = async |kind: &ApiResource| {
        let why = format!(
            "waiting for the API server to list the new kind {}",
            kind.kind
        );
        let _waiting = cluster.activities().begin("", why);
        cluster
            .poll(cluster.timeout(), async || is_listed(kind).await)
            .await
    };
    cluster.each(kinds, wait).await;
}

impl<'a> Execution<'a> {
    async fn apply_objects(&mut self) {
        let mut jobs = self.applies(|_, op| !is_webhook(op));
        jobs.extend(self.jobs(|addon| addon.prerequisites.len(), Job::Prerequisite));
        self.apply(jobs).await;
        self.apply(self.jobs(|addon| addon.claims.len(), Job::Claim))
            .await;
        // What was refused for want of another object of the pass has that by now.
        let rejections = [
            Rejection::Forbidden,
            Rejection::NotFound,
            Rejection::Allocated,
        ];
        self.apply(self.refused(&rejections)).await;
    }

    /// An orphan may have been renamed, so it stays unless every other addon has been applied. A
    /// Service that is still to be given the orphan's port is no failure yet.
    async fn begin_orphans(&mut self) {
        if self
            .failed_addon(|it| !it.is(Rejection::Allocated))
            .is_none()
        {
            self.begin(AddonPlan::is_removed_as_orphan).await;
            self.begin_past_own_admission().await;
        }
    }

    /// Prunes, ahead of its time, a Service that holds a port or an address which a new one needs.
    async fn free_allocations(&mut self) {
        let plan = self.plan;
        for at @ (a, index) in
            plan.find_applies(|at, _| self.was_refused(at, &[Rejection::Allocated]))
        {
            let Some(error) = self.progress[a]
                .failed
                .get(&index)
                .and_then(Problem::refusal)
            else {
                continue;
            };
            let may_prune = |a: usize| self.progress[a].phase == Phase::Begun;
            match conflicts::holders(self.writer, plan, plan.apply(at), error, may_prune).await {
                Ok(holders) => {
                    self.delete(&holders).await;
                    self.await_finalizers(&holders).await;
                    self.apply(self.refused(&[Rejection::Allocated])).await;
                }
                Err(problem) => drop(self.progress[a].failed.insert(index, problem)),
            }
        }
    }

    /// Kinds that were not served when the pass began, and of which it has applied an object.
    fn new_kinds(&self) -> HashSet<&'a ApiResource> {
        let mut kinds = HashSet::new();
        for (addon, progress) in self.plan.addons.iter().zip(&self.progress) {
            if progress.phase != Phase::Idle
                && progress.may_go_on()
                && progress.prerequisite_errors.is_empty()
            {
                kinds.extend(
                    addon
                        .applies
                        .iter()
                        .filter(|op| !op.served)
                        .map(|op| &op.resource),
                );
                let prerequisites = addon.prerequisites.iter().map(|(_, it)| it);
                kinds.extend(prerequisites.filter(|it| !it.group.is_empty()));
            }
        }
        kinds
    }

    fn jobs(&self, count: fn(&AddonPlan) -> usize, job: fn(OpIndex) -> Job) -> Vec<Job> {
        let addons = self.plan.addons.iter().enumerate();
        addons
            .filter(|(a, _)| self.progress[*a].is_open())
            .flat_map(|(a, addon)| (0..count(addon)).map(move |index| job((a, index))))
            .collect()
    }

    fn report(self, outcome: &mut Outcome) {
        let failed = self
            .failed_addon(|_| true)
            .map(|a| &self.plan.addons[a].key);
        let of_server = self.plan.new_server_warnings(&self.server_warnings);
        of_server
            .into_iter()
            .chain(self.warnings)
            .for_each(|it| outcome.warn(it));
        for (addon, progress) in self.plan.addons.iter().zip(self.progress) {
            if let Some(failed) = failed
                && addon.is_removed_as_orphan()
                && !progress.events.contains(&Event::Removed)
            {
                outcome.warn(orphan_stays(&addon.key, failed));
            }
            let Some(done) = outcome
                .addons
                .get_mut(&addon.key)
                .filter(|_| addon.is_active())
            else {
                continue;
            };
            done.errors = progress.apply_errors(addon);
            if addon.action == Action::Maintain {
                done.failed_corrections = std::mem::take(&mut done.errors);
            }
            done.errors.extend(progress.other_errors(addon));
            done.errors
                .extend(progress.prerequisite_errors.iter().cloned());
            let has_ended = progress.phase == Phase::Committed && progress.may_go_on();
            if has_ended && !progress.has_history_failed {
                done.saved = addon.history.running.clone();
            }
            if let Some(stored) = progress
                .draft
                .stored
                .as_ref()
                .filter(|_| progress.phase != Phase::Idle)
            {
                done.lifecycle = stored.lifecycle.clone();
            }
            done.wait = match progress.needs_deletes(addon) {
                true => Some(Wait::Deletes(progress.blocking)),
                false => progress.wait,
            };
            done.events = progress.events;
        }
    }
}
