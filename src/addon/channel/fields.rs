//! Reads a channel's mappings: keys in any letter case, and every problem noted with its line.

use serde_json::Value;

use super::Diagnostic;
use crate::k8s::text::shortened;
use crate::yaml::Node;

#[derive(Default)]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// One mapping. A field that is absent, null or in error reads as empty.
pub struct Fields<'a, 'f> {
    node: &'a Node<'a>,
    asked: Vec<&'static str>,
    pub diagnostics: &'f mut Diagnostics,
}

impl<'a, 'f> Fields<'a, 'f> {
    pub fn new(node: &'a Node<'a>, what: &str, diagnostics: &'f mut Diagnostics) -> Self {
        if node.pairs().is_none() {
            let message = format!("{what} must be a mapping of keys to values");
            diagnostics
                .errors
                .push(Diagnostic::at(node.line(), message));
        }
        Self {
            node,
            asked: Vec::new(),
            diagnostics,
        }
    }

    /// The line of `key`, or of the mapping if it has none.
    pub fn line(&self, key: &str) -> usize {
        self.node
            .field(key)
            .map_or(self.node, |pair| &pair.key)
            .line()
    }

    pub fn error(&mut self, key: &str, message: impl Into<String>) {
        self.diagnostics
            .errors
            .push(Diagnostic::at(self.line(key), message));
    }

    pub fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.diagnostics
            .warnings
            .push(Diagnostic::at(self.line(key), message));
    }

    /// The value of `key`, even if it is null.
    pub fn written(&mut self, key: &'static str) -> Option<&'a Node<'a>> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        Some(&self.node.field(key)?.value)
    }

    pub fn get(&mut self, key: &'static str) -> Option<&'a Node<'a>> {
        self.written(key).filter(|value| !value.is_null())
    }

    pub fn text(&mut self, key: &'static str) -> String {
        let text = self.get(key).map_or(Some(""), Node::text);
        if text.is_none() {
            self.error(
                key,
                format!("`{key}` must be text, not a list or a mapping"),
            );
        }
        text.unwrap_or_default().to_owned()
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        match self.get(key).map(Node::to_value) {
            None => false,
            Some(Ok(Value::Bool(flag))) => flag,
            Some(_) => {
                self.error(
                    key,
                    format!("`{key}` must be true or false, without quotes"),
                );
                false
            }
        }
    }

    pub fn one_of<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(key);
        let choice = choices.iter().find(|(name, _)| *name == text);
        if choice.is_none() && !text.is_empty() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let names = names.join(", ");
            let text = quoted(&text);
            self.error(
                key,
                format!("`{key}` is {text}, but must be one of {names}"),
            );
        }
        choice.map(|(_, value)| *value)
    }

    pub fn list(&mut self, key: &'static str) -> &'a [Node<'a>] {
        let items = self.get(key).map_or(Some(&[][..]), Node::items);
        if items.is_none() {
            self.error(key, format!("`{key}` must be a list"));
        }
        items.unwrap_or_default()
    }

    pub fn texts(&mut self, key: &'static str) -> Vec<String> {
        let mut texts = Vec::new();
        for item in self.list(key) {
            match item.text().filter(|_| !item.is_null()) {
                Some(text) => texts.push(text.to_owned()),
                None => {
                    let message = format!("each item of `{key}` must be a name");
                    self.diagnostics
                        .errors
                        .push(Diagnostic::at(item.line(), message));
                }
            }
        }
        texts
    }

    /// Takes `keys` as known, though nothing is read from them.
    pub fn accept(&mut self, keys: &[&'static str]) {
        self.asked.extend(keys);
    }

    pub fn warn_of_unknown_keys(self) {
        self.diagnostics.warnings.extend(self.unknown_keys());
    }

    pub fn refuse_unknown_keys(self) {
        self.diagnostics.errors.extend(self.unknown_keys());
    }

    /// A problem for each key that nothing has asked for.
    pub fn unknown_keys(&self) -> Vec<Diagnostic> {
        let is_known = |name: &str| self.asked.iter().any(|key| key.eq_ignore_ascii_case(name));
        let pairs = self.node.pairs().unwrap_or_default().iter();
        pairs
            .filter(|pair| !is_known(pair.name()))
            .map(|pair| {
                let hint = match nearest(pair.name(), self.asked.iter().copied()) {
                    Some(key) => format!("did you mean `{key}`?"),
                    None => format!("the keys here are {}", self.asked.join(", ")),
                };
                Diagnostic::at(
                    pair.key.line(),
                    format!("unknown key {}; {hint}", quoted(pair.name())),
                )
            })
            .collect()
    }
}

/// The one of `known` that `word` could be a misspelling of.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = shortened(word, 64).to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&word, &shortened(name, 64).to_lowercase());
    known
        .map(|name| (distance(name), name))
        .filter(|(distance, name)| *distance <= name.len().div_ceil(3))
        .min()
        .map(|(_, name)| name)
}

/// The end of a message that names that one, or nothing.
pub fn did_you_mean<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let near = nearest(word, known.filter(|it| *it != word));
    near.map(|it| format!("; did you mean {it:?}?"))
        .unwrap_or_default()
}

/// Text from a channel, for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 100))
}
