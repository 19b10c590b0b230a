//! Whether an object may be deleted. Every delete of an addon's object passes these guards.

pub mod cascade;
mod decision;
mod guards;

pub use self::decision::{Guard, KEEP_ANNOTATION, PendingDeletes, PruneDecision};
pub use self::guards::{
    PruneCandidate, PruneReason, decide, is_replaceable, is_storage, is_system_namespace,
    keep_mark, keeps, keeps_hook, may_recreate,
};
