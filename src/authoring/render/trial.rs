//! One quick render of a chart, to learn which APIs it uses. Nothing of it is kept.

use std::collections::BTreeSet;
use std::path::Path;

use semver::Version;

use super::document::Document;
use super::helm::{Chart, Operation};
use super::target::{Target, defined_in, unserved_kinds};
use super::tools::RenderError;
use crate::addon::manifest::SkippedHook;
use crate::addon::recipe::HelmRecipe;
use crate::k8s::built_in;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::text_at;

pub struct Trial(Chart);

impl Trial {
    pub fn fetch(recipe: &HelmRecipe, folder: &Path) -> Result<Self, RenderError> {
        Chart::fetch(recipe, folder).map(Self)
    }

    /// Each API version and kind. It is `None` if the chart uses a built-in one that `server` lacks.
    pub fn kinds_used(
        &mut self,
        addon: &str,
        namespace: &str,
        server: &Version,
        defined: &BTreeSet<ApiResource>,
    ) -> Result<Option<BTreeSet<(String, String)>>, RenderError> {
        self.0.recipe.kube_version = server.to_string();
        let mut target = Target::new(&self.0, addon, namespace, defined)?;
        target.kinds.extend(defined_in(&self.0.crds()?));
        loop {
            let error = match target.render(Operation::Install, &[]) {
                Ok(output) => {
                    return Ok(Some(output.documents.iter().filter_map(kind_of).collect()));
                }
                Err(error) => error,
            };
            let mut unserved = unserved_kinds(&error);
            if unserved.iter().any(|it| built_in::has_group(&it.group)) {
                return Ok(None);
            }
            unserved.retain(|it| target.kinds.insert(it.clone()));
            if unserved.is_empty() {
                return Err(error);
            }
        }
    }
}

/// `None` for a hook that is never applied.
fn kind_of(document: &Document) -> Option<(String, String)> {
    let api_version = text_at(document.value(), "/apiVersion").to_owned();
    let is_applied = SkippedHook::of(document.value(), 0).is_none();
    is_applied.then(|| (api_version, document.id().kind))
}
