//! What an apply would make of a live object, for when the server cannot be asked.
//!
//! `managedFields` say which fields would go, and how each list is merged. What the server has
//! filled in or spelt in its own way stays as it is.

use serde_json::{Map, Value};

use crate::k8s::fields::{is_blank, unite};
use crate::k8s::metadata::ManagedFieldsEntry;

/// An item of a longer list is compared only with the one at its position.
const LONGEST_SEARCH: usize = 200;

/// Where the walk is, in the two sets of fields and in the CRD's schema.
#[derive(Clone, Copy)]
struct At<'a> {
    ours: &'a Value,
    others: &'a Value,
    schema: &'a Value,
    is_built_in: bool,
    /// Within a value that is replaced as a whole, of whose parts the sets say nothing.
    is_atomic: bool,
    parent: &'a str,
    key: &'a str,
}

/// `schema` is that of a custom resource, and `None` for a built-in kind.
pub fn applied(
    live: &Value,
    managers: &[ManagedFieldsEntry],
    declared: &Value,
    schema: Option<&Value>,
) -> Value {
    let [mut ours, mut others] = [Map::new(), Map::new()].map(Value::Object);
    for entry in managers {
        let set = if entry.is_ours() {
            &mut ours
        } else {
            &mut others
        };
        unite(set, &entry.fields());
    }
    let at = At {
        ours: &ours,
        others: &others,
        schema: schema.unwrap_or(&Value::Null),
        is_built_in: schema.is_none(),
        is_atomic: false,
        parent: "",
        key: "",
    };
    at.value(live, declared)
}

impl<'a> At<'a> {
    fn field(self, key: &'a str) -> Self {
        let member = format!("f:{key}");
        let schema = self.schema["properties"].get(key);
        Self {
            ours: &self.ours[&member],
            others: &self.others[&member],
            schema: schema.unwrap_or(&self.schema["additionalProperties"]),
            parent: self.key,
            key,
            ..self
        }
    }

    fn value(self, live: &Value, declared: &Value) -> Value {
        match (live, declared) {
            (Value::Object(live), Value::Object(declared)) => self.object(live, declared).into(),
            (Value::Array(live), Value::Array(declared)) => self.list(live, declared).into(),
            _ if self.means_the_same(live, declared) => live.clone(),
            _ => declared.clone(),
        }
    }

    fn object(
        mut self,
        live: &Map<String, Value>,
        declared: &Map<String, Value>,
    ) -> Map<String, Value> {
        // A struct that was applied empty looks like an atomic map, but its defaults stay.
        let is_leaf = !self.key.is_empty() && self.ours.as_object().is_some_and(Map::is_empty);
        self.is_atomic |= is_leaf
            && match self.is_built_in {
                true => ["elector", "Ref"].iter().any(|it| self.key.ends_with(it)),
                false => self.schema["x-kubernetes-map-type"] == "atomic",
            };
        let mut result = Map::new();
        for (key, value) in live {
            let at = self.field(key);
            let kept = match declared.get(key) {
                Some(Value::Null) | None => at.undeclared(value),
                Some(wanted) => Some(at.value(value, wanted))
                    .filter(|it| it == value || !(is_blank(it) && it.is_array() && at.is_built_in)),
            };
            result.extend(kept.map(|it| (key.clone(), it)));
        }
        for (key, value) in declared {
            if !live.contains_key(key) && !self.field(key).is_omitted(value) {
                result.insert(key.clone(), value.clone());
            }
        }
        result
    }

    /// What stays of a value that the manifest does not have.
    fn undeclared(self, live: &Value) -> Option<Value> {
        if self.is_default(live) || (!self.is_atomic && self.ours.is_null()) {
            return Some(live.clone());
        }
        match live {
            _ if self.is_atomic || self.others.is_null() => None,
            Value::Object(_) => Some(self.value(live, &Map::new().into())),
            Value::Array(_) if !self.keys().is_empty() => {
                Some(self.value(live, &Value::Array(Vec::new())))
            }
            _ => Some(live.clone()),
        }
    }

    /// Whether the server would fill this value in again.
    fn is_default(self, live: &Value) -> bool {
        if !self.is_built_in {
            return self.schema.get("default") == Some(live);
        }
        let is_data = ["data", "labels", "annotations", "matchLabels"].contains(&self.parent);
        match self.key {
            _ if is_data || self.parent.ends_with("elector") => false,
            "protocol" => live == "TCP",
            "scope" => live == "*",
            "divisor" => live == "0",
            "volumeMode" => live == "Filesystem",
            "defaultMode" => live == 420,
            "expirationSeconds" => live == 3600,
            "apiVersion" => live == "v1",
            "apiGroup" => live == "rbac.authorization.k8s.io",
            "kind" | "status" => self.parent == "volumeClaimTemplates",
            "creationTimestamp" => true,
            "resources" | "metadata" => is_blank(live),
            _ => false,
        }
    }

    /// Whether the server would store nothing for this value.
    fn is_omitted(self, declared: &Value) -> bool {
        let is_data = ["data", "binaryData", "labels", "annotations", "matchLabels"]
            .contains(&self.parent)
            || self.parent.ends_with("elector");
        // We have applied it before, and the object does not have it.
        let was_omitted = !self.ours.is_null();
        match declared {
            Value::Null => true,
            Value::Object(fields) if fields.is_empty() => {
                let maps = [
                    "labels",
                    "annotations",
                    "data",
                    "nodeSelector",
                    "limits",
                    "requests",
                ];
                was_omitted || maps.contains(&self.key) || self.key == "properties"
            }
            _ if !self.is_built_in => false,
            Value::String(text) => text.is_empty() && !is_data,
            Value::Array(items) => items.is_empty(),
            Value::Bool(value) => !value && (was_omitted || self.is_atomic),
            Value::Number(_) => declared == 0 && was_omitted,
            Value::Object(_) => false,
        }
    }

    fn means_the_same(self, live: &Value, declared: &Value) -> bool {
        const HOLDERS: [&str; 9] = [
            "limits",
            "requests",
            "hard",
            "capacity",
            "max",
            "min",
            "default",
            "defaultRequest",
            "podFixed",
        ];
        let is_quantity = HOLDERS.contains(&self.parent)
            || ["sizeLimit", "divisor", "averageValue"].contains(&self.key);
        if (self.is_built_in && is_quantity) || (live.is_number() && declared.is_f64()) {
            let both = quantity(live).zip(quantity(declared));
            return both.is_some_and(|(a, b)| (a - b).abs() <= a.abs() * 1e-14);
        }
        self.is_built_in && declared == "" && ["clusterIP", "imagePullPolicy"].contains(&self.key)
    }

    /// The members by which the sets know this list's items. An atomic list has none.
    fn keys(self) -> Vec<(&'a str, Value)> {
        let sets = [self.ours, self.others].into_iter();
        let members = sets.filter_map(Value::as_object).flat_map(Map::keys);
        let parse = |member: &'a String| {
            let json = member.strip_prefix("k:").or(member.strip_prefix("v:"))?;
            Some((member.as_str(), serde_json::from_str(json).ok()?))
        };
        members.filter_map(parse).collect()
    }

    fn list(self, live: &[Value], declared: &[Value]) -> Vec<Value> {
        let keys = self.keys();
        let item_at = |member: &str| Self {
            ours: &self.ours[member],
            others: &self.others[member],
            schema: &self.schema["items"],
            is_atomic: keys.is_empty(),
            ..self
        };
        if keys.is_empty() {
            let item = |(index, wanted)| item_at("").atomic_item(live, index, wanted);
            return declared.iter().enumerate().map(item).collect();
        }
        let member_of = |item: &Value| {
            let found = keys.iter().find(|(_, key)| has_key(item, key));
            found.map(|it| it.0)
        };
        let members = Vec::from_iter(live.iter().map(member_of));
        let mut is_declared = vec![false; live.len()];
        let mut result = Vec::new();
        for wanted in declared {
            let member = member_of(wanted);
            let found = members
                .iter()
                .position(|it| member.is_some() && *it == member);
            result.push(match found.zip(member) {
                Some((index, member)) => {
                    is_declared[index] = true;
                    item_at(member).value(&live[index], wanted)
                }
                None => wanted.clone(),
            });
        }
        for (index, item) in live.iter().enumerate() {
            let at = item_at(members[index].unwrap_or_default());
            if !is_declared[index]
                && !result.contains(item)
                && (at.ours.is_null() || !at.others.is_null())
            {
                result.insert(index.min(result.len()), item.clone());
            }
        }
        result
    }

    /// A live item that is the declared one with its defaults, or else the nearest thing to that.
    fn atomic_item(self, live: &[Value], index: usize, wanted: &Value) -> Value {
        let Some(here) = live.get(index).or(live.last()) else {
            return wanted.clone();
        };
        let merged = self.value(here, wanted);
        if merged == *here || !wanted.is_object() || live.len() > LONGEST_SEARCH {
            return merged;
        }
        let mut others = live.iter().filter(|it| !std::ptr::eq(*it, here));
        let same = others.find(|it| it["name"] == wanted["name"] && self.value(it, wanted) == **it);
        same.cloned().unwrap_or(merged)
    }
}

fn has_key(item: &Value, key: &Value) -> bool {
    match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| match item.get(name) {
            Some(own) => own == value,
            None => value == "TCP" || value == "",
        }),
        value => item == value,
    }
}

fn quantity(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str() else {
        return value.as_f64();
    };
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter();
    let mut units = (binary.map(|(unit, power)| (unit, 1024_f64.powi(power))))
        .chain((decimal.zip(-3..)).map(|(unit, power)| (unit, 1000_f64.powi(power))));
    units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::metadata::fixture;

    #[test]
    fn only_what_the_manifest_changes_is_changed() {
        let ours = json!({"f:hostPID": {}, "f:rules": {}, "f:limits": {"f:cpu": {}}, "f:selector": {}, "f:ports": {"k:{\"port\":1,\"protocol\":\"TCP\"}": {".": {}, "f:port": {}}}});
        let theirs = json!({"f:ports": {"k:{\"port\":9,\"protocol\":\"TCP\"}": {}}});
        let managers = fixture(json!({"managedFields": [
            {"manager": "kops", "operation": "Apply", "fieldsV1": ours},
            {"manager": "other", "operation": "Update", "fieldsV1": theirs},
        ]}));
        let (own, added) = (
            json!({"port": 1, "protocol": "TCP", "targetPort": 1}),
            json!({"port": 9, "protocol": "TCP"}),
        );
        let live = json!({"filled": 1, "limits": {"cpu": "500m"}, "selector": {"a": "b"}, "ports": [own, added], "rules": [{"names": ["a"], "scope": "*"}]});
        let same = json!({"hostPID": false, "none": null, "limits": {"cpu": 0.5}, "selector": {"a": "b"}, "ports": [{"port": 1}], "rules": [{"names": ["a"]}]});
        for (key, declared, expected) in [
            ("none", json!([]), None),
            ("privileged", json!(false), Some(json!(false))),
            ("limits", json!({"cpu": "1"}), Some(json!({"cpu": "1"}))),
            ("limits", json!(null), None),
            ("selector", json!({}), Some(json!({}))),
            ("rules", json!([{}]), Some(json!([{"scope": "*"}]))),
            (
                "ports",
                json!([{"port": 2}]),
                Some(json!([{"port": 2}, added])),
            ),
        ] {
            let (mut manifest, mut wanted) = (same.clone(), live.as_object().unwrap().clone());
            manifest[key] = declared;
            wanted.remove(key);
            wanted.extend(expected.map(|it| (key.to_owned(), it)));
            let result = applied(&live, &managers.managed_fields, &manifest, None);
            assert_eq!(result, Value::Object(wanted), "{key}");
        }
    }
}
