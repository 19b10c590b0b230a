//! The plan for one addon as a whole: its action, its state, its PKI and its nodes.

use semver::Version;

use super::desired::{DesiredAddon, Hold, SyncStatus};
use super::owners::Owners;
use super::{Action, AddonPlan, DesiredState, LiveState, Plan, Policy};
use crate::addon::channel::RollingUpdate;
use crate::addon::error::Error;
use crate::addon::pki::pki_ids;
use crate::addon::record::{AddonKey, Attempt};
use crate::addon::state::{InventoryEntry, Role, Settings, State};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::node_roles;
use crate::k8s::text::sha256_hex;

pub struct Inputs<'a> {
    pub survey: &'a DesiredState,
    pub seen: &'a LiveState,
    pub policy: &'a Policy,
    pub owners: &'a Owners,
}

impl Inputs<'_> {
    pub fn plan(&self, candidate: &DesiredAddon, plan: &mut Plan) -> AddonPlan {
        let sync_status = candidate.sync_status();
        let installed = &candidate.installed;
        let mut addon = AddonPlan {
            key: candidate.key.clone(),
            entry: candidate.entry.clone(),
            channel: candidate.channel.clone(),
            manifest_file: candidate
                .manifest
                .as_ref()
                .map(|manifest| manifest.file.clone())
                .unwrap_or_default(),
            revision: candidate.revision(),
            installed: installed.clone(),
            due: sync_status == SyncStatus::OutOfSync,
            errors: candidate.errors.clone(),
            state: installed.state().cloned().unwrap_or_default(),
            ..AddonPlan::default()
        };
        addon.action = match (&candidate.hold, sync_status) {
            _ if !candidate.errors.is_empty() => Action::Refuse,
            (Some(hold), _) => Action::Hold(hold.clone()),
            (None, SyncStatus::OutOfSync)
                if installed.record.is_some() || addon.state.completed.is_some() =>
            {
                Action::Upgrade
            }
            (None, SyncStatus::OutOfSync) => Action::Install,
            (None, SyncStatus::NotAdopted) => Action::Adopt,
            (None, SyncStatus::Synced) => Action::Maintain,
        };
        if !candidate.is_free() {
            return addon;
        }
        addon.state.settings = Settings::of(&candidate.entry);
        self.plan_pki(candidate, &mut addon, plan);
        match sync_status {
            SyncStatus::OutOfSync => {
                self.begin_revision(candidate, &mut addon);
                self.plan_nodes(candidate, &mut addon);
                let blocked = self.plan_steps(candidate, &mut addon);
                self.plan_prunings(candidate, &mut addon, plan);
                if blocked {
                    addon.refuse();
                }
            }
            SyncStatus::NotAdopted => {
                self.describe(candidate, &mut addon.state);
                addon.state.completed = Some(candidate.revision());
                if let Err(why) = self.adopt_objects(candidate, &mut addon) {
                    plan.warnings
                        .push(format!("{why}; the addon is not adopted yet"));
                    addon.action = Action::Hold(Hold::NextPass);
                    addon.prerequisites.clear();
                }
            }
            SyncStatus::Synced => {
                self.tend_objects(candidate, &mut addon, plan);
                self.tend_leftovers(candidate, &mut addon, plan);
            }
        }
        addon
    }

    pub fn plan_removal(
        &self,
        key: &AddonKey,
        items: &[InventoryEntry],
        plan: &mut Plan,
    ) -> AddonPlan {
        let installed = self
            .survey
            .installation
            .addons
            .get(key)
            .cloned()
            .unwrap_or_default();
        let mut state = installed.state().cloned().unwrap_or_default();
        (state.addon, state.channel) = (key.clone(), installed.channel().to_owned());
        state.attempt = Some(Attempt {
            removing: true,
            ..Attempt::default()
        });
        // Should the addon be applied again part-way through, nothing may pass for unchanged.
        state.set_inventory(
            items
                .iter()
                .map(|item| InventoryEntry {
                    role: Role::Leftover,
                    digest: None,
                    ..item.clone()
                })
                .collect(),
        );
        let mut addon = AddonPlan {
            key: key.clone(),
            channel: state.channel.clone(),
            action: Action::Remove,
            installed,
            state,
            ..AddonPlan::default()
        };
        self.dispose_of_leftovers(&mut addon, true, &[], plan);
        if !addon.errors.is_empty() {
            addon.refuse();
        }
        addon
    }

    fn describe(&self, candidate: &DesiredAddon, state: &mut State) {
        let server = &self.survey.server;
        let chosen_by_newer =
            Version::parse(&state.server_version).is_ok_and(|stored| stored > *server);
        if !chosen_by_newer || self.policy.allow_downgrade {
            state.server_version = server.to_string();
        }
        (state.addon, state.channel) = (candidate.key.clone(), candidate.channel.clone());
    }

    fn begin_revision(&self, candidate: &DesiredAddon, addon: &mut AddonPlan) {
        let (installed, state) = (&candidate.installed, &mut addon.state);
        self.describe(candidate, state);
        if !candidate.awaits_only_its_record() {
            state.nodes_to_mark.clear();
            // The record is believed over a state that disagrees with it.
            if let Some(record) = &installed.record
                && state
                    .completed
                    .as_ref()
                    .is_none_or(|completed| !record.names(completed))
            {
                state.completed = Some(crate::addon::record::Revision {
                    id: record.id.clone(),
                    manifest_hash: record.manifest_hash.clone(),
                    content: String::new(),
                });
            }
        }
        // Going on with the same attempt costs no write. Any other gets a token that follows from
        // both marks before it, and so differs from both.
        let continued = installed
            .trusted_state()
            .and_then(|state| state.attempt.as_ref());
        if continued.is_none_or(|attempt| attempt.revision != addon.revision || attempt.removing) {
            let mut token = sha256_hex(
                format!(
                    "{:?}{:?}{:?}",
                    addon.revision, installed.attempt, state.attempt
                )
                .as_bytes(),
            );
            token.truncate(12);
            state.attempt = Some(Attempt {
                revision: addon.revision.clone(),
                token,
                removing: false,
            });
            state.failure.clear();
        }
    }

    fn plan_pki(&self, candidate: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let is_in_manifest = |id: &_| {
            candidate
                .declarations()
                .iter()
                .any(|declaration| declaration.object.id == *id)
        };
        for id in pki_ids(&candidate.key.name)
            .into_iter()
            .filter(|id| candidate.entry.needs_pki && !is_in_manifest(id))
        {
            match self.seen.live.get(&id) {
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

    fn plan_nodes(&self, candidate: &DesiredAddon, addon: &mut AddonPlan) {
        let (true, Some(which), Some(nodes)) = (
            candidate.rolls_nodes(),
            candidate.entry.needs_rolling_update,
            &self.seen.nodes,
        ) else {
            return;
        };
        let resumed = candidate.awaits_only_its_record();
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
