//! What `apply` and `delete` print. Scripts read kOps's table, so anything more goes below it.

use super::changes::{ActionKind, AddonChanges, Changes};
use super::object_changes::{ChangeKind, ObjectChange};
use super::style::{Style, lines};
use super::table::Table;
use crate::k8s::text::counted;
use crate::plan::outcome::Outcome;

pub fn orphan_note(name: &str) -> String {
    format!(
        "addon {name:?} is an orphan: its channel no longer lists it; --remove-orphans or `channels delete addon` removes it"
    )
}

impl AddonChanges {
    fn is_in_table(&self) -> bool {
        self.pki || (self.due && self.action != ActionKind::Hold && !self.finishes)
    }

    fn notes(&self) -> Vec<String> {
        let name = &self.key.name;
        let mut notes = Vec::new();
        match self.action {
            ActionKind::Wait => notes.push(format!("Hold {name:?}: {}", self.reason)),
            ActionKind::Hold if self.due => notes.push(format!("Hold {name:?}: {}", self.reason)),
            ActionKind::Remove => notes.push(format!("Remove {name:?}")),
            ActionKind::Upgrade if self.finishes => {
                notes.push(format!("Finish the upgrade of {name:?}, which is Ready"))
            }
            _ => {}
        }
        let verb = match self.action {
            ActionKind::Rollback => "Roll back",
            _ if self.held.is_some() => "Hold",
            _ => "Protect",
        };
        notes.extend(
            self.rollback_notes()
                .map(|note| format!("{verb} {name:?}: {note}")),
        );
        notes.extend(
            self.helm
                .iter()
                .map(|it| format!("Take over {name:?}: {it}")),
        );
        let is_changing = matches!(
            self.action,
            ActionKind::Install
                | ActionKind::Upgrade
                | ActionKind::Rollback
                | ActionKind::Remove
                | ActionKind::Wait
        );
        for object @ ObjectChange {
            id, change, reason, ..
        } in &self.objects
        {
            notes.extend(
                object
                    .notes
                    .iter()
                    .map(|note| format!("Update {id} of {name:?}: {note}")),
            );
            notes.push(match change {
                ChangeKind::Release if self.action == ActionKind::Remove => {
                    format!("  release {id}: {reason}")
                }
                ChangeKind::Release => format!("Release {id} from {name:?}: {reason}"),
                ChangeKind::Prune if self.action == ActionKind::Remove => format!("  delete {id}"),
                ChangeKind::Keep if self.action == ActionKind::Remove => {
                    format!("  keep {id}: {reason}")
                }
                ChangeKind::Prune => format!("Prune {id} from {name:?}"),
                ChangeKind::Keep if is_changing => format!("Keep {id} of {name:?}: {reason}"),
                ChangeKind::Hook => format!("Run hook {id} of {name:?}: {reason}"),
                ChangeKind::Skip => format!("Skip {id} of {name:?}: {reason}"),
                ChangeKind::Recreate => format!("Recreate {id} of {name:?}"),
                ChangeKind::Update
                    if self.action == ActionKind::None
                        && reason.is_empty()
                        && object.notes.is_empty() =>
                {
                    format!("Apply {id} for {name:?}, which takes it over from another addon")
                }
                ChangeKind::Create | ChangeKind::Update if reason.starts_with("drift") => {
                    format!("Restore {id} of {name:?} ({reason})")
                }
                _ => continue,
            });
        }
        notes.extend(
            self.nodes
                .iter()
                .map(|node| format!("Mark Node {node} for rolling, for {name:?}")),
        );
        notes
    }

    fn has_work(&self) -> bool {
        self.is_in_table()
            || self.helm.iter().any(|it| it.retires)
            || self.finishes
            || self.action == ActionKind::Remove
            || self.objects.iter().any(ObjectChange::is_write)
    }
}

impl Changes {
    /// `unconfirmed` is the verb to use if `--yes` was not given.
    pub fn render_plan(&self, style: Style, unconfirmed: Option<&str>) -> String {
        let has_work = self.addons.iter().any(AddonChanges::has_work);
        let is_due = self.addons.iter().any(|addon| addon.due);
        let idle = if has_work || is_due || !self.errors.is_empty() {
            ""
        } else {
            "No update required\n"
        };
        let confirm = unconfirmed
            .filter(|_| has_work)
            .map(|verb| format!("Must specify --yes to {verb}\n"));
        let notes = lines(self.addons.iter().flat_map(AddonChanges::notes));
        let parts = [
            idle.to_owned() + &self.table(style),
            notes,
            confirm.unwrap_or_default(),
        ];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn table(&self, style: Style) -> String {
        let header = [
            "NAME",
            "CURRENT",
            "UPDATE",
            "PKI",
            "NAMESPACE",
            "VERSION",
            "OBJECTS",
        ];
        let mut table = Table::new(&header[..if style.wide { 7 } else { 4 }]);
        let shows_versions = !style.wide
            && style.width.is_some()
            && self
                .addons
                .iter()
                .any(|addon| addon.is_in_table() && !addon.versions.is_empty());
        if shows_versions {
            table = Table::new(&[&header[..4], &["VERSION"]].concat());
        }
        let rows: Vec<&AddonChanges> = self
            .addons
            .iter()
            .filter(|addon| addon.is_in_table())
            .collect();
        for addon in &rows {
            let sent = addon.objects.iter().filter(|object| {
                matches!(
                    object.change,
                    ChangeKind::Create | ChangeKind::Update | ChangeKind::Recreate
                )
            });
            let pki = if addon.pki { "yes" } else { "no" };
            let cells = [
                &addon.key.name,
                &style.hash(&addon.current),
                &style.hash(&addon.update),
                pki,
                if shows_versions {
                    &addon.versions
                } else {
                    &addon.key.namespace
                },
                &addon.versions,
                &sent.count().to_string(),
            ];
            table.row(cells.map(str::to_owned).into());
        }
        if rows.is_empty() {
            String::new()
        } else {
            table.render(style.width)
        }
    }

    /// What is worth knowing and is no part of the work: for the log.
    pub fn remarks(&self, with_drift: bool) -> Vec<String> {
        let mut remarks = self.warnings.clone();
        remarks.extend(self.orphans.iter().map(|orphan| orphan_note(&orphan.name)));
        for addon in &self.addons {
            for ObjectChange {
                id, change, reason, ..
            } in &addon.objects
            {
                match change {
                    ChangeKind::Drift if with_drift => remarks.push(format!(
                        "addon {:?}: drift: {id}: {reason}; --drift correct puts it back",
                        addon.key.name
                    )),
                    ChangeKind::Keep if addon.action == ActionKind::None => remarks.push(format!(
                        "addon {:?}: {id} is kept: {reason}",
                        addon.key.name
                    )),
                    _ => {}
                }
            }
        }
        remarks
    }
}

pub fn render_outcome(outcome: &Outcome) -> String {
    let named = |verb: &str, keys: &[crate::addon::record::AddonKey]| {
        let mut lines: Vec<String> = keys
            .iter()
            .map(|key| format!("{verb} {:?}", key.name))
            .collect();
        lines.sort();
        lines
    };
    let rolled_back: Vec<_> = outcome
        .rolled_back
        .iter()
        .map(|(key, _)| key.clone())
        .collect();
    let mut updated = outcome.updated.clone();
    updated.retain(|key| !rolled_back.contains(key) && !outcome.finished.contains(key));
    let skipped = outcome
        .skipped
        .iter()
        .map(|(id, guard)| format!("Kept {id} after all: {guard}"));
    let restored = (!outcome.corrected.is_empty())
        .then(|| format!("Restored {}", counted(outcome.corrected.len(), "object")));
    // `Updated` and `Removed` stand for the rest of an addon's plan.
    let is_unconfirmed =
        |addon| !outcome.updated.contains(addon) && !outcome.removed.contains(addon);
    let deleted = outcome
        .deleted
        .iter()
        .filter(|(addon, _)| is_unconfirmed(addon))
        .count();
    let taken_over = outcome
        .applied
        .iter()
        .filter(|applied| {
            !outcome.corrected.contains(applied)
                && outcome.first_error_of(&applied.0).is_none()
                && is_unconfirmed(&applied.0)
        })
        .count();
    let taken_over = (taken_over > 0).then(|| format!("Applied {}", counted(taken_over, "object")));
    let released = outcome
        .released
        .iter()
        .filter(|(addon, _)| is_unconfirmed(addon))
        .count();
    let released = (released > 0).then(|| format!("Released {}", counted(released, "object")));
    let deleted = (deleted > 0).then(|| format!("Deleted {}", counted(deleted, "object")));
    lines(
        skipped
            .chain(restored)
            .chain(taken_over)
            .chain(deleted)
            .chain(released)
            .chain(named("Updated", &updated))
            .chain(named("Finished the upgrade of", &outcome.finished))
            .chain(named("Rolled back", &rolled_back))
            .chain(named("Removed", &outcome.removed))
            .chain(outcome.retired.iter().cloned())
            .chain(
                outcome
                    .hooks
                    .iter()
                    .filter(|hook| hook.retry_at.is_none())
                    .map(|hook| {
                        format!(
                            "{:?} waits for its {}; --wait, the loop or another apply goes on from there",
                            hook.addon.name, hook.message
                        )
                    }),
            ),
    )
}
