//! Lists what prune selectors match, once for all the addons that prune a kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio::sync::oneshot;

use super::reader::Reader;
use crate::addon::channel::PruneKind;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::cluster::lists::{FEW_NAMESPACES, Query};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::k8s::selector::LabelSelector;
use crate::plan::desired::DesiredState;
use crate::plan::error::{Problem, Step};
use crate::plan::facts::Facts;
use crate::plan::owners::Owners;
use crate::runtime::task::Task;

type Selected = Vec<(ApiResource, Metadata)>;

/// The selectors that one list serves. They have the same kind and field selector.
type Selectors = Vec<PruneKind>;

/// The lists that a plan is likely to need. Selectors are in the channel, so these can be read while
/// the manifests load. The reading stops when this is dropped.
pub struct ListsAhead {
    lists: oneshot::Receiver<Lists>,
    _reading: Task,
}

#[derive(Default)]
struct Lists(Vec<(Selectors, Vec<Metadata>)>);

impl ListsAhead {
    /// A list that fails is left to the plan, which can say whose it is.
    pub fn start(cluster: &Cluster, facts: &Facts) -> Self {
        let due = facts.addons.iter().filter(|it| it.is_due());
        let offers = due.filter_map(|it| it.usable_offer());
        let prunes = offers.flat_map(|it| &it.entry.prune.kinds);
        let served = |(prunes, _): (Selectors, Vec<()>)| {
            let PruneKind { group, kind, .. } = &prunes[0];
            let resource = facts.pass.discovery.find(group, kind, "").ok()??;
            Some((resource.clone(), prunes))
        };
        let wanted = by_list(prunes.map(|prune| (prune, ())));
        let wanted = Vec::from_iter(wanted.into_iter().filter_map(served));
        let (cluster, (sender, lists)) = (cluster.clone(), oneshot::channel());
        let _reading = Task::spawn(async move {
            let list = async |(resource, prunes): (ApiResource, Selectors)| {
                let found = matches(&cluster, &resource, &prunes, |_| true, |_| false).await;
                Some((prunes, found.ok()?))
            };
            let listed = cluster.each(wanted, list).await;
            drop(sender.send(Lists(listed.into_iter().flatten().collect())));
        });
        Self { lists, _reading }
    }

    async fn finish(self) -> Lists {
        self.lists.await.unwrap_or_default()
    }
}

impl Lists {
    fn covering(&self, prunes: &Selectors) -> Option<&[Metadata]> {
        let covers = |listed: &Selectors| prunes.iter().all(|it| listed.contains(it));
        let (_, found) = self.0.iter().find(|(listed, _)| covers(listed))?;
        Some(found)
    }
}

/// Sorts selectors, each with whose it is, into the lists that serve them.
fn by_list<'a, T>(prunes: impl Iterator<Item = (&'a PruneKind, T)>) -> Vec<(Selectors, Vec<T>)> {
    let mut lists: BTreeMap<_, (Selectors, Vec<T>)> = BTreeMap::new();
    for (prune, whose) in prunes {
        let key = (&prune.group, &prune.kind, &prune.field_selector);
        lists
            .entry(key)
            .or_default()
            .extend([(prune.clone(), whose)]);
    }
    lists.into_values().collect()
}

impl Reader<'_> {
    /// What each addon's selectors match and no addon needs.
    pub(super) async fn selected(
        &self,
        desired: &DesiredState,
        owners: &Owners<'_>,
        ahead: Option<ListsAhead>,
    ) -> HashMap<AddonKey, Result<Selected, Problem>> {
        let ahead = match ahead {
            Some(ahead) => ahead.finish().await,
            None => Lists::default(),
        };
        let addons = desired.addons.iter();
        let addons = addons.filter(|it| it.applies_revision() && !it.takes_from_history());
        let lists = by_list(
            addons.flat_map(|addon| addon.entry.prune.kinds.iter().map(move |it| (it, addon))),
        );
        let list = async |(prunes, _): &(Selectors, _)| {
            let PruneKind { group, kind, .. } = &prunes[0];
            let Some(resource) = desired.pass.discovery.find(group, kind, "")? else {
                return Ok(Vec::new());
            };
            let is_undeclared = |id: &ObjectId| owners.needed_by(id, true).is_none();
            let is_closed = |error: &ApiError| self.is_closed_secret(&resource.id("", ""), error);
            let found = match ahead.covering(prunes) {
                Some(found) => found.to_vec(),
                None => matches(self.cluster, resource, prunes, is_undeclared, is_closed).await?,
            };
            Ok(found.into_iter().map(|it| (resource.clone(), it)).collect())
        };
        let found: Vec<Result<Selected, ApiError>> = self.cluster.each(&lists, list).await;
        let mut selected = HashMap::new();
        for (found, (prunes, addons)) in found.into_iter().zip(&lists) {
            for (prune, addon) in prunes.iter().zip(addons) {
                let is_selected = |(resource, live): &&(ApiResource, Metadata)| {
                    let id = resource.id(&live.namespace, &live.name);
                    prune.selects(&id, &live.labels)
                        && owners.needed_by(&id, addon.is_waiting()).is_none()
                };
                match (
                    selected.entry(addon.key.clone()).or_insert(Ok(Vec::new())),
                    &found,
                ) {
                    (Ok(all), Ok(found)) => all.extend(found.iter().filter(is_selected).cloned()),
                    (all, Err(error)) => {
                        *all = Err(Problem::Request(
                            Step::ListForPrune(prune.kind.clone()),
                            error.clone(),
                        ))
                    }
                    (Err(_), Ok(_)) => {}
                }
            }
        }
        selected
    }
}

async fn matches(
    cluster: &Cluster,
    resource: &ApiResource,
    prunes: &Selectors,
    is_wanted: impl Fn(&ObjectId) -> bool,
    is_closed: impl Fn(&ApiError) -> bool,
) -> Result<Vec<Metadata>, ApiError> {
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
    let labels = LabelSelector::common(prunes.iter().map(|prune| &prune.label_selector));
    let mut found = Vec::new();
    for namespace in namespaces {
        let query = Query {
            labels: labels.to_string(),
            fields: prunes[0].field_selector.clone(),
            ..Query::new(resource, namespace)
        };
        let keep = |live: Metadata| {
            let id = resource.id(&live.namespace, &live.name);
            if is_wanted(&id) && prunes.iter().any(|prune| prune.selects(&id, &live.labels)) {
                found.push(live);
            }
        };
        match cluster.list_metadata(&query, keep).await {
            Err(error) if is_closed(&error) => {
                tracing::warn!(
                    "you may not list Secrets, so this leaves out those that only a prune selector finds"
                )
            }
            listed => drop(listed?),
        }
    }
    Ok(found)
}
