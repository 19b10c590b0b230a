//! A plan, and each addon's part of it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use super::decide::Action;
use super::error::{Error, Problem};
use super::explain;
use super::ops::{
    ApplyOp, Change, Drifted, HelmTakeover, HistoryOps, HookOp, HookStep, OpIndex, PodOp, PruneOp,
    Purpose,
};
use super::prune::{self, Guard, PruneDecision};
use crate::addon::channel::Entry;
use crate::addon::due::Gate;
use crate::addon::hooks::{HookPhase, ON_FAILURE, ON_SUCCESS};
use crate::addon::installed::Installed;
use crate::addon::lifecycle::{Lifecycle, Versioned};
use crate::addon::record::{AddonKey, Revision};
use crate::addon::state::{InventoryEntry, State};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};

#[derive(Default)]
pub struct Plan {
    /// One for each desired addon, at the same position.
    pub addons: Vec<AddonPlan>,
    /// Those that stop no operation.
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// What the API server has said of each object, as far as that is among the warnings.
    pub warned: HashSet<(ObjectId, String)>,
    /// What could not be read of addons that are not applied now. That fails `diff`, and no pass.
    pub unread: Vec<Error>,
    /// Objects that have gone already, or that the garbage collector deletes along with ours.
    pub deleted: prune::PendingDeletes,
    /// The Namespaces that refuse the records which are owed to them.
    pub closed_namespaces: BTreeSet<String>,
    /// The states of addons that are otherwise left alone, and have lost an object to another or
    /// owe a record.
    pub other_states: Vec<(Installed, Rc<State>)>,
    /// The Secrets that the user of a `diff` may not read.
    pub closed: BTreeSet<ObjectId>,
    /// The addons of the cluster that the pass knows nothing of, by the URL of their channel.
    pub unlisted: BTreeMap<String, Vec<AddonKey>>,
}

#[derive(Default)]
pub struct AddonPlan {
    pub key: AddonKey,
    pub entry: Entry,
    pub manifest_file: String,
    pub installed: Installed,
    pub action: Action,
    /// The revision that it applies, or that it would if it could.
    pub target: Versioned,
    pub due: bool,
    /// What keeps its upgrade waiting, and the revision that waits.
    pub gate: Option<(Gate, Versioned)>,
    /// Whether nothing will ever report on its objects, as on ConfigMaps.
    pub is_static: bool,
    /// Whether a channel of the pass offers it.
    pub is_offered: bool,
    /// Whether its channel no longer lists it. It may have been renamed.
    pub is_orphan: bool,
    /// Whether a backup has given its objects new UIDs.
    pub was_restored: bool,
    /// The addons that it waits for. With any, all of this is shown and none of it is done yet.
    pub waits_for: Vec<String>,
    /// The state to store before the first write.
    pub state: Rc<State>,
    /// Objects that are known to be unchanged have none.
    pub applies: Vec<ApplyOp>,
    pub prunes: Vec<PruneOp>,
    pub stuck_pods: Vec<PodOp>,
    pub hooks: Vec<HookOp>,
    pub history: HistoryOps,
    /// What it needs that no manifest has: its PKI, and the Namespace for its record. These are
    /// made when missing, and never changed or deleted.
    pub prerequisites: Vec<(ObjectId, ApiResource)>,
    /// Existing objects that become ours, each with the patch that removes their annotations.
    pub claims: Vec<(ObjectId, ApiResource, serde_json::Value)>,
    /// The Helm releases that its objects belong to.
    pub helm: Vec<HelmTakeover>,
    pub nodes: Vec<Metadata>,
    pub drift: Vec<Drifted>,
    /// Entries that a comparison has confirmed. They save later passes that comparison, and are
    /// stored only by a pass that writes anyway.
    pub verified: Vec<InventoryEntry>,
    /// The apply of each webhook configuration and policy that it declares, changed or not.
    pub webhooks: Vec<ApplyOp>,
    pub notes: Vec<(ObjectId, Note)>,
    /// What its automatic rollback would not undo.
    pub irreversible: Vec<String>,
    /// With any of these the change does not end, and nothing of the addon is deleted.
    pub errors: Vec<Error>,
    /// What it would have done, had its dry runs passed. It is only ever shown.
    pub refused: Option<Box<AddonPlan>>,
}

/// What there is to say of an object, where that is no operation.
pub enum Note {
    LeftAlone(Cow<'static, str>),
    /// It is in the manifest, and is never applied.
    Skipped(String),
    /// Its kind is not served until a dependency or a hook has made its CRD.
    Unplanned,
    /// A new schema of this CRD would drop a field from objects.
    DataLoss(String),
}

/// One write that a plan shows, in a form that can be looked for in another plan.
#[derive(PartialEq, Eq, Hash)]
pub enum Write {
    /// Takes whether it is a rollback.
    Revision(AddonKey, Revision, bool),
    Apply(AddonKey, ObjectId, Change),
    Disown(ObjectId),
    Delete(ObjectId),
    MarkNode(String),
}

impl AddonPlan {
    /// Where the addon stands once the plan has begun.
    pub fn lifecycle(&self) -> &Lifecycle {
        match self.action.is_idle() {
            true => &self.installed.lifecycle,
            false => &self.state.lifecycle,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits_for.is_empty()
    }

    /// Whether an execution of the plan acts on it.
    pub fn is_active(&self) -> bool {
        !self.is_waiting() && !self.action.is_idle()
    }

    pub fn is_removed_as_orphan(&self) -> bool {
        self.is_orphan && self.action == Action::Remove
    }

    /// Whether its prune and its node marks wait until it is Ready.
    pub fn defers(&self) -> bool {
        self.action == Action::Upgrade && self.lifecycle().protection().is_some()
    }

    pub fn writes(&self) -> bool {
        self.is_active()
            && (self.action != Action::Maintain
                || !self.applies.is_empty()
                || !self.prerequisites.is_empty()
                || !self.claims.is_empty()
                || !self.history.first.is_empty()
                || !self.history.if_done.is_empty()
                || self.helm.iter().any(|it| it.retires)
                || self.prunes.iter().any(PruneOp::writes)
                || self.installed.state() != Some(&self.state))
    }

    /// The version that runs, if its entry gave one.
    pub fn running_version(&self) -> &str {
        self.installed
            .lifecycle
            .running()
            .map_or("", |it| &it.version)
    }

    /// Whether `target` is the manifest that runs, with other overrides or values.
    pub fn differs_only_in_overrides(&self, target: &Versioned) -> bool {
        let Some(running) = self.installed.lifecycle.running() else {
            return false;
        };
        let (from, to) = (&running.revision, &target.revision);
        // No digest covers an override of a plain Secret's value.
        let is_of_a_secret = self.action == Action::Upgrade
            && self.entry.is_customised()
            && matches!(
                self.installed.lifecycle,
                Lifecycle::Current {
                    restored: false,
                    ..
                }
            );
        from.is_published_as(to) && (from.overrides != to.overrides || is_of_a_secret)
    }

    /// The change of version, as in `1.18.2 → 1.19.5`. It is empty if the entries give none.
    pub fn versions(&self) -> String {
        match self.due {
            true => self.target.change_from(self.running_version()),
            false => self.target.version.clone(),
        }
    }

    /// Whether one rejected object keeps all from being written, which is so wherever something
    /// that works could be left half changed.
    pub fn is_all_or_nothing(&self) -> bool {
        match self.action {
            Action::Install => self.applies.iter().any(|op| op.live.is_some()),
            _ => self.action.applies_revision(),
        }
    }

    /// Whether a change to an immutable field may be made by deleting the object.
    pub fn may_recreate(&self, op: &ApplyOp) -> bool {
        (self.entry.recreate
            || (self.action == Action::RollBack && super::prune::is_replaceable(&op.object.id)))
            && op.purpose == Purpose::Declared
            && self.action.applies_revision()
            && self.installed.corruption().is_none()
            && prune::may_recreate(&op.object.id)
    }

    /// Whether hooks have to run before anything but its Namespaces and new CRDs is applied.
    pub fn has_hooks_first(&self) -> bool {
        self.hooks.iter().any(|op| op.phase == HookPhase::Pre)
    }

    pub fn hooks_to_run(&self) -> impl Iterator<Item = &HookOp> {
        let hooks = self.hooks.iter();
        hooks.filter(|op| !matches!(op.step, HookStep::Succeeded | HookStep::LeftAlone))
    }

    /// An error about one object of the manifest, with where it stands there.
    pub fn error_at(&self, object: &Object, problem: impl Into<Problem>) -> Error {
        let place = format!("{}:{}", self.manifest_file, object.line);
        Error::of_object(&self.key, &object.id, problem).at(place)
    }

    /// The problem of an apply, with the cause of a refusal and the way out.
    pub fn explain(&self, op: &ApplyOp, problem: Problem) -> Problem {
        match problem {
            Problem::Refused(error, _) => {
                let text = explain::refusal(&self.key, &error, &op.object, op.live.as_ref());
                Problem::Refused(error, text)
            }
            other => other,
        }
    }

    /// What it prunes, what it deletes to make again, and what its hooks' policies delete.
    pub fn deletes(&self) -> impl Iterator<Item = &ObjectId> {
        let pruned = self.prunes.iter().filter(|op| op.deletes());
        let recreated = self
            .applies
            .iter()
            .filter(|op| op.change == Change::Recreate);
        let hooks = self
            .hooks
            .iter()
            .filter(|op| op.is_deleted(ON_SUCCESS) || op.is_deleted(ON_FAILURE));
        (pruned.map(|op| &op.id))
            .chain(recreated.map(|op| &op.object.id))
            .chain(hooks.map(|op| &op.hook.object.id))
    }

    pub(super) fn state_mut(&mut self) -> &mut State {
        Rc::make_mut(&mut self.state)
    }

    /// Gives up on the addon for this pass, before anything of it is written.
    pub(super) fn give_up(&mut self, action: Action) {
        self.action = action;
        self.waits_for.clear();
        self.applies.clear();
        self.prunes.clear();
        self.stuck_pods.clear();
        self.hooks.clear();
        self.nodes.clear();
        self.prerequisites.clear();
        self.claims.clear();
        self.helm.clear();
        self.notes
            .retain(|(_, note)| !matches!(note, Note::Unplanned));
    }

    pub(super) fn keep_all(&mut self, guard: &Guard) {
        for op in self.prunes.iter_mut().filter(|op| op.writes()) {
            op.decision = PruneDecision::Keep(guard.clone());
        }
    }

    fn shown_writes(&self) -> impl Iterator<Item = Write> {
        let is_rollback = self.action == Action::RollBack;
        let revision = (self.action.applies_revision() || self.action == Action::Remove)
            .then(|| Write::Revision(self.key.clone(), self.target.revision.clone(), is_rollback));
        // An earlier hook of the run may make or delete the object of a later one.
        let applies = self.applies.iter().filter(|op| op.purpose != Purpose::Hook);
        let hooks = self.hooks.iter().map(|op| &op.hook.object.id);
        let unplanned = self
            .notes
            .iter()
            .filter(|it| matches!(it.1, Note::Unplanned));
        let made = (unplanned.map(|it| &it.0)).chain(self.prerequisites.iter().map(|it| &it.0));
        let disowned = self.prunes.iter().filter(|op| op.writes());
        (applies.map(|op| (&op.object.id, op.change)))
            .chain(made.map(|id| (id, Change::Create)))
            .chain(hooks.clone().map(|id| (id, Change::Recreate)))
            .map(|(id, change)| Write::Apply(self.key.clone(), id.clone(), change))
            .chain(revision)
            .chain(
                self.stuck_pods
                    .iter()
                    .map(|op| Write::Delete(op.id.clone())),
            )
            .chain(disowned.map(|op| Write::Disown(op.id.clone())))
            .chain(self.deletes().chain(hooks).cloned().map(Write::Delete))
            .chain(
                self.nodes
                    .iter()
                    .map(|node| Write::MarkNode(node.uid.clone())),
            )
    }
}

impl Plan {
    pub fn writes(&self) -> bool {
        let needs_tidying = |key: &AddonKey, installed: &Installed| {
            installed.needs_tidying() && !self.closed_namespaces.contains(&key.namespace)
        };
        let mut active = self.addons.iter().filter(|addon| addon.is_active());
        active.any(|addon| addon.writes() || needs_tidying(&addon.key, &addon.installed))
            || (self.other_states.iter()).any(|(it, state)| needs_tidying(&state.addon, it))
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
