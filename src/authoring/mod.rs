//! Checking and editing channel files, with no cluster.

mod add;
mod coverage;
mod edit;
mod findings;
mod lint;
mod pin;
#[cfg(test)]
mod tests;
mod together;

pub use add::{NewEntry, add, new_channel, relative_url};
pub use lint::Linter;
pub use pin::pin;

use crate::channel::{self, Entry, Parsed, Problem};

/// The entries of a file that has to be a channel.
pub fn entries(bytes: &[u8]) -> Result<Vec<Entry>, Vec<Problem>> {
    match channel::parse(bytes)? {
        Parsed::Channel(channel) => Ok(channel.entries),
        Parsed::Manifest => Err(vec![Problem::at(
            1,
            "this is a manifest; a channel has `kind: Addons`",
        )]),
    }
}
