//! Turns one addon's intent into its state and its operations.

use semver::Version;

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::{Error, Problem, RollbackError, Step};
use super::facts::{SkipReason, Verdict};
use super::planner::Planner;
use super::whole::{AddonPlan, Note, Plan};
use crate::addon::channel::RollingUpdate;
use crate::addon::expiry::Expiry;
use crate::addon::lifecycle::Lifecycle;
use crate::addon::pki::pki_ids;
use crate::addon::state::{InventoryEntry, ObjectSet, Role, State};
use crate::addon::track::{Earlier, Published};
use crate::health::needs_content;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::node_roles;

impl DesiredAddon {
    /// The nodes that its change marks for rolling.
    pub fn nodes(&self) -> Option<RollingUpdate> {
        let nodes = match &self.intent.lifecycle {
            Lifecycle::RollingBack { marks_nodes, .. } => {
                self.entry.needs_rolling_update.filter(|_| *marks_nodes)
            }
            lifecycle => lifecycle.nodes(),
        };
        nodes.filter(|_| self.applies_revision())
    }
}

/// It fails the pass only where the hold does.
fn report_failed_rollback(addon: &DesiredAddon, plan: &mut Plan) {
    if let (Lifecycle::Held(hold), Verdict::Failing(why)) =
        (&addon.intent.lifecycle, &addon.verdict)
    {
        let error = Error::of_addon(
            &addon.key,
            RollbackError::NotReadyEither(hold.number, why.clone()),
        );
        match hold.cause {
            Some(_) => plan.errors.push(error),
            None => plan.warnings.push(error.to_string()),
        }
    }
}

impl Planner<'_> {
    pub fn plan(&self, desired: &DesiredAddon, plan: &mut Plan) -> AddonPlan {
        let (installed, intent) = (&desired.installed, &desired.intent);
        let offered = desired.offer.as_ref().map(|offer| offer.versioned());
        let target = match intent.action.is_idle() && !desired.is_rejected() {
            true => offered.clone(),
            false => intent.lifecycle.target().cloned(),
        };
        let inventory = desired
            .to_remove
            .as_deref()
            .unwrap_or(installed.inventory());
        let mut addon = AddonPlan {
            key: desired.key.clone(),
            entry: desired.entry.clone(),
            manifest_file: desired
                .manifest()
                .map(|it| it.file.clone())
                .unwrap_or_default(),
            installed: installed.clone(),
            action: intent.action.clone(),
            target: target.unwrap_or_default(),
            due: (desired.is_due() && desired.gate().is_none())
                || desired.applies_revision()
                || self.writes_only_its_record(desired),
            gate: desired.gate().cloned().zip(offered),
            is_offered: desired.offer.is_some(),
            is_orphan: desired.is_orphan,
            was_restored: self.was_restored(inventory),
            errors: desired.errors.clone(),
            state: installed.state().cloned().unwrap_or_default(),
            ..AddonPlan::default()
        };
        if intent.action.is_idle() {
            return addon;
        }
        self.begin(desired, addon.state_mut());
        if desired.has_objects_planned() {
            addon.entry.health = addon.state.settings.health.clone();
            addon.is_static = desired.manifest().is_some()
                && !desired
                    .ids()
                    .any(|id| needs_content(id, &addon.entry.health));
            self.plan_pki(desired, &mut addon, plan);
            self.find_helm_releases(desired, &mut addon);
            self.take_hooks_from_inventory(desired, &mut addon);
        }
        match intent.action {
            Action::Install | Action::Upgrade | Action::Finish | Action::RollBack => {
                self.plan_revision(desired, &mut addon, plan)
            }
            Action::Adopt => {
                if let Err(error) = self.adopt_objects(desired, &mut addon) {
                    plan.warnings
                        .push(format!("{error}; the addon is not adopted yet"));
                    addon.give_up(Action::Skip(SkipReason::NextPass));
                }
            }
            Action::Maintain => {
                report_failed_rollback(desired, plan);
                self.maintain_objects(desired, &mut addon, plan);
                self.plan_claims(&mut addon);
                self.plan_prunes(desired, &mut addon, plan);
            }
            Action::Remove => self.plan_removal(inventory, &mut addon, plan),
            Action::Store | Action::Skip(_) | Action::Refuse => {}
        }
        self.plan_crds_folder(desired, &mut addon, plan);
        addon
    }

    fn writes_only_its_record(&self, desired: &DesiredAddon) -> bool {
        desired.intent.action == Action::Maintain
            && desired.installed.owes_record()
            && !desired.takes_from_history()
            && !self.pass.closed_namespaces.contains(&desired.key.namespace)
    }

    /// Puts the intent into the state.
    fn begin(&self, desired: &DesiredAddon, state: &mut State) {
        let (before, intent) = (&desired.installed.lifecycle, &desired.intent);
        state.addon = desired.key.clone();
        state.channel = desired.channel().to_owned();
        self.keep_track(desired, state);
        state.lifecycle = intent.lifecycle.clone();
        if !before.is_same_change(&intent.lifecycle) {
            state.nodes_to_mark.clear();
        }
        if intent.action == Action::RollBack && before.hold().is_none() {
            let declared = state.inventory.iter().filter(|it| it.is_declared());
            state.rejected = ObjectSet::of(declared.map(|it| &it.object));
        } else if matches!(
            intent.action,
            Action::Install | Action::Upgrade | Action::Adopt
        ) {
            state.rejected = ObjectSet::default();
        }
        if desired.has_objects_planned() {
            state.settings = desired.settings();
        }
        let server = &self.pass.server;
        let chosen_by_newer = Version::parse(&state.server_version).is_ok_and(|it| it > *server);
        let chooses = desired.applies_revision() || intent.action == Action::Adopt;
        if chooses {
            let objects = desired.objects().iter().chain(desired.hooks());
            let expiries = objects.filter_map(|it| Expiry::of(&it.object, &it.ignored));
            state.certificate = expiries.min();
        }
        if chooses && (!chosen_by_newer || self.pass.policy.allow_downgrade) {
            state.server_version = server.to_string();
        }
    }

    /// Notes how a revision has fared as it is left. `state` still has the stored lifecycle.
    fn keep_track(&self, desired: &DesiredAddon, state: &mut State) {
        let (installed, next, now) = (&desired.installed, &desired.intent.lifecycle, self.pass.now);
        if let (Some(protection), Lifecycle::Finishing { .. }) =
            (state.lifecycle.protection(), next)
        {
            state.track.ready_since = Some(protection.steady.as_ref().map_or(now, |it| it.since));
        }
        let Some(target) = next.target() else { return };
        // The two differ where kOps has been at work.
        let [stored, live] = [&state.lifecycle, &installed.lifecycle].map(Lifecycle::target);
        if [stored, live]
            .iter()
            .all(|it| it.is_some_and(|it| it.revision == target.revision))
        {
            return;
        }
        let since = installed.sighting().and_then(|it| it.ready_since);
        let since = since.filter(|_| next.hold().is_none());
        let left = stored.map(|left| Earlier {
            published: Published::of(left),
            ready_seconds: since.map(|it| now.duration_since(it).as_secs().max(0).unsigned_abs()),
        });
        let mut track = std::mem::take(&mut state.track);
        track.earlier = installed.earlier();
        state.track = track.advanced(left, &Published::of(target), now);
    }

    fn plan_revision(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        if desired.is_waiting() {
            addon.waits_for = desired.waits_for.clone();
        }
        for hook in desired.manifest().iter().flat_map(|it| &it.skipped) {
            addon
                .notes
                .push((hook.id.clone(), Note::Skipped(hook.to_string())));
        }
        self.plan_hooks(desired, addon);
        let has_bad_hooks = !addon.errors.is_empty();
        self.plan_nodes(desired, addon);
        let is_blocked = self.plan_applies(desired, addon, plan);
        self.plan_claims(addon);
        self.plan_prunes(desired, addon, plan);
        if addon.is_waiting() {
            plan.unread.append(&mut addon.errors);
        } else if is_blocked || has_bad_hooks {
            addon.give_up(Action::Refuse);
        }
    }

    fn plan_removal(&self, entries: &[InventoryEntry], addon: &mut AddonPlan, plan: &mut Plan) {
        // An addon that waits may be this one under a new name.
        let waiting = self
            .addons
            .iter()
            .filter(|it| addon.is_orphan && it.is_waiting());
        addon.waits_for = waiting.map(|other| other.key.name.clone()).collect();
        // Should the addon be applied again part-way through, nothing may pass for unchanged.
        let leftover = |entry: &InventoryEntry| InventoryEntry {
            role: Role::Leftover,
            digest: None,
            last_apply: None,
            ..entry.clone()
        };
        addon
            .state_mut()
            .set_inventory(entries.iter().map(leftover).collect());
        self.prune_leftovers(addon, |_, _| Ok(()), plan);
    }

    fn was_restored(&self, inventory: &[InventoryEntry]) -> bool {
        inventory.iter().any(|entry| {
            self.live
                .get(&entry.object)
                .is_some_and(|live| entry.was_restored(live))
        })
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
                Some(Err(error)) => {
                    let problem = Problem::Request(Step::Read, error.clone());
                    plan.errors.push(Error::of_object(&addon.key, &id, problem));
                }
                Some(Ok(Observed::Live(_))) | None => {}
            }
        }
    }

    fn plan_nodes(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let (Some(which), Some(nodes)) = (desired.nodes(), &self.live.nodes) else {
            return;
        };
        let chosen = &addon.state.nodes_to_mark;
        let is_due = |node: &&Metadata| match which {
            // A node that has joined since the marking began runs the new revision from its start.
            _ if !chosen.is_empty() => chosen.contains(&node.uid),
            RollingUpdate::ControlPlane => node_roles::is_control_plane(&node.labels),
            RollingUpdate::Workers => node_roles::is_worker(&node.labels),
            RollingUpdate::All => true,
        };
        match nodes {
            Ok(nodes) => addon.nodes = nodes.iter().filter(is_due).cloned().collect(),
            Err(error) => {
                let problem = Problem::Request(Step::ListNodes, error.clone());
                addon.errors.push(Error::of_addon(&addon.key, problem));
            }
        }
    }
}
