//! The channel file: which addons there are, and where their manifests lie.

mod choice;
mod dependencies;
mod entry;
mod fields;
mod file;
mod overrides;
mod prune;
mod schema;
mod source;
#[cfg(test)]
mod tests;

pub use choice::choose;
pub use dependencies::dependency_problems;
pub use entry::{AutomaticRollback, DEFAULT_NAMESPACE, DriftMode, Entry, RollingUpdate};
pub use fields::nearest;
pub use file::{ChannelFile, Parsed, parse, parse_channel};
pub use prune::PruneKind;
pub use schema::schema;

pub use super::diagnostic::Diagnostic;

/// How a warning starts that `render` takes for an error.
pub const BAD_SOURCE: &str = "`source` cannot be rendered: ";
