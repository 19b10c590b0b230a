//! A read-only stand-in for a cluster, from which Helm takes a chart's capabilities and lookups.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use percent_encoding::percent_decode_str;
use ring::rand::{SystemRandom, generate};
use semver::Version;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::runtime::server;

/// All that the stand-in has.
#[derive(Clone)]
pub struct Contents {
    pub version: Version,
    /// The first of a group's versions is its preferred one.
    pub kinds: Vec<ApiResource>,
    /// Each names its namespace, if its kind has one.
    pub objects: Vec<Value>,
    /// The Secret in which Helm would have stored the release.
    pub release: Option<Value>,
}

/// It serves until it is dropped.
pub struct StandIn {
    folder: TempDir,
    missed: Arc<Mutex<BTreeSet<ObjectId>>>,
    _stop: oneshot::Sender<()>,
}

impl StandIn {
    pub fn start(contents: Contents) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        // It serves Secrets to any user of this machine who knows the token. That is part of the
        // URL, since client-go sends no credentials over plain HTTP.
        let token = generate::<[u8; 24]>(&SystemRandom::new())
            .map_err(|_| io::Error::other("the system gives no random numbers"))?;
        let prefix = format!("/{}", hex::encode(token.expose()));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "stand-in",
            "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in"}}],
            "clusters": [{"name": "stand-in", "cluster": {"server": format!("http://{}{prefix}", listener.local_addr()?)}}],
        });
        let folder = tempfile::tempdir()?;
        // A named temporary file is one that only its owner can read.
        let file = tempfile::NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&file, &kubeconfig)?;
        file.persist(folder.path().join("kubeconfig"))?;

        let missed = Arc::<Mutex<_>>::default();
        let noted = missed.clone();
        let respond = move |request: &Request<()>| {
            let mut noted = noted.lock().unwrap_or_else(PoisonError::into_inner);
            let path = request.uri().path().strip_prefix(&prefix);
            let query = request.uri().query().unwrap_or_default();
            let path = path.filter(|_| request.method() == Method::GET);
            response(path.and_then(|path| contents.get(path, query, &mut noted)))
        };
        let (stop, stopped) = oneshot::channel();
        server::spawn(listener, respond, stopped)?;
        Ok(Self {
            folder,
            missed,
            _stop: stop,
        })
    }

    /// What has Helm use the stand-in, and leave nothing of it in the user's home.
    pub fn environment(&self) -> [(&'static str, PathBuf); 2] {
        [
            ("KUBECONFIG", self.folder.path().join("kubeconfig")),
            ("KUBECACHEDIR", self.folder.path().join("cache")),
        ]
    }

    /// The objects that were asked for and are not there. An empty list has no name.
    pub fn missed(&self) -> BTreeSet<ObjectId> {
        let missed = self.missed.lock();
        missed.unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn response(found: Option<Value>) -> Response<Bytes> {
    let status = match found {
        Some(_) => StatusCode::OK,
        None => StatusCode::NOT_FOUND,
    };
    let body = found.unwrap_or_else(|| {
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404})
    });
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}

impl Contents {
    fn get(&self, path: &str, query: &str, missed: &mut BTreeSet<ObjectId>) -> Option<Value> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let segments: Vec<_> = path.split('/').skip(1).map(decoded).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, rest) = match segments.as_slice() {
            ["version"] => return Some(self.version()),
            ["api"] => return Some(json!({"kind": "APIVersions", "versions": ["v1"]})),
            ["apis"] => return Some(self.groups()),
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let kinds = self.kinds.iter();
        let mut kinds = kinds.filter(|it| it.group == group && it.version == version);
        let (namespace, plural, name) = match *rest {
            [] => return resource_list(kinds.collect()),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            _ => return None,
        };
        let resource = kinds.find(|it| it.plural == plural)?;
        let list = |items: Vec<&Value>| json!({"apiVersion": resource.api_version(), "kind": format!("{}List", resource.kind), "metadata": {}, "items": items});
        // `lookup` cannot select by label, so this is Helm asking for its releases.
        if query.contains("labelSelector=") {
            return Some(list(self.release.iter().collect()));
        }
        let is_asked_for = |object: &&Value| {
            let id = ObjectId::of(object);
            id.group_kind() == (group, &resource.kind)
                && (namespace.is_empty() || id.namespace == namespace)
                && (name.is_empty() || id.name == name)
        };
        let found: Vec<&Value> = self.objects.iter().filter(is_asked_for).collect();
        if found.is_empty() {
            missed.insert(resource.id(namespace, name));
        }
        match name {
            "" => Some(list(found)),
            _ => found.first().copied().cloned(),
        }
    }

    fn version(&self) -> Value {
        json!({
            "major": self.version.major.to_string(),
            "minor": self.version.minor.to_string(),
            "gitVersion": format!("v{}", self.version),
        })
    }

    fn groups(&self) -> Value {
        let names: BTreeSet<&str> = self.kinds.iter().map(|it| it.group.as_str()).collect();
        let group = |name: &str| {
            let mut versions = Vec::new();
            for kind in self.kinds.iter().filter(|it| it.group == name) {
                let version = json!({"groupVersion": kind.api_version(), "version": kind.version});
                if !versions.contains(&version) {
                    versions.push(version);
                }
            }
            json!({"name": name, "preferredVersion": versions.first(), "versions": versions})
        };
        let groups = names.into_iter().filter(|it| !it.is_empty()).map(group);
        json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": Vec::from_iter(groups)})
    }
}

fn resource_list(kinds: Vec<&ApiResource>) -> Option<Value> {
    let resource = |it: &&ApiResource| json!({"name": it.plural, "singularName": it.kind.to_lowercase(), "kind": it.kind, "namespaced": it.namespaced, "verbs": ["get", "list"]});
    Some(json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": kinds.first()?.api_version(),
        "resources": Vec::from_iter(kinds.iter().map(resource)),
    }))
}
