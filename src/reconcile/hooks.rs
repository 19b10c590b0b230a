//! Runs the hooks of a plan. A pass takes them as far as it can without waiting, and stores where it got to.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::execution::Execution;
use super::progress::{AddonProgress, Phase};
use super::writer::Writer;
use super::{cascade, prune, send};
use crate::addon::hooks::{Hook, HookPhase, HookProgress, ON_FAILURE, ON_SUCCESS, RUN_ANNOTATION};
use crate::cluster::lists::Query;
use crate::cluster::{Cluster, PROPAGATION};
use crate::health::{self, Context, Health, reason};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::pod::Controller;
use crate::k8s::selector::LabelSelector;
use crate::plan::error::{Error, Problem, Step, Unsendable};
use crate::plan::outcome::{AwaitedHook, Event, Wait};
use crate::plan::prune::{Guard, PendingDeletes, PruneDecision, PruneReason, keeps_hook};
use crate::plan::{AddonPlan, ApplyOp, Change, HookOp, HookStep, Plan, PruneOp};

enum Status {
    Succeeded,
    Running(String),
    Failed(String),
}

fn verdict(cluster: &Cluster, live: &Value) -> Health {
    let context = Context {
        is_decrypted: cluster.is_decrypted(&ObjectId::of(live)),
        ..Context::default()
    };
    health::judge(live, &context)
}

/// How a Job or a Pod is doing by its own status.
fn own_status(cluster: &Cluster, live: &Value) -> Status {
    let (health, phase) = (verdict(cluster, live), text_at(live, "/status/phase"));
    let (code, message) = health
        .cause()
        .map(|it| (it.reason.as_str(), it.message.clone()))
        .unwrap_or_default();
    match live["kind"] == "Pod" {
        true if phase == "Succeeded" => Status::Succeeded,
        false if health.is_ready() && code != reason::PAUSED => Status::Succeeded,
        _ if phase == "Failed" || code == reason::JOB_FAILED => Status::Failed(message),
        _ => Status::Running(message),
    }
}

/// The same, with what a Job's pods say.
async fn status(cluster: &Cluster, live: &Value) -> Status {
    let own = own_status(cluster, live);
    let selector = health::pod_selector(live).and_then(LabelSelector::from_object);
    let (Some(selector), Status::Running(why) | Status::Failed(why)) = (selector, &own) else {
        return own;
    };
    let query = Query {
        labels: selector.to_string(),
        whole: true,
        ..Query::new(
            &ApiResource::core("Pod"),
            text_at(live, "/metadata/namespace"),
        )
    };
    let (id, mut pods) = (ObjectId::of(live), Vec::new());
    // Its own status stands if they cannot be read.
    let _ = cluster
        .list(&query, |pod: Value| {
            if Controller::counts_for(&pod, &id) {
                pods.extend(health::pod_state_of(&pod, cluster.is_decrypted(&id)));
            }
        })
        .await;
    let why = health::with_pods(verdict(cluster, live), &pods)
        .cause()
        .map_or(why.clone(), |it| it.message.clone());
    if matches!(own, Status::Failed(_)) {
        Status::Failed(why)
    } else {
        Status::Running(why)
    }
}

/// Returns when one of the hooks has ended.
pub async fn until_one_ends(cluster: &Cluster, hooks: Vec<&AwaitedHook>) {
    if hooks.is_empty() {
        return std::future::pending().await;
    }
    let has_ended = async |hook: &&AwaitedHook| {
        let live = cluster.get::<Value>(&hook.resource, &hook.id).await;
        live.is_ok_and(|live| {
            live.is_none_or(|it| !matches!(own_status(cluster, &it), Status::Running(_)))
        })
    };
    let any_has_ended = async || {
        cluster
            .each(&hooks, has_ended)
            .await
            .contains(&true)
            .then_some(())
    };
    cluster.poll(Duration::MAX, any_has_ended).await;
}

/// One phase of one addon's hooks.
struct HookRun<'a> {
    writer: &'a Writer,
    plan: &'a Plan,
    addon: &'a AddonPlan,
    progress: &'a mut AddonProgress,
    hooks: HookProgress,
}

impl HookRun<'_> {
    fn note(&mut self) {
        if let Some(hooks) = self.progress.draft.state_mut().lifecycle.hooks_mut() {
            *hooks = self.hooks.clone();
        }
    }

    async fn save(&mut self) -> Result<(), Problem> {
        self.note();
        self.writer.store(&mut self.progress.draft, false).await
    }

    /// Deletes an object as a prune would. The result is the guard that has kept it.
    async fn delete(
        &mut self,
        op: &HookOp,
        resource: &ApiResource,
        live: &Metadata,
    ) -> Result<Option<Guard>, Problem> {
        let id = &op.hook.object.id;
        let delete = PruneOp {
            id: id.clone(),
            resource: resource.clone(),
            resource_version: live.resource_version.clone(),
            decision: PruneDecision::Delete {
                uid: live.uid.clone(),
            },
            selectors: Vec::new(),
            diff: None,
        };
        let guard = prune::delete(self.writer, &delete, PruneReason::Hook).await;
        let guard = guard.map_err(|error| Problem::Request(Step::Delete, error))?;
        if guard.is_none() {
            self.progress.events.push(Event::Replaced(id.clone()));
        }
        Ok(guard)
    }

    /// Deletes this run's objects of the hooks that have the policy, unless something that must stay
    /// would go along. What a hook owns is known only once it has run.
    async fn delete_by_policy(&mut self, ops: &[&HookOp], policy: &str) -> Result<(), Problem> {
        let mut found = Vec::new();
        for op in ops.iter().rev().filter(|op| op.is_deleted(policy)) {
            let Some(resource) = &op.resource else {
                continue;
            };
            let live = self.writer.metadata(resource, &op.hook.object.id).await?;
            let is_ours = |live: &Metadata| {
                live.annotations
                    .get(RUN_ANNOTATION)
                    .is_some_and(|it| it.starts_with(&self.hooks.run))
            };
            found.extend(live.filter(is_ours).map(|live| (*op, resource, live)));
        }
        let ids = found
            .iter()
            .map(|(op, _, live)| (live.uid.clone(), op.hook.object.id.clone()));
        let pending: PendingDeletes = ids.collect();
        let cascades = cascade::read(self.writer, &Vec::from_iter(pending.values()), true).await;
        let is_declared = |id: &_| {
            self.plan
                .addons
                .iter()
                .any(|addon| addon.state.declares(id))
        };
        let mut protected = cascades.protected(&pending, is_declared);
        for (op, resource, live) in found {
            let id = &op.hook.object.id;
            let guard = match protected
                .remove(&live.uid)
                .or_else(|| cascades.unknown_dependents(id))
            {
                Some(guard @ Guard::Deferred(_)) => return Err(Problem::NotDeleted(guard)),
                Some(guard) => Some(guard),
                None => match keeps_hook(id, &live) {
                    None => self.delete(op, resource, &live).await?,
                    guard => guard,
                },
            };
            self.progress
                .events
                .extend(guard.map(|guard| Event::Kept(id.clone(), guard)));
        }
        Ok(())
    }

    /// Sends the object as this run's. A Job's TTL could take it away before its result is seen, so
    /// that is left out until it `has_ended`.
    async fn send(
        &self,
        resource: &ApiResource,
        object: &Object,
        token: &str,
        has_ended: bool,
    ) -> Result<Value, ApiError> {
        let mut value = object.value();
        value["metadata"]["annotations"][RUN_ANNOTATION] = json!(token);
        if let Some(Value::Object(spec)) = value
            .get_mut("spec")
            .filter(|_| !has_ended && object.id.kind == "Job")
        {
            spec.remove("ttlSecondsAfterFinished");
        }
        let (_, whole) = self
            .writer
            .apply(resource, &object.with_value(&value), true)
            .await?;
        Ok(whole.unwrap_or_default())
    }

    async fn start(&mut self, op: &HookOp, apply: &ApplyOp, token: &str) -> Result<Value, Problem> {
        let (writer, id, resource) = (self.writer, &apply.object.id, &apply.resource);
        if let Some(live) = apply
            .live
            .as_ref()
            .filter(|_| apply.change == Change::Recreate)
        {
            // The old one goes only once the server has said that it would take the new one.
            send::check_creation(writer, apply).await?;
            match self.delete(op, resource, live).await? {
                Some(Guard::NotOurs) => return Err(Problem::Changed),
                Some(guard) if Hook::runs(id) => return Err(Problem::HookKept(guard)),
                None if !writer.await_gone(resource, id).await => {
                    return Err(Problem::HeldByFinalizer);
                }
                _ => {}
            }
        }
        let send = async |object: &Object| self.send(resource, object, token, false).await;
        // Its CRD may have been applied only a moment ago.
        let is_early = |it: &ApiError| !apply.served && it.rejection() == Rejection::NotFound;
        let sent = async || {
            Some(send::send(writer, apply, send).await)
                .filter(|it| !it.as_ref().is_err_and(is_early))
        };
        match writer.poll(5 * PROPAGATION, sent).await {
            Some(sent) => sent.map_err(|error| self.addon.explain(apply, error.into())),
            None => {
                Err(Unsendable::CrdLacksVersion(resource.crd_id(), resource.version.clone()).into())
            }
        }
    }

    async fn status(
        &mut self,
        op: &HookOp,
        resource: &ApiResource,
        token: &str,
    ) -> Result<Status, Problem> {
        let (id, addon) = (&op.hook.object.id, self.addon);
        let live = match op.step {
            HookStep::Send(index) if self.hooks.started && addon.applies[index].live.is_none() => {
                None
            }
            HookStep::Send(index) => Some(self.start(op, &addon.applies[index], token).await?),
            HookStep::Started if Hook::runs(id) => self.writer.get(resource, id).await?,
            _ => return Ok(Status::Succeeded),
        };
        Ok(match live {
            None => Status::Failed("it was deleted before it was seen to complete".to_owned()),
            Some(live) if Hook::runs(id) => status(self.writer, &live).await,
            Some(_) => Status::Succeeded,
        })
    }

    /// Takes the next hook as far as it goes now. Returns it if it has to be waited for.
    async fn step(&mut self, op: &HookOp) -> Result<Option<AwaitedHook>, Problem> {
        let (object, token) = (&op.hook.object, self.hooks.token(op.phase, self.hooks.done));
        let unserved = || {
            Unsendable::KindNotServed(
                format!("{}/{}", object.id.group, object.version),
                String::new(),
            )
        };
        let resource = op.resource.as_ref().ok_or_else(unserved)?;
        self.hooks
            .retry_at
            .take_if(|time| *time <= Timestamp::now());
        if self.hooks.retry_at.is_none() {
            let name = format!("{} hook {}", op.event, object.id);
            let status = self.status(op, resource, &token).await?;
            match &status {
                Status::Succeeded => self.hooks.note_success(),
                Status::Running(why) => {
                    self.hooks.started = true;
                    self.hooks.waiting = format!("{name}: {why}");
                }
                Status::Failed(why) => self
                    .hooks
                    .note_failure(format!("the {name} failed: {why}"), Timestamp::now()),
            }
            if Hook::runs(&object.id) {
                self.save().await?;
            }
            let has_ttl =
                op.step != HookStep::LeftAlone && object.mentions("\"ttlSecondsAfterFinished\"");
            match status {
                Status::Running(_) => {}
                Status::Failed(_) if op.is_deleted(ON_FAILURE) => {
                    self.delete_by_policy(&[op], ON_FAILURE).await?
                }
                _ if has_ttl && self.writer.metadata(resource, &object.id).await?.is_some() => {
                    self.send(resource, object, &token, true).await?;
                }
                _ => {}
            }
            if matches!(status, Status::Succeeded) {
                return Ok(None);
            }
        }
        Ok(Some(AwaitedHook {
            id: object.id.clone(),
            resource: resource.clone(),
            retry_at: self.hooks.retry_at,
            message: self.hooks.waiting.clone(),
        }))
    }

    /// Returns what the phase waits for, or `None` once it has ended.
    async fn run(&mut self) -> Result<Option<Wait>, Error> {
        let (addon, phase, first) = (self.addon, self.hooks.phase, self.hooks.done);
        let ops: Vec<&HookOp> = addon.hooks.iter().filter(|op| op.phase == phase).collect();
        while let Some(op) = ops.get(self.hooks.done) {
            // A hook that has ended since the plan was made may have brought the CRD of its kind.
            if op.step == HookStep::Unplanned && self.hooks.done > first {
                return Ok(Some(Wait::NewPlan));
            }
            let failed = |it| {
                addon.error_at(
                    &op.hook.object,
                    Problem::Hook(op.event.clone(), Box::new(it)),
                )
            };
            if let Some(awaited) = self.step(op).await.map_err(failed)? {
                return Ok(Some(Wait::Hook(awaited)));
            }
        }
        if ops.iter().any(|op| op.is_deleted(ON_SUCCESS)) {
            // Once their objects have gone, only the state says that they have run.
            let deleted = async {
                self.save().await?;
                self.delete_by_policy(&ops, ON_SUCCESS).await
            };
            let deleted = deleted.await;
            let problem = |it| Problem::HooksNotDeleted(self.hooks.event(phase), Box::new(it));
            deleted.map_err(|it| Error::of_addon(&addon.key, problem(it)))?;
        }
        self.hooks.phase = phase.next();
        self.hooks.done = 0;
        Ok(None)
    }
}

impl Execution<'_> {
    /// After an addon's `Pre` hooks, its other objects are left to the next plan.
    pub async fn run_hooks(&mut self, phase: HookPhase) {
        let (writer, plan) = (self.writer, self.plan);
        let run = async |(addon, progress): (&AddonPlan, &mut AddonProgress)| {
            let hooks = progress
                .draft
                .state
                .lifecycle
                .hooks()
                .filter(|it| it.phase == phase);
            let hooks = hooks
                .filter(|_| addon.hooks.iter().any(|op| op.phase == phase))?
                .clone();
            // Without its state, nothing would say that a hook has run.
            let may_run = progress.phase == Phase::Begun && progress.may_go_on();
            progress.is_suspended |= progress.is_open() && phase == HookPhase::Pre;
            let mut run = may_run.then_some(HookRun {
                writer,
                plan,
                addon,
                progress,
                hooks,
            })?;
            let result = run.run().await;
            run.note();
            let HookRun {
                progress, hooks, ..
            } = run;
            match result {
                Ok(None) if phase == HookPhase::Pre => progress.wait = Some(Wait::NewPlan),
                Ok(None) => {}
                Ok(Some(Wait::Hook(hook))) => {
                    if let Some(time) = hook.retry_at {
                        progress.errors.push(Error::of_addon(
                            &addon.key,
                            Problem::HookFailed(hooks.failure, time),
                        ));
                    }
                    progress.is_suspended |= hook.retry_at.is_none();
                    progress.wait = Some(Wait::Hook(hook));
                }
                Ok(Some(wait)) => {
                    progress.is_suspended = true;
                    progress.wait = Some(wait);
                }
                Err(error) => progress.errors.push(error),
            }
            Some(())
        };
        writer
            .each(plan.addons.iter().zip(&mut self.progress), run)
            .await;
    }
}
