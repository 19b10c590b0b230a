//! The sets of fields in `managedFields`, read as paths.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde_json::{Map, Value, json};

use crate::k8s::metadata::Metadata;
use crate::k8s::object::parse_json;

/// One member of a set.
pub struct Field<'a> {
    /// As in `.spec.containers[name=app].image`. Stored fingerprints depend on this spelling.
    pub path: String,
    /// What the given object has there.
    pub value: Option<&'a Value>,
    pub is_leaf: bool,
}

impl<'a> Field<'a> {
    fn new(path: String, value: Option<&'a Value>, set: &Value) -> Self {
        Self {
            path,
            value,
            is_leaf: is_blank(set),
        }
    }
}

/// Every member of a `fieldsV1` set, each with its value in `object`.
pub fn members<'a>(set: &Value, object: &'a Value) -> Vec<Field<'a>> {
    let mut found = Vec::new();
    collect(set, "", Some(object), &mut found);
    found
}

fn collect<'a>(set: &Value, path: &str, value: Option<&'a Value>, found: &mut Vec<Field<'a>>) {
    let Some(children) = set.as_object() else {
        return;
    };
    if !path.is_empty() && (children.is_empty() || children.contains_key(".")) {
        found.push(Field::new(path.to_owned(), value, set));
    }
    let mut parent = Parent::new(value);
    for (element, subset) in children {
        if let Some(element) = Element::parse(element) {
            let inner = parent.find(&element);
            collect(subset, &format!("{path}{element}"), inner, found);
        }
    }
}

/// The path of each node of a set, with the same path less the keys of list items, as those are values.
pub fn paths_without_keys(set: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (name, subset) in set.as_object().into_iter().flatten() {
        let Some(element) = Element::parse(name) else {
            continue;
        };
        let (step, safe) = match element {
            Element::Field(_) => (element.to_string(), element.to_string()),
            _ => (element.to_string(), "[***]".to_owned()),
        };
        let inner = paths_without_keys(subset).into_iter();
        found.extend(inner.map(|(path, rest)| (format!("{step}{path}"), format!("{safe}{rest}"))));
        found.push((step, safe));
    }
    found
}

/// A path of the live object's, as it may be shown.
pub fn shown_path(path: &str, live: &Metadata, is_decrypted: bool) -> String {
    let Some((list, _)) = path.split_once('[').filter(|_| is_decrypted) else {
        return path.to_owned();
    };
    let entries = live.managed_fields.iter();
    let mut known = entries.flat_map(|entry| paths_without_keys(&entry.fields()));
    let found = known.find(|(keyed, _)| keyed == path);
    found.map_or_else(|| format!("{list}[***]"), |(_, safe)| safe)
}

/// One step of a path.
pub(super) enum Element<'a> {
    Field(&'a str),
    /// An item of a list, by its keys.
    Key(BTreeMap<String, Value>),
    /// An item of a set, as JSON and parsed.
    Value(&'a str, Value),
}

impl<'a> Element<'a> {
    pub(super) fn parse(element: &'a str) -> Option<Self> {
        Some(match element.split_once(':')? {
            ("f", name) => Self::Field(name),
            ("k", keys) => Self::Key(parse_json(keys.as_bytes()).unwrap_or_default()),
            (_, json) => Self::Value(json, parse_json(json.as_bytes()).unwrap_or_default()),
        })
    }

    fn is(&self, item: &Value) -> bool {
        match self {
            Self::Field(_) => false,
            // The server fills in keys that have a default, such as a port's protocol.
            Self::Key(keys) => keys.iter().all(|(key, wanted)| match item.get(key) {
                Some(given) => given == wanted,
                None => key != "protocol" || !(wanted == "UDP" || wanted == "SCTP"),
            }),
            Self::Value(_, wanted) => item == wanted,
        }
    }

    fn position(&self, list: &Value) -> Option<usize> {
        list.as_array()?.iter().position(|item| self.is(item))
    }

    pub(super) fn find<'v>(&self, parent: &'v Value) -> Option<&'v Value> {
        match self {
            Self::Field(name) => parent.get(name),
            _ => parent.get(self.position(parent)?),
        }
    }

    pub(super) fn find_mut<'v>(&self, parent: &'v mut Value) -> Option<&'v mut Value> {
        match self {
            Self::Field(name) => parent.get_mut(name),
            _ => parent.get_mut(self.position(parent)?),
        }
    }

    pub(super) fn remove(&self, parent: &mut Value) {
        match (self, self.position(parent), parent) {
            (Self::Field(name), _, Value::Object(fields)) => drop(fields.remove(*name)),
            (_, Some(index), Value::Array(items)) => drop(items.remove(index)),
            _ => {}
        }
    }
}

/// Finds many elements in one value. A long list is indexed, or the time would grow with its square.
struct Parent<'v> {
    value: Option<&'v Value>,
    /// The positions of the items by what they have under a key, or with no key by the whole item.
    indexes: BTreeMap<Option<String>, HashMap<Option<&'v Value>, Vec<usize>>>,
}

impl<'v> Parent<'v> {
    const SHORT_LIST: usize = 32;

    fn new(value: Option<&'v Value>) -> Self {
        Self {
            value,
            indexes: BTreeMap::new(),
        }
    }

    fn find(&mut self, element: &Element) -> Option<&'v Value> {
        let value = self.value?;
        let items = value
            .as_array()
            .filter(|items| items.len() > Self::SHORT_LIST);
        let (items, key, wanted) = match (items, element) {
            (Some(items), Element::Value(_, wanted)) => (items, None, wanted),
            (Some(items), Element::Key(keys)) if !keys.is_empty() => {
                let (key, wanted) = keys.first_key_value()?;
                (items, Some(key), wanted)
            }
            _ => return element.find(value),
        };
        let index: &HashMap<Option<&Value>, Vec<usize>> =
            self.indexes.entry(key.cloned()).or_insert_with(|| {
                let mut index: HashMap<_, Vec<usize>> = HashMap::new();
                for (position, item) in items.iter().enumerate() {
                    index
                        .entry(key.map_or(Some(item), |key| item.get(key)))
                        .or_default()
                        .push(position);
                }
                index
            });
        let first = |given| {
            index
                .get(&given)?
                .iter()
                .copied()
                .find(|at| element.is(&items[*at]))
        };
        items.get([Some(wanted), None].into_iter().filter_map(first).min()?)
    }
}

impl fmt::Display for Element<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(key, value): (&String, &Value)| match value.as_str() {
            Some(text) => format!("{key}={text}"),
            None => format!("{key}={value}"),
        };
        match self {
            Self::Field(name) => write!(f, ".{name}"),
            Self::Key(keys) => write!(
                f,
                "[{}]",
                keys.iter().map(pair).collect::<Vec<_>>().join(",")
            ),
            Self::Value(json, _) => write!(f, "[{json}]"),
        }
    }
}

/// Whether a value says nothing: `null`, `{}` or `[]`.
pub fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value.as_object().is_some_and(Map::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
}

/// Removes from `object` the members of `set` that none of `kept` has.
pub fn remove(object: &mut Value, set: &Value, kept: &[&Value]) {
    remove_under(object, set, kept, false);
}

/// The same as an apply does it, which takes a struct's defaults along with its last managed field.
pub fn remove_as_applied(object: &mut Value, set: &Value, kept: &[&Value]) {
    let identity = json!({"f:metadata": {}});
    remove_under(object, set, &[kept, &[&identity]].concat(), true);
}

fn remove_under(object: &mut Value, set: &Value, kept: &[&Value], with_parents: bool) {
    for (name, subset) in set.as_object().into_iter().flatten() {
        let Some(element) = Element::parse(name) else {
            continue;
        };
        let Some(inner) = element.find_mut(object) else {
            continue;
        };
        let kept: Vec<&Value> = kept.iter().filter_map(|set| set.get(name)).collect();
        remove_under(inner, subset, &kept, with_parents);
        if kept.is_empty()
            && (with_parents || is_blank(subset) || subset.get(".").is_some() || is_blank(inner))
        {
            element.remove(object);
        }
    }
}

/// The field names along a path. The server counts list items where `managedFields` names them.
pub fn field_names(path: &str) -> Vec<String> {
    let outside_brackets: String = path
        .split('[')
        .map(|piece| piece.rsplit(']').next().unwrap_or(""))
        .collect();
    outside_brackets
        .split('.')
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

/// What a list's set calls this item.
pub(super) fn name_of<'s>(item: &Value, set: &'s Value) -> Option<&'s String> {
    let mut names = set.as_object()?.keys();
    names.find(|name| Element::parse(name).is_some_and(|element| element.is(item)))
}

/// Merges `declared` into `object` as an apply does. The schema is not at hand, so `set` has to
/// show which lists have keys, and which maps are replaced whole.
pub fn merge(object: &mut Value, declared: &Value, set: &Value) {
    let is_atomic = set.as_object().is_some_and(Map::is_empty) && !is_blank(declared);
    match (object, declared) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(declared)) if !is_atomic => {
            for (name, value) in declared.iter().filter(|(_, value)| !value.is_null()) {
                let field = fields.entry(name).or_insert(Value::Null);
                merge(field, value, &set[format!("f:{name}")]);
            }
        }
        (Value::Array(items), Value::Array(declared)) => {
            let mut merged = declared.clone();
            let mut others = Vec::new();
            for (index, mut item) in items.drain(..).enumerate() {
                let Some(name) = name_of(&item, set) else {
                    continue;
                };
                let is_same = |it: &Value| name_of(it, set) == Some(name);
                match declared.iter().position(is_same) {
                    Some(at) => {
                        merge(&mut item, &declared[at], &set[name]);
                        merged[at] = item;
                    }
                    None => others.push((index, item)),
                }
            }
            for (index, item) in others {
                merged.insert(index.min(merged.len()), item);
            }
            *items = merged;
        }
        (object, _) => *object = declared.clone(),
    }
}

/// The paths of the nodes that `is_wanted`, less those under another.
pub fn topmost(set: &Value, object: &Value, is_wanted: impl Fn(&Field) -> bool) -> Vec<String> {
    let paths = RefCell::new(Vec::new());
    take(&mut set.clone(), object, |field| {
        is_wanted(field) && {
            paths.borrow_mut().push(field.path.clone());
            true
        }
    });
    paths.into_inner()
}

/// Moves out of `set` each node that `is_taken`, with all that is under it, and returns those.
pub fn take(set: &mut Value, object: &Value, is_taken: impl Fn(&Field) -> bool) -> Value {
    take_under(set, "", Some(object), &is_taken)
}

fn take_under(
    set: &mut Value,
    path: &str,
    value: Option<&Value>,
    is_taken: &dyn Fn(&Field) -> bool,
) -> Value {
    let mut taken = Map::new();
    let Some(children) = set.as_object_mut() else {
        return taken.into();
    };
    let mut parent = Parent::new(value);
    children.retain(|name, subset| {
        let Some(element) = Element::parse(name) else {
            return true;
        };
        let field = Field::new(format!("{path}{element}"), parent.find(&element), subset);
        if is_taken(&field) {
            taken.insert(name.clone(), subset.take());
            return false;
        }
        let mut inner = take_under(subset, &field.path, field.value, is_taken);
        if !is_blank(&inner) {
            // A node that the object lacks goes with the last of its children.
            if field.value.is_none() && *subset == json!({".": {}}) {
                inner["."] = json!({});
                *subset = json!({});
            }
            taken.insert(name.clone(), inner);
        }
        field.is_leaf || !is_blank(subset)
    });
    taken.into()
}

/// Moves from `set` to `taken` the maps, lists and items themselves in which `taken` has members.
pub fn take_holders(set: &mut Value, taken: &mut Value) {
    let (Some(children), Some(taken)) = (set.as_object_mut(), taken.as_object_mut()) else {
        return;
    };
    children.retain(|name, subset| {
        let Some(inner) = taken.get_mut(name) else {
            return true;
        };
        if let Some(itself) = subset.as_object_mut().and_then(|it| it.remove(".")) {
            inner["."] = itself;
        }
        take_holders(subset, inner);
        !is_blank(subset)
    });
}

/// Adds the members of `other` to `set`.
pub fn unite(set: &mut Value, other: &Value) {
    let (Some(children), Some(others)) = (set.as_object_mut(), other.as_object()) else {
        return;
    };
    // A node with no children is itself a member, and must say so once it has some.
    if children.is_empty() != others.is_empty() {
        children.insert(".".to_owned(), Value::Object(Map::new()));
    }
    for (element, subset) in others {
        match children.get_mut(element) {
            Some(existing) => unite(existing, subset),
            None => drop(children.insert(element.clone(), subset.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_in_the_object() {
        let set = json!({"f:finalizers": {"v:\"a\"": {}}, "f:gone": {},
            "f:ports": {"k:{\"port\":80,\"protocol\":\"TCP\"}": {".": {}, "f:name": {}}}});
        let object =
            json!({"finalizers": ["a"], "ports": [{"port": 53}, {"port": 80, "name": "web"}]});
        let found: Vec<_> = members(&set, &object)
            .into_iter()
            .map(|field| (field.path, field.value.cloned()))
            .collect();
        let expected = [
            (".finalizers[\"a\"]", Some(json!("a"))),
            (".gone", None),
            (
                ".ports[port=80,protocol=TCP]",
                Some(json!({"port": 80, "name": "web"})),
            ),
            (".ports[port=80,protocol=TCP].name", Some(json!("web"))),
        ];
        assert_eq!(
            found,
            expected.map(|(path, value)| (path.to_owned(), value))
        );
    }

    #[test]
    fn only_members_that_nobody_keeps_are_removed() {
        let set = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:env": {"k:{\"name\":\"x\"}": {".": {}}}});
        let mut object =
            json!({"data": {"a": 1, "b": 2, "c": 3}, "env": [{"name": "x", "value": 1}]});
        remove(&mut object, &set, &[&json!({"f:data": {"f:a": {}}})]);
        assert_eq!(object, json!({"data": {"a": 1, "c": 3}}));
    }

    #[test]
    fn a_union_keeps_a_leaf_that_gains_children() {
        let mut set = json!({"f:a": {}, "f:b": {}});
        unite(&mut set, &json!({"f:a": {"f:c": {}}, "f:b": {}}));
        assert_eq!(set, json!({"f:a": {".": {}, "f:c": {}}, "f:b": {}}));
    }

    #[test]
    fn a_long_list_gives_the_item_that_a_search_gives() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..50 {
            let mut item = || match random.u8(..20) {
                0 => json!({"protocol": random.u8(..3)}),
                1 => json!({"port": random.u8(..40)}),
                _ => json!({"port": random.u8(..40), "protocol": random.u8(..3)}),
            };
            let list: Value = (0..60).map(|_| item()).collect();
            let mut parent = Parent::new(Some(&list));
            for name in (0..60).flat_map(|_| ["k", "v"].map(|form| format!("{form}:{}", item()))) {
                let element = Element::parse(&name).unwrap();
                assert_eq!(
                    parent.find(&element).map(std::ptr::from_ref),
                    element.find(&list).map(std::ptr::from_ref),
                    "{name}"
                );
            }
        }
    }
}
