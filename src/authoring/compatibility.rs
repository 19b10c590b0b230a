//! Whether an addon works on a version of Kubernetes, by its APIs and by its chart's `kubeVersion`.

use std::fmt;

use semver::Version;

use super::constraint::Constraint;
use super::{capabilities, coverage};
use crate::addon::channel::Entry;
use crate::addon::range::loose_version;
use crate::addon::recipe::Recipe;
use crate::k8s::built_in::{self, Api, NEWEST_MINOR};
use crate::k8s::object::{Object, ObjectId, split_api_version};

/// What a chart that has no `kubeVersion` allows.
const ANY_VERSION: &str = "*";

/// How many releases ahead a chart's `kubeVersion` is looked at for an end.
const MINORS_AHEAD: u64 = 20;

pub enum Obstacle {
    /// No server of that version has the API.
    Unserved { why: String, remedy: Option<String> },
    /// A server may have it.
    Doubtful(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unserved {
                why,
                remedy: Some(remedy),
            } => write!(f, "{why}; {remedy}"),
            Self::Unserved { why, .. } | Self::Doubtful(why) => f.write_str(why),
        }
    }
}

/// What stands in the way of one kind at one API version. A custom kind has no obstacle.
pub fn obstacle(api_version: &str, kind: &str, server: &Version) -> Option<Obstacle> {
    let minor = server.minor;
    let Some(api) = Api::find(api_version, kind) else {
        let (group, _) = split_api_version(api_version);
        return built_in::has_group(group).then(|| match minor <= NEWEST_MINOR {
            true => Obstacle::Unserved {
                why: format!("Kubernetes 1.{minor} has no {kind} in {api_version}"),
                remedy: None,
            },
            false => Obstacle::Doubtful(format!(
                "Kubernetes up to 1.{NEWEST_MINOR} has no {kind} in {api_version}"
            )),
        });
    };
    if let Some(removal) = api.removal().filter(|it| *it <= minor) {
        let remedy = match api.replacement() {
            Some(replacement) => format!("use {replacement}"),
            None if kind == "PodSecurityPolicy" => "use Pod Security Admission".to_owned(),
            None => "drop the object".to_owned(),
        };
        Some(Obstacle::Unserved {
            why: format!("{api_version} is removed in Kubernetes 1.{removal}"),
            remedy: Some(format!(
                "{remedy}, or give the entry `kubernetesVersion: \"<1.{removal}.0\"`"
            )),
        })
    } else if minor < api.since {
        let since = api.since;
        Some(Obstacle::Unserved {
            why: format!("{api_version} has no {kind} before Kubernetes 1.{since}"),
            remedy: Some(format!(
                "give the entry `kubernetesVersion: \">=1.{since}.0\"`"
            )),
        })
    } else {
        (!api.is_on_by_default()).then(|| {
            Obstacle::Doubtful(format!(
                "{api_version} is off by default; the API server needs it in --runtime-config"
            ))
        })
    }
}

/// Says so if the API is gone in any version that the entry is for.
pub fn removal_in_range(object: &Object, entry: &Entry) -> Option<String> {
    let (api_version, kind) = (&api_version_of(object), &object.id.kind);
    let removal = Version::new(1, Api::find(api_version, kind)?.removal()?, 0);
    let mut versions = coverage::stretches([entry]);
    versions.insert(removal.clone());
    let gone = versions
        .range(removal..)
        .find(|it| entry.range.matches(it))?;
    Some(obstacle(api_version, kind, gone)?.to_string())
}

/// Helm refuses a chart whose `kubeVersion` it cannot read.
pub fn chart_allows(kube_version: &str, server: &Version) -> bool {
    kube_version.trim().is_empty()
        || Constraint::parse(kube_version).is_some_and(|it| it.allows(server))
}

pub fn chart_refusal(kube_version: &str, server: &Version) -> Option<String> {
    (!chart_allows(kube_version, server)).then(|| {
        format!("the chart's kubeVersion is {kube_version:?}, which rules out Kubernetes {server}")
    })
}

/// The first release after the one that it was rendered for which the entry is for, and its chart is not.
pub fn chart_refusal_in_range(entry: &Entry) -> Option<String> {
    let Some(Recipe::Helm(helm)) = entry.recipe() else {
        return None;
    };
    let rendered = loose_version(&helm.kube_version)?.minor;
    let later = (1..=MINORS_AHEAD).map(|it| Version::new(1, rendered.saturating_add(it), 0));
    let mut later = later.filter(|it| entry.range.matches(it));
    later.find_map(|it| chart_refusal(&entry.chart_kube_version, &it))
}

/// Whether it has a chart, and was last rendered by a release that did not record `kubeVersion`.
pub fn lacks_chart_record(entry: &Entry) -> bool {
    matches!(entry.recipe(), Some(Recipe::Helm(_)))
        && entry.chart_kube_version.is_empty()
        && entry.source_hash.is_empty()
}

/// An entry's `chartKubeVersion`. With a `sourceHash`, none is known to mean that the chart has none.
pub fn chart_record(kube_version: &str, source_hash: &str) -> String {
    match Vec::from_iter(kube_version.split_whitespace()).join(" ") {
        none if none.is_empty() && source_hash.is_empty() => ANY_VERSION.to_owned(),
        text => text,
    }
}

/// The objects that have one. A kind that a CRD among them defines has none.
pub fn obstacles<'a>(objects: &'a [Object], server: &Version) -> Vec<(&'a Object, Obstacle)> {
    let custom = capabilities::defined_by(objects);
    let is_custom = |id: &ObjectId| {
        custom
            .iter()
            .any(|it| id.group_kind() == (&it.group, &it.kind))
    };
    let built_in = objects.iter().filter(|it| !is_custom(&it.id));
    let of = |it: &Object| obstacle(&api_version_of(it), &it.id.kind, server);
    built_in.filter_map(|it| Some((it, of(it)?))).collect()
}

fn api_version_of(object: &Object) -> String {
    match object.id.group.as_str() {
        "" => object.version.clone(),
        group => format!("{group}/{}", object.version),
    }
}
