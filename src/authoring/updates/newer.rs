//! Which newer release an entry may move to.

use std::time::Duration;

use jiff::Timestamp;
use semver::Version;

use super::catalog::{Details, Listing, Release};
use super::report::{Row, State, Step};
use crate::addon::channel::Entry;
use crate::addon::range::loose_version;
use crate::addon::recipe::HelmRecipe;
use crate::authoring::compatibility::chart_allows;
use crate::authoring::coverage::{is_ever_chosen, version_to_render_for};

pub struct Policy {
    pub min_age: Option<Duration>,
    pub allows_major: bool,
    pub now: Timestamp,
}

pub enum Age {
    Enough,
    TooYoung,
    Unknown,
}

impl Policy {
    pub fn age(&self, details: &Details) -> Age {
        let Some(least) = self.min_age.filter(|it| !it.is_zero()) else {
            return Age::Enough;
        };
        let age = details
            .created
            .map(|it| Duration::try_from(self.now.duration_since(it)));
        match age {
            None => Age::Unknown,
            Some(Ok(age)) if age >= least => Age::Enough,
            Some(_) => Age::TooYoung,
        }
    }

    /// Why `update` does not take it.
    pub fn objection(
        &self,
        current: &Version,
        release: &Release,
        details: &Details,
    ) -> Option<String> {
        let text = &release.text;
        match self.age(details) {
            Age::TooYoung => Some(format!("{text} is younger than --min-age")),
            Age::Unknown => Some(format!(
                "the age of {text} is unknown, so --min-age holds it back"
            )),
            Age::Enough if !self.allows_major && is_major(current, &release.version) => Some(
                format!("{text} is a new major version, which needs --major"),
            ),
            Age::Enough => None,
        }
    }
}

/// Below 1.0.0 it is the second number that tells of a break.
fn is_major(from: &Version, to: &Version) -> bool {
    from.major != to.major || (from.major == 0 && from.minor != to.minor)
}

/// An entry, and the version of its chart.
pub struct Subject<'a> {
    pub entries: &'a [Entry],
    pub entry: &'a Entry,
    pub recipe: &'a HelmRecipe,
    pub current: Version,
}

impl Subject<'_> {
    /// The version of Kubernetes that it is rendered for.
    pub fn server(&self) -> Option<Version> {
        loose_version(&self.recipe.kube_version)
            .or_else(|| version_to_render_for(&self.entry.range))
    }

    /// The lowest version above its own that other clusters get.
    fn ceiling(&self) -> Option<Version> {
        let others = self
            .entries
            .iter()
            .filter(|it| it.is_same_addon(self.entry));
        let others = others.filter(|it| is_ever_chosen(self.entries, it));
        let versions = others.filter_map(|it| loose_version(&it.version));
        versions
            .filter(|it| it.cmp_precedence(&self.current).is_gt())
            .min()
    }

    pub fn step(&self, release: &Release, details: &Details) -> Step {
        Step {
            version: release.text.clone(),
            chart: self.recipe.reference_to(&release.text, &details.digest),
            kube_version: None,
        }
    }

    pub async fn find_newer(
        &self,
        listing: &Listing,
        policy: &Policy,
        row: &mut Row,
    ) -> Result<(), String> {
        let current = &self.current;
        if listing.find(current).is_none() {
            row.notes.push(format!("{current} is no longer published"));
        }
        let mut stable = listing
            .releases
            .iter()
            .filter(|it| it.version.pre.is_empty());
        if let Some(last) = stable.next_back()
            && listing
                .details(last)
                .await?
                .is_some_and(|it| it.is_deprecated)
        {
            row.notes.push("the chart is deprecated".to_owned());
        }
        // An entry that is kept for older clusters would otherwise overtake the next one.
        let ceiling = self.ceiling();
        let is_in_reach = |it: &Version| {
            let is_patch = (it.major, it.minor) == (current.major, current.minor);
            ceiling
                .as_ref()
                .is_none_or(|ceiling| is_patch && it.cmp_precedence(ceiling).is_lt())
        };
        if let Some(ceiling) = &ceiling {
            row.notes.push(format!(
                "only patches count, since other clusters get {ceiling}"
            ));
        }
        // Of the releases that are passed over for one reason, the newest is named.
        let (mut unfit, mut too_young, mut unknown, mut major) = (None, None, None, None);
        let server = self.server();
        for release in listing
            .after(current)
            .rev()
            .filter(|it| is_in_reach(&it.version))
        {
            if major.is_some() && is_major(current, &release.version) {
                continue;
            }
            let Some(details) = listing.details(release).await? else {
                continue;
            };
            let text = &release.text;
            if let Some(server) = server
                .as_ref()
                .filter(|it| !chart_allows(&details.kube_version, it))
            {
                unfit.get_or_insert(format!(
                    "{text} is not for Kubernetes {server}, which the entry is rendered for"
                ));
                continue;
            }
            let reason = match policy.age(&details) {
                Age::TooYoung => {
                    too_young = too_young.or(policy.objection(current, release, &details));
                    continue;
                }
                Age::Unknown => &mut unknown,
                Age::Enough => &mut major,
            };
            row.state = State::Behind;
            row.newest.get_or_insert(text.clone());
            match policy.objection(current, release, &details) {
                Some(objection) => drop(reason.get_or_insert(objection)),
                None => {
                    row.update = Some(self.step(release, &details));
                    break;
                }
            }
        }
        row.newest.get_or_insert(row.current.clone());
        row.notes
            .extend([unfit, too_young, unknown, major].into_iter().flatten());
        Ok(())
    }
}
