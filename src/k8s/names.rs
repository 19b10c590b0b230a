//! The shapes of Kubernetes's names. Whatever passes these is safe in a request's path.

/// A namespace, or an API version such as `v1beta1`.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

/// An API group, or the prefix of a label's key.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub fn is_kind(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-")
}

/// What follows the prefix in a label's or annotation's key.
pub fn is_key_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

pub fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_key_name(name),
        None => is_key_name(text),
    }
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_key_name(text)
}

/// Starts and ends with a letter or digit, and may have `punctuation` in between.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || punctuation.contains(c))
}

/// As far as that can be told with no cluster. A custom kind counts if its name says so.
pub fn is_cluster_scoped(group: &str, kind: &str) -> bool {
    match group {
        "" => matches!(
            kind,
            "ComponentStatus" | "Namespace" | "Node" | "PersistentVolume"
        ),
        "authentication.k8s.io" | "authorization.k8s.io" => !kind.starts_with("Local"),
        "extensions" | "policy" => kind == "PodSecurityPolicy",
        "admissionregistration.k8s.io"
        | "apiextensions.k8s.io"
        | "apiregistration.k8s.io"
        | "flowcontrol.apiserver.k8s.io"
        | "node.k8s.io"
        | "scheduling.k8s.io" => true,
        "certificates.k8s.io" => kind != "PodCertificateRequest",
        "networking.k8s.io" => matches!(kind, "IngressClass" | "IPAddress" | "ServiceCIDR"),
        "resource.k8s.io" => !kind.starts_with("ResourceClaim"),
        "storage.k8s.io" => kind != "CSIStorageCapacity",
        _ => kind.starts_with("Cluster") && kind != "Cluster",
    }
}

/// Whether the API server itself serves this group. Other groups under `k8s.io` come from CRDs.
pub fn is_built_in(group: &str) -> bool {
    const GROUPS: &[&str] = &[
        "",
        "admissionregistration.k8s.io",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "apps",
        "autoscaling",
        "batch",
        "certificates.k8s.io",
        "coordination.k8s.io",
        "discovery.k8s.io",
        "events.k8s.io",
        "flowcontrol.apiserver.k8s.io",
        "networking.k8s.io",
        "node.k8s.io",
        "policy",
        "rbac.authorization.k8s.io",
        "resource.k8s.io",
        "scheduling.k8s.io",
        "storage.k8s.io",
    ];

    GROUPS.contains(&group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_could_change_a_path_passes() {
        for text in ["", ".", "..", "a/b", "a?b", "a#b", "a%2f", "a b", "é"] {
            for check in [is_dns_label, is_dns_subdomain, is_kind, is_key_name] {
                assert!(!check(text), "{text:?}");
            }
        }
    }

    #[test]
    fn label_keys_may_have_one_prefix() {
        assert!(is_label_key("app.kubernetes.io/Managed_by"));
        assert!(is_label_key(&"a".repeat(63)));
        for key in ["/a", "a/", "a/b/c", "Upper.io/a", "-a", &"a".repeat(64)] {
            assert!(!is_label_key(key), "{key}");
        }
    }
}
