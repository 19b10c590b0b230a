//! Finds the kubeconfig as kubectl does, and picks one context's cluster and user from it.

use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{ConnectError, Target};
use crate::runtime::proxy;

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// How to reach one API server.
pub struct Access {
    pub config: Config,
    pub proxy: Option<Url>,
}

pub fn load(target: &Target) -> Result<Access, ConnectError> {
    let candidates = candidates(target);
    // Only a file named by `--kubeconfig` has to exist.
    let files: Vec<&PathBuf> = candidates
        .iter()
        .filter(|path| target.kubeconfig.is_some() || !matches!(path.try_exists(), Ok(false)))
        .collect();
    if files.is_empty() {
        return if target.context.is_none() && is_in_a_pod() {
            in_cluster()
        } else {
            Err(ConnectError(format!(
                "no kubeconfig at {}; name one with --kubeconfig or KUBECONFIG",
                listed(&candidates)
            )))
        };
    }
    let mut merged = Kubeconfig::default();
    for file in &files {
        merged = read(file)
            .and_then(|next| merged.merge(next).map_err(ConnectError::new))
            .map_err(|why| ConnectError(format!("kubeconfig {}: {why}", file.display())))?;
    }
    select(&merged, target.context.as_deref())
        .map_err(|why| ConnectError(format!("kubeconfig {}: {why}", listed(&files))))
}

fn candidates(target: &Target) -> Vec<PathBuf> {
    if let Some(path) = &target.kubeconfig {
        return vec![path.clone()];
    }
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = std::env::split_paths(&list).collect();
    paths.retain(|path| !path.as_os_str().is_empty());
    if paths.is_empty() {
        paths.push(
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config"),
        );
    }
    paths
}

fn listed(paths: &[impl AsRef<Path>]) -> String {
    let paths: Vec<_> = paths
        .iter()
        .map(|path| path.as_ref().to_string_lossy())
        .collect();
    paths.join(", ")
}

fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        && Path::new(SERVICE_ACCOUNT_TOKEN).exists()
}

fn in_cluster() -> Result<Access, ConnectError> {
    let failed = |why: String| ConnectError(format!("in-cluster configuration: {why}"));
    let config = Config::incluster().map_err(|error| failed(error.to_string()))?;
    let server = server_url(&config.cluster_url.to_string()).map_err(|error| failed(error.0))?;
    let proxy = proxy::from_environment(&server).map_err(|error| failed(error.to_string()))?;
    Ok(Access { config, proxy })
}

fn read(file: &Path) -> Result<Kubeconfig, ConnectError> {
    // With an absolute path, a plugin at `./login` is not mistaken for one on the PATH.
    let file = std::path::absolute(file).map_err(ConnectError::new)?;
    let mut config = Kubeconfig::read_from(file)
        .map_err(|error| match error {
            KubeconfigError::ReadConfig(error, _) => error.to_string(),
            // The parser's own message shows the lines around the fault, keys and tokens included.
            KubeconfigError::Parse(error) => match error.location() {
                Some(at) => format!("line {} is not valid in a kubeconfig", at.line()),
                None => "it is not a valid kubeconfig".to_owned(),
            },
            other => other.to_string(),
        })
        .map_err(ConnectError)?;
    config.current_context.take_if(|name| name.is_empty());
    Ok(config)
}

fn select(file: &Kubeconfig, wanted: Option<&str>) -> Result<Access, ConnectError> {
    let name = wanted
        .or(file.current_context.as_deref())
        .ok_or_else(|| ConnectError::new("no current-context is set; choose one with --context"))?;
    let context = (file.contexts.iter().find(|entry| entry.name == name))
        .and_then(|entry| entry.context.as_ref())
        .ok_or_else(|| {
            let known: Vec<_> = file.contexts.iter().map(|entry| &entry.name).collect();
            ConnectError(format!(
                "there is no context {name:?}; the contexts are {known:?}"
            ))
        })?;
    let cluster = (file
        .clusters
        .iter()
        .find(|entry| entry.name == context.cluster))
    .and_then(|entry| entry.cluster.as_ref())
    .ok_or_else(|| ConnectError(format!("there is no cluster {:?}", context.cluster)))?;
    let user = (file.auth_infos.iter())
        .find(|entry| Some(&entry.name) == context.user.as_ref())
        .and_then(|entry| entry.auth_info.as_ref());
    let user = user
        .map(without_empty_fields)
        .transpose()?
        .unwrap_or_default();
    access(&without_empty_fields(cluster)?, user)
}

/// To kubectl, `token: ""` is the same as no token.
fn without_empty_fields<T: Serialize + DeserializeOwned>(section: &T) -> Result<T, ConnectError> {
    let unreadable = |_| ConnectError::new("a cluster or user cannot be read");
    let mut value = serde_json::to_value(section).map_err(unreadable)?;
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| *field != "");
    }
    serde_json::from_value(value).map_err(unreadable)
}

fn access(cluster: &Cluster, mut user: AuthInfo) -> Result<Access, ConnectError> {
    let server = server_url(
        cluster
            .server
            .as_deref()
            .ok_or_else(|| ConnectError::new("the cluster has no server"))?,
    )?;
    let loaded = ExecAuthCluster::try_from(cluster).map_err(ConnectError::new)?;
    let mut config = Config::new(
        server
            .as_str()
            .parse()
            .map_err(|_| ConnectError::new("the server is not a URL"))?,
    );
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.root_cert = match &loaded.certificate_authority_data {
        Some(pem) => Some(certificates(pem)?),
        // An empty list saves loading the system's roots where nothing is verified.
        None if config.accept_invalid_certs || server.scheme() == "http" => Some(Vec::new()),
        None => None,
    };
    if let Some(provider) = user
        .auth_provider
        .as_ref()
        .filter(|provider| provider.name != "oidc")
    {
        return Err(ConnectError(format!(
            "the auth-provider {:?} was removed from Kubernetes; use its exec plugin",
            provider.name
        )));
    }
    if let Some(plugin) = user
        .exec
        .as_mut()
        .filter(|plugin| plugin.provide_cluster_info)
    {
        plugin.cluster = Some(loaded);
    }
    config.auth_info = user;
    let proxy = match &cluster.proxy_url {
        Some(address) => proxy::parse(address, "proxy-url").map(Some),
        None => proxy::from_environment(&server),
    };
    let proxy = proxy.map_err(ConnectError::new)?;
    Ok(Access { config, proxy })
}

fn server_url(server: &str) -> Result<Url, ConnectError> {
    let scheme = if server.contains("://") {
        ""
    } else {
        "https://"
    };
    match Url::parse(&format!("{scheme}{server}")) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(ConnectError::new("the server is not an http or https URL")),
        Err(error) => Err(ConnectError(format!("the server is not a URL: {error}"))),
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, ConnectError> {
    CertificateDer::pem_slice_iter(pem)
        .map(|certificate| certificate.map(|der| der.to_vec()))
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| ConnectError::new("the certificate authority is not a PEM certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(cluster: &str, user: &str) -> Result<Access, ConnectError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters: [{{name: k, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
        );
        std::fs::write(&file, text).unwrap();
        let target = Target {
            kubeconfig: Some(file.path().into()),
            context: None,
        };
        load(&target)
    }

    #[test]
    fn errors_give_the_cause_and_no_credential() {
        let server = "server: 'https://127.0.0.1:1'";
        for (cluster, user, cause) in [
            (server, "token: 'hunter2", "is not valid in a kubeconfig"),
            (server, "as-groups: hunter2", "line 4"),
            (
                server,
                "auth-provider: {name: gcp, config: {a: hunter2}}",
                "exec plugin",
            ),
            ("server: 'https://me:hunter2@:x'", "", "not a URL"),
            (
                "server: a.test, proxy-url: 'ftp://me:hunter2@b.test'",
                "",
                "proxy-url",
            ),
            (
                "server: a.test, certificate-authority-data: aHVudGVyMg==",
                "",
                "PEM",
            ),
            ("server: ''", "token: hunter2", "no server"),
        ] {
            let error = loaded(cluster, user).err().unwrap().to_string();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn empty_fields_are_absent_and_the_scheme_is_optional() {
        let cluster = "server: '[::1]:6443', certificate-authority-data: '', proxy-url: ''";
        let access = loaded(cluster, "token: '', tokenFile: /token").unwrap();
        assert_eq!(access.config.cluster_url, "https://[::1]:6443/");
        assert!(access.config.root_cert.is_none() && access.proxy.is_none());
        assert!(access.config.auth_info.token.is_none());
    }
}
