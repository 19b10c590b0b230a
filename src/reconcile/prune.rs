//! Deletes what the plan prunes, in the reverse of the order of applying.

use super::cascade::{self, is_container};
use super::execute::Execution;
use crate::addon::error::Error;
use crate::cluster::Cluster;
use crate::cluster::objects::CONFLICT_ATTEMPTS;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::order::Stage;
use crate::plan::prune::{self, Case, Declared, Guard, PruneDecision, PruneReason};
use crate::plan::{Action, PruneOp};

/// The position of an addon in the plan, and of one of its prunings.
type At = (usize, usize);

impl Execution<'_> {
    pub async fn dispose(&mut self) {
        for stage in Stage::DELETION_ORDER {
            let mut doomed =
                self.prunings(|pruning| pruning.deletes() && Stage::of(&pruning.id) == stage);
            for at in doomed
                .extract_if(.., |at| is_container(&self.pruning(*at).id))
                .collect::<Vec<_>>()
            {
                self.delete_container(at).await;
            }
            self.delete(&doomed).await;
            // A finalizer needs its controller and its CRD, which may be next to go.
            if stage == Stage::Custom
                && !self
                    .prunings(|pruning| {
                        pruning.deletes()
                            && matches!(Stage::of(&pruning.id), Stage::Workload | Stage::Crd)
                    })
                    .is_empty()
            {
                self.await_departure(
                    &self.prunings(|pruning| {
                        Stage::of(&pruning.id) == stage && pruning.may_linger()
                    }),
                )
                .await;
            }
        }
    }

    fn pruning(&self, (a, p): At) -> &PruneOp {
        &self.plan.addons[a].prunings[p]
    }

    /// Only of addons with which nothing has gone wrong so far.
    fn prunings(&self, is_wanted: impl Fn(&PruneOp) -> bool) -> Vec<At> {
        let addons = self.plan.addons.iter().zip(&self.works).enumerate();
        let sound =
            addons.filter(|(_, (addon, work))| work.open && work.booked && work.is_sound(addon));
        let all = sound.flat_map(|(a, (addon, _))| (0..addon.prunings.len()).map(move |p| (a, p)));
        all.filter(|at| is_wanted(self.pruning(*at))).collect()
    }

    /// Someone may have put something in it since the plan was made.
    async fn delete_container(&mut self, at: At) {
        let addons = self.plan.addons.iter().zip(&self.works);
        let leaving = addons
            .filter(|(addon, work)| addon.action == Action::Remove && work.is_sound(addon))
            .map(|(addon, _)| addon.key.clone())
            .collect();
        let mut gone = self.plan.departed.clone();
        match cascade::inspect(
            self.cluster,
            &self.plan,
            &self.pruning(at).id,
            &leaving,
            &mut gone,
        )
        .await
        {
            Some(guard) => self.spare(at, guard),
            None => self.delete(&[at]).await,
        }
    }

    fn spare(&mut self, at: At, guard: Guard) {
        self.outcome
            .spared
            .push((self.pruning(at).id.clone(), guard.clone()));
        self.plan.addons[at.0].spare(at.1, Some(guard));
    }

    pub async fn delete(&mut self, doomed: &[At]) {
        let results = self
            .cluster
            .each(doomed, async |at| {
                delete(self.cluster, self.pruning(*at)).await
            })
            .await;
        for (&at, result) in doomed.iter().zip(results) {
            let (key, id) = (
                self.plan.addons[at.0].key.clone(),
                self.pruning(at).id.clone(),
            );
            match result {
                Ok(None) => {
                    if let PruneDecision::Delete { uid } = std::mem::replace(
                        &mut self.plan.addons[at.0].prunings[at.1].disposal,
                        PruneDecision::Gone,
                    ) {
                        self.plan.departed.insert(uid, id.clone());
                    }
                    self.outcome.deleted.push((key, id));
                }
                Ok(Some(guard)) => self.spare(at, guard),
                Err(error) => self.plan.addons[at.0].errors.push(Error::of_object(
                    &key,
                    &id,
                    format!("cannot be deleted: {error}"),
                )),
            }
        }
    }

    pub async fn await_departure(&mut self, deleted: &[At]) {
        let has_gone = async |at: &At| {
            self.cluster
                .await_gone(&self.pruning(*at).resource, &self.pruning(*at).id)
                .await
        };
        for (&at, has_gone) in deleted
            .iter()
            .zip(self.cluster.each(deleted, has_gone).await)
        {
            if !has_gone {
                let why = "it is deleted, but a finalizer still holds it, so what it may need is not deleted yet; try again once it has gone";
                let error =
                    Error::of_object(&self.plan.addons[at.0].key, &self.pruning(at).id, why);
                self.plan.addons[at.0].errors.push(error);
            }
        }
    }
}

/// Deletes the object as the guards saw it. If it has changed since, they look again, and the
/// result is the one that keeps it.
async fn delete(cluster: &Cluster, pruning: &PruneOp) -> Result<Option<Guard>, ApiError> {
    let (PruneOp { id, resource, .. }, PruneDecision::Delete { uid }) =
        (pruning, &pruning.disposal)
    else {
        return Ok(None);
    };
    let mut version = pruning.resource_version.clone();
    for _ in 1..CONFLICT_ATTEMPTS {
        match cluster.delete(resource, id, uid, Some(&version)).await {
            Err(error) if error.rejection() == Rejection::Conflict => {}
            done => return done.map(|()| None),
        }
        let Some(live) = cluster.metadata(resource, id).await? else {
            return Ok(None);
        };
        match prune::verdict(&Case {
            id,
            live: &live,
            claim: PruneReason::Selector,
            declared: &Declared::new(),
        }) {
            _ if live.uid != *uid => return Ok(Some(Guard::NotOurs)),
            PruneDecision::Keep(guard) => return Ok(Some(guard)),
            PruneDecision::Gone => return Ok(None),
            PruneDecision::Delete { .. } => version = live.resource_version,
        }
    }
    // Its status changes faster than we can look, and the guards have just passed it.
    cluster.delete(resource, id, uid, None).await.map(|()| None)
}
