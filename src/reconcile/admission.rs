//! The phases for webhooks and admission policies, which can refuse every other write of a pass.
//!
//! Nothing here goes round admission. It only orders the changes that the plan has anyway.

use serde_json::Value;

use super::execute::Execution;
use super::progress::{AddonProgress, ApplyError, Phase};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::object::{items_at, text_at};
use crate::plan::order::{ADMISSION, Stage, may_intercept_records};
use crate::plan::{ApplyOp, Change, PruneOp};

pub fn is_webhook(op: &ApplyOp) -> bool {
    Stage::of(&op.object.id) == Stage::Webhook
}

impl AddonProgress {
    /// The refusals of its objects, and of its state.
    fn admission_refusals(&self) -> impl Iterator<Item = &ApiError> {
        let refusals = self.failed.values().filter_map(ApplyError::refusal);
        refusals
            .chain(&self.state_refusal)
            .filter(|error| error.is_from_admission())
    }
}

impl Execution<'_> {
    pub async fn update_webhooks(&mut self) {
        if !self
            .applies(|_, op| is_webhook(op) && may_intercept_records(&op.object))
            .is_empty()
        {
            self.commit_those_that_are_done().await;
        }
        self.apply(self.applies(|_, op| is_webhook(op) && op.change != Change::Create))
            .await;
    }

    /// A webhook whose pods cannot run yet may refuse every later write, ours included.
    async fn commit_those_that_are_done(&mut self) {
        self.commit(|addon, progress| {
            progress.is_sound()
                && !addon.is_orphan
                && !addon.applies.iter().any(is_webhook)
                && !addon.prunes.iter().any(PruneOp::writes)
                && addon.hooks_to_run().is_empty()
                && !addon.helm.iter().any(|takeover| takeover.retires)
        })
        .await;
    }

    /// Prunes, ahead of its time, a webhook or policy that has left its manifest and refuses a write.
    pub async fn prune_blocking_admission(&mut self) {
        let refusals: Vec<&ApiError> = self
            .progress
            .iter()
            .flat_map(AddonProgress::admission_refusals)
            .collect();
        let is_only_blocked = |a: usize| {
            let progress = &self.progress[a];
            let failures = progress.failed.len() + progress.errors.len();
            progress.is_open() && progress.admission_refusals().count() == failures
        };
        let mut blocking = Vec::new();
        for at in self.plan.find_prunes(|(a, _), op| {
            !refusals.is_empty() && op.deletes() && op.id.group == ADMISSION && is_only_blocked(a)
        }) {
            let op = self.plan.prune(at);
            let Ok(Some(live)) = self.cluster.get::<Value>(&op.resource, &op.id).await else {
                continue;
            };
            let webhooks = items_at(&live, "/webhooks")
                .iter()
                .map(|it| text_at(it, "/name"));
            let mut names = webhooks.chain([&op.id.name, text_at(&live, "/spec/policyName")]);
            if names.any(|name| refusals.iter().any(|error| error.names(name))) {
                blocking.push(at);
            }
        }
        self.delete(&blocking).await;
    }

    pub async fn retry_what_admission_refused(&mut self) {
        let is_changed =
            |op: &ApplyOp| op.object.id.group == ADMISSION && op.change != Change::Create;
        let has_changed = !self
            .plan
            .find_applies(|(a, index), op| {
                is_changed(op) && self.progress[a].applied.contains(&index)
            })
            .is_empty()
            || self
                .outcome
                .deleted
                .iter()
                .any(|(_, id)| id.group == ADMISSION);
        if !has_changed {
            return;
        }
        let mut untracked = Vec::new();
        for (addon, progress) in self.plan.addons.iter().zip(&mut self.progress) {
            if progress.phase == Phase::Untracked
                && progress
                    .state_refusal
                    .take_if(|it| it.is_from_admission())
                    .is_some()
            {
                progress.errors.clone_from(&addon.errors);
                untracked.push(&addon.key);
            }
        }
        self.begin(|addon| untracked.contains(&&addon.key)).await;
        self.apply(self.refused(&[Rejection::WebhookDown, Rejection::Denied]))
            .await;
    }

    /// A new webhook would only lock out the cluster if what is to serve it is not there.
    pub async fn create_webhooks(&mut self) {
        let is_applied = |a: usize| {
            let mut errors = self.progress[a].failed.values();
            self.plan.addons[a].errors.is_empty()
                && errors.all(|error| matches!(error, ApplyError::Unhealthy(_)))
        };
        self.apply(
            self.applies(|(a, _), op| {
                is_webhook(op) && op.change == Change::Create && is_applied(a)
            }),
        )
        .await;
    }
}
