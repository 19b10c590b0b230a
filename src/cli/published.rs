//! `diff --as`: which file of a checkout stands for which published URL.

use std::collections::BTreeSet;

use super::exit::CommandError;
use crate::plan::Plan;
use crate::reconcile::Reconciler;
use crate::reconcile::load::Loader;
use crate::source::Location;

/// Gives each file the URL that `--as` names for it.
pub async fn pair(reconciler: &mut Reconciler, arguments: &[String]) -> Result<(), CommandError> {
    let refuse = |why: String| Err(CommandError::new(format!("--as: {why}")));
    let mut pairs: Vec<(usize, Location)> = Vec::new();
    for argument in arguments {
        // A file's name and a URL's query can both hold `=`.
        let named = argument.match_indices('=').find_map(|(at, _)| {
            let file = Location::parse(&argument[..at]).ok()?;
            let index = reconciler.channels.iter().position(|it| *it == file)?;
            Some((index, &argument[at + 1..]))
        });
        let before_scheme = argument.split("://").next().unwrap_or_default();
        let (index, url) = match (named, before_scheme.split_once('=')) {
            (Some(named), _) => named,
            (None, Some((file, _))) => {
                return refuse(format!("{file} is not among the files given"));
            }
            (None, None) => match sole_channel(reconciler).await {
                Some(index) if arguments.len() == 1 => (index, argument.as_str()),
                _ => {
                    let why =
                        "it is not clear which file the URL is for; write --as FILE=URL for each";
                    return refuse(why.to_owned());
                }
            },
        };
        if url.is_empty() {
            return refuse("the URL is empty".to_owned());
        }
        if pairs.iter().any(|it| it.0 == index) {
            return refuse(format!("{} is named twice", reconciler.channels[index]));
        }
        pairs.push((index, Location::parse(url)?));
    }
    for (index, url) in pairs {
        reconciler.channels[index].publish_at(url);
    }
    let mut urls = BTreeSet::new();
    for url in reconciler.channels.iter().map(Location::recorded) {
        if !urls.insert(url.clone()) && !arguments.is_empty() {
            return refuse(format!("two of the files would be {url}"));
        }
    }
    Ok(())
}

/// The only file given, or else the only local one that is more than overrides.
async fn sole_channel(reconciler: &Reconciler) -> Option<usize> {
    if reconciler.channels.len() == 1 {
        return Some(0);
    }
    let (loader, mut found) = (Loader::new(&reconciler.sources, None), Vec::new());
    for (index, at) in reconciler.channels.iter().enumerate() {
        let Some(path) = at.path() else { continue };
        // A pipe can be read only once.
        if path.is_file() {
            let file = loader.channel(at).await;
            if file.entries.is_empty() && file.overrides.is_present {
                continue;
            }
        }
        found.push(index);
    }
    found.pop().filter(|_| found.is_empty())
}

/// What a diff cannot know, as the cluster has the addons from other URLs than those given.
pub fn warnings(reconciler: &Reconciler, plan: &Plan) -> Vec<String> {
    let recorded = BTreeSet::from_iter(plan.addons.iter().map(|it| it.installed.channel()));
    let is_known = |at: &Location| recorded.contains(at.recorded().as_str());
    let given = || reconciler.channels.iter();
    let checkouts = || given().filter(|it| it.path().is_some());
    if checkouts().next().is_none() || !reconciler.policy.only.is_empty() {
        return Vec::new();
    }
    // Every entry of the checkout may be new, or deleted.
    let is_stranger = !checkouts().any(is_known)
        && (reconciler.policy.remove_orphans || checkouts().any(Location::is_stand_in));
    let mut warnings = Vec::new();
    for (url, addons) in &plan.unlisted {
        if (is_stranger || recorded.contains(url.as_str()))
            && given().all(|it| it.recorded() != *url)
        {
            let names = Vec::from_iter(addons.iter().map(|it| format!("{:?}", it.name)));
            warnings.push(format!(
                "the cluster has {} from {url}, which is not among the files given, so this diff cannot know what would be removed; if a file is a checkout of that channel, pass --as {url}",
                names.join(", ")
            ));
        }
    }
    warnings
}
