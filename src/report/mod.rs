//! Turns results into text. Nothing here does I/O.

pub mod format;
pub mod objects;
pub mod table;
mod template;
pub mod validation;
