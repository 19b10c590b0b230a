//! Columns of text.

use crate::k8s::text::{printable, wrapped};

const GAP: usize = 2;
/// A last column narrower than this is too hard to read wrapped.
const MIN_WRAPPED_WIDTH: usize = 24;

#[derive(Clone, Debug)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self {
            header: header.iter().map(|&title| title.to_owned()).collect(),
            rows: Vec::new(),
        }
    }

    /// An empty cell shows as `-`, so that a script which splits on white space keeps its place.
    pub fn row(&mut self, mut cells: Vec<String>) {
        cells.resize(self.header.len(), String::new());
        let shown = cells.iter().map(|cell| match cell.trim() {
            "" => "-".to_owned(),
            text => printable(text).into_owned(),
        });
        self.rows.push(shown.collect());
    }

    /// One line a row when `width` is `None`. Otherwise the last column wraps, and where that is
    /// not enough each row becomes a block. Nothing is ever cut off.
    pub fn render(&self, width: Option<usize>) -> String {
        let mut widths: Vec<usize> = (0..self.header.len())
            .map(|column| {
                let lengths = self.lines().map(|cells| length(&cells[column]));
                lengths.max().unwrap_or(0)
            })
            .collect();
        let last = widths.pop().unwrap_or(0);
        let indent: usize = widths.iter().map(|width| width + GAP).sum();
        match width {
            Some(width) if width < indent + last.min(MIN_WRAPPED_WIDTH) => self.blocks(width),
            Some(width) => self.columns(&widths, width - indent),
            None => self.columns(&widths, last),
        }
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        std::iter::once(&self.header).chain(&self.rows)
    }

    fn columns(&self, leading_widths: &[usize], last_width: usize) -> String {
        let mut text = String::new();
        for cells in self.lines() {
            let leading = cells.iter().zip(leading_widths);
            let lead: String = leading.map(|(cell, width)| padded(cell, *width)).collect();
            let last = cells.last().map_or("", String::as_str);
            text += &hanging(&lead, last, last_width);
        }
        text
    }

    fn blocks(&self, width: usize) -> String {
        let titles = self.header.iter().map(|title| length(title));
        let title_width = titles.max().unwrap_or(0);
        let room = width.saturating_sub(title_width + GAP);
        let blocks = self.rows.iter().map(|cells| {
            let fields = self.header.iter().zip(cells);
            fields
                .map(|(title, cell)| hanging(&padded(title, title_width), cell, room))
                .collect::<String>()
        });
        blocks.collect::<Vec<_>>().join("\n")
    }
}

fn length(text: &str) -> usize {
    unicode_width::UnicodeWidthStr::width(text)
}

fn padded(cell: &str, width: usize) -> String {
    format!("{cell}{}", " ".repeat(width + GAP - length(cell)))
}

/// `lead`, then `text` in lines of at most `room` columns that all start in the same column.
fn hanging(lead: &str, text: &str, room: usize) -> String {
    let lines = wrapped(text, room);
    let line_break = format!("\n{}", " ".repeat(length(lead)));
    format!("{lead}{}\n", lines.join(&line_break))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Table {
        let mut table = Table::new(&["NAME", "ID", "MESSAGE"]);
        let message = "the quick brown fox jumps over the lazy dog";
        table.row(vec!["café".into(), String::new(), message.into()]);
        table.row(vec!["second".into(), "a\nb".into()]);
        table
    }

    #[test]
    fn a_pipe_gets_one_line_a_row() {
        assert_eq!(
            sample().render(None),
            "NAME    ID    MESSAGE\n\
             café    -     the quick brown fox jumps over the lazy dog\n\
             second  a\\nb  -\n"
        );
    }

    #[test]
    fn a_narrow_terminal_wraps_and_then_stacks() {
        let wrapped = "café    -     the quick brown fox jumps\n              over the lazy dog\n";
        assert!(sample().render(Some(39)).contains(wrapped));
        let block = "\n\nNAME     second\nID       a\\nb\nMESSAGE  -\n";
        assert!(sample().render(Some(30)).ends_with(block));
    }

    #[test]
    fn every_width_is_kept_to_and_loses_nothing() {
        for width in 0..70 {
            let text = sample().render(Some(width));
            assert!(text.lines().all(|line| length(line) <= width.max(10)));
            let joined: String = text.split_whitespace().collect();
            assert!(joined.contains("thequickbrownfoxjumpsoverthelazydog"));
        }
    }
}
