//! Builds values from the parser's events as kubectl reads them, within the limits.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, ScalarStyle, ScanError, Span, StructureStyle};
use serde_json::Value;

use super::aliases::AliasBudget;
use super::scalar::json_literal;
use super::tree::{Entry, MERGE, Node, Shape};
use crate::error::{Flaw, TEMPLATE, TRUNCATED};
use crate::limits::{DEEPEST, LARGEST_OBJECT, MOST_ANCHORED};

/// Counted for each value, beside its text.
const VALUE_BYTES: usize = 8;

pub(super) struct Token<'a> {
    pub event: Event<'a>,
    pub line: usize,
    span: Range<usize>,
}

pub(super) struct Loader<'a, I> {
    events: I,
    /// The whole text, if spans are wanted.
    pub text: Option<&'a str>,
    pub aliases: AliasBudget,
    lines_above: usize,
    /// Each with the bytes that it expands to.
    anchors: HashMap<usize, (Rc<Node>, usize)>,
    anchored: usize,
    /// Bytes in the current object, with aliases expanded.
    pub size: usize,
    /// Where the last collection's closing bracket ends.
    closed_at: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Loader<'a, I> {
    pub fn new(events: I, first_line: usize, aliases: AliasBudget) -> Self {
        let (text, anchors, anchored, size, closed_at) = Default::default();
        Self {
            events,
            text,
            aliases,
            lines_above: first_line - 1,
            anchors,
            anchored,
            size,
            closed_at,
        }
    }

    /// The first token of the next document, or `None` at the end of the text.
    pub fn next_document(&mut self) -> Result<Option<Token<'a>>, Flaw> {
        (self.anchors, self.anchored, self.size) = Default::default();
        loop {
            match self.next()? {
                Token { event: Event::StreamEnd { .. }, .. } => return Ok(None),
                token if token.event.is_node() => return Ok(Some(token)),
                _ => {}
            }
        }
    }

    /// The next value in a collection, or `None` at its end.
    pub fn child(&mut self, depth: usize) -> Result<Option<Rc<Node>>, Flaw> {
        let token = self.next()?;
        if matches!(token.event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
            self.closed_at = token.span.start + 1;
            return Ok(None);
        }
        self.node(token, depth).map(Some)
    }

    pub fn node(
        &mut self,
        Token { event, line, mut span }: Token<'a>,
        depth: usize,
    ) -> Result<Rc<Node>, Flaw> {
        if depth > DEEPEST {
            return Err(Flaw::too_deep(line));
        }
        let (anchor, size_before, mut flow) = (event.anchor_id(), self.size, false);
        let shape = match event {
            Event::Alias { anchor_id, .. } => {
                let (target, size) = self.anchors.get(&anchor_id).cloned().ok_or_else(|| {
                    Flaw::at(line, "this alias refers to itself, or to another document")
                })?;
                self.aliases.count_alias(size).map_err(|cause| Flaw::at(line, cause))?;
                self.size += size;
                Shape::Alias(target)
            }
            Event::Scalar { value, style, tag, .. } => {
                self.count_written(value.len(), line)?;
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                if let Some(written) =
                    self.text.and_then(|text| text.get(span.clone())).map(str::trim_end)
                {
                    // An absent value borrows the span of the token beside it.
                    let is_absent = is_plain && ["", "~"].contains(&&*value) && written != "~";
                    span.end = span.start + if is_absent { 0 } else { written.len() };
                }
                let is_string = tag.map_or(!is_plain, |tag| {
                    !["int", "float", "bool", "null"].iter().any(|t| tag.is_yaml_core_schema_tag(t))
                });
                let literal = if is_string { None } else { json_literal(&value) };
                let literal = literal.and_then(|json| serde_json::from_str(&json).ok());
                Shape::Scalar(literal.unwrap_or_else(|| value.into_owned().into()))
            }
            Event::SequenceStart { style, .. } => {
                flow = matches!(style, StructureStyle::Flow);
                let items = std::iter::from_fn(|| self.child(depth + 1).transpose());
                let items: Vec<Rc<Node>> = items.collect::<Result<_, _>>()?;
                let last = items.last().filter(|_| !flow);
                span.end = last.map_or(self.closed_at, |last| last.span.end).max(span.start);
                Shape::List(items)
            }
            Event::MappingStart { style, .. } => {
                flow = matches!(style, StructureStyle::Flow);
                let mut entries = Vec::new();
                while let Some(key) = self.child(depth + 1)? {
                    let token = self.next()?;
                    entries.push(self.entry(&key, token, depth + 1)?);
                }
                span = match entries.first().zip(entries.last()).filter(|_| !flow) {
                    Some((first, last)) => first.key_span.start..last.value.span.end,
                    None => span.start..self.closed_at.max(span.start),
                };
                Shape::Mapping(entries)
            }
            _ => return Err(Flaw::at(line, "expected a YAML value")),
        };
        self.count_written(VALUE_BYTES, line)?;
        let node = Rc::new(Node::new(shape, line, span, flow));
        if node.height > DEEPEST {
            return Err(Flaw::too_deep(line));
        }
        if let Some(anchor) = anchor {
            self.anchored += self.size - size_before;
            if self.anchored > MOST_ANCHORED {
                return Err(Flaw::at(line, "this document's anchors hold over 128 MiB"));
            }
            self.anchors.insert(anchor, (node.clone(), self.size - size_before));
        }
        Ok(node)
    }

    /// `token` is the first of the value.
    pub fn entry(&mut self, key: &Node, token: Token<'a>, depth: usize) -> Result<Entry, Flaw> {
        let mut value = self.node(token, depth)?;
        let name = match &key.resolved().shape {
            Shape::Scalar(Value::String(text)) => text.clone(),
            Shape::Scalar(literal) => literal.to_string(),
            // `{{ name }}` is a mapping whose key is a mapping.
            Shape::Mapping(_) => return Err(Flaw::at(key.line, TEMPLATE)),
            _ => return Err(Flaw::at(key.line, "a key must be text")),
        };
        if name == MERGE && !value.can_be_merged() {
            return Err(Flaw::at(value.line, "`<<` merges mappings only"));
        }
        // An absent value sits right after its colon.
        if let Some(rest) = self.text.and_then(|text| text.get(key.span.end..))
            && value.span.is_empty()
            && matches!(value.shape, Shape::Scalar(Value::Null))
        {
            let after = rest.trim_start_matches([' ', '\t']).strip_prefix(':').unwrap_or(rest);
            let at = key.span.end + rest.len() - after.len();
            value = Rc::new(Node::new(Shape::Scalar(Value::Null), key.line, at..at, false));
        }
        Ok(Entry { key: name, key_line: key.line, key_span: key.span.clone(), value })
    }

    fn count_written(&mut self, bytes: usize, line: usize) -> Result<(), Flaw> {
        self.aliases.count_written(bytes);
        self.size += bytes;
        if self.size > LARGEST_OBJECT {
            return Err(Flaw::at(line, "this object is over 64 MiB with its aliases expanded"));
        }
        Ok(())
    }

    pub fn next(&mut self) -> Result<Token<'a>, Flaw> {
        match self.events.next() {
            Some(Ok((event, Span { start, end, .. }))) => {
                let span = start.byte_offset().unwrap_or(0)..end.byte_offset().unwrap_or(0);
                Ok(Token { event, line: self.lines_above + start.line(), span })
            }
            Some(Err(error)) => {
                Err(Flaw::at(self.lines_above + error.marker().line(), error.info()))
            }
            None => Err(Flaw::new(TRUNCATED)),
        }
    }
}
