//! `diff channel`.

use clap::Args;
use semver::Version;

use super::authoring::kubernetes_version;
use super::exit::{CommandError, Finished};
use super::flags::{Environment, Output, Planning};
use super::{published, screen};
use crate::addon::channel::did_you_mean;
use crate::plan::error::{Error, Problem};
use crate::plan::object_diff::DiffDetail;
use crate::plan::offline::{Snapshot, resolve};
use crate::reconcile::offline::{self, Side};
use crate::reconcile::{Depth, Pass, Reconciler};
use crate::report::changes::Changes;
use crate::report::format::{Format, FormatError};
use crate::source::git::{Commit, Found};
use crate::source::{Location, Sources};

const EXAMPLES: &str = "Examples:
  channels diff channel channels/stable.yaml
  channels diff channel channel.yaml prod.yaml --against-git origin/main -o markdown
  channels diff channel channel.yaml --as s3://addons/channel.yaml --remove-orphans";

/// Show what an apply would create, change, recreate, prune and mark, and what has drifted
///
/// Writes nothing. Exits 0 if there is no difference, 1 if there is, and 2 on any error.
///
/// Each addon's summary has what is deleted, CRD changes that could lose data, and new RBAC rights.
/// Below it, a change that several objects share is shown once. With rights to read only, the
/// objects are compared here and the server does not check them.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffArgs {
    #[command(flatten)]
    planning: Planning,
    /// Compare with these channels and overrides files, with no cluster and no key; may be repeated
    ///
    /// They are the whole of the old state, so an overrides file that both sides have is given on
    /// both. A change to an entry's settings, such as `windows`, counts as a difference, and no
    /// upgrade waits for a window or another cluster. Drift, dry runs and the flags for those play no
    /// part.
    #[arg(long, value_name = "URL", group = "old")]
    against: Vec<String>,
    /// Compare with the same files as this Git commit has them, with no cluster and no key
    ///
    /// A file that only one side has counts as added or deleted. A URL, or a file outside the
    /// repository, is the same on both sides. The working tree and the index are not touched.
    #[arg(long, value_name = "REF", group = "old", allow_hyphen_values = true)]
    against_git: Option<String>,
    /// With no cluster, choose the entries for this version, such as 1.35 [default: the newest]
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version, requires = "old")]
    kubernetes_version: Option<Version>,
    /// Take a checkout for the channel that is published at this URL, so that removals show
    ///
    /// A URL alone is for the one local file that lists addons. FILE=URL names the file, which may
    /// be an overrides file, and may be repeated. Nothing is fetched from the URL.
    #[arg(long = "as", value_name = "[FILE=]URL", conflicts_with = "old")]
    published_as: Vec<String>,
    /// Print only the summary of each addon
    #[arg(long)]
    stat: bool,
    /// Output format: table, wide, markdown, json, yaml or jsonpath=TEMPLATE
    ///
    /// wide shows every line of every object. markdown is a comment for a pull request, of at most
    /// 65,536 characters. json and yaml have each object's unified diff, less values over 64 KiB.
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "table", value_parser = view)]
    view: View,
}

#[derive(Clone)]
enum View {
    Markdown,
    Other(Format),
}

fn view(text: &str) -> Result<View, String> {
    match text.parse() {
        Ok(format) => Ok(View::Other(format)),
        Err(FormatError::Markdown) => Ok(View::Markdown),
        Err(error @ FormatError::Unknown) => Err(format!("{error}, or markdown")),
        Err(error) => Err(error.to_string()),
    }
}

impl DiffArgs {
    pub async fn run(self, context: &Environment) -> Result<Finished, CommandError> {
        let changes = match (self.changes(context).await, &self.view) {
            (Ok(changes), _) => changes,
            // A job that posts the comment has to have one.
            (Err(CommandError(why)), View::Markdown) => Changes {
                errors: vec![Error::of_pass(Problem::File(why))],
                ..Changes::default()
            },
            (Err(error), View::Other(_)) => return Err(error),
        };
        screen::print(&match self.view {
            View::Markdown => changes.render_markdown(self.stat),
            View::Other(format) => {
                Output { format }.render(&changes, |style| changes.render_diff(style, self.stat))
            }
        });
        for warning in &changes.warnings {
            tracing::warn!("{warning}");
        }
        Ok(Finished::quiet(changes.has_differences().into()).unless(&changes.errors, 2))
    }

    async fn changes(&self, context: &Environment) -> Result<Changes, CommandError> {
        let mut reconciler = self.planning.reconciler(context)?;
        reconciler.policy.may_only_read = true;
        reconciler.policy.diff_detail = match self.view {
            _ if self.stat => DiffDetail::Summary,
            View::Markdown | View::Other(Format::Text) => DiffDetail::Edits,
            View::Other(Format::Wide) => DiffDetail::Full,
            View::Other(_) => DiffDetail::Abridged,
        };
        if let Some(name) = &self.against_git {
            return self.against_commit(reconciler, name).await;
        } else if !self.against.is_empty() {
            let old: Result<Vec<_>, _> =
                self.against.iter().map(|it| Location::parse(it)).collect();
            let old = (&reconciler.sources, &old?[..], "in --against");
            return self.against_files(&reconciler, old).await;
        }
        published::pair(&mut reconciler, &self.published_as).await?;
        let (plan, _) = Pass::new(&reconciler, Depth::Diff, None).preview().await?;
        let mut changes = Changes::new(&plan);
        changes.warnings = [
            plan.warnings.clone(),
            published::warnings(&reconciler, &plan),
        ]
        .concat();
        // "No difference" must not rest on objects that could not be read.
        changes.errors.extend(plan.unread);
        Ok(changes)
    }

    async fn against_commit(
        &self,
        mut reconciler: Reconciler,
        name: &str,
    ) -> Result<Changes, CommandError> {
        let paths = Vec::from_iter(reconciler.channels.iter().filter_map(Location::path));
        let commit = Commit::find(name, &paths)?;
        let (mut old, mut new, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for at in &reconciler.channels {
            let found = at.path().map(|path| commit.locate(path)).transpose();
            let found = found
                .map_err(|why| CommandError::new(format!("cannot read {at} at {name}: {why}")))?;
            match found {
                Some(Found::Missing) => {
                    notes.push(format!(
                        "{} is not in {name}, so all of it is new",
                        at.shown()
                    ));
                    new.push(at.clone());
                    continue;
                }
                Some(Found::Blob { .. }) if at.path().is_some_and(|it| !it.exists()) => {
                    notes.push(format!("{} has been deleted since {name}", at.shown()));
                    old.push(at.clone());
                    continue;
                }
                Some(Found::Blob { .. }) => {}
                Some(Found::Outside(_)) | None => notes.push(format!(
                    "{} is not in the repository, so it is the same on both sides",
                    at.shown()
                )),
            }
            old.push(at.clone());
            new.push(at.clone());
        }
        reconciler.channels = new;
        let (sources, place) = (reconciler.sources.at_commit(commit), format!("at {name}"));
        let mut changes = self
            .against_files(&reconciler, (&sources, &old, &place))
            .await?;
        changes.warnings.splice(..0, notes);
        Ok(changes)
    }

    /// `place` is what messages call the old side.
    async fn against_files(
        &self,
        reconciler: &Reconciler,
        (sources, channels, place): (&Sources, &[Location], &str),
    ) -> Result<Changes, CommandError> {
        let (policy, version) = (&reconciler.policy, self.kubernetes_version.as_ref());
        let old = Side {
            sources,
            channels,
            // The change may be the one that corrects a hash.
            checks_hashes: sources.policy().needs_signatures(),
        };
        let new = Side {
            sources: &reconciler.sources,
            channels: &reconciler.channels,
            checks_hashes: !policy.skip_hash_check,
        };
        let (mut old, mut new) = (
            offline::load(old, version).await,
            offline::load(new, version).await,
        );
        // Without one of the channels, its addons would seem to come or go.
        let is_whole = |side: &Snapshot| side.errors.iter().all(|it| it.addon.is_some());
        let mut changes = Changes::default();
        if is_whole(&old) && is_whole(&new) {
            check_names(&policy.only, [&old, &new])?;
            resolve([&mut old, &mut new]);
            changes = Changes::between(&old, &new, policy);
        }
        changes.errors = new.errors;
        for mut error in old.errors {
            *error.problem = Problem::File(format!("{place}: {}", error.problem));
            changes.errors.push(error);
        }
        (changes.errors).retain(|it| it.addon.as_ref().is_none_or(|key| policy.selects(key)));
        let of_old = old.warnings.iter().filter(|it| !new.warnings.contains(it));
        let of_old = Vec::from_iter(of_old.map(|it| format!("{place}: {it}")));
        changes.warnings.extend([new.warnings, of_old].concat());
        Ok(changes)
    }
}

fn check_names(names: &[String], sides: [&Snapshot; 2]) -> Result<(), CommandError> {
    let known = || sides.iter().flat_map(|it| &it.listed);
    let Some(name) = names
        .iter()
        .find(|name| !known().any(|it| it.answers_to(name)))
    else {
        return Ok(());
    };
    let hint = did_you_mean(name, known().map(|it| it.name.as_str()));
    Err(CommandError::new(format!(
        "neither side lists an addon {name:?}{hint}"
    )))
}
