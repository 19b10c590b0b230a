//! Secrets are checked here, since the server's rejection of one would quote its value.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Map, Value};

use crate::addon::channel::Diagnostic;
use crate::k8s::object::ObjectId;
use crate::sops;

/// As lenient as the server's.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// Folds `stringData` into `data`, spelt as the server returns it. The server tracks no owner for
/// what came through `stringData`, so a key dropped from it would stay live.
pub fn normalise(secret: &mut Value, line_of: impl Fn(&[&str]) -> usize) -> Result<(), Diagnostic> {
    let id = ObjectId::of(secret);
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let problem = |key: &str, fault: &str| {
            Diagnostic::at(line_of(&[field, key]), format!("{id}: {fault}"))
        };
        let values = match secret
            .as_object_mut()
            .and_then(|secret| secret.remove(field))
        {
            None | Some(Value::Null) => continue,
            Some(Value::Object(values)) => values,
            Some(_) => {
                return Err(problem(
                    "",
                    &format!("`{field}` must be a mapping of keys to values"),
                ));
            }
        };
        for (key, value) in values {
            // Not quoted: with no space after its colon, `{key:value}` is all one key.
            if !is_key(&key) {
                let fault = format!(
                    "a key of `{field}` has other characters than letters, digits, `-`, `_` and `.`"
                );
                return Err(problem(&key, &fault));
            }
            let bytes = match value {
                Value::Null => Ok(Vec::new()),
                Value::String(text) if field == "stringData" => Ok(text.into_bytes()),
                Value::String(text) => BASE64
                    .decode(text.replace(['\r', '\n'], ""))
                    .map_err(|_| "is not base64; plain text goes in `stringData`"),
                _ => Err("is not text; put it in quotes"),
            };
            let bytes = bytes
                .map_err(|fault| problem(&key, &format!("the value of `{field}.{key}` {fault}")))?;
            if sops::is_ciphertext(&bytes) {
                let fault = format!(
                    "the value of `{field}.{key}` is still encrypted by SOPS; decrypt it, and encrypt the manifest itself"
                );
                return Err(problem(&key, &fault));
            }
            data.insert(key, BASE64.encode(bytes).into());
        }
    }
    if !data.is_empty() {
        secret["data"] = data.into();
    }
    // An exported Secret repeats its values in this annotation, where nothing would mask them.
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(())
}

fn is_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
