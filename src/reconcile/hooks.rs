//! Runs Helm's hooks. A pass takes them as far as it can without waiting, and stores where it got to.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::execute::Execution;
use super::progress::{AddonProgress, Phase};
use super::state::store;
use crate::addon::error::Error;
use crate::addon::hooks::{HOOK_POINTER, Hook, HookPhase, HookProgress};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::health::{self, Health, reason};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::selector::LabelSelector;
use crate::plan::outcome::AwaitedHook;
use crate::plan::prune::{self, PruneCandidate, PruneDecision, PruneReason};
use crate::plan::{AddonPlan, Plan, resolve};

const RUN_ANNOTATION: &str = "channels.addons.k8s.io/hook-run";

#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API server does not serve its kind")]
    NotServed,
    #[error("an object of this name exists, and is no hook; delete or rename that one")]
    Foreign,
    #[error("the one from an earlier run is still there, as something keeps it from being deleted")]
    Undeletable,
    #[error("{}", .0.message)]
    State(Error),
}

enum Status {
    Succeeded,
    Running(String),
    Failed(String),
}

/// How a Job or a Pod is doing by its own status.
fn own_status(live: &Value) -> Status {
    let (health, phase) = (Health::of(live), text_at(live, "/status/phase"));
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
    let own = own_status(live);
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
    let mut pods = Vec::new();
    // Its own status stands if they cannot be read.
    let _ = cluster
        .list(&query, |pod: Value| pods.extend(health::pod_state(&pod)))
        .await;
    let why = health::with_pods(Health::of(live), &pods)
        .cause()
        .map_or(why.clone(), |it| it.message.clone());
    if matches!(own, Status::Failed(_)) {
        Status::Failed(why)
    } else {
        Status::Running(why)
    }
}

/// Returns when one of the hooks has ended, or is due to run again. It holds no Lease.
pub async fn until_one_ends(cluster: &Cluster, hooks: &[AwaitedHook]) {
    if hooks.is_empty() {
        return std::future::pending().await;
    }
    let has_ended = async |hook: &AwaitedHook| match hook.retry_at {
        Some(time) => time <= Timestamp::now(),
        None => cluster
            .get::<Value>(&hook.resource, &hook.id)
            .await
            .is_ok_and(|live| live.is_none_or(|it| !matches!(own_status(&it), Status::Running(_)))),
    };
    cluster
        .poll(Duration::MAX, async || {
            cluster
                .each(hooks, has_ended)
                .await
                .contains(&true)
                .then_some(())
        })
        .await;
}

/// One phase of one addon's hooks.
struct HookRun<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    addon: &'a AddonPlan,
    progress: &'a mut AddonProgress,
    hooks: HookProgress,
    discovery: &'a Discovery,
}

impl HookRun<'_> {
    async fn save(&mut self) -> Result<(), HookError> {
        self.progress.state_mut().hooks = Some(self.hooks.clone());
        store(self.cluster, self.progress)
            .await
            .map_err(HookError::State)
    }

    fn locate(&self, hook: &Hook) -> Result<(ApiResource, Object), HookError> {
        let mut object = hook.object.clone();
        let found = self
            .discovery
            .find(&object.id.group, &object.id.kind, &object.version)
            .map_err(ApiError::from)?;
        let resource = found
            .filter(|it| it.version == object.version)
            .ok_or(HookError::NotServed)?;
        resolve::place(&mut object, resource.namespaced, &self.addon.key.namespace);
        Ok((resource.clone(), object))
    }

    /// Deletes a hook's object, unless a guard would keep it from a prune. Returns whether it has gone.
    async fn delete(&self, resource: &ApiResource, id: &ObjectId) -> Result<bool, HookError> {
        let Some(live) = self.cluster.get::<Value>(resource, id).await? else {
            return Ok(true);
        };
        if live.pointer(HOOK_POINTER).is_none() {
            return Err(HookError::Foreign);
        }
        let live = Metadata::of(&live);
        let is_declared = self
            .plan
            .addons
            .iter()
            .any(|addon| addon.state.declares(id));
        let decision = prune::decide(&PruneCandidate {
            id,
            live: &live,
            reason: PruneReason::Selector,
        });
        if is_declared || !prune::may_recreate(id) || matches!(decision, PruneDecision::Keep(_)) {
            return Ok(false);
        }
        self.cluster.delete(resource, id, &live.uid, None).await?;
        Ok(self.cluster.await_gone(resource, id).await)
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
        if let Some(spec) = value
            .get_mut("spec")
            .and_then(Value::as_object_mut)
            .filter(|_| !has_ended && object.id.kind == "Job")
        {
            spec.remove("ttlSecondsAfterFinished");
        }
        Ok(self
            .cluster
            .apply(resource, &Object::new(&value, object.line), true)
            .await?
            .1
            .unwrap_or_default())
    }

    async fn start(
        &mut self,
        hook: &Hook,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<Status, HookError> {
        let live = self.cluster.get::<Value>(resource, &object.id).await?;
        let live = match live {
            Some(live) if live["metadata"]["annotations"][RUN_ANNOTATION] == self.hooks.token() => {
                live
            }
            None if self.hooks.started => {
                return Ok(Status::Failed(
                    "it was deleted before it was seen to complete".to_owned(),
                ));
            }
            live => {
                let is_replaced =
                    live.is_some() && (hook.runs() || hook.is_deleted("before-hook-creation"));
                if live.is_some_and(|it| it.pointer(HOOK_POINTER).is_none()) {
                    return Err(HookError::Foreign);
                } else if is_replaced && !self.delete(resource, &object.id).await? && hook.runs() {
                    return Err(HookError::Undeletable);
                }
                self.send(resource, object, &self.hooks.token(), false)
                    .await?
            }
        };
        Ok(if hook.runs() {
            status(self.cluster, &live).await
        } else {
            Status::Succeeded
        })
    }

    /// Takes the next hook as far as it goes now. Returns it if it has to be waited for.
    async fn step(&mut self, hook: &Hook) -> Result<Option<AwaitedHook>, HookError> {
        let (resource, object) = self.locate(hook)?;
        let (token, name) = (
            self.hooks.token(),
            format!("{} hook {}", self.hooks.event(self.hooks.phase), object.id),
        );
        if self
            .hooks
            .retry_at
            .take_if(|time| *time <= Timestamp::now())
            .is_some()
            || self.hooks.retry_at.is_none()
        {
            let status = self.start(hook, &resource, &object).await?;
            match &status {
                Status::Succeeded => self.hooks.note_success(),
                Status::Running(why) => {
                    (self.hooks.started, self.hooks.waiting) = (true, format!("{name}: {why}"))
                }
                Status::Failed(why) => self
                    .hooks
                    .note_failure(format!("the {name} failed: {why}"), Timestamp::now()),
            }
            if hook.runs() {
                self.save().await?;
            }
            let has_failed = matches!(status, Status::Failed(_));
            if has_failed && hook.is_deleted("hook-failed") {
                self.delete(&resource, &object.id).await?;
            } else if !matches!(status, Status::Running(_))
                && object.mentions("\"ttlSecondsAfterFinished\"")
                && self
                    .cluster
                    .metadata(&resource, &object.id)
                    .await?
                    .is_some()
            {
                self.send(&resource, &object, &token, true).await?;
            }
            if matches!(status, Status::Succeeded) {
                return Ok(None);
            }
        }
        let message = match self.hooks.retry_at {
            Some(time) => format!("{}; it may run again from {time:.0}", self.hooks.failure),
            None => self.hooks.waiting.clone(),
        };
        Ok(Some(AwaitedHook {
            addon: self.addon.key.clone(),
            id: object.id,
            resource,
            retry_at: self.hooks.retry_at,
            message,
        }))
    }

    /// `None` once the phase has ended.
    async fn run(mut self) -> Result<Option<AwaitedHook>, Error> {
        let (addon, event) = (self.addon, self.hooks.event(self.hooks.phase));
        let failed = |hook: &Hook, error| {
            addon.error_at(
                &hook.object,
                format!("the {event} hook cannot be run: {error}"),
            )
        };
        let hooks = addon.hooks_of(self.hooks.phase);
        while let Some(hook) = hooks.get(self.hooks.done) {
            if let Some(awaited) = self.step(hook).await.map_err(|error| failed(hook, error))? {
                return Ok(Some(awaited));
            }
        }
        for hook in hooks
            .iter()
            .rev()
            .filter(|hook| hook.is_deleted("hook-succeeded"))
        {
            let deleted = async {
                let (resource, object) = self.locate(hook)?;
                self.delete(&resource, &object.id).await
            };
            deleted.await.map_err(|error| failed(hook, error))?;
        }
        (self.hooks.phase, self.hooks.done) = (self.hooks.phase.next(), 0);
        self.save()
            .await
            .map_err(|error| Error::of_addon(&addon.key, error))?;
        Ok(None)
    }
}

impl Execution<'_> {
    /// After an addon's `Pre` hooks, its other objects are left to the next plan.
    pub async fn run_hooks(&mut self, phase: HookPhase) {
        let (cluster, plan) = (self.cluster, self.plan);
        let mut due = Vec::new();
        for (addon, progress) in plan.addons.iter().zip(&mut self.progress) {
            if let Some(hooks) =
                progress.state.hooks.clone().filter(|it| {
                    it.phase == phase && addon.has_new_revision() && progress.is_open()
                })
            {
                // Without its state, nothing would say that a hook has run.
                let may_run = progress.phase == Phase::Begun && progress.is_sound();
                progress.is_suspended |= phase == HookPhase::Pre;
                due.extend(
                    (may_run && !addon.hooks_of(phase).is_empty())
                        .then_some((addon, progress, hooks)),
                );
            }
        }
        if due.is_empty() {
            return;
        }
        let discovery = cluster.discovery().await;
        let results = cluster.each(
            due,
            async |(addon, progress, hooks): (&AddonPlan, &mut AddonProgress, _)| {
                let result = match &discovery {
                    Ok(discovery) => {
                        HookRun {
                            cluster,
                            plan,
                            addon,
                            progress,
                            hooks,
                            discovery,
                        }
                        .run()
                        .await
                    }
                    Err(error) => Err(Error::of_addon(
                        &addon.key,
                        format!("its hooks cannot be run: {error}"),
                    )),
                };
                match &result {
                    Ok(None) => {}
                    Ok(Some(hook)) if hook.retry_at.is_none() => progress.is_suspended = true,
                    Ok(Some(hook)) => progress
                        .errors
                        .push(Error::of_addon(&addon.key, &hook.message)),
                    Err(error) => progress.errors.push(error.clone()),
                }
                result.ok()
            },
        );
        for awaited in results.await.into_iter().flatten() {
            self.outcome.has_ended_hooks |= phase == HookPhase::Pre && awaited.is_none();
            let failed = awaited.iter().filter(|hook| hook.retry_at.is_some());
            self.outcome
                .failed_part_way
                .extend(failed.map(|hook| (hook.addon.clone(), hook.message.clone())));
            self.outcome.hooks.extend(awaited);
        }
    }
}
