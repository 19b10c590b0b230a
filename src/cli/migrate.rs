//! `migrate crd`.

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Confirmation, Environment};
use super::screen;
use crate::k8s::text::counted;
use crate::plan::error::{Error, Problem, Step};
use crate::reconcile::migrate::{Migration, Tally};
use crate::report::style::lines;

/// Rewrite a CRD's objects at its storage version, so that older versions can be dropped
///
/// It also updates managedFields that name older versions, and then trims status.storedVersions.
/// It can be interrupted and run again.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  channels migrate crd certificates.cert-manager.io\n  channels migrate crd certificates.cert-manager.io --yes"
)]
pub struct MigrateArgs {
    /// The CRD's full name, as PLURAL.GROUP
    name: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl MigrateArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let (cluster, yes) = (&context.cluster, self.confirmation.yes);
        cluster.connect().await?;
        let migration = Migration::of(cluster, &self.name).await?;
        let doing = format!(
            "{} the objects of {}",
            if yes { "rewriting" } else { "reading" },
            self.name
        );
        let activity = cluster.activities().begin("", doing.clone());
        let progress = |tally: &Tally| {
            let so_far = format!("{doing}: {} so far", counted(tally.objects, "object"));
            if screen::style().width.is_none() {
                tracing::info!("{so_far}");
            }
            activity.set(so_far);
        };
        let tally = migration.visit(cluster, yes, progress).await?;
        drop(activity);
        let (version, old) = (
            &migration.storage_version,
            migration.old_versions.join(", "),
        );
        let objects = format!(
            "{} of {} at {version}",
            tally.rewritten,
            counted(tally.objects, "object")
        );
        let mut output = vec![format!(
            "{} {objects}",
            if yes { "Rewrote" } else { "Rewrite" }
        )];
        let errors: Vec<Error> = tally
            .failures
            .iter()
            .map(|(id, error)| {
                Error::of_pass(Problem::Request(
                    Step::Rewrite(Box::new(id.clone())),
                    error.clone(),
                ))
            })
            .collect();
        if !errors.is_empty() {
            tracing::error!(
                "status.storedVersions is left as it is; fix these objects, and run this again"
            );
        } else if old.is_empty() && tally.rewritten == 0 {
            output = vec!["No migration required".to_owned()];
        } else if !yes {
            output.extend(
                (!old.is_empty()).then(|| format!("Remove {old} from status.storedVersions")),
            );
            output.extend([String::new(), "Must specify --yes to migrate".to_owned()]);
        } else if !old.is_empty() {
            migration.trim_stored_versions(cluster).await?;
            output.push(format!("Removed {old} from status.storedVersions"));
        }
        Ok(Finished {
            stdout: lines(output),
            code: 0,
        }
        .unless(&errors, 1))
    }
}
