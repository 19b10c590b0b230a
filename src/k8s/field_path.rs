//! One place in an object, named so that it can be found in `managedFields` too.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};

use super::fields::{Element, name_of};

/// The names that lead to a place in a `fieldsV1` set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    /// The items of the keyed lists in `set`.
    pub fn items(set: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        for (name, subset) in set.as_object().into_iter().flatten() {
            if name.starts_with("k:") {
                found.push(Self(vec![name.clone()]));
            }
            for mut item in Self::items(subset) {
                item.0.insert(0, name.clone());
                found.push(item);
            }
        }
        found
    }

    /// As much of a refusal's path, such as `spec.ports[0].name`, as `object` has. The server
    /// counts the items that `set` names, and capitalises some fields.
    pub fn of_cause(path: &str, object: &Value, set: &Value) -> Self {
        let (mut names, mut value, mut set) = (Vec::new(), object, set);
        for step in path.split(['.', '[', ']']).filter(|it| !it.is_empty()) {
            let next = match value {
                Value::Object(fields) => fields
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(step))
                    .map(|(name, inner)| (format!("f:{name}"), inner)),
                _ => (step.parse().ok())
                    .and_then(|index: usize| value.get(index))
                    .and_then(|item| Some((name_of(item, set)?.clone(), item))),
            };
            let Some((name, inner)) = next else {
                break;
            };
            value = inner;
            set = &set[&name];
            names.push(name);
        }
        Self(names)
    }

    fn elements(&self) -> impl Iterator<Item = Element<'_>> {
        self.0.iter().filter_map(|name| Element::parse(name))
    }

    fn join(&self, name: String) -> Self {
        Self([self.0.as_slice(), &[name]].concat())
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    /// Each place on the way here, and this one last.
    pub fn steps(&self) -> impl Iterator<Item = Self> {
        (1..=self.0.len()).map(|length| Self(self.0[..length].to_vec()))
    }

    /// The fields that `object` has here.
    pub fn children(&self, object: &Value) -> Vec<Self> {
        let fields = self.find(object).and_then(Value::as_object);
        let names = fields.into_iter().flat_map(Map::keys);
        names.map(|name| self.join(format!("f:{name}"))).collect()
    }

    pub fn is_item(&self) -> bool {
        self.0.last().is_some_and(|name| !name.starts_with("f:"))
    }

    /// Empty unless it is an item of a keyed list.
    pub fn keys(&self) -> BTreeMap<String, Value> {
        match self.elements().last() {
            Some(Element::Key(keys)) => keys,
            _ => BTreeMap::new(),
        }
    }

    /// The place of `item` in the list that this is an item of.
    pub fn with_keys_of(&self, item: &Value) -> Self {
        let mut keys = self.keys();
        for (key, value) in &mut keys {
            match item.get(key) {
                Some(given) => *value = given.clone(),
                None if key == "protocol" => *value = "TCP".into(),
                None => {}
            }
        }
        self.parent().join(format!("k:{}", json!(keys)))
    }

    pub fn find<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        self.elements()
            .try_fold(object, |value, element| element.find(value))
    }

    /// Whether `set` has it, or anything under it.
    pub fn is_in(&self, set: &Value) -> bool {
        self.0
            .iter()
            .try_fold(set, |set, name| set.get(name))
            .is_some()
    }

    /// The set whose only member it is.
    pub fn as_set(&self) -> Value {
        let names = self.0.iter().rev();
        names.fold(json!({}), |inner, name| json!({name: inner}))
    }

    pub fn remove_from(&self, object: &mut Value) {
        let parent = self.parent();
        let holder = parent
            .elements()
            .try_fold(object, |value, element| element.find_mut(value));
        if let Some((element, holder)) = self.elements().last().zip(holder) {
            element.remove(holder);
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements().try_for_each(|element| element.fmt(f))
    }
}
