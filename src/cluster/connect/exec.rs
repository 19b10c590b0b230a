//! Runs a kubeconfig's exec plugin, with a deadline.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::ConnectError;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// At a terminal, the plugin may be waiting for a person to sign in.
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(300);

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecCredential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<jiff::Timestamp>,
}

#[derive(Deserialize)]
struct ExecOutput {
    status: ExecCredential,
}

/// Errors name the program alone: its arguments and its output may hold credentials.
pub async fn run(plugin: &ExecConfig, timeout: Duration) -> Result<ExecCredential, ConnectError> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let timeout = if interactive {
        timeout.max(TIME_TO_SIGN_IN)
    } else {
        timeout
    };
    tokio::time::timeout(timeout, credential(program, plugin, interactive))
        .await
        .unwrap_or_else(|_| Err(PluginError::TimedOut(timeout)))
        .map_err(|why| ConnectError(format!("the kubeconfig's exec plugin {program:?} {why}")))
}

#[derive(Debug, thiserror::Error)]
enum PluginError {
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// With the kubeconfig's `installHint`.
    #[error("cannot be started: {}{}", .0, .1.as_ref().map(|hint| format!(". {}", hint.trim())).unwrap_or_default())]
    NotStarted(std::io::Error, Option<String>),
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("failed ({0})")]
    Failed(std::process::ExitStatus),
    #[error("printed no ExecCredential with a token or a certificate")]
    NoCredential,
}

async fn credential(
    program: &str,
    plugin: &ExecConfig,
    interactive: bool,
) -> Result<ExecCredential, PluginError> {
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten();
    let mut child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|pair| pair.get("name").zip(pair.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| PluginError::NotStarted(error, plugin.install_hint.clone()))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut output)
            .await?;
    }
    let status = child.wait().await?;
    if !status.success() {
        return Err(PluginError::Failed(status));
    }
    // kubectl takes YAML as well as JSON.
    serde_saphyr::from_slice::<ExecOutput>(&output)
        .ok()
        .map(|output| output.status)
        .filter(|found| found.token.is_some() || found.client_key_data.is_some())
        .ok_or(PluginError::NoCredential)
}
