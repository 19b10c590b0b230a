//! `render channel`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::authoring::{failure, local, save, save_channel};
use super::exit::{CommandError, Finished};
use super::rendering::{Manifest, Site, about, entries_to_render, replaceable};
use super::secrets_flags::SecretsFlags;
use crate::addon::channel::{Entry, choose};
use crate::addon::hash;
use crate::addon::range::loose_version;
use crate::addon::recipe::{Recipe, Secrets, Source};
use crate::authoring::compatibility::lacks_chart_record;
use crate::authoring::render::{Renderer, Request, Storage};
use crate::authoring::{self, capabilities};
use crate::k8s::discovery::ApiResource;
use crate::k8s::text::printable;
use crate::reconcile::load::manifest_location;
use crate::report::style::lines;
use crate::signature;
use crate::source::Sources;

/// Charts that go on changing each other's CRDs after this many rounds never settle.
const MOST_ROUNDS: usize = 5;

/// Render every entry's `source` again, and pin the results
///
/// It runs your `helm` or `kustomize`. If any render fails, no file is changed. An entry's `version`
/// follows that of its chart from a repository or a registry.
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  channels render channel channel.yaml\n  channels render channel channel.yaml --check"
)]
pub struct RenderArgs {
    /// The channel's path
    file: String,
    /// Write nothing, and exit 1 if anything would change
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    secrets: SecretsFlags,
}

/// An entry that is rendered.
struct Job<'a> {
    entry: &'a Entry,
    recipe: Recipe,
    secrets: Secrets,
    renderer: Renderer,
    path: PathBuf,
    file: String,
    /// What the file has now.
    current: String,
    /// The render that it follows, and that one's file, if it is new.
    predecessor: Option<(String, String)>,
    /// With the other addons' kinds that it was rendered for.
    result: Option<(BTreeSet<ApiResource>, Manifest)>,
}

impl<'a> Job<'a> {
    /// `None` for an entry that is left as it is.
    fn of(site: &Site<'a>, position: usize) -> Result<Option<Self>, CommandError> {
        let entry = &site.entries[position];
        let Some(Source {
            mut recipe,
            secrets,
        }) = entry.source.clone()
        else {
            return Ok(None);
        };
        let failed = |why: &str| about(&entry.name, why);
        let at = manifest_location(site.location, entry)?;
        let path = at.path().map(Path::to_owned);
        let path =
            path.ok_or_else(|| failed("its `manifest` must be a path, so that it can be written"))?;
        let current = replaceable(&path)?;
        if !current.is_empty() && !authoring::is_ever_chosen(site.entries, entry) {
            tracing::debug!(
                "{} stays as it is, since no cluster would choose its entry",
                at.shown()
            );
            return Ok(None);
        }
        if let Recipe::Helm(helm) = &mut recipe
            && helm.kube_version.is_empty()
        {
            let version = authoring::version_to_render_for(&entry.range);
            helm.kube_version = version
                .ok_or_else(|| {
                    failed(
                        "its `source` needs a `kubeVersion`, or Helm would choose one of its own",
                    )
                })?
                .to_string();
        }
        // An entry that was copied by hand has no hash of its own. One whose file was deleted has.
        let before = site.entries[..position].iter();
        let mut before =
            before.filter(|it| (&it.name, &it.namespace) == (&entry.name, &entry.namespace));
        let predecessor = before.rfind(|it| {
            current.is_empty() && ["", &it.manifest_hash].contains(&entry.manifest_hash.as_str())
        });
        Ok(Some(Self {
            renderer: Renderer::open(&recipe, site.folder)
                .map_err(|error| about(&entry.name, error))?,
            predecessor: predecessor.map(|it| site.render_of(it)).transpose()?,
            entry,
            recipe,
            secrets,
            path,
            file: at.shown(),
            current,
            result: None,
        }))
    }

    /// The chart's version, if the entry says another. A suffix or a label of the entry's own stays.
    fn corrected_version(&self) -> Option<&str> {
        let is_published = matches!(&self.recipe, Recipe::Helm(it) if !it.is_local());
        let (said, real) = (
            loose_version(&self.entry.version)?,
            loose_version(self.renderer.version())?,
        );
        let agree = (said.major, said.minor, said.patch) == (real.major, real.minor, real.patch)
            && (said.pre == real.pre || (real.pre.is_empty() && !self.is_new()));
        (is_published && !agree).then(|| self.renderer.version())
    }

    fn is_new(&self) -> bool {
        self.result
            .as_ref()
            .is_some_and(|(_, it)| it.text != self.current)
    }

    fn render(&mut self, kinds: BTreeSet<ApiResource>, is_check: bool) -> Result<(), CommandError> {
        let (earlier, earlier_file) = match &self.predecessor {
            Some((text, file)) => (text, file),
            None => (&self.current, &self.file),
        };
        let request = Request {
            name: &self.entry.name,
            namespace: &self.entry.namespace,
            kinds: &kinds,
            earlier,
            earlier_file,
            source_hash: &self.entry.source_hash,
            replaces: self.predecessor.is_none(),
            storage: Storage {
                path: &self.path,
                secrets: &self.secrets,
            },
            is_check,
        };
        let manifest = Manifest::render(&self.renderer, &request, &self.entry.values)?;
        self.result = Some((kinds, manifest));
        Ok(())
    }
}

/// A chart sees the CRDs of the others, so it is rendered again when those change.
async fn render_all(
    site: &Site<'_>,
    jobs: &mut BTreeMap<usize, Job<'_>>,
    is_check: bool,
) -> Result<(), CommandError> {
    let mut defined = BTreeMap::new();
    for (position, job) in jobs.iter() {
        let kinds = site.kinds_of(job.entry).await;
        defined.insert(*position, kinds.unwrap_or_default());
    }
    for _ in 0..MOST_ROUNDS {
        let (mut is_settled, mut first_error) = (true, None);
        for (position, job) in jobs.iter_mut() {
            let kinds = site.kinds_beside(job.entry, &job.recipe, &defined).await?;
            if job.result.as_ref().is_some_and(|it| it.0 == kinds) {
                continue;
            }
            // It may need a CRD of an entry that is yet to be rendered.
            if let Err(error) = job.render(kinds, is_check) {
                first_error.get_or_insert(error);
            } else if let Some((_, manifest)) = &job.result {
                let kinds = capabilities::defined_by(&manifest.objects);
                is_settled &= defined.insert(*position, kinds.clone()) == Some(kinds);
            }
        }
        if is_settled {
            return first_error.map_or(Ok(()), Err);
        }
    }
    Err(CommandError(
        "the charts go on changing each other's CRDs; set their values so that one of them has each CRD".to_owned(),
    ))
}

/// Tries the channel's charts with the CRDs that it has now. Returns each entry's `sourceHash`.
pub async fn confirm_charts(site: &Site<'_>) -> Vec<String> {
    let mut hashes = Vec::new();
    for (position, entry) in site.entries.iter().enumerate() {
        let render = async {
            let is_pinned = !entry.source_hash.is_empty();
            let mut job = is_pinned.then(|| Job::of(site, position))?.ok()??;
            let kinds = site
                .kinds_beside(entry, &job.recipe, &BTreeMap::new())
                .await;
            job.render(kinds.ok()?, true).ok()?;
            let (_, manifest) = job.result?;
            if manifest.text != job.current {
                tracing::warn!(
                    "addon {:?} would now render differently; run `channels render channel`",
                    entry.name
                );
                return None;
            }
            Some(manifest.source_hash)
        };
        hashes.push(render.await.unwrap_or(entry.source_hash.clone()));
    }
    hashes
}

/// A new `version` must not hand an entry's clusters to another entry, or take another's.
fn refuse_other_choices(before: &[Entry], versions: &[String]) -> Result<(), CommandError> {
    let mut after = before.to_vec();
    for (entry, version) in after.iter_mut().zip(versions) {
        entry.version.clone_from(version);
    }
    for server in authoring::stretches(before) {
        let (old, new) = (choose(before, &server), choose(&after, &server));
        let is_rival = |a: &Entry, b: &Entry| {
            a.is_same_addon(b) && (a.line, &a.manifest) != (b.line, &b.manifest)
        };
        for entry in old {
            if let Some(rival) = new.iter().find(|it| is_rival(entry, it)) {
                let why = format!(
                    "with the versions of their charts, clusters would get the entry on line {} in the place of that on line {}; undo the edit of `source`, or take an entry out with `channels remove addon --version`",
                    rival.line, entry.line
                );
                return Err(about(&entry.name, why));
            }
        }
    }
    Ok(())
}

impl RenderArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.file)?;
        let (file, content) = (location.shown(), sources.fetch(&location).await?);
        let entries = entries_to_render(&content, &file)?;
        let site = Site::new(&location, &path, &entries, sources);
        let mut jobs = BTreeMap::new();
        for position in 0..entries.len() {
            jobs.extend(Job::of(&site, position)?.map(|job| (position, job)));
        }
        for job in jobs.values_mut() {
            job.secrets = self
                .secrets
                .or(job.secrets.clone())
                .map_err(|it| CommandError(it.to_owned()))?;
        }
        render_all(&site, &mut jobs, self.check).await?;

        let mut edited = content.to_vec();
        let mut hashes = Vec::from_iter(entries.iter().map(|it| it.manifest_hash.clone()));
        let mut source_hashes = Vec::from_iter(entries.iter().map(|it| it.source_hash.clone()));
        let mut versions = Vec::from_iter(entries.iter().map(|it| it.version.clone()));
        let mut kube_versions =
            Vec::from_iter(entries.iter().map(|it| it.chart_kube_version.clone()));
        let (mut writes, mut said) = (BTreeMap::new(), Vec::new());
        for (position, job) in &jobs {
            let Some((_, manifest)) = &job.result else {
                continue;
            };
            let (Job { entry, file, .. }, text) = (job, &manifest.text);
            if writes.insert(&job.path, text).is_some_and(|it| it != text) {
                let why = format!(
                    "another entry is rendered to {file} too; give each its own `manifest`"
                );
                return Err(about(&entry.name, why));
            }
            hashes[*position] = hash::digest(text.as_bytes());
            source_hashes[*position].clone_from(&manifest.source_hash);
            if *text != job.current || hashes[*position] != entry.manifest_hash {
                let verb = if self.check {
                    "Would change"
                } else {
                    "Rendered"
                };
                said.push(format!("{verb} {file} for {:?}", entry.name));
            }
            let verb = if self.check { "Would set" } else { "Set" };
            if let Some(version) = job.corrected_version() {
                said.push(format!(
                    "{verb} the version of {:?} to its chart's, {}",
                    entry.name,
                    printable(version)
                ));
                versions[*position] = version.to_owned();
            }
            kube_versions[*position].clone_from(&manifest.chart_kube_version);
            // An earlier release recorded none, and its entries pass a check.
            if kube_versions[*position] != entry.chart_kube_version && !lacks_chart_record(entry) {
                said.push(format!("{verb} the chartKubeVersion of {:?}", entry.name));
            }
            manifest.log_notes(&entry.name);
            // What the flags say of Secrets is stored where there are any.
            if manifest.has_secrets() {
                let source = entry.source.clone().map(|it| Source {
                    secrets: job.secrets.clone(),
                    ..it
                });
                edited = authoring::set_source(&edited, *position, &json!(source))
                    .map_err(|problems| failure(&location.shown(), &problems))?;
            }
        }
        refuse_other_choices(&entries, &versions)?;
        let edited = authoring::set_versions(&edited, &versions)
            .and_then(|it| authoring::set_chart_kube_versions(&it, &kube_versions))
            .map_err(|problems| failure(&file, &problems))?;
        let pinned =
            authoring::pin(&edited, &hashes).map_err(|problems| failure(&file, &problems))?;
        let is_stale = !said.is_empty();
        let pinned = authoring::pin_sources(&pinned, &source_hashes);
        if !self.check {
            for (target, text) in writes.into_iter().filter(|_| is_stale) {
                save(target, text.as_bytes())?;
            }
            // A `sourceHash` alone is not worth a signature.
            if is_stale || edited != content || !signature::is_signed(&content) {
                save_channel(&path, &content, &pinned)?;
            }
        }
        if entries.iter().all(|it| it.source.is_none()) {
            said.push("No entry has a `source`".to_owned());
        } else if !is_stale {
            said.push("Every manifest is up to date".to_owned());
        }
        Ok(Finished {
            stdout: lines(said),
            code: u8::from(is_stale && self.check),
        })
    }
}
