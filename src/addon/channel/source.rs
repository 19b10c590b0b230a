//! Reads an entry's `source`. No apply uses it, so nothing that is wrong with it fails the addon.

use super::fields::{Diagnostics, Fields};
use crate::addon::recipe::{HelmRecipe, Recipe, Secrets, Source};
use crate::yaml::Node;

/// How a warning starts that `render` takes for an error.
pub const BAD_SOURCE: &str = "`source` cannot be rendered: ";

/// `None`, with warnings, for a recipe that could not be followed as it is meant.
pub(super) fn read(node: &Node, diagnostics: &mut Diagnostics) -> Option<Source> {
    let mut own = Diagnostics::default();
    let mut fields = Fields::new(node, "`source`", &mut own);
    let helm = fields
        .get("helm")
        .map(|node| read_helm(node, fields.diagnostics));
    let recipe = match (helm, fields.text("kustomize")) {
        (Some(helm), folder) if folder.is_empty() => Some(Recipe::Helm(helm)),
        (None, folder) if !folder.is_empty() => Some(Recipe::Kustomize(folder)),
        _ => None,
    };
    if recipe.is_none() {
        fields.error("helm", "it needs either `helm` or `kustomize`");
    }
    let secrets = Secrets {
        encrypt_to: fields.texts("encryptTo"),
        plain_secrets: fields.flag("plainSecrets"),
    };
    if !secrets
        .encrypt_to
        .iter()
        .all(|it| Secrets::is_recipient(it))
    {
        fields.error(
            "encryptTo",
            "`encryptTo` takes age recipients, which start with age1",
        );
    } else if secrets.plain_secrets && !secrets.encrypt_to.is_empty() {
        fields.error(
            "plainSecrets",
            "it has both `encryptTo` and `plainSecrets`; remove one",
        );
    }
    fields.refuse_unknown_keys();
    let is_valid = own.errors.is_empty();
    for mut problem in own.errors {
        problem.message = format!("{BAD_SOURCE}{}", problem.message);
        diagnostics.warnings.push(problem);
    }
    recipe
        .filter(|_| is_valid)
        .map(|recipe| Source { recipe, secrets })
}

fn read_helm(node: &Node, diagnostics: &mut Diagnostics) -> HelmRecipe {
    let mut fields = Fields::new(node, "`helm`", diagnostics);
    let recipe = HelmRecipe {
        chart: fields.text("chart"),
        repo: fields.text("repo"),
        version: fields.text("version"),
        release: fields.text("release"),
        kube_version: fields.text("kubeVersion"),
        api_versions: fields.texts("apiVersions"),
        values: fields.texts("values"),
        set: fields.texts("set"),
        plain_http: fields.flag("plainHTTP"),
    };
    if recipe.chart.is_empty() {
        fields.error("chart", "`helm` has no `chart`");
    }
    fields.refuse_unknown_keys();
    recipe
}
