//! Takes entries out of a channel's text.

use super::edit::{Edit, Source};
use super::entries;
use crate::addon::channel::{Diagnostic, Entry};
use crate::yaml::{self, Node};

/// The channel without the entries at `positions`, which ascend.
pub fn remove(channel: &[u8], positions: &[usize]) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let all = entries(channel)?;
    let (mut text, mut expected) = (channel.to_vec(), all.clone());
    // An alias comes after its anchor, so it goes first.
    for &position in positions.iter().rev() {
        expected.remove(position);
        let is_intact = |(new, old): (&Entry, &Entry)| {
            new.has_the_settings_of(old) && new.manifest_hash == old.manifest_hash
        };
        let is_right = |edited: &Vec<u8>| {
            entries(edited).is_ok_and(|after| {
                after.len() == expected.len() && after.iter().zip(&expected).all(is_intact)
            })
        };
        text = without(&text, position).filter(is_right).ok_or_else(|| {
            let message = "cannot take this entry out as it is written, as when another uses its anchor; remove it by hand";
            vec![Diagnostic::at(all[position].line, message).of_addon(&all[position].name)]
        })?;
    }
    Ok(text)
}

fn without(channel: &[u8], position: usize) -> Option<Vec<u8>> {
    let text = yaml::decode(channel).ok()?;
    let source = Source(&text);
    let root = source.root().ok()?;
    let addons = root.field("spec")?.value.field("addons")?;
    let items = addons.value.items()?;
    let item = items.get(position)?;
    let list = addons.value.span();
    let mut edits = Vec::new();
    let span = if !text[list.start..].starts_with('[') {
        if items.len() == 1 {
            let key_end = addons.key.span().end;
            let colon = key_end + text[key_end..].find(':')?;
            edits.push(Edit::insert(colon + 1, " []".to_owned()));
        }
        lines_of(&text, item)?
    } else if items.len() == 1 {
        list.start + 1..text[..list.end].rfind(']')?
    } else if let Some(next) = items.get(position + 1) {
        let comma = item.span().end + text.get(item.span().end..next.span().start)?.find(',')?;
        item.span().start..text.len() - text[comma + 1..].trim_start().len()
    } else {
        let previous = items[position - 1].span().end;
        let gap = text.get(previous..item.span().start)?;
        // A comment beside the entry before it stays, and so does the comma before that comment.
        let start = if gap.contains('#') {
            item.span().start
        } else {
            previous
        };
        let comma = usize::from(gap.contains('#') && text[item.span().end..].starts_with(','));
        start..item.span().end + comma
    };
    edits.push(Edit {
        span,
        text: String::new(),
    });
    Some(source.edited(channel, edits))
}

/// From the line of its dash to the last line that is indented further.
fn lines_of(text: &str, item: &Node) -> Option<std::ops::Range<usize>> {
    let mut offset = 0;
    let lines = Vec::from_iter(text.split_inclusive(['\r', '\n']).map(|line| {
        offset += line.len();
        (offset - line.len(), line)
    }));
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let first = lines.iter().rposition(|(start, line)| {
        *start <= item.span().start && line.trim_start().starts_with('-')
    })?;
    let (start, dash) = lines[first];
    let mut end = start + dash.len();
    let mut is_after_comment = false;
    for (offset, line) in lines[first + 1..]
        .iter()
        .filter(|it| !it.1.trim().is_empty())
    {
        let is_comment = line.trim_start().starts_with('#');
        if indent(line) <= indent(dash) {
            if !is_comment {
                break;
            }
            is_after_comment = true;
        } else if !(is_comment && is_after_comment) {
            // The lines of a next entry that is commented out are not this one's.
            is_after_comment = false;
            end = offset + line.len();
        }
    }
    let has_line_feed = text[..end].ends_with('\r') && text[end..].starts_with('\n');
    Some(start..end + usize::from(has_line_feed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_entrys_own_text_goes() {
        // What is between « and » goes, and what is between ‹ and › is added.
        for (addons, positions) in [
            (
                "\n  # About a.\n«  - name: a # first\n    manifest: a\n    # of a\n»\n  # About b.\n  - {name: b, manifest: b}\n",
                &[0][..],
            ),
            (
                "\n    - {name: a, manifest: a}\n«    -\n      name: b\n# stray\n      manifest: |\n        - b\n»  overrides: []\n",
                &[1],
            ),
            (
                "‹ []› # all\n«  - &a {name: a, manifest: a}\n  - <<: *a\n    name: b»",
                &[0, 1],
            ),
            (
                " [«{name: a, manifest: a}, »{name: b, manifest: b}]\n",
                &[0],
            ),
            (
                " [{name: a, manifest: a}«,\n    {name: b, manifest: b}»]\n",
                &[1],
            ),
            (
                " [{name: a, manifest: a}, # a\n    «{name: b, manifest: b},»]\n",
                &[1],
            ),
            (" [« {name: a, manifest: a}, »]\n", &[0]),
        ] {
            for newline in ["\n", "\r\n"] {
                let marked =
                    format!("kind: Addons\nspec:\n  addons:{addons}").replace('\n', newline);
                let dropping = |marks: [char; 2]| {
                    let kept = String::from_iter(marked.split(marks).step_by(2));
                    kept.replace(['«', '»', '‹', '›'], "")
                };
                let removed = remove(dropping(['‹', '›']).as_bytes(), positions).expect(addons);
                assert_eq!(String::from_utf8(removed).unwrap(), dropping(['«', '»']));
            }
        }
    }

    #[test]
    fn an_anchor_that_another_entry_needs_is_not_removed() {
        let channel = "kind: Addons\nspec:\n  addons:\n  - &a {name: a, manifest: a}\n  - {<<: *a, name: b}\n";
        assert!(
            remove(channel.as_bytes(), &[0]).unwrap_err()[0]
                .message
                .contains("by hand")
        );
    }
}
