//! What `diff` prints.

use super::changes::{ActionKind, AddonChanges, ChangeKind, Changes, ObjectChange};
use super::plan::orphan_note;
use super::style::{Colour, Style, lines};
use crate::k8s::text::printable;

impl Changes {
    pub fn render_diff(&self, style: Style) -> String {
        let mut parts: Vec<String> = self
            .addons
            .iter()
            .filter_map(|addon| addon.render_diff(style))
            .collect();
        if !self.orphans.is_empty() {
            parts.push(lines(
                self.orphans.iter().map(|orphan| orphan_note(&orphan.name)),
            ));
        }
        parts.join("\n")
    }
}

impl AddonChanges {
    fn render_diff(&self, style: Style) -> Option<String> {
        let is_bare = self.objects.is_empty() && self.nodes.is_empty() && self.helm.is_empty();
        let what = match self.action {
            ActionKind::Rollback => "roll back",
            ActionKind::Upgrade if self.finishes => "finish the upgrade, which is Ready",
            ActionKind::None | ActionKind::Hold if self.held.is_some() => "rolled back",
            ActionKind::Install | ActionKind::Upgrade if is_bare => "only its record would change",
            ActionKind::Install => "install",
            ActionKind::Upgrade => "upgrade",
            ActionKind::Remove => "remove",
            ActionKind::Wait => &format!("later, as {}", self.reason),
            ActionKind::Hold if self.due => &format!("not checked, as {}", self.reason),
            ActionKind::Fail => "fails",
            ActionKind::Adopt => "adopt, which changes none of its objects",
            _ if is_bare && self.overrides.is_empty() => return None,
            ActionKind::None | ActionKind::Hold => "current",
        };
        let mut text =
            style.paint(Colour::Bold, &format!("addon {:?}: {what}", self.key.name)) + "\n";
        text += &lines(self.rollback_notes().map(|note| format!("  {note}")));
        text += &lines(super::overrides::describe(&self.overrides).map(|line| format!("  {line}")));
        text += &lines(self.helm.iter().map(|it| format!("  {it}")));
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
            ChangeKind::Keep => (Colour::Cyan, "keep"),
            ChangeKind::Hook => (Colour::Green, "run hook"),
            ChangeKind::Skip => (Colour::Cyan, "skip"),
            ChangeKind::Release => (Colour::Yellow, "release"),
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
        if self.change != ChangeKind::Create || style.wide {
            text += &style.diff(self.diff.as_deref().unwrap_or_default());
        }
        text
    }
}
