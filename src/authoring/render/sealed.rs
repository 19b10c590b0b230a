//! A render with its secret values encrypted, as one file that `sops` can read.

use serde_json::{Value, json};

use super::document::Document;
use super::fields::Field;
use super::sops::{CIPHERTEXT, MARK, Recipients, is_ciphertext};
use super::tools::RenderError;
use crate::k8s::text::yaml as to_yaml;
use crate::yaml::{self, Node};

/// Each document comes with the JSON pointers of what is to be encrypted in it.
///
/// The text is ours and not what `sops` prints, which repeats its metadata in every document, and
/// would spell some values so that Kubernetes reads others.
pub fn sealed(
    documents: &[(&Document, Vec<String>)],
    recipients: &Recipients,
) -> Result<String, RenderError> {
    let texts = |values: &[&Value]| {
        let all = documents.iter().zip(values);
        Vec::from_iter(all.map(|((document, fields), value)| text(document, value, fields)))
    };
    let plain = Vec::from_iter(documents.iter().map(|it| it.0.value()));
    let (encrypted, metadata) = encrypt(&texts(&plain), recipients)?;
    let misread = |document: &Document, field: &str| {
        let id = document.id();
        RenderError::Refused(format!(
            "`sops` does not encrypt {id} as it should, at {field}; it has to be 3.9 or later"
        ))
    };
    let mut values = Vec::new();
    for ((document, fields), encrypted) in documents.iter().zip(&encrypted) {
        values.push(
            checked(document.value(), encrypted, fields).map_err(|it| misread(document, &it))?,
        );
    }
    // The file could never be decrypted if its marks meant other fields than those of its plain
    // text. There may be no key to try that with, but to encrypt it once more shows the same.
    let mut texts = texts(&Vec::from_iter(&values));
    let (again, _) = encrypt(&texts, recipients)?;
    for (((document, _), value), again) in documents.iter().zip(&values).zip(&again) {
        let changed = |before, after| {
            Vec::from_iter(
                Field::differing(before, after)
                    .into_iter()
                    .filter(|it| Value::pointer(after, &it.pointer).is_some_and(is_ciphertext))
                    .map(|it| it.pointer),
            )
        };
        if changed(document.value(), value) != changed(value, again) {
            return Err(misread(document, "its marks"));
        }
    }
    if let Some(first) = texts.first_mut() {
        *first += &marked(&json!({"sops": metadata}), &[]);
    }
    Ok(texts.concat())
}

/// One value for each text, and the metadata of them all.
fn encrypt(texts: &[String], recipients: &Recipients) -> Result<(Vec<Value>, Value), RenderError> {
    let (mut values, mut metadata) = (recipients.encrypt(&texts.concat())?, None);
    for document in values.iter_mut().filter_map(Value::as_object_mut) {
        metadata = document.remove("sops");
    }
    values.resize(texts.len(), Value::Null);
    Ok((values, metadata.unwrap_or_default()))
}

/// `plain` with the values that were encrypted. An error names a field that was changed instead.
fn checked(plain: &Value, encrypted: &Value, fields: &[String]) -> Result<Value, String> {
    let mut value = plain.clone();
    for field in Field::differing(plain, encrypted) {
        let pair = value
            .pointer_mut(&field.pointer)
            .zip(encrypted.pointer(&field.pointer));
        match pair {
            Some((value, new)) if is_ciphertext(new) && !fields.is_empty() => *value = new.clone(),
            Some((value, new)) if value.is_number() && value.as_f64() == new.as_f64() => {}
            _ => return Err(field.pointer),
        }
    }
    match fields
        .iter()
        .find(|it| value.pointer(it).is_none_or(has_plain_text))
    {
        Some(field) => Err(field.clone()),
        None => Ok(value),
    }
}

fn has_plain_text(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_plain_text),
        Value::Array(items) => items.iter().any(has_plain_text),
        value => !value.is_null() && value != "" && !is_ciphertext(value),
    }
}

fn text(document: &Document, value: &Value, fields: &[String]) -> String {
    format!(
        "---\n{}{}",
        document.source_comment(),
        marked(value, fields)
    )
}

/// YAML that `sops` reads as Kubernetes does, with a mark before each of the fields.
fn marked(value: &Value, fields: &[String]) -> String {
    let mut text = to_yaml(value);
    let mut insertions = Vec::new();
    if let Some(Ok(root)) = yaml::trees(&text).next() {
        quote_dates(&root, &text, &mut insertions);
        for start in fields.iter().filter_map(|it| start_of(&root, it)) {
            let line = text[..start].rfind('\n').map_or(0, |at| at + 1);
            insertions.push((start, format!("# {MARK}\n{}", " ".repeat(start - line))));
        }
    }
    insertions.sort_by_key(|(at, text)| (*at, text == "\""));
    insertions.dedup();
    for (at, insertion) in insertions.into_iter().rev() {
        text.insert_str(at, &insertion);
    }
    unfolded(&text)
}

/// The emitter puts a long value on a line of its own. `sops` does not, and scripts look for
/// `key: ENC[`.
fn unfolded(text: &str) -> String {
    let mut pieces = text.split(">-\n");
    let mut joined = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.trim_start().starts_with(CIPHERTEXT) {
            true => joined += piece.trim_start(),
            false => joined.extend([">-\n", piece]),
        }
    }
    joined
}

/// Where the last key on the way to the field is. So a list of scalars is encrypted whole.
fn start_of(root: &Node, pointer: &str) -> Option<usize> {
    let (mut node, mut start) = (root, None);
    for segment in pointer.split('/').skip(1) {
        let key = segment.replace("~1", "/").replace("~0", "~");
        if let Some(items) = node.items() {
            node = items.get(key.parse::<usize>().ok()?)?;
        } else {
            let pair = node.pairs()?.iter().find(|it| it.name() == key)?;
            start = Some(pair.key.span().start);
            node = &pair.value;
        }
    }
    start
}

/// To Kubernetes a date is text, and `sops` would write it anew with a time of day.
fn quote_dates(node: &Node, text: &str, insertions: &mut Vec<(usize, String)>) {
    let pairs = node.pairs().unwrap_or_default().iter();
    let inner = pairs.flat_map(|it| [&it.key, &it.value]);
    for node in inner.chain(node.items().unwrap_or_default()) {
        quote_dates(node, text, insertions);
    }
    let is_date = |it: &str| {
        it.find(|c: char| !c.is_ascii_digit()) == Some(4)
            && it
                .chars()
                .all(|c| c.is_ascii_digit() || "-+:. TtZ".contains(c))
    };
    if node
        .text()
        .is_some_and(|it| is_date(it) && text.get(node.span()) == Some(it))
    {
        insertions.extend([node.span().start, node.span().end].map(|at| (at, "\"".to_owned())));
    }
}
