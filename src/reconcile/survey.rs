//! Sets the channels beside the cluster's books, and loads the manifests that are needed.

use serde_json::Value;

use super::{Memo, Runner};
use crate::channel::DriftMode;
use crate::diff::MaskedDiff;
use crate::fault::Fault;
use crate::manifest::MAX_OBJECTS;
use crate::metadata::Partial;
use crate::monitor::Monitor;
use crate::plan::Survey;
use crate::plan::candidate::{Candidate, Hold, Standing};
use crate::plan::resolve::{Declaration, resolve};
use crate::plan::select::select;
use crate::rejection::ApiError;
use crate::{drift, ownership};

fn reading<T>(what: &str, result: Result<T, ApiError>) -> Result<T, Fault> {
    result.map_err(|error| Fault::of_pass(format!("cannot read {what}: {error}")))
}

impl Runner {
    pub(super) async fn survey(&self, memo: &Memo<'_>) -> Result<Survey, Fault> {
        let cluster = &self.cluster;
        let channels = cluster.each(&self.channels, async |at| {
            self.load_channel(at, &memo.manifests).await
        });
        // An idle pass of the loop has no use for discovery.
        let catalog = async {
            if memo.hints.is_none() {
                Some(cluster.catalog().await)
            } else {
                None
            }
        };
        let (channels, server, installation, catalog) =
            futures::join!(channels, cluster.version(), cluster.installation(), catalog);
        let server = reading("the cluster's version", server)?;
        let mut survey = select(
            channels,
            server,
            installation.map_err(Fault::reading_records)?,
            &self.policy,
        );
        survey.catalog = catalog.and_then(Result::ok).unwrap_or_default();
        for candidate in survey
            .candidates
            .iter_mut()
            .filter(|candidate| memo.failed.contains(&candidate.key))
        {
            candidate.hold = Some(Hold::NextPass);
        }
        self.digest_unhashed(&mut survey, memo).await;
        // The manifests of addons that are held or have failed only say what must not be pruned.
        let may_prune = survey.candidates.iter().any(Candidate::applies)
            || survey.candidates.iter().any(Candidate::starts_pruning)
            || (self.policy.remove_orphans && !survey.orphans.is_empty());
        let due = survey.candidates.iter().filter(|one| one.applies()).count();
        let turn = async {
            if memo.lacks_turn && due > 0 {
                cluster.expect_turn(due).await;
            }
        };
        let manifests = self.load_manifests(&mut survey, memo, |candidate| {
            candidate.standing() != Standing::Current && (candidate.is_free() || may_prune)
        });
        futures::join!(turn, manifests).1?;
        let current = survey
            .candidates
            .iter()
            .filter(|candidate| candidate.is_free() && candidate.standing() == Standing::Current);
        let edits = cluster
            .each(
                current.filter(|_| memo.hints.is_none()),
                async |candidate| self.unpinned_edit(candidate).await,
            )
            .await;
        survey.warnings.extend(edits.into_iter().flatten());
        self.hold_dependents(&mut survey).await;
        self.resolve(&mut survey).await?;
        self.check_unhashed_adoptions(&mut survey).await;
        Ok(survey)
    }

    async fn digest_unhashed(&self, survey: &mut Survey, memo: &Memo<'_>) {
        let unhashed = survey.candidates.iter_mut().filter(|candidate| {
            candidate.entry.manifest_hash.is_empty() && candidate.faults.is_empty()
        });
        let digest = async |candidate: &mut Candidate| match self
            .content_digest(candidate, &memo.manifests)
            .await
        {
            Ok(digest) => candidate.content = digest,
            Err(why) if candidate.hold.is_none() => {
                candidate.faults.push(Fault::of_addon(&candidate.key, why))
            }
            Err(_) => {}
        };
        self.cluster.each(unhashed, digest).await;
    }

    pub(super) async fn load_manifests(
        &self,
        survey: &mut Survey,
        memo: &Memo<'_>,
        is_needed: impl Fn(&Candidate) -> bool,
    ) -> Result<(), Fault> {
        let load = async |candidate: &mut Candidate| {
            let errors = match self.load_manifest(candidate, &memo.manifests).await {
                Ok(manifest) => {
                    candidate.manifest = Some(manifest);
                    return Vec::new();
                }
                Err(errors) => errors
                    .into_iter()
                    .map(|why| Fault::of_addon(&candidate.key, why)),
            };
            if candidate.applies() {
                candidate.faults = errors.collect();
                return Vec::new();
            }
            // Nothing is due, so as with kOps nothing has failed.
            let warnings = errors
                .filter(|_| candidate.is_free())
                .map(|fault| format!("{fault}; the addon is current, and is left as it is"))
                .collect();
            if candidate.is_free() && candidate.standing() == Standing::Unadopted {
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
        if objects > MAX_OBJECTS || memo.manifests.are_too_many() {
            return Err(Fault::of_pass(format!(
                "the manifests hold more than {MAX_OBJECTS} objects, the limit for one pass; apply the channel in parts"
            )));
        }
        Ok(())
    }

    pub(super) async fn need_catalog(&self, survey: &mut Survey) -> Result<(), Fault> {
        if survey.catalog.is_empty() {
            survey.catalog = reading(
                "which kinds the cluster serves",
                self.cluster.catalog().await,
            )?;
        }
        Ok(())
    }

    pub(super) async fn resolve(&self, survey: &mut Survey) -> Result<(), Fault> {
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

    async fn hold_dependents(&self, survey: &mut Survey) {
        let mut ready = std::collections::HashSet::new();
        let dependencies = survey.dependencies_to_judge();
        if !dependencies.is_empty() {
            let picture = Monitor::snapshot(
                &self.cluster,
                Some(dependencies.into_iter().collect()),
                DriftMode::Ignore,
            )
            .await;
            survey.warnings.extend(picture.errors.iter().cloned());
            ready.extend(
                picture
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
    async fn check_unhashed_adoptions(&self, survey: &mut Survey) {
        let is_unchecked = |candidate: &&mut Candidate| {
            candidate.is_free()
                && candidate.standing() == Standing::Unadopted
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
    async fn differs(&self, declaration: &Declaration) -> Result<bool, ApiError> {
        let (object, Some(resource)) = (&declaration.object, declaration.resource()) else {
            return Ok(true);
        };
        let Some(live) = self.cluster.get::<Value>(resource, &object.id).await? else {
            return Ok(object.id.kind != "Job");
        };
        let Ok(Partial { metadata }) = serde_json::from_str(&live.to_string()) else {
            return Ok(true);
        };
        if drift::adopted_baseline(&metadata, &object.value())
            != drift::baseline(&metadata, &object.value())
        {
            return Ok(false);
        }
        let applied = self
            .cluster
            .rehearse_apply(
                resource,
                &ownership::yield_to_controllers(object, Some(&metadata)),
                true,
            )
            .await?;
        Ok(!MaskedDiff::new(&object.id, live, applied).is_empty())
    }
}
