//! The kinds that a channel's addons bring to a cluster, which a chart may ask about.

use std::collections::BTreeSet;

use crate::addon::channel::{Entry, choose};
use crate::addon::range::loose_version;
use crate::addon::recipe::Recipe;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::Object;

pub fn defined_by(objects: &[Object]) -> BTreeSet<ApiResource> {
    let crds = objects.iter().filter(|it| it.id.is_crd());
    crds.flat_map(|it| ApiResource::defined_by(&it.value()))
        .collect()
}

/// The positions of the other addons' entries that a cluster of the chart's version gets.
pub fn neighbours(entries: &[Entry], addon: &Entry, recipe: &Recipe) -> Vec<usize> {
    let version = match recipe {
        Recipe::Helm(helm) => loose_version(&helm.kube_version),
        Recipe::Kustomize(_) => None,
    };
    let chosen = version.map(|it| choose(entries, &it)).unwrap_or_default();
    let is_neighbour = |position: &usize| {
        let entry = &entries[*position];
        chosen.iter().any(|it| std::ptr::eq(*it, entry)) && !entry.is_same_addon(addon)
    };
    (0..entries.len()).filter(is_neighbour).collect()
}
