//! The recipe of a new entry, from the flags and the entry before it, and its first render.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::{AddArgs, place};
use crate::addon::channel::{DEFAULT_NAMESPACE, Entry};
use crate::addon::range::{Range, loose_version};
use crate::addon::recipe::{HelmRecipe, Recipe, Secrets, Source};
use crate::authoring::render::{Renderer, Request, Storage};
use crate::authoring::{self, Constraint, NewEntry};
use crate::cli::exit::CommandError;
use crate::cli::helm_flags::{HelmFlags, from_channel};
use crate::cli::rendering::{Manifest, Site, about};

/// The newest version that this release is tested on.
const DEFAULT_KUBE_VERSION: &str = "1.34.0";

fn fixed_chart(name: &str, recipe: &HelmRecipe, version: &str) -> CommandError {
    let remedy = match recipe.reference_to(version, "sha256:DIGEST") {
        Some(reference) if reference.contains('@') => format!(
            "is pinned by digest, so --version cannot choose {version}; give --helm {reference}, or run `channels update channel`"
        ),
        Some(reference) => {
            format!("names a tag, so --version cannot choose {version}; give --helm {reference}")
        }
        None => format!(
            "is one archive, so --version cannot choose {version}; give that version's URL with --helm"
        ),
    };
    about(name, format!("its chart {remedy}"))
}

impl AddArgs {
    fn recipe(&self, before: &Entry, folder: &Path) -> Result<Recipe, CommandError> {
        let mut recipe = match (&self.kustomize, before.recipe()) {
            (Some(typed), _) => {
                return from_channel(folder, typed)
                    .map(Recipe::Kustomize)
                    .ok_or_else(|| CommandError(format!("there is no folder {typed:?}")));
            }
            (None, Some(Recipe::Helm(recipe))) => self.helm.amend(recipe.clone(), folder),
            _ if self.helm.chart.is_some() => self.helm.amend(HelmRecipe::default(), folder),
            (None, Some(recipe)) if self.helm == HelmFlags::default() => return Ok(recipe.clone()),
            _ => {
                return Err(CommandError(
                    "give --manifest, --helm or --kustomize; the channel has no recipe for this addon to inherit".to_owned(),
                ));
            }
        };
        recipe.version = self
            .version
            .clone()
            .filter(|_| !recipe.is_local())
            .unwrap_or_default();
        let range = self
            .kubernetes_version
            .as_ref()
            .map_or(Ok(before.range.clone()), |text| Range::parse(text))?;
        let is_outside =
            !loose_version(&recipe.kube_version).is_some_and(|version| range.matches(&version));
        if self.helm.kube_version.is_none() && is_outside {
            recipe.kube_version = authoring::version_to_render_for(&range)
                .map(|it| it.to_string())
                .unwrap_or_else(|| {
                    tracing::info!("rendering for Kubernetes {DEFAULT_KUBE_VERSION}; --kube-version chooses another");
                    DEFAULT_KUBE_VERSION.to_owned()
                });
        }
        Ok(Recipe::Helm(recipe))
    }

    /// Renders the recipe, and completes the entry with it.
    pub(super) async fn render(
        &self,
        new: &mut NewEntry,
        site: &Site<'_>,
        secrets: &Secrets,
    ) -> Result<Manifest, CommandError> {
        let (entries, folder) = (site.entries, site.folder);
        let before = new
            .predecessor(entries)
            .map(|position| entries[position].clone())
            .unwrap_or_default();
        let mut recipe = self.recipe(&before, folder)?;
        let namespace = if new.namespace.is_empty() {
            DEFAULT_NAMESPACE
        } else {
            &new.namespace
        }
        .to_owned();
        let allows = |typed: &str, version: &str| {
            let constraint = Constraint::parse(typed).zip(loose_version(version));
            typed == version || constraint.is_some_and(|(it, version)| it.allows(&version))
        };
        if let (Recipe::Helm(helm), Some(Recipe::Helm(old)), Some(typed)) =
            (&recipe, before.recipe(), &self.version)
            && helm.is_fixed()
            && helm.chart == old.chart
            && !old.version.is_empty()
            && !allows(typed, &old.version)
        {
            return Err(fixed_chart(&new.name, helm, typed));
        }
        let renderer = Renderer::open(&recipe, folder).map_err(|error| about(&new.name, error))?;
        if let Recipe::Helm(helm) = &mut recipe {
            if let Some(typed) = self
                .version
                .as_ref()
                .filter(|it| helm.is_fixed() && !allows(it, renderer.version()))
            {
                return Err(fixed_chart(&new.name, helm, typed));
            }
            // A range such as `^1.2` is pinned to what it gave.
            if !helm.is_local() {
                helm.version = renderer.version().to_owned();
            }
            if !helm.is_local() || new.version.is_empty() {
                new.version = renderer.version().to_owned();
            }
            if !matches!(before.recipe(), Some(Recipe::Helm(_))) {
                new.set("hooks", true.into());
            }
        }
        new.set(
            "source",
            json!(Source {
                recipe: recipe.clone(),
                secrets: secrets.clone()
            }),
        );
        let before = new.predecessor(entries).map(|position| &entries[position]);
        let earlier = before.map(|entry| site.render_of(entry)).transpose()?;
        let (earlier, earlier_file) = earlier.unwrap_or_default();
        let entry = Entry {
            name: new.name.clone(),
            namespace,
            ..before.cloned().unwrap_or_default()
        };
        let path = place(new, site)?;
        let request = Request {
            name: &entry.name,
            namespace: &entry.namespace,
            kinds: &site.kinds_beside(&entry, &recipe, &BTreeMap::new()).await?,
            earlier: &earlier,
            earlier_file: &earlier_file,
            source_hash: &entry.source_hash,
            replaces: before.is_some_and(|it| new.is_same_version(it)),
            storage: Storage {
                path: &path,
                secrets,
            },
            is_check: false,
        };
        if earlier.is_empty()
            && !request.replaces
            && matches!(entry.recipe(), Some(Recipe::Helm(_)))
        {
            let why = format!(
                "{earlier_file} is missing, so the passwords and certificates that the chart generates would all change; restore it, or run `channels render channel` to generate them anew"
            );
            return Err(about(&entry.name, why));
        }
        Manifest::render(&renderer, &request, &entry.values)
    }
}
