//! Starts and stops watchers as the inventories change, and puts their results together.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::objects::{CachedStatus, SharedDiscovery, WatchResult, WatchSpec, WatchSpecs, Watcher};
use super::{pods, state};
use crate::addon::channel::DriftMode;
use crate::addon::installed::Installed;
use crate::addon::lifecycle::Lifecycle;
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, Role};
use crate::cluster::{Cluster, lists};
use crate::health;
use crate::k8s::object::ObjectId;
use crate::report::snapshot::{AddonView, ObjectStatus, StatusSnapshot};
use crate::runtime::task::Task;

/// Changes that come together are judged together.
const DEBOUNCE: Duration = Duration::from_millis(40);
const STATE_RETRY: Duration = Duration::from_secs(2);
/// Each watch is a connection. Further workloads have their pods read once.
const MAX_POD_WATCHES: usize = 64;

/// A large DaemonSet loses a pod whenever a node goes, and its pods are not listed anew each time.
const MANY_PODS: usize = 100;
const LINGER: Duration = Duration::from_secs(600);

/// The addons to judge; `None` for all that are installed.
pub type Scope = Option<BTreeSet<AddonKey>>;

/// Group, kind, and a namespace or none for all.
type Collection = (String, String, String);
/// A watcher's result at one moment, and which watcher's they are.
type CollectionResult = (Collection, Rc<WatchSpecs>, WatchResult);

struct Watched {
    specs: Rc<WatchSpecs>,
    result: Rc<RefCell<WatchResult>>,
    _task: Task,
}

struct PodWatch {
    workload: pods::Workload,
    findings: Rc<RefCell<pods::Findings>>,
    /// Since when the workload has been Ready.
    unneeded_since: Option<Instant>,
    follows: bool,
    _task: Task,
}

pub struct Supervisor {
    cluster: Cluster,
    scope: watch::Receiver<Scope>,
    drift: DriftMode,
    follows: bool,
    /// Objects that pass for Ready, and are not read.
    pub spared: HashSet<ObjectId>,
    discovery: Rc<SharedDiscovery>,
    wake: Rc<Notify>,
    state_is_stale: Rc<Cell<bool>>,
    addons: BTreeMap<AddonKey, Installed>,
    state_error: Option<String>,
    /// How long it is until time alone changes something.
    next_look: Option<Duration>,
    cluster_uid: String,
    watched: BTreeMap<Collection, Watched>,
    pods: HashMap<ObjectId, PodWatch>,
    /// What was last taken from the watchers.
    statuses: HashMap<ObjectId, CachedStatus>,
}

impl Supervisor {
    pub fn new(
        cluster: &Cluster,
        scope: watch::Receiver<Scope>,
        drift: DriftMode,
        follows: bool,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            scope,
            drift,
            follows,
            spared: HashSet::new(),
            discovery: Rc::default(),
            wake: Rc::default(),
            state_is_stale: Rc::new(Cell::new(true)),
            addons: BTreeMap::new(),
            state_error: None,
            next_look: None,
            cluster_uid: String::new(),
            watched: BTreeMap::new(),
            pods: HashMap::new(),
            statuses: HashMap::new(),
        }
    }

    /// New drift or a deletion may be another runner's upgrade, which it notes in the state first.
    /// So the state is read again before either is believed.
    fn signal(&self) -> Rc<dyn Fn(bool)> {
        let wake = self.wake.clone();
        let stale = self.state_is_stale.clone();
        Rc::new(move |read_state| {
            stale.set(stale.get() || read_state);
            wake.notify_one();
        })
    }

    pub async fn run(mut self, publish: watch::Sender<Rc<StatusSnapshot>>) {
        let signal = self.signal();
        let _state_watch = self
            .follows
            .then(|| Task::spawn(state::follow(self.cluster.clone(), move || signal(true))));
        let mut has_settled = false;
        loop {
            let mut reports = self.reports();
            if self.state_is_stale.replace(false) {
                self.read_state().await;
                reports.retain(|(collection, specs, _)| {
                    self.watched
                        .get(collection)
                        .is_some_and(|watched| Rc::ptr_eq(&watched.specs, specs))
                });
            }
            let snapshot = self.snapshot(reports);
            has_settled |= snapshot.settled;
            if has_settled && **publish.borrow() != snapshot {
                publish.send_replace(Rc::new(snapshot));
            }
            let next_look = sleep(self.next_look.unwrap_or_default());
            tokio::select! {
                () = self.wake.notified() => {}
                () = next_look, if self.next_look.is_some() => {}
                Ok(()) = self.scope.changed() => self.state_is_stale.set(true),
                () = sleep(STATE_RETRY), if self.state_error.is_some() => {
                    self.state_is_stale.set(true);
                }
            }
            if self.follows {
                sleep(DEBOUNCE).await;
            }
            // A single snapshot is of no use until it is whole, and is wanted as soon as it is.
            while !self.follows && self.is_reading() {
                self.wake.notified().await;
            }
        }
    }

    fn is_reading(&self) -> bool {
        self.watched.values().any(|it| !it.result.borrow().settled)
            || self
                .pods
                .values()
                .any(|it| !it.findings.borrow().is_settled())
    }

    fn reports(&self) -> Vec<CollectionResult> {
        let settled = self
            .watched
            .iter()
            .filter(|(_, watched)| watched.result.borrow().settled);
        settled
            .map(|(collection, watched)| {
                (
                    collection.clone(),
                    watched.specs.clone(),
                    watched.result.borrow().clone(),
                )
            })
            .collect()
    }

    async fn read_state(&mut self) {
        let installation = self.cluster.installation().await;
        self.state_error = installation
            .as_ref()
            .err()
            .map(|error| format!("cannot read the addons' records: {error}"));
        let Ok(installation) = installation else {
            return;
        };
        self.addons = installation
            .listed()
            .map(|(key, it)| (key.clone(), it.clone()))
            .collect();
        self.cluster_uid = installation.cluster;
        if let Some(scope) = &*self.scope.borrow() {
            self.addons.retain(|key, _| scope.contains(key));
        }
        let mut specs = specs(&self.addons);
        specs.retain(|id, _| !self.spared.contains(id));
        self.statuses.retain(|id, _| specs.contains_key(id));
        let mut before = std::mem::take(&mut self.watched);
        for (namespace, ids) in lists::collections(specs.keys().cloned().collect::<Vec<_>>()) {
            let Some(collection) = ids
                .first()
                .map(|id| (id.group.clone(), id.kind.clone(), namespace))
            else {
                continue;
            };
            let specs: WatchSpecs = ids.iter().filter_map(|id| specs.remove_entry(id)).collect();
            let unchanged = before
                .remove(&collection)
                .filter(|watched| *watched.specs == specs);
            let watched = unchanged.unwrap_or_else(|| self.watch(&collection.2, specs));
            self.watched.insert(collection, watched);
        }
    }

    /// Verdicts stand until the new watcher has its own, and save it reading what has not changed.
    fn watch(&mut self, namespace: &str, specs: WatchSpecs) -> Watched {
        let mut result = WatchResult::default();
        for id in specs.keys() {
            if let Some(status) = self.statuses.get_mut(id) {
                status.object.drift = None;
                result.statuses.insert(id.clone(), status.clone());
            }
        }
        let specs = Rc::new(specs);
        let result = Rc::new(RefCell::new(result));
        let watcher = Watcher {
            cluster: self.cluster.clone(),
            discovery: self.discovery.clone(),
            namespace: namespace.to_owned(),
            specs: specs.clone(),
            result: result.clone(),
            changed: self.signal(),
            follows: self.follows,
        };
        Watched {
            specs,
            result,
            _task: watcher.spawn(),
        }
    }

    fn snapshot(&mut self, reports: Vec<CollectionResult>) -> StatusSnapshot {
        let all_reported = reports.len() == self.watched.len();
        let mut errors: Vec<String> = self.state_error.iter().cloned().collect();
        let mut unreadable = HashMap::new();
        for ((_, kind, _), specs, result) in reports {
            if let Some(error) = result
                .error
                .map(|error| format!("cannot read objects of kind {kind}: {error}"))
            {
                unreadable.extend(specs.keys().map(|id| (id.clone(), error.clone())));
                errors.push(error);
            }
            self.statuses.extend(result.statuses);
        }
        self.follow_pods();
        let needed = || self.pods.values().filter(|it| it.unneeded_since.is_none());
        errors.extend(
            needed()
                .filter_map(|it| it.findings.borrow().error.clone())
                .collect::<BTreeSet<_>>(),
        );
        errors.dedup();
        let next_look = Cell::new(
            self.pods
                .values()
                .filter_map(|it| Some(LINGER.saturating_sub(it.unneeded_since?.elapsed())))
                .min(),
        );
        let object = |id: &ObjectId| {
            if self.spared.contains(id) {
                return Some(ObjectStatus {
                    exists: true,
                    ..ObjectStatus::default()
                });
            }
            if let Some(why) = unreadable.get(id) {
                return Some(ObjectStatus {
                    health: health::unknown(why),
                    ..ObjectStatus::default()
                });
            }
            let object = self.statuses.get(id)?.object.clone();
            let Some(pods) = self.pods.get(id).filter(|it| it.unneeded_since.is_none()) else {
                return Some(object);
            };
            let findings = pods.findings.borrow();
            let (transit, restarts) = (findings.transit(&object.health), findings.restarts());
            let (health, deadline) = findings.explain(id, object.health);
            let left = deadline.map(|time| {
                time.duration_since(jiff::Timestamp::now())
                    .try_into()
                    .unwrap_or_default()
            });
            next_look.set(next_look.get().into_iter().chain(left).min());
            Some(ObjectStatus {
                health,
                transit,
                restarts,
                ..object
            })
        };
        let is_present = |id: &ObjectId| {
            self.statuses
                .get(id)
                .is_some_and(|status| status.object.exists)
        };
        let snapshot = StatusSnapshot {
            addons: self
                .addons
                .iter()
                .map(|(key, installed)| AddonView::new(key, installed, self.drift, object))
                .collect(),
            settled: all_reported && needed().all(|it| it.findings.borrow().is_settled()),
            is_state_unreadable: self.state_error.is_some(),
            cluster: self.cluster_uid.clone(),
            present_pki: self
                .addons
                .keys()
                .flat_map(|key| pki_ids(&key.name))
                .filter(is_present)
                .collect(),
            errors,
        };
        self.next_look = next_look.get();
        snapshot
    }

    fn follow_pods(&mut self) {
        let statuses = &self.statuses;
        self.pods.retain(
            |id, pods| match statuses.get(id).map(|status| &status.pods) {
                Some(Some(workload)) => {
                    pods.unneeded_since = None;
                    *workload == pods.workload
                }
                Some(None) => {
                    pods.follows
                        && pods.findings.borrow().pod_count() > MANY_PODS
                        && pods
                            .unneeded_since
                            .get_or_insert_with(Instant::now)
                            .elapsed()
                            < LINGER
                }
                None => false,
            },
        );
        let mut room =
            MAX_POD_WATCHES.saturating_sub(self.pods.values().filter(|pods| pods.follows).count());
        for (id, workload) in statuses
            .iter()
            .filter_map(|(id, status)| Some((id, status.pods.as_ref()?)))
        {
            let follows = self.follows && room > 0;
            if self
                .pods
                .get(id)
                .is_some_and(|pods| pods.follows || !follows)
            {
                continue;
            }
            room = room.saturating_sub(1);
            let findings = self
                .pods
                .get(id)
                .map(|pods| pods.findings.clone())
                .unwrap_or_default();
            let task = pods::spawn(
                self.cluster.clone(),
                id,
                workload,
                findings.clone(),
                self.signal(),
                follows,
            );
            self.pods.insert(
                id.clone(),
                PodWatch {
                    workload: workload.clone(),
                    findings,
                    unneeded_since: None,
                    follows,
                    _task: task,
                },
            );
        }
    }
}

/// Every object to watch. One that several addons list is judged as its owner says.
fn specs(addons: &BTreeMap<AddonKey, Installed>) -> WatchSpecs {
    let mut specs = WatchSpecs::new();
    for (key, installed) in addons {
        let Some(state) = installed.state() else {
            continue;
        };
        let is_verified = matches!(installed.lifecycle, Lifecycle::Verifying { .. });
        let pki = pki_ids(&key.name).map(|object| InventoryEntry {
            object,
            version: "v1".to_owned(),
            role: Role::Leftover,
            ..InventoryEntry::default()
        });
        for item in state
            .inventory
            .iter()
            .chain(pki.iter().filter(|_| state.settings.needs_pki))
        {
            if specs
                .get(&item.object)
                .is_none_or(|other| !other.item.is_declared() || item.role.is_owned())
            {
                specs.insert(
                    item.object.clone(),
                    WatchSpec {
                        item: item.clone(),
                        rules: state.settings.health.clone(),
                        is_verified,
                    },
                );
            }
        }
    }
    specs
}
