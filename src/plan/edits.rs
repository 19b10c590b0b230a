//! A difference between two objects, field by field, so that those which objects share can be found.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Map, Value, json};
use similar::{DiffTag, group_diff_ops};

use crate::k8s::myers;
use crate::k8s::text::{MASK, counted, yaml};

/// A longer value or line is shown in part.
const LONGEST_LINE: usize = 1000;
/// How much of such a line is shown.
const EXCERPT: usize = 120;
const MOST_LINES: usize = 300;
/// For all the edits of one object.
const MOST_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_millis(200);

pub const SEE_WIDE: &str = "-o wide shows all";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Edit {
    /// As in `.spec.containers[name=web]`.
    pub place: String,
    /// As in a unified diff.
    pub lines: String,
    /// False if a value is masked or cut, so that two which look the same may not be.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub list: Vec<Edit>,
    /// How many more there are than fit.
    pub omitted: usize,
    bytes: usize,
}

impl Edit {
    pub fn is_of_metadata(&self) -> bool {
        self.place.starts_with(".metadata")
    }
}

impl Edits {
    pub fn between(before: &Value, after: &Value) -> Self {
        let mut edits = Self::default();
        if let (Value::Object(before), Value::Object(after)) = (before, after) {
            edits.fields("", before, after);
        }
        edits
    }

    pub fn push(&mut self, place: &str, lines: impl IntoIterator<Item = String>) {
        if self.bytes > MOST_BYTES {
            self.omitted += 1;
            return;
        }
        let (mut text, mut lines) = (String::new(), lines.into_iter());
        for line in lines.by_ref().take(MOST_LINES) {
            // A line may hold an old value and a new one.
            text += &match line.len() > 3 * LONGEST_LINE {
                true => excerpt(&line, 0),
                false => line,
            };
            text.push('\n');
            if text.len() > MOST_BYTES {
                break;
            }
        }
        match lines.count() {
            0 => {}
            rest => text += &format!("   … {}; {SEE_WIDE}\n", counted(rest, "more line")),
        }
        self.bytes += place.len() + text.len();
        self.list.push(Edit {
            place: if place.is_empty() { "." } else { place }.to_owned(),
            is_whole: !text.contains(MASK) && !text.contains('…'),
            lines: text,
        });
    }

    fn fields(&mut self, place: &str, before: &Map<String, Value>, after: &Map<String, Value>) {
        let none = Map::new();
        for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let sides = [before.get(key), after.get(key)];
            if sides[0] == sides[1] {
                continue;
            }
            let inner = match key.contains(['.', '[', ' ']) {
                true => format!("{place}[{key:?}]"),
                false => format!("{place}.{key}"),
            };
            let has_marks = |map: &Map<_, _>| {
                !map.is_empty() && ["labels", "annotations"].contains(&key.as_str())
            };
            match sides {
                [Some(Value::Object(old)), Some(Value::Object(new))] => {
                    self.fields(&inner, old, new)
                }
                // An object's first label is the same change as another's second.
                [None, Some(Value::Object(new))] if has_marks(new) => {
                    self.fields(&inner, &none, new)
                }
                [Some(Value::Object(old)), None] if has_marks(old) => {
                    self.fields(&inner, old, &none)
                }
                [Some(Value::Array(old)), Some(Value::Array(new))] => self.items(&inner, old, new),
                [Some(Value::String(old)), Some(Value::String(new))]
                    if old.contains('\n') && new.contains('\n') =>
                {
                    self.text(&inner, old, new)
                }
                [Some(Value::String(old)), Some(Value::String(new))] => {
                    let [old, new] = excerpts(old, new).map(|it| json!({key: it}));
                    self.push(place, marked('-', &old).chain(marked('+', &new)));
                }
                _ => {
                    let lines = ['-', '+'].into_iter().zip(sides).flat_map(|(sign, side)| {
                        let field = side.map(|value| json!({key: value}));
                        field.into_iter().flat_map(move |it| marked(sign, &it))
                    });
                    self.push(place, lines);
                }
            }
        }
    }

    /// Items with names are paired by those. One that has moved is removed and added.
    fn items(&mut self, place: &str, before: &[Value], after: &[Value]) {
        let have_names = |items: &[Value]| {
            let names: BTreeSet<_> = items.iter().filter_map(|it| it["name"].as_str()).collect();
            names.len() == items.len()
        };
        let are_named = have_names(before) && have_names(after);
        let [old_keys, new_keys] = [before, after].map(|items| {
            let key = |item: &Value| match are_named {
                true => item["name"].as_str().unwrap_or_default().to_owned(),
                false => item.to_string(),
            };
            Vec::from_iter(items.iter().map(key))
        });
        let [old, new] =
            [&old_keys, &new_keys].map(|it| Vec::from_iter(it.iter().map(AsRef::as_ref)));
        for op in myers::diff(&old, &new, Some(PATIENCE)) {
            let (tag, old, new) = op.as_tag_tuple();
            if tag == DiffTag::Equal {
                for (old, new) in old.zip(new).filter(|_| are_named) {
                    if let (Value::Object(a), Value::Object(b)) = (&before[old], &after[new]) {
                        self.fields(&format!("{place}[name={}]", old_keys[old]), a, b);
                    }
                }
            } else if !are_named && old.len() == new.len() && before[old.start].is_object() {
                // With no name, it is the rest of the item that says which it is.
                for (old, new) in old.zip(new) {
                    let place = format!("{place}[{new}]");
                    self.text(&place, &yaml(&before[old]), &yaml(&after[new]));
                }
            } else {
                let removed = before[old].iter().flat_map(|it| marked('-', &json!([it])));
                let added = after[new].iter().flat_map(|it| marked('+', &json!([it])));
                // An argument may mean something only together with the one before it.
                let previous = op.new_range().start.checked_sub(1).map(|at| &after[at]);
                let context = previous.filter(|it| is_bare_flag(it));
                let context = context.into_iter().flat_map(|it| marked(' ', &json!([it])));
                self.push(place, context.chain(removed).chain(added));
            }
        }
    }

    fn text(&mut self, place: &str, before: &str, after: &str) {
        let [old, new] = [before, after].map(|it| Vec::from_iter(it.split_inclusive('\n')));
        let line = |sign: char, text: &str| format!("{sign}  {}", text.trim_end_matches('\n'));
        let mut lines = Vec::new();
        for group in group_diff_ops(myers::diff(&old, &new, Some(PATIENCE)), 3) {
            if !lines.is_empty() {
                lines.push("   …".to_owned());
            }
            for (tag, removed, added) in group.iter().map(|op| op.as_tag_tuple()) {
                match (
                    old.get(removed).unwrap_or_default(),
                    new.get(added).unwrap_or_default(),
                ) {
                    (same, _) if tag == DiffTag::Equal => {
                        lines.extend(same.iter().map(|it| line(' ', it)))
                    }
                    ([old], [new]) => {
                        let [old, new] = excerpts(old, new);
                        lines.extend([line('-', &old), line('+', &new)]);
                    }
                    (old, new) => {
                        lines.extend(old.iter().map(|it| line('-', it)));
                        lines.extend(new.iter().map(|it| line('+', it)));
                    }
                }
            }
        }
        if before.ends_with('\n') != after.ends_with('\n') {
            lines.push("   (the newline at its end changes)".to_owned());
        }
        self.push(place, lines);
    }
}

fn is_bare_flag(item: &Value) -> bool {
    item.as_str()
        .is_some_and(|it| it.starts_with('-') && !it.contains('='))
}

/// A value as YAML, with the sign before each line.
fn marked(sign: char, value: &Value) -> impl Iterator<Item = String> + use<> {
    let text = yaml(value);
    Vec::from_iter(text.lines().map(|line| format!("{sign}  {line}"))).into_iter()
}

/// Two texts, or if they are long the parts where they begin to differ.
pub fn excerpts(old: &str, new: &str) -> [String; 2] {
    let same = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b);
    let start = same.count().saturating_sub(EXCERPT / 3);
    [old, new].map(|text| excerpt(text, start))
}

fn excerpt(text: &str, start: usize) -> String {
    if text.len() <= LONGEST_LINE {
        return text.to_owned();
    }
    let [start, end] = [start, start + EXCERPT].map(|at| text.floor_char_boundary(at));
    let lead = if start > 0 { "…" } else { "" };
    let (part, size) = (&text[start..end], text.len());
    format!("{lead}{part}… ({size} bytes; {SEE_WIDE})")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(before: Value, after: Value) -> String {
        let edits = Edits::between(&before, &after).list;
        String::from_iter(edits.iter().map(|it| format!("{}\n{}", it.place, it.lines)))
    }

    #[test]
    fn each_edit_says_where_it_is() {
        for (before, after, expected) in [
            (
                json!({"a": 1}),
                json!({"a": "1"}),
                ".\n-  a: 1\n+  a: \"1\"\n",
            ),
            (
                json!({"m": {}}),
                json!({"m": {"labels": {"v": "x"}}}),
                ".m.labels\n+  v: x\n",
            ),
            (
                json!({"c": [{"name": "web", "image": "a"}]}),
                json!({"c": [{"name": "new"}, {"name": "web", "image": "b"}]}),
                ".c\n+  - name: new\n.c[name=web]\n-  image: a\n+  image: b\n",
            ),
            (
                json!({"args": ["--port", "a"]}),
                json!({"args": ["--port", "b"]}),
                ".args\n   - --port\n-  - a\n+  - b\n",
            ),
            (
                json!({"a.conf": "one\ntwo\n"}),
                json!({"a.conf": "one\n2\n"}),
                "[\"a.conf\"]\n   one\n-  two\n+  2\n",
            ),
        ] {
            assert_eq!(shown(before, after), expected);
        }
    }

    #[test]
    fn a_long_value_is_shown_where_it_differs() {
        let long = |middle: &str| json!({"a": format!("{0}{middle}{0}", "é".repeat(5000))});
        let text = shown(long("old"), long("new"));
        assert!(text.contains("éoldé") && text.contains("énewé") && text.len() < 600);
        assert!(!Edits::between(&long("a"), &long("b")).list[0].is_whole);
    }

    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), "[a\n\r]{0,3}".prop_map(Value::from)];
        leaf.prop_recursive(3, 12, 3, |inner| {
            let fields = prop::collection::btree_map("name|labels", inner.clone(), 0..3);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                fields.prop_map(|it| Value::Object(it.into_iter().collect())),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_differs_has_an_edit(before in value(), after in value()) {
            let edits = Edits::between(&json!({"a": before}), &json!({"a": after}));
            prop_assert_eq!(edits.list.is_empty(), before == after);
        }
    }
}
