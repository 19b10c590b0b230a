//! Finds the objects of an addon that is to be removed, and runs `delete addon`.

use std::collections::BTreeMap;

use super::{Cache, Depth, Reconciler, execute};
use crate::addon::error::Error;
use crate::addon::pki::pki_ids;
use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::addon::state::InventoryEntry;
use crate::cluster::lists::Query;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::ADDON_MANAGER;
use crate::k8s::object::ObjectId;
use crate::plan::desired::{Hold, SyncStatus};
use crate::plan::outcome::Outcome;
use crate::plan::{DesiredState, Plan};
use crate::source::Location;

fn found_item(resource: &ApiResource, object: ObjectId, uid: Option<String>) -> InventoryEntry {
    InventoryEntry {
        object,
        version: resource.version.clone(),
        resource: resource.plural.clone(),
        pending: uid.is_none(),
        uid,
        ..InventoryEntry::default()
    }
}

impl Reconciler {
    /// The inventory; and where kOps applied the addon, its recorded manifest or kOps's labels.
    pub(super) async fn objects_of(
        &self,
        survey: &mut DesiredState,
        key: &AddonKey,
    ) -> Result<Vec<InventoryEntry>, String> {
        let installed = survey
            .installation
            .addons
            .get(key)
            .cloned()
            .unwrap_or_default();
        installed
            .check_format()
            .map_err(|error| error.to_string())?;
        if let Some(why) = installed.corruption() {
            return Err(format!(
                "{why}, so its objects are not known; apply it once more, and then remove it"
            ));
        }
        let is_resumed = installed
            .unfinished()
            .is_some_and(|attempt| attempt.removing);
        if is_resumed || installed.record.is_none() || installed.trusted_state().is_some() {
            return Ok(installed.inventory().to_vec());
        }
        self.need_catalog(survey)
            .await
            .map_err(|error| error.message)?;
        let recorded = survey.candidates.iter().find(|candidate| {
            candidate.key == *key
                && candidate.manifest.is_some()
                && candidate.sync_status() == SyncStatus::NotAdopted
        });
        let found = match recorded {
            Some(candidate) => {
                let served = candidate.declarations().iter().filter_map(|declaration| {
                    Some((declaration.resource()?, &declaration.object.id))
                });
                served
                    .map(|(resource, id)| found_item(resource, id.clone(), None))
                    .collect()
            }
            None => self.labelled_by_kops(survey, key).await?,
        };
        if found.is_empty() && recorded.is_none() && installed.state().is_none() {
            return Err(format!(
                "its objects cannot be found: its channel ({}) does not give the recorded manifest, and nothing has kOps's labels for it. To drop just the record: kubectl annotate namespace {} {RECORD_PREFIX}{}-",
                installed.channel(),
                key.namespace,
                key.name
            ));
        }
        let items = installed
            .inventory()
            .iter()
            .cloned()
            .chain(found)
            .map(|item| (item.object.clone(), item));
        Ok(items.collect::<BTreeMap<_, _>>().into_values().collect())
    }

    async fn labelled_by_kops(
        &self,
        survey: &DesiredState,
        key: &AddonKey,
    ) -> Result<Vec<InventoryEntry>, String> {
        let labels = format!(
            "addon.kops.k8s.io/name={},app.kubernetes.io/managed-by=kops",
            key.name
        );
        let kinds = survey
            .discovery
            .stored_kinds()
            .map_err(|unavailable| format!("cannot look for its objects: {unavailable}"))?;
        let lists = self.cluster.each(kinds, async |resource| {
            let mut items = Vec::new();
            let listed = self
                .cluster
                .list_metadata(
                    &Query {
                        labels: labels.clone(),
                        ..Query::new(resource, "")
                    },
                    |live| {
                        // Labels get copied, by controllers and by people.
                        if live
                            .managed_fields
                            .iter()
                            .any(|entry| entry.manager == ADDON_MANAGER)
                        {
                            items.push(found_item(
                                resource,
                                resource.id(&live.namespace, &live.name),
                                Some(live.uid),
                            ));
                        }
                    },
                )
                .await;
            listed.map(|_| items).map_err(|error| {
                format!(
                    "cannot look for its objects of kind {}: {error}",
                    resource.kind
                )
            })
        });
        Ok(lists
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    /// Plans the removal of the named addons, and if `write` carries it out.
    pub async fn delete_addons(
        &mut self,
        names: &[String],
        write: bool,
        announce: impl FnOnce(&Plan),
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
            self.acquire_lease().await?
        } else {
            self.cluster.clone()
        };
        let mut outcome = Outcome::default();
        match self.plan_deletion(keys).await.inspect(announce) {
            Ok(plan) if write => drop(execute::execute(&writer, plan, &mut outcome).await),
            Ok(plan) => (outcome.errors, outcome.warnings) = (plan.all_errors(), plan.warnings),
            Err(error) => outcome.errors.push(error),
        }
        self.cluster.release_lease().await;
        Ok(outcome)
    }

    async fn plan_deletion(&self, keys: Vec<AddonKey>) -> Result<Plan, Error> {
        let cache = Cache::default();
        let mut survey = self.survey(&cache).await?;
        // The recorded channels serve only to find objects and to warn, and may well be gone.
        let unloaded = survey.errors.drain(..).map(|error| {
            format!("cannot tell whether the recorded channel still lists the addon: {error}")
        });
        survey.warnings = unloaded.collect();
        for candidate in survey
            .candidates
            .iter()
            .filter(|candidate| keys.contains(&candidate.key))
        {
            survey.warnings.push(format!(
                "addon {:?} is still listed in {}; a loop on that channel will bring it back",
                candidate.key.name, self.channels[candidate.source]
            ));
            if candidate.entry.needs_pki {
                let [secret, issuer] = pki_ids(&candidate.key.name);
                survey.warnings.push(format!("{secret} and {issuer} stay, since a CA cannot be made again; delete them by hand if nothing trusts it"));
            }
        }
        survey.candidates.retain(|candidate| {
            candidate.manifest.is_some() && candidate.installed.record.is_some()
        });
        for candidate in &mut survey.candidates {
            (candidate.hold, candidate.errors) = (Some(Hold::NextPass), Vec::new());
        }
        (survey.orphans, survey.all_channels_loaded) = (Vec::new(), true);
        let (mut plan, unfound) = self.plan_with(survey, keys, &cache, Depth::Outline).await?;
        plan.errors.extend(unfound);
        Ok(plan)
    }
}
