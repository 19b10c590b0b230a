//! The file that a render is written to.

use super::document::Document;

/// A file that starts with this may be overwritten.
pub const HEADER: &str = "# Written by channels. Edits are lost when it is written again.\n";
const STAMP: &str = "# Helm revision ";

pub fn body(documents: &[Document]) -> String {
    let texts = documents.iter().map(Document::text);
    texts.map(|text| format!("---\n{text}")).collect()
}

/// A chart's file says which revision of the release it is.
pub fn header(revision: u64) -> String {
    format!("{HEADER}{STAMP}{revision}\n")
}

pub fn revision(text: &str) -> u64 {
    let stamp = text.lines().take(2).find_map(|it| it.strip_prefix(STAMP));
    stamp.and_then(|it| it.parse().ok()).unwrap_or(1)
}
