//! The comments of a file, which the trees leave out.

use std::borrow::Cow;

use granit_parser::{Event, Parser};

use super::sections::sections;

pub struct Comment<'a> {
    /// What follows the `#`.
    pub text: Cow<'a, str>,
    pub line: usize,
    /// Of the `#`, counted from 0.
    pub column: usize,
}

/// As far as the text is valid YAML.
pub fn comments(text: &str) -> impl Iterator<Item = Comment<'_>> {
    sections(text).flat_map(|section| {
        let options = granit_parser::options! {
            emit_comments: true,
            max_buffered_comment_events: 100_000,
        };
        let events = Parser::new_from_str_with_options(section.text, options).map_while(Result::ok);
        events.filter_map(move |(event, span)| match event {
            Event::Comment(text, _) => Some(Comment {
                text,
                line: section.lines_before + span.start.line(),
                column: span.start.col(),
            }),
            _ => None,
        })
    })
}
