//! The tree of commands.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use super::add::AddArgs;
use super::addons::{DeleteArgs, GetArgs, PauseArgs};
use super::apply::ApplyArgs;
use super::authoring::{self, LintArgs, PinArgs};
use super::diff::DiffArgs;
use super::exit::{CommandError, Finished};
use super::flags::{Environment, Global};
use super::get::{ChannelArgs, ManifestsArgs};
use super::migrate::MigrateArgs;
use super::outdated::{OutdatedArgs, UpdateArgs};
use super::remove::RemoveArgs;
use super::render::RenderArgs;
use super::rollback::{HistoryArgs, RetryArgs, RollbackArgs};
use super::sign::SignArgs;
use super::status::StatusArgs;
use super::validate::ValidateArgs;

/// Keep a Kubernetes cluster's addons at the versions that a channel file declares
#[derive(Parser)]
#[command(name = "channels", version, args_override_self = true)]
#[command(after_help = "Examples:
  channels diff channel channels/stable.yaml
  channels apply channel channels/stable.yaml --yes --wait
  channels status")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

/// A verb, and the noun that must follow it.
macro_rules! noun {
    ($name:ident, $noun:ident $(or $alias:literal)?, $args:ty) => {
        #[derive(Subcommand)]
        pub enum $name {
            $(#[command(alias = $alias)])?
            $noun($args),
        }
    };
}

noun!(Apply, Channel, ApplyArgs);
noun!(Diff, Channel, DiffArgs);

noun!(Delete, Addon or "addons", DeleteArgs);
noun!(History, Addon or "addons", HistoryArgs);
noun!(Rollback, Addon or "addons", RollbackArgs);
noun!(Retry, Addon or "addons", RetryArgs);
noun!(Migrate, Crd or "crds", MigrateArgs);
noun!(Validate, Cluster, ValidateArgs);
noun!(Lint, Channel, LintArgs);
noun!(Pin, Channel, PinArgs);
noun!(Render, Channel, RenderArgs);
noun!(Sign, Channel, SignArgs);
noun!(Add, Addon, AddArgs);
noun!(Remove, Addon, RemoveArgs);
noun!(Outdated, Channel, OutdatedArgs);
noun!(Update, Channel, UpdateArgs);

#[derive(Subcommand)]
pub enum Get {
    #[command(alias = "addon")]
    Addons(GetArgs),
    /// Print the objects that channels and overrides come to, with Secrets masked
    #[command(
        alias = "manifest",
        after_help = "Example:\n  channels get manifests channel.yaml overrides.yaml --only coredns"
    )]
    Manifests(ManifestsArgs),
    /// List the addons' images, before and after `spec.images`
    #[command(
        alias = "image",
        after_help = "Example:\n  channels get images channel.yaml overrides.yaml"
    )]
    Images(ChannelArgs),
}

#[derive(Subcommand)]
pub enum Pause {
    /// Have every runner leave addons alone: no upgrade, no correction of drift, no failed probe
    #[command(
        alias = "addons",
        after_help = "Example:\n  channels pause addon cert-manager"
    )]
    Addon(PauseArgs),
}

#[derive(Subcommand)]
pub enum Resume {
    /// End a pause; the next pass applies whatever is due
    #[command(
        alias = "addons",
        after_help = "Example:\n  channels resume addon cert-manager"
    )]
    Addon(PauseArgs),
}

#[derive(Subcommand)]
pub enum Command {
    /// Install and upgrade a channel's addons
    #[command(
        subcommand,
        after_help = "Example:\n  channels apply channel channels/stable.yaml --yes"
    )]
    Apply(Apply),
    /// Show what an apply would change
    #[command(
        subcommand,
        after_help = "Example:\n  channels diff channel channels/stable.yaml"
    )]
    Diff(Diff),
    Status(StatusArgs),
    /// List the installed addons, or the manifests or images of channels
    #[command(subcommand, after_help = "Example:\n  channels get addons")]
    Get(Get),
    /// Remove addons and their objects
    #[command(
        subcommand,
        after_help = "Example:\n  channels delete addon cert-manager --yes"
    )]
    Delete(Delete),
    /// Have every runner leave addons alone
    #[command(
        subcommand,
        after_help = "Example:\n  channels pause addon cert-manager"
    )]
    Pause(Pause),
    /// End a pause
    #[command(
        subcommand,
        after_help = "Example:\n  channels resume addon cert-manager"
    )]
    Resume(Resume),
    /// List an addon's revisions
    #[command(
        subcommand,
        after_help = "Example:\n  channels history addon cert-manager"
    )]
    History(History),
    /// Put an addon back to an earlier revision
    #[command(
        subcommand,
        after_help = "Example:\n  channels rollback addon cert-manager --yes"
    )]
    Rollback(Rollback),
    /// End the hold that a rollback left
    #[command(
        subcommand,
        after_help = "Example:\n  channels retry addon cert-manager"
    )]
    Retry(Retry),
    /// Move a CRD's objects to its storage version
    #[command(
        subcommand,
        after_help = "Example:\n  channels migrate crd certificates.cert-manager.io --yes"
    )]
    Migrate(Migrate),
    /// Check nodes, critical pods and addons
    #[command(
        subcommand,
        after_help = "Example:\n  channels validate cluster --wait 10m"
    )]
    Validate(Validate),
    /// Check a channel, with no cluster
    #[command(
        subcommand,
        after_help = "Example:\n  channels lint channel channels/stable.yaml"
    )]
    Lint(Lint),
    /// Update the hashes in a channel file
    #[command(
        subcommand,
        after_help = "Example:\n  channels pin channel channels/stable.yaml"
    )]
    Pin(Pin),
    /// Render a channel's charts and kustomizations again
    #[command(
        subcommand,
        after_help = "Example:\n  channels render channel channel.yaml"
    )]
    Render(Render),
    /// Sign a channel file
    #[command(
        subcommand,
        after_help = "Example:\n  channels sign channel channel.yaml --key ~/.ssh/id_ed25519"
    )]
    Sign(Sign),
    /// Add an addon to a channel file
    #[command(
        subcommand,
        after_help = "Example:\n  channels add addon web --to channel.yaml --manifest web.yaml"
    )]
    Add(Add),
    /// Take an addon out of a channel file
    #[command(
        subcommand,
        after_help = "Example:\n  channels remove addon web --from channel.yaml"
    )]
    Remove(Remove),
    /// List newer charts, or what must change for a Kubernetes upgrade
    #[command(
        subcommand,
        after_help = "Example:\n  channels outdated channel channel.yaml"
    )]
    Outdated(Outdated),
    /// Add newer versions of a channel's charts
    #[command(
        subcommand,
        after_help = "Example:\n  channels update channel channel.yaml"
    )]
    Update(Update),
    /// Print the JSON Schema of a channel file
    #[command(after_help = "Example:\n  channels schema > channel.schema.json")]
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(channels completion bash)")]
    Completion {
        shell: clap_complete::Shell,
        /// Accepted for kOps's sake
        #[arg(long, hide = true)]
        no_descriptions: bool,
    },
    /// Print the man page, or write one for each command
    #[command(
        after_help = "Examples:\n  channels man | man -l -\n  channels man /usr/local/share/man/man1"
    )]
    Man {
        /// Where to write the pages
        directory: Option<PathBuf>,
    },
}

impl Command {
    pub fn is_loop(&self) -> bool {
        matches!(self, Self::Apply(Apply::Channel(apply)) if apply.is_loop())
    }

    /// Whether a signal is the normal way for it to end.
    pub fn is_endless(&self) -> bool {
        self.is_loop() || matches!(self, Self::Status(status) if status.watch)
    }

    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        if !matches!(self, Self::Status(_)) {
            super::fleet::refuse_several(&context.contexts, "only `status` takes more than one")?;
        }
        let mut generated = Vec::new();
        match self {
            Self::Apply(Apply::Channel(args)) => return args.run(context).await,
            Self::Diff(Diff::Channel(args)) => return args.run(context).await,
            Self::Status(args) => return args.run(context).await,
            Self::Get(Get::Addons(args)) => return args.run(context).await,
            Self::Get(Get::Manifests(args)) => return args.run(&context.sources).await,
            Self::Get(Get::Images(args)) => return args.images(&context.sources).await,
            Self::Delete(Delete::Addon(args)) => return args.run(context).await,
            Self::Pause(Pause::Addon(args)) => return args.run(context, true).await,
            Self::Resume(Resume::Addon(args)) => return args.run(context, false).await,
            Self::History(History::Addon(args)) => return args.run(context).await,
            Self::Rollback(Rollback::Addon(args)) => return args.run(context).await,
            Self::Retry(Retry::Addon(args)) => return args.run(context).await,
            Self::Migrate(Migrate::Crd(args)) => return args.run(context).await,
            Self::Validate(Validate::Cluster(args)) => return args.run(context).await,
            Self::Lint(Lint::Channel(args)) => return args.run(&context.sources).await,
            Self::Pin(Pin::Channel(args)) => return args.run(&context.sources).await,
            Self::Render(Render::Channel(args)) => return args.run(&context.sources).await,
            Self::Sign(Sign::Channel(args)) => return args.run(&context.sources).await,
            Self::Add(Add::Addon(args)) => return args.run(&context.sources).await,
            Self::Remove(Remove::Addon(args)) => return args.run(&context.sources).await,
            Self::Outdated(Outdated::Channel(args)) => return args.run(&context.sources).await,
            Self::Update(Update::Channel(args)) => return args.run(&context.sources).await,
            Self::Schema => generated = authoring::schema().into_bytes(),
            Self::Completion { shell, .. } => {
                clap_complete::generate(shell, &mut Cli::command(), "channels", &mut generated)
            }
            Self::Man { directory: None } => {
                clap_mangen::Man::new(Cli::command()).render(&mut generated)?
            }
            Self::Man {
                directory: Some(directory),
            } => {
                let written = std::fs::create_dir_all(&directory)
                    .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory));
                written.map_err(|error| {
                    CommandError(format!("cannot write to {}: {error}", directory.display()))
                })?;
            }
        }
        Ok(Finished {
            stdout: String::from_utf8_lossy(&generated).into_owned(),
            code: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line for each command, alias, flag and default, such as `apply channel --drift=report`.
    fn interface(command: &clap::Command, path: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for argument in command.get_arguments() {
            let long = argument.get_long().map(|long| format!("--{long}"));
            let short = argument.get_short().map(|short| format!("-{short}"));
            let name = long.unwrap_or_else(|| "ARGUMENT".to_owned());
            lines.extend(
                short
                    .iter()
                    .chain([&name])
                    .map(|flag| format!("{path} {flag}")),
            );
            let default = argument.get_default_values().first();
            lines.extend(
                default.map(|value| format!("{path} {name} defaults to {}", value.display())),
            );
            let values = argument.get_possible_values();
            lines.extend(
                values
                    .iter()
                    .map(|value| format!("{path} {name}={}", value.get_name())),
            );
        }
        for inner in command.get_subcommands() {
            let names = inner.get_all_aliases().chain([inner.get_name()]);
            lines.extend(names.map(|name| format!("{path} {name}")));
            lines.extend(interface(inner, &format!("{path} {}", inner.get_name())));
        }
        lines
    }

    /// Scripts rely on each line of the file, so lines are added to it and never changed.
    #[test]
    fn released_commands_flags_and_defaults_stay() {
        let current = interface(&Cli::command(), "channels");
        let released: Vec<_> = include_str!("released.txt").lines().collect();
        let lost: Vec<_> = released
            .iter()
            .filter(|line| !current.iter().any(|it| it == **line))
            .collect();
        assert!(released.len() > 100 && lost.is_empty(), "{lost:#?}");
    }

    #[test]
    fn every_command_has_an_example() {
        let mut pending = vec![Cli::command()];
        pending[0].clone().debug_assert();
        while let Some(command) = pending.pop() {
            let example = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(example.contains("channels "), "{}", command.get_name());
            pending.extend(command.get_subcommands().cloned());
        }
    }
}
