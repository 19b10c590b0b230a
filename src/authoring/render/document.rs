//! The objects of a render, each with the text that a reviewer reads.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::Field;
use super::sops::is_ciphertext;
use crate::addon::diagnostic::Diagnostic;
use crate::addon::hooks::HOOK_ANNOTATION;
use crate::k8s::object::{ObjectId, sorted_json, text_at};
use crate::k8s::text::yaml as to_yaml;
use crate::yaml;

const SOURCE: &str = "# Source: ";

#[derive(Clone, Debug)]
pub struct Document {
    /// The chart's file that it is from.
    pub source: String,
    /// As it was printed, until the value changes.
    text: Option<String>,
    value: Value,
}

impl Document {
    pub fn new(value: Value) -> Self {
        Self {
            source: String::new(),
            text: None,
            value,
        }
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn value_mut(&mut self) -> &mut Value {
        self.text = None;
        &mut self.value
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::of(&self.value)
    }

    pub fn annotation(&self, key: &str) -> &str {
        let value = &self.value["metadata"]["annotations"][key];
        value.as_str().unwrap_or_default()
    }

    /// One that has no metadata is left for the manifest's parser to refuse.
    pub fn annotate(&mut self, key: &str, text: &str) {
        if let Some(Value::Object(metadata)) = self.value_mut().get_mut("metadata") {
            let annotations = metadata.entry("annotations").or_insert(Value::Null);
            if annotations.is_null() || annotations.is_object() {
                annotations[key] = text.into();
            }
        }
    }

    /// A chart may have a hook and an ordinary object of one name, or two hooks.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.id() == other.id()
            && self.annotation(HOOK_ANNOTATION) == other.annotation(HOOK_ANNOTATION)
    }

    pub fn is_from_crds_folder(&self) -> bool {
        let in_own_chart = self.source.rsplit("/charts/").next().unwrap_or_default();
        let mut folders = in_own_chart.split('/');
        folders.find(|it| matches!(*it, "crds" | "templates")) == Some("crds")
            && !in_own_chart.starts_with("crds/templates/")
    }

    /// Takes from `plain` only what is encrypted here, since `sops` may print the rest otherwise.
    pub fn take_decrypted(&mut self, plain: &Value) {
        for field in Field::differing(&self.value, plain) {
            let pair = self
                .value
                .pointer_mut(&field.pointer)
                .zip(plain.pointer(&field.pointer));
            if let Some((value, plain)) = pair.filter(|it| is_ciphertext(it.0)) {
                *value = plain.clone();
                self.text = None;
            }
        }
    }

    pub fn source_comment(&self) -> String {
        match self.source.as_str() {
            "" => String::new(),
            source => format!("{SOURCE}{source}\n"),
        }
    }

    pub fn text(&self) -> String {
        let printed = self.text.clone();
        printed.unwrap_or_else(|| self.source_comment() + &to_yaml(&self.value))
    }
}

/// Whether the two have the same objects, in any order.
pub fn are_same(first: &[Document], second: &[Document]) -> bool {
    let objects =
        |all: &[Document]| BTreeSet::from_iter(all.iter().map(|it| sorted_json(&it.value)));
    objects(first) == objects(second)
}

/// Lists are flattened.
pub fn documents(bytes: &[u8]) -> Result<Vec<Document>, Diagnostic> {
    let text = yaml::decode(bytes)?;
    let mut found = Vec::new();
    let mut lines_before = 0;
    // Only the first object of a file in `crds/` is told its source.
    let mut source = "";
    let lines: Vec<&str> = text.lines().collect();
    for lines in lines.split(|line| line.trim_end() == "---") {
        let named = lines.first().and_then(|line| line.strip_prefix(SOURCE));
        source = named.unwrap_or(source);
        let text = lines.join("\n") + "\n";
        let located =
            |error: yaml::YamlError| Diagnostic::at(error.line + lines_before, error.message);
        let parsed = yaml::documents(text.as_bytes())
            .map(|it| it.map(|it| it.value))
            .collect::<Result<Vec<_>, _>>()
            .map_err(located)?;
        let is_alone = matches!(parsed.as_slice(), [only] if !is_list(only));
        for value in parsed.into_iter().flat_map(flattened) {
            found.push(Document {
                source: source.to_owned(),
                text: is_alone.then(|| text.clone()),
                value,
            });
        }
        lines_before += lines.len() + 1;
    }
    Ok(found)
}

/// The items of a typed list may leave out their kind, so that is left to the manifest's parser.
fn is_list(value: &Value) -> bool {
    let has_kind = |item: &Value| item["kind"].is_string();
    text_at(value, "/kind").ends_with("List")
        && (value["kind"] == "List" || value["metadata"]["name"].is_null())
        && value["items"]
            .as_array()
            .is_some_and(|items| items.iter().all(has_kind))
}

fn flattened(mut value: Value) -> Vec<Value> {
    if value.is_null() {
        return Vec::new();
    } else if !is_list(&value) {
        return vec![value];
    }
    let items = value["items"].as_array_mut().map(std::mem::take);
    items.into_iter().flatten().flat_map(flattened).collect()
}
