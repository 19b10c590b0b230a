//! The addons of several clusters side by side, as `status --all-contexts` reports them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::addons::NO_ADDONS;
use super::snapshot::{AddonView, StatusSnapshot};
use super::status::StatusReport;
use super::style::{Colour, Style, lines};
use super::table::Table;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::record::AddonKey;
use crate::k8s::text::printable;

/// Beyond this many causes for one addon in one cluster, `-o wide` is needed.
const SHOWN: usize = 3;
/// The room that a cell needs beside its heading, where a narrow terminal stacks the columns.
const CELL_WIDTH: usize = 26;

/// What was read through one context of the kubeconfig.
pub struct Reading {
    pub context: String,
    /// Or why not even the list of its addons is known.
    pub snapshot: Result<StatusSnapshot, String>,
}

pub struct Fleet<'a> {
    pub readings: &'a [Reading],
    /// The addons that were asked for by name.
    pub names: &'a [String],
    pub ready_for: Option<Duration>,
}

#[derive(Serialize)]
pub struct FleetReport {
    pub ready: bool,
    pub clusters: Vec<ClusterRow>,
}

#[derive(Serialize)]
pub struct ClusterRow {
    pub context: String,
    ready: bool,
    pub errors: Vec<String>,
    missing: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<StatusReport>,
}

impl Reading {
    fn addons(&self) -> &[AddonView] {
        self.snapshot.as_ref().map_or(&[], |it| &it.addons)
    }

    fn errors(&self) -> Vec<String> {
        match &self.snapshot {
            Ok(snapshot) => snapshot.errors.clone(),
            Err(why) => vec![why.clone()],
        }
    }

    /// Whether the addon is known not to be there.
    pub fn lacks(&self, name: &str) -> bool {
        self.snapshot.is_ok() && !self.addons().iter().any(|it| it.key.answers_to(name))
    }
}

impl Fleet<'_> {
    pub fn report(&self) -> FleetReport {
        let row = |reading: &Reading| {
            let status = reading.snapshot.as_ref().ok();
            let status = status.map(|it| StatusReport::new(it, self.ready_for));
            let errors = reading.errors();
            let missing = self.missing(reading);
            let is_well = status.as_ref().is_some_and(|it| it.ready);
            ClusterRow {
                context: reading.context.clone(),
                ready: is_well && errors.is_empty() && missing.is_empty(),
                errors,
                missing,
                status,
            }
        };
        let clusters: Vec<ClusterRow> = self.readings.iter().map(row).collect();
        FleetReport {
            ready: clusters.iter().all(|it| it.ready),
            clusters,
        }
    }

    fn missing(&self, reading: &Reading) -> Vec<String> {
        let names: BTreeSet<&String> = self.names.iter().collect();
        let missing = names.into_iter().filter(|name| reading.lacks(name));
        missing.cloned().collect()
    }

    pub fn render(&self, style: Style) -> String {
        let contexts: Vec<&str> = self.readings.iter().map(|it| &*it.context).collect();
        let headings = headings(&contexts, style.wide);
        let addons = self.readings.iter().flat_map(Reading::addons);
        let mut keys = Vec::from_iter(BTreeSet::from_iter(addons.map(|it| &it.key)));
        keys.sort_by_key(|key| &key.name);
        let label = |key: &AddonKey| {
            let is_shared = keys.iter().filter(|it| it.name == key.name).count() > 1;
            match style.wide || is_shared {
                true => format!("{}/{}", key.namespace, key.name),
                false => key.name.clone(),
            }
        };

        let mut header = vec!["NAME"];
        header.extend(headings.iter().map(String::as_str));
        let mut table = Table::new(&header);
        for &key in &keys {
            let mut cells = vec![label(key)];
            cells.extend(self.readings.iter().map(|it| cell(it, key, style)));
            table.row(cells);
        }
        let longest = headings.iter().map(String::len).max().unwrap_or(0);
        let mut text = if !keys.is_empty() {
            table.render(style.width.filter(|width| *width >= longest + CELL_WIDTH))
        } else if self.readings.iter().all(|it| it.snapshot.is_ok()) {
            NO_ADDONS.to_owned()
        } else {
            String::new()
        };

        for (reading, heading) in self.readings.iter().zip(&headings) {
            let mut details = reading.errors();
            let missing = self.missing(reading).into_iter();
            details.extend(missing.map(|name| format!("{name}: it is not installed")));
            for addon in reading.addons() {
                let name = label(&addon.key);
                let causes = self.causes(addon, style).into_iter();
                details.extend(causes.map(|cause| format!("{name}: {cause}")));
            }
            // With no table, nothing else would say that this cluster was read.
            if details.is_empty() && keys.is_empty() && !self.readings.iter().all(is_up) {
                details.push(NO_ADDONS.trim_end().to_owned());
            }
            if details.is_empty() {
                continue;
            }
            if !text.is_empty() {
                text.push('\n');
            }
            text += &match is_up(reading) {
                true => style.paint(Colour::Bold, &format!("{heading}:")),
                false => style.paint(Colour::Red, &format!("{heading} is down:")),
            };
            text.push('\n');
            text += &lines(details.into_iter().map(|detail| format!("  {detail}")));
        }
        text
    }

    /// Why the addon is not well, and what its upgrade waits for.
    fn causes(&self, addon: &AddonView, style: Style) -> Vec<String> {
        let now = jiff::Timestamp::now();
        let shortfall = self
            .ready_for
            .and_then(|length| addon.short_of(length, now));
        if addon.is_well() && shortfall.is_none() && addon.pending.is_none() {
            return Vec::new();
        }
        let mut causes = Vec::from_iter(addon.rollback_note());
        let noted = addon.note.as_ref().map(|note| &note.message);
        let due = addon.pending.iter().filter(|it| Some(&it.message) != noted);
        causes.extend(due.map(DueRevision::to_string));
        causes.extend(addon.causes());
        causes.extend(shortfall);
        if causes.len() > SHOWN && !style.wide {
            let hidden = causes.split_off(SHOWN).len();
            causes.push(format!("and {hidden} more; -o wide shows all"));
        }
        causes
    }
}

fn is_up(reading: &Reading) -> bool {
    reading.snapshot.is_ok()
}

/// As in `1.19.5 Ready (held)`, and empty where the cluster lacks the addon.
fn cell(reading: &Reading, key: &AddonKey, style: Style) -> String {
    if !is_up(reading) {
        return "Down".to_owned();
    }
    let Some(addon) = reading.addons().iter().find(|it| it.key == *key) else {
        return String::new();
    };
    let mut words = vec![addon.version.clone()];
    // kOps's channels give no version, and the hash is then what tells revisions apart.
    if addon.version.is_empty() || style.wide {
        words.push(addon.hash.chars().take(12).collect());
    }
    words.push(addon.health().name().to_owned());
    let has_failed = addon
        .pending
        .as_ref()
        .map(|it| it.reason == DueReason::Failed);
    let mut notes = vec![
        (addon.paused, "paused"),
        (addon.hold.is_some(), "held"),
        (has_failed == Some(true), "failed"),
        (has_failed == Some(false), "pending"),
        (addon.drifted().next().is_some(), "drift"),
    ];
    notes.retain(|(applies, _)| *applies);
    if !notes.is_empty() {
        let notes: Vec<&str> = notes.into_iter().map(|(_, note)| note).collect();
        words.push(format!("({})", notes.join(",")));
    }
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

/// EKS names a context by the cluster's ARN, of which the last part is enough unless two share it.
fn headings(contexts: &[&str], is_wide: bool) -> Vec<String> {
    fn short(context: &str) -> &str {
        match context.split_once(":cluster/") {
            Some((arn, name)) if arn.starts_with("arn:") && !name.is_empty() => name,
            _ => context,
        }
    }
    let heading = |context: &&str| {
        let namesakes = contexts.iter().filter(|it| short(it) == short(context));
        match is_wide || namesakes.count() > 1 {
            true => printable(context).into_owned(),
            false => printable(short(context)).into_owned(),
        }
    };
    contexts.iter().map(heading).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heading_is_short_only_where_it_still_names_one_context() {
        let east = "arn:aws:eks:us-east-1:111122223333:cluster/prod";
        let west = "arn:aws:eks:us-west-2:111122223333:cluster/prod";
        for (contexts, is_wide, expected) in [
            ([east, "dev"], false, ["prod", "dev"]),
            ([east, "dev"], true, [east, "dev"]),
            ([east, west], false, [east, west]),
            ([east, "prod"], false, [east, "prod"]),
            (["a:cluster/b", "a\nb"], false, ["a:cluster/b", "a\\nb"]),
        ] {
            assert_eq!(headings(&contexts, is_wide), expected);
        }
    }
}
