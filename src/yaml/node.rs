//! A document as it was written: every value has its place, and scalars are still text.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::error::YamlError;
use super::scalar::{self, Reading};

/// Cheap to clone, which is how an alias is expanded. It has no `Debug`, as it may hold a Secret.
#[derive(Clone)]
pub struct Node<'a> {
    pub content: Content<'a>,
    // A file's size is limited, and narrow fields keep a large tree small.
    pub(super) line: u32,
    pub(super) span: Range<u32>,
    pub(super) is_decrypted: bool,
}

#[derive(Clone)]
pub enum Content<'a> {
    Scalar(Cow<'a, str>, Reading),
    Sequence(Rc<[Node<'a>]>),
    /// In order, with merge keys expanded. Of two pairs with one key, the later counts.
    Mapping(Rc<[Pair<'a>]>),
}

#[derive(Clone)]
pub struct Pair<'a> {
    pub key: Node<'a>,
    pub value: Node<'a>,
    /// Brought in by `<<`.
    pub merged: bool,
    /// Written between `{` and `}`, not on a line of its own.
    pub in_braces: bool,
}

impl<'a> Node<'a> {
    pub fn line(&self) -> usize {
        self.line as usize
    }

    /// The bytes of the text that it covers. For an alias, those of `*name`.
    pub fn span(&self) -> Range<usize> {
        self.span.start as usize..self.span.end as usize
    }

    /// Other content in its place.
    pub fn with_content(&self, content: Content<'a>) -> Self {
        Self {
            content,
            span: self.span.clone(),
            ..*self
        }
    }

    /// What an encrypted scalar holds, in its place.
    pub fn decrypted_to(&self, content: Content<'a>) -> Self {
        Self {
            is_decrypted: true,
            ..self.with_content(content)
        }
    }

    /// Whether any scalar in it was encrypted in the file.
    pub fn was_encrypted(&self) -> bool {
        match &self.content {
            Content::Scalar(..) => self.is_decrypted,
            Content::Sequence(items) => items.iter().any(Node::was_encrypted),
            Content::Mapping(pairs) => pairs.iter().any(|pair| pair.value.was_encrypted()),
        }
    }

    /// A scalar as it was written, so that `1.10` keeps its zero.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Node<'a>]> {
        match &self.content {
            Content::Sequence(items) => Some(items),
            _ => None,
        }
    }

    pub fn pairs(&self) -> Option<&[Pair<'a>]> {
        match &self.content {
            Content::Mapping(pairs) => Some(pairs),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        let pair = self.pairs()?.iter().rfind(|pair| pair.name() == key)?;
        Some(&pair.value)
    }

    /// The pair for `key` in any letter case.
    pub fn field(&self, key: &str) -> Option<&Pair<'a>> {
        self.pairs()?
            .iter()
            .rfind(|pair| pair.name().eq_ignore_ascii_case(key))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(text, reading) if scalar::is_null(text, *reading))
    }

    /// Null because nothing was written, as after the last key of a file that was cut short.
    pub fn is_blank(&self) -> bool {
        self.is_null() && self.span.is_empty()
    }

    pub fn to_value(&self) -> Result<Value, YamlError> {
        match &self.content {
            Content::Scalar(text, reading) => {
                scalar::resolve(text, *reading).map_err(|fault| YamlError::new(self.line(), fault))
            }
            Content::Sequence(items) => items.iter().map(Node::to_value).collect(),
            Content::Mapping(pairs) => {
                let mut map = Map::new();
                for Pair { key, value, .. } in pairs.iter() {
                    let name = scalar::key(key.to_value()?)
                        .map_err(|fault| YamlError::new(key.line(), fault))?;
                    map.insert(name, value.to_value()?);
                }
                Ok(Value::Object(map))
            }
        }
    }
}

impl<'a> Pair<'a> {
    /// The key as it was written.
    pub fn name(&self) -> &str {
        self.key.text().unwrap_or_default()
    }

    fn is_merge(&self) -> bool {
        use Reading::{ByAppearance, Merge};
        matches!(&self.key.content, Content::Scalar(text, ByAppearance | Merge) if text == "<<")
    }

    /// Adds it to a mapping, and for `<<` what it brings in. In a list of mappings the first
    /// counts most, so it goes in last.
    pub fn add_to(self, mapping: &mut Vec<Pair<'a>>) -> Result<(), YamlError> {
        if !self.is_merge() {
            mapping.push(self);
            return Ok(());
        }
        let one = std::slice::from_ref(&self.value);
        for source in self.value.items().unwrap_or(one).iter().rev() {
            let pairs = source.pairs().ok_or_else(|| {
                YamlError::new(source.line(), "`<<` needs a mapping or a list of mappings")
            })?;
            mapping.extend(pairs.iter().map(|pair| Pair {
                merged: true,
                ..pair.clone()
            }));
        }
        Ok(())
    }
}
