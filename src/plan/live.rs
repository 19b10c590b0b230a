//! The live state that a plan depends on, and which of it has to be read.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::decide::Action;
use super::desired::{DesiredAddon, DesiredState};
use super::drift;
use super::error::Problem;
use super::facts::Verdict;
use super::object::{DesiredObject, Sending};
use super::order::FAILS_OPEN;
use super::owners::Owners;
use super::policy::Policy;
use crate::addon::channel::DriftMode;
use crate::addon::hooks;
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::object::ObjectId;

/// What is not here was not looked at.
#[derive(Default)]
pub struct LiveState {
    pub objects: HashMap<ObjectId, Result<Observed, ApiError>>,
    /// What each addon's prune selectors match.
    pub selected: HashMap<AddonKey, Result<Vec<(ApiResource, Metadata)>, Problem>>,
    /// For objects whose metadata cannot show whether they match their manifest.
    pub comparisons: HashMap<ObjectId, Result<Comparison, ApiError>>,
    /// The size that each declared claim asks for.
    pub claim_sizes: HashMap<ObjectId, String>,
    /// Of the objects whose `replicas` are in question, those that have an autoscaler or will.
    pub autoscaled: HashSet<ObjectId>,
    pub nodes: Option<Result<Vec<Metadata>, ApiError>>,
    /// The Secrets that the user of a `diff` may not read.
    pub closed: std::collections::BTreeSet<ObjectId>,
}

/// Whether an apply would change a live object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    Differs,
    /// It has every declared value, and no dry run could say that it has nothing of ours besides.
    Likely,
    /// The values are not the same, and no dry run could say whether they mean the same.
    Inconclusive,
}

impl Comparison {
    pub fn may_differ(self) -> bool {
        matches!(self, Self::Differs | Self::Inconclusive)
    }
}

/// Objects to look up.
pub type Lookups = BTreeMap<ObjectId, Lookup>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub version: String,
    /// The kind's plural, if it is known to have been served.
    pub resource: String,
}

impl Lookup {
    pub fn of(entry: &InventoryEntry) -> (ObjectId, Self) {
        let (version, resource) = (entry.version.clone(), entry.resource.clone());
        (entry.object.clone(), Self { version, resource })
    }

    pub fn at(version: &str) -> Self {
        Self {
            version: version.to_owned(),
            resource: String::new(),
        }
    }
}

/// What the loop's watches know already, so that an idle pass need not ask.
#[derive(Clone, Default)]
pub struct WatchCache {
    /// The only objects of current addons to look at.
    pub to_correct: HashSet<ObjectId>,
    pub present_pki: HashSet<ObjectId>,
    /// Of the addons that are held.
    pub verdicts: HashMap<AddonKey, Verdict>,
}

impl LiveState {
    /// The object, if it was read and exists.
    pub fn get(&self, id: &ObjectId) -> Option<&Metadata> {
        self.objects.get(id)?.as_ref().ok()?.live()
    }

    /// Whether a rollback was cut short while this webhook configuration had to fail open.
    pub fn fails_open(&self, id: &ObjectId) -> bool {
        self.get(id)
            .is_some_and(|live| live.annotations.contains_key(FAILS_OPEN))
    }

    /// Whether the object exists, and shows neither drift nor that it is as we left it.
    fn is_unproven(&self, entry: &InventoryEntry) -> bool {
        self.get(&entry.object).is_some_and(|live| {
            let is_proven = entry
                .last_apply
                .as_ref()
                .is_some_and(|last| last.still_holds(live));
            entry.role.is_owned()
                && !is_proven
                && !hooks::has_written(live)
                && drift::detect(entry, Some(live)).is_none()
        })
    }
}

pub fn takes_ownership(addon: &DesiredAddon, policy: &Policy) -> bool {
    policy.take_ownership || addon.entry.take_ownership
}

fn takes_crd_over(addon: &DesiredAddon, policy: &Policy, entry: &InventoryEntry) -> bool {
    entry.is_anothers_crd() && entry.role.is_owned() && takes_ownership(addon, policy)
}

/// The first read: the metadata of these objects.
pub fn lookups(desired: &DesiredState, owners: &Owners, watched: Option<&WatchCache>) -> Lookups {
    let (policy, mut lookups) = (&desired.pass.policy, Lookups::new());
    for addon in &desired.addons {
        lookups.extend(addon.to_remove.iter().flatten().map(Lookup::of));
    }
    for addon in desired.addons.iter().filter(|it| it.has_objects_planned()) {
        let is_needed = |entry: &&InventoryEntry| match (entry.role, watched) {
            _ if entry.found && takes_ownership(addon, policy) => true,
            _ if takes_crd_over(addon, policy, entry) => true,
            _ if addon.intent.action != Action::Maintain => true,
            _ if entry.prune_is_due || owners.changes_hands(addon, entry) => true,
            (Role::Shared, _) => false,
            (Role::Leftover, _) => watched.is_none() || addon.starts_pruning(),
            (Role::Owned, Some(watched)) => {
                watched.to_correct.contains(&entry.object) || addon.effect.changes(&entry.object)
            }
            (Role::Owned, None) => addon.drift_mode(policy) != DriftMode::Ignore,
        };
        let inventory = addon.installed.inventory().iter();
        lookups.extend(inventory.filter(is_needed).map(Lookup::of));
        if let Some(state) = addon
            .installed
            .state()
            .filter(|_| addon.intent.action == Action::RollBack)
        {
            lookups.extend(state.hooks.iter().map(|id| (id.clone(), Lookup::default())));
        }
        let hooks = addon.hooks().iter().filter(|_| addon.applies_revision());
        for DesiredObject { object, .. } in addon.objects().iter().chain(hooks) {
            lookups.insert(object.id.clone(), Lookup::at(&object.version));
        }
        let is_unseen = |id: &ObjectId| {
            addon.entry.needs_pki && watched.is_none_or(|it| !it.present_pki.contains(id))
        };
        let pki = pki_ids(&addon.key.name).into_iter().filter(is_unseen);
        lookups.extend(pki.map(|id| (id, Lookup::at("v1"))));
    }
    lookups
}

/// The second: the manifests of current addons that turn out to be needed. `diff` shows drift.
pub fn manifests_to_load(
    desired: &DesiredState,
    live: &LiveState,
    owners: &Owners,
    shows_drift: bool,
) -> HashSet<AddonKey> {
    let needs_manifest = |addon: &&DesiredAddon| {
        let mode = addon.drift_mode(&desired.pass.policy);
        let has_drifted = |entry: &InventoryEntry| matches!(live.objects.get(&entry.object), Some(Ok(found)) if drift::detect(entry, found.live()).is_some());
        addon.installed.inventory().iter().any(|entry| match mode {
            _ if owners.changes_hands(addon, entry) || live.fails_open(&entry.object) => true,
            _ if takes_crd_over(addon, &desired.pass.policy, entry) => true,
            // It may have become a hook.
            _ if entry.prune_is_due && addon.entry.hooks => true,
            DriftMode::Ignore => false,
            _ => {
                live.is_unproven(entry)
                    || ((shows_drift
                        || mode == DriftMode::Correct
                        || addon.effect.changes(&entry.object))
                        && has_drifted(entry))
            }
        })
    };
    let unloaded = desired
        .addons
        .iter()
        .filter(|addon| addon.has_objects_planned() && addon.manifest().is_none());
    unloaded
        .filter(needs_manifest)
        .map(|addon| addon.key.clone())
        .collect()
}

/// The third: the objects to compare with their manifests, since nothing less can show that an
/// apply would leave them as they are. No digest covers a Secret's values.
pub fn objects_to_compare<'a>(
    desired: &'a DesiredState,
    live: &LiveState,
    owners: &Owners,
) -> Vec<&'a DesiredObject> {
    let mut found = Vec::new();
    for addon in desired.addons.iter().filter(|it| it.has_objects_planned()) {
        let checks_drift = addon.drift_mode(&desired.pass.policy) != DriftMode::Ignore;
        found.extend(addon.objects().iter().filter(|desired| {
            let id = &desired.object.id;
            desired.sending == Sending::Always
                && live.get(id).is_some()
                && owners.role(addon, id) == Role::Owned
                && match (&addon.intent.action, addon.applied(id)) {
                    (Action::Adopt, _) => checks_drift,
                    (Action::Maintain, Some(entry)) => checks_drift && live.is_unproven(entry),
                    (_, Some(entry)) if desired.may_be_resalted(entry) => true,
                    (_, Some(entry)) => {
                        (id.is_secret() || live.is_unproven(entry))
                            && entry.digest == Some(desired.digest())
                    }
                    (_, None) => false,
                }
        }));
    }
    found
}
