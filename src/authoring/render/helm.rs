//! Fetches a chart, and has the user's own `helm` render it against a stand-in for the cluster.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::document::{Document, documents};
use super::stand_in::{Contents, StandIn};
use super::tools::{RenderError, run};
use super::values::Values;
use crate::addon::helm::Release;
use crate::addon::range::loose_version;
use crate::addon::recipe::HelmRecipe;
use crate::k8s::object::ObjectId;
use crate::yaml;

/// The first with `--dry-run=server`.
const OLDEST_HELM: Version = Version::new(3, 13, 0);
/// It takes bcrypt a twentieth of a second to try one.
const MOST_PASSWORDS: usize = 24;

/// A chart on this machine. It is fetched once, so that every render is of the same one.
pub struct Chart {
    pub recipe: HelmRecipe,
    pub version: String,
    /// Its `kubeVersion`, which may be empty.
    pub kube_version: String,
    /// The channel's, to which the recipe's paths are relative.
    folder: PathBuf,
    path: PathBuf,
    is_helm_3: bool,
    values: OnceCell<Values>,
    _downloads: TempDir,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Install,
    /// To this revision of the release.
    Upgrade(u64),
}

pub struct Output {
    pub documents: Vec<Document>,
    /// What Helm or the chart looked for in vain.
    pub missed: BTreeSet<ObjectId>,
    /// The values that are most likely to be passwords. Helm tells them only of an upgrade.
    pub given: Vec<String>,
}

/// A value follows its flag after `=`, and the rest follows `--`, so none can pass for a flag.
fn helm(folder: &Path, verb: &[&str], flags: &[(&str, &str)]) -> Command {
    let mut command = Command::new("helm");
    let flags = flags.iter().filter(|(_, value)| !value.is_empty());
    command
        .current_dir(folder)
        .args(verb)
        .args(flags.map(|(flag, value)| format!("--{flag}={value}")))
        .arg("--");
    // These would take Helm to a real cluster, or have it print a Secret.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["HELM_KUBE", "HELM_DRIVER", "HELM_DEBUG"]
            .iter()
            .any(|start| text.starts_with(start))
        {
            command.env_remove(&name);
        }
    }
    command.envs([
        ("TZ", "UTC"),
        ("HELM_QPS", "1000"),
        ("HELM_BURST_LIMIT", "1000"),
    ]);
    command
}

fn printed(command: &mut Command) -> Result<Vec<u8>, RenderError> {
    run(command, &[])?.ok_or(RenderError::NoHelm)
}

/// Has Helm read again the index of a repository that it knows by name.
pub fn update_repository(name: &str) -> Result<(), RenderError> {
    printed(helm(Path::new("."), &["repo", "update"], &[]).arg(name)).map(drop)
}

impl Chart {
    pub fn fetch(recipe: &HelmRecipe, folder: &Path) -> Result<Self, RenderError> {
        let said = printed(&mut helm(folder, &["version", "--short"], &[]))?;
        let helm_version = loose_version(String::from_utf8_lossy(&said).trim());
        if let Some(old) = helm_version.as_ref().filter(|it| **it < OLDEST_HELM) {
            return Err(RenderError::OldHelm(old.to_string()));
        }
        let downloads = tempfile::tempdir()?;
        let mut path = PathBuf::from(&recipe.chart);
        if !recipe.is_local() {
            let flags = [
                ("repo", &*recipe.repo),
                ("version", &recipe.version),
                ("destination", &downloads.path().to_string_lossy()),
                ("plain-http", if recipe.plain_http { "true" } else { "" }),
            ];
            printed(helm(folder, &["pull"], &flags).arg(&path))?;
            let fetched = downloads.path().read_dir()?.next();
            path = fetched
                .ok_or_else(|| io::Error::other("Helm fetched nothing"))??
                .path();
        }
        let about = printed(helm(folder, &["show", "chart"], &[]).arg(&path))?;
        let text = |key: &str| {
            yaml::documents(&about).find_map(|it| Some(it.ok()?.value[key].as_str()?.to_owned()))
        };
        Ok(Self {
            recipe: recipe.clone(),
            version: text("version").unwrap_or_default(),
            kube_version: text("kubeVersion").unwrap_or_default(),
            folder: folder.to_owned(),
            path,
            is_helm_3: helm_version.is_some_and(|it| it.major == 3),
            values: OnceCell::new(),
            _downloads: downloads,
        })
    }

    /// A digest of the chart and its values. `None` if one of them is not a file, such as a URL.
    pub fn digest(&self) -> Option<String> {
        let mut digest = Sha256::new();
        digest.update(json!(self.recipe.set).to_string());
        let values = self.recipe.values.iter().map(Path::new);
        for path in values.chain([self.path.as_path()]) {
            add_files(&mut digest, &self.folder.join(path)).ok()?;
        }
        Some(hex::encode(digest.finalize()))
    }

    /// They are decrypted only once a render needs them.
    pub fn values(&self) -> Result<&Values, RenderError> {
        if let Some(values) = self.values.get() {
            return Ok(values);
        }
        let values = Values::read(&self.recipe.values, &self.folder)?;
        Ok(self.values.get_or_init(|| values))
    }

    /// What the `crds/` folders have, also those of subcharts that are turned off.
    pub fn crds(&self) -> Result<Vec<Document>, RenderError> {
        let text = printed(helm(&self.folder, &["show", "crds"], &[]).arg(&self.path))?;
        // A render says what is wrong with them.
        Ok(documents(&text).unwrap_or_default())
    }

    pub fn render(
        &self,
        release: &Release,
        operation: Operation,
        mut cluster: Contents,
    ) -> Result<Output, RenderError> {
        let verb: &[&str] = match operation {
            Operation::Install if self.is_helm_3 => &["template", "--include-crds", "--validate"],
            Operation::Install => &["template", "--include-crds"],
            // `helm template --is-upgrade` is always at revision 1.
            Operation::Upgrade(revision) => {
                cluster.release = Some(stored(release, revision.saturating_sub(1))?);
                &["upgrade", "--output=json"]
            }
        };
        let mut flags = vec![
            ("namespace", release.namespace.as_str()),
            ("dry-run", "server"),
            ("disable-openapi-validation", "true"),
        ];
        let values = self.values()?;
        flags.extend(values.files.iter().map(|it| ("values", it.as_str())));
        flags.extend(self.recipe.set.iter().map(|it| ("set", it.as_str())));
        let stand_in = StandIn::start(cluster)?;
        let mut command = helm(&self.folder, verb, &flags);
        command
            .arg(&release.name)
            .arg(&self.path)
            .envs(stand_in.environment());
        let mut text = match run(&mut command, values.piped.as_bytes()) {
            Err(RenderError::Failed(command, said)) => {
                return Err(RenderError::Failed(
                    command,
                    values.confidential.masked(&said),
                ));
            }
            printed => printed?.ok_or(RenderError::NoHelm)?,
        };
        let mut given = Vec::new();
        if let Operation::Upgrade(_) = operation {
            let release: Printed = serde_json::from_slice(&text)
                .map_err(|_| io::Error::other("`helm upgrade` printed no release"))?;
            text = release.manifests().into_bytes();
            given = release.likely_passwords();
        }
        Ok(Output {
            documents: documents(&text).map_err(RenderError::Invalid)?,
            missed: stand_in.missed(),
            given,
        })
    }
}

fn add_files(digest: &mut Sha256, path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        // Git may give another machine other line ends.
        let mut bytes = std::fs::read(path)?;
        bytes.retain(|byte| *byte != b'\r');
        digest.update(Sha256::digest(bytes));
        return Ok(());
    }
    let names = path.read_dir()?.map(|it| Ok(it?.file_name()));
    for name in names.collect::<io::Result<BTreeSet<_>>>()? {
        if name != ".git" {
            digest.update(name.as_encoded_bytes());
            add_files(digest, &path.join(name))?;
        }
    }
    Ok(())
}

/// The Secret by which Helm knows that the release is at this revision.
fn stored(release: &Release, revision: u64) -> io::Result<Value> {
    let record = json!({
        "name": release.name,
        "namespace": release.namespace,
        "version": revision,
        "info": {"status": "deployed"},
        "chart": {"metadata": {"name": release.name}},
    });
    let mut compressed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    compressed.write_all(record.to_string().as_bytes())?;
    let encoded = BASE64_STANDARD.encode(compressed.finish()?);
    Ok(json!({
        "metadata": {"name": format!("sh.helm.release.v1.{}.v{revision}", release.name)},
        "data": {"release": BASE64_STANDARD.encode(encoded)},
    }))
}

/// A release or one of its hooks, as Helm prints it in JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Printed {
    path: String,
    manifest: String,
    hooks: Vec<Printed>,
    /// The values that were given.
    config: Value,
    chart: Defaults,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Defaults {
    values: Value,
}

impl Printed {
    /// As `helm template` would print them.
    fn manifests(&self) -> String {
        let hooks = self.hooks.iter();
        let hooks = hooks.map(|it| format!("---\n# Source: {}\n{}\n", it.path, it.manifest));
        format!("{}\n{}", self.manifest.trim(), String::from_iter(hooks))
    }

    fn likely_passwords(&self) -> Vec<String> {
        let (mut given, mut defaults) = (Vec::new(), Vec::new());
        add_texts(&mut given, "", &self.config);
        add_texts(&mut defaults, "", &self.chart.values);
        let is_named_so = |key: &str| key.to_lowercase().contains("pass");
        given.extend(defaults.into_iter().filter(|(key, _)| is_named_so(key)));
        given.sort_by_key(|(key, _)| !is_named_so(key));
        let texts = given.into_iter().map(|(_, text)| text.to_owned());
        texts.take(MOST_PASSWORDS).collect()
    }
}

/// Each text within `value`, with the key nearest to it.
fn add_texts<'a>(found: &mut Vec<(&'a str, &'a str)>, key: &'a str, value: &'a Value) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, it)| add_texts(found, key, it)),
        Value::Array(items) => items.iter().for_each(|it| add_texts(found, key, it)),
        Value::String(text) if !text.is_empty() => found.push((key, text)),
        _ => {}
    }
}
