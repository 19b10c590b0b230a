//! Carries a plan out, in an order that leaves the books true wherever it is cut short.

use std::collections::HashSet;

use super::apply::{Job, Sender};
use super::conflicts;
use super::progress::{AddonProgress, ApplyError};
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::state::InventoryEntry;
use crate::cluster::Cluster;
use crate::k8s::api_error::Rejection;
use crate::k8s::discovery::ApiResource;
use crate::plan::desired::Hold;
use crate::plan::order::Stage;
use crate::plan::outcome::Outcome;
use crate::plan::{Action, ApplyOp, Change, Plan, PruneOp, supply_purpose};

pub struct Execution<'a> {
    pub cluster: &'a Cluster,
    pub plan: Plan,
    pub works: Vec<AddonProgress>,
    pub outcome: &'a mut Outcome,
}

/// Returns the addons that failed.
pub async fn execute(cluster: &Cluster, plan: Plan, outcome: &mut Outcome) -> Vec<AddonKey> {
    let works = plan.addons.iter().map(AddonProgress::new).collect();
    let mut execution = Execution {
        cluster,
        plan,
        works,
        outcome,
    };
    if execution.plan.writes() {
        execution.run().await;
    }
    execution.conclude()
}

fn is_webhook(step: &ApplyOp) -> bool {
    Stage::of(&step.object.id) == Stage::Webhook
}

/// Whatever comes next, be it a further round or kubectl, looks for these kinds in discovery.
async fn await_discovery(cluster: &Cluster, kinds: HashSet<ApiResource>) {
    let is_listed = async |kind: &ApiResource| cluster.lists(kind).await.ok()?.then_some(());
    cluster
        .each(&kinds, async |kind| {
            cluster
                .poll(cluster.timeout(), async || is_listed(kind).await)
                .await
        })
        .await;
}

impl Execution<'_> {
    async fn run(&mut self) {
        self.open_books().await;

        let jobs = self
            .steps(|_, _, step| !is_webhook(step))
            .into_iter()
            .chain(self.prerequisites(|_| true))
            .collect();
        self.send(jobs, false).await;
        // What was refused for want of another object of the pass has that by now.
        self.send(
            self.refused(&[
                Rejection::Forbidden,
                Rejection::NotFound,
                Rejection::Allocated,
            ]),
            false,
        )
        .await;
        self.free_allocations().await;
        if !self.steps(|_, _, step| is_webhook(step)).is_empty() {
            // A webhook whose pods cannot run yet may refuse every later write, ours included.
            self.close_books(|addon, work| {
                work.troubles.is_empty()
                    && !addon.steps.iter().any(is_webhook)
                    && !addon.prunings.iter().any(PruneOp::deletes)
            })
            .await;
            self.send(
                self.steps(|_, _, step| is_webhook(step) && step.change != Change::Create),
                false,
            )
            .await;
        }
        if !self
            .steps(|_, _, step| {
                step.object.id.group == "admissionregistration.k8s.io"
                    && step.change != Change::Create
            })
            .is_empty()
        {
            self.send(
                self.refused(&[Rejection::WebhookDown, Rejection::Denied]),
                true,
            )
            .await;
        }
        // A new webhook would only lock out the cluster if what is to serve it is not there.
        let is_whole = |a: usize| self.plan.addons[a].errors.is_empty() || !self.works[a].booked;
        let is_applied = |a: usize| {
            self.works[a]
                .troubles
                .values()
                .all(|trouble| matches!(trouble, ApplyError::Unhealthy(_)))
        };
        self.send(
            self.steps(|a, _, step| {
                is_webhook(step) && step.change == Change::Create && is_whole(a) && is_applied(a)
            }),
            false,
        )
        .await;
        self.dispose().await;
        let (cluster, new_kinds) = (self.cluster, self.new_kinds());
        futures::join!(
            self.close_books(|_, _| true),
            await_discovery(cluster, new_kinds)
        );
    }

    /// Kinds that were not served when the pass began, and of which it has applied an object.
    fn new_kinds(&self) -> HashSet<ApiResource> {
        let has_succeeded = |a: usize| self.works[a].has_succeeded(&self.plan.addons[a]);
        self.steps(|a, _, _| has_succeeded(a))
            .into_iter()
            .chain(self.prerequisites(has_succeeded))
            .map(|job| job.subject(&self.plan))
            .filter(|(_, _, served)| !served)
            .map(|(_, resource, _)| resource.clone())
            .collect()
    }

    fn prerequisites(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Job> {
        let addons = self.plan.addons.iter().enumerate();
        addons
            .filter(|(a, _)| is_wanted(*a))
            .flat_map(|(a, addon)| {
                (0..addon.prerequisites.len()).map(move |index| Job::Supply(a, index))
            })
            .collect()
    }

    fn steps(&self, is_wanted: impl Fn(usize, usize, &ApplyOp) -> bool) -> Vec<Job> {
        let all = self.plan.addons.iter().enumerate().flat_map(|(a, addon)| {
            addon
                .steps
                .iter()
                .enumerate()
                .map(move |(s, step)| (a, s, step))
        });
        all.filter(|(a, s, step)| is_wanted(*a, *s, step))
            .map(|(a, s, _)| Job::ApplyOp(a, s))
            .collect()
    }

    fn refused(&self, rejections: &[Rejection]) -> Vec<Job> {
        self.steps(|a, s, _| {
            self.works[a]
                .troubles
                .get(&s)
                .and_then(ApplyError::rejection)
                .is_some_and(|rejection| rejections.contains(&rejection))
        })
    }

    async fn send(&mut self, jobs: Vec<Job>, admission_changed: bool) {
        let sender = Sender::new(self.cluster, &self.plan, &self.works, admission_changed);
        let (results, spare_deletes) = sender.send(jobs).await;
        self.plan.spare_deletes = spare_deletes;
        for (job, result) in results {
            match job {
                Job::ApplyOp(a, s) => self.note_step(a, s, result),
                Job::Supply(a, index) => {
                    let (addon, Err(trouble)) = (&self.plan.addons[a], result) else {
                        continue;
                    };
                    let error = Error::of_object(
                        &addon.key,
                        &addon.prerequisites[index].0,
                        format!(
                            "{}: {trouble}",
                            supply_purpose(&addon.prerequisites[index].0)
                        ),
                    );
                    self.works[a].supply_faults.push(error);
                }
            }
        }
    }

    fn note_step(&mut self, a: usize, s: usize, result: Result<InventoryEntry, ApplyError>) {
        let (addon, work) = (&mut self.plan.addons[a], &mut self.works[a]);
        match result {
            Ok(item) => {
                work.troubles.remove(&s);
                if addon.drift.iter().any(|drifted| drifted.id == item.object) {
                    self.outcome
                        .corrected
                        .push((addon.key.clone(), item.object.clone()));
                }
                if let Some(stored) = addon.state.item_mut(&item.object) {
                    *stored = item;
                }
            }
            Err(trouble) => drop(work.troubles.insert(s, trouble)),
        }
    }

    /// Prunes, ahead of its time, a Service that holds a port or an address which a new one needs.
    async fn free_allocations(&mut self) {
        for job in self.refused(&[Rejection::Allocated]) {
            let Job::ApplyOp(a, s) = job else { continue };
            let Some(ApplyError::Refused(error)) = self.works[a].troubles.get(&s) else {
                continue;
            };
            let doomed = conflicts::doomed_services(
                self.plan
                    .addons
                    .iter()
                    .enumerate()
                    .filter(|(a, _)| self.works[*a].booked),
            );
            match conflicts::holders(self.cluster, &self.plan.addons[a].steps[s], error, &doomed)
                .await
            {
                Ok(holders) => {
                    let holders: Vec<(usize, usize)> =
                        holders.iter().map(|holder| holder.at).collect();
                    self.delete(&holders).await;
                    self.await_departure(&holders).await;
                    self.send(self.refused(&[Rejection::Allocated]), false)
                        .await;
                }
                Err(why) => drop(self.works[a].troubles.insert(s, ApplyError::Other(why))),
            }
        }
    }

    fn conclude(self) -> Vec<AddonKey> {
        let Self {
            plan,
            works,
            outcome,
            ..
        } = self;
        let mut failed = Vec::new();
        outcome.waiting.clear();
        outcome.add_errors(plan.errors);
        let unjudged = plan.unjudged.first().map(ToString::to_string);
        for warning in plan.warnings.into_iter().chain(unjudged) {
            if !outcome.warnings.contains(&warning) {
                outcome.warnings.push(warning);
            }
        }
        for (addon, work) in plan.addons.into_iter().zip(works) {
            if !work.has_succeeded(&addon) {
                failed.push(addon.key.clone());
            }
            match &addon.action {
                Action::Maintain => outcome.failed_corrections.extend(work.step_faults(&addon)),
                Action::Hold(Hold::Waiting(names)) => {
                    outcome.waiting.push((addon.key.clone(), names.clone()))
                }
                _ => outcome.add_errors(work.step_faults(&addon)),
            }
            outcome.add_errors(addon.errors.into_iter().chain(work.supply_faults));
        }
        failed
    }
}
