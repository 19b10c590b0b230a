//! Reads of many objects, a page at a time and in as few requests as will do.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kube::core::ListMeta;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Cluster;
use super::request::{JSON, METADATA_LIST, Request};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::{Metadata, Observed, PartialObjectMetadata, or_default};
use crate::k8s::object::ObjectId;
use crate::plan::live::{Lookup, Lookups};

const PAGE: u32 = 500;
/// A kind spread over more namespaces than this is listed across the cluster.
pub const FEW_NAMESPACES: usize = 4;
/// So few objects are read one by one rather than looked for in further pages of unrelated ones.
const FEW_OBJECTS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub resource: ApiResource,
    /// Empty for all.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    /// Whole objects rather than their metadata.
    pub whole: bool,
    pub page: u32,
}

impl Query {
    pub fn new(resource: &ApiResource, namespace: &str) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.to_owned(),
            labels: String::new(),
            fields: String::new(),
            whole: false,
            page: PAGE,
        }
    }

    /// For whole objects, and not only their metadata.
    pub fn whole(resource: &ApiResource, namespace: &str) -> Self {
        Self {
            whole: true,
            ..Self::new(resource, namespace)
        }
    }

    /// A query that finds all of `ids`, and for a single one nothing else.
    pub fn covering(resource: &ApiResource, namespace: &str, ids: &BTreeSet<ObjectId>) -> Self {
        let only = ids.first().filter(|_| ids.len() == 1);
        let quoted = |name: &str| {
            name.replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=")
        };
        Self {
            fields: only
                .map(|id| format!("metadata.name={}", quoted(&id.name)))
                .unwrap_or_default(),
            ..Self::new(resource, namespace)
        }
    }

    /// The label and field selectors, as `kube` takes them.
    pub(super) fn selectors(&self) -> [Option<String>; 2] {
        [&self.labels, &self.fields].map(|text| (!text.is_empty()).then(|| text.clone()))
    }
}

/// `items` may be null but not missing: a reply that is no list must not pass for an empty one.
#[derive(Deserialize)]
struct Envelope {
    metadata: ListMeta,
    #[serde(rename = "items", deserialize_with = "or_default")]
    _emptied: [IgnoredAny; 0],
}

struct Page<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

/// Sorts objects into the collections to read them from: each of one kind, and in one namespace or,
/// if that is empty, in any.
pub fn collections(ids: impl IntoIterator<Item = ObjectId>) -> Vec<(String, BTreeSet<ObjectId>)> {
    let mut kinds: BTreeMap<(String, String), BTreeMap<String, BTreeSet<ObjectId>>> =
        BTreeMap::new();
    for id in ids {
        let namespaces = kinds
            .entry((id.group.clone(), id.kind.clone()))
            .or_default();
        namespaces
            .entry(id.namespace.clone())
            .or_default()
            .insert(id);
    }
    let mut collections = Vec::new();
    for namespaces in kinds.into_values() {
        if namespaces.len() <= FEW_NAMESPACES {
            collections.extend(namespaces);
        } else {
            collections.push((String::new(), namespaces.into_values().flatten().collect()));
        }
    }
    collections
}

impl Cluster {
    async fn page<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        after: &str,
        keep: &impl Fn(T) -> Option<Kept>,
    ) -> Result<Page<Kept>, ApiError> {
        let [label_selector, field_selector] = query.selectors();
        let params = ListParams {
            label_selector,
            field_selector,
            ..ListParams::default()
        };
        let params = params.limit(query.page).continue_token(after);
        let accept = if query.whole { JSON } else { METADATA_LIST };
        let request = Request::to(&query.resource, &query.namespace, accept, |api| {
            api.list(&params)
        })?;
        let (items, Envelope { metadata, .. }) = self.call_for_items(&request, keep).await?;
        Ok(Page { metadata, items })
    }

    /// One page, and the token for the next, which is empty at the end.
    pub async fn next_page<T: DeserializeOwned>(
        &self,
        query: &Query,
        after: &str,
    ) -> Result<(Vec<T>, String), ApiError> {
        let page = self.page(query, after, &Some).await?;
        Ok((page.items, page.metadata.continue_.unwrap_or_default()))
    }

    /// Shows `visit` every match, and returns the resource version to watch from.
    pub async fn list<T: DeserializeOwned>(
        &self,
        query: &Query,
        visit: impl FnMut(T),
    ) -> Result<String, ApiError> {
        self.list_reduced(query, Some, visit).await
    }

    /// As `list`, for objects that may be large: of each, only what `reduce` gives is held until its
    /// page is complete. A page that is retried is reduced again, and visited once.
    pub async fn list_reduced<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        reduce: impl Fn(T) -> Option<Kept>,
        mut visit: impl FnMut(Kept),
    ) -> Result<String, ApiError> {
        let mut after = String::new();
        loop {
            let page = self.page(query, &after, &reduce).await?;
            page.items.into_iter().for_each(&mut visit);
            after = page.metadata.continue_.unwrap_or_default();
            if after.is_empty() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub async fn list_metadata(
        &self,
        query: &Query,
        mut visit: impl FnMut(Metadata),
    ) -> Result<String, ApiError> {
        self.list(query, |item: PartialObjectMetadata| visit(item.metadata))
            .await
    }

    /// The metadata of those of `ids` that exist, and the resource version to watch from.
    pub async fn find(
        &self,
        query: &Query,
        ids: &BTreeSet<ObjectId>,
    ) -> Result<(HashMap<ObjectId, Metadata>, String), ApiError> {
        let mut found = HashMap::new();
        let mut after = String::new();
        loop {
            let wanted = |PartialObjectMetadata { metadata }| {
                let id = query.resource.id(&metadata.namespace, &metadata.name);
                ids.contains(&id).then_some((id, metadata))
            };
            let page = self.page(query, &after, &wanted).await?;
            found.extend(page.items);
            after = page.metadata.continue_.unwrap_or_default();
            if !after.is_empty() && ids.len() - found.len() > FEW_OBJECTS {
                continue;
            }
            let rest: Vec<&ObjectId> = ids
                .iter()
                .filter(|id| !after.is_empty() && !found.contains_key(id))
                .collect();
            for (id, metadata) in self
                .each(rest, async |id| {
                    (id, self.metadata(&query.resource, id).await)
                })
                .await
            {
                found.extend(metadata?.map(|metadata| (id.clone(), metadata)));
            }
            return Ok((found, page.metadata.resource_version.unwrap_or_default()));
        }
    }

    /// The resource at which to read a kind; `None` if it is confirmed not to be served.
    pub async fn locate(
        &self,
        discovery: &Discovery,
        id: &ObjectId,
        lookup: &Lookup,
    ) -> Result<Option<ApiResource>, ApiError> {
        let found = discovery.find(&id.group, &id.kind, &lookup.version)?;
        if found.is_some() || lookup.resource.is_empty() {
            return Ok(found.cloned());
        }
        // A server that has just started lists its CRDs' kinds only after a moment.
        let crd = ApiResource::crds().id("", &format!("{}.{}", lookup.resource, id.group));
        match self.metadata(&ApiResource::crds(), &crd).await? {
            Some(_) => Err(ApiError::Unanswered(format!(
                "{crd} exists, but the API server does not serve its kind at the moment"
            ))),
            None => Ok(None),
        }
    }

    /// What the cluster has of each object.
    pub async fn observe(
        &self,
        discovery: &Discovery,
        lookups: &Lookups,
    ) -> HashMap<ObjectId, Result<Observed, ApiError>> {
        let observed = self.each(
            collections(lookups.keys().cloned()),
            async |(namespace, ids)| {
                let Some((first, lookup)) = ids.first().and_then(|id| lookups.get_key_value(id))
                else {
                    return Vec::new();
                };
                match self.locate(discovery, first, lookup).await {
                    Ok(Some(resource)) => self.observe_collection(&resource, &namespace, ids).await,
                    unserved => ids
                        .into_iter()
                        .map(|id| (id, unserved.clone().map(|_| Observed::KindNotServed)))
                        .collect(),
                }
            },
        );
        observed.await.into_iter().flatten().collect()
    }

    async fn observe_collection(
        &self,
        resource: &ApiResource,
        namespace: &str,
        ids: BTreeSet<ObjectId>,
    ) -> Vec<(ObjectId, Result<Observed, ApiError>)> {
        if ids.len() > 1 {
            match self.find(&Query::new(resource, namespace), &ids).await {
                Ok((mut found, _)) => {
                    return ids
                        .iter()
                        .map(|id| (id.clone(), Ok(found.remove(id).into())))
                        .collect();
                }
                // The right to these objects need not come with the right to list.
                Err(error) if error.rejection() == Rejection::Forbidden => {}
                Err(error) => return ids.into_iter().map(|id| (id, Err(error.clone()))).collect(),
            }
        }
        self.each(ids, async |id| {
            let found = self.metadata(resource, &id).await;
            (id, found.map(Observed::from))
        })
        .await
    }
}
