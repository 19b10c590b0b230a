//! Why a request to the API server failed, and what kind of failure that is.

use std::fmt;

use serde::Deserialize;

use crate::k8s::metadata::or_default;
use crate::k8s::text::shortened;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Refused(Box<Status>),
    /// No answer, or none that we could read.
    #[error("{0}")]
    Unanswered(String),
    #[error(
        "not sent: this runner lost the Lease, so another may be writing; the next pass plans again"
    )]
    LeaseLost,
}

/// The body of a refusal.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "or_default")]
    pub details: Details,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub causes: Vec<FieldCause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FieldCause {
    pub reason: String,
    pub field: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Transient,
    /// A webhook that guards the object could not be asked.
    WebhookDown,
    /// A webhook or an admission policy said no.
    Denied,
    /// Nothing is wrong but a change to fields that cannot change.
    Immutable,
    /// Another Service holds a port or an address that this one asks for.
    Allocated,
    Invalid,
    Forbidden,
    NotFound,
    Conflict,
}

/// The server has no reason code for immutability, only these phrases.
const IMMUTABLE: &[&str] = &[
    "is immutable",
    "are immutable",
    "cannot change roleRef",
    "may not change once set",
    "may not be changed",
    "may not change fields",
    "Forbidden: updates to ",
];
/// An apply that does not fit the kind's schema comes back as 500, and always will.
const SCHEMA_MISMATCH: &[&str] = &[
    "failed to create typed patch object",
    "failed to create manager for existing fields",
];
const WEBHOOK_DOWN: &[&str] = &[
    "failed calling webhook",
    "conversion webhook for",
    "does not support dry run",
];
const DENIED: &[&str] = &["admission webhook", "ValidatingAdmissionPolicy"];
const WITHHELD: &str = "the rest of the message is withheld, as it may quote the Secret";

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

impl FieldCause {
    pub fn is_immutable(&self) -> bool {
        mentions(&self.message, IMMUTABLE)
    }
}

impl Status {
    /// Reads a refusal. What is not a `Status`, such as a proxy's page, keeps only its code.
    pub fn parse(code: u16, body: &[u8]) -> Self {
        let mut status: Self = serde_json::from_slice(body).unwrap_or_default();
        status.code = code;
        if status.message.is_empty() {
            let known = http::StatusCode::from_u16(code)
                .ok()
                .and_then(|code| code.canonical_reason());
            status.message = format!("HTTP {code} {}", known.unwrap_or("from the API server"));
        }
        status
    }

    pub fn rejection(&self) -> Rejection {
        let causes = &self.details.causes;
        match self.code {
            400 | 500 if mentions(&self.message, WEBHOOK_DOWN) => Rejection::WebhookDown,
            _ if mentions(&self.message, DENIED) => Rejection::Denied,
            500 if mentions(&self.message, SCHEMA_MISMATCH) => Rejection::Invalid,
            408 | 429 | 500 | 502..=504 => Rejection::Transient,
            401 | 403 => Rejection::Forbidden,
            404 => Rejection::NotFound,
            409 => Rejection::Conflict,
            422 if self.message.contains("is already allocated") => Rejection::Allocated,
            422 if !causes.is_empty() && causes.iter().all(FieldCause::is_immutable) => {
                Rejection::Immutable
            }
            _ => Rejection::Invalid,
        }
    }

    /// Rewrites a refusal about a Secret from the parts that cannot hold a value. Removing the
    /// values that we know would not do: a webhook can quote the old ones, or encode them.
    pub fn without_values(mut self) -> Self {
        let rejection = self.rejection();
        for cause in &mut self.details.causes {
            cause.message = if cause.is_immutable() {
                "field is immutable".to_owned()
            } else {
                cause.reason.clone()
            };
        }
        let quoted_after = |lead: &str| {
            let (_, rest) = self.message.split_once(lead)?;
            let name = rest
                .trim_start_matches([' ', '"', '\''])
                .split(['"', '\''])
                .next()?;
            Some(format!("{lead} {name:?}"))
        };
        let fields: Vec<String> = (self.details.causes.iter())
            .filter(|cause| !cause.field.is_empty())
            .map(|cause| format!("{}: {}", cause.field, cause.message))
            .collect();
        let is_plain = |phrase| self.message.contains(phrase) && rejection != Rejection::Denied;
        self.message = match rejection {
            Rejection::NotFound | Rejection::Conflict => return self,
            Rejection::Forbidden
                if is_plain("in API group")
                    || is_plain("being terminated")
                    || is_plain("exceeded quota") =>
            {
                return self;
            }
            Rejection::WebhookDown => {
                let why = [
                    "no endpoints available",
                    "not found",
                    "connection refused",
                    "deadline exceeded",
                    "dry run",
                ]
                .into_iter()
                .find(|why| self.message.contains(why));
                let webhook = quoted_after("webhook").unwrap_or_else(|| "webhook".to_owned());
                format!("failed calling {webhook}: {}", why.unwrap_or(WITHHELD))
            }
            Rejection::Denied => {
                // Only the first is the server's. What follows is in the policy's own words.
                let who = DENIED
                    .iter()
                    .min_by_key(|lead| self.message.find(*lead).unwrap_or(usize::MAX))
                    .and_then(|lead| quoted_after(lead))
                    .unwrap_or_default();
                format!("{who} denied the request; {WITHHELD}")
            }
            Rejection::Invalid if mentions(&self.message, SCHEMA_MISMATCH) => {
                let field = self
                    .message
                    .split(": ")
                    .find(|part| part.starts_with('.') && !part.contains(' '));
                format!(
                    "{}: {} is unknown or of the wrong type",
                    SCHEMA_MISMATCH[0],
                    field.unwrap_or("a field")
                )
            }
            _ if !fields.is_empty() => fields.join(", "),
            _ => format!("HTTP {} {}; {WITHHELD}", self.code, self.reason),
        };
        self
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The server prints a rejected struct whole, with the reason after it.
        const LIMIT: usize = 900;
        let length = self.message.chars().count();
        if length <= LIMIT {
            return f.write_str(&self.message);
        }
        let end: String = self.message.chars().skip(length - LIMIT / 2).collect();
        write!(f, "{}{end}", shortened(&self.message, LIMIT / 2))
    }
}

impl ApiError {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            Self::Unanswered(_) | Self::LeaseLost => None,
        }
    }

    pub fn rejection(&self) -> Rejection {
        self.status()
            .map_or(Rejection::Transient, Status::rejection)
    }

    /// Whether the server says that the object is not there. A 404 that names no object comes from
    /// a proxy or is about the path, and says nothing of it.
    pub fn is_absence(&self) -> bool {
        self.status()
            .is_some_and(|status| status.code == 404 && !status.details.name.is_empty())
    }
}

#[cfg(test)]
pub fn fixture(code: u16, message: &str, causes: &[(&str, &str)]) -> Status {
    let causes: Vec<_> = causes
        .iter()
        .map(|(field, message)| serde_json::json!({"field": field, "message": message, "reason": "FieldValueInvalid"}))
        .collect();
    let body = serde_json::json!({"message": message, "details": {"causes": causes}});
    Status::parse(code, body.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::Rejection::*;
    use super::*;

    const FROZEN: (&str, &str) = ("type", "Invalid value: \"hunter2\": field is immutable");
    const WRONG: (&str, &str) = ("data[key]", "Invalid value: \"hunter2\": too short");

    fn cases() -> Vec<(Status, Rejection)> {
        vec![
            (
                fixture(500, "etcdserver: leader changed hunter2", &[]),
                Transient,
            ),
            (
                fixture(
                    500,
                    "failed to create typed patch object (a/b): .data.key: expected string, got hunter2",
                    &[],
                ),
                Invalid,
            ),
            (
                fixture(
                    500,
                    "failed calling webhook \"a.b\": hunter2: no endpoints available",
                    &[],
                ),
                WebhookDown,
            ),
            (
                fixture(
                    403,
                    "admission webhook \"a.b\" denied the request: hunter2 in API group",
                    &[],
                ),
                Denied,
            ),
            (
                fixture(
                    422,
                    "ValidatingAdmissionPolicy 'a' with binding 'b' denied request: admission webhook hunter2",
                    &[("", "hunter2")],
                ),
                Denied,
            ),
            (fixture(422, "is invalid: hunter2", &[FROZEN]), Immutable),
            (
                fixture(422, "is invalid: hunter2", &[FROZEN, WRONG]),
                Invalid,
            ),
            (fixture(422, "is invalid: hunter2", &[]), Invalid),
            (fixture(400, "cannot decode hunter2", &[]), Invalid),
            (Status::parse(502, b"<html>hunter2"), Transient),
        ]
    }

    #[test]
    fn refusals_are_classified() {
        for (status, expected) in cases() {
            assert_eq!(status.rejection(), expected, "{status}");
        }
    }

    #[test]
    fn a_refusal_about_a_secret_keeps_its_class_and_no_value() {
        for (status, expected) in cases() {
            let safe = status.without_values();
            assert!(!format!("{safe:?}").contains("hunter2"), "{safe:?}");
            assert_eq!(safe.rejection(), expected, "{safe}");
        }
    }

    #[test]
    fn only_a_404_that_names_the_object_is_absence() {
        let refusal = |body: &str| ApiError::Refused(Box::new(Status::parse(404, body.as_bytes())));
        assert!(refusal(r#"{"details":{"name":"a"}}"#).is_absence());
        assert!(!refusal(r#"{"details":{}}"#).is_absence());
        assert!(!refusal("404 page not found").is_absence());
    }
}
