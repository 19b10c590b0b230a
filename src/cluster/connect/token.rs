//! Bearer tokens that change while a client lives: from a file, or from an exec plugin.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig};
use tokio::sync::Mutex;

use super::{ConnectError, exec};
use crate::runtime::blocking;

const MAX_TOKEN_BYTES: usize = 1 << 20;
const REREAD_FILE_AFTER: SignedDuration = SignedDuration::from_secs(60);
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_secs(10);

pub struct Token {
    origin: Origin,
    timeout: Duration,
    current: Mutex<Current>,
}

enum Origin {
    File(PathBuf),
    Plugin(Box<ExecConfig>),
}

struct Current {
    header: HeaderValue,
    renew_at: Timestamp,
}

impl Token {
    /// Takes the token file and the plugin out of `user`, leaving what does not change.
    /// A certificate from the plugin is put in their place.
    pub async fn take_from(
        user: &mut AuthInfo,
        timeout: Duration,
    ) -> Result<Option<Token>, ConnectError> {
        let (origin, current) = match (user.token_file.take(), user.exec.take()) {
            (Some(path), _) => match from_file(path.as_ref(), timeout).await {
                Ok(current) => (Origin::File(path.into()), current),
                Err(_) if user.token.is_some() => return Ok(None),
                Err(error) => return Err(error),
            },
            (None, Some(plugin)) if user.token.is_none() => {
                let credential = exec::run(&plugin, timeout).await?;
                if let (Some(certificate), Some(key)) = (
                    &credential.client_certificate_data,
                    &credential.client_key_data,
                ) {
                    user.client_certificate_data = Some(STANDARD.encode(certificate));
                    user.client_key_data = Some(STANDARD.encode(key).into());
                    if credential.token.is_none() {
                        return Ok(None);
                    }
                }
                (Origin::Plugin(Box::new(plugin)), from_plugin(credential)?)
            }
            (None, _) => return Ok(None),
        };
        user.token = None;
        Ok(Some(Token {
            origin,
            timeout,
            current: Mutex::new(current),
        }))
    }

    /// The value of `Authorization`, renewed first if it is due.
    pub async fn header(&self) -> Result<HeaderValue, ConnectError> {
        let mut current = self.current.lock().await;
        if Timestamp::now() >= current.renew_at {
            match &self.origin {
                // As with kubectl, the last token serves while its file is away.
                Origin::File(path) => {
                    if let Ok(renewed) = from_file(path, self.timeout).await {
                        *current = renewed;
                    }
                }
                Origin::Plugin(plugin) => {
                    *current = from_plugin(exec::run(plugin, self.timeout).await?)?
                }
            }
        }
        Ok(current.header.clone())
    }

    /// The server refused `header`, so the next request gets a new one.
    pub async fn refused(&self, header: &HeaderValue) {
        let mut current = self.current.lock().await;
        if current.header == header {
            current.renew_at = Timestamp::MIN;
        }
    }
}

async fn from_file(path: &Path, timeout: Duration) -> Result<Current, ConnectError> {
    let failed = |why: String| ConnectError(format!("token file {}: {why}", path.display()));
    let bytes = blocking::read(path, MAX_TOKEN_BYTES, timeout).await;
    let bytes = bytes.map_err(|error| failed(error.to_string()))?;
    Ok(Current {
        header: bearer(&bytes).ok_or_else(|| failed("it does not hold one token".into()))?,
        renew_at: Timestamp::now() + REREAD_FILE_AFTER,
    })
}

fn from_plugin(credential: exec::ExecCredential) -> Result<Current, ConnectError> {
    let header = bearer(credential.token.unwrap_or_default().as_bytes())
        .ok_or_else(|| ConnectError("the kubeconfig's exec plugin gave no usable token".into()))?;
    let renew_at = match credential.expiration_timestamp {
        Some(expiry) => expiry.checked_sub(RENEW_BEFORE_EXPIRY).unwrap_or(expiry),
        None => Timestamp::MAX,
    };
    Ok(Current { header, renew_at })
}

fn bearer(token: &[u8]) -> Option<HeaderValue> {
    let token = Some(token.trim_ascii()).filter(|token| !token.is_empty())?;
    let mut header = HeaderValue::from_bytes(&[b"Bearer ", token].concat()).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_refused_token_is_read_again_and_outlives_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\n").unwrap();
        let mut user = AuthInfo {
            token_file: Some(file.path().display().to_string()),
            ..AuthInfo::default()
        };
        let token = Token::take_from(&mut user, TIMEOUT).await.unwrap().unwrap();
        std::fs::write(&file, "two\n").unwrap();
        let first = token.header().await.unwrap();
        assert_eq!(first, "Bearer one");

        token.refused(&first).await;
        let second = token.header().await.unwrap();
        assert_eq!(second, "Bearer two");

        file.close().unwrap();
        token.refused(&second).await;
        assert_eq!(token.header().await.unwrap(), "Bearer two");
    }

    #[tokio::test]
    async fn a_plugin_runs_again_only_once_its_token_expires() {
        for (expiry, renewed) in [
            ("2001-01-01T00:00:00Z", true),
            ("2999-01-01T00:00:00Z", false),
        ] {
            let script = format!(
                r#"echo '{{"status":{{"token":"t'$$'","expirationTimestamp":"{expiry}"}}}}'"#
            );
            let plugin = ExecConfig {
                command: Some("sh".into()),
                args: Some(vec!["-c".into(), script]),
                ..ExecConfig::default()
            };
            let mut user = AuthInfo {
                exec: Some(plugin),
                ..AuthInfo::default()
            };
            let token = Token::take_from(&mut user, TIMEOUT).await.unwrap().unwrap();
            assert_eq!(
                token.header().await.unwrap() != token.header().await.unwrap(),
                renewed
            );
        }
    }
}
