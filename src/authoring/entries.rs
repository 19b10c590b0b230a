//! Reads the entries of a channel that is about to be edited, or has just been.

use crate::addon::channel::{self, Diagnostic, Entry};

/// The entries of a file that has to be a channel.
pub fn entries(bytes: &[u8]) -> Result<Vec<Entry>, Vec<Diagnostic>> {
    Ok(channel::parse_channel(bytes)?.entries)
}
