//! A kubeconfig's cluster and user, as client-go reads and checks them. A field that is missing,
//! null or empty says nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ConnectError;
use crate::yaml::Node;

/// One item of `clusters`, `users` or `contexts`.
#[derive(Clone, Default)]
pub struct Section {
    pub file: PathBuf,
    pub name: String,
    line: usize,
    lines: BTreeMap<String, usize>,
    fields: Value,
}

/// PEM that a kubeconfig has inline, or in a file that may be rotated.
#[derive(Clone)]
pub enum Pem {
    Data(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    pub fn read(&self) -> Result<Vec<u8>, ConnectError> {
        match self {
            Self::Data(pem) => Ok(pem.clone()),
            Self::File(path) => std::fs::read(path)
                .map_err(|error| ConnectError(format!("{}: {error}", path.display()))),
        }
    }
}

impl Section {
    pub fn new(
        file: &Path,
        name: &str,
        item: &Node,
        body: Option<&Node>,
    ) -> Result<Self, crate::yaml::YamlError> {
        let pairs = body.and_then(Node::pairs).unwrap_or_default();
        Ok(Self {
            file: file.to_owned(),
            name: name.to_owned(),
            line: item.line(),
            lines: pairs
                .iter()
                .map(|pair| (pair.name().to_owned(), pair.key.line()))
                .collect(),
            fields: body.map(Node::to_value).transpose()?.unwrap_or_default(),
        })
    }

    pub fn error(&self, key: &str, why: impl std::fmt::Display) -> ConnectError {
        ConnectError(format!(
            "kubeconfig {}, line {}: {why}",
            self.file.display(),
            self.lines.get(key).unwrap_or(&self.line)
        ))
    }

    /// `what` says what it must be, as the parser's own message would quote the value.
    pub fn get<T: DeserializeOwned + Default>(
        &self,
        key: &str,
        what: &str,
    ) -> Result<T, ConnectError> {
        let read = Option::<T>::deserialize(&self.fields[key]);
        read.map(Option::unwrap_or_default)
            .map_err(|_| self.error(key, format!("`{key}` must be {what}")))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, ConnectError> {
        Ok(
            Some(self.get::<String>(key, "text; put it in quotes")?)
                .filter(|text| !text.is_empty()),
        )
    }

    /// A relative path is relative to the kubeconfig.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(path)
    }

    /// From `key`, or from `key-data`.
    pub fn pem(&self, key: &str) -> Result<Option<Pem>, ConnectError> {
        let inline = format!("{key}-data");
        match (self.text(key)?, self.text(&inline)?) {
            (Some(_), Some(_)) => Err(self.error(
                key,
                format!("both `{key}` and `{inline}` are set; remove one"),
            )),
            (Some(path), None) => Ok(Some(Pem::File(self.resolve(&path)))),
            (None, Some(text)) => decode(&text)
                .map(|pem| Some(Pem::Data(pem)))
                .ok_or_else(|| self.error(&inline, format!("`{inline}` is not base64"))),
            (None, None) => Ok(None),
        }
    }
}

/// Go passes over line ends in base64.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}
