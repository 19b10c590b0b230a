//! Which hooks a revision has yet to run.

use super::desired::DesiredAddon;
use super::{Action, AddonPlan};
use crate::addon::hooks::{self, Hook, HookPhase, HookProgress};

impl AddonPlan {
    /// Sets the state's progress, which must already have its attempt.
    pub(super) fn plan_hooks(&mut self, desired: &DesiredAddon) {
        let (revision, run) = (
            self.revision.clone(),
            self.state
                .attempt
                .as_ref()
                .map(|it| it.token.clone())
                .unwrap_or_default(),
        );
        // What Helm has installed is not installed a second time.
        let is_install = self.action == Action::Install && self.helm.is_empty();
        let is_change = self.action == Action::Install || desired.replaces_a_revision();
        let state = self.state_mut();
        state
            .hooks
            .take_if(|progress| progress.revision != revision || desired.hooks.is_empty());
        if state.hooks.is_none() && is_change && !desired.hooks.is_empty() {
            state.hooks = Some(HookProgress {
                revision,
                run,
                is_install,
                ..HookProgress::default()
            });
        }
        if let Some(mut progress) = state.hooks.clone() {
            self.hooks = [HookPhase::Pre, HookPhase::Post]
                .map(|phase| hooks::for_event(&desired.hooks, &progress.event(phase)));
            if progress.phase == HookPhase::Pre && self.hooks_of(HookPhase::Pre).is_empty() {
                progress.phase = HookPhase::Post;
            }
            self.state_mut().hooks = Some(progress);
        }
    }

    pub fn hooks_of(&self, phase: HookPhase) -> &[Hook] {
        match (phase, &self.hooks) {
            (HookPhase::Pre, [hooks, _]) | (HookPhase::Post, [_, hooks]) => hooks,
            (HookPhase::Done, _) => &[],
        }
    }

    /// Whether hooks have to run before anything but its Namespaces and new CRDs is applied.
    pub fn has_hooks_first(&self) -> bool {
        self.has_new_revision()
            && self
                .state
                .hooks
                .as_ref()
                .is_some_and(|progress| progress.phase == HookPhase::Pre)
    }

    /// Those that have yet to succeed, each with its event.
    pub fn hooks_to_run(&self) -> Vec<(String, &Hook)> {
        let Some(progress) = self
            .state
            .hooks
            .as_ref()
            .filter(|_| self.has_new_revision())
        else {
            return Vec::new();
        };
        [progress.phase, progress.phase.next()]
            .into_iter()
            .flat_map(|phase| {
                self.hooks_of(phase)
                    .iter()
                    .map(move |hook| (progress.event(phase), hook))
            })
            .skip(progress.done)
            .collect()
    }
}
