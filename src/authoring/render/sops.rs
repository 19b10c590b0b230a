//! Runs the user's own `sops`. Plain text goes through pipes, and never through a file or a flag.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::tools::{RenderError, run};
use crate::k8s::object::{items_at, text_at};
use crate::yaml;

/// The comment before each key whose value is encrypted. A rule by key, such as `^data$`, would
/// take in every ConfigMap too.
pub const MARK: &str = "sops:enc";
/// How an encrypted value starts.
pub const CIPHERTEXT: &str = "ENC[AES256_GCM,";
const CONFIG: &str = ".sops.yaml";

/// For whom a file is encrypted.
pub enum Recipients {
    Named(Vec<String>),
    /// A `.sops.yaml`, and the file for which it may have a rule.
    Configured {
        config: PathBuf,
        file: PathBuf,
    },
}

fn sops(verb: &str, format: &str) -> Command {
    let mut command = Command::new("sops");
    command
        .args([verb, "--input-type", format, "--output-type", "yaml"])
        .env("SOPS_DISABLE_VERSION_CHECK", "true");
    command
}

fn printed(command: &mut Command, input: &str) -> Result<Vec<u8>, RenderError> {
    run(command.arg("/dev/stdin"), input.as_bytes())?.ok_or(RenderError::NoSops)
}

pub fn has_metadata(document: &Value) -> bool {
    is_ciphertext(&document["sops"]["mac"])
}

pub fn is_ciphertext(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|it| crate::sops::is_ciphertext(it.as_bytes()))
}

/// The age recipients in a document's metadata.
pub fn recipients_of(document: &Value) -> BTreeSet<String> {
    let groups = items_at(document, "/sops/key_groups").iter();
    let keys = groups
        .chain([&document["sops"]])
        .flat_map(|it| items_at(it, "/age"));
    keys.map(|it| text_at(it, "/recipient").to_owned())
        .collect()
}

/// The result is YAML.
pub fn decrypt(text: &str) -> Result<Vec<u8>, RenderError> {
    let is_json = text.trim_start().starts_with('{');
    printed(
        &mut sops("decrypt", if is_json { "json" } else { "yaml" }),
        text,
    )
}

impl Recipients {
    /// `sops` looks for its configuration from the working directory, where we look last.
    pub fn configured_for(file: &Path) -> Option<Self> {
        let named = std::env::var_os("SOPS_CONFIG").filter(|it| !it.is_empty());
        let here = std::env::current_dir().unwrap_or_default();
        let folders = file.ancestors().skip(1).chain(here.ancestors());
        let mut found = folders.map(|it| it.join(CONFIG)).filter(|it| it.is_file());
        Some(Self::Configured {
            config: named.map(|it| here.join(it)).or_else(|| found.next())?,
            file: file.to_owned(),
        })
    }

    /// The documents of `text`, with the values after each [`MARK`] encrypted.
    pub fn encrypt(&self, text: &str) -> Result<Vec<Value>, RenderError> {
        // `sops` refuses our rule beside one of the user's, so it gets a copy without theirs.
        let folder = tempfile::tempdir()?;
        let (mut command, copy) = (sops("encrypt", "yaml"), folder.path().join(CONFIG));
        command.env("SOPS_CONFIG", &copy).current_dir(&folder);
        match self {
            Self::Named(recipients) => {
                std::fs::write(
                    &copy,
                    with_our_rule(vec![json!({"age": recipients.join(",")})]),
                )?;
                command.arg(format!("--age={}", recipients.join(",")));
            }
            Self::Configured { config, file } => {
                std::fs::write(&copy, with_our_rule(rules_in(config)?))?;
                let name = file.strip_prefix(config.parent().unwrap_or(config));
                let name = folder.path().join(name.unwrap_or(file));
                command.arg("--filename-override").arg(name);
            }
        }
        let output = printed(&mut command, text).map_err(|error| match (self, error) {
            (Self::Configured { config, file }, RenderError::Failed(_, said)) if said.contains("no matching creation rules") => {
                RenderError::Refused(format!(
                    "{config:?} has no rule for {file:?}, which has Secrets; add one, or give --encrypt-to RECIPIENT or --plain-secrets"
                ))
            }
            (_, error) => error,
        })?;
        let documents = yaml::documents(&output).map(|it| it.map(|it| it.value));
        let documents: Vec<Value> = documents
            .collect::<Result<_, _>>()
            .map_err(|error| RenderError::Invalid(error.into()))?;
        match documents
            .first()
            .is_some_and(|it| !recipients_of(it).is_empty())
        {
            true => Ok(documents),
            false => Err(RenderError::Refused(format!(
                "the rule in {CONFIG} has no age recipient, and a cluster can decrypt with no other kind of key; add one"
            ))),
        }
    }

    /// The age recipients. For those that are configured, `sops` is asked.
    pub fn list(&self) -> Result<BTreeSet<String>, RenderError> {
        Ok(match self {
            Self::Named(recipients) => recipients.iter().cloned().collect(),
            Self::Configured { .. } => self
                .encrypt("a: b\n")?
                .iter()
                .flat_map(recipients_of)
                .collect(),
        })
    }
}

fn rules_in(config: &Path) -> Result<Vec<Value>, RenderError> {
    let unread = |error: String| RenderError::Refused(format!("cannot read {config:?}: {error}"));
    let bytes = std::fs::read(config).map_err(|error| unread(error.to_string()))?;
    let first = yaml::documents(&bytes).next().transpose();
    let first = first.map_err(|error| unread(error.to_string()))?;
    Ok(first.map_or(Vec::new(), |it| {
        items_at(&it.value, "/creation_rules").to_vec()
    }))
}

/// A configuration with the keys of these rules, which encrypts what has our mark.
fn with_our_rule(mut rules: Vec<Value>) -> String {
    for rule in rules.iter_mut().filter_map(Value::as_object_mut) {
        rule.retain(|key, _| !key.contains("encrypted_"));
        rule.insert("encrypted_comment_regex".to_owned(), MARK.into());
    }
    json!({"creation_rules": rules}).to_string()
}
