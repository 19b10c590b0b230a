//! The revisions that an addon has had, kept in Secrets. `docs/state.md` describes the format.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arrival::Arrival;
use super::lifecycle::{Hold, Lifecycle, Versioned};
use super::provenance::Provenance;
use super::range::Range;
use super::record::{AddonKey, Revision};
use super::state::storage::{STATE_NAMESPACE, head_name};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::sha256_hex;

/// Its value tells addons apart.
pub const HISTORY_LABEL: &str = "channels.addons.k8s.io/history";
const SECRET_TYPE: &str = "channels.addons.k8s.io/revision.v1";
const ENTRY_ANNOTATION: &str = "channels.addons.k8s.io/revision";
const AUTOMATICALLY: &str = ", automatically";
pub const DATA_KEY: &str = "revision.json.gz";

/// What is known of a saved revision without reading its objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryEntry {
    pub addon: AddonKey,
    pub number: u64,
    pub time: String,
    pub version: String,
    pub revision: Revision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    pub channel: String,
    pub kubernetes_version: String,
    /// The Secrets that hold the rest of the data, in order.
    pub parts: Vec<String>,
    #[serde(skip)]
    pub marks: BTreeMap<Mark, String>,
}

/// What became of a revision. Each has an annotation of its own, so that runners which hold no
/// Lease overwrite no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    SeenReady,
    Failed,
    RolledBack,
    /// The number of the revision that runs while this one is rejected.
    HeldAt,
    /// Why it failed, or was rolled back.
    Cause,
    /// The namespaces in which the values of its Secrets are kept.
    SecretsIn,
    /// Who applied it and who signed it, as JSON.
    Provenance,
}

/// Marks to set, each with its value, or to clear.
pub type MarkEdits = Vec<(Mark, Option<String>)>;

impl Mark {
    const ALL: [Self; 7] = [
        Self::SeenReady,
        Self::Failed,
        Self::RolledBack,
        Self::HeldAt,
        Self::Cause,
        Self::SecretsIn,
        Self::Provenance,
    ];

    pub fn annotation(self) -> &'static str {
        match self {
            Self::SeenReady => "channels.addons.k8s.io/seen-ready",
            Self::Failed => "channels.addons.k8s.io/failed",
            Self::RolledBack => "channels.addons.k8s.io/rolled-back",
            Self::HeldAt => "channels.addons.k8s.io/held-at",
            Self::SecretsIn => "channels.addons.k8s.io/secrets-in",
            Self::Provenance => "channels.addons.k8s.io/provenance",
            Self::Cause => "channels.addons.k8s.io/cause",
        }
    }

    pub fn set(self) -> (Self, Option<String>) {
        (self, Some("true".to_owned()))
    }

    pub fn held_by(hold: &Hold) -> (Self, Option<String>) {
        let how = if hold.cause.is_some() {
            AUTOMATICALLY
        } else {
            ""
        };
        (Self::HeldAt, Some(format!("{}{how}", hold.number)))
    }

    pub fn of_provenance(provenance: &Provenance) -> (Self, Option<String>) {
        let is_known = *provenance != Provenance::default();
        let text = is_known.then(|| json!(provenance).to_string());
        (Self::Provenance, text)
    }

    pub fn clear(self) -> (Self, Option<String>) {
        (self, None)
    }
}

pub fn label_value(addon: &AddonKey) -> String {
    sha256_hex(head_name(addon).as_bytes())[..20].to_owned()
}

pub fn secret_id(name: &str) -> ObjectId {
    ObjectId::new("", "Secret", STATE_NAMESPACE, name)
}

impl HistoryEntry {
    pub fn secret_name(&self) -> String {
        format!("{}.v{}", head_name(&self.addon), self.number)
    }

    /// Of the names of the Secrets that hold the values of its own.
    pub fn secrets_prefix(&self) -> String {
        format!("{}.secrets-", self.secret_name())
    }

    pub fn is(&self, mark: Mark) -> bool {
        self.marks.contains_key(&mark)
    }

    /// The revision that runs in its place, and whether the rollback to that was automatic.
    pub fn held_at(&self) -> Option<(u64, bool)> {
        let mark = self.marks.get(&Mark::HeldAt)?;
        let number = mark.trim_end_matches(AUTOMATICALLY).parse().ok()?;
        Some((number, mark.ends_with(AUTOMATICALLY)))
    }

    pub fn provenance(&self) -> Provenance {
        let text = self.marks.get(&Mark::Provenance);
        text.and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default()
    }

    pub fn edit(&mut self, edits: &MarkEdits) {
        for (mark, value) in edits {
            match value {
                Some(value) => self.marks.insert(*mark, value.clone()),
                None => self.marks.remove(mark),
            };
        }
    }

    pub fn versioned(&self) -> Versioned {
        Versioned {
            revision: self.revision.clone(),
            version: self.version.clone(),
            arrival: self.arrival,
        }
    }

    /// Whether it was seen Ready, and has not been rolled back since.
    pub fn is_good(&self) -> bool {
        self.is(Mark::SeenReady) && !self.is(Mark::RolledBack)
    }

    pub fn status(&self) -> &'static str {
        [
            (Mark::RolledBack, "rolled back"),
            (Mark::Failed, "failed"),
            (Mark::SeenReady, "Ready"),
        ]
        .into_iter()
        .find_map(|(mark, status)| self.is(mark).then_some(status))
        .unwrap_or("never seen Ready")
    }

    /// Why `rollback addon` goes to this revision.
    pub fn choice(&self, was_named: bool) -> String {
        let why = match (was_named, self.is_good()) {
            (true, _) => format!("whose status is {:?}", self.status()),
            (false, true) => "the last that was seen Ready".to_owned(),
            (false, false) => "the previous one, as no earlier one was seen Ready".to_owned(),
        };
        format!(
            "revision {} ({}), {why}",
            self.number,
            self.versioned().label()
        )
    }

    pub fn fits(&self, server: &semver::Version) -> bool {
        Range::parse(&self.kubernetes_version).is_ok_and(|range| range.matches(server))
    }

    /// The Secret for the next chunk after the first. Parts are named after their content, so two
    /// runners that save at once cannot mix theirs.
    pub fn add_part(&mut self, chunk: &[u8]) -> Object {
        let name = format!("{}.{}", self.secret_name(), &sha256_hex(chunk)[..16]);
        self.parts.push(name.clone());
        self.secret(&name, &json!({}), chunk)
    }

    /// The Secret for the first chunk. It is created last, and makes the revision exist.
    pub fn head(&self, chunk: &[u8]) -> Object {
        let mut annotations = json!({ENTRY_ANNOTATION: json!(self).to_string()});
        for (mark, value) in &self.marks {
            annotations[mark.annotation()] = json!(value);
        }
        self.secret(&self.secret_name(), &annotations, chunk)
    }

    fn secret(&self, name: &str, annotations: &Value, data: &[u8]) -> Object {
        let labels = json!({HISTORY_LABEL: label_value(&self.addon)});
        let metadata = json!({"name": name, "namespace": STATE_NAMESPACE, "labels": labels, "annotations": annotations});
        Object::new(
            &json!({"apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE, "immutable": true, "metadata": metadata, "data": {DATA_KEY: BASE64_STANDARD.encode(data)}}),
            0,
        )
    }

    fn decode(secret: &Metadata) -> Option<Self> {
        let mut entry: Self =
            serde_json::from_str(secret.annotations.get(ENTRY_ANNOTATION)?).ok()?;
        let value = |mark: Mark| Some((mark, secret.annotations.get(mark.annotation())?.clone()));
        entry.marks = Mark::ALL.into_iter().filter_map(value).collect();
        (entry.secret_name() == secret.name).then_some(entry)
    }
}

/// One addon's history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Oldest first.
    pub entries: Vec<HistoryEntry>,
    /// The UID of each Secret by its name, with any that an interrupted write left behind.
    pub secrets: BTreeMap<String, String>,
}

/// Every addon's, by the value of its label.
#[derive(Clone, Default, PartialEq)]
pub struct Histories(BTreeMap<String, History>);

impl Histories {
    pub fn add(&mut self, secret: Metadata) {
        let label = secret
            .labels
            .get(HISTORY_LABEL)
            .cloned()
            .unwrap_or_default();
        let history = self.0.entry(label).or_default();
        history.entries.extend(HistoryEntry::decode(&secret));
        history.entries.sort_by_key(|entry| entry.number);
        history.secrets.insert(secret.name, secret.uid);
    }

    pub fn of(&self, addon: &AddonKey) -> History {
        let mut history = self.0.get(&label_value(addon)).cloned().unwrap_or_default();
        // A copy that someone made keeps the label.
        let prefix = format!("{}.v", head_name(addon));
        history.secrets.retain(|name, _| name.starts_with(&prefix));
        history
    }
}

impl History {
    pub fn numbered(&self, number: u64) -> Option<&HistoryEntry> {
        self.entries.iter().find(|entry| entry.number == number)
    }

    pub fn last_of(&self, revision: &Revision) -> Option<&HistoryEntry> {
        self.entries
            .iter()
            .rfind(|entry| entry.revision == *revision)
    }

    /// The revision that was last applied whole.
    pub fn running(&self, lifecycle: &Lifecycle) -> Option<&HistoryEntry> {
        match lifecycle {
            Lifecycle::Held(hold) => self.held_at(hold),
            _ => self.last_of(&lifecycle.running()?.revision),
        }
    }

    pub fn held_at(&self, hold: &Hold) -> Option<&HistoryEntry> {
        let numbered = self.numbered(hold.number);
        numbered
            .filter(|entry| entry.revision == hold.to.revision)
            .or_else(|| self.last_of(&hold.to.revision))
    }

    pub fn rejected_by(&self, hold: &Hold) -> Option<&HistoryEntry> {
        let mut entries = self.entries.iter();
        entries.rfind(|entry| hold.rejects(&entry.revision))
    }

    /// It passes over a Secret whose annotation cannot be read, since that has taken the name.
    pub fn next_number(&self) -> u64 {
        let taken = self
            .secrets
            .keys()
            .filter_map(|name| name.rsplit_once(".v")?.1.parse().ok());
        let numbers = self.entries.iter().map(|entry| entry.number).chain(taken);
        numbers.max().unwrap_or(0).saturating_add(1)
    }

    /// Where a rollback goes from revision number `from`: to the last earlier one that was seen
    /// Ready, or else to the one before. It never goes to one of `rejected`.
    pub fn rollback_target(&self, from: u64, rejected: &[&Revision]) -> Option<&HistoryEntry> {
        let earlier = || {
            self.entries
                .iter()
                .rev()
                .filter(|entry| entry.number < from && !rejected.contains(&&entry.revision))
        };
        earlier()
            .find(|entry| entry.is_good())
            .or_else(|| earlier().next())
    }

    /// The Secrets to delete so that `limit` revisions stay, each head before its parts. Those that
    /// are `needed` and the last that was seen Ready stay whatever the limit, unless that is 0.
    pub fn to_evict(&self, limit: usize, needed: &[u64]) -> Vec<(String, String)> {
        let ready = self.entries.iter().rfind(|entry| entry.is_good());
        let (mut kept, others): (Vec<_>, Vec<_>) = self.entries.iter().rev().partition(|entry| {
            limit > 0 && (needed.contains(&entry.number) || Some(*entry) == ready)
        });
        kept.extend(others.into_iter().take(limit.saturating_sub(kept.len())));
        let is_kept = |name: &String| {
            kept.iter().any(|entry| {
                entry.secret_name() == *name
                    || entry.parts.contains(name)
                    || name.starts_with(&entry.secrets_prefix())
            })
        };
        self.secrets
            .iter()
            .filter(|(name, _)| !is_kept(name))
            .map(|(name, uid)| (name.clone(), uid.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One revision for each letter: seen `R`eady, `n`ot, or Ready and rolled `b`ack.
    fn history(letters: &str) -> History {
        let mut history = History::default();
        for (letter, number) in letters.chars().zip(1..) {
            let marks = match letter {
                'R' => vec![Mark::SeenReady],
                'b' => vec![Mark::SeenReady, Mark::RolledBack],
                _ => Vec::new(),
            };
            let entry = HistoryEntry {
                number,
                marks: marks
                    .into_iter()
                    .map(|mark| (mark, String::new()))
                    .collect(),
                ..HistoryEntry::default()
            };
            history
                .secrets
                .insert(entry.secret_name(), number.to_string());
            history.entries.push(entry);
        }
        history
    }

    #[test]
    fn a_rollback_goes_to_the_last_revision_that_worked() {
        for (letters, from, target) in [
            ("RRn", 3, Some(2)),
            ("Rnn", 3, Some(1)),
            ("nnn", 3, Some(2)),
            ("Rbn", 3, Some(1)),
            ("RRR", 2, Some(1)),
            ("R", 1, None),
        ] {
            let found = history(letters)
                .rollback_target(from, &[])
                .map(|entry| entry.number);
            assert_eq!(found, target, "{letters}");
        }
    }

    #[test]
    fn eviction_spares_the_last_ready_revision_and_those_in_use() {
        for (letters, limit, needed, evicted) in [
            ("RRRR", 2, 4, "12"),
            ("Rnnn", 2, 4, "23"),
            ("Rnnn", 1, 4, "23"),
            ("nnnn", 3, 1, "2"),
            ("Rbnn", 2, 4, "23"),
            ("Rn", 0, 2, "12"),
            ("Rn", 5, 2, ""),
        ] {
            let history = history(letters);
            let found: String = history
                .to_evict(limit, &[needed])
                .iter()
                .map(|(_, uid)| uid.as_str())
                .collect();
            assert_eq!(found, evicted, "{letters} {limit}");
        }
    }
}
