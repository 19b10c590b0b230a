//! What `helm repo add` and `helm registry login` have stored.

use std::path::PathBuf;

use serde::Deserialize;

use super::error::SourceError;
use crate::yaml;

/// It has no `Debug`, as it may hold a password.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownRepository {
    pub name: String,
    pub url: String,
    pub username: String,
    pub password: String,
    pub ca_file: String,
}

fn variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|it| !it.is_empty());
    value.map(PathBuf::from)
}

fn folder() -> Option<PathBuf> {
    let in_home = match cfg!(target_os = "macos") {
        true => "Library/Preferences/helm",
        false => ".config/helm",
    };
    variable("HELM_CONFIG_HOME")
        .or_else(|| Some(variable("XDG_CONFIG_HOME")?.join("helm")))
        .or_else(|| Some(variable("HOME")?.join(in_home)))
}

/// The file of logins, which is in the format of Docker's.
pub fn registry_logins() -> Option<PathBuf> {
    variable("HELM_REGISTRY_CONFIG").or_else(|| Some(folder()?.join("registry/config.json")))
}

pub fn repositories() -> Result<Vec<KnownRepository>, SourceError> {
    let path = variable("HELM_REPOSITORY_CONFIG");
    let path = path.or_else(|| Some(folder()?.join("repositories.yaml")));
    let Some(path) = path.filter(|it| it.exists()) else {
        return Ok(Vec::new());
    };
    let unread = |why: &dyn std::fmt::Display| SourceError(format!("cannot read {path:?}: {why}"));
    let bytes = std::fs::read(&path).map_err(|error| unread(&error))?;
    let document = yaml::documents(&bytes).next().transpose();
    let document = document.map_err(|error| unread(&error))?;
    let listed = document.and_then(|it| it.value.get("repositories").cloned());
    // The parser's own message could quote a password.
    serde_json::from_value::<Option<_>>(listed.unwrap_or_default())
        .map(Option::unwrap_or_default)
        .map_err(|_| unread(&"it is not a list of Helm's repositories"))
}
