//! Adds an entry to the end of a channel.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::edit::{Edit, Source, scalar};
use super::{entries, pin};
use crate::addon::channel::{DEFAULT_NAMESPACE, Diagnostic, Entry};
use crate::yaml::{self, Node, Pair};

/// What is empty is left out.
#[derive(Clone, Debug, Default)]
pub struct NewEntry {
    pub name: String,
    pub namespace: String,
    pub version: String,
    pub manifest: String,
    pub manifest_hash: String,
}

impl NewEntry {
    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        [
            ("name", self.name.as_str()),
            ("namespace", &self.namespace),
            ("version", &self.version),
            ("manifest", &self.manifest),
            ("manifestHash", &self.manifest_hash),
        ]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
    }

    /// On new lines, the first of which starts with `dash`.
    fn as_block(&self, dash: &str) -> String {
        let lines: Vec<_> = self
            .fields()
            .map(|(key, value)| format!("{key}: {}", scalar(value)))
            .collect();
        format!(
            "\n{dash}{}",
            lines.join(&format!("\n{}", " ".repeat(dash.len())))
        )
    }

    fn as_json(&self) -> String {
        let pairs: Vec<_> = self
            .fields()
            .map(|(key, value)| format!("\"{key}\": {}", Value::from(value)))
            .collect();
        format!("{{{}}}", pairs.join(", "))
    }

    /// A new version stays in its addon's namespace. In any other it would be a second addon.
    pub fn following(mut self, entries: &[Entry]) -> Result<Self, Vec<Diagnostic>> {
        let mut earlier = entries.iter().filter(|entry| entry.name == self.name);
        let Some(first) = earlier.next().filter(|_| self.namespace.is_empty()) else {
            return Ok(self);
        };
        if let Some(other) = earlier.find(|entry| entry.namespace != first.namespace) {
            let message = format!(
                "the channel has addons of this name in {} and in {}; choose with --namespace",
                first.namespace, other.namespace
            );
            return Err(vec![
                Diagnostic::at(other.line, message).of_addon(&self.name),
            ]);
        }
        if first.namespace != DEFAULT_NAMESPACE {
            self.namespace.clone_from(&first.namespace);
        }
        Ok(self)
    }

    fn is_same_version(&self, entry: &Entry) -> bool {
        let in_same_namespace = self.namespace.is_empty() || self.namespace == entry.namespace;
        entry.name == self.name && entry.version == self.version && in_same_namespace
    }
}

pub fn new_channel(name: &str) -> Vec<u8> {
    let name = scalar(name);
    format!("kind: Addons\nmetadata:\n  name: {name}\nspec:\n  addons: []\n").into_bytes()
}

/// The channel with `new` at its end. If it has that very entry, only the hash is set.
pub fn add(channel: &[u8], new: &NewEntry) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let before = entries(channel)?;
    let mut rivals = before
        .iter()
        .enumerate()
        .filter(|(_, entry)| new.is_same_version(entry));
    if let Some((index, _)) = rivals
        .clone()
        .find(|(_, entry)| entry.manifest == new.manifest)
    {
        let mut hashes: Vec<_> = before
            .iter()
            .map(|entry| entry.manifest_hash.clone())
            .collect();
        hashes[index].clone_from(&new.manifest_hash);
        return pin(channel, &hashes);
    }
    if let Some((_, rival)) = rivals.next() {
        let message = "the channel has this addon and version already, with another manifest; give a new --version, or edit the entry and run `channels pin channel`";
        return Err(vec![
            Diagnostic::at(rival.line, message).of_addon(&new.name),
        ]);
    }

    let text = yaml::decode(channel).map_err(|error| vec![error.into()])?;
    let source = Source(&text);
    let root = source.root().map_err(|problem| vec![problem])?;
    let added = source.edited(channel, append(&source, &root, new).unwrap_or_default());
    let after = entries(&added).unwrap_or_default();
    let rest_is_intact = before
        .iter()
        .zip(&after)
        .all(|(old, new)| new.has_the_settings_of(old));
    match after.get(before.len()..).filter(|_| rest_is_intact) {
        Some([entry]) if !entry.errors.is_empty() => {
            let unplaced = |error: &Diagnostic| Diagnostic {
                line: None,
                ..error.clone()
            };
            Err(entry.errors.iter().map(unplaced).collect())
        }
        Some([entry]) if new.is_same_version(entry) && entry.manifest_hash == new.manifest_hash => {
            Ok(added)
        }
        _ => {
            let message = format!(
                "cannot edit `spec.addons` as it is written; add {} by hand",
                new.as_json()
            );
            Err(vec![Diagnostic::at(root.line(), message)])
        }
    }
}

fn append(source: &Source, root: &Node, new: &NewEntry) -> Option<Vec<Edit>> {
    let spec = root.field("spec")?;
    let Some(addons) = spec.value.field("addons") else {
        let indent = source.indent_of(&spec.key) + "  ";
        let block = format!("\n{indent}addons:{}", new.as_block(&format!("{indent}- ")));
        return Some(fill(
            source,
            spec,
            block,
            &format!("{{\"addons\": [{}]}}", new.as_json()),
        ));
    };
    let Some(last) = addons.value.items().and_then(<[_]>::last) else {
        let block = new.as_block(&(source.indent_of(&addons.key) + "- "));
        return Some(fill(source, addons, block, &format!("[{}]", new.as_json())));
    };
    let end = source.end_of(last);
    if source.0[addons.value.span().start..].starts_with('[') {
        let has_own_line = last.line() != addons.value.line();
        let gap = if has_own_line {
            format!("\n{}", source.indent_of(last))
        } else {
            " ".to_owned()
        };
        return Some(vec![Edit::insert(end, format!(",{gap}{}", new.as_json()))]);
    }
    let mut lines = source.0[source.line_end(addons.key.span().end)..].split(['\r', '\n']);
    let first = lines.find(|line| line.trim_start().starts_with('-'))?;
    let dash = format!("{}- ", " ".repeat(first.find('-')?));
    let end = past_comments(source, source.line_end(end), dash.len());
    Some(vec![Edit::insert(end, new.as_block(&dash))])
}

/// Replaces a value that is `[]`, `{}` or null.
fn fill(source: &Source, pair: &Pair, block: String, json: &str) -> Vec<Edit> {
    if pair.in_braces {
        return vec![source.set_value(pair, json)];
    }
    let (start, end) = (pair.value.span().start, pair.value.span().end);
    let emptied = Edit {
        span: source.0[..start].trim_end_matches(' ').len()..end,
        text: String::new(),
    };
    vec![emptied, Edit::insert(source.line_end(end), block)]
}

/// Comments that are indented as far as an entry's keys belong to that entry.
fn past_comments(source: &Source, mut line_end: usize, indent: usize) -> usize {
    loop {
        let rest = source.0[line_end..].trim_start_matches(['\r', '\n']);
        if rest
            .find(|c| c != ' ')
            .is_none_or(|column| column < indent || !rest[column..].starts_with('#'))
        {
            return line_end;
        }
        line_end = source.line_end(source.0.len() - rest.len());
    }
}

/// The URL of `file` for a channel in `folder`. Both paths are absolute.
pub fn relative_url(folder: &Path, file: &Path) -> String {
    const SPECIAL_IN_A_URL: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'#')
        .add(b'%')
        .add(b':')
        .add(b'?')
        .add(b'\\');
    let shared = folder
        .iter()
        .zip(file)
        .take_while(|(ours, theirs)| ours == theirs)
        .count();
    let up = folder.iter().skip(shared).map(|_| "..".to_owned());
    let down = (file.iter().skip(shared))
        .map(|name| utf8_percent_encode(&name.to_string_lossy(), SPECIAL_IN_A_URL).to_string());
    up.chain(down).collect::<Vec<_>>().join("/")
}
