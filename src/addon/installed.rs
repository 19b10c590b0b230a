//! What the cluster's records and state say is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::accepted::AcceptedFiles;
use super::channel::did_you_mean;
use super::due::{DueReason, DueRevision};
use super::lifecycle::{Attempt, Lifecycle, Versioned};
use super::outbox::{OUTBOX, StoredOutbox};
use super::record::{AddonKey, RECORD_PREFIX, Record, Seen};
use super::state::earlier::{self, Annotations, Begun, DeferredEdit};
use super::state::storage::{self, ConfigMap, Corruption, Head, Stored};
use super::state::{InventoryEntry, State};
use super::track::{Earlier, Published, Sighting};
use crate::k8s::metadata::Metadata;

#[derive(Clone, Debug, Default)]
pub struct Installed {
    /// The stored one, unless the record shows that kOps has been at work since.
    pub lifecycle: Lifecycle,
    /// Whether something may have been applied that the state does not know of.
    pub is_stale: bool,
    pub paused: bool,
    pub due: Option<DueRevision>,
    /// It may be of an earlier revision.
    pub last_sighting: Option<Sighting>,
    pub record: Option<Record>,
    pub record_is_corrupt: bool,
    /// What the Namespace has now.
    pub seen: Seen,
    pub stored: Stored,
    pub head: Head,
    pub obsolete: Obsolete,
}

/// What is stored about an addon outside its own object, and goes once that has been written.
#[derive(Clone, Debug, Default)]
pub struct Obsolete {
    /// The prefixes of annotations on its Namespace.
    pub annotations: Vec<&'static str>,
    /// Keys of shared ConfigMaps, each with the name of its ConfigMap.
    pub keys: Vec<(&'static str, String)>,
    /// Whether a pause is among it.
    pub is_paused: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "its state is in format {0}, from a later version of channels, and is left alone; run that version"
)]
pub struct NewerFormat(u64);

/// An addon's annotations as they are, and with the edits that admission put off.
#[derive(Default)]
struct OnNamespace {
    live: Annotations,
    deferred: Annotations,
    keys: Vec<(&'static str, String)>,
}

impl Installed {
    fn new(key: &AddonKey, on: OnNamespace, maps: &BTreeMap<String, ConfigMap>) -> Self {
        let (stored, head) =
            storage::decode(key, maps, |old| old.lifecycle(&on.live, &on.deferred));
        let record = on.live.record();
        let mut installed = Self {
            paused: head.paused.unwrap_or(on.deferred.is_paused()),
            record_is_corrupt: record.is_none() && on.live.0.contains_key(RECORD_PREFIX),
            record,
            seen: on.live.seen(),
            obsolete: Obsolete {
                annotations: (earlier::PREFIXES.into_iter())
                    .filter(|prefix| on.live.0.contains_key(prefix))
                    .collect(),
                keys: on.keys,
                is_paused: on.deferred.is_paused(),
            },
            stored,
            head,
            ..Self::default()
        };
        installed.follow_namespace();
        let name = storage::head_name(key);
        let shared = maps.get(earlier::DUE_MAP).and_then(|it| it.data.get(&name));
        let own = maps.get(&name).and_then(|it| it.data.get(storage::DUE_KEY));
        installed.due = (own.or(shared))
            .and_then(|text| serde_json::from_str::<DueRevision>(text).ok())
            .filter(|due| due.recorded == installed.running_hash());
        installed.last_sighting = (maps.get(&name))
            .and_then(|it| serde_json::from_str(it.data.get(storage::READY_KEY)?).ok());
        if shared.is_some() {
            installed.obsolete.keys.push((earlier::DUE_MAP, name));
        }
        installed
    }

    /// The cluster is the truth, so a record or a mark that the state does not know of overrules it.
    fn follow_namespace(&mut self) {
        let state = self.state().cloned().unwrap_or_default();
        self.lifecycle = state.lifecycle.clone();
        match &self.record {
            _ if self.seen.record == state.seen.record && !self.record_is_corrupt => {}
            Some(record) if self.lifecycle.expects(record) => {}
            Some(record) => {
                let running = Versioned::of_record(record);
                self.lifecycle = Lifecycle::Recorded { running };
            }
            None => self.is_stale = self.exists(),
        }
        if let Lifecycle::Recorded { .. } = self.lifecycle {
            self.is_stale = true;
            // An attempt that kOps has overtaken is over.
            if state.seen.record != self.seen.record && state.lifecycle != Lifecycle::Absent {
                return;
            }
        }
        let attempt = self.seen.attempt.as_ref();
        if let Some(text) = attempt.filter(|_| self.seen.attempt != state.seen.attempt) {
            // One that cannot be read still says that something began.
            let Begun { revision, .. } = serde_json::from_str(text).unwrap_or_default();
            self.is_stale = true;
            if !self.lifecycle.is_unfinished() {
                self.lifecycle = Lifecycle::Applying(Attempt {
                    from: self.lifecycle.running().cloned(),
                    to: Versioned {
                        revision,
                        ..Versioned::default()
                    },
                    protection: self.lifecycle.protection().cloned(),
                    ..Attempt::default()
                });
            }
        }
    }

    pub fn state(&self) -> Option<&Rc<State>> {
        match &self.stored {
            Stored::Readable(state) => Some(state),
            Stored::Missing | Stored::Corrupt(_) | Stored::Newer(_) => None,
        }
    }

    /// The state, if its digests can be believed.
    pub fn trusted_state(&self) -> Option<&Rc<State>> {
        self.state().filter(|_| !self.is_stale)
    }

    pub fn inventory(&self) -> &[InventoryEntry] {
        self.state().map_or(&[], |state| &state.inventory)
    }

    /// False if it has only a note or a pause, or has been removed.
    pub fn exists(&self) -> bool {
        self.lifecycle != Lifecycle::Absent
            || self.record_is_corrupt
            || matches!(self.stored, Stored::Corrupt(_) | Stored::Newer(_))
    }

    /// The channel that last applied it or found it current. The record names only the former.
    pub fn channel(&self) -> &str {
        let adopted = self
            .trusted_state()
            .filter(|_| !self.lifecycle.is_unfinished());
        (adopted.map(|state| &state.channel))
            .or(self.record.as_ref().map(|record| &record.channel))
            .or(self.state().map(|state| &state.channel))
            .or(self.due.as_ref().map(|due| &due.channel))
            .map_or("", String::as_str)
    }

    /// The hash of the last revision that was applied whole, unless its record has been deleted.
    pub fn running_hash(&self) -> Option<String> {
        let running = self.lifecycle.running()?;
        (self.record.is_some() || !self.is_stale).then(|| running.revision.manifest_hash.clone())
    }

    /// Since when the revision that runs has been Ready, as far as is stored. `None` while a change
    /// is unfinished or may yet be rolled back.
    pub fn sighting(&self) -> Option<Sighting> {
        let track = &self.trusted_state()?.track;
        let is_open = self.lifecycle.is_unfinished() || self.lifecycle.deadline().is_some();
        let revision = &self.lifecycle.running().filter(|_| !is_open)?.revision;
        let last = self.last_sighting.as_ref();
        let last = last.filter(|it| it.revision == *revision && it.began == track.began);
        Some(Sighting {
            revision: revision.clone(),
            began: track.began,
            ready_since: last.map_or(track.ready_since, |it| it.ready_since),
        })
    }

    /// The revisions before the present one, and then any that is rejected or has been refused.
    pub fn earlier(&self) -> Vec<Earlier> {
        let track = self.state().map(|it| it.track.clone());
        let mut earlier = track.unwrap_or_default().earlier;
        let rejected = self.lifecycle.hold().map(|it| Published::of(&it.rejected));
        let refused = self.due.iter().filter(|it| it.reason == DueReason::Failed);
        let refused = refused.map(|it| Published::new(&it.revision, &it.version));
        for published in rejected.into_iter().chain(refused) {
            let known = earlier.iter().rfind(|it| it.published == published);
            if known.is_none_or(|it| it.ready_seconds.is_some()) {
                earlier.push(Earlier {
                    published,
                    ready_seconds: None,
                });
            }
        }
        earlier
    }

    /// Whether the record has yet to follow a change that has ended.
    pub fn owes_record(&self) -> bool {
        let follows = match (&self.record, self.lifecycle.recorded()) {
            (Some(record), Some(named)) => record.satisfies(named),
            (record, named) => record.is_none() && named.is_none(),
        };
        !follows && self.trusted_state().is_some() && !self.lifecycle.is_unfinished()
    }

    /// Whether a pass was cut short, or refused, in the writes that follow a change.
    pub fn needs_tidying(&self) -> bool {
        let Some(state) = self.trusted_state() else {
            return false;
        };
        let Obsolete {
            annotations, keys, ..
        } = &self.obsolete;
        let has_obsolete =
            !annotations.is_empty() || keys.iter().any(|it| it.0 != earlier::DUE_MAP);
        let is_behind = state.seen.record != self.seen.record || (has_obsolete && !self.paused);
        self.owes_record()
            || (self.head.has_lifecycle && is_behind && !self.lifecycle.is_unfinished())
    }

    pub fn has_shared_note(&self) -> bool {
        self.obsolete
            .keys
            .iter()
            .any(|(map, _)| *map == earlier::DUE_MAP)
    }

    /// What is wrong with the record or the state.
    pub fn corruption(&self) -> Option<Corruption> {
        match &self.stored {
            Stored::Corrupt(why) => Some(why.clone()),
            _ => self.record_is_corrupt.then_some(Corruption::Record),
        }
    }

    /// An error for state that only a later version may touch.
    pub fn check_format(&self) -> Result<(), NewerFormat> {
        match self.stored {
            Stored::Newer(format) => Err(NewerFormat(format)),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Installation {
    /// With those that do not exist, and have a note or a pause.
    pub addons: BTreeMap<AddonKey, Installed>,
    pub namespaces: BTreeSet<String>,
    /// The UID of the Namespace `kube-system`.
    pub cluster: String,
    pub accepted: AcceptedFiles,
    pub outbox: Option<StoredOutbox>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NameError {
    #[error("no addon named {0:?} is installed; `channels get addons` lists those that are{1}")]
    Unknown(String, String),
    #[error("several addons are named {0:?}; say which: {choices}", choices = .1.join(" or "))]
    Ambiguous(String, Vec<String>),
}

impl NameError {
    pub fn unknown<'a>(typed: &str, known: impl Iterator<Item = &'a AddonKey>) -> Self {
        let name = typed.rsplit('/').next().unwrap_or(typed);
        Self::Unknown(
            typed.to_owned(),
            did_you_mean(name, known.map(|it| it.name.as_str())),
        )
    }
}

impl Installation {
    pub fn new(namespaces: Vec<Metadata>, maps: &BTreeMap<String, ConfigMap>) -> Self {
        let mut installation = Self {
            accepted: AcceptedFiles::new(maps),
            outbox: maps.get(OUTBOX).map(StoredOutbox::of),
            ..Self::default()
        };
        let mut addons: BTreeMap<AddonKey, OnNamespace> = BTreeMap::new();
        for namespace in &namespaces {
            for (annotation, value) in &namespace.annotations {
                if let Some((prefix, name)) = Annotations::split(annotation) {
                    let on = addons
                        .entry(AddonKey::new(&namespace.name, name))
                        .or_default();
                    on.live.0.insert(prefix, value.clone());
                    on.deferred.0.insert(prefix, value.clone());
                }
            }
            if namespace.name == storage::STATE_NAMESPACE {
                installation.cluster.clone_from(&namespace.uid);
            }
            installation.namespaces.insert(namespace.name.clone());
        }
        let entries = |name: &str| maps.get(name).into_iter().flat_map(|map| &map.data);
        for (key, text) in entries(earlier::DEFERRED_MAP) {
            if let Ok(edit) = serde_json::from_str::<DeferredEdit>(text)
                && let Some((prefix, name)) = Annotations::split(&edit.patch.annotation)
            {
                let on = addons
                    .entry(AddonKey::new(&edit.patch.namespace, name))
                    .or_default();
                on.keys.push((earlier::DEFERRED_MAP, key.clone()));
                if namespaces.iter().any(|it| edit.counts_for(it)) {
                    on.deferred.0.remove(prefix);
                    on.deferred
                        .0
                        .extend(edit.patch.value.clone().map(|it| (prefix, it)));
                }
            }
        }
        let noted = entries(earlier::DUE_MAP)
            .filter_map(|(_, text)| Some(serde_json::from_str::<DueRevision>(text).ok()?.addon));
        for key in maps.values().filter_map(storage::addon_of).chain(noted) {
            addons.entry(key).or_default();
        }
        for (key, on) in addons {
            let installed = Installed::new(&key, on, maps);
            installation.addons.insert(key, installed);
        }
        installation
    }

    /// The addons that exist, and those whose first install is due, as `status` lists them.
    pub fn listed(&self) -> impl Iterator<Item = (&AddonKey, &Installed)> {
        let addons = self.addons.iter();
        addons.filter(|(_, it)| it.exists() || it.due.is_some() || it.paused)
    }

    /// A warning for each Namespace whose records are yet to be written.
    pub fn deferred_warnings(&self) -> BTreeSet<String> {
        let owing = self.addons.iter().filter(|(_, it)| it.owes_record());
        owing
            .map(|(key, _)| deferred_warning(&key.namespace))
            .collect()
    }

    /// The addons that a person means by `NAME` or `NAMESPACE/NAME`, each once.
    pub fn named(&self, names: &[String]) -> Result<Vec<AddonKey>, NameError> {
        let keys: BTreeSet<&AddonKey> = names
            .iter()
            .map(|name| self.one_named(name))
            .collect::<Result<_, _>>()?;
        Ok(keys.into_iter().cloned().collect())
    }

    fn one_named(&self, typed: &str) -> Result<&AddonKey, NameError> {
        let keys = self.listed().map(|(key, _)| key);
        let matching: Vec<&AddonKey> = keys.filter(|key| key.answers_to(typed)).collect();
        let qualified = |key: &&AddonKey| format!("{}/{}", key.namespace, key.name);
        match matching[..] {
            [only] => Ok(only),
            [] => Err(NameError::unknown(typed, self.listed().map(|(key, _)| key))),
            _ => Err(NameError::Ambiguous(
                typed.to_owned(),
                matching.iter().map(qualified).collect(),
            )),
        }
    }
}

pub fn deferred_warning(namespace: &str) -> String {
    format!(
        "a record on Namespace {namespace} is out of date, and the next apply that the Namespace admits writes it; kOps cannot see it yet"
    )
}
