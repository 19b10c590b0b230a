//! Sets the channels beside what is installed, and loads the manifests that are needed.

use super::Pass;
use super::load::{HashPolicy, LoadError, manifest_location};
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::hash;
use crate::addon::hooks::Hook;
use crate::addon::manifest::MAX_OBJECTS;
use crate::k8s::api_error::ApiError;
use crate::monitor::Monitor;
use crate::plan::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use crate::plan::resolve::{DesiredObject, resolve};
use crate::plan::select::select;
use crate::source::Location;

fn reading<T>(what: &str, result: Result<T, ApiError>) -> Result<T, Error> {
    result.map_err(|error| Error::of_pass(format!("cannot read {what}: {error}")))
}

impl Pass<'_> {
    /// `before_lease` says that the Lease will be acquired if an addon is due.
    pub(super) async fn desired_state(&self, before_lease: bool) -> Result<DesiredState, Error> {
        let (cluster, policy) = (self.cluster, &self.reconciler.policy);
        let channels = cluster.each(&self.reconciler.channels, async |at| {
            self.loader.channel(at).await
        });
        // An idle pass of the loop has no use for discovery.
        let discovery = async {
            match self.watched {
                None => cluster.discovery().await.ok(),
                Some(_) => None,
            }
        };
        let histories = async {
            match self.expects_to_need_history() && self.rollback.is_none() {
                true => cluster.histories().await.ok(),
                false => None,
            }
        };
        let (channels, server, installation, discovery, histories) = futures::join!(
            channels,
            cluster.version(),
            cluster.installation(),
            discovery,
            histories
        );
        let server = reading("the cluster's version", server)?;
        let installation = installation.map_err(Error::reading_records)?;
        let mut channels = channels;
        self.check_cluster(&mut channels, &installation)?;
        let mut desired = select(channels, server, installation, policy);
        desired.discovery = discovery.unwrap_or_default();
        for addon in desired
            .addons
            .iter_mut()
            .filter(|addon| self.failed.contains(&addon.key))
        {
            addon.hold = Some(Hold::NextPass);
        }
        desired.keep_only(&policy.only)?;
        self.digest_unhashed(&mut desired).await;
        self.find_effects(&mut desired).await;
        if let Some(request) = &self.rollback {
            self.add_rollback(&mut desired, request).await?;
        }
        self.follow_rollbacks(&mut desired, histories, before_lease)
            .await;
        desired.report_missing_overrides();
        // The manifests of addons that are held or have failed only say what must not be pruned.
        let may_prune = desired.addons.iter().any(DesiredAddon::may_prune)
            || (policy.remove_orphans && !desired.orphans.is_empty());
        let due = desired
            .addons
            .iter()
            .filter(|addon| addon.has_new_revision())
            .count();
        let lease = async {
            if before_lease && due > 0 {
                cluster.prefetch_lease(due).await;
            }
        };
        let manifests = self.load_manifests(&mut desired, |addon| {
            addon.sync_status() != SyncStatus::Synced && (addon.is_free() || may_prune)
        });
        futures::join!(lease, manifests).1?;
        if may_prune && self.rollback.is_none() {
            self.load_rejected(&mut desired).await;
        }
        self.await_dependencies(&mut desired).await;
        self.protect_upgrades(&mut desired);
        // A state that is about to be read again under the Lease needs no warnings.
        let is_final = !before_lease || !desired.addons.iter().any(DesiredAddon::applies_now);
        if is_final && self.watched.is_none() {
            let edits = cluster.each(&desired.addons, async |addon| {
                self.unpinned_edit(addon).await
            });
            let edits = edits.await;
            desired.warnings.extend(edits.into_iter().flatten());
        }
        self.resolve(&mut desired).await?;
        self.check_unhashed_adoptions(&mut desired).await;
        self.check_overridden_secrets(&mut desired).await;
        Ok(desired)
    }

    fn manifest_location(&self, addon: &DesiredAddon) -> Result<Location, Error> {
        let channel = &self.reconciler.channels[addon.source];
        manifest_location(channel, &addon.entry).map_err(|error| {
            Error::of_addon(
                &addon.key,
                format!("{channel}:{}: {error}", addon.entry.line),
            )
        })
    }

    fn load_errors(&self, addon: &DesiredAddon, at: &Location, error: &LoadError) -> Vec<Error> {
        let channel = self.reconciler.channels[addon.source].to_string();
        let messages = error.messages(&at.to_string(), &channel, &addon.entry);
        messages
            .iter()
            .map(|it| Error::of_addon(&addon.key, it))
            .collect()
    }

    async fn digest_unhashed(&self, desired: &mut DesiredState) {
        let digest = async |addon: &DesiredAddon| {
            let content = self.loader.content(&self.manifest_location(addon)?).await;
            content
                .map(|bytes| hash::digest(&bytes))
                .map_err(|error| Error::of_addon(&addon.key, error))
        };
        let unhashed = desired
            .addons
            .iter_mut()
            .filter(|addon| addon.entry.manifest_hash.is_empty() && addon.errors.is_empty());
        let note = async |addon: &mut DesiredAddon| match digest(addon).await {
            Ok(digest) => addon.content = digest,
            // kOps would not have fetched it.
            Err(error) if addon.is_free() && addon.sync_status() == SyncStatus::NotAdopted => {
                addon.put_off_adoption(&error.message)
            }
            Err(error) if addon.hold.is_none() => addon.errors.push(error),
            Err(_) => {}
        };
        self.cluster.each(unhashed, note).await;
        let put_off = desired.addons.iter().filter_map(|addon| {
            Some(Error::of_addon(&addon.key, addon.not_adopted.as_ref()?).to_string())
        });
        desired.warnings.extend(put_off);
    }

    /// An author who edits a manifest and forgets its hash would be told only that nothing is due.
    /// A local file costs nothing to look at.
    async fn unpinned_edit(&self, addon: &DesiredAddon) -> Option<String> {
        if self.reconciler.skip_hash_check
            || !addon.is_free()
            || addon.rollback.is_some()
            || addon.sync_status() != SyncStatus::Synced
        {
            return None;
        }
        let at = self
            .manifest_location(addon)
            .ok()
            .filter(|at| at.path().is_some_and(|path| path.is_file()))?;
        let error = self
            .loader
            .check_hash(&at, &addon.entry.manifest_hash)
            .await
            .err()?;
        self.load_errors(addon, &at, &error)
            .first()
            .map(Error::to_string)
    }

    pub(super) async fn load_manifest(&self, addon: &mut DesiredAddon) -> Result<(), Vec<Error>> {
        if let Some(number) = addon.rollback.as_ref().map(|it| it.number) {
            return self
                .load_saved(addon, number)
                .await
                .map_err(|error| vec![error]);
        }
        let at = self.manifest_location(addon).map_err(|error| vec![error])?;
        let policy = match self.reconciler.skip_hash_check {
            true => HashPolicy::Skip(&addon.entry.manifest_hash),
            false => HashPolicy::Check(&addon.entry.manifest_hash),
        };
        let _reading = self
            .cluster
            .activities()
            .begin(&addon.key.name, format!("reading {at}"));
        let loaded = self.loader.addon(&at, &addon.entry, policy).await;
        let mut loaded = loaded.map_err(|error| {
            addon.has_bad_overrides = matches!(error, LoadError::Overrides(_));
            self.load_errors(addon, &at, &error)
        })?;
        addon.hooks.clear();
        loaded.objects.retain(|object| {
            addon
                .entry
                .hooks
                .then(|| Hook::of(object))
                .flatten()
                .map(|hook| addon.hooks.push(hook))
                .is_none()
        });
        addon.skipped = loaded.parsed.skipped.clone();
        addon.objects = Some(
            loaded
                .objects
                .into_iter()
                .map(|object| DesiredObject::unresolved(object).ignoring(&addon.entry))
                .collect(),
        );
        addon.effect = loaded.effect;
        addon.manifest_file = at.to_string();
        Ok(())
    }

    pub(super) async fn load_manifests(
        &self,
        desired: &mut DesiredState,
        is_needed: impl Fn(&DesiredAddon) -> bool,
    ) -> Result<(), Error> {
        let load = async |addon: &mut DesiredAddon| {
            if self.loader.objects() > MAX_OBJECTS {
                return Vec::new();
            }
            match self.load_manifest(addon).await {
                Err(errors) if addon.has_new_revision() => addon.errors = errors,
                // Nothing is due, so as with kOps nothing has failed.
                Err(errors) if addon.is_free() => {
                    if addon.sync_status() == SyncStatus::NotAdopted {
                        addon.hold = Some(Hold::NextPass);
                        addon.not_adopted = errors.first().map(|error| {
                            format!(
                                "kOps applied it, and its objects are not known while its manifest cannot be loaded: {}. To adopt it as it is, apply once with --skip-hash-check if only the hash is stale",
                                error.message
                            )
                        });
                    }
                    return errors;
                }
                Ok(()) | Err(_) => {}
            }
            Vec::new()
        };
        let needed = desired
            .addons
            .iter_mut()
            .filter(|addon| addon.objects.is_none() && is_needed(addon));
        for error in self.cluster.each(needed, load).await.concat() {
            if !desired.warnings.contains(&error.to_string()) {
                desired.warnings.push(format!(
                    "{error}; the addon is current, and is left as it is"
                ));
            }
        }
        let objects: usize = desired
            .addons
            .iter()
            .map(|addon| addon.objects().len())
            .sum();
        if objects.max(self.loader.objects()) > MAX_OBJECTS {
            return Err(Error::of_pass(format!(
                "the manifests hold more than {MAX_OBJECTS} objects, the limit for one pass; apply the channel in parts"
            )));
        }
        Ok(())
    }

    pub(super) async fn need_discovery(&self, desired: &mut DesiredState) -> Result<(), Error> {
        if desired.discovery.is_empty() {
            desired.discovery = reading(
                "which kinds the cluster serves",
                self.cluster.discovery().await,
            )?;
        }
        Ok(())
    }

    pub(super) async fn resolve(&self, desired: &mut DesiredState) -> Result<(), Error> {
        if desired.addons.iter().any(|addon| addon.objects.is_some()) {
            self.need_discovery(desired).await?;
            resolve(desired);
        }
        Ok(())
    }

    async fn await_dependencies(&self, desired: &mut DesiredState) {
        let mut ready = std::collections::HashSet::new();
        let dependencies = desired.dependencies_to_judge();
        if !dependencies.is_empty() {
            let scope = Some(dependencies.into_iter().collect());
            let snapshot = Monitor::snapshot(self.cluster, scope, DriftMode::Ignore).await;
            desired.warnings.extend(snapshot.errors.iter().cloned());
            let addons = snapshot
                .addons
                .iter()
                .filter(|addon| addon.health().is_ready());
            ready.extend(addons.map(|addon| addon.key.clone()));
        }
        desired.await_dependencies(&ready);
    }

    /// A record with no hash does not say which content kOps applied, and kOps missed every change
    /// to it. Adopting the present manifest unchecked would hide such a change for good.
    async fn check_unhashed_adoptions(&self, desired: &mut DesiredState) {
        let is_unchecked = |addon: &&mut DesiredAddon| {
            addon.is_free()
                && addon.sync_status() == SyncStatus::NotAdopted
                && !addon.content.is_empty()
        };
        for addon in desired.addons.iter_mut().filter(is_unchecked) {
            if let Some(DesiredObject { object, .. }) =
                addon.objects().iter().find(|it| it.resource().is_none())
            {
                let why = format!(
                    "the API server does not serve {} at {}; update the manifest ({}:{})",
                    object.id, object.version, addon.manifest_file, object.line
                );
                addon.put_off_adoption(&why);
                desired.warnings.extend(
                    addon
                        .not_adopted
                        .iter()
                        .map(|why| Error::of_addon(&addon.key, why).to_string()),
                );
                continue;
            }
            let differences = self
                .cluster
                .each(addon.objects(), async |object| {
                    self.has_moved_on(object).await
                })
                .await;
            match differences.into_iter().collect::<Result<Vec<bool>, _>>() {
                Ok(differences) => addon.differs_from_cluster = differences.contains(&true),
                Err(error) => {
                    desired.warnings.push(format!(
                        "addon {:?} has no hash and cannot be compared with the cluster, so it is not adopted yet: {error}",
                        addon.key.name
                    ));
                    addon.hold = Some(Hold::NextPass);
                }
            }
        }
    }
}
