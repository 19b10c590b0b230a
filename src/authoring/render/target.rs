//! The cluster that a chart is rendered for.

use std::collections::BTreeSet;

use semver::Version;
use serde_json::{Value, json};

use super::document::Document;
use super::helm::{Chart, Operation, Output};
use super::stand_in::Contents;
use super::tools::RenderError;
use crate::addon::helm::Release;
use crate::addon::hooks::ON_SUCCESS;
use crate::addon::manifest::normalise_secret;
use crate::addon::range::loose_version;
use crate::k8s::built_in::{self, resource_for};
use crate::k8s::discovery::ApiResource;
use crate::k8s::names::{is_dns_label, is_dns_subdomain, is_kind};
use crate::k8s::object::{ObjectId, split_api_version};

#[derive(Clone)]
pub struct Target<'a> {
    pub chart: &'a Chart,
    pub release: Release,
    pub version: Version,
    /// Those that are not built in.
    pub kinds: BTreeSet<ApiResource>,
}

/// The kind that `GROUP/VERSION/KIND` names. A group's version is served only if it has a kind, so
/// `GROUP/VERSION` gets one that no chart asks for.
pub fn named_api(text: &str) -> Result<ApiResource, String> {
    let named = text.rsplit_once('/');
    let named = named.filter(|(_, last)| last.starts_with(char::is_uppercase));
    let (api_version, kind) = named.unwrap_or((text, "Unnamed"));
    let (group, version) = split_api_version(api_version);
    let is_version = is_dns_label(version) && version.starts_with('v');
    match is_kind(kind) && is_version && (group.is_empty() || is_dns_subdomain(group)) {
        true => Ok(resource_for(api_version, kind)),
        false => Err(format!(
            "{text:?} names no API; give GROUP/VERSION or GROUP/VERSION/KIND, as in monitoring.coreos.com/v1/ServiceMonitor"
        )),
    }
}

pub fn defined_in<'a>(documents: impl IntoIterator<Item = &'a Document>) -> BTreeSet<ApiResource> {
    let crds = documents.into_iter().filter(|it| it.id().is_crd());
    crds.flat_map(|it| ApiResource::defined_by(it.value()))
        .collect()
}

/// The kinds that Helm's error says the cluster does not serve.
pub fn unserved_kinds(error: &RenderError) -> Vec<ApiResource> {
    let said = error.to_string().replace("\\\"", "\"");
    let named = |rest: &str| {
        let (kind, rest) = rest.split_once("\" in version \"")?;
        named_api(&format!("{}/{kind}", rest.split_once('"')?.0)).ok()
    };
    let mentions = said.split("no matches for kind \"").skip(1);
    mentions.filter_map(named).collect()
}

/// Whether the kind is among them at that version, whatever its plural.
pub fn has_kind(kinds: &BTreeSet<ApiResource>, kind: &ApiResource) -> bool {
    let mut kinds = kinds.iter();
    kinds.any(|it| it.kind == kind.kind && it.api_version() == kind.api_version())
}

impl<'a> Target<'a> {
    /// `defined` is what the channel's other addons bring.
    pub fn new(
        chart: &'a Chart,
        addon: &str,
        namespace: &str,
        defined: &BTreeSet<ApiResource>,
    ) -> Result<Self, RenderError> {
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
        kinds.retain(|it| !has_kind(defined, it));
        kinds.extend(defined.iter().cloned());
        let name = Some(recipe.release.as_str()).filter(|it| !it.is_empty());
        let release = Release {
            namespace: namespace.to_owned(),
            name: name.unwrap_or(addon).to_owned(),
        };
        Ok(Self {
            chart,
            release,
            version,
            kinds,
        })
    }

    /// `existing` is what the addon has in the cluster by then.
    pub fn render(
        &self,
        operation: Operation,
        existing: &[Document],
    ) -> Result<Output, RenderError> {
        let mut kinds = built_in::served_by(self.version.minor);
        // A CRD knows its plural and scope, which for a named kind are guesses.
        for kind in defined_in(existing).iter().chain(&self.kinds) {
            let is_same = |it: &ApiResource| {
                (&it.group, &it.version, &it.kind) == (&kind.group, &kind.version, &kind.kind)
            };
            if !kinds.iter().any(is_same) {
                kinds.push(kind.clone());
            }
        }
        let stays = |it: &&Document| {
            !it.annotation("helm.sh/hook-delete-policy")
                .contains(ON_SUCCESS)
        };
        let mut ids = BTreeSet::new();
        let objects = existing.iter().filter(stays);
        let objects = objects.filter_map(|it| self.as_stored(it, &kinds));
        let contents = Contents {
            version: self.version.clone(),
            objects: objects.filter(|it| ids.insert(ObjectId::of(it))).collect(),
            kinds,
            release: None,
        };
        self.chart.render(&self.release, operation, contents)
    }

    /// As a server would return it once Helm had made it. Helm refuses one that is not marked so.
    fn as_stored(&self, document: &Document, kinds: &[ApiResource]) -> Option<Value> {
        let (id, Release { name, namespace }) = (document.id(), &self.release);
        let kind = kinds
            .iter()
            .find(|it| id.group_kind() == (&it.group, &it.kind))?;
        let mut object = document.value().clone();
        let mut stored = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
        }});
        if !kind.namespaced || id.namespace.is_empty() {
            stored["metadata"]["namespace"] = json!(kind.namespaced.then_some(namespace));
        }
        json_patch::merge(&mut object, &stored);
        let mut folded = object.clone();
        match id.is_secret() && normalise_secret(&mut folded, |_| 0).is_ok() {
            true => Some(folded),
            false => Some(object),
        }
    }
}
