//! The objects of a render, and what is known of the values that it has generated.

use std::collections::BTreeSet;

use super::confidential::Confidential;
use super::document::Document;
use super::fields::Field;
use super::generated::Settled;
use super::sops::is_ciphertext;
use crate::addon::manifest::SkippedHook;
use crate::k8s::certificates::pem_text;
use crate::k8s::object::ObjectId;

#[derive(Default)]
pub struct Outcome {
    pub documents: Vec<Document>,
    /// What the user should know. It names objects and keys, and never a value.
    pub notes: Vec<String>,
    pub confidential: Confidential,
    /// Each field by its object and its JSON pointer.
    generated: BTreeSet<(ObjectId, String)>,
}

impl Outcome {
    pub fn note_generated(&mut self, render: &Settled) {
        for (position, field) in &render.generated {
            let document = &render.documents[*position];
            self.generated
                .insert((document.id(), field.pointer.clone()));
            // A certificate is public, and of a file of settings only a part is generated.
            let is_secret =
                |text: &String| text.contains("PRIVATE KEY-----") || !text.trim().contains('\n');
            let text = field.text_in(document.value()).map(|it| it.text);
            if let Some(text) = text.filter(|it| field.is_secret_value() && is_secret(it)) {
                self.confidential.add(&text);
            }
        }
    }

    /// Whether it differs from an encrypted file only in what is encrypted there, or is generated.
    pub fn matches_what_is_readable(&self, published: &[Document]) -> bool {
        let matches = |document: &Document, old: &Document| {
            let mut differing = Field::differing(document.value(), old.value()).into_iter();
            differing.all(|field| {
                old.value()
                    .pointer(&field.pointer)
                    .is_some_and(is_ciphertext)
                    || self.generated.contains(&(document.id(), field.pointer))
            })
        };
        let has_twin = |document: &Document| {
            let mut alike = published
                .iter()
                .filter(|it| it.id().kind == document.id().kind);
            alike.any(|old| matches(document, old))
        };
        self.documents.len() == published.len() && self.documents.iter().all(has_twin)
    }
}

/// Names what is generated for the first time, and what could not be kept.
pub fn generated_notes(renders: [&Settled; 2], earlier: &[Document]) -> Vec<String> {
    let (mut notes, mut seen) = (Vec::new(), BTreeSet::new());
    for render in renders {
        for fields in render.generated.chunk_by(|a, b| a.0 == b.0) {
            let document = &render.documents[fields[0].0];
            let id = document.id();
            if SkippedHook::of(document.value(), 0).is_some() || !seen.insert(id.clone()) {
                continue;
            }
            let before = earlier.iter().find(|it| it.id() == id);
            let (mut new, mut triggers, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
            for (position, field) in fields {
                let mut all = render.triggers.iter();
                if all.any(|(at, it)| at == position && it.pointer == field.pointer) {
                    let is_known = |it: &Document| !field.texts_in(it.value(), true).is_empty();
                    if !before.is_some_and(is_known) {
                        triggers.push(field);
                    }
                    continue;
                }
                let old = before.map(|it| field.texts_in(it.value(), true));
                let text = field.text_in(document.value()).map(|it| it.text);
                let is_pem = text.as_deref().and_then(pem_text).is_some();
                match (old.unwrap_or_default(), text) {
                    (old, Some(text)) if !old.is_empty() => {
                        if !old.contains(&text) && (is_pem || field.is_secret_value()) {
                            replaced.push(field);
                        }
                    }
                    _ if before.is_some_and(|it| !field.values_in(it.value(), true).is_empty()) => {
                    }
                    _ => new.push(field),
                }
            }
            if !new.is_empty() {
                notes.push(format!(
                    "{id} differs at each render in {}; later renders keep the values of this one",
                    listed(&new)
                ));
            }
            if !triggers.is_empty() {
                notes.push(format!(
                    "{id} differs at each render in {}; later renders change that only along with something else",
                    listed(&triggers)
                ));
            }
            if !replaced.is_empty() {
                notes.push(format!(
                    "{id} changes in {}: the earlier value no longer fits the rest, or is about to expire, so it is generated anew",
                    listed(&replaced)
                ));
            }
        }
    }
    notes
}

/// A field that several items of a list have is named once.
fn listed(fields: &[&Field]) -> String {
    let name = |alike: &[&Field]| match alike {
        [only] => only.to_string(),
        _ => alike[0].in_any_item(),
    };
    let runs = fields.chunk_by(|a, b| a.in_any_item() == b.in_any_item());
    Vec::from_iter(runs.map(name)).join(", ")
}
