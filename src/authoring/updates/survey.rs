//! Goes through the entries that clusters get. What fails for one leaves the others alone.

use std::collections::BTreeSet;
use std::path::Path;

use semver::Version;

use super::catalog::{Catalog, refresh_helms_index};
use super::newer::{Policy, Subject};
use super::report::{Report, Row, State};
use super::upgrade::Search;
use crate::addon::channel::{Entry, choose};
use crate::addon::overrides::values::with_stand_ins;
use crate::addon::range::loose_version;
use crate::addon::recipe::{HelmRecipe, Recipe};
use crate::authoring::capabilities;
use crate::authoring::compatibility::{self, Obstacle, chart_refusal, lacks_chart_record};
use crate::authoring::coverage::{is_chosen, is_ever_chosen};
use crate::k8s::object::Object;
use crate::k8s::text::counted;
use crate::reconcile::load::{HashPolicy, Loader, manifest_location};
use crate::source::{Location, Sources};

/// How many of an addon's objects are named as causes.
const MOST_CAUSES: usize = 3;

pub struct Survey<'a> {
    channel: &'a Location,
    folder: &'a Path,
    entries: &'a [Entry],
    policy: Policy,
    catalog: Catalog,
    loader: Loader,
}

/// The recipe if its chart has published versions, or else why not.
fn published(entry: &Entry) -> Result<&HelmRecipe, &'static str> {
    match entry.recipe() {
        Some(Recipe::Helm(it)) if it.is_local() => Err("a local chart"),
        Some(Recipe::Helm(it)) if it.is_archive_url() => Err("a chart's archive"),
        Some(Recipe::Helm(it)) => Ok(it),
        Some(Recipe::Kustomize(_)) => Err("a kustomization"),
        None => Err("a manifest"),
    }
}

impl<'a> Survey<'a> {
    pub fn new(
        sources: &Sources,
        channel: &'a Location,
        folder: &'a Path,
        entries: &'a [Entry],
        policy: Policy,
    ) -> Self {
        Self {
            channel,
            folder,
            entries,
            policy,
            catalog: Catalog::new(sources),
            loader: Loader::new(sources, None),
        }
    }

    /// With a `target`, it asks what must change for that version of Kubernetes.
    pub async fn run(
        mut self,
        target: Option<&Version>,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Report {
        let (entries, mut addons) = (self.entries, Vec::new());
        for (position, entry) in entries.iter().enumerate().filter(|it| is_wanted(it.1)) {
            let mut row = Row::of(entry, position);
            let result = match target {
                None if is_ever_chosen(entries, entry) => self.newer(entry, &mut row).await,
                Some(target) if is_chosen(self.entries, entry, target) => {
                    self.upgrade(entry, target, &mut row).await
                }
                Some(target) if self.ends_before(entry, target) => {
                    row.state = State::NotChecked;
                    row.notes.push(format!(
                        "no entry is for Kubernetes {target}, so a cluster keeps this one and no longer updates it"
                    ));
                    Ok(())
                }
                _ => continue,
            };
            if let Err(error) = result {
                row.fail(error);
            }
            addons.push(row);
        }
        addons.sort_by(|a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace)));
        Report {
            addons,
            target: target.cloned(),
        }
    }

    fn ends_before(&self, entry: &Entry, target: &Version) -> bool {
        let later = choose(self.entries, target);
        is_chosen(self.entries, entry, &before(target))
            && !later.iter().any(|it| it.is_same_addon(entry))
    }

    fn subject(&self, entry: &'a Entry, recipe: &'a HelmRecipe) -> Result<Subject<'a>, String> {
        if let Some(problem) = entry.errors.first() {
            return Err(problem.located(&self.channel.shown()));
        }
        // A recipe that was written by hand may have a range, or no version.
        let is_exact = recipe
            .version
            .split(['-', '+'])
            .next()
            .is_some_and(|it| it.split('.').count() == 3);
        let pinned = loose_version(&recipe.version).filter(|_| is_exact);
        let current = pinned.or_else(|| loose_version(&entry.version));
        Ok(Subject {
            entries: self.entries,
            entry,
            recipe,
            current: current
                .ok_or("it names no version of its chart; set `source.helm.version`")?,
        })
    }

    async fn newer(&mut self, entry: &'a Entry, row: &mut Row) -> Result<(), String> {
        let recipe = match published(entry) {
            Ok(recipe) => recipe,
            Err(what) => {
                row.state = State::NotChecked;
                row.notes.push(format!("not checked: it is {what}"));
                return Ok(());
            }
        };
        let subject = self.subject(entry, recipe)?;
        if loose_version(&recipe.version).as_ref() == Some(&subject.current) {
            row.current.clone_from(&recipe.version);
        }
        let listing = self.catalog.listing(recipe).await?;
        subject.find_newer(&listing, &self.policy, row).await
    }

    async fn objects_of(&self, entry: &Entry) -> Result<(Vec<Object>, usize), String> {
        let at = manifest_location(self.channel, entry).map_err(|error| error.to_string())?;
        let (values, policy) = (
            with_stand_ins(&entry.values),
            HashPolicy::Check(&entry.manifest_hash),
        );
        match self.loader.manifest(&at, policy, &values).await {
            Ok(loaded) => Ok((loaded.parsed.objects.clone(), loaded.parsed.unreadable())),
            Err(error) => Err(error
                .messages(&at.shown(), &self.channel.shown(), entry)
                .join("\n")),
        }
    }

    async fn upgrade(
        &mut self,
        entry: &'a Entry,
        target: &Version,
        row: &mut Row,
    ) -> Result<(), String> {
        let (objects, unreadable) = self.objects_of(entry).await?;
        let mut doubts = BTreeSet::new();
        for (object, obstacle) in compatibility::obstacles(&objects, target) {
            match obstacle {
                Obstacle::Unserved { why, .. } => row.causes.push(format!("{}: {why}", object.id)),
                Obstacle::Doubtful(_) => drop(doubts.insert(&object.id)),
            }
        }
        if row.causes.len() > MOST_CAUSES {
            let more = row.causes.split_off(MOST_CAUSES).len();
            row.causes
                .push(format!("and {}", counted(more, "more object")));
        }
        if !doubts.is_empty() {
            let objects = counted(doubts.len(), "object");
            row.notes.push(format!(
                "the API of {objects} may be turned off, as `lint` explains"
            ));
        }
        if unreadable > 0 {
            row.state = State::NotChecked;
            row.notes.push(format!(
                "{} could not be decrypted",
                counted(unreadable, "object")
            ));
        }
        let mut kube_version = Some(entry.chart_kube_version.clone());
        if lacks_chart_record(entry) {
            kube_version = self.published_kube_version(entry).await?;
        }
        match kube_version {
            Some(it) => row.causes.extend(chart_refusal(&it, target)),
            None => {
                row.state = State::NotChecked;
                row.notes.push(
                    "the chart's kubeVersion is unknown until `channels render channel` records it"
                        .to_owned(),
                );
            }
        }
        if row.causes.is_empty() {
            return Ok(());
        }
        row.state = State::Incompatible;
        match published(entry) {
            Ok(recipe) => self.search(entry, recipe, target, row).await,
            Err(what) => {
                row.notes
                    .push(format!("it is {what}, so no other version is known"));
                Ok(())
            }
        }
    }

    async fn published_kube_version(&mut self, entry: &'a Entry) -> Result<Option<String>, String> {
        let Ok(recipe) = published(entry) else {
            return Ok(None);
        };
        let current = self.subject(entry, recipe)?.current;
        let listing = self.catalog.listing(recipe).await?;
        match listing.find(&current) {
            Some(release) => Ok(listing.details(release).await?.map(|it| it.kube_version)),
            None => Ok(None),
        }
    }

    async fn search(
        &mut self,
        entry: &'a Entry,
        recipe: &'a HelmRecipe,
        target: &Version,
        row: &mut Row,
    ) -> Result<(), String> {
        let subject = self.subject(entry, recipe)?;
        let listing = self.catalog.listing(recipe).await?;
        refresh_helms_index(recipe)?;
        let mut kinds = BTreeSet::new();
        for position in capabilities::neighbours(self.entries, entry, &Recipe::Helm(recipe.clone()))
        {
            // An addon that cannot be read has an error of its own.
            let (objects, _) = self
                .objects_of(&self.entries[position])
                .await
                .unwrap_or_default();
            kinds.extend(capabilities::defined_by(&objects));
        }
        let mut sides = vec![before(target), target.clone()];
        sides.retain(|it| is_chosen(self.entries, entry, it));
        let search = Search {
            subject,
            sides,
            folder: self.folder,
            kinds,
        };
        search.run(&listing, &self.policy, row).await
    }
}

/// A control plane is upgraded one minor version at a time.
fn before(target: &Version) -> Version {
    Version::new(1, target.minor.saturating_sub(1), 0)
}
