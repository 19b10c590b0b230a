//! A plan as data: what `apply`, `diff` and `delete` print with `-o json`, and render otherwise.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::history::Held;
use crate::addon::error::Error;
use crate::addon::overrides::{InForce, advice};
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;
use crate::plan::desired::Hold;
use crate::plan::explain::held_because;
use crate::plan::helm::HelmTakeover;
use crate::plan::object_diff::ObjectDiff;
use crate::plan::order::Stage;
use crate::plan::outcome::Outcome;
use crate::plan::prune::{Guard, PruneDecision, is_system_namespace};
use crate::plan::rollback::RolloutStep;
use crate::plan::{Action, AddonPlan, ApplyOp, Change, Plan, prerequisite_purpose};

#[derive(Default, Serialize)]
pub struct Changes {
    /// Sorted by name.
    pub addons: Vec<AddonChanges>,
    pub orphans: Vec<AddonKey>,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct AddonChanges {
    #[serde(flatten)]
    pub key: AddonKey,
    pub action: ActionKind,
    /// Whether the channel's revision is not the recorded one.
    pub due: bool,
    pub current: String,
    pub update: String,
    pub version: String,
    #[serde(rename = "currentVersion")]
    pub current_version: String,
    /// Both, as in `1.18.2 → 1.19.5`.
    #[serde(skip)]
    pub versions: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    /// The seconds that it has to become Ready. Until it is, nothing is pruned or marked.
    #[serde(
        rename = "rollbackAfterSeconds",
        skip_serializing_if = "Option::is_none"
    )]
    pub rollback_after: Option<u64>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub overrides: BTreeSet<InForce>,
    #[serde(rename = "helmReleases", skip_serializing_if = "Vec::is_empty")]
    pub helm: Vec<HelmTakeover>,
    /// It only does what its upgrade put off.
    #[serde(skip)]
    pub finishes: bool,
    /// The fields that a new schema would drop from objects. JSON has them among the warnings.
    #[serde(skip)]
    pub data_losses: Vec<String>,
    pub pki: bool,
    /// Why it is held or waits.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub objects: Vec<ObjectChange>,
    /// To be marked for rolling.
    pub nodes: Vec<String>,
    /// Whether this run installed, upgraded or removed it.
    pub done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ActionKind {
    Install,
    Upgrade,
    Rollback,
    Adopt,
    Remove,
    Wait,
    Hold,
    Fail,
    None,
}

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
    /// Who has written an existing object that no inventory has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managers: Option<BTreeSet<String>>,
    /// What else there is to know about an update.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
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
    /// The fields that we added are removed from an object that we found.
    Release,
    Keep,
    /// In the manifest, and never applied.
    Skip,
    /// A Helm hook that is to be run.
    Hook,
    /// Drift that is left alone.
    Drift,
    /// Nothing shows that it differs, and the server could not be asked.
    Unknown,
}

impl ObjectChange {
    fn new(id: &ObjectId, change: ChangeKind, reason: String) -> Self {
        Self {
            id: id.clone(),
            change,
            reason,
            unchecked: None,
            diff: None,
            managers: None,
            notes: Vec::new(),
            done: false,
        }
    }

    /// `None` if a dry run has shown that nothing would change.
    fn of_apply(op: &ApplyOp) -> Option<Self> {
        // An object that we have just found is annotated as such.
        let is_annotated =
            op.entry.found && op.managers.is_some() && !is_system_namespace(&op.object.id);
        let looks_same = !is_annotated && op.diff.as_ref().is_some_and(|diff| diff.is_empty);
        let remnants = op
            .handover
            .iter()
            .flat_map(|handover| &handover.remnants)
            .map(|(path, manager)| format!("{path} has left the manifest, and what the field manager {manager:?} has set in it goes too"));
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
        let change = match op.change {
            Change::Create => ChangeKind::Create,
            Change::Recreate => ChangeKind::Recreate,
            Change::Update if looks_same && op.unchecked.is_none() => return None,
            Change::Update if looks_same && !op.known_to_differ => ChangeKind::Unknown,
            Change::Update => ChangeKind::Update,
        };
        Some(Self {
            unchecked: op.unchecked.clone(),
            diff: op.diff.clone(),
            managers: op.managers.clone(),
            notes: exists.into_iter().chain(remnants).collect(),
            ..Self::new(&op.object.id, change, String::new())
        })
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

impl AddonChanges {
    pub(super) fn rollback_notes(&self) -> impl Iterator<Item = String> {
        let protected = self.rollback_after.map(|seconds| {
            format!(
                "it is rolled back unless it is Ready within {:?}; its prune and node marks wait until it is",
                std::time::Duration::from_secs(seconds)
            )
        });
        let held = self.held.as_ref().map(|held| match self.action {
            ActionKind::Rollback => format!("afterwards {}", held.message),
            _ => held.message.clone(),
        });
        held.into_iter().chain(protected)
    }

    fn new(addon: &AddonPlan) -> Self {
        let awaited = addon.waits_for.join(", ");
        let (action, reason) = match &addon.action {
            Action::Remove if addon.is_waiting() => (
                ActionKind::Wait,
                format!("it is removed once {awaited}, which may replace it, has been applied"),
            ),
            _ if addon.is_waiting() => (
                ActionKind::Wait,
                format!("it waits for {awaited} to be Ready"),
            ),
            Action::Install | Action::Upgrade if addon.rollback.is_some() => {
                (ActionKind::Rollback, String::new())
            }
            Action::Install => (ActionKind::Install, String::new()),
            Action::Upgrade => (ActionKind::Upgrade, String::new()),
            Action::Adopt => (ActionKind::Adopt, String::new()),
            Action::Remove => (ActionKind::Remove, String::new()),
            Action::Maintain => (ActionKind::None, String::new()),
            Action::Refuse => (ActionKind::Fail, String::new()),

            Action::Hold(hold) => (ActionKind::Hold, held_because(hold)),
        };
        Self {
            key: addon.key.clone(),
            action,
            due: addon.due,
            current: addon
                .installed
                .record
                .as_ref()
                .map(|record| record.manifest_hash.clone())
                .unwrap_or_default(),
            update: if addon.due {
                addon.revision.manifest_hash.clone()
            } else {
                String::new()
            },
            version: addon.entry.version.clone(),
            current_version: addon.installed.running_version().to_owned(),
            versions: addon.versions(),
            held: addon.rollback.as_ref().map(|it| Held::new(&addon.key, it)),
            rollback_after: match &addon.rollout {
                Some(RolloutStep::Apply(rollout)) => Some(rollout.seconds),
                _ => None,
            },
            overrides: addon.state.settings.overrides.clone(),
            helm: addon.helm.clone(),
            data_losses: addon.data_losses.clone(),
            finishes: addon.rollout == Some(RolloutStep::Finish),
            pki: addon.prerequisites.iter().any(|(id, _)| !id.is_namespace()),
            reason,
            objects: objects(addon),
            nodes: addon.nodes.iter().map(|node| node.name.clone()).collect(),
            done: false,
        }
    }
}

fn objects(addon: &AddonPlan) -> Vec<ObjectChange> {
    let drift: HashMap<_, _> = addon
        .drift
        .iter()
        .map(|drifted| (&drifted.id, &drifted.drift))
        .collect();
    let mut objects: Vec<ObjectChange> = addon
        .applies
        .iter()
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
    objects.extend(addon.unplanned.iter().map(|(id, why)| ObjectChange {
        unchecked: Some(why.clone()),
        ..ObjectChange::new(id, ChangeKind::Create, String::new())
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
            .skipped
            .iter()
            .map(|hook| ObjectChange::new(&hook.id, ChangeKind::Skip, hook.to_string())),
    );
    objects.extend(
        addon
            .left_alone
            .iter()
            .map(|(id, why)| ObjectChange::new(id, ChangeKind::Keep, (*why).to_owned())),
    );
    objects.extend(addon.hooks_to_run().into_iter().map(|(event, hook)| {
        ObjectChange::new(
            &hook.object.id,
            ChangeKind::Hook,
            format!(
                "{event}, weight {}, delete policy {}",
                hook.weight,
                hook.policies()
            ),
        )
    }));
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
            PruneDecision::Keep(guard) => objects.push(ObjectChange::new(
                &op.id,
                ChangeKind::Keep,
                match guard {
                    Guard::NotAskedFor => format!(
                        "left over; to delete it, set {}",
                        advice(&addon.key.name, "prune: {inventory: true}")
                    ),
                    guard => guard.to_string(),
                },
            )),
            PruneDecision::Release { .. } => objects.push(ObjectChange {
                diff: op.diff.clone(),
                ..ObjectChange::new(
                    &op.id,
                    ChangeKind::Release,
                    "it was there before, so it stays and the addon's fields go".to_owned(),
                )
            }),
            PruneDecision::Gone => {}
        }
    }
    objects
}

impl Changes {
    pub fn new(plan: &Plan) -> Self {
        let mut addons: Vec<AddonChanges> = plan
            .addons
            .iter()
            .filter(|addon| addon.action != Action::Hold(Hold::NotSelected))
            .map(AddonChanges::new)
            .collect();
        addons.sort_by(|a, b| a.key.cmp(&b.key));

        Self {
            addons,
            orphans: plan.orphans.clone(),
            errors: plan.all_errors(),
            warnings: plan.all_warnings(),
        }
    }

    /// Takes in a later plan of the same pass, for the addons that had to wait or be planned again.
    pub fn update(&mut self, later: Self) {
        for mut addon in later
            .addons
            .into_iter()
            .filter(|addon| addon.action != ActionKind::Hold)
        {
            match self
                .addons
                .binary_search_by(|known| known.key.cmp(&addon.key))
            {
                Ok(index) if addon.action == ActionKind::None => {
                    let known = &mut self.addons[index].objects;
                    addon.objects.retain(|object| {
                        object.is_write()
                            && !known
                                .iter()
                                .any(|it| it.id == object.id && it.change == object.change)
                    });
                    known.append(&mut addon.objects);
                }
                Ok(index) => {
                    // What an earlier plan has done stays in the report.
                    let mut earlier = std::mem::take(&mut self.addons[index].objects);
                    earlier.retain(|object| {
                        object.done && addon.objects.iter().all(|it| it.id != object.id)
                    });
                    addon.objects.append(&mut earlier);
                    self.addons[index] = addon;
                }
                Err(index) => self.addons.insert(index, addon),
            }
        }
    }

    /// Adds what came of the plan.
    pub fn conclude(&mut self, outcome: &Outcome) {
        let written: HashSet<&ObjectId> = outcome
            .applied
            .iter()
            .chain(&outcome.deleted)
            .chain(&outcome.released)
            .map(|(_, id)| id)
            .collect();
        let skipped: HashMap<_, _> = outcome
            .skipped
            .iter()
            .map(|(id, guard)| (id, guard))
            .collect();
        for addon in &mut self.addons {
            addon.done |=
                outcome.updated.contains(&addon.key) || outcome.removed.contains(&addon.key);
            for object in &mut addon.objects {
                if let Some(guard) = skipped.get(&object.id) {
                    (object.change, object.reason) = (ChangeKind::Keep, guard.to_string());
                }
                let is_put_off = addon.rollback_after.is_some()
                    && matches!(object.change, ChangeKind::Prune | ChangeKind::Release);
                object.done |= object.is_write()
                    && ((addon.done && !is_put_off) || written.contains(&object.id));
            }
        }
        self.errors = [outcome.errors.as_slice(), &outcome.failed_corrections].concat();
        for warning in &outcome.warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    /// Whether any object or node would be written, or has drifted.
    pub fn has_differences(&self) -> bool {
        self.addons.iter().any(|addon| {
            matches!(addon.action, ActionKind::Wait | ActionKind::Remove)
                || !addon.nodes.is_empty()
                || addon.helm.iter().any(|it| it.retires)
                || addon.objects.iter().any(ObjectChange::is_difference)
        })
    }
}
