//! Tells a channel from a manifest, and reads what surrounds the entries.
//!
//! An addon that a channel no longer lists may be removed. So whatever could hide an entry, such
//! as a cut, a misspelt `addons` or a lost `-`, fails the whole channel.

use std::collections::HashMap;

use super::fields::{Diagnostics, Fields, did_you_mean, quoted};
use super::gates::{self, Gates};
use super::{Diagnostic, Entry, entry};
use crate::addon::overrides::Overrides;
use crate::k8s::selector::LabelSelector;
use crate::sops::{self, Access};
use crate::yaml::{self, Content, Node};

const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "There is one for each file.")]
pub enum Parsed {
    Channel(ChannelFile),
    /// Not `kind: Addons`, and so one addon's manifest.
    Manifest,
}

#[derive(Clone, Debug, Default)]
pub struct ChannelFile {
    pub entries: Vec<Entry>,
    pub overrides: Overrides,
    /// It has no content, as a file may that is being written or has been commented out.
    pub is_blank: bool,
    /// There was no key, and too much of it is encrypted to tell what it lists or overrides.
    pub is_unreadable: bool,
    pub warnings: Vec<Diagnostic>,
}

/// Reads a file that has to be a channel, and not encrypted.
pub fn parse_channel(bytes: &[u8]) -> Result<ChannelFile, Vec<Diagnostic>> {
    if sops::is_encrypted(bytes) {
        return Err(vec![Diagnostic::at(
            1,
            "this file is encrypted with SOPS, and an edit would break its MAC; keep the channel in plain text, and its secrets in an encrypted manifest or overrides file",
        )]);
    }
    match parse(bytes)? {
        Parsed::Channel(channel) => Ok(channel),
        Parsed::Manifest => Err(vec![Diagnostic::at(
            1,
            "this is a manifest; a channel has `kind: Addons`",
        )]),
    }
}

/// Reads a file that is not encrypted.
pub fn parse(bytes: &[u8]) -> Result<Parsed, Vec<Diagnostic>> {
    parse_by(bytes, &Access::Refuse)
}

/// An error fails the whole channel. One that fails a single addon is in its entry.
pub fn parse_by(bytes: &[u8], access: &Access) -> Result<Parsed, Vec<Diagnostic>> {
    let fail = |line, message: &str| vec![Diagnostic::at(line, message)];
    let text = yaml::decode(bytes).map_err(|error| vec![error.into()])?;

    let mut documents =
        sops::trees(&text, access).map(|tree| tree.map_err(|error| vec![error.into()]));
    let Some(root) = documents.next().transpose()? else {
        let what = if text.trim().is_empty() {
            "is empty"
        } else {
            "has only comments"
        };
        let warnings = vec![Diagnostic::at(
            1,
            format!("the file {what}, so it lists no addons"),
        )];
        return Ok(Parsed::Channel(ChannelFile {
            warnings,
            is_blank: true,
            ..ChannelFile::default()
        }));
    };
    let kind = root.field("kind").and_then(|pair| pair.value.text());
    if matches!(access, Access::StandIns) && may_be_a_channel(&root) && hides_structure(&root) {
        return Ok(Parsed::Channel(ChannelFile {
            is_unreadable: true,
            ..ChannelFile::default()
        }));
    }
    if kind != Some("Addons") {
        if root.field("apiVersion").is_some() || kind == Some("List") {
            return Ok(Parsed::Manifest);
        }
        let line = root.field("kind").map_or(&root, |pair| &pair.key).line();
        let hint = did_you_mean(kind.unwrap_or_default(), ["Addons"].into_iter());
        return Err(fail(
            line,
            &format!(
                "this is neither a channel, which has `kind: Addons`, nor a manifest, which has an `apiVersion`{hint}"
            ),
        ));
    }
    if let Some(second) = documents.next().transpose()? {
        return Err(fail(
            second.line(),
            "a channel is one document, but a second starts here",
        ));
    }

    let mut diagnostics = Diagnostics::default();
    find_duplicate_keys(&root, true, &mut diagnostics.errors);
    find_cut_selector(&root, &text, &mut diagnostics.errors);
    let mut overrides = Overrides::default();
    let mut entries = read_entries(&root, &mut overrides, &mut diagnostics);
    overrides.salt = access.salt();
    for entry in entries
        .iter_mut()
        .filter(|it| !it.overrides.decrypted_values.is_empty())
    {
        entry.overrides.salt = access.salt();
    }
    let Diagnostics {
        mut errors,
        mut warnings,
    } = diagnostics;
    if errors.is_empty() {
        warnings.sort_by_key(|warning| warning.line);
        return Ok(Parsed::Channel(ChannelFile {
            entries,
            overrides,
            is_blank: false,
            is_unreadable: false,
            warnings,
        }));
    }
    errors.extend(entries.into_iter().flat_map(|entry| entry.errors));
    errors.sort_by_key(|error| error.line);
    Err(errors)
}

/// Goes by the keys if the kind is encrypted.
fn may_be_a_channel(root: &Node) -> bool {
    let Some(kind) = root.field("kind") else {
        return false;
    };
    let in_spec = |key| {
        let spec = root.field("spec");
        spec.is_some_and(|spec| spec.value.field(key).is_some())
    };
    match kind.value.was_encrypted() {
        true => root.field("apiVersion").is_none() || in_spec("addons") || in_spec("overrides"),
        false => kind.value.text() == Some("Addons"),
    }
}

/// Whether anything was encrypted for which a stand-in will not do: all but values, and what a
/// patch sets.
fn hides_structure(node: &Node) -> bool {
    let hides = |pair: &yaml::Pair| match pair.name().to_ascii_lowercase().as_str() {
        "values" | "value" => false,
        "patch" if pair.value.pairs().is_some() => {
            let name = pair.value.get("metadata").and_then(|it| it.get("name"));
            let identity = [pair.value.get("apiVersion"), pair.value.get("kind"), name];
            identity.into_iter().flatten().any(Node::was_encrypted)
        }
        _ => hides_structure(&pair.value),
    };
    match &node.content {
        Content::Scalar(..) => node.was_encrypted(),
        Content::Sequence(items) => items.iter().any(hides_structure),
        Content::Mapping(pairs) => pairs.iter().any(hides),
    }
}

fn read_entries(
    root: &Node,
    overrides: &mut Overrides,
    diagnostics: &mut Diagnostics,
) -> Vec<Entry> {
    let mut top = Fields::new(root, "a channel", diagnostics);
    top.accept(&["kind", "apiVersion"]);
    let name = top
        .get("metadata")
        .map(|node| read_name(node, top.diagnostics))
        .unwrap_or_default();
    let Some(spec) = top.get("spec") else {
        top.error(
            "spec",
            "the channel has no `spec.addons`; was it cut short?",
        );
        top.refuse_unknown_keys();
        return Vec::new();
    };
    top.warn_of_unknown_keys();

    let mut fields = Fields::new(spec, "`spec`", diagnostics);
    let nodes = fields.list("addons");
    *overrides = super::overrides::read(&mut fields);
    overrides.is_present |= nodes.is_empty() && overrides.gates != Gates::default();
    if nodes.len() > MAX_ENTRIES {
        fields.error(
            "addons",
            format!("more than {MAX_ENTRIES} entries, which is the limit"),
        );
        return Vec::new();
    }
    match spec.field("addons") {
        Some(addons) if addons.value.is_blank() => {
            fields.error(
                "addons",
                "nothing follows `addons`; was the file cut short? \
                For no addons, write `addons: []`",
            );
        }
        _ if nodes.is_empty() && !overrides.is_present => {
            fields.warn("addons", "the channel lists no addons")
        }
        _ => {}
    }
    // A misspelt `overrides` would undo them all.
    let is_misspelt = |pair: &yaml::Pair| {
        spec.field("overrides").is_none()
            && super::nearest(pair.name(), ["overrides"].into_iter()).is_some()
    };
    if nodes.is_empty()
        || overrides.is_present
        || gates::has_misspelt_key(spec)
        || spec.pairs().unwrap_or_default().iter().any(is_misspelt)
    {
        fields.refuse_unknown_keys();
    } else {
        fields.warn_of_unknown_keys();
    }

    let mut entries = Vec::new();
    for node in nodes {
        if node.field("name").or(node.field("manifest")).is_some() {
            entries.push(entry::read(node, &name, &mut diagnostics.warnings));
        } else {
            let message = "an entry has neither `name` nor `manifest`; was the file cut short?";
            diagnostics
                .errors
                .push(Diagnostic::at(node.line(), message));
        }
    }
    entries
}

fn read_name(metadata: &Node, diagnostics: &mut Diagnostics) -> String {
    let mut fields = Fields::new(metadata, "`metadata`", diagnostics);
    let name = fields.text("name");
    fields.accept(&["namespace", "labels", "annotations", "creationTimestamp"]);
    fields.warn_of_unknown_keys();
    name
}

fn find_duplicate_keys(node: &Node, any_case: bool, errors: &mut Vec<Diagnostic>) {
    for item in node.items().unwrap_or_default() {
        find_duplicate_keys(item, any_case, errors);
    }
    let mut lines = HashMap::new();
    for pair in node
        .pairs()
        .unwrap_or_default()
        .iter()
        .filter(|pair| !pair.merged)
    {
        let lowercase = pair.name().to_ascii_lowercase();
        let holds_labels = matches!(
            &*lowercase,
            "selector" | "labels" | "annotations" | "patch" | "values" | "set"
        );
        let key = if any_case {
            lowercase
        } else {
            pair.name().to_owned()
        };
        if let Some(first) = lines.insert(key, pair.key.line()) {
            let message = format!(
                "duplicate key {}, first on line {first}; remove one, or start a new entry with `-`",
                quoted(pair.name())
            );
            errors.push(Diagnostic::at(pair.key.line(), message));
        }
        find_duplicate_keys(&pair.value, any_case && !holds_labels, errors);
    }
}

/// `labelSelector: addon=a` that is cut before the `=` is still valid, and selects every addon.
fn find_cut_selector(node: &Node, text: &str, errors: &mut Vec<Diagnostic>) {
    let last = match &node.content {
        Content::Sequence(items) => items.last(),
        Content::Mapping(pairs) => pairs.last().map(|pair| &pair.value),
        Content::Scalar(..) => None,
    };
    if let Some(pair) = node.field("labelSelector")
        && pair.value.span().end == text.len()
        && let Some(selector) = pair
            .value
            .text()
            .filter(|selector| text.ends_with(selector))
        && let Ok(last_term) = LabelSelector::parse(selector.rsplit(',').next().unwrap_or(selector))
        && !last_term.names_a_value()
    {
        let message =
            "the file seems to be cut short in this `labelSelector`; if it is whole, end the line";
        errors.push(Diagnostic::at(pair.key.line(), message));
    } else if let Some(last) = last {
        find_cut_selector(last, text, errors);
    }
}
