//! The writes that begin and end an addon's change.
//!
//! Its lifecycle is stored before the first write to an object, and again after the last. So wherever
//! a pass stops, the next one knows what was under way.

use std::collections::HashSet;

use super::apply::Job;
use super::execution::Execution;
use super::progress::{AddonProgress, Phase};
use super::writer::{Recording, StateDraft, Writer};
use crate::addon::history::Mark;
use crate::addon::installed::deferred_warning;
use crate::addon::lifecycle::{Failure, Lifecycle};
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::k8s::api_error::ApiError;
use crate::k8s::object::ObjectId;
use crate::plan::decide::Action;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::outcome::Event;
use crate::plan::prune::{Guard, PruneDecision};
use crate::plan::{AddonPlan, HistoryOp};

/// Returns a warning if it fails. `cause` goes with a mark of failure.
async fn write_history(
    writer: &Writer,
    addon: &AddonKey,
    ops: &[HistoryOp],
    cause: Option<&Failure>,
) -> Option<String> {
    let cause = Vec::from_iter(cause.map(|it| (Mark::Cause, Some(it.message.clone()))));
    let write = async |op: &HistoryOp| match op {
        HistoryOp::Save(entry, saved) => {
            let mut entry = entry.clone();
            entry.edit(&cause);
            writer.save_revision(&mut entry, saved).await
        }
        HistoryOp::Mark(entry, edits) => {
            writer
                .mark_revision(entry, &[&edits[..], &cause].concat())
                .await
        }
        HistoryOp::SaveSecrets(entry, secrets) => writer.save_secrets(entry, secrets).await,
        HistoryOp::EvictSecrets(entry) => writer.delete_saved_secrets(entry).await,
        HistoryOp::Evict(secrets) => writer.delete_history(secrets).await,
    };
    for op in ops {
        if let Err(error) = write(op).await {
            return Some(
                Error::of_addon(addon, Problem::Request(Step::WriteHistory, error)).to_string(),
            );
        }
    }
    None
}

impl Execution<'_> {
    /// Stores the lifecycle of each wanted addon that has not begun.
    pub async fn begin(&mut self, is_wanted: impl Fn(&AddonPlan) -> bool) {
        let (writer, heeds_pause) = (self.writer, self.heeds_pause);
        let addons = self.plan.addons.iter().zip(&mut self.progress);
        let addons = addons.filter(|(addon, it)| {
            addon.is_active()
                && is_wanted(addon)
                && matches!(it.phase, Phase::Idle | Phase::Untracked)
        });
        let begin = async |(addon, progress): (&AddonPlan, &mut AddonProgress)| {
            let is_first_try = progress.state_refusal.is_none();
            let ops = if is_first_try {
                &addon.history.first[..]
            } else {
                &[]
            };
            let store = async {
                match addon.action.applies_revision() || addon.action == Action::Remove {
                    true => writer.store(&mut progress.draft, heeds_pause).await,
                    false => Ok(()),
                }
            };
            let (stored, warning) =
                futures::join!(store, write_history(writer, &addon.key, ops, None));
            progress.state_refusal = stored.err();
            if progress.state_refusal.is_none() {
                progress.phase = Phase::Begun;
            }
            progress.has_history_failed |= warning.is_some();
            warning
        };
        let warnings = writer.each(addons, begin).await;
        self.warnings.extend(warnings.into_iter().flatten());
    }

    /// An upgrade that has no protection to lose is applied even without its state, since it may be
    /// the very repair that is needed. Its Namespace then says that something has begun.
    pub async fn go_on_untracked(&mut self) {
        let addons = self.plan.addons.iter().zip(&mut self.progress);
        let untracked = addons.filter(|(addon, progress)| {
            matches!(addon.action, Action::Install | Action::Upgrade)
                && !addon.defers()
                && progress
                    .state_refusal
                    .as_ref()
                    .is_some_and(|it| it.refusal().is_some())
        });
        let untracked: Vec<_> = untracked.collect();
        let marked = untracked
            .iter()
            .filter(|(addon, _)| addon.action == Action::Upgrade);
        let now = jiff::Timestamp::now();
        let marks = marked
            .map(|(addon, _)| AnnotationPatch::attempt(&addon.key, &addon.target.revision, now));
        let marks: Vec<_> = marks.collect();
        let errors = self.writer.annotate_namespaces(marks.clone(), false).await;
        for (addon, progress) in untracked {
            let error = errors.get(&addon.key.namespace);
            if error.is_none()
                || addon.action == Action::Install
                || error.is_some_and(ApiError::is_from_admission)
            {
                progress.phase = Phase::Untracked;
            }
            if error.is_none() && addon.action == Action::Upgrade {
                progress.draft.note_mark(AnnotationPatch::attempt(
                    &addon.key,
                    &addon.target.revision,
                    now,
                ));
            }
        }
    }

    /// A few jobs leave most connections idle, so the installs that are done write their history
    /// meanwhile. That spares the end of a large pass a round trip. More than fit would cost it again.
    pub async fn apply_beside_histories(&mut self, jobs: Vec<Job>) {
        let (writer, plan) = (self.writer, self.plan);
        let addons = plan.addons.iter().zip(&self.progress).enumerate();
        let done = addons.filter(|(_, (addon, progress))| {
            addon.action == Action::Install
                && addon.nodes.is_empty()
                && progress.phase == Phase::Begun
                && progress.has_only_to_end(addon)
        });
        let idle = writer.concurrency().saturating_sub(jobs.len());
        let histories = writer.each(Vec::from_iter(done.map(|it| it.0).take(idle)), async |a| {
            let addon = &plan.addons[a];
            (
                a,
                write_history(writer, &addon.key, &addon.history.if_done, None).await,
            )
        });
        for (a, warning) in futures::join!(self.apply(jobs), histories).1 {
            self.progress[a].is_history_sent = true;
            self.progress[a].has_history_failed |= warning.is_some();
            self.warnings.extend(warning);
        }
    }

    pub async fn commit_all(&mut self) {
        let has_failed = self.failed_addon(|_| true).is_some();
        let others = self.plan.other_states.iter();
        let others =
            others.map(|(installed, state)| StateDraft::of_other(installed, state.clone()));
        let (writer, mut others): (_, Vec<_>) = (self.writer, others.collect());
        let drafts = others
            .iter_mut()
            .map(|(draft, recording)| (draft, *recording));
        let own = self.commit(|addon, _| !(addon.is_removed_as_orphan() && has_failed));
        let (results, ()) = futures::join!(writer.settle(drafts.collect(), async {}), own);
        for ((draft, _), result) in others.iter().zip(results) {
            let error = result
                .err()
                .map(|problem| Error::of_addon(&draft.state.addon, problem));
            self.warnings.extend(error.map(|it| it.to_string()));
        }
    }

    /// Whether an addon's stored inventory has the object.
    fn holds(&self, key: &AddonKey, id: &ObjectId) -> bool {
        match self.plan.addons.iter().position(|addon| addon.key == *key) {
            Some(a) => self.progress[a]
                .draft
                .stored
                .as_ref()
                .is_some_and(|state| state.declares(id)),
            // One that is not in the plan is known only by its inventory.
            None => false,
        }
    }

    /// Drops the leftovers that have gone or are someone else's. An object that changes hands
    /// enters the new inventory before it leaves the old one.
    fn settle_leftovers(&mut self, a: usize) {
        let (addon, progress) = (&self.plan.addons[a], &self.progress[a]);
        let is_due = |id| addon.state.entry(id).is_some_and(|it| it.prune_is_due);
        let settled = addon
            .prunes
            .iter()
            .zip(&progress.prunes)
            .filter(|(op, decision)| match decision {
                PruneDecision::Keep(Guard::Declared(other)) => {
                    !is_due(&op.id) || self.holds(other, &op.id)
                }
                decision => matches!(
                    decision,
                    PruneDecision::Gone
                        | PruneDecision::Keep(
                            Guard::NotOurs | Guard::State | Guard::NeedsOurFields(_)
                        )
                ),
            });
        let settled: HashSet<&ObjectId> = settled.map(|(op, _)| &op.id).collect();
        if !settled.is_empty() {
            let state = self.progress[a].draft.state_mut();
            state
                .inventory
                .retain(|entry| !settled.contains(&entry.object));
        }
    }

    /// Ends the addons that are done, and stores how far the others have got.
    pub async fn commit(&mut self, is_done: impl Fn(&AddonPlan, &AddonProgress) -> bool) {
        let (writer, plan) = (self.writer, self.plan);
        for (a, addon) in plan.addons.iter().enumerate() {
            let progress = &self.progress[a];
            if progress.is_open() && progress.may_go_on() && is_done(addon, progress) {
                self.settle_leftovers(a);
            }
        }
        let open = plan
            .addons
            .iter()
            .zip(&mut self.progress)
            .filter(|it| it.1.is_open());
        let (done, rest): (Vec<_>, Vec<_>) = open.partition(|(addon, it)| is_done(addon, it));
        // It only saves a later pass sending these objects again.
        let rest = rest
            .into_iter()
            .filter(|(addon, it)| it.phase == Phase::Begun && addon.action.applies_revision());
        let stored = writer.each(rest, async |(_, it)| {
            drop(writer.store(&mut it.draft, false).await)
        });
        let prepared = writer.each(
            done,
            async |(addon, progress): (&AddonPlan, &mut AddonProgress)| {
                let ending = prepare(writer, addon, progress).await;
                (addon, progress, ending)
            },
        );
        let mut done = futures::join!(prepared, stored).0;
        let histories: Vec<_> = done
            .iter()
            .map(|(addon, _, it)| (&addon.key, it.history, it.failure.clone()))
            .collect();
        let mut warnings = Vec::new();
        let history = async {
            let write = async |(key, ops, failure): (_, _, Option<Failure>)| {
                write_history(writer, key, ops, failure.as_ref()).await
            };
            warnings = writer.each(histories, write).await;
        };
        let drafts = done
            .iter_mut()
            .map(|(_, progress, it)| (&mut progress.draft, it.recording));
        let results = writer.settle(drafts.collect(), history).await;
        for (((addon, progress, _), result), warning) in done.into_iter().zip(results).zip(warnings)
        {
            let has_failed =
                !progress.failed.is_empty() || progress.other_errors(addon).next().is_some();
            progress.phase = Phase::Committed;
            progress.has_history_failed |= warning.is_some();
            self.warnings.extend(warning);
            match result.map_err(|problem| Error::of_addon(&addon.key, problem)) {
                Ok(is_recorded) if progress.may_go_on() => {
                    if !is_recorded {
                        self.warnings.push(deferred_warning(&addon.key.namespace));
                    }
                    progress.events.extend(ending(addon, progress));
                }
                Ok(_) => {}
                Err(error) if has_failed => tracing::debug!("{error}"),
                // kOps would find nothing due here, so the pass must not fail.
                Err(error)
                    if matches!(addon.action, Action::Adopt | Action::Maintain) && !addon.due =>
                {
                    self.warnings.push(error.to_string())
                }
                Err(error) => progress.errors.push(error),
            }
        }
    }
}

/// What is written for an addon beside its state.
struct Ending<'a> {
    recording: Recording,
    history: &'a [HistoryOp],
    failure: Option<Failure>,
}

/// Marks the nodes, and brings the state to what follows from how the plan has gone.
async fn prepare<'a>(
    writer: &Writer,
    addon: &'a AddonPlan,
    progress: &mut AddonProgress,
) -> Ending<'a> {
    if progress.may_go_on()
        && !addon.defers()
        && let Err(problem) = mark_nodes(writer, addon, &mut progress.draft).await
    {
        progress.errors.push(Error::of_addon(&addon.key, problem));
    }
    let mut ending = Ending {
        recording: Recording::Leave,
        history: &[],
        failure: None,
    };
    let lifecycle = progress.draft.state.lifecycle.clone();
    if progress.may_go_on() {
        let next = lifecycle.succeeded(jiff::Timestamp::now());
        if addon.action.applies_revision() || addon.action == Action::Remove {
            progress.draft.state_mut().lifecycle = next;
        }
        let is_new = addon.action.applies_revision() || addon.action == Action::Adopt;
        if is_new && addon.is_static && !addon.defers() {
            let track = &mut progress.draft.state_mut().track;
            track.ready_since.get_or_insert_with(jiff::Timestamp::now);
        }
        if addon.action == Action::Remove {
            progress.draft.state_mut().inventory.clear();
        }
        for entry in &addon.verified {
            progress.draft.state_mut().update(entry.clone());
        }
        if !progress.is_history_sent {
            ending.history = &addon.history.if_done;
        }
        ending.recording = match addon.action {
            Action::Install | Action::Upgrade => Recording::Write,
            // Only a retry changes what the record of an unfinished change is to name.
            Action::Store if addon.installed.lifecycle.hold().is_none() => Recording::Leave,
            _ => Recording::Follow,
        };
    } else if addon.action.applies_revision() {
        let errors = progress
            .apply_errors(addon)
            .into_iter()
            .chain(progress.other_errors(addon));
        ending.failure = Error::failure(&Vec::from_iter(errors));
        if let Some(failure) = &mut ending.failure {
            if progress.needs_deletes(addon) {
                failure.is_final = false;
            } else if failure.is_final || !progress.failed.is_empty() {
                ending.history = &addon.history.if_failed;
            }
        }
        progress.draft.state_mut().lifecycle = lifecycle.failed(ending.failure.clone());
    } else if let Some(stored) = progress.draft.stored.clone() {
        // A prune that the settings have just asked for must be asked for again.
        progress.draft.state_mut().settings = stored.settings.clone();
    }
    ending
}

/// Which nodes are due is stored first, so that a pass that resumes marks those and no others.
async fn mark_nodes(
    writer: &Writer,
    addon: &AddonPlan,
    draft: &mut StateDraft,
) -> Result<(), Problem> {
    if addon.nodes.is_empty() && draft.state.nodes_to_mark.is_empty() {
        return Ok(());
    }
    draft.state_mut().nodes_to_mark = addon.nodes.iter().map(|node| node.uid.clone()).collect();
    writer.store(draft, false).await?;
    let marks = writer.each(&addon.nodes, async |node| {
        Some((node, writer.mark_for_rolling(node).await.err()?))
    });
    let unmarked: Vec<_> = marks.await.into_iter().flatten().collect();
    draft.state_mut().nodes_to_mark = unmarked.iter().map(|(node, _)| node.uid.clone()).collect();
    match unmarked.into_iter().next() {
        Some((node, error)) => Err(Problem::Request(Step::MarkNode(node.name.clone()), error)),
        None => Ok(()),
    }
}

/// What there is to report of an addon whose plan has been carried out.
fn ending(addon: &AddonPlan, progress: &AddonProgress) -> Option<Event> {
    let is_updated =
        progress.prerequisite_errors.is_empty() && (addon.due || !addon.prerequisites.is_empty());
    match (&addon.action, &progress.draft.state.lifecycle) {
        (Action::Remove, _) => Some(Event::Removed),
        (Action::Store, _) => Some(Event::Stored),
        (Action::RollBack, Lifecycle::Held(hold)) => Some(Event::RolledBack(hold.clone())),
        (Action::Finish, _) => Some(Event::Finished),
        _ if is_updated && addon.due => Some(Event::Updated(addon.versions())),
        _ if is_updated => Some(Event::Updated(String::new())),
        (Action::Adopt, _) => Some(Event::Adopted),
        _ => None,
    }
}
