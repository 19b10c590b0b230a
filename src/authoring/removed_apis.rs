//! Built-in APIs that Kubernetes has stopped serving, or has said when it will.

use semver::Version;

use super::coverage;
use crate::addon::channel::Entry;
use crate::k8s::built_in::Api;
use crate::k8s::object::Object;

/// Says so if the object's API is gone in `only` this version, or else in any that the entry is for.
pub fn check(object: &Object, entry: &Entry, only: Option<&Version>) -> Option<String> {
    let id = &object.id;
    let api_version = format!("{}/{}", object.id.group, object.version);
    let api = Api::find(&api_version, &id.kind)?;
    let minor = api.removal()?;
    let removal = Version::new(1, minor, 0);
    let mut versions = coverage::stretches([entry])
        .into_iter()
        .chain([removal.clone()]);
    let is_gone = match only {
        Some(version) => *version >= removal,
        None => versions.any(|version| version >= removal && entry.range.matches(&version)),
    };
    let remedy = match api.replacement() {
        Some(replacement) => format!("use {replacement}"),
        None if id.kind == "PodSecurityPolicy" => "use Pod Security Admission".to_owned(),
        None => "drop the object".to_owned(),
    };
    is_gone.then(|| {
        format!(
            "{id}: {api_version} is removed in Kubernetes 1.{minor}; {remedy}, \
        or give the entry `kubernetesVersion: \"<{removal}\"`"
        )
    })
}
