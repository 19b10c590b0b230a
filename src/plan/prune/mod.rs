//! Whether an object may be deleted. Every delete of an addon's object passes these guards.

pub mod cascade;
mod guards;

use std::fmt;

pub use self::guards::{PruneCandidate, PruneReason, decide, may_recreate};
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;

pub const KEEP_ANNOTATION: &str = "channels.addons.k8s.io/keep";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PruneDecision {
    Delete { uid: String },
    Keep(Guard),
    Gone,
}

/// Why an object stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    Declared(AddonKey),
    NotOurs,
    State,
    KeepAnnotation,
    ControllerOwned(String),
    SystemNamespace,
    HoldsData,
    /// A Namespace or CRD, and something in it that is not ours.
    HoldsOthers(String),
    /// The entry does not ask for pruning by inventory.
    NotAskedFor,
    /// Another guard kept it when its addon was last applied.
    UntilNextRevision,
    /// The addon's record or state was corrupt.
    CorruptState,
    /// Not now: the addon fails, so that a later pass comes back to it.
    Deferred(String),
}

impl Guard {
    /// A delete that is only put off fails its addon.
    pub fn error(&self, addon: &AddonKey, id: &ObjectId) -> Option<Error> {
        matches!(self, Self::Deferred(_))
            .then(|| Error::of_object(addon, id, format!("not deleted: {self}")))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared(addon) => write!(f, "addon {:?} declares it", addon.name),
            Self::NotOurs => f.write_str("someone else made the object that now has this name"),
            Self::State => f.write_str("it holds an addon's state"),
            Self::KeepAnnotation => write!(f, "it is annotated {KEEP_ANNOTATION}"),
            Self::ControllerOwned(owner) => write!(f, "{owner} controls it"),
            Self::SystemNamespace => f.write_str("it is a system namespace"),
            Self::HoldsData => {
                f.write_str("volumes and claims hold data; delete it by hand if that can go")
            }
            Self::HoldsOthers(what) => write!(f, "it holds {what}"),
            Self::NotAskedFor => {
                f.write_str("left over; `prune: {inventory: true}` would delete it")
            }
            Self::UntilNextRevision => {
                f.write_str("left over; it is pruned when the addon next changes")
            }
            Self::CorruptState => {
                f.write_str("the addon's record or state was corrupt, so nothing is deleted")
            }
            Self::Deferred(why) => f.write_str(why),
        }
    }
}
