//! The facts for a command that names addons, and the objects of an addon that is to be removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::manifests::Need;
use super::reader::Reader;
use super::replay;
use crate::addon::installed::Installed;
use crate::addon::lifecycle::Lifecycle;
use crate::addon::pki::pki_ids;
use crate::addon::record::AddonKey;
use crate::addon::state::InventoryEntry;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::{ADDON_MANAGER, Metadata};
use crate::k8s::object::ObjectId;
use crate::plan::Goal;
use crate::plan::error::{Error, Problem, Step, about};
use crate::plan::facts::{AddonFacts, Facts, SkipReason};
use crate::plan::object::Manifest;
use crate::plan::owners::KOPS_ADDON_LABEL;
use crate::plan::resolve::resolve_one;
use crate::plan::select::select;
use crate::source::Location;

/// How long a rollback waits for the channels that say what other addons declare.
const PATIENCE: Duration = Duration::from_secs(5);

fn found_entry(resource: &ApiResource, object: ObjectId, uid: Option<String>) -> InventoryEntry {
    InventoryEntry {
        object,
        version: resource.version.clone(),
        resource: resource.plural.clone(),
        unconfirmed: uid.is_none(),
        uid,
        ..InventoryEntry::default()
    }
}

/// Whether only its channel can tell all that the addon declares.
fn needs_its_channel(installed: &Installed) -> bool {
    let has_rejected = installed.state().is_some_and(|it| !it.rejected.is_empty());
    installed.is_stale
        || installed
            .due
            .as_ref()
            .is_some_and(|due| due.objects.is_empty())
        || (installed.lifecycle.hold().is_some() && !has_rejected)
}

impl Reader<'_> {
    /// A mistyped name should not have to wait for the Lease.
    pub async fn check_names(&self) -> Result<(), Error> {
        let installation = self.cluster.installation().await;
        let installation = installation.map_err(Step::ReadRecords.failed())?;
        installation
            .named(self.policy.goal.names())
            .map(drop)
            .map_err(Error::of_pass)
    }

    /// The recorded channels serve only to find objects and to warn, and may well be gone.
    pub async fn named(&self) -> Result<Facts, Error> {
        let (server, installation) =
            futures::join!(self.cluster.version(), self.cluster.installation());
        let installation = installation.map_err(Step::ReadRecords.failed())?;
        let server = server.map_err(Step::ReadVersion.failed())?;
        let goal = &self.policy.goal;
        let keys = installation.named(goal.names()).map_err(Error::of_pass)?;
        let is_removal = matches!(goal, Goal::Remove(_));
        let recorded =
            installation
                .addons
                .iter()
                .filter(|(key, installed)| match keys.contains(key) {
                    true => is_removal,
                    false => needs_its_channel(installed) && !matches!(goal, Goal::Retry(_)),
                });
        let urls: BTreeSet<&str> = recorded
            .map(|(_, it)| it.channel())
            .filter(|it| !it.is_empty())
            .collect();
        self.channels.replace(
            urls.iter()
                .filter_map(|url| Location::parse(url).ok())
                .collect(),
        );
        let load = async {
            let mut channels = self.load_channels().await;
            replay::check(&mut channels, &installation.accepted, None).await;
            let mut listed = select(channels, server.clone(), installation.clone(), self.policy);
            let all = listed.addons.iter().filter(|it| it.installed.is_stale);
            let all = all.map(|it| it.key.clone()).collect();
            self.load_previous(&mut listed, &all).await;
            let need = |addon: &AddonFacts| match addon.declares_more() {
                true if addon.is_unadopted() || !keys.contains(&addon.key) => Need::IfItCan,
                _ => Need::None,
            };
            self.load_offers(&mut listed, need).await.map(|()| listed)
        };
        let patience = if is_removal { Duration::MAX } else { PATIENCE };
        let listed = tokio::time::timeout(patience, load)
            .await
            .ok()
            .transpose()?;
        let mut facts = select(Vec::new(), server, installation, self.policy);
        let mut listed = listed.map(|it| it.addons).unwrap_or_default();
        for other in listed.iter().filter(|it| !keys.contains(&it.key)) {
            let offer = other.offer.iter();
            let manifests = offer.flat_map(|it| {
                it.manifest
                    .iter()
                    .chain(it.previous.iter().flat_map(|it| &it.1))
            });
            let ids = manifests.flat_map(Manifest::all_ids);
            facts
                .pass
                .also_declared
                .extend(ids.map(|id| (other.key.clone(), id.clone())));
        }
        if is_removal {
            self.need_discovery(&mut facts.pass).await?;
            facts.pass.warnings = self.removal_warnings(&facts, &listed, &keys);
        }
        for key in keys {
            let installed = facts.pass.installation.addons[&key].clone();
            let mut addon = AddonFacts {
                key,
                installed,
                ..AddonFacts::default()
            };
            if is_removal {
                let offer = listed
                    .iter_mut()
                    .find(|it| it.key == addon.key)
                    .and_then(|it| it.offer.take());
                let manifest = offer.and_then(|it| it.previous.map_or(it.manifest, |it| it.1));
                match self
                    .objects_of(&addon, manifest, &facts.pass.discovery)
                    .await
                {
                    Ok(entries) => addon.to_remove = Some(entries),
                    Err(problem) => addon.fail(problem),
                }
            }
            facts.addons.push(addon);
        }
        Ok(facts)
    }

    fn removal_warnings(
        &self,
        facts: &Facts,
        listed: &[AddonFacts],
        keys: &[AddonKey],
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        let stored = facts.pass.installation.addons.iter();
        let stored = stored.filter_map(|(key, it)| Some((key, &it.state()?.settings.depends_on)));
        let mut dependencies: BTreeMap<_, _> = stored.collect();
        for addon in listed {
            let (key, is_named) = (&addon.key, keys.contains(&addon.key));
            let Some(offer) = &addon.offer else {
                if let Some(reason @ SkipReason::ChannelFailed(_)) = &addon.skip
                    && is_named
                {
                    let text = format!(
                        "cannot tell whether the recorded channel still lists the addon: {reason}"
                    );
                    warnings.push(text);
                }
                continue;
            };
            dependencies.insert(key, &offer.entry.depends_on);
            if !is_named {
                continue;
            }
            let channel = &self.channels.borrow()[offer.source];
            warnings.push(format!(
                "addon {:?} is still listed in {channel}; a loop on that channel will bring it back",
                key.name
            ));
            if offer.entry.needs_pki {
                let [secret, issuer] = pki_ids(&key.name);
                warnings.push(format!(
                    "{secret} and {issuer} stay, since a CA cannot be made again; delete them by hand if nothing trusts it"
                ));
            }
        }
        for (dependent, names) in dependencies.into_iter().filter(|it| !keys.contains(it.0)) {
            for key in keys.iter().filter(|key| names.contains(&key.name)) {
                warnings.push(format!(
                    "addon {:?} depends on {:?}, and may stop working without it",
                    dependent.name, key.name
                ));
            }
        }
        warnings
    }

    pub async fn find_orphans_objects(&self, facts: &mut Facts) {
        for addon in facts
            .addons
            .iter_mut()
            .filter(|it| it.is_orphan && self.policy.remove_orphans)
        {
            if addon.is_off_limits() || addon.tried.has_failed {
                continue;
            }
            let found = match self.need_discovery(&mut facts.pass).await {
                Ok(()) => self.objects_of(addon, None, &facts.pass.discovery).await,
                Err(error) => Err(*error.problem),
            };
            match found {
                Ok(entries) => addon.to_remove = Some(entries),
                Err(problem) => facts
                    .pass
                    .warnings
                    .push(about(&addon.key, format!("{problem}; the orphan stays"))),
            }
        }
    }

    /// The inventory; and where kOps applied the addon, its recorded manifest or kOps's labels.
    async fn objects_of(
        &self,
        addon: &AddonFacts,
        recorded: Option<Manifest>,
        discovery: &Discovery,
    ) -> Result<Vec<InventoryEntry>, Problem> {
        let (key, installed) = (&addon.key, &addon.installed);
        installed.check_format()?;
        if let Some(why) = installed.corruption() {
            return Err(Problem::Corrupt(Box::new(why)));
        }
        let is_resumed = matches!(installed.lifecycle, Lifecycle::Removing { .. });
        if is_resumed || installed.record.is_none() || !installed.is_stale {
            return Ok(installed.inventory().to_vec());
        }
        let found: Vec<InventoryEntry> = if let Some(mut manifest) = recorded {
            resolve_one(key, &mut manifest, [discovery; 3]);
            let objects = manifest.objects.iter();
            objects
                .filter_map(|it| Some(found_entry(it.resource()?, it.object.id.clone(), None)))
                .collect()
        } else {
            let labelled = self.labelled_by_kops(discovery, key).await;
            let labelled = labelled.map_err(|error| Problem::Request(Step::FindObjects, error))?;
            if labelled.is_empty() && installed.state().is_none() {
                return Err(Problem::ObjectsUnknown(
                    key.clone(),
                    installed.channel().to_owned(),
                ));
            }
            labelled
        };
        let entries = installed.inventory().iter().cloned().chain(found);
        let by_id: BTreeMap<_, _> = entries.map(|entry| (entry.object.clone(), entry)).collect();
        Ok(by_id.into_values().collect())
    }

    async fn labelled_by_kops(
        &self,
        discovery: &Discovery,
        key: &AddonKey,
    ) -> Result<Vec<InventoryEntry>, ApiError> {
        let list = async |resource: &ApiResource| {
            let query = Query {
                labels: format!(
                    "{KOPS_ADDON_LABEL}={},app.kubernetes.io/managed-by=kops",
                    key.name
                ),
                ..Query::new(resource, "")
            };
            let mut entries = Vec::new();
            // Labels get copied, by controllers and by people.
            let keep = |live: Metadata| {
                if live
                    .managed_fields
                    .iter()
                    .any(|it| it.manager == ADDON_MANAGER)
                {
                    let id = resource.id(&live.namespace, &live.name);
                    entries.push(found_entry(resource, id, Some(live.uid)));
                }
            };
            self.cluster
                .list_metadata(&query, keep)
                .await
                .map(|_| entries)
        };
        let lists = self.cluster.each(discovery.stored_kinds()?, list).await;
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}
