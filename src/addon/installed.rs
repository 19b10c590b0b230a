//! What the cluster's records and state say is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::due::{self, DueRevision};
use super::record::{AnnotationPatch, Revision};
use super::rollback::{PAUSED_FOR_ROLLBACK, ROLLBACK_PREFIX, ROLLOUT_PREFIX, Rollback, Rollout};
use crate::addon::error::Error;
use crate::addon::pending::{self, PendingAnnotation};
use crate::addon::record::{
    ATTEMPT_PREFIX, AddonKey, Attempt, PAUSED_PREFIX, RECORD_PREFIX, Record,
};
use crate::addon::state::storage::{self, ConfigMap, Corruption, Stored};
use crate::addon::state::{InventoryEntry, State};
use crate::k8s::metadata::Metadata;

#[derive(Clone, Debug, Default)]
pub struct Installed {
    /// While a rollback is in force, this names the revision that runs, and `rejected_record` is the real one.
    pub record: Option<Record>,
    pub rejected_record: Option<Record>,
    pub record_is_corrupt: bool,
    /// The annotation. The state has an attempt of its own.
    pub attempt: Option<Attempt>,
    /// By an operator.
    pub paused: bool,
    pub paused_for_rollback: bool,
    pub rollback: Option<Rollback>,
    pub rollout: Option<Rollout>,
    /// Whether those two annotations exist, even if they have been overtaken.
    pub has_rollback_annotation: bool,
    pub has_rollout_annotation: bool,
    /// The attempt's annotation is left from a change that kOps has since finished or replaced.
    pub has_overtaken_attempt: bool,
    pub due: Option<DueRevision>,
    pub stored: Stored,
    /// The names of the state's parts, with any that an interrupted write left behind.
    pub parts: Vec<String>,
}

impl Installed {
    pub fn state(&self) -> Option<&Rc<State>> {
        match &self.stored {
            Stored::Readable(state) => Some(state),
            Stored::Missing | Stored::Corrupt(_) | Stored::Newer(_) => None,
        }
    }

    pub fn inventory(&self) -> &[InventoryEntry] {
        self.state().map_or(&[], |state| &state.inventory)
    }

    /// The channel that last applied it or found it current. The record names only the former.
    pub fn channel(&self) -> &str {
        let adopted = self.trusted_state().filter(|state| state.attempt.is_none());
        (adopted.map(|state| &state.channel))
            .or(self.record.as_ref().map(|record| &record.channel))
            .or(self.state().map(|state| &state.channel))
            .map_or("", String::as_str)
    }

    /// The last revision that was applied whole, if the state knows it.
    pub fn running(&self) -> Option<&Revision> {
        let completed = self.state()?.completed.as_ref()?;
        self.record
            .as_ref()?
            .satisfies(completed)
            .then_some(completed)
    }

    /// That revision's version, if its entry gave one.
    pub fn running_version(&self) -> &str {
        match self.state().filter(|_| self.running().is_some()) {
            Some(state) if state.attempt.is_some() => &state.completed_version,
            Some(state) => &state.settings.version,
            None => "",
        }
    }

    /// The edits that remove a rollback's annotations. An operator's pause stays.
    pub fn end_rollback(&self, addon: &AddonKey) -> Vec<AnnotationPatch> {
        let rollback = self
            .has_rollback_annotation
            .then(|| AnnotationPatch::rollback(addon, None));
        let pause = self
            .paused_for_rollback
            .then(|| AnnotationPatch::paused(addon, false));
        rollback.into_iter().chain(pause).collect()
    }

    /// Another runner may have applied a new revision with no regard for a rollback or a rollout.
    fn drop_what_is_overtaken(&mut self) {
        let record = self.record.clone().unwrap_or_default();
        self.rollback
            .take_if(|rollback| self.record.is_none() || !record.names(&rollback.rejected));
        if let Some(rollback) = &self.rollback {
            let completed = self.state().and_then(|state| state.completed.as_ref());
            let running = Record::new(&record.channel, completed.unwrap_or(&rollback.rejected));
            self.rejected_record = self.record.replace(running);
        }
        let is_overtaken = |state: &State, attempt: &Attempt| {
            !attempt.removing
                && self.attempt.as_ref().is_none_or(|it| it == attempt)
                && state.completed.as_ref().is_none_or(|it| !record.names(it))
        };
        if self.record.is_some()
            && self.rollback.is_none()
            && self.state().is_some_and(|state| {
                state
                    .attempt
                    .as_ref()
                    .is_some_and(|it| is_overtaken(state, it))
            })
            && let Stored::Readable(state) = &mut self.stored
        {
            let state = Rc::make_mut(state);
            (state.attempt, state.failure, state.hooks) = (None, String::new(), None);
            self.has_overtaken_attempt = self.attempt.take().is_some();
        }
        let is_current = |rollout: &Rollout| {
            self.unfinished().is_some() || self.running() == Some(&rollout.revision)
        };
        self.rollout = self.rollout.clone().filter(is_current);
    }

    pub fn unfinished(&self) -> Option<&Attempt> {
        self.attempt
            .as_ref()
            .or_else(|| self.state()?.attempt.as_ref())
    }

    /// What is wrong with the record or the state.
    pub fn corruption(&self) -> Option<Corruption> {
        match &self.stored {
            Stored::Corrupt(why) => Some(why.clone()),
            _ => self.record_is_corrupt.then_some(Corruption::Record),
        }
    }

    /// The state, if nothing has been applied that it does not know of: by kOps, or by a pass that could not
    /// write it.
    pub fn trusted_state(&self) -> Option<&Rc<State>> {
        let state = self.state()?;
        let same_revision = match (&self.record, &state.completed) {
            (Some(record), Some(completed)) => record.satisfies(completed),
            (None, None) => !self.record_is_corrupt,
            _ => false,
        };
        (same_revision && (self.attempt.is_none() || self.attempt == state.attempt))
            .then_some(state)
    }

    /// An error for state that only a later release may touch.
    pub fn check_format(&self) -> Result<(), NewerFormat> {
        match self.stored {
            Stored::Newer(format) => Err(NewerFormat(format)),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "its state is in format {0}, from a later release of channels, and is left alone; run that release"
)]
pub struct NewerFormat(u64);

#[derive(Clone, Debug, Default)]
pub struct Installation {
    pub addons: BTreeMap<AddonKey, Installed>,
    pub namespaces: BTreeSet<String>,
    /// The UID of the Namespace `kube-system`.
    pub cluster: String,
    /// With those that have been overtaken, and those of addons that are not installed.
    pub due: BTreeMap<AddonKey, DueRevision>,
    /// Each with whether it still counts.
    pub pending: Vec<(PendingAnnotation, bool)>,
}

impl Installation {
    pub fn new(mut namespaces: Vec<Metadata>, maps: &BTreeMap<String, ConfigMap>) -> Self {
        let mut installation = Self::default();
        for edit in maps
            .get(pending::CONFIG_MAP)
            .into_iter()
            .flat_map(PendingAnnotation::all_in)
        {
            let counts = namespaces
                .iter_mut()
                .any(|namespace| edit.apply_to(namespace));
            installation.pending.push((edit, counts));
        }
        namespaces
            .into_iter()
            .for_each(|it| installation.add_namespace(it));
        installation.add_states(maps);
        let notes = maps
            .get(due::CONFIG_MAP)
            .into_iter()
            .flat_map(|map| map.data.values());
        for due in notes.filter_map(|text| serde_json::from_str::<DueRevision>(text).ok()) {
            if let Some(installed) = installation
                .addons
                .get_mut(&due.addon)
                .filter(|it| DueRevision::recorded_hash(it) == due.recorded)
            {
                installed.due = Some(due.clone());
            }
            installation.due.insert(due.addon.clone(), due);
        }
        installation
    }

    /// Adds the addons whose first install is pending, as `status` lists them too.
    pub fn with_pending_installs(mut self) -> Self {
        for due in self.due.values().filter(|due| due.recorded.is_none()) {
            self.addons
                .entry(due.addon.clone())
                .or_insert_with(|| Installed {
                    due: Some(due.clone()),
                    ..Installed::default()
                });
        }
        self
    }

    /// A warning for each Namespace whose annotations are yet to be written.
    pub fn pending_warnings(&self) -> BTreeSet<String> {
        let pending = self.pending.iter().filter(|(_, counts)| *counts);
        pending
            .map(|(edit, _)| pending::warning(&edit.patch.namespace))
            .collect()
    }

    fn add_namespace(&mut self, namespace: Metadata) {
        for (annotation, value) in &namespace.annotations {
            let Some(slash) = annotation.find('/') else {
                continue;
            };
            let (prefix, name) = annotation.split_at(slash + 1);
            if ![
                RECORD_PREFIX,
                ATTEMPT_PREFIX,
                PAUSED_PREFIX,
                ROLLBACK_PREFIX,
                ROLLOUT_PREFIX,
            ]
            .contains(&prefix)
            {
                continue;
            }
            let addon = self
                .addons
                .entry(AddonKey::new(&namespace.name, name))
                .or_default();
            match prefix {
                RECORD_PREFIX => {
                    addon.record = Record::parse(value);
                    addon.record_is_corrupt = addon.record.is_none();
                }
                // One that cannot be read still says that something began.
                ATTEMPT_PREFIX => {
                    addon.attempt = Some(serde_json::from_str(value).unwrap_or_default())
                }
                ROLLBACK_PREFIX => {
                    (addon.rollback, addon.has_rollback_annotation) =
                        (serde_json::from_str(value).ok(), true)
                }
                ROLLOUT_PREFIX => {
                    (addon.rollout, addon.has_rollout_annotation) =
                        (serde_json::from_str(value).ok(), true)
                }
                _ if value == PAUSED_FOR_ROLLBACK => addon.paused_for_rollback = true,
                _ => addon.paused = value != "false",
            }
        }
        if namespace.name == storage::STATE_NAMESPACE {
            self.cluster = namespace.uid;
        }
        self.namespaces.insert(namespace.name);
    }

    fn add_states(&mut self, maps: &BTreeMap<String, ConfigMap>) {
        for (name, map) in maps {
            let Some(key) = storage::addon_of(map) else {
                continue;
            };
            let is_part = *name != storage::head_name(&key);
            let addon = self.addons.entry(key).or_default();
            if is_part {
                addon.parts.push(name.clone());
            }
        }
        for (key, addon) in &mut self.addons {
            addon.stored = storage::decode(key, maps);
            addon.drop_what_is_overtaken();
        }
    }

    /// The addons that a person means by `NAME` or `NAMESPACE/NAME`, each once.
    pub fn named(&self, names: &[String]) -> Result<Vec<AddonKey>, Error> {
        let keys: BTreeSet<&AddonKey> = names
            .iter()
            .map(|name| self.one_named(name))
            .collect::<Result<_, _>>()?;
        Ok(keys.into_iter().cloned().collect())
    }

    fn one_named(&self, typed: &str) -> Result<&AddonKey, Error> {
        let matching: Vec<&AddonKey> = self
            .addons
            .keys()
            .filter(|key| key.answers_to(typed))
            .collect();
        match matching[..] {
            [only] => Ok(only),
            [] => Err(Error::of_pass(format!(
                "no addon named {typed:?} is installed; `channels get addons` lists those that are"
            ))),
            _ => {
                let choices: Vec<String> = matching
                    .iter()
                    .map(|key| format!("{}/{}", key.namespace, key.name))
                    .collect();
                Err(Error::of_pass(format!(
                    "several addons are named {typed:?}; say which: {}",
                    choices.join(" or ")
                )))
            }
        }
    }
}
