//! `outdated channel` and `update channel`.

use std::time::Duration;

use clap::Args;
use semver::Version;

use super::add::AddArgs;
use super::authoring::{failure, kubernetes_version, warn_past_the_table};
use super::exit::{CommandError, Finished};
use super::flags::Output;
use super::rendering::{about, entries_to_render};
use super::secrets_flags::SecretsFlags;
use crate::addon::channel::{Diagnostic, Entry, did_you_mean};
use crate::addon::recipe::Recipe;
use crate::authoring::updates::{Policy, Report, Row, State, Step, Survey, refresh_helms_index};
use crate::k8s::duration::duration;
use crate::source::{Location, Sources};

#[derive(Args)]
struct Question {
    /// The channel's path
    file: String,
    /// Only this addon, as NAME or NAMESPACE/NAME; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Skip releases that are younger than this, such as 168h. One of unknown age is named, and never added
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    min_age: Option<Duration>,
    /// Let an update cross a major version: a change of the first number, or below 1.0.0 of the second
    #[arg(long)]
    major: bool,
    /// Prepare an upgrade to this version, such as 1.36. For each addon that will not work there, find the lowest version that works there and one minor version before
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    kubernetes_version: Option<Version>,
    #[command(flatten)]
    output: Output,
}

/// List each chart's current and newest version, or what must change for a Kubernetes upgrade
///
/// It asks Helm repositories and OCI registries, with Helm's and Docker's logins. UPDATE is what
/// `update channel` would add. Pre-releases are skipped, and so are releases whose `kubeVersion` rules
/// out the Kubernetes that the entry is rendered for. An entry that is kept for older clusters, beside
/// one of a higher version, gets only patches. Local charts, kustomizations and manifests are listed
/// as not checked. With --kubernetes-version all of them are checked, and your `helm` is run.
///
/// Exits 0 if nothing has to change, 2 if an addon is behind or will not work, and 1 on an error. A
/// repository that is down is an error for its own addons, and the others are still listed.
#[derive(Args)]
#[command(after_help = "Examples:
  channels outdated channel channel.yaml --min-age 168h
  channels outdated channel channel.yaml --kubernetes-version 1.36")]
pub struct OutdatedArgs {
    #[command(flatten)]
    question: Question,
}

/// Add and render the versions that `outdated channel` finds
///
/// Each is added as by `add addon --version`, and never a lower one. A chart that is pinned by digest
/// gets the new version's digest. An addon that fails stays as it was, and the others go on. The output
/// is Markdown, for a pull request.
///
/// Exits 0, or 1 on an error. With --kubernetes-version, it exits 2 if an addon still will not work.
#[derive(Args)]
#[command(after_help = "Examples:
  channels update channel channel.yaml --min-age 168h > pull-request.md
  channels update channel channel.yaml --only cert-manager --major")]
pub struct UpdateArgs {
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    secrets: SecretsFlags,
}

impl Question {
    async fn ask(&self, sources: &Sources) -> Result<(Vec<Entry>, Report), CommandError> {
        let location = Location::parse(&self.file)?;
        let path = location.path().ok_or_else(|| {
            CommandError(format!(
                "{location} is not on this machine; give the checkout that it is published from"
            ))
        })?;
        let (file, content) = (location.shown(), sources.fetch(&location).await?);
        let entries = entries_to_render(&content, &file)?;
        if let Some(name) = self
            .only
            .iter()
            .find(|name| !entries.iter().any(|it| it.answers_to(name)))
        {
            let hint = did_you_mean(name, entries.iter().map(|it| it.name.as_str()));
            return Err(failure(
                &file,
                &[Diagnostic::new(format!("there is no addon {name:?}{hint}"))],
            ));
        }
        let target = self.kubernetes_version.as_ref();
        warn_past_the_table(target);
        let policy = Policy {
            min_age: self.min_age,
            allows_major: self.major,
            now: jiff::Timestamp::now(),
        };
        let survey = Survey::new(
            sources,
            &location,
            path.parent().unwrap_or(path),
            &entries,
            policy,
        );
        let is_wanted =
            |entry: &Entry| self.only.is_empty() || self.only.iter().any(|it| entry.answers_to(it));
        let report = survey.run(target, is_wanted).await;
        Ok((entries, report))
    }
}

/// Logs the errors. `open` is the states for which it is 2.
fn exit_code(report: &Report, open: &[State]) -> u8 {
    for row in &report.addons {
        if let Some(error) = &row.error {
            let CommandError(text) = about(&row.name, error);
            text.lines().for_each(|line| tracing::error!("{line}"));
        }
    }
    match report.has(State::Error) {
        true => 1,
        false if open.iter().any(|it| report.has(*it)) => 2,
        false => 0,
    }
}

impl OutdatedArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (_, report) = self.question.ask(sources).await?;
        Ok(Finished {
            stdout: self
                .question
                .output
                .render(&report, |style| report.table(style)),
            code: exit_code(&report, &[State::Behind, State::Incompatible]),
        })
    }
}

impl UpdateArgs {
    async fn take(
        &self,
        row: &Row,
        entry: &Entry,
        step: &Step,
        sources: &Sources,
    ) -> Result<(), String> {
        if let Some(Recipe::Helm(recipe)) = entry.recipe() {
            refresh_helms_index(recipe)?;
        }
        let add = AddArgs::for_update(
            &self.question.file,
            entry,
            row.position,
            step,
            &self.secrets,
        );
        let prefix = format!("addon {:?}: ", entry.name);
        let added = add.run(sources).await.map(drop);
        added.map_err(|CommandError(why)| {
            format!(
                "cannot add {}: {}",
                step.version,
                why.trim_start_matches(&prefix)
            )
        })
    }

    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (entries, mut report) = self.question.ask(sources).await?;
        for row in &mut report.addons {
            let Some(step) = row.update.clone() else {
                continue;
            };
            // Entries are added at the end, so the positions of the others stay.
            match self.take(row, &entries[row.position], &step, sources).await {
                Ok(()) => row.state = State::Updated,
                Err(error) => row.fail(error),
            }
        }
        Ok(Finished {
            stdout: self
                .question
                .output
                .render(&report, |_| report.pull_request()),
            code: exit_code(&report, &[State::Incompatible]),
        })
    }
}
