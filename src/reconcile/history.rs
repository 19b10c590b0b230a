//! Keeps each addon's history in step with what a pass has done. Nothing here can fail the pass.

use std::collections::HashMap;

use super::{Depth, Pass, Reconciler};
use crate::addon::error::Error;
use crate::addon::history::{History, HistoryEntry, Mark, Saved};
use crate::addon::record::AddonKey;
use crate::addon::rollback::Rollback;
use crate::cluster::Cluster;
use crate::k8s::api_error::ApiError;
use crate::plan::desired::{DesiredAddon, DesiredState, SyncStatus};
use crate::plan::outcome::Outcome;
use crate::plan::rollout::{RolloutStep, Verdict};
use crate::report::snapshot::StatusSnapshot;

/// The saved revision that each addon was last seen to run. It spares an idle pass a request.
pub type Running = HashMap<AddonKey, HistoryEntry>;

impl Reconciler {
    /// Notes in their histories that these revisions have been seen Ready.
    pub async fn note_ready(&self, snapshot: &StatusSnapshot) {
        let unmarked = |addon: &crate::report::snapshot::AddonView| {
            let entry = self.running.borrow().get(&addon.key)?.clone();
            (!entry.is(Mark::SeenReady)
                && addon.revision.as_ref() == Some(&entry.revision)
                && snapshot.verdict(&addon.key) == Verdict::Ready)
                .then_some(entry)
        };
        let mark = async |mut entry: HistoryEntry| {
            let marked = self
                .cluster
                .mark_revision(&mut entry, &[(Mark::SeenReady, true)])
                .await;
            let mut running = self.running.borrow_mut();
            running.remove(&entry.addon);
            match marked {
                Ok(()) => drop(running.insert(entry.addon.clone(), entry)),
                Err(error) => tracing::warn!("{}", not_written(&entry.addon, &error)),
            }
        };
        self.cluster
            .each(snapshot.addons.iter().filter_map(unmarked), mark)
            .await;
    }
}

fn not_written(addon: &AddonKey, error: &ApiError) -> String {
    Error::of_addon(
        addon,
        format!("its history cannot be written, so a rollback may not be possible: {error}"),
    )
    .to_string()
}

/// Adds the addon's loaded revision to the history.
async fn append(
    cluster: &Cluster,
    history: &mut History,
    addon: &DesiredAddon,
    marks: Vec<Mark>,
) -> Result<(), ApiError> {
    let mut entry = HistoryEntry {
        addon: addon.key.clone(),
        number: history.next_number(),
        time: format!("{:.0}", jiff::Timestamp::now()),
        version: addon.entry.version.clone(),
        revision: addon.revision(),
        channel: addon.channel.clone(),
        kubernetes_version: addon.entry.range_text.clone(),
        parts: Vec::new(),
        marks,
    };
    cluster
        .save_revision(
            &mut entry,
            Saved::new(&addon.entry, addon.objects().iter().map(|it| &it.object)),
        )
        .await?;
    history.entries.push(entry);
    Ok(())
}

async fn mark(
    cluster: &Cluster,
    history: &mut History,
    number: Option<u64>,
    marks: &[(Mark, bool)],
) -> Result<(), ApiError> {
    match history
        .entries
        .iter_mut()
        .find(|entry| Some(entry.number) == number)
    {
        Some(entry) => cluster.mark_revision(entry, marks).await,
        None => Ok(()),
    }
}

/// A revision that is applied again straight after itself keeps its number.
async fn append_or_mark(
    cluster: &Cluster,
    history: &mut History,
    addon: &DesiredAddon,
    marks: Vec<Mark>,
) -> Result<(), ApiError> {
    let revision = addon.revision();
    let Some(last) = history
        .entries
        .last_mut()
        .filter(|last| last.revision == revision)
    else {
        return append(cluster, history, addon, marks).await;
    };
    let mut changes = vec![
        (Mark::Failed, marks.contains(&Mark::Failed)),
        (Mark::RolledBack, false),
    ];
    changes.extend(
        marks
            .contains(&Mark::SeenReady)
            .then_some((Mark::SeenReady, true)),
    );
    cluster.mark_revision(last, &changes).await
}

/// `before` is the number of the revision that ran until now.
async fn mark_rolled_back(
    cluster: &Cluster,
    history: &mut History,
    rollback: &Rollback,
    before: Option<u64>,
) -> Result<(), ApiError> {
    let rejected = history
        .entries
        .iter()
        .rfind(|entry| rollback.rejects(&entry.revision))
        .map(|entry| entry.number);
    for number in [rejected, before.filter(|number| *number != rollback.number)] {
        mark(cluster, history, number, &[(Mark::RolledBack, true)]).await?;
    }
    let restored = [(Mark::RolledBack, false), (Mark::Failed, false)];
    mark(cluster, history, Some(rollback.number), &restored).await
}

impl Pass<'_> {
    /// Whether the pass is to read the histories whatever it finds, and so may as well do so first.
    pub(super) fn expects_to_need_history(&self) -> bool {
        self.depth == Depth::Apply
            && self.reconciler.policy.history > 0
            && self.reconciler.running.borrow().is_empty()
    }

    pub(super) fn needs_history(&self, addon: &DesiredAddon) -> bool {
        let policy = &self.reconciler.policy;
        let is_saved = || {
            self.reconciler
                .running
                .borrow()
                .get(&addon.key)
                .is_some_and(|entry| entry.revision == addon.revision())
        };
        addon.is_free()
            && match self.depth {
                _ if addon.installed.rollout.is_some() => true,
                Depth::Apply => addon.has_new_revision() || (policy.history > 0 && !is_saved()),
                Depth::Outline | Depth::Diff => {
                    addon.has_new_revision() && addon.rollback_after(policy).is_some()
                }
            }
    }

    pub(super) async fn write_history(
        &self,
        writer: &Cluster,
        desired: &mut DesiredState,
        done: &mut Outcome,
    ) {
        // What kOps or the first release installed is saved too, if its manifest is the pinned one.
        let saves = self.reconciler.policy.history > 0 && !self.reconciler.skip_hash_check;
        let unsaved = desired.addons.iter_mut().filter(|addon| {
            saves
                && addon.is_free()
                && addon.objects.is_none()
                && addon.sync_status() == SyncStatus::Synced
                && addon.rollback.is_none()
                && addon.history.is_some()
                && addon.running_entry().is_none()
        });
        let loads = self.cluster.each(unsaved, async |addon| {
            self.load_manifest(addon).await.is_ok()
        });
        if loads.await.contains(&true) {
            let _ = self.resolve(desired).await;
        }
        let addons = desired.addons.iter().filter(|addon| addon.is_free());
        let failures = writer.each(addons, async |addon| {
            let written = self
                .write_one_history(writer, addon, addon.history.clone()?, done)
                .await;
            written.err().map(|error| not_written(&addon.key, &error))
        });
        let failures = failures.await;
        done.warnings.extend(failures.into_iter().flatten());
    }

    async fn write_one_history(
        &self,
        writer: &Cluster,
        addon: &DesiredAddon,
        mut history: History,
        done: &Outcome,
    ) -> Result<(), ApiError> {
        let (key, revision, limit) = (&addon.key, addon.revision(), self.reconciler.policy.history);
        let before = addon.running_entry().map(|entry| entry.number);
        let has_failed = done.failed_part_way.iter().any(|(other, _)| other == key);
        let is_applied = addon.has_new_revision() && done.updated.contains(key);
        let is_current = addon.sync_status() == SyncStatus::Synced || done.adopted.contains(key);
        let is_new = (is_applied || has_failed)
            && addon.rollback.is_none()
            && addon.rollout != Some(RolloutStep::Finish);
        if addon.verdict == Verdict::Ready {
            mark(writer, &mut history, before, &[(Mark::SeenReady, true)]).await?;
        }
        // Nothing will ever report on objects such as ConfigMaps.
        let is_ready = !has_failed
            && addon.objects.is_some()
            && !addon
                .ids()
                .any(|id| crate::health::needs_content(id, &addon.entry.health));
        let marks = [(Mark::Failed, has_failed), (Mark::SeenReady, is_ready)]
            .into_iter()
            .filter_map(|(mark, is_set)| is_set.then_some(mark))
            .collect();
        if let Some(rollback) = addon.rollback.as_ref().filter(|_| is_applied || is_current) {
            mark_rolled_back(writer, &mut history, rollback, before).await?;
        } else if limit > 0 && is_new {
            if let Some(recorded) = self.load_recorded(addon).await {
                let marks =
                    Vec::from_iter((addon.verdict == Verdict::Ready).then_some(Mark::SeenReady));
                append(writer, &mut history, &recorded, marks).await?;
            }
            append_or_mark(writer, &mut history, addon, marks).await?;
        } else if limit > 0
            && is_current
            && addon.objects.is_some()
            && history.last_of(&revision).is_none()
        {
            append(writer, &mut history, addon, marks).await?;
        } else if is_current {
            // A pass may have been cut short between the record and the history.
            mark(
                writer,
                &mut history,
                before,
                &[(Mark::Failed, false), (Mark::RolledBack, false)],
            )
            .await?;
        }
        let running = match &addon.rollback {
            Some(rollback) => history.numbered(rollback.number),
            None => history.last_of(&revision),
        };
        if is_new {
            let fallback = match &addon.rollout {
                Some(RolloutStep::Apply(rollout)) => Some(rollout.fallback),
                _ => before.filter(|_| has_failed),
            };
            let needed: Vec<u64> = running
                .map(|entry| entry.number)
                .into_iter()
                .chain(fallback)
                .collect();
            writer
                .delete_history(history.to_evict(limit, &needed))
                .await?;
        }
        if let Some(running) = running.filter(|_| limit > 0 && (is_applied || is_current)) {
            self.reconciler
                .running
                .borrow_mut()
                .insert(key.clone(), running.clone());
        }
        Ok(())
    }

    /// The revision that an upgrade has replaced, if it is not saved and the channel still has it.
    async fn load_recorded(&self, addon: &DesiredAddon) -> Option<DesiredAddon> {
        let mut recorded = DesiredAddon {
            key: addon.key.clone(),
            entry: addon.recorded_entry.clone().filter(|it| {
                !self.reconciler.skip_hash_check
                    && !it.is_customised()
                    && addon
                        .installed
                        .running()
                        .is_none_or(|running| running.overrides.is_empty())
            })?,
            source: addon.source,
            channel: addon.installed.channel().to_owned(),
            ..DesiredAddon::default()
        };
        let is_saved = addon.running_entry().is_some()
            || addon
                .history
                .as_ref()?
                .last_of(&recorded.revision())
                .is_some();
        (!is_saved && self.load_manifest(&mut recorded).await.is_ok()).then_some(recorded)
    }
}
