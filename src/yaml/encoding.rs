//! Between a file's bytes and its text.

use std::borrow::Cow;

use encoding_rs::UTF_8;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::error::YamlError;

/// The largest channel or manifest that is read.
pub const MAX_FILE_BYTES: usize = 64 << 20;

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark. The mark is left out.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, YamlError> {
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        let message = format!("the file is larger than the limit of {limit} MiB");
        return Err(YamlError::new(1, message));
    }
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    let fault_at = |offset: usize, fault: &str| {
        let line = 1 + text[..offset].matches('\n').count();
        YamlError::new(line, format!("{fault}; save the file as UTF-8 text"))
    };
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(fault_at(offset, &format!("not valid {}", encoding.name())));
    }
    // The parser would take a NUL for the end of the file, and so drop what follows it.
    let is_control = |byte: u8| byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r');
    match text.bytes().position(is_control) {
        Some(offset) => Err(fault_at(offset, "a NUL or another control character")),
        None => Ok(escaped_if_json(text)),
    }
}

/// A JSON string may hold, as they are, a few characters that YAML wants escaped.
fn escaped_if_json(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_barred = |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
    let is_json = || {
        Deserializer::from_str(&text)
            .into_iter::<IgnoredAny>()
            .all(|value| value.is_ok())
    };
    if !(text.trim_ascii_start().starts_with('{') && text.contains(is_barred) && is_json()) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_barred(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}
