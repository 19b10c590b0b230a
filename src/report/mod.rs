//! Turns results into text. Nothing here does I/O.

pub mod addons;
pub mod changes;
mod diff;
pub mod fleet;
pub mod format;
pub mod history;
pub mod notice;
pub mod object_changes;
pub mod objects;
pub mod overrides;
pub mod plan;
pub mod snapshot;
pub mod status;
pub mod style;
pub mod table;
mod template;
pub mod validation;
