//! Reads the live objects that a plan depends on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::{Cache, Depth, Reconciler};
use crate::addon::channel::PruneKind;
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::state::InventoryEntry;
use crate::cluster::lists::{FEW_NAMESPACES, Query, collections};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::selector::LabelSelector;
use crate::plan::desired::DesiredAddon;
use crate::plan::diff::has_secret_values;
use crate::plan::owners::Owners;
use crate::plan::reads::{self, Lookup};
use crate::plan::{DesiredState, LiveState};

/// So few Secrets are read one by one, which leaves other people's unread.
const FEW_SECRETS: usize = 8;
const SECRETS_PAGE: u32 = 100;

type Pruner<'a> = (&'a AddonKey, &'a PruneKind);
type Selected = HashMap<AddonKey, Result<Vec<(ApiResource, Metadata)>, String>>;

impl Reconciler {
    pub(super) async fn observe(
        &self,
        survey: &mut DesiredState,
        removals: &[(AddonKey, Vec<InventoryEntry>)],
        cache: &Cache<'_>,
        depth: Depth,
    ) -> Result<LiveState, Error> {
        let leaving: Vec<&AddonKey> = removals.iter().map(|(key, _)| key).collect();
        let owners = Owners::of(survey, &leaving);
        let mut lookups = reads::lookups(survey, &owners, &self.policy, cache.watch_cache);
        lookups.extend(removals.iter().flat_map(|(_, items)| items).map(Lookup::of));
        let is_homeless = |id: &ObjectId| {
            !id.namespace.is_empty() && !survey.installation.namespaces.contains(&id.namespace)
        };
        let homeless: Vec<ObjectId> = lookups
            .extract_if(.., |id, _| is_homeless(id))
            .map(|(id, _)| id)
            .collect();
        if !lookups.is_empty() {
            self.need_catalog(survey).await?;
        }
        let nodes = async {
            if survey.candidates.iter().any(DesiredAddon::rolls_nodes) {
                Some(self.cluster.nodes().await)
            } else {
                None
            }
        };
        let (mut live, selected, same_secrets, nodes) = futures::join!(
            self.cluster.observe(&survey.discovery, &lookups),
            self.selected(survey, &owners),
            self.same_secrets(survey),
            nodes
        );
        live.extend(homeless.into_iter().map(|id| (id, Ok(Observed::Absent))));
        let seen = LiveState {
            live,
            selected,
            same_secrets,
            nodes,
        };
        let needs_manifest = |candidate: &DesiredAddon| {
            candidate.needs_manifest(&seen, &owners, &self.policy, depth == Depth::Diff)
        };
        if survey.candidates.iter().any(needs_manifest) {
            self.load_manifests(survey, cache, needs_manifest).await?;
            self.resolve(survey).await?;
        }
        Ok(seen)
    }

    /// What the prune selectors match, with one list for all the addons that prune a kind.
    async fn selected(&self, survey: &DesiredState, owners: &Owners) -> Selected {
        let mut kinds: BTreeMap<(&str, &str, &str), Vec<Pruner>> = BTreeMap::new();
        for candidate in survey
            .candidates
            .iter()
            .filter(|candidate| candidate.applies())
        {
            for prune in &candidate.entry.prune.kinds {
                kinds
                    .entry((&prune.group, &prune.kind, &prune.field_selector))
                    .or_default()
                    .push((&candidate.key, prune));
            }
        }
        let listed = self
            .cluster
            .each(kinds, async |((group, kind, fields), pruners)| {
                let prunes: Vec<&PruneKind> = pruners.iter().map(|(_, prune)| *prune).collect();
                let found = match survey.discovery.find(group, kind, "") {
                    Ok(Some(resource)) => self.undeclared(resource, fields, &prunes, owners).await,
                    Ok(None) => Ok(Vec::new()),
                    Err(unavailable) => Err(unavailable.to_string()),
                };
                (
                    pruners,
                    found.map_err(|why| format!("cannot list objects of kind {kind}: {why}")),
                )
            });
        let mut selected = Selected::new();
        for (pruners, found) in listed.await {
            for (addon, prune) in pruners {
                let matches = |(_, live): &&(ApiResource, Metadata)| {
                    prune.label_selector.matches(&live.labels)
                        && (prune.namespaces.is_empty()
                            || prune.namespaces.contains(&live.namespace))
                };
                match (
                    selected.entry(addon.clone()).or_insert(Ok(Vec::new())),
                    &found,
                ) {
                    (Ok(all), Ok(found)) => all.extend(found.iter().filter(matches).cloned()),
                    (all, Err(why)) => *all = Err(why.clone()),
                    (Err(_), Ok(_)) => {}
                }
            }
        }
        selected
    }

    async fn undeclared(
        &self,
        resource: &ApiResource,
        fields: &str,
        prunes: &[&PruneKind],
        owners: &Owners,
    ) -> Result<Vec<(ApiResource, Metadata)>, String> {
        let mut namespaces: BTreeSet<&str> = prunes
            .iter()
            .flat_map(|prune| &prune.namespaces)
            .map(String::as_str)
            .collect();
        if !resource.namespaced
            || namespaces.len() > FEW_NAMESPACES
            || prunes.iter().any(|prune| prune.namespaces.is_empty())
        {
            namespaces = BTreeSet::from([""]);
        }
        let labels =
            LabelSelector::common(prunes.iter().map(|prune| &prune.label_selector)).to_string();
        let mut found = Vec::new();
        for namespace in namespaces {
            let query = Query {
                labels: labels.clone(),
                fields: fields.to_owned(),
                ..Query::new(resource, namespace)
            };
            let keep = |live: Metadata| {
                let is_declared = owners
                    .declared
                    .contains_key(&resource.id(&live.namespace, &live.name));
                if !is_declared
                    && prunes
                        .iter()
                        .any(|prune| prune.label_selector.matches(&live.labels))
                {
                    found.push((resource.clone(), live));
                }
            };
            self.cluster
                .list_metadata(&query, keep)
                .await
                .map_err(|error| error.to_string())?;
        }
        Ok(found)
    }

    /// A Secret that cannot be read counts as changed, which costs one apply and no more.
    async fn same_secrets(&self, survey: &DesiredState) -> HashSet<ObjectId> {
        let declared: HashMap<&ObjectId, &Object> = reads::secrets_to_compare(survey)
            .into_iter()
            .map(|secret| (&secret.id, secret))
            .collect();
        let secrets = ApiResource::core("Secret");
        let same = |live: Value| {
            let id = secrets.id(
                text_at(&live, "/metadata/namespace"),
                text_at(&live, "/metadata/name"),
            );
            has_secret_values(&live, &declared.get(&id)?.value()).then_some(id)
        };
        let mut found = HashSet::new();
        for (namespace, ids) in collections(declared.keys().copied().cloned()) {
            if ids.len() <= FEW_SECRETS {
                found.extend(
                    self.cluster
                        .each(&ids, async |id| {
                            same(self.cluster.get(&secrets, id).await.ok()??)
                        })
                        .await
                        .into_iter()
                        .flatten(),
                );
                continue;
            }
            let query = Query {
                whole: true,
                page: SECRETS_PAGE,
                ..Query::new(&secrets, &namespace)
            };
            if let Err(error) = self
                .cluster
                .list(&query, |live| found.extend(same(live)))
                .await
            {
                tracing::debug!("cannot list Secrets to compare them: {error}");
            }
        }
        found
    }
}
