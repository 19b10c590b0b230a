//! What `apply` and `delete` print. Scripts read kOps's table, so anything more goes below it.

use super::changes::{ActionKind, AddonChanges, Changes};
use super::object_changes::{ChangeKind, ObjectChange};
use super::style::{Style, lines};
use super::table::Table;
use crate::k8s::text::counted;
use crate::plan::outcome::{Event, Outcome};

pub(super) const ONLY_OVERRIDES: &str =
    "the manifest is the same, and only its overrides or values differ";

pub fn orphan_note(name: &str) -> String {
    format!(
        "addon {name:?} is an orphan: its channel no longer lists it; --remove-orphans or `channels delete addon` removes it"
    )
}

impl AddonChanges {
    fn is_in_table(&self) -> bool {
        let is_left = self.action == ActionKind::Hold || self.waiting.is_some();
        self.pki || (self.due && !is_left && !self.finishes)
    }

    fn notes(&self) -> Vec<String> {
        let name = &self.key.name;
        let mut notes = Vec::new();
        match self.action {
            ActionKind::Wait if self.waiting.is_some() => notes.push(format!(
                "Hold the upgrade of {name:?}: {}; --now skips the wait",
                self.reason
            )),
            ActionKind::Wait => notes.push(format!("Hold {name:?}: {}", self.reason)),
            ActionKind::Hold if self.due => notes.push(format!("Hold {name:?}: {}", self.reason)),
            ActionKind::Remove => notes.push(format!("Remove {name:?}")),
            ActionKind::Upgrade if self.finishes => {
                notes.push(format!("Finish the upgrade of {name:?}, which is Ready"))
            }
            _ => {}
        }
        if self.only_overrides && self.is_in_table() {
            notes.push(format!("Change {name:?}: {ONLY_OVERRIDES}"));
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
        ) && self.waiting.is_none();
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
                ChangeKind::Disown if self.action == ActionKind::Remove => {
                    format!("  release {id}: {reason}")
                }
                ChangeKind::Disown => format!("Release {id} from {name:?}: {reason}"),
                ChangeKind::Prune if self.action == ActionKind::Remove => format!("  delete {id}"),
                ChangeKind::Keep if self.action == ActionKind::Remove => {
                    format!("  keep {id}: {reason}")
                }
                ChangeKind::Prune => format!("Prune {id} from {name:?}"),
                ChangeKind::Keep if is_changing => format!("Keep {id} of {name:?}: {reason}"),
                ChangeKind::Hook if object.replaces => {
                    format!("Run hook {id} of {name:?}: {reason}; it replaces the one that exists")
                }
                ChangeKind::Hook => format!("Run hook {id} of {name:?}: {reason}"),
                ChangeKind::Delete => format!("Delete {id} of {name:?}: {reason}"),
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
            // Scripts read the hash, and have the note below the table.
            let update = match addon.only_overrides && style.width.is_some() && !style.wide {
                true => "overrides only".to_owned(),
                false => style.hash(&addon.update),
            };
            let cells = [
                &addon.key.name,
                &style.hash(&addon.current),
                &update,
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
    let mut output = Vec::new();
    for (_, event) in outcome.events() {
        if let Event::Kept(id, guard) = event {
            output.push(format!("Kept {id} after all: {guard}"));
        }
    }
    let mut counts = [
        ("Restored", 0),
        ("Applied", 0),
        ("Deleted", 0),
        ("Released", 0),
    ];
    let mut ends = Vec::new();
    for (key, addon) in &outcome.addons {
        let name = &key.name;
        // The end of a change stands for the rest of an addon's plan.
        let is_open = !addon.is_done();
        for event in &addon.events {
            match event {
                Event::Corrected(_) => counts[0].1 += 1,
                Event::Applied(_) if is_open && addon.errors.is_empty() => counts[1].1 += 1,
                Event::Deleted(_) if is_open => counts[2].1 += 1,
                Event::Disowned(_) if is_open => counts[3].1 += 1,
                Event::Updated(_) => ends.push((0, format!("Updated {name:?}"))),
                Event::Finished => ends.push((1, format!("Finished the upgrade of {name:?}"))),
                Event::RolledBack(_) => ends.push((2, format!("Rolled back {name:?}"))),
                Event::Removed => ends.push((3, format!("Removed {name:?}"))),
                Event::Retired(release) => ends.push((
                    4,
                    format!(
                        "Retired the Helm release {}/{}; to undo that: {}",
                        release.namespace,
                        release.name,
                        release.undo_command()
                    ),
                )),
                _ => {}
            }
        }
        if let Some(hook) = addon.hook().filter(|hook| hook.retry_at.is_none()) {
            let how = "--wait, the loop or another apply goes on from there";
            ends.push((5, format!("{name:?} waits for its {}; {how}", hook.message)));
        }
    }
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    output.extend(counts.map(|(verb, count)| format!("{verb} {}", counted(count, "object"))));
    ends.sort();
    ends.dedup();
    lines(
        output
            .into_iter()
            .chain(ends.into_iter().map(|(_, line)| line)),
    )
}
