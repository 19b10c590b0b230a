//! Text from a file or a cluster, made fit to show.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::Display;

use serde_json::Value;
use sha2::{Digest, Sha256};
use unicode_width::UnicodeWidthChar;

/// What is shown in the place of a secret value.
pub const MASK: &str = "***";

/// Whether it could move a terminal's cursor, reorder a line or start a new one, or has no place in
/// YAML.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn escaped<E: Display>(
    text: &str,
    is_escaped: impl Fn(char) -> bool,
    escape: impl Fn(char) -> E,
) -> Cow<'_, str> {
    if !text.contains(&is_escaped) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_escaped(c) {
            escaped += &escape(c).to_string();
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// One line that a terminal shows and does not act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, is_unsafe, char::escape_default)
}

/// The same JSON value, spelt so that neither a terminal nor a YAML parser takes it for more.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    escaped(
        json,
        |c| c != '\n' && is_unsafe(c),
        |c| format!("\\u{:04x}", u32::from(c)),
    )
}

/// At most `limit` characters, with a mark where the rest was cut.
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An error and its causes on one line, each said once.
pub fn with_causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    let mut next = error.source();
    while let Some(cause) = next {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
        next = cause.source();
    }
    line
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// YAML that Kubernetes reads back as the same value, so with `yes` and `on` quoted.
pub fn yaml(value: &Value) -> String {
    // The emitter leaves marks that reorder a line unescaped. JSON is YAML too, and can escape them.
    serde_saphyr::to_string(value)
        .ok()
        .filter(|yaml| yaml.split('\n').all(|line| printable(line) == line))
        .unwrap_or_else(|| inert_json(&format!("{value:#}\n")).into_owned())
}

/// `text` in lines of at most `room` columns, broken at spaces where it has any.
pub fn wrapped(text: &str, room: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    loop {
        let mut columns = 0;
        let overflow = rest.char_indices().find(|(at, c)| {
            columns += c.width().unwrap_or(0);
            columns > room && *at > 0
        });
        let Some((limit, next)) = overflow else { break };
        let space = rest[..limit + next.len_utf8()].rfind(' ');
        let (line, tail) = rest.split_at(space.unwrap_or(limit));
        lines.push(line.trim_end());
        rest = tail.trim_start();
    }
    lines.push(rest);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        for (text, shown) in [
            ("café", "café"),
            ("a\nb", "a\\nb"),
            ("\u{1b}[2J", "\\u{1b}[2J"),
            ("\u{9b}2J", "\\u{9b}2J"),
            ("a\u{202e}b", "a\\u{202e}b"),
        ] {
            assert_eq!(printable(text), shown);
        }
    }

    #[test]
    fn shortening_keeps_characters_whole() {
        assert_eq!(shortened("ééé", 2), "éé…");
        assert_eq!(shortened("éé", 2), "éé");
    }
}
