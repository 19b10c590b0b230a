//! Sets the channels beside the cluster's books, and loads the manifests that are needed.

use serde_json::Value;

use super::{Cache, Reconciler};
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::manifest::MAX_OBJECTS;
use crate::k8s::api_error::ApiError;
use crate::k8s::metadata::PartialObjectMetadata;
use crate::monitor::Monitor;
use crate::plan::DesiredState;
use crate::plan::desired::{DesiredAddon, Hold, SyncStatus};
use crate::plan::diff::MaskedDiff;
use crate::plan::drift;
use crate::plan::ownership;
use crate::plan::resolve::{DesiredObject, resolve};
use crate::plan::select::select;

fn reading<T>(what: &str, result: Result<T, ApiError>) -> Result<T, Error> {
    result.map_err(|error| Error::of_pass(format!("cannot read {what}: {error}")))
}

impl Reconciler {
    pub(super) async fn survey(&self, cache: &Cache<'_>) -> Result<DesiredState, Error> {
        let cluster = &self.cluster;
        let channels = cluster.each(&self.channels, async |at| {
            self.load_channel(at, &cache.manifests).await
        });
        // An idle pass of the loop has no use for discovery.
        let discovery = async {
            if cache.watch_cache.is_none() {
                Some(cluster.discovery().await)
            } else {
                None
            }
        };
        let (channels, server, installation, discovery) = futures::join!(
            channels,
            cluster.version(),
            cluster.installation(),
            discovery
        );
        let server = reading("the cluster's version", server)?;
        let mut survey = select(
            channels,
            server,
            installation.map_err(Error::reading_records)?,
            &self.policy,
        );
        survey.discovery = discovery.and_then(Result::ok).unwrap_or_default();
        for candidate in survey
            .candidates
            .iter_mut()
            .filter(|candidate| cache.failed.contains(&candidate.key))
        {
            candidate.hold = Some(Hold::NextPass);
        }
        self.digest_unhashed(&mut survey, cache).await;
        // The manifests of addons that are held or have failed only say what must not be pruned.
        let may_prune = survey.candidates.iter().any(DesiredAddon::applies)
            || survey.candidates.iter().any(DesiredAddon::starts_pruning)
            || (self.policy.remove_orphans && !survey.orphans.is_empty());
        let due = survey.candidates.iter().filter(|one| one.applies()).count();
        let turn = async {
            if cache.lacks_turn && due > 0 {
                cluster.prefetch_lease(due).await;
            }
        };
        let manifests = self.load_manifests(&mut survey, cache, |candidate| {
            candidate.sync_status() != SyncStatus::Synced && (candidate.is_free() || may_prune)
        });
        futures::join!(turn, manifests).1?;
        let current = survey.candidates.iter().filter(|candidate| {
            candidate.is_free() && candidate.sync_status() == SyncStatus::Synced
        });
        let edits = cluster
            .each(
                current.filter(|_| cache.watch_cache.is_none()),
                async |candidate| self.unpinned_edit(candidate).await,
            )
            .await;
        survey.warnings.extend(edits.into_iter().flatten());
        self.hold_dependents(&mut survey).await;
        self.resolve(&mut survey).await?;
        self.check_unhashed_adoptions(&mut survey).await;
        Ok(survey)
    }

    async fn digest_unhashed(&self, survey: &mut DesiredState, cache: &Cache<'_>) {
        let unhashed = survey.candidates.iter_mut().filter(|candidate| {
            candidate.entry.manifest_hash.is_empty() && candidate.errors.is_empty()
        });
        let digest = async |candidate: &mut DesiredAddon| match self
            .content_digest(candidate, &cache.manifests)
            .await
        {
            Ok(digest) => candidate.content = digest,
            Err(why) if candidate.hold.is_none() => {
                candidate.errors.push(Error::of_addon(&candidate.key, why))
            }
            Err(_) => {}
        };
        self.cluster.each(unhashed, digest).await;
    }

    pub(super) async fn load_manifests(
        &self,
        survey: &mut DesiredState,
        cache: &Cache<'_>,
        is_needed: impl Fn(&DesiredAddon) -> bool,
    ) -> Result<(), Error> {
        let load = async |candidate: &mut DesiredAddon| {
            let errors = match self.load_manifest(candidate, &cache.manifests).await {
                Ok(manifest) => {
                    candidate.manifest = Some(manifest);
                    return Vec::new();
                }
                Err(errors) => errors
                    .into_iter()
                    .map(|why| Error::of_addon(&candidate.key, why)),
            };
            if candidate.applies() {
                candidate.errors = errors.collect();
                return Vec::new();
            }
            // Nothing is due, so as with kOps nothing has failed.
            let warnings = errors
                .filter(|_| candidate.is_free())
                .map(|error| format!("{error}; the addon is current, and is left as it is"))
                .collect();
            if candidate.is_free() && candidate.sync_status() == SyncStatus::NotAdopted {
                candidate.hold = Some(Hold::NextPass);
            }
            warnings
        };
        let needy = survey
            .candidates
            .iter_mut()
            .filter(|candidate| is_needed(candidate));
        survey
            .warnings
            .extend(self.cluster.each(needy, load).await.into_iter().flatten());
        let objects: usize = survey
            .candidates
            .iter()
            .map(|candidate| candidate.declarations().len())
            .sum();
        if objects > MAX_OBJECTS || cache.manifests.are_too_many() {
            return Err(Error::of_pass(format!(
                "the manifests hold more than {MAX_OBJECTS} objects, the limit for one pass; apply the channel in parts"
            )));
        }
        Ok(())
    }

    pub(super) async fn need_catalog(&self, survey: &mut DesiredState) -> Result<(), Error> {
        if survey.discovery.is_empty() {
            survey.discovery = reading(
                "which kinds the cluster serves",
                self.cluster.discovery().await,
            )?;
        }
        Ok(())
    }

    pub(super) async fn resolve(&self, survey: &mut DesiredState) -> Result<(), Error> {
        if survey
            .candidates
            .iter()
            .any(|candidate| candidate.manifest.is_some())
        {
            self.need_catalog(survey).await?;
            resolve(survey);
        }
        Ok(())
    }

    async fn hold_dependents(&self, survey: &mut DesiredState) {
        let mut ready = std::collections::HashSet::new();
        let dependencies = survey.dependencies_to_judge();
        if !dependencies.is_empty() {
            let snapshot = Monitor::snapshot(
                &self.cluster,
                Some(dependencies.into_iter().collect()),
                DriftMode::Ignore,
            )
            .await;
            survey.warnings.extend(snapshot.errors.iter().cloned());
            ready.extend(
                snapshot
                    .addons
                    .iter()
                    .filter(|addon| addon.health().is_ready())
                    .map(|addon| addon.key.clone()),
            );
        }
        survey.hold_dependents(&ready);
    }

    /// A record with no hash does not say which content kOps applied, and kOps missed every change
    /// to it. Adopting the present manifest unchecked would hide such a change for good.
    async fn check_unhashed_adoptions(&self, survey: &mut DesiredState) {
        let is_unchecked = |candidate: &&mut DesiredAddon| {
            candidate.is_free()
                && candidate.sync_status() == SyncStatus::NotAdopted
                && !candidate.content.is_empty()
        };
        for candidate in survey.candidates.iter_mut().filter(is_unchecked) {
            let differences = self
                .cluster
                .each(candidate.declarations(), async |declaration| {
                    self.differs(declaration).await
                })
                .await;
            match differences.into_iter().collect::<Result<Vec<bool>, _>>() {
                Ok(differences) => candidate.differs_from_cluster = differences.contains(&true),
                Err(error) => {
                    survey.warnings.push(format!("addon {:?} has no hash and cannot be compared with the cluster, so it is not adopted yet: {error}", candidate.key.name));
                    candidate.hold = Some(Hold::NextPass);
                }
            }
        }
    }

    /// Whether the manifest has moved on from what was applied. An edit by hand is drift instead.
    async fn differs(&self, declaration: &DesiredObject) -> Result<bool, ApiError> {
        let (object, Some(resource)) = (&declaration.object, declaration.resource()) else {
            return Ok(true);
        };
        let Some(live) = self.cluster.get::<Value>(resource, &object.id).await? else {
            return Ok(object.id.kind != "Job");
        };
        let Ok(PartialObjectMetadata { metadata }) = serde_json::from_str(&live.to_string()) else {
            return Ok(true);
        };
        if drift::adopted_baseline(&metadata, &object.value())
            != drift::baseline(&metadata, &object.value())
        {
            return Ok(false);
        }
        let applied = self
            .cluster
            .dry_run_apply(
                resource,
                &ownership::yield_to_controllers(object, Some(&metadata)),
                true,
            )
            .await?;
        Ok(!MaskedDiff::new(&object.id, live, applied).is_empty())
    }
}
