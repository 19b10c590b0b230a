//! Fields that are set when an object is created, and then keep their live value.
//!
//! The live value is sent with each apply, since leaving out a field that we alone own would delete it.

mod rule;

use std::collections::HashSet;

use serde_json::{Map, Value};

pub use self::rule::{Ignore, Place};
use crate::addon::channel::Entry;
use crate::k8s::jsonpath::Path;
use crate::k8s::object::Object;
use crate::k8s::strategic_merge::merge_key;

/// The path that stands for all of an object.
pub const WHOLE_OBJECT: &str = ".";

/// The paths that the entry ignores in this object.
pub fn paths(entry: &Entry, object: &Object) -> Vec<String> {
    let rules = entry
        .ignore
        .iter()
        .filter(|rule| rule.target.matches(object, &entry.namespace));
    rules
        .flat_map(|rule| {
            if rule.fields.is_empty() {
                vec![WHOLE_OBJECT.to_owned()]
            } else {
                rule.fields.clone()
            }
        })
        .collect()
}

/// The nodes that some paths select in some objects, by their addresses.
struct Selection<'a> {
    nodes: HashSet<*const Value>,
    kind: &'a str,
}

impl<'a> Selection<'a> {
    fn new(paths: &[String], objects: &[&'a Value]) -> Self {
        let paths: Vec<Path> = paths
            .iter()
            .filter_map(|path| Path::parse(path).ok())
            .collect();
        let nodes = objects
            .iter()
            .flat_map(|object| paths.iter().flat_map(|path| path.select(object)));
        Self {
            nodes: nodes.map(std::ptr::from_ref).collect(),
            kind: objects
                .first()
                .and_then(|it| it["kind"].as_str())
                .unwrap_or_default(),
        }
    }

    fn has(&self, node: Option<&Value>) -> bool {
        node.is_some_and(|node| self.nodes.contains(&std::ptr::from_ref(node)))
    }

    /// `declared` with what is selected as `live` has it. `names` are as for a strategic merge.
    fn merge(
        &self,
        declared: Option<&Value>,
        live: Option<&Value>,
        names: [&str; 2],
    ) -> Option<Value> {
        if self.has(declared) || self.has(live) {
            return live.cloned();
        }
        let merged: Value = match declared.or(live)? {
            Value::Object(_) => {
                let keys = [declared, live]
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_object)
                    .flat_map(Map::keys);
                let keys: std::collections::BTreeSet<&String> = keys.collect();
                let field = |key: &String| {
                    Some((
                        key.clone(),
                        self.merge(
                            declared.and_then(|it| it.get(key)),
                            live.and_then(|it| it.get(key)),
                            [names[1], key],
                        )?,
                    ))
                };
                keys.into_iter()
                    .filter_map(field)
                    .collect::<Map<_, _>>()
                    .into()
            }
            Value::Array(_) => {
                let [declared, live] = [declared, live].map(|list| {
                    list.and_then(Value::as_array)
                        .map_or(&[][..], Vec::as_slice)
                });
                self.merge_items(declared, live, names).into()
            }
            _ => return declared.cloned(),
        };
        (declared.is_some() || !crate::k8s::fields::is_blank(&merged)).then_some(merged)
    }

    /// Items are paired by their key, so that one which others have inserted shifts nothing.
    fn merge_items(&self, declared: &[Value], live: &[Value], names: [&str; 2]) -> Vec<Value> {
        let keys = [
            merge_key(self.kind, names[0], names[1]).unwrap_or("name"),
            "key",
            "type",
        ];
        let key = keys
            .into_iter()
            .find(|key| declared.iter().all(|item| item.get(key).is_some()));
        let mut unpaired: Vec<Option<&Value>> = live.iter().map(Some).collect();
        let mut items = Vec::new();
        for (index, item) in declared.iter().enumerate() {
            let position = key.map_or(Some(index), |key| {
                let is_declared = |it: &Value| declared.iter().any(|own| own[key] == it[key]);
                // The key itself may be what is ignored, as with the number of a named port.
                let is_rekeyed = |it: &Value| {
                    self.has(it.get(key)) && it["name"] == item["name"] && !is_declared(it)
                };
                let find = |is_it: &dyn Fn(&Value) -> bool| {
                    unpaired.iter().position(|other| other.is_some_and(is_it))
                };
                // One port number may be there for both TCP and UDP.
                let protocol = |it: &Value| it["protocol"].as_str().unwrap_or("TCP").to_owned();
                find(&|it| it[key] == item[key] && protocol(it) == protocol(item))
                    .or_else(|| find(&|it| it[key] == item[key]))
                    .or_else(|| find(&is_rekeyed))
            });
            items.extend(
                match position.and_then(|position| unpaired.get_mut(position)?.take()) {
                    // A new item is created with all its fields.
                    None if !self.has(Some(item)) => Some(item.clone()),
                    other => self.merge(Some(item), other, names),
                },
            );
        }
        items.extend(
            unpaired
                .into_iter()
                .filter(|item| self.has(*item))
                .flatten()
                .cloned(),
        );
        items
    }
}

/// The object with the live values of its ignored fields.
pub fn with_live_values(object: &Object, paths: &[String], live: &Value) -> Object {
    if paths.is_empty() {
        return object.clone();
    }
    let declared = object.value();
    let merged =
        Selection::new(paths, &[&declared, live]).merge(Some(&declared), Some(live), ["", ""]);
    object.with_value(&merged.unwrap_or(declared))
}

/// The object with `null` for its ignored fields.
pub fn blanked(declared: &Value, paths: &[String]) -> Value {
    fn blank(value: &Value, selection: &Selection) -> Value {
        match value {
            _ if selection.has(Some(value)) => Value::Null,
            Value::Object(fields) => fields
                .iter()
                .map(|(key, it)| (key.clone(), blank(it, selection)))
                .collect::<Map<_, _>>()
                .into(),
            Value::Array(items) => items.iter().map(|it| blank(it, selection)).collect(),
            scalar => scalar.clone(),
        }
    }
    blank(declared, &Selection::new(paths, &[declared]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignored_fields_take_the_live_value_or_its_absence() {
        let app = r#".c[?(@.name=="app")].r"#;
        for (path, declared, live, expected) in [
            (
                ".a",
                json!({"a": 1, "b": 1}),
                json!({"a": 2, "b": 2}),
                json!({"a": 2, "b": 1}),
            ),
            (".a.b", json!({"a": {"b": 1}}), json!({}), json!({"a": {}})),
            (
                ".a.b",
                json!({}),
                json!({"a": {"b": 2, "c": 2}, "d": {"e": 2}}),
                json!({"a": {"b": 2}}),
            ),
            (
                app,
                json!({"c": [{"name": "app", "r": 1, "i": 1}]}),
                json!({"c": [{"name": "side", "r": 3}, {"name": "app", "r": 2, "i": 2}]}),
                json!({"c": [{"name": "app", "r": 2, "i": 1}]}),
            ),
            (
                ".c[*].r",
                json!({"c": [{"name": "new", "r": 1}]}),
                json!({"c": [{"name": "old", "r": 2}]}),
                json!({"c": [{"name": "new", "r": 1}]}),
            ),
            (
                r#".c[?(@.name=="x")]"#,
                json!({"c": [{"name": "a"}]}),
                json!({"c": [{"name": "x", "v": 2}]}),
                json!({"c": [{"name": "a"}, {"name": "x", "v": 2}]}),
            ),
        ] {
            assert_eq!(
                with_live_values(&Object::new(&declared, 1), &[path.to_owned()], &live).value(),
                expected,
                "{path}"
            );
        }
    }
}
