//! Reads a Helm repository's `index.yaml`.
//!
//! It can have millions of values, of which a few in each release matter. So the rest is dropped
//! as it is parsed, and an alias shares its anchor's value.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use granit_parser::{Event, Parser, StrInput};

use crate::yaml;

const KEPT: [&str; 6] = [
    "entries",
    "version",
    "created",
    "kubeVersion",
    "deprecated",
    "removed",
];
const MAX_DEPTH: usize = 64;
/// The depth of the mapping from the charts' names to their releases.
const OF_CHARTS: usize = 1;

#[derive(Clone)]
enum Skimmed {
    Text(Arc<str>),
    List(Arc<Vec<Skimmed>>),
    Map(Arc<BTreeMap<Arc<str>, Skimmed>>),
}

pub struct Index(Arc<BTreeMap<Arc<str>, Skimmed>>);

/// One release of a chart.
pub struct Listed<'a>(&'a BTreeMap<Arc<str>, Skimmed>);

impl Listed<'_> {
    /// As it was written, so that `1.10` keeps its zero. It is empty if there is none.
    pub fn text(&self, key: &str) -> &str {
        match self.0.get(key) {
            Some(Skimmed::Text(text)) if !matches!(&**text, "~" | "null") => text,
            _ => "",
        }
    }
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = yaml::decode(bytes).map_err(|error| error.to_string())?;
        let options = granit_parser::options! { emit_comments: false };
        let mut reader = Reader {
            parser: Parser::new_from_str_with_options(&text, options),
            anchors: HashMap::new(),
        };
        let root = loop {
            match reader.event()? {
                Event::StreamEnd => break None,
                event if event.is_node() => break Some(reader.node(event, 0)?),
                _ => {}
            }
        };
        if let Some(Skimmed::Map(root)) = root
            && let Some(Skimmed::Map(charts)) = root.get("entries")
        {
            return Ok(Self(charts.clone()));
        }
        Err("it has no `entries`, so it is not the index of a Helm repository".to_owned())
    }

    pub fn releases(&self, chart: &str) -> Option<impl Iterator<Item = Listed<'_>>> {
        let Skimmed::List(releases) = self.0.get(chart)? else {
            return None;
        };
        Some(releases.iter().filter_map(|it| match it {
            Skimmed::Map(fields) => Some(Listed(fields)),
            _ => None,
        }))
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Skimmed>,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next() {
            Some(Ok((event, _))) => Ok(event),
            Some(Err(error)) => Err(format!("line {} is not valid YAML", error.marker().line())),
            None => Ok(Event::StreamEnd),
        }
    }

    fn child(&mut self, depth: usize) -> Result<Option<Skimmed>, String> {
        let event = self.event()?;
        let node = event.is_node().then(|| self.node(event, depth + 1));
        node.transpose()
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Skimmed, String> {
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias(id) => {
                let anchored = self.anchors.get(&id).cloned();
                return anchored.ok_or("an alias refers to a value that contains it".to_owned());
            }
            Event::Scalar(text, ..) => Skimmed::Text(Arc::from(&*text)),
            _ if depth > MAX_DEPTH => {
                return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    items.push(item);
                }
                Skimmed::List(Arc::new(items))
            }
            _ => Skimmed::Map(Arc::new(self.mapping(depth)?)),
        };
        if let Some(id) = anchor {
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn mapping(&mut self, depth: usize) -> Result<BTreeMap<Arc<str>, Skimmed>, String> {
        let mut fields = BTreeMap::new();
        while let Some(key) = self.child(depth)?
            && let Some(value) = self.child(depth)?
        {
            let Skimmed::Text(key) = key else { continue };
            if &*key == "<<" {
                let merged = match &value {
                    Skimmed::List(items) => items.as_slice(),
                    one => std::slice::from_ref(one),
                };
                // Only a release is merged into, and it takes no list, so no chain of aliases grows deep.
                for source in merged.iter().take(MAX_DEPTH) {
                    let Skimmed::Map(source) = source else {
                        continue;
                    };
                    for (key, value) in KEPT.iter().filter_map(|it| source.get_key_value(*it)) {
                        if matches!(value, Skimmed::Text(_)) {
                            fields.entry(key.clone()).or_insert(value.clone());
                        }
                    }
                }
            } else if depth == OF_CHARTS || KEPT.contains(&&*key) {
                fields.insert(key, value);
            }
        }
        Ok(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn releases(index: &str, chart: &str) -> Vec<String> {
        let index = Index::parse(index.as_bytes()).unwrap();
        let shown = |it: Listed| format!("{} {}", it.text("version"), it.text("kubeVersion"));
        index.releases(chart).unwrap().map(shown).collect()
    }

    #[test]
    fn anchors_merges_and_json_are_read() {
        let index = "apiVersion: v1
entries:
  a: &all
  - &first {version: 1.10, annotations: {needs: &needs '>=1.30'}, kubeVersion: null}
  - {kubeVersion: *needs, <<: *first, dependencies: [{version: 9.9.9}]}
  - null
  b: *all
";
        assert_eq!(releases(index, "b"), ["1.10 ", "1.10 >=1.30"]);
        let json = r#"{"entries": {"a": [{"version": "v2.0.0"}]}}"#;
        assert_eq!(releases(json, "a"), ["v2.0.0 "]);
    }

    #[test]
    fn what_is_no_index_is_refused() {
        for text in [
            "",
            "<html>",
            "entries: [",
            "entries: &a {b: *a}",
            &"[".repeat(999),
        ] {
            assert!(Index::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
