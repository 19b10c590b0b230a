//! Applies objects concurrently. Each waits only for its own Namespace and its own CRD, and the
//! CRDs that something waits for go ahead of the other CRDs.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{OnceCell, SetOnce};

use super::conflicts;
use super::progress::{AddonProgress, ApplyError};
use crate::addon::state::InventoryEntry;
use crate::cluster::Cluster;
use crate::health::{self, Context, Health};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::plan::drift;
use crate::plan::order::Stage;
use crate::plan::{AddonPlan, ApplyOp, Change, Plan};

/// The API server learns of a changed CRD or webhook through a watch of its own, a moment late.
pub const PROPAGATION: Duration = Duration::from_secs(2);

/// By position in the plan: the addon, then its step or its supply.
#[derive(Clone, Copy)]
pub enum Job {
    ApplyOp(usize, usize),
    Supply(usize, usize),
}

impl Job {
    /// The object, its resource, and whether that is known to be served.
    pub fn subject(self, plan: &Plan) -> (&ObjectId, &ApiResource, bool) {
        match self {
            Self::ApplyOp(a, s) => {
                let step = &plan.addons[a].steps[s];
                (&step.object.id, &step.resource, step.served)
            }
            Self::Supply(a, index) => {
                let (id, resource) = &plan.addons[a].prerequisites[index];
                (id, resource, id.group.is_empty())
            }
        }
    }
}

pub struct Sender<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    works: &'a [AddonProgress],
    admission_changed: bool,
    /// Namespaces and CRDs among the jobs, each set to whether it was applied.
    gates: HashMap<&'a ObjectId, SetOnce<bool>>,
    /// The CRDs of the `awaited` kinds.
    needed_crds: HashSet<ObjectId>,
    /// Kinds that are not served yet.
    awaited: HashMap<&'a ApiResource, OnceCell<Result<(), String>>>,
    spare_deletes: Cell<usize>,
}

impl<'a> Sender<'a> {
    pub fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        works: &'a [AddonProgress],
        admission_changed: bool,
    ) -> Self {
        Self {
            cluster,
            plan,
            works,
            admission_changed,
            gates: HashMap::new(),
            needed_crds: HashSet::new(),
            awaited: HashMap::new(),
            spare_deletes: Cell::new(plan.spare_deletes),
        }
    }

    /// Returns each job's entry for the inventory, and how many more deletes are allowed.
    pub async fn send(
        mut self,
        mut jobs: Vec<Job>,
    ) -> (Vec<(Job, Result<InventoryEntry, ApplyError>)>, usize) {
        for (id, resource, served) in jobs
            .iter()
            .map(|job| job.subject(self.plan))
            .collect::<HashSet<_>>()
        {
            if Stage::of(id) <= Stage::Crd {
                self.gates.insert(id, SetOnce::new());
            }
            if !served {
                self.awaited.entry(resource).or_default();
                self.needed_crds.insert(resource.crd_id());
            }
        }
        // Jobs start in this order, so none waits for one that has yet to start.
        jobs.sort_by_key(|job| {
            let (id, _, served) = job.subject(self.plan);
            (Stage::of(id), !served, !self.needed_crds.contains(id))
        });
        let results = self.cluster.each(jobs, async |job| {
            let result = self.run(job).await;
            if let Some(gate) = self.gates.get(job.subject(self.plan).0) {
                let _ = gate.set(result.is_ok());
            }
            (job, result)
        });
        (results.await, self.spare_deletes.get())
    }

    async fn run(&self, job: Job) -> Result<InventoryEntry, ApplyError> {
        let (id, resource, _) = job.subject(self.plan);
        self.passed(&ObjectId::new("", "Namespace", "", &id.namespace))
            .await;
        // The server accepts new CRDs one at a time, and a large one takes it long.
        if id.is_crd() && !self.needed_crds.contains(id) {
            for needed in &self.needed_crds {
                self.passed(needed).await;
            }
        }
        let crd_applied = self.passed(&resource.crd_id()).await;
        if let Some(served) = self.awaited.get(resource) {
            served
                .get_or_init(|| self.await_kind(id, resource, crd_applied))
                .await
                .clone()
                .map_err(ApplyError::Other)?;
        }
        match job {
            Job::ApplyOp(a, s) => {
                return self
                    .apply(a, &self.plan.addons[a].steps[s], crd_applied.is_some())
                    .await;
            }
            Job::Supply(..) if id.is_namespace() => {
                self.cluster.create_namespace(resource, &id.name).await?
            }
            Job::Supply(a, _) if id.is_secret() => {
                self.cluster
                    .create_ca(resource, &self.plan.addons[a].key.name)
                    .await?
            }
            Job::Supply(a, _) => {
                self.cluster
                    .create_issuer(resource, &self.plan.addons[a].key.name)
                    .await?
            }
        }
        Ok(InventoryEntry::default())
    }

    /// Waits for an object among the jobs, and says whether it was applied.
    async fn passed(&self, id: &ObjectId) -> Option<bool> {
        Some(*self.gates.get(id)?.wait().await)
    }

    /// The server takes a kind as soon as it has accepted its names, which can be seconds before
    /// discovery lists it. So this asks for the object, of which only a served kind can say "absent".
    async fn await_kind(
        &self,
        id: &ObjectId,
        resource: &ApiResource,
        crd_applied: Option<bool>,
    ) -> Result<(), String> {
        let crd = resource.crd_id();
        let patience = match crd_applied {
            Some(true) => self.cluster.timeout(),
            Some(false) => Duration::ZERO,
            None => PROPAGATION,
        };
        let is_served = async |patience| {
            self.cluster
                .poll(patience, async || {
                    match self.cluster.metadata(resource, id).await {
                        Err(error) if error.rejection() == Rejection::NotFound => None,
                        // Any other error is the apply's to meet and explain.
                        _ => Some(()),
                    }
                })
                .await
                .is_some()
        };
        if is_served(patience.min(PROPAGATION)).await {
            return Ok(());
        }
        let live = self
            .cluster
            .get::<Value>(&ApiResource::crds(), &crd)
            .await
            .map_err(|error| format!("its {crd} cannot be read: {error}"))?;
        match live.map(|live| {
            health::judge(
                &live,
                &Context {
                    rules: &[],
                    declares_conditions: false,
                },
            )
        }) {
            None if crd_applied.is_some() => Err(format!("its {crd} was not applied")),
            None => Err(format!(
                "the cluster has no {crd}; add the addon that has it to the channel"
            )),
            Some(Health::Unhealthy(cause)) => {
                Err(format!("its {crd} is not Established: {}", cause.message))
            }
            Some(_) if is_served(patience).await => Ok(()),
            Some(_) => Err(format!("its {crd} does not serve {} yet", resource.version)),
        }
    }

    async fn apply(
        &self,
        a: usize,
        step: &ApplyOp,
        crd_changed: bool,
    ) -> Result<InventoryEntry, ApplyError> {
        let (addon, id) = (&self.plan.addons[a], &step.object.id);
        if let Some(live) = &step.live {
            self.cluster.take_over(&step.resource, id, live).await?;
        }
        // A new workload or CRD has no status yet, and the reply to a CRD can be a megabyte.
        let is_blank =
            step.change == Change::Create && matches!(Stage::of(id), Stage::Crd | Stage::Workload);
        let send = async || {
            self.cluster
                .apply(
                    &step.resource,
                    &step.object,
                    !is_blank && health::needs_content(id, &addon.entry.health),
                )
                .await
        };
        let may_pass_soon = |error: &ApiError| match error.rejection() {
            Rejection::Invalid | Rejection::NotFound => crd_changed,
            Rejection::WebhookDown | Rejection::Denied => self.admission_changed,
            _ => false,
        };
        let settled = self
            .cluster
            .poll(PROPAGATION, async || {
                Some(send().await).filter(|reply| !reply.as_ref().is_err_and(may_pass_soon))
            })
            .await;
        let reply = match settled {
            Some(reply) => reply,
            None => send().await,
        };
        let (metadata, whole) = match reply {
            Err(error) if error.rejection() == Rejection::Immutable && addon.may_recreate(step) => {
                self.delete_for_recreation(&self.works[a], step, &error)
                    .await?;
                send().await?
            }
            reply => reply?,
        };
        tracing::debug!("addon {:?}: applied {id}", addon.key.name);
        check_reply(addon, &metadata, whole.as_ref())?;
        Ok(InventoryEntry {
            fields: drift::baseline(&metadata, &step.object.value()),
            uid: Some(metadata.uid),
            ..step.item.clone()
        })
    }

    async fn delete_for_recreation(
        &self,
        work: &AddonProgress,
        step: &ApplyOp,
        error: &ApiError,
    ) -> Result<(), ApplyError> {
        let id = &step.object.id;
        let not = |why: &str| ApplyError::Other(format!("{error}; it is not recreated, as {why}"));
        if !work.booked {
            return Err(not("the addon's state could not be written"));
        }
        if step.change != Change::Recreate {
            self.spare_deletes.set(
                self.spare_deletes
                    .get()
                    .checked_sub(1)
                    .ok_or_else(|| not("that would exceed --max-deletes"))?,
            );
        }
        let uid = conflicts::check_recreate(self.cluster, step, error)
            .await
            .map_err(ApplyError::Other)?;
        self.cluster.delete(&step.resource, id, &uid, None).await?;
        tracing::info!("deleted {id} to make it again");
        let has_gone = self.cluster.await_gone(&step.resource, id).await;
        has_gone.then_some(()).ok_or_else(|| {
            ApplyError::Other(
                "it was deleted to be made again, and a finalizer still holds it".to_owned(),
            )
        })
    }
}

/// kOps's gate on the record. A correction of drift has no record to hold back.
fn check_reply(
    addon: &AddonPlan,
    metadata: &Metadata,
    whole: Option<&Value>,
) -> Result<(), ApplyError> {
    let cause = match whole {
        Some(whole) => health::fails_apply(
            whole,
            &Context {
                rules: &addon.entry.health,
                declares_conditions: false,
            },
        ),
        None => metadata
            .is_terminating()
            .then(health::terminating)
            .and_then(|health| health.cause().cloned()),
    };
    match cause.filter(|_| addon.applies()) {
        Some(cause) => Err(ApplyError::Unhealthy(format!(
            "applied, but unhealthy: {}: {}",
            cause.reason, cause.message
        ))),
        None => Ok(()),
    }
}
