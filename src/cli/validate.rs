//! `validate cluster`.

use std::time::Duration;

use clap::Args;
use serde_json::Value;
use tokio::time::Instant;

use super::exit::{CommandError, Finished};
use super::flags::{Environment, Output};
use crate::addon::channel::DriftMode;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::health::validation::{Validation, Validator};
use crate::k8s::discovery::ApiResource;
use crate::k8s::duration::{duration, positive_duration};
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::report::validation;

const INVALID: u8 = 2;
/// Whole nodes and pods are large.
const PAGE: u32 = 250;

/// Check nodes, critical pods and control-plane components as kOps does, and addons too
///
/// Exits 0 if the cluster is valid, 2 if not, and 1 on an error.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels validate cluster\n  channels validate cluster --wait 10m --count 3"
)]
pub struct ValidateArgs {
    /// Keep trying for this long
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    wait: Duration,
    /// How many times in a row it must pass
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: usize,
    /// The time between tries
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    interval: Duration,
    #[command(flatten)]
    output: Output,
}

impl ValidateArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let deadline = Instant::now() + self.wait;
        let mut passes = 0;
        loop {
            let result = validate(&context.cluster).await;
            let is_valid = result
                .as_ref()
                .is_ok_and(|validation| validation.failures.is_empty());
            passes = if is_valid { passes + 1 } else { 0 };
            let is_enough = is_valid && passes >= self.count;
            // With no --wait, only a failure ends the count early.
            let is_late = Instant::now() >= deadline && !(is_valid && self.wait.is_zero());
            if is_enough || is_late {
                let validation = result?;
                if is_valid && !is_enough {
                    tracing::error!(
                        "it passed only {} in a row within --wait, of {}",
                        counted(passes, "time"),
                        self.count
                    );
                }
                let stdout = self.output.render(&validation, |style| {
                    validation::render(&validation, style.wide, style.width)
                });
                return Ok(Finished {
                    stdout,
                    code: if is_enough { 0 } else { INVALID },
                });
            }
            match result
                .as_ref()
                .map(|validation| (validation.failures.first(), validation.failures.len()))
            {
                Ok((None, _)) => tracing::info!("passed {passes} of {} times in a row", self.count),
                Ok((Some(first), count)) => tracing::warn!(
                    "will try again after {}, such as: {}",
                    counted(count, "failure"),
                    first.message
                ),
                Err(CommandError(error)) => tracing::warn!("will try again: {error}"),
            }
            let next = Instant::now() + self.interval;
            tokio::time::sleep_until(if self.wait.is_zero() {
                next
            } else {
                next.min(deadline)
            })
            .await;
        }
    }
}

async fn validate(cluster: &Cluster) -> Result<Validation, CommandError> {
    cluster.connect().await?;
    let all = |kind| Query {
        whole: true,
        page: PAGE,
        ..Query::new(&ApiResource::core(kind), "")
    };
    let mut validator = Validator::default();
    cluster
        .list(&all("Node"), |node: Value| validator.add_node(&node))
        .await
        .map_err(|error| CommandError::new(format!("cannot list the nodes: {error}")))?;
    cluster
        .list(&all("Pod"), |pod: Value| validator.add_pod(&pod))
        .await
        .map_err(|error| CommandError::new(format!("cannot list the pods: {error}")))?;
    let snapshot = Monitor::snapshot(cluster, None, DriftMode::Ignore).await;
    for error in &snapshot.errors {
        if snapshot.is_state_unreadable {
            return Err(CommandError::new(error.clone()));
        }
        tracing::warn!("{error}");
    }
    for addon in &snapshot.addons {
        let causes = addon.binding_causes();
        if !causes.is_empty() {
            validator.add_failure(
                "Addon",
                &addon.key.name,
                format!(
                    "addon {:?} is unhealthy: {}",
                    addon.key.name,
                    causes.join("; ")
                ),
            );
        }
    }
    Ok(validator.finish())
}
