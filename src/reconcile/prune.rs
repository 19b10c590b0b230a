//! Deletes or disowns what the plan prunes, in the reverse of the order of applying.

use std::collections::HashSet;

use super::cascade;
use super::execution::Execution;
use super::progress::Phase;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::cluster::objects::CONFLICT_ATTEMPTS;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::metadata::Metadata;
use crate::plan::decide::Action;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::order::{ADMISSION, Stage};
use crate::plan::outcome::Event;
use crate::plan::prune::cascade::is_container;
use crate::plan::prune::{self, Guard, PruneCandidate, PruneDecision, PruneReason};
use crate::plan::{OpIndex, PruneOp, existing};

impl Execution<'_> {
    pub async fn prune(&mut self) {
        for stage in Stage::DELETION_ORDER {
            let mut deletes = self.deletes(|it| it == stage);
            let containers: Vec<OpIndex> = deletes
                .extract_if(.., |at| {
                    self.plan.prune(*at).deletes() && is_container(&self.plan.prune(*at).id)
                })
                .collect();
            deletes.extend(self.still_empty(containers).await);
            self.delete(&deletes).await;
            // A finalizer needs its controller and its CRD, which may be next to go.
            if stage == Stage::Custom
                && !self
                    .deletes(|it| matches!(it, Stage::Workload | Stage::Crd))
                    .is_empty()
            {
                let was_there = |op: &PruneOp| {
                    Stage::of(&op.id) == stage
                        && !op.resource_version.is_empty()
                        && (op.deletes() || !op.writes())
                };
                self.await_finalizers(
                    &self.prunes(|op, now| was_there(op) && *now == PruneDecision::Gone),
                )
                .await;
            }
        }
    }

    /// Only of addons with which nothing has gone wrong so far.
    fn prunes(&self, is_wanted: impl Fn(&PruneOp, &PruneDecision) -> bool) -> Vec<OpIndex> {
        let has_failed = self.failed_addon(|_| true).is_some();
        self.plan.find_prunes(|(a, index), op| {
            let progress = &self.progress[a];
            progress.phase == Phase::Begun
                && progress.may_go_on()
                && !(has_failed && self.plan.addons[a].is_removed_as_orphan())
                && is_wanted(op, &progress.prunes[index])
        })
    }

    fn deletes(&self, is_wanted: impl Fn(Stage) -> bool) -> Vec<OpIndex> {
        let mut deletes =
            self.prunes(|op, now| now.uid().is_some() && is_wanted(Stage::of(&op.id)));
        deletes.retain(|(a, _)| !self.plan.addons[*a].defers());
        deletes
    }

    /// Someone may have put something in a Namespace or CRD since the plan was made.
    async fn still_empty(&mut self, mut containers: Vec<OpIndex>) -> Vec<OpIndex> {
        let plan = self.plan;
        let addons = plan.addons.iter().zip(&self.progress);
        let removed = addons.filter(|(addon, it)| {
            addon.action == Action::Remove && it.phase != Phase::Idle && it.may_go_on()
        });
        let removed: HashSet<_> = removed.map(|(addon, _)| &addon.key).collect();
        let ids: Vec<_> = containers.iter().map(|at| &plan.prune(*at).id).collect();
        let cascades = cascade::read(self.writer, &ids, false).await;
        containers.retain(|at| {
            let guard = cascades.guard(&plan.prune(*at).id, &removed, &mut self.deleted.clone());
            guard.map(|guard| self.skip(*at, guard)).is_none()
        });
        containers
    }

    fn skip(&mut self, (a, index): OpIndex, guard: Guard) {
        let (id, progress) = (&self.plan.prune((a, index)).id, &mut self.progress[a]);
        progress.events.push(Event::Kept(id.clone(), guard.clone()));
        progress
            .errors
            .extend(Error::of_guard(&self.plan.addons[a].key, id, &guard));
        progress.prunes[index] = PruneDecision::Keep(guard);
    }

    pub async fn delete(&mut self, deletes: &[OpIndex]) {
        let (cluster, plan) = (self.writer, self.plan);
        let results = cluster
            .each_counted(
                "deleting",
                deletes.to_vec(),
                |at| &plan.addons[at.0].key.name,
                async |at| match plan.prune(at) {
                    op if op.deletes() => delete(cluster, op, PruneReason::Selector).await,
                    op => disown(cluster, op).await,
                },
            )
            .await;
        if deletes
            .iter()
            .any(|at| plan.prune(*at).id.group == ADMISSION)
        {
            cluster.note_admission_change();
        }
        for (at @ (a, index), result) in deletes.iter().copied().zip(results) {
            let (key, id) = (&plan.addons[a].key, &plan.prune(at).id);
            match result {
                Ok(None) if !plan.prune(at).deletes() => {
                    self.progress[a].prunes[index] = PruneDecision::Gone;
                    self.progress[a].events.push(Event::Disowned(id.clone()));
                }
                Ok(None) => {
                    if let PruneDecision::Delete { uid } =
                        std::mem::replace(&mut self.progress[a].prunes[index], PruneDecision::Gone)
                        && self.deleted.insert(uid, id.clone()).is_none()
                    {
                        self.progress[a].events.push(Event::Deleted(id.clone()));
                    }
                }
                Ok(Some(guard)) => self.skip(at, guard),
                Err(error) => {
                    let step = if plan.prune(at).deletes() {
                        Step::Delete
                    } else {
                        Step::Disown
                    };
                    let error = Error::of_object(key, id, Problem::Request(step, error));
                    self.progress[a].errors.push(error);
                }
            }
        }
    }

    pub async fn await_finalizers(&mut self, deleted: &[OpIndex]) {
        let (cluster, plan) = (self.writer, self.plan);
        let has_gone = async |at: &OpIndex| {
            let why = format!(
                "waiting for the finalizers of {} to let it go",
                plan.prune(*at).id
            );
            let _waiting = cluster.activities().begin(&plan.addons[at.0].key.name, why);

            cluster
                .await_gone(&plan.prune(*at).resource, &plan.prune(*at).id)
                .await
        };
        for (&at, has_gone) in deleted.iter().zip(cluster.each(deleted, has_gone).await) {
            if !has_gone {
                let error =
                    Error::of_object(&plan.addons[at.0].key, &plan.prune(at).id, Problem::NotGone);
                self.progress[at.0].errors.push(error);
            }
        }
    }
}

/// Deletes the object as the guards saw it. If it has changed since, they look again, and the
/// result is the one that keeps it.
pub async fn delete(
    cluster: &Cluster,
    op: &PruneOp,
    reason: PruneReason<'_>,
) -> Result<Option<Guard>, ApiError> {
    let (PruneOp { id, resource, .. }, PruneDecision::Delete { uid }) = (op, &op.decision) else {
        return Ok(None);
    };
    let mut version = op.resource_version.clone();
    for _ in 1..CONFLICT_ATTEMPTS {
        match cluster.delete(resource, id, uid, Some(&version)).await {
            Err(error) if error.rejection() == Rejection::Conflict => {}
            done => return done.map(|()| None),
        }
        let Some(live) = cluster.metadata(resource, id).await? else {
            return Ok(None);
        };
        match prune::decide(&PruneCandidate {
            id,
            live: &live,
            reason,
        }) {
            _ if live.uid != *uid => return Ok(Some(Guard::NotOurs)),
            PruneDecision::Keep(guard) => return Ok(Some(guard)),
            PruneDecision::Gone => return Ok(None),
            _ if has_left_its_selectors(cluster, op).await? => return Ok(Some(Guard::Unselected)),
            PruneDecision::Delete { .. } | PruneDecision::Disown { .. } => {
                version = live.resource_version
            }
        }
    }
    // Its status changes faster than we can look, and the guards have just passed it.
    cluster.delete(resource, id, uid, None).await.map(|()| None)
}

/// The server is asked, since only it can apply a field selector.
async fn has_left_its_selectors(cluster: &Cluster, op: &PruneOp) -> Result<bool, ApiError> {
    let mut has_left = !op.selectors.is_empty();
    for prune in &op.selectors {
        let mut query = Query::covering(&op.resource, &op.id.namespace, &[op.id.clone()].into());
        query.labels = prune.label_selector.to_string();
        if !prune.field_selector.is_empty() {
            query.fields += &format!(",{}", prune.field_selector);
        }
        cluster.list_metadata(&query, |_| has_left = false).await?;
    }
    Ok(has_left)
}

/// Takes our fields off the object in one write. The result is a guard that left it as it is.
async fn disown(cluster: &Cluster, op: &PruneOp) -> Result<Option<Guard>, ApiError> {
    let mut attempts = 1..CONFLICT_ATTEMPTS;
    loop {
        let Some(live) = cluster.get(&op.resource, &op.id).await? else {
            return Ok(None);
        };
        if op.decision.uid() != Some(&Metadata::of(&live).uid) {
            return Ok(Some(Guard::NotOurs));
        }
        match cluster
            .update(&op.resource, &op.id, &existing::disowned(live), false)
            .await
        {
            Ok(_) => return Ok(None),
            Err(error) if error.rejection() == Rejection::Conflict && attempts.next().is_some() => {
            }
            Err(error) => return Guard::of_refused_disowning(&error).map(Some).ok_or(error),
        }
    }
}
