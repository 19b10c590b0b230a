//! Loads the objects of the revisions that a pass needs, from their channels or from the history.

use std::collections::BTreeSet;

use super::load::{HashPolicy, LoadError, manifest_location};
use super::reader::Reader;
use crate::addon::accepted;
use crate::addon::arrival::Arrival;
use crate::addon::channel::Entry;
use crate::addon::history::{History, HistoryEntry};
use crate::addon::lifecycle::Lifecycle;
use crate::addon::manifest::MAX_OBJECTS;
use crate::addon::overrides::Effect;
use crate::addon::record::AddonKey;
use crate::addon::saved::Saved;
use crate::cluster::Cluster;
use crate::plan::Goal;
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::error::{Error, Problem, RollbackError, Step, about};
use crate::plan::facts::{AddonFacts, Facts, SkipReason};
use crate::plan::object::Manifest;
use crate::plan::resolve::resolve;
use crate::source::Location;

/// What a manifest is loaded for, which says what it means if that fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    None,
    ToApply,
    /// Nothing is due, so as with kOps nothing fails.
    ToAdopt,
    IfItCan,
}

/// Why a manifest cannot be loaded.
struct Unloaded {
    errors: Vec<Error>,
    /// The fault is in the overrides, and so the operator's to mend whatever is due.
    has_bad_overrides: bool,
}

impl Unloaded {
    fn first(&self) -> String {
        self.errors
            .first()
            .map(Error::to_string)
            .unwrap_or_default()
    }
}

impl Reader<'_> {
    fn location(&self, key: &AddonKey, source: usize, entry: &Entry) -> Result<Location, Error> {
        let channel = &self.channels.borrow()[source];
        let located = |error| Problem::File(format!("{channel}:{}: {error}", entry.line));
        manifest_location(channel, entry).map_err(|error| Error::of_addon(key, located(error)))
    }

    fn unloaded(
        &self,
        key: &AddonKey,
        source: usize,
        entry: &Entry,
        at: &Location,
        error: &LoadError,
    ) -> Unloaded {
        let channel = self.channels.borrow()[source].to_string();
        let messages = error.messages(&at.to_string(), &channel, entry).into_iter();
        Unloaded {
            errors: messages
                .map(|it| Error::of_addon(key, Problem::File(it)))
                .collect(),
            has_bad_overrides: matches!(error, LoadError::Overrides(_)),
        }
    }

    async fn load(
        &self,
        key: &AddonKey,
        source: usize,
        entry: &Entry,
    ) -> Result<(Manifest, Effect), Unloaded> {
        let at = self
            .location(key, source, entry)
            .map_err(|error| Unloaded {
                errors: vec![error],
                has_bad_overrides: false,
            })?;
        let policy = match self.policy.skip_hash_check {
            true => HashPolicy::Skip(&entry.manifest_hash),
            false => HashPolicy::Check(&entry.manifest_hash),
        };
        let _reading = self
            .cluster
            .activities()
            .begin(&key.name, format!("reading {at}"));
        let loaded = self.loader.addon(&at, entry, policy).await;
        let loaded = loaded.map_err(|error| self.unloaded(key, source, entry, &at, &error))?;
        if let Some(object) = (loaded.objects.iter()).find(|it| accepted::is_reserved(&it.id)) {
            let what = match object.id.name.as_str() {
                crate::addon::outbox::OUTBOX => "its notices",
                _ => "a signed file",
            };
            let problem = Problem::File(format!(
                "{at}:{}: {} is where the cluster remembers {what}; take it out of the manifest",
                object.line, object.id
            ));
            return Err(Unloaded {
                errors: vec![Error::of_addon(key, problem)],
                has_bad_overrides: false,
            });
        }
        let mut manifest = Manifest::new(at.to_string(), entry, loaded.objects);
        manifest.skipped = loaded.parsed.skipped.clone();
        Ok((manifest, loaded.effect))
    }

    async fn load_offer(&self, addon: &mut AddonFacts) -> Result<(), Unloaded> {
        if let Some(offer) = addon.offer.as_mut().filter(|it| it.manifest.is_none()) {
            let (manifest, effect) = self.load(&addon.key, offer.source, &offer.entry).await?;
            offer.manifest = Some(manifest);
            offer.effect = effect;
            addon.select_objects();
        }
        Ok(())
    }

    pub async fn load_offers(
        &self,
        facts: &mut Facts,
        need: impl Fn(&AddonFacts) -> Need,
    ) -> Result<(), Error> {
        let needed = facts.addons.iter_mut().map(|addon| (need(addon), addon));
        let load = async |(need, addon): (Need, &mut AddonFacts)| {
            if self.loader.objects() > MAX_OBJECTS {
                return None;
            }
            let unloaded = self.load_offer(addon).await.err()?;
            match need {
                Need::ToApply => addon.errors = unloaded.errors,
                Need::ToAdopt => {
                    addon.skip = Some(SkipReason::NotAdopted(format!(
                        "kOps applied it, and its objects are not known while its manifest cannot be loaded: {}. To adopt it as it is, apply once with --skip-hash-check if only the hash is stale",
                        unloaded.errors.first()?.message()
                    )));
                    return Some(left_as_it_is(&unloaded));
                }
                Need::IfItCan | Need::None => {}
            }
            None
        };
        let warnings = self
            .cluster
            .each(needed.filter(|it| it.0 != Need::None), load)
            .await;
        facts.pass.warnings.extend(warnings.into_iter().flatten());
        let manifests = facts
            .addons
            .iter()
            .filter_map(|it| it.offer.as_ref()?.manifest.as_ref());
        let objects: usize = manifests.map(|it| it.objects.len()).sum();
        match objects.max(self.loader.objects()) > MAX_OBJECTS {
            true => Err(Error::of_pass(Problem::TooManyObjects)),
            false => Ok(()),
        }
    }

    /// Loads, where it can, the channel's entry for the revision that each of these runs.
    pub async fn load_previous(&self, facts: &mut Facts, keys: &BTreeSet<AddonKey>) {
        let addons = facts.addons.iter_mut().filter(|it| keys.contains(&it.key));
        let load = async |addon: &mut AddonFacts| {
            let offer = addon.offer.as_mut()?;
            let (entry, manifest) = offer.previous.as_mut()?;
            let (loaded, _) = self.load(&addon.key, offer.source, entry).await.ok()?;
            let loaded = manifest.insert(loaded);
            loaded.select(entry, addon.installed.lifecycle.running()?.arrival?);
            Some(())
        };
        self.cluster.each(addons, load).await;
    }

    /// Works out what an entry does not say of its revision: the digest of a manifest with no hash,
    /// and what values and overrides make of it.
    pub async fn identify_revisions(&self, facts: &mut Facts) {
        let identify = async |addon: &mut AddonFacts| {
            let unread = self.digest(addon).await.err();
            match unread {
                // kOps would not have fetched it.
                Some(error) if addon.usable_offer().is_some() && addon.is_unadopted() => {
                    return Some(addon.put_off_adoption(&error.message()));
                }
                Some(error) if addon.skip.is_none() => addon.errors.push(error),
                _ => {}
            }
            self.find_effect(addon).await
        };
        let warnings = self.cluster.each(&mut facts.addons, identify).await;
        facts.pass.warnings.extend(warnings.into_iter().flatten());
    }

    async fn digest(&self, addon: &mut AddonFacts) -> Result<(), Error> {
        let offer = addon
            .offer
            .as_mut()
            .filter(|it| it.entry.manifest_hash.is_empty());
        if let Some(offer) = offer.filter(|_| addon.errors.is_empty()) {
            let at = self.location(&addon.key, offer.source, &offer.entry)?;
            let unread = |error| Error::of_addon(&addon.key, Problem::File(format!("{error}")));
            offer.content = self.loader.digest(&at).await.map_err(unread)?;
        }
        Ok(())
    }

    /// The result is a warning.
    pub(super) async fn find_effect(&self, addon: &mut AddonFacts) -> Option<String> {
        let (effects, offer) = (&self.reconciler.effects, addon.offer.as_mut()?);
        let known = effects
            .borrow()
            .get(&addon.key)
            .and_then(|(entry, content, effect)| {
                (*entry == offer.entry && *content == offer.content).then(|| effect.clone())
            });
        let is_unknowable = matches!(
            addon.skip,
            Some(SkipReason::OverridesMissing(_) | SkipReason::ChannelFailed(_))
        );
        if is_unknowable || !addon.errors.is_empty() {
            offer.assume_stored_effect(&addon.installed);
        } else if let Some(effect) = known {
            offer.effect = effect;
        } else if offer.entry.is_customised() {
            let loaded = self.load_offer(addon).await;
            let offer = addon.offer.as_mut()?;
            if let Err(unloaded) = loaded {
                offer.assume_stored_effect(&addon.installed);
                if addon.skip.is_none() && !(unloaded.has_bad_overrides || addon.is_due()) {
                    return Some(format!(
                        "{}; so a change to its overrides cannot be applied",
                        unloaded.first()
                    ));
                } else if addon.skip.is_none() {
                    addon.errors = unloaded.errors;
                }
            } else if !offer.effect.changed.iter().any(|id| id.is_secret()) {
                let known = (
                    offer.entry.clone(),
                    offer.content.clone(),
                    offer.effect.clone(),
                );
                effects.borrow_mut().insert(addon.key.clone(), known);
                offer.manifest.take_if(|_| self.watched.is_some());
            }
        }
        None
    }

    /// An author who edits a manifest and forgets its hash would be told only that nothing is due.
    /// A local file costs nothing to look at.
    pub async fn warn_of_unpinned_edits(&self, facts: &mut Facts) {
        let check = async |addon: &AddonFacts| {
            let is_current = !addon.is_due() && !addon.is_unadopted() && !addon.is_rejected();
            let offer = addon
                .usable_offer()
                .filter(|it| is_current && it.manifest.is_none())?;
            let at = self.location(&addon.key, offer.source, &offer.entry).ok();
            let at = at.filter(|at| at.path().is_some_and(|path| path.is_file()))?;
            let error = self
                .loader
                .check_hash(&at, &offer.entry.manifest_hash)
                .await
                .err()?;
            Some(
                self.unloaded(&addon.key, offer.source, &offer.entry, &at, &error)
                    .first(),
            )
        };
        if self.watched.is_none() && !self.policy.skip_hash_check {
            let edits = self.cluster.each(&facts.addons, check).await;
            facts.pass.warnings.extend(edits.into_iter().flatten());
        }
    }

    /// Loads what the decisions have turned out to need, and resolves all that is loaded. A
    /// rollback that cannot be loaded is refused, and a current addon is left as it is.
    pub async fn load_decided(
        &self,
        desired: &mut DesiredState,
        is_needed: impl Fn(&DesiredAddon) -> bool,
    ) -> Result<(), Error> {
        let load = async |addon: &mut DesiredAddon| {
            let error = match addon.takes_from_history() {
                true => Error::of_addon(&addon.key.clone(), self.load_saved(addon).await.err()?),
                false => self
                    .load_offer(&mut addon.facts)
                    .await
                    .err()?
                    .errors
                    .into_iter()
                    .next()?,
            };
            if addon.applies_revision() {
                addon.refuse(error);
                return None;
            }
            Some(format!(
                "{error}; the addon is current, and is left as it is"
            ))
        };
        let needed = desired
            .addons
            .iter_mut()
            .filter(|it| it.manifest().is_none() && is_needed(it));
        for warning in self.cluster.each(needed, load).await.into_iter().flatten() {
            if !desired
                .pass
                .warnings
                .iter()
                .any(|known| warning.starts_with(known))
            {
                desired.pass.warnings.push(warning);
            }
        }
        if desired
            .addons
            .iter()
            .any(|addon| addon.manifest().is_some())
        {
            self.need_discovery(&mut desired.pass).await?;
            resolve(desired);
        }
        Ok(())
    }

    async fn load_saved(&self, addon: &mut DesiredAddon) -> Result<(), Problem> {
        let history = match addon.history.clone() {
            Some(history) => history,
            None => self.cluster.histories().await.map(|it| it.of(&addon.key)),
        };
        let history = history.map_err(|error| Problem::Request(Step::ReadHistory, error))?;
        let Some(hold) = addon.intent.lifecycle.hold() else {
            return self.load_running(addon, &history).await;
        };
        let lost = || RollbackError::Lost(hold.number, addon.key.name.clone());
        let entry = history.held_at(hold).ok_or_else(lost)?;
        // Its settings say what to prune and recreate, and which nodes have rolled.
        let left = match addon.intent.lifecycle {
            Lifecycle::RollingBack {
                left, marks_nodes, ..
            } if marks_nodes || !addon.is_left_as_offered() => left,
            _ => None,
        };
        let left = match left.and_then(|number| history.numbered(number)) {
            Some(left) => match saved_revision(self.cluster, left).await {
                Err(problem) if problem.is_transient() => return Err(problem),
                saved => saved.ok().map(Saved::without_objects),
            },
            None => None,
        };
        let saved = saved_revision(self.cluster, entry).await?;
        if let Goal::Rollback { to, .. } = self.policy.goal {
            tracing::info!(
                "addon {:?} goes back to {}",
                addon.key.name,
                entry.choice(to.is_some())
            );
        }
        let secrets = self.cluster.saved_secrets(entry).await;
        let secrets =
            secrets.map_err(|error| Problem::Request(Step::ReadSecrets(entry.number), error))?;
        addon.restore(entry.number, saved, &secrets, left);
        Ok(())
    }

    /// Loads the revision that stays while an upgrade waits: from the history, or else from the
    /// channel if that still tells all of it.
    async fn load_running(
        &self,
        addon: &mut DesiredAddon,
        history: &History,
    ) -> Result<(), Problem> {
        if let Some(entry) = history.running(&addon.intent.lifecycle) {
            let saved = saved_revision(self.cluster, entry).await?;
            let secrets = self.cluster.saved_secrets(entry).await;
            let secrets = secrets
                .map_err(|error| Problem::Request(Step::ReadSecrets(entry.number), error))?;
            addon.keep_running(Manifest::saved(
                entry.number,
                &addon.entry,
                &saved,
                &secrets,
            ));
            return Ok(());
        }
        let listed = async {
            let (offer, running) = (addon.offer.as_ref()?, addon.staying()?);
            let (entry, _) = offer.previous.as_ref()?;
            if entry.is_customised() || !running.revision.overrides.is_empty() {
                return None;
            }
            let (mut manifest, _) = self.load(&addon.key, offer.source, entry).await.ok()?;
            manifest.select(entry, running.arrival.unwrap_or(Arrival::Upgrade));
            Some(manifest)
        };
        let manifest = listed.await.ok_or(Problem::RunningUnknown)?;
        addon.keep_running(manifest);
        Ok(())
    }
}

pub async fn saved_revision(cluster: &Cluster, entry: &HistoryEntry) -> Result<Saved, Problem> {
    match cluster.saved_revision(entry).await {
        Ok(Ok(saved)) => Ok(saved),
        Ok(Err(secret)) => Err(RollbackError::Damaged(entry.number, secret).into()),
        Err(error) => Err(Problem::Request(Step::ReadRevision(entry.number), error)),
    }
}

fn left_as_it_is(unloaded: &Unloaded) -> String {
    format!(
        "{}; the addon is current, and is left as it is",
        unloaded.first()
    )
}

impl AddonFacts {
    /// Returns the warning.
    pub(super) fn put_off_adoption(&mut self, why: &str) -> String {
        let why = format!(
            "kOps's record calls it current, and it is left as it is and not adopted, as {why}"
        );
        self.skip = Some(SkipReason::NotAdopted(why.clone()));
        about(&self.key, why)
    }
}
