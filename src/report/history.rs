//! An addon's revisions, as `history` shows them, and the hold that a rollback leaves.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::style::{Colour, Style, lines};
use super::table::Table;
use crate::addon::history::{History, Mark};
use crate::addon::lifecycle::Hold;
use crate::k8s::object::{Object, ObjectId};
use crate::plan::diff::{MaskedDiff, Masking};
use crate::plan::object_diff::{DiffDetail, ObjectDiff};

#[derive(Serialize)]
pub struct HistoryReport {
    revisions: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    revision: u64,
    time: String,
    version: String,
    hash: String,
    channel: String,
    status: &'static str,
    current: bool,
    /// Why it failed or was rolled back, or why the current one is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

impl HistoryReport {
    pub fn new(history: &History, current: Option<u64>) -> Self {
        let rows = history.entries.iter().map(|entry| Row {
            revision: entry.number,
            time: entry.time.clone(),
            version: entry.version.clone(),
            hash: entry.revision.manifest_hash.clone(),
            channel: entry.channel.clone(),
            status: entry.status(),
            current: Some(entry.number) == current,
            cause: entry.marks.get(&Mark::Cause).cloned(),
        });
        Self {
            revisions: rows.collect(),
        }
    }

    pub fn render(&self, style: Style) -> String {
        if self.revisions.is_empty() {
            return "No revision is saved yet; `channels apply channel URL --yes` saves the current one\n".to_owned();
        }
        let mut table = Table::new(&["REVISION", "TIME", "VERSION", "HASH", "STATUS", "CHANNEL"]);
        for row in &self.revisions {
            let status = format!(
                "{}{}",
                row.status,
                if row.current { " (current)" } else { "" }
            );
            table.row(vec![
                row.revision.to_string(),
                row.time.clone(),
                row.version.clone(),
                style.hash(&row.hash),
                status,
                row.channel.clone(),
            ]);
        }
        let cause = |row: &Row| {
            Some(format!(
                "revision {}: {}",
                row.revision,
                row.cause.as_ref()?
            ))
        };
        let causes = lines(self.revisions.iter().filter_map(cause));
        let gap = if causes.is_empty() { "" } else { "\n" };
        table.render(style.width) + gap + &causes
    }
}

/// How the current revision differs from another.
#[derive(Serialize)]
pub struct RevisionDiff {
    from: u64,
    to: u64,
    objects: Vec<ChangedObject>,
}

#[derive(Serialize)]
struct ChangedObject {
    #[serde(flatten)]
    id: ObjectId,
    change: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
}

impl RevisionDiff {
    /// Takes each revision's number and objects.
    pub fn new(from: (u64, &[Object]), to: (u64, &[Object])) -> Self {
        let mut pairs: BTreeMap<&ObjectId, [Option<&Object>; 2]> = BTreeMap::new();
        for (side, objects) in [from.1, to.1].into_iter().enumerate() {
            objects
                .iter()
                .for_each(|object| pairs.entry(&object.id).or_default()[side] = Some(object));
        }
        let objects = pairs.into_iter().filter_map(|(id, sides)| {
            let masking = Masking::new(id, sides.iter().flatten().any(|it| it.is_decrypted));
            let (change, diff) = match sides.map(|side| side.map(Object::value)) {
                [Some(before), Some(after)] => (
                    "changed",
                    Some(
                        ObjectDiff::new(
                            id,
                            MaskedDiff::new(masking, before, after),
                            DiffDetail::Full,
                        )
                        .text()?
                        .to_string(),
                    ),
                ),
                [None::<Value>, _] => ("added", None),
                [_, None] => ("removed", None),
            };
            Some(ChangedObject {
                id: id.clone(),
                change,
                diff,
            })
        });
        Self {
            from: from.0,
            to: to.0,
            objects: objects.collect(),
        }
    }

    pub fn render(&self, style: Style) -> String {
        let same = if self.objects.is_empty() {
            ": no difference"
        } else {
            ""
        };
        let mut text = style.paint(
            Colour::Bold,
            &format!("revision {} → {} (current){same}", self.from, self.to),
        ) + "\n";
        for ChangedObject { id, change, diff } in &self.objects {
            text += &format!(
                "  {}\n",
                style.paint(Colour::Yellow, &format!("{change} {id}"))
            );
            text += &style.diff(diff.as_deref().unwrap_or_default());
        }
        text
    }
}

/// A rollback that is in force, in JSON output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    revision: u64,
    version: String,
    hash: String,
    rejected_version: String,
    rejected_hash: String,
    automatic: bool,
    pub message: String,
}

impl Held {
    pub fn new(hold: &Hold, message: String) -> Self {
        Self {
            revision: hold.number,
            version: hold.to.version.clone(),
            hash: hold.to.revision.manifest_hash.clone(),
            rejected_version: hold.rejected.version.clone(),
            rejected_hash: hold.rejected.revision.manifest_hash.clone(),
            automatic: hold.cause.is_some(),
            message,
        }
    }
}
