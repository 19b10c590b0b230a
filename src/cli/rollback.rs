//! `history addon`, `rollback addon` and `retry addon`.

use std::time::Duration;

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Deletion, Environment, Output};
use super::printer::Printer;
use super::wait;
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::history::Mark;
use crate::addon::record::AnnotationPatch;
use crate::k8s::duration::positive_duration;
use crate::monitor::Monitor;
use crate::plan::rollout::Verdict;
use crate::reconcile::{Depth, RollbackRequest};
use crate::report::history::{HistoryReport, RevisionDiff};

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
        let failed = |why: String| Error::of_addon(&key, why);
        let histories = cluster.histories().await;
        let mut history = histories
            .map_err(|error| failed(format!("its history cannot be read: {error}")))?
            .of(&key);
        let current = history
            .running(&installation.addons[&key])
            .map(|entry| entry.number);
        let stdout = if let Some(number) = self.diff {
            let current = current.ok_or_else(|| {
                failed("the revision that runs is not in its history, so there is nothing to compare with".to_owned())
            })?;
            let objects = async |number: u64| {
                let entry = history.numbered(number).ok_or_else(|| {
                    failed(format!("its history has no revision {number}; without --diff this lists those that it has"))
                })?;
                let saved = cluster.saved_revision(entry).await;
                saved
                    .map(|it| it.objects())
                    .map_err(|error| failed(format!("revision {number} cannot be read: {error}")))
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
                .find(|entry| Some(entry.number) == current && !entry.is(Mark::SeenReady))
            {
                let snapshot =
                    Monitor::snapshot(cluster, Some([key.clone()].into()), DriftMode::Ignore).await;
                entry
                    .marks
                    .extend((snapshot.verdict(&key) == Verdict::Ready).then_some(Mark::SeenReady));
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
        let (reconciler, yes) = (self.deletion.reconciler(context), self.confirmation.yes);
        let mut pass = reconciler.pass(if yes { Depth::Apply } else { Depth::Outline }, None);
        pass.rollback = Some(RollbackRequest::new(self.name, self.to));
        let mut printer = Printer::new(self.output.is_text().then(|| self.output.style()), yes);
        let outcome = printer.run(&mut pass).await;
        printer
            .changes
            .remarks(false)
            .iter()
            .for_each(|remark| tracing::warn!("{remark}"));
        if self.wait && yes {
            wait::until_ready(&reconciler, pass, outcome, self.timeout, &mut printer).await;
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
        let installation = context.installation().await?;
        let (keys, mut patches) = (installation.named(&self.names)?, Vec::new());
        for key in &keys {
            let installed = &installation.addons[key];
            if installed.rollback.is_none() {
                return Err(Error::of_addon(
                    key,
                    "no rollback holds it, so there is nothing to retry",
                )
                .into());
            } else if installed.paused {
                tracing::warn!(
                    "addon {:?} is paused too; `channels resume addon {}` ends that",
                    key.name,
                    key.name
                );
            }
            // Once the record names what runs, every runner finds the channel's revision due.
            patches.push(AnnotationPatch::record(key, installed.record.as_ref()));
            patches.extend(installed.end_rollback(key));
        }
        Ok(context.annotate(&keys, patches, "Ended the hold on").await)
    }
}
