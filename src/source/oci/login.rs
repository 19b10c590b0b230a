//! Docker's login for a registry: from its config file, or from a credential helper.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::reference::{DOCKER_HUB, registry_of};
use crate::runtime::blocking;
use crate::runtime::retry::RetryError;
use crate::source::failure::{FetchError, FetchResult, permanent};

const MAX_BYTES: usize = 4 << 20;
/// What Docker files its login for Docker Hub under.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// The protocol's words for a helper that works and has no login for the host.
const NOT_FOUND: &str = "credentials not found in native keychain";

#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum Login {
    None,
    /// `USER:PASSWORD`.
    Password(Vec<u8>),
    /// Exchanged for a token, as OAuth's refresh token.
    IdentityToken(String),
    /// Given to the registry as it is.
    RegistryToken(String),
}

/// The login, and where it was looked for. It is read anew each time, so it may rotate on disk.
pub async fn find(
    host: &str,
    first: Option<&Path>,
    timeout: Duration,
) -> FetchResult<(Login, String)> {
    if let Some(path) = first {
        let found = find_in(path, host, timeout).await?;
        if !matches!(found.0, Login::None) {
            return Ok(found);
        }
    }
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let folder = variable("DOCKER_CONFIG").map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(PathBuf::from(variable("HOME")?).join(".docker")))
    else {
        return Ok((Login::None, "DOCKER_CONFIG, which is not set".into()));
    };
    find_in(&folder.join("config.json"), host, timeout).await
}

async fn find_in(path: &Path, host: &str, timeout: Duration) -> FetchResult<(Login, String)> {
    let file = path.display().to_string();
    let bytes = match blocking::read(path, MAX_BYTES, timeout).await {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(permanent(format!("cannot read {file}: {error}"))),
    };
    if bytes.trim_ascii().is_empty() {
        return Ok((Login::None, file));
    }
    // An error in the syntax has a position, and quotes nothing.
    let config: Value = serde_json::from_slice(&bytes)
        .map_err(|error| permanent(format!("{file} is not JSON: {error}")))?;
    let helper = entries(&config["credHelpers"], host).next();
    let helper = helper.unwrap_or(&config["credsStore"]).as_str();
    if let Some(helper) = helper.filter(|name| !name.is_empty()) {
        let program = format!("docker-credential-{helper}");
        if let Some(login) = ask_helper(&program, &file, host, timeout).await? {
            return Ok((login, program));
        }
    }
    let login = in_auths(&config, host).ok_or_else(|| {
        permanent(format!(
            "in {file}, the `auth` for {host} is not USER:PASSWORD in base64"
        ))
    })?;
    Ok((login, file))
}

/// The values for a host, whose key may be written as a URL. The plainest key comes first.
fn entries<'a>(map: &'a Value, host: &'a str) -> impl Iterator<Item = &'a Value> {
    let is_for_host = move |key: &str| {
        let address = key.split_once("://").map_or(key, |(_, rest)| rest);
        registry_of(address.split('/').next().unwrap_or_default()) == host
    };
    let all = map.as_object().into_iter().flatten();
    let others = all.filter(move |(key, _)| is_for_host(key));
    let plainest = map.get(key_of(host));
    plainest.into_iter().chain(others.map(|(_, value)| value))
}

fn key_of(host: &str) -> &str {
    match host {
        DOCKER_HUB => DOCKER_HUB_KEY,
        _ => host,
    }
}

/// `None` if the entry is malformed.
fn in_auths(config: &Value, host: &str) -> Option<Login> {
    for entry in entries(&config["auths"], host) {
        let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
        if let Some(token) = field("registrytoken") {
            return Some(Login::RegistryToken(token.into()));
        }
        if let Some(token) = field("identitytoken") {
            return Some(Login::IdentityToken(token.into()));
        }
        if let Some(auth) = field("auth") {
            let auth = auth.replace(['\r', '\n', '='], "");
            let pair = STANDARD_NO_PAD.decode(auth).ok()?;
            return pair.contains(&b':').then_some(Login::Password(pair));
        }
        if let Some((user, password)) = field("username").zip(field("password")) {
            return Some(Login::Password(format!("{user}:{password}").into()));
        }
    }
    Some(Login::None)
}

/// What the helper prints is never quoted. Its standard error goes to ours.
async fn ask_helper(
    program: &str,
    file: &str,
    host: &str,
    timeout: Duration,
) -> FetchResult<Option<Login>> {
    let about = |why: &str| format!("{program}, which {file} names, {why}");
    if program.contains('/') {
        return Err(permanent(about("is not the name of a program on PATH")));
    }
    let Ok(ran) = tokio::time::timeout(timeout, run(program, key_of(host))).await else {
        let why = about(&FetchError::TimedOut(timeout).to_string());
        return Err(RetryError::TimedOut(FetchError::Other(why)));
    };
    let (status, output) =
        ran.map_err(|error| permanent(about(&format!("cannot be run: {error}"))))?;
    if !status.success() {
        return match output.trim_ascii() == NOT_FOUND.as_bytes() {
            true => Ok(None),
            false => Err(permanent(about(&format!(
                "failed ({status}); to see why, run `echo {} | {program} get`",
                key_of(host)
            )))),
        };
    }
    let answer: Value = serde_json::from_slice(&output).unwrap_or_default();
    match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        (_, Some("")) => Ok(None),
        (Some("<token>"), Some(token)) => Ok(Some(Login::IdentityToken(token.into()))),
        (Some(user), Some(secret)) => Ok(Some(Login::Password(format!("{user}:{secret}").into()))),
        _ => Err(permanent(about("printed no Username and Secret in JSON"))),
    }
}

async fn run(program: &str, key: &str) -> io::Result<(std::process::ExitStatus, Vec<u8>)> {
    let mut child = tokio::process::Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut pipe) = child.stdin.take() {
        // A helper that serves one registry may answer without reading.
        let _ = pipe.write_all(key.as_bytes()).await;
    }
    let mut output = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(MAX_BYTES as u64).read_to_end(&mut output).await?;
    }
    Ok((child.wait().await?, output))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_for_one_host_however_that_is_spelt() {
        for (key, host, is_found) in [
            ("h.test", "h.test", true),
            ("https://H.test/v2/", "h.test", true),
            ("http://h.test:5000", "h.test:5000", true),
            (DOCKER_HUB_KEY, DOCKER_HUB, true),
            ("docker.io", DOCKER_HUB, true),
            ("h.test", "h.test:5000", false),
            ("h.test", "h.test.other.test", false),
            ("other.test/h.test", "h.test", false),
        ] {
            let config = json!({"auths": {key: {"auth": "YTpiYw=="}}});
            let expected = match is_found {
                true => Login::Password(b"a:bc".into()),
                false => Login::None,
            };
            assert_eq!(in_auths(&config, host), Some(expected), "{key} {host}");
        }
    }
}
