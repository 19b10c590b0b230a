//! How one attempt to read from a source fails, and whether another is worth making.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};

use crate::runtime::retry::{RetryError, retry_after};
use crate::yaml::MAX_FILE_BYTES;

pub type FetchResult<T> = Result<T, RetryError<FetchError>>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("timed out after {0:?}; --request-timeout sets the limit")]
    TimedOut(Duration),
    #[error("{1}")]
    Answered(StatusCode, String),
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for FetchError {
    fn from(error: io::Error) -> FetchError {
        match error.kind() {
            io::ErrorKind::FileTooLarge => FetchError::TooLarge,
            _ => FetchError::Other(error.to_string()),
        }
    }
}

/// A failure that another attempt would only repeat.
pub fn permanent(why: impl Into<String>) -> RetryError<FetchError> {
    RetryError::Final(FetchError::Other(why.into()))
}

/// The body of a `200 OK`. Any other reply is a failure, a partial or an empty one included.
pub fn content(reply: Response<Bytes>) -> FetchResult<Bytes> {
    match reply.status() {
        StatusCode::OK => Ok(reply.into_body()),
        _ => Err(refusal("the server", &reply)),
    }
}

/// A reply that is not a success. Its body is left out, since some servers echo the request's
/// credentials there, but for the store's code for the error.
pub fn refusal(who: &str, reply: &Response<Bytes>) -> RetryError<FetchError> {
    let status = reply.status();
    let text = match error_field(reply.body(), "Code") {
        Some(code) => format!("{who} answered {status} ({code})"),
        None => format!("{who} answered {status}"),
    };
    let failure = FetchError::Answered(status, text);
    match status.as_u16() {
        408 | 429 | 500 | 502..=504 => RetryError::Transient(failure, retry_after(reply.headers())),
        _ => RetryError::Final(failure),
    }
}

/// A short word in the XML of an error from S3 or Azure, such as its `Code`.
pub fn error_field<'a>(body: &'a [u8], name: &str) -> Option<&'a str> {
    let (_, rest) = std::str::from_utf8(body)
        .ok()?
        .split_once(&format!("<{name}>"))?;
    let (word, _) = rest.split_once('<')?;
    is_word(word).then_some(word)
}

/// Whether text from a server is fit to show, or to put in a host's name.
pub fn is_word(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
