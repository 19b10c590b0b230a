//! `diff channel`.

use clap::Args;

use super::exit::{CommandError, Finished};
use super::flags::{Environment, Output, Planning};
use crate::plan::object_diff::DiffDetail;
use crate::reconcile::{Depth, Pass};
use crate::report::changes::Changes;

/// Show what an apply would create, change, recreate, prune and mark, and what has drifted
///
/// Writes nothing. Exits 0 if there is no difference, 1 if there is, and 2 on any error.
#[derive(Args)]
#[command(after_help = "Example:\n  channels diff channel channels/stable.yaml")]
pub struct DiffArgs {
    #[command(flatten)]
    planning: Planning,
    /// Print only the summary of each addon
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    output: Output,
}

impl DiffArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let mut reconciler = self.planning.reconciler(context)?;
        let style = self.output.style();
        reconciler.policy.diff_detail =
            match self.output.is_text() && style.width.is_some() && !style.wide {
                _ if self.stat => DiffDetail::Summary,
                true => DiffDetail::FoldDescriptions,
                false => DiffDetail::Full,
            };
        let (plan, _) = Pass::new(&reconciler, Depth::Diff, None).preview().await?;
        let mut changes = Changes::new(&plan);
        plan.warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        // "No difference" must not rest on objects that could not be read.
        changes.errors.extend(plan.unread);
        let stdout = self
            .output
            .render(&changes, |style| changes.render_diff(style, self.stat));
        Ok(Finished {
            stdout,
            code: changes.has_differences().into(),
        }
        .unless(&changes.errors, 2))
    }
}
