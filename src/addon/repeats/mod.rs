//! List items that repeat a key, such as two variables of one name. The kubelet takes them, and
//! server-side apply does not, so each key is left with one item that means the same.

mod env;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::diagnostic::Diagnostic;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::text::MASK;

/// Rewrites the objects, and returns a warning for each repeat. One that cannot be resolved without
/// changing what the object means is an error.
pub fn resolve(objects: &mut [Object]) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
    let (mut warnings, mut errors, mut lost_names) = (Vec::new(), Vec::new(), Vec::new());
    for object in objects.iter_mut() {
        let Some(pointer) = holder_of_lists(&object.id) else {
            continue;
        };
        let (mut value, mut found) = (object.value(), Findings::default());
        found.is_decrypted = object.is_decrypted;
        if let Some(holder) = value.pointer_mut(pointer) {
            found.resolve_all(holder, &object.id.kind);
        }
        let (id, line) = (object.id.clone(), object.line);
        let at = move |text| Diagnostic::at(line, format!("{id}: {text}"));
        if !found.warnings.is_empty() {
            *object = object.with_value(&value);
        }
        warnings.extend(found.warnings.into_iter().map(&at));
        errors.extend(found.errors.into_iter().map(&at));
        lost_names.extend(found.lost_names.into_iter().map(|it| (it, at.clone())));
    }
    for ((name, shown, repeat), at) in lost_names {
        if let Some(user) = objects.iter().find(|it| uses_port(it, &name)) {
            errors.push(at(format!(
                "{repeat}, and {} needs the earlier one's name {shown}; {WAY_OUT}",
                user.id
            )));
        }
    }
    match errors.is_empty() {
        true => Ok(warnings),
        false => Err(errors),
    }
}

const WAY_OUT: &str =
    "the API server takes only one, so change the manifest, or patch it in an override";

/// A custom resource's lists may mean anything, and are left as they are.
fn holder_of_lists(id: &ObjectId) -> Option<&'static str> {
    Some(match id.group_kind() {
        ("", "ServiceAccount") => "",
        ("", "Pod" | "Service") => "/spec",
        ("", "PodTemplate") => "/template/spec",
        ("", "ReplicationController")
        | ("apps", "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet")
        | ("batch", "Job") => "/spec/template/spec",
        ("batch", "CronJob") => "/spec/jobTemplate/spec/template/spec",
        _ => return None,
    })
}

/// A ServiceMonitor's `port` is a Service's, and no container's.
fn uses_port(object: &Object, name: &str) -> bool {
    let names = |field| object.mentions(&format!("\"{field}\":{}", Value::from(name)));
    names("targetPort") || (names("port") && object.id.kind != "ServiceMonitor")
}

/// How an earlier item gives way to a later one with its key. It is `None` if they cannot be joined.
type Join = fn(earlier: &Value, later: &Value) -> Option<Value>;

/// The server refuses two such items from any client, unless they have become one.
fn if_same(earlier: &Value, later: &Value) -> Option<Value> {
    (earlier == later).then(|| later.clone())
}

/// A container's port says nothing but its name and where the node exposes it.
fn join_ports(earlier: &Value, later: &Value) -> Option<Value> {
    let on_host = |port: &Value| [port["hostPort"].clone(), port["hostIP"].clone()];
    let are_both_exposed =
        [earlier, later].map(|it| it["hostPort"].as_u64() > Some(0)) == [true; 2];
    if are_both_exposed && on_host(earlier) != on_host(later) {
        return None;
    }
    let mut joined = earlier.as_object()?.clone();
    let given = later.as_object()?.clone().into_iter();
    joined.extend(given.filter(|(_, it)| !it.is_null() && *it != 0 && *it != ""));
    Some(joined.into())
}

/// Each is a line of `/etc/hosts`.
fn join_hosts(earlier: &Value, later: &Value) -> Option<Value> {
    let mut names = earlier["hostnames"].as_array().cloned().unwrap_or_default();
    for name in later["hostnames"].as_array().into_iter().flatten() {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    let mut joined = later.as_object()?.clone();
    joined.insert("hostnames".to_owned(), names.into());
    Some(joined.into())
}

#[derive(Default)]
struct Findings {
    is_decrypted: bool,
    warnings: Vec<String>,
    errors: Vec<String>,
    /// The name of each port that has given way to another, as it is and as it is shown, with the repeat.
    lost_names: Vec<(String, String, String)>,
}

fn quoted(value: &str, is_decrypted: bool) -> String {
    format!("{:?}", if is_decrypted { MASK } else { value })
}

impl Findings {
    fn resolve_all(&mut self, holder: &mut Value, kind: &str) {
        match kind {
            "Service" => self.resolve(holder, "", "ports", &["port", "protocol"], if_same),
            "ServiceAccount" => self.resolve(holder, "", "secrets", &["name"], if_same),
            _ => self.resolve_pod(holder),
        }
    }

    fn resolve_pod(&mut self, pod: &mut Value) {
        let spread = ["topologyKey", "whenUnsatisfiable"];
        self.resolve(pod, "", "hostAliases", &["ip"], join_hosts);
        self.resolve(pod, "", "topologySpreadConstraints", &spread, if_same);
        for list in ["imagePullSecrets", "volumes"] {
            self.resolve(pod, "", list, &["name"], if_same);
        }
        for list in ["initContainers", "containers"] {
            let containers = pod.get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                let place = format!(" of container {:?}", text_at(container, "/name"));
                let port = ["containerPort", "protocol"];
                self.resolve(container, &place, "ports", &port, join_ports);
                self.resolve(container, &place, "volumeMounts", &["mountPath"], if_same);
                self.resolve(container, &place, "volumeDevices", &["devicePath"], if_same);
                if let Some(Value::Array(variables)) = container.get_mut("env") {
                    self.resolve_env(variables, &place);
                }
            }
        }
    }

    fn resolve_env(&mut self, variables: &mut Vec<Value>, place: &str) {
        let is_decrypted = self.is_decrypted;
        let repeat = |name: &str| format!("`env`{place} repeats {}", quoted(name, is_decrypted));
        match env::keep_last(variables) {
            Ok(names) => {
                let warnings = names.iter().map(|it| repeat(it) + "; the last one wins");
                self.warnings.extend(warnings);
            }
            Err(env::StillNeeded { name, by }) => self.errors.push(format!(
                "{}, and the value of {} needs the earlier one; {WAY_OUT}",
                repeat(&name),
                quoted(&by, is_decrypted)
            )),
        }
    }

    fn resolve(&mut self, holder: &mut Value, place: &str, list: &str, keys: &[&str], join: Join) {
        let Some(Value::Array(items)) = holder.get_mut(list) else {
            return;
        };
        let (mut positions, mut reported) = (HashMap::new(), HashSet::new());
        for item in std::mem::take(items) {
            let part = |key: &&str| match &item[key] {
                Value::Null if *key == "protocol" => Some("TCP".to_owned()),
                Value::Null => None,
                Value::String(text) => Some(text.clone()),
                other => Some(other.to_string()),
            };
            // The server says what is wrong with an item that has no key.
            let Some(key) = keys.iter().map(part).collect::<Option<Vec<_>>>() else {
                items.push(item);
                continue;
            };
            let key = key.join("/");
            let position = *positions.entry(key.clone()).or_insert(items.len());
            let Some(earlier) = items.get_mut(position) else {
                items.push(item);
                continue;
            };
            let repeat = format!(
                "`{list}`{place} repeats {}",
                quoted(&key, self.is_decrypted)
            );
            let Some(joined) = join(earlier, &item) else {
                let error = format!("{repeat} with different settings; {WAY_OUT}");
                self.errors.push(error);
                continue;
            };
            if let Some(name) = earlier["name"].as_str().filter(|it| joined["name"] != *it) {
                self.lost_names.push((
                    name.to_owned(),
                    quoted(name, self.is_decrypted),
                    repeat.clone(),
                ));
            }
            *earlier = joined;
            if reported.insert(key) {
                self.warnings.push(repeat + "; they are applied as one");
            }
        }
    }
}
