//! Reads the facts from which each addon's next step is decided. What is read depends on what has
//! been read, so that an idle pass asks for little, and nothing here decides anything else.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};

use super::manifests::Need;
use super::reader::Reader;
use super::reconciler::{Depth, Mode};
use super::replay;
use super::selected::ListsAhead;
use super::writer::Writer;
use crate::addon::channel::DriftMode;
use crate::addon::history::Histories;
use crate::addon::installed::{Installation, deferred_warning};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::record::{AddonKey, AnnotationPatch, Record};
use crate::k8s::api_error::ApiError;
use crate::monitor::Monitor;
use crate::plan::Goal;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::facts::{AddonFacts, Facts, SkipReason, Tried};
use crate::plan::select::{LoadedChannel, select};
use crate::report::snapshot::StatusSnapshot;

/// The facts that say which addons are due.
pub struct Offers {
    pub facts: Facts,
    /// If they were read along with the rest.
    pub histories: Option<Histories>,
    /// Only for the plan that is made beside the Lease, as any other comes too long after them.
    pub lists_ahead: Option<ListsAhead>,
}

/// Where a pass stands with the Lease.
#[derive(Clone, Copy)]
pub enum Lease<'a> {
    /// A preview takes none.
    Never,
    /// It will be acquired if an addon is due.
    IfDue,
    Held(&'a Writer),
}

impl Offers {
    /// A digest of each addon's stored state, to tell whether another runner has written.
    pub fn states(&self) -> Vec<String> {
        let addons = self.facts.addons.iter();
        addons.map(|it| it.installed.head.content.clone()).collect()
    }

    /// Whether the pass is sure to write, whatever else it finds.
    pub fn are_due(&self) -> bool {
        let is_due = |addon: &AddonFacts| {
            let offer = addon.usable_offer();
            offer.is_some_and(|it| it.entry.depends_on.is_empty()) && addon.is_due()
        };
        self.facts.addons.iter().any(is_due) || replay::has_newer_file(&self.facts.pass)
    }
}

impl Reader<'_> {
    /// Under the Lease, this has the cluster remember each signed file that is newer.
    pub async fn offers(
        &self,
        tried: &HashMap<AddonKey, Tried>,
        lease: Lease<'_>,
    ) -> Result<Offers, Error> {
        // An idle pass of the loop has no use for discovery, nor for the histories.
        let discovery = async {
            match self.watched {
                None => self.cluster.discovery().await.ok(),
                Some(_) => None,
            }
        };
        let histories = async {
            let is_first = self.reconciler.running.borrow().is_empty();
            match self.depth == Depth::Apply && self.policy.history > 0 && is_first {
                true => self.cluster.histories().await.ok(),
                false => None,
            }
        };
        let facts = async {
            match self.policy.goal {
                Goal::Apply => self.offered(lease).await,
                _ => self.named().await,
            }
        };
        let (facts, discovery, mut histories) = futures::join!(facts, discovery, histories);
        let mut facts = facts?;
        if facts.pass.discovery.is_empty() {
            facts.pass.discovery = discovery.unwrap_or_default();
        }
        for addon in &mut facts.addons {
            addon.tried = tried.get(&addon.key).cloned().unwrap_or_default();
            if addon.tried.has_failed && !addon.is_off_limits() {
                addon.skip = Some(SkipReason::NextPass);
            }
        }
        self.identify_revisions(&mut facts).await;
        facts.report_missing_overrides();
        self.close_gates(&mut facts, &mut histories).await;
        let due = facts
            .addons
            .iter()
            .filter(|it| it.usable_offer().is_some() && it.is_due());
        let due = due.count();
        let prefetch = async {
            if matches!(lease, Lease::IfDue) && due > 0 {
                self.cluster.prefetch_lease(due).await;
            }
        };
        let lists_ahead =
            (self.reads_ahead(lease) && due > 0).then(|| ListsAhead::start(self.cluster, &facts));
        let manifests = self.load_offers(&mut facts, |addon| match addon.usable_offer() {
            Some(_) if addon.is_due() => Need::ToApply,
            Some(_) if addon.is_unadopted() => Need::ToAdopt,
            // Its note keeps other addons' prunes from what it declares.
            None if addon.gate().is_some() && !addon.has_noted_objects() => Need::IfItCan,
            _ => Need::None,
        });
        futures::join!(prefetch, manifests).1?;
        Ok(Offers {
            facts,
            histories,
            lists_ahead,
        })
    }

    /// Reads the rest of the facts.
    pub async fn gather(&self, offers: Offers) -> Result<Facts, Error> {
        let Offers {
            mut facts,
            mut histories,
            ..
        } = offers;
        self.compare_offers(&mut facts).await?;
        self.read_histories(&mut facts, histories.take()).await;
        self.settle_arrivals(&mut facts).await?;
        self.compare_rejected_secrets(&mut facts).await;
        let mut offers = facts.addons.iter().flat_map(|it| &it.offer);
        if offers.any(|it| it.differs_from_cluster) {
            self.close_gates(&mut facts, &mut histories).await;
        }
        self.judge(&mut facts).await;
        facts.pass.now = jiff::Timestamp::now();
        self.load_the_rest(&mut facts).await?;
        self.find_orphans_objects(&mut facts).await;
        self.warn_of_unpinned_edits(&mut facts).await;
        self.probe_namespaces(&mut facts).await;
        Ok(facts)
    }

    pub async fn load_channels(&self) -> Vec<LoadedChannel> {
        let channels = self.channels.borrow().clone();
        self.cluster
            .each(&channels, async |at| self.loader.channel(at).await)
            .await
    }

    /// Whether to send requests that may turn out not to be needed. Someone waits for a one-off
    /// apply, whereas most passes of the loop have nothing to do, and must ask for little.
    fn reads_ahead(&self, lease: Lease<'_>) -> bool {
        matches!(lease, Lease::IfDue) && self.reconciler.mode == Mode::OneOff
    }

    async fn offered(&self, lease: Lease<'_>) -> Result<Facts, Error> {
        let addons = Cell::new(0);
        let channels = async {
            let channels = self.load_channels().await;
            if self.reads_ahead(lease) {
                addons.set(channels.iter().map(|it| it.entries.len()).sum());
            }
            channels
        };
        let (mut channels, server, installation) = futures::join!(
            channels,
            self.cluster
                .warming_if_far(self.cluster.version(), || addons.get()),
            self.cluster.installation()
        );
        let server = server.map_err(Step::ReadVersion.failed())?;
        let installation = installation.map_err(Step::ReadRecords.failed())?;
        // Another runner may have accepted a file that was published after this one was read.
        if replay::has_older_file(&channels, &installation.accepted) {
            self.reconciler.sources.release_artifacts().await;
            self.loader.refresh();
            channels = self.load_channels().await;
        }
        self.check_cluster(&mut channels, &installation)?;
        let writer = match lease {
            Lease::Held(writer) => Some(writer),
            Lease::Never | Lease::IfDue => None,
        };
        replay::check(&mut channels, &installation.accepted, writer).await;
        let mut facts = select(channels, server, installation, self.policy);
        facts.keep_only(&self.policy.only)?;
        Ok(facts)
    }

    /// Refuses, or in the loop fails, each file that is for another cluster.
    fn check_cluster(
        &self,
        channels: &mut [LoadedChannel],
        installation: &Installation,
    ) -> Result<(), Error> {
        for channel in channels {
            let (wanted, actual) = (
                channel.overrides.cluster.clone(),
                installation.cluster.clone(),
            );
            if wanted.is_empty() || wanted == actual {
                continue;
            }
            let problem = Problem::OtherCluster {
                file: channel.file.clone(),
                wanted,
                actual,
            };
            if self.reconciler.mode == Mode::OneOff {
                return Err(Error::of_pass(problem));
            }
            channel.fail(problem.to_string());
        }
        Ok(())
    }

    /// The same for a command that is about to write before it has read the rest.
    pub async fn check_cluster_first(&self) -> Result<(), Error> {
        let mut channels = self.load_channels().await;
        if channels
            .iter()
            .all(|channel| channel.overrides.cluster.is_empty())
        {
            return Ok(());
        }
        let records = self
            .cluster
            .records()
            .await
            .map_err(Step::ReadRecords.failed())?;
        self.check_cluster(&mut channels, &records)
    }

    fn asks_for_protection(&self, addon: &AddonFacts) -> bool {
        let offer = addon.usable_offer().filter(|_| addon.is_due());
        offer.is_some_and(|offer| self.policy.rollback_after_for(&offer.entry).is_some())
    }

    fn needs_history(&self, addon: &AddonFacts) -> bool {
        let (installed, running) = (&addon.installed, self.reconciler.running.borrow());
        let is_saved = running.get(&addon.key).zip(installed.lifecycle.running());
        let is_saved = is_saved.is_some_and(|(entry, it)| entry.revision == it.revision);
        match &installed.lifecycle {
            _ if addon.is_off_limits() => false,
            _ if self.policy.goal != Goal::Apply => true,
            Lifecycle::RollingBack { .. } => true,
            lifecycle if lifecycle.protection().is_some() => true,
            _ if addon.usable_offer().is_none() => addon.is_orphan && self.policy.remove_orphans,
            _ if !addon.rejected_secrets().is_empty() => true,
            // It may be held, and have lost its state.
            Lifecycle::Recorded { .. } if installed.state().is_none() => true,
            _ if self.depth != Depth::Apply => self.asks_for_protection(addon),
            _ => addon.is_due() || (self.policy.history > 0 && !is_saved),
        }
    }

    async fn read_histories(&self, facts: &mut Facts, read: Option<Histories>) {
        let histories: Result<Histories, ApiError> = match read {
            Some(histories) => Ok(histories),
            None if facts.addons.iter().any(|it| self.needs_history(it)) => {
                self.cluster.histories().await
            }
            None => return,
        };
        if let Err(error) = &histories
            && self.policy.history > 0
            && self.depth == Depth::Apply
        {
            facts.pass.warnings.push(format!(
                "the addons' history cannot be read: {error}; no revision is saved, and none can be rolled back to"
            ));
        }
        for addon in &mut facts.addons {
            addon.history = Some(
                histories
                    .as_ref()
                    .map(|it| it.of(&addon.key))
                    .map_err(Clone::clone),
            );
        }
    }

    fn is_judged_first(&self, addon: &AddonFacts) -> bool {
        match addon.installed.lifecycle {
            _ if addon.is_off_limits() => false,
            // The history is to say how the revision was doing.
            _ if self.policy.goal != Goal::Apply => {
                self.depth == Depth::Apply && matches!(self.policy.goal, Goal::Rollback { .. })
            }
            Lifecycle::Verifying { .. } => true,
            Lifecycle::Held(_) if self.watched.is_none() && addon.offer.is_some() => true,
            ref lifecycle => !lifecycle.is_unfinished() && self.asks_for_protection(addon),
        }
    }

    /// Judges the revisions on whose health a decision depends.
    async fn judge(&self, facts: &mut Facts) {
        let judged = facts.addons.iter().filter(|it| self.is_judged_first(it));
        let scope = judged
            .map(|it| &it.key)
            .chain(facts.dependencies_to_judge());
        let snapshot = self.snapshot(scope.cloned().collect()).await;
        facts.pass.warnings.extend(snapshot.errors.iter().cloned());
        for addon in &mut facts.addons {
            let watched = self.watched.and_then(|it| it.verdicts.get(&addon.key));
            let watched = watched
                .filter(|_| addon.is_rejected() && !addon.installed.lifecycle.is_unfinished());
            addon.verdict = watched
                .cloned()
                .unwrap_or_else(|| snapshot.verdict(&addon.key));
            addon.restarts = snapshot.restarts(&addon.key);
        }
        let ready = snapshot.addons.iter().filter(|it| it.health().is_ready());
        facts.await_dependencies(&ready.map(|it| it.key.clone()).collect());
    }

    pub async fn snapshot(&self, scope: BTreeSet<AddonKey>) -> std::rc::Rc<StatusSnapshot> {
        match scope.is_empty() {
            true => Default::default(),
            false => Monitor::snapshot(self.cluster, Some(scope), DriftMode::Ignore).await,
        }
    }

    /// Loads the manifests that a finished upgrade and the history need, and those that say what
    /// must not be pruned.
    async fn load_the_rest(&self, facts: &mut Facts) -> Result<(), Error> {
        let now = facts.pass.now;
        let finishes = |addon: &AddonFacts| match addon.installed.lifecycle {
            Lifecycle::Verifying { .. } => addon.has_proved_itself(now),
            ref lifecycle => matches!(lifecycle, Lifecycle::Finishing { .. }),
        };
        let may_prune = facts.addons.iter().any(|addon| {
            (addon.usable_offer().is_some() && addon.is_due())
                || addon.installed.lifecycle.is_unfinished()
                || addon.installed.lifecycle.protection().is_some()
                || (addon.is_orphan && self.policy.remove_orphans)
                || finishes(addon)
                || addon.starts_pruning()
                || addon.installed.inventory().iter().any(|it| it.prune_is_due)
        });
        let keys = |is_wanted: &dyn Fn(&AddonFacts) -> bool| -> BTreeSet<AddonKey> {
            let addons = facts.addons.iter().filter(|it| is_wanted(it));
            addons.map(|it| it.key.clone()).collect()
        };
        let saves =
            |addon: &AddonFacts| self.depth == Depth::Apply && addon.usable_offer().is_some();
        let unsaved =
            keys(&|it| saves(it) && it.lacks_running_revision(&facts.pass) && !it.is_rejected());
        let previous = keys(&|it| {
            (saves(it) && it.may_save_previous(&facts.pass)) || (may_prune && it.installed.is_stale)
        });
        self.load_previous(facts, &previous).await;
        self.load_offers(facts, |addon| match addon.usable_offer() {
            Some(_) if finishes(addon) => Need::ToApply,
            _ if unsaved.contains(&addon.key) || (may_prune && addon.declares_more()) => {
                Need::IfItCan
            }
            _ => Need::None,
        })
        .await
    }

    /// A dry run tells whether the records that are owed can be written, and saves an idle pass the Lease.
    async fn probe_namespaces(&self, facts: &mut Facts) {
        let addons = facts.pass.installation.addons.iter();
        let untidy = addons.filter(|(_, it)| self.depth == Depth::Apply && it.needs_tidying());
        let probes = untidy.map(|(key, _)| AnnotationPatch::record(key, Some(&Record::default())));
        let errors = self
            .cluster
            .annotate_namespaces(probes.collect::<Vec<_>>(), true)
            .await;
        let refused = errors
            .into_iter()
            .filter(|(_, error)| error.is_from_admission());
        facts.pass.closed_namespaces = refused.map(|(namespace, _)| namespace).collect();
        for (key, installed) in &facts.pass.installation.addons {
            let warning = deferred_warning(&key.namespace);
            let stays =
                self.depth != Depth::Apply || facts.pass.closed_namespaces.contains(&key.namespace);
            if stays && installed.owes_record() && !facts.pass.warnings.contains(&warning) {
                facts.pass.warnings.push(warning);
            }
        }
    }
}
