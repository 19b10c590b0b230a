//! The receiver of notices. Its URL is a secret, so nothing here shows any part of it.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use serde_json::Value;
use url::{Position, Url};

use crate::k8s::text::MASK;
use crate::runtime::retry::{RetryError, retry_after};
use crate::source::http::{Http, HttpOptions};
use crate::source::web::login;

#[derive(Debug, thiserror::Error)]
#[error(
    "--notify or CHANNELS_NOTIFY_URL is not an http or https URL; its value is not shown, as it is a secret"
)]
pub struct BadUrl;

pub struct Webhook(Url);

/// Why a notice was not taken.
#[derive(Debug, PartialEq, Eq)]
pub enum Setback {
    /// The receiver will never take this one, and may take the next.
    Refused(String),
    /// It will take none until someone has corrected the URL or the receiver.
    Misdirected(String),
    /// Takes the pause that it has asked for.
    Down(String, Option<Duration>),
}

impl Webhook {
    pub fn parse(text: &str) -> Result<Self, BadUrl> {
        let url = Url::parse(text.trim()).map_err(|_| BadUrl)?;
        let webhook = Self(url);
        let is_web = matches!(webhook.0.scheme(), "http" | "https");
        match is_web && webhook.request(&Value::Null).is_ok() {
            true => Ok(webhook),
            false => Err(BadUrl),
        }
    }

    fn request(&self, body: &Value) -> Result<Request<Bytes>, BadUrl> {
        let address = &self.0[Position::BeforeHost..Position::AfterQuery];
        let mut request = Request::post(format!("{}://{address}", self.0.scheme()))
            .header(CONTENT_TYPE, "application/json");
        if let Some(header) = login(&self.0) {
            request = request.header(AUTHORIZATION, header);
        }
        request.body(body.to_string().into()).map_err(|_| BadUrl)
    }

    /// Notices are rare, so no connection and no root certificate is kept for the next.
    pub async fn post(&self, body: &Value, timeout: Duration) -> Result<(), Setback> {
        let request = self.request(body);
        let request = request.map_err(|error| Setback::Misdirected(error.to_string()))?;
        let http = Http::new(timeout, HttpOptions::default());
        // An error of TLS names the host.
        let masked = |why: String| why.replace(self.0.host_str().unwrap_or(MASK), MASK);
        match http.send_for_head(request).await {
            Ok(reply) => judge(&reply),
            Err(RetryError::Final(why)) => Err(Setback::Misdirected(masked(why.to_string()))),
            Err(RetryError::Transient(why, _)) => Err(Setback::Down(masked(why.to_string()), None)),
            Err(RetryError::TimedOut(_)) => {
                let why = format!("the receiver did not answer within {timeout:?}");
                Err(Setback::Down(why, None))
            }
        }
    }
}

/// The body is never read, since it may echo the URL.
fn judge(reply: &Response<()>) -> Result<(), Setback> {
    let why = format!("the receiver answered {}", reply.status());
    Err(match reply.status().as_u16() {
        200..300 => return Ok(()),
        300..400 => Setback::Misdirected(format!(
            "{why}, and a redirect is not followed; give --notify the final URL"
        )),
        400 | 413 | 422 => Setback::Refused(why),
        408 | 425 | 429 | 500.. => Setback::Down(why, retry_after(reply.headers())),
        _ => Setback::Misdirected(format!("{why}; check the URL of --notify")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_is_a_delivery() {
        for (statuses, expected) in [
            (&[200, 202, 204][..], "Ok"),
            (&[400, 413, 422], "Err(Refused"),
            (&[301, 302, 307, 401, 403, 404, 410], "Err(Misdirected"),
            (&[408, 429, 500, 503], "Some(7s)"),
        ] {
            for status in statuses {
                let reply = Response::builder().status(*status).header("retry-after", 7);
                let judged = format!("{:?}", judge(&reply.body(()).unwrap()));
                assert!(judged.contains(expected), "{status}: {judged}");
            }
        }
    }

    #[test]
    fn a_login_goes_in_a_header() {
        let webhook = Webhook::parse(" https://me:pass@a.test/hook?key=1#end\n").unwrap();
        let request = webhook.request(&Value::Null).unwrap();
        assert_eq!(request.uri(), "https://a.test/hook?key=1");
        assert_eq!(request.headers()[AUTHORIZATION], "Basic bWU6cGFzcw==");
    }
}
