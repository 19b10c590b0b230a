//! What a CRD's schema says of an object.

use std::collections::BTreeSet;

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

/// The paths of the object's fields that the server would drop, as `schema` does not have them.
pub fn unknown_fields(object: &Value, schema: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    add_unknown(object, schema, "", false, &mut found);
    found
}

fn add_unknown(
    value: &Value,
    schema: &Value,
    path: &str,
    keeps: bool,
    found: &mut BTreeSet<String>,
) {
    let keeps = keeps || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    for item in value.as_array().into_iter().flatten() {
        add_unknown(item, &schema["items"], &format!("{path}[]"), keeps, found);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        match (&schema["properties"][name], &schema["additionalProperties"]) {
            _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {}
            (known @ Value::Object(_), _) => {
                add_unknown(inner, known, &format!("{path}.{name}"), false, found)
            }
            (_, any @ Value::Object(_)) => {
                add_unknown(inner, any, &format!("{path}.*"), false, found)
            }
            (_, Value::Null) if !keeps => drop(found.insert(format!("{path}.{name}"))),
            _ => {}
        }
    }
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
    fn unknown_fields_are_found_at_every_depth_unless_the_schema_keeps_them() {
        let known = json!({"properties": {"a": {}}});
        let free =
            json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"typed": known}});
        let schema = json!({"properties": {"list": {"items": known}, "map": {"additionalProperties": known}, "free": free}});
        let both = json!({"a": 1, "b": 1});
        let object = json!({"metadata": {"name": "n"}, "gone": both, "list": [both], "map": {"key": both}, "free": {"any": both, "typed": both}});
        assert_eq!(
            Vec::from_iter(unknown_fields(&object, &schema)),
            [".free.typed.b", ".gone", ".list[].b", ".map.*.b"]
        );
    }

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
