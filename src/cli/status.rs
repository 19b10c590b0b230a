//! `status`, of the cluster's addons or of objects in a file.

use std::io::Read;
use std::time::Duration;

use clap::Args;
use serde_json::Value;
use tokio::sync::watch;

use super::exit::{CommandError, Finished};
use super::flags::{Environment, Output};
use super::fleet::{FleetStatus, refuse_several};
use super::screen;
use crate::addon::channel::DriftMode;
use crate::k8s::duration::duration;
use crate::monitor::{Monitor, Scope};
use crate::report::format::Format;
use crate::report::objects::ObjectsReport;
use crate::report::snapshot::StatusSnapshot;
use crate::report::status::{self, StatusReport};
use crate::source::Location;
use crate::yaml::{self, MAX_FILE_BYTES};

const NOT_READY: u8 = 2;

/// Show each addon's health, and why it is not Ready
///
/// Exits 0 if all are Ready, and 1 on an error. Exits 2 if one is not, or if its upgrade was
/// refused or rolled back automatically.
#[derive(Args)]
#[command(after_help = "Examples:
  channels status
  channels status cert-manager --watch
  channels status --context staging --context production
  kubectl get deployments,pods -A -o json | channels status -f -")]
pub struct StatusArgs {
    /// Only these: NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(value_name = "ADDON")]
    addons: Vec<String>,
    /// Keep it current
    #[arg(short, long)]
    pub watch: bool,
    /// Judge the objects in a file, or in standard input with `-`, with no cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", conflicts_with_all = ["addons", "watch"])]
    files: Vec<String>,
    /// Show the clusters of all the kubeconfig's contexts side by side, as a repeated --context does
    #[arg(long, conflicts_with_all = ["files", "watch"])]
    all_contexts: bool,
    /// Exit 2 unless what the channel offers has been Ready for this long
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "files")]
    ready_for: Option<Duration>,
    /// With `ignore`, show no drift for addons whose entry does not say
    #[arg(long, value_name = "MODE", default_value = "report")]
    drift: DriftMode,
    #[command(flatten)]
    output: Output,
}

impl StatusArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        if self.watch || !self.files.is_empty() {
            refuse_several(
                &context.contexts,
                "--watch and --filename take no more than one",
            )?;
        }
        if self.all_contexts || context.contexts.len() > 1 {
            let fleet = FleetStatus {
                all_contexts: self.all_contexts,
                addons: &self.addons,
                drift: self.drift,
                output: &self.output,
                ready_for: self.ready_for,
            };
            return fleet.run(context).await;
        }
        if !self.files.is_empty() {
            return self.judge_files(context).await;
        }
        let scope: Scope = if self.addons.is_empty() {
            context.cluster.connect().await?;
            None
        } else {
            Some(
                context
                    .installation()
                    .await?
                    .named(&self.addons)?
                    .into_iter()
                    .collect(),
            )
        };
        if self.watch {
            return self.follow(context, scope).await;
        }
        let snapshot = Monitor::snapshot(&context.cluster, scope, self.drift).await;
        for error in &snapshot.errors {
            tracing::error!("{error}");
        }
        Ok(match &snapshot.errors[..] {
            _ if snapshot.is_state_unreadable => Finished::quiet(1),
            [] => self.show(&snapshot),
            _ => Finished {
                code: 1,
                ..self.show(&snapshot)
            },
        })
    }

    fn show(&self, snapshot: &StatusSnapshot) -> Finished {
        let report = StatusReport::new(snapshot, self.ready_for);
        Finished {
            stdout: self.output.render(&report, |style| {
                status::render(snapshot, self.ready_for, style)
            }),
            code: if report.ready { 0 } else { NOT_READY },
        }
    }

    async fn follow(&self, context: &Environment, scope: Scope) -> Result<Finished, CommandError> {
        let mut monitor = Monitor::follow(&context.cluster, watch::channel(scope).1, self.drift);
        let mut shown = (String::new(), Vec::new());
        while !screen::is_closed() {
            let snapshot = monitor.next().await;
            let now = (
                if snapshot.is_state_unreadable {
                    shown.0.clone()
                } else {
                    self.show(&snapshot).stdout
                },
                snapshot.errors.clone(),
            );
            if !snapshot.settled || now == shown {
                continue;
            }
            let separator = match self.output.format {
                Format::Text | Format::Wide if screen::clear() => "",
                Format::Json => "",
                _ if shown.0.is_empty() => "",
                Format::Yaml => "---\n",
                _ => "\n",
            };
            screen::print(&format!("{separator}{}", now.0));
            now.1
                .iter()
                .for_each(|error| tracing::warn!("some health is unknown: {error}"));
            shown = now;
        }
        Ok(Finished::quiet(0))
    }

    async fn judge_files(&self, context: &Environment) -> Result<Finished, CommandError> {
        let mut objects: Vec<Value> = Vec::new();
        for file in &self.files {
            let (name, bytes) = match file.as_str() {
                "-" => ("standard input".to_owned(), standard_input().await?.into()),
                _ => {
                    let at = Location::parse(file)?;
                    (at.to_string(), context.sources.fetch(&at).await?)
                }
            };
            let known = objects.len();
            for document in yaml::documents(&bytes) {
                let document = document.map_err(|error| {
                    CommandError::new(format!("{name}:{}: {}", error.line, error.message))
                })?;
                match document.value {
                    Value::Null => {}
                    object if is_object_or_list(&object) => objects.push(object),
                    _ => {
                        return Err(CommandError::new(format!(
                            "{name}:{}: this is not a Kubernetes object",
                            document.line
                        )));
                    }
                }
            }
            // What a `kubectl` that failed leaves in a pipe must not pass for Ready.
            if objects.len() == known {
                return Err(CommandError::new(format!("{name} is empty")));
            }
        }
        let report = ObjectsReport::judge(&objects);
        let stdout = self
            .output
            .render(&report, |style| report.render(style.wide, style.width));
        Ok(Finished {
            stdout,
            code: if report.ready { 0 } else { NOT_READY },
        })
    }
}

/// An error that found its way into a pipe can be a mapping too, or the API server's `Status`.
fn is_object_or_list(document: &Value) -> bool {
    document["kind"].is_string()
        && !(document["apiVersion"] == "v1" && document["kind"] == "Status")
}

pub async fn standard_input() -> Result<Vec<u8>, CommandError> {
    let read = || {
        let mut bytes = Vec::new();
        std::io::stdin()
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    Ok(tokio::task::spawn_blocking(read).await??)
}
