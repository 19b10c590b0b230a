//! Built-in APIs that Kubernetes has stopped serving, or has said when it will.

use semver::Version;

use super::coverage;
use crate::addon::channel::Entry;
use crate::k8s::object::Object;

/// The API version, its kinds (none for all others), the first minor version without it, and what
/// replaces it. These are the `APILifecycleRemoved` values of `k8s.io/api` and the migration guide.
#[rustfmt::skip]
const REMOVED: &[(&str, &[&str], u64, &str)] = &[
    ("admissionregistration.k8s.io/v1beta1", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"], 22, "admissionregistration.k8s.io/v1"),
    ("admissionregistration.k8s.io/v1beta1", &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"], 34, "admissionregistration.k8s.io/v1"),
    ("admissionregistration.k8s.io/v1beta1", &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"], 40, "admissionregistration.k8s.io/v1"),
    ("apiextensions.k8s.io/v1beta1", &[], 22, "apiextensions.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", &[], 22, "apiregistration.k8s.io/v1"),
    ("apps/v1beta1", &[], 16, "apps/v1"),
    ("apps/v1beta2", &[], 16, "apps/v1"),
    ("autoscaling/v2beta1", &[], 25, "autoscaling/v2"),
    ("autoscaling/v2beta2", &[], 26, "autoscaling/v2"),
    ("batch/v1beta1", &[], 25, "batch/v1"),
    ("certificates.k8s.io/v1beta1", &["CertificateSigningRequest"], 22, "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", &["Lease"], 22, "coordination.k8s.io/v1"),
    ("discovery.k8s.io/v1beta1", &[], 25, "discovery.k8s.io/v1"),
    ("events.k8s.io/v1beta1", &[], 25, "events.k8s.io/v1"),
    ("extensions/v1beta1", &["Ingress"], 22, "networking.k8s.io/v1"),
    ("extensions/v1beta1", &["NetworkPolicy"], 16, "networking.k8s.io/v1"),
    ("extensions/v1beta1", &["PodSecurityPolicy"], 16, "Pod Security Admission"),
    ("extensions/v1beta1", &[], 16, "apps/v1"),
    ("flowcontrol.apiserver.k8s.io/v1beta1", &[], 26, "flowcontrol.apiserver.k8s.io/v1"),
    ("flowcontrol.apiserver.k8s.io/v1beta2", &[], 29, "flowcontrol.apiserver.k8s.io/v1"),
    ("flowcontrol.apiserver.k8s.io/v1beta3", &[], 32, "flowcontrol.apiserver.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", &["Ingress", "IngressClass"], 22, "networking.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", &["IPAddress", "ServiceCIDR"], 37, "networking.k8s.io/v1"),
    ("node.k8s.io/v1beta1", &[], 25, "node.k8s.io/v1"),
    ("policy/v1beta1", &["PodSecurityPolicy"], 25, "Pod Security Admission"),
    ("policy/v1beta1", &[], 25, "policy/v1"),
    ("rbac.authorization.k8s.io/v1beta1", &[], 22, "rbac.authorization.k8s.io/v1"),
    ("resource.k8s.io/v1beta1", &[], 38, "resource.k8s.io/v1"),
    ("resource.k8s.io/v1beta2", &["DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"], 39, "resource.k8s.io/v1"),
    ("scheduling.k8s.io/v1beta1", &["PriorityClass"], 22, "scheduling.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", &["CSIStorageCapacity"], 27, "storage.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", &["VolumeAttributesClass"], 37, "storage.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", &[], 22, "storage.k8s.io/v1"),
];

/// Says so if the object's API is gone in `only` this version, or else in any that the entry is for.
pub fn check(object: &Object, entry: &Entry, only: Option<&Version>) -> Option<String> {
    let id = &object.id;
    let api_version = format!("{}/{}", object.id.group, object.version);
    let (_, _, minor, replacement) = REMOVED.iter().find(|(api, kinds, ..)| {
        *api == api_version && (kinds.is_empty() || kinds.contains(&id.kind.as_str()))
    })?;
    let removal = Version::new(1, *minor, 0);
    let mut versions = coverage::stretches([entry])
        .into_iter()
        .chain([removal.clone()]);
    let is_gone = match only {
        Some(version) => *version >= removal,
        None => versions.any(|version| version >= removal && entry.range.matches(&version)),
    };
    is_gone.then(|| {
        format!(
            "{id}: {api_version} is removed in Kubernetes 1.{minor}; use {replacement}, \
        or give the entry `kubernetesVersion: \"<{removal}\"`"
        )
    })
}
