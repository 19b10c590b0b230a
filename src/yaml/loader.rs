//! Builds a tree from the parser's events, and holds a file to the limits while it does.

use std::borrow::Cow;
use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScanError, Span, StrInput, StructureStyle};

use super::error::YamlError;
use super::node::{Content, Node, Pair};
use super::scalar::Reading;
use super::sections::{Section, sections};

const MAX_DEPTH: usize = 128;
const MAX_DOCUMENTS: usize = 200_000;
/// Keys, values and collections in one document. A tree is far larger than its text.
const MAX_NODES: usize = 2_000_000;
/// Aliases may add this many bytes to a file, beyond doubling it.
const ALIAS_ALLOWANCE: usize = 8 << 20;
/// What a node weighs against that allowance, apart from its text.
const NODE_BYTES: usize = 32;

/// The documents of a text, without the empty ones. It ends after an error.
pub fn trees(text: &str) -> impl Iterator<Item = Result<Node<'_>, YamlError>> {
    read(text, true)
}

/// The same, with each `<<` left as the key that it was written as.
pub fn unmerged_trees(text: &str) -> impl Iterator<Item = Result<Node<'_>, YamlError>> {
    read(text, false)
}

fn read(text: &str, merges: bool) -> impl Iterator<Item = Result<Node<'_>, YamlError>> {
    let mut sections = sections(text).map(move |section| Events::new(section, merges));
    let mut allowance = Allowance {
        alias_bytes: ALIAS_ALLOWANCE + text.len(),
        documents: MAX_DOCUMENTS,
    };
    let mut current = sections.next();
    std::iter::from_fn(move || {
        loop {
            match current.as_mut()?.next_document(&mut allowance) {
                Ok(Some(root)) if root.is_null() => {}
                Ok(Some(root)) => return Some(Ok(root)),
                Ok(None) => current = sections.next(),
                Err(error) => {
                    current = None;
                    return Some(Err(error));
                }
            }
        }
    })
}

/// What the rest of the file may still use.
struct Allowance {
    alias_bytes: usize,
    documents: usize,
}

struct Events<'a> {
    parser: Parser<'a, StrInput<'a>>,
    section: Section<'a>,
    /// Where the latest scalar, alias or bracket ends.
    written_to: Marker,
    merges: bool,
}

impl<'a> Events<'a> {
    fn new(section: Section<'a>, merges: bool) -> Self {
        let options = granit_parser::options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(section.text, options);
        Self {
            parser,
            section,
            written_to: Marker::default(),
            merges,
        }
    }

    fn next_document(&mut self, allowance: &mut Allowance) -> Result<Option<Node<'a>>, YamlError> {
        let mut tree = Tree {
            events: self,
            allowance,
            anchors: HashMap::new(),
            size: Size::default(),
        };
        // The root is held back until its document ends: an error may yet follow it.
        let mut root = None;
        loop {
            match tree.events.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::DocumentEnd, _) if root.is_some() => return Ok(root),
                (event, span) if event.is_node() => {
                    if tree.allowance.documents == 0 {
                        let fault =
                            format!("more than {MAX_DOCUMENTS} documents, which is the limit");
                        return Err(tree.events.error(span.start, fault));
                    }
                    tree.allowance.documents -= 1;
                    root = Some(tree.node(event, span, 0)?.0);
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), YamlError> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                if !span.is_empty() {
                    self.written_to = span.end;
                }
                Ok((event, span))
            }
            Some(Err(error)) => {
                Err(self.error(*error.marker(), explain(&error, self.section.text)))
            }
            None => Ok((Event::StreamEnd, Span::default())),
        }
    }

    fn error(&self, at: Marker, message: impl Into<String>) -> YamlError {
        YamlError::new(self.section.lines_before + at.line(), message)
    }

    fn place(&self, content: Content<'a>, span: Span) -> Node<'a> {
        let narrow = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        let offset = |at: Marker| narrow(self.section.bytes_before + at.byte_offset().unwrap_or(0));
        let end = if span.is_empty() && matches!(content, Content::Scalar(..)) {
            span.end
        } else {
            self.written_to
        };
        Node {
            content,
            line: narrow(self.section.lines_before + span.start.line()),
            span: offset(span.start)..offset(end),
            is_decrypted: false,
        }
    }
}

fn explain(error: &ScanError, text: &str) -> String {
    // A slip is often noticed only on the line after it.
    let mut nearby = text
        .lines()
        .take(error.marker().line())
        .skip(error.marker().line().saturating_sub(2));
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(),
        _ if nearby.clone().any(|line| line.starts_with("```")) => {
            "not valid YAML: remove the Markdown code fence".into()
        }
        _ if nearby.any(|line| line.contains('\u{a0}')) => {
            "not valid YAML: this line or the one before has a no-break space; use a plain one"
                .into()
        }
        // The parser's own message would show the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            "not valid YAML: a reserved character starts a value, or an unprintable one is in it"
                .into()
        }
        kind => format!("not valid YAML: {kind}"),
    }
}

fn too_deep() -> String {
    format!("nested more than {MAX_DEPTH} levels deep, which is the limit")
}

/// With aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text_bytes: usize,
}

struct Anchor<'a> {
    content: Content<'a>,
    size: Size,
    height: usize,
}

/// One document in the making.
struct Tree<'a, 'b> {
    events: &'b mut Events<'a>,
    allowance: &'b mut Allowance,
    anchors: HashMap<usize, Anchor<'a>>,
    size: Size,
}

impl<'a> Tree<'a, '_> {
    /// The node that `event` opens inside `depth` collections, and how many levels it has itself.
    fn node(
        &mut self,
        event: Event<'a>,
        span: Span,
        depth: usize,
    ) -> Result<(Node<'a>, usize), YamlError> {
        let before = self.size;
        let anchor = event.anchor_id();
        self.size.nodes += 1;
        let (content, height) = match event {
            Event::Alias(id) => self.alias(id, depth, span.start)?,
            Event::Scalar(text, style, _, tag) => {
                self.size.text_bytes += text.len();
                // The parser puts `~` where nothing was written.
                let text = if span.is_empty() && text == "~" {
                    Cow::Borrowed("")
                } else {
                    text
                };
                (Content::Scalar(text, Reading::of(style, tag.as_deref())), 0)
            }
            _ if depth == MAX_DEPTH => return Err(self.events.error(span.start, too_deep())),
            Event::SequenceStart(..) => self.sequence(depth + 1)?,
            _ => {
                let in_braces = matches!(event, Event::MappingStart(StructureStyle::Flow, ..));
                self.mapping(depth + 1, in_braces)?
            }
        };
        if self.size.nodes > MAX_NODES {
            let fault = format!(
                "one document has more than {MAX_NODES} keys and values, which is the limit"
            );
            return Err(self.events.error(span.start, fault));
        }
        if let Some(id) = anchor {
            let size = Size {
                nodes: self.size.nodes - before.nodes,
                text_bytes: self.size.text_bytes - before.text_bytes,
            };
            let content = content.clone();
            self.anchors.insert(
                id,
                Anchor {
                    content,
                    size,
                    height,
                },
            );
        }
        Ok((self.events.place(content, span), height))
    }

    /// The next node of the open collection, whose `height` it may raise.
    fn child(&mut self, depth: usize, height: &mut usize) -> Result<Option<Node<'a>>, YamlError> {
        let (event, span) = self.events.next()?;
        if !event.is_node() {
            return Ok(None);
        }
        let (node, levels) = self.node(event, span, depth)?;
        *height = (*height).max(levels + 1);
        Ok(Some(node))
    }

    fn sequence(&mut self, depth: usize) -> Result<(Content<'a>, usize), YamlError> {
        let mut items = Vec::new();
        let mut height = 1;
        while let Some(item) = self.child(depth, &mut height)? {
            items.push(item);
        }
        Ok((Content::Sequence(items.into()), height))
    }

    fn mapping(
        &mut self,
        depth: usize,
        in_braces: bool,
    ) -> Result<(Content<'a>, usize), YamlError> {
        let mut pairs = Vec::new();
        let mut height = 1;
        while let Some(key) = self.child(depth, &mut height)?
            && let Some(value) = self.child(depth, &mut height)?
        {
            if key.text().is_none() {
                let fault = "a key is a list or a mapping; if this is a template, render it first";
                return Err(YamlError::new(key.line(), fault));
            }
            let pair = Pair {
                key,
                value,
                merged: false,
                in_braces,
            };
            if self.events.merges {
                pair.add_to(&mut pairs)?;
            } else {
                pairs.push(pair);
            }
        }
        Ok((Content::Mapping(pairs.into()), height))
    }

    fn alias(
        &mut self,
        id: usize,
        depth: usize,
        at: Marker,
    ) -> Result<(Content<'a>, usize), YamlError> {
        let anchor = self.anchors.get(&id).ok_or_else(|| {
            self.events
                .error(at, "an alias refers to a value that contains it")
        })?;
        if depth + anchor.height > MAX_DEPTH {
            return Err(self.events.error(at, too_deep()));
        }
        let weight = anchor.size.nodes * NODE_BYTES + anchor.size.text_bytes;
        self.allowance.alias_bytes =
            self.allowance
                .alias_bytes
                .checked_sub(weight)
                .ok_or_else(|| {
                    let limit = ALIAS_ALLOWANCE >> 20;
                    self.events.error(
                        at,
                        format!(
                            "aliases expand to more than the limit, \
                            which is {limit} MiB plus the file's size"
                        ),
                    )
                })?;
        self.size.nodes += anchor.size.nodes;
        self.size.text_bytes += anchor.size.text_bytes;
        Ok((anchor.content.clone(), anchor.height))
    }
}
