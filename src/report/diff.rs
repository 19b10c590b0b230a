//! What `diff` prints.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{ActionKind, AddonChanges, Changes};
use super::object_changes::{ChangeKind, ObjectChange};
use super::plan::orphan_note;
use super::style::{Colour, Style, lines};
use crate::addon::overrides::images;
use crate::k8s::text::{counted, printable};

impl Changes {
    /// A summary of each addon and then, unless `only_summary`, its objects.
    pub fn render_diff(&self, style: Style, only_summary: bool) -> String {
        let mut parts: Vec<String> = self
            .addons
            .iter()
            .filter_map(|addon| addon.render_summary(style))
            .collect();
        if !self.orphans.is_empty() {
            parts.push(lines(
                self.orphans.iter().map(|orphan| orphan_note(&orphan.name)),
            ));
        }
        if !only_summary {
            parts.extend(
                self.addons
                    .iter()
                    .filter_map(|addon| addon.render_objects(style)),
            );
        }
        parts.join("\n")
    }
}

impl AddonChanges {
    fn render_summary(&self, style: Style) -> Option<String> {
        let is_bare = self.objects.is_empty() && self.nodes.is_empty() && self.helm.is_empty();
        let what = match self.action {
            ActionKind::Rollback => "roll back",
            ActionKind::Upgrade if self.finishes => "finish the upgrade, which is Ready",
            ActionKind::None | ActionKind::Hold if self.held.is_some() => "rolled back",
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
        text += &lines(
            self.counts()
                .into_iter()
                .chain(self.images())
                .map(|line| format!("  {line}")),
        );
        text.extend(
            self.destructive()
                .map(|line| format!("  {}\n", style.paint(Colour::Red, &line))),
        );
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
            (ChangeKind::Keep, "to leave in place"),
            (ChangeKind::Skip, "to skip"),
        ];
        let counts: Vec<String> = kinds
            .into_iter()
            .filter_map(|(kind, words)| {
                let count = self.objects.iter().filter(|it| it.change == kind).count();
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
                 ..
             }| match change {
                ChangeKind::Hook if *replaces => {
                    Some(format!("deletes the hook {id}, and makes it again"))
                }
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
        objects.chain(self.data_losses.iter().cloned()).chain(nodes)
    }

    fn render_objects(&self, style: Style) -> Option<String> {
        if self.objects.is_empty() && self.nodes.is_empty() {
            return None;
        }
        let mut text =
            style.paint(Colour::Bold, &format!("objects of {:?}:", self.key.name)) + "\n";
        text.extend(self.objects.iter().map(|object| object.render(style)));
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

impl ObjectChange {
    fn render(&self, style: Style) -> String {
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
        };
        let reason = if self.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", self.reason)
        };
        let unchecked = self
            .unchecked
            .as_ref()
            .map(|why| format!(" (unchecked: {why})"))
            .unwrap_or_default();
        let mut text = format!(
            "  {} {}\n",
            style.paint(colour, verb),
            printable(&format!("{}{reason}{unchecked}", self.id))
        );
        text.extend(
            self.notes
                .iter()
                .map(|note| format!("    {}\n", printable(note))),
        );
        // A first install's objects in full would run to megabytes.
        if let Some(diff) = self
            .diff
            .as_ref()
            .filter(|_| self.change != ChangeKind::Create || style.wide)
        {
            if diff.folded > 0 {
                text += &format!(
                    "    {} changed; -o wide shows every line\n",
                    counted(diff.folded, "description")
                );
            }
            text += &style.diff(diff.text().as_deref().unwrap_or_default());
        }
        text
    }
}
