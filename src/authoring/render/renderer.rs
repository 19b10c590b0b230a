//! From a recipe and the addon's previous render to the text of its manifest.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;

use super::confidential::set_in_secret;
use super::document::{Document, are_same, documents};
use super::file::{self, HEADER};
use super::helm::Chart;
use super::outcome::Outcome;
use super::revision::{Previous, completed};
use super::storage::{Storage, Stored};
use super::target::Target;
use super::tools::{self, RenderError};
use crate::addon::manifest::SkippedHook;
use crate::addon::recipe::Recipe;
use crate::k8s::certificates::certificates_in;
use crate::k8s::discovery::ApiResource;
use crate::k8s::text::sha256_hex;

/// How much of a `sourceHash` is of the chart, its values and the file. The rest is of the kinds.
const OF_THE_CHART: usize = 48;

pub enum Renderer {
    Helm(Box<Chart>),
    /// What was built.
    Kustomize(Vec<Document>),
}

pub struct Request<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    /// The kinds that the channel's other addons define.
    pub kinds: &'a BTreeSet<ApiResource>,
    /// The addon's previous render, and what to call that file. It is empty if there is none.
    pub earlier: &'a str,
    pub earlier_file: &'a str,
    /// The `sourceHash` of that file's entry.
    pub source_hash: &'a str,
    /// Whether the result takes that file's place, and does not follow it.
    pub replaces: bool,
    pub storage: Storage<'a>,
    /// Nothing will be written, and the answer must be the same on any machine and any day.
    pub is_check: bool,
}

pub struct Rendered {
    pub text: String,
    /// While this stays the same, nothing is rendered. So a check depends on neither the clock nor
    /// the version of Helm, and needs no key.
    pub source_hash: String,
    /// The text before it was encrypted, if it is new.
    pub plain: Option<String>,
    /// What the user should know. It names objects and keys, and never a value.
    pub notes: Vec<String>,
}

impl Renderer {
    /// Paths are relative to `folder`, the channel's.
    pub fn open(recipe: &Recipe, folder: &Path) -> Result<Self, RenderError> {
        Ok(match recipe {
            Recipe::Helm(recipe) => Self::Helm(Box::new(Chart::fetch(recipe, folder)?)),
            Recipe::Kustomize(source) => {
                let built = documents(&tools::kustomize(folder, source)?);
                Self::Kustomize(built.map_err(RenderError::Invalid)?)
            }
        })
    }

    /// Empty for a kustomization.
    pub fn version(&self) -> &str {
        match self {
            Self::Helm(chart) => &chart.version,
            Self::Kustomize(_) => "",
        }
    }

    /// The chart's `kubeVersion`. `None` for a kustomization.
    pub fn kube_version(&self) -> Option<&str> {
        match self {
            Self::Helm(chart) => Some(&chart.kube_version),
            Self::Kustomize(_) => None,
        }
    }

    pub fn render(&self, request: &Request) -> Result<Rendered, RenderError> {
        let stored = Stored::read(request.earlier, request.earlier_file)?;
        let may_stay = request.replaces && !request.storage.is_outdated(&stored, !request.is_check);
        let job = Job {
            request,
            stored,
            may_stay,
        };
        match self {
            Self::Helm(chart) => job.chart(chart),
            Self::Kustomize(built) => job.kustomization(built),
        }
    }
}

struct Job<'a> {
    request: &'a Request<'a>,
    stored: Stored<'a>,
    /// Whether the earlier file stays if its objects are right.
    may_stay: bool,
}

impl Job<'_> {
    fn kustomization(&self, built: &[Document]) -> Result<Rendered, RenderError> {
        let mut outcome = Outcome::default();
        for document in built {
            match SkippedHook::of(document.value(), 0) {
                Some(hook) => outcome
                    .notes
                    .push(format!("{} is left out: {hook}", hook.id)),
                None => outcome.documents.push(document.clone()),
            }
        }
        let published = &self.stored.published;
        outcome.documents = completed(outcome.documents, self.request.namespace, published)?;
        // It generates nothing, so the earlier values are needed only to see whether they have changed.
        match self.stored.open() {
            _ if !self.may_stay => {}
            Ok((earlier, _)) if are_same(&outcome.documents, &earlier) => {
                return Ok(self.unchanged());
            }
            Err(RenderError::Locked(..)) if outcome.matches_what_is_readable(published) => {
                let mut rendered = self.unchanged();
                rendered.notes.push(format!(
                    "the values of its Secrets are not compared, since {} cannot be decrypted; if they have changed, delete it and render",
                    self.stored.file
                ));
                return Ok(rendered);
            }
            Ok(_) | Err(_) => {}
        }
        self.written(HEADER, outcome)
    }

    fn chart(&self, chart: &Chart) -> Result<Rendered, RenderError> {
        let request = self.request;
        let target = Target::new(chart, request.name, request.namespace, request.kinds)?;
        let inputs = chart
            .digest()
            .map(|it| json!([it, target.release, target.version.to_string()]));
        let kinds = Vec::from_iter(
            target
                .kinds
                .iter()
                .map(|it| [it.api_version(), it.kind.clone()]),
        );
        let source_hash = |text: &str| {
            let Some(inputs) = &inputs else {
                return String::new();
            };
            let own = sha256_hex(format!("{inputs}{}", text.trim()).as_bytes());
            let others = sha256_hex(json!(kinds).to_string().as_bytes());
            format!("{}{}", &own[..OF_THE_CHART], &others[OF_THE_CHART..])
        };
        let unchanged = Rendered {
            source_hash: source_hash(self.stored.text),
            ..self.unchanged()
        };
        let (hash, declared) = (&unchanged.source_hash, request.source_hash);
        let is_same_chart = self.may_stay
            && hash
                .get(..OF_THE_CHART)
                .is_some_and(|it| declared.starts_with(it));
        let now = (!request.is_check).then(Timestamp::now);
        if is_same_chart && hash == declared && now.is_none_or(|now| !self.has_due(now)) {
            return Ok(unchanged);
        }

        let previous = |documents| Previous {
            documents,
            revision: file::revision(self.stored.text),
            is_replaced: request.replaces,
            now,
        };
        let (earlier, confidential) = match self.stored.open() {
            Err(error @ RenderError::Locked(..)) if is_same_chart && hash != declared => {
                // Only the kinds beside it have changed, and what they do to it can be read.
                let mut readable = self.stored.published.clone();
                readable.retain(|it| !it.id().is_secret());
                let previous = Previous {
                    revision: file::revision(self.stored.text).saturating_sub(1),
                    is_replaced: false,
                    documents: &readable,
                    now: None,
                };
                return match previous
                    .next(target)?
                    .1
                    .matches_what_is_readable(&self.stored.published)
                {
                    true => Ok(unchanged),
                    false => Err(error),
                };
            }
            opened => opened?,
        };
        let (revision, mut outcome) = previous(&earlier).next(target)?;
        if self.may_stay && are_same(&outcome.documents, &earlier) {
            return Ok(unchanged);
        }
        let exposed = set_in_secret(&chart.recipe.set, &outcome.documents);
        if let Some((key, secret)) = exposed.filter(|_| !request.storage.secrets.plain_secrets) {
            return Err(RenderError::Refused(format!(
                "the value of --set {key} lands in {secret}, and would stand in the channel in plain text; give it with -f, in a file that `sops` has encrypted if it is secret"
            )));
        }
        outcome.confidential.extend(&confidential);
        outcome.confidential.extend(&chart.values()?.confidential);
        let rendered = self.written(&file::header(revision), outcome)?;
        Ok(Rendered {
            source_hash: source_hash(&rendered.text),
            ..rendered
        })
    }

    /// With no key, that cannot be told of a certificate in a Secret.
    fn has_due(&self, now: Timestamp) -> bool {
        let (documents, _) = self.stored.open().unwrap_or_default();
        let mut certificates = documents.iter().flat_map(|it| certificates_in(it.value()));
        certificates.any(|it| it.is_due(now))
    }

    fn written(&self, header: &str, mut outcome: Outcome) -> Result<Rendered, RenderError> {
        let storage = &self.request.storage;
        let plain = header.to_owned() + &file::body(&outcome.documents);
        let text = header.to_owned() + &storage.body(&outcome.documents, &outcome.confidential)?;
        if let Some(secrets) = self.stored.exposed().filter(|_| text != plain) {
            outcome.notes.push(format!(
                "the values of {secrets} are now encrypted, but they have been in {} in plain text, and are the same",
                self.stored.file
            ));
        }
        Ok(Rendered {
            text,
            source_hash: String::new(),
            plain: Some(plain),
            notes: outcome.notes,
        })
    }

    fn unchanged(&self) -> Rendered {
        let exposed = self
            .stored
            .exposed()
            .filter(|_| !self.request.storage.secrets.plain_secrets);
        let note = |secrets| {
            format!(
                "{} has {secrets} in plain text; `channels render channel` encrypts it with --encrypt-to or a .sops.yaml, and accepts it with --plain-secrets",
                self.stored.file
            )
        };
        Rendered {
            text: self.stored.text.to_owned(),
            source_hash: String::new(),
            plain: None,
            notes: Vec::from_iter(exposed.map(note)),
        }
    }
}
