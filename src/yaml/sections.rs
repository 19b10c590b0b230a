//! Cuts a file where kubectl sees a new document and a YAML parser would see an error.

use serde::de::IgnoredAny;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A part of a file that is a YAML stream by itself.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub text: &'a str,
    pub bytes_before: usize,
    pub lines_before: usize,
}

pub fn sections(text: &str) -> impl Iterator<Item = Section<'_>> {
    let mut previous = Section {
        text: "",
        bytes_before: 0,
        lines_before: 0,
    };
    cut(text, end_of_joined_file)
        .flat_map(|file| cut(file, end_of_streamed_json))
        .map(move |text| {
            previous = Section {
                text,
                bytes_before: previous.bytes_before + previous.text.len(),
                lines_before: previous.lines_before + previous.text.matches('\n').count(),
            };
            previous
        })
}

fn cut(mut rest: &str, first_end: fn(&str) -> Option<usize>) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (first, others) = rest.split_at(first_end(rest).unwrap_or(rest.len()));
        rest = others;
        (!first.is_empty()).then_some(first)
    })
}

/// Files that were joined with `---` keep their byte order marks.
fn end_of_joined_file(text: &str) -> Option<usize> {
    text.match_indices(BYTE_ORDER_MARK)
        .map(|(offset, _)| offset)
        .find(|&offset| {
            ["---\n", "---\r\n"].iter().any(|separator| {
                let before = text[..offset].strip_suffix(separator);
                before.is_some_and(|before| before.is_empty() || before.ends_with('\n'))
            })
        })
}

/// JSON objects may follow one another with no separator.
fn end_of_streamed_json(text: &str) -> Option<usize> {
    let opens_object = |text: &str| text.trim_ascii_start().starts_with('{');
    if !opens_object(text) {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    stream.next()?.ok()?;
    let end = stream.byte_offset();
    opens_object(text.get(end..)?).then_some(end)
}
