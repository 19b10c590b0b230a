//! Turns results into text. Nothing here does I/O.

pub mod addons;
pub mod changes;
mod diff;
pub mod fleet;
mod folding;
pub mod format;
pub mod history;
mod markdown;
pub mod notice;
pub mod object_changes;
pub mod objects;
mod offline;
pub mod overrides;
pub mod plan;
mod ready_since;
pub mod snapshot;
pub mod status;
pub mod style;
pub mod table;
mod template;
pub mod validation;
