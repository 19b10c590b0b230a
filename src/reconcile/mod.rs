//! One pass: load, observe, plan, execute. Results are values, and nothing here prints.

mod admission;
mod apply;
mod cascade;
mod compare;
mod conflicts;
mod crds;
mod desired;
mod dry_run;
mod execute;
mod helm;
mod history;
pub mod hooks;
pub mod load;
pub mod migrate;
mod observe;
mod overrides;
mod progress;
mod prune;
mod remove;
mod rollback;
mod send;
mod state;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use self::load::Loader;
pub use self::rollback::RollbackRequest;
use crate::addon::due::DueRevision;
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::rollback::Rollout;
use crate::cluster::Cluster;
use crate::cluster::events::Event;
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::live::WatchCache;
use crate::plan::outcome::Outcome;
use crate::plan::rollout::RolloutStep;
use crate::plan::{Draft, Plan, Policy, Write};
use crate::source::{Location, Sources};

pub struct Reconciler {
    pub cluster: Cluster,
    pub sources: Sources,
    pub channels: Vec<Location>,
    pub policy: Policy,
    pub skip_hash_check: bool,
    /// This node, and the labels that it is to have.
    pub node: Option<(String, BTreeMap<String, String>)>,
    pub running: RefCell<history::Running>,
    pub effects: RefCell<overrides::Effects>,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A file that is for another cluster stops the whole pass.
    OneOff,
    /// Only that file fails, since a rebuilt cluster has a new UID and must still come up.
    Loop,
}

/// How much a plan asks of the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Reads alone, but for the dry runs that show what would be recreated or released.
    Outline,
    /// Dry runs of everything that would change, with their results.
    Diff,
    /// Dry runs of whatever could be left half changed.
    Apply,
}

/// How a plan stands to those that its pass has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    First,
    /// It does nothing that has not been shown.
    AsShown,
    /// The cluster or a channel has changed meanwhile.
    Changed,
}

/// A pass carries out one plan. If an addon of it has to wait for a dependency, the pass observes
/// again once that is Ready, and shows whatever is new before it goes on. One delete limit covers
/// all of that.
pub struct Pass<'a> {
    reconciler: &'a Reconciler,
    cluster: &'a Cluster,
    depth: Depth,
    watched: Option<&'a WatchCache>,
    loader: Loader,
    /// Addons that are not tried a second time.
    failed: HashSet<AddonKey>,
    /// Addons that have had their second plan.
    planned_again: HashSet<AddonKey>,
    /// Upgrades that the last plan left half done, each with the cause.
    to_roll_back: HashMap<AddonKey, (String, Rollout)>,
    pub rollback: Option<RollbackRequest>,
    /// The addons for which this run asks for an automatic rollback.
    protected: HashSet<AddonKey>,
    /// What is due as the last plan left it, and as the cluster has it noted.
    due: BTreeMap<AddonKey, Option<DueRevision>>,
    noted_due: BTreeMap<AddonKey, DueRevision>,
    /// `None` before the first plan.
    shown: Option<HashSet<Write>>,
    deletes: usize,
}

impl Reconciler {
    pub fn pass<'a>(&'a self, depth: Depth, watched: Option<&'a WatchCache>) -> Pass<'a> {
        Pass {
            reconciler: self,
            cluster: &self.cluster,
            depth,
            watched,
            loader: Loader::new(&self.sources, self.cluster.liveness()),
            failed: HashSet::new(),
            planned_again: HashSet::new(),
            to_roll_back: HashMap::new(),
            rollback: None,
            protected: HashSet::new(),
            due: BTreeMap::new(),
            noted_due: BTreeMap::new(),
            shown: None,
            deletes: 0,
        }
    }

    async fn acquire_lease(&self) -> Result<Cluster, Error> {
        let acquired = self.cluster.acquire_lease().await;
        acquired.map_err(|error| Error::of_pass(format!("cannot take the Lease: {error}")))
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
}

impl Pass<'_> {
    pub fn protects(&self, addon: &AddonKey) -> bool {
        self.protected.contains(addon)
    }

    /// The plan, with nothing written.
    pub async fn preview(&self) -> Result<Plan, Error> {
        self.cluster.connect().await.map_err(Error::of_pass)?;
        self.plan(&mut self.desired_state(false).await?).await
    }

    /// Brings the cluster to the channels, as far as dependencies allow. It can be called again for
    /// the addons that had to wait. `show` sees each plan before any of it is carried out.
    pub async fn run(&mut self, mut show: impl FnMut(&Plan, Novelty)) -> Outcome {
        let mut outcome = Outcome::default();
        if let Err(error) = self.reconcile(&mut show, &mut outcome).await {
            outcome.merge(error.into());
        }
        self.due
            .retain(|key, due| due.as_ref() != self.noted_due.get(key));
        if !self.due.is_empty()
            && let Err(error) = self.cluster.note_due(&self.due).await
        {
            tracing::debug!("cannot note what is pending, for `status` to show: {error}");
        }
        self.cluster.release_lease().await;
        outcome
    }

    async fn reconcile(
        &mut self,
        show: &mut impl FnMut(&Plan, Novelty),
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        self.cluster.connect().await.map_err(Error::of_pass)?;
        if self.rollback.is_some() {
            let writer = self.reconciler.acquire_lease().await?;
            return self.plan_and_carry_out(&writer, show, outcome).await;
        }
        self.loader.refresh();
        if self.reconciler.node.is_some() && self.reconciler.mode == Mode::OneOff {
            self.check_cluster_first().await?;
        }
        let (labelled, desired) =
            futures::join!(self.reconciler.label_node(), self.desired_state(true));
        outcome.errors.extend(labelled.err());
        let mut desired = desired?;
        outcome.scope = Some(desired.scope.iter().cloned().collect());
        let can_flush = self
            .cluster
            .flush_annotations(&desired.installation, true)
            .await;
        if can_flush || desired.addons.iter().any(DesiredAddon::applies_now) {
            drop(desired);
        } else {
            let plan = self.plan(&mut desired).await?;
            if !plan.writes() {
                self.carry_out(self.cluster, desired, plan, show, outcome)
                    .await;
                return Ok(());
            }
        }
        // Another runner may have written meanwhile, so what is carried out is planned under the Lease.
        let writer = self.reconciler.acquire_lease().await?;
        self.loader.refresh();
        if can_flush {
            let installation = self
                .cluster
                .installation()
                .await
                .map_err(Error::reading_records)?;
            writer.flush_annotations(&installation, false).await;
        }
        self.plan_and_carry_out(&writer, show, outcome).await
    }

    async fn plan_and_carry_out(
        &mut self,
        writer: &Cluster,
        show: &mut impl FnMut(&Plan, Novelty),
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        loop {
            let mut desired = self.desired_state(false).await?;
            outcome.scope = Some(desired.scope.iter().cloned().collect());
            let verdicts = self.verdicts(self.unproven(&desired));
            let (plan, verdicts) = futures::join!(self.plan(&mut desired), verdicts);
            let plan = plan?;
            desired.note_verdicts(verdicts);
            if !self.carry_out(writer, desired, plan, show, outcome).await {
                return Ok(());
            }
        }
    }

    /// Returns whether there is more that may be done at once.
    async fn carry_out(
        &mut self,
        writer: &Cluster,
        mut desired: DesiredState,
        plan: Plan,
        show: &mut impl FnMut(&Plan, Novelty),
        outcome: &mut Outcome,
    ) -> bool {
        show(
            &plan,
            match &self.shown {
                None => Novelty::First,
                Some(shown) if plan.is_within(shown) => Novelty::AsShown,
                Some(_) => Novelty::Changed,
            },
        );
        let shown = self.shown.get_or_insert_default();
        if plan
            .addons
            .iter()
            .any(|addon| addon.is_waiting() || !addon.hooks_to_run().is_empty())
        {
            shown.extend(plan.shown_writes());
        }
        let mut done = execute::execute(writer, &plan).await;
        drop(plan);
        self.deletes += done.deleted.len() + done.recreated;
        done.to_plan_again
            .retain(|addon| self.planned_again.insert(addon.clone()));
        done.errors.retain(|error| {
            error
                .addon
                .as_ref()
                .is_none_or(|addon| !done.to_plan_again.contains(addon))
        });
        let errors = done.errors.iter().chain(&done.failed_corrections);
        self.failed
            .extend(errors.filter_map(|error| error.addon.clone()));
        self.write_history(writer, &mut desired, &mut done).await;
        let is_loop = self.reconciler.mode == Mode::Loop;
        crate::plan::due::update(&mut self.due, &desired, &done, is_loop);
        self.noted_due = std::mem::take(&mut desired.installation.due);
        for (addon, held) in &done.rolled_back {
            let message = format!("rolled back; {held}");
            writer
                .publish(&Event {
                    addon: addon.clone(),
                    is_warning: true,
                    reason: "RolledBack",
                    message,
                })
                .await;
        }
        let asks = desired
            .addons
            .iter()
            .filter(|addon| addon.rollback_after(&self.reconciler.policy).is_some());
        self.protected = asks.map(|addon| addon.key.clone()).collect();
        self.to_roll_back.clear();
        for (key, cause) in done
            .failed_part_way
            .iter()
            .filter(|(key, _)| !done.to_plan_again.contains(key))
        {
            if let Some(RolloutStep::Apply(rollout)) = desired
                .addons
                .iter()
                .find(|it| it.key == *key)
                .and_then(|it| it.rollout.clone())
            {
                self.failed.remove(key);
                self.to_roll_back
                    .insert(key.clone(), (cause.clone(), rollout));
            }
        }
        let goes_on = done.has_ended_hooks
            || !done.to_plan_again.is_empty()
            || !self.to_roll_back.is_empty()
            || (!done.waiting.is_empty() && done.has_progressed());
        outcome.merge(done);
        goes_on
    }

    async fn plan(&self, desired: &mut DesiredState) -> Result<Plan, Error> {
        let policy = &self.reconciler.policy;
        self.add_orphan_removals(desired).await;
        let live = self.observe(desired).await?;
        let mut draft = Draft::new(desired, &live, policy);
        drop(live);
        let dry_runs = dry_run::applies(self.cluster, &draft, self.depth, policy);
        let ((results, mut warnings), losses) = futures::join!(
            dry_runs,
            crds::dropped_fields(self.cluster, &draft, &desired.discovery)
        );
        warnings.extend(losses);
        draft.add_dry_runs(results, warnings);
        if self.depth == Depth::Diff {
            draft
                .add_drift_previews(dry_run::drift(self.cluster, &draft, policy.diff_detail).await);
        }
        draft.add_helm_releases(helm::read(self.cluster, &draft).await);
        draft.add_release_dry_runs(
            dry_run::releases(self.cluster, &draft, policy.diff_detail).await,
        );
        // An addon that waits is planned again before it is applied, and may wait for many passes.
        let deletes = draft.deletes(self.depth != Depth::Apply);
        let cascades = cascade::read(self.cluster, &deletes, true).await;
        Ok(draft.finish(&cascades, self.deletes))
    }
}
