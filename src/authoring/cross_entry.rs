//! The checks of `lint` that look at entries side by side, on every Kubernetes version.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use semver::Version;

use super::coverage;
use super::findings::{Findings, Severity};
use crate::addon::channel::{self, Diagnostic, Entry, PruneKind};
use crate::addon::manifest::{MAX_OBJECTS, Occasions, Overlap};
use crate::k8s::object::{Object, ObjectId};

pub struct LintedChannel {
    pub file: String,
    entries: Vec<Entry>,
    /// By an entry's `manifest`. One that could not be read is missing.
    pub manifests: HashMap<String, LintedManifest>,
}

pub struct LintedManifest {
    pub file: String,
    pub objects: Vec<Object>,
}

impl LintedChannel {
    pub fn new(file: &str, entries: Vec<Entry>) -> Self {
        Self {
            file: file.to_owned(),
            entries,
            manifests: HashMap::new(),
        }
    }
}

#[derive(Clone, Copy)]
struct Addon<'a> {
    channel: &'a LintedChannel,
    entry: &'a Entry,
}

impl<'a> Addon<'a> {
    fn key(self) -> (&'a str, &'a str) {
        (&self.entry.namespace, &self.entry.name)
    }

    fn objects(self) -> impl Iterator<Item = (&'a str, &'a Object)> {
        let manifest = self.channel.manifests.get(&self.entry.manifest).into_iter();
        manifest.flat_map(|manifest| {
            manifest
                .objects
                .iter()
                .map(|object| (&*manifest.file, object))
        })
    }

    /// An object's id in a cluster, as far as its scope can be told without one.
    fn id_of(self, object: &Object) -> ObjectId {
        let mut id = object.id.clone();
        if crate::k8s::names::is_cluster_scoped(&id.group, &id.kind) {
            id.namespace.clear();
        } else if id.namespace.is_empty() {
            id.namespace.clone_from(&self.entry.namespace);
        }
        id
    }

    fn report(self, findings: &mut Findings, severity: Severity, message: String) {
        findings.about(severity, &self.channel.file, self.entry, message);
    }
}

pub fn check(
    channels: &[LintedChannel],
    all_loaded: bool,
    only: Option<&Version>,
    findings: &mut Findings,
) {
    let all: Vec<_> = (channels.iter())
        .flat_map(|channel| {
            channel
                .entries
                .iter()
                .map(move |entry| Addon { channel, entry })
        })
        .collect();
    if only.is_none() {
        check_ranges(&all, findings);
    }
    if all_loaded {
        check_dependency_names(&all, findings);
    }
    let every = || coverage::stretches(all.iter().map(|addon| addon.entry));
    for version in only.map_or_else(every, |version| [version.clone()].into()) {
        let pass = choose(channels, &version, findings);
        let entries: Vec<_> = pass.iter().map(|addon| addon.entry).collect();
        for (index, cycle) in channel::dependency_problems(&entries, false) {
            findings.add(Severity::Error, &pass[index].channel.file, [cycle]);
        }
        check_objects(&pass, findings);
        for addon in &pass {
            for kind in &addon.entry.prune.kinds {
                check_prune(*addon, kind, &pass, findings);
            }
        }
    }
}

fn choose<'a>(
    channels: &'a [LintedChannel],
    version: &Version,
    findings: &mut Findings,
) -> Vec<Addon<'a>> {
    let mut chosen = BTreeMap::new();
    for channel in channels {
        for entry in channel::choose(&channel.entries, version) {
            let addon = Addon { channel, entry };
            if let Some(earlier) = chosen.insert(addon.key(), addon) {
                let message = format!(
                    "{} has this addon too, and wins as the later channel",
                    channel.file
                );
                earlier.report(findings, Severity::Warning, message);
            }
        }
    }
    chosen.into_values().collect()
}

fn check_ranges(all: &[Addon], findings: &mut Findings) {
    let mut by_addon: HashMap<_, Vec<Addon>> = HashMap::new();
    for addon in all {
        by_addon.entry(addon.key()).or_default().push(*addon);
        if coverage::is_for_no_version(addon.entry) {
            let message = "`kubernetesVersion` matches no version of Kubernetes 1";
            addon.report(findings, Severity::Warning, message.into());
        }
    }
    for variants in by_addon.values() {
        let entries: Vec<_> = variants.iter().map(|addon| addon.entry).collect();
        if let Some(gaps) = coverage::gaps(&entries) {
            let message = format!("there is no entry for Kubernetes {gaps}");
            variants[0].report(findings, Severity::Warning, message);
        }
    }
}

fn check_dependency_names(all: &[Addon], findings: &mut Findings) {
    let known: BTreeSet<_> = all.iter().map(|addon| addon.entry.name.as_str()).collect();
    for addon in all {
        for name in addon
            .entry
            .depends_on
            .iter()
            .filter(|name| !known.contains(name.as_str()))
        {
            let hint = match channel::nearest(name, known.iter().copied()) {
                Some(nearest) => format!("did you mean {nearest:?}?"),
                None => "if another channel has it, lint the two together".to_owned(),
            };
            let message = format!("`dependsOn` names an unknown addon, {name:?}; {hint}");
            addon.report(findings, Severity::Error, message);
        }
    }
}

fn check_objects(pass: &[Addon], findings: &mut Findings) {
    let mut declared = HashMap::new();
    for addon in pass {
        for (file, object) in addon.objects() {
            let place = (addon, file, object);
            if let Some((other, other_file, first)) = declared.insert(addon.id_of(object), place) {
                let is_apart = match Occasions::of(object).overlap(&Occasions::of(first)) {
                    Overlap::None => true,
                    Overlap::WithoutHooks => addon.entry.hooks,
                    Overlap::Always => false,
                };
                if is_apart && other.key() == addon.key() {
                    continue;
                }
                let (other, line) = (&other.entry.name, first.line);
                let message = format!(
                    "{} is declared twice: also by {other:?}, at {other_file}:{line}",
                    object.id
                );
                let problem = Diagnostic::at(object.line, message).of_addon(&addon.entry.name);
                findings.add(Severity::Warning, file, [problem]);
            }
        }
        if declared.len() > MAX_OBJECTS {
            let message = format!(
                "with this addon a pass has more than {MAX_OBJECTS} objects, which is the limit"
            );
            return addon.report(findings, Severity::Error, message);
        }
    }
}

fn check_prune(addon: Addon, prune: &PruneKind, pass: &[Addon], findings: &mut Findings) {
    let PruneKind {
        kind,
        label_selector: selector,
        ..
    } = prune;
    let mut warn = |fault: String| {
        let message = format!(
            "the selector for pruning {kind} {fault}; use a label that only this addon's objects have"
        );
        addon.report(findings, Severity::Warning, message);
    };
    let fields = &prune.field_selector;
    let names_an_object = fields.contains("metadata.name=");
    // With no selector at all, the entry has an error already.
    if names_an_object || (selector.is_empty() && fields.is_empty()) {
        return;
    }
    if !selector.names_a_value() {
        return warn("asks for no label's value, so it can select what others made".to_owned());
    }
    let is_selected = |owner: Addon, object: &Object| {
        let labels = || serde_json::from_value(object.value()["metadata"]["labels"].clone());
        object.id.kind == *kind
            && prune.selects(&owner.id_of(object), &labels().unwrap_or_default())
    };
    for other in pass.iter().filter(|other| other.key() != addon.key()) {
        if let Some((_, object)) = other
            .objects()
            .find(|(_, object)| is_selected(*other, object))
        {
            return warn(format!(
                "also matches {} of {:?}",
                object.id, other.entry.name
            ));
        }
    }
}
