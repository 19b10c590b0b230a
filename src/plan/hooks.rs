//! The operations of a revision's hooks. Their objects are in no inventory, and are sent and deleted
//! under the same rules as those that are.

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::{Problem, Unsendable};
use super::existing;
use super::object::DesiredObject;
use super::ops::{ApplyOp, Change, HookOp, HookStep, Purpose};
use super::planner::Planner;
use super::prune::{self, Guard};
use super::whole::{AddonPlan, Note};
use crate::addon::hooks::{
    self, BEFORE_CREATION, HOOK_ANNOTATION, Hook, HookPhase, HookProgress, ON_SUCCESS,
    RUN_ANNOTATION,
};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

pub const NOT_RESTORED: &str =
    "a rollback runs no hook, so it stays as the later revision's hook left it";

fn is_hook(live: &Metadata) -> bool {
    live.annotations.contains_key(HOOK_ANNOTATION)
}

/// Whether the delete policies of a hook hold, although an ordinary object has its name. Helm would
/// delete that object and make it anew, which cuts off the pods that use a ServiceAccount and loses
/// what others have written. So one that has been there is updated in place, unless it has to run.
fn may_replace(
    addon: &AddonPlan,
    ordinary: &DesiredObject,
    live: Option<&Metadata>,
    progress: &HookProgress,
    phase: HookPhase,
) -> bool {
    let id = &ordinary.object.id;
    let is_new = progress.is_install
        && live.is_none_or(is_hook)
        && addon
            .state
            .entry(id)
            .is_none_or(|it| it.uid.is_none() && !it.found)
        && prune::keep_mark(&Metadata::of(&ordinary.object.value())).is_none();
    phase == HookPhase::Pre && (is_new || Hook::runs(id))
}

fn needs_a_delete(hook: &Hook) -> bool {
    Hook::runs(&hook.object.id) || hook.is_deleted(ON_SUCCESS)
}

impl Planner<'_> {
    /// An object that has become a hook has not left the manifest, so it must not become a leftover.
    pub fn take_hooks_from_inventory(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let ids = desired.hooks().iter().map(|it| &it.object.id);
        let ids: Vec<&ObjectId> = ids.filter(|id| desired.object(id).is_none()).collect();
        if addon.action == Action::Maintain && ids.iter().all(|id| addon.state.entry(id).is_none())
        {
            return;
        }
        // What may yet run again, or was left as it is, still needs the earlier hooks' objects.
        let keeps_earlier = addon.defers() || desired.takes_from_history();
        let state = addon.state_mut();
        let hooks = desired.hooks().iter().map(|it| &it.object);
        let decrypted = hooks.filter(|it| it.is_decrypted || state.is_decrypted(&it.id));
        let decrypted: Vec<ObjectId> = decrypted.map(|it| it.id.clone()).collect();
        state
            .decrypted_hooks
            .retain(|id| keeps_earlier && desired.object(id).is_none());
        state.decrypted_hooks.extend(decrypted);
        state
            .inventory
            .retain(|entry| !ids.contains(&&entry.object));
        state
            .hooks
            .retain(|id| keeps_earlier && desired.ids().all(|other| other != id));
        state.hooks.extend(ids.into_iter().cloned());
    }

    pub fn plan_hooks(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        if addon.action == Action::RollBack {
            return self.restore_hooks(desired, addon);
        }
        let Some(mut progress) = addon.lifecycle().hooks().cloned() else {
            return;
        };
        let hooks = desired.hooks().iter().filter_map(|it| Hook::of(&it.object));
        let hooks: Vec<Hook> = hooks.collect();
        let of_phase = |phase| hooks::for_event(hooks.iter(), &progress.event(phase));
        let first = match progress.phase {
            HookPhase::Pre if of_phase(HookPhase::Pre).is_empty() => HookPhase::Post,
            phase => phase,
        };
        for phase in [first, first.next()] {
            for (position, hook) in of_phase(phase).into_iter().enumerate() {
                let is_it = |it: &&DesiredObject| it.object == hook.object;
                let Some(object) = desired.hooks().iter().find(is_it) else {
                    continue;
                };
                let live = self.live.get(&hook.object.id);
                let namesake = desired.object(&hook.object.id);
                let kept = match namesake {
                    Some(ordinary) if !may_replace(addon, ordinary, live, &progress, phase) => {
                        Some(Guard::Declared(addon.key.clone()))
                    }
                    _ => self.hook_guard(addon, object, live),
                };
                let mut op = HookOp {
                    hook: hook.clone(),
                    phase,
                    event: progress.event(phase),
                    resource: object.resource().cloned(),
                    step: HookStep::Succeeded,
                    kept,
                };
                let token = live.and_then(|live| live.annotations.get(RUN_ANNOTATION));
                if phase == progress.phase && position < progress.done {
                    addon.hooks.push(op);
                    continue;
                }
                if token == Some(&progress.token(phase, position)) {
                    op.step = HookStep::Started;
                } else if namesake.is_some() && phase == HookPhase::Post && needs_a_delete(hook) {
                    op.step = HookStep::LeftAlone;
                    let why = format!(
                        "its {} hook is not run, as that would delete the ordinary object of this name",
                        op.event
                    );
                    let note = Note::LeftAlone(why.into());
                    addon.notes.push((hook.object.id.clone(), note));
                } else {
                    match self.hook_step(addon, object, &op, namesake.is_some()) {
                        Ok(step) => op.step = step,
                        Err(problem) => {
                            let problem = Problem::Hook(op.event.clone(), Box::new(problem));
                            addon.errors.push(addon.error_at(&hook.object, problem));
                        }
                    }
                }
                addon.hooks.push(op);
            }
        }
        progress.phase = first;
        if let Some(hooks) = addon.state_mut().lifecycle.hooks_mut() {
            *hooks = progress;
        }
    }

    /// What keeps a hook's object from being deleted, as far as its metadata tells.
    fn hook_guard(
        &self,
        addon: &AddonPlan,
        desired: &DesiredObject,
        live: Option<&Metadata>,
    ) -> Option<Guard> {
        let id = &desired.object.id;
        if !desired.ignored.is_empty() {
            return Some(Guard::Ignored);
        } else if let Some(other) = self.owners.applier(id).filter(|it| **it != addon.key) {
            return Some(Guard::Declared(other.clone()));
        } else if !prune::may_recreate(id) {
            return Some(Guard::HoldsData);
        } else if existing::is_marked(live?) {
            return Some(Guard::Found);
        }
        prune::keeps_hook(id, live?)
    }

    fn hook_step(
        &self,
        addon: &mut AddonPlan,
        desired: &DesiredObject,
        op: &HookOp,
        has_namesake: bool,
    ) -> Result<HookStep, Problem> {
        let (id, runs) = (&desired.object.id, Hook::runs(&desired.object.id));
        let apply = match self.apply_op(addon, desired, Role::Owned) {
            Err(Unsendable::KindNotServed(..)) => return Ok(HookStep::Unplanned),
            apply => apply?,
        };
        let is_anothers = self.owners.applier(id).is_some_and(|it| *it != addon.key);
        let Some(mut apply) = apply.filter(|it| !(is_anothers && !runs && it.live.is_some()))
        else {
            let why = if is_anothers {
                "another addon applies it"
            } else {
                "it is ignored once it exists"
            };
            addon.notes.push((id.clone(), Note::LeftAlone(why.into())));
            return Ok(HookStep::LeftAlone);
        };
        if let Some(live) = &apply.live {
            let state = addon.installed.state();
            let is_known = state.is_some_and(|it| it.entry(id).is_some() || it.hooks.contains(id));
            let was_ours = is_known && (live.may_be_ours() || existing::is_marked(live));
            // The ordinary object of its name will mark what was there, and must find it as it was.
            if has_namesake && !runs && !is_hook(live) && apply.entry.found {
                let why = "its hook is not sent, as the object was there before the addon";
                addon.notes.push((id.clone(), Note::LeftAlone(why.into())));
                return Ok(HookStep::LeftAlone);
            }
            let was_ours = was_ours || (has_namesake && !apply.entry.found);
            if !(is_hook(live) || was_ours || self.takes_ownership(addon)) {
                return Err(Problem::NotAHook);
            }
            // Pods may depend on an object that has been an ordinary one so far.
            match &op.kept {
                Some(guard) if runs => return Err(Problem::HookKept(guard.clone())),
                None if runs || (is_hook(live) && op.hook.is_deleted(BEFORE_CREATION)) => {
                    apply.change = Change::Recreate;
                    apply.object = apply.object.with_value(&desired.object.value());
                }
                _ => {}
            }
        }
        addon.applies.push(apply.for_hook(Purpose::Hook));
        Ok(HookStep::Send(addon.applies.len() - 1))
    }

    /// Puts back the objects that hooks have left behind, and names those for which it cannot.
    fn restore_hooks(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let left_behind = |id: &&ObjectId| self.live.get(id).is_some_and(is_hook);
        for id in addon.state.clone().hooks.iter().filter(left_behind) {
            let saved = desired.hooks().iter().find(|it| it.object.id == *id);
            let saved = saved.filter(|_| !Hook::runs(id) && self.owners.applier(id).is_none());
            match saved.and_then(|it| self.apply_op(addon, it, Role::Owned).ok()?) {
                Some(apply) => addon.applies.push(apply.for_hook(Purpose::RestoredHook)),
                None => addon
                    .notes
                    .push((id.clone(), Note::LeftAlone(NOT_RESTORED.into()))),
            }
        }
    }
}

impl ApplyOp {
    fn for_hook(self, purpose: Purpose) -> Self {
        Self {
            purpose,
            handover: None,
            managers: None,
            entry: InventoryEntry::default(),
            ..self
        }
    }
}

impl AddonPlan {
    /// Whether a hook has written the ordinary object of its name, or is about to.
    pub(super) fn is_overwritten_by_hook(&self, op: &ApplyOp) -> bool {
        let is_first =
            |it: &HookOp| it.phase == HookPhase::Pre && it.hook.object.id == op.object.id;
        op.live.as_ref().is_some_and(hooks::has_written) || self.hooks_to_run().any(is_first)
    }

    /// Whether a `post-` hook of this revision has taken the place of the ordinary object of its name.
    pub(super) fn has_given_way_to_hook(&self, desired: &DesiredAddon, op: &ApplyOp) -> bool {
        let Some(run) = op.live.as_ref().and_then(hooks::post_run) else {
            return false;
        };
        let is_this_revisions = match self.lifecycle() {
            Lifecycle::Finishing { .. } => true,
            Lifecycle::Applying(attempt) => match (&attempt.hooks, &attempt.from) {
                (Some(progress), _) => progress.run == run,
                // The same objects are applied again, which runs no hook.
                (None, Some(from)) => {
                    from.revision.has_the_objects_of(&attempt.to.revision)
                        && !desired.installed.lifecycle.is_unfinished()
                }
                (None, None) => false,
            },
            _ => false,
        };
        is_this_revisions
            && desired
                .hooks()
                .iter()
                .any(|it| it.object.id == op.object.id)
    }

    /// The Job or Pod that is yet to end before the other objects are applied. It can do anything.
    pub fn job_before_objects(&self) -> Option<&HookOp> {
        let mut first = self.hooks_to_run().filter(|it| it.phase == HookPhase::Pre);
        first.find(|it| Hook::runs(&it.hook.object.id))
    }

    /// The hook that may change what the server says to this apply, as it comes first.
    pub fn hook_before(&self, op: &ApplyOp) -> Option<&HookOp> {
        let is_it = |it: &HookOp| matches!(it.step, HookStep::Send(index) if std::ptr::eq(&self.applies[index], op));
        let mut earlier = self.hooks_to_run().take_while(|it| !is_it(it));
        earlier.find(|it| {
            let id = &it.hook.object.id;
            let goes = *id == op.object.id && it.is_deleted(ON_SUCCESS);
            it.phase == HookPhase::Pre && (Hook::runs(id) || goes)
        })
    }

    /// Has a hook's object updated and not replaced, since a guard keeps it.
    pub(super) fn keep_hook(&mut self, index: usize, guard: Guard) -> Result<(), Problem> {
        let op = &mut self.applies[index];
        op.change = Change::Update;
        for hook in self
            .hooks
            .iter_mut()
            .filter(|it| it.hook.object.id == op.object.id)
        {
            hook.kept = Some(guard.clone());
            if Hook::runs(&op.object.id) {
                return Err(Problem::Hook(
                    hook.event.clone(),
                    Box::new(Problem::HookKept(guard)),
                ));
            }
        }
        Ok(())
    }
}
