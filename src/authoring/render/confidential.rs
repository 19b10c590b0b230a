//! Which fields of a render must not be written in plain text.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::document::Document;
use super::fields::Field;
use super::pattern::is_bcrypt;
use crate::addon::overrides::values::is_name;
use crate::k8s::certificates::pem_text;
use crate::k8s::object::{ObjectId, text_at};

/// A shorter text may be a whole field by chance.
const SHORTEST: usize = 4;
/// A shorter one may be part of a field by chance.
const SHORTEST_PART: usize = 6;
/// What says which object is meant has to be readable, and is no place for a secret.
const IDENTIFYING: [&str; 7] = [
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "labels",
    "selector",
    "matchLabels",
];
const LAST_APPLIED: &str =
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

/// Texts that are secret wherever they stand.
#[derive(Clone, Default)]
pub struct Confidential(BTreeSet<String>);

impl Confidential {
    pub fn add(&mut self, text: &str) {
        let text = text.trim();
        // A template may indent a text of several lines, such as a key.
        let lines = text.lines().map(str::trim);
        let lines = lines.filter(|it| it.len() >= 16 && !it.starts_with("-----"));
        if text.len() >= SHORTEST && !is_placeholder(text) {
            self.0
                .extend([text.to_owned(), BASE64_STANDARD.encode(text)]);
            self.0.extend(lines.map(str::to_owned));
        }
    }

    /// Adds the values that are encrypted in `published`.
    pub fn add_decrypted(&mut self, published: &Value, plain: &Value) {
        for field in Field::differing(plain, published) {
            match plain.pointer(&field.pointer) {
                Some(Value::String(text)) => self.add(text),
                Some(Value::Number(it)) if it.to_string().len() >= SHORTEST_PART => {
                    self.add(&it.to_string())
                }
                _ => {}
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    fn is_in(&self, field: &str) -> bool {
        let decoded = pem_text(field).unwrap_or_default();
        let is_part =
            |it: &String| it.len() >= SHORTEST_PART && (field.contains(it) || decoded.contains(it));
        self.0.contains(field) || self.0.iter().any(is_part)
    }

    /// For what a program says, which may quote its input.
    pub fn masked(&self, text: &str) -> String {
        let mut longest_first = Vec::from_iter(&self.0);
        longest_first.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let mask = |text: String, secret: &String| text.replace(secret, "***");
        longest_first.into_iter().fold(text.to_owned(), mask)
    }

    /// The JSON pointers of what has to be encrypted in an object.
    pub fn fields_of(&self, object: &Value) -> Vec<String> {
        let (id, mut found) = (ObjectId::of(object), Vec::new());
        let is_value =
            |it: &Value| it.as_str().is_none_or(|it| !is_placeholder(it)) && !it.is_null();
        if id.is_secret() {
            for field in ["data", "stringData"] {
                let values = object[field]
                    .as_object()
                    .into_iter()
                    .flat_map(|it| it.values());
                if values.map(|it| decoded(it, field)).any(|it| is_value(&it)) {
                    found.push(format!("/{field}"));
                }
            }
            if !text_at(object, LAST_APPLIED).is_empty() {
                found.push(LAST_APPLIED.to_owned());
            }
        } else if id.kind == "SecretList" {
            found.push("/items".to_owned());
        }
        if !id.is_crd() && !self.0.is_empty() {
            self.find(object, String::new(), &mut found);
        }
        found
    }

    fn find(&self, value: &Value, pointer: String, found: &mut Vec<String>) {
        match value {
            _ if found.contains(&pointer) => {}
            Value::Object(fields) => {
                for (key, value) in fields
                    .iter()
                    .filter(|it| !IDENTIFYING.contains(&it.0.as_str()))
                {
                    let key = key.replace('~', "~0").replace('/', "~1");
                    self.find(value, format!("{pointer}/{key}"), found);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.find(item, format!("{pointer}/{index}"), found);
                }
            }
            Value::String(text) if self.is_in(text) => found.push(pointer),
            Value::Number(number) if self.is_in(&number.to_string()) => found.push(pointer),
            _ => {}
        }
    }
}

fn decoded(value: &Value, field: &str) -> Value {
    let bytes = value
        .as_str()
        .filter(|_| field == "data")
        .and_then(|it| BASE64_STANDARD.decode(it).ok());
    bytes.map_or(value.clone(), |it| String::from_utf8_lossy(&it).into())
}

/// Empty, or a `${name}` that an override fills in.
fn is_placeholder(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    text.is_empty() || name.is_some_and(is_name)
}

/// The keys and values of what `--set` was given. A list gives its key for each item.
fn assignments(pairs: &str) -> Vec<(String, String)> {
    let (mut found, mut key, mut is_in_list) = (Vec::new(), String::new(), false);
    for piece in pairs.replace("\\,", "\0").split(',') {
        let mut value = piece;
        if let Some((name, rest)) = piece.split_once('=').filter(|_| !is_in_list) {
            is_in_list = rest.starts_with('{');
            name.clone_into(&mut key);
            value = rest.strip_prefix('{').unwrap_or(rest);
        }
        if let Some(last) = value.strip_suffix('}').filter(|_| is_in_list) {
            is_in_list = false;
            value = last;
        }
        found.push((key.clone(), value.replace('\0', ",").replace("\\.", ".")));
    }
    found
}

/// The key of a `--set` whose value lands in a Secret, and that Secret.
pub fn set_in_secret(set: &[String], documents: &[Document]) -> Option<(String, ObjectId)> {
    let mut given = Vec::from_iter(set.iter().flat_map(|it| assignments(it)));
    given.retain(|(_, value)| {
        !is_placeholder(value) && !["true", "false", "null"].contains(&value.as_str())
    });
    let holds = |text: &String, value: &String| {
        let is_hashed = |at| {
            text.get(at..at + 60)
                .is_some_and(|it| is_bcrypt(it) && bcrypt::verify(value, it).unwrap_or(false))
        };
        let is_part = |part: &str| part.len() >= SHORTEST && text.contains(part);
        // A generated key is long enough to have any short word in it.
        let may_have_part = value.len() >= 2 * SHORTEST || pem_text(text).is_none();
        text == value
            || (may_have_part && (is_part(value) || is_part(&BASE64_STANDARD.encode(value))))
            || text.match_indices("$2a$").any(|(at, _)| is_hashed(at))
    };
    let mut secrets = documents.iter().filter(|it| it.id().is_secret());
    secrets.find_map(|secret| {
        let texts = Field::secret_values(secret.value());
        let (key, _) = given
            .iter()
            .find(|(_, value)| texts.iter().any(|it| holds(it, value)))?;
        Some((key.clone(), secret.id()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_of_a_set_is_found() {
        let found = assignments(r"a=1,b.c={x,y=z},d=p\,q=r,e=${pw}");
        let found = Vec::from_iter(found.iter().map(|(key, value)| format!("{key} {value}")));
        assert_eq!(found, ["a 1", "b.c x", "b.c y=z", "d p,q=r", "e ${pw}"]);
    }
}
