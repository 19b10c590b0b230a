//! Checking and editing channel files, with no cluster.

mod add;
mod coverage;
mod cross_entry;
mod edit;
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
pub use lint::lint;
pub use pin::pin;

use crate::addon::channel::{self, Diagnostic, Entry};

pub const FETCHES_AT_ONCE: usize = 8;

/// The entries of a file that has to be a channel.
pub fn entries(bytes: &[u8]) -> Result<Vec<Entry>, Vec<Diagnostic>> {
    Ok(channel::parse_channel(bytes)?.entries)
}
