//! An addon's revisions, as `history` shows them, and the hold that a rollback leaves.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::style::{Colour, Style, lines};
use super::table::Table;
use crate::addon::history::{History, HistoryEntry, Mark};
use crate::addon::lifecycle::Hold;
use crate::addon::provenance::{Provenance, SignedOverrides, Signoff};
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
    #[serde(flatten)]
    provenance: Provenance,
    /// Why it failed or was rolled back, or why the current one is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    /// The last revision before it that has the same manifest with other overrides.
    #[serde(
        rename = "onlyOverridesDifferFrom",
        skip_serializing_if = "Option::is_none"
    )]
    twin: Option<u64>,
}

impl HistoryReport {
    pub fn new(history: &History, current: Option<u64>) -> Self {
        let twin = |entry: &HistoryEntry| {
            let mut earlier = history
                .entries
                .iter()
                .rev()
                .filter(|it| it.number < entry.number);
            let twin = earlier.find(|it| it.revision.is_published_as(&entry.revision))?;
            (twin.revision != entry.revision).then_some(twin.number)
        };
        let rows = history.entries.iter().map(|entry| Row {
            twin: twin(entry),
            revision: entry.number,
            time: entry.time.clone(),
            version: entry.version.clone(),
            hash: entry.revision.manifest_hash.clone(),
            channel: entry.channel.clone(),
            status: entry.status(),
            current: Some(entry.number) == current,
            provenance: entry.provenance(),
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
        // A terminal has no room for columns that are empty.
        let is_signed = |row: &Row| !row.provenance.channel.signer.is_empty();
        let shows_signer = !is_brief(style) || self.revisions.iter().any(is_signed);
        let mut header = vec!["REVISION", "TIME", "VERSION", "HASH", "STATUS", "ACTOR"];
        if shows_signer {
            header.extend(["SIGNER", "COMMIT"]);
        }
        header.push("CHANNEL");
        let mut table = Table::new(&header);
        for row in &self.revisions {
            let status = format!(
                "{}{}",
                row.status,
                if row.current { " (current)" } else { "" }
            );
            let mut cells = vec![
                row.revision.to_string(),
                row.time.clone(),
                row.version.clone(),
                style.hash(&row.hash),
                status,
                row.provenance.actor.clone(),
            ];
            if shows_signer {
                let signoff = &row.provenance.channel;
                cells.extend([signer(signoff, style), commit(signoff, style)]);
            }
            cells.push(row.channel.clone());
            table.row(cells);
        }
        let notes = lines(self.revisions.iter().flat_map(|row| row.notes(style)));
        let gap = if notes.is_empty() { "" } else { "\n" };
        table.render(style.width) + gap + &notes
    }
}

impl Row {
    /// The lines that go below the table.
    fn notes(&self, style: Style) -> Vec<String> {
        let mut notes = Vec::from_iter(self.cause.clone());
        if let Some(twin) = self.twin {
            notes.push(format!(
                "it differs from revision {twin} only in its overrides or values"
            ));
        }
        if !self.provenance.first_actor.is_empty() {
            notes.push(format!("first applied by {}", self.provenance.first_actor));
        }
        for SignedOverrides { file, signoff } in &self.provenance.overrides {
            let mut note = format!(
                "overrides from {file}, signed by {}",
                signer(signoff, style)
            );
            if !signoff.commit.is_empty() {
                note += &format!(" at commit {}", commit(signoff, style));
            }
            notes.push(note);
        }
        let numbered = |note| format!("revision {}: {note}", self.revision);
        notes.into_iter().map(numbered).collect()
    }
}

fn is_brief(style: Style) -> bool {
    style.width.is_some() && !style.wide
}

/// People get the start of the fingerprint, and the whole comment.
fn signer(signoff: &Signoff, style: Style) -> String {
    let signer = &signoff.signer;
    let (fingerprint, comment) = signer.split_at(signer.find(' ').unwrap_or(signer.len()));
    match is_brief(style) {
        true => format!("{fingerprint:.19}{comment}"),
        false => signer.clone(),
    }
}

/// As `git describe --dirty` has it.
fn commit(signoff: &Signoff, style: Style) -> String {
    let (commit, suffix) = (&signoff.commit, if signoff.dirty { "-dirty" } else { "" });
    match is_brief(style) {
        true => format!("{commit:.12}{suffix}"),
        false => format!("{commit}{suffix}"),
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
