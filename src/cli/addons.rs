//! `get addons`, `delete addon`, `pause addon` and `resume addon`.

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Deletion, Environment, Output};
use super::screen;
use crate::addon::error::Error;
use crate::addon::installed::Installation;
use crate::addon::pending;
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::cluster::annotations::Annotated;
use crate::report::addons::AddonsReport;
use crate::report::changes::Changes;
use crate::report::plan::render_outcome;
use crate::report::style::lines;

impl Environment {
    pub async fn installation(&self) -> Result<Installation, CommandError> {
        self.cluster.connect().await?;
        Ok(self
            .cluster
            .installation()
            .await
            .map_err(Error::reading_records)?)
    }
}

/// List the addons that kOps's records say are installed
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels get addons\n  channels get addons -o jsonpath='{.addons[*].name}'"
)]
pub struct GetArgs {
    #[command(flatten)]
    output: Output,
}

impl GetArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        context.cluster.connect().await?;
        let installation = context
            .cluster
            .records()
            .await
            .map_err(Error::reading_records)?;
        for (key, _) in installation
            .addons
            .iter()
            .filter(|(_, installed)| installed.record_is_corrupt)
        {
            tracing::warn!(
                "addon {:?}: its record on Namespace {} cannot be read; the next apply repairs it",
                key.name,
                key.namespace
            );
        }
        installation
            .pending_warnings()
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let report = AddonsReport::new(&installation);
        Ok(Finished {
            stdout: self.output.render(&report, |style| report.render(style)),
            code: 0,
        })
    }
}

/// Remove addons: their objects, then their state and their record
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels delete addon cert-manager\n  channels delete addon cert-manager --yes"
)]
pub struct DeleteArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    deletion: Deletion,
    #[command(flatten)]
    output: Output,
}

impl DeleteArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let (mut changes, yes) = (Changes::default(), self.confirmation.yes);
        let announce = |plan: &_| {
            changes = Changes::new(plan);
            changes
                .addons
                .retain(|addon| self.names.iter().any(|name| addon.key.answers_to(name)));
            changes
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            if self.output.is_text() {
                screen::print(
                    &changes.render_plan(self.output.style(), (!yes).then_some("delete")),
                );
            }
        };
        let outcome = self
            .deletion
            .reconciler(context)
            .delete_addons(&self.names, yes, announce)
            .await?;
        let shown = changes.warnings.len();
        changes.conclude(&outcome);
        changes.warnings[shown..]
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        Ok(Finished {
            stdout: self.output.render(&changes, |_| render_outcome(&outcome)),
            code: 0,
        }
        .unless(&changes.errors, 1))
    }
}

#[derive(Args)]
pub struct PauseArgs {
    /// NAME, or NAMESPACE/NAME where several addons have the name
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl PauseArgs {
    /// It takes no Lease, as in an incident there is no time to wait for one.
    pub async fn run(self, context: &Environment, paused: bool) -> Result<Finished, CommandError> {
        let installation = context.installation().await?;
        let keys = installation.named(&self.names)?;
        let patch = |key| match &installation.addons[key].rollback {
            Some(rollback) if !paused => {
                tracing::warn!("{}", Error::of_addon(key, rollback.describe(key)));
                AnnotationPatch::paused_for_rollback(key)
            }
            _ => AnnotationPatch::paused(key, paused),
        };
        Ok(context
            .annotate(
                &keys,
                keys.iter().map(patch).collect(),
                if paused { "Paused" } else { "Resumed" },
            )
            .await)
    }
}

impl Environment {
    /// Makes the edits, and prints `verb` for each addon whose Namespace took them.
    pub async fn annotate(
        &self,
        keys: &[AddonKey],
        patches: Vec<AnnotationPatch>,
        verb: &str,
    ) -> Finished {
        let results = self.cluster.patch_annotations(patches).await;
        for (namespace, _) in results
            .iter()
            .filter(|(_, result)| matches!(result, Ok(Annotated::Pending)))
        {
            tracing::warn!("{}", pending::warning(namespace));
        }
        let (mut done, mut errors) = (Vec::new(), Vec::new());
        for key in keys {
            match results.get(&key.namespace) {
                Some(Err(error)) => errors.push(Error::of_addon(
                    key,
                    format!("cannot annotate Namespace {}: {error}", key.namespace),
                )),
                _ => done.push(format!("{verb} {:?}", key.name)),
            }
        }
        Finished {
            stdout: lines(done),
            code: 0,
        }
        .unless(&errors, 1)
    }
}
