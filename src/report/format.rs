//! The values of `-o`.

use std::str::FromStr;

use serde::Serialize;

use super::template::{Template, TemplateError};
use crate::k8s::text::{inert_json, yaml};

#[derive(Clone, Debug, Default)]
pub enum Format {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
    JsonPath(Template),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the formats are table, wide, json, yaml and jsonpath=TEMPLATE")]
    Unknown,
    #[error(
        "only `diff` has markdown; the formats here are table, wide, json, yaml and jsonpath=TEMPLATE"
    )]
    Markdown,
    #[error(transparent)]
    Template(#[from] TemplateError),
}

impl FromStr for Format {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        match text.split_once('=').unwrap_or((text, "")) {
            ("jsonpath", template) => Ok(Self::JsonPath(Template::parse(template)?)),
            ("table" | "text", "") => Ok(Self::Text),
            ("wide", "") => Ok(Self::Wide),
            ("json", "") => Ok(Self::Json),
            ("yaml", "") => Ok(Self::Yaml),
            ("markdown", "") => Err(FormatError::Markdown),
            _ => Err(FormatError::Unknown),
        }
    }
}

impl Format {
    /// The report for a program to read; `None` if a person is to. Print it as it is: JSON and
    /// YAML end in a newline, and a template's output only if it says so.
    pub fn structured(&self, report: &impl Serialize) -> Option<String> {
        // Serializing fails only on a map whose keys are not strings, and no report has one.
        let value = || serde_json::to_value(report).unwrap_or_default();
        match self {
            Self::Text | Self::Wide => None,
            Self::Json => {
                let json = serde_json::to_string_pretty(report).unwrap_or_default();
                Some(format!("{}\n", inert_json(&json)))
            }
            Self::Yaml => Some(yaml(&value())),
            Self::JsonPath(template) => Some(template.render(&value())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::text::printable;

    fn printed(format: &str, report: &Value) -> Option<String> {
        format.parse::<Format>().unwrap().structured(report)
    }

    #[test]
    fn each_format_prints_the_report() {
        let report = json!({"a": "yes"});
        for (format, expected) in [
            ("table", None),
            ("wide", None),
            ("json", Some("{\n  \"a\": \"yes\"\n}\n")),
            ("yaml", Some("a: \"yes\"\n")),
            ("jsonpath=a={.a}", Some("a=yes")),
        ] {
            assert_eq!(printed(format, &report).as_deref(), expected);
        }
    }

    #[test]
    fn other_formats_are_refused() {
        for format in ["", "xml", "json=x", "jsonpath", "jsonpath={.a"] {
            assert!(format.parse::<Format>().is_err(), "{format}");
        }
    }

    #[test]
    fn json_keeps_its_value_and_cannot_drive_a_terminal() {
        let report = json!("\u{1b}\u{7f}\u{9b}\u{202e}");
        let json = printed("json", &report).unwrap();
        assert_eq!(json, "\"\\u001b\\u007f\\u009b\\u202e\"\n");
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), report);
    }

    #[test]
    fn yaml_reads_back_as_the_same_value() {
        let long = "word ".repeat(40);
        for text in [
            "yes",
            "On",
            "n",
            "Y",
            "~",
            "null",
            "",
            "0400",
            "0o7",
            "0x1F",
            "0b1",
            "1_000",
            "1e3",
            "+1",
            ".5",
            ".inf",
            "1:30",
            "<<",
            "=",
            "2026-01-01",
            "a: b",
            "a #b",
            "- a",
            "---",
            " a",
            "a\n",
            "a\n\n",
            " a\nb",
            "\n",
            "a\r\nb",
            "a\n\u{1b}[2J",
            "\u{9b}",
            "\u{85}",
            "\u{2028}",
            "a\u{202e}b",
            "a\n\u{202e}b",
            "\u{feff}a",
            &long,
            long.trim(),
        ] {
            let value = json!({"value": text, "list": [text], "map": {text: 1}});
            let printed = yaml(&value);
            let read = crate::yaml::documents(printed.as_bytes()).next().unwrap();
            assert_eq!(read.map(|it| it.value).ok(), Some(value), "{printed}");
            assert!(
                printed.lines().all(|line| printable(line) == line),
                "{printed:?}"
            );
        }
    }
}
