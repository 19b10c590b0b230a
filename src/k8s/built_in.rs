//! Which of its own APIs each version of Kubernetes has.

use super::discovery::ApiResource;
use super::names::is_cluster_scoped;
use super::object::split_api_version;

/// An API version, some of its kinds, the first minor version with them, and the first without.
type Row = (&'static str, &'static str, u64, u64);

/// The last release of Kubernetes that the table knows.
pub const NEWEST_MINOR: u64 = 36;

const STAYS: u64 = u64::MAX;

/// From the `prerelease-lifecycle-gen` tags in `k8s.io/api` up to 1.36, and where a kind has none,
/// from the releases that serve it. A first version of 0 stands for one before 1.16.
#[rustfmt::skip]
const APIS: &[Row] = &[
    ("v1", "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount", 0, STAYS),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration", 16, STAYS),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", 30, STAYS),
    ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding", 36, STAYS),
    ("admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration", 0, 22),
    ("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", 28, 34),
    ("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding", 34, 40),
    ("admissionregistration.k8s.io/v1alpha1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", 26, 32),
    ("admissionregistration.k8s.io/v1alpha1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding", 32, 38),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", 16, STAYS),
    ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", 0, 22),
    ("apiregistration.k8s.io/v1", "APIService", 0, STAYS),
    ("apiregistration.k8s.io/v1beta1", "APIService", 0, 22),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", 0, STAYS),
    ("apps/v1beta2", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", 0, 16),
    ("apps/v1beta1", "ControllerRevision Deployment StatefulSet", 0, 16),
    ("auditregistration.k8s.io/v1alpha1", "AuditSink", 0, 19),
    ("authentication.k8s.io/v1", "TokenReview", 0, STAYS),
    ("authentication.k8s.io/v1", "SelfSubjectReview", 28, STAYS),
    ("authentication.k8s.io/v1beta1", "TokenReview", 0, 22),
    ("authorization.k8s.io/v1", "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview", 0, STAYS),
    ("authorization.k8s.io/v1beta1", "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview", 0, 22),
    ("autoscaling/v2", "HorizontalPodAutoscaler", 23, STAYS),
    ("autoscaling/v1", "HorizontalPodAutoscaler", 0, STAYS),
    ("autoscaling/v2beta2", "HorizontalPodAutoscaler", 0, 26),
    ("autoscaling/v2beta1", "HorizontalPodAutoscaler", 0, 25),
    ("batch/v1", "Job", 0, STAYS),
    ("batch/v1", "CronJob", 21, STAYS),
    ("batch/v1beta1", "CronJob", 0, 25),
    ("batch/v2alpha1", "CronJob", 0, 21),
    ("certificates.k8s.io/v1", "CertificateSigningRequest", 19, STAYS),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", 0, 22),
    ("certificates.k8s.io/v1beta1", "ClusterTrustBundle", 33, 40),
    ("certificates.k8s.io/v1beta1", "PodCertificateRequest", 35, 41),
    ("certificates.k8s.io/v1alpha1", "ClusterTrustBundle", 27, 37),
    ("certificates.k8s.io/v1alpha1", "PodCertificateRequest", 34, 35),
    ("coordination.k8s.io/v1", "Lease", 0, STAYS),
    ("coordination.k8s.io/v1beta1", "Lease", 0, 22),
    ("coordination.k8s.io/v1beta1", "LeaseCandidate", 33, 39),
    ("coordination.k8s.io/v1alpha2", "LeaseCandidate", 32, 38),
    ("coordination.k8s.io/v1alpha1", "LeaseCandidate", 31, 32),
    ("discovery.k8s.io/v1", "EndpointSlice", 21, STAYS),
    ("discovery.k8s.io/v1beta1", "EndpointSlice", 17, 25),
    ("discovery.k8s.io/v1alpha1", "EndpointSlice", 16, 21),
    ("events.k8s.io/v1", "Event", 19, STAYS),
    ("events.k8s.io/v1beta1", "Event", 0, 25),
    ("extensions/v1beta1", "Ingress", 0, 22),
    ("extensions/v1beta1", "DaemonSet Deployment NetworkPolicy PodSecurityPolicy ReplicaSet", 0, 16),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration", 29, STAYS),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema PriorityLevelConfiguration", 26, 32),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "FlowSchema PriorityLevelConfiguration", 23, 29),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "FlowSchema PriorityLevelConfiguration", 20, 26),
    ("flowcontrol.apiserver.k8s.io/v1alpha1", "FlowSchema PriorityLevelConfiguration", 18, 21),
    ("internal.apiserver.k8s.io/v1alpha1", "StorageVersion", 20, STAYS),
    ("networking.k8s.io/v1", "NetworkPolicy", 0, STAYS),
    ("networking.k8s.io/v1", "Ingress IngressClass", 19, STAYS),
    ("networking.k8s.io/v1", "IPAddress ServiceCIDR", 33, STAYS),
    ("networking.k8s.io/v1beta1", "Ingress", 0, 22),
    ("networking.k8s.io/v1beta1", "IngressClass", 18, 22),
    ("networking.k8s.io/v1beta1", "IPAddress ServiceCIDR", 31, 37),
    ("networking.k8s.io/v1alpha1", "ClusterCIDR", 25, 29),
    ("networking.k8s.io/v1alpha1", "IPAddress", 27, 33),
    ("networking.k8s.io/v1alpha1", "ServiceCIDR", 29, 33),
    ("node.k8s.io/v1", "RuntimeClass", 20, STAYS),
    ("node.k8s.io/v1beta1", "RuntimeClass", 0, 25),
    ("node.k8s.io/v1alpha1", "RuntimeClass", 0, 24),
    ("policy/v1", "PodDisruptionBudget", 21, STAYS),
    ("policy/v1beta1", "PodDisruptionBudget PodSecurityPolicy", 0, 25),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding", 0, STAYS),
    ("rbac.authorization.k8s.io/v1beta1", "ClusterRole ClusterRoleBinding Role RoleBinding", 0, 22),
    ("rbac.authorization.k8s.io/v1alpha1", "ClusterRole ClusterRoleBinding Role RoleBinding", 0, 23),
    ("resource.k8s.io/v1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice", 34, STAYS),
    ("resource.k8s.io/v1beta2", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice", 33, 39),
    ("resource.k8s.io/v1beta2", "DeviceTaintRule", 36, 42),
    ("resource.k8s.io/v1beta1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice", 32, 38),
    ("resource.k8s.io/v1alpha3", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice", 31, 34),
    ("resource.k8s.io/v1alpha3", "PodSchedulingContext", 31, 32),
    ("resource.k8s.io/v1alpha3", "DeviceTaintRule", 33, 39),
    ("resource.k8s.io/v1alpha3", "ResourcePoolStatusRequest", 36, 42),
    ("resource.k8s.io/v1alpha2", "PodSchedulingContext ResourceClaim ResourceClaimTemplate ResourceClass", 27, 31),
    ("resource.k8s.io/v1alpha2", "ResourceClaimParameters ResourceClassParameters ResourceSlice", 30, 31),
    ("resource.k8s.io/v1alpha1", "PodScheduling ResourceClaim ResourceClaimTemplate ResourceClass", 26, 27),
    ("scheduling.k8s.io/v1", "PriorityClass", 0, STAYS),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", 0, 22),
    ("scheduling.k8s.io/v1alpha2", "PodGroup Workload", 36, STAYS),
    ("scheduling.k8s.io/v1alpha1", "Workload", 35, 36),
    ("scheduling.k8s.io/v1alpha1", "PriorityClass", 0, 23),
    ("settings.k8s.io/v1alpha1", "PodPreset", 0, 20),
    ("storage.k8s.io/v1", "StorageClass VolumeAttachment", 0, STAYS),
    ("storage.k8s.io/v1", "CSINode", 17, STAYS),
    ("storage.k8s.io/v1", "CSIDriver", 18, STAYS),
    ("storage.k8s.io/v1", "CSIStorageCapacity", 24, STAYS),
    ("storage.k8s.io/v1", "VolumeAttributesClass", 34, STAYS),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", 0, 22),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 21, 27),
    ("storage.k8s.io/v1beta1", "VolumeAttributesClass", 31, 37),
    ("storage.k8s.io/v1alpha1", "VolumeAttachment", 0, 24),
    ("storage.k8s.io/v1alpha1", "CSIStorageCapacity", 19, 24),
    ("storage.k8s.io/v1alpha1", "VolumeAttributesClass", 29, 35),
    ("storagemigration.k8s.io/v1beta1", "StorageVersionMigration", 35, 41),
    ("storagemigration.k8s.io/v1alpha1", "StorageVersionMigration", 30, 35),
];

/// One kind at one API version.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// The first minor version that has it.
    pub since: u64,
    until: u64,
}

fn all() -> impl Iterator<Item = Api> {
    APIS.iter().flat_map(|&(api_version, kinds, since, until)| {
        kinds.split(' ').map(move |kind| Api {
            api_version,
            kind,
            since,
            until,
        })
    })
}

impl Api {
    pub fn find(api_version: &str, kind: &str) -> Option<Self> {
        all().find(|it| it.api_version == api_version && it.kind == kind)
    }

    /// The first minor version that lacks it.
    pub fn removal(&self) -> Option<u64> {
        (self.until != STAYS).then_some(self.until)
    }

    /// The stable API version that has this kind.
    pub fn replacement(&self) -> Option<&'static str> {
        let group = split_api_version(self.api_version).0;
        let is_heir = |it: &Api| {
            let is_related = group == "extensions" || split_api_version(it.api_version).0 == group;
            is_related && it.kind == self.kind && it.until == STAYS && it.is_on_by_default()
        };
        all().find(is_heir).map(|it| it.api_version)
    }

    /// Beta APIs that came after 1.23 are off, but for a new version of one that was on.
    pub fn is_on_by_default(&self) -> bool {
        let is_new_beta = self.api_version.contains("beta")
            && self.since > 23
            && !self.api_version.starts_with("flowcontrol.");
        !is_new_beta && !self.api_version.contains("alpha")
    }
}

/// Whether the API server itself serves this group, or once did.
pub fn has_group(group: &str) -> bool {
    APIS.iter().any(|row| split_api_version(row.0).0 == group)
}

/// A kind of which only the name is known, with the plural and the scope that the name suggests.
pub fn resource_for(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = split_api_version(api_version);
    let singular = kind.to_lowercase();
    let plural = match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ies"),
        _ if kind == "Endpoints" => singular,
        _ if kind.ends_with('s') => format!("{singular}es"),
        _ => format!("{singular}s"),
    };
    ApiResource {
        group: group.to_owned(),
        version: version.to_owned(),
        kind: kind.to_owned(),
        plural,
        namespaced: !is_cluster_scoped(group, kind),
    }
}

/// What a server of this minor version serves by default, with each group's preferred version first.
pub fn served_by(minor: u64) -> Vec<ApiResource> {
    all()
        .filter(|it| it.is_on_by_default() && (it.since..it.until).contains(&minor))
        .map(|it| resource_for(it.api_version, it.kind))
        .collect()
}
