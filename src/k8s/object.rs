//! Kubernetes objects as a manifest declares them, and how they are told apart.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::sops::Salt;

/// What makes an object the same object. The API version is no part of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ObjectId {
    /// Empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The id that an object states. What it leaves out is empty.
    pub fn of(object: &Value) -> Self {
        let (group, _) = split_api_version(text_at(object, "/apiVersion"));
        Self::new(
            group,
            text_at(object, "/kind"),
            text_at(object, "/metadata/namespace"),
            text_at(object, "/metadata/name"),
        )
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl ObjectId {
    /// What ids are compared by. Comparing two empty strings takes a hundred times as long as two
    /// short ones where `memcmp` uses AVX-512, and was half the time of a large plan.
    fn key(&self) -> [Option<&str>; 4] {
        let parts = [&self.group, &self.kind, &self.namespace, &self.name];
        parts.map(|part| (!part.is_empty()).then_some(part.as_str()))
    }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for ObjectId {}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.group, &self.kind, &self.namespace, &self.name).hash(state);
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// One object of a manifest.
///
/// It is held as compact JSON: typed structs drop fields, and a parsed tree takes about ten times
/// the memory.
#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    pub id: ObjectId,
    /// The version alone, as in `v1`.
    pub version: String,
    /// Where it starts in its manifest.
    pub line: usize,
    /// It holds a value that was encrypted, so it is shown as a Secret is.
    pub is_decrypted: bool,
    /// For the digests of an object that is decrypted.
    pub salt: Salt,
    json: Bytes,
}

impl Object {
    pub fn new(value: &Value, line: usize) -> Self {
        let (_, version) = split_api_version(text_at(value, "/apiVersion"));
        let json = sorted_json(value);
        Self {
            id: ObjectId::of(value),
            version: version.to_owned(),
            line,
            is_decrypted: false,
            salt: Salt::default(),
            json: Bytes::from(json.into_boxed_slice()),
        }
    }

    /// This object after an edit. It keeps its line, and stays marked as decrypted.
    pub fn with_value(&self, value: &Value) -> Self {
        let edited = Self::new(value, self.line);
        // An edit that changes nothing must not double the memory that a manifest takes.
        if edited.json == self.json {
            return self.clone();
        }
        Self {
            is_decrypted: self.is_decrypted,
            salt: self.salt,
            ..edited
        }
    }

    /// Notes that it holds a value of the encrypted file which has this salt.
    pub fn mark_decrypted(&mut self, salt: Salt) {
        self.is_decrypted = true;
        self.salt = self.salt.and(salt);
    }

    /// Whether its values must not be shown.
    pub fn is_confidential(&self) -> bool {
        self.is_decrypted || self.id.is_secret()
    }

    /// Only for holding its JSON compressed, and for undoing that.
    pub(crate) fn with_bytes(self, bytes: Vec<u8>) -> Self {
        Self {
            json: bytes.into_boxed_slice().into(),
            ..self
        }
    }

    /// Keys are sorted, so equal objects have equal bytes.
    pub fn json(&self) -> &Bytes {
        &self.json
    }

    /// Whether its JSON has this text anywhere, which takes no parsing.
    pub fn mentions(&self, text: &str) -> bool {
        str::from_utf8(&self.json).is_ok_and(|json| json.contains(text))
    }

    pub fn value(&self) -> Value {
        // It was written from a value, whose depth has been checked.
        parse_at_any_depth(&self.json).unwrap_or_default()
    }
}

/// Stored digests need sorted keys, and any crate in a build can turn on `serde_json`'s
/// `preserve_order`.
pub fn sorted_json(value: &Value) -> Vec<u8> {
    struct Sorted<'a>(&'a Value);

    impl Serialize for Sorted<'_> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                Value::Object(fields) => {
                    let mut fields: Vec<_> = fields.iter().collect();
                    fields.sort_unstable_by_key(|(key, _)| *key);
                    out.collect_map(fields.into_iter().map(|(key, value)| (key, Sorted(value))))
                }
                Value::Array(items) => out.collect_seq(items.iter().map(Sorted)),
                scalar => scalar.serialize(out),
            }
        }
    }
    serde_json::to_vec(&Sorted(value)).unwrap_or_default()
}

/// Prints the id alone, since the rest may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({})", self.id)
    }
}

/// Reads JSON that we wrote or the API server sent.
///
/// `serde_json` stops short of the 128 levels that a manifest may have, and the server adds levels
/// of its own around them, so the depth is bounded here instead.
pub fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    const MAX_DEPTH: usize = 400;
    if depth(json) > MAX_DEPTH {
        return Err(serde::de::Error::custom("nested too deeply"));
    }
    parse_at_any_depth(json)
}

fn parse_at_any_depth<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    let parsed = T::deserialize(&mut reader)?;
    reader.end()?;
    Ok(parsed)
}

pub fn depth(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut escaped = false;
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

/// Splits `apps/v1` into its group and version. The group of `v1` is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The string at a JSON pointer; empty if there is none.
pub fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or("")
}

/// The array at a JSON pointer; empty if there is none.
pub fn items_at<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn debug_hides_the_content() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "a", "namespace": "b"}, "data": {"key": "aHVudGVyMg=="}});
        assert_eq!(
            format!("{:?}", Object::new(&secret, 1)),
            "Object(Secret b/a)"
        );
    }

    /// Stored inventories are searched in this order.
    #[test]
    fn ids_sort_by_group_kind_namespace_and_name() {
        let part = |number: usize, place: u32| ["", "a", "ab"][number / 3_usize.pow(place) % 3];
        let all = (0..81).map(|number| [0, 1, 2, 3].map(|place| part(number, place)));
        let id =
            |[group, kind, namespace, name]: [&str; 4]| ObjectId::new(group, kind, namespace, name);
        for left in all.clone() {
            for right in all.clone() {
                assert_eq!(id(left).cmp(&id(right)), left.cmp(&right));
                assert_eq!(id(left) == id(right), left == right);
            }
        }
    }

    #[test]
    fn json_depth_is_bounded_above_the_manifest_limit() {
        let nested =
            |levels: usize| format!("{}\"[\\\"[\"{}", "[".repeat(levels), "]".repeat(levels));
        assert!(parse_json::<Value>(nested(200).as_bytes()).is_ok());
        assert!(parse_json::<Value>(nested(100_000).as_bytes()).is_err());
    }
}
