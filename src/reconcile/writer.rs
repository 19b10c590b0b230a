//! The one way in which a pass changes a lifecycle or a record. It holds the Lease.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use crate::addon::installed::{Installed, Obsolete};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::record::{ATTEMPT_PREFIX, AddonKey, AnnotationPatch, Record, Seen};
use crate::addon::state::State;
use crate::addon::state::storage::Head;
use crate::cluster::Cluster;
use crate::cluster::state::StateError;
use crate::plan::error::{Error, Problem, Step};

pub struct Writer(Cluster);

impl Deref for Writer {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

/// An addon's state as it should be by now, beside what the cluster holds.
pub struct StateDraft {
    pub state: Rc<State>,
    pub stored: Option<Rc<State>>,
    head: Head,
    seen: Seen,
    record: Option<Record>,
    paused: bool,
    obsolete: Obsolete,
}

/// What becomes of the record when a state is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recording {
    Leave,
    /// It is written if it names another revision than the lifecycle says.
    Follow,
    /// It is written with the channel too.
    Write,
}

impl StateDraft {
    pub fn new(installed: &Installed, state: Rc<State>) -> Self {
        Self {
            state,
            stored: installed.state().cloned(),
            head: installed.head.clone(),
            seen: installed.seen.clone(),
            record: installed.record.clone(),
            paused: installed.paused,
            obsolete: installed.obsolete.clone(),
        }
    }

    /// Of an addon that the pass does not apply. What others have done to it stays unseen.
    pub fn of_other(installed: &Installed, state: Rc<State>) -> (Self, Recording) {
        let mut draft = Self::new(installed, state);
        if installed.needs_tidying() {
            return (draft, Recording::Follow);
        }
        draft.seen = draft.state.seen.clone();
        draft.obsolete = Obsolete::default();
        (draft, Recording::Leave)
    }

    pub fn state_mut(&mut self) -> &mut State {
        Rc::make_mut(&mut self.state)
    }

    /// Takes in the annotation that says that a change has begun without its state.
    pub fn note_mark(&mut self, mark: AnnotationPatch) {
        self.seen.attempt = mark.value;
        self.obsolete.annotations.push(ATTEMPT_PREFIX);
    }

    fn key(&self) -> &AddonKey {
        &self.state.addon
    }

    fn is_removed(&self) -> bool {
        self.state.lifecycle == Lifecycle::Absent
    }

    fn wanted_record(&self) -> Option<Record> {
        let revision = self.state.lifecycle.recorded()?;
        Some(Record::new(&self.state.channel, revision))
    }

    fn obsolete_annotations(&self) -> impl Iterator<Item = AnnotationPatch> {
        let prefixes = self.obsolete.annotations.iter();
        prefixes.map(|prefix| AnnotationPatch::removing(prefix, self.key()))
    }

    fn record_patches(&self, recording: Recording) -> Vec<AnnotationPatch> {
        let (wanted, named) = (self.wanted_record(), self.state.lifecycle.recorded());
        let follows = self
            .record
            .as_ref()
            .zip(named)
            .is_some_and(|(it, named)| it.satisfies(named));
        let patch = AnnotationPatch::record(self.key(), wanted.as_ref());
        match recording {
            Recording::Leave => Vec::new(),
            // No state will be left to say that the rest is obsolete.
            _ if self.is_removed() => self.obsolete_annotations().chain([patch]).collect(),
            Recording::Follow if follows => Vec::new(),
            _ if self.record == wanted => Vec::new(),
            _ => vec![patch],
        }
    }
}

impl Writer {
    pub async fn acquire(cluster: &Cluster) -> Result<Self, Error> {
        cluster
            .acquire_lease()
            .await
            .map(Self)
            .map_err(Step::TakeLease.failed())
    }

    /// Stores the state in one conditional write, unless the cluster has it already.
    pub async fn store(&self, draft: &mut StateDraft, heeds_pause: bool) -> Result<(), Problem> {
        if draft.state.seen != draft.seen {
            draft.state_mut().seen = draft.seen.clone();
        }
        if draft.stored.as_ref() != Some(&draft.state) {
            let written =
                self.write_state(&draft.state, &mut draft.head, draft.paused, heeds_pause);
            written.await.map_err(|error| match error {
                StateError::Api(error) => Problem::Request(Step::WriteState, error),
                StateError::Overtaken => Problem::Overtaken,
            })?;
            draft.stored = Some(draft.state.clone());
        }
        Ok(())
    }

    /// Has each record follow its lifecycle, with one request for each Namespace, and then stores
    /// each state. A lifecycle expects the record that its next step writes, so a pass can stop in
    /// between. `meanwhile` is done before any state is stored.
    ///
    /// A record that cannot be written stays owed. Its result is false if admission refused it.
    pub async fn settle(
        &self,
        mut drafts: Vec<(&mut StateDraft, Recording)>,
        meanwhile: impl Future<Output = ()>,
    ) -> Vec<Result<bool, Problem>> {
        let patches: Vec<_> = drafts
            .iter()
            .map(|(it, how)| it.record_patches(*how))
            .collect();
        let (errors, ()) =
            futures::join!(self.annotate_namespaces(patches.concat(), false), meanwhile);
        let store = async |((draft, _), patches): (
            &mut (&mut StateDraft, Recording),
            &Vec<AnnotationPatch>,
        )| {
            let namespace = draft.key().namespace.clone();
            let error = errors
                .get(&namespace)
                .filter(|it| !(patches.is_empty() || (draft.is_removed() && it.is_absence())));
            let recorded = match error {
                None => Ok(true),
                Some(error) if error.is_from_admission() => Ok(false),
                Some(error) => Err(Problem::Request(
                    Step::WriteRecord(namespace),
                    error.clone(),
                )),
            };
            if error.is_none() && !patches.is_empty() {
                draft.seen = Seen::new(draft.wanted_record(), draft.seen.attempt.take());
            }
            match recorded {
                Ok(true) if draft.is_removed() && !patches.is_empty() => {
                    let deleted = self.delete_state(draft.key(), &draft.head).await;
                    deleted.map_err(|error| Problem::Request(Step::DeleteState, error))?;
                    draft.obsolete.annotations.clear();
                    draft.stored = Some(draft.state.clone());
                    draft.head.has_lifecycle = true;
                }
                Err(_) if draft.is_removed() => {}
                _ => self.store(draft, false).await?,
            }
            recorded
        };
        let results = self.each(drafts.iter_mut().zip(&patches), store).await;
        let moved = drafts.iter().map(|(draft, _)| &**draft);
        self.remove_obsolete(
            moved
                .filter(|it| it.head.has_lifecycle && it.stored.as_ref() == Some(&it.state))
                .collect(),
        )
        .await;
        results
    }

    /// What is left of this is ignored, and the next pass tries again.
    async fn remove_obsolete(&self, drafts: Vec<&StateDraft>) {
        let annotations = drafts.iter().flat_map(|draft| draft.obsolete_annotations());
        let mut errors = Vec::from_iter(
            self.annotate_namespaces(annotations, false)
                .await
                .into_values(),
        );
        let mut keys: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (map, key) in drafts.iter().flat_map(|draft| &draft.obsolete.keys) {
            keys.entry(map).or_default().push(key.clone());
        }
        for (map, keys) in keys {
            errors.extend(self.remove_shared_keys(map, keys).await.err());
        }
        for error in errors {
            tracing::debug!("cannot remove what a state has replaced: {error}");
        }
    }
}
