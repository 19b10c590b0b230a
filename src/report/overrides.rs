//! The overrides that are in force, and the images before and after them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::style::Style;
use super::table::Table;
use crate::addon::overrides::InForce;

/// A line for each file.
pub fn describe(overrides: &BTreeSet<InForce>) -> impl Iterator<Item = String> {
    let mut files: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    overrides
        .iter()
        .for_each(|it| files.entry(&it.file).or_default().push(&it.target));
    files
        .into_iter()
        .map(|(file, targets)| format!("overrides from {file}: {}", targets.join("; ")))
}

#[derive(Default, Serialize)]
pub struct ImagesReport {
    pub images: BTreeSet<ImageRow>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ImageRow {
    pub addon: String,
    pub before: String,
    pub after: String,
}

impl ImagesReport {
    pub fn render(&self, style: Style) -> String {
        let mut table = Table::new(&["ADDON", "BEFORE", "AFTER"]);
        self.images.iter().for_each(|row| {
            table.row(vec![
                row.addon.clone(),
                row.before.clone(),
                row.after.clone(),
            ])
        });
        table.render(style.width)
    }
}
