//! Overrides as a channel file declares them.
//!
//! The comments on these types are also what an editor shows, through the JSON Schema.

use std::collections::BTreeSet;

use schemars::JsonSchema;

use super::ignore::Ignore;
use super::images::ImageRule;
use super::patch::Patch;
use super::values::Values;
use crate::addon::channel::{AutomaticRollback, DriftMode, Gates};
use crate::health::Rule;
use crate::sops::Salt;

/// What a channel file says about the addons of every channel.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default)]
pub struct Overrides {
    /// The UID of the Namespace `kube-system`. On any other cluster the file is refused.
    pub cluster: String,
    /// Registries or images to pull from elsewhere.
    pub images: Vec<ImageRule>,
    /// Rules by which to judge the health of any addon's objects.
    pub health: Vec<Rule>,
    /// Changes to addons of this or any other channel. Later ones win.
    #[schemars(rename = "overrides")]
    pub addons: Vec<Override>,
    #[schemars(flatten)]
    pub gates: Gates,
    /// Whether the file has a key for any of these, if only with an empty list. A channel that has
    /// only `gates` is no file of overrides, and they are for its own addons.
    #[schemars(skip)]
    pub is_present: bool,
    /// Set if the file was encrypted.
    #[schemars(skip)]
    pub salt: Salt,
}

/// Changes to one addon.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Override {
    /// The addon's name, or `NAMESPACE/NAME`.
    pub addon: String,
    /// Changes to its objects, made in order.
    pub patches: Vec<Patch>,
    /// Fields that keep their live value once the object exists.
    pub ignore: Vec<Ignore>,
    /// Values for names that its entry declares.
    pub values: Values,
    /// Replaces the entry's `recreate`.
    pub recreate: Option<bool>,
    /// Replaces the entry's `drift`.
    pub drift: Option<DriftMode>,
    /// Replaces the entry's `dependsOn`.
    pub depends_on: Option<Vec<String>>,
    /// Replaces the entry's rules for these kinds.
    pub health: Vec<Rule>,
    /// Replaces the entry's `rollback`.
    pub rollback: Option<AutomaticRollback>,
    #[schemars(flatten)]
    pub gates: Gates,
    /// Replaces the entry's `takeOwnership`.
    pub take_ownership: Option<bool>,
    /// Replaces the entry's `allowFieldLoss`.
    pub allow_field_loss: Option<bool>,
    /// Replaces the entry's `prune.inventory`.
    pub prune: PruneOverride,
    /// The names of the values that were encrypted.
    #[schemars(skip)]
    pub decrypted_values: BTreeSet<String>,
    #[schemars(skip)]
    pub line: usize,
}

#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
pub struct PruneOverride {
    /// Deletes the objects that an earlier manifest of the addon had and this one lacks.
    pub inventory: Option<bool>,
}

/// How to give a setting to an addon whose entry is generated.
pub fn advice(addon: &str, setting: &str) -> String {
    format!(
        "`{setting}` on the addon's entry, or `overrides: [{{addon: {addon}, {setting}}}]` in an overrides file"
    )
}
