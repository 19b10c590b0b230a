//! A recipe's values files, of which Helm gets the encrypted ones through a pipe.

use std::path::Path;

use serde_json::{Value, json};

use super::confidential::Confidential;
use super::sops;
use super::tools::RenderError;
use crate::yaml;

#[derive(Default)]
pub struct Values {
    /// For `--values`, where `-` stands for `piped`.
    pub files: Vec<String>,
    pub piped: String,
    pub confidential: Confidential,
}

fn parsed(bytes: &[u8], file: &str) -> Result<Vec<Value>, RenderError> {
    let documents = yaml::documents(bytes).map(|it| it.map(|it| it.value));
    let documents = documents.collect::<Result<_, _>>();
    documents.map_err(|error| RenderError::Refused(format!("{file}: {error}")))
}

/// As Helm merges its values files: a later `null` stays, so that it can remove a default.
fn merge(values: &mut Value, later: Value) {
    match (values, later) {
        (Value::Object(values), Value::Object(later)) => {
            for (key, value) in later {
                merge(values.entry(key).or_insert(Value::Null), value);
            }
        }
        (values, later) => *values = later,
    }
}

impl Values {
    /// `files` are relative to `folder`.
    pub fn read(files: &[String], folder: &Path) -> Result<Self, RenderError> {
        // Helm says what is wrong with a file that cannot be read.
        let read = |file: &String| std::fs::read(folder.join(file)).ok();
        let contents = Vec::from_iter(files.iter().map(read));
        let is_encrypted =
            |it: &Option<Vec<u8>>| it.as_deref().is_some_and(crate::sops::is_encrypted);
        for (file, content) in files.iter().zip(&contents).filter(|it| !is_encrypted(it.1)) {
            let text = yaml::decode(content.as_deref().unwrap_or_default()).unwrap_or_default();
            if let Some(at) = text.lines().position(|it| it.contains(sops::CIPHERTEXT)) {
                return Err(RenderError::Refused(format!(
                    "{file}:{}: this value is encrypted, but the file has no `sops` block that can be read; restore the file as `sops` wrote it",
                    at + 1
                )));
            }
        }
        let mut values = Self {
            files: files.to_vec(),
            ..Self::default()
        };
        let first = contents.iter().position(is_encrypted);
        let Some((first, last)) = first.zip(contents.iter().rposition(is_encrypted)) else {
            return Ok(values);
        };
        // There is one pipe, so it carries the files in between too.
        let mut merged = json!({});
        for (file, content) in files.iter().zip(&contents).take(last + 1).skip(first) {
            let bytes = content.as_deref().ok_or_else(|| {
                RenderError::Refused(format!(
                    "cannot read {file}; between two encrypted values files there can only be files"
                ))
            })?;
            let mut documents = parsed(bytes, file)?;
            if is_encrypted(content) {
                let text = yaml::decode(bytes).unwrap_or_default();
                let plain = sops::decrypt(&text).map_err(|error| error.of_decrypting(file))?;
                let published = std::mem::replace(&mut documents, parsed(&plain, file)?);
                for (mut published, plain) in published.into_iter().zip(&documents) {
                    published.as_object_mut().map(|it| it.remove("sops"));
                    values.confidential.add_decrypted(&published, plain);
                }
            }
            for document in documents.into_iter().filter(Value::is_object) {
                merge(&mut merged, document);
            }
        }
        values.files.splice(first..=last, ["-".to_owned()]);
        values.piped = merged.to_string();
        Ok(values)
    }
}
