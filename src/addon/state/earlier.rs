//! Reads a lifecycle that was stored in pieces: in `state.json`, in annotations on the addon's
//! Namespace, and in two ConfigMaps that all addons shared. Nothing is written in this form.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::addon::channel::RollingUpdate;
use crate::addon::hooks::{HookPhase, HookProgress};
use crate::addon::lifecycle::{Attempt, Failure, Hold, Lifecycle, Protection, Versioned};
use crate::addon::record::{
    ATTEMPT_PREFIX, AnnotationPatch, RECORD_PREFIX, Record, Revision, Seen,
};
use crate::k8s::metadata::Metadata;

pub const PAUSED_PREFIX: &str = "paused.channels.addons.k8s.io/";
const ROLLBACK_PREFIX: &str = "rollback.channels.addons.k8s.io/";
const ROLLOUT_PREFIX: &str = "rollout.channels.addons.k8s.io/";
/// Each of these is removed once the addon's lifecycle is in its own object.
pub const PREFIXES: [&str; 4] = [
    ATTEMPT_PREFIX,
    PAUSED_PREFIX,
    ROLLBACK_PREFIX,
    ROLLOUT_PREFIX,
];
/// It has edits to annotations that admission refused.
pub const DEFERRED_MAP: &str = "channels-pending-annotations";
/// It has the notes of due revisions, each under the name of the addon's ConfigMap.
pub const DUE_MAP: &str = "channels-due-revisions";

/// One addon's annotations, by their prefix.
#[derive(Clone, Default)]
pub struct Annotations(pub BTreeMap<&'static str, String>);

impl Annotations {
    /// The prefix, and the addon's name, of an annotation that is about an addon.
    pub fn split(annotation: &str) -> Option<(&'static str, &str)> {
        let mut prefixes = PREFIXES.into_iter().chain([RECORD_PREFIX]);
        prefixes.find_map(|prefix| Some((prefix, annotation.strip_prefix(prefix)?)))
    }

    pub fn seen(&self) -> Seen {
        Seen::new(self.record(), self.0.get(ATTEMPT_PREFIX).cloned())
    }

    pub fn record(&self) -> Option<Record> {
        Record::parse(self.0.get(RECORD_PREFIX)?)
    }

    /// A hold also set this annotation, to a value that was no pause.
    pub fn is_paused(&self) -> bool {
        let value = self.0.get(PAUSED_PREFIX);
        value.is_some_and(|value| value != "false" && value != "rolled-back")
    }

    fn json<T: DeserializeOwned>(&self, prefix: &str) -> Option<T> {
        serde_json::from_str(self.0.get(prefix)?).ok()
    }
}

/// An entry of the ConfigMap `DEFERRED_MAP`.
#[derive(Deserialize)]
pub struct DeferredEdit {
    #[serde(flatten)]
    pub patch: AnnotationPatch,
    /// The Namespace's UID and the annotation's value at the time.
    uid: String,
    was: Option<String>,
}

impl DeferredEdit {
    /// Whoever has changed the Namespace or the annotation since has the last word.
    pub fn counts_for(&self, namespace: &Metadata) -> bool {
        namespace.uid == self.uid
            && namespace.annotations.get(&self.patch.annotation) == self.was.as_ref()
    }
}

/// The fields of `state.json` that said where an addon stood.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    pub completed: Option<Revision>,
    pub attempt: Option<Begun>,
    completed_version: String,
    pub from_history: bool,
    failure: String,
    hooks: Option<HookProgress>,
    nodes_to_mark: Vec<String>,
    settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    version: String,
}

/// An attempt, as the state and the annotation both had it.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Begun {
    pub revision: Revision,
    token: String,
    removing: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rollback {
    rejected: Revision,
    known_by_record: bool,
    rejected_version: String,
    to: Revision,
    number: u64,
    version: String,
    cause: Option<String>,
    nodes: Option<RollingUpdate>,
}

#[derive(Deserialize)]
struct Rollout {
    revision: Revision,
    fallback: u64,
    deadline: Option<Timestamp>,
    seconds: u64,
    applied: bool,
    nodes: Option<RollingUpdate>,
}

fn versioned(revision: &Revision, version: &str) -> Versioned {
    Versioned {
        revision: revision.clone(),
        version: version.to_owned(),
        arrival: None,
    }
}

impl Rollout {
    fn protection(&self) -> Protection {
        Protection {
            fallback: self.fallback,
            seconds: self.seconds,
            deadline: self.deadline,
            ..Protection::default()
        }
    }
}

impl Fields {
    /// The lifecycle, and the Namespace as that lifecycle left it. `deferred` is `live` with the
    /// deferred edits made.
    pub fn lifecycle(&self, live: &Annotations, deferred: &Annotations) -> (Lifecycle, Seen) {
        let (record, annotated) = (deferred.record(), deferred.json::<Begun>(ATTEMPT_PREFIX));
        let rollback = deferred.json::<Rollback>(ROLLBACK_PREFIX).filter(|it| {
            record
                .as_ref()
                .is_some_and(|record| record.names(&it.rejected))
        });
        let was_held = rollback.is_some();
        let rollout = deferred.json(ROLLOUT_PREFIX);
        let lifecycle = self.phase(record.as_ref(), annotated.as_ref(), rollback, rollout);
        let is_awaited =
            |it: &Begun| self.attempt.is_none() && self.completed.as_ref() == Some(&it.revision);
        let is_known = annotated.as_ref().is_none_or(|it| {
            self.attempt.as_ref() == Some(it)
                || is_awaited(it)
                || lifecycle.hold().is_some()
                || it.removing
        });
        let follows = match (&record, lifecycle.recorded()) {
            (Some(record), Some(named)) => record.satisfies(named) || lifecycle.hold().is_some(),
            (record, named) => record.is_none() && named.is_none(),
        };
        let is_ours = follows
            || was_held
            || annotated.as_ref().is_some_and(is_awaited)
            || matches!(lifecycle, Lifecycle::Removing { .. });
        let seen = Seen::new(
            match is_ours {
                true => live.record(),
                false => lifecycle.recorded().map(|it| Record::new("", it)),
            },
            live.seen().attempt.filter(|_| is_known),
        );
        (lifecycle, seen)
    }

    fn phase(
        &self,
        record: Option<&Record>,
        annotated: Option<&Begun>,
        rollback: Option<Rollback>,
        rollout: Option<Rollout>,
    ) -> Lifecycle {
        let version = match self.attempt {
            Some(_) => &self.completed_version,
            None => &self.settings.version,
        };
        let running = self.completed.as_ref().map(|it| versioned(it, version));
        if annotated
            .or(self.attempt.as_ref())
            .is_some_and(|it| it.removing)
        {
            let running = running.or(record.map(Versioned::of_record));
            return Lifecycle::Removing { running };
        }
        if let Some(rollback) = rollback.or_else(|| self.unannotated(rollout.as_ref()))
            && let Some(held) = self.held(rollback)
        {
            return held;
        }
        let mut attempt = Attempt {
            from: running.clone(),
            nodes: rollout.as_ref().and_then(|it| it.nodes),
            protection: rollout.as_ref().map(Rollout::protection),
            ..Attempt::default()
        };
        match (&self.attempt, running, rollout) {
            (Some(begun), Some(running), Some(rollout))
                if rollout.applied
                    && rollout.revision == begun.revision
                    && running.revision == begun.revision =>
            {
                let nodes = rollout.nodes;
                return Lifecycle::Finishing { running, nodes };
            }
            (Some(begun), ..) => {
                attempt.to = versioned(&begun.revision, &self.settings.version);
                attempt.hooks = self.hooks.clone();
                attempt.failure = self.failure();
            }
            (None, None, _) => return Lifecycle::Absent,
            (None, Some(running), Some(rollout)) if rollout.revision == running.revision => {
                return Lifecycle::Verifying {
                    running,
                    protection: rollout.protection(),
                    nodes: rollout.nodes,
                };
            }
            // Only the node marks and the record are left to do.
            (None, Some(running), _) if !self.nodes_to_mark.is_empty() => {
                attempt.from = record.map(Versioned::of_record);
                attempt.to = running;
                attempt.hooks = Some(HookProgress {
                    phase: HookPhase::Done,
                    ..HookProgress::default()
                });
            }
            (None, Some(running), _) => match record {
                // The annotation of a hold has been deleted, so the record may name what does not run.
                Some(record) if self.from_history && !record.names(&running.revision) => {
                    attempt.from = Some(Versioned::of_record(record));
                    attempt.to = Versioned::of_record(record);
                }
                _ => {
                    let restored = self.from_history;
                    return Lifecycle::Current { running, restored };
                }
            },
        }
        Lifecycle::Applying(attempt)
    }

    /// A rollback whose state was written, and whose annotation was not.
    fn unannotated(&self, rollout: Option<&Rollout>) -> Option<Rollback> {
        let begun = self.attempt.as_ref().filter(|_| self.from_history)?;
        let rejected = rollout.map(|it| &it.revision).or(self.completed.as_ref());
        Some(Rollback {
            rejected: rejected.filter(|it| **it != begun.revision)?.clone(),
            rejected_version: self.completed_version.clone(),
            to: begun.revision.clone(),
            number: rollout.map_or(0, |it| it.fallback),
            version: self.settings.version.clone(),
            cause: rollout.map(|_| "its cause was not stored".to_owned()),
            ..Rollback::default()
        })
    }

    /// `None` if a new revision has begun to replace the one that is held.
    fn held(&self, rollback: Rollback) -> Option<Lifecycle> {
        let hold = Hold {
            rejected: versioned(&rollback.rejected, &rollback.rejected_version),
            known_by_record: rollback.known_by_record,
            to: versioned(&rollback.to, &rollback.version),
            number: rollback.number,
            cause: rollback.cause,
        };
        let has_ended =
            self.completed.as_ref() == Some(&rollback.to) && self.nodes_to_mark.is_empty();
        match &self.attempt {
            Some(begun) if !self.from_history && !hold.rejects(&begun.revision) => None,
            None if has_ended => Some(Lifecycle::Held(hold)),
            _ => Some(Lifecycle::RollingBack {
                hold,
                left: None,
                marks_nodes: rollback.nodes.is_some(),
                failure: self.failure(),
            }),
        }
    }

    fn failure(&self) -> Option<Failure> {
        (!self.failure.is_empty()).then(|| Failure {
            message: self.failure.clone(),
            is_final: false,
        })
    }
}
