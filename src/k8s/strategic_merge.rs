//! Strategic merge patches, as `kubectl patch` applies them to built-in kinds, except where that
//! would lose a port or leave a variable unexpanded.

use serde_json::{Map, Value, json};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    #[error("each item of `{0}` needs its `{1}`, by which it is matched")]
    NoKey(String, &'static str),
    #[error(
        "`{0}` is not supported; the directives are `$patch: delete`, `$patch: replace`, `$retainKeys` and `$deleteFromPrimitiveList/NAME`"
    )]
    Directive(String),
}

/// The `patchMergeKey` of the list `field` of `parent` in an object of `kind`. It is empty for a
/// list of scalars that is merged as a set. Other lists are replaced.
pub fn merge_key(kind: &str, parent: &str, field: &str) -> Option<&'static str> {
    Some(match (parent, field) {
        ("containers" | "initContainers" | "ephemeralContainers", "ports") => "containerPort",
        ("spec", "ports") if kind == "Service" => "port",
        ("metadata", "ownerReferences") => "uid",
        ("metadata", "finalizers") | ("spec", "podCIDRs") => "",
        (
            "spec",
            "imagePullSecrets" | "resourceClaims" | "schedulingGates" | "volumes" | "drivers",
        ) => "name",
        ("spec", "variables") if kind == "ValidatingAdmissionPolicy" => "name",
        (
            _,
            "containers" | "initContainers" | "ephemeralContainers" | "env" | "matchConditions",
        )
        | ("", "secrets" | "webhooks") => "name",
        (_, "volumeMounts") => "mountPath",
        (_, "volumeDevices") => "devicePath",
        (_, "hostAliases") => "ip",
        (_, "topologySpreadConstraints") => "topologyKey",
        ("status", "conditions") => "type",
        _ => return None,
    })
}

pub fn merge(object: &mut Value, patch: &Value) -> Result<(), MergeError> {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    merge_value(object, patch, &kind, ["", ""])
}

fn directive(value: &Value) -> Option<&str> {
    value
        .get("$patch")
        .map(|it| it.as_str().unwrap_or_default())
}

/// `names` are those of the field that holds `target`, and of the one that holds that.
fn merge_value(
    target: &mut Value,
    patch: &Value,
    kind: &str,
    names: [&str; 2],
) -> Result<(), MergeError> {
    match patch {
        Value::Object(fields) => {
            let is_replaced = (kind, names) == ("PodDisruptionBudget", ["spec", "selector"]);
            let mut merged = match (target.take(), directive(patch)) {
                (Value::Object(merged), None) if !is_replaced => merged,
                (_, None | Some("replace" | "delete")) => Map::new(),
                // The value is not quoted, since it may have been encrypted.
                (_, Some(_)) => return Err(MergeError::Directive("$patch: …".to_owned())),
            };
            if directive(patch) != Some("delete") {
                merge_fields(&mut merged, fields, kind, names[1])?;
            }
            *target = merged.into();
        }
        Value::Array(items) => match merge_key(kind, names[0], names[1]) {
            Some(key) => {
                *target = merge_list(
                    target.as_array().map_or(&[], Vec::as_slice),
                    items,
                    key,
                    kind,
                    names,
                )?
                .into()
            }
            None => *target = patch.clone(),
        },
        scalar => *target = scalar.clone(),
    }
    Ok(())
}

fn merge_fields(
    target: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    kind: &str,
    name: &str,
) -> Result<(), MergeError> {
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        target.retain(|key, _| kept.iter().any(|it| it == key));
    }
    for (key, value) in patch {
        if let Some(list) = key.strip_prefix("$deleteFromPrimitiveList/") {
            if let (Some(Value::Array(items)), Value::Array(to_delete)) =
                (target.get_mut(list), value)
            {
                items.retain(|item| !to_delete.contains(item));
            }
        } else if key.starts_with('$') {
            if !["$patch", "$retainKeys"].contains(&key.as_str()) {
                return Err(MergeError::Directive(key.clone()));
            }
        } else if value.is_null() {
            target.remove(key);
        } else {
            merge_value(
                target.entry(key).or_insert(Value::Null),
                value,
                kind,
                [name, key],
            )?;
        }
    }
    Ok(())
}

fn merge_list(
    original: &[Value],
    patch: &[Value],
    key: &'static str,
    kind: &str,
    names: [&str; 2],
) -> Result<Vec<Value>, MergeError> {
    let identity = |item: &Value| {
        if key.is_empty() {
            item.clone()
        } else if names[1] == "ports" && !item[key].is_null() {
            port_identity(item, key, original)
        } else {
            item[key].clone()
        }
    };
    let is_replaced = patch.iter().any(|item| directive(item) == Some("replace"));
    // Each item with its place in the original.
    let mut untouched: Vec<_> = original
        .iter()
        .cloned()
        .enumerate()
        .filter(|_| !is_replaced)
        .collect();
    let mut patched: Vec<(Option<usize>, Value)> = Vec::new();
    for item in patch
        .iter()
        .filter(|item| directive(item) != Some("replace"))
    {
        let id = identity(item);
        if id.is_null() {
            return Err(MergeError::NoKey(names[1].to_owned(), key));
        } else if directive(item) == Some("delete") {
            untouched.retain(|(_, other)| identity(other) != id);
            continue;
        }
        let index = patched
            .iter()
            .rposition(|(_, other)| identity(other) == id)
            .unwrap_or_else(|| {
                // Items can share a key, as a repeated variable does. The last counts, so it is patched.
                let before = patched.len();
                patched.extend(
                    untouched
                        .extract_if(.., |(_, other)| identity(other) == id)
                        .map(|(place, it)| (Some(place), it)),
                );
                if patched.len() == before {
                    patched.push((None, Value::Null));
                }
                patched.len() - 1
            });
        merge_value(&mut patched[index].1, item, kind, names)?;
    }
    // The patch's order holds for its items. Another stays ahead of one only if it was ahead before.
    let mut merged = Vec::new();
    let mut untouched = untouched.into_iter().peekable();
    for (place, item) in patched {
        merged.extend(
            std::iter::from_fn(|| untouched.next_if(|(other, _)| Some(*other) < place))
                .map(|(_, it)| it),
        );
        merged.push(item);
    }
    merged.extend(untouched.map(|(_, it)| it));
    if names[1] == "env" {
        // Moving one variable can put it behind another that refers to it.
        for item in patch.iter().cycle().take(patch.len() * patch.len()) {
            move_behind_references(&mut merged, &item["name"]);
        }
    }
    Ok(merged)
}

/// A port that names no protocol is TCP, unless the list has its number for one protocol alone.
fn port_identity(port: &Value, key: &str, original: &[Value]) -> Value {
    let same: Vec<&Value> = original.iter().filter(|it| it[key] == port[key]).collect();
    let protocol = match (port["protocol"].as_str(), &same[..]) {
        (None, [only]) => only["protocol"].as_str(),
        (protocol, _) => protocol,
    };
    json!([port[key], protocol.unwrap_or("TCP")])
}

/// The kubelet expands `$(NAME)` only if that variable comes earlier.
fn move_behind_references(env: &mut [Value], name: &Value) {
    let Some(from) = env.iter().position(|it| it["name"] == *name) else {
        return;
    };
    let value = env[from]["value"]
        .as_str()
        .unwrap_or_default()
        .replace("$$", "");
    let is_used = |it: &Value| {
        it["name"]
            .as_str()
            .is_some_and(|name| value.contains(&format!("$({name})")))
    };
    if let Some(to) = env.iter().rposition(is_used).filter(|to| *to > from) {
        env[from..=to].rotate_left(1);
    }
}
