//! YAML and JSON, read as Kubernetes reads them, one document at a time and within limits.
//!
//! No error here quotes the file, since any part of it may be a Secret's value.

mod encoding;
mod loader;
mod node;
mod scalar;
mod sections;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use encoding::{decode, encode_like};
pub use loader::trees;
pub use node::{Content, Node, Pair};
use serde_json::Value;

/// The largest channel or manifest that is read.
pub const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct YamlError {
    pub line: usize,
    pub message: String,
}

impl YamlError {
    fn new(line: usize, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { line, message }
    }
}

#[derive(Clone)]
pub struct Document {
    pub value: Value,
    /// Where its content starts.
    pub line: usize,
}

/// The documents of a file, without the empty ones.
pub fn documents(bytes: &[u8]) -> impl Iterator<Item = Result<Document, YamlError>> {
    let (borrowed, converted) = match decode(bytes) {
        Ok(Cow::Borrowed(text)) => (text, Vec::new()),
        // An iterator cannot own the text that it borrows from, so this is read all at once.
        Ok(Cow::Owned(text)) => ("", documents_in(&text).collect()),
        Err(error) => ("", vec![Err(error)]),
    };
    documents_in(borrowed).chain(converted)
}

fn documents_in(text: &str) -> impl Iterator<Item = Result<Document, YamlError>> {
    trees(text).map(|tree| {
        let tree = tree?;
        Ok(Document {
            value: tree.to_value()?,
            line: tree.line(),
        })
    })
}
