//! Log lines, on standard error.

use std::{fmt, io};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::k8s::text::{inert_json, printable};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(verbosity: u32, format: LogFormat, with_time: bool) {
    let level = match verbosity {
        0..=3 => Level::INFO,
        4..=5 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Libraries log headers and bodies, so they are never heard, at any verbosity.
    let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let output = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let output = match format {
        LogFormat::Text => output
            .with_writer(|| AboveLive)
            .event_format(Line { with_time })
            .boxed(),
        LogFormat::Json => output
            .with_writer(|| InertJson)
            .json()
            .flatten_event(true)
            .with_target(false)
            .boxed(),
    };
    // A program that embeds this one may have a subscriber already.
    let _ = tracing_subscriber::registry()
        .with(only_ours)
        .with(output)
        .try_init();
}

/// Standard error, which may be a terminal that shows progress. Each write is a whole event.
struct AboveLive;

impl io::Write for AboveLive {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        super::screen::above_live(|| io::stderr().write_all(event))?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard error, for JSON, which may hold characters that a terminal acts on. Each write is a
/// whole event.
struct InertJson;

impl io::Write for InertJson {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(inert_json(&String::from_utf8_lossy(event)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One event on one line, whatever its text holds.
struct Line {
    with_time: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Line
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(
            &mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
                "message" => message = format!("{value:?}"),
                name => fields += &format!(" {name}={value:?}"),
            },
        );
        if self.with_time {
            write!(writer, "{:.3} ", jiff::Timestamp::now())?;
        }
        let level = match *event.metadata().level() {
            Level::ERROR => "Error",
            Level::WARN => "Warning",
            Level::INFO => "Info",
            _ => "Debug",
        };
        writeln!(writer, "{level}: {}", printable(&(message + &fields)))
    }
}
