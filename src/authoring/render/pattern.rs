//! Which parts of a text are generated, as two renders of it show.

use std::collections::HashSet;

use similar::DiffOp;

use crate::k8s::myers;

/// Two random strings may have fewer characters than this in common by chance.
const SHORTEST_LITERAL: usize = 4;
/// How much of the text before a generated part is enough to find it again.
const SHORT_ANCHOR: usize = 8;
/// Random text that may have punctuation seldom goes on for this long without any.
const LONG_WORD: usize = 8;

/// A generated part, and the fixed text before it.
#[derive(Debug, Default, PartialEq)]
pub struct Part {
    pub before: String,
    /// As the first render has it, and as the second does.
    pub texts: [String; 2],
}

#[derive(Debug, Default, PartialEq)]
pub struct Pattern {
    pub parts: Vec<Part>,
    pub end: String,
}

/// The length of the PEM block or the bcrypt hash that `text` starts with.
fn block_length(text: &str) -> Option<usize> {
    if is_bcrypt(text) {
        return Some(60);
    }
    let label = text.strip_prefix("-----BEGIN ")?.split_once("-----")?.0;
    let end = format!("-----END {label}-----");
    Some(text.find(&end)? + end.len())
}

/// As Helm's `bcrypt` and `htpasswd` make them.
pub fn is_bcrypt(text: &str) -> bool {
    text.starts_with("$2a$10$") && text.get(..60).is_some_and(|hash| hash.is_ascii())
}

/// A time is one word, and so is a block, so that none is taken for partly fixed.
fn words(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let bytes = text.as_bytes();
        let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
        let goes_on = |at: &usize| {
            let joins_digits = *at > 0 && is_digit(at - 1) && is_digit(at + 1);
            bytes[*at].is_ascii_alphanumeric() || (joins_digits && b"-:./ +".contains(&bytes[*at]))
        };
        let word = || (0..bytes.len()).take_while(goes_on).count();
        let length = block_length(text).unwrap_or_else(word);
        let (word, rest) = text.split_at(length.max(first.len_utf8()));
        words.push(word);
        text = rest;
    }
    words
}

fn has_same_words(words: &[Vec<&str>; 2]) -> bool {
    let [mut first, mut second] = words.clone();
    first.sort_unstable();
    second.sort_unstable();
    first == second
}

impl Pattern {
    pub fn of(first: &str, second: &str) -> Self {
        let words = [words(first), words(second)];
        let ops = myers::diff(&words[0], &words[1], None);
        let changed = ops.iter().filter(|op| !matches!(op, DiffOp::Equal { .. }));
        let removed: HashSet<_> = changed
            .clone()
            .flat_map(|op| &words[0][op.old_range()])
            .collect();
        let mut added = changed.flat_map(|op| &words[1][op.new_range()]);
        let has_moved = added.any(|word| word.len() >= SHORTEST_LITERAL && removed.contains(word));
        if has_moved || has_same_words(&words) {
            return Self::of_shuffled(&words);
        }
        let mut pattern = Self::default();
        for op in ops {
            let texts = [
                words[0][op.old_range()].concat(),
                words[1][op.new_range()].concat(),
            ];
            let is_beside_block = |range: std::ops::Range<usize>| {
                let beside = [range.start.wrapping_sub(1), range.end];
                let mut beside = beside.into_iter().filter_map(|at| words[0].get(at));
                beside.any(|word| block_length(word).is_some())
            };
            let is_literal = matches!(op, DiffOp::Equal { .. })
                && (texts[0].len() >= SHORTEST_LITERAL
                    || texts[0].contains('\n')
                    || is_beside_block(op.old_range()));
            match pattern.parts.last_mut() {
                _ if is_literal => pattern.end += &texts[0],
                Some(part) if pattern.end.is_empty() => {
                    part.texts[0] += &texts[0];
                    part.texts[1] += &texts[1];
                }
                _ => pattern.parts.push(Part {
                    before: std::mem::take(&mut pattern.end),
                    texts,
                }),
            }
        }
        pattern.without_fixed_edges()
    }

    /// Fixed text as short as the port in `TOKEN:80` has to be told from the token, or a change to
    /// it would be lost.
    fn without_fixed_edges(mut self) -> Self {
        let mut carried = String::new();
        for part in &mut self.parts {
            part.before.insert_str(0, &std::mem::take(&mut carried));
            if let Some([start, end]) = part.fixed_edges() {
                part.before += &start;
                for text in &mut part.texts {
                    *text = text[start.len()..text.len() - end.len()].to_owned();
                }
                carried = end;
            }
        }
        self.end.insert_str(0, &carried);
        self
    }

    /// Go gives a mapping's keys in any order. What has only moved is not generated, and to mix it
    /// with an earlier render would give a text that no render has.
    fn of_shuffled([first, second]: &[Vec<&str>; 2]) -> Self {
        let known = [first, second].map(HashSet::<&&str>::from_iter);
        let mut others = second.iter().filter(|word| !known[0].contains(word));
        let mut pattern = Self::default();
        for word in first {
            match known[1].contains(word) {
                true => pattern.end += word,
                false => pattern.parts.push(Part {
                    before: std::mem::take(&mut pattern.end),
                    texts: [word, others.next().unwrap_or(&"")].map(|it| (*it).to_owned()),
                }),
            }
        }
        pattern
    }

    /// Whether all of the text is generated.
    pub fn is_bare(&self) -> bool {
        matches!(self.parts.as_slice(), [only] if only.before.is_empty())
            && self.end.trim().is_empty()
    }

    /// The text, with `value` in the place of each generated part.
    pub fn filled<'a>(&'a self, value: impl Fn(usize) -> &'a str) -> String {
        let parts = self.parts.iter().enumerate();
        let texts = parts.flat_map(|(index, part)| [part.before.as_str(), value(index)]);
        texts.chain([self.end.as_str()]).collect()
    }

    /// Whether the text differs from this one only in what is generated.
    pub fn fits(&self, text: &str) -> bool {
        let found = self.find_in(text);
        self.filled(|index| found[index].unwrap_or_default()) == text
    }

    /// What stands in each part's place in an earlier render, whose fixed text may be another.
    pub fn find_in<'a>(&self, earlier: &'a str) -> Vec<Option<&'a str>> {
        if self.is_bare() {
            let text = earlier.strip_suffix(&self.end).unwrap_or(earlier);
            let is_block = |text: &str| block_length(text).is_some();
            let is_alike = !text.is_empty() && is_block(text) == is_block(&self.parts[0].texts[0]);
            return vec![is_alike.then_some(text)];
        }
        let mut from = 0;
        let find = |(index, part): (usize, &Part)| {
            let start = match index {
                0 if part.before.is_empty() => 0,
                _ => start_after(&part.before, earlier, from)?,
            };
            let next = self.parts.get(index + 1);
            let after = next.map_or(&self.end, |next| &next.before);
            from = start + part.length_in(&earlier[start..], after.chars().next())?;
            Some(&earlier[start..from])
        };
        self.parts.iter().enumerate().map(find).collect()
    }
}

/// Where the text goes on after `before`, or after as much of its end as is there just once.
fn start_after(before: &str, text: &str, from: usize) -> Option<usize> {
    if text[from..].starts_with(before) {
        return Some(from + before.len());
    }
    let lines = before.match_indices('\n').flat_map(|(at, _)| [at, at + 1]);
    let starts = [0].into_iter().chain(lines);
    let mut anchors: Vec<&str> = starts.map(|at| &before[at..]).collect();
    let last_line = anchors.last().copied().unwrap_or_default();
    anchors.extend(last_line.get(last_line.len().saturating_sub(SHORT_ANCHOR)..));
    // A setting that has moved is found by the lines before it, and a new one is not found at all.
    anchors.into_iter().find_map(|anchor| {
        let mut places = text.match_indices(anchor).map(|(at, _)| at);
        let at = places.next().filter(|_| anchor.len() >= SHORTEST_LITERAL)?;
        let is_mid_word = anchor.starts_with(char::is_alphanumeric)
            && text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && !before[..before.len() - anchor.len()].ends_with(char::is_alphanumeric);
        (places.next().is_none() && !is_mid_word).then_some(at + anchor.len())
    })
}

impl Part {
    /// What stands before and after the one long word that differs, unless it may be there by chance.
    fn fixed_edges(&self) -> Option<[String; 2]> {
        let [first, second] = self.texts.each_ref().map(|it| words(it));
        let mut differing = (0..first.len()).filter(|at| first.get(*at) != second.get(*at));
        let at = differing.next()?;
        if first.len() != second.len() || differing.next().is_some() || first[at].len() < LONG_WORD
        {
            return None;
        }
        let edge = |words: &[&str]| {
            let text = words.concat();
            let may_be_base64 = text.len() < 3 && text.contains(['+', '/']);
            let is_padded = text.starts_with(['+', '/']) && text.ends_with('=');
            let is_fixed = text.contains(char::is_alphanumeric) && !is_padded;
            match is_fixed && !may_be_base64 {
                true => text,
                false => String::new(),
            }
        };
        Some([edge(&first[..at]), edge(&first[at + 1..])])
    }

    /// Such as a date with a time of day, or seconds since 1970.
    pub fn is_time(&self) -> bool {
        let [first, second] = &self.texts;
        first.len() >= 8
            && first
                .chars()
                .all(|c| c.is_ascii_digit() || "-:./ +TZ".contains(c))
            && (first.contains(':') || first.get(..6) == second.get(..6))
    }

    /// How much of the start of `text` is this part, which `after` follows.
    fn length_in(&self, text: &str, after: Option<char>) -> Option<usize> {
        if block_length(&self.texts[0]).is_some() {
            return block_length(text);
        }
        let line = text.split('\n').next().unwrap_or_default();
        let Some(after) = after else {
            return Some(line.len()).filter(|length| *length > 0);
        };
        // Go drops the zeros at the end of a time, so its length says nothing. Its spaces do.
        if self.is_time() {
            let inner = self.texts[0].matches(after).count();
            let end = line.match_indices(after).nth(inner);
            return Some(end.map_or(line.len(), |it| it.0)).filter(|length| *length > 0);
        }
        // The character that follows may be in the value too, so its usual length comes first.
        let usual = self.texts[0].len();
        let fits = text
            .get(usual..)
            .is_some_and(|rest| rest.starts_with(after));
        let length = match fits && usual <= line.len() && usual == self.texts[1].len() {
            true => usual,
            false => line.find(after).unwrap_or(line.len()),
        };
        Some(length).filter(|length| *length > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `template` has `{}` for what is generated.
    fn kept(template: &str, values: [&str; 2], earlier: &str) -> String {
        let [first, second] = values.map(|value| template.replace("{}", value));
        let pattern = Pattern::of(&first, &second);
        let found = pattern.find_in(earlier);
        pattern.filled(|index| found[index].unwrap_or("NEW"))
    }

    #[test]
    fn a_generated_part_is_found_again_when_the_text_around_it_has_changed() {
        for (template, earlier, expected) in [
            ("{}", "any old text", "any old text"),
            (
                "pg://app:{}@new/db",
                "pg://app:old@host/db",
                "pg://app:old@new/db",
            ),
            ("--token={}", "--token=old", "--token=old"),
            ("--token={}", "--other=old", "--token=NEW"),
            (
                "a=2\nkey={}\nb=3\n",
                "b=1\nkey=old\n",
                "a=2\nkey=old\nb=3\n",
            ),
            ("key={}\n", "api_key=old\n", "key=NEW\n"),
            (
                "[b]\npassword={}\n[a]\npassword={}\n",
                "[a]\npassword=one\n[b]\npassword=two\n",
                "[b]\npassword=two\n[a]\npassword=one\n",
            ),
            (
                r#"{"level": 2, "secret": "{}"}"#,
                r#"{"level": 1, "secret": "old"}"#,
                r#"{"level": 2, "secret": "old"}"#,
            ),
        ] {
            assert_eq!(kept(template, ["x7Gh2", "Pq0zz"], earlier), expected);
        }
    }

    #[test]
    fn settings_in_any_order_stay_whole() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut render = |secret: &str| {
            let mut lines = ["host=db", "port=5432", "user=admin", "mode=fast", secret];
            random.shuffle(&mut lines);
            lines.map(|line| format!("{line}\n")).concat()
        };
        for _ in 0..500 {
            let [first, second, earlier] =
                ["token=x7Gh2", "token=Pq0zz", "token=older"].map(&mut render);
            let pattern = Pattern::of(&first, &second);
            let found = pattern.find_in(&earlier);
            let kept = pattern.filled(|index| found[index].unwrap_or("NEW"));
            assert_eq!(kept, first.replace("x7Gh2", "older"), "{second}");
        }
    }

    #[test]
    fn a_time_is_generated_as_a_whole() {
        let times = ["2026-01-02T03:04:05Z", "2026-01-02T03:04:06Z"];
        let earlier = "built at 2025-11-30T23:59:59Z";
        assert_eq!(kept("built at {}", times, earlier), earlier);
    }

    #[test]
    fn a_time_as_go_prints_it_is_kept_whatever_its_length() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut time = |second: u8| {
            let mut fraction = || random.u32(1..1_000_000_000).to_string();
            let [wall, monotonic] = [fraction(), fraction()];
            format!("2026-01-02 03:04:{second}.{wall} +0000 UTC m=+0.{monotonic}")
        };
        for _ in 0..500 {
            let [earlier, first, second] = [10, 20, 21].map(&mut time);
            assert_eq!(kept("{}", [&first, &second], &earlier), earlier);
        }
    }

    #[test]
    fn a_password_of_any_characters_is_kept_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut password = || String::from_iter((0..24).map(|_| random.char(' '..='~')));
        for _ in 0..2000 {
            let [first, second, old] = [password(), password(), password()];
            assert_eq!(kept("{}", [&first, &second], &old), old);
        }
    }
}
