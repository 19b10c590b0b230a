//! `get addons`, `delete addon`, `pause addon` and `resume addon`.

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Deletion, Environment, Output};
use super::printer::Printer;
use crate::addon::installed::Installation;
use crate::cluster::events::Event;
use crate::plan::Goal;
use crate::plan::error::{Error, Problem, Step, about};
use crate::reconcile::Pass;
use crate::report::addons::AddonsReport;
use crate::report::style::lines;

impl Environment {
    pub async fn installation(&self) -> Result<Installation, CommandError> {
        self.cluster.connect().await?;
        Ok(self
            .cluster
            .installation()
            .await
            .map_err(Step::ReadRecords.failed())?)
    }
}

/// List the addons that kOps's records say are installed
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels get addons\n  channels get addons -o jsonpath='{.addons[*].name}'"
)]
pub struct GetArgs {
    #[command(flatten)]
    output: Output,
}

impl GetArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        context.cluster.connect().await?;
        let installation = context
            .cluster
            .records()
            .await
            .map_err(Step::ReadRecords.failed())?;
        for (key, _) in installation
            .addons
            .iter()
            .filter(|(_, installed)| installed.record_is_corrupt)
        {
            tracing::warn!(
                "addon {:?}: its record on Namespace {} cannot be read; the next apply repairs it",
                key.name,
                key.namespace
            );
        }
        installation
            .deferred_warnings()
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let report = AddonsReport::new(&installation);
        Ok(Finished {
            stdout: self.output.render(&report, |style| report.render(style)),
            code: 0,
        })
    }
}

/// Remove addons: their objects, then their state and their record
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels delete addon cert-manager\n  channels delete addon cert-manager --yes"
)]
pub struct DeleteArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    deletion: Deletion,
    #[command(flatten)]
    output: Output,
}

impl DeleteArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let reconciler = self.deletion.reconciler(context, Goal::Remove(self.names));
        let mut printer = Printer::new(&self.output, &self.confirmation, "delete");
        printer
            .run(&mut Pass::new(&reconciler, self.confirmation.depth(), None))
            .await;
        printer.log_remarks(false);
        Ok(printer.finish(&self.output))
    }
}

#[derive(Args)]
pub struct PauseArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl PauseArgs {
    /// It takes no Lease, as in an incident there is no time to wait for one.
    pub async fn run(self, context: &Environment, paused: bool) -> Result<Finished, CommandError> {
        let installation = context.installation().await?;
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let verb = if paused { "Paused" } else { "Resumed" };
        let mut changed = Vec::new();
        for key in installation.named(&self.names)? {
            let installed = &installation.addons[&key];
            if let Some(hold) = installed.lifecycle.hold().filter(|_| !paused) {
                tracing::warn!("{}", about(&key, hold.describe(&key)));
            }
            match context.cluster.set_paused(&key, installed, paused).await {
                Ok(()) => {
                    output.push(format!("{verb} {:?}", key.name));
                    if installed.paused != paused {
                        changed.push(key);
                    }
                }
                Err(error) => errors.push(Error::of_addon(
                    &key,
                    Problem::Request(Step::WritePause, error),
                )),
            }
        }
        if !changed.is_empty() {
            let cluster = &context.cluster;
            let message = format!("{} by {}", verb.to_lowercase(), cluster.actor().await);
            let events = changed.into_iter().map(|addon| Event {
                addon,
                is_warning: false,
                reason: verb,
                message: message.clone(),
            });
            cluster
                .each(events, async |event| cluster.publish(&event).await)
                .await;
        }
        let stdout = lines(output);
        Ok(Finished { stdout, code: 0 }.unless(&errors, 1))
    }
}
