//! Where a rollback differs from applying a revision, and what it cannot undo.

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::{Problem, RollbackError, Unsendable};
use super::object::DesiredObject;
use super::ops::{ApplyOp, Change, Purpose};
use super::prune;
use super::whole::{AddonPlan, Note};
use crate::addon::history::Mark;
use crate::addon::state::InventoryEntry;
use crate::k8s::metadata::ManagedFieldsEntry;
use crate::k8s::object::ObjectId;
use crate::k8s::pod::references;

/// The first of the revision's objects whose pods cannot start without the Secret.
pub fn needs_secret<'a>(objects: &'a [DesiredObject], secret: &ObjectId) -> Option<&'a ObjectId> {
    let mut nearby = objects
        .iter()
        .map(|it| &it.object)
        .filter(|it| it.id.namespace == secret.namespace);
    let user = nearby.find(|it| {
        it.mentions(&secret.name)
            && references(&it.value()["spec"], &secret.namespace, false).contains(secret)
    });
    Some(&user?.id)
}

impl AddonPlan {
    /// Leaves out of a Secret's apply the keys that someone else has written since we did.
    pub(super) fn keep_others_keys(&mut self, op: &mut ApplyOp) {
        let Some(live) = op
            .live
            .as_ref()
            .filter(|_| op.object.id.is_secret() && self.action == Action::RollBack)
        else {
            return;
        };
        let holds = |entry: &ManagedFieldsEntry, part: &str, key: &str| {
            entry.fields()[part].get(format!("f:{key}")).is_some()
        };
        let mut secret = op.object.value();
        if let Some(data) = secret.get_mut("data").and_then(|it| it.as_object_mut()) {
            data.retain(|key, _| {
                let is_ours = live.our_entry().is_some_and(|it| holds(it, "f:data", key));
                let mut others = live.other_entries();
                let writer = others.find(|it| {
                    !is_ours && (holds(it, "f:data", key) || holds(it, "f:stringData", key))
                });
                if let Some(writer) = writer {
                    let why = format!(
                        "{:?} has written its key {key:?} since, so that stays",
                        writer.manager
                    );
                    self.notes
                        .push((op.object.id.clone(), Note::LeftAlone(why.into())));
                }
                writer.is_none()
            });
        }
        op.object = op.object.with_value(&secret);
        // That would remove the keys which kubectl has written.
        op.handover = None;
    }

    /// What is wrong with an object of a saved revision. No advice about its manifest can help.
    pub(super) fn unsendable(&self, error: Unsendable) -> Problem {
        match error {
            Unsendable::VersionNotServed { wanted, .. } if self.action == Action::RollBack => {
                RollbackError::VersionNotServed(wanted).into()
            }
            error => error.into(),
        }
    }

    /// Lets a rollback go on without an apply that no wait and no setting could make succeed.
    /// Returns the warning.
    pub(super) fn leave_unchangeable(&mut self, index: usize) -> String {
        let op = self.applies.remove(index);
        let why = "it is not rolled back, as the server does not let it change back; replace it by hand if that is needed";
        self.notes
            .push((op.object.id.clone(), Note::LeftAlone(why.into())));
        if let Some(entry) = self.state.entry(&op.object.id).cloned() {
            self.state_mut().update(InventoryEntry {
                unconfirmed: false,
                fields: Default::default(),
                ..entry
            });
        }
        format!("{}: {why}", op.object.id)
    }

    /// What of this upgrade its automatic rollback would not undo.
    pub(super) fn irreversible_changes(&self, desired: &DesiredAddon) -> Vec<String> {
        let Some(protection) = self.lifecycle().protection().filter(|_| self.defers()) else {
            return Vec::new();
        };
        let fallback = desired
            .history()
            .and_then(|it| it.numbered(protection.fallback));
        let has_secrets = fallback.is_some_and(|it| it.is(Mark::SecretsIn));
        let mut changes = Vec::new();
        for op in self
            .applies
            .iter()
            .filter(|op| op.purpose == Purpose::Declared)
        {
            let id = &op.object.id;
            changes.push(match op.change {
                Change::Create if id.is_crd() || id.is_secret() || prune::is_storage(id) => {
                    format!("the making of {id}")
                }
                Change::Update if id.is_crd() || prune::is_storage(id) => {
                    format!("the change to {id}")
                }
                Change::Update | Change::Recreate if id.is_secret() && !has_secrets => {
                    format!(
                        "the change to {id}, since revision {} was saved without its Secrets",
                        protection.fallback
                    )
                }
                Change::Recreate => format!("the delete of {id}, which it can only make again"),
                _ => continue,
            });
        }
        for op in self
            .hooks_to_run()
            .filter(|op| crate::addon::hooks::Hook::runs(&op.hook.object.id))
        {
            changes.push(format!(
                "what the {} hook {} does",
                op.event, op.hook.object.id
            ));
        }
        changes
    }
}
