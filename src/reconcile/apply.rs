//! Applies objects concurrently. Each waits only for its own Namespace and its own CRD, and the
//! CRDs that something waits for go ahead of the other CRDs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{OnceCell, SetOnce};

use super::progress::{AddonProgress, Phase};
use super::{conflicts, send};
use crate::addon::state::{InventoryEntry, LastApply};
use crate::cluster::{Cluster, PROPAGATION};
use crate::health::{self, Context, Health};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::plan::error::{Problem, RecreateError, Unsendable};
use crate::plan::order::{ADMISSION, Stage};
use crate::plan::{
    AddonPlan, ApplyOp, Change, OpIndex, Plan, drift, existing, explain, ownership, prune,
};
use crate::runtime::activity::Activity;

#[derive(Clone, Copy)]
pub enum Job {
    Apply(OpIndex),
    Prerequisite(OpIndex),
    Claim(OpIndex),
}

impl Job {
    fn addon(self, plan: &Plan) -> &str {
        let (Self::Apply((a, _)) | Self::Prerequisite((a, _)) | Self::Claim((a, _))) = self;
        &plan.addons[a].key.name
    }

    /// The object, its resource, and whether that is known to be served.
    fn subject(self, plan: &Plan) -> (&ObjectId, &ApiResource, bool) {
        match self {
            Self::Apply(at) => {
                let op = plan.apply(at);
                (&op.object.id, &op.resource, op.served)
            }
            Self::Claim((a, index)) => {
                let (id, resource, _) = &plan.addons[a].claims[index];
                (id, resource, true)
            }
            Self::Prerequisite((a, index)) => {
                let (id, resource) = &plan.addons[a].prerequisites[index];
                (id, resource, id.group.is_empty())
            }
        }
    }
}

pub struct Applier<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    progress: &'a [AddonProgress],
    /// Namespaces, CRDs and ServiceAccounts among the jobs, each set to whether it was applied.
    gates: HashMap<&'a ObjectId, SetOnce<bool>>,
    /// The CRDs of the `awaited` kinds.
    needed_crds: HashSet<ObjectId>,
    /// Kinds that are not served yet.
    awaited: HashMap<&'a ApiResource, OnceCell<Result<(), Unsendable>>>,
    effects: RefCell<Effects>,
}

/// What the jobs have done beside their own results.
#[derive(Default)]
pub struct Effects {
    /// Each with the position of its addon.
    pub recreated: Vec<(usize, ObjectId)>,
    /// From the API server.
    pub warnings: Vec<(OpIndex, String)>,
}

impl<'a> Applier<'a> {
    pub fn new(cluster: &'a Cluster, plan: &'a Plan, progress: &'a [AddonProgress]) -> Self {
        Self {
            cluster,
            plan,
            progress,
            gates: HashMap::new(),
            needed_crds: HashSet::new(),
            awaited: HashMap::new(),
            effects: RefCell::default(),
        }
    }

    /// Returns each job's entry for the inventory.
    pub async fn run(
        mut self,
        mut jobs: Vec<Job>,
    ) -> (Vec<(Job, Result<InventoryEntry, Problem>)>, Effects) {
        for (id, resource, served) in jobs
            .iter()
            .map(|job| job.subject(self.plan))
            .collect::<HashSet<_>>()
        {
            if Stage::of(id) <= Stage::Crd || id.group_kind() == ("", "ServiceAccount") {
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
            (
                Stage::of(id),
                id.is_secret(),
                !served,
                !self.needed_crds.contains(id),
            )
        });
        // The server takes a while over the first request for a new kind, so that is made as soon as
        // the CRD is applied, and not when the turn of custom resources comes.
        let subjects: HashMap<_, _> = jobs
            .iter()
            .map(|job| job.subject(self.plan))
            .filter(|(_, resource, served)| !served && self.gates.contains_key(&resource.crd_id()))
            .map(|(id, resource, _)| (resource, id))
            .collect();
        let kinds = self.cluster.each(subjects, async |(resource, id)| {
            drop(self.kind_is_served(id, resource).await)
        });
        let results = self.cluster.each_counted(
            "applying",
            jobs,
            |job| job.addon(self.plan),
            async |job| {
                let result = self.run_one(job).await;
                if let Some(gate) = self.gates.get(job.subject(self.plan).0) {
                    let _ = gate.set(result.is_ok());
                }
                (job, result)
            },
        );
        (futures::join!(results, kinds).0, self.effects.take())
    }

    async fn run_one(&self, job: Job) -> Result<InventoryEntry, Problem> {
        let (id, resource, _) = job.subject(self.plan);
        let waiting = self.cluster.activities().begin(
            job.addon(self.plan),
            format!("{id} waits for the Namespaces and CRDs that come before it"),
        );
        self.passed(&ObjectId::of_namespace(&id.namespace)).await;
        // The server accepts new CRDs one at a time, and a large one takes it long.
        if id.is_crd() && !self.needed_crds.contains(id) {
            for needed in &self.needed_crds {
                self.passed(needed).await;
            }
        }
        let crd_applied = self.passed(&resource.crd_id()).await;
        if self.awaited.contains_key(resource) {
            waiting.set(format!("waiting for {} to be served", resource.crd_id()));
            self.kind_is_served(id, resource).await?;
        }
        waiting.set(format!("waiting for the API server to accept {id}"));
        match job {
            Job::Apply(at) => return self.apply(at, crd_applied.is_some(), &waiting).await,
            Job::Claim((a, index)) => {
                self.cluster
                    .annotate(resource, id, &self.plan.addons[a].claims[index].2)
                    .await?
            }
            Job::Prerequisite(_) if id.is_namespace() => {
                self.cluster.create_namespace(resource, &id.name).await?
            }
            Job::Prerequisite((a, _)) if id.is_secret() => {
                self.cluster
                    .create_ca(resource, &self.plan.addons[a].key.name)
                    .await?
            }
            Job::Prerequisite((a, _)) => {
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

    /// All the objects of a kind share one wait.
    async fn kind_is_served(
        &self,
        id: &ObjectId,
        resource: &ApiResource,
    ) -> Result<(), Unsendable> {
        let Some(served) = self.awaited.get(resource) else {
            return Ok(());
        };
        let crd_applied = self.passed(&resource.crd_id()).await;
        served
            .get_or_init(|| self.await_kind(id, resource, crd_applied))
            .await
            .clone()
    }

    /// The server takes a kind as soon as it has accepted its names, which can be seconds before
    /// discovery lists it. So this asks for the object, of which only a served kind can say "absent".
    async fn await_kind(
        &self,
        id: &ObjectId,
        resource: &ApiResource,
        crd_applied: Option<bool>,
    ) -> Result<(), Unsendable> {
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
            .map_err(|error| Unsendable::CrdUnreadable(crd.clone(), error))?;
        match live.map(|live| Health::of(&live)) {
            None if crd_applied.is_some() => Err(Unsendable::CrdNotApplied(crd)),
            None => Err(Unsendable::CrdMissing(crd)),
            Some(Health::Unhealthy(cause)) => {
                Err(Unsendable::CrdNotEstablished(crd, cause.message))
            }
            Some(_) if is_served(patience).await => Ok(()),
            Some(_) => Err(Unsendable::CrdLacksVersion(crd, resource.version.clone())),
        }
    }

    async fn apply(
        &self,
        at: OpIndex,
        crd_changed: bool,
        waiting: &Activity,
    ) -> Result<InventoryEntry, Problem> {
        let (a, op) = (at.0, self.plan.apply(at));
        let (addon, id) = (&self.plan.addons[a], &op.object.id);
        // The token controller deletes a Secret whose ServiceAccount it cannot find.
        if id.is_secret() && op.object.mentions("kubernetes.io/service-account-token") {
            let secret = op.object.value();
            let name = text_at(
                &secret,
                "/metadata/annotations/kubernetes.io~1service-account.name",
            );
            self.passed(&ObjectId::new("", "ServiceAccount", &id.namespace, name))
                .await;
        }
        let found = self.mark_found(op).await?;
        send::hand_over(self.cluster, op).await?;
        // A new workload or CRD has no status yet, and the reply to a CRD can be a megabyte.
        let is_blank =
            op.change == Change::Create && matches!(Stage::of(id), Stage::Crd | Stage::Workload);
        let with_status = !is_blank && health::needs_content(id, &addon.entry.health);
        let send = async || {
            let sent = async |cluster: &Cluster| {
                let apply =
                    async |object: &Object| cluster.apply(&op.resource, object, with_status).await;
                send::send(cluster, op, apply).await
            };
            let (reply, warnings) = self.cluster.with_warnings(sent).await;
            let warnings = warnings.into_iter().map(|text| (at, text));
            self.effects.borrow_mut().warnings.extend(warnings);
            reply
        };
        let may_pass_soon = |error: &ApiError| {
            crd_changed && matches!(error.rejection(), Rejection::Invalid | Rejection::NotFound)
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
        let reply = match (reply, &op.live) {
            (Err(error), Some(live)) if error.rejection() == Rejection::OldManagedFields => {
                let version = op.resource.api_version();
                self.cluster
                    .rewrite_managers(&op.resource, id, live, |live| {
                        ownership::at_version(live, &version)
                    })
                    .await?;
                send().await
            }
            (Err(error), _) if send::clears_obstacles(self.cluster, op, &error).await? => {
                send().await
            }
            (reply, _) => reply,
        };
        let (metadata, whole) = match reply {
            Err(error)
                if error.rejection() == Rejection::Immutable && op.change == Change::Recreate =>
            {
                waiting.set(format!("waiting for {id} to go, to make it again"));
                self.delete_for_recreation(a, op, error).await?;
                send().await?
            }
            reply => reply?,
        };
        tracing::debug!("addon {:?}: applied {id}", addon.key.name);
        if id.group == ADMISSION && op.live.is_some() {
            self.cluster.note_admission_change();
        }
        if let Some(marks) = found.and_then(|before| existing::marks_after(&before, &metadata)) {
            self.cluster.annotate(&op.resource, id, &marks).await?;
        }
        check_reply(addon, &metadata, whole, self.cluster.is_decrypted(id))?;
        let paths = drift::baseline_ignoring(&metadata, &op.object.value(), &op.ignored);
        Ok(InventoryEntry {
            fields: drift::stored(&op.entry, &metadata, paths),
            last_apply: Some(LastApply::of(&metadata, op.entry.is_decrypted())),
            uid: Some(metadata.uid),
            ..op.entry.clone()
        })
    }

    /// Marks an object that we found, before it is first changed. Returns it as it was.
    async fn mark_found(&self, op: &ApplyOp) -> Result<Option<Value>, ApiError> {
        let id = &op.object.id;
        // A system Namespace is never deleted, so it needs no mark.
        if !op.entry.found || prune::is_system_namespace(id) {
            return Ok(None);
        }
        let live: Option<Value> = self.cluster.get(&op.resource, id).await?;
        if let Some(marks) = live
            .as_ref()
            .and_then(|live| existing::marks_before(&Metadata::of(live), &op.object.value()))
        {
            self.cluster.annotate(&op.resource, id, &marks).await?;
        }
        Ok(live)
    }

    async fn delete_for_recreation(
        &self,
        a: usize,
        op: &ApplyOp,
        error: ApiError,
    ) -> Result<(), Problem> {
        let id = &op.object.id;
        if self.progress[a].phase != Phase::Begun {
            let fields = explain::immutable_fields(&error);
            return Err(Problem::NotRecreated(fields, RecreateError::Untracked));
        }
        let uid = conflicts::check_recreate(self.cluster, op, &error).await?;
        self.cluster.delete(&op.resource, id, &uid, None).await?;
        self.effects.borrow_mut().recreated.push((a, id.clone()));
        tracing::info!("deleted {id} to make it again");
        let has_gone = self.cluster.await_gone(&op.resource, id).await;
        has_gone.then_some(()).ok_or(Problem::HeldByFinalizer)
    }
}

/// kOps's gate on the record. A correction of drift has no record to hold back.
fn check_reply(
    addon: &AddonPlan,
    metadata: &Metadata,
    whole: Option<Value>,
    is_decrypted: bool,
) -> Result<(), Problem> {
    let cause = match whole {
        Some(whole) => health::fails_apply(
            &whole,
            &Context {
                rules: &addon.entry.health,
                is_decrypted,
                ..Context::default()
            },
        ),
        None => metadata
            .is_terminating()
            .then(health::terminating)
            .and_then(|health| health.cause().cloned()),
    };
    cause
        .filter(|_| addon.action.applies_revision())
        .map_or(Ok(()), |cause| Err(Problem::Unhealthy(cause)))
}
