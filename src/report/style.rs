//! What the output is going to, and the few ways in which that changes it.

use crate::k8s::text::printable;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The terminal's, if there is one.
    pub width: Option<usize>,
    pub colour: bool,
    pub wide: bool,
}

#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Style {
    pub fn paint(self, colour: Colour, text: &str) -> String {
        let text = printable(text);
        if self.colour {
            format!("\x1b[{}m{text}\x1b[0m", colour as u8)
        } else {
            text.into_owned()
        }
    }

    /// A unified diff, in its usual colours.
    pub fn diff(self, diff: &str) -> String {
        let paint = |line: &str| match line.chars().next() {
            Some('+') => self.paint(Colour::Green, line),
            Some('-') => self.paint(Colour::Red, line),
            Some('@') => self.paint(Colour::Cyan, line),
            _ => printable(line).into_owned(),
        };
        diff.lines().map(|line| paint(line) + "\n").collect()
    }

    /// Scripts get the whole hash, and people enough of it.
    pub fn hash(self, hash: &str) -> String {
        let is_digest = hash.len() == 64 && hash.is_ascii();
        if is_digest && self.width.is_some() && !self.wide {
            &hash[..12]
        } else {
            hash
        }
        .to_owned()
    }
}

/// Each as a line of its own that is safe to print.
pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|line| format!("{}\n", printable(&line)))
        .collect()
}
