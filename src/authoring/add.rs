//! Adds an entry to the end of a channel.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use semver::Version;
use serde_json::{Value, json};

use super::coverage::is_ever_chosen;
use super::edit::{Edit, Source, scalar};
use super::{entries, pin};
use crate::addon::channel::{DEFAULT_NAMESPACE, Diagnostic, Entry};
use crate::addon::range::loose_version;
use crate::k8s::text::yaml as to_yaml;
use crate::yaml::{self, Node, Pair};

/// What is empty is left out.
#[derive(Clone, Debug, Default)]
pub struct NewEntry {
    pub name: String,
    pub namespace: String,
    pub version: String,
    pub manifest: String,
    pub manifest_hash: String,
    /// The other keys, in order.
    pub settings: Vec<(String, Value)>,
    /// The position of the entry that it follows, where that is known.
    pub follows: Option<usize>,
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
        let mut lines: Vec<_> = self
            .fields()
            .map(|(key, value)| format!("{key}: {}", scalar(value)))
            .collect();
        for (key, value) in &self.settings {
            lines.extend(to_yaml(&json!({key: value})).lines().map(str::to_owned));
        }
        format!(
            "\n{dash}{}",
            lines.join(&format!("\n{}", " ".repeat(dash.len())))
        )
    }

    fn as_json(&self) -> String {
        let pairs: Vec<_> = self
            .fields()
            .map(|(key, value)| format!("\"{key}\": {}", Value::from(value)))
            .chain(
                self.settings
                    .iter()
                    .map(|(key, value)| format!("{}: {value}", json!(key))),
            )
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

    pub fn set(&mut self, key: &str, value: Value) {
        match self
            .settings
            .iter_mut()
            .find(|(other, _)| other.eq_ignore_ascii_case(key))
        {
            Some((_, setting)) => *setting = value,
            None => self.settings.push((key.to_owned(), value)),
        }
    }

    /// The position of the entry that it updates, or else of the one that it follows: of those that
    /// clusters get, the one that it is a patch of, or the highest. Without versions it is the last.
    pub fn predecessor(&self, entries: &[Entry]) -> Option<usize> {
        let is_same_addon = |entry: &Entry| {
            entry.name == self.name
                && (self.namespace.is_empty() || self.namespace == entry.namespace)
        };
        let by_version = || {
            let own = entries
                .iter()
                .enumerate()
                .filter(|(_, it)| is_same_addon(it));
            let chosen = own.filter(|(_, it)| is_ever_chosen(entries, it));
            let versions =
                chosen.map(|(position, it)| Some((loose_version(&it.version)?, position)));
            let versions: Vec<_> = versions.collect::<Option<_>>()?;
            let new = loose_version(&self.version);
            let is_patched = |it: &&(Version, usize)| {
                let line = |it: &Version| (it.major, it.minor);
                new.as_ref()
                    .is_some_and(|new| line(new) == line(&it.0) && it.0 <= *new)
            };
            let below = versions.iter().filter(is_patched);
            Some(below.max().or(versions.iter().max())?.1)
        };
        entries
            .iter()
            .rposition(|entry| self.is_same_version(entry))
            .or(self.follows)
            .or_else(by_version)
            .or_else(|| entries.iter().rposition(is_same_addon))
    }

    /// Copies all that the channel's entry at `position` says, but for what tells versions apart.
    pub fn inherit(&mut self, channel: &[u8], position: usize) -> Result<(), Diagnostic> {
        let text = yaml::decode(channel)?;
        let root = Source(&text).root()?;
        let pairs = entry_node(&root, position)
            .and_then(Node::pairs)
            .unwrap_or_default();
        let is_one_of = |pair: &Pair, keys: &[&str]| {
            keys.iter().any(|key| key.eq_ignore_ascii_case(pair.name()))
        };
        for pair in pairs.iter().filter(|pair| {
            !is_one_of(
                pair,
                &[
                    "name",
                    "namespace",
                    "version",
                    "manifest",
                    "manifestHash",
                    "source",
                    "sourceHash",
                    "chartKubeVersion",
                ],
            )
        }) {
            // `id: 1.10` keeps its zero.
            let text = pair
                .value
                .text()
                .filter(|_| is_one_of(pair, &["id", "kubernetesVersion"]) && !pair.value.is_null());
            self.set(
                pair.name(),
                text.map_or_else(|| pair.value.to_value(), |text| Ok(text.into()))?,
            );
        }
        Ok(())
    }

    pub fn is_same_version(&self, entry: &Entry) -> bool {
        let in_same_namespace = self.namespace.is_empty() || self.namespace == entry.namespace;
        entry.name == self.name && entry.version == self.version && in_same_namespace
    }
}

fn entry_node<'a>(root: &'a Node<'a>, position: usize) -> Option<&'a Node<'a>> {
    root.field("spec")?
        .value
        .field("addons")?
        .value
        .items()?
        .get(position)
}

/// The channel with another `source` for the entry at `position`, which has one.
fn replace_source(channel: &[u8], position: usize, recipe: &Value) -> Option<Vec<u8>> {
    let text = yaml::decode(channel).ok()?;
    let source = Source(&text);
    let root = source.root().ok()?;
    let pair = entry_node(&root, position)?.field("source")?;
    let first = &pair.value.pairs()?.first()?;
    let block = to_yaml(recipe)
        .trim_end()
        .replace('\n', &format!("\n{}", source.indent_of(&first.key)));
    // A block's span runs on to the next key, past any comments.
    fn end(source: &Source, node: &Node) -> usize {
        let last = node
            .pairs()
            .and_then(<[_]>::last)
            .filter(|it| !it.in_braces)
            .map(|it| &it.value);
        let last = last.or_else(|| {
            node.items()?
                .last()
                .filter(|_| !source.0[node.span().start..].starts_with('['))
        });
        last.map_or_else(|| source.end_of(node), |last| end(source, last))
    }
    let edit = match first.in_braces {
        true => source.set_value(pair, &recipe.to_string()),
        false => Edit {
            span: first.key.span().start..end(&source, &pair.value),
            text: block,
        },
    };
    Some(source.edited(channel, vec![edit]))
}

/// The channel with this `source` for the entry at `position`.
pub fn set_source(
    channel: &[u8],
    position: usize,
    source: &Value,
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let before = entries(channel)?;
    let Some(entry) = before
        .get(position)
        .filter(|it| json!(it.source) != *source)
    else {
        return Ok(channel.to_vec());
    };
    let is_right = |edited: &Vec<u8>| {
        entries(edited).is_ok_and(|after| {
            after.len() == before.len() && json!(after[position].source) == *source
        })
    };
    let edited = replace_source(channel, position, source).filter(is_right);
    edited.ok_or_else(|| {
        let message = "cannot change this entry's `source`; \
            give a new --version, or edit it and run `channels render channel`";
        vec![Diagnostic::at(entry.line, message).of_addon(&entry.name)]
    })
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
        let source = new.settings.iter().find(|(key, _)| key == "source");
        return match source {
            Some((_, source)) => pin(&set_source(channel, index, source)?, &hashes),
            None => pin(channel, &hashes),
        };
    }
    if let Some((_, rival)) = rivals.next() {
        let message = "the channel has this addon and version already, with another manifest; \
            give a new --version, or edit the entry and run `channels pin channel`";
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
    let start = pair.value.span().start;
    let end = pair.value.span().end;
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
