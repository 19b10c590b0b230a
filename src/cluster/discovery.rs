//! Asks the API server for its version and its kinds.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroupList, APIResource, APIResourceList, APIVersions,
};
use kube::core::TypeMeta;
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};
use serde_json::Value;

use super::Cluster;
use super::lists::Query;
use super::request::{JSON, Request, decode};
use crate::health::Condition;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::{ApiResource, Discovery, group_version_path};
use crate::k8s::object::ObjectId;
use crate::k8s::openapi::OpenApi;

/// What `/api` or `/apis` answers.
enum Root {
    Aggregated(APIGroupDiscoveryList),
    /// Before Kubernetes 1.26, only the groups and their versions.
    Plain(Vec<(String, String)>),
}

impl Root {
    fn decode(reply: &[u8]) -> Result<Self, ApiError> {
        let kind = decode::<TypeMeta>(reply).map(|meta| meta.kind);
        Ok(match kind.as_deref() {
            Ok("APIGroupDiscoveryList") => Self::Aggregated(decode(reply)?),
            Ok("APIGroupList") => {
                let groups = decode::<APIGroupList>(reply)?.groups.into_iter();
                let versions = groups.flat_map(|group| {
                    group
                        .versions
                        .into_iter()
                        .map(move |served| (group.name.clone(), served.version))
                });
                Self::Plain(versions.collect())
            }
            // `/api` states no `apiVersion`. A reply that is no list at all must not pass for an empty one.
            _ => match decode::<APIVersions>(reply)?.versions {
                versions if versions.is_empty() => {
                    return Err(ApiError::Unanswered(
                        "the API server's reply lists no API".to_owned(),
                    ));
                }
                versions => Self::Plain(
                    versions
                        .into_iter()
                        .map(|version| (String::new(), version))
                        .collect(),
                ),
            },
        })
    }
}

fn add_aggregated(discovery: &mut Discovery, list: APIGroupDiscoveryList) {
    for group in list.items {
        let name = group
            .metadata
            .and_then(|metadata| metadata.name)
            .unwrap_or_default();
        for version in group.versions {
            if version.freshness.as_deref() == Some("Stale") {
                discovery.add_unavailable(&name);
                continue;
            }
            for served in version.resources {
                let resource = ApiResource {
                    group: name.clone(),
                    version: version.version.clone().unwrap_or_default(),
                    kind: served
                        .response_kind
                        .and_then(|response| response.kind)
                        .unwrap_or_default(),
                    plural: served.resource.unwrap_or_default(),
                    namespaced: served.scope.as_deref() == Some("Namespaced"),
                };
                discovery.add(resource, &served.verbs);
            }
        }
    }
}

impl Cluster {
    pub async fn version(&self) -> Result<semver::Version, ApiError> {
        let info: k8s_openapi::apimachinery::pkg::version::Info =
            self.call(&Request::get("/version", JSON)?).await?;
        crate::addon::range::server_version(&info.git_version)
            .map_err(|error| ApiError::Unanswered(error.to_string()))
    }

    pub async fn open_api(&self, resource: &ApiResource) -> Result<OpenApi, ApiError> {
        let path = group_version_path(&resource.group, &resource.version);
        let request = Request::get(&format!("/openapi/v3{path}"), JSON)?;
        self.call_once(&request.with_large_reply()).await
    }

    /// A group that is down is marked as such, and neither fails nor slows the others.
    pub async fn discovery(&self) -> Result<Discovery, ApiError> {
        let root = async |path: &str| {
            let request = Request::get(path, ACCEPT_AGGREGATED_DISCOVERY_V2)?;
            self.call_with(&request, |reply| Root::decode(&reply)).await
        };
        let mut discovery = Discovery::default();
        let mut plain = Vec::new();
        for root in <[Root; 2]>::from(futures::try_join!(root("/api"), root("/apis"))?) {
            match root {
                Root::Aggregated(list) => add_aggregated(&mut discovery, list),
                Root::Plain(versions) => plain.extend(versions),
            }
        }
        let lists = self
            .each(&plain, async |(group, version)| {
                self.group_version(group, version).await
            })
            .await;
        for ((group, version), list) in plain.iter().zip(lists) {
            let Ok(list) = list else {
                discovery.add_unavailable(group);
                continue;
            };
            for served in list
                .resources
                .into_iter()
                .filter(|served| !served.name.contains('/'))
            {
                let resource = ApiResource {
                    group: group.clone(),
                    version: version.clone(),
                    kind: served.kind,
                    plural: served.name,
                    namespaced: served.namespaced,
                };
                discovery.add(resource, &served.verbs);
            }
        }
        Ok(discovery)
    }

    /// Discovery for a decision to delete. It lags behind the CRDs, above all on a server
    /// that has just started, so their kinds are added where it lacks them.
    pub async fn full_discovery(&self) -> Result<Discovery, ApiError> {
        let mut discovery = self.discovery().await?;
        let listed = discovery.available_kinds();
        let listed: HashSet<ObjectId> = listed.into_iter().map(ApiResource::crd_id).collect();
        let crds = ApiResource::crds();
        let mut unlisted = Vec::new();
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

    async fn group_version(&self, group: &str, version: &str) -> Result<APIResourceList, ApiError> {
        self.call(&Request::get(&group_version_path(group, version), JSON)?)
            .await
    }

    /// What discovery says of a kind, which it lists once its CRD is Established. This reply is a
    /// thousandth the size of the CRD.
    pub async fn listing(&self, resource: &ApiResource) -> Result<Option<APIResource>, ApiError> {
        match self.group_version(&resource.group, &resource.version).await {
            Ok(served) => Ok(served
                .resources
                .into_iter()
                .find(|served| served.name == resource.plural)),
            Err(error) if error.rejection() == Rejection::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
