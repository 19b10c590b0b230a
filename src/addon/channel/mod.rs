//! The channel file: which addons there are, and where their manifests lie.

mod choice;
mod dependencies;
mod entry;
mod fields;
mod file;
mod gates;
mod overrides;
mod prune;
mod schema;
mod settings;
mod source;
#[cfg(test)]
mod tests;

pub use choice::choose;
pub use dependencies::dependency_problems;
pub use entry::{DEFAULT_NAMESPACE, Entry, RollingUpdate};
pub use fields::{did_you_mean, nearest};
pub use file::{ChannelFile, Parsed, parse, parse_by, parse_channel};
pub use gates::{Follow, Gates};
pub use prune::PruneKind;
pub use schema::schema;
pub use settings::{AutomaticRollback, DriftMode};
pub use source::BAD_SOURCE;

pub use super::diagnostic::Diagnostic;
