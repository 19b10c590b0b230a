//! Asks the API server for its version and its kinds.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::Cluster;
use super::lists::Query;
use super::request::{JSON, Request};
use crate::health::Condition;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::{ApiResource, Discovery, group_version_path};
use crate::k8s::metadata::or_default;
use crate::k8s::object::ObjectId;

/// Servers before 1.26 answer with the plain list of groups.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// A reply of any other kind must not pass for an empty list.
#[derive(Deserialize)]
enum RootKind {
    #[serde(rename = "APIGroupDiscoveryList")]
    Aggregated,
    #[serde(rename = "APIVersions", alias = "APIGroupList")]
    Plain,
}

/// `/api` or `/apis`, in either form.
#[derive(Deserialize)]
struct Root {
    #[serde(rename = "kind")]
    _kind: RootKind,
    #[serde(default, deserialize_with = "or_default")]
    items: Vec<Group>,
    #[serde(default, deserialize_with = "or_default")]
    groups: Vec<Group>,
    #[serde(default, deserialize_with = "or_default")]
    versions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: crate::k8s::metadata::Metadata,
    name: String,
    #[serde(deserialize_with = "or_default")]
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersion {
    version: String,
    freshness: String,
    #[serde(deserialize_with = "or_default")]
    resources: Vec<Served>,
}

/// The aggregated form's fields, then the plain one's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    name: String,
    kind: String,
    namespaced: bool,
    #[serde(deserialize_with = "or_default")]
    verbs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl GroupVersion {
    fn add_to(self, discovery: &mut Discovery, group: &str, version: &str) {
        if self.freshness == "Stale" {
            return discovery.add_unavailable(group);
        }
        for served in self
            .resources
            .into_iter()
            .filter(|served| !served.name.contains('/'))
        {
            let resource = ApiResource {
                group: group.to_owned(),
                version: version.to_owned(),
                kind: served
                    .response_kind
                    .map_or(served.kind, |response| response.kind),
                plural: served.resource + &served.name,
                namespaced: served.namespaced || served.scope == "Namespaced",
            };
            discovery.add(resource, &served.verbs);
        }
    }
}

impl Cluster {
    pub async fn version(&self) -> Result<semver::Version, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Info {
            git_version: String,
        }
        let info: Info = self
            .call(&Request::get("/version".to_owned(), JSON))
            .await?;
        crate::addon::range::server_version(&info.git_version)
            .map_err(|error| ApiError::Unanswered(error.to_string()))
    }

    /// A group that is down is marked as such, and neither fails nor slows the others.
    pub async fn discovery(&self) -> Result<Discovery, ApiError> {
        let root = async |path: &str| {
            self.call::<Root>(&Request::get(path.to_owned(), AGGREGATED))
                .await
        };
        let (core, named) = futures::try_join!(root("/api"), root("/apis"))?;
        let mut discovery = Discovery::default();
        for group in core.items.into_iter().chain(named.items) {
            for served in group.versions {
                let version = served.version.clone();
                served.add_to(&mut discovery, &group.metadata.name, &version);
            }
        }
        let plain = named.groups.iter().flat_map(|group| {
            group
                .versions
                .iter()
                .map(|served| (group.name.as_str(), served.version.as_str()))
        });
        let plain = core
            .versions
            .iter()
            .map(|version| ("", version.as_str()))
            .chain(plain);
        for (group, version, served) in self
            .each(plain, async |(group, version)| {
                (group, version, self.group_version(group, version).await)
            })
            .await
        {
            match served {
                Ok(served) => served.add_to(&mut discovery, group, version),
                Err(_) => discovery.add_unavailable(group),
            }
        }
        Ok(discovery)
    }

    /// The discovery for a decision to delete. Discovery lags behind the CRDs, above all on a server
    /// that has just started, so their kinds are added where it lacks them.
    pub async fn full_discovery(&self) -> Result<Discovery, ApiError> {
        let mut discovery = self.discovery().await?;
        let listed = discovery.stored_kinds().unwrap_or_default();
        let listed: HashSet<ObjectId> = listed.into_iter().map(ApiResource::crd_id).collect();
        let (crds, mut unlisted) = (ApiResource::crds(), Vec::new());
        self.list_metadata(&Query::new(&crds, ""), |crd| {
            unlisted.extend(Some(crds.id("", &crd.name)).filter(|id| !listed.contains(id)))
        })
        .await?;
        // One that was never Established, as when its names clash, holds nothing.
        let is_established =
            |crd: &Value| Condition::find(crd, "Established").is_some_and(|found| found.is_true());
        for id in unlisted {
            let crd = self.get(&crds, &id).await?.filter(is_established);
            for resource in crd.iter().flat_map(ApiResource::defined_by) {
                discovery.add(resource, &["list".to_owned(), "delete".to_owned()]);
            }
        }
        Ok(discovery)
    }

    async fn group_version(&self, group: &str, version: &str) -> Result<GroupVersion, ApiError> {
        self.call(&Request::get(group_version_path(group, version), JSON))
            .await
    }

    /// Whether discovery has a kind by now, as it does once its CRD is Established. This reply is a
    /// thousandth the size of the CRD.
    pub async fn lists(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        match self.group_version(&resource.group, &resource.version).await {
            Ok(served) => Ok(served
                .resources
                .iter()
                .any(|served| served.name == resource.plural)),
            Err(error) if error.rejection() == Rejection::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }
}
