//! The name by which people know a cluster, where `--cluster-name` does not give it.

use url::{Host, Url};

/// Installers give these to the context of every cluster.
const COMMON_CONTEXTS: [&str; 4] = [
    "default",
    "default-context",
    "kubernetes-admin@kubernetes",
    "service-account-context",
];

/// kOps keeps a cluster's channel in a folder that has the cluster's name.
pub fn in_channel(url: &str) -> Option<&str> {
    let folder = url.strip_suffix("/addons/bootstrap-channel.yaml")?;
    let (store, name) = folder.rsplit_once('/')?;
    (name.contains('.') && !store.ends_with('/')).then_some(name)
}

pub fn in_kubeconfig(context: Option<&str>, server: &Url) -> Option<String> {
    let host = match server.host() {
        Some(Host::Domain(host))
            if host.contains('.') && !host.starts_with("kubernetes.default") =>
        {
            Some(host)
        }
        _ => None,
    };
    let context = context.filter(|it| !COMMON_CONTEXTS.contains(it));
    context.or(host).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_every_cluster_has_is_passed_over() {
        for (url, name) in [
            (
                "s3://state/a.test/addons/bootstrap-channel.yaml",
                Some("a.test"),
            ),
            ("https://a.test/addons/bootstrap-channel.yaml", None),
            ("file:///srv/addons/bootstrap-channel.yaml", None),
            ("s3://state/a.test/stable.yaml", None),
        ] {
            assert_eq!(in_channel(url), name);
        }
        for (context, server, name) in [
            (Some("staging"), "https://api.a.test", Some("staging")),
            (Some("default"), "https://api.a.test", Some("api.a.test")),
            (Some("default"), "https://localhost", None),
            (None, "https://kubernetes.default.svc", None),
            (None, "https://192.0.2.1", None),
        ] {
            let found = in_kubeconfig(context, &server.parse().unwrap());
            assert_eq!(found.as_deref(), name);
        }
    }
}
