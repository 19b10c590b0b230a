//! Why a request to the API server failed, and what kind of failure that is.

use kube::core::Status;
use kube::core::response::StatusCause;

use super::discovery::GroupUnavailable;
use super::text::shortened;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", abridged(&.0.message))]
    Refused(Box<Status>),
    /// No answer, or none that we could read.
    #[error("{0}")]
    Unanswered(String),
    #[error(
        "not sent: this runner lost the Lease, so another may be writing; the next pass plans again"
    )]
    LeaseLost,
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
    /// An entry of `managedFields` names an API version that lacks a field, or has gone.
    OldManagedFields,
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
const OLD_MANAGED_FIELDS: &[&str] = &[UNKNOWN_FIELD, "invalid group/version"];
/// The server has no such reason. We give it to a cause that comes from a CRD's transition rule.
const BY_TRANSITION_RULE: &str = "TransitionRule";
const WEBHOOK_DOWN: &[&str] = &[
    "failed calling webhook",
    "conversion webhook for",
    "does not support dry run",
];
const WEBHOOK: &str = "admission webhook";
const POLICY: &str = "ValidatingAdmissionPolicy";
const WITHHELD: &str = "the rest of the message is withheld, as it may quote a secret value";
const ALLOCATED: &str = "is already allocated";
const UNKNOWN_FIELD: &str = "field not declared in schema";
const COMBINATION: &[&str] = &[
    "xactly one of",
    "nly one of",
    "more than one",
    "may not be specified when",
    "mutually exclusive",
    "cannot set both",
    "cannot be both set",
];

/// A message less what is in double quotes, where the server puts names and values.
fn unquoted(message: &str) -> String {
    let (mut in_quotes, mut escaped) = (false, false);
    let is_outside = |c: &char| {
        let was_in_quotes = in_quotes;
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = in_quotes,
            '"' => in_quotes = !in_quotes,
            _ => {}
        }
        !(was_in_quotes && in_quotes)
    };
    message.chars().filter(is_outside).collect()
}

/// Whether the server's own words have one of the phrases. A user's text that it quotes may too.
fn mentions(message: &str, phrases: &[&str]) -> bool {
    let words = unquoted(message);
    phrases.iter().any(|phrase| words.contains(phrase))
}

/// Which sort of admission denied the request, told by how the message opens.
fn denier(message: &str) -> Option<&'static str> {
    let words = unquoted(message);
    let after_subject = words
        .split_once(": ")
        .filter(|(subject, _)| subject.ends_with("is forbidden"));
    let opening = after_subject.map_or(words.as_str(), |(_, rest)| rest);
    [(WEBHOOK, '"'), (POLICY, '\'')]
        .into_iter()
        .find_map(|(who, quote)| {
            opening
                .starts_with(&format!("{who} {quote}"))
                .then_some(who)
        })
}

pub fn is_immutable(cause: &StatusCause) -> bool {
    is_by_transition_rule(cause) || mentions(&cause.message, IMMUTABLE)
}

/// Whether it says that a field cannot be set together with another.
pub fn is_about_a_combination(cause: &StatusCause) -> bool {
    cause.reason == "FieldValueForbidden" || mentions(&cause.message, COMBINATION)
}

pub fn is_by_transition_rule(cause: &StatusCause) -> bool {
    cause.reason == BY_TRANSITION_RULE
}

/// What a cause says, in words that are ours and that class it as the server's did.
fn without_value(cause: &StatusCause) -> String {
    if is_immutable(cause) {
        "field is immutable".to_owned()
    } else if mentions(&cause.message, &[ALLOCATED]) {
        format!("it {ALLOCATED}")
    } else if mentions(&cause.message, COMBINATION) {
        "it and another field are mutually exclusive".to_owned()
    } else {
        cause.reason.clone()
    }
}

/// The field that does not fit the schema. The path names a list's item by its values, so it ends
/// at the first list.
fn mismatched_field(message: &str) -> Option<String> {
    let path = message.split_once(": .")?.1;
    let end = path.find(['[', ':', ' ', '\n'])?;
    Some(match path[end..].starts_with('[') {
        true => format!("a field in .{}", &path[..end]),
        false => format!(".{}", &path[..end]),
    })
}

/// The words about another object that this one needs, such as a Pod's ServiceAccount.
fn missing_object(message: &str) -> Option<String> {
    if let Some(rest) = message.strip_suffix("\" not found") {
        return Some(format!("\"{}\" not found", rest.rsplit_once('"')?.1));
    }
    let (_, name) = message
        .strip_suffix(" was found")?
        .rsplit_once(" with name ")?;
    Some(format!("no class with name {name} was found"))
}

/// The server prints a rejected struct whole, with the reason after it.
fn abridged(message: &str) -> String {
    const LIMIT: usize = 900;
    let length = message.chars().count();
    if length <= LIMIT {
        return message.to_owned();
    }
    let end: String = message.chars().skip(length - LIMIT / 2).collect();
    format!("{}{end}", shortened(message, LIMIT / 2))
}

impl From<GroupUnavailable> for ApiError {
    fn from(unavailable: GroupUnavailable) -> Self {
        Self::Unanswered(unavailable.to_string())
    }
}

impl ApiError {
    /// Reads a refusal. What is not a `Status`, such as a proxy's page, keeps only its code.
    pub fn from_reply(code: u16, body: &[u8]) -> Self {
        let mut status = serde_json::from_slice::<Status>(body)
            .unwrap_or_default()
            .with_code(code);
        if status.message.is_empty() {
            let known = http::StatusCode::from_u16(code)
                .ok()
                .and_then(|code| code.canonical_reason());
            status.message = format!("HTTP {code} {}", known.unwrap_or("from the API server"));
        }
        Self::Refused(status.boxed())
    }

    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            Self::Unanswered(_) | Self::LeaseLost => None,
        }
    }

    pub fn causes(&self) -> &[StatusCause] {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.map_or(&[], |details| &details.causes)
    }

    /// The name of the object that the refusal is about, if it gives one.
    pub fn subject(&self) -> &str {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.map_or("", |details| &details.name)
    }

    pub fn rejection(&self) -> Rejection {
        let Some(Status { code, message, .. }) = self.status() else {
            return Rejection::Transient;
        };
        let causes = self.causes();
        match code {
            400 | 500 if mentions(message, WEBHOOK_DOWN) => Rejection::WebhookDown,
            _ if denier(message).is_some() => Rejection::Denied,
            500 if mentions(message, SCHEMA_MISMATCH) => Rejection::Invalid,
            500 if mentions(message, OLD_MANAGED_FIELDS) => Rejection::OldManagedFields,
            408 | 429 | 500 | 502..=504 => Rejection::Transient,
            401 | 403 => Rejection::Forbidden,
            404 => Rejection::NotFound,
            409 => Rejection::Conflict,
            422 if mentions(message, &[ALLOCATED]) => Rejection::Allocated,
            422 if !causes.is_empty() && causes.iter().all(is_immutable) => Rejection::Immutable,
            _ => Rejection::Invalid,
        }
    }

    /// Whether a webhook or a policy said no, or a webhook could not be asked.
    pub fn is_from_admission(&self) -> bool {
        matches!(self.rejection(), Rejection::WebhookDown | Rejection::Denied)
    }

    /// Whether the user lacks the right to make the request at all. Admission gives a 403 too.
    pub fn is_unauthorised(&self) -> bool {
        let by_authorizer = |message: &str| {
            let words = unquoted(message);
            let after_subject = words.split_once("is forbidden: ");
            after_subject.is_some_and(|it| it.1.starts_with("User \"") && it.1.contains(" cannot "))
        };
        self.rejection() == Rejection::Forbidden
            && (self.status()).is_some_and(|it| it.code == 403 && by_authorizer(&it.message))
    }

    pub fn is_about_unknown_field(&self) -> bool {
        let status = self.status();
        status.is_some_and(|it| it.message.contains(UNKNOWN_FIELD))
    }

    /// The path of the first field of an apply that its kind does not have.
    pub fn unknown_field(&self) -> Option<&str> {
        let message = &self
            .status()
            .filter(|_| self.rejection() == Rejection::Invalid)?
            .message;
        let (before, _) = message.split_once(&format!(": {UNKNOWN_FIELD}"))?;
        before.rsplit(char::is_whitespace).next()
    }

    pub fn with_hint(mut self, hint: &str) -> Self {
        if let Self::Refused(status) = &mut self {
            status.message =
                (status.message).replacen(UNKNOWN_FIELD, &format!("{UNKNOWN_FIELD}{hint}"), 1);
        }
        self
    }

    /// Whether it names this webhook, policy or binding.
    pub fn names(&self, name: &str) -> bool {
        let phrases = [
            format!("webhook \"{name}\""),
            format!("Policy '{name}'"),
            format!("binding '{name}'"),
        ];
        self.status()
            .is_some_and(|status| phrases.iter().any(|it| status.message.contains(it)))
    }

    /// Has the causes that come from a rule which compares with the old value count as immutability.
    pub fn mark_transition_rules(&mut self, is_from_one: impl Fn(&StatusCause) -> bool) {
        if let Self::Refused(status) = self {
            let causes = status
                .details
                .iter_mut()
                .flat_map(|details| &mut details.causes);
            causes
                .filter(|cause| is_from_one(cause))
                .for_each(|cause| cause.reason = BY_TRANSITION_RULE.to_owned());
        }
    }

    /// Whether the server says that the object is not there. A 404 that names no object comes from
    /// a proxy or is about the path, and says nothing of it.
    pub fn is_absence(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404) && !self.subject().is_empty()
    }

    /// Rewrites a refusal about a Secret or a decrypted object from the parts that cannot hold a
    /// value. Removing the values that we know would not do: a webhook can quote the old ones, or
    /// encode them.
    pub fn without_values(self) -> Self {
        let rejection = self.rejection();
        let Self::Refused(mut status) = self else {
            return self;
        };
        let mut fields = Vec::new();
        for cause in status
            .details
            .iter_mut()
            .flat_map(|details| &mut details.causes)
        {
            cause.message = without_value(cause);
            fields.extend(
                (!cause.field.is_empty()).then(|| format!("{}: {}", cause.field, cause.message)),
            );
        }
        let message = &status.message;
        let quoted_after = |lead: &str| {
            let (_, rest) = message.split_once(lead)?;
            let quote = rest
                .trim_start()
                .chars()
                .next()
                .filter(|c| matches!(c, '"' | '\''))?;
            Some(format!(
                "{lead} {quote}{}{quote}",
                rest.split(quote).nth(1)?
            ))
        };
        status.message = match rejection {
            Rejection::NotFound | Rejection::Conflict => message.clone(),
            Rejection::Forbidden
                if mentions(
                    message,
                    &["in API group", "being terminated", "exceeded quota"],
                ) =>
            {
                let before_amounts = message.split(", requested: ").next();
                before_amounts.unwrap_or_default().to_owned()
            }
            Rejection::Forbidden if let Some(missing) = missing_object(message) => missing,
            Rejection::Forbidden if mentions(message, &["violates PodSecurity"]) => {
                format!("it violates PodSecurity; {WITHHELD}")
            }
            Rejection::OldManagedFields => {
                format!("its managedFields have an invalid group/version or field; {WITHHELD}")
            }
            Rejection::WebhookDown => {
                let reasons = [
                    "no endpoints available",
                    "not found",
                    "connection refused",
                    "deadline exceeded",
                    "dry run",
                ];
                let why = reasons.into_iter().find(|why| message.contains(why));
                let webhook = quoted_after("webhook").unwrap_or_else(|| "webhook".to_owned());
                format!("failed calling {webhook}: {}", why.unwrap_or(WITHHELD))
            }
            Rejection::Denied => {
                let mut who = denier(message).and_then(quoted_after).unwrap_or_default();
                if who.starts_with(POLICY)
                    && let Some(binding) = quoted_after(" with binding")
                {
                    who += &binding;
                }
                format!("{who} denied the request; {WITHHELD}")
            }
            Rejection::Invalid if mentions(message, SCHEMA_MISMATCH) => {
                let field = mismatched_field(message).unwrap_or_else(|| "a field".to_owned());
                let fault = match mentions(message, &[UNKNOWN_FIELD]) {
                    true => format!(": {UNKNOWN_FIELD}"),
                    false => " is of the wrong type, or repeated".to_owned(),
                };
                format!("{}: {field}{fault}", SCHEMA_MISMATCH[0])
            }
            Rejection::Allocated if fields.is_empty() => format!("a port or address {ALLOCATED}"),
            _ if !fields.is_empty() => fields.join(", "),
            _ => format!("HTTP {} {}; {WITHHELD}", status.code, status.reason),
        };
        Self::Refused(status)
    }
}

#[cfg(test)]
pub fn fixture(code: u16, message: &str, causes: &[(&str, &str)]) -> ApiError {
    let causes: Vec<_> = causes
        .iter()
        .map(|(field, message)| serde_json::json!({"field": field, "message": message, "reason": "FieldValueInvalid"}))
        .collect();
    let body = serde_json::json!({"message": message, "details": {"causes": causes}});
    ApiError::from_reply(code, body.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::Rejection::*;
    use super::*;

    const FROZEN: (&str, &str) = ("type", "Invalid value: \"hunter2\": field is immutable");
    const WRONG: (&str, &str) = ("data[key]", "Invalid value: \"hunter2\": too short");

    fn cases() -> Vec<(ApiError, Rejection)> {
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
            (
                fixture(
                    422,
                    "secrets \"a\" is forbidden: ValidatingAdmissionPolicy 'a' with binding 'b' denied request: hunter2",
                    &[],
                ),
                Denied,
            ),
            (
                fixture(
                    422,
                    "ValidatingAdmissionPolicy.admissionregistration.k8s.io \"a\" is invalid: hunter2",
                    &[WRONG],
                ),
                Invalid,
            ),
            (
                fixture(
                    422,
                    "A \"a\" is invalid: b: Invalid value: \"admission webhook \\\" is already allocated\"",
                    &[("b", "Invalid value: \"it is immutable\": hunter2")],
                ),
                Invalid,
            ),
            (
                fixture(
                    500,
                    "failed to create typed patch object (a/b): .spec.env[name=\"hunter2\"].x: field not declared in schema",
                    &[],
                ),
                Invalid,
            ),
            (
                fixture(500, ".hunter2: field not declared in schema", &[]),
                OldManagedFields,
            ),
            (
                fixture(
                    422,
                    "Invalid value: hunter2: provided port is already allocated",
                    &[("port", "hunter2: provided port is already allocated")],
                ),
                Allocated,
            ),
            (
                fixture(403, "exceeded quota: a, requested: cpu=hunter2", &[]),
                Forbidden,
            ),
            (fixture(400, "cannot decode hunter2", &[]), Invalid),
            (ApiError::from_reply(502, b"<html>hunter2"), Transient),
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
        let refusal = |body: &str| ApiError::from_reply(404, body.as_bytes());
        assert!(refusal(r#"{"details":{"name":"a"}}"#).is_absence());
        assert!(!refusal(r#"{"details":{}}"#).is_absence());
        assert!(!refusal("404 page not found").is_absence());
    }

    #[test]
    fn a_lack_of_rights_is_told_from_admission() {
        let lack =
            r#"pods "a" is forbidden: User "u" cannot patch resource "pods" in API group """#;
        for (message, expected) in [
            (lack.to_owned(), true),
            (format!(r#"admission webhook "w" denied the request: {lack}"#), false),
            (format!(r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' denied request: {lack}"#), false),
            (r#"pods "a" is forbidden: violates PodSecurity "baseline""#.to_owned(), false),
            (r#"roles "a" is forbidden: user "u" is attempting to grant RBAC permissions not currently held"#.to_owned(), false),
        ] {
            let error = fixture(403, &message, &[]);
            assert_eq!(error.is_unauthorised(), expected, "{message}");
            assert_eq!(error.without_values().is_unauthorised(), expected, "{message}");
        }
    }
}
