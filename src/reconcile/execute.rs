//! Carries a plan out, in an order that leaves the books true wherever it is cut short.

use std::collections::HashSet;

use super::conflicts;
use super::send::{Job, Sender};
use super::work::{Trouble, Work};
use crate::catalog::Resource;
use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::order::Stage;
use crate::outcome::Outcome;
use crate::plan::candidate::Hold;
use crate::plan::{Action, Change, Plan, Pruning, Step, supply_purpose};
use crate::record::AddonKey;
use crate::rejection::Rejection;
use crate::state::Item;

pub struct Execution<'a> {
    pub cluster: &'a Cluster,
    pub plan: Plan,
    pub works: Vec<Work>,
    pub outcome: &'a mut Outcome,
}

/// Returns the addons that failed.
pub async fn execute(cluster: &Cluster, plan: Plan, outcome: &mut Outcome) -> Vec<AddonKey> {
    let works = plan.addons.iter().map(Work::new).collect();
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

fn is_interceptor(step: &Step) -> bool {
    Stage::of(&step.object.id) == Stage::Interceptor
}

/// Whatever comes next, be it a further round or kubectl, looks for these kinds in discovery.
async fn await_discovery(cluster: &Cluster, kinds: HashSet<Resource>) {
    let is_listed = async |kind: &Resource| cluster.lists(kind).await.ok()?.then_some(());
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
            .steps(|_, _, step| !is_interceptor(step))
            .into_iter()
            .chain(self.supplies(|_| true))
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
        if !self.steps(|_, _, step| is_interceptor(step)).is_empty() {
            // A webhook whose pods cannot run yet may refuse every later write, ours included.
            self.close_books(|addon, work| {
                work.troubles.is_empty()
                    && !addon.steps.iter().any(is_interceptor)
                    && !addon.prunings.iter().any(Pruning::deletes)
            })
            .await;
            self.send(
                self.steps(|_, _, step| is_interceptor(step) && step.change != Change::Create),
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
        let is_whole = |a: usize| self.plan.addons[a].faults.is_empty() || !self.works[a].booked;
        let is_applied = |a: usize| {
            self.works[a]
                .troubles
                .values()
                .all(|trouble| matches!(trouble, Trouble::Unhealthy(_)))
        };
        self.send(
            self.steps(|a, _, step| {
                is_interceptor(step)
                    && step.change == Change::Create
                    && is_whole(a)
                    && is_applied(a)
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
    fn new_kinds(&self) -> HashSet<Resource> {
        let has_succeeded = |a: usize| self.works[a].has_succeeded(&self.plan.addons[a]);
        self.steps(|a, _, _| has_succeeded(a))
            .into_iter()
            .chain(self.supplies(has_succeeded))
            .map(|job| job.subject(&self.plan))
            .filter(|(_, _, served)| !served)
            .map(|(_, resource, _)| resource.clone())
            .collect()
    }

    fn supplies(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Job> {
        let addons = self.plan.addons.iter().enumerate();
        addons
            .filter(|(a, _)| is_wanted(*a))
            .flat_map(|(a, addon)| {
                (0..addon.supplies.len()).map(move |index| Job::Supply(a, index))
            })
            .collect()
    }

    fn steps(&self, is_wanted: impl Fn(usize, usize, &Step) -> bool) -> Vec<Job> {
        let all = self.plan.addons.iter().enumerate().flat_map(|(a, addon)| {
            addon
                .steps
                .iter()
                .enumerate()
                .map(move |(s, step)| (a, s, step))
        });
        all.filter(|(a, s, step)| is_wanted(*a, *s, step))
            .map(|(a, s, _)| Job::Step(a, s))
            .collect()
    }

    fn refused(&self, rejections: &[Rejection]) -> Vec<Job> {
        self.steps(|a, s, _| {
            self.works[a]
                .troubles
                .get(&s)
                .and_then(Trouble::rejection)
                .is_some_and(|rejection| rejections.contains(&rejection))
        })
    }

    async fn send(&mut self, jobs: Vec<Job>, admission_changed: bool) {
        let sender = Sender::new(self.cluster, &self.plan, &self.works, admission_changed);
        let (results, spare_deletes) = sender.send(jobs).await;
        self.plan.spare_deletes = spare_deletes;
        for (job, result) in results {
            match job {
                Job::Step(a, s) => self.note_step(a, s, result),
                Job::Supply(a, index) => {
                    let (addon, Err(trouble)) = (&self.plan.addons[a], result) else {
                        continue;
                    };
                    let fault = Fault::of_object(
                        &addon.key,
                        &addon.supplies[index].0,
                        format!("{}: {trouble}", supply_purpose(&addon.supplies[index].0)),
                    );
                    self.works[a].supply_faults.push(fault);
                }
            }
        }
    }

    fn note_step(&mut self, a: usize, s: usize, result: Result<Item, Trouble>) {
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
            let Job::Step(a, s) = job else { continue };
            let Some(Trouble::Refused(error)) = self.works[a].troubles.get(&s) else {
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
                Err(why) => drop(self.works[a].troubles.insert(s, Trouble::Other(why))),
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
        outcome.add_faults(plan.faults);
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
                Action::Tend => outcome.failed_corrections.extend(work.step_faults(&addon)),
                Action::Hold(Hold::Waiting(names)) => {
                    outcome.waiting.push((addon.key.clone(), names.clone()))
                }
                _ => outcome.add_faults(work.step_faults(&addon)),
            }
            outcome.add_faults(addon.faults.into_iter().chain(work.supply_faults));
        }
        failed
    }
}
