//! The operations of a plan.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use serde::Serialize;

use super::drift::Drift;
use super::object_diff::ObjectDiff;
use super::ownership::{self, Handover};
use super::prune::{Guard, PruneDecision};
use crate::addon::channel::PruneKind;
use crate::addon::helm::Release;
use crate::addon::history::{HistoryEntry, MarkEdits};
use crate::addon::hooks::{Hook, HookPhase};
use crate::addon::saved::Saved;
use crate::addon::saved_secrets::SavedSecrets;
use crate::addon::state::InventoryEntry;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{ManagedFieldsEntry, Metadata};
use crate::k8s::object::{Object, ObjectId};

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
    pub purpose: Purpose,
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
    /// The selectors that match it, if nothing else asks for the delete.
    pub selectors: Vec<PruneKind>,
    /// What disowning it changes.
    pub diff: Option<ObjectDiff>,
}

/// A pod that a rollback deletes, unless it has become Ready.
pub struct PodOp {
    pub id: ObjectId,
    pub uid: String,
    pub workload: ObjectId,
    /// The workload's.
    pub resource: ApiResource,
    /// Whether it has started with a ConfigMap or a Secret that the rollback changes.
    pub has_old_settings: bool,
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The object is one of the inventory.
    Declared,
    /// It is sent when the turn of its `HookOp` comes.
    Hook,
    /// A rollback puts back what a later revision's hook has changed.
    RestoredHook,
}

/// A hook of the phase that is due, or of the next.
pub struct HookOp {
    pub hook: Hook,
    pub phase: HookPhase,
    /// As in `pre-upgrade`.
    pub event: String,
    /// `None` while its kind is not served.
    pub resource: Option<ApiResource>,
    pub step: HookStep,
    /// Why no policy may delete its object.
    pub kept: Option<Guard>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookStep {
    /// Takes its position among the addon's applies.
    Send(usize),
    /// This run has made its object.
    Started,
    Succeeded,
    /// Its object exists, and is ignored or another addon's.
    LeftAlone,
    /// Its kind is not served yet.
    Unplanned,
}

/// What becomes of an addon's history. None of it can fail the addon.
#[derive(Default)]
pub struct HistoryOps {
    /// Before its objects are touched.
    pub first: Vec<HistoryOp>,
    pub if_done: Vec<HistoryOp>,
    /// If a part of the revision is refused.
    pub if_failed: Vec<HistoryOp>,
    /// The revision that runs once it is done.
    pub running: Option<HistoryEntry>,
}

#[derive(Clone)]
pub enum HistoryOp {
    Save(HistoryEntry, Rc<Saved>),
    Mark(HistoryEntry, MarkEdits),
    SaveSecrets(HistoryEntry, Rc<SavedSecrets>),
    EvictSecrets(HistoryEntry),
    /// Takes each Secret's name and UID.
    Evict(Vec<(String, String)>),
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HelmTakeover {
    #[serde(flatten)]
    pub release: Release,
    #[serde(skip)]
    pub takes_ownership: bool,
    /// Whether Helm is made to forget the release.
    pub retires: bool,
    /// The release's objects that the addon lacks.
    pub uncovered: Vec<ObjectId>,
    /// Why it cannot be retired, whatever it has.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub obstacle: String,
    /// Helm's Secrets or ConfigMaps for it, oldest first.
    #[serde(skip)]
    pub records: Vec<ObjectId>,
}

/// What Helm's storage says of a release that is installed.
pub struct StoredRelease {
    pub records: Vec<ObjectId>,
    /// Or why they are not known for sure.
    pub objects: Result<Vec<ObjectId>, String>,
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
    /// Whether it deletes or disowns the object.
    pub fn writes(&self) -> bool {
        self.decision.uid().is_some()
    }

    pub fn deletes(&self) -> bool {
        matches!(self.decision, PruneDecision::Delete { .. })
    }
}

impl HookOp {
    /// Takes a delete policy.
    pub fn is_deleted(&self, policy: &str) -> bool {
        self.kept.is_none() && self.hook.is_deleted(policy)
    }
}

impl fmt::Display for HelmTakeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "its objects belong to the Helm release {}/{}, which ",
            self.release.namespace, self.release.name
        )?;
        let rest = Vec::from_iter(self.uncovered.iter().map(ObjectId::to_string)).join(", ");
        match (self.retires, self.obstacle.as_str(), rest.as_str()) {
            (true, ..) => f.write_str("is retired, so that `helm uninstall` cannot delete them"),
            (_, "", "") => {
                f.write_str("could still change or delete them; --take-ownership retires it")
            }
            (_, "", rest) => write!(
                f,
                "is not retired, as it also has {rest}; `helm uninstall` would delete all of them"
            ),
            (_, why, _) => write!(f, "is not retired, as {why}"),
        }
    }
}
