//! Which kinds the API server serves, and at which paths.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::k8s::object::{ObjectId, items_at, text_at};

/// One kind at one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ApiResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Text as one segment of a path, whatever it holds. A manifest's CRD gives a group, a version and
/// a plural, none of which `kube` escapes.
fn escaped(text: &str) -> String {
    match text {
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, ESCAPED).to_string(),
    }
}

pub fn group_version_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", escaped(version)),
        _ => format!("/apis/{}/{}", escaped(group), escaped(version)),
    }
}

impl ApiResource {
    /// A kind that every server has at `v1`.
    fn built_in(group: &str, kind: &str, namespaced: bool) -> Self {
        Self {
            group: group.to_owned(),
            version: "v1".to_owned(),
            kind: kind.to_owned(),
            plural: format!("{}s", kind.to_lowercase()),
            namespaced,
        }
    }

    /// A kind of the core group whose plural is regular.
    pub fn core(kind: &str) -> Self {
        Self::built_in("", kind, !matches!(kind, "Namespace" | "Node"))
    }

    pub fn crds() -> Self {
        Self::built_in("apiextensions.k8s.io", "CustomResourceDefinition", false)
    }

    pub fn leases() -> Self {
        Self::built_in("coordination.k8s.io", "Lease", true)
    }

    /// The versions that a CRD serves.
    pub fn defined_by(crd: &Value) -> Vec<Self> {
        (items_at(crd, "/spec/versions").iter())
            .filter(|version| version["served"] == true)
            .map(|version| Self {
                group: text_at(crd, "/spec/group").to_owned(),
                version: text_at(version, "/name").to_owned(),
                kind: text_at(crd, "/spec/names/kind").to_owned(),
                plural: text_at(crd, "/spec/names/plural").to_owned(),
                namespaced: text_at(crd, "/spec/scope") == "Namespaced",
            })
            .collect()
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
            .trim_start_matches('/')
            .to_owned()
    }

    /// The CRD that defines this kind, if one does.
    pub fn crd_id(&self) -> ObjectId {
        Self::crds().id("", &format!("{}.{}", self.plural, self.group))
    }

    pub fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(&self.group, &self.kind, namespace, name)
    }

    /// The collection in `namespace`, or in all of them if that is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let root = group_version_path(&self.group, &self.version);
        if self.namespaced && !namespace.is_empty() {
            format!(
                "{root}/namespaces/{}/{}",
                escaped(namespace),
                escaped(&self.plural)
            )
        } else {
            format!("{root}/{}", escaped(&self.plural))
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// By group, then kind; the preferred version first.
    served: BTreeMap<String, BTreeMap<String, Vec<ApiResource>>>,
    /// Kinds that can be listed and deleted, which is what it takes to be stored.
    stored: BTreeSet<(String, String)>,
    /// Groups whose discovery failed: a kind that is not listed may still be theirs.
    unavailable: BTreeSet<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the API server cannot say what the group {0} serves; its APIService may be down")]
pub struct GroupUnavailable(pub String);

impl Discovery {
    pub fn add(&mut self, resource: ApiResource, verbs: &[String]) {
        if ["list", "delete"]
            .iter()
            .all(|needed| verbs.iter().any(|verb| verb == needed))
        {
            self.stored
                .insert((resource.group.clone(), resource.kind.clone()));
        }
        let kinds = self.served.entry(resource.group.clone()).or_default();
        kinds
            .entry(resource.kind.clone())
            .or_default()
            .push(resource);
    }

    /// Whether discovery has yet to be read.
    pub fn is_empty(&self) -> bool {
        self.served.is_empty()
    }

    pub fn kinds_in(&self, group: &str) -> impl Iterator<Item = &str> {
        let kinds = self.served.get(group).into_iter().flat_map(BTreeMap::keys);
        kinds.map(String::as_str)
    }

    pub fn add_unavailable(&mut self, group: &str) {
        self.unavailable.insert(group.to_owned());
    }

    /// The kind at `version` if that is served, else at the preferred one; `None` if at none.
    pub fn find(
        &self,
        group: &str,
        kind: &str,
        version: &str,
    ) -> Result<Option<&ApiResource>, GroupUnavailable> {
        let versions = self.served.get(group).and_then(|kinds| kinds.get(kind));
        match versions {
            Some(versions) => Ok(versions
                .iter()
                .find(|served| served.version == version)
                .or(versions.first())),
            None if self.unavailable.contains(group) => Err(GroupUnavailable(group.to_owned())),
            None => Ok(None),
        }
    }

    /// Every kind that is stored. Metrics are computed and never stored, so
    /// their being down hides nothing.
    pub fn stored_kinds(&self) -> Result<Vec<&ApiResource>, GroupUnavailable> {
        if let Some(group) = self
            .unavailable
            .iter()
            .find(|group| !group.ends_with("metrics.k8s.io"))
        {
            return Err(GroupUnavailable(group.clone()));
        }
        Ok(self.available_kinds())
    }

    /// The same, less the groups that are down.
    pub fn available_kinds(&self) -> Vec<&ApiResource> {
        let preferred =
            |(group, kind): &(String, String)| self.find(group, kind, "").ok().flatten();
        self.stored.iter().filter_map(preferred).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let maps = ApiResource::core("ConfigMap");
        for (name, segment) in [
            ("system:a", "system%3Aa"),
            ("../b?c#d", "..%2Fb%3Fc%23d"),
            ("..", "%2E%2E"),
        ] {
            assert_eq!(
                maps.collection_path(name),
                format!("/api/v1/namespaces/{segment}/configmaps")
            );
        }
    }

    #[test]
    fn a_failed_group_is_not_an_empty_one() {
        let mut discovery = Discovery::default();
        discovery.add_unavailable("down.example");
        assert!(discovery.find("down.example", "Widget", "v1").is_err());
        assert!(matches!(
            discovery.find("gone.example", "Widget", "v1"),
            Ok(None)
        ));
        assert!(discovery.stored_kinds().is_err());
    }
}
