//! One pass: load, observe, plan, execute. Results are values, and nothing here prints.

mod books;
mod conflicts;
mod contents;
mod dispose;
mod execute;
mod load;
mod observe;
mod rehearse;
mod remove;
mod send;
mod survey;
mod work;

use std::collections::{BTreeMap, HashSet};

use self::load::Manifests;
use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::outcome::Outcome;
use crate::plan::candidate::Candidate;
use crate::plan::needs::Hints;
use crate::plan::{Plan, Policy, Survey};
use crate::record::AddonKey;
use crate::source::{Location, Sources};

pub struct Runner {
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
struct Memo<'a> {
    hints: Option<&'a Hints>,
    manifests: Manifests,
    /// Addons that are not tried a second time.
    failed: HashSet<AddonKey>,
    /// Whether the Lease will be taken if an addon is due.
    lacks_turn: bool,
}

impl Runner {
    /// The plan, with nothing written.
    pub async fn preview(&self, depth: Depth) -> Result<Plan, Fault> {
        self.cluster.connect().await.map_err(Fault::of_pass)?;
        let memo = Memo::default();
        let survey = self.survey(&memo).await?;
        self.plan(survey, &memo, depth).await
    }

    /// Brings the cluster to the channels. `announce` sees the plan before anything is applied.
    pub async fn pass(&self, hints: Option<&Hints>, announce: impl FnOnce(&Plan)) -> Outcome {
        let mut outcome = Outcome::default();
        let ended = self
            .rounds(
                Memo {
                    hints,
                    lacks_turn: true,
                    ..Memo::default()
                },
                announce,
                &mut outcome,
            )
            .await;
        outcome.add_faults(ended.err());
        self.cluster.end_turn().await;
        outcome
    }

    /// There is a further round when one has applied something that another addon waits for.
    async fn rounds(
        &self,
        mut memo: Memo<'_>,
        announce: impl FnOnce(&Plan),
        outcome: &mut Outcome,
    ) -> Result<(), Fault> {
        self.cluster.connect().await.map_err(Fault::of_pass)?;
        let (labelled, first) = futures::join!(self.label_node(), self.survey(&memo));
        outcome.add_faults(labelled.err());
        let (mut survey, mut writer, mut announce) = (first?, None, Some(announce));
        loop {
            outcome.scope = Some(survey.scope.iter().cloned().collect());
            let plan = match writer.is_none() && survey.candidates.iter().any(Candidate::applies) {
                true => None,
                false => Some(self.plan(survey, &memo, Depth::Apply).await?),
            };
            match plan.filter(|plan| writer.is_some() || !plan.writes()) {
                // Whatever was planned without the Lease is planned again with it.
                None => {
                    writer = Some(self.take_turn().await?);
                    memo.lacks_turn = false;
                }
                Some(plan) => {
                    if let Some(announce) = announce.take() {
                        announce(&plan);
                    }
                    let done = outcome.progress();
                    memo.failed.extend(
                        execute::execute(writer.as_ref().unwrap_or(&self.cluster), plan, outcome)
                            .await,
                    );
                    if outcome.waiting.is_empty() || outcome.progress() == done {
                        return Ok(());
                    }
                }
            }
            survey = self.survey(&memo).await?;
        }
    }

    async fn take_turn(&self) -> Result<Cluster, Fault> {
        self.cluster
            .take_turn()
            .await
            .map_err(|error| Fault::of_pass(format!("cannot take the Lease: {error}")))
    }

    async fn label_node(&self) -> Result<(), Fault> {
        let Some((name, labels)) = &self.node else {
            return Ok(());
        };
        match self.cluster.label_node(name, labels).await {
            Ok(true) => tracing::info!("labelled Node {name}"),
            Ok(false) => {}
            Err(error) => return Err(Fault::of_pass(format!("cannot label Node {name}: {error}"))),
        }
        Ok(())
    }

    async fn plan(&self, survey: Survey, memo: &Memo<'_>, depth: Depth) -> Result<Plan, Fault> {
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
        let (mut plan, unfound) = self.plan_with(survey, leaving, memo, depth).await?;
        plan.warnings.extend(
            unfound
                .iter()
                .map(|fault| format!("{fault}; the orphan stays")),
        );
        Ok(plan)
    }

    /// Also returns why any of the `leaving` addons cannot be removed.
    async fn plan_with(
        &self,
        mut survey: Survey,
        leaving: Vec<AddonKey>,
        memo: &Memo<'_>,
        depth: Depth,
    ) -> Result<(Plan, Vec<Fault>), Fault> {
        let (mut removals, mut unfound) = (Vec::new(), Vec::new());
        for key in leaving {
            match self.objects_of(&mut survey, &key).await {
                Ok(items) => removals.push((key, items)),
                Err(why) => unfound.push(Fault::of_addon(&key, why)),
            }
        }
        let seen = self.observe(&mut survey, &removals, memo, depth).await?;
        let mut plan = Plan::new(survey, removals, &seen, &self.policy);
        drop(seen);
        if depth != Depth::Outline {
            rehearse::rehearse(&self.cluster, &mut plan, depth == Depth::Diff).await;
        }
        contents::spare_occupied(&self.cluster, &mut plan).await;
        plan.limit_deletes(self.policy.max_deletes);
        Ok((plan, unfound))
    }
}
