//! Sets each entry's `manifestHash`, or another key that a render sets.

use super::edit::{Edit, Source, scalar};
use super::entries;
use crate::addon::channel::{Diagnostic, Entry};
use crate::yaml::{self, Node};

/// The channel with `hashes`, one for each entry in order.
pub fn pin(channel: &[u8], hashes: &[String]) -> Result<Vec<u8>, Vec<Diagnostic>> {
    set_each(channel, "manifestHash", |it| &mut it.manifest_hash, hashes)
}

/// The same for `sourceHash`. That only saves a render, so one that cannot be set is left.
pub fn pin_sources(channel: &[u8], hashes: &[String]) -> Vec<u8> {
    set_each(channel, "sourceHash", |it| &mut it.source_hash, hashes).unwrap_or(channel.to_vec())
}

/// The same for `chartKubeVersion`.
pub fn set_chart_kube_versions(
    channel: &[u8],
    texts: &[String],
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    set_each(
        channel,
        "chartKubeVersion",
        |it| &mut it.chart_kube_version,
        texts,
    )
}

/// The same for `version`.
pub fn set_versions(channel: &[u8], versions: &[String]) -> Result<Vec<u8>, Vec<Diagnostic>> {
    set_each(channel, "version", |it| &mut it.version, versions)
}

fn set_each(
    channel: &[u8],
    key: &str,
    field: fn(&mut Entry) -> &mut String,
    values: &[String],
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let before = entries(channel)?;
    let is_pinned = |(entry, value): (&Entry, &String)| field(&mut entry.clone()) == value;
    if before.iter().zip(values).all(is_pinned) {
        return Ok(channel.to_vec());
    }
    let text = yaml::decode(channel).map_err(|error| vec![error.into()])?;
    let source = Source(&text);
    let root = source.root().map_err(|problem| vec![problem])?;
    let addons = root
        .field("spec")
        .and_then(|spec| spec.value.field("addons"));
    let nodes = addons
        .and_then(|addons| addons.value.items())
        .unwrap_or_default();
    let edits = (nodes.iter().zip(before.iter().zip(values)))
        .filter(|(_, wanted)| !is_pinned(*wanted))
        .filter_map(|(node, (_, value))| set_one(&source, node, key, value));
    let pinned = source.edited(channel, edits.collect());

    // Anchors can tie entries together in ways that no edit in place respects.
    let after = entries(&pinned).unwrap_or_default();
    let mut problems = Vec::new();
    for (index, (entry, value)) in before.iter().zip(values).enumerate() {
        let mut expected = entry.clone();
        field(&mut expected).clone_from(value);
        if !after
            .get(index)
            .is_some_and(|new| is_pinned((new, value)) && new.has_the_settings_of(&expected))
        {
            let message = format!(
                "cannot edit this entry as it is written; set its `{key}` to {value} by hand"
            );
            problems.push(Diagnostic::at(entry.line, message).of_addon(&entry.name));
        }
    }
    if problems.is_empty() {
        Ok(pinned)
    } else {
        Err(problems)
    }
}

fn set_one(source: &Source, entry: &Node, key: &str, value: &str) -> Option<Edit> {
    let manifest = entry.field("manifest")?;
    // A hash that is inherited belongs to another manifest, unless that is inherited too.
    let declared = entry
        .field(key)
        .filter(|value| manifest.merged || !value.merged);
    if let Some(declared) = declared {
        let text = match source.0[declared.value.span().start..].chars().next() {
            Some(quote @ ('"' | '\'')) => format!("{quote}{value}{quote}"),
            _ if declared.in_braces => format!("\"{value}\""),
            _ => scalar(value),
        };
        return Some(source.set_value(declared, &text));
    }
    let pinned = entry.field("manifestHash").filter(|it| !it.merged);
    let manifest = pinned.unwrap_or(manifest);
    let end = source.end_of(&manifest.value);
    let indent = source.indent_of(&manifest.key);
    if !manifest.in_braces {
        let line = format!("\n{indent}{key}: {}", scalar(value));
        return Some(Edit::insert(source.line_end(end), line));
    }
    let has_own_line = manifest.key.line() != entry.line();
    let gap = if has_own_line {
        format!("\n{indent}")
    } else {
        " ".to_owned()
    };
    Some(Edit::insert(end, format!(",{gap}\"{key}\": \"{value}\"")))
}
