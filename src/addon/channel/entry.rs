//! One entry of `spec.addons`.
//!
//! The comments on these types are also what an editor shows, through the JSON Schema.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Diagnostic;
use super::fields::{Diagnostics, Fields, quoted};
use super::gates::{self, Gates};
use super::prune::{self, Prune};
use super::settings::{AutomaticRollback, DriftMode, drift, health_rule, rollback};
use crate::addon::hash;
use crate::addon::overrides::ignore::Ignore;
use crate::addon::overrides::values::Values;
use crate::addon::overrides::{Attached, InForce};
use crate::addon::range::Range;
use crate::addon::recipe::{Recipe, Source};
use crate::health::rule::Rule;
use crate::k8s::names;
use crate::k8s::text::sha256_hex;
use crate::yaml::Node;

pub const DEFAULT_NAMESPACE: &str = "kube-system";

/// One version or variant of an addon.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    /// The addon's name. Defaults to the channel's `metadata.name`.
    pub name: String,
    /// Where the addon's record is kept, and where its objects go if they name no namespace.
    /// Defaults to `kube-system`.
    pub namespace: String,
    /// The manifest's URL, usually relative to the channel's.
    pub manifest: String,
    /// The manifest's SHA-256, as `channels pin channel` sets it. Anything but 64 hex digits is a
    /// label, and is not checked.
    pub manifest_hash: String,
    /// Tells variants of one addon apart. The addon is applied again when it changes.
    pub id: String,
    /// Of several entries for one addon, the highest version is chosen if all give one.
    pub version: String,
    /// The Kubernetes versions that this entry is for, such as `>=1.30.0 <1.33.0 || 1.34.x`.
    #[schemars(rename = "kubernetesVersion", with = "String")]
    pub range: Range,
    /// The nodes that an update marks for kOps's next rolling update.
    pub needs_rolling_update: Option<RollingUpdate>,
    /// Makes a CA and a cert-manager Issuer for the addon, if they are missing.
    #[schemars(rename = "needsPKI")]
    pub needs_pki: bool,
    /// What to delete once it has left the manifest.
    pub prune: Prune,
    /// More rules by which to judge the health of the addon's objects.
    pub health: Vec<Rule>,
    /// What to do about changes made by hand. Overrides `--drift`.
    pub drift: Option<DriftMode>,
    /// Deletes an object and makes it again when an immutable field changes.
    pub recreate: bool,
    /// Makes objects that were there before the addon's own, so that pruning and removal delete them.
    pub take_ownership: bool,
    /// Applies a CRD although its objects would lose values that the new schema has no field for.
    pub allow_field_loss: bool,
    /// Addons that must be Ready before this one is applied.
    pub depends_on: Vec<String>,
    /// Rolls an upgrade back if it fails, or is not Ready in time. Overrides `--rollback-on-failure`.
    pub rollback: Option<AutomaticRollback>,
    #[schemars(flatten)]
    pub gates: Gates,
    /// The files of overrides that `gates` come from. Without one of them, nothing is upgraded.
    #[schemars(skip)]
    pub gates_in_force: BTreeSet<InForce>,
    /// Names that are replaced where `${name}` stands in the manifest's strings, each with its default.
    /// With `null`, an override has to give the value.
    pub values: Values,
    /// Fields that keep their live value once the object exists.
    pub ignore: Vec<Ignore>,
    #[schemars(skip)]
    pub overrides: Attached,
    /// Runs Helm's install and upgrade hooks in their order. Without it they are ordinary objects.
    pub hooks: bool,
    /// How `channels render channel` makes the manifest. No apply reads it.
    pub source: Option<Source>,
    /// A digest of the chart, its values and the manifest that they gave, as `channels render channel`
    /// sets it. No apply reads it.
    pub source_hash: String,
    /// The `kubeVersion` of the chart that was rendered, as `channels render channel` sets it for
    /// `channels lint channel`. No apply reads it.
    pub chart_kube_version: String,
    /// `range` as it was written.
    #[schemars(skip)]
    pub range_text: String,
    #[schemars(skip)]
    pub line: usize,
    /// With any, this addon fails and the others go on. Its name may then be any text.
    #[schemars(skip)]
    pub errors: Vec<Diagnostic>,
    /// What stands for the addon on versions outside `range`, if the range could not be read.
    #[schemars(skip)]
    pub(crate) unreadable: Option<Box<Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RollingUpdate {
    ControlPlane,
    Workers,
    All,
}

impl Entry {
    /// The addon that a bare manifest stands for, named as kOps names it.
    pub fn for_manifest(url: &str, content: &[u8]) -> Self {
        Self {
            name: format!("manifest-{}", &sha256_hex(url.as_bytes())[..12]),
            namespace: DEFAULT_NAMESPACE.to_owned(),
            manifest: url.to_owned(),
            manifest_hash: hash::digest(content),
            line: 1,
            ..Self::default()
        }
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.source.as_ref().map(|it| &it.recipe)
    }

    pub fn is_same_addon(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace == other.namespace
    }

    /// Whether `name` is its `NAME` or its `NAMESPACE/NAME`. Unlike an installed addon's, its name
    /// may be invalid and hold a slash, and `remove addon` must still find it.
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.name || name.split_once('/') == Some((&self.namespace, &self.name))
    }

    /// Whether the two say the same, apart from their hashes, wherever they stand in a file.
    pub fn has_the_settings_of(&self, other: &Self) -> bool {
        let settings = |entry: &Self| Self {
            manifest_hash: String::new(),
            source_hash: String::new(),
            chart_kube_version: String::new(),
            line: 0,
            range_text: String::new(),
            errors: Vec::new(),
            unreadable: None,
            ..entry.clone()
        };
        settings(self) == settings(other)
    }

    /// `errors`, and any that only some Kubernetes versions meet.
    pub fn errors_on_any_version(&self) -> &[Diagnostic] {
        &self.unreadable.as_deref().unwrap_or(self).errors
    }
}

/// Reads an entry, and adds its warnings to `warnings`.
pub(super) fn read(node: &Node, channel_name: &str, warnings: &mut Vec<Diagnostic>) -> Entry {
    let mut diagnostics = Diagnostics::default();
    let mut fields = Fields::new(node, "an addon", &mut diagnostics);
    let (range, range_error) = range(&mut fields);
    let mut entry = Entry {
        name: name(&mut fields, channel_name),
        namespace: namespace(&mut fields),
        manifest: fields.text("manifest"),
        manifest_hash: fields.text("manifestHash"),
        id: fields.text("id"),
        version: fields.text("version"),
        range,
        needs_rolling_update: fields.one_of(
            "needsRollingUpdate",
            &[
                ("control-plane", RollingUpdate::ControlPlane),
                ("workers", RollingUpdate::Workers),
                ("all", RollingUpdate::All),
            ],
        ),
        needs_pki: fields.flag("needsPKI"),
        prune: fields
            .get("prune")
            .map(|node| prune::read(node, fields.diagnostics))
            .unwrap_or_default(),
        health: fields
            .list("health")
            .iter()
            .map(|node| health_rule(node, fields.diagnostics))
            .collect(),
        drift: drift(&mut fields),
        values: super::overrides::values(&mut fields),
        ignore: super::overrides::ignore(&mut fields),
        recreate: fields.flag("recreate"),
        hooks: fields.flag("hooks"),
        source: fields
            .get("source")
            .and_then(|node| super::source::read(node, fields.diagnostics)),
        source_hash: fields.text("sourceHash"),
        chart_kube_version: fields.text("chartKubeVersion"),
        take_ownership: fields.flag("takeOwnership"),
        allow_field_loss: fields.flag("allowFieldLoss"),
        depends_on: fields.texts("dependsOn"),
        rollback: rollback(&mut fields),
        gates: gates::read(&mut fields),
        range_text: node
            .field("kubernetesVersion")
            .and_then(|pair| pair.value.text().filter(|_| !pair.value.is_null()))
            .unwrap_or_default()
            .to_owned(),
        line: node.line(),
        ..Entry::default()
    };
    entry.overrides.decrypted_values = super::overrides::decrypted_values(node);
    fields.accept(&["selector"]);
    if entry.manifest.trim().is_empty() {
        fields.error("manifest", "the addon has no `manifest`");
    }
    match gates::has_misspelt_key(node) {
        true => fields.refuse_unknown_keys(),
        false => fields.warn_of_unknown_keys(),
    }

    let named = |problem: Diagnostic| problem.of_addon(&entry.name);
    warnings.extend(diagnostics.warnings.into_iter().map(named));
    entry.errors = diagnostics.errors.into_iter().map(named).collect();
    if let Some(error) = range_error.map(named) {
        let mut failed = entry.clone();
        failed.errors.push(error);
        if !entry.range.is_broken_off() {
            entry.errors.clone_from(&failed.errors);
        }
        entry.unreadable = Some(Box::new(failed));
    }
    entry
}

fn name(fields: &mut Fields, channel_name: &str) -> String {
    let own = fields.text("name");
    let name = if own.is_empty() { channel_name } else { &own };
    if name.is_empty() {
        fields.error(
            "name",
            "the addon has no `name`, and the channel no `metadata.name`",
        );
    } else if !names::is_key_name(name) {
        let rule =
            "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
        fields.error("name", format!("the name {} must be {rule}", quoted(name)));
    }
    name.to_owned()
}

fn namespace(fields: &mut Fields) -> String {
    let namespace = fields.text("namespace");
    if names::is_dns_label(&namespace) {
        return namespace;
    }
    if !namespace.is_empty() {
        fields.error(
            "namespace",
            format!("{} is not a valid namespace", quoted(&namespace)),
        );
    }
    DEFAULT_NAMESPACE.to_owned()
}

/// As much of the range as can be read, and what is wrong with the rest.
fn range(fields: &mut Fields) -> (Range, Option<Diagnostic>) {
    const KEY: &str = "kubernetesVersion";
    let text = fields.text(KEY);
    let line = fields.line(KEY);
    let unreadable = |cause: &str| {
        let example = "write it like \">=1.30.0 <1.33.0 || 1.34.x\"";
        Diagnostic::at(
            line,
            format!(
                "`{KEY}` {} cannot be read: {cause}; {example}",
                quoted(&text)
            ),
        )
    };
    match Range::parse(&text) {
        Ok(range) => {
            if let Some(surprise) = range.surprise() {
                fields.warn(KEY, format!("in `{KEY}` {}, {surprise}", quoted(&text)));
            }
            let error = range
                .is_broken_off()
                .then(|| unreadable("it has `||` twice in a row"));
            (range, error)
        }
        Err(error) => (Range::default(), Some(unreadable(&error.to_string()))),
    }
}
