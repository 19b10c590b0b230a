//! The command line.

mod add;
mod addons;
mod apply;
mod authoring;
mod commands;
mod concatenate;
mod diff;
mod exit;
mod flags;
mod fleet;
mod get;
mod helm_flags;
mod klog;
mod logging;
mod migrate;
mod outdated;
#[cfg(test)]
mod page;
mod printer;
mod progress;
mod published;
mod remove;
mod render;
mod rendering;
mod repeated;
mod rollback;
mod screen;
mod secrets_flags;
mod sign;
mod signals;
mod status;
mod validate;
mod wait;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::commands::Cli;
use self::exit::{CommandError, Finished};

/// Runs the program with `arguments`, the first of which is its name, and returns its exit code.
///
/// This is the whole of the `channels` binary, for those who ship it inside another. It writes to
/// standard output and standard error, handles SIGTERM and SIGINT, and starts a runtime of its own,
/// so call it once, from `main`.
///
/// ```
/// use std::process::ExitCode;
///
/// assert_eq!(channels::run(["channels", "--version"]), ExitCode::SUCCESS);
/// ```
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let mut command = Cli::command();
    if arguments
        .first()
        .is_some_and(|name| std::path::Path::new(name).ends_with("kubectl-channels"))
    {
        command = command.bin_name("kubectl channels");
    }
    // As with `kubectl diff`, 1 means a difference, so every error is 2.
    let error_code = if verb(&command, &arguments) == Some("diff") {
        2
    } else {
        1
    };
    let mut cli = match command
        .try_get_matches_from(&arguments)
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { error_code } else { 0 });
        }
    };
    cli.global.read_repeated(&arguments);
    crate::runtime::memory::tune_allocator();
    logging::start(
        cli.global.verbosity,
        cli.global.log_format,
        cli.command.is_loop(),
    );
    let printed = execute(cli, error_code).and_then(|finished| {
        screen::print(&finished.stdout);
        screen::check()?;
        Ok(finished.code)
    });
    ExitCode::from(printed.unwrap_or_else(|CommandError(why)| {
        why.lines().for_each(|line| tracing::error!("{line}"));
        error_code
    }))
}

/// The first word that is neither a flag nor a flag's value. It is needed for a command line that
/// does not parse, too.
fn verb<'a>(command: &clap::Command, arguments: &'a [OsString]) -> Option<&'a str> {
    let takes_next = |word: &str| {
        command.get_arguments().any(|flag| {
            let names = [
                flag.get_long().map(|it| format!("--{it}")),
                flag.get_short().map(|it| format!("-{it}")),
            ];
            flag.get_action().takes_values()
                && !flag.is_require_equals_set()
                && names.contains(&Some(word.to_owned()))
        })
    };
    let mut words = arguments
        .iter()
        .skip(1)
        .map(|word| word.to_str().unwrap_or_default());
    loop {
        match words.next()? {
            flag if takes_next(flag) => drop(words.next()),
            word if command.find_subcommand(word).is_some() => return Some(word),
            _ => {}
        }
    }
}

fn execute(cli: Cli, error_code: u8) -> Result<Finished, CommandError> {
    let is_endless = cli.command.is_endless();
    let stop = signals::listen(if is_endless { 0 } else { error_code })?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let context = cli.global.context();
    let may_draw = !is_endless && context.log_format == logging::LogFormat::Text;
    let result = tokio::task::LocalSet::new().block_on(&runtime, async {
        let result = tokio::select! {
            result = cli.command.run(&context) => result,
            never = progress::show(context.cluster.activities(), may_draw) => match never {},
            _ = stop => match is_endless {
                true => Ok(Finished::quiet(0)),
                false => Err(CommandError("interrupted; whatever was left undone is done by the next run".to_owned())),
            },
        };
        context.cluster.release_lease().await;
        result
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
