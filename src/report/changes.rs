//! A plan as data: what `apply`, `diff` and `delete` print with `-o json`, and render otherwise.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use super::history::Held;
use super::object_changes::{ChangeKind, ObjectChange, objects};
use crate::addon::channel::RollingUpdate;
use crate::addon::due::DueReason;
use crate::addon::overrides::InForce;
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;
use crate::plan::decide::Action;
use crate::plan::error::Error;
use crate::plan::facts::SkipReason;
use crate::plan::outcome::{AddonOutcome, Event, Outcome};
use crate::plan::read_only::{CLOSED, NO_DRY_RUN};
use crate::plan::{AddonPlan, HelmTakeover, Note, Plan};

#[derive(Default, Serialize)]
pub struct Changes {
    /// Sorted by name.
    pub addons: Vec<AddonChanges>,
    pub orphans: Vec<AddonKey>,
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// What has kept the whole of it from being checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<&'static str>,
    /// A file has changed that cannot be read.
    #[serde(skip)]
    pub may_differ: bool,
}

const READ_ONLY: &str = "The server has not checked this diff, as a dry run needs the right to write. An apply may be refused, or fill in defaults.";

#[derive(Default, Serialize)]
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
    /// How long it then has to stay Ready.
    #[serde(rename = "minReadySeconds", skip_serializing_if = "Option::is_none")]
    pub min_ready: Option<f64>,
    /// What its rollback would not undo.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub irreversible: Vec<String>,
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
    /// Set if it waits for another cluster or a window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    pub objects: Vec<ObjectChange>,
    /// To be marked for rolling.
    pub nodes: Vec<String>,
    /// The same, where there is no cluster to name them.
    #[serde(rename = "needsRollingUpdate", skip_serializing_if = "Option::is_none")]
    pub marks: Option<RollingUpdate>,
    /// The manifest stays as it is.
    #[serde(rename = "onlyOverrides", skip_serializing_if = "std::ops::Not::not")]
    pub only_overrides: bool,
    /// How the settings of its entry change. Only a comparison of files has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    #[serde(rename = "notes", skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// Objects may have changed of which nothing can be read.
    #[serde(skip)]
    pub may_differ: bool,
    /// What it would do, had its dry runs passed.
    #[serde(skip)]
    pub refused: Vec<ObjectChange>,
    /// Whether this run installed, upgraded or removed it.
    pub done: bool,
}

#[derive(Serialize)]
pub struct Waiting {
    reason: DueReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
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
    #[default]
    None,
}

impl AddonChanges {
    pub(super) fn blank(key: &AddonKey) -> Self {
        Self {
            key: key.clone(),
            ..Self::default()
        }
    }

    /// Whether any object or node would be written, or has drifted, or a setting changes.
    pub(super) fn differs(&self) -> bool {
        (matches!(self.action, ActionKind::Wait | ActionKind::Remove) && self.waiting.is_none())
            || !self.nodes.is_empty()
            || self.marks.is_some()
            || !self.settings.is_empty()
            || self.may_differ
            || self.helm.iter().any(|it| it.retires)
            || self.objects.iter().any(ObjectChange::is_difference)
    }

    pub(super) fn rollback_notes(&self) -> impl Iterator<Item = String> {
        let protected = self.rollback_after.zip(self.min_ready).map(|(seconds, min_ready)| {
            format!(
                "it is rolled back unless it is Ready within {:?}, and stays so for {min_ready}s; its prune and node marks wait for that",
                std::time::Duration::from_secs(seconds)
            )
        });
        let limits = self
            .irreversible
            .iter()
            .map(|it| format!("a rollback would not undo {it}"));
        let held = self.held.as_ref().map(|held| match self.action {
            ActionKind::Rollback => format!("afterwards {}", held.message),
            _ => held.message.clone(),
        });
        held.into_iter().chain(protected).chain(limits)
    }

    fn new(addon: &AddonPlan) -> Self {
        let awaited = addon.waits_for.join(", ");
        // A rollback goes ahead, and is what there is to say.
        let gate = addon
            .gate
            .as_ref()
            .filter(|_| !matches!(addon.action, Action::RollBack | Action::Refuse));
        let (action, reason) = match &addon.action {
            _ if let Some((gate, _)) = gate => (ActionKind::Wait, gate.message.clone()),
            Action::Remove if addon.is_waiting() => (
                ActionKind::Wait,
                format!("it is removed once {awaited}, which may replace it, has been applied"),
            ),
            _ if addon.is_waiting() => (
                ActionKind::Wait,
                format!("it waits for {awaited} to be Ready"),
            ),
            Action::RollBack => (ActionKind::Rollback, String::new()),
            Action::Install => (ActionKind::Install, String::new()),
            Action::Upgrade | Action::Finish => (ActionKind::Upgrade, String::new()),
            Action::Adopt => (ActionKind::Adopt, String::new()),
            Action::Remove => (ActionKind::Remove, String::new()),
            Action::Maintain | Action::Store => (ActionKind::None, String::new()),
            Action::Refuse => (ActionKind::Fail, String::new()),
            Action::Skip(reason) => (ActionKind::Hold, reason.to_string()),
        };
        let target = gate.map_or(&addon.target, |(_, offered)| offered);
        let due = addon.due || gate.is_some();
        let losses = addon.notes.iter().filter_map(|(_, note)| match note {
            Note::DataLoss(text) => Some(text.clone()),
            _ => None,
        });
        let protection = addon.lifecycle().protection().filter(|_| addon.defers());
        Self {
            key: addon.key.clone(),
            action,
            due,
            current: addon.installed.running_hash().unwrap_or_default(),
            update: match due {
                true => target.revision.manifest_hash.clone(),
                false => String::new(),
            },
            version: target.version.clone(),
            current_version: addon.running_version().to_owned(),
            versions: match gate {
                Some(_) => target.change_from(addon.running_version()),
                None => addon.versions(),
            },
            held: addon
                .lifecycle()
                .hold()
                .filter(|_| gate.is_none())
                .map(|it| Held::new(it, it.describe(&addon.key))),
            rollback_after: protection.map(|it| it.seconds),
            min_ready: protection.map(|it| it.min_ready().as_secs_f64()),
            irreversible: addon.irreversible.clone(),
            overrides: addon.state.settings.changes(),
            helm: addon.helm.clone(),
            data_losses: losses.collect(),
            finishes: addon.action == Action::Finish,
            pki: addon.prerequisites.iter().any(|(id, _)| !id.is_namespace()),
            reason,
            waiting: gate.map(|(gate, _)| Waiting {
                reason: gate.reason,
                until: gate.until,
            }),
            objects: objects(addon),
            nodes: addon.nodes.iter().map(|node| node.name.clone()).collect(),
            only_overrides: due && addon.differs_only_in_overrides(target),
            refused: addon.refused.as_deref().map(objects).unwrap_or_default(),
            ..Self::default()
        }
    }

    fn conclude(&mut self, outcome: &AddonOutcome) {
        self.done |= outcome.is_done();
        let mut written: HashSet<&ObjectId> = HashSet::new();
        for event in &outcome.events {
            match event {
                Event::Applied(id)
                | Event::Corrected(id)
                | Event::Deleted(id)
                | Event::PodDeleted(id)
                | Event::Disowned(id) => {
                    written.insert(id);
                }
                Event::Kept(id, guard) => {
                    let mut objects = self.objects.iter_mut();
                    if let Some(object) =
                        objects.find(|it| it.id == *id && it.change != ChangeKind::Hook)
                    {
                        object.change = ChangeKind::Keep;
                        object.reason = guard.to_string();
                    }
                }
                _ => {}
            }
        }
        for object in self.objects.iter_mut().filter(|it| it.is_write()) {
            let is_put_off = self.rollback_after.is_some()
                && matches!(object.change, ChangeKind::Prune | ChangeKind::Disown);
            object.done |= (self.done && !is_put_off) || written.contains(&object.id);
        }
    }
}

impl Changes {
    pub fn new(plan: &Plan) -> Self {
        let mut addons: Vec<AddonChanges> = plan
            .addons
            .iter()
            .filter(|addon| match addon.action {
                Action::Skip(SkipReason::NotSelected) => false,
                Action::Skip(_) => addon.is_offered,
                _ => true,
            })
            .map(AddonChanges::new)
            .collect();
        addons.sort_by(|a, b| a.key.cmp(&b.key));
        let orphans = plan
            .addons
            .iter()
            .filter(|it| it.is_orphan && it.action != Action::Remove);
        let mut applies = plan.addons.iter().flat_map(|it| &it.applies);
        let is_read_only =
            applies.any(|it| matches!(it.unchecked.as_deref(), Some(NO_DRY_RUN | CLOSED)));
        Self {
            unchecked: is_read_only.then_some(READ_ONLY),
            may_differ: false,
            addons,
            orphans: orphans.map(|it| it.key.clone()).collect(),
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
        for addon in &mut self.addons {
            if let Some(outcome) = outcome.addons.get(&addon.key) {
                addon.conclude(outcome);
            }
        }
        self.errors = outcome.errors();
        self.errors.extend(outcome.failed_corrections().cloned());
        for warning in &outcome.warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    pub fn has_differences(&self) -> bool {
        self.may_differ || self.addons.iter().any(AddonChanges::differs)
    }
}
