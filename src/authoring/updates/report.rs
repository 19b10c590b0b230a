//! What `outdated` found and what `update` did.

use semver::Version;
use serde::Serialize;

use crate::addon::channel::Entry;
use crate::k8s::text::printable;
use crate::report::style::{Style, lines};
use crate::report::table::Table;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Nothing has to change.
    #[default]
    Current,
    Behind,
    /// It will not work on the version of Kubernetes that was asked about.
    Incompatible,
    Updated,
    NotChecked,
    Error,
}

/// What `update` adds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub version: String,
    /// The reference to it, where the recipe's names one version.
    #[serde(skip)]
    pub chart: Option<String>,
    /// The version of Kubernetes to render for, where that has to change.
    #[serde(skip)]
    pub kube_version: Option<Version>,
}

/// About one entry.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub namespace: String,
    pub kubernetes_version: String,
    pub state: State,
    pub current: String,
    #[serde(serialize_with = "as_version")]
    pub update: Option<Step>,
    pub newest: Option<String>,
    /// The lowest version that works on both sides of an upgrade of Kubernetes.
    pub lowest: Option<String>,
    pub causes: Vec<String>,
    pub notes: Vec<String>,
    pub error: Option<String>,
    /// The entry's place in the channel.
    #[serde(skip)]
    pub position: usize,
}

fn as_version<S: serde::Serializer>(step: &Option<Step>, to: S) -> Result<S::Ok, S::Error> {
    step.as_ref().map(|it| &it.version).serialize(to)
}

impl Row {
    pub fn of(entry: &Entry, position: usize) -> Self {
        Self {
            name: entry.name.clone(),
            namespace: entry.namespace.clone(),
            kubernetes_version: entry.range_text.clone(),
            current: entry.version.clone(),
            position,
            ..Self::default()
        }
    }

    pub fn fail(&mut self, error: String) {
        self.state = State::Error;
        self.update = None;
        self.error = Some(error);
    }

    fn remarks(&self) -> Vec<String> {
        [self.causes.clone(), self.notes.clone()].concat()
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub addons: Vec<Row>,
    /// The version of Kubernetes that was asked about.
    #[serde(skip)]
    pub target: Option<Version>,
}

/// Markdown shows what is between backticks as it is, and mentions nobody for it.
fn code(text: &str) -> String {
    format!("`{}`", printable(&text.replace('`', "'")))
}

impl Report {
    pub fn has(&self, state: State) -> bool {
        self.addons.iter().any(|it| it.state == state)
    }

    /// With its namespace where the name alone is that of two addons.
    fn name_of(&self, row: &Row) -> String {
        let is_namesake = |it: &Row| it.name == row.name && it.namespace != row.namespace;
        match self.addons.iter().any(is_namesake) {
            true => format!("{}/{}", row.namespace, row.name),
            false => row.name.clone(),
        }
    }

    pub fn table(&self, style: Style) -> String {
        if self.addons.is_empty() {
            return "The channel has no addons to check\n".to_owned();
        }
        let has_ranges = self
            .addons
            .iter()
            .any(|it| !it.kubernetes_version.is_empty());
        let mut header = vec!["ADDON"];
        if has_ranges {
            header.push("KUBERNETES");
        }
        header.extend(match self.target {
            None => ["CURRENT", "UPDATE", "NEWEST", "NOTE"],
            Some(_) => ["CURRENT", "WORKS", "LOWEST", "NOTE"],
        });
        let mut table = Table::new(&header);
        for row in &self.addons {
            let mut cells = vec![self.name_of(row)];
            if has_ranges {
                cells.push(row.kubernetes_version.clone());
            }
            cells.push(row.current.clone());
            if self.target.is_some() {
                let works = match row.state {
                    _ if !row.causes.is_empty() => "no",
                    State::Current => "yes",
                    _ => "unknown",
                };
                cells.extend([works.to_owned(), row.lowest.clone().unwrap_or_default()]);
            } else {
                let update = row.update.as_ref().map(|it| it.version.clone());
                cells.extend([update, row.newest.clone()].map(Option::unwrap_or_default));
            }
            let mut remarks = row.remarks();
            if row.error.is_some() {
                remarks.push("could not be checked".to_owned());
            }
            cells.push(remarks.join("; "));
            table.row(cells);
        }
        table.render(style.width)
    }

    /// Markdown that reads as well in a terminal. Errors are left to the log, since Helm's may
    /// quote a chart's values.
    pub fn pull_request(&self) -> String {
        let (mut updated, mut left) = (Vec::new(), Vec::new());
        for row in &self.addons {
            let mut addon = code(&self.name_of(row));
            if !row.kubernetes_version.is_empty() {
                addon += &format!(" for Kubernetes {}", code(&row.kubernetes_version));
            }
            let current = code(&row.current);
            let (list, item) = match (&row.update, row.state) {
                (Some(step), State::Updated) if step.version == row.current => {
                    (&mut updated, format!("- {addon} {current}, rendered again"))
                }
                (Some(step), State::Updated) => {
                    let version = code(&step.version);
                    (
                        &mut updated,
                        format!("- {addon} from {current} to {version}"),
                    )
                }
                (_, State::Error) => (&mut left, format!("- {addon}: an error, which the log has")),
                _ if row.remarks().is_empty() => continue,
                _ if row.current.is_empty() => (&mut left, format!("- {addon}")),
                _ => (&mut left, format!("- {addon} at {current}")),
            };
            list.push(item);
            // A cause quotes a manifest or a chart. A note has only our words, and versions.
            list.extend(row.causes.iter().map(|it| format!("  - {}", code(it))));
            list.extend(row.notes.iter().map(|it| format!("  - {it}")));
        }
        let mut text = match updated.is_empty() {
            true => "Nothing was updated.\n".to_owned(),
            false => format!("Updated:\n\n{}", lines(updated)),
        };
        if !left.is_empty() {
            text += &format!("\nNot updated:\n\n{}", lines(left));
        }
        text
    }
}
