//! Judges the addons' objects in one collection, and again whenever one of them changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Duration, Instant};

use super::backoff::with_backoff;
use super::pods::Workload;
use crate::addon::state::InventoryEntry;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::health::{self, Cause, Context, Health, Rule};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::{Metadata, PartialObjectMetadata};
use crate::k8s::object::ObjectId;
use crate::k8s::selector::LabelSelector;
use crate::plan::drift::{self, Drift};
use crate::plan::live::Lookup;
use crate::report::snapshot::ObjectStatus;
use crate::runtime::task::Task;

/// How often a kind that is not served is looked for again.
const UNSERVED_PAUSE: Duration = Duration::from_secs(5);

/// What to judge an object by. Of one that is not declared, only its presence matters.
#[derive(Clone, PartialEq)]
pub struct WatchSpec {
    pub item: InventoryEntry,
    pub rules: Vec<Rule>,
    /// Whether its pods matter even while it is Ready.
    pub is_verified: bool,
}

pub type WatchSpecs = BTreeMap<ObjectId, WatchSpec>;

#[derive(Clone, PartialEq)]
pub struct CachedStatus {
    pub object: ObjectStatus,
    /// Set for a workload whose pods matter.
    pub pods: Option<Workload>,
    /// The resource version, the rules and the `is_verified` that gave the verdict.
    basis: Option<(String, Vec<Rule>, bool)>,
}

/// What a watcher has found so far.
#[derive(Clone, Default)]
pub struct WatchResult {
    pub statuses: HashMap<ObjectId, CachedStatus>,
    pub settled: bool,
    pub error: Option<String>,
}

/// Discovery, shared by all watchers, and read again when one of them finds it wanting.
#[derive(Default)]
pub struct SharedDiscovery(Mutex<Option<(Instant, Rc<Discovery>)>>);

impl SharedDiscovery {
    async fn discovery(
        &self,
        cluster: &Cluster,
        not_before: Option<Instant>,
    ) -> Result<Rc<Discovery>, ApiError> {
        let mut known = self.0.lock().await;
        if let Some((_, discovery)) = known
            .as_ref()
            .filter(|(asked, _)| not_before.is_none_or(|limit| *asked >= limit))
        {
            return Ok(discovery.clone());
        }
        let asked = Instant::now();
        Ok(known
            .insert((asked, Rc::new(cluster.discovery().await?)))
            .1
            .clone())
    }
}

pub struct Watcher {
    pub cluster: Cluster,
    pub discovery: Rc<SharedDiscovery>,
    pub namespace: String,
    pub specs: Rc<WatchSpecs>,
    pub result: Rc<RefCell<WatchResult>>,
    /// Called after each change to the result, with whether it may be another runner's doing.
    pub changed: Rc<dyn Fn(bool)>,
    pub follows: bool,
}

impl Watcher {
    pub fn spawn(self) -> Task {
        let mut refresh_discovery = None;
        Task::spawn(with_backoff(self.follows, async move || {
            let Err(error) = self.sync_and_follow(refresh_discovery).await else {
                return;
            };
            refresh_discovery = (error.rejection() == Rejection::NotFound).then(Instant::now);
            // An expired resource version is routine, and the next list recovers from it.
            if !self.follows || error.status().is_none_or(|status| status.code != 410) {
                self.report(Some(error.to_string()), false);
            }
        }))
    }

    fn report(&self, error: Option<String>, is_external: bool) {
        let mut result = self.result.borrow_mut();
        result.settled = true;
        result.error = error;
        (self.changed)(is_external);
    }

    async fn locate(
        &self,
        refresh_discovery: Option<Instant>,
    ) -> Result<Option<ApiResource>, ApiError> {
        let Some(spec) = self.specs.values().next() else {
            return Ok(None);
        };
        let (id, lookup) = Lookup::of(&spec.item);
        let started = Instant::now();
        let mut discovery = self
            .discovery
            .discovery(&self.cluster, refresh_discovery)
            .await?;
        if !matches!(
            discovery.find(&id.group, &id.kind, &lookup.version),
            Ok(Some(_))
        ) {
            discovery = self
                .discovery
                .discovery(&self.cluster, Some(started))
                .await?;
        }
        self.cluster.locate(&discovery, &id, &lookup).await
    }

    async fn sync_and_follow(&self, refresh_discovery: Option<Instant>) -> Result<(), ApiError> {
        let Some(resource) = self.locate(refresh_discovery).await? else {
            self.note(self.specs.values().map(|spec| (spec, absent(spec))));
            tokio::time::sleep(UNSERVED_PAUSE).await;
            return Ok(());
        };
        let declares_conditions = OnceCell::new();
        let (query, version) = {
            let ids: BTreeSet<ObjectId> = self.specs.keys().cloned().collect();
            let query = Query::covering(&resource, &self.namespace, &ids);
            let (found, version) = self.cluster.find(&query, &ids).await?;
            let look = async |(id, spec)| {
                self.look(&resource, spec, found.get(id), &declares_conditions)
                    .await
            };
            let statuses: Vec<CachedStatus> = self
                .cluster
                .each(&*self.specs, look)
                .await
                .into_iter()
                .collect::<Result<_, _>>()?;
            self.note(self.specs.values().zip(statuses));
            (query, version)
        };
        if !self.follows {
            return Ok(());
        }
        let mut watch = self.cluster.watch(&query, version);
        loop {
            let event = watch.next::<PartialObjectMetadata>().await?;
            let live = &event.object.metadata;
            if let Some(spec) = self.specs.get(&resource.id(&live.namespace, &live.name)) {
                self.note([(
                    spec,
                    self.look(
                        &resource,
                        spec,
                        event.exists.then_some(live),
                        &declares_conditions,
                    )
                    .await?,
                )]);
            }
        }
    }

    fn note<'a>(&self, statuses: impl IntoIterator<Item = (&'a WatchSpec, CachedStatus)>) {
        let mut is_external = false;
        for (spec, status) in statuses {
            let now = external_change(&status.object);
            let before = self
                .result
                .borrow_mut()
                .statuses
                .insert(spec.item.object.clone(), status);
            is_external |=
                now.is_some() && now != before.and_then(|before| external_change(&before.object));
        }
        self.report(None, is_external);
    }

    async fn look(
        &self,
        resource: &ApiResource,
        spec: &WatchSpec,
        live: Option<&Metadata>,
        declares_conditions: &OnceCell<bool>,
    ) -> Result<CachedStatus, ApiError> {
        let id = &spec.item.object;
        let Some(live) = live else {
            return Ok(absent(spec));
        };
        let mut drift = drift::detect(&spec.item, Some(live));
        if drift.is_none()
            && drift::may_hide_an_edit(&spec.item, live)
            && let Some(secret) = self.cluster.get::<Value>(resource, id).await?
        {
            drift = drift::hidden_edit(&spec.item, &Metadata::of(&secret), Some(&secret));
        }
        let mut status = CachedStatus {
            object: ObjectStatus {
                exists: true,
                drift,
                ..ObjectStatus::default()
            },
            pods: None,
            basis: None,
        };
        // A pending object may be going so that it can be made again. If it stays, the pass fails.
        if !spec.item.is_declared() || (spec.item.unconfirmed && live.is_terminating()) {
            status.object.health = not_applied();
            return Ok(status);
        }
        if !health::needs_content(id, &spec.rules) {
            if live.is_terminating() {
                status.object.health = health::terminating();
            }
            return Ok(status);
        }
        status.basis = Some((
            live.resource_version.clone(),
            spec.rules.clone(),
            spec.is_verified,
        ));
        let known = self
            .result
            .borrow()
            .statuses
            .get(id)
            .filter(|known| known.basis == status.basis)
            .cloned();
        if let Some(known) = known {
            status.object.health = known.object.health;
            status.pods = known.pods;
            return Ok(status);
        }
        let Some(object) = self.cluster.get_status(resource, id, live).await? else {
            return Ok(absent(spec));
        };
        if spec.item.unconfirmed && object["metadata"]["deletionTimestamp"].is_string() {
            status.object.health = not_applied();
            return Ok(status);
        }
        let declares_conditions = health::lacks_status(&object)
            && *declares_conditions
                .get_or_try_init(|| self.declares_conditions(resource))
                .await?;
        let mut binds_late = false;
        if let Some(name) = health::awaited_class(&object) {
            let classes = ApiResource {
                group: "storage.k8s.io".to_owned(),
                plural: "storageclasses".to_owned(),
                namespaced: false,
                ..ApiResource::core("StorageClass")
            };
            binds_late = self
                .cluster
                .get(&classes, &classes.id("", name))
                .await?
                .is_some_and(|class| health::binds_late(&class));
            // The class may be yet to come.
            status.basis = None;
        }
        status.object.health = health::judge(
            &object,
            &Context {
                rules: &spec.rules,
                declares_conditions,
                binds_late,
                is_decrypted: self.cluster.is_decrypted(id),
            },
        );
        let selector = health::pod_selector(&object)
            .filter(|_| spec.is_verified || !status.object.health.is_ready());
        status.pods = selector
            .and_then(LabelSelector::from_object)
            .map(|selector| Workload {
                selector: selector.to_string(),
                uid: live.uid.clone(),
            });
        Ok(status)
    }

    async fn declares_conditions(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        let crd = self
            .cluster
            .get::<Value>(&ApiResource::crds(), &resource.crd_id())
            .await?;
        Ok(crd.is_some_and(|crd| health::declares_conditions(&crd, &resource.version)))
    }
}

/// Whether it exists, whether it is being deleted, and its drift, unless all is as it was applied.
fn external_change(object: &ObjectStatus) -> Option<(bool, bool, Option<Drift>)> {
    let signs = (
        object.exists,
        object.health == health::terminating(),
        object.drift.clone(),
    );
    Some(signs).filter(|signs| *signs != (true, false, None))
}

/// An undeclared object has this too, as its verdict stands for a moment once it is declared again.
fn not_applied() -> Health {
    Health::Progressing(Cause::new("NotApplied", "it has yet to be applied"))
}

fn absent(spec: &WatchSpec) -> CachedStatus {
    let item = &spec.item;
    let health = match item.unconfirmed || !item.is_declared() {
        true => not_applied(),
        false => health::missing(&item.object),
    };
    CachedStatus {
        object: ObjectStatus {
            exists: false,
            health,
            drift: drift::detect(item, None),
            ..ObjectStatus::default()
        },
        pods: None,
        basis: None,
    }
}
