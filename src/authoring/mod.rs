//! Checking and editing channel files, with no cluster.

mod add;
mod coverage;
mod cross_entry;
mod edit;
mod entries;
mod findings;
mod lint;
mod pin;
mod removed_apis;
pub mod rendered;
#[cfg(test)]
mod tests;
pub mod tools;

pub use add::{NewEntry, add, new_channel, relative_url};
pub use coverage::version_to_render_for;
pub use entries::entries;
pub use lint::{FETCHES_AT_ONCE, lint};
pub use pin::pin;
