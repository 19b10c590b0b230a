//! Compares live objects with their manifests, where a stored digest cannot be trusted.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{Depth, Pass};
use crate::addon::overrides::ignore::with_live_values;
use crate::cluster::lists::{Query, collections};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::plan::controllers::{self, CLAIM_SIZE, LiveValues};
use crate::plan::diff::{self, MaskedDiff};
use crate::plan::drift;
use crate::plan::live::Comparison;
use crate::plan::resolve::DesiredObject;

/// So few Secrets are read one by one, which leaves other people's unread.
const FEW_SECRETS: usize = 8;

impl Pass<'_> {
    pub(super) async fn compare_all(
        &self,
        objects: Vec<&DesiredObject>,
    ) -> HashMap<ObjectId, Result<Comparison, ApiError>> {
        let mut compared = self.same_secrets(&objects).await;
        let rest = objects
            .iter()
            .filter(|desired| !compared.contains_key(&desired.object.id));
        let rest = rest
            .filter_map(|desired| Some((desired.resource()?, &desired.object, &desired.ignored)));
        let results = self
            .cluster
            .each(rest, async |(resource, object, ignored)| {
                let _memory = self.cluster.reserve(object).await;
                let result = match self.cluster.get(resource, &object.id).await {
                    Ok(Some(live)) => Ok(self
                        .compare(resource, &with_live_values(object, ignored, &live), live)
                        .await),
                    gone => gone.map(|_| Comparison::Inconclusive),
                };
                (object.id.clone(), result)
            });
        let results = results.await;
        compared.extend(results);
        compared
    }

    /// Every upgrade compares its Secrets, so many of them are read with one list.
    async fn same_secrets(
        &self,
        objects: &[&DesiredObject],
    ) -> HashMap<ObjectId, Result<Comparison, ApiError>> {
        let secrets = objects
            .iter()
            .map(|desired| &desired.object)
            .filter(|object| object.id.is_secret());
        let declared: HashMap<&ObjectId, &Object> =
            secrets.map(|secret| (&secret.id, secret)).collect();
        let (resource, mut same) = (ApiResource::core("Secret"), HashMap::new());
        for (namespace, ids) in collections(declared.keys().copied().cloned()) {
            let query = Query {
                whole: true,

                ..Query::new(&resource, &namespace)
            };
            let if_applied = |live: Map<String, Value>| {
                let mut live = Value::Object(live);
                // The items of a list do not state their type.
                (live["apiVersion"], live["kind"]) = ("v1".into(), "Secret".into());
                let id = ObjectId::of(&live);
                let secret = declared.get(&id)?.value();
                diff::is_applied(&live, &Metadata::of(&live), &secret).then_some(id)
            };
            let note = |id| drop(same.insert(id, Ok(Comparison::Same)));
            if ids.len() > FEW_SECRETS
                && let Err(error) = self.cluster.list_reduced(&query, if_applied, note).await
            {
                tracing::debug!("cannot list Secrets to compare them: {error}");
            }
        }
        same
    }

    async fn compare(&self, resource: &ApiResource, object: &Object, live: Value) -> Comparison {
        let (id, metadata) = (&object.id, Metadata::of(&live));
        let values = LiveValues {
            claim_size: text_at(&live, CLAIM_SIZE),
            ..LiveValues::default()
        };
        let sent = controllers::as_sent(object, Some(&metadata), values);
        if diff::is_applied(&live, &metadata, &sent.value()) {
            return Comparison::Same;
        }
        if self.depth != Depth::Outline
            && let Ok(result) = self.cluster.dry_run_apply(resource, &sent, true).await
        {
            return match MaskedDiff::new(id, live, result).is_empty() {
                true => Comparison::Same,
                false => Comparison::Differs,
            };
        }
        match MaskedDiff::estimated(id, &live, sent.value()).is_empty() {
            true => Comparison::Likely,
            false => Comparison::Inconclusive,
        }
    }

    /// Whether the manifest has moved on from what was applied. An edit by hand is drift instead.
    pub(super) async fn has_moved_on(&self, desired: &DesiredObject) -> Result<bool, ApiError> {
        let (object, Some(resource)) = (&desired.object, desired.resource()) else {
            return Ok(true);
        };
        let _memory = self.cluster.reserve(object).await;
        let Some(live) = self.cluster.get::<Value>(resource, &object.id).await? else {
            return Ok(object.id.kind != "Job");
        };
        let (metadata, declared) = (Metadata::of(&live), object.value());
        let is_edited =
            drift::adopted_baseline(&metadata, &declared) != drift::baseline(&metadata, &declared);
        Ok(!is_edited
            && self
                .compare(
                    resource,
                    &with_live_values(object, &desired.ignored, &live),
                    live,
                )
                .await
                .may_differ())
    }
}
