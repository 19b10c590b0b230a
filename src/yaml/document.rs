//! The documents of a file, as JSON values.

use std::borrow::Cow;

use serde_json::Value;

use super::encoding::decode;
use super::error::YamlError;
use super::loader::trees;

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
