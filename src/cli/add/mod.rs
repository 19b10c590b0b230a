//! `add addon`.

mod choice;
mod recipe;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::authoring::{failure, load_to_pin, local, save, save_channel};
use super::concatenate::{as_documents, concatenated};
use super::exit::{CommandError, Finished};
use super::helm_flags::HelmFlags;
use super::render::confirm_charts;
use super::rendering::{Manifest, Site, replaceable};
use super::secrets_flags::SecretsFlags;
use super::status::standard_input;
use crate::addon::channel::{DEFAULT_NAMESPACE, Diagnostic, Entry};
use crate::addon::hash;
use crate::authoring::render::{HEADER, Storage};
use crate::authoring::updates::Step;
use crate::authoring::{self, NewEntry, capabilities};
use crate::k8s::object::Object;
use crate::k8s::text::{counted, printable};
use crate::reconcile::load::Loader;
use crate::signature;
use crate::source::{Location, Sources};

/// Add a pinned entry to a channel file, from a manifest, a Helm chart or a kustomization
///
/// The channel is created if need be. A new version of an addon inherits the recipe and the settings
/// of the entry that it is a patch of, or else of the highest. A version that no cluster would get, because an entry has a higher one,
/// is an error.
#[derive(Args, Debug)]
#[command(
    disable_version_flag = true,
    after_help = "Examples:
  channels add addon web --to channel.yaml --manifest web.yaml --version 1.2.0
  channels add addon cert-manager --to channel.yaml -n cert-manager --helm cert-manager --repo https://charts.jetstack.io --set crds.enabled=true
  channels add addon cert-manager --to channel.yaml --version v1.19.5"
)]
pub struct AddArgs {
    /// The addon's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// The channel's path
    #[arg(long, value_name = "FILE")]
    to: String,
    /// A manifest's path or URL; or a directory, or `-` for standard input, which are copied beside the channel
    #[arg(long, value_name = "PATH|URL", conflicts_with_all = ["kustomize", "HelmFlags"])]
    manifest: Option<String>,
    /// Render this kustomization
    #[arg(long, value_name = "DIR", conflicts_with = "HelmFlags")]
    kustomize: Option<String>,
    /// The addon's version, and the chart's [default: the chart's newest]. Of several entries, the highest is applied
    #[arg(long)]
    version: Option<String>,
    /// Where the addon's record is kept, and where objects go that name no namespace [default: as in its earlier entries, or kube-system]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The Kubernetes versions that the entry is for, such as ">=1.33.0"
    #[arg(long, value_name = "RANGE")]
    kubernetes_version: Option<String>,
    #[command(flatten)]
    helm: HelmFlags,
    #[command(flatten)]
    secrets: SecretsFlags,
    /// For `update`, the position of the entry whose clusters it is for.
    #[arg(skip)]
    succeeds: Option<usize>,
}

fn refuse_what_needs_rendering(path: &Path) -> Result<(), CommandError> {
    let has = |names: &[&str]| names.iter().any(|name| path.join(name).is_file());
    if has(&["Chart.yaml"]) || path.extension().is_some_and(|it| it == "tgz") {
        return Err(CommandError(format!(
            "{path:?} is a Helm chart; give it with --helm, not --manifest"
        )));
    } else if has(&["kustomization.yaml", "kustomization.yml", "Kustomization"])
        || path.file_stem().is_some_and(|it| it == "kustomization")
    {
        return Err(CommandError(format!(
            "{path:?} is a kustomization; give its folder with --kustomize, not --manifest"
        )));
    }
    Ok(())
}

/// Names the file that is written for the entry, and returns its path.
fn place(new: &mut NewEntry, site: &Site) -> Result<PathBuf, CommandError> {
    let same = site
        .entries
        .iter()
        .rfind(|entry| new.is_same_version(entry));
    let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
    let parts = [&new.name, &new.version]
        .into_iter()
        .filter(|it| !it.is_empty());
    let stem = Vec::from_iter(parts.map(|it| it.replace(is_unsafe, "_"))).join("-");
    new.manifest = same.map_or(stem + ".yaml", |entry| entry.manifest.clone());
    let target = local(&site.location.join(&new.manifest)?.to_string())?.1;
    let is_anothers = same.is_none() && site.entries.iter().any(|it| it.manifest == new.manifest);
    if is_anothers || site.location.path() == Some(&target) {
        return Err(CommandError(format!(
            "{target:?} is in use; give another name or --version"
        )));
    }
    replaceable(&target)?;
    Ok(target)
}

impl AddArgs {
    pub fn for_update(
        file: &str,
        entry: &Entry,
        position: usize,
        step: &Step,
        secrets: &SecretsFlags,
    ) -> Self {
        Self {
            name: entry.name.clone(),
            to: file.to_owned(),
            manifest: None,
            kustomize: None,
            version: Some(step.version.clone()),
            namespace: Some(entry.namespace.clone()).filter(|it| it != DEFAULT_NAMESPACE),
            kubernetes_version: None,
            helm: HelmFlags::for_update(step),
            secrets: secrets.clone(),
            succeeds: Some(position),
        }
    }

    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.to)?;
        let (file, folder) = (location.shown(), path.parent().unwrap_or(&path));
        let mut content = if path.try_exists()? {
            sources.fetch(&location).await?
        } else {
            Bytes::new()
        };
        if content.trim_ascii().is_empty() {
            content =
                authoring::new_channel(&path.file_stem().unwrap_or_default().to_string_lossy())
                    .into();
        }
        let refused = |problems: Vec<Diagnostic>| failure(&file, &problems);
        let entries = authoring::entries(&content).map_err(refused)?;
        let new = NewEntry {
            name: self.name.clone(),
            namespace: self.namespace.clone().unwrap_or_default(),
            version: self.version.clone().unwrap_or_default(),
            follows: self.succeeds,
            ..NewEntry::default()
        };
        // An update knows its addon's namespace, also where that is the default.
        let own = self.succeeds.and_then(|it| entries.get(it..=it));
        let mut new = new.following(own.unwrap_or(&entries)).map_err(refused)?;
        if own.is_some()
            && new.namespace.is_empty()
            && entries
                .iter()
                .any(|it| it.name == new.name && it.namespace != DEFAULT_NAMESPACE)
        {
            DEFAULT_NAMESPACE.clone_into(&mut new.namespace);
        }
        let position = new.predecessor(&entries);
        let before = position
            .map(|position| entries[position].clone())
            .unwrap_or_default();
        position
            .map(|position| new.inherit(&content, position))
            .transpose()
            .map_err(|problem| refused(vec![problem]))?;
        if position.is_none() {
            new.set("prune", json!({"inventory": true}));
        }
        if let Some(range) = &self.kubernetes_version {
            new.set("kubernetesVersion", json!(range));
        }

        let site = Site::new(&location, &path, &entries, sources);
        let (mut source_hash, mut unreadable) = (String::new(), 0);
        let mut chart_kube_version = None;
        let given = self
            .manifest
            .as_deref()
            .filter(|typed| *typed != "-")
            .map(Location::parse)
            .transpose()?;
        let given_path = given.as_ref().and_then(Location::path);
        given_path.map(refuse_what_needs_rendering).transpose()?;
        let (objects, to_write) = if let Some(source) = given
            .as_ref()
            .filter(|_| !given_path.is_some_and(Path::is_dir))
        {
            let (hash, parsed) = load_to_pin(
                &Loader::new(sources, None),
                source,
                &before.values,
                |error| error,
            )
            .await?;
            new.manifest = given_path
                .map(|manifest| authoring::relative_url(folder, manifest))
                .or(self.manifest.clone())
                .unwrap_or_default();
            new.manifest_hash = hash;
            unreadable = parsed.unreadable();
            (parsed.objects.clone(), None)
        } else {
            let stored = before.source.as_ref().map(|it| it.secrets.clone());
            let secrets = self.secrets.or(stored.unwrap_or_default());
            let secrets = secrets.map_err(|it| CommandError(it.to_owned()))?;
            let manifest = match (given_path, &self.manifest) {
                (None, None) => {
                    std::fs::create_dir_all(folder)?;
                    self.render(&mut new, &site, &secrets).await?
                }
                (directory, _) => {
                    let text = match directory {
                        Some(directory) => concatenated(directory, sources, &before).await?,
                        None => {
                            HEADER.to_owned()
                                + &as_documents(
                                    &standard_input().await?,
                                    "standard input",
                                    &before,
                                )?
                        }
                    };
                    let storage = Storage {
                        path: &place(&mut new, &site)?,
                        secrets: &secrets,
                    };
                    Manifest::copy(text, &storage, &new.name, &before.values)?
                }
            };
            manifest.log_notes(&new.name);
            new.manifest_hash = hash::digest(manifest.text.as_bytes());
            source_hash = manifest.source_hash;
            chart_kube_version = Some(manifest.chart_kube_version);
            (
                manifest.objects,
                Some((place(&mut new, &site)?, manifest.text)),
            )
        };
        if objects.len() + unreadable == 0 {
            return Err(CommandError(format!(
                "{} has no objects",
                given.map_or("standard input".to_owned(), |it| it.shown())
            )));
        }
        let added = authoring::add(&content, &new).map_err(refused)?;
        let after = authoring::entries(&added).map_err(refused)?;
        self.check_choice(&entries, &after, &new)?;
        let kube_versions = after.iter().map(|entry| {
            let is_new = new.is_same_version(entry) && entry.manifest == new.manifest;
            let recorded = chart_kube_version.as_ref().filter(|_| is_new);
            recorded.unwrap_or(&entry.chart_kube_version).clone()
        });
        let added = authoring::set_chart_kube_versions(&added, &Vec::from_iter(kube_versions))
            .map_err(refused)?;
        let source_hashes = after.iter().map(|entry| match new.is_same_version(entry) {
            true if entry.manifest == new.manifest && !source_hash.is_empty() => {
                source_hash.clone()
            }
            _ => entry.source_hash.clone(),
        });
        let added = authoring::pin_sources(&added, &Vec::from_iter(source_hashes));
        // Only a chart that is pinned to the CRDs beside it has to be tried with the new ones.
        let has_charts = entries
            .iter()
            .any(|it| it.name != new.name && !it.source_hash.is_empty());
        let kinds_before = match position.filter(|_| has_charts) {
            Some(_) => site.kinds_of(&before).await.unwrap_or_default(),
            None => BTreeSet::new(),
        };
        to_write
            .iter()
            .try_for_each(|(target, text)| save(target, text.as_bytes()))?;
        save_channel(&path, &content, &added)?;
        if has_charts && kinds_before != capabilities::defined_by(&objects) {
            let after = authoring::entries(&added).map_err(refused)?;
            let hashes = confirm_charts(&Site::new(&location, &path, &after, sources)).await;
            let added = signature::unsigned(&added);
            save_channel(&path, &added, &authoring::pin_sources(&added, &hashes))?;
        }

        if let Some(object) = objects
            .iter()
            .find(|object| lacks_namespace(object))
            .filter(|_| new.namespace.is_empty())
        {
            tracing::warn!(
                "{} names no namespace, and will go to {DEFAULT_NAMESPACE}; for another, set `namespace` on the entry, as --namespace does",
                object.id
            );
        }
        let (name, objects) = (
            printable(&new.name),
            counted(objects.len() + unreadable, "object"),
        );
        let mut stdout = to_write
            .map(|_| format!("Wrote {}\n", printable(&new.manifest)))
            .unwrap_or_default();
        stdout += &match position {
            None => format!("Added \"{name}\" to {file} ({objects})\n"),
            Some(_) if entries.iter().any(|entry| new.is_same_version(entry)) => {
                format!("Pinned \"{name}\" in {file} ({objects})\n")
            }
            Some(position) => {
                let is_last = !entries[position + 1..]
                    .iter()
                    .any(|it| it.is_same_addon(&before));
                let followed = printable(if is_last { "the last" } else { &before.version });
                format!(
                    "Added another entry for \"{name}\" to {file} ({objects}), with the settings of {followed}\n"
                )
            }
        };
        Ok(Finished { stdout, code: 0 })
    }
}

/// Many charts leave it to `helm install`. Only a cluster knows every kind's scope, so this asks it
/// of the commonest kinds.
fn lacks_namespace(object: &Object) -> bool {
    let id = &object.id;
    id.namespace.is_empty()
        && matches!(
            id.group_kind(),
            ("apps" | "batch", _) | ("", "ConfigMap" | "Secret" | "Service" | "ServiceAccount")
        )
}
