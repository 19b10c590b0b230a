//! Makes a manifest of what a recipe prints.

use serde_json::Value;

use crate::addon::diagnostic::Diagnostic;
use crate::addon::manifest::SkippedHook;
use crate::k8s::object::ObjectId;
use crate::k8s::text::yaml as to_yaml;
use crate::plan::prune::is_system_namespace;
use crate::yaml;

/// A file that starts with this may be overwritten.
pub const HEADER: &str = "# Written by channels. Edits are lost when it is written again.\n";

pub struct Rendered {
    pub text: String,
    /// What the user should know. It names objects and keys, and never a value.
    pub notes: Vec<String>,
}

/// One document, with the comments that say which template it is from.
struct Document {
    text: String,
    value: Value,
}

fn documents(bytes: &[u8]) -> Result<Vec<Document>, Diagnostic> {
    let text = yaml::decode(bytes)?;
    let mut found = Vec::new();
    let mut lines_before = 0;
    let lines: Vec<&str> = text.lines().collect();
    for lines in lines.split(|line| line.trim_end() == "---") {
        let text = lines.join("\n") + "\n";
        let located =
            |error: yaml::YamlError| Diagnostic::at(error.line + lines_before, error.message);
        let values = yaml::documents(text.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .map_err(located)?;
        let is_alone = values.len() == 1;
        let document = |value: Value| Document {
            text: if is_alone {
                text.clone()
            } else {
                to_yaml(&value)
            },
            value,
        };
        found.extend(
            values
                .into_iter()
                .map(|it| it.value)
                .filter(|value| !value.is_null())
                .map(document),
        );
        lines_before += lines.len() + 1;
    }
    Ok(found)
}

/// The JSON pointers at which the two differ.
fn differences(a: &Value, b: &Value, path: &str) -> Vec<String> {
    match (a, b) {
        _ if a == b => Vec::new(),
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => a
            .iter()
            .flat_map(|(key, value)| {
                differences(
                    value,
                    &b[key],
                    &format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")),
                )
            })
            .collect(),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => a
            .iter()
            .zip(b)
            .enumerate()
            .flat_map(|(index, (a, b))| differences(a, b, &format!("{path}/{index}")))
            .collect(),
        _ => vec![path.to_owned()],
    }
}

/// Gives the values that a render makes up those of the earlier file, and says which they are.
fn keep_generated(document: &mut Document, again: &Value, earlier: &[Document]) -> Option<String> {
    let paths = differences(&document.value, again, "");
    paths.first()?;
    let id = ObjectId::of(&document.value);
    // Where even the name is made up, the rest has to identify the object.
    let is_alike = |it: &&Document| {
        id != ObjectId::of(again)
            && differences(&document.value, &it.value, "")
                .iter()
                .all(|path| paths.contains(path))
    };
    let before = earlier
        .iter()
        .find(|it| ObjectId::of(&it.value) == id)
        .or_else(|| earlier.iter().find(is_alike));
    let mut kept = 0;
    for path in &paths {
        if let Some((value, old)) = document
            .value
            .pointer_mut(path)
            .zip(before.and_then(|it| it.value.pointer(path)))
        {
            *value = old.clone();
            kept += 1;
        }
    }
    let comments = document
        .text
        .lines()
        .take_while(|line| line.starts_with('#'))
        .filter(|line| line.starts_with("# Source:"));
    document.text =
        comments.map(|line| format!("{line}\n")).collect::<String>() + &to_yaml(&document.value);
    let keys: Vec<String> = paths
        .iter()
        .map(|path| path.replace('/', ".").replace("~1", "/").replace("~0", "~"))
        .collect();
    let outcome = if kept > 0 {
        "the earlier file's values are kept, so no other change to these keys arrives"
    } else {
        "later renders keep the values of this one"
    };
    Some(format!(
        "{} differs at each render in {}; {outcome}",
        ObjectId::of(&document.value),
        keys.join(", ")
    ))
}

/// `earlier` is the file that this one replaces or follows. `namespace` is added if it is missing.
pub fn manifest(
    outputs: &[Vec<u8>; 2],
    earlier: &[u8],
    namespace: &str,
) -> Result<Rendered, Diagnostic> {
    let mut all = documents(&outputs[0])?;
    let again = documents(&outputs[1])?;
    let earlier = documents(earlier).unwrap_or_default();
    if all.len() != again.len() {
        return Err(Diagnostic::new(
            "two renders give different numbers of objects, so the result cannot be pinned",
        ));
    }
    let mut notes = Vec::new();
    let mut generated = Vec::new();
    let mut again = again.iter();
    all.retain_mut(|document| {
        let again = again.next().map_or(&Value::Null, |it| &it.value);
        let hook = SkippedHook::of(&document.value, 0);
        match &hook {
            Some(hook) => notes.push(format!("{} is left out: {hook}", hook.id)),
            None => generated.extend(keep_generated(document, again, &earlier)),
        }
        hook.is_none()
    });
    if all.is_empty() {
        return Err(Diagnostic::new("the render has no objects"));
    }
    let has_generated = !generated.is_empty();
    notes.extend(generated);
    if has_generated {
        let advice = "the file now holds a secret, such as a password or a key; \
            store it as you would one, or have the chart use an existing Secret";
        notes.push(advice.to_owned());
    }
    let id = ObjectId::of_namespace(namespace);
    let mut text = HEADER.to_owned();
    if !is_system_namespace(&id) && all.iter().all(|it| ObjectId::of(&it.value) != id) {
        text += &format!(
            "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: {}\n",
            super::edit::scalar(namespace)
        );
    }
    text.extend(all.iter().map(|document| format!("---\n{}", document.text)));
    Ok(Rendered { text, notes })
}
