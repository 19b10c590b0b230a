//! `apply channel`, once or as the loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::TcpListener;
use std::time::Duration;

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Environment, Output, Planning, duration, positive_duration};
use super::logging::LogFormat;
use super::printer::Printer;
use super::{screen, wait};
use crate::addon::error::Error;
use crate::daemon::{self, Readiness};
use crate::k8s::node_roles;
use crate::plan::live::WatchCache;
use crate::plan::outcome::Outcome;
use crate::reconcile::{Depth, Novelty, Pass, Reconciler};
use crate::report::changes::Changes;

/// Install and upgrade the addons of one or more channels
///
/// Exits 1 if any addon fails; the others are applied all the same.
#[derive(Args)]
#[command(after_help = "Examples:
  channels apply channel channels/stable.yaml
  channels apply channel channels/stable.yaml --yes --wait
  channels apply channel s3://bucket/cluster/addons/bootstrap-channel.yaml --yes --interval 1m")]
pub struct ApplyArgs {
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    planning: Planning,
    /// Wait until the addons are Ready
    #[arg(long, requires = "yes", conflicts_with = "interval")]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
    /// Apply again at this interval, for ever, and serve the probes
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "The loop")]
    interval: Option<Duration>,
    /// Where to serve /readyz, /livez and /metrics
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "127.0.0.1:3986",
        help_heading = "The loop"
    )]
    listen: String,
    /// What /readyz needs
    #[arg(
        long,
        value_name = "MODE",
        default_value = "applied",
        help_heading = "The loop"
    )]
    readiness: Readiness,
    /// The node to label, before the addons
    #[arg(long, value_name = "NAME", help_heading = "This node")]
    node_name: Option<String>,
    /// Its labels, as KEY or KEY=VALUE, beside the three that kOps gives every control-plane node
    #[arg(
        long,
        value_name = "LABELS",
        value_delimiter = ',',
        help_heading = "This node"
    )]
    node_labels: Vec<String>,
    /// Leave those three out, for a control plane that is split by role
    #[arg(long, help_heading = "This node")]
    node_labels_only: bool,
}

impl ApplyArgs {
    pub fn is_loop(&self) -> bool {
        self.interval.is_some_and(|interval| !interval.is_zero())
    }

    fn node(&self) -> Option<(String, BTreeMap<String, String>)> {
        let pairs = self
            .node_labels
            .iter()
            .map(|label| label.trim())
            .filter(|label| !label.is_empty());
        let given = pairs
            .map(|label| label.split_once('=').unwrap_or((label, "")))
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let name = self.node_name.clone().filter(|name| !name.is_empty())?;
        Some((
            name,
            node_roles::node_labels(&given.collect(), self.node_labels_only),
        ))
    }

    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let reconciler = Reconciler {
            node: self.node(),
            ..self.planning.reconciler(context)?
        };
        if let Some(interval) = self.interval.filter(|_| self.is_loop()) {
            return self.run_loop(context, reconciler, interval).await;
        }
        let mut printer = self.printer(self.output.is_text());
        let mut pass = reconciler.pass(self.depth(), None);
        let outcome = self.run_pass(&mut pass, &mut printer).await;
        printer
            .changes
            .remarks(true)
            .iter()
            .for_each(|remark| tracing::warn!("{remark}"));
        if self.wait && self.confirmation.yes && printer.changes.errors.is_empty() {
            wait::until_ready(
                &reconciler.cluster,
                pass,
                outcome,
                self.timeout,
                &mut printer,
            )
            .await;
        }
        let changes = printer.changes;
        Ok(Finished {
            stdout: self.output.render(&changes, |_| String::new()),
            code: 0,
        }
        .unless(&changes.errors, 1))
    }

    fn depth(&self) -> Depth {
        if self.confirmation.yes {
            Depth::Apply
        } else {
            Depth::Outline
        }
    }

    fn printer(&self, prints: bool) -> Printer {
        Printer {
            changes: Changes::default(),
            style: prints.then(|| self.output.style()),
            confirmed: self.confirmation.yes,
        }
    }

    async fn run_pass(&self, pass: &mut Pass<'_>, printer: &mut Printer) -> Outcome {
        let outcome = match self.confirmation.yes {
            true => {
                pass.run(|plan, novelty| printer.show_plan(plan, novelty))
                    .await
            }
            false => match pass.preview().await {
                Ok(plan) => {
                    printer.show_plan(&plan, Novelty::First);
                    Outcome::of_preview(&plan)
                }
                Err(error) => error.into(),
            },
        };
        printer.show_outcome(&outcome);
        outcome
    }

    async fn run_loop(
        &self,
        context: &Environment,
        reconciler: Reconciler,
        interval: Duration,
    ) -> Result<Finished, CommandError> {
        // Go's way to say every address.
        let address = if self.listen.starts_with(':') {
            format!("0.0.0.0{}", self.listen)
        } else {
            self.listen.clone()
        };
        let listener = TcpListener::bind(&address).map_err(|error| {
            CommandError(format!(
                "cannot listen on {address}: {error}; --listen takes another address"
            ))
        })?;
        tracing::info!(
            "channels {} serves its probes on {}",
            env!("CARGO_PKG_VERSION"),
            listener.local_addr()?
        );
        // A container's two streams end up in one log, where a table would break the JSON lines.
        let prints = self.output.is_text() && context.log_format == LogFormat::Text;
        let remarked = RefCell::new(Vec::new());
        let pass = async |reconciler: &Reconciler, watch_cache: Option<&WatchCache>| {
            let mut printer = self.printer(prints);
            let outcome = self
                .run_pass(
                    &mut reconciler.pass(self.depth(), watch_cache),
                    &mut printer,
                )
                .await;
            let changes = printer.changes;
            screen::print(&self.output.render(&changes, |_| String::new()));
            // The watches report drift, and everything else is said once.
            let before = remarked.replace(changes.remarks(false));
            remarked
                .borrow()
                .iter()
                .filter(|remark| !before.contains(remark))
                .for_each(|remark| tracing::warn!("{remark}"));
            outcome
                .deleted
                .iter()
                .for_each(|(addon, id)| tracing::info!(addon = addon.name, "deleted {id}"));
            outcome
                .released
                .iter()
                .for_each(|(addon, id)| tracing::info!(addon = addon.name, "released {id}"));
            Error::summarised(&changes.errors)
                .iter()
                .for_each(|line| tracing::error!("{line}"));
            outcome
        };
        daemon::run(
            reconciler,
            listener,
            daemon::Options {
                interval,
                readiness: self.readiness,
                writes: self.confirmation.yes,
            },
            pass,
        )
        .await?;
        Ok(Finished::quiet(0))
    }
}
