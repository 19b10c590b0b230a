//! What a pass writes on an addon's Namespace, before and after its objects.

use jiff::Timestamp;

use super::AddonPlan;
use super::rollout::RolloutStep;
use crate::addon::record::{AnnotationPatch, Record};

impl AddonPlan {
    /// The annotations to write before any object, or all by themselves if no revision is due.
    pub fn first_annotations(&self) -> Vec<AnnotationPatch> {
        let (key, installed, mut patches) = (&self.key, &self.installed, Vec::new());
        if let Some(rollback) = &self.rollback {
            if installed.rollback.as_ref() != Some(rollback) {
                patches.push(AnnotationPatch::rollback(key, Some(rollback)));
                patches.push(AnnotationPatch::record(
                    key,
                    Some(&Record::new(&self.channel, &rollback.rejected)),
                ));
            }
            patches.extend(
                (!installed.paused && !installed.paused_for_rollback)
                    .then(|| AnnotationPatch::paused_for_rollback(key)),
            );
        } else if !self.has_new_revision() {
            patches.extend(installed.end_rollback(key));
            patches.extend(
                installed
                    .has_overtaken_attempt
                    .then(|| AnnotationPatch::attempt(key, None)),
            );
        }
        match &self.rollout {
            Some(RolloutStep::Apply(rollout) | RolloutStep::Wait(rollout))
                if installed.rollout.as_ref() != Some(rollout) =>
            {
                patches.push(AnnotationPatch::rollout(key, Some(rollout)))
            }
            // An upgrade still needs to know what the one before it put off.
            None if installed.has_rollout_annotation
                && (self.rollback.is_some() || !self.has_new_revision()) =>
            {
                patches.push(AnnotationPatch::rollout(key, None))
            }
            _ => {}
        }
        patches
    }

    /// The annotations that end a new revision's apply.
    pub fn last_annotations(&self, now: Timestamp) -> Vec<AnnotationPatch> {
        let key = &self.key;
        let mut patches = vec![AnnotationPatch::attempt(key, None)];
        if self.rollback.is_none() {
            patches.push(AnnotationPatch::record(
                key,
                Some(&Record::new(&self.channel, &self.revision)),
            ));
            patches.extend(self.installed.end_rollback(key));
            let waiting = self.rollout_once_applied(now);
            patches.extend(
                (waiting.is_some() || self.installed.has_rollout_annotation)
                    .then(|| AnnotationPatch::rollout(key, waiting.as_ref())),
            );
        }
        patches
    }
}
