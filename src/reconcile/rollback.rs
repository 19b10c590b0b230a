//! Reads what decides a rollback, and the revision that it goes back to.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::Pass;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::error::Error;
use crate::addon::history::{Histories, HistoryEntry, Mark, Saved};
use crate::addon::record::AddonKey;
use crate::addon::rollback::Rollback;
use crate::k8s::object::ObjectId;
use crate::monitor::Monitor;
use crate::plan::desired::{DesiredAddon, DesiredState, Hold};
use crate::plan::resolve::DesiredObject;
use crate::plan::rollback;
use crate::plan::rollout::Verdict;

/// What `rollback addon` asks for.
pub struct RollbackRequest {
    name: String,
    to: Option<u64>,
    /// The first plan's choice. A later plan of the same pass must not go further back.
    chosen: OnceCell<(Rollback, Entry)>,
}

impl RollbackRequest {
    pub fn new(name: String, to: Option<u64>) -> Self {
        Self {
            name,
            to,
            chosen: OnceCell::new(),
        }
    }
}

/// Those of the wanted addons that run one whole revision.
fn judgeable(
    desired: &DesiredState,
    is_wanted: impl Fn(&DesiredAddon) -> bool,
) -> BTreeSet<AddonKey> {
    let addons = desired.addons.iter().filter(|addon| {
        addon.is_free() && addon.installed.unfinished().is_none() && is_wanted(addon)
    });
    addons.map(|addon| addon.key.clone()).collect()
}

impl Pass<'_> {
    async fn histories(&self) -> Result<Histories, String> {
        self.cluster
            .histories()
            .await
            .map_err(|error| format!("the addons' history cannot be read: {error}"))
    }

    async fn saved(&self, addon: &AddonKey, entry: &HistoryEntry) -> Result<Saved, Error> {
        let saved = self.cluster.saved_revision(entry).await;
        saved.map_err(|error| {
            Error::of_addon(
                addon,
                format!("revision {} cannot be read: {error}", entry.number),
            )
        })
    }

    /// Finds what the channel declares for the addons that are held. The source of a rejected
    /// revision may well have been removed, and that must not stop every prune.
    pub(super) async fn load_rejected(&self, desired: &mut DesiredState) {
        let held = desired
            .addons
            .iter_mut()
            .filter(|addon| addon.rollback.is_some());
        self.cluster
            .each(held, async |addon: &mut DesiredAddon| {
                let mut offered = DesiredAddon {
                    key: addon.key.clone(),
                    entry: addon.entry.clone(),
                    source: addon.source,
                    ..DesiredAddon::default()
                };
                if self.load_manifest(&mut offered).await.is_ok() {
                    // Its kinds may no longer be served, so each object is taken both with and without a namespace.
                    let places = |id: &ObjectId| {
                        let namespace = if id.namespace.is_empty() {
                            &addon.key.namespace
                        } else {
                            &id.namespace
                        };
                        [namespace, ""].map(|namespace| {
                            ObjectId::new(&id.group, &id.kind, namespace, &id.name)
                        })
                    };
                    addon.rejected_objects = offered.ids().flat_map(places).collect();
                }
            })
            .await;
    }

    /// Stands in for loading the manifest of an addon that is held.
    pub(super) async fn load_saved(
        &self,
        addon: &mut DesiredAddon,
        number: u64,
    ) -> Result<(), Error> {
        let key = &addon.key;
        if addon.history.is_none() {
            addon.history = Some(
                self.histories()
                    .await
                    .map_err(|error| Error::of_addon(key, error))?
                    .of(key),
            );
        }
        let entry = addon
            .history
            .as_ref()
            .and_then(|history| history.numbered(number))
            .filter(|entry| entry.revision == addon.revision());
        let missing = || {
            Error::of_addon(
                key,
                format!(
                    "it is held at revision {number}, which is no longer in its history; `channels retry addon {}` ends the hold",
                    key.name
                ),
            )
        };
        let saved = self.saved(key, entry.ok_or_else(missing)?).await?;
        addon.objects = Some(
            saved
                .objects()
                .into_iter()
                .map(|it| DesiredObject::saved(it).ignoring(&addon.entry))
                .collect(),
        );
        addon.manifest_file = format!("revision {number}");
        addon.entry.recreate |= saved.recreate;
        addon.entry.health = saved.health;
        Ok(())
    }

    /// Makes the addon that `rollback addon` names the only desired one.
    pub(super) async fn add_rollback(
        &self,
        desired: &mut DesiredState,
        request: &RollbackRequest,
    ) -> Result<(), Error> {
        let key = desired
            .installation
            .named(std::slice::from_ref(&request.name))?
            .remove(0);
        let installed = desired.installation.addons[&key].clone();
        installed
            .check_format()
            .map_err(|error| Error::of_addon(&key, error))?;
        let mut addon = DesiredAddon {
            entry: Entry::from_state(&key.name, &key.namespace, &installed),
            channel: installed.channel().to_owned(),
            history: Some(self.histories().await.map_err(Error::of_pass)?.of(&key)),
            hold: self.failed.contains(&key).then_some(Hold::NextPass),
            key: key.clone(),
            installed,
            ..DesiredAddon::default()
        };
        if request.chosen.get().is_none() {
            let (target, from) = addon
                .roll_back_by_hand(request.to)
                .map_err(|error| Error::of_addon(&key, error))?;
            let wanted = self.saved(&key, &target).await?;
            let left = match from {
                Some(from) => self.saved(&key, &from).await.ok(),
                None => None,
            };
            let left = left.as_ref().unwrap_or(&wanted);
            (addon.entry.recreate, addon.entry.prune.kinds) =
                (left.recreate, left.prune_kinds.clone());
            let mut rollback = addon.rollback.clone().unwrap_or_default();
            // No node has been marked for a revision that put that off.
            let has_marked = addon.installed.rollout.is_none() && rollback.cause.is_none();
            rollback.nodes = left
                .needs_rolling_update
                .or(wanted.needs_rolling_update)
                .filter(|_| has_marked);
            tracing::info!(
                "addon {:?} goes back to {}",
                key.name,
                rollback::choice(&target, request.to.is_some())
            );
            if !target.fits(&desired.server) {
                desired.warnings.push(format!(
                    "revision {} is for Kubernetes {:?}, and the server is {}",
                    target.number, target.kubernetes_version, desired.server
                ));
            }
            let _ = request.chosen.set((rollback, addon.entry.clone()));
        }
        addon.assume_stored_effect();
        if let Some((rollback, entry)) = request.chosen.get().cloned() {
            addon.entry = entry;
            addon.hold_at(rollback);
        }
        (desired.scope, desired.addons) = (vec![key], vec![addon]);
        Ok(())
    }

    /// Keeps rollbacks in force, and takes the next step of each rollout. `read` is the histories,
    /// if they were read along with the state.
    pub(super) async fn follow_rollbacks(
        &self,
        desired: &mut DesiredState,
        read: Option<Histories>,
        before_lease: bool,
    ) {
        for addon in desired
            .addons
            .iter_mut()
            .filter(|addon| addon.rollback.is_none())
        {
            if let Some(rollback) = addon
                .installed
                .rollback
                .clone()
                .filter(|it| it.rejects(&addon.revision()))
            {
                addon.hold_at(rollback);
            }
        }
        // It is all read again under the Lease.
        if before_lease
            && desired
                .addons
                .iter()
                .any(|addon| addon.has_new_revision() && addon.entry.depends_on.is_empty())
        {
            return;
        }
        let histories = match read {
            Some(histories) => Some(Ok(histories)),
            None if desired
                .addons
                .iter()
                .any(|addon| addon.history.is_none() && self.needs_history(addon)) =>
            {
                Some(self.histories().await)
            }
            None => None,
        };
        match histories {
            Some(Ok(histories)) => desired
                .addons
                .iter_mut()
                .for_each(|addon| addon.history = Some(histories.of(&addon.key))),
            Some(Err(error)) if self.reconciler.policy.history > 0 => desired.warnings.push(
                format!("{error}; no revision is saved, and none can be rolled back to"),
            ),
            _ => {}
        }
        self.judge_running_revisions(desired).await;
        for addon in desired.addons.iter_mut().filter(|addon| addon.is_free()) {
            let warning = match self.to_roll_back.get(&addon.key) {
                Some((cause, rollout)) if rollout.revision == addon.revision() => {
                    let refusal = addon.roll_back_for(cause, rollout, &desired.server).err();
                    addon.hold = refusal.is_some().then_some(Hold::NextPass);
                    refusal
                }
                _ => addon.follow_rollout(Timestamp::now(), &desired.server),
            };
            desired
                .warnings
                .extend(warning.map(|it| Error::of_addon(&addon.key, it).to_string()));
        }
    }

    /// Judges the revisions on whose health the plan depends.
    async fn judge_running_revisions(&self, desired: &mut DesiredState) {
        let scope = judgeable(desired, |addon| self.plans_by_health(addon));
        desired.note_verdicts(self.verdicts(scope).await);
    }

    fn plans_by_health(&self, addon: &DesiredAddon) -> bool {
        let asks = addon.rollback_after(&self.reconciler.policy).is_some();
        addon.installed.rollout.is_some() || (addon.begins_upgrade() && asks)
    }

    /// The other addons that are about to be upgraded, and whose revision has not been seen Ready.
    /// This is the last chance to see that, and only their history needs it.
    pub(super) fn unproven(&self, desired: &DesiredState) -> BTreeSet<AddonKey> {
        judgeable(desired, |addon| {
            let is_unproven = addon
                .running_entry()
                .map_or(addon.recorded_entry.is_some(), |entry| {
                    !entry.is(Mark::SeenReady)
                });
            addon.begins_upgrade() && is_unproven && !self.plans_by_health(addon)
        })
    }

    pub(super) async fn verdicts(&self, scope: BTreeSet<AddonKey>) -> HashMap<AddonKey, Verdict> {
        if scope.is_empty() {
            return HashMap::new();
        }
        let snapshot =
            Monitor::snapshot(self.cluster, Some(scope.clone()), DriftMode::Ignore).await;
        scope
            .into_iter()
            .map(|key| (key.clone(), snapshot.verdict(&key)))
            .collect()
    }

    pub(super) fn protect_upgrades(&self, desired: &mut DesiredState) {
        for addon in desired
            .addons
            .iter_mut()
            .filter(|addon| addon.begins_upgrade())
        {
            if let Err(why) =
                addon.protect(&self.reconciler.policy, Timestamp::now(), &desired.server)
            {
                desired.warnings.push(
                    Error::of_addon(
                        &addon.key,
                        format!("the upgrade is not protected by an automatic rollback, as {why}"),
                    )
                    .to_string(),
                );
            }
        }
    }
}
