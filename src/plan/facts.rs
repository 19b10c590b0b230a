//! Everything that is read before an addon's next step is decided.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use semver::Version;

use super::error::{Error, Problem};
use super::object::Manifest;
use super::policy::Policy;
use crate::addon::arrival::Arrival;
use crate::addon::channel::Entry;
use crate::addon::due::Gate;
use crate::addon::history::History;
use crate::addon::installed::{Installation, Installed};
use crate::addon::lifecycle::{Failure, Lifecycle, Versioned};
use crate::addon::overrides::Effect;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::state::InventoryEntry;
use crate::addon::track::Published;
use crate::health::{Restarts, Transit};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::Discovery;
use crate::k8s::object::ObjectId;
use crate::signature::Signed;

pub struct Facts {
    pub pass: PassFacts,
    /// In the order of the channels and their entries, and then those that no channel offers.
    pub addons: Vec<AddonFacts>,
}

/// What is the same for every addon.
pub struct PassFacts {
    pub policy: Policy,
    pub now: Timestamp,
    pub server: Version,
    pub installation: Installation,
    pub discovery: Discovery,
    pub all_channels_loaded: bool,
    /// The URLs of those that are.
    pub loaded_channels: Vec<String>,
    /// Those of them that `--trust` has verified, by URL.
    pub signatures: BTreeMap<String, Signed>,
    /// What addons declare beyond their inventories and the manifests that the pass applies.
    pub also_declared: Vec<(AddonKey, ObjectId)>,
    /// The Namespaces that still refuse the records which are owed to them.
    pub closed_namespaces: BTreeSet<String>,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct AddonFacts {
    pub key: AddonKey,
    pub installed: Installed,
    pub offer: Option<Offer>,
    /// Its channel was loaded, and no longer lists it.
    pub is_orphan: bool,
    pub skip: Option<SkipReason>,
    /// With any of these, the offer cannot be applied.
    pub errors: Vec<Error>,
    /// Its dependencies that are not Ready.
    pub waits_for: Vec<String>,
    /// Read only when it is needed.
    pub history: Option<Result<History, ApiError>>,
    /// Whether Helm has a release of its objects. It is read only if `may_follow_helm`.
    pub has_helm_release: bool,
    /// Whether the revision that runs is not for this server. It is read only if that may open a gate.
    pub is_for_other_server: bool,
    pub verdict: Verdict,
    pub restarts: Restarts,
    /// Its objects, if it is to be removed and they are known.
    pub to_remove: Option<Vec<InventoryEntry>>,
    pub tried: Tried,
}

/// What a channel asks for.
#[derive(Default)]
pub struct Offer {
    pub entry: Entry,
    /// Which of the pass's channels it comes from, and that channel's URL.
    pub source: usize,
    pub channel: String,
    /// The manifest's digest, where the entry has no hash.
    pub content: String,
    pub effect: Effect,
    /// Loaded only when it is needed.
    pub manifest: Option<Manifest>,
    /// The channel's entry for the revision that runs, if that is another, with its manifest.
    pub previous: Option<(Entry, Option<Manifest>)>,
    /// The channel's other entries for this server, which may be taken while this one has to wait.
    pub steps: Vec<Entry>,
    /// No hash can tell, and it has turned out to differ from what was applied.
    pub differs_from_cluster: bool,
}

/// What an earlier plan of the same pass has learned of an addon.
#[derive(Clone, Default)]
pub struct Tried {
    /// An addon that has failed is not applied a second time.
    pub has_failed: bool,
    pub errors: Vec<Error>,
    /// The revision that could not be applied, and why.
    pub apply: Option<(Revision, Failure)>,
    pub rollback: bool,
    pub was_planned_again: bool,
    /// Its own webhook configurations that are down and refuse its writes.
    pub blocking: Vec<ObjectId>,
}

/// Why an addon's offer is not applied. None of these is a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SkipReason {
    Paused,
    /// `--only` names others.
    NotSelected,
    /// It was recorded from this channel, which could not be loaded.
    ChannelFailed(String),
    /// No channel offers it for this server.
    NotOffered,
    /// An API server of this version chose another entry.
    NewerServer(String),
    /// It was applied with overrides from this file, which is not given or cannot be loaded.
    OverridesMissing(String),
    /// kOps applied it, and this keeps us from taking it over.
    NotAdopted(String),
    /// It failed earlier in this pass.
    NextPass,
    /// Its upgrade waits for another cluster or a window. What runs is still looked after.
    Gated(Gate),
}

/// How the revision that runs is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It was not looked at, or could not be read.
    #[default]
    Unknown,
    Ready,
    /// It works, and some of its pods are still an earlier revision's.
    AwaitsNodeRoll,
    /// Not Ready, by a sign that is too loose to roll back for.
    Doubtful(String),
    /// Not Ready, but no pod is at fault: some are coming or going.
    InTransit(String, Transit),
    Failing(String),
}

impl Facts {
    /// The addons that the pass is responsible for, even if their channel could not be loaded.
    pub fn scope(&self) -> BTreeSet<AddonKey> {
        let is_in_scope = |addon: &&AddonFacts| {
            let is_unlisted = addon.is_orphan || addon.skip == Some(SkipReason::NotOffered);
            addon.skip != Some(SkipReason::NotSelected)
                && (!is_unlisted || addon.installed.lifecycle.deadline().is_some())
        };
        let addons = self.addons.iter().filter(is_in_scope);
        addons.map(|addon| addon.key.clone()).collect()
    }
}

impl Verdict {
    pub fn works(&self) -> bool {
        matches!(self, Self::Ready | Self::AwaitsNodeRoll)
    }

    pub fn transit(&self) -> Option<Transit> {
        match self {
            Self::InTransit(_, transit) => Some(*transit),
            _ => None,
        }
    }

    /// Whether it counts as Ready, if only the pods of nodes that are leaving are not.
    pub fn starts_the_clock(&self) -> bool {
        self.works()
            || self
                .transit()
                .is_some_and(|it| it.is_rolled_out && it.awaited_since.is_none())
    }
}

impl Offer {
    pub fn revision(&self) -> Revision {
        Revision {
            id: self.entry.id.clone(),
            manifest_hash: self.entry.manifest_hash.clone(),
            content: self.content.clone(),
            overrides: self.effect.digest.clone(),
        }
    }

    pub fn versioned(&self) -> Versioned {
        Versioned {
            revision: self.revision(),
            version: self.entry.version.clone(),
            arrival: self.manifest.as_ref().and_then(|it| it.arrival),
        }
    }

    pub fn published(&self) -> Published {
        Published::new(&self.revision(), &self.entry.version)
    }

    /// Takes the overrides to be what they were, when that cannot be worked out.
    pub fn assume_stored_effect(&mut self, installed: &Installed) {
        let (lifecycle, published) = (&installed.lifecycle, self.revision());
        let rejected = lifecycle.hold().map(|hold| &hold.rejected);
        let same = [rejected, lifecycle.target(), lifecycle.running()]
            .into_iter()
            .flatten()
            .find(|known| known.revision.is_published_as(&published));
        let settings = installed.state().map(|state| state.settings.clone());
        let settings = settings.unwrap_or_default();
        self.effect = Effect {
            digest: same
                .map(|it| it.revision.overrides.clone())
                .unwrap_or_default(),
            changed: Vec::new(),
            changes_plain_secrets: false,
            in_force: settings.overrides,
            health: settings.health,
        };
    }
}

impl AddonFacts {
    /// The offer, unless something keeps it from being applied.
    pub fn usable_offer(&self) -> Option<&Offer> {
        let is_usable = self.skip.is_none() && self.errors.is_empty();
        self.offer.as_ref().filter(|_| is_usable)
    }

    pub fn gate(&self) -> Option<&Gate> {
        match &self.skip {
            Some(SkipReason::Gated(gate)) => Some(gate),
            _ => None,
        }
    }

    /// Whether the operator has told the pass to keep away, even from a rollback.
    pub fn is_off_limits(&self) -> bool {
        matches!(
            self.skip,
            Some(SkipReason::Paused | SkipReason::NotSelected)
        )
    }

    pub fn history(&self) -> Option<&History> {
        self.history.as_ref()?.as_ref().ok()
    }

    /// Whether a hold keeps the offered revision from being applied.
    pub fn is_rejected(&self) -> bool {
        let hold = self.installed.lifecycle.hold().zip(self.offer.as_ref());
        hold.is_some_and(|(hold, offer)| {
            hold.rejects(&offer.revision()) && !offer.differs_from_cluster
        })
    }

    /// Whether the offered revision is yet to be applied.
    pub fn is_due(&self) -> bool {
        let (installed, Some(offer)) = (&self.installed, &self.offer) else {
            return false;
        };
        let revision = offer.revision();
        match &installed.lifecycle {
            _ if self.is_rejected() => false,
            _ if offer.differs_from_cluster || installed.corruption().is_some() => true,
            // kOps knows of no overrides.
            Lifecycle::Recorded { .. } => {
                let record = installed.record.as_ref();
                !record.is_some_and(|it| it.satisfies(&revision)) || !revision.overrides.is_empty()
            }
            Lifecycle::Current {
                running,
                restored: false,
            }
            | Lifecycle::Verifying { running, .. }
            | Lifecycle::Finishing { running, .. } => {
                running.revision != revision || installed.is_stale
            }
            _ => true,
        }
    }

    /// How the offered revision comes to the cluster, or has come.
    pub fn arrival(&self) -> Arrival {
        match self.known_arrival() {
            Some(arrival) => arrival,
            None if self.has_helm_release => Arrival::Upgrade,
            None => Arrival::Install,
        }
    }

    /// `None` if we have applied nothing that says so, and only Helm may have.
    fn known_arrival(&self) -> Option<Arrival> {
        let (installed, revision) = (&self.installed, self.offer.as_ref()?.revision());
        let attempt = match &installed.lifecycle {
            Lifecycle::Applying(attempt) => Some(attempt),
            _ => None,
        };
        let Some(running) = installed.lifecycle.running() else {
            // A first attempt that has failed is tried again as what it was, whatever the revision.
            let of_hooks = installed.lifecycle.hooks().map(|it| match it.is_install {
                true => Arrival::Install,
                false => Arrival::Upgrade,
            });
            let begun = attempt.and_then(|it| it.to.arrival).or(of_hooks);
            return begun.or(installed.record_is_corrupt.then_some(Arrival::Upgrade));
        };
        let resumed = attempt.filter(|it| it.to.revision == revision);
        // Applying the same objects again is no upgrade, just as it runs no hook.
        let kept = running
            .arrival
            .filter(|_| running.revision.has_the_objects_of(&revision));
        // The history still knows it once the state has been lost.
        let saved = || {
            let last = self.history()?.entries.last()?;
            let is_lost = installed.state().is_none() && last.revision == revision;
            let is_recorded = installed.record.as_ref()?.satisfies(&revision);
            last.arrival.filter(|_| is_lost && is_recorded)
        };
        let stored = resumed.and_then(|it| it.to.arrival).or(kept);
        Some(stored.or_else(saved).unwrap_or(Arrival::Upgrade))
    }

    /// Whether a Helm release of its objects would change what is applied.
    pub fn may_follow_helm(&self) -> bool {
        let manifest = self.usable_offer().and_then(|it| it.manifest.as_ref());
        manifest.is_some_and(|it| it.arrival.is_some() || !it.hooks.is_empty())
            && self.known_arrival().is_none()
    }

    /// Leaves the offer's manifest with the objects of its arrival.
    pub fn select_objects(&mut self) {
        let arrival = self.arrival();
        if let Some(offer) = &mut self.offer
            && let Some(manifest) = &mut offer.manifest
        {
            manifest.select(&offer.entry, arrival);
        }
    }

    /// Whether kOps has applied the offered revision, and we have yet to learn its objects.
    pub fn is_unadopted(&self) -> bool {
        self.offer.is_some()
            && matches!(self.installed.lifecycle, Lifecycle::Recorded { .. })
            && !self.is_due()
    }

    /// Whether the offered revision may have objects that nothing stored tells of.
    pub fn declares_more(&self) -> bool {
        let has_rejected = self
            .installed
            .state()
            .is_some_and(|it| !it.rejected.is_empty());
        self.is_due() || self.is_unadopted() || (self.is_rejected() && !has_rejected)
    }

    /// Whether its note tells what the offered revision declares.
    pub fn has_noted_objects(&self) -> bool {
        let noted = self.installed.due.as_ref().zip(self.offer.as_ref());
        noted
            .is_some_and(|(due, offer)| due.revision == offer.revision() && !due.objects.is_empty())
    }

    /// Whether the entry has just begun to ask for pruning by inventory, with no new revision.
    pub fn starts_pruning(&self) -> bool {
        let asks = self
            .offer
            .as_ref()
            .is_some_and(|it| it.entry.prune.inventory && self.gate().is_none());
        asks && self
            .installed
            .state()
            .is_some_and(|it| !it.settings.prune_inventory)
    }

    pub fn fail(&mut self, problem: impl Into<Problem>) {
        self.errors.push(Error::of_addon(&self.key, problem));
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => f.write_str("it is paused; `channels resume addon` ends that"),
            Self::NotSelected => f.write_str("--only does not name it"),
            Self::ChannelFailed(url) => {
                write!(f, "it was recorded from {url}, which could not be loaded")
            }
            Self::NotOffered => f.write_str("no channel offers it"),
            Self::NewerServer(version) => write!(
                f,
                "Kubernetes {version} chose another entry; after a real downgrade, pass --allow-downgrade"
            ),
            Self::OverridesMissing(file) => Problem::OverridesMissing(file.clone()).fmt(f),
            Self::NotAdopted(why) => f.write_str(why),
            Self::Gated(gate) => f.write_str(&gate.message),
            Self::NextPass => f.write_str("it is left to the next pass"),
        }
    }
}
