//! A pass, from the facts to the outcome.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::basis::Basis;
use super::gather::{Lease, Offers};
use super::reader::Reader;
use super::reconciler::{Depth, Mode, Reconciler};
use super::selected::ListsAhead;
use super::unproven::LastLook;
use super::writer::Writer;
use super::{audit, cascade, crds, dry_run, execute, helm, helm_secrets, pods};
use crate::addon::record::AddonKey;
use crate::cluster::actor::Actor;
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::due::{self, Notes};
use crate::plan::error::{Error, Problem};
use crate::plan::facts::Tried;
use crate::plan::live::WatchCache;
use crate::plan::outcome::{Event, Outcome};
use crate::plan::{Draft, Goal, Plan, Write};

/// A plan with no history yet, and the addons whose revision a last look has found Ready.
type Drafted = (Plan, BTreeSet<AddonKey>);

/// How a plan stands to those that its pass has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    First,
    /// It does nothing that has not been shown.
    AsShown,
    /// The cluster or a channel has changed meanwhile.
    Changed,
}

/// A pass carries out one plan, and another whenever that can do more: after hooks, for an addon
/// whose dependency is Ready, or to roll back. It shows whatever is new before it goes on, and one
/// delete limit covers all of that.
pub struct Pass<'a> {
    reader: Reader<'a>,
    tried: HashMap<AddonKey, Tried>,
    /// The addons for which this run has asked for an automatic rollback, and after how long.
    protected: HashMap<AddonKey, Duration>,
    notes: Notes,
    /// `None` before the first plan.
    shown: Option<HashSet<Write>>,
    deletes: usize,
    /// It is asked for along with the first Lease.
    actor: OnceCell<Actor>,
}

impl<'a> Pass<'a> {
    pub fn new(reconciler: &'a Reconciler, depth: Depth, watched: Option<&'a WatchCache>) -> Self {
        Self {
            reader: Reader::new(reconciler, depth, watched),
            tried: HashMap::new(),
            protected: HashMap::new(),
            notes: Notes::new(),
            shown: None,
            deletes: 0,
            actor: OnceCell::new(),
        }
    }

    pub fn rolls_back_after(&self, addon: &AddonKey) -> Option<Duration> {
        self.protected.get(addon).copied()
    }

    /// The plan, and the outcome of not carrying it out.
    pub async fn preview(&self) -> Result<(Plan, Outcome), Error> {
        self.connect().await?;
        let offers = self.reader.offers(&self.tried, Lease::Never).await?;
        let scope = Some(offers.facts.scope());
        let plan = self
            .plan(&mut DesiredState::new(self.reader.gather(offers).await?))
            .await?;
        let outcome = Outcome {
            scope,
            ..Outcome::of(&plan)
        };
        Ok((plan, outcome))
    }

    /// Takes each addon as far as it goes without waiting. `Outcome::next` says when to call this
    /// again. `show` sees each plan before any of it is carried out.
    pub async fn run(&mut self, mut show: impl FnMut(&Plan, Novelty)) -> Outcome {
        let (mut outcome, mut errors) = (Outcome::default(), Vec::new());
        if let Err(error) = self.reconcile(&mut show, &mut outcome, &mut errors).await {
            errors.push(error);
        }
        outcome.other_errors.extend(errors);
        let cluster = self.reader.cluster;
        cluster.write_notes(std::mem::take(&mut self.notes)).await;
        cluster.release_lease().await;
        self.reader.reconciler.sources.release_artifacts().await;
        self.tried
            .retain(|key, _| outcome.addons.get(key).is_none_or(|it| !it.is_retried));
        outcome
    }

    async fn connect(&self) -> Result<(), Error> {
        let connected = self.reader.cluster.connect().await;
        connected.map_err(|error| Error::of_pass(Problem::Connect(error.to_string())))
    }

    async fn reconcile(
        &mut self,
        show: &mut impl FnMut(&Plan, Novelty),
        outcome: &mut Outcome,
        errors: &mut Vec<Error>,
    ) -> Result<(), Error> {
        self.connect().await?;
        self.reader.loader.refresh();
        self.reader.leaders.take();
        let reconciler = self.reader.reconciler;
        let (mut before_lease, mut early) = (None, None);
        if reconciler.policy.goal == Goal::Apply {
            if reconciler.node.is_some() && reconciler.mode == Mode::OneOff {
                self.reader.check_cluster_first().await?;
            }
            let (offers, read_at) = (
                self.reader.offers(&self.tried, Lease::IfDue),
                Instant::now(),
            );
            let (labelled, offers) = futures::join!(reconciler.label_node(), offers);
            errors.extend(labelled.err());
            let offers = offers?;
            before_lease = Some(offers.states());
            outcome.scope = Some(offers.facts.scope());
            if offers.are_due() {
                early = self.reader.basis(&offers, read_at).map(|it| (offers, it));
            } else {
                let mut desired = DesiredState::new(self.reader.gather(offers).await?);
                if !desired.addons.iter().any(DesiredAddon::applies_now) {
                    let plan = self.plan(&mut desired).await?;
                    if !plan.writes() && !self.carry_out(None, &desired, plan, show, outcome).await
                    {
                        return Ok(());
                    }
                }
            }
        } else {
            self.reader.check_names().await?;
        }
        // Another runner may have written meanwhile, so what is carried out is planned under the
        // Lease, or checked under it.
        let (writer, planned) = match early {
            Some((offers, basis)) => Box::pin(self.plan_beside_lease(offers, basis)).await?,
            None => (self.writer().await?, None),
        };
        match planned {
            Some((desired, plan)) => {
                before_lease = None;
                if !self
                    .carry_out(Some(&writer), &desired, plan, show, outcome)
                    .await
                {
                    return Ok(());
                }
            }
            None => self.reader.loader.refresh(),
        }
        loop {
            let offers = self
                .reader
                .offers(&self.tried, Lease::Held(&writer))
                .await?;
            // That runner may have seen a newer artifact, which ours would undo, so begin again.
            if before_lease.take().is_some_and(|it| it != offers.states())
                && reconciler.sources.release_artifacts().await
            {
                self.reader.loader.refresh();
                continue;
            }
            outcome.scope = Some(offers.facts.scope());
            let mut desired = DesiredState::new(self.reader.gather(offers).await?);
            let plan = self.plan(&mut desired).await?;
            if !self
                .carry_out(Some(&writer), &desired, plan, show, outcome)
                .await
            {
                return Ok(());
            }
        }
    }

    async fn writer(&self) -> Result<Writer, Error> {
        let cluster = self.reader.cluster;
        let actor = async {
            if self.actor.get().is_none() {
                drop(self.actor.set(cluster.actor().await));
            }
        };
        futures::join!(Writer::acquire(cluster), actor).0
    }

    /// Reads and dry runs need no Lease, so they overlap with taking it. There is no plan if
    /// anything that it rests on has changed meanwhile.
    async fn plan_beside_lease(
        &self,
        mut offers: Offers,
        basis: Basis,
    ) -> Result<(Writer, Option<(DesiredState, Plan)>), Error> {
        let lease = async {
            let writer = self.writer().await?;
            let holds = writer.had_lease_at_once() && self.reader.still_holds(basis).await;
            Ok((writer, holds))
        };
        let plan = async {
            let ahead = offers.lists_ahead.take();
            let mut desired = DesiredState::new(self.reader.gather(offers).await?);
            let drafted = self.plan_objects(&mut desired, ahead).await?;
            Ok((desired, drafted))
        };
        // A write of the Lease must not be dropped half-way, or nobody would release it.
        let (lease, plan): (Result<_, Error>, Result<_, Error>) = futures::join!(lease, plan);
        let (writer, holds) = lease?;
        if !holds {
            return Ok((writer, None));
        }
        let (desired, drafted) = plan?;
        let plan = self.with_history(drafted, &desired);
        Ok((writer, Some((desired, plan))))
    }

    async fn plan(&self, desired: &mut DesiredState) -> Result<Plan, Error> {
        let drafted = self.plan_objects(desired, None).await?;
        Ok(self.with_history(drafted, desired))
    }

    fn with_history(&self, drafted: Drafted, desired: &DesiredState) -> Plan {
        let (mut plan, ready) = drafted;
        if self.reader.depth == Depth::Apply {
            let actor = self.actor.get().map_or("", |it| &it.0);
            plan.add_history(desired, actor, &ready);
        }
        plan
    }

    async fn plan_objects(
        &self,
        desired: &mut DesiredState,
        ahead: Option<ListsAhead>,
    ) -> Result<Drafted, Error> {
        let Reader {
            cluster,
            policy,
            depth,
            ..
        } = self.reader;
        self.reader
            .load_decided(desired, DesiredAddon::applies_revision)
            .await?;
        let live = self.reader.observe(desired, ahead).await?;
        let mut draft = Draft::new(desired, &live);
        let secrets = helm_secrets::find(desired, &live);
        let changed_crds = crds::changed(&draft)
            .into_iter()
            .map(|at| &draft.apply(at).object.id);
        let last_look = LastLook::new(desired, depth, &live, changed_crds.collect());
        drop(live);
        draft.refuse(helm_secrets::check(cluster, &draft, desired, &secrets).await);
        let (snapshot, (results, warnings), losses) = futures::join!(
            last_look.read(cluster),
            dry_run::applies(cluster, &draft, depth, policy),
            crds::dropped_fields(cluster, &draft, |crd| last_look.note_crd(crd))
        );
        let ready = last_look.ready(&snapshot);
        draft.add_dry_runs(results, warnings, losses, depth == Depth::Outline);
        if depth == Depth::Diff {
            draft.add_drift_previews(dry_run::drift(cluster, &draft, policy.diff_detail).await);
        }
        draft.add_pods(&pods::read(cluster, draft.pod_namespaces()).await);
        draft.add_helm_releases(helm::read(cluster, &draft).await);
        draft
            .add_disowning_dry_runs(dry_run::disownings(cluster, &draft, policy.diff_detail).await);
        // An addon that waits is planned again before it is applied, and may wait for many passes.
        let deletes = draft.deletes(depth != Depth::Apply);
        let mut cascades = cascade::read(cluster, &Vec::from_iter(&deletes), true).await;
        draft.excuse_closed_kinds(&mut cascades);
        Ok((draft.finish(&cascades, self.deletes), ready))
    }

    /// Returns whether a new plan could do more at once.
    async fn carry_out(
        &mut self,
        writer: Option<&Writer>,
        desired: &DesiredState,
        plan: Plan,
        show: &mut impl FnMut(&Plan, Novelty),
        outcome: &mut Outcome,
    ) -> bool {
        let novelty = match &self.shown {
            None => Novelty::First,
            Some(shown) if plan.is_within(shown) => Novelty::AsShown,
            Some(_) => Novelty::Changed,
        };
        show(&plan, novelty);
        let shown = self.shown.get_or_insert_default();
        // Most passes have one plan, and need not remember it.
        if (plan.addons.iter()).any(|it| {
            it.is_waiting()
                || !it.hooks.is_empty()
                || it.defers()
                || it.lifecycle().hold().is_some()
        }) {
            shown.extend(plan.shown_writes());
        }
        let mut done = Outcome::of(&plan);
        if let Some(writer) = writer.filter(|_| plan.writes()) {
            let heeds_pause = desired.pass.policy.goal == Goal::Apply;
            execute::execute(writer, &plan, heeds_pause, &mut done).await;
        }
        drop(plan);
        self.take_in(desired, &mut done).await;
        let goes_on = done.needs_new_plan();
        outcome.merge(done);
        goes_on
    }

    /// Keeps what later plans and passes have to know of this one.
    async fn take_in(&mut self, desired: &DesiredState, done: &mut Outcome) {
        let Reader {
            reconciler,
            cluster,
            policy,
            ..
        } = self.reader;
        self.deletes += done.count(|it| matches!(it, Event::Deleted(_) | Event::Replaced(_)));
        for addon in &desired.addons {
            let Some(outcome) = done.addons.get_mut(&addon.key) else {
                continue;
            };
            let tried = self.tried.entry(addon.key.clone()).or_default();
            outcome.conclude(addon, tried, jiff::Timestamp::now());
            if let Some(entry) = outcome.saved.take() {
                reconciler
                    .running
                    .borrow_mut()
                    .insert(addon.key.clone(), entry);
            }
            let asks = addon
                .offer
                .as_ref()
                .map(|offer| policy.rollback_after_for(&offer.entry));
            if let Some(after) = asks.unwrap_or(policy.rollback_after) {
                self.protected.insert(addon.key.clone(), after);
            }
        }
        due::update(
            &mut self.notes,
            desired,
            done,
            reconciler.mode == Mode::Loop,
        );
        let actor = self.actor.get().cloned().unwrap_or_default();
        let events = audit::events(done, &policy.goal, &actor);
        cluster
            .each(events, async |event| cluster.publish(&event).await)
            .await;
    }
}
