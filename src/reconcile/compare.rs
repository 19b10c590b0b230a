//! Compares live objects with their manifests, where a stored digest cannot be trusted.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::reader::Reader;
use super::reconciler::Depth;
use crate::addon::overrides::ignore::with_live_values;
use crate::cluster::lists::{Query, collections};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::plan::controllers::{self, CLAIM_SIZE, LiveValues};
use crate::plan::diff::{self, MaskedDiff, Masking};
use crate::plan::drift;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::facts::{AddonFacts, Facts, SkipReason};
use crate::plan::live::Comparison;
use crate::plan::object::{DesiredObject, Manifest, Sending};
use crate::plan::resolve::resolve_one;

/// So few Secrets are read one by one, which leaves other people's unread.
const FEW_SECRETS: usize = 8;

impl AddonFacts {
    /// Whether only the cluster can tell if the offered revision is the one that kOps applied.
    fn has_unhashed_adoption(&self) -> bool {
        self.usable_offer().is_some_and(|it| !it.content.is_empty()) && self.is_unadopted()
    }

    /// No digest covers a Secret's values, so only the live Secret can show that an override of
    /// one has changed.
    fn overridden_secrets(&self) -> Vec<&DesiredObject> {
        let is_current = !self.is_due() && self.installed.lifecycle.hold().is_none();
        let offer = self.usable_offer().filter(|_| is_current);
        let (Some(offer), Some(state)) = (offer, self.installed.trusted_state()) else {
            return Vec::new();
        };
        let objects = offer.manifest.iter().flat_map(|it| &it.objects);
        let secrets = objects.filter(
            |DesiredObject {
                 object, sending, ..
             }| {
                object.id.is_secret()
                    && *sending == Sending::Always
                    && offer.effect.changes(&object.id)
                    && state
                        .entry(&object.id)
                        .is_some_and(|it| it.role.is_owned() && !it.unconfirmed)
            },
        );
        secrets.collect()
    }

    /// The Secrets of an offer that a hold rejects, if an override may have corrected a value.
    pub(super) fn rejected_secrets(&self) -> Vec<&Object> {
        let Some(offer) = self.usable_offer().filter(|_| self.is_rejected()) else {
            return Vec::new();
        };
        let objects = offer
            .manifest
            .iter()
            .flat_map(|it| it.objects.iter().chain(&it.hooks));
        let secrets = objects.map(|it| &it.object).filter(|it| it.id.is_secret());
        let is_customised = offer.effect.changes_plain_secrets;
        secrets.filter(|_| is_customised).collect()
    }

    fn manifest(&self) -> Option<&Manifest> {
        self.offer.as_ref()?.manifest.as_ref()
    }
}

impl Reader<'_> {
    /// Finds the offers that are due although no hash says so.
    pub(super) async fn compare_offers(&self, facts: &mut Facts) -> Result<(), Error> {
        for addon in &mut facts.addons {
            let is_adoption = addon.has_unhashed_adoption();
            let Some(offer) = addon.offer.as_mut() else {
                continue;
            };
            let changes_secrets = offer.effect.changes_plain_secrets;
            let Some(manifest) = offer
                .manifest
                .as_mut()
                .filter(|_| is_adoption || changes_secrets)
            else {
                continue;
            };
            self.need_discovery(&mut facts.pass).await?;
            let errors = resolve_one(&addon.key, manifest, [&facts.pass.discovery; 3]);
            addon.errors.extend(errors);
            let differs = match is_adoption {
                true => self.compare_adoption(addon, &mut facts.pass.warnings).await,
                false => self
                    .any_is_outdated(addon.overridden_secrets())
                    .await
                    .unwrap_or_else(|(id, error)| {
                        if self.is_closed_secret(&id, &error) {
                            return false;
                        }
                        addon.errors.push(Error::of_object(
                            &addon.key,
                            &id,
                            Problem::Request(Step::Read, error),
                        ));
                        false
                    }),
            };
            if let Some(offer) = &mut addon.offer {
                offer.differs_from_cluster = differs;
            }
        }
        Ok(())
    }

    /// Ends a hold whose offer has other values in its Secrets than the revision that was rejected.
    pub(super) async fn compare_rejected_secrets(&self, facts: &mut Facts) {
        for addon in &mut facts.addons {
            let (offered, hold) = (addon.rejected_secrets(), addon.installed.lifecycle.hold());
            let rejected = addon
                .history()
                .zip(hold)
                .and_then(|(history, hold)| history.rejected_by(hold));
            let Some(rejected) = rejected.filter(|_| !offered.is_empty()) else {
                continue;
            };
            let saved = match self.cluster.saved_secrets(rejected).await {
                Ok(saved) => saved,
                Err(error) => {
                    addon.fail(Problem::Request(Step::ReadSecrets(rejected.number), error));
                    continue;
                }
            };
            let differs = offered.iter().any(|secret| {
                saved
                    .get(&secret.id, &addon.key.namespace)
                    .is_some_and(|it| it.value() != secret.value())
            });
            if let Some(offer) = &mut addon.offer {
                offer.differs_from_cluster = differs;
            }
        }
    }

    async fn compare_adoption(&self, addon: &mut AddonFacts, warnings: &mut Vec<String>) -> bool {
        let Some(Manifest { file, objects, .. }) = addon.manifest() else {
            return false;
        };
        if let Some(DesiredObject { object, .. }) =
            objects.iter().find(|it| it.resource().is_none())
        {
            let why = format!(
                "the API server does not serve {} at {}; update the manifest ({file}:{})",
                object.id, object.version, object.line
            );
            warnings.push(addon.put_off_adoption(&why));
            return false;
        }
        self.any_is_outdated(objects.iter().collect()).await.unwrap_or_else(|(_, error)| {
            warnings.push(format!(
                "addon {:?} has no hash and cannot be compared with the cluster, so it is not adopted yet: {error}",
                addon.key.name
            ));
            addon.skip = Some(SkipReason::NextPass);
            false
        })
    }

    async fn any_is_outdated(
        &self,
        objects: Vec<&DesiredObject>,
    ) -> Result<bool, (ObjectId, ApiError)> {
        let check = async |it: &DesiredObject| {
            self.is_outdated(it)
                .await
                .map_err(|error| (it.object.id.clone(), error))
        };
        let results = self.cluster.each(objects, check).await;
        Ok(results
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .contains(&true))
    }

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
            let query = Query::whole(&resource, &namespace);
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
        let (masking, metadata) = (Masking::of(object), Metadata::of(&live));
        let values = LiveValues {
            claim_size: text_at(&live, CLAIM_SIZE),
            ..LiveValues::default()
        };
        let mut sent = controllers::as_sent(object, Some(&metadata), values);
        sent.is_decrypted |= self.cluster.is_decrypted(&object.id);
        if diff::is_applied(&live, &metadata, &sent.value()) {
            return Comparison::Same;
        }
        if self.depth != Depth::Outline
            && let Ok(result) = self.cluster.dry_run_apply(resource, &sent, true).await
        {
            return match MaskedDiff::new(masking, live, result).is_empty() {
                true => Comparison::Same,
                false => Comparison::Differs,
            };
        }
        match MaskedDiff::estimated(masking, &live, sent.value()).is_empty() {
            true => Comparison::Likely,
            false => Comparison::Inconclusive,
        }
    }

    /// Whether the manifest has changed since the object was applied. An edit by hand is drift instead.
    async fn is_outdated(&self, desired: &DesiredObject) -> Result<bool, ApiError> {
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
