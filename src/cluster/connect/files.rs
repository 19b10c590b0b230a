//! Reads kubeconfig files, and merges their contexts, clusters and users.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::error::ConnectError;
use super::sections::Section;
use crate::yaml::{self, Node};

/// Of several files, the first to have a name or a current context wins.
#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    pub contexts: BTreeMap<String, Section>,
    pub clusters: BTreeMap<String, Section>,
    pub users: BTreeMap<String, Section>,
}

impl Kubeconfig {
    pub fn add(&mut self, file: &Path) -> Result<(), ConnectError> {
        let unreadable =
            |error: std::io::Error| ConnectError(format!("kubeconfig {}: {error}", file.display()));
        // With an absolute path, a plugin at `./login` is not mistaken for one on the PATH.
        let bytes = std::fs::read(file).map_err(unreadable)?;
        let file = std::path::absolute(file).map_err(unreadable)?;
        let at = |line, why: &str| {
            ConnectError(format!("kubeconfig {}, line {line}: {why}", file.display()))
        };
        let invalid = |error: yaml::YamlError| at(error.line, &error.message);
        let text = yaml::decode(&bytes).map_err(invalid)?;
        let Some(root) = yaml::trees(&text).next().transpose().map_err(invalid)? else {
            return Ok(());
        };
        let text_of = |node: &Node, key| {
            node.get(key)
                .filter(|it| !it.is_null())
                .and_then(Node::text)
                .unwrap_or_default()
                .to_owned()
        };
        if root.pairs().is_none() || !["", "Config"].contains(&text_of(&root, "kind").as_str()) {
            return Err(at(
                root.line(),
                "this is not a kubeconfig, which is a mapping with `kind: Config`",
            ));
        }
        self.current_context =
            self.current_context
                .take()
                .or(Some(text_of(&root, "current-context")).filter(|name| !name.is_empty()));
        for (kind, sections) in [
            ("context", &mut self.contexts),
            ("cluster", &mut self.clusters),
            ("user", &mut self.users),
        ] {
            let Some(list) = root.get(&format!("{kind}s")).filter(|it| !it.is_null()) else {
                continue;
            };
            let mut names = HashSet::new();
            for item in list
                .items()
                .ok_or_else(|| at(list.line(), &format!("`{kind}s` must be a list")))?
            {
                let name = text_of(item, "name");
                if !names.insert(name.clone()) {
                    return Err(at(
                        item.line(),
                        &format!("a second {kind} is named {name:?}; rename or remove one"),
                    ));
                }
                let section = Section::new(&file, &name, item, item.get(kind)).map_err(invalid)?;
                sections.entry(name).or_insert(section);
            }
        }
        Ok(())
    }
}
