//! The plan for one addon as a whole: its action, its state, its PKI and its nodes.

use std::rc::Rc;

use semver::Version;

use super::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use super::live::LiveState;
use super::owners::Owners;
use super::{Action, AddonPlan, Plan, Policy};
use crate::addon::channel::RollingUpdate;
use crate::addon::error::Error;
use crate::addon::pki::pki_ids;
use crate::addon::record::{AddonKey, Attempt};
use crate::addon::state::{InventoryEntry, Role, Settings, State};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::node_roles;

pub struct Planner<'a> {
    pub desired: &'a DesiredState,
    pub live: &'a LiveState,
    pub policy: &'a Policy,
    pub owners: &'a Owners<'a>,
}

impl AddonPlan {
    pub(super) fn state_mut(&mut self) -> &mut State {
        Rc::make_mut(&mut self.state)
    }

    /// Gives up on the addon for this pass, before anything of it is written.
    pub(super) fn refuse(&mut self) {
        self.action = Action::Refuse;
        self.waits_for.clear();
        self.applies.clear();
        self.unplanned.clear();
        self.prunes.clear();
        self.nodes.clear();
        self.prerequisites.clear();
        self.claims.clear();
        self.helm.clear();
    }
}

impl Planner<'_> {
    pub fn plan(&self, desired: &DesiredAddon, plan: &mut Plan) -> AddonPlan {
        let (status, installed) = (desired.sync_status(), &desired.installed);
        let state = installed.state().cloned().unwrap_or_default();
        let is_first = installed.record.is_none() && state.completed.is_none();
        let mut addon = AddonPlan {
            key: desired.key.clone(),
            entry: desired.entry.clone(),
            channel: desired.channel.clone(),
            manifest_file: desired.manifest_file.clone(),
            revision: desired.revision(),
            installed: installed.clone(),
            due: status == SyncStatus::OutOfSync,
            action: match (&desired.hold, status) {
                _ if !desired.errors.is_empty() => Action::Refuse,
                (Some(hold), _) => Action::Hold(hold.clone()),
                (None, SyncStatus::OutOfSync) if is_first => Action::Install,
                (None, SyncStatus::OutOfSync) => Action::Upgrade,
                (None, SyncStatus::NotAdopted) => Action::Adopt,
                (None, SyncStatus::Synced) => Action::Maintain,
            },
            was_restored: self.was_restored(installed.inventory()),
            errors: desired.errors.clone(),
            state,
            rollback: desired.rollback.clone(),
            rollout: desired.rollout.clone(),
            ..AddonPlan::default()
        };
        if !desired.is_free() {
            return addon;
        }
        addon.waits_for = desired.waits_for.clone();
        let state = addon.state_mut();
        state.settings = Settings::of(&desired.entry, &desired.effect);
        (state.addon, state.channel) = (desired.key.clone(), desired.channel.clone());
        addon.entry.health = addon.state.settings.health.clone();
        self.plan_pki(desired, &mut addon, plan);
        self.find_helm_releases(desired, &mut addon);
        match status {
            SyncStatus::OutOfSync => {
                self.begin_revision(desired, addon.state_mut());
                addon.skipped = desired.skipped.clone();
                addon.plan_hooks(desired);
                self.plan_nodes(desired, &mut addon);
                let is_blocked = self.plan_applies(desired, &mut addon, plan);
                // The first release drops the digest of the overrides from a state, which changes no object.
                if addon.applies.is_empty()
                    && installed.rollout.is_none()
                    && installed.unfinished().is_none()
                    && installed
                        .running()
                        .is_some_and(|it| it.is_published_as(&addon.revision))
                {
                    addon.nodes.clear();
                }
                self.plan_claims(&mut addon);
                self.plan_prunes(desired, &mut addon, plan);
                if addon.is_waiting() {
                    plan.unread.append(&mut addon.errors);
                } else if is_blocked {
                    addon.refuse();
                }
            }
            SyncStatus::NotAdopted => {
                self.note_server(addon.state_mut());
                addon.state_mut().completed = Some(desired.revision());
                addon.state_mut().from_history = false;
                if let Err(error) = self.adopt_objects(desired, &mut addon) {
                    plan.warnings
                        .push(format!("{error}; the addon is not adopted yet"));
                    addon.action = Action::Hold(Hold::NextPass);
                    addon.prerequisites.clear();
                }
            }
            SyncStatus::Synced => {
                self.maintain_objects(desired, &mut addon, plan);
                self.plan_claims(&mut addon);
                self.plan_prunes(desired, &mut addon, plan);
            }
        }
        addon
    }

    pub fn plan_removal(
        &self,
        key: &AddonKey,
        entries: &[InventoryEntry],
        plan: &mut Plan,
    ) -> AddonPlan {
        let installed = self
            .desired
            .installation
            .addons
            .get(key)
            .cloned()
            .unwrap_or_default();
        let is_orphan = self.desired.orphans.contains(key);
        // An addon that waits may be this one under a new name.
        let waiting = self
            .desired
            .addons
            .iter()
            .filter(|other| is_orphan && !other.waits_for.is_empty());
        let mut addon = AddonPlan {
            key: key.clone(),
            channel: installed.channel().to_owned(),
            action: Action::Remove,
            is_orphan,
            was_restored: self.was_restored(entries),
            waits_for: waiting.map(|other| other.key.name.clone()).collect(),
            state: installed.state().cloned().unwrap_or_default(),
            installed,
            ..AddonPlan::default()
        };
        let state = Rc::make_mut(&mut addon.state);
        (state.addon, state.channel) = (key.clone(), addon.channel.clone());
        state.attempt = Some(Attempt {
            removing: true,
            ..Attempt::default()
        });
        // Should the addon be applied again part-way through, nothing may pass for unchanged.
        let leftover = |entry: &InventoryEntry| InventoryEntry {
            role: Role::Leftover,
            digest: None,
            last_apply: None,
            ..entry.clone()
        };
        state.set_inventory(entries.iter().map(leftover).collect());
        self.prune_leftovers(&mut addon, |_, _| Ok(()), plan);
        addon
    }

    fn was_restored(&self, inventory: &[InventoryEntry]) -> bool {
        inventory.iter().any(|entry| {
            self.live
                .get(&entry.object)
                .is_some_and(|live| entry.was_restored(live))
        })
    }

    fn note_server(&self, state: &mut State) {
        let server = &self.desired.server;
        let chosen_by_newer =
            Version::parse(&state.server_version).is_ok_and(|stored| stored > *server);
        if !chosen_by_newer || self.policy.allow_downgrade {
            state.server_version = server.to_string();
        }
    }

    fn begin_revision(&self, desired: &DesiredAddon, state: &mut State) {
        let (installed, revision) = (&desired.installed, desired.revision());
        self.note_server(state);
        state.completed_version = installed.running_version().to_owned();
        state.from_history = desired.rollback.is_some();
        if !desired.awaits_only_its_record() {
            state.nodes_to_mark.clear();
            // The record is believed over a state that disagrees with it.
            if let Some(record) = &installed.record
                && state
                    .completed
                    .as_ref()
                    .is_none_or(|completed| !record.names(completed))
            {
                state.completed = Some(record.revision());
            }
        }
        // Going on with the same attempt costs no write.
        let continued = installed.trusted_state().and_then(|it| it.attempt.as_ref());
        if continued.is_none_or(|attempt| attempt.revision != revision || attempt.removing) {
            state.attempt = Some(Attempt::after(
                &revision,
                [installed.attempt.as_ref(), state.attempt.as_ref()],
            ));
            state.failure.clear();
        }
    }

    fn plan_pki(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let is_needed = |id: &_| desired.entry.needs_pki && desired.ids().all(|other| other != id);
        for id in pki_ids(&desired.key.name).into_iter().filter(is_needed) {
            match self.live.objects.get(&id) {
                Some(Ok(Observed::Absent | Observed::KindNotServed)) => {
                    let resource = ApiResource {
                        group: id.group.clone(),
                        ..ApiResource::core(&id.kind)
                    };
                    addon.prerequisites.push((id, resource));
                }
                Some(Err(error)) => plan.errors.push(Error::of_object(
                    &addon.key,
                    &id,
                    format!("cannot be read: {error}"),
                )),
                Some(Ok(Observed::Live(_))) | None => {}
            }
        }
    }

    fn plan_nodes(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let (true, Some(which), Some(nodes)) = (
            desired.rolls_nodes(),
            desired.entry.needs_rolling_update,
            &self.live.nodes,
        ) else {
            return;
        };
        let resumed = desired.awaits_only_its_record() && desired.installed.rollout.is_none();
        let is_due = |node: &&Metadata| match which {
            // A node that has joined since runs the new revision from its start.
            _ if resumed => addon.state.nodes_to_mark.contains(&node.uid),
            RollingUpdate::ControlPlane => node_roles::is_control_plane(&node.labels),
            RollingUpdate::Workers => node_roles::is_worker(&node.labels),
            RollingUpdate::All => true,
        };
        match nodes {
            Ok(nodes) => addon.nodes = nodes.iter().filter(is_due).cloned().collect(),
            Err(error) => addon.errors.push(Error::of_addon(
                &addon.key,
                format!("cannot list the nodes to mark for rolling: {error}"),
            )),
        }
    }
}
