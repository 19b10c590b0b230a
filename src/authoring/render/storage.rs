//! How an addon's manifest is stored: encrypted where it has a secret, unless plain text is accepted.

use std::collections::BTreeSet;
use std::path::Path;

use super::confidential::Confidential;
use super::document::{Document, documents};
use super::file;
use super::sealed::sealed;
use super::sops::{self, Recipients};
use super::tools::RenderError;
use crate::addon::recipe::Secrets;
use crate::k8s::object::ObjectId;

/// Where a manifest goes, and what the user has said of its secrets.
pub struct Storage<'a> {
    pub path: &'a Path,
    pub secrets: &'a Secrets,
}

/// A manifest that was written before.
pub struct Stored<'a> {
    pub text: &'a str,
    /// What to call its file.
    pub file: &'a str,
    /// As they are written.
    pub published: Vec<Document>,
    /// `None` if it is not encrypted.
    recipients: Option<BTreeSet<String>>,
}

impl<'a> Stored<'a> {
    pub fn read(text: &'a str, file: &'a str) -> Result<Self, RenderError> {
        let mut published = documents(text.as_bytes()).map_err(|problem| {
            RenderError::Refused(format!(
                "{}; its generated values cannot be kept. Restore the file, or delete it to generate them anew",
                problem.located(file)
            ))
        })?;
        let mut recipients = None;
        for document in published
            .iter_mut()
            .filter(|it| sops::has_metadata(it.value()))
        {
            recipients.get_or_insert_with(|| sops::recipients_of(document.value()));
            document
                .value_mut()
                .as_object_mut()
                .map(|it| it.remove("sops"));
        }
        Ok(Self {
            text,
            file,
            published,
            recipients,
        })
    }

    pub fn is_encrypted(&self) -> bool {
        self.recipients.is_some()
    }

    /// The documents in plain text, and what was encrypted in those that are no Secrets.
    pub fn open(&self) -> Result<(Vec<Document>, Confidential), RenderError> {
        let (mut opened, mut confidential) = (self.published.clone(), Confidential::default());
        if self.is_encrypted() {
            let plain = sops::decrypt(self.text).map_err(|error| error.of_decrypting(self.file))?;
            let plain = documents(&plain).map_err(RenderError::Invalid)?;
            for (document, plain) in opened.iter_mut().zip(plain) {
                if !plain.id().is_secret() {
                    confidential.add_decrypted(document.value(), plain.value());
                }
                document.take_decrypted(plain.value());
            }
        }
        Ok((opened, confidential))
    }

    /// The Secrets that it has in plain text.
    pub fn exposed(&self) -> Option<String> {
        let plain = Confidential::default();
        let exposed = self
            .published
            .iter()
            .filter(|it| !plain.fields_of(it.value()).is_empty());
        Some(named(exposed)).filter(|it| !it.is_empty() && !self.is_encrypted())
    }
}

fn named<'a>(documents: impl Iterator<Item = &'a Document>) -> String {
    let ids = BTreeSet::from_iter(documents.map(Document::id));
    Vec::from_iter(ids.iter().map(ObjectId::to_string)).join(", ")
}

impl Storage<'_> {
    fn recipients(&self) -> Option<Recipients> {
        match self.secrets.encrypt_to.as_slice() {
            [] => Recipients::configured_for(self.path),
            named => Some(Recipients::Named(named.to_vec())),
        }
    }

    /// Whether the file has to be written again though its objects are right. Only `sops` can tell
    /// what its configuration means, and that is not asked where the answer must be any machine's.
    pub fn is_outdated(&self, stored: &Stored, asks_sops: bool) -> bool {
        if self.secrets.plain_secrets {
            return stored.is_encrypted();
        } else if !stored.is_encrypted() && stored.exposed().is_none() {
            return false;
        }
        let recipients = self
            .recipients()
            .filter(|it| asks_sops || matches!(it, Recipients::Named(_)));
        let wanted = recipients.and_then(|it| it.list().ok());
        wanted.is_some() && wanted != stored.recipients
    }

    /// The text of the documents, which follows the file's header.
    pub fn body(
        &self,
        documents: &[Document],
        confidential: &Confidential,
    ) -> Result<String, RenderError> {
        if let Some(it) = documents.iter().find(|it| sops::has_metadata(it.value())) {
            return Err(RenderError::Refused(format!(
                "{} is encrypted already, and its MAC does not hold in another file; make its own file an addon, with --manifest FILE",
                it.id()
            )));
        }
        let fields = documents
            .iter()
            .map(|it| (it, confidential.fields_of(it.value())));
        let fields: Vec<_> = fields.collect();
        let secret = named(fields.iter().filter(|it| !it.1.is_empty()).map(|it| it.0));
        if secret.is_empty() || self.secrets.plain_secrets {
            return Ok(file::body(documents));
        }
        let recipients = self.recipients().ok_or_else(|| {
            RenderError::Refused(format!(
                "there are secret values in {secret}, and no key to encrypt them with, so nothing is written. Give --encrypt-to with an age recipient, which `age-keygen` makes, or have a .sops.yaml; --plain-secrets accepts plain text"
            ))
        })?;
        sealed(&fields, &recipients)
    }

    /// The same for manifests that are copied, whose text stays if nothing in it is secret.
    pub fn copied(&self, text: String) -> Result<String, RenderError> {
        let stored = Stored::read(&text, "the joined manifests")?;
        if stored.exposed().is_none() || self.secrets.plain_secrets {
            return Ok(text);
        }
        Ok(file::HEADER.to_owned() + &self.body(&stored.published, &Confidential::default())?)
    }
}
