//! What `diff` prints.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{ActionKind, AddonChanges, Changes};
use super::folding::Folding;
use super::object_changes::{ChangeKind, ObjectChange};
use super::plan::{ONLY_OVERRIDES, orphan_note};
use super::style::{Colour, Style, lines};
use crate::addon::channel::RollingUpdate;
use crate::addon::overrides::images;
use crate::k8s::text::{counted, printable, wrapped};
use crate::plan::edits::{Edit, SEE_WIDE};
use crate::plan::read_only::NO_DRY_RUN;

/// Where there is no terminal, a list of names is broken at this many columns.
const WIDTH: usize = 120;

impl Changes {
    /// A summary of each addon and then, unless `only_summary`, its objects.
    pub fn render_diff(&self, style: Style, only_summary: bool) -> String {
        let mut parts = self.summaries(style);
        parts.extend(
            self.unchecked
                .map(|note| style.paint(Colour::Yellow, note) + "\n"),
        );
        for addon in self.addons.iter().filter(|_| !only_summary) {
            let title = style.paint(Colour::Bold, &format!("objects of {:?}:", addon.key.name));
            parts.extend(
                addon
                    .render_objects(style)
                    .map(|it| format!("{title}\n{it}")),
            );
        }
        parts.join("\n")
    }

    pub(super) fn summaries(&self, style: Style) -> Vec<String> {
        let addons = self.addons.iter();
        let mut parts = Vec::from_iter(addons.filter_map(|it| it.render_summary(style)));
        if !self.orphans.is_empty() {
            parts.push(lines(self.orphans.iter().map(|it| orphan_note(&it.name))));
        }
        parts
    }
}

impl AddonChanges {
    fn render_summary(&self, style: Style) -> Option<String> {
        let is_bare = self.objects.is_empty()
            && self.helm.is_empty()
            && self.nodes.is_empty()
            && self.marks.is_none()
            && !self.may_differ;
        let what = match self.action {
            ActionKind::Rollback => "roll back",
            ActionKind::Upgrade if self.finishes => "finish the upgrade, which is Ready",
            ActionKind::None | ActionKind::Hold if self.held.is_some() => "rolled back",
            ActionKind::None | ActionKind::Upgrade if is_bare && !self.settings.is_empty() => {
                "only its settings change"
            }
            ActionKind::Install | ActionKind::Upgrade if is_bare => "only its record would change",
            ActionKind::Install => "install",
            ActionKind::Upgrade => "upgrade",
            ActionKind::Remove => "remove",
            ActionKind::Wait if self.waiting.is_some() => {
                &format!("later, as {}; --now shows the upgrade", self.reason)
            }
            ActionKind::Wait => &format!("later, as {}", self.reason),
            ActionKind::Hold if self.due => &format!("not checked, as {}", self.reason),
            ActionKind::Fail => "fails",
            ActionKind::Adopt => "adopt, which changes none of its objects",
            _ if is_bare && self.overrides.is_empty() => return None,
            ActionKind::None | ActionKind::Hold => "current",
        };
        let mut text =
            style.paint(Colour::Bold, &format!("addon {:?}: {what}", self.key.name)) + "\n";
        if self.due && !self.versions.is_empty() {
            text += &lines([format!("  version: {}", self.versions)]);
        }
        if self.only_overrides {
            text += &format!("  {ONLY_OVERRIDES}\n");
        }
        let facts = self.remarks.iter().cloned().chain(self.counts());
        text += &lines(facts.chain(self.images()).map(|line| format!("  {line}")));
        text.extend(
            self.destructive()
                .map(|line| format!("  {}\n", style.paint(Colour::Red, &line))),
        );
        text += &lines(self.settings.iter().map(|it| format!("  {it}")));
        for ObjectChange { id, rights, .. } in
            self.objects.iter().filter(|it| !it.rights.is_empty())
        {
            let line = format!("{id} grants {}", rights.join("; "));
            text += &format!("  {}\n", style.paint(Colour::Yellow, &line));
        }
        text += &lines(self.objects.iter().filter_map(|it| {
            Some(format!(
                "  CRD {}: {}",
                it.id.name,
                it.schema.as_ref()?.counts()?
            ))
        }));
        text += &lines(self.rollback_notes().map(|note| format!("  {note}")));
        text += &lines(super::overrides::describe(&self.overrides).map(|line| format!("  {line}")));
        text += &lines(self.helm.iter().map(|it| format!("  {it}")));
        Some(text)
    }

    /// As in `objects: 3 to create, 1 to prune`.
    fn counts(&self) -> Option<String> {
        let kinds = [
            (ChangeKind::Create, "to create"),
            (ChangeKind::Update, "to change"),
            (ChangeKind::Recreate, "to recreate"),
            (ChangeKind::Prune, "to prune"),
            (ChangeKind::Delete, "to delete"),
            (ChangeKind::Disown, "to release"),
            (ChangeKind::Hook, "to run as hooks"),
            (ChangeKind::Drift, "with drift"),
            (ChangeKind::Unknown, "to send again"),
            (ChangeKind::Uncompared, "not compared"),
            (ChangeKind::Keep, "to leave in place"),
            (ChangeKind::Skip, "to skip"),
        ];
        let counts: Vec<String> = kinds
            .into_iter()
            .filter_map(|(kind, words)| {
                let all = self.objects.iter().chain(&self.refused);
                let count = all.filter(|it| it.change == kind).count();
                (count > 0).then(|| format!("{count} {words}"))
            })
            .collect();
        (!counts.is_empty()).then(|| format!("objects: {}", counts.join(", ")))
    }

    /// A line for each image that an object which is written gains or loses.
    fn images(&self) -> Vec<String> {
        let mut tags: BTreeMap<&str, [BTreeSet<&str>; 2]> = BTreeMap::new();
        for diff in self
            .objects
            .iter()
            .chain(&self.refused)
            .filter(|it| it.is_write())
            .filter_map(|it| it.diff.as_ref())
        {
            for side in 0..2 {
                for (name, tag) in diff.images[side]
                    .difference(&diff.images[1 - side])
                    .map(|image| images::split(image))
                {
                    tags.entry(name).or_default()[side].insert(if tag.is_empty() {
                        "latest"
                    } else {
                        &tag[1..]
                    });
                }
            }
        }
        let line = |(name, sides): (&str, [BTreeSet<&str>; 2])| match sides
            .map(|tags| Vec::from_iter(tags).join(", "))
        {
            [before, after] if before.is_empty() => format!("image {name}: {after} is added"),
            [before, after] if after.is_empty() => format!("image {name}: {before} is dropped"),
            [before, after] => format!("image {name}: {before} → {after}"),
        };
        tags.into_iter().map(line).collect()
    }

    /// What is deleted or replaced.
    fn destructive(&self) -> impl Iterator<Item = String> {
        let objects = self.objects.iter().filter_map(
            |ObjectChange {
                 id,
                 change,
                 replaces,
                 reason,
                 ..
             }| match change {
                ChangeKind::Hook if *replaces => {
                    Some(format!("deletes the hook {id}, and makes it again"))
                }
                ChangeKind::Prune if !reason.is_empty() => Some(format!("deletes {id} ({reason})")),
                ChangeKind::Prune | ChangeKind::Delete => Some(format!("deletes {id}")),
                ChangeKind::Recreate => Some(format!("deletes {id}, and makes it again")),
                _ => None,
            },
        );
        let nodes = (!self.nodes.is_empty()).then(|| {
            format!(
                "marks {} for a rolling update",
                counted(self.nodes.len(), "node")
            )
        });
        let marks = self.marks.map(|which| {
            let nodes = match which {
                RollingUpdate::ControlPlane => "the control plane's nodes",
                RollingUpdate::Workers => "the worker nodes",
                RollingUpdate::All => "all nodes",
            };
            format!("marks {nodes} for a rolling update")
        });
        let risks = self.objects.iter().flat_map(|object| {
            let risks = object.schema.iter().flat_map(|it| &it.risks);
            risks.map(|risk| format!("CRD {} could lose data: {risk}", object.id.name))
        });
        let losses = self.data_losses.iter().cloned().chain(risks);
        objects.chain(losses).chain(nodes).chain(marks)
    }

    pub(super) fn render_objects(&self, style: Style) -> Option<String> {
        if self.objects.is_empty() && self.nodes.is_empty() {
            return None;
        }
        let (folding, mut text) = (Folding::of(&self.objects), String::new());
        for group in &folding.groups {
            let names = group.names(&self.objects);
            let title = format!("{} objects alike: {names}", group.objects.len());
            let room = style.width.unwrap_or(WIDTH).max(40) - "  change ".len();
            let title = wrapped(&printable(&title), room).join("\n    ");
            text += &format!("  {} {title}\n", style.paint(Colour::Yellow, "change"));
            text += &render_edits(&group.edits, style);
        }
        text.extend(self.objects.iter().map(|it| it.render(&folding, style)));
        text.extend(self.nodes.iter().map(|node| {
            format!(
                "  {} Node {} for rolling\n",
                style.paint(Colour::Yellow, "mark"),
                printable(node)
            )
        }));
        Some(text)
    }
}

fn render_edits(edits: &[&Edit], style: Style) -> String {
    let (mut text, mut place) = (String::new(), "");
    for edit in edits {
        if edit.place != place {
            place = &edit.place;
            text += &(style.paint(Colour::Cyan, &format!("@@ {place} @@")) + "\n");
        }
        text += &style.diff(&edit.lines);
    }
    text
}

impl ObjectChange {
    /// Nothing, if the changes that it shares with others are all there is to say.
    fn render(&self, folding: &Folding, style: Style) -> String {
        let (colour, verb) = match self.change {
            ChangeKind::Create => (Colour::Green, "create"),
            ChangeKind::Update => (Colour::Yellow, "change"),
            ChangeKind::Recreate => (Colour::Red, "recreate"),
            ChangeKind::Prune => (Colour::Red, "prune"),
            ChangeKind::Delete => (Colour::Red, "delete"),
            ChangeKind::Keep => (Colour::Cyan, "keep"),
            ChangeKind::Hook => (Colour::Green, "run hook"),
            ChangeKind::Skip => (Colour::Cyan, "skip"),
            ChangeKind::Disown => (Colour::Yellow, "release"),
            ChangeKind::Drift => (Colour::Yellow, "drift"),
            ChangeKind::Unknown => (Colour::Cyan, "resend"),
            ChangeKind::Uncompared => (Colour::Yellow, "not compared"),
        };
        let reason = if self.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", self.reason)
        };
        // A lack of rights is said once for all.
        let unchecked = self.unchecked.as_ref().filter(|it| *it != NO_DRY_RUN);
        let unchecked = unchecked.map(|why| format!(" (unchecked: {why})"));
        let mut remarks = reason + &unchecked.unwrap_or_default();
        let mut body = lines(self.notes.iter().map(|note| format!("    {note}")));
        body += &render_edits(&folding.own_edits(self), style);
        if let Some(edits) = self.diff.as_ref().and_then(|it| it.edits()) {
            if edits.omitted > 0 {
                body += &format!(
                    "   … {}; {SEE_WIDE}\n",
                    counted(edits.omitted, "more change")
                );
            }
            if let Some(wording) = self.schema.as_ref().and_then(|it| it.wording()) {
                remarks += &format!(" ({wording})");
            }
        } else if let Some(text) = self.diff.as_ref().and_then(|it| it.text()) {
            body += &style.diff(&text);
        }
        let is_plain = self.change == ChangeKind::Update && remarks.is_empty();
        if is_plain && body.is_empty() && folding.has(self) {
            return String::new();
        }
        let title = format!("{}{remarks}", self.id);
        format!(
            "  {} {}\n{body}",
            style.paint(colour, verb),
            printable(&title)
        )
    }
}
