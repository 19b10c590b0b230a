//! Standard output. A reader that goes away must never stop an apply half-way.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::exit::CommandError;
use crate::k8s::text::printable;
use crate::report::style::Style;

static FIRST_ERROR: OnceLock<std::io::Error> = OnceLock::new();
static LIVE: OnceLock<MultiProgress> = OnceLock::new();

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

fn width() -> Option<usize> {
    let stdout = std::io::stdout();
    let measured = terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
    stdout.is_terminal().then(|| measured.unwrap_or(80))
}

fn takes_escapes() -> bool {
    width().is_some() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn style() -> Style {
    let colour =
        takes_escapes() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    Style {
        width: width(),
        colour,
        wide: false,
    }
}

/// Clears a terminal. Elsewhere it does nothing, and returns false.
pub fn clear() -> bool {
    takes_escapes().then(|| print("\x1b[H\x1b[2J")).is_some()
}

/// Runs `output`, which writes whole lines to the terminal, with the live lines out of its way.
pub fn above_live<T>(output: impl FnOnce() -> T) -> T {
    match LIVE.get() {
        Some(live) => live.suspend(output),
        None => output(),
    }
}

/// Lines at the bottom of a terminal that are drawn over as they change, and go when this does.
pub struct Live(ProgressBar);

impl Live {
    pub fn new() -> Option<Self> {
        takes_escapes().then(|| {
            let all =
                LIVE.get_or_init(|| MultiProgress::with_draw_target(ProgressDrawTarget::stdout()));
            let style = ProgressStyle::with_template("{msg}");
            let bar = all.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
            Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())))
        })
    }

    pub fn draw(&mut self, lines: &[String]) {
        let text = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
        if text != self.0.message() {
            self.0.set_message(text);
            self.0.force_draw();
        }
    }
}
