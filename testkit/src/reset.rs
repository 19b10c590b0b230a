//! Puts a control plane back as it was when it had just started.
//!
//! It writes to etcd, where no finalizer or webhook can stand in the way. The API server learns of
//! that through its watches, as it would of another server's writes.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::api::items;
use crate::backend::Backend;
use crate::{Api, config_map, wait_for};

/// The server renews it by itself.
const OWN_LEASE: &[u8] = b"/registry/leases/kube-system/apiserver-";
/// The most that etcd takes in a transaction.
const OPERATIONS: usize = 128;

pub struct Baseline {
    etcd: Etcd,
    api: Api,
    /// What etcd had, by key. Keys and values are in base64, as its JSON gateway has them.
    stored: HashMap<String, Value>,
    groups: Value,
}

struct Etcd {
    client: Client,
    url: String,
}

impl Etcd {
    fn call(&self, method: &str, request: &Value) -> Value {
        let request = self
            .client
            .post(format!("{}/v3/kv/{method}", self.url))
            .json(request);
        let reply = request.send().and_then(|it| it.error_for_status()?.json());
        reply.expect("an answer from etcd")
    }

    fn entries(&self, keys_only: bool) -> HashMap<String, Value> {
        let [key, end] = ["/registry/", "/registry0"].map(|it| BASE64_STANDARD.encode(it));
        let range = json!({"key": key, "range_end": end, "keys_only": keys_only});
        let entry = |it: &Value| {
            let key = it["key"].as_str()?;
            let is_own = BASE64_STANDARD.decode(key).ok()?.starts_with(OWN_LEASE);
            (!is_own).then(|| (key.to_owned(), it.clone()))
        };
        items(&self.call("range", &range)["kvs"])
            .iter()
            .filter_map(entry)
            .collect()
    }
}

fn groups(api: &Api) -> Value {
    api.send(Method::GET, "/apis", None).1
}

impl Baseline {
    pub fn of(backend: &Backend) -> Self {
        let etcd = Etcd {
            client: crate::http_client(None),
            url: backend.etcd_url(),
        };
        let api = backend.api();
        Self {
            stored: etcd.entries(false),
            groups: groups(&api),
            etcd,
            api,
        }
    }

    pub fn restore(&self, backend: &Backend) {
        let now = self.etcd.entries(true);
        let added = now.keys().filter(|key| !self.stored.contains_key(*key));
        let deletes = added.map(|key| json!({"request_delete_range": {"key": key}}));
        let changed = self.stored.iter().filter(|(key, then)| {
            now.get(*key)
                .is_none_or(|it| it["mod_revision"] != then["mod_revision"])
        });
        let puts =
            changed.map(|(key, it)| json!({"request_put": {"key": key, "value": it["value"]}}));
        for operations in Vec::from_iter(deletes.chain(puts)).chunks(OPERATIONS) {
            self.etcd.call("txn", &json!({"success": operations}));
        }
        backend.clear_audit_log();

        let probe = config_map("kube-system", "probe", "");
        let path = "/api/v1/namespaces/kube-system/configmaps?dryRun=All";
        wait_for("the last test's kinds and webhooks to go", || {
            let (code, _) = self
                .api
                .send(Method::POST, path, Some(("application/json", &probe)));
            code == 201 && groups(&self.api) == self.groups
        });
    }
}
