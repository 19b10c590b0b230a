//! From a recipe and the addon's previous render to the text of its manifest.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;

use super::chart::{Install, Outcome};
use super::document::{Document, documents};
use super::file::{self, HEADER};
use super::generated::Triggers;
use super::helm::Chart;
use super::target::{Target, defined_in, named_api, unserved_kinds};
use super::tools::{self, RenderError};
use super::variants;
use crate::addon::helm::Release;
use crate::addon::manifest::SkippedHook;
use crate::addon::range::loose_version;
use crate::addon::recipe::Recipe;
use crate::k8s::built_in;
use crate::k8s::certificates::certificates_in;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::{ObjectId, sorted_json};
use crate::k8s::text::sha256_hex;
use crate::plan::prune::is_system_namespace;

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
    /// With it, certificates that are about to expire are renewed.
    pub now: Option<Timestamp>,
}

pub struct Rendered {
    pub text: String,
    /// A digest of all that the text is made from, if that can be known.
    inputs: Option<String>,
    /// What the user should know. It names objects and keys, and never a value.
    pub notes: Vec<String>,
}

impl Rendered {
    /// While this stays the same, nothing is rendered. So a check depends on neither the clock nor
    /// the version of Helm.
    pub fn source_hash(&self) -> String {
        let hash = |inputs| sha256_hex(format!("{inputs}{}", self.text.trim()).as_bytes());
        self.inputs.as_ref().map(hash).unwrap_or_default()
    }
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

    pub fn render(&self, request: &Request) -> Result<Rendered, RenderError> {
        let earlier = documents(request.earlier.as_bytes()).map_err(|problem| {
            RenderError::Refused(format!(
                "{}; its generated values cannot be kept. Restore the file, or delete it to generate them anew",
                problem.located(request.earlier_file)
            ))
        })?;
        let built = match self {
            Self::Helm(chart) => return request.chart(chart, &earlier),
            Self::Kustomize(built) => built.clone(),
        };
        let (mut documents, mut notes) = (Vec::new(), Vec::new());
        for document in built {
            match SkippedHook::of(document.value(), 0) {
                Some(hook) => notes.push(format!("{} is left out: {hook}", hook.id)),
                None => documents.push(document),
            }
        }
        let documents = request.completed(documents, &earlier)?;
        Ok(match request.changes_nothing(&documents, &earlier) {
            true => request.unchanged(None),
            false => Rendered {
                text: HEADER.to_owned() + &file::body(&documents),
                inputs: None,
                notes,
            },
        })
    }
}

impl Request<'_> {
    fn chart(&self, chart: &Chart, earlier: &[Document]) -> Result<Rendered, RenderError> {
        let recipe = &chart.recipe;
        let version = loose_version(&recipe.kube_version).ok_or_else(|| {
            let typed = &recipe.kube_version;
            RenderError::Refused(format!(
                "`kubeVersion` is {typed:?}; give one such as 1.34.0"
            ))
        })?;
        let named = recipe.api_versions.iter().map(|it| named_api(it));
        let mut kinds = named
            .collect::<Result<BTreeSet<_>, _>>()
            .map_err(RenderError::Refused)?;
        kinds.retain(|it| !has(self.kinds, it));
        kinds.extend(self.kinds.iter().cloned());
        let name = Some(recipe.release.as_str()).filter(|it| !it.is_empty());
        let release = Release {
            namespace: self.namespace.to_owned(),
            name: name.unwrap_or(self.name).to_owned(),
        };
        let names = Vec::from_iter(kinds.iter().map(|it| [it.api_version(), it.kind.clone()]));
        let inputs = chart
            .digest()
            .map(|it| json!([it, release, version.to_string(), names]).to_string());
        let unchanged = self.unchanged(inputs.clone());
        let is_pinned = inputs.is_some() && unchanged.source_hash() == self.source_hash;
        if self.replaces && is_pinned && !self.has_due(earlier) {
            return Ok(unchanged);
        }

        let mut assumed = Vec::new();
        loop {
            let mut target = Target {
                chart,
                release: release.clone(),
                version: version.clone(),
                kinds: kinds.clone(),
            };
            let error = match self.next_revision(&mut target, earlier) {
                Ok(None) => return Ok(unchanged),
                Ok(Some((revision, mut outcome))) => {
                    let own = defined_in(&outcome.documents);
                    assumed.retain(|it| !has(&own, it));
                    outcome.notes.extend(assumed.iter().map(|it| {
                        format!(
                            "no addon of the channel defines {} {}, which the chart uses; the cluster has to serve it",
                            it.api_version(), it.kind
                        )
                    }));
                    let body = file::body(&outcome.documents);
                    return Ok(Rendered {
                        text: file::with_revision(&body, revision),
                        inputs,
                        notes: outcome.notes,
                    });
                }
                Err(error) => error,
            };
            let mut unserved = unserved_kinds(&error);
            if let Some(it) = unserved.iter().find(|it| built_in::has_group(&it.group)) {
                let (api, kind) = (it.api_version(), &it.kind);
                return Err(RenderError::Refused(format!(
                    "the chart has a {kind} of {api}, which Kubernetes {version} does not serve; change the chart's values or --kube-version, or if your cluster does serve it, give --api-versions {api}/{kind}"
                )));
            }
            // The addon cannot be applied to a cluster without them, so they are taken to be there.
            unserved.retain(|it| kinds.insert(it.clone()));
            if unserved.is_empty() {
                return Err(error);
            }
            assumed.append(&mut unserved);
        }
    }

    /// `None` if the earlier file is what the chart gives.
    fn next_revision(
        &self,
        target: &mut Target,
        earlier: &[Document],
    ) -> Result<Option<(u64, Outcome)>, RenderError> {
        let (install, before) = (Install::render(target)?, variants::unmerged(earlier));
        let render = |revision, triggers| {
            let mut outcome = install.with_upgrade(&before, revision, triggers, self.now)?;
            outcome.documents = self.completed(outcome.documents, earlier)?;
            Ok::<_, RenderError>(outcome)
        };
        let revision = match earlier.is_empty() {
            true => 0,
            false => file::revision(self.earlier),
        };
        if self.replaces
            && !earlier.is_empty()
            && self.changes_nothing(&render(revision, Triggers::Kept)?.documents, earlier)
        {
            return Ok(None);
        }
        let next = revision.saturating_add(1);
        Ok(Some((next, render(next, Triggers::Renewed)?)))
    }

    fn has_due(&self, documents: &[Document]) -> bool {
        let mut certificates = documents.iter().flat_map(|it| certificates_in(it.value()));
        self.now
            .is_some_and(|now| certificates.any(|it| it.is_due(now)))
    }

    /// Adds the Namespace. An object that has not changed keeps its text, whichever tool printed it.
    fn completed(
        &self,
        mut documents: Vec<Document>,
        earlier: &[Document],
    ) -> Result<Vec<Document>, RenderError> {
        if documents.is_empty() {
            return Err(RenderError::Refused("the render has no objects".to_owned()));
        }
        let id = ObjectId::of_namespace(self.namespace);
        if !is_system_namespace(&id) && documents.iter().all(|it| it.id() != id) {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": id.name}});
            documents.insert(0, Document::new(namespace));
        }
        for document in &mut documents {
            let is_same =
                |it: &&Document| it.source == document.source && it.value() == document.value();
            if let Some(old) = earlier.iter().find(is_same) {
                *document = old.clone();
            }
        }
        Ok(documents)
    }

    fn changes_nothing(&self, documents: &[Document], earlier: &[Document]) -> bool {
        let objects = |documents: &[Document]| {
            BTreeSet::from_iter(documents.iter().map(|it| sorted_json(it.value())))
        };
        self.replaces && objects(documents) == objects(earlier)
    }

    fn unchanged(&self, inputs: Option<String>) -> Rendered {
        Rendered {
            inputs,
            text: self.earlier.to_owned(),
            notes: Vec::new(),
        }
    }
}

/// Whether the kind is among them at that version, whatever its plural.
fn has(kinds: &BTreeSet<ApiResource>, kind: &ApiResource) -> bool {
    let mut kinds = kinds.iter();
    kinds.any(|it| it.kind == kind.kind && it.api_version() == kind.api_version())
}
