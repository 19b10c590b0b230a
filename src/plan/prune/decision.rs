//! What becomes of an object that is up for deletion, and why.

use std::fmt;

use crate::addon::record::AddonKey;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::object::ObjectId;

pub const KEEP_ANNOTATION: &str = "channels.addons.k8s.io/keep";

/// Our objects that are deleted or about to be, by UID.
pub type PendingDeletes = std::collections::HashMap<String, ObjectId>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PruneDecision {
    Delete {
        uid: String,
    },
    /// Remove the fields that we added to an object that we found.
    Disown {
        uid: String,
    },
    Keep(Guard),
    Gone,
}

impl PruneDecision {
    /// Of the object that is to be deleted or disowned.
    pub fn uid(&self) -> Option<&String> {
        match self {
            Self::Delete { uid } | Self::Disown { uid } => Some(uid),
            Self::Keep(_) | Self::Gone => None,
        }
    }
}

/// Why an object stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    Declared(AddonKey),
    NotOurs,
    State,
    /// Ours or another tool's.
    KeepMark(String),
    /// It was there before, so it cannot be recreated.
    Found,
    /// It was there before, and the server gave this reason for refusing it without our fields.
    NeedsOurFields(String),
    /// Something that the garbage collector would delete with it.
    Owns(String),
    ControllerOwned(String),
    SystemNamespace,
    HoldsData,
    /// A Namespace or CRD, and something in it that is not ours.
    HoldsOthers(String),
    /// It is a hook whose object, or a field of it, is ignored.
    Ignored,
    /// It was edited after a selector had found it.
    Unselected,
    /// The entry does not ask for pruning by inventory.
    NotAskedFor,
    /// Another guard kept it when its addon was last applied.
    UntilNextRevision,
    /// The revision that dropped it may yet be rolled back.
    UntilReady,
    /// Takes the pod that still uses it, in a sentence.
    InUse(String),
    /// It is a pod that a rollback has no need to delete.
    NotStuck,
    /// It has left a chart's `crds/` folder.
    CrdsFolder,
    /// A rollback deletes no CRD and no Secret.
    Rollback,
    /// The addon's record or state was corrupt.
    CorruptState,
    /// Not now: the addon fails, so that a later pass comes back to it.
    Deferred(String),
}

impl Guard {
    /// An object that is invalid without our fields keeps them. Any other refusal may pass.
    pub fn of_refused_disowning(error: &ApiError) -> Option<Self> {
        matches!(error.rejection(), Rejection::Invalid | Rejection::Immutable)
            .then(|| Self::NeedsOurFields(error.to_string()))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared(addon) => write!(f, "addon {:?} declares it", addon.name),
            Self::NotOurs => f.write_str("someone else made the object that now has this name"),
            Self::State => f.write_str("it holds an addon's state or history"),
            Self::KeepMark(mark) => write!(f, "it is annotated {mark}"),
            Self::Found => {
                f.write_str("it was there before the addon; --take-ownership makes it the addon's")
            }
            Self::NeedsOurFields(why) => {
                write!(
                    f,
                    "it was there before the addon, and stays as it is, since it is invalid without the addon's fields: {why}"
                )
            }
            Self::Owns(what) => write!(f, "the garbage collector would delete {what} with it"),
            Self::ControllerOwned(owner) => write!(f, "{owner} controls it"),
            Self::SystemNamespace => f.write_str("it is a system namespace"),
            Self::HoldsData => {
                f.write_str("volumes and claims hold data; delete it by hand if that can go")
            }
            Self::HoldsOthers(what) => write!(f, "it holds {what}"),
            Self::Ignored => f.write_str("it is ignored once it exists"),
            Self::Unselected => f.write_str("no prune selector matches it any more"),
            Self::NotAskedFor => {
                f.write_str("left over; `prune: {inventory: true}` would delete it")
            }
            Self::UntilNextRevision => {
                f.write_str("left over; it is pruned when the addon next changes")
            }
            Self::UntilReady => {
                f.write_str("left over; nothing is pruned until the new revision is Ready")
            }
            Self::InUse(why) => write!(f, "{why}; it is pruned once no pod does"),
            Self::NotStuck => f.write_str(
                "it has become Ready, has been replaced, or is of the restored revision",
            ),
            Self::CrdsFolder => f.write_str(
                "it was in the chart's crds/ folder, and stays as it would with Helm; delete it by hand if nothing needs it",
            ),
            Self::Rollback => f.write_str("a rollback deletes no CRD and no Secret"),
            Self::CorruptState => {
                f.write_str("the addon's record or state was corrupt, so nothing is deleted")
            }
            Self::Deferred(why) => f.write_str(why),
        }
    }
}
