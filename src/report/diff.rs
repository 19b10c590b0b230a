//! What `diff` prints.

use super::changes::{AddonChanges, Changes, Fate, ObjectChange, Verb};
use super::plan::orphan_note;
use super::style::{Colour, Style, lines};
use crate::text::printable;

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
        let is_bare = self.objects.is_empty() && self.nodes.is_empty();
        let what = match self.action {
            Verb::Install | Verb::Upgrade if is_bare => "only its record would change",
            Verb::Install => "install",
            Verb::Upgrade => "upgrade",
            Verb::Remove => "remove",
            Verb::Wait | Verb::Hold if self.due => &format!("not checked, as {}", self.reason),
            _ if is_bare => return None,
            Verb::Fail => "fails",
            Verb::Adopt | Verb::None | Verb::Wait | Verb::Hold => "current",
        };
        let mut text =
            style.paint(Colour::Bold, &format!("addon {:?}: {what}", self.key.name)) + "\n";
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
            Fate::Create => (Colour::Green, "create"),
            Fate::Update => (Colour::Yellow, "change"),
            Fate::Recreate => (Colour::Red, "recreate"),
            Fate::Prune => (Colour::Red, "prune"),
            Fate::Keep => (Colour::Cyan, "keep"),
            Fate::Drift => (Colour::Yellow, "drift"),
            Fate::Unknown => (Colour::Cyan, "resend"),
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
        // A first install's objects in full would run to megabytes.
        for line in self
            .diff
            .iter()
            .filter(|_| self.change != Fate::Create || style.wide)
            .flat_map(|diff| diff.lines())
        {
            let line = match line.chars().next() {
                Some('+') => style.paint(Colour::Green, line),
                Some('-') => style.paint(Colour::Red, line),
                Some('@') => style.paint(Colour::Cyan, line),
                _ => printable(line).into_owned(),
            };
            text.extend([&line, "\n"]);
        }
        text
    }
}
