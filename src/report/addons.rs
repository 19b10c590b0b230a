//! kOps's records, as `get addons` lists them.

use serde::Serialize;

use super::style::Style;
use super::table::Table;
use crate::addon::installed::Installation;
use crate::addon::record::Record;

pub const NO_ADDONS: &str = "No managed addons found\n";

#[derive(Serialize)]
pub struct AddonsReport {
    addons: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    name: String,
    hash: String,
    channel: String,
    id: String,
    paused: bool,
}

impl AddonsReport {
    pub fn new(installation: &Installation) -> Self {
        let mut addons = Vec::new();
        for (key, installed) in &installation.addons {
            let owed = installed
                .lifecycle
                .recorded()
                .map(|it| Record::new(installed.channel(), it));
            let record = if installed.owes_record() {
                owed
            } else {
                installed.record.clone()
            };
            let Some(record) = record else {
                continue;
            };
            let (namespace, name) = (key.namespace.clone(), key.name.clone());
            addons.push(Row {
                namespace,
                name,
                hash: record.manifest_hash,
                channel: record.channel,
                id: record.id,
                paused: installed.paused,
            });
        }
        addons.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        Self { addons }
    }

    pub fn render(&self, style: Style) -> String {
        if self.addons.is_empty() {
            return NO_ADDONS.to_owned();
        }
        let header = ["NAMESPACE", "NAME", "HASH", "CHANNEL", "ID", "PAUSED"];
        let mut table = Table::new(&header[..if style.wide { 6 } else { 4 }]);
        for row in &self.addons {
            let paused = if row.paused { "yes" } else { "no" };
            table.row(
                [
                    &row.namespace,
                    &row.name,
                    &style.hash(&row.hash),
                    &row.channel,
                    &row.id,
                    paused,
                ]
                .map(str::to_owned)
                .into(),
            );
        }
        table.render(style.width)
    }
}
