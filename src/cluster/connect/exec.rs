//! Runs a kubeconfig's exec plugin, with a deadline.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::error::ConnectError;
use super::sections::Section;
use crate::k8s::metadata::or_default;
use crate::runtime::tls::Identity;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// At a terminal, the plugin may be waiting for a person to sign in.
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(300);
const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    api_version: String,
    command: String,
    #[serde(deserialize_with = "or_default")]
    args: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    env: Vec<Variable>,
    install_hint: Option<String>,
    interactive_mode: Option<String>,
    provide_cluster_info: Option<bool>,
    #[serde(skip)]
    cluster: Value,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    value: String,
}

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecCredential {
    pub token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    pub expiration_timestamp: Option<jiff::Timestamp>,
}

impl ExecCredential {
    pub fn identity(&self) -> Option<Identity> {
        let [certificate, key] = [&self.client_certificate_data, &self.client_key_data]
            .map(|pem| pem.clone().unwrap_or_default().into_bytes());
        (!certificate.is_empty() || !key.is_empty()).then_some(Identity { certificate, key })
    }
}

#[derive(Debug, thiserror::Error)]
enum PluginError {
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// With the kubeconfig's `installHint`.
    #[error(
        "cannot be started: {}{}",
        .0,
        .1.as_ref().map(|hint| format!(". {}", hint.trim())).unwrap_or_default()
    )]
    NotStarted(std::io::Error, Option<String>),
    #[error("has `interactiveMode: Always`, and standard input is not a terminal")]
    NoTerminal,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("failed ({0})")]
    Failed(std::process::ExitStatus),
    #[error("printed no ExecCredential with a token or a certificate")]
    NoCredential,
    #[error("answered in another `apiVersion` than the kubeconfig's")]
    OtherVersion,
}

impl Plugin {
    pub fn read(user: &Section, mut cluster: Value) -> Result<Option<Self>, ConnectError> {
        let Some(mut plugin) = user.get::<Option<Self>>(
            "exec",
            "a mapping whose `command`, `args` and `env` values are text",
        )?
        else {
            return Ok(None);
        };
        let fault = match (
            plugin.api_version.as_str(),
            plugin.interactive_mode.as_deref().unwrap_or_default(),
        ) {
            _ if plugin.command.is_empty() => "has no `command`",
            (V1 | V1BETA1, "Never" | "IfAvailable" | "Always") | (V1BETA1, "") => "",
            (V1 | V1BETA1, _) => "needs an `interactiveMode` of Never, IfAvailable or Always",
            _ => {
                "needs the `apiVersion` client.authentication.k8s.io/v1 or v1beta1; write the kubeconfig again with a current version of its tool"
            }
        };
        if !fault.is_empty() {
            return Err(user.error("exec", format!("the exec plugin {fault}")));
        } else if plugin.command.contains('/') {
            plugin.command = user.resolve(&plugin.command).to_string_lossy().into_owned();
        }
        cluster
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Ok(Some(Self { cluster, ..plugin }))
    }

    /// Errors name the program alone: its arguments and its output may hold credentials.
    pub async fn run(&self, timeout: Duration) -> Result<ExecCredential, ConnectError> {
        let interactive =
            self.interactive_mode.as_deref() != Some("Never") && std::io::stdin().is_terminal();
        let timeout = if interactive {
            timeout.max(TIME_TO_SIGN_IN)
        } else {
            timeout
        };
        tokio::time::timeout(timeout, self.credential(interactive))
            .await
            .unwrap_or(Err(PluginError::TimedOut(timeout)))
            .map_err(|why| {
                ConnectError(format!(
                    "the kubeconfig's exec plugin {:?} {why}",
                    self.command
                ))
            })
    }

    async fn credential(&self, interactive: bool) -> Result<ExecCredential, PluginError> {
        if !interactive && self.interactive_mode.as_deref() == Some("Always") {
            return Err(PluginError::NoTerminal);
        }
        let mut request = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
        if self.provide_cluster_info == Some(true) {
            request["spec"]["cluster"] = self.cluster.clone();
        }
        let mut child = Command::new(&self.command)
            .args(&self.args)
            .envs(
                self.env
                    .iter()
                    .map(|variable| (&variable.name, &variable.value)),
            )
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(if interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| PluginError::NotStarted(error, self.install_hint.clone()))?;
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
        let answer = crate::yaml::documents(&output)
            .flatten()
            .next()
            .ok_or(PluginError::NoCredential)?
            .value;
        if answer["apiVersion"]
            .as_str()
            .is_some_and(|version| version != self.api_version)
        {
            return Err(PluginError::OtherVersion);
        }
        let has_one = |found: &ExecCredential| {
            found.token.as_ref().is_some_and(|it| !it.is_empty()) || found.identity().is_some()
        };
        ExecCredential::deserialize(&answer["status"])
            .ok()
            .filter(has_one)
            .ok_or(PluginError::NoCredential)
    }
}
