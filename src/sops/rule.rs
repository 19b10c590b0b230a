//! Which values of a file are encrypted. A rule picks keys or items, with all that is under them.

use std::collections::{HashMap, HashSet};

use regex::Regex;

use crate::yaml::{self, Node, Pair, YamlError};

const FIELDS: [&str; 6] = [
    "unencrypted_suffix",
    "encrypted_suffix",
    "unencrypted_regex",
    "encrypted_regex",
    "unencrypted_comment_regex",
    "encrypted_comment_regex",
];

pub struct Rule {
    /// Its name in the `sops` block.
    pub field: &'static str,
    picker: Picker,
}

enum Picker {
    Suffix(String),
    Regex(Regex),
    /// The lines that have a matching comment above them, and those that end in one.
    Comments {
        below: HashSet<usize>,
        beside: HashSet<usize>,
    },
}

impl Rule {
    pub fn read(block: &Node, text: &str) -> Result<Self, YamlError> {
        let mut given = FIELDS.into_iter().filter_map(|field| {
            let node = block.get(field).filter(|it| !it.is_null())?;
            Some((field, node.text().filter(|it| !it.is_empty())?, node.line()))
        });
        let (field, pattern, line) = given.next().unwrap_or((FIELDS[0], "_unencrypted", 0));
        if let Some((second, _, line)) = given.next() {
            let fault = format!("the `sops` block has both `{field}` and `{second}`");
            return Err(YamlError::new(line, fault));
        }
        let regex = || {
            Regex::new(pattern).map_err(|_| {
                let fault = format!(
                    "`sops.{field}` is not a regular expression that can be read; write it without `\\Q`, escape any literal `{{`, and encrypt the file again"
                );
                YamlError::new(line, fault)
            })
        };
        let picker = if field.ends_with("suffix") {
            Picker::Suffix(pattern.to_owned())
        } else if field.ends_with("comment_regex") {
            commented_lines(text, &regex()?)
        } else {
            Picker::Regex(regex()?)
        };
        Ok(Self { field, picker })
    }

    /// Whether a value is encrypted, given whether it, or anything that holds it, was picked.
    pub fn encrypts(&self, is_picked: bool) -> bool {
        is_picked == self.field.starts_with("encrypted")
    }

    pub fn picks_pair(&self, pair: &Pair) -> bool {
        let line = pair.key.line();
        match &self.picker {
            Picker::Suffix(suffix) => pair.name().ends_with(suffix),
            Picker::Regex(regex) => regex.is_match(pair.name()),
            Picker::Comments { below, beside } => below.contains(&line) || beside.contains(&line),
        }
    }

    pub fn picks_item(&self, item: &Node) -> bool {
        let Picker::Comments { below, beside } = &self.picker else {
            return false;
        };
        below.contains(&item.line()) || (item.text().is_some() && beside.contains(&item.line()))
    }
}

fn commented_lines(text: &str, regex: &Regex) -> Picker {
    let matching: HashMap<usize, usize> = yaml::comments(text)
        .filter(|comment| regex.is_match(&comment.text))
        .map(|comment| (comment.line, comment.column))
        .collect();
    let mut below = HashSet::new();
    let mut beside = HashSet::new();
    let mut leftmost = usize::MAX;
    let mut follows_dash = false;
    for (number, line) in (1..).zip(text.lines()) {
        let content = line.trim_ascii_start();
        let column = matching.get(&number).copied();
        if content.is_empty() || content.starts_with('#') {
            leftmost = leftmost.min(column.unwrap_or(usize::MAX));
            continue;
        }
        // A comment that is indented further closes the collection above it.
        let is_below = leftmost <= line.len() - content.len();
        if is_below {
            below.insert(number);
        }
        if column.is_some() || follows_dash {
            beside.insert(number);
        }
        // `sops` writes the comment of an item's first key after the dash, and the key below it.
        follows_dash = column.is_some() && content.trim_start_matches(['-', ' ']).starts_with('#');
        // An item that is a block scalar starts on the line after its dash.
        let opens_block = content.starts_with("- ")
            && content
                .trim_start_matches(['-', ' '])
                .starts_with(['|', '>']);
        if opens_block && (is_below || column.is_some()) {
            below.insert(number + 1);
        }
        leftmost = usize::MAX;
    }
    Picker::Comments { below, beside }
}
