//! What a scalar means to Kubernetes, whose reader follows YAML 1.1: `yes` is true, `0400` is 256.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use granit_parser::{ScalarStyle, Tag};
use serde_json::Value;

/// How a scalar's text is to be read, given its quotes and its tag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    ByAppearance,
    Text,
    Null,
    Bool,
    Integer,
    Float,
    Binary,
    /// `!!merge`, which Go writes before a `<<`.
    Merge,
}

impl Reading {
    pub fn of(style: ScalarStyle, tag: Option<&Tag>) -> Self {
        let Some(tag) = tag else {
            return match style {
                ScalarStyle::Plain => Self::ByAppearance,
                _ => Self::Text,
            };
        };
        match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
            Some("null") => Self::Null,
            Some("bool") => Self::Bool,
            Some("int") => Self::Integer,
            Some("float") => Self::Float,
            Some("binary") => Self::Binary,
            Some("merge") => Self::Merge,
            _ => Self::Text,
        }
    }
}

pub fn is_null(text: &str, reading: Reading) -> bool {
    matches!(reading, Reading::ByAppearance | Reading::Null)
        && matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn resolve(text: &str, reading: Reading) -> Result<Value, &'static str> {
    let fits: fn(&Value) -> bool = match reading {
        Reading::Text | Reading::Merge => return Ok(text.into()),
        Reading::Binary => return binary(text),
        Reading::ByAppearance => |_| true,
        Reading::Null => Value::is_null,
        Reading::Bool => Value::is_boolean,
        Reading::Integer => |value| value.is_i64() || value.is_u64(),
        Reading::Float => Value::is_number,
    };
    Some(by_appearance(text)?)
        .filter(fits)
        .ok_or("the value is not of the type that its tag names")
}

/// JSON has only strings for keys.
pub fn key(value: Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a key is null or missing; put it in quotes if it is meant as text"),
    }
}

fn by_appearance(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        _ if is_null(text, Reading::ByAppearance) => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err("a number is not finite; put it in quotes if it is meant as text");
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| float(&digits))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Value> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())?;
    // Go writes a whole number with no fraction, and so `replicas: 1.0` is accepted.
    let whole = number.to_string().parse::<i64>();
    Some(whole.map_or_else(|_| number.into(), Value::from))
}

fn binary(text: &str) -> Result<Value, &'static str> {
    let bytes = BASE64_STANDARD
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|_| "a value tagged !!binary is not base64")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
