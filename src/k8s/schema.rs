//! What a CRD's schema says of an object.

use serde_json::Value;

use super::fields::field_names;
use super::object::{items_at, text_at};

pub fn of_version<'a>(crd: &'a Value, version: &str) -> &'a Value {
    let found = items_at(crd, "/spec/versions")
        .iter()
        .find(|it| it["name"] == version);
    found.map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"])
}

pub fn storage_version(crd: &Value) -> &str {
    let found = items_at(crd, "/spec/versions")
        .iter()
        .find(|it| it["storage"] == true);
    found.map_or("", |it| text_at(it, "/name"))
}

/// Whether a rule that compares with the old value reports its failures at `field`.
pub fn has_transition_rule(schema: &Value, field: &str) -> bool {
    fn reports_at(schema: &Value, names: &[String]) -> bool {
        let is_here = |rule: &Value| {
            text_at(rule, "/rule").contains("oldSelf")
                && field_names(text_at(rule, "/fieldPath")) == names
        };
        let is_in_a_field = || {
            names
                .split_first()
                .is_some_and(|(name, rest)| reports_at(&schema["properties"][name], rest))
        };
        schema.is_object()
            && (items_at(schema, "/x-kubernetes-validations").iter().any(is_here)
                // The server puts both an index and a map's key in brackets, which `names` lacks.
                || reports_at(&schema["items"], names)
                || reports_at(&schema["additionalProperties"], names)
                || is_in_a_field())
    }
    reports_at(schema, &field_names(field.trim_start_matches("<nil>")))
}

/// Removes the nulls at the paths that `is_refused`, spelt as the server does. Returns whether
/// there were any.
pub fn remove_nulls(value: &mut Value, path: &str, is_refused: &dyn Fn(&str) -> bool) -> bool {
    let mut found = false;
    match value {
        Value::Object(fields) => fields.retain(|name, inner| {
            let path = if path.is_empty() {
                name.clone()
            } else {
                format!("{path}.{name}")
            };
            let goes = inner.is_null() && is_refused(&path);
            found |= goes | remove_nulls(inner, &path, is_refused);
            !goes
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                found |= remove_nulls(item, &format!("{path}[{index}]"), is_refused);
            }
        }
        _ => {}
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_rule_with_the_old_value_is_a_transition_rule() {
        let rule =
            |rule, path| json!({"x-kubernetes-validations": [{"rule": rule, "fieldPath": path}]});
        let fields = json!({"a": rule("self == oldSelf", ""), "b": rule("self > 0", ""), "c": {"items": rule("self.d == oldSelf.d", ".d")}});
        for (field, expected) in [
            ("a", true),
            ("b", false),
            ("c[0].d", true),
            ("c[0]", false),
            ("<nil>", false),
        ] {
            assert_eq!(
                has_transition_rule(&json!({"properties": fields}), field),
                expected,
                "{field}"
            );
        }
    }
}
