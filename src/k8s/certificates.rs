//! The certificates that objects hold, in a Secret's data, a `caBundle` or a ConfigMap.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use x509_parser::pem::Pem;

/// How long before a certificate expires that is reported, and a generated one is renewed.
pub const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(30 * 24);

const PEM_START: &str = "-----BEGIN ";
/// The same in base64, where it is at the start of the text.
const ENCODED_PEM_START: &str = "LS0tLS1CRUdJTi";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub not_after: Timestamp,
    pub der: Vec<u8>,
}

impl Certificate {
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.not_after.duration_since(now) < RENEW_BEFORE
    }
}

/// The PEM text that a field holds, as it is or in base64.
pub fn pem_text(field: &str) -> Option<Cow<'_, str>> {
    if field.starts_with(ENCODED_PEM_START) {
        let bytes = BASE64_STANDARD.decode(field.trim_end()).ok()?;
        return String::from_utf8(bytes).ok().map(Cow::Owned);
    }
    field.contains(PEM_START).then_some(Cow::Borrowed(field))
}

/// Those in one field. What does not parse is no certificate.
pub fn certificates_of(field: &str) -> Vec<Certificate> {
    let text = pem_text(field).unwrap_or_default();
    let read = |pem: Pem| {
        let seconds = pem.parse_x509().ok()?.validity().not_after.timestamp();
        Some(Certificate {
            // The year 9999, which stands for no end, is past the last instant that we can hold.
            not_after: Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX),
            der: pem.contents,
        })
    };
    let blocks = Pem::iter_from_buffer(text.as_bytes()).map_while(Result::ok);
    blocks.filter_map(read).collect()
}

/// Those in any field of an object.
pub fn certificates_in(object: &Value) -> Vec<Certificate> {
    match object {
        Value::String(field) => certificates_of(field),
        Value::Array(items) => items.iter().flat_map(certificates_in).collect(),
        Value::Object(fields) => fields.values().flat_map(certificates_in).collect(),
        _ => Vec::new(),
    }
}
