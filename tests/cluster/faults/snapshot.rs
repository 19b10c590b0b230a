//! All that a user can see of what passes have done, less what differs from run to run.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::resettable::{CRD, Resettable, text};
use super::status::Status;

/// Each thing by a name such as `ConfigMap/same`, `record/subject` or `history/2`.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot(BTreeMap<String, Value>);

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

fn essence(object: &Value) -> Value {
    // A Job's labels hold its UID, and its annotations the run that made it.
    if object["kind"] == "Job" {
        return object["spec"]["template"]["spec"].clone();
    }
    let metadata = &object["metadata"];
    json!([
        metadata["labels"],
        metadata["annotations"],
        object["spec"],
        object["data"]
    ])
}

/// The UIDs are replaced by whether they are those of live objects.
fn inventory(state: &Value, live: &[Value]) -> Option<Value> {
    let state: Value = serde_json::from_str(state["data"]["state.json"].as_str()?).unwrap();
    let mut items = state["inventory"].as_array()?.clone();
    for item in &mut items {
        let is_live = live.iter().any(|it| it["metadata"]["uid"] == item["uid"]);
        item["uid"] = is_live.into();
        item["lastApply"] = item["lastApply"].is_object().into();
        // An addon may still know how it last applied an object that another applies now.
        if item["role"] == "shared" {
            remove(item, &["digest", "fields", "lastApply", "uid"]);
        }
        // A rollback never writes a CRD that exists, such as one that a killed rollback made.
        if item["object"]["kind"] == CRD {
            remove(item, &["digest", "fields", "lastApply"]);
        }
    }
    (!items.is_empty()).then(|| items.into())
}

impl Snapshot {
    pub fn of(scenario: &Resettable) -> Self {
        scenario.settle();
        Self::with_status(scenario, Status::of(scenario))
    }

    /// For a caller that has just asked for the status.
    pub fn with_status(scenario: &Resettable, mut status: Status) -> Self {
        let (live, mut all) = (scenario.objects(), BTreeMap::new());
        for object in &live {
            let (kind, name) = (text(object, "/kind"), text(object, "/metadata/name"));
            all.insert(format!("{kind}/{name}"), essence(object));
        }
        for state in scenario.states() {
            if let Some(inventory) = inventory(&state, &live) {
                let name = text(&state, "/metadata/name");
                all.insert(format!("inventory/{name}"), inventory);
            }
        }
        let home = scenario.cluster.api().get("Namespace", "", "kube-system");
        let annotations = &home.unwrap()["metadata"]["annotations"];
        for addon in ["steady", "subject"] {
            let record = annotations[format!("addons.k8s.io/{addon}")].clone();
            all.insert(format!("record/{addon}"), record);
        }
        all.insert("marked nodes".into(), scenario.marked_nodes().into());

        // These hold times, and the words of whatever went wrong.
        remove(
            &mut status.row,
            &["message", "pending", "readySince", "earlier"],
        );
        if let Some(held) = status.row.get_mut("held") {
            remove(held, &["message"]);
        }
        all.insert("status".into(), status.row);

        let history = scenario.tell("history").args(["-ojson"]).run();
        // There is no report for an addon that is not installed.
        let report: Value = serde_json::from_str(&history.stdout).unwrap_or_default();
        for row in report["revisions"].as_array().into_iter().flatten() {
            let entry = json!([row["version"], row["hash"], row["status"], row["current"]]);
            all.insert(format!("history/{}", row["revision"]), entry);
            if row["current"] == true {
                let current = json!([row["version"], row["hash"]]);
                all.insert("current in history".into(), current);
            }
        }
        assert!(
            all["status"].is_null() || all.contains_key("current in history"),
            "the history has no current revision: {history}"
        );
        Self(all)
    }

    /// The number that the history gives the revision that runs.
    pub fn current_number(&self) -> String {
        let mut entries = self.0.iter();
        let current =
            entries.find(|(name, entry)| name.starts_with("history/") && entry[3] == true);
        current.unwrap().0["history/".len()..].to_owned()
    }

    pub fn marked_nodes(&self) -> usize {
        serde_json::from_value(self.0["marked nodes"].clone()).unwrap()
    }

    /// Compares all but the things whose names start with one of `except`.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self, except: &[&str], context: &str) {
        assert!(
            expected.0.contains_key("ConfigMap/steady"),
            "there is nothing to compare with"
        );
        let mut names: Vec<&String> = self.0.keys().chain(expected.0.keys()).collect();
        names.retain(|name| !except.iter().any(|start| name.starts_with(start)));
        for name in names {
            let [found, wanted] = [self, expected].map(|it| json!(it.0.get(name)));
            assert!(
                found == wanted,
                "{name} is not as after an undisturbed run\n found: {found}\nwanted: {wanted}\n{context}"
            );
        }
    }
}
