//! Runs `reqsign`'s credential providers under our deadlines and limits.

use std::collections::HashMap;
use std::error::Error as _;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Env, Error, FileRead, HttpSend, ProvideCredentialDyn,
};
use tokio::io::AsyncReadExt;

use super::crypto::Ring;
use super::environment::variable;
use crate::runtime::blocking;
use crate::runtime::retry::RetryError;
use crate::source::failure::{FetchError, FetchResult, permanent, refusal};
use crate::source::http::Http;

const MAX_CREDENTIAL_BYTES: usize = 4 << 20;
/// A metadata service is on the machine itself, and away from its cloud nothing answers at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// A place to look for a credential, and what to call it in an error.
pub type Link<'a, C> = (&'static str, &'a dyn ProvideCredentialDyn<Credential = C>);

pub fn context(http: &Http) -> Context {
    let outside = || Outside(http.clone());
    Context::new()
        .with_env(outside())
        .with_file_read(outside())
        .with_http_send(outside())
        .with_command_execute(outside())
        .with_crypto(Ring)
}

/// The first credential in `links`. One that is configured and fails ends the search, where
/// `reqsign`'s own chains would hide the cause and go on under another identity.
pub async fn first<C>(context: &Context, links: &[Link<'_, C>], advice: &str) -> FetchResult<C>
where
    C: Send + Sync + Unpin + 'static,
{
    for (name, provider) in links {
        match provider.provide_credential_dyn(context).await {
            Ok(Some(credential)) => return Ok(credential),
            Ok(None) => {}
            Err(error) => return Err(setback(&format!("no credentials from {name}"), &error)),
        }
    }
    Err(permanent(format!("no credentials were found; {advice}")))
}

/// What can safely be said of an error from `reqsign`.
pub fn setback(doing: &str, error: &Error) -> RetryError<FetchError> {
    let failure = |why: &dyn std::fmt::Display| FetchError::Other(format!("{doing}: {why}"));
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<Ours>()) {
        Some(Ours(RetryError::Final(why))) => RetryError::Final(failure(why)),
        Some(Ours(RetryError::TimedOut(why))) => RetryError::TimedOut(failure(why)),
        Some(Ours(RetryError::Transient(why, pause))) => {
            RetryError::Transient(failure(why), *pause)
        }
        None => {
            // What follows a colon, and the causes, quote files and replies.
            let message = error.to_string();
            let mut why = message.split(": ").next().unwrap_or_default().to_owned();
            if let Some(status) = error
                .context()
                .iter()
                .find_map(|note| note.strip_prefix("http_status: "))
            {
                why = format!("{why} ({status})");
            }
            match error.is_retryable() {
                true => RetryError::Transient(failure(&why), None),
                false => RetryError::Final(failure(&why)),
            }
        }
    }
}

/// A failure of our I/O, on its way through `reqsign`.
#[derive(Debug, thiserror::Error)]
#[error("the request failed")]
struct Ours(RetryError<FetchError>);

impl From<Ours> for Error {
    fn from(ours: Ours) -> Error {
        Error::unexpected(ours.to_string()).with_source(ours)
    }
}

#[derive(Debug)]
struct Outside(Http);

impl Env for Outside {
    fn var(&self, name: &str) -> Option<String> {
        variable(name).or_else(|| variable(super::aws_profile::alias(name)?))
    }

    fn vars(&self) -> HashMap<String, String> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        std::env::vars_os()
            .filter_map(text)
            .filter(|(_, value)| !value.is_empty())
            .chain(
                ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
                    .into_iter()
                    .filter_map(|name| Some((name.to_owned(), self.var(name)?))),
            )
            .collect()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        std::env::home_dir()
    }
}

impl FileRead for Outside {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>, Error> {
        let read = blocking::read(path.as_ref(), MAX_CREDENTIAL_BYTES, self.0.timeout()).await;
        read.map_err(|error| Ours(permanent(format!("{path}: {error}"))).into())
    }
}

impl HttpSend for Outside {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        // Only metadata services are asked for credentials without TLS.
        let http = match request.uri().scheme_str() {
            Some("http") => self.0.within(METADATA_TIMEOUT),
            _ => self.0.clone(),
        };
        let reply = http.send(request).await.map_err(Ours)?;
        match refusal("it", &reply) {
            transient @ RetryError::Transient(..) => Err(Ours(transient).into()),
            _ => Ok(reply),
        }
    }
}

impl CommandExecute for Outside {
    /// The program's standard error goes to ours, and so into no error's text.
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> Result<CommandOutput, Error> {
        let run = async {
            let mut child = tokio::process::Command::new(program)
                .args(arguments)
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            let mut stdout = Vec::new();
            if let Some(pipe) = child.stdout.take() {
                pipe.take(MAX_CREDENTIAL_BYTES as u64)
                    .read_to_end(&mut stdout)
                    .await?;
            }
            let status = child.wait().await?.code().unwrap_or(-1);
            std::io::Result::Ok(CommandOutput {
                status,
                stdout,
                stderr: Vec::new(),
            })
        };
        let timeout = self.0.timeout();
        match tokio::time::timeout(timeout, run).await {
            Ok(output) => {
                output.map_err(|error| Ours(permanent(format!("{program}: {error}"))).into())
            }
            Err(_) => Err(Ours(RetryError::TimedOut(FetchError::TimedOut(timeout))).into()),
        }
    }
}
