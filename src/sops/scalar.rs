//! What a scalar means to SOPS. Its reader follows YAML 1.2, in which `yes` is text, and what it
//! writes is quoted so that Kubernetes reads the same.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::DateTime;
use regex::Regex;
use serde_json::Value;

use crate::yaml::{Content, Node, Reading, YamlError};

/// Spelt as the MAC takes it.
pub enum Scalar {
    Text(Vec<u8>),
    Number(String),
    Bool(bool),
}

impl Scalar {
    /// A value that is not encrypted. `None` for a null or a collection.
    pub fn plain(node: &Node) -> Result<Option<Self>, YamlError> {
        let Content::Scalar(text, reading) = &node.content else {
            return Ok(None);
        };
        if *reading == Reading::ByAppearance
            && let Some(time) = timestamp(text)
        {
            return Ok(Some(Self::Text(time.into())));
        }
        // The MAC is of the bytes, which need not be UTF-8.
        if *reading == Reading::Binary
            && let Ok(bytes) = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""))
        {
            return Ok(Some(Self::Text(bytes)));
        }
        let is_bool = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
        Ok(Some(match node.to_value()? {
            Value::Null => return Ok(None),
            Value::Bool(value) if is_bool => Self::Bool(value),
            Value::Number(number) => Self::Number(match number.as_i64() {
                Some(whole) => whole.to_string(),
                None => number.as_f64().unwrap_or_default().to_string(),
            }),
            _ => Self::Text(text.as_bytes().to_vec()),
        }))
    }

    /// `None` if SOPS would not have written these bytes for a value of this kind.
    pub fn decrypted(kind: &str, bytes: Vec<u8>) -> Option<Self> {
        if kind == "str" {
            return Some(Self::Text(bytes));
        }
        let text = String::from_utf8(bytes).ok()?;
        Some(match (kind, text.as_str()) {
            ("bool", "True") => Self::Bool(true),
            ("bool", "False") => Self::Bool(false),
            ("int", _) => Self::Number(text.parse::<i64>().ok()?.to_string()),
            ("float", "NaN" | "+Inf" | "-Inf") => Self::Number(text),
            ("float", _) => Self::Number(text.parse::<f64>().ok()?.to_string()),
            ("time", _) => Self::Text(timestamp(&text)?.into()),
            _ => return None,
        })
    }

    /// What takes the place of a value that cannot be decrypted. Text is valid as a name and as
    /// base64, and `count` keeps the items of a list from looking like repeats.
    pub fn stand_in(kind: &str, count: usize) -> Option<Self> {
        Some(match kind {
            "str" | "time" => Self::Text(format!("encrypted{count:07}").into()),
            "int" | "float" => Self::Number(count.to_string()),
            "bool" => Self::Bool(false),
            _ => return None,
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(bytes) => bytes,
            Self::Number(text) => text.as_bytes(),
            Self::Bool(true) => b"True",
            Self::Bool(false) => b"False",
        }
    }

    pub fn into_content(self) -> Content<'static> {
        let text = match self {
            Self::Text(bytes) => {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                return Content::Scalar(text.into(), Reading::Text);
            }
            Self::Number(text) if text == "NaN" => ".nan".to_owned(),
            Self::Number(text) => text.replace("Inf", ".inf"),
            Self::Bool(value) => value.to_string(),
        };
        Content::Scalar(text.into(), Reading::ByAppearance)
    }
}

/// A date or a time in any form that SOPS reads as one, in the form that it writes.
fn timestamp(text: &str) -> Option<String> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"(\d{4})-(\d\d?)-(\d\d?)";
        let time = r"([Tt ])(\d\d?):(\d\d?):(\d\d?)(?:\.(\d{1,9})\d*)?(Z|[+-]\d\d:\d\d)?";
        Regex::new(&format!("(?-u)^{date}(?:{time})?$")).expect("the pattern is valid")
    });
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let parts = FORM.captures(text)?;
    let part = |index| parts.get(index).map_or("", |it| it.as_str());
    if part(4).eq_ignore_ascii_case("t") == part(9).is_empty() {
        return None;
    }
    let [month, day, hour, minute, second] =
        [2, 3, 5, 6, 7].map(|it| part(it).parse().unwrap_or(0));
    let nanoseconds = format!("{:0<9}", part(8)).parse().ok()?;
    let year = part(1).parse().ok()?;
    let time = DateTime::new(year, month, day, hour, minute, second, nanoseconds).ok()?;
    let zone = match part(9) {
        "" | "+00:00" | "-00:00" => "Z",
        zone => zone,
    };
    Some(format!("{time}{zone}"))
}
