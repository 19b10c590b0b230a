//! The flags of `add addon` that make or amend a Helm recipe.

use std::path::Path;

use clap::Args;
use percent_encoding::percent_decode_str;
use semver::Version;

use super::authoring::kubernetes_version;
use crate::addon::recipe::HelmRecipe;
use crate::authoring;
use crate::authoring::render::named_api;
use crate::authoring::updates::Step;
use crate::source::Location;

#[derive(Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "Helm")]
pub struct HelmFlags {
    /// Render this chart: a folder, an archive, a repository's chart or an oci:// reference
    #[arg(long = "helm", value_name = "CHART")]
    pub chart: Option<String>,
    /// The chart's repository
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// A values file; may be repeated
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<String>,
    /// A value, which is stored in the channel; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The Kubernetes version to render for [default: from the entry's range]
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    pub kube_version: Option<Version>,
    /// An API that the cluster has from elsewhere, as GROUP/VERSION or GROUP/VERSION/KIND; may be repeated
    #[arg(short = 'a', long, value_name = "API", value_delimiter = ',', value_parser = api)]
    api_versions: Vec<String>,
    /// The release's name [default: the addon's]
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// Reach an OCI registry over HTTP
    #[arg(long)]
    plain_http: bool,
}

fn api(text: &str) -> Result<String, String> {
    named_api(text.trim()).map(|_| text.trim().to_owned())
}

/// A path as a recipe holds it, or `None` if nothing is there.
pub fn from_channel(folder: &Path, typed: &str) -> Option<String> {
    let path = Location::parse(typed)
        .ok()?
        .path()
        .filter(|path| path.exists())?
        .to_owned();
    let relative = authoring::relative_url(folder, &path);
    let relative = percent_decode_str(&relative).decode_utf8_lossy();
    Some(if relative.starts_with("..") {
        relative.into_owned()
    } else {
        format!("./{relative}")
    })
}

impl HelmFlags {
    /// Those that the step needs beside its version.
    pub fn for_update(step: &Step) -> Self {
        Self {
            chart: step.chart.clone(),
            kube_version: step.kube_version.clone(),
            ..Self::default()
        }
    }

    /// `recipe` with these flags. Values are added to those that it has.
    pub fn amend(&self, mut recipe: HelmRecipe, folder: &Path) -> HelmRecipe {
        if let Some(chart) = &self.chart {
            let chart = from_channel(folder, chart)
                .filter(|_| self.repo.is_none())
                .unwrap_or_else(|| chart.clone());
            if chart != recipe.chart {
                let registry = recipe.oci_repository().map(str::to_owned);
                recipe.chart = chart;
                recipe.repo = String::new();
                recipe.plain_http &= registry.as_deref() == recipe.oci_repository();
            }
        }
        for file in self
            .values
            .iter()
            .map(|file| from_channel(folder, file).unwrap_or_else(|| file.clone()))
        {
            recipe.values.retain(|other| *other != file);
            recipe.values.push(file);
        }
        for pair in &self.set {
            recipe.set.retain(|other| {
                other.contains(',') || other.split('=').next() != pair.split('=').next()
            });
            recipe.set.push(pair.clone());
        }
        for api in &self.api_versions {
            if !recipe.api_versions.contains(api) {
                recipe.api_versions.push(api.clone());
            }
        }
        HelmRecipe {
            repo: self.repo.clone().unwrap_or(recipe.repo),
            release: self.release.clone().unwrap_or(recipe.release),
            kube_version: self
                .kube_version
                .as_ref()
                .map_or(recipe.kube_version, Version::to_string),
            plain_http: self.plain_http || recipe.plain_http,
            ..recipe
        }
    }
}
