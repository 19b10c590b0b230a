//! Finds the objects of an addon that is to be removed, and runs `delete addon`.

use std::collections::BTreeMap;

use super::{Depth, Pass, Reconciler, execute};
use crate::addon::error::Error;
use crate::addon::installed::NewerFormat;
use crate::addon::pki::pki_ids;
use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::addon::state::InventoryEntry;
use crate::addon::state::storage::Corruption;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::ADDON_MANAGER;
use crate::k8s::object::ObjectId;
use crate::plan::Plan;
use crate::plan::desired::{DesiredState, Hold, SyncStatus};
use crate::plan::outcome::Outcome;
use crate::source::Location;

/// Why an addon's objects are not known.
#[derive(Debug, thiserror::Error)]
enum RemovalError {
    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
    #[error("{0}, so its objects are not known; apply it once more, and then remove it")]
    Corrupt(Corruption),
    #[error("cannot look for its objects: {0}")]
    Unreadable(#[from] ApiError),
    #[error("its objects cannot be found: its channel ({channel}) does not give the recorded manifest, and nothing has kOps's labels for it. To drop just the record: kubectl annotate namespace {} {RECORD_PREFIX}{}-", .key.namespace, .key.name)]
    NotFound { key: AddonKey, channel: String },
}

fn found_entry(resource: &ApiResource, object: ObjectId, uid: Option<String>) -> InventoryEntry {
    InventoryEntry {
        object,
        version: resource.version.clone(),
        resource: resource.plural.clone(),
        pending: uid.is_none(),
        uid,
        ..InventoryEntry::default()
    }
}

impl Pass<'_> {
    pub(super) async fn add_orphan_removals(&self, desired: &mut DesiredState) {
        for key in desired.orphans.clone() {
            let is_held = desired.installation.addons[&key].paused || self.failed.contains(&key);
            if self.reconciler.policy.remove_orphans
                && !is_held
                && let Err(error) = self.add_removal(desired, &key).await
            {
                desired.warnings.push(format!("{error}; the orphan stays"));
            }
        }
    }

    async fn add_removal(&self, desired: &mut DesiredState, key: &AddonKey) -> Result<(), Error> {
        self.need_discovery(desired).await?;
        let entries = self
            .objects_of(desired, key)
            .await
            .map_err(|error| Error::of_addon(key, error))?;
        desired.removals.push((key.clone(), entries));
        Ok(())
    }

    /// The inventory; and where kOps applied the addon, its recorded manifest or kOps's labels.
    async fn objects_of(
        &self,
        desired: &DesiredState,
        key: &AddonKey,
    ) -> Result<Vec<InventoryEntry>, RemovalError> {
        let installed = desired
            .installation
            .addons
            .get(key)
            .cloned()
            .unwrap_or_default();
        installed.check_format()?;
        if let Some(why) = installed.corruption() {
            return Err(RemovalError::Corrupt(why));
        }
        let is_resumed = installed
            .unfinished()
            .is_some_and(|attempt| attempt.removing);
        if is_resumed || installed.record.is_none() || installed.trusted_state().is_some() {
            return Ok(installed.inventory().to_vec());
        }
        let recorded = desired.addons.iter().find(|addon| {
            addon.key == *key
                && addon.objects.is_some()
                && addon.sync_status() == SyncStatus::NotAdopted
        });
        let found: Vec<InventoryEntry> = match recorded {
            Some(addon) => (addon.objects().iter())
                .filter_map(|it| Some(found_entry(it.resource()?, it.object.id.clone(), None)))
                .collect(),
            None => self.labelled_by_kops(&desired.discovery, key).await?,
        };
        if found.is_empty() && recorded.is_none() && installed.state().is_none() {
            return Err(RemovalError::NotFound {
                key: key.clone(),
                channel: installed.channel().to_owned(),
            });
        }
        let entries = installed.inventory().iter().cloned().chain(found);
        let by_id: BTreeMap<_, _> = entries.map(|entry| (entry.object.clone(), entry)).collect();
        Ok(by_id.into_values().collect())
    }

    async fn labelled_by_kops(
        &self,
        discovery: &Discovery,
        key: &AddonKey,
    ) -> Result<Vec<InventoryEntry>, ApiError> {
        let labels = format!(
            "addon.kops.k8s.io/name={},app.kubernetes.io/managed-by=kops",
            key.name
        );
        let lists = self
            .cluster
            .each(discovery.stored_kinds()?, async |resource| {
                let (query, mut entries) = (
                    Query {
                        labels: labels.clone(),
                        ..Query::new(resource, "")
                    },
                    Vec::new(),
                );
                let listed = self.cluster.list_metadata(&query, |live| {
                    // Labels get copied, by controllers and by people.
                    if live
                        .managed_fields
                        .iter()
                        .any(|entry| entry.manager == ADDON_MANAGER)
                    {
                        entries.push(found_entry(
                            resource,
                            resource.id(&live.namespace, &live.name),
                            Some(live.uid),
                        ));
                    }
                });
                listed.await.map(|_| entries)
            });
        Ok(lists
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    async fn plan_deletion(&self, keys: &[AddonKey]) -> Result<Plan, Error> {
        let mut desired = self.desired_state(false).await?;
        // The recorded channels serve only to find objects and to warn, and may well be gone.
        let unloaded = desired.errors.drain(..).map(|error| {
            format!("cannot tell whether the recorded channel still lists the addon: {error}")
        });
        desired.warnings = unloaded.collect();
        for addon in desired
            .addons
            .iter()
            .filter(|addon| keys.contains(&addon.key))
        {
            desired.warnings.push(format!(
                "addon {:?} is still listed in {}; a loop on that channel will bring it back",
                addon.key.name, self.reconciler.channels[addon.source]
            ));
            if addon.entry.needs_pki {
                let [secret, issuer] = pki_ids(&addon.key.name);
                desired
                    .warnings
                    .push(format!("{secret} and {issuer} stay, since a CA cannot be made again; delete them by hand if nothing trusts it"));
            }
        }
        let listed = desired
            .addons
            .iter()
            .map(|addon| (&addon.key, &addon.entry.depends_on));
        let stored = desired
            .installation
            .addons
            .iter()
            .filter_map(|(key, installed)| Some((key, &installed.state()?.settings.depends_on)));
        for (dependent, names) in stored.chain(listed).collect::<BTreeMap<_, _>>() {
            for key in keys
                .iter()
                .filter(|key| names.contains(&key.name) && !keys.contains(dependent))
            {
                desired.warnings.push(format!(
                    "addon {:?} depends on {:?}, and may stop working without it",
                    dependent.name, key.name
                ));
            }
        }
        for key in keys {
            if let Err(error) = self.add_removal(&mut desired, key).await {
                desired.errors.push(error);
            }
        }
        // The others only say what must stay.
        desired.addons.retain(|addon| {
            !keys.contains(&addon.key)
                && addon.objects.is_some()
                && addon.installed.record.is_some()
        });
        for addon in &mut desired.addons {
            (addon.hold, addon.errors, addon.waits_for) =
                (Some(Hold::NextPass), Vec::new(), Vec::new());
        }
        (desired.orphans, desired.all_channels_loaded) = (Vec::new(), true);
        self.plan(&mut desired).await
    }
}

impl Reconciler {
    /// Plans the removal of the named addons, and if `write` carries it out.
    pub async fn delete_addons(
        &mut self,
        names: &[String],
        write: bool,
        show: impl FnOnce(&Plan),
    ) -> Result<Outcome, Error> {
        self.cluster.connect().await.map_err(Error::of_pass)?;
        let installation = self
            .cluster
            .installation()
            .await
            .map_err(Error::reading_records)?;
        let keys = installation.named(names)?;
        for at in keys
            .iter()
            .filter_map(|key| Location::parse(installation.addons[key].channel()).ok())
        {
            if !self.channels.contains(&at) {
                self.channels.push(at);
            }
        }
        let writer = if write {
            Some(self.acquire_lease().await?)
        } else {
            None
        };
        let plan = self.pass(Depth::Outline, None).plan_deletion(&keys).await;
        let outcome = match (plan.inspect(show), writer) {
            (Ok(plan), Some(writer)) => execute::execute(&writer, &plan).await,
            (Ok(plan), None) => Outcome::of_preview(&plan),
            (Err(error), _) => error.into(),
        };
        let notes: BTreeMap<_, _> = outcome
            .removed
            .iter()
            .filter(|key| installation.due.contains_key(key))
            .map(|key| (key.clone(), None))
            .collect();
        if !notes.is_empty()
            && let Err(error) = self.cluster.note_due(&notes).await
        {
            tracing::warn!("`status` may still list the addon as pending: {error}");
        }
        self.cluster.release_lease().await;
        Ok(outcome)
    }
}
