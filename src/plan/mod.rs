//! What a pass will do: a pure function of what was loaded and observed.
//!
//! The table, `diff`, the apply and the loop all use this one plan, so a preview cannot disagree
//! with what happens.

mod addon;
mod apply_ops;
pub mod desired;
pub mod diff;
pub mod drift;
pub mod dry_run;
pub mod explain;
pub mod order;
pub mod outcome;
pub mod owners;
pub mod ownership;
pub mod prune;
pub mod prune_ops;
pub mod reads;
pub mod resolve;
pub mod select;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use semver::Version;

use self::desired::{DesiredAddon, Hold};
use self::owners::Owners;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::error::Error;
use crate::addon::installed::{Installation, Installed};
use crate::addon::record::{AddonKey, Revision};
use crate::addon::state::{InventoryEntry, Role, State};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::object::{Object, ObjectId};
use crate::plan::diff::MaskedDiff;
use crate::plan::drift::Drift;
use crate::plan::prune::cascade::PendingDeletes;
use crate::plan::prune::{Declared, PruneDecision};

/// The operator's choices that bear on a plan.
#[derive(Clone, Debug)]
pub struct Policy {
    pub drift: DriftMode,
    pub max_deletes: usize,
    pub remove_orphans: bool,
    pub allow_downgrade: bool,
}

/// The channels beside the cluster's books.
pub struct DesiredState {
    pub server: Version,
    pub installation: Installation,
    pub discovery: Discovery,
    pub candidates: Vec<DesiredAddon>,
    pub orphans: Vec<AddonKey>,
    /// Every addon that these channels are responsible for, even if they could not be loaded.
    pub scope: Vec<AddonKey>,
    pub all_channels_loaded: bool,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
}

/// The live objects that a plan depends on. What is not here was not looked at.
#[derive(Default)]
pub struct LiveState {
    pub live: HashMap<ObjectId, Result<Observed, ApiError>>,
    /// What each addon's prune selectors match.
    pub selected: HashMap<AddonKey, Result<Vec<(ApiResource, Metadata)>, String>>,
    /// Secrets whose live values are the declared ones.
    pub same_secrets: HashSet<ObjectId>,
    pub nodes: Option<Result<Vec<Metadata>, ApiError>>,
}

#[derive(Default)]
pub struct Plan {
    pub addons: Vec<AddonPlan>,
    /// Orphans that stay.
    pub orphans: Vec<AddonKey>,
    /// Those that belong to no one addon.
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    pub declared: Declared,
    /// Objects of ours that have gone already, and may have left dependents behind.
    pub departed: PendingDeletes,
    pub namespaces: HashSet<String>,
    /// How many more deletes the limit allows.
    pub spare_deletes: usize,
    /// Objects of current addons that could not be read. That fails no pass.
    pub unjudged: Vec<Error>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
    /// Start keeping state for what kOps applied.
    Adopt,
    /// The revision is current. There may still be drift to correct, PKI to make or a setting to store.
    #[default]
    Maintain,
    Remove,
    Hold(Hold),
    /// Nothing is written; the errors say why.
    Refuse,
}

#[derive(Default)]
pub struct AddonPlan {
    pub key: AddonKey,
    pub entry: Entry,
    pub channel: String,
    pub manifest_file: String,
    pub revision: Revision,
    pub installed: Installed,
    pub due: bool,
    pub action: Action,
    /// Objects that are known to be unchanged have no step.
    pub steps: Vec<ApplyOp>,
    pub prunings: Vec<PruneOp>,
    pub drift: Vec<Drifted>,
    /// What it needs that no manifest has: its PKI, and the Namespace for its record. These are
    /// made when missing, and never changed or deleted.
    pub prerequisites: Vec<(ObjectId, ApiResource)>,
    pub nodes: Vec<Metadata>,
    /// With any of these the addon is not recorded, and nothing of it is deleted.
    pub errors: Vec<Error>,
    /// The state to store before the first write.
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Create,
    Update,
    Recreate,
}

#[derive(Clone)]
pub struct ApplyOp {
    /// As it will be sent.
    pub object: Object,
    pub resource: ApiResource,
    /// False while the kind or version waits for its CRD.
    pub served: bool,
    pub live: Option<Metadata>,
    pub change: Change,
    /// What the inventory will hold once the reply is in, less the UID and fields.
    pub item: InventoryEntry,
    /// False if the object is sent only because we cannot tell what was applied last.
    pub known_to_differ: bool,
    pub diff: Option<MaskedDiff>,
    /// Why a dry run could not vouch for it.
    pub unchecked: Option<String>,
}

#[derive(Clone)]
pub struct PruneOp {
    pub id: ObjectId,
    pub resource: ApiResource,
    /// Empty if the object was absent.
    pub resource_version: String,
    pub disposal: PruneDecision,
}

pub struct Drifted {
    pub id: ObjectId,
    pub drift: Drift,
    /// Whether a step of the plan overwrites it.
    pub corrected: bool,
    /// The step that would, for `diff` to show. It is never carried out.
    pub illustration: Option<ApplyOp>,
}

/// Why an object is among an addon's `prerequisites`.
pub fn supply_purpose(id: &ObjectId) -> &'static str {
    if id.is_namespace() {
        "the entry's `namespace`"
    } else {
        "needsPKI"
    }
}

impl PruneOp {
    pub fn deletes(&self) -> bool {
        matches!(self.disposal, PruneDecision::Delete { .. })
    }

    /// Whether it has been deleted, and was still there when last seen.
    pub fn may_linger(&self) -> bool {
        self.disposal == PruneDecision::Gone && !self.resource_version.is_empty()
    }
}

impl AddonPlan {
    /// Whether a new revision is to be applied.
    pub fn applies(&self) -> bool {
        matches!(self.action, Action::Install | Action::Upgrade)
    }

    pub fn writes(&self) -> bool {
        match self.action {
            Action::Install | Action::Upgrade | Action::Adopt | Action::Remove => true,
            Action::Maintain => {
                !self.steps.is_empty()
                    || !self.prerequisites.is_empty()
                    || self.installed.state() != Some(&self.state)
            }
            Action::Hold(_) | Action::Refuse => false,
        }
    }

    /// Whether a change to an immutable field may be made by deleting the object.
    pub fn may_recreate(&self, step: &ApplyOp) -> bool {
        self.entry.recreate
            && self.applies()
            && self.installed.corruption().is_none()
            && crate::plan::prune::may_recreate(&step.object.id)
    }

    /// Gives up on the addon for this pass, before anything of it is written.
    pub fn refuse(&mut self) {
        self.action = Action::Refuse;
        self.steps.clear();
        self.prunings.clear();
        self.nodes.clear();
        self.prerequisites.clear();
    }

    /// A error of one object of the manifest, with where it stands there.
    pub fn fault_at(&self, object: &Object, message: impl std::fmt::Display) -> Error {
        Error::of_object(
            &self.key,
            &object.id,
            format!("{message} ({}:{})", self.manifest_file, object.line),
        )
    }

    fn leftovers(&self) -> impl Iterator<Item = &InventoryEntry> {
        self.state
            .inventory
            .iter()
            .filter(|item| item.role == Role::Leftover)
    }
}

impl Plan {
    /// `removals` are addons to remove, each with the objects found to be its own.
    pub fn new(
        survey: DesiredState,
        removals: Vec<(AddonKey, Vec<InventoryEntry>)>,
        seen: &LiveState,
        policy: &Policy,
    ) -> Self {
        let leaving: Vec<&AddonKey> = removals.iter().map(|(key, _)| key).collect();
        let owners = Owners::of(&survey, &leaving);
        let mut plan = Self {
            orphans: survey
                .orphans
                .iter()
                .filter(|orphan| !leaving.contains(orphan))
                .cloned()
                .collect(),
            errors: survey.errors.clone(),
            warnings: [survey.warnings.as_slice(), &owners.warnings].concat(),
            namespaces: survey.installation.namespaces.iter().cloned().collect(),
            ..Self::default()
        };
        let inputs = addon::Inputs {
            survey: &survey,
            seen,
            policy,
            owners: &owners,
        };
        for candidate in survey
            .candidates
            .iter()
            .filter(|candidate| !leaving.contains(&&candidate.key))
        {
            let addon = inputs.plan(candidate, &mut plan);
            plan.addons.push(addon);
        }
        for (key, items) in &removals {
            let addon = inputs.plan_removal(key, items, &mut plan);
            plan.addons.push(addon);
        }
        plan.supply_namespaces();
        if let Some(unknown) = owners.unknown {
            plan.defer_deletes(&format!("{unknown} could not be loaded, and may declare what would be pruned; mend that first"));
        }
        plan.declared = owners.declared;
        plan
    }

    /// A chart's output, for one, leaves its Namespace to whoever installs it.
    fn supply_namespaces(&mut self) {
        let steps = self.addons.iter().flat_map(|addon| &addon.steps);
        let coming: HashSet<ObjectId> = steps
            .map(|step| &step.object.id)
            .filter(|id| id.is_namespace())
            .cloned()
            .collect();
        let namespaces = ApiResource::core("Namespace");
        for addon in self.addons.iter_mut().filter(|addon| addon.applies()) {
            let id = namespaces.id("", &addon.key.namespace);
            if !self.namespaces.contains(&id.name) && !coming.contains(&id) {
                addon.prerequisites.push((id, namespaces.clone()));
            }
        }
    }

    pub fn writes(&self) -> bool {
        self.addons.iter().any(AddonPlan::writes)
    }

    pub fn recorded_in(&self, namespace: &str) -> impl Iterator<Item = &AddonKey> {
        self.addons
            .iter()
            .map(|addon| &addon.key)
            .filter(move |key| key.namespace == namespace)
    }

    pub fn all_errors(&self) -> Vec<Error> {
        self.errors
            .iter()
            .chain(self.addons.iter().flat_map(|addon| &addon.errors))
            .cloned()
            .collect()
    }
}
