//! Cuts the items out of a list as it arrives. A page is bounded only by a count, and five hundred
//! of other people's objects can be a hundred megabytes.

/// Holds one item at a time, and the few bytes of the reply that are around the items.
#[derive(Default)]
pub struct ItemSplitter {
    /// The reply with an empty list of items. Whatever in that list is not an object stays in it.
    pub envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
}

/// The depth between the items: inside the reply and its list.
const BETWEEN_ITEMS: usize = 2;

impl ItemSplitter {
    /// Shows `visit` each item that `chunk` completes.
    pub fn feed<E>(
        &mut self,
        chunk: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        // Where the open item starts in this chunk.
        let mut start = (!self.item.is_empty()).then_some(0);
        for (at, &byte) in chunk.iter().enumerate() {
            let is_between = self.in_items && self.depth == BETWEEN_ITEMS && !self.in_string;
            self.step(byte);
            match start {
                Some(from) if self.depth == BETWEEN_ITEMS => {
                    self.item.extend_from_slice(&chunk[from..=at]);
                    visit(&self.item)?;
                    self.item.clear();
                    start = None;
                }
                Some(_) => {}
                None if is_between && byte == b'{' => start = Some(at),
                None if is_between && byte == b',' => {}
                None => self.envelope.push(byte),
            }
        }
        self.item
            .extend_from_slice(start.map_or(&[], |from| &chunk[from..]));
        Ok(())
    }

    pub fn bytes_held(&self) -> usize {
        self.envelope.len() + self.item.len()
    }

    #[inline]
    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == BETWEEN_ITEMS {
                    let key = self
                        .envelope
                        .trim_ascii_end()
                        .strip_suffix(b":")
                        .unwrap_or_default();
                    self.in_items = byte == b'[' && key.trim_ascii_end().ends_with(b"\"items\"");
                }
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_items_are_the_same_wherever_the_reply_is_cut() {
        let items = json!([{"a": "}\"{\\", "items": [{"b": [1]}]}, {}, {"é": {"c": "],"}}]);
        let list = json!({"conditions": [{"x": 1}], "items": items, "metadata": {"continue": "\"items\":["}});
        for text in [format!("{list}"), format!("{list:#}")] {
            for size in 1..=text.len() {
                let mut splitter = ItemSplitter::default();
                let mut found = Vec::new();
                for chunk in text.as_bytes().chunks(size) {
                    splitter
                        .feed(chunk, |item| {
                            serde_json::from_slice(item).map(|it: Value| found.push(it))
                        })
                        .unwrap();
                }
                let mut rest: Value = serde_json::from_slice(&splitter.envelope).unwrap();
                assert_eq!(rest["items"], json!([]));
                rest["items"] = found.into();
                assert_eq!(rest, list);
            }
        }
    }
}
