//! What the API server was asked, from its own audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// How long a request may stay unanswered before it is reported without a code. One that was in
/// flight when the server was killed is never answered.
const SETTLE: Duration = Duration::from_secs(10);

/// A point in the audit log. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(u64);

impl Mark {
    pub(crate) fn end_of(log: &Path) -> Self {
        Self(log.metadata().map_or(0, |file| file.len()))
    }
}

/// One request to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audited {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` (an apply too), `delete`…
    pub verb: String,
    /// The plural, as in `configmaps` or `pods/status`. Empty for discovery and `/version`.
    pub resource: String,
    /// Empty for a cluster-scoped object, except that a Namespace is in itself.
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
    /// Whether it asked for a dry run.
    pub dry_run: bool,
    /// The status of the reply, or 0 if there has been none.
    pub code: u16,
    /// The path and query.
    pub uri: String,
}

impl Audited {
    /// Whether it is about the Lease or a ConfigMap of state, which also has the note of what is due.
    pub fn is_lease_or_state(&self) -> bool {
        let is_in_kube_system = self.resource == "configmaps" && self.namespace == "kube-system";
        self.resource == "leases" || (is_in_kube_system && self.name.starts_with("channels-"))
    }

    /// Whether it asked for a change.
    pub fn is_write(&self) -> bool {
        !self.dry_run
            && self.resource != "selfsubjectreviews"
            && !matches!(self.verb.as_str(), "get" | "list" | "watch" | "head")
    }

    fn from_event(event: &Value) -> Self {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or("");
        let code = event["responseStatus"]["code"].as_u64();
        Self {
            verb: text("/verb").into(),
            resource: match text("/objectRef/subresource") {
                "" => text("/objectRef/resource").into(),
                part => format!("{}/{part}", text("/objectRef/resource")),
            },
            namespace: text("/objectRef/namespace").into(),
            name: text("/objectRef/name").into(),
            dry_run: text("/requestURI").contains("dryRun=All"),
            code: code.and_then(|code| code.try_into().ok()).unwrap_or(0),
            uri: text("/requestURI").into(),
        }
    }
}

pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [
            {"level": "None", "users": [crate::backend::TESTER, "system:apiserver"]},
            {"level": "Metadata"},
        ],
    })
}

/// A request is logged before it is served, so none that has been answered can be missing. Its
/// outcome may be logged just after the reply, which is worth a short wait.
pub fn read(log: &Path, since: Mark, user: &str) -> Vec<Audited> {
    let start = Instant::now();
    let mut requests = Vec::new();
    crate::wait_for("the audit log to settle", || {
        requests = read_now(log, since, user);
        requests.iter().all(|request| request.code != 0) || start.elapsed() > SETTLE
    });
    requests
}

/// Whether the user has ever made a request.
pub fn has_seen(log: &Path, user: &str) -> bool {
    !read_now(log, Mark::default(), user).is_empty()
}

fn read_now(log: &Path, since: Mark, user: &str) -> Vec<Audited> {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(log) {
        file.seek(SeekFrom::Start(since.0)).expect("the audit log");
        file.read_to_end(&mut bytes).expect("the audit log");
    }
    let by_user = format!(r#""username":"{user}""#);
    let mut requests = Vec::new();
    let mut places = HashMap::new();
    let text = String::from_utf8_lossy(&bytes);
    for line in text.lines().filter(|line| line.contains(&by_user)) {
        // The first and last lines may be partial.
        let Ok(event) = serde_json::from_str::<Value>(line) else {
            continue;
        };
        let id = event["auditID"].to_string();
        if event["stage"] == "RequestReceived" {
            places.insert(id, requests.len());
            requests.push(Audited::from_event(&event));
        } else if let Some(&place) = places.get(&id) {
            requests[place] = Audited::from_event(&event);
        }
    }
    requests
}
