//! The writes that open and close an addon's change: state, attempt, node marks and record.
//!
//! The attempt is marked before the first write to an object, and cleared by the same request that
//! writes the record. So wherever a pass stops, the addon is either done or due.

use std::collections::HashSet;

use super::execute::Execution;
use super::progress::AddonProgress;
use crate::addon::error::Error;
use crate::addon::record::{AnnotationPatch, Record};
use crate::addon::state::State;
use crate::cluster::Cluster;
use crate::k8s::text::shortened;
use crate::plan::prune::PruneDecision;
use crate::plan::{Action, AddonPlan};

type Pair<'a> = (&'a mut AddonPlan, &'a mut AddonProgress);

/// Stores `state` unless the cluster has it already.
async fn store(
    cluster: &Cluster,
    state: &State,
    parts: &mut Vec<String>,
    work: &mut AddonProgress,
) -> Result<(), Error> {
    if work.stored.as_ref() != Some(state) {
        cluster.write_state(state, parts).await.map_err(|error| {
            Error::of_addon(
                &state.addon,
                format!("cannot write its state ConfigMap: {error}"),
            )
        })?;
        work.stored = Some(state.clone());
    }
    Ok(())
}

impl Execution<'_> {
    /// A failure here blocks no apply, which may be the very repair that it needs. It does keep the
    /// addon from being recorded and from deleting anything.
    pub async fn open_books(&mut self) {
        let cluster = self.cluster;
        // A first install has no books to overrule, and a mark with no state would name no channel.
        let early = self.attempt_marks(|addon, _| {
            let installed = &addon.installed;
            addon.applies()
                && (installed.record.is_some()
                    || installed.state().is_some()
                    || installed.corruption().is_some())
        });
        let changing = self
            .plan
            .addons
            .iter_mut()
            .zip(&mut self.works)
            .filter(|(addon, _)| addon.applies() || addon.action == Action::Remove);
        let states = cluster.each(changing, async |(addon, work): Pair| {
            if let Err(error) = store(cluster, &addon.state, &mut addon.installed.parts, work).await
            {
                addon.errors.push(error);
                work.booked = false;
            }
        });
        let (_, early_results) = futures::join!(states, cluster.patch_annotations(early.1));
        // A removal's mark with no state means that all objects have gone, so its state comes first.
        let late = self.attempt_marks(|addon, work| addon.action == Action::Remove && work.booked);
        let late_results = cluster.patch_annotations(late.1).await;
        for (marked, results) in [(early.0, early_results), (late.0, late_results)] {
            for a in marked {
                let addon = &mut self.plan.addons[a];
                if let Some(Err(error)) = results.get(&addon.key.namespace) {
                    addon.errors.push(Error::of_addon(
                        &addon.key,
                        format!(
                            "cannot mark the attempt on Namespace {}: {error}",
                            addon.key.namespace
                        ),
                    ));
                    self.works[a].booked = false;
                }
            }
        }
    }

    /// A Namespace that is yet to be made has no record for an attempt to overrule.
    fn attempt_marks(
        &self,
        is_wanted: impl Fn(&AddonPlan, &AddonProgress) -> bool,
    ) -> (Vec<usize>, Vec<AnnotationPatch>) {
        let addons = self.plan.addons.iter().zip(&self.works).enumerate();
        addons
            .filter(|(_, (addon, work))| {
                is_wanted(addon, work)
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

    /// Ends the addons that are done, and stores how far the others have got.
    pub async fn close_books(&mut self, is_done: impl Fn(&AddonPlan, &AddonProgress) -> bool) {
        let cluster = self.cluster;
        let open = self
            .plan
            .addons
            .iter_mut()
            .zip(&mut self.works)
            .enumerate()
            .filter(|(_, (_, work))| work.open);
        let closed = cluster.each(open, async |(a, (addon, work)): (usize, Pair)| {
            if !is_done(addon, work) {
                if work.booked && addon.applies() {
                    // It only spares a later pass sending these objects again.
                    let _ = store(cluster, &addon.state, &mut addon.installed.parts, work).await;
                }
                return None;
            }
            work.open = false;
            Some((a, close(cluster, addon, work).await))
        });
        let closed: Vec<(usize, Result<Vec<AnnotationPatch>, Error>)> =
            closed.await.into_iter().flatten().collect();
        let results = cluster
            .patch_annotations(
                closed
                    .iter()
                    .flat_map(|(_, notes)| notes.clone().unwrap_or_default())
                    .collect(),
            )
            .await;
        for (a, notes) in closed {
            let (addon, work) = (&mut self.plan.addons[a], &self.works[a]);
            let key = addon.key.clone();
            let noted = notes.and_then(|notes| {
                match results.get(&key.namespace).filter(|_| !notes.is_empty()) {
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
            let has_new_supplies = !addon.prerequisites.is_empty() && work.supply_faults.is_empty();
            match (noted, &addon.action) {
                // kOps would find nothing due here, so the pass must not fail.
                (Err(error), Action::Adopt | Action::Maintain) => {
                    self.outcome.warnings.push(error.to_string())
                }
                (Err(error), _) => addon.errors.push(error),
                (Ok(()), _) if !work.is_sound(addon) => {}
                (Ok(()), Action::Remove) => self.outcome.removed.push(key),
                (Ok(()), _)
                    if has_new_supplies || (addon.applies() && work.supply_faults.is_empty()) =>
                {
                    self.outcome.updated.push(key)
                }
                (Ok(()), Action::Adopt) => self.outcome.adopted.push(key),
                (Ok(()), _) => {}
            }
        }
    }
}

/// Everything up to the record, which is returned to be written with the others.
async fn close(
    cluster: &Cluster,
    addon: &mut AddonPlan,
    work: &mut AddonProgress,
) -> Result<Vec<AnnotationPatch>, Error> {
    let is_settled = |disposal: &PruneDecision| match disposal {
        PruneDecision::Gone => true,
        PruneDecision::Keep(guard) => guard.disowns(),
        PruneDecision::Delete { .. } => false,
    };
    let key = addon.key.clone();
    if !work.is_sound(addon) {
        note_failure(cluster, addon, work).await;
        return Ok(Vec::new());
    }
    if addon.action == Action::Remove {
        cluster
            .delete_state(&key, &addon.installed.parts)
            .await
            .map_err(|error| {
                Error::of_addon(&key, format!("cannot delete its state ConfigMap: {error}"))
            })?;
        return Ok(vec![
            AnnotationPatch::record(&key, None),
            AnnotationPatch::attempt(&key, None),
            AnnotationPatch::paused(&key, false),
        ]);
    }
    let settled: HashSet<_> = addon
        .prunings
        .iter()
        .filter(|pruning| is_settled(&pruning.disposal))
        .map(|pruning| &pruning.id)
        .collect();
    addon
        .state
        .inventory
        .retain(|item| !settled.contains(&item.object));
    if !addon.applies() {
        return store(cluster, &addon.state, &mut addon.installed.parts, work)
            .await
            .map(|()| Vec::new());
    }
    let state = &mut addon.state;
    (state.completed, state.attempt, state.failure) =
        (Some(addon.revision.clone()), None, String::new());
    // Which nodes are due is stored first, so that a pass that resumes marks those and no others.
    state.nodes_to_mark = addon.nodes.iter().map(|node| node.uid.clone()).collect();
    store(cluster, state, &mut addon.installed.parts, work).await?;
    let marks = cluster.each(&addon.nodes, async |node| {
        let marked = cluster.mark_for_rolling(node).await;
        marked.map_err(|error| {
            (
                node.uid.clone(),
                Error::of_addon(
                    &key,
                    format!("cannot mark Node {} for rolling: {error}", node.name),
                ),
            )
        })
    });
    let (unmarked, errors): (Vec<String>, Vec<Error>) =
        marks.await.into_iter().filter_map(Result::err).unzip();
    state.nodes_to_mark = unmarked;
    store(cluster, state, &mut addon.installed.parts, work).await?;
    match errors.into_iter().next() {
        Some(error) => Err(error),
        None => Ok(vec![
            AnnotationPatch::record(&key, Some(&Record::new(&addon.channel, &addon.revision))),
            AnnotationPatch::attempt(&key, None),
        ]),
    }
}

/// Keeps what was learned, and the reason for `status` to show.
async fn note_failure(cluster: &Cluster, addon: &mut AddonPlan, work: &mut AddonProgress) {
    if addon.applies() {
        let first = work
            .step_faults(addon)
            .into_iter()
            .chain(addon.errors.first().cloned())
            .next();
        addon.state.failure = first
            .map(|error| shortened(&error.detail(), 600).into_owned())
            .unwrap_or_default();
    } else if let Some(stored) = &work.stored {
        // A prune that the settings have just asked for must be asked for again.
        addon.state.settings = stored.settings.clone();
    }
    if work.booked
        && let Err(error) = store(cluster, &addon.state, &mut addon.installed.parts, work).await
    {
        tracing::debug!("{error}");
    }
}
