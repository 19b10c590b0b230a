//! Standard output. A reader that goes away must never stop an apply half-way.

use std::collections::BTreeMap;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::exit::CommandError;
use crate::k8s::text::{printable, wrapped};
use crate::report::style::Style;

static FIRST_ERROR: OnceLock<std::io::Error> = OnceLock::new();

pub fn print(text: &str) {
    above_live(|| write(text));
}

fn write(text: &str) {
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

/// The lines of each `Live`, and how many rows of the terminal they take.
struct Footer {
    lines: BTreeMap<usize, Vec<String>>,
    drawn: usize,
}

static FOOTER: Mutex<Footer> = Mutex::new(Footer {
    lines: BTreeMap::new(),
    drawn: 0,
});

fn footer() -> MutexGuard<'static, Footer> {
    FOOTER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Footer {
    fn eraser(&mut self) -> String {
        match std::mem::take(&mut self.drawn) {
            0 => String::new(),
            rows => "\x1b[A".repeat(rows) + "\r\x1b[J",
        }
    }

    /// The terminal must neither wrap nor scroll, or the cursor could not find its way back.
    fn redraw(&mut self) {
        let (width, height) = size().unwrap_or((80, 24));
        let mut text = self.eraser();
        let lines: Vec<_> = self
            .lines
            .values()
            .flatten()
            .map(|line| printable(line))
            .collect();
        for (index, line) in lines.iter().enumerate() {
            let rows = wrapped(line, width.saturating_sub(3));
            if self.drawn + rows.len() + 2 > height && index > 0 {
                text += &format!("and {} more\n", lines.len() - index);
                self.drawn += 1;
                break;
            }
            text += &(rows.join("\n  ") + "\n");
            self.drawn += rows.len();
        }
        write(&text);
    }
}

/// Runs `output`, which writes whole lines to the terminal, with the live lines out of its way.
pub fn above_live<T>(output: impl FnOnce() -> T) -> T {
    let mut footer = footer();
    if footer.drawn == 0 {
        return output();
    }
    write(&footer.eraser());
    let result = output();
    footer.redraw();
    result
}

/// Lines at the bottom of a terminal that are drawn over as they change, and go when this does.
pub struct Live(usize);

impl Live {
    pub fn new() -> Option<Self> {
        takes_escapes().then(|| {
            let mut footer = footer();
            let number = footer
                .lines
                .last_key_value()
                .map_or(0, |(last, _)| last + 1);
            footer.lines.insert(number, Vec::new());
            Self(number)
        })
    }

    pub fn draw(&mut self, lines: &[String]) {
        let mut footer = footer();
        if footer.lines.insert(self.0, lines.to_vec()).as_deref() != Some(lines) {
            footer.redraw();
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.draw(&[]);
        footer().lines.remove(&self.0);
    }
}
