//! Finds out what values and overrides make of each addon, which decides whether it is due.

use std::collections::HashMap;

use super::{Mode, Pass};
use crate::addon::channel::{Diagnostic, Entry};
use crate::addon::error::Error;
use crate::addon::installed::Installation;
use crate::addon::overrides::Effect;
use crate::addon::record::AddonKey;
use crate::plan::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use crate::plan::resolve::Sending;
use crate::plan::select::LoadedChannel;

/// Each addon's last entry and manifest digest, and their effect. It spares an idle pass the
/// manifest. It is never stored, as a digest of the overrides would give away a Secret's value.
pub type Effects = HashMap<AddonKey, (Entry, String, Effect)>;

impl Pass<'_> {
    /// Refuses, or in the loop fails, each file that is for another cluster.
    pub(super) fn check_cluster(
        &self,
        channels: &mut [LoadedChannel],
        installation: &Installation,
    ) -> Result<(), Error> {
        let actual = &installation.cluster;
        for channel in channels
            .iter_mut()
            .filter(|it| !it.overrides.cluster.is_empty() && it.overrides.cluster != *actual)
        {
            let why = format!(
                "{} is for the cluster {}, and this one is {actual}; check the kubeconfig, or correct `spec.cluster`",
                channel.file, channel.overrides.cluster
            );
            if self.reconciler.mode == Mode::OneOff {
                return Err(Error::of_pass(why));
            }
            *channel = LoadedChannel {
                url: channel.url.clone(),
                file: channel.file.clone(),
                errors: vec![Diagnostic::new(why)],
                ..LoadedChannel::default()
            };
        }
        Ok(())
    }

    /// The same for a command that is about to write before it has read the rest.
    pub(super) async fn check_cluster_first(&self) -> Result<(), Error> {
        let channels = self.cluster.each(&self.reconciler.channels, async |at| {
            self.loader.channel(at).await
        });
        let mut channels = channels.await;
        if channels
            .iter()
            .all(|channel| channel.overrides.cluster.is_empty())
        {
            return Ok(());
        }
        self.check_cluster(
            &mut channels,
            &self
                .cluster
                .records()
                .await
                .map_err(Error::reading_records)?,
        )
    }

    pub(super) async fn find_effects(&self, desired: &mut DesiredState) {
        let customised = desired
            .addons
            .iter_mut()
            .filter(|addon| addon.entry.is_customised() || addon.hold.is_some());
        let warnings = self
            .cluster
            .each(customised, async |addon| self.find_effect(addon).await)
            .await;
        desired.warnings.extend(warnings.into_iter().flatten());
    }

    async fn find_effect(&self, addon: &mut DesiredAddon) -> Option<String> {
        let effects = &self.reconciler.effects;
        let known = effects
            .borrow()
            .get(&addon.key)
            .filter(|(entry, content, _)| (entry, content) == (&addon.entry, &addon.content))
            .map(|it| it.2.clone());
        let is_unknowable = matches!(
            addon.hold,
            Some(Hold::OverridesMissing(_) | Hold::ChannelFailed(_))
        );
        if is_unknowable || !addon.errors.is_empty() {
            addon.assume_stored_effect();
        } else if let Some(effect) = known {
            addon.effect = effect;
        } else if !addon.entry.is_customised() {
            return None;
        } else if let Err(errors) = self.load_manifest(addon).await {
            addon.assume_stored_effect();
            let is_held = addon
                .installed
                .rollback
                .as_ref()
                .is_some_and(|it| it.rejects(&addon.revision()));
            if addon.is_free()
                && (addon.has_bad_overrides || (addon.has_new_revision() && !is_held))
            {
                addon.errors = errors;
            } else if addon.is_free() {
                return errors.first().map(|error| {
                    format!("{error}; so a change to its overrides cannot be applied")
                });
            }
        } else if !addon.effect.changed.iter().any(|id| id.is_secret()) {
            effects.borrow_mut().insert(
                addon.key.clone(),
                (
                    addon.entry.clone(),
                    addon.content.clone(),
                    addon.effect.clone(),
                ),
            );
            addon.objects.take_if(|_| self.watched.is_some());
        }
        None
    }

    /// No digest covers a Secret's values, so only the live Secret can show that one has changed.
    pub(super) async fn check_overridden_secrets(&self, desired: &mut DesiredState) {
        let current = desired
            .addons
            .iter_mut()
            .filter(|addon| addon.is_free() && addon.sync_status() == SyncStatus::Synced);
        for addon in current {
            let secrets = addon.objects().iter().filter(|it| {
                it.object.id.is_secret()
                    && it.sending == Sending::Always
                    && addon.effect.changes(&it.object.id)
                    && addon.applied(&it.object.id).is_some()
            });
            let differences = self
                .cluster
                .each(secrets, async |secret| self.has_moved_on(secret).await)
                .await;
            addon.differs_from_cluster = differences.iter().any(|it| matches!(it, Ok(true)));
        }
    }
}
