//! A plan that is being carried out.

use super::apply::{Applier, Job};
use super::progress::AddonProgress;
use super::writer::Writer;
use crate::k8s::api_error::Rejection;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::order::Stage;
use crate::plan::outcome::Event;
use crate::plan::prune::PendingDeletes;
use crate::plan::{ApplyOp, Change, OpIndex, Plan, Purpose, prerequisite_purpose};

pub struct Execution<'a> {
    pub writer: &'a Writer,
    pub plan: &'a Plan,
    /// Whether a pause that has come since the plan was made keeps an addon from beginning.
    pub heeds_pause: bool,
    pub progress: Vec<AddonProgress>,
    /// What has gone by now, or is going along with that.
    pub deleted: PendingDeletes,
    pub warnings: Vec<String>,
    pub server_warnings: Vec<(OpIndex, String)>,
}

impl Execution<'_> {
    /// The position of an addon that was due and has an error, or an apply's error that `counts`.
    pub fn failed_addon(&self, counts: impl Fn(&Problem) -> bool) -> Option<usize> {
        let mut addons = self.plan.addons.iter().zip(&self.progress);
        addons.position(|(addon, progress)| {
            addon.due
                && (progress.is_suspended
                    || progress.state_refusal.is_some()
                    || !progress.errors.is_empty()
                    || progress.failed.values().any(&counts))
        })
    }

    /// The applies that are wanted, whose turn has come, and that have not succeeded yet.
    pub fn applies(&self, is_wanted: impl Fn(OpIndex, &ApplyOp) -> bool) -> Vec<Job> {
        let found = self.plan.find_applies(|at @ (a, index), op| {
            // As with Helm, hooks can count on the Namespace and on new CRDs.
            let is_in_time = !self.plan.addons[a].has_hooks_first()
                || (Stage::of(&op.object.id) <= Stage::Crd && op.change == Change::Create);
            let progress = &self.progress[a];
            progress.is_open()
                && is_in_time
                && op.purpose != Purpose::Hook
                && !progress.applied.contains(&index)
                && is_wanted(at, op)
        });
        found.into_iter().map(Job::Apply).collect()
    }

    pub fn was_refused(&self, (a, index): OpIndex, rejections: &[Rejection]) -> bool {
        let problem = self.progress[a].failed.get(&index);
        problem.is_some_and(|it| rejections.iter().any(|rejection| it.is(*rejection)))
    }

    pub fn refused(&self, rejections: &[Rejection]) -> Vec<Job> {
        self.applies(|at, _| self.was_refused(at, rejections))
    }

    pub async fn apply(&mut self, jobs: Vec<Job>) {
        let (results, effects) = Applier::new(self.writer, self.plan, &self.progress)
            .run(jobs)
            .await;
        self.server_warnings.extend(effects.warnings);
        for (a, id) in effects.recreated {
            self.progress[a].events.push(Event::Replaced(id));
        }
        for (job, result) in results {
            let (Job::Apply((a, index)) | Job::Prerequisite((a, index)) | Job::Claim((a, index))) =
                job;
            let (addon, progress) = (&self.plan.addons[a], &mut self.progress[a]);
            match (job, result) {
                (Job::Apply(_), Ok(entry)) => {
                    let id = addon.applies[index].object.id.clone();
                    progress
                        .events
                        .push(match addon.drift.iter().any(|it| it.id == id) {
                            true => Event::Corrected(id),
                            false => Event::Applied(id),
                        });
                    progress.failed.remove(&index);
                    progress.applied.insert(index);
                    progress.draft.state_mut().update(entry);
                }
                (Job::Apply(_), Err(problem)) => drop(progress.failed.insert(index, problem)),
                (Job::Claim(_), Ok(_)) => progress
                    .events
                    .push(Event::Applied(addon.claims[index].0.clone())),
                (Job::Claim(_), Err(problem)) => {
                    let problem = match problem {
                        Problem::Refused(error, _) => Problem::Request(Step::Claim, error),
                        other => other,
                    };
                    let error = Error::of_object(&addon.key, &addon.claims[index].0, problem);
                    progress.prerequisite_errors.push(error);
                }
                (Job::Prerequisite(_), Ok(_)) => {}
                (Job::Prerequisite(_), Err(problem)) => {
                    let (id, _) = &addon.prerequisites[index];
                    let problem =
                        Problem::Prerequisite(prerequisite_purpose(id), Box::new(problem));
                    progress
                        .prerequisite_errors
                        .push(Error::of_object(&addon.key, id, problem));
                }
            }
        }
    }
}
