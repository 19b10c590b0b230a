//! Putting values in the place of `${name}`.

use std::collections::BTreeMap;

use serde_json::Value;

/// By name. `null` stands for a value that has to be given.
pub type Values = BTreeMap<String, Value>;

/// So that a small file cannot ask for gigabytes.
const MAX_ADDED_BYTES: usize = 16 << 20;

pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// The values with a stand-in for each that is missing, for commands that only check a manifest.
pub fn with_stand_ins(values: &Values) -> Values {
    // It is valid as a name and as base64.
    let or_stand_in = |value: &Value| {
        if value.is_null() {
            "required".into()
        } else {
            value.clone()
        }
    };
    values
        .iter()
        .map(|(name, value)| (name.clone(), or_stand_in(value)))
        .collect()
}

pub struct Substitution<'a> {
    values: &'a Values,
    added_bytes: usize,
}

impl<'a> Substitution<'a> {
    pub fn new(values: &'a Values) -> Self {
        Self {
            values,
            added_bytes: 0,
        }
    }

    /// Returns whether anything was replaced. What a value brings in is not looked at again.
    pub fn apply(&mut self, document: &mut Value) -> Result<bool, String> {
        let inner: Vec<&mut Value> = match document {
            _ if self.values.is_empty() => return Ok(false),
            Value::Object(fields) => fields.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            Value::String(text) => {
                return Ok(self
                    .replaced(text)?
                    .map(|value| *document = value)
                    .is_some());
            }
            _ => return Ok(false),
        };
        inner
            .into_iter()
            .try_fold(false, |any, value| Ok(self.apply(value)? || any))
    }

    fn replaced(&mut self, text: &str) -> Result<Option<Value>, String> {
        let mut pieces = text.split("${");
        let mut result = pieces.next().unwrap_or_default().to_owned();
        let mut has_replaced = false;
        for piece in pieces {
            let Some((name, value, rest)) = piece
                .split_once('}')
                .and_then(|(name, rest)| Some((name, self.values.get(name)?, rest)))
            else {
                result.extend(["${", piece]);
                continue;
            };
            let spelled = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            self.added_bytes += spelled.len();
            if self.added_bytes > MAX_ADDED_BYTES {
                return Err(
                    "the values add more than 16 MiB to the manifest, which is the limit"
                        .to_owned(),
                );
            } else if text.len() == name.len() + 3 {
                return Ok(Some(value.clone()));
            } else if value.is_array() || value.is_object() {
                return Err(format!(
                    "the value `{name}` is a list or a mapping, so `${{{name}}}` must be the whole of its string"
                ));
            }
            result.extend([&spelled, rest]);
            has_replaced = true;
        }
        Ok(has_replaced.then(|| result.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_declared_names_are_replaced_and_only_once() {
        let values = serde_json::from_value(
            json!({"n": 3, "on": true, "text": "a: ${n}\n- b", "list": [1]}),
        )
        .unwrap();
        for (text, expected) in [
            ("${n}", Some(json!(3))),
            ("${on}", Some(json!(true))),
            ("${list}", Some(json!([1]))),
            ("${n}${n}", Some(json!("33"))),
            ("${text}", Some(json!("a: ${n}\n- b"))),
            ("${HOME}/${n} $n ${n ${", Some(json!("${HOME}/3 $n ${n ${"))),
            ("${HOME:-${n}}", Some(json!("${HOME:-3}"))),
            ("x${list}", None),
        ] {
            let mut document = json!({"${n}": [text]});
            let result = Substitution::new(&values).apply(&mut document).ok();
            assert_eq!(
                result.map(|_| document),
                expected.map(|it| json!({"${n}": [it]})),
                "{text}"
            );
        }
    }
}
