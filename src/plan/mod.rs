//! What a pass will do. Nothing here reads or writes: `decide` takes each addon's `Facts` to an
//! `Intent`, and a [`Draft`] takes the intents and the live objects to operations.
//!
//! The table, `diff`, the apply and the loop all use one [`Plan`], which covers every addon. Only a
//! draft can change, and only until the dry runs and the delete limit have had their say.

mod addon;
mod apply_ops;
pub mod controllers;
pub mod crds_folder;
pub mod decide;
mod dependencies;
pub mod desired;
pub mod diff;
mod draft;
pub mod drift;
pub mod dry_run;
pub mod due;
pub mod edits;
pub mod error;
pub mod existing;
pub mod explain;
pub mod facts;
pub mod field_loss;
mod field_owners;
pub mod gates;
mod helm;
pub mod history;
mod hooks;
pub mod leader;
pub mod live;
mod maintain;
pub mod next;
pub mod notices;
pub mod object;
pub mod object_diff;
pub mod obstacles;
pub mod offline;
mod ops;
pub mod order;
mod origin;
pub mod outcome;
pub mod owners;
pub mod ownership;
mod planner;
pub mod pods;
mod policy;
pub mod predict;
pub mod prune;
mod prune_ops;
pub mod read_only;
pub mod resolve;
mod rights;
mod rollback;
pub mod schema_diff;
pub mod select;
mod server_warnings;
pub mod settings_diff;
#[cfg(test)]
mod tests;
mod whole;

pub use self::draft::Draft;
pub use self::ops::{
    ApplyOp, Change, HelmTakeover, HistoryOp, HookOp, HookStep, OpIndex, PodOp, PruneOp, Purpose,
    StoredRelease, prerequisite_purpose,
};
pub use self::policy::{Goal, Policy};
pub use self::whole::{AddonPlan, Note, Plan, Write};
