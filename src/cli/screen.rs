//! Standard output. A reader that goes away must never stop an apply half-way.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use super::exit::CommandError;
use crate::k8s::text::{printable, shortened};
use crate::report::style::Style;

static FIRST_ERROR: OnceLock<std::io::Error> = OnceLock::new();

pub fn print(text: &str) {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        let _ = FIRST_ERROR.set(error);
    }
}

pub fn is_closed() -> bool {
    FIRST_ERROR.get().is_some()
}

/// Fails if output was lost, unless its reader had seen enough.
pub fn check() -> Result<(), CommandError> {
    let lost = FIRST_ERROR
        .get()
        .filter(|error| error.kind() != ErrorKind::BrokenPipe);
    lost.map_or(Ok(()), |error| {
        Err(CommandError(format!("cannot write the output: {error}")))
    })
}

fn size() -> Option<(usize, usize)> {
    let stdout = std::io::stdout();
    let measured = terminal_size::terminal_size_of(&stdout)
        .map(|(width, height)| (width.0.into(), height.0.into()));
    stdout.is_terminal().then(|| measured.unwrap_or((80, 24)))
}

fn takes_escapes() -> bool {
    size().is_some() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn style() -> Style {
    let colour =
        takes_escapes() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    Style {
        width: size().map(|(width, _)| width),
        colour,
        wide: false,
    }
}

/// Clears a terminal. Elsewhere it does nothing, and returns false.
pub fn clear() -> bool {
    takes_escapes().then(|| print("\x1b[H\x1b[2J")).is_some()
}

/// Lines at the bottom of a terminal that are drawn over as they change.
pub struct Live {
    drawn: usize,
}

impl Live {
    pub fn new() -> Option<Self> {
        takes_escapes().then_some(Self { drawn: 0 })
    }

    /// Nothing may wrap or scroll, or the cursor could not find its way back.
    pub fn draw(&mut self, lines: &[String]) {
        let (width, height) = size().unwrap_or((80, 24));
        let lines = &lines[..lines.len().min(height.saturating_sub(1))];
        let mut text = "\x1b[A".repeat(self.drawn) + "\r\x1b[J";
        text.extend(
            lines
                .iter()
                .map(|line| format!("{}\n", shortened(&printable(line), width.saturating_sub(2)))),
        );
        self.drawn = lines.len();
        print(&text);
    }
}
