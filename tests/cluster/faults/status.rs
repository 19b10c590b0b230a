//! What `status -o json` says of `subject`.

use serde_json::Value;

use super::resettable::{Resettable, text};

/// The reasons with which `status` says that a change has begun and not ended.
const UNFINISHED: [&str; 5] = [
    "Applying",
    "AwaitingHook",
    "ApplyFailed",
    "Removing",
    "NotApplied",
];

#[derive(Clone, Debug)]
pub struct Status {
    /// Null if the addon is not listed.
    pub row: Value,
}

impl Status {
    pub fn of(scenario: &Resettable) -> Self {
        let report = scenario.cluster.channels(&["status", "-ojson"]).run();
        let rows = report.json()["addons"].as_array().unwrap().clone();
        let row = rows.into_iter().find(|row| row["name"] == "subject");
        Self {
            row: row.unwrap_or_default(),
        }
    }

    pub fn is_unfinished(&self) -> bool {
        UNFINISHED.contains(&text(&self.row, "/reason"))
    }

    pub fn is_held(&self) -> bool {
        self.row["held"].is_object()
    }

    pub fn is_rolled_back(&self) -> bool {
        self.is_held() && !self.is_unfinished()
    }

    /// The number of the revision that a rollback has left.
    pub fn rejected(&self) -> Option<u8> {
        let version = self.row["held"]["rejectedVersion"].as_str()?;
        Some(version.strip_suffix(".0.0").unwrap().parse().unwrap())
    }

    /// The version and the hash that are said to run.
    pub fn running(&self) -> (&str, &str) {
        let named = self.row.get("held").unwrap_or(&self.row);
        (text(named, "/version"), text(named, "/hash"))
    }

    pub fn deadline(&self) -> Option<jiff::Timestamp> {
        Some(self.row["rollbackDeadline"].as_str()?.parse().unwrap())
    }
}
