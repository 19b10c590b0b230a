//! Decrypts a file's documents one at a time, and checks the MAC over them all.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use sha2::{Digest, Sha256, Sha512};

use super::cipher::{Ciphertext, DataKey, PREFIX, is_ciphertext};
use super::metadata::{self, FIELD, Metadata};
use super::salt::Salt;
use super::scalar::Scalar;
use crate::yaml::{self, Content, Node, Pair, Reading, YamlError};

const REDO: &str = "restore the file, and change it only with `sops edit`";
const ONE_FILE: &str = "a SOPS file cannot be joined with another: decrypt the parts, join them, and encrypt the whole";

/// What is done with an encrypted file. A plain one is read the same in each case.
#[derive(Clone)]
pub enum Access {
    Refuse,
    Decrypt(DataKey),
    /// Each encrypted value gets a stand-in, and the MAC is not checked.
    StandIns,
}

impl Access {
    /// For the digests of what is decrypted.
    pub fn salt(&self) -> Salt {
        match self {
            Self::Decrypt(key) => key.salt,
            Self::Refuse | Self::StandIns => Salt::default(),
        }
    }
}

/// The documents of a text, without the empty ones. It ends after an error, and none of the
/// documents can be trusted until it has ended without one.
pub fn trees<'a>(
    text: &'a str,
    access: &'a Access,
) -> Box<dyn Iterator<Item = Result<Node<'a>, YamlError>> + 'a> {
    if !text.contains(PREFIX) {
        return Box::new(yaml::trees(text));
    }
    let mut reader = match Reader::new(text, access) {
        Ok(Some(reader)) => Some(reader),
        Ok(None) => return Box::new(until_error(yaml::trees(text).map(|it| check_plain(it?)))),
        Err(error) => return Box::new(std::iter::once(Err(error))),
    };
    let mut roots = yaml::unmerged_trees(text);
    let documents = std::iter::from_fn(move || match roots.next() {
        Some(root) => reader.as_mut().map(|reader| reader.document(&root?)),
        None => reader.take()?.check_mac().err().map(Err),
    });
    // SOPS gives an empty document a block too.
    let is_empty = |root: &Node| root.pairs().is_some_and(<[Pair]>::is_empty);
    Box::new(until_error(
        documents.filter(move |root| !root.as_ref().is_ok_and(is_empty)),
    ))
}

fn until_error<T, E>(
    items: impl Iterator<Item = Result<T, E>>,
) -> impl Iterator<Item = Result<T, E>> {
    items.scan(false, |has_failed, item| {
        let is_over = std::mem::replace(has_failed, item.is_err());
        (!is_over).then_some(item)
    })
}

/// Ciphertext that was applied as it stands would replace a working credential.
fn check_plain(root: Node) -> Result<Node, YamlError> {
    if let Some(block) = metadata::block(&root) {
        let fault = format!("this document has a `sops` block, and the first has none; {ONE_FILE}");
        return Err(YamlError::new(block.key.line(), fault));
    }
    match find_ciphertext(&root) {
        Some(line) => Err(YamlError::new(
            line,
            "this value was encrypted by SOPS, but the file has no `sops` block to decrypt it with; the block was removed or the file cut short, so use the whole file as `sops` wrote it",
        )),
        None => Ok(root),
    }
}

fn find_ciphertext(node: &Node) -> Option<usize> {
    match &node.content {
        Content::Scalar(text, _) => is_ciphertext(text.as_bytes()).then(|| node.line()),
        Content::Sequence(items) => items.iter().find_map(find_ciphertext),
        Content::Mapping(_) if metadata::is_for_an_operator(node) => None,
        Content::Mapping(pairs) => pairs.iter().find_map(|it| find_ciphertext(&it.value)),
    }
}

struct Reader<'a> {
    metadata: Metadata,
    /// With none, values get stand-ins.
    key: Option<&'a DataKey>,
    digest: Sha512,
    /// The keys that lead to the current value, each with a colon. A value is bound to them.
    path: String,
    stand_ins: usize,
    is_json: bool,
    is_first_document: bool,
}

impl<'a> Reader<'a> {
    /// `None` if the file is not one of SOPS's.
    fn new(text: &str, access: &'a Access) -> Result<Option<Self>, YamlError> {
        let other_format = |format: &str| {
            let fault = format!(
                "SOPS encrypted this file as {format}; decrypt it, and encrypt it under a name that ends in .yaml or .json"
            );
            Err(YamlError::new(1, fault))
        };
        for line in text.lines() {
            if line.starts_with("sops_mac=") {
                return other_format("dotenv");
            } else if line.trim_end() == "[sops]" {
                return other_format("INI");
            }
        }
        let Some(root) = yaml::unmerged_trees(text).next().transpose()? else {
            return Ok(None);
        };
        let Some(block) = metadata::block(&root) else {
            return Ok(None);
        };
        if root.pairs().is_some_and(|pairs| pairs.len() == 2)
            && root.get("data").and_then(Node::text).is_some()
        {
            return other_format("binary data");
        }
        let is_json = text.trim_ascii_start().starts_with('{');
        if is_json && let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
            let fault = format!("this is not the one JSON object that SOPS wrote; {REDO}");
            return Err(YamlError::new(error.line(), fault));
        }
        let metadata = Metadata::read(block, text)?;
        let key = match access {
            Access::Decrypt(key) => Some(key),
            Access::StandIns => None,
            Access::Refuse => {
                let fault = "this file is encrypted with SOPS, and cannot be read without a key";
                return Err(YamlError::new(metadata.line, fault));
            }
        };
        let mut digest = Sha512::new();
        if metadata.mac_only_encrypted {
            // This keeps the setting itself from being changed.
            digest.update(Sha256::digest("sops"));
        }
        Ok(Some(Self {
            metadata,
            key,
            digest,
            path: String::new(),
            stand_ins: 0,
            is_json,
            is_first_document: true,
        }))
    }

    fn document<'t>(&mut self, root: &Node<'t>) -> Result<Node<'t>, YamlError> {
        let Some(pairs) = root.pairs() else {
            let fault = format!("this document was added after the file was encrypted; {REDO}");
            return Err(YamlError::new(root.line(), fault));
        };
        if let Some(block) = metadata::block(root)
            && metadata::mac_of(block) != self.metadata.mac
        {
            let fault = format!("this `sops` block is not the same as the first; {ONE_FILE}");
            return Err(YamlError::new(block.key.line(), fault));
        }
        // SOPS lets a key be repeated anywhere else.
        if std::mem::take(&mut self.is_first_document) && !self.is_json {
            check_keys_are_unique(root)?;
        }
        let pairs = pairs.iter().filter(|pair| pair.name() != FIELD);
        Ok(root.with_content(self.mapping(pairs, false)?))
    }

    fn mapping<'p, 't: 'p>(
        &mut self,
        pairs: impl Iterator<Item = &'p Pair<'t>>,
        is_picked: bool,
    ) -> Result<Content<'t>, YamlError> {
        let mut read = Vec::new();
        for pair in pairs {
            let is_picked = is_picked || self.metadata.rule.picks_pair(pair);
            let key = match Scalar::plain(&pair.key)? {
                // In YAML it comes out of SOPS as a merge, however it was written.
                _ if pair.name() == "<<" && !self.is_json => {
                    let merge = Content::Scalar("<<".into(), Reading::Merge);
                    pair.key.with_content(merge)
                }
                Some(name @ Scalar::Text(_)) => pair.key.with_content(name.into_content()),
                _ => {
                    let fault = "SOPS takes only text for a key; put this one in quotes";
                    return Err(YamlError::new(pair.key.line(), fault));
                }
            };
            let length = self.path.len();
            self.path.extend([pair.name(), ":"]);
            let value = self.value(&pair.value, is_picked)?;
            self.path.truncate(length);
            let value = value.ok_or_else(|| changed(&pair.value))?;
            Pair {
                key,
                value,
                ..*pair
            }
            .add_to(&mut read)?;
        }
        Ok(Content::Mapping(read.into()))
    }

    /// `None` for a comment, which in a list is encrypted as an item.
    fn value<'t>(
        &mut self,
        node: &Node<'t>,
        is_picked: bool,
    ) -> Result<Option<Node<'t>>, YamlError> {
        let content = match &node.content {
            Content::Mapping(pairs) => self.mapping(pairs.iter(), is_picked)?,
            Content::Sequence(items) => {
                let mut read = Vec::new();
                for item in items.iter() {
                    let is_picked = is_picked || self.metadata.rule.picks_item(item);
                    read.extend(self.value(item, is_picked)?);
                }
                Content::Sequence(read.into())
            }
            // Neither is ever encrypted, nor adds to the MAC.
            Content::Scalar(..) if node.is_null() => return Ok(Some(node.clone())),
            Content::Scalar(text, Reading::Text) if text.is_empty() => {
                return Ok(Some(node.clone()));
            }
            Content::Scalar(text, _) => {
                let is_encrypted = self.metadata.rule.encrypts(is_picked);
                if is_encrypted != is_ciphertext(text.as_bytes()) {
                    return Err(self.against_the_rule(node, is_encrypted));
                } else if is_encrypted {
                    return self.decrypt(node, text);
                }
                let scalar = Scalar::plain(node)?.ok_or_else(|| changed(node))?;
                if !self.metadata.mac_only_encrypted {
                    self.digest.update(scalar.as_bytes());
                }
                scalar.into_content()
            }
        };
        Ok(Some(node.with_content(content)))
    }

    fn decrypt<'t>(&mut self, node: &Node<'t>, text: &str) -> Result<Option<Node<'t>>, YamlError> {
        let ciphertext = Ciphertext::parse(text).ok_or_else(|| changed(node))?;
        let decrypt = |key: &DataKey| key.decrypt(&ciphertext, &self.path);
        let bytes = self
            .key
            .map(|key| decrypt(key).ok_or_else(|| changed(node)));
        let scalar = match bytes.transpose()? {
            _ if ciphertext.kind == "comment" => return Ok(None),
            Some(bytes) => Scalar::decrypted(ciphertext.kind, bytes),
            None => {
                self.stand_ins += 1;
                Scalar::stand_in(ciphertext.kind, self.stand_ins)
            }
        };
        let scalar = scalar.ok_or_else(|| changed(node))?;
        self.digest.update(scalar.as_bytes());
        Ok(Some(node.decrypted_to(scalar.into_content())))
    }

    fn against_the_rule(&self, node: &Node, should_be_encrypted: bool) -> YamlError {
        let (is, should) = match should_be_encrypted {
            true => ("is not encrypted", "is"),
            false => ("is encrypted", "is not"),
        };
        let fault = format!(
            "this value {is}, though the file's `{}` says that it {should}; the file was edited or joined with another after SOPS encrypted it, so {REDO}",
            self.metadata.rule.field
        );
        YamlError::new(node.line(), fault)
    }

    fn check_mac(self) -> Result<(), YamlError> {
        let Some(key) = self.key else {
            return Ok(());
        };
        let fault = match self.metadata.decrypt_mac(key) {
            Some(mac) if mac == hex::encode_upper(self.digest.finalize()).as_bytes() => {
                return Ok(());
            }
            Some(_) => {
                "the MAC does not match: after SOPS encrypted the file, it was edited, split, joined, or reordered as by kustomize"
            }
            None => "the MAC cannot be decrypted: the `mac` or `lastmodified` was changed",
        };
        Err(YamlError::new(
            self.metadata.line,
            format!("{fault}; {REDO}"),
        ))
    }
}

fn changed(node: &Node) -> YamlError {
    let fault = format!(
        "this value cannot be decrypted: it was changed, moved to another key, or copied from another file; {REDO}"
    );
    YamlError::new(node.line(), fault)
}

fn check_keys_are_unique(node: &Node) -> Result<(), YamlError> {
    let mut names = HashSet::new();
    for pair in node.pairs().unwrap_or_default() {
        if !names.insert(pair.name()) {
            let fault = format!("this key is repeated, which SOPS does not allow; {REDO}");
            return Err(YamlError::new(pair.key.line(), fault));
        }
        check_keys_are_unique(&pair.value)?;
    }
    let items = node.items().unwrap_or_default();
    items.iter().try_for_each(check_keys_are_unique)
}
