//! How an entry's manifest is rendered. Paths are relative to the channel.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Source {
    #[serde(flatten)]
    pub recipe: Recipe,
    #[serde(flatten)]
    pub secrets: Secrets,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Secrets {
    /// The age recipients for whom the values of Secrets are encrypted. Without them, `.sops.yaml` says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encrypt_to: Vec<String>,
    /// Writes the values of Secrets in plain text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plain_secrets: bool,
}

impl Secrets {
    pub fn is_recipient(text: &str) -> bool {
        text.starts_with("age1") && text.chars().all(|c| c.is_ascii_alphanumeric())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    Helm(HelmRecipe),
    /// The folder that has the kustomization.
    Kustomize(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmRecipe {
    /// A folder or an archive, which starts with `.` or `/`; a repository's chart; or an `oci://` reference.
    pub chart: String,
    /// The repository's URL.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub repo: String,
    /// The chart's version. A folder or an archive needs none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The release's name, where that is not the addon's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub release: String,
    /// The Kubernetes version that the chart is rendered for.
    pub kube_version: String,
    /// APIs that the cluster has from elsewhere, each as `GROUP/VERSION` or `GROUP/VERSION/KIND`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_versions: Vec<String>,
    /// Values files. Later ones win.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// As for Helm's `--set`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    /// Whether the registry speaks HTTP and not HTTPS.
    #[serde(rename = "plainHTTP", skip_serializing_if = "std::ops::Not::not")]
    pub plain_http: bool,
}

impl HelmRecipe {
    pub fn is_local(&self) -> bool {
        self.chart.starts_with(['.', '/'])
    }

    pub fn is_archive_url(&self) -> bool {
        self.chart.contains("://") && self.oci_repository().is_none()
    }

    /// `oci://HOST/REPOSITORY`, without any tag or digest.
    pub fn oci_repository(&self) -> Option<&str> {
        let (_, path) = self.chart.strip_prefix("oci://")?.split_once('/')?;
        let suffix = path.find([':', '@']).map_or(0, |at| path.len() - at);
        Some(&self.chart[..self.chart.len() - suffix])
    }

    /// Whether `chart` alone says which version is fetched: by a digest, a tag or an archive's URL.
    pub fn is_fixed(&self) -> bool {
        self.is_archive_url() || self.oci_repository().is_some_and(|it| it != self.chart)
    }

    /// The same form of `chart` for another version. `None` if it has neither a tag nor a digest.
    pub fn reference_to(&self, version: &str, digest: &str) -> Option<String> {
        let repository = self.oci_repository().filter(|_| self.is_fixed())?;
        let (mut reference, suffix) = (repository.to_owned(), &self.chart[repository.len()..]);
        if suffix.starts_with(':') {
            reference += &format!(":{}", version.replace('+', "_"));
        }
        if suffix.contains('@') {
            reference += &format!("@{digest}");
        }
        Some(reference)
    }
}
