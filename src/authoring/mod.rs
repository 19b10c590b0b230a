//! Checking and editing channel files, with no cluster.

mod add;
pub mod capabilities;
pub mod compatibility;
mod constraint;
mod coverage;
mod cross_entry;
mod edit;
mod entries;
mod findings;
pub mod git;
mod lint;
mod neighbourhood;
mod pin;
mod remove;
pub mod render;
pub mod signing;
#[cfg(test)]
mod tests;
pub mod updates;

pub use add::{NewEntry, add, new_channel, relative_url, set_source};
pub use constraint::Constraint;
pub use coverage::{is_chosen, is_ever_chosen, stretches, version_to_render_for};
pub use entries::entries;
pub use lint::{FETCHES_AT_ONCE, lint};
pub use neighbourhood::Neighbourhood;
pub use pin::{pin, pin_sources, set_chart_kube_versions, set_versions};
pub use remove::remove;
