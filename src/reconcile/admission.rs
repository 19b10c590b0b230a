//! The phases for webhooks and admission policies, which can refuse every other write of a pass.
//!
//! They order the changes that the plan has anyway. Only a rollback does more: a webhook of its own
//! addon that is down fails open until the rollback is stored, since the rollback is what mends it.

use serde_json::{Value, json};

use super::apply::Job;
use super::execution::Execution;
use super::progress::{AddonProgress, Phase};
use super::send;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::{Object, ObjectId};
use crate::plan::decide::Action;
use crate::plan::error::{Error, Problem, Step, about};
use crate::plan::order::{ADMISSION, FAILS_OPEN, Stage, admission_names, may_intercept_records};
use crate::plan::prune::{Guard, PruneDecision};
use crate::plan::{AddonPlan, ApplyOp, Change, PruneOp};

pub fn is_webhook(op: &ApplyOp) -> bool {
    Stage::of(&op.object.id) == Stage::Webhook
}

impl AddonProgress {
    /// Whether all that is left of the addon's change, once its objects are applied, is to end it.
    pub fn has_only_to_end(&self, addon: &AddonPlan) -> bool {
        self.may_go_on()
            && !addon.is_orphan
            && !addon.applies.iter().any(is_webhook)
            && !addon.prunes.iter().any(PruneOp::writes)
            && addon.hooks.is_empty()
            && !addon.helm.iter().any(|takeover| takeover.retires)
    }

    /// The refusals of its objects, and of its state.
    fn admission_refusals(&self) -> impl Iterator<Item = &ApiError> {
        let refusals = self.failed.values().chain(&self.state_refusal);
        refusals
            .filter_map(Problem::refusal)
            .filter(|error| error.is_from_admission())
    }

    /// Whether admission is all that is wrong with it.
    fn is_only_blocked(&self) -> bool {
        let failures = self.failed.len() + usize::from(self.state_refusal.is_some());
        self.errors.is_empty() && self.admission_refusals().count() == failures
    }
}

impl AddonPlan {
    /// Whether its webhooks may be changed while its state cannot be written. An upgrade that has
    /// yet to store its protection may change nothing.
    fn may_clear_the_way(&self) -> bool {
        matches!(self.action, Action::RollBack | Action::Remove)
            || (self.defers() && self.installed.lifecycle.protection().is_some())
    }
}

impl Execution<'_> {
    /// Gets an addon's own webhooks out of the way of its first write, where it cannot do without that.
    pub async fn begin_past_own_admission(&mut self) {
        let is_blocked = |addon: &AddonPlan, it: &AddonProgress| {
            it.phase == Phase::Idle && it.state_refusal.is_some() && addon.may_clear_the_way()
        };
        while self.clear_the_way(is_blocked).await {
            self.begin_again(Phase::Idle).await;
        }
    }

    async fn begin_again(&mut self, phase: Phase) {
        let addons = self.plan.addons.iter().zip(&self.progress);
        let refused = addons.filter(|(_, it)| {
            let refusal = it.state_refusal.as_ref().and_then(Problem::refusal);
            it.phase == phase && refusal.is_some_and(ApiError::is_from_admission)
        });
        let keys: Vec<_> = refused.map(|(addon, _)| &addon.key).collect();
        self.begin(|addon| keys.contains(&&addon.key)).await;
    }

    pub async fn update_webhooks(&mut self) {
        if !self
            .applies(|_, op| is_webhook(op) && may_intercept_records(&op.object))
            .is_empty()
        {
            // A webhook whose pods cannot run yet may refuse every later write, ours included.
            self.commit(|addon, progress| progress.has_only_to_end(addon))
                .await;
        }
        self.apply(self.applies(|_, op| is_webhook(op) && op.change != Change::Create))
            .await;
    }

    pub async fn retry_what_admission_refused(&mut self) {
        let was_updated = |(a, index): (usize, usize), op: &ApplyOp| {
            op.object.id.group == ADMISSION
                && op.change != Change::Create
                && self.progress[a].applied.contains(&index)
        };
        let mut has_changed = !self.plan.find_applies(was_updated).is_empty();
        while std::mem::take(&mut has_changed) || self.clear_the_way(|_, it| it.is_open()).await {
            self.begin_again(Phase::Untracked).await;
            self.apply(self.refused(&[Rejection::WebhookDown, Rejection::Denied]))
                .await;
        }
    }

    /// Of the addons that `may` and with which nothing else is wrong, prunes or updates ahead of its
    /// time each webhook or policy that refuses a write. Returns whether it has changed any.
    async fn clear_the_way(&mut self, may: impl Fn(&AddonPlan, &AddonProgress) -> bool) -> bool {
        let refusals = self
            .progress
            .iter()
            .flat_map(AddonProgress::admission_refusals);
        let (plan, refusals): (_, Vec<ApiError>) = (self.plan, refusals.cloned().collect());
        let mut has_changed = false;
        for (a, addon) in plan
            .addons
            .iter()
            .enumerate()
            .filter(|_| !refusals.is_empty())
        {
            if !may(addon, &self.progress[a]) || !self.progress[a].is_only_blocked() {
                continue;
            }
            for (index, op) in addon
                .prunes
                .iter()
                .enumerate()
                .filter(|it| it.1.id.group == ADMISSION)
            {
                let decision = self.progress[a].prunes[index].clone();
                match (
                    decision,
                    self.refusal_by(&op.resource, &op.id, &refusals).await,
                ) {
                    (PruneDecision::Delete { .. }, Some(_)) => {
                        self.delete(&[(a, index)]).await;
                        has_changed |= self.progress[a].prunes[index] == PruneDecision::Gone;
                    }
                    (
                        PruneDecision::Keep(Guard::NotAskedFor | Guard::UntilNextRevision),
                        Some(Rejection::WebhookDown),
                    ) => self.progress[a].blocking.push(op.id.clone()),
                    _ => {}
                }
            }
            for (position, op) in addon.webhooks.iter().enumerate() {
                let Some(rejection) = self
                    .refusal_by(&op.resource, &op.object.id, &refusals)
                    .await
                else {
                    continue;
                };
                let progress = &self.progress[a];
                let update = addon
                    .applies
                    .iter()
                    .position(|it| it.object.id == op.object.id);
                let update = update.filter(|it| {
                    !progress.applied.contains(it) && !progress.failed.contains_key(it)
                });
                if let Some(index) = update.filter(|_| !addon.has_hooks_first()) {
                    self.apply(vec![Job::Apply((a, index))]).await;
                    has_changed = true;
                } else if addon.action == Action::RollBack && rejection == Rejection::WebhookDown {
                    has_changed |= self.fail_open(a, position).await;
                }
            }
        }
        has_changed
    }

    /// How the live object has refused one of these writes, if it has.
    async fn refusal_by(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        refusals: &[ApiError],
    ) -> Option<Rejection> {
        let names = admission_names(&self.writer.get::<Value>(resource, id).await.ok()??);
        let refusal = refusals
            .iter()
            .find(|error| names.iter().any(|name| error.names(name)));
        refusal.map(ApiError::rejection)
    }

    async fn fail_open(&mut self, a: usize, position: usize) -> bool {
        let addon = &self.plan.addons[a];
        let op = &addon.webhooks[position];
        if !self.progress[a].failing_open.insert(position) {
            return false;
        }
        let apply = async |object: &Object| {
            let mut value = object.value();
            value["metadata"]["annotations"][FAILS_OPEN] = json!("true");
            let webhooks = value["webhooks"].as_array_mut().into_iter().flatten();
            for webhook in webhooks.filter_map(Value::as_object_mut) {
                webhook.insert("failurePolicy".to_owned(), json!("Ignore"));
            }
            self.writer
                .apply(&op.resource, &object.with_value(&value), false)
                .await
        };
        let is_open = send::send(self.writer, op, apply).await.is_ok();
        if is_open {
            self.writer.note_admission_change();
            let text = format!(
                "{} is down and refuses the rollback, so it fails open until that is stored",
                op.object.id
            );
            self.warnings.push(about(&addon.key, text));
        }
        is_open
    }

    /// Applies again, as they are declared, the webhook configurations that have had to fail open.
    pub async fn close_webhooks(&mut self) {
        let writer = self.writer;
        for (addon, progress) in self.plan.addons.iter().zip(&mut self.progress) {
            for op in progress
                .failing_open
                .iter()
                .map(|position| &addon.webhooks[*position])
            {
                let apply = async |object: &Object| writer.apply(&op.resource, object, false).await;
                if let Err(error) = send::send(writer, op, apply).await {
                    let problem = Problem::Request(Step::CloseWebhook, error);
                    progress
                        .errors
                        .push(Error::of_object(&addon.key, &op.object.id, problem));
                }
            }
        }
    }

    /// A new webhook would only lock out the cluster if what is to serve it is not there.
    pub async fn create_webhooks(&mut self) {
        let is_applied = |a: usize| {
            let mut problems = self.progress[a].failed.values();
            self.plan.addons[a].errors.is_empty()
                && problems.all(|it| matches!(it, Problem::Unhealthy(_)))
        };
        let is_new = |op: &ApplyOp| is_webhook(op) && op.change == Change::Create;
        let jobs = self.applies(|(a, _), op| is_new(op) && is_applied(a));
        if !jobs.is_empty() {
            self.apply_beside_histories(jobs).await;
        }
    }
}
