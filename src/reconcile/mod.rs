//! One pass: load, observe, plan, execute. Results are values, and nothing here prints.

mod apply;
mod cascade;
mod conflicts;
mod desired;
mod dry_run;
mod execute;
mod load;
mod observe;
mod progress;
mod prune;
mod remove;
mod state;

use std::collections::{BTreeMap, HashSet};

use self::load::Manifests;
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::plan::desired::DesiredAddon;
use crate::plan::outcome::Outcome;
use crate::plan::reads::WatchCache;
use crate::plan::{DesiredState, Plan, Policy};
use crate::source::{Location, Sources};

pub struct Reconciler {
    pub cluster: Cluster,
    pub sources: Sources,
    pub channels: Vec<Location>,
    pub policy: Policy,
    pub skip_hash_check: bool,
    /// This node, and the labels that it is to have.
    pub node: Option<(String, BTreeMap<String, String>)>,
}

/// How much a plan asks of the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Reads alone.
    Outline,
    /// Dry runs of everything that would change, with their results.
    Diff,
    /// Dry runs of upgrades.
    Apply,
}

/// What the rounds of one pass share.
#[derive(Default)]
struct Cache<'a> {
    watch_cache: Option<&'a WatchCache>,
    manifests: Manifests,
    /// Addons that are not tried a second time.
    failed: HashSet<AddonKey>,
    /// Whether the Lease will be taken if an addon is due.
    lacks_turn: bool,
}

impl Reconciler {
    /// The plan, with nothing written.
    pub async fn preview(&self, depth: Depth) -> Result<Plan, Error> {
        self.cluster.connect().await.map_err(Error::of_pass)?;
        let cache = Cache::default();
        let survey = self.survey(&cache).await?;
        self.plan(survey, &cache, depth).await
    }

    /// Brings the cluster to the channels. `announce` sees the plan before anything is applied.
    pub async fn pass(
        &self,
        watch_cache: Option<&WatchCache>,
        announce: impl FnOnce(&Plan),
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let ended = self
            .rounds(
                Cache {
                    watch_cache,
                    lacks_turn: true,
                    ..Cache::default()
                },
                announce,
                &mut outcome,
            )
            .await;
        outcome.add_errors(ended.err());
        self.cluster.release_lease().await;
        outcome
    }

    /// There is a further round when one has applied something that another addon waits for.
    async fn rounds(
        &self,
        mut cache: Cache<'_>,
        announce: impl FnOnce(&Plan),
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        self.cluster.connect().await.map_err(Error::of_pass)?;
        let (labelled, first) = futures::join!(self.label_node(), self.survey(&cache));
        outcome.add_errors(labelled.err());
        let (mut survey, mut writer, mut announce) = (first?, None, Some(announce));
        loop {
            outcome.scope = Some(survey.scope.iter().cloned().collect());
            let plan = match writer.is_none() && survey.candidates.iter().any(DesiredAddon::applies)
            {
                true => None,
                false => Some(self.plan(survey, &cache, Depth::Apply).await?),
            };
            match plan.filter(|plan| writer.is_some() || !plan.writes()) {
                // Whatever was planned without the Lease is planned again with it.
                None => {
                    writer = Some(self.acquire_lease().await?);
                    cache.lacks_turn = false;
                }
                Some(plan) => {
                    if let Some(announce) = announce.take() {
                        announce(&plan);
                    }
                    let done = outcome.progress();
                    cache.failed.extend(
                        execute::execute(writer.as_ref().unwrap_or(&self.cluster), plan, outcome)
                            .await,
                    );
                    if outcome.waiting.is_empty() || outcome.progress() == done {
                        return Ok(());
                    }
                }
            }
            survey = self.survey(&cache).await?;
        }
    }

    async fn acquire_lease(&self) -> Result<Cluster, Error> {
        self.cluster
            .acquire_lease()
            .await
            .map_err(|error| Error::of_pass(format!("cannot take the Lease: {error}")))
    }

    async fn label_node(&self) -> Result<(), Error> {
        let Some((name, labels)) = &self.node else {
            return Ok(());
        };
        match self.cluster.label_node(name, labels).await {
            Ok(true) => tracing::info!("labelled Node {name}"),
            Ok(false) => {}
            Err(error) => return Err(Error::of_pass(format!("cannot label Node {name}: {error}"))),
        }
        Ok(())
    }

    async fn plan(
        &self,
        survey: DesiredState,
        cache: &Cache<'_>,
        depth: Depth,
    ) -> Result<Plan, Error> {
        let is_paused = |key: &AddonKey| {
            survey
                .installation
                .addons
                .get(key)
                .is_some_and(|installed| installed.paused)
        };
        let leaving = survey
            .orphans
            .iter()
            .filter(|key| self.policy.remove_orphans && !is_paused(key))
            .cloned()
            .collect();
        let (mut plan, unfound) = self.plan_with(survey, leaving, cache, depth).await?;
        plan.warnings.extend(
            unfound
                .iter()
                .map(|error| format!("{error}; the orphan stays")),
        );
        Ok(plan)
    }

    /// Also returns why any of the `leaving` addons cannot be removed.
    async fn plan_with(
        &self,
        mut survey: DesiredState,
        leaving: Vec<AddonKey>,
        cache: &Cache<'_>,
        depth: Depth,
    ) -> Result<(Plan, Vec<Error>), Error> {
        let (mut removals, mut unfound) = (Vec::new(), Vec::new());
        for key in leaving {
            match self.objects_of(&mut survey, &key).await {
                Ok(items) => removals.push((key, items)),
                Err(why) => unfound.push(Error::of_addon(&key, why)),
            }
        }
        let seen = self.observe(&mut survey, &removals, cache, depth).await?;
        let mut plan = Plan::new(survey, removals, &seen, &self.policy);
        drop(seen);
        if depth != Depth::Outline {
            dry_run::rehearse(&self.cluster, &mut plan, depth == Depth::Diff).await;
        }
        cascade::spare_occupied(&self.cluster, &mut plan).await;
        plan.limit_deletes(self.policy.max_deletes);
        Ok((plan, unfound))
    }
}
