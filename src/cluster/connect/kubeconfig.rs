//! Finds the kubeconfig as kubectl does, and picks one context's cluster and user from it.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::Url;

use super::credentials::{Bearer, User};
use super::error::ConnectError;
use super::files::Kubeconfig;
use super::sections::Section;
use crate::runtime::proxy;
use crate::runtime::tls::Trust;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Which cluster to talk to. By default, the one that kubectl would.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// How to reach one API server.
pub struct Access {
    /// `None` for a pod's service account.
    pub context: Option<String>,
    pub server: Url,
    pub trust: Trust,
    pub tls_server_name: Option<String>,
    pub proxy: Option<Url>,
    pub user: User,
}

/// The files of a target, merged.
struct Files {
    merged: Kubeconfig,
    /// The paths that were tried, for an error to name.
    listed: String,
    none_exists: bool,
}

fn read(target: &Target) -> Result<Files, ConnectError> {
    let candidates = candidates(target);
    let mut merged = Kubeconfig::default();
    // Only a file named by `--kubeconfig` has to exist.
    let files: Vec<&PathBuf> = candidates
        .iter()
        .filter(|path| target.kubeconfig.is_some() || !matches!(path.try_exists(), Ok(false)))
        .collect();
    files.iter().try_for_each(|file| merged.add(file))?;
    let listed = Vec::from_iter(candidates.iter().map(|path| path.to_string_lossy())).join(", ");
    Ok(Files {
        merged,
        listed,
        none_exists: files.is_empty(),
    })
}

pub fn contexts(target: &Target) -> Result<Vec<String>, ConnectError> {
    let Files { merged, listed, .. } = read(target)?;
    // An empty name cannot be chosen: it stands for the current context.
    let names = Vec::from_iter(merged.contexts.into_keys().filter(|name| !name.is_empty()));
    if names.is_empty() {
        return Err(ConnectError(format!(
            "kubeconfig {listed}: there are no contexts; name another file with --kubeconfig or KUBECONFIG"
        )));
    }
    Ok(names)
}

pub fn load(target: &Target) -> Result<Access, ConnectError> {
    let Files {
        merged,
        listed,
        none_exists,
    } = read(target)?;
    let Some(name) = target
        .context
        .as_ref()
        .filter(|name| !name.is_empty())
        .or(merged.current_context.as_ref())
    else {
        return in_cluster().unwrap_or_else(|| match none_exists {
            true => Err(ConnectError(format!(
                "no kubeconfig at {listed}; name one with --kubeconfig or KUBECONFIG"
            ))),
            false => Err(ConnectError(format!(
                "kubeconfig {listed}: no current-context is set; choose one with --context"
            ))),
        });
    };
    let unknown = || {
        ConnectError(format!(
            "kubeconfig {listed}: there is no context {name:?}; the contexts are {:?}",
            Vec::from_iter(merged.contexts.keys())
        ))
    };
    let context = merged.contexts.get(name).ok_or_else(unknown)?;
    let [cluster, user] =
        ["cluster", "user"].map(|key| context.text(key).map(Option::unwrap_or_default));
    let cluster = cluster?;
    let user = merged.users.get(&user?).cloned().unwrap_or_default();
    access(
        name,
        merged
            .clusters
            .get(&cluster)
            .ok_or_else(|| context.error("cluster", format!("there is no cluster {cluster:?}")))?,
        &user,
    )
}

fn candidates(target: &Target) -> Vec<PathBuf> {
    if let Some(path) = &target.kubeconfig {
        return vec![path.clone()];
    }
    let mut paths: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()).collect();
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

/// `None` outside a pod.
fn in_cluster() -> Option<Result<Access, ConnectError>> {
    let [host, port] =
        ["HOST", "PORT"].map(|part| std::env::var(format!("KUBERNETES_SERVICE_{part}")).ok());
    let host = host?;
    let port = port?;
    let token = Path::new(SERVICE_ACCOUNT).join("token");
    token.exists().then(|| {
        let server = server_url(&if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        })
        .map_err(ConnectError::new)?;
        Ok(Access {
            context: None,
            trust: Trust::Only(super::sections::Pem::File(token.with_file_name("ca.crt")).read()?),
            tls_server_name: None,
            proxy: proxy::from_environment(&server).map_err(ConnectError::new)?,
            user: User {
                bearer: Bearer::File(token, None),
                ..User::default()
            },
            server,
        })
    })
}

fn access(context: &str, cluster: &Section, user: &Section) -> Result<Access, ConnectError> {
    let address = cluster
        .text("server")?
        .ok_or_else(|| cluster.error("server", "the cluster has no `server`"))?;
    let server = server_url(&address).map_err(|why| cluster.error("server", why))?;
    let is_insecure: bool =
        cluster.get("insecure-skip-tls-verify", "true or false, without quotes")?;
    let authority = cluster
        .pem("certificate-authority")?
        .map(|pem| pem.read())
        .transpose()?;
    let tls_server_name = cluster.text("tls-server-name")?;
    let proxy_url = cluster.text("proxy-url")?;
    let extensions: Vec<Value> = cluster.get("extensions", "a list")?;
    let for_plugin = json!({
        "server": address,
        "tls-server-name": tls_server_name,
        "insecure-skip-tls-verify": is_insecure.then_some(true),
        "certificate-authority-data": authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": proxy_url,
        "config": extensions.iter().find(|it| it["name"] == "client.authentication.k8s.io/exec").map(|it| &it["extension"]),
    });
    let mut user = User::read(user, for_plugin)?;
    let trust = match (authority, is_insecure) {
        _ if server.scheme() == "http" => {
            // A credential goes over plain HTTP only to loopback, where it cannot be overheard.
            if !server.host().is_some_and(|host| proxy::is_loopback(&host)) {
                user = User {
                    impersonation: user.impersonation,
                    ..User::default()
                };
            }
            Trust::Nobody
        }
        (Some(_), true) => {
            return Err(cluster.error(
                "insecure-skip-tls-verify",
                "the cluster has both a certificate authority and `insecure-skip-tls-verify`; \
                    remove one",
            ));
        }
        (Some(pem), false) => Trust::Only(pem),
        (None, true) => Trust::Anybody,
        (None, false) => Trust::System,
    };
    let proxy = match &proxy_url {
        Some(address) => proxy::parse(address, "proxy-url").map(Some),
        None => proxy::from_environment(&server),
    };
    Ok(Access {
        context: Some(context.to_owned()),
        server,
        trust,
        tls_server_name,
        proxy: proxy.map_err(ConnectError::new)?,
        user,
    })
}

fn server_url(server: &str) -> Result<Url, String> {
    let scheme = if server.contains("://") {
        ""
    } else {
        "https://"
    };
    match Url::parse(&format!("{scheme}{server}")) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("the server is not an http or https URL".to_owned()),
        Err(error) => Err(format!("the server is not a URL: {error}")),
    }
}
