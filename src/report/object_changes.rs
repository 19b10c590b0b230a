//! What a plan does to each of an addon's objects.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use crate::addon::overrides::advice;
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;
use crate::plan::object_diff::ObjectDiff;
use crate::plan::order::Stage;
use crate::plan::prune::{Guard, PruneDecision, is_system_namespace};
use crate::plan::read_only::{CLOSED, NO_DRY_RUN};
use crate::plan::schema_diff::SchemaChanges;
use crate::plan::{
    AddonPlan, ApplyOp, Change, HookOp, HookStep, Note, Purpose, prerequisite_purpose,
};

const UNPLANNED: &str = "its kind is not served yet";

#[derive(Serialize)]
pub struct ObjectChange {
    #[serde(flatten)]
    pub id: ObjectId,
    pub change: ChangeKind,
    /// Why it is kept, or how it has drifted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    #[serde(skip_serializing_if = "lacks_text", serialize_with = "as_text")]
    pub diff: Option<ObjectDiff>,
    /// What a role or a binding gives that it did not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rights: Vec<String>,
    /// How a CRD's fields change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Box<SchemaChanges>>,
    /// Who has written an existing object that no inventory has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managers: Option<BTreeSet<String>>,
    /// What else there is to know about an update.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Whether a hook deletes the object of an earlier run first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaces: bool,
    /// Whether this run did it.
    pub done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Create,
    Update,
    Recreate,
    Prune,
    /// A pod that would outlast a rollback.
    Delete,
    /// The fields that we added are removed from an object that we found.
    #[serde(rename = "release")]
    Disown,
    Keep,
    /// In the manifest, and never applied.
    Skip,
    /// A Helm hook that is to be run.
    Hook,
    /// Drift that is left alone.
    Drift,
    /// Nothing shows that it differs, and the server could not be asked.
    Unknown,
    /// Its values may differ, and cannot be read.
    Uncompared,
}

impl ObjectChange {
    pub(super) fn new(id: &ObjectId, change: ChangeKind, reason: String) -> Self {
        Self {
            id: id.clone(),
            change,
            reason,
            unchecked: None,
            diff: None,
            rights: Vec::new(),
            schema: None,
            managers: None,
            notes: Vec::new(),
            replaces: false,
            done: false,
        }
    }

    pub(super) fn with_diff(self, diff: Option<ObjectDiff>) -> Self {
        Self {
            rights: diff.iter().flat_map(|it| it.rights.clone()).collect(),
            schema: diff.as_ref().and_then(|it| it.schema.clone()),
            diff,
            ..self
        }
    }

    pub(super) fn kept(addon: &AddonKey, id: &ObjectId, guard: &Guard) -> Self {
        let reason = match guard {
            Guard::NotAskedFor => format!(
                "left over; to delete it, set {}",
                advice(&addon.name, "prune: {inventory: true}")
            ),
            guard => guard.to_string(),
        };
        Self::new(id, ChangeKind::Keep, reason)
    }

    /// `None` if a dry run has shown that nothing would change.
    fn of_apply(op: &ApplyOp) -> Option<Self> {
        // An object that we have just found is annotated as such.
        let is_annotated =
            op.entry.found && op.managers.is_some() && !is_system_namespace(&op.object.id);
        let looks_same = !is_annotated && op.diff.as_ref().is_some_and(|diff| diff.is_empty);
        let remnants = op.handover.iter().flat_map(|it| it.notes.clone());
        let exists = op.managers.as_ref().map(|managers| {
            let names = Vec::from_iter(managers.iter().map(String::as_str)).join(", ");
            let by = if names.is_empty() {
                names
            } else {
                format!(", written by {names}")
            };
            format!(
                "it exists already{by}, and {}",
                if op.entry.found {
                    "will be released, not deleted"
                } else {
                    "becomes the addon's own"
                }
            )
        });
        let unchecked = op.unchecked.as_deref();
        let change = match op.change {
            Change::Create => ChangeKind::Create,
            Change::Recreate => ChangeKind::Recreate,
            Change::Update if unchecked == Some(CLOSED) => ChangeKind::Uncompared,
            Change::Update if looks_same && unchecked.is_none_or(|it| it == NO_DRY_RUN) => {
                return None;
            }
            Change::Update if looks_same && !op.known_to_differ => ChangeKind::Unknown,
            Change::Update => ChangeKind::Update,
        };
        Some(Self {
            unchecked: op.unchecked.clone(),
            managers: op.managers.clone(),
            notes: exists.into_iter().chain(remnants).collect(),
            ..Self::new(&op.object.id, change, String::new()).with_diff(op.diff.clone())
        })
    }

    fn of_note(id: &ObjectId, note: &Note) -> Option<Self> {
        Some(match note {
            Note::LeftAlone(why) => Self::new(id, ChangeKind::Keep, why.to_string()),
            Note::Skipped(why) => Self::new(id, ChangeKind::Skip, why.clone()),
            Note::Unplanned => Self {
                unchecked: Some(UNPLANNED.to_owned()),
                ..Self::new(id, ChangeKind::Create, String::new())
            },
            Note::DataLoss(_) => return None,
        })
    }

    fn of_hook(addon: &AddonPlan, op: &HookOp) -> Self {
        let (hook, id) = (&op.hook, &op.hook.object.id);
        let reason = format!(
            "{}, weight {}, delete policy {}",
            op.event,
            hook.weight,
            hook.policies()
        );
        let mut change = Self::new(id, ChangeKind::Hook, reason);
        match op.step {
            HookStep::Send(index) => {
                let apply = &addon.applies[index];
                change.unchecked.clone_from(&apply.unchecked);
                change = change.with_diff(apply.diff.clone());
                change.diff.take_if(|_| apply.live.is_none());
                change.replaces = apply.change == Change::Recreate;
            }
            HookStep::Unplanned => change.unchecked = Some(UNPLANNED.to_owned()),
            _ => {}
        }
        if let Some(guard) = &op.kept {
            change
                .notes
                .push(format!("no delete policy deletes it: {guard}"));
        }
        change
    }

    pub fn is_write(&self) -> bool {
        !matches!(
            self.change,
            ChangeKind::Keep | ChangeKind::Skip | ChangeKind::Drift
        )
    }

    pub fn is_difference(&self) -> bool {
        !matches!(
            self.change,
            ChangeKind::Keep | ChangeKind::Skip | ChangeKind::Unknown
        )
    }
}

fn lacks_text(diff: &Option<ObjectDiff>) -> bool {
    !diff.as_ref().is_some_and(ObjectDiff::has_text)
}

fn as_text<S: serde::Serializer>(diff: &Option<ObjectDiff>, out: S) -> Result<S::Ok, S::Error> {
    diff.as_ref().and_then(ObjectDiff::text).serialize(out)
}

pub(super) fn objects(addon: &AddonPlan) -> Vec<ObjectChange> {
    let drift: HashMap<_, _> = addon
        .drift
        .iter()
        .map(|drifted| (&drifted.id, &drifted.drift))
        .collect();
    let mut objects: Vec<ObjectChange> = addon
        .applies
        .iter()
        .filter(|op| op.purpose != Purpose::Hook)
        .filter_map(ObjectChange::of_apply)
        .collect();
    for object in &mut objects {
        object.reason = drift
            .get(&object.id)
            .map(|drift| format!("drift: {drift}"))
            .unwrap_or_default();
    }
    objects.extend(addon.prerequisites.iter().map(|(id, _)| {
        ObjectChange::new(id, ChangeKind::Create, prerequisite_purpose(id).to_owned())
    }));
    for (id, ..) in &addon.claims {
        let note = "it becomes the addon's own".to_owned();
        match objects.iter_mut().find(|object| object.id == *id) {
            Some(object) => object.notes.push(note),
            None => objects.push(ObjectChange {
                notes: vec![note],
                ..ObjectChange::new(id, ChangeKind::Update, String::new())
            }),
        }
    }
    objects.extend(
        addon
            .notes
            .iter()
            .filter_map(|(id, note)| ObjectChange::of_note(id, note)),
    );
    objects.extend(
        addon
            .hooks_to_run()
            .map(|op| ObjectChange::of_hook(addon, op)),
    );
    for op in &addon.stuck_pods {
        let why = format!("it is not Ready, and {} will not replace it", op.workload);
        objects.push(ObjectChange::new(&op.id, ChangeKind::Delete, why));
    }
    for drifted in addon.drift.iter().filter(|drifted| !drifted.corrected) {
        let diff = drifted.preview.as_ref().and_then(|op| op.diff.clone());
        objects.push(ObjectChange {
            diff,
            ..ObjectChange::new(&drifted.id, ChangeKind::Drift, drifted.drift.to_string())
        });
    }
    let mut prunes: Vec<_> = addon.prunes.iter().collect();
    prunes.sort_by_key(|op| std::cmp::Reverse(Stage::of(&op.id)));
    for op in prunes {
        match &op.decision {
            PruneDecision::Delete { .. } => {
                objects.push(ObjectChange::new(&op.id, ChangeKind::Prune, String::new()))
            }
            PruneDecision::Keep(guard) => {
                objects.push(ObjectChange::kept(&addon.key, &op.id, guard))
            }
            PruneDecision::Disown { .. } => objects.push(ObjectChange {
                diff: op.diff.clone(),
                ..ObjectChange::new(
                    &op.id,
                    ChangeKind::Disown,
                    "it was there before, so it stays and the addon's fields go".to_owned(),
                )
            }),
            PruneDecision::Gone => {}
        }
    }
    objects
}
