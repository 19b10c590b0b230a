//! Checking and editing channel files, with no cluster.

mod add;
pub mod capabilities;
mod coverage;
mod cross_entry;
mod edit;
mod entries;
mod findings;
pub mod git;
mod lint;
mod pin;
mod removed_apis;
pub mod render;
pub mod signing;
#[cfg(test)]
mod tests;

pub use add::{NewEntry, add, new_channel, relative_url, set_source};
pub use coverage::{is_ever_chosen, version_to_render_for};
pub use entries::entries;
pub use lint::{FETCHES_AT_ONCE, lint};
pub use pin::{pin, pin_sources};
