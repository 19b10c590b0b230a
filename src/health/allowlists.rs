//! Every kind, condition type and word that health knows. What is not here says nothing.

pub const GATEWAY_API: &str = "gateway.networking.k8s.io";

/// kOps's allowlist: on any kind, one of these being `False` is Unhealthy.
const BINDING_TYPES: &[&str] = &[
    "Available",
    "ContainersReady",
    "Established",
    "Healthy",
    "Initialized",
    "NamesAccepted",
    "PodScheduled",
    "Ready",
];

/// The rest of kOps's allowlist, as group, kind and type.
const BINDING_TYPES_BY_KIND: &[(&str, &str, &str)] = &[
    ("apps", "Deployment", "Progressing"),
    (GATEWAY_API, "Gateway", "Accepted"),
    (GATEWAY_API, "Gateway", "Programmed"),
    (GATEWAY_API, "GatewayClass", "Accepted"),
];

pub fn is_binding_type(group_kind: (&str, &str), condition_type: &str) -> bool {
    BINDING_TYPES.contains(&condition_type)
        || BINDING_TYPES_BY_KIND.contains(&(group_kind.0, group_kind.1, condition_type))
}

/// Advisory when `False`.
pub const ADVISORY_TYPES: &[&str] = &[
    "Accepted",
    "Admitted",
    "Deployed",
    "Installed",
    "Programmed",
    "Reconciled",
    "ResolvedRefs",
    "Succeeded",
    "Synced",
    "Valid",
];

/// Advisory when `True`.
pub const FAILURE_TYPES: &[&str] = &[
    "Degraded", "Error", "Failed", "Failure", "Invalid", "Stalled",
];

/// Lists under `status` whose items have conditions of their own.
pub const NESTED_CONDITIONS: &[&str] = &["parents", "ancestors", "listeners"];

/// Fields of `spec` that are `true` on an object that was stopped on purpose.
pub const PAUSE_FIELDS: &[&str] = &["paused", "suspend", "suspended"];

/// Fields of `status` that sum it up in a word.
pub const PHASE_FIELDS: &[&str] = &["phase", "state", "status", "health"];

/// How the names of other such fields end, as in `currentState`. Any of them may be about a part
/// or about the past, so they can only explain a `False`.
pub const PHASE_FIELD_ENDINGS: &[&str] = &["Phase", "State", "Status"];

// Words match in any letter case: `*_STATES` as the whole of a phase or of a condition's type,
// `*_WORDS` also as one word of a condition's reason.

/// Phases that do not last. Unlike `UNDERWAY_WORDS`, they excuse no `False`.
pub const TRANSITION_STATES: &[&str] = &[
    "deleting",
    "finalising",
    "finalizing",
    "pausing",
    "promoting",
    "resuming",
    "stopping",
    "terminating",
];

pub const READY_STATES: &[&str] = &["available", "healthy", "ready"];

/// The last word of a condition's type that is good when `True`.
pub const GOOD_TYPE_ENDINGS: &[&str] = &[
    "applied",
    "available",
    "deployed",
    "healthy",
    "ready",
    "reconciled",
    "succeeded",
    "synced",
    "synchronized",
];

/// The last word of one that is bad when `True`.
pub const BAD_TYPE_ENDINGS: &[&str] = &["error", "failed", "failure", "invalid"];

/// Types that are `True` while a controller is at work.
pub const WORKING_TYPES: &[&str] = &["inprogress", "progressing", "reconciling"];

/// In a field's name, these say that it is about the past or about what is wanted.
pub const NOT_THE_PRESENT: &[&str] = &["desired", "history", "last", "previous", "target"];

pub const PAUSED_STATES: &[&str] = &["hibernated", "paused", "stopped", "suspended"];

/// Without `stopped`: in a reason such as `ProcessStopped`, it need not have been on purpose.
pub const PAUSED_WORDS: &[&str] = &["hibernated", "paused", "suspended"];

pub const FAILURE_STATES: &[&str] = &[
    "degraded",
    "error",
    "errored",
    "failed",
    "invalid",
    "rejected",
    "unhealthy",
];

pub const FAILURE_WORDS: &[&str] = &[
    "degraded",
    "err",
    "error",
    "errored",
    "failed",
    "failure",
    "invalid",
    "rejected",
    "unhealthy",
];

pub const UNDERWAY_WORDS: &[&str] = &[
    "awaiting",
    "creating",
    "deploying",
    "initializing",
    "inprogress",
    "installing",
    "issuing",
    "pending",
    "progressing",
    "provisioning",
    "reconciling",
    "restarting",
    "scaling",
    "starting",
    "updating",
    "upgrading",
    "waiting",
];

/// In the reason of `Progressing=True`, these say that the work is over, as a Deployment's does.
pub const FINISHED_WORDS: &[&str] = &["available", "complete", "completed"];

/// Whole reasons that are given while an object waits for pods, an address or another object.
pub const UNDERWAY_REASONS: &[&str] = &[
    "AddressNotAssigned",
    "DependencyNotReady",
    "EndpointsNotFound",
    "MissingEndpoints",
    "NoResources",
    "NotReconciled",
];

/// Why the kubelet cannot get a container's image.
pub const IMAGE_FAILURES: &[&str] = &[
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// Why the kubelet cannot start a container. These often pass, as when a Secret is yet to be made.
pub const START_FAILURES: &[&str] = &[
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

/// The kinds in built-in groups whose status tells their health.
pub const BUILT_IN_KINDS_WITH_HEALTH: &[&str] = &[
    "APIService",
    "CustomResourceDefinition",
    "DaemonSet",
    "Deployment",
    "Job",
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "ReplicaSet",
    "Service",
    "ServiceCIDR",
    "StatefulSet",
];

/// Whether the whole text is one of the words, with `In-Progress` read as `inprogress`.
pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    let letters = || {
        text.chars()
            .filter(|c| c.is_alphanumeric())
            .map(|c| c.to_ascii_lowercase())
    };
    words.iter().any(|word| letters().eq(word.chars()))
}

/// Whether a reason such as `DNSUpdateFailed` has one of the words, and does not negate it.
pub fn mentions(reason: &str, words: &[&str]) -> bool {
    let parts = split_words(reason);
    let mut previous = "";
    parts.iter().any(|part| {
        let before = std::mem::replace(&mut previous, part);
        let pair = format!("{before}{part}");
        !matches!(before, "no" | "not")
            && (words.contains(&part.as_str()) || words.contains(&pair.as_str()))
    })
}

pub fn split_words(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    let mut spaced = String::new();
    for (i, c) in chars.iter().enumerate() {
        let follows_lower = i > 0 && chars[i - 1].is_lowercase();
        let precedes_lower = chars.get(i + 1).is_some_and(|next| next.is_lowercase());
        if c.is_uppercase() && (follows_lower || precedes_lower) {
            spaced.push(' ');
        }
        spaced.push(c.to_ascii_lowercase());
    }
    spaced
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_read_word_by_word() {
        for (reason, words, found) in [
            ("DNSFailed", FAILURE_WORDS, true),
            ("UPDATE_FAILED", FAILURE_WORDS, true),
            ("Terror", FAILURE_WORDS, false),
            ("NoError", FAILURE_WORDS, false),
            ("NotReadyInProgress", UNDERWAY_WORDS, true),
            ("NotProgressing", UNDERWAY_WORDS, false),
            ("ProgressDeadlineExceeded", UNDERWAY_WORDS, false),
            ("Unpaused", PAUSED_WORDS, false),
            ("", PAUSED_WORDS, false),
        ] {
            assert_eq!(mentions(reason, words), found, "{reason}");
        }
    }
}
