//! The fields in which two renders of an object differ, and where an earlier render has them.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::k8s::certificates::pem_text;
use crate::k8s::object::ObjectId;

/// One step into an object. No list item is known by its position.
#[derive(Clone, Debug)]
enum Step {
    Key(String),
    /// The mapping in a list that has these keys and values: its name, or else all that is fixed.
    Item(Map<String, Value>),
    /// A scalar in a list, with the one before it, such as the flag whose value it is.
    Scalar(Option<Value>),
}

#[derive(Clone, Debug, Default)]
pub struct Field {
    steps: Vec<Step>,
    /// Where it is in this render.
    pub pointer: String,
    is_in_secret: bool,
}

/// The same text, whether or not its field has it in base64.
pub struct Text {
    pub text: String,
    is_encoded: bool,
}

impl Text {
    /// The value that has `text` in this one's form.
    pub fn replaced(&self, text: &str) -> Value {
        match self.is_encoded {
            true => BASE64_STANDARD.encode(text).into(),
            false => text.into(),
        }
    }
}

impl Field {
    pub fn differing(first: &Value, second: &Value) -> Vec<Self> {
        let root = Self {
            is_in_secret: ObjectId::of(first).is_secret(),
            ..Self::default()
        };
        let mut found = Vec::new();
        root.compare(first, second, &mut found);
        found
    }

    pub fn secret_values(secret: &Value) -> Vec<String> {
        let of = |field: &'static str| {
            let values = secret[field].as_object().into_iter().flat_map(Map::values);
            values.filter_map(move |it| Some(text_of(it, field == "data")?.text))
        };
        of("data").chain(of("stringData")).collect()
    }

    fn then(&self, step: Step, segment: &str) -> Self {
        let mut inner = self.clone();
        inner.steps.push(step);
        inner.pointer += &format!("/{}", segment.replace('~', "~0").replace('/', "~1"));
        inner
    }

    fn compare(self, first: &Value, second: &Value, found: &mut Vec<Self>) {
        match (first, second) {
            _ if first == second => {}
            (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
                for (key, value) in a {
                    let inner = self.then(Step::Key(key.clone()), key);
                    inner.compare(value, &b[key], found);
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                for (index, (item, other)) in a.iter().zip(b).enumerate() {
                    let step = match item.as_object() {
                        Some(fields) => Step::Item(identity(fields, other)),
                        None => Step::Scalar(a[..index].last().cloned()),
                    };
                    let inner = self.then(step, &index.to_string());
                    inner.compare(item, other, found);
                }
            }
            _ => found.push(self),
        }
    }

    pub fn is_secret_value(&self) -> bool {
        self.is_in_secret
            && ["/data/", "/stringData/"]
                .iter()
                .any(|start| self.pointer.starts_with(start))
    }

    /// Its path, whichever items of lists it is in.
    pub fn in_any_item(&self) -> String {
        let step = |step: &Step| match step {
            Step::Key(key) => format!(".{key}"),
            _ => "[*]".to_owned(),
        };
        self.steps.iter().map(step).collect()
    }

    /// The key, if the field is an annotation.
    pub fn annotation(&self) -> Option<&str> {
        match self.steps.as_slice() {
            [.., Step::Key(parent), Step::Key(key)] if parent == "annotations" => Some(key),
            _ => None,
        }
    }

    pub fn text_in(&self, object: &Value) -> Option<Text> {
        let is_data = self.is_in_secret && self.pointer.starts_with("/data/");
        text_of(object.pointer(&self.pointer)?, is_data)
    }

    /// What may be this field in an earlier render. A text that `is_bare` has nothing fixed to be
    /// known by, so in a list it is known by its neighbour.
    pub fn values_in<'a>(&self, earlier: &'a Value, is_bare: bool) -> Vec<&'a Value> {
        let mut found = vec![earlier];
        for step in &self.steps {
            let inner = found.into_iter().flat_map(|it| step.follow(it, is_bare));
            found = inner.collect();
        }
        found
    }

    pub fn texts_in(&self, earlier: &Value, is_bare: bool) -> Vec<String> {
        let texts = match self.steps.as_slice() {
            [_, Step::Key(key)] if self.is_secret_value() => {
                let plain = text_of(&earlier["stringData"][key], false);
                Vec::from_iter(plain.or_else(|| text_of(&earlier["data"][key], true)))
            }
            _ => {
                let values = self.values_in(earlier, is_bare).into_iter();
                values.filter_map(|it| text_of(it, false)).collect()
            }
        };
        texts.into_iter().map(|it| it.text).collect()
    }
}

impl Step {
    fn follow<'a>(&self, value: &'a Value, is_bare: bool) -> Vec<&'a Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        match self {
            Self::Key(key) => Vec::from_iter(value.get(key)),
            Self::Item(identity) => {
                let is_it = |item: &&Value| identity.iter().all(|(key, value)| item[key] == *value);
                items.iter().filter(is_it).collect()
            }
            Self::Scalar(before) => {
                let is_it = |at: &usize| !is_bare || items[..*at].last() == before.as_ref();
                let places = (0..items.len()).filter(is_it);
                places.map(|at| &items[at]).collect()
            }
        }
    }
}

/// Puts `second` in the order of `first`, by the first of `keys` that tells a twin. What has none
/// keeps its order.
pub fn align<T: Clone>(first: &[T], second: &mut Vec<T>, keys: &[fn(&T, &T) -> bool]) {
    if first.len() != second.len() {
        return;
    }
    let mut twins = vec![None; first.len()];
    for is_twin in keys {
        for (item, twin) in first.iter().zip(&mut twins).filter(|it| it.1.is_none()) {
            let position = second.iter().position(|other| is_twin(item, other));
            *twin = position.map(|position| second.remove(position));
        }
    }
    let mut rest = std::mem::take(second).into_iter();
    second.extend(
        twins
            .into_iter()
            .filter_map(|twin| twin.or_else(|| rest.next())),
    );
}

/// A chart that ranges over `keys` gives a list in any order, which is nothing generated.
pub fn align_lists(first: &Value, second: &mut Value) {
    match (first, second) {
        (first, second) if first == second => {}
        (Value::Object(first), Value::Object(second)) => {
            for (key, value) in second {
                align_lists(first.get(key).unwrap_or(&Value::Null), value);
            }
        }
        (Value::Array(first), Value::Array(second)) => {
            let has_name = |a: &Value, b: &Value| a["name"].is_string() && a["name"] == b["name"];
            align(first, second, &[Value::eq, has_name]);
            for (first, second) in first.iter().zip(second) {
                align_lists(first, second);
            }
        }
        _ => {}
    }
}

fn identity(item: &Map<String, Value>, again: &Value) -> Map<String, Value> {
    let mut fixed = item.clone();
    fixed.retain(|key, value| again[key] == *value && !value.is_object() && !value.is_array());
    if fixed.contains_key("name") {
        fixed.retain(|key, _| key == "name");
    }
    fixed
}

/// `None` for what is not text, such as a Secret's random bytes.
fn text_of(value: &Value, is_data: bool) -> Option<Text> {
    let field = value.as_str()?;
    let text = match is_data {
        true => String::from_utf8(BASE64_STANDARD.decode(field.trim_end()).ok()?).ok()?,
        false => pem_text(field).map_or(field.to_owned(), String::from),
    };
    Some(Text {
        is_encoded: is_data || text != field,
        text,
    })
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| match step {
            Step::Key(key) => write!(f, ".{key}"),
            Step::Item(identity) => {
                let name = identity.get("name").and_then(Value::as_str);
                write!(f, "[{}]", name.unwrap_or_default())
            }
            Step::Scalar(_) => write!(f, "[]"),
        })
    }
}
