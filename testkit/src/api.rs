//! A small Kubernetes client that shares no code with the product.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::{lock, wait_for, wait_for_value};

/// Kubernetes 1.29 has only the beta version, which has the same fields.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// Reads and writes objects as JSON.
///
/// A `kind` is `Deployment`, or `Issuer.cert-manager.io` where two groups share one. A `namespace`
/// is empty for a cluster-scoped object, and to list across namespaces.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    resources: Arc<Mutex<HashMap<String, Resource>>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    fn path(&self, namespace: &str, name: &str) -> String {
        let root = match self.api_version.contains('/') {
            true => "apis",
            false => "api",
        };
        let mut path = format!("/{root}/{}", self.api_version);
        if self.namespaced && !namespace.is_empty() {
            path += &format!("/namespaces/{namespace}");
        }
        let path = format!("{path}/{}/{name}", self.plural);
        path.trim_end_matches('/').into()
    }
}

impl Api {
    pub(crate) fn new(url: String, authority_pem: &str, token: String) -> Self {
        Self {
            client: crate::http_client(Some(authority_pem)),
            url,
            token,
            resources: Arc::default(),
        }
    }

    /// The object, or `None` if it or its kind is absent.
    #[track_caller]
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let path = self.resource(kind)?.path(namespace, name);
        match self.send(Method::GET, &path, None) {
            (404, _) => None,
            reply => Some(accepted(&path, reply)),
        }
    }

    /// Every object of a kind.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.list_labelled(kind, namespace, "")
    }

    /// The objects that a label selector matches.
    #[track_caller]
    pub fn list_labelled(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let resource = self.served(kind);
        let path = format!("{}?labelSelector={selector}", resource.path(namespace, ""));
        let list = accepted(&path, self.send(Method::GET, &path, None));
        let mut items = list["items"].as_array().cloned().unwrap_or_default();
        for item in &mut items {
            item["apiVersion"] = json!(resource.api_version);
            item["kind"] = json!(kind.split('.').next());
        }
        items
    }

    /// Applies on the server, by force, as the manager `test`.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        self.apply_as("test", object)
    }

    /// Applies on the server, by force. Waits for a new CRD to be served.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, object: &Value) -> Value {
        let path = format!("{}?force=true&fieldManager={manager}", self.path_of(object));
        let body = ("application/apply-patch+yaml", object);
        accepted(&path, self.send(Method::PATCH, &path, Some(body)))
    }

    /// A JSON merge patch as the manager `test`.
    #[track_caller]
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Value {
        self.patch_as("test", kind, namespace, name, patch)
    }

    /// A JSON merge patch, such as `kubectl-edit` or a controller makes.
    #[track_caller]
    pub fn patch_as(
        &self,
        manager: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Value {
        let path = self.served(kind).path(namespace, name);
        self.merge(&format!("{path}?fieldManager={manager}"), patch)
    }

    /// Merges `status` into the object's status subresource.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, namespace: &str, name: &str, status: &Value) -> Value {
        let path = self.served(kind).path(namespace, name);
        let path = format!("{path}/status?fieldManager=test");
        self.merge(&path, &json!({"status": status}))
    }

    #[track_caller]
    fn merge(&self, path: &str, patch: &Value) -> Value {
        let body = ("application/merge-patch+json", patch);
        accepted(path, self.send(Method::PATCH, path, Some(body)))
    }

    /// Deletes an object, which must exist, without waiting for its dependents.
    #[track_caller]
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        let path = self.served(kind).path(namespace, name);
        let path = format!("{path}?propagationPolicy=Background");
        accepted(&path, self.send(Method::DELETE, &path, None));
    }

    /// Any request, with an optional content type and body. Returns the status and the reply.
    #[track_caller]
    pub fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> (u16, Value) {
        match self.try_send(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{path}: {error:?}"),
        }
    }

    pub(crate) fn try_send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> reqwest::Result<(u16, Value)> {
        let mut request = self.request(method, path);
        if let Some((content_type, body)) = body {
            request = request.header("content-type", content_type).json(body);
        }
        let reply = request.send()?;
        let status = reply.status().as_u16();
        let text = reply.text()?;
        Ok((status, serde_json::from_str(&text).unwrap_or(text.into())))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        request.bearer_auth(&self.token)
    }

    /// The object's path on the server. Waits for a new CRD to be served.
    #[track_caller]
    pub fn path_of(&self, object: &Value) -> String {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or("")
        };
        let group = text("/apiVersion").split_once('/').unwrap_or_default().0;
        let resource = Resource {
            api_version: text("/apiVersion").into(),
            ..self.served(&format!("{}.{group}", text("/kind")))
        };
        resource.path(text("/metadata/namespace"), text("/metadata/name"))
    }

    /// Waits until discovery lists the kind.
    #[track_caller]
    pub fn wait_for_kind(&self, kind: &str) {
        wait_for(&format!("the kind {kind}"), || {
            self.resource(kind).is_some()
        });
    }

    #[track_caller]
    fn served(&self, kind: &str) -> Resource {
        wait_for_value(&format!("the kind {kind}"), || self.resource(kind))
    }

    fn resource(&self, kind: &str) -> Option<Resource> {
        let mut resources = lock(&self.resources);
        for root in ["/api", "/apis"] {
            if !resources.contains_key(kind) {
                self.discover(root, &mut resources);
            }
        }
        resources.get(kind).cloned()
    }

    /// The server lists preferred groups and versions first, so the first of a name is kept.
    fn discover(&self, root: &str, resources: &mut HashMap<String, Resource>) {
        let request = self.request(Method::GET, root).header("accept", AGGREGATED);
        let groups: Value = request
            .send()
            .and_then(|reply| reply.error_for_status()?.json())
            .expect("discovery");
        for group in items(&groups["items"]) {
            let name = group["metadata"]["name"].as_str().unwrap_or("");
            for version in items(&group["versions"]) {
                let api_version = format!("{name}/{}", version["version"].as_str().unwrap_or(""));
                for listed in items(&version["resources"]) {
                    let kind = listed["responseKind"]["kind"].as_str().unwrap_or("");
                    for key in [kind.into(), format!("{kind}.{name}")] {
                        resources.entry(key).or_insert_with(|| Resource {
                            api_version: api_version.trim_start_matches('/').into(),
                            plural: listed["resource"].as_str().unwrap_or("").into(),
                            namespaced: listed["scope"] == "Namespaced",
                        });
                    }
                }
            }
        }
    }
}

/// The elements of an array, or none of anything else.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn accepted(path: &str, (status, body): (u16, Value)) -> Value {
    assert!(status < 300, "{path}: {status}: {}", body["message"]);
    body
}
