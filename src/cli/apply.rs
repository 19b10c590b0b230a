//! `apply channel`, once or as the loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::TcpListener;
use std::time::Duration;

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Environment, Output, Planning};
use super::logging::LogFormat;
use super::printer::Printer;
use super::{screen, wait};
use crate::daemon::{self, Readiness};
use crate::k8s::duration::{duration, positive_duration};
use crate::k8s::node_roles;
use crate::notify::{Notifier, Webhook};
use crate::plan::error::Error;
use crate::plan::live::WatchCache;
use crate::plan::notices;
use crate::plan::outcome::Event;
use crate::reconcile::{Mode, Pass, Reconciler};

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
    /// Where to serve /readyz, /livez, /metrics and /status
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
    /// Post a notice of each upgrade, failure, rollback and lasting fault to this webhook
    #[arg(
        long,
        value_name = "URL",
        env = "CHANNELS_NOTIFY_URL",
        hide_env_values = true,
        help_heading = "Notices"
    )]
    notify: Option<String>,
    /// What notices call this cluster [default: its name in kOps or the kubeconfig]
    #[arg(
        long,
        value_name = "NAME",
        env = "CHANNELS_CLUSTER_NAME",
        help_heading = "Notices"
    )]
    cluster_name: Option<String>,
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

    /// The URL is checked here, since clap would quote it in its error.
    fn notifier(&self, reconciler: &Reconciler) -> Result<Option<Notifier>, CommandError> {
        let given = |text: &Option<String>| text.clone().filter(|it| !it.trim().is_empty());
        let Some(url) = given(&self.notify) else {
            return Ok(None);
        };
        let (webhook, name) = (Webhook::parse(&url)?, given(&self.cluster_name));
        let notifier = || Notifier::new(&reconciler.cluster, webhook, name, &reconciler.channels);
        Ok(self.confirmation.yes.then(notifier))
    }

    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let reconciler = Reconciler {
            node: self.node(),
            mode: if self.is_loop() {
                Mode::Loop
            } else {
                Mode::OneOff
            },
            ..self.planning.reconciler(context)?
        };
        if let Some(interval) = self.interval.filter(|_| self.is_loop()) {
            return self.run_loop(context, reconciler, interval).await;
        }
        let mut printer = Printer::new(&self.output, &self.confirmation, "update");
        let notifier = self.notifier(&reconciler)?;
        let work = Box::pin(async {
            let mut pass = Pass::new(&reconciler, self.confirmation.depth(), None);
            let outcome = printer.run(&mut pass).await;
            printer.log_remarks(true);
            let failures = notices::failures(&outcome);
            if self.confirmation.yes {
                let timeout = self.wait.then_some(self.timeout);
                wait::follow(&reconciler, pass, outcome, timeout, &mut printer).await;
            }
            failures
        });
        match notifier {
            Some(notifier) => notifier.around(work).await,
            None => drop(work.await),
        }
        Ok(printer.finish(&self.output))
    }

    async fn run_loop(
        &self,
        context: &Environment,
        reconciler: Reconciler,
        interval: Duration,
    ) -> Result<Finished, CommandError> {
        let notifier = self.notifier(&reconciler)?;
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
        let prints = context.log_format == LogFormat::Text;
        let remarked = RefCell::new(Vec::new());
        let pass = async |reconciler: &Reconciler, watch_cache: Option<&WatchCache>| {
            let mut printer = Printer::new(&self.output, &self.confirmation, "update");
            printer.style.take_if(|_| !prints);
            let mut pass = Pass::new(reconciler, self.confirmation.depth(), watch_cache);
            let outcome = printer.run(&mut pass).await;
            let changes = printer.changes;
            screen::print(&self.output.render(&changes, |_| String::new()));
            // The watches report drift, and everything else is said once.
            let before = remarked.replace(changes.remarks(false));
            remarked
                .borrow()
                .iter()
                .filter(|remark| !before.contains(remark))
                .for_each(|remark| tracing::warn!("{remark}"));
            for (addon, event) in outcome.events() {
                match event {
                    Event::Deleted(id) | Event::PodDeleted(id) => {
                        tracing::info!(addon = addon.name, "deleted {id}")
                    }
                    Event::Disowned(id) => tracing::info!(addon = addon.name, "released {id}"),
                    _ => {}
                }
            }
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
                notifier,
            },
            pass,
        )
        .await?;
        Ok(Finished::quiet(0))
    }
}
