//! `history addon`, `rollback addon` and `retry addon`.

use std::time::Duration;

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Deletion, Environment, Output};
use super::printer::Printer;
use super::wait;
use crate::addon::channel::DriftMode;
use crate::addon::history::Mark;
use crate::k8s::duration::positive_duration;
use crate::monitor::Monitor;
use crate::plan::error::{Error, Problem, RollbackError, Step};
use crate::plan::facts::Verdict;
use crate::plan::outcome::Event;
use crate::plan::{Goal, Plan};
use crate::reconcile::{Depth, Pass, saved_revision};
use crate::report::history::{HistoryReport, RevisionDiff};
use crate::report::style::lines;

/// List an addon's revisions, oldest first, and what became of each
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels history addon cert-manager\n  channels history addon cert-manager --diff 1"
)]
pub struct HistoryArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    name: String,
    /// Compare this revision with the current one
    #[arg(long, value_name = "N")]
    diff: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl HistoryArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let (cluster, installation) = (&context.cluster, context.installation().await?);
        let key = installation
            .named(std::slice::from_ref(&self.name))?
            .remove(0);
        let failed = |problem: Problem| Error::of_addon(&key, problem);
        let histories = cluster.histories().await;
        let histories =
            histories.map_err(|error| failed(Problem::Request(Step::ReadHistory, error)));
        let mut history = histories?.of(&key);
        let current = history.running(&installation.addons[&key].lifecycle);
        let current = current.map(|entry| entry.number);
        let stdout = if let Some(number) = self.diff {
            let current = current.ok_or_else(|| failed(RollbackError::NotSaved.into()))?;
            let objects = async |number: u64| {
                let entry = history.numbered(number);
                let entry = entry.ok_or_else(|| {
                    failed(RollbackError::NoSuch(number, key.name.clone()).into())
                })?;
                let saved = saved_revision(cluster, entry).await;
                saved.map(|it| it.objects()).map_err(failed)
            };
            let diff = RevisionDiff::new(
                (number, &objects(number).await?),
                (current, &objects(current).await?),
            );
            self.output.render(&diff, |style| diff.render(style))
        } else {
            if let Some(entry) = history
                .entries
                .iter_mut()
                .find(|it| Some(it.number) == current)
            {
                let snapshot =
                    Monitor::snapshot(cluster, Some([key.clone()].into()), DriftMode::Ignore).await;
                let is_verified = installation.addons[&key].lifecycle.protection().is_some();
                match snapshot.verdict(&key) {
                    Verdict::Ready if !is_verified => entry.edit(&vec![Mark::SeenReady.set()]),
                    Verdict::Failing(why) => entry.edit(&vec![(
                        Mark::Cause,
                        Some(format!("it is not Ready now: {why}")),
                    )]),
                    _ => {}
                }
            }
            let report = HistoryReport::new(&history, current);
            self.output.render(&report, |style| report.render(style))
        };
        Ok(Finished { stdout, code: 0 })
    }
}

/// Put an addon back to an earlier revision, and hold it there
///
/// It needs no channel. No runner applies the rejected revision again until `channels retry addon`.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels rollback addon cert-manager\n  channels rollback addon cert-manager --to 3 --yes --wait"
)]
pub struct RollbackArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    name: String,
    /// The revision to go to [default: the last earlier one that was seen Ready, or else the previous one]
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    #[command(flatten)]
    confirmation: Confirmation,
    /// Wait until the addon is Ready
    #[arg(long, requires = "yes")]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    deletion: Deletion,
    #[command(flatten)]
    output: Output,
}

impl RollbackArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let goal = Goal::Rollback {
            name: self.name,
            to: self.to,
        };
        let reconciler = self.deletion.reconciler(context, goal);
        let mut pass = Pass::new(&reconciler, self.confirmation.depth(), None);
        let mut printer = Printer::new(&self.output, &self.confirmation, "update");
        let outcome = printer.run(&mut pass).await;
        printer.log_remarks(false);
        if self.wait && self.confirmation.yes {
            wait::follow(&reconciler, pass, outcome, Some(self.timeout), &mut printer).await;
        }
        Ok(printer.finish(&self.output))
    }
}

/// End the hold that a rollback left; the next pass applies the channel's revision again
#[derive(Args)]
#[command(after_help = "Example:\n  channels retry addon cert-manager")]
pub struct RetryArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl RetryArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let reconciler = context.reconciler(Goal::Retry(self.names));
        let mut paused = Vec::new();
        let note_paused = |plan: &Plan, _| {
            let addons = plan.addons.iter().filter(|it| it.installed.paused);
            paused = addons.map(|it| it.key.clone()).collect();
        };
        let outcome = Pass::new(&reconciler, Depth::Apply, None)
            .run(note_paused)
            .await;
        for warning in &outcome.warnings {
            tracing::warn!("{warning}");
        }
        let mut output = Vec::new();
        for (key, _) in outcome
            .events()
            .filter(|(_, event)| **event == Event::Stored)
        {
            let name = &key.name;
            if paused.contains(key) {
                tracing::warn!(
                    "addon {name:?} is paused too; `channels resume addon {name}` ends that"
                );
            }
            output.push(format!("Ended the hold on {name:?}"));
        }
        let stdout = lines(output);
        Ok(Finished { stdout, code: 0 }.unless(&outcome.errors(), 1))
    }
}
