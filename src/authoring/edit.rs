//! Changes to a channel's text that leave every other byte as it was.

use std::ops::Range;

use serde_json::Value;

use crate::addon::channel::Diagnostic;
use crate::yaml::{self, Node, Pair};

#[derive(Clone, PartialEq, Eq)]
pub struct Edit {
    pub span: Range<usize>,
    /// With `\n` for whatever ends the file's lines.
    pub text: String,
}

impl Edit {
    pub fn insert(at: usize, text: String) -> Self {
        Self { span: at..at, text }
    }
}

/// A channel's text.
pub struct Source<'a>(pub &'a str);

impl<'a> Source<'a> {
    pub fn root(&self) -> Result<Node<'a>, Diagnostic> {
        let root = yaml::trees(self.0).next().transpose()?;
        root.ok_or_else(|| Diagnostic::at(1, "the file is empty"))
    }

    /// Where a node ends, without the line ends that a `|` or `>` scalar takes in.
    pub fn end_of(&self, node: &Node) -> usize {
        self.0[..node.span().end].trim_end().len()
    }

    pub fn line_end(&self, offset: usize) -> usize {
        self.0[offset..]
            .find(['\r', '\n'])
            .map_or(self.0.len(), |length| offset + length)
    }

    /// As many spaces as there are characters before `node` on its line.
    pub fn indent_of(&self, node: &Node) -> String {
        let before = self.0[..node.span().start].chars().rev();
        " ".repeat(before.take_while(|c| !matches!(c, '\r' | '\n')).count())
    }

    /// Puts `text` in the place of a pair's value, keeping any comment beside it.
    pub fn set_value(&self, pair: &Pair, text: &str) -> Edit {
        if !pair.value.is_blank() {
            let start = pair.value.span().start;
            let span = start..self.end_of(&pair.value).max(start);
            return Edit {
                span,
                text: text.to_owned(),
            };
        }
        let key_end = pair.key.span().end;
        let colon = self.0[key_end..].find(':').map_or(0, |offset| offset + 1);
        Edit::insert(key_end + colon, format!(" {text}"))
    }

    /// The bytes of `original`, which this text was read from, with the edits made. A file that
    /// changes is written as UTF-8.
    pub fn edited(&self, original: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
        if edits.is_empty() {
            return original.to_vec();
        }
        let newline = match &self.0[self.line_end(0)..] {
            rest if rest.starts_with("\r\n") => "\r\n",
            rest if rest.starts_with('\r') => "\r",
            _ => "\n",
        };
        // Entries that share text through an anchor ask for the same edit.
        edits.sort_by_key(|edit| edit.span.start);
        edits.dedup_by_key(|edit| edit.span.start);
        // The mark is no part of the text, and no edit asks for it to go.
        let has_mark = original.starts_with("\u{feff}".as_bytes());
        let mut text = String::from(if has_mark { "\u{feff}" } else { "" });
        let mut copied = 0;
        for edit in edits {
            text += self.0.get(copied..edit.span.start).unwrap_or_default();
            text += &edit.text.replace('\n', newline);
            copied = edit.span.end;
        }
        text += &self.0[copied..];
        text.into_bytes()
    }
}

/// `text` as a scalar, in quotes if it would otherwise be read as something else.
pub fn scalar(text: &str) -> String {
    let is_simple = text
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./:+%".contains(c));
    let read_back = yaml::documents(format!("- {text}").as_bytes()).next();
    match read_back {
        Some(Ok(document)) if is_simple && document.value[0] == text => text.to_owned(),
        _ => Value::from(text).to_string(),
    }
}
