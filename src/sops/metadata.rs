//! The `sops` block, which says who can decrypt a file, what is encrypted, and what its MAC is.

use super::cipher::{Ciphertext, DataKey, PREFIX};
use super::keys::{Damaged, Keys};
use super::rule::Rule;
use crate::yaml::{self, Node, Pair, YamlError};

pub const FIELD: &str = "sops";

const OTHER_KEYS: [(&str, &str); 6] = [
    ("kms", "AWS KMS"),
    ("gcp_kms", "Google Cloud KMS"),
    ("azure_kv", "Azure Key Vault"),
    ("hc_vault", "Vault"),
    ("hckms", "Huawei Cloud KMS"),
    ("pgp", "PGP"),
];

/// The length of a classic recipient. A post-quantum one would fill the screen.
const SHOWN_RECIPIENT_BYTES: usize = 62;

/// Whether SOPS has encrypted this YAML or JSON file, whole or in part.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    with_block(bytes, |_| ()).is_some()
}

fn with_block<T>(bytes: &[u8], read: impl FnOnce(&Pair) -> T) -> Option<T> {
    let text = yaml::decode(bytes).ok().filter(|it| it.contains(PREFIX))?;
    let root = yaml::unmerged_trees(&text).next()?.ok()?;
    block(&root).map(read)
}

/// A document's `sops` block. A field that only has that name is none.
pub fn block<'a, 'b>(root: &'b Node<'a>) -> Option<&'b Pair<'a>> {
    let pair = root.pairs()?.iter().rfind(|pair| pair.name() == FIELD)?;
    let has = |key| pair.value.get(key).is_some();
    let is_block = mac_of(pair).starts_with(PREFIX) || (has("lastmodified") && has("version"));
    (is_block && !is_for_an_operator(root)).then_some(pair)
}

/// A SopsSecret is applied as it is encrypted, and an operator in the cluster decrypts it.
pub fn is_for_an_operator(root: &Node) -> bool {
    text_of(root, "kind") == "SopsSecret"
}

pub fn mac_of<'a>(block: &'a Pair) -> &'a str {
    text_of(&block.value, "mac")
}

fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::text).unwrap_or_default()
}

fn items_of<'a, 'b>(node: &'b Node<'a>, key: &str) -> &'b [Node<'a>] {
    node.get(key).and_then(Node::items).unwrap_or_default()
}

pub struct Metadata {
    pub line: usize,
    pub rule: Rule,
    pub mac: String,
    pub mac_only_encrypted: bool,
    last_modified: String,
}

impl Metadata {
    /// `text` is the whole file, whose comments a rule may go by.
    pub fn read(block: &Pair, text: &str) -> Result<Self, YamlError> {
        let line = block.key.line();
        Recipients::read(block)?;
        let mac = mac_of(block);
        let last_modified = text_of(&block.value, "lastmodified");
        let version = semver::Version::parse(text_of(&block.value, "version"));
        if Ciphertext::parse(mac).is_none() || last_modified.is_empty() || version.is_err() {
            let fault = "the `sops` block has no valid `mac`, `lastmodified` or `version`; was the file cut short?";
            return Err(YamlError::new(line, fault));
        }
        let mac_only_encrypted = match text_of(&block.value, "mac_only_encrypted") {
            "true" => true,
            "false" | "" => false,
            _ => {
                let fault = "`sops.mac_only_encrypted` is neither true nor false";
                return Err(YamlError::new(line, fault));
            }
        };
        Ok(Self {
            line,
            rule: Rule::read(&block.value, text)?,
            mac: mac.to_owned(),
            mac_only_encrypted,
            // The MAC is bound to it as SOPS spells it.
            last_modified: last_modified.replace("+00:00", "Z"),
        })
    }

    /// The digest of the values that were encrypted, in hex. `None` if the block was changed.
    pub fn decrypt_mac(&self, key: &DataKey) -> Option<Vec<u8>> {
        let mac = Ciphertext::parse(&self.mac).filter(|it| it.kind == "str")?;
        key.decrypt(&mac, &self.last_modified)
    }
}

/// The age recipients of a file, each with its copy of the data key.
pub struct Recipients {
    /// Of the `sops` block.
    pub line: usize,
    copies: Vec<(String, String)>,
}

impl Recipients {
    /// `None` if the file is not encrypted, or if reading it fails whatever the key.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        with_block(bytes, Self::read)?.ok()
    }

    fn read(block: &Pair) -> Result<Self, YamlError> {
        let line = block.key.line();
        let group = match items_of(&block.value, "key_groups") {
            [] => &block.value,
            [group] => group,
            _ => {
                let fault = "the key of this SOPS file is split over several `key_groups`, which is not supported; put the recipients in one group in .sops.yaml, and run `sops updatekeys`";
                return Err(YamlError::new(line, fault));
            }
        };
        let others = OTHER_KEYS.iter();
        let others = others.filter(|(field, _)| !items_of(group, field).is_empty());
        let mut others: Vec<_> = others.map(|(_, name)| *name).collect();
        let mut copies = Vec::new();
        for item in items_of(group, "age") {
            let recipient = text_of(item, "recipient");
            // Bech32 has no `1` after its prefix, in which a plugin puts its name.
            let other = match recipient.rsplit_once('1') {
                _ if recipient.starts_with("ssh-") => "an SSH key",
                Some(("age" | "age1pq", _)) => {
                    copies.push((recipient.to_owned(), text_of(item, "enc").to_owned()));
                    continue;
                }
                _ if recipient.starts_with("age1") => "an age plugin",
                _ => {
                    let fault = "this entry of `age` has no valid `recipient`";
                    return Err(YamlError::new(item.line(), fault));
                }
            };
            if !others.contains(&other) {
                others.push(other);
            }
        }
        if !copies.is_empty() {
            return Ok(Self { line, copies });
        }
        let fault = match others.is_empty() {
            true => "the `sops` block names no recipient; was the file cut short?".to_owned(),
            false => format!(
                "this SOPS file is encrypted only for {}, and only keys that `age-keygen` makes are supported; add one with `sops rotate -i --add-age age1… FILE`",
                others.join(" and ")
            ),
        };
        Err(YamlError::new(line, fault))
    }

    /// The data key, or else why these keys do not give it.
    pub fn data_key(&self, keys: &Keys) -> Result<DataKey, String> {
        let mut names = Vec::new();
        for (recipient, copy) in &self.copies {
            let mut name: String = recipient.chars().take(SHOWN_RECIPIENT_BYTES).collect();
            if name != *recipient {
                name.push('…');
            }
            match keys.unwrap(copy) {
                Ok(Some(key)) => return Ok(key),
                Ok(None) => names.push(name),
                Err(Damaged) => names.push(format!("{name} (whose `enc` is damaged)")),
            }
        }
        Err(format!(
            "no age key fits this SOPS file, which is encrypted for {}",
            names.join(", ")
        ))
    }
}
