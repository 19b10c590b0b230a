//! Putting values in the place of `${name}`.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::object::ObjectId;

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

fn spelled(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// `None` unless it is text in base64.
fn decoded(field: &Value) -> Option<String> {
    let encoded = field.as_str()?.replace(['\r', '\n'], "");
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

pub struct Substitution<'a> {
    values: &'a Values,
    added_bytes: usize,
    /// The names that have been replaced in the current object.
    used: BTreeSet<String>,
}

impl<'a> Substitution<'a> {
    pub fn new(values: &'a Values) -> Self {
        Self {
            values,
            added_bytes: 0,
            used: BTreeSet::new(),
        }
    }

    /// Returns the names that were replaced. What a value brings in is not looked at again.
    pub fn apply(&mut self, object: &mut Value) -> Result<BTreeSet<String>, String> {
        self.used.clear();
        let is_secret = !self.values.is_empty() && ObjectId::of(object).is_secret();
        match object {
            _ if self.values.is_empty() => {}
            Value::Object(fields) if is_secret => {
                for (name, field) in fields {
                    match (name.as_str(), field) {
                        ("data", Value::Object(data)) => data
                            .iter_mut()
                            .try_for_each(|(key, it)| self.put_in_data(key, it))?,
                        ("stringData", Value::Object(data)) => {
                            data.values_mut().try_for_each(|it| self.put_in_text(it))?
                        }
                        (_, field) => self.put_in(field)?,
                    }
                }
            }
            object => self.put_in(object)?,
        }
        Ok(std::mem::take(&mut self.used))
    }

    fn put_in(&mut self, field: &mut Value) -> Result<(), String> {
        match field {
            Value::Object(fields) => fields.values_mut().try_for_each(|it| self.put_in(it)),
            Value::Array(items) => items.iter_mut().try_for_each(|it| self.put_in(it)),
            Value::String(text) => {
                if let Some(value) = self.replaced(text)? {
                    *field = value;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// For a field that can only be text, such as a password that is all digits.
    fn put_in_text(&mut self, field: &mut Value) -> Result<(), String> {
        if let Some(value) = self.replaced(field.as_str().unwrap_or_default())? {
            *field = spelled(&value).into();
        }
        Ok(())
    }

    /// A chart encodes `${name}` along with the text around it. Where it stands unencoded, the value
    /// is base64 already.
    fn put_in_data(&mut self, key: &str, field: &mut Value) -> Result<(), String> {
        let Some(text) = decoded(field) else {
            return self.put_in_text(field);
        };
        let login = (key == ".dockerconfigjson").then(|| serde_json::from_str(&text).ok());
        let replaced = match login.flatten() {
            Some(login) => self.replaced_in_login(login)?,
            None => self.replaced(&text)?,
        };
        if let Some(value) = replaced {
            *field = BASE64_STANDARD.encode(spelled(&value)).into();
        }
        Ok(())
    }

    /// A registry's login is JSON, and has its password a second time, encoded, in `auth`.
    fn replaced_in_login(&mut self, before: Value) -> Result<Option<Value>, String> {
        let mut login = before.clone();
        let registries = login.get_mut("auths").and_then(Value::as_object_mut);
        for registry in registries
            .into_iter()
            .flatten()
            .filter_map(|it| it.1.as_object_mut())
        {
            for (key, field) in registry {
                match key.as_str() {
                    "auth" => self.put_in_data(key, field)?,
                    _ => self.put_in_text(field)?,
                }
            }
        }
        if let Some(Value::Object(registries)) = login.get_mut("auths") {
            for (host, registry) in std::mem::take(registries) {
                let replaced = self.replaced(&host)?;
                registries.insert(replaced.as_ref().map_or(host, spelled), registry);
            }
        }
        Ok((login != before).then_some(login))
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
            let spelled = spelled(value);
            self.used.insert(name.to_owned());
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
    fn a_value_is_put_in_the_encoded_data_of_a_secret() {
        let values = json!({"pw": "a\"${pin}", "pin": 1234, "encoded": "JHtwd30=", "list": [1]});
        let values = serde_json::from_value(values).unwrap();
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let login = |host: &str, pw: &str| {
            let auth = encode(&format!("me:{pw}"));
            encode(&json!({"auths": {host: {"auth": auth, "password": pw}}}).to_string())
        };
        for (field, key, before, after) in [
            ("data", "a", encode("${pw}"), encode("a\"${pin}")),
            ("data", "a", encode("${pin}"), encode("1234")),
            ("data", "a", encode("${list}"), encode("[1]")),
            (
                "data",
                "a",
                encode("db://me:${pin}@h\n${HOME}"),
                encode("db://me:1234@h\n${HOME}"),
            ),
            ("data", "a", "JHtw\naW59".to_owned(), encode("1234")),
            ("data", "a", "${encoded}".to_owned(), encode("${pw}")),
            ("data", "a", "/yR7cHd9".to_owned(), "/yR7cHd9".to_owned()),
            (
                "data",
                ".dockerconfigjson",
                login("h:${pin}", "${pw}"),
                login("h:1234", "a\"${pin}"),
            ),
            ("stringData", "a", "${pin}".to_owned(), "1234".to_owned()),
        ] {
            let mut secret = json!({"apiVersion": "v1", "kind": "Secret", field: {key: before}});
            let used = Substitution::new(&values).apply(&mut secret).unwrap();
            assert_eq!(secret[field][key], after, "{before}");
            assert_eq!(used.is_empty(), before == after, "{before}");
        }
    }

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
