//! The writes that begin and commit an addon's change: state, attempt, node marks and record.
//!
//! The attempt is annotated before the first write to an object, and cleared by the same request
//! that writes the record. So wherever a pass stops, the addon is either done or due.

use std::collections::HashSet;

use super::execute::Execution;
use super::progress::{AddonProgress, Phase};
use crate::addon::error::Error;
use crate::addon::pending;
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::cluster::Cluster;
use crate::cluster::annotations::Annotated;
use crate::k8s::object::ObjectId;
use crate::k8s::text::shortened;
use crate::plan::prune::{Guard, PruneDecision};
use crate::plan::{Action, AddonPlan};

/// Stores the state unless the cluster has it already.
pub(super) async fn store(cluster: &Cluster, progress: &mut AddonProgress) -> Result<(), Error> {
    let state = &progress.state;
    if progress.stored.as_ref() != Some(state) {
        if let Err(error) = cluster.write_state(state, &mut progress.parts).await {
            let message = format!("cannot write its state ConfigMap: {error}");
            progress.state_refusal = Some(error);
            return Err(Error::of_addon(&state.addon, message));
        }
        progress.stored = Some(state.clone());
    }
    Ok(())
}

impl Execution<'_> {
    /// A failure here blocks no apply, which may be the very repair that it needs. It does keep the
    /// addon from being recorded and from deleting anything.
    pub async fn begin(&mut self, is_wanted: impl Fn(&AddonPlan) -> bool) {
        let (cluster, plan) = (self.cluster, self.plan);
        let is_wanted = |addon: &AddonPlan| addon.is_active() && is_wanted(addon);
        // A first install needs no attempt annotation, because there is no record yet.
        let has_record = |addon: &AddonPlan| {
            let installed = &addon.installed;
            installed.record.is_some()
                || installed.state().is_some()
                || installed.corruption().is_some()
        };
        let mut upgrades = self
            .attempts(|addon, _| is_wanted(addon) && addon.has_new_revision() && has_record(addon));
        for (a, addon) in plan
            .addons
            .iter()
            .enumerate()
            .filter(|(_, addon)| is_wanted(addon) && addon.action != Action::Remove)
        {
            let patches = addon.first_annotations();
            if !patches.is_empty() && addon.has_new_revision() && !upgrades.0.contains(&a) {
                upgrades.0.push(a);
            }
            upgrades
                .1
                .extend(patches.into_iter().filter(|_| addon.has_new_revision()));
        }
        let addons = plan
            .addons
            .iter()
            .zip(&mut self.progress)
            .filter(|(addon, _)| is_wanted(addon));
        let states = cluster.each(
            addons,
            async |(addon, progress): (&AddonPlan, &mut AddonProgress)| {
                progress.phase = Phase::Begun;
                if (addon.has_new_revision() || addon.action == Action::Remove)
                    && let Err(error) = store(cluster, progress).await
                {
                    progress.errors.push(error);
                    progress.phase = Phase::Untracked;
                }
            },
        );
        let (_, upgrade_results) = futures::join!(states, cluster.patch_annotations(upgrades.1));
        // A removal's attempt with no state means that all objects have gone, so its state comes first.
        let removals = self.attempts(|addon, progress| {
            is_wanted(addon) && addon.action == Action::Remove && progress.phase == Phase::Begun
        });
        let removal_results = cluster.patch_annotations(removals.1).await;
        for (addons, results) in [(upgrades.0, upgrade_results), (removals.0, removal_results)] {
            for a in addons {
                let key = &plan.addons[a].key;
                if let Some(Err(error)) = results.get(&key.namespace) {
                    let message = format!(
                        "cannot mark the attempt on Namespace {}: {error}",
                        key.namespace
                    );
                    self.progress[a].errors.push(Error::of_addon(key, message));
                    self.progress[a].phase = Phase::Untracked;
                }
            }
        }
    }

    /// A Namespace that is yet to be made has no record for an attempt to overrule.
    fn attempts(
        &self,
        is_wanted: impl Fn(&AddonPlan, &AddonProgress) -> bool,
    ) -> (Vec<usize>, Vec<AnnotationPatch>) {
        let addons = self.plan.addons.iter().zip(&self.progress).enumerate();
        addons
            .filter(|(_, (addon, progress))| {
                is_wanted(addon, progress)
                    && addon.installed.attempt != addon.state.attempt
                    && self.plan.namespaces.contains(&addon.key.namespace)
            })
            .map(|(a, (addon, _))| {
                (
                    a,
                    AnnotationPatch::attempt(&addon.key, addon.state.attempt.as_ref()),
                )
            })
            .unzip()
    }

    pub async fn commit_all(&mut self) {
        let cluster = self.cluster;
        let others = cluster.each(&self.plan.other_states, async |(state, parts)| {
            let error = cluster.write_state(state, &mut parts.clone()).await.err()?;
            Some(
                Error::of_addon(
                    &state.addon,
                    format!("cannot write its state ConfigMap: {error}"),
                )
                .to_string(),
            )
        });
        let has_failed = self.failed_addon(|_| true).is_some();
        let (warnings, ()) = futures::join!(
            others,
            self.commit(|addon, _| !(addon.is_orphan && has_failed))
        );
        self.outcome.warnings.extend(warnings.into_iter().flatten());
    }

    /// Whether an addon's stored inventory has the object.
    fn holds(&self, key: &AddonKey, id: &ObjectId) -> bool {
        // One that is not in the plan is known only by its inventory.
        let position = self.plan.addons.iter().position(|addon| addon.key == *key);
        position.is_none_or(|a| {
            self.progress[a]
                .stored
                .as_ref()
                .is_some_and(|state| state.declares(id))
        })
    }

    /// Drops the leftovers that have gone or are someone else's. An object that changes hands
    /// enters the new inventory before it leaves the old one.
    fn settle_leftovers(&mut self, a: usize) {
        let prunes = self.plan.addons[a]
            .prunes
            .iter()
            .zip(&self.progress[a].prunes);
        let settled = prunes.filter(|(op, decision)| match decision {
            PruneDecision::Keep(Guard::Declared(other)) => self.holds(other, &op.id),
            decision => matches!(
                decision,
                PruneDecision::Gone
                    | PruneDecision::Keep(Guard::NotOurs | Guard::State | Guard::NeedsOurFields(_))
            ),
        });
        let settled: HashSet<&ObjectId> = settled.map(|(op, _)| &op.id).collect();
        if !settled.is_empty() {
            self.progress[a]
                .state_mut()
                .inventory
                .retain(|entry| !settled.contains(&entry.object));
        }
    }

    /// Ends the addons that are done, and stores how far the others have got.
    pub async fn commit(&mut self, is_done: impl Fn(&AddonPlan, &AddonProgress) -> bool) {
        let (cluster, plan) = (self.cluster, self.plan);
        for (a, addon) in plan.addons.iter().enumerate() {
            let progress = &self.progress[a];
            if progress.is_open() && progress.is_sound() && is_done(addon, progress) {
                self.settle_leftovers(a);
            }
        }
        let open = plan
            .addons
            .iter()
            .zip(&mut self.progress)
            .enumerate()
            .filter(|(_, (_, progress))| progress.is_open());
        let ended = cluster.each(
            open,
            async |(a, (addon, progress)): (usize, (&AddonPlan, &mut AddonProgress))| {
                if !is_done(addon, progress) {
                    if progress.phase == Phase::Begun && addon.has_new_revision() {
                        // It only saves a later pass sending these objects again.
                        let _ = store(cluster, progress).await;
                    }
                    return None;
                }
                let patches = end(cluster, addon, progress).await;
                progress.phase = Phase::Committed;
                Some((a, patches))
            },
        );
        let ended: Vec<_> = ended.await.into_iter().flatten().collect();
        let patches = ended
            .iter()
            .flat_map(|(_, patches)| patches.clone().unwrap_or_default());
        let results = cluster.patch_annotations(patches.collect()).await;
        for (namespace, _) in results
            .iter()
            .filter(|(_, result)| matches!(result, Ok(Annotated::Pending)))
        {
            self.outcome.warn(pending::warning(namespace));
        }
        for (a, patches) in ended {
            let (addon, progress) = (&plan.addons[a], &mut self.progress[a]);
            let key = addon.key.clone();
            self.outcome.warnings.append(&mut progress.warnings);
            let recorded = patches.and_then(|patches| {
                match results.get(&key.namespace).filter(|_| !patches.is_empty()) {
                    Some(Err(error)) if !(addon.action == Action::Remove && error.is_absence()) => {
                        Err(Error::of_addon(
                            &key,
                            format!(
                                "cannot write its record on Namespace {}: {error}",
                                key.namespace
                            ),
                        ))
                    }
                    _ => Ok(()),
                }
            });
            let is_updated = progress.prerequisite_errors.is_empty()
                && (addon.has_new_revision() || !addon.prerequisites.is_empty());
            match (recorded, &addon.action) {
                // kOps would find nothing due here, so the pass must not fail.
                (Err(error), Action::Adopt | Action::Maintain) => {
                    self.outcome.warnings.push(error.to_string())
                }
                (Err(error), _) => progress.errors.push(error),
                (Ok(()), _) if !progress.is_sound() => {}
                (Ok(()), Action::Remove) => self.outcome.removed.push(key),
                (Ok(()), _) if is_updated => self.outcome.updated.push(key),
                (Ok(()), Action::Adopt) => self.outcome.adopted.push(key),
                (Ok(()), _) => {}
            }
        }
    }
}

/// Everything up to the record, which is returned to be written with the others.
async fn end(
    cluster: &Cluster,
    addon: &AddonPlan,
    progress: &mut AddonProgress,
) -> Result<Vec<AnnotationPatch>, Error> {
    let key = &addon.key;
    if !progress.is_sound() {
        store_failure(cluster, addon, progress).await;
        return Ok(Vec::new());
    }
    if addon.action == Action::Remove {
        // Were it to stay, an addon that took the name could be rolled back to this one.
        let forget = async {
            cluster
                .delete_history(&cluster.histories().await?.of(key).secrets)
                .await
        };
        if let Err(error) = forget.await {
            progress.warnings.push(
                Error::of_addon(key, format!("cannot delete its history: {error}")).to_string(),
            );
        }
        let deleted = cluster.delete_state(key, &progress.parts).await;
        deleted.map_err(|error| {
            Error::of_addon(key, format!("cannot delete its state ConfigMap: {error}"))
        })?;
        return Ok(vec![
            AnnotationPatch::record(key, None),
            AnnotationPatch::attempt(key, None),
            AnnotationPatch::paused(key, false),
            AnnotationPatch::rollback(key, None),
            AnnotationPatch::rollout(key, None),
        ]);
    }
    if !addon.has_new_revision() {
        for entry in &addon.verified {
            progress.state_mut().update(entry.clone());
        }
        return store(cluster, progress)
            .await
            .map(|()| addon.first_annotations());
    }
    let state = progress.state_mut();
    (state.completed, state.attempt, state.failure) =
        (Some(addon.revision.clone()), None, String::new());
    state.completed_version.clear();
    state.hooks = None;
    let nodes = if addon.defers() {
        &[][..]
    } else {
        &addon.nodes
    };
    // Which nodes are due is stored first, so that a pass that resumes marks those and no others.
    state.nodes_to_mark = nodes.iter().map(|node| node.uid.clone()).collect();
    store(cluster, progress).await?;
    if !nodes.is_empty() {
        let marks = cluster.each(nodes, async |node| {
            Some((node, cluster.mark_for_rolling(node).await.err()?))
        });
        let unmarked: Vec<_> = marks.await.into_iter().flatten().collect();
        progress.state_mut().nodes_to_mark =
            unmarked.iter().map(|(node, _)| node.uid.clone()).collect();
        store(cluster, progress).await?;
        if let Some((node, error)) = unmarked.first() {
            return Err(Error::of_addon(
                key,
                format!("cannot mark Node {} for rolling: {error}", node.name),
            ));
        }
    }
    Ok(addon.last_annotations(jiff::Timestamp::now()))
}

/// Keeps what was learned, and the reason for `status` to show.
async fn store_failure(cluster: &Cluster, addon: &AddonPlan, progress: &mut AddonProgress) {
    if addon.has_new_revision() {
        let first = progress
            .apply_errors(addon)
            .into_iter()
            .chain(progress.errors.first().cloned())
            .next();
        progress.state_mut().failure = first
            .map(|error| shortened(&error.detail(), 600).into_owned())
            .unwrap_or_default();
    } else if let Some(stored) = progress.stored.clone() {
        // A prune that the settings have just asked for must be asked for again.
        progress.state_mut().settings = stored.settings.clone();
    }
    if progress.phase == Phase::Begun
        && let Err(error) = store(cluster, progress).await
    {
        tracing::debug!("{error}");
    }
}
