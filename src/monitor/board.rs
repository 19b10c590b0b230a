//! Starts and stops watchers as the books change, and puts their findings together.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::objects::{Brief, Briefs, Discovery, Findings, Sighting, Watcher};
use super::{Scope, ledger, pods};
use crate::channel::DriftMode;
use crate::cluster::{Cluster, lists};
use crate::fault::Fault;
use crate::health;
use crate::installed::Installed;
use crate::object::ObjectId;
use crate::picture::{AddonView, Picture, Sight};
use crate::pki::pki_ids;
use crate::record::AddonKey;
use crate::state::{Item, Role};
use crate::task::Task;

/// Changes that come together are judged together.
const GATHERING: Duration = Duration::from_millis(40);
const BOOKS_RETRY: Duration = Duration::from_secs(2);
/// Each watch is a connection. Further workloads have their pods read once.
const MAX_POD_WATCHES: usize = 64;

/// Group, kind, and a namespace or none for all.
type Collection = (String, String, String);
/// A watcher's findings at one moment, and which watcher's they are.
type Report = (Collection, Rc<Briefs>, Findings);

struct Watched {
    briefs: Rc<Briefs>,
    findings: Rc<RefCell<Findings>>,
    _task: Task,
}

struct PodWatch {
    selector: String,
    states: pods::States,
    follows: bool,
    _task: Task,
}

pub struct Board {
    cluster: Cluster,
    scope: watch::Receiver<Scope>,
    drift: DriftMode,
    follows: bool,
    discovery: Rc<Discovery>,
    wake: Rc<Notify>,
    books_are_stale: Rc<Cell<bool>>,
    addons: BTreeMap<AddonKey, Installed>,
    books_error: Option<String>,
    watched: BTreeMap<Collection, Watched>,
    pods: HashMap<ObjectId, PodWatch>,
    /// What was last taken from the watchers.
    sightings: HashMap<ObjectId, Sighting>,
}

impl Board {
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
            discovery: Rc::default(),
            wake: Rc::default(),
            books_are_stale: Rc::new(Cell::new(true)),
            addons: BTreeMap::new(),
            books_error: None,
            watched: BTreeMap::new(),
            pods: HashMap::new(),
            sightings: HashMap::new(),
        }
    }

    /// New drift or a deletion may be another runner's upgrade, which it notes in the books first.
    /// So the books are read again before either is believed.
    fn signal(&self) -> Rc<dyn Fn(bool)> {
        let (wake, stale) = (self.wake.clone(), self.books_are_stale.clone());
        Rc::new(move |read_books| {
            stale.set(stale.get() || read_books);
            wake.notify_one();
        })
    }

    pub async fn run(mut self, publish: watch::Sender<Rc<Picture>>) {
        let signal = self.signal();
        let _ledger = self
            .follows
            .then(|| Task::spawn(ledger::follow(self.cluster.clone(), move || signal(true))));
        let mut has_settled = false;
        loop {
            let mut reports = self.reports();
            if self.books_are_stale.replace(false) {
                self.read_books().await;
                reports.retain(|(collection, briefs, _)| {
                    self.watched
                        .get(collection)
                        .is_some_and(|watched| Rc::ptr_eq(&watched.briefs, briefs))
                });
            }
            let picture = self.picture(reports);
            has_settled |= picture.settled;
            if has_settled && **publish.borrow() != picture {
                publish.send_replace(Rc::new(picture));
            }
            tokio::select! {
                () = self.wake.notified() => {}
                Ok(()) = self.scope.changed() => self.books_are_stale.set(true),
                () = tokio::time::sleep(BOOKS_RETRY), if self.books_error.is_some() => self.books_are_stale.set(true),
            }
            tokio::time::sleep(GATHERING).await;
        }
    }

    fn reports(&self) -> Vec<Report> {
        let settled = self
            .watched
            .iter()
            .filter(|(_, watched)| watched.findings.borrow().settled);
        settled
            .map(|(collection, watched)| {
                (
                    collection.clone(),
                    watched.briefs.clone(),
                    watched.findings.borrow().clone(),
                )
            })
            .collect()
    }

    async fn read_books(&mut self) {
        let installation = self.cluster.installation().await;
        self.books_error = installation
            .as_ref()
            .err()
            .map(|error| Fault::reading_records(error).message);
        let Ok(installation) = installation else {
            return;
        };
        self.addons = installation.addons;
        if let Some(scope) = &*self.scope.borrow() {
            self.addons.retain(|key, _| scope.contains(key));
        }
        let mut briefs = briefs(&self.addons);
        self.sightings.retain(|id, _| briefs.contains_key(id));
        let mut before = std::mem::take(&mut self.watched);
        for (namespace, ids) in lists::collections(briefs.keys().cloned().collect::<Vec<_>>()) {
            let Some(collection) = ids
                .first()
                .map(|id| (id.group.clone(), id.kind.clone(), namespace))
            else {
                continue;
            };
            let briefs: Briefs = ids
                .iter()
                .filter_map(|id| briefs.remove_entry(id))
                .collect();
            let unchanged = before
                .remove(&collection)
                .filter(|watched| *watched.briefs == briefs);
            let watched = unchanged.unwrap_or_else(|| self.watch(&collection.2, briefs));
            self.watched.insert(collection, watched);
        }
    }

    /// Verdicts stand until the new watcher has its own, and spare it reading what has not changed.
    fn watch(&mut self, namespace: &str, briefs: Briefs) -> Watched {
        let mut findings = Findings::default();
        for id in briefs.keys() {
            if let Some(sighting) = self.sightings.get_mut(id) {
                sighting.sight.drift = None;
                findings.sightings.insert(id.clone(), sighting.clone());
            }
        }
        let (briefs, findings) = (Rc::new(briefs), Rc::new(RefCell::new(findings)));
        let watcher = Watcher {
            cluster: self.cluster.clone(),
            discovery: self.discovery.clone(),
            namespace: namespace.to_owned(),
            briefs: briefs.clone(),
            findings: findings.clone(),
            changed: self.signal(),
            follows: self.follows,
        };
        Watched {
            briefs,
            findings,
            _task: watcher.spawn(),
        }
    }

    fn picture(&mut self, reports: Vec<Report>) -> Picture {
        let all_reported = reports.len() == self.watched.len();
        let mut errors: Vec<String> = self.books_error.iter().cloned().collect();
        for ((_, kind, _), _, findings) in reports {
            errors.extend(
                findings
                    .error
                    .map(|error| format!("cannot read objects of kind {kind}: {error}")),
            );
            self.sightings.extend(findings.sightings);
        }
        errors.dedup();
        self.follow_pods();
        let sight = |id: &ObjectId| {
            let sight = self.sightings.get(id)?.sight.clone();
            let Some(pods) = self.pods.get(id) else {
                return Some(sight);
            };
            let health = match &*pods.states.borrow() {
                Some(states) => health::with_pods(sight.health, states.values()),
                None => health::before_pods(sight.health),
            };
            Some(Sight { health, ..sight })
        };
        let is_present = |id: &ObjectId| {
            self.sightings
                .get(id)
                .is_some_and(|sighting| sighting.sight.exists)
        };
        Picture {
            addons: self
                .addons
                .iter()
                .map(|(key, installed)| AddonView::new(key, installed, self.drift, sight))
                .collect(),
            settled: all_reported
                && self
                    .pods
                    .values()
                    .all(|pods| pods.states.borrow().is_some()),
            is_blind: self.books_error.is_some(),
            present_pki: self
                .addons
                .keys()
                .flat_map(|key| pki_ids(&key.name))
                .filter(is_present)
                .collect(),
            errors,
        }
    }

    fn follow_pods(&mut self) {
        let sightings = &self.sightings;
        self.pods.retain(|id, pods| {
            sightings
                .get(id)
                .is_some_and(|sighting| sighting.pods.as_ref() == Some(&pods.selector))
        });
        let mut room =
            MAX_POD_WATCHES.saturating_sub(self.pods.values().filter(|pods| pods.follows).count());
        for (id, selector) in sightings
            .iter()
            .filter_map(|(id, sighting)| Some((id, sighting.pods.as_ref()?)))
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
            let states = self
                .pods
                .get(id)
                .map(|pods| pods.states.clone())
                .unwrap_or_default();
            let task = pods::spawn(
                self.cluster.clone(),
                &id.namespace,
                selector,
                states.clone(),
                self.signal(),
                follows,
            );
            self.pods.insert(
                id.clone(),
                PodWatch {
                    selector: selector.clone(),
                    states,
                    follows,
                    _task: task,
                },
            );
        }
    }
}

/// Every object to watch. One that several addons list is judged as its owner says.
fn briefs(addons: &BTreeMap<AddonKey, Installed>) -> Briefs {
    let mut briefs = Briefs::new();
    for (key, state) in addons
        .iter()
        .filter_map(|(key, installed)| Some((key, installed.state()?)))
    {
        let pki = pki_ids(&key.name).map(|object| Item {
            object,
            version: "v1".to_owned(),
            role: Role::Leftover,
            ..Item::default()
        });
        for item in state
            .inventory
            .iter()
            .chain(pki.iter().filter(|_| state.settings.needs_pki))
        {
            if briefs
                .get(&item.object)
                .is_none_or(|other| !other.item.is_declared() || item.role.is_owned())
            {
                briefs.insert(
                    item.object.clone(),
                    Brief {
                        item: item.clone(),
                        rules: state.settings.health.clone(),
                    },
                );
            }
        }
    }
    briefs
}
