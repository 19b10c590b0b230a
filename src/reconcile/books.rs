//! The writes that open and close an addon's change: state, attempt, node marks and record.
//!
//! The attempt is marked before the first write to an object, and cleared by the same request that
//! writes the record. So wherever a pass stops, the addon is either done or due.

use std::collections::HashSet;

use super::execute::Execution;
use super::work::Work;
use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::plan::{Action, AddonPlan};
use crate::prune::Disposal;
use crate::record::{Note, Record};
use crate::state::State;
use crate::text::shortened;

type Pair<'a> = (&'a mut AddonPlan, &'a mut Work);

/// Stores `state` unless the cluster has it already.
async fn store(
    cluster: &Cluster,
    state: &State,
    parts: &mut Vec<String>,
    work: &mut Work,
) -> Result<(), Fault> {
    if work.stored.as_ref() != Some(state) {
        cluster.write_state(state, parts).await.map_err(|error| {
            Fault::of_addon(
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
            if let Err(fault) = store(cluster, &addon.state, &mut addon.installed.parts, work).await
            {
                addon.faults.push(fault);
                work.booked = false;
            }
        });
        let (_, early_results) = futures::join!(states, cluster.write_notes(early.1));
        // A removal's mark with no state means that all objects have gone, so its state comes first.
        let late = self.attempt_marks(|addon, work| addon.action == Action::Remove && work.booked);
        let late_results = cluster.write_notes(late.1).await;
        for (marked, results) in [(early.0, early_results), (late.0, late_results)] {
            for a in marked {
                let addon = &mut self.plan.addons[a];
                if let Some(Err(error)) = results.get(&addon.key.namespace) {
                    addon.faults.push(Fault::of_addon(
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
        is_wanted: impl Fn(&AddonPlan, &Work) -> bool,
    ) -> (Vec<usize>, Vec<Note>) {
        let addons = self.plan.addons.iter().zip(&self.works).enumerate();
        addons
            .filter(|(_, (addon, work))| {
                is_wanted(addon, work)
                    && addon.installed.attempt != addon.state.attempt
                    && self.plan.namespaces.contains(&addon.key.namespace)
            })
            .map(|(a, (addon, _))| (a, Note::attempt(&addon.key, addon.state.attempt.as_ref())))
            .unzip()
    }

    /// Ends the addons that are done, and stores how far the others have got.
    pub async fn close_books(&mut self, is_done: impl Fn(&AddonPlan, &Work) -> bool) {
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
        let closed: Vec<(usize, Result<Vec<Note>, Fault>)> =
            closed.await.into_iter().flatten().collect();
        let results = cluster
            .write_notes(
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
                        Err(Fault::of_addon(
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
            let has_new_supplies = !addon.supplies.is_empty() && work.supply_faults.is_empty();
            match (noted, &addon.action) {
                // kOps would find nothing due here, so the pass must not fail.
                (Err(fault), Action::Adopt | Action::Tend) => {
                    self.outcome.warnings.push(fault.to_string())
                }
                (Err(fault), _) => addon.faults.push(fault),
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
    work: &mut Work,
) -> Result<Vec<Note>, Fault> {
    let is_settled = |disposal: &Disposal| match disposal {
        Disposal::Gone => true,
        Disposal::Keep(guard) => guard.disowns(),
        Disposal::Delete { .. } => false,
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
                Fault::of_addon(&key, format!("cannot delete its state ConfigMap: {error}"))
            })?;
        return Ok(vec![
            Note::record(&key, None),
            Note::attempt(&key, None),
            Note::paused(&key, false),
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
                Fault::of_addon(
                    &key,
                    format!("cannot mark Node {} for rolling: {error}", node.name),
                ),
            )
        })
    });
    let (unmarked, faults): (Vec<String>, Vec<Fault>) =
        marks.await.into_iter().filter_map(Result::err).unzip();
    state.nodes_to_mark = unmarked;
    store(cluster, state, &mut addon.installed.parts, work).await?;
    match faults.into_iter().next() {
        Some(fault) => Err(fault),
        None => Ok(vec![
            Note::record(&key, Some(&Record::new(&addon.channel, &addon.revision))),
            Note::attempt(&key, None),
        ]),
    }
}

/// Keeps what was learned, and the reason for `status` to show.
async fn note_failure(cluster: &Cluster, addon: &mut AddonPlan, work: &mut Work) {
    if addon.applies() {
        let first = work
            .step_faults(addon)
            .into_iter()
            .chain(addon.faults.first().cloned())
            .next();
        addon.state.failure = first
            .map(|fault| shortened(&fault.detail(), 600).into_owned())
            .unwrap_or_default();
    } else if let Some(stored) = &work.stored {
        // A prune that the settings have just asked for must be asked for again.
        addon.state.settings = stored.settings.clone();
    }
    if work.booked
        && let Err(fault) = store(cluster, &addon.state, &mut addon.installed.parts, work).await
    {
        tracing::debug!("{fault}");
    }
}
