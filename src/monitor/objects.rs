//! Judges the addons' objects in one collection, and again whenever one of them changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Duration, Instant};

use super::persevere;
use crate::catalog::{Catalog, Resource};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::drift::{self, Drift};
use crate::health::{self, Cause, Context, Health, Rule};
use crate::metadata::{Metadata, Partial};
use crate::object::ObjectId;
use crate::picture::Sight;
use crate::plan::needs::Lookup;
use crate::rejection::{ApiError, Rejection};
use crate::selector::LabelSelector;
use crate::state::Item;
use crate::task::Task;

/// How often a kind that is not served is looked for again.
const UNSERVED_PAUSE: Duration = Duration::from_secs(5);

/// What to judge an object by. Of one that is not declared, only its presence matters.
#[derive(Clone, PartialEq)]
pub struct Brief {
    pub item: Item,
    pub rules: Vec<Rule>,
}

pub type Briefs = BTreeMap<ObjectId, Brief>;

#[derive(Clone, PartialEq)]
pub struct Sighting {
    pub sight: Sight,
    /// The selector of a workload that is not Ready.
    pub pods: Option<String>,
    /// The resource version and the rules that gave the verdict.
    basis: Option<(String, Vec<Rule>)>,
}

/// What a watcher has found so far.
#[derive(Clone, Default)]
pub struct Findings {
    pub sightings: HashMap<ObjectId, Sighting>,
    pub settled: bool,
    pub error: Option<String>,
}

/// Discovery, shared by all watchers, and read again when one of them finds it wanting.
#[derive(Default)]
pub struct Discovery(Mutex<Option<(Instant, Rc<Catalog>)>>);

impl Discovery {
    async fn catalog(
        &self,
        cluster: &Cluster,
        not_before: Option<Instant>,
    ) -> Result<Rc<Catalog>, ApiError> {
        let mut known = self.0.lock().await;
        if let Some((_, catalog)) = known
            .as_ref()
            .filter(|(asked, _)| not_before.is_none_or(|limit| *asked >= limit))
        {
            return Ok(catalog.clone());
        }
        let asked = Instant::now();
        Ok(known
            .insert((asked, Rc::new(cluster.catalog().await?)))
            .1
            .clone())
    }
}

pub struct Watcher {
    pub cluster: Cluster,
    pub discovery: Rc<Discovery>,
    pub namespace: String,
    pub briefs: Rc<Briefs>,
    pub findings: Rc<RefCell<Findings>>,
    /// Called after each change to the findings, with whether it may be another runner's doing.
    pub changed: Rc<dyn Fn(bool)>,
    pub follows: bool,
}

impl Watcher {
    pub fn spawn(self) -> Task {
        let mut distrust = None;
        Task::spawn(persevere(self.follows, async move || {
            let Err(error) = self.sync_and_follow(distrust).await else {
                return;
            };
            distrust = (error.rejection() == Rejection::NotFound).then(Instant::now);
            // An expired resource version is routine, and the next list mends it.
            if !self.follows || error.status().is_none_or(|status| status.code != 410) {
                self.report(Some(error.to_string()), false);
            }
        }))
    }

    fn report(&self, error: Option<String>, is_suspect: bool) {
        let mut findings = self.findings.borrow_mut();
        (findings.settled, findings.error) = (true, error);
        (self.changed)(is_suspect);
    }

    async fn locate(&self, distrust: Option<Instant>) -> Result<Option<Resource>, ApiError> {
        let Some(brief) = self.briefs.values().next() else {
            return Ok(None);
        };
        let (id, lookup) = Lookup::of(&brief.item);
        let started = Instant::now();
        let mut catalog = self.discovery.catalog(&self.cluster, distrust).await?;
        if !matches!(
            catalog.find(&id.group, &id.kind, &lookup.version),
            Ok(Some(_))
        ) {
            catalog = self.discovery.catalog(&self.cluster, Some(started)).await?;
        }
        self.cluster.locate(&catalog, &id, &lookup).await
    }

    async fn sync_and_follow(&self, distrust: Option<Instant>) -> Result<(), ApiError> {
        let Some(resource) = self.locate(distrust).await? else {
            self.note(self.briefs.values().map(|brief| (brief, absent(brief))));
            tokio::time::sleep(UNSERVED_PAUSE).await;
            return Ok(());
        };
        let declares_conditions = OnceCell::new();
        let (query, version) = {
            let ids: BTreeSet<ObjectId> = self.briefs.keys().cloned().collect();
            let query = Query::covering(&resource, &self.namespace, &ids);
            let (found, version) = self.cluster.find(&query, &ids).await?;
            let look = async |(id, brief)| {
                self.look(&resource, brief, found.get(id), &declares_conditions)
                    .await
            };
            let sightings: Vec<Sighting> = self
                .cluster
                .each(&*self.briefs, look)
                .await
                .into_iter()
                .collect::<Result<_, _>>()?;
            self.note(self.briefs.values().zip(sightings));
            (query, version)
        };
        if !self.follows {
            return Ok(());
        }
        let mut watch = self.cluster.watch(&query, version);
        loop {
            let event = watch.next::<Partial>().await?;
            let live = &event.object.metadata;
            if let Some(brief) = self.briefs.get(&resource.id(&live.namespace, &live.name)) {
                self.note([(
                    brief,
                    self.look(
                        &resource,
                        brief,
                        event.exists.then_some(live),
                        &declares_conditions,
                    )
                    .await?,
                )]);
            }
        }
    }

    fn note<'a>(&self, sightings: impl IntoIterator<Item = (&'a Brief, Sighting)>) {
        let mut is_suspect = false;
        for (brief, sighting) in sightings {
            let now = signs_of_meddling(&sighting.sight);
            let before = self
                .findings
                .borrow_mut()
                .sightings
                .insert(brief.item.object.clone(), sighting);
            is_suspect |=
                now.is_some() && now != before.and_then(|before| signs_of_meddling(&before.sight));
        }
        self.report(None, is_suspect);
    }

    async fn look(
        &self,
        resource: &Resource,
        brief: &Brief,
        live: Option<&Metadata>,
        declares_conditions: &OnceCell<bool>,
    ) -> Result<Sighting, ApiError> {
        let id = &brief.item.object;
        let Some(live) = live else {
            return Ok(absent(brief));
        };
        let drift = drift::detect(&brief.item, Some(live));
        let mut sighting = Sighting {
            sight: Sight {
                exists: true,
                health: Health::Ready(None),
                drift,
            },
            pods: None,
            basis: None,
        };
        // A pending object may be going so that it can be made again. If it stays, the pass fails.
        if !brief.item.is_declared() || (brief.item.pending && live.is_terminating()) {
            sighting.sight.health = not_applied();
            return Ok(sighting);
        }
        if !health::needs_content(id, &brief.rules) {
            if live.is_terminating() {
                sighting.sight.health = health::terminating();
            }
            return Ok(sighting);
        }
        sighting.basis = Some((live.resource_version.clone(), brief.rules.clone()));
        let known = self
            .findings
            .borrow()
            .sightings
            .get(id)
            .filter(|known| known.basis == sighting.basis)
            .cloned();
        if let Some(known) = known {
            (sighting.sight.health, sighting.pods) = (known.sight.health, known.pods);
            return Ok(sighting);
        }
        let Some(object) = self.cluster.get::<Value>(resource, id).await? else {
            return Ok(absent(brief));
        };
        if brief.item.pending && object["metadata"]["deletionTimestamp"].is_string() {
            sighting.sight.health = not_applied();
            return Ok(sighting);
        }
        let declares_conditions = health::lacks_status(&object)
            && *declares_conditions
                .get_or_try_init(|| self.declares_conditions(resource))
                .await?;
        sighting.sight.health = health::judge(
            &object,
            &Context {
                rules: &brief.rules,
                declares_conditions,
            },
        );
        let selector = health::pod_selector(&object).filter(|_| !sighting.sight.health.is_ready());
        sighting.pods = selector
            .and_then(LabelSelector::from_object)
            .map(|selector| selector.to_string());
        Ok(sighting)
    }

    async fn declares_conditions(&self, resource: &Resource) -> Result<bool, ApiError> {
        let crd = self
            .cluster
            .get::<Value>(&Resource::crds(), &resource.crd_id())
            .await?;
        Ok(crd.is_some_and(|crd| health::declares_conditions(&crd, &resource.version)))
    }
}

/// Whether it exists, whether it is being deleted, and its drift, unless all is as it was applied.
fn signs_of_meddling(sight: &Sight) -> Option<(bool, bool, Option<Drift>)> {
    let signs = (
        sight.exists,
        sight.health == health::terminating(),
        sight.drift.clone(),
    );
    Some(signs).filter(|signs| *signs != (true, false, None))
}

/// An undeclared object has this too, as its verdict stands for a moment once it is declared again.
fn not_applied() -> Health {
    Health::Progressing(Cause::new("NotApplied", "it has yet to be applied"))
}

fn absent(brief: &Brief) -> Sighting {
    let item = &brief.item;
    let health = match item.pending || !item.is_declared() {
        true => not_applied(),
        false => health::missing(&item.object),
    };
    Sighting {
        sight: Sight {
            exists: false,
            health,
            drift: drift::detect(item, None),
        },
        pods: None,
        basis: None,
    }
}
