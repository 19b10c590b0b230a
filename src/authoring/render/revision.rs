//! What a chart gives next, after the addon's previous render.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::chart::Install;
use super::document::{Document, are_same};
use super::generated::Triggers;
use super::outcome::Outcome;
use super::target::{Target, defined_in, has_kind, unserved_kinds};
use super::tools::RenderError;
use super::variants;
use crate::k8s::built_in;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::prune::is_system_namespace;

/// The addon's previous render. It has no documents if there is none.
pub struct Previous<'a> {
    pub documents: &'a [Document],
    pub revision: u64,
    /// Whether the result takes its place, and does not follow it.
    pub is_replaced: bool,
    /// With it, certificates that are about to expire are renewed.
    pub now: Option<Timestamp>,
}

/// Adds the Namespace. An object that has not changed keeps its text, whichever tool printed it.
pub fn completed(
    mut documents: Vec<Document>,
    namespace: &str,
    earlier: &[Document],
) -> Result<Vec<Document>, RenderError> {
    if documents.is_empty() {
        return Err(RenderError::Refused("the render has no objects".to_owned()));
    }
    let id = ObjectId::of_namespace(namespace);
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

impl Previous<'_> {
    /// The render and its revision, which is the same if nothing has changed.
    pub fn next(&self, mut target: Target) -> Result<(u64, Outcome), RenderError> {
        let mut assumed = BTreeSet::new();
        loop {
            let error = match self.render(target.clone()) {
                Ok((revision, mut outcome)) => {
                    let own = defined_in(&outcome.documents);
                    let note = |it: &ApiResource| {
                        let (api, kind) = (it.api_version(), &it.kind);
                        format!(
                            "no addon of the channel defines {api} {kind}, which the chart uses; the cluster has to serve it"
                        )
                    };
                    let foreign = assumed.iter().filter(|it| !has_kind(&own, it));
                    outcome.notes.extend(foreign.map(note));
                    return Ok((revision, outcome));
                }
                Err(error) => error,
            };
            let mut unserved = unserved_kinds(&error);
            if let Some(it) = unserved.iter().find(|it| built_in::has_group(&it.group)) {
                let (api, kind, version) = (it.api_version(), &it.kind, target.version);
                return Err(RenderError::Refused(format!(
                    "the chart has a {kind} of {api}, which Kubernetes {version} does not serve; change the chart's values or --kube-version, or if your cluster does serve it, give --api-versions {api}/{kind}"
                )));
            }
            // The addon cannot be applied to a cluster without them, so they are taken to be there.
            unserved.retain(|it| target.kinds.insert(it.clone()));
            if unserved.is_empty() {
                return Err(error);
            }
            assumed.extend(unserved);
        }
    }

    fn render(&self, mut target: Target) -> Result<(u64, Outcome), RenderError> {
        let namespace = target.release.namespace.clone();
        let install = Install::render(&mut target)?;
        let before = variants::unmerged(self.documents);
        let render = |revision, triggers| {
            let mut outcome = install.with_upgrade(&before, revision, triggers, self.now)?;
            outcome.documents = completed(outcome.documents, &namespace, self.documents)?;
            Ok::<_, RenderError>((revision, outcome))
        };
        if self.documents.is_empty() {
            return render(1, Triggers::Renewed);
        } else if self.is_replaced {
            let again = render(self.revision, Triggers::Kept)?;
            if are_same(&again.1.documents, self.documents) {
                return Ok(again);
            }
        }
        render(self.revision.saturating_add(1), Triggers::Renewed)
    }
}
