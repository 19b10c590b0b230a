//! What a channel says about the health of a kind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::jsonpath::{Path, PathError};
use crate::k8s::text::shortened;

/// How to judge the health of one kind of object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rule {
    /// The kind's API group. Empty for the core group.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind that the rule applies to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// More condition types that make an object Unhealthy when their status is `False`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    /// A JSONPath. The object is Progressing until it selects something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// A JSONPath, tried before `ready`. The object is Unhealthy while it selects something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("a health rule needs a `kind`")]
    NoKind,
    #[error("the health rule for {kind} has a bad `{field}` path, `{path}`: {error}")]
    Path {
        kind: String,
        field: &'static str,
        path: String,
        error: PathError,
    },
}

impl Rule {
    /// Says why the rule cannot be used, if it cannot.
    pub fn check(&self) -> Result<(), RuleError> {
        if self.kind.is_empty() {
            return Err(RuleError::NoKind);
        }
        for (field, path) in [("ready", &self.ready), ("unhealthy", &self.unhealthy)] {
            let Some(path) = path else { continue };
            Path::parse(path).map_err(|error| RuleError::Path {
                kind: self.kind.clone(),
                field,
                path: shortened(path, 80).into_owned(),
                error,
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(rule: Value) -> Result<(), RuleError> {
        serde_json::from_value::<Rule>(rule).unwrap().check()
    }

    #[test]
    fn a_rule_needs_a_kind_and_good_paths() {
        check(json!({"kind": "A", "ready": "{.status.up}"})).unwrap();
        assert!(
            check(json!({"ready": "$"}))
                .unwrap_err()
                .to_string()
                .contains("`kind`")
        );
        let error = check(json!({"kind": "A", "unhealthy": "$["}))
            .unwrap_err()
            .to_string();
        assert!(error.contains("for A has a bad `unhealthy` path, `$[`"));
    }

    #[test]
    fn empty_fields_are_not_stored() {
        let rule = Rule {
            kind: "A".to_owned(),
            ..Rule::default()
        };
        assert_eq!(json!(rule), json!({"kind": "A"}));
    }
}
