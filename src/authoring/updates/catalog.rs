//! The published versions of a chart, from a Helm repository or an OCI registry.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use semver::Version;

use super::index::Index;
use crate::addon::range::loose_version;
use crate::addon::recipe::HelmRecipe;
use crate::authoring::render::update_repository;
use crate::runtime::blocking;
use crate::source::{ChartRegistry, ChartRepository, Sources};

/// Before there was Helm. A reproducible build gives such a time, which says nothing of the age.
const EARLIEST: Timestamp = Timestamp::constant(1_420_070_400, 0);

#[derive(Clone)]
pub struct Release {
    /// As Helm's `--version` takes it.
    pub text: String,
    pub version: Version,
    /// A registry tells them only when it is asked.
    details: Option<Details>,
}

#[derive(Clone)]
pub struct Details {
    pub created: Option<Timestamp>,
    pub kube_version: String,
    pub is_deprecated: bool,
    /// Empty for a Helm repository.
    pub digest: String,
}

pub struct Listing {
    /// In ascending order, with the pre-releases.
    pub releases: Vec<Release>,
    registry: Option<ChartRegistry>,
}

/// It reads each repository's index once, however many charts come from there.
pub struct Catalog {
    sources: Sources,
    indexes: HashMap<ChartRepository, Result<Rc<Index>, String>>,
}

/// Unlike `loose_version`, it never takes an odd pre-release for the release.
fn version_of(text: &str) -> Option<Version> {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c));
    let version = loose_version(text).filter(|_| is_plain && text.len() <= 128)?;
    let has_dash = text.split('+').next()?.contains('-');
    (has_dash != version.pre.is_empty()).then_some(version)
}

fn time_of(text: &str) -> Option<Timestamp> {
    text.parse().ok().filter(|it| *it > EARLIEST)
}

/// The name that `helm repo add` gave, and the chart's, if the recipe has no URL.
fn in_named_repository(recipe: &HelmRecipe) -> Option<(&str, &str)> {
    let has_url = !recipe.repo.is_empty() || recipe.chart.contains("://");
    recipe.chart.split_once('/').filter(|_| !has_url)
}

/// Helm takes such a repository's versions from its own copy of the index, which may be old.
pub fn refresh_helms_index(recipe: &HelmRecipe) -> Result<(), String> {
    let named = in_named_repository(recipe);
    let updated = named.map_or(Ok(()), |(name, _)| update_repository(name));
    updated.map_err(|error| error.to_string())
}

impl Catalog {
    pub fn new(sources: &Sources) -> Self {
        Self {
            sources: sources.clone(),
            indexes: HashMap::new(),
        }
    }

    pub async fn listing(&mut self, recipe: &HelmRecipe) -> Result<Listing, String> {
        let mut listing = match recipe.oci_repository() {
            Some(url) => self.of_registry(url, recipe.plain_http).await?,
            None => self.of_repository(recipe).await?,
        };
        // Of `1.2.0` and `v1.2.0`, the one that is written as the recipe's is comes last, and stays.
        let is_alike = |it: &Release| it.text.starts_with('v') == recipe.version.starts_with('v');
        let key = |it: &Release| (it.version.clone(), is_alike(it));
        listing.releases.sort_by_key(key);
        listing.releases.reverse();
        listing.releases.dedup_by_key(|it| it.version.clone());
        listing.releases.reverse();
        Ok(listing)
    }

    async fn of_registry(&self, url: &str, plain_http: bool) -> Result<Listing, String> {
        let registry = self.sources.chart_registry(url, plain_http);
        let registry = registry.map_err(|error| error.to_string())?;
        let tags = registry.tags().await.map_err(|error| error.to_string())?;
        let release = |tag: &String| {
            // A tag cannot have a `+`. One with fewer than three numbers is a date, or one that moves.
            let text = tag.replace('_', "+");
            let is_whole = text.split(['-', '+']).next()?.split('.').count() == 3;
            Some(Release {
                version: version_of(&text).filter(|_| is_whole)?,
                text,
                details: None,
            })
        };
        Ok(Listing {
            releases: tags.iter().filter_map(release).collect(),
            registry: Some(registry),
        })
    }

    async fn of_repository(&mut self, recipe: &HelmRecipe) -> Result<Listing, String> {
        let (repository, chart) = match in_named_repository(recipe) {
            Some((name, chart)) => (ChartRepository::named(name), chart),
            None if recipe.repo.is_empty() => return Err("its recipe has no `repo`".to_owned()),
            None => (ChartRepository::at(&recipe.repo), recipe.chart.as_str()),
        };
        let repository = repository.map_err(|error| error.to_string())?;
        if !self.indexes.contains_key(&repository) {
            let index = self.read(&repository).await;
            self.indexes.insert(repository.clone(), index.map(Rc::new));
        }
        let index = self.indexes[&repository].clone()?;
        let missing = || format!("{} lists no chart {chart:?}", repository.index);
        let listed = index.releases(chart).ok_or_else(missing)?;
        let releases = listed
            .filter(|it| it.text("removed") != "true")
            .filter_map(|it| {
                Some(Release {
                    text: it.text("version").to_owned(),
                    version: version_of(it.text("version"))?,
                    details: Some(Details {
                        created: time_of(it.text("created")),
                        kube_version: it.text("kubeVersion").to_owned(),
                        is_deprecated: it.text("deprecated") == "true",
                        digest: String::new(),
                    }),
                })
            });
        Ok(Listing {
            releases: releases.collect(),
            registry: None,
        })
    }

    async fn read(&self, repository: &ChartRepository) -> Result<Index, String> {
        let bytes = self.sources.chart_index(repository).await;
        let bytes = bytes.map_err(|error| error.to_string())?;
        let parsed = blocking::run(Duration::MAX, move || Index::parse(&bytes)).await;
        let parsed = parsed.unwrap_or_else(|error| Err(error.to_string()));
        parsed.map_err(|why| format!("cannot read {}: {why}", repository.index))
    }
}

impl Listing {
    pub fn find(&self, version: &Version) -> Option<&Release> {
        let mut releases = self.releases.iter();
        releases.rfind(|it| it.version.cmp_precedence(version).is_eq())
    }

    /// In ascending order, without pre-releases.
    pub fn after(&self, version: &Version) -> impl DoubleEndedIterator<Item = &Release> {
        let is_later = |it: &Version| it.pre.is_empty() && it.cmp_precedence(version).is_gt();
        self.releases.iter().filter(move |it| is_later(&it.version))
    }

    /// `None` for a tag that turns out to be no chart.
    pub async fn details(&self, release: &Release) -> Result<Option<Details>, String> {
        let Some(registry) = &self.registry else {
            return Ok(release.details.clone());
        };
        let chart = registry.chart(&release.text.replace('+', "_")).await;
        Ok(chart.map_err(|error| error.to_string())?.map(|it| Details {
            created: time_of(&it.created),
            kube_version: it.metadata["kubeVersion"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            is_deprecated: it.metadata["deprecated"] == true,
            digest: it.digest,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_versions_are_read_or_left_out() {
        for (text, expected) in [
            ("v1.2", Some("1.2.0")),
            ("2024.01.05", Some("2024.1.5")),
            ("1.2.3+up-1", Some("1.2.3+up-1")),
            ("1.2.3-rc.1", Some("1.2.3-rc.1")),
            ("1.2.3-01", None),
            ("1.2.3+`a`", None),
            ("1.2.3.4", None),
            ("latest", None),
            ("", None),
        ] {
            assert_eq!(
                version_of(text).map(|it| it.to_string()).as_deref(),
                expected
            );
        }
    }
}
