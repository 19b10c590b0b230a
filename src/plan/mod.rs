//! What a pass will do: a pure function of the desired and the live state.
//!
//! The table, `diff`, the apply and the loop all use one [`Plan`], which covers every addon. Only a
//! [`Draft`] can change, and only until the dry runs and the delete limit have had their say.

mod addon;
mod annotations;
mod apply_ops;
pub mod controllers;
mod current;
mod dependencies;
pub mod desired;
pub mod diff;
mod draft;
pub mod drift;
pub mod dry_run;
pub mod due;
pub mod explain;
mod field_owners;
pub mod found;
pub mod helm;
mod hooks;
pub mod live;
pub mod object_diff;
pub mod obstacles;
pub mod order;
mod origin;
pub mod outcome;
pub mod owners;
pub mod ownership;
pub mod prune;
mod prune_ops;
pub mod resolve;
pub mod rollback;
pub mod rollout;
pub mod select;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use self::desired::Hold;
pub use self::draft::Draft;
use self::drift::Drift;
use self::helm::HelmTakeover;
use self::object_diff::{DiffDetail, ObjectDiff};
use self::ownership::Handover;
use self::prune::PruneDecision;
use self::prune::cascade::PendingDeletes;
use self::rollout::RolloutStep;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::error::Error;
use crate::addon::hooks::Hook;
use crate::addon::installed::Installed;
use crate::addon::manifest::SkippedHook;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::rollback::Rollback;
use crate::addon::state::{InventoryEntry, State};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{ManagedFieldsEntry, Metadata};
use crate::k8s::object::{Object, ObjectId};

/// The operator's choices that bear on a plan.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub drift: DriftMode,
    pub max_deletes: usize,
    pub remove_orphans: bool,
    pub allow_downgrade: bool,
    pub take_ownership: bool,
    pub strict: bool,
    /// How long an upgrade has to become Ready, where its entry does not say.
    pub rollback_after: Option<Duration>,
    /// How many revisions of each addon to keep.
    pub history: usize,
    /// The only addons to act on, as the operator typed them. Empty for all.
    pub only: Vec<String>,
    pub forget_overrides: bool,
    pub diff_detail: DiffDetail,
}

#[derive(Default)]
pub struct Plan {
    pub addons: Vec<AddonPlan>,
    /// Orphans that stay.
    pub orphans: Vec<AddonKey>,
    /// Those that belong to no one addon.
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// What could not be read of addons that are not applied now. That fails `diff`, and no pass.
    pub unread: Vec<Error>,
    /// Objects that have gone already, or that the garbage collector deletes along with ours.
    pub deleted: PendingDeletes,
    /// The Namespaces that exist.
    pub namespaces: BTreeSet<String>,
    /// New states, each with its parts, for addons that are otherwise left alone and have lost an
    /// object to another.
    pub other_states: Vec<(State, Vec<String>)>,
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
    /// The fields that a new schema of one of its CRDs would drop from objects.
    pub data_losses: Vec<String>,
    pub key: AddonKey,
    pub entry: Entry,
    pub channel: String,
    pub manifest_file: String,
    pub revision: Revision,
    pub installed: Installed,
    pub due: bool,
    pub action: Action,
    /// The rollback that it is held by, or that this plan begins.
    pub rollback: Option<Rollback>,
    pub rollout: Option<RolloutStep>,
    /// Those to run before its other objects, and after them.
    pub hooks: [Vec<Hook>; 2],
    /// The Helm releases that its objects belong to.
    pub helm: Vec<HelmTakeover>,
    /// Objects of the revision that are left as they are, each with the reason.
    pub left_alone: Vec<(ObjectId, &'static str)>,
    /// The addons that it waits for. With any, all of this is shown and none of it is done yet.
    pub waits_for: Vec<String>,
    /// Whether it is removed because its channel no longer lists it, and so may have been renamed.
    pub is_orphan: bool,
    /// Whether a backup has given its objects new UIDs.
    pub was_restored: bool,
    /// Objects that are known to be unchanged have none.
    pub applies: Vec<ApplyOp>,
    pub prunes: Vec<PruneOp>,
    /// Objects of a waiting addon that cannot be planned yet, each with the reason.
    pub unplanned: Vec<(ObjectId, String)>,
    pub skipped: Vec<SkippedHook>,
    /// The names of the webhooks that a new revision declares.
    pub webhooks: Vec<String>,
    pub drift: Vec<Drifted>,
    /// What it needs that no manifest has: its PKI, and the Namespace for its record. These are
    /// made when missing, and never changed or deleted.
    pub prerequisites: Vec<(ObjectId, ApiResource)>,
    /// Found objects that become ours, each with the patch that removes their annotations.
    pub claims: Vec<(ObjectId, ApiResource, serde_json::Value)>,
    pub nodes: Vec<Metadata>,
    /// With any of these the addon is not recorded, and nothing of it is deleted.
    pub errors: Vec<Error>,
    /// The state to store before the first write.
    pub state: Rc<State>,
    /// Entries that a comparison has confirmed. They save later passes that comparison, and are
    /// stored only by a pass that writes anyway.
    pub verified: Vec<InventoryEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pub handover: Option<Box<Handover>>,
    /// The paths whose live values are sent in the place of the declared ones.
    pub ignored: Vec<String>,
    pub change: Change,
    /// What the inventory will hold, less what the reply gives.
    pub entry: InventoryEntry,
    /// False if the object is sent only because we cannot tell what was applied last.
    pub known_to_differ: bool,
    pub diff: Option<ObjectDiff>,
    /// Why its dry run was inconclusive.
    pub unchecked: Option<String>,
    /// Who has written an existing object that no inventory has.
    pub managers: Option<BTreeSet<String>>,
}

#[derive(Clone)]
pub struct PruneOp {
    pub id: ObjectId,
    pub resource: ApiResource,
    /// Empty if the object was absent.
    pub resource_version: String,
    pub decision: PruneDecision,
    /// What a release changes.
    pub diff: Option<ObjectDiff>,
}

pub struct Drifted {
    pub id: ObjectId,
    pub drift: Drift,
    /// Whether an apply of the plan overwrites it.
    pub corrected: bool,
    /// The apply that would, for `diff` to show. It is never carried out.
    pub preview: Option<ApplyOp>,
}

/// The position of an addon in a plan, and of one of its operations.
pub type OpIndex = (usize, usize);

/// One write that a plan shows, in a form that can be looked for in another plan.
#[derive(PartialEq, Eq, Hash)]
pub enum Write {
    Revision(AddonKey, Revision),
    Apply(AddonKey, ObjectId, Change),
    Release(ObjectId),
    Delete(ObjectId),
    MarkNode(String),
}

/// Why an object is among an addon's prerequisites.
pub fn prerequisite_purpose(id: &ObjectId) -> &'static str {
    if id.is_namespace() {
        "the entry's `namespace`"
    } else {
        "needsPKI"
    }
}

impl ApplyOp {
    /// The live `managedFields` at the API version that is sent, if any entry names another.
    pub fn managers_at_its_version(&self) -> Option<Vec<ManagedFieldsEntry>> {
        ownership::at_version(self.live.as_ref()?, &self.resource.api_version())
    }
}

impl PruneOp {
    /// Whether it deletes or releases the object.
    pub fn writes(&self) -> bool {
        self.decision.uid().is_some()
    }

    pub fn deletes(&self) -> bool {
        matches!(self.decision, PruneDecision::Delete { .. })
    }
}

impl AddonPlan {
    /// Whether a new revision is to be applied, now or once its dependencies are Ready.
    pub fn has_new_revision(&self) -> bool {
        matches!(self.action, Action::Install | Action::Upgrade)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits_for.is_empty()
    }

    /// Whether an execution of the plan acts on it.
    pub fn is_active(&self) -> bool {
        !self.is_waiting() && !matches!(self.action, Action::Hold(_) | Action::Refuse)
    }

    pub fn writes(&self) -> bool {
        self.is_active()
            && (self.action != Action::Maintain
                || !self.applies.is_empty()
                || !self.prerequisites.is_empty()
                || !self.claims.is_empty()
                || self.helm.iter().any(|it| it.retires)
                || !self.first_annotations().is_empty()
                || self.prunes.iter().any(PruneOp::writes)
                || self.installed.state() != Some(&self.state))
    }

    /// The change of version, as in `1.18.2 → 1.19.5`. It is empty if the entries give none.
    pub fn versions(&self) -> String {
        match (
            self.installed.running_version(),
            self.entry.version.as_str(),
        ) {
            (from, to) if from.is_empty() || from == to || !self.due => to.to_owned(),
            (from, to) => format!(
                "{from} → {}",
                crate::addon::rollback::label(to, &self.revision)
            ),
        }
    }

    /// Whether a change to an immutable field may be made by deleting the object.
    pub fn may_recreate(&self, op: &ApplyOp) -> bool {
        self.entry.recreate
            && self.has_new_revision()
            && self.installed.corruption().is_none()
            && prune::may_recreate(&op.object.id)
    }

    /// An error about one object of the manifest, with where it stands there.
    pub fn error_at(&self, object: &Object, message: impl std::fmt::Display) -> Error {
        let message = format!("{message} ({}:{})", self.manifest_file, object.line);
        Error::of_object(&self.key, &object.id, message)
    }

    /// What it prunes, and what it deletes to make again.
    fn deletes(&self) -> impl Iterator<Item = &ObjectId> {
        let pruned = self.prunes.iter().filter(|op| op.deletes());
        let recreated = self
            .applies
            .iter()
            .filter(|op| op.change == Change::Recreate);
        (pruned.map(|op| &op.id)).chain(recreated.map(|op| &op.object.id))
    }

    fn shown_writes(&self) -> impl Iterator<Item = Write> {
        let revision = (self.has_new_revision() || self.action == Action::Remove)
            .then(|| Write::Revision(self.key.clone(), self.revision.clone()));
        let applies = self.applies.iter().map(|op| (&op.object.id, op.change));
        let unplanned = self.unplanned.iter().map(|(id, _)| (id, Change::Create));
        let prerequisites = self
            .prerequisites
            .iter()
            .map(|(id, _)| (id, Change::Create));
        let hooks = self
            .hooks
            .iter()
            .flatten()
            .map(|hook| (&hook.object.id, Change::Recreate));
        (applies.chain(unplanned).chain(prerequisites).chain(hooks))
            .map(|(id, change)| Write::Apply(self.key.clone(), id.clone(), change))
            .chain(revision)
            .chain(
                self.prunes
                    .iter()
                    .filter(|op| op.writes())
                    .map(|op| Write::Release(op.id.clone())),
            )
            .chain(self.deletes().cloned().map(Write::Delete))
            .chain(
                self.nodes
                    .iter()
                    .map(|node| Write::MarkNode(node.uid.clone())),
            )
    }
}

impl Plan {
    pub fn writes(&self) -> bool {
        self.addons.iter().any(AddonPlan::writes)
    }

    /// Every write that it shows, with those of addons that wait.
    pub fn shown_writes(&self) -> HashSet<Write> {
        self.addons
            .iter()
            .flat_map(AddonPlan::shown_writes)
            .collect()
    }

    pub fn is_within(&self, shown: &HashSet<Write>) -> bool {
        self.addons
            .iter()
            .flat_map(AddonPlan::shown_writes)
            .all(|write| shown.contains(&write))
    }

    pub fn all_errors(&self) -> Vec<Error> {
        let of_addons = self.addons.iter().flat_map(|addon| &addon.errors);
        self.errors.iter().chain(of_addons).cloned().collect()
    }

    /// An automatic rollback fails every pass until someone has dealt with it.
    pub fn automatic_rollbacks(&self) -> impl Iterator<Item = Error> {
        self.addons
            .iter()
            .filter(|addon| {
                !addon.installed.paused && addon.action != Action::Hold(Hold::NotSelected)
            })
            .filter_map(|addon| {
                let rollback = addon.rollback.as_ref().filter(|it| it.cause.is_some())?;
                Some(Error::of_addon(&addon.key, rollback.describe(&addon.key)))
            })
    }

    /// The warnings, with one example of what could not be read.
    pub fn all_warnings(&self) -> Vec<String> {
        let unread = self.unread.first().map(Error::to_string);
        self.warnings.iter().cloned().chain(unread).collect()
    }

    /// The position of each apply that `is_wanted`.
    pub fn find_applies(&self, is_wanted: impl Fn(OpIndex, &ApplyOp) -> bool) -> Vec<OpIndex> {
        self.find(|addon| &addon.applies, is_wanted)
    }

    pub fn find_prunes(&self, is_wanted: impl Fn(OpIndex, &PruneOp) -> bool) -> Vec<OpIndex> {
        self.find(|addon| &addon.prunes, is_wanted)
    }

    fn find<T>(
        &self,
        ops: fn(&AddonPlan) -> &[T],
        is_wanted: impl Fn(OpIndex, &T) -> bool,
    ) -> Vec<OpIndex> {
        let all = self.addons.iter().enumerate().flat_map(|(a, addon)| {
            ops(addon)
                .iter()
                .enumerate()
                .map(move |(index, op)| ((a, index), op))
        });
        all.filter(|(at, op)| is_wanted(*at, op))
            .map(|(at, _)| at)
            .collect()
    }

    pub fn apply(&self, (a, index): OpIndex) -> &ApplyOp {
        &self.addons[a].applies[index]
    }

    pub fn prune(&self, (a, index): OpIndex) -> &PruneOp {
        &self.addons[a].prunes[index]
    }
}
