//! YAML, and so JSON, as values that know their bytes. It reads as kubectl does.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, Span, StrInput, StructureStyle};
use serde_json::Value;

use super::field::{Field, Step};
use crate::yaml::scalar::json_literal;
use crate::yaml::{AliasBudget, VALUE_BYTES};

const DEEPEST: usize = 120;

#[derive(Debug)]
pub(super) struct Node {
    pub span: Range<usize>,
    pub shape: Shape,
    /// It is written in brackets or braces.
    pub flow: bool,
    /// In bytes, with aliases expanded.
    size: usize,
    height: usize,
}

#[derive(Debug)]
pub(super) enum Shape {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// As written: with repeated keys and merges.
    Mapping(Vec<Entry>),
    Alias(Rc<Node>),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Rc<Node>,
}

impl Entry {
    pub fn span(&self) -> Range<usize> {
        self.key_span.start..self.value.span.end
    }
}

impl Node {
    pub fn resolved(&self) -> &Self {
        if let Shape::Alias(target) = &self.shape { target } else { self }
    }

    pub fn items(&self) -> &[Rc<Node>] {
        if let Shape::List(items) = &self.resolved().shape { items } else { &[] }
    }

    /// With merges expanded. The last entry for a key wins.
    pub fn entries(&self) -> Vec<&Entry> {
        match &self.resolved().shape {
            Shape::Mapping(entries) => (entries.iter())
                .flat_map(
                    |entry| if entry.key == "<<" { entry.value.merged() } else { vec![entry] },
                )
                .collect(),
            _ => Vec::new(),
        }
    }

    /// In a list of merges, the first wins.
    fn merged(&self) -> Vec<&Entry> {
        self.items().iter().rev().flat_map(|item| item.entries()).chain(self.entries()).collect()
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().into_iter().rfind(|entry| entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &*entry.value)
    }

    pub fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Key(key) => self.get(key),
            Step::Item(position) => self.items().get(*position).map(|item| &**item),
        }
    }

    pub fn descend(&self, way: &Field) -> Option<&Self> {
        way.0.iter().try_fold(self, |node, step| node.child(step))
    }

    pub fn text(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.resolved().shape { value.as_str() } else { None }
    }

    pub fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::Alias(target) => target.to_json(),
            Shape::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Shape::Mapping(_) => {
                self.entries().iter().map(|own| (own.key.clone(), own.value.to_json())).collect()
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {cause}")]
pub struct Unreadable {
    pub(super) line: usize,
    pub(super) cause: String,
}

/// Each document.
pub(super) fn parse(text: &str) -> Result<Vec<Rc<Node>>, Unreadable> {
    let cause = "this is nested too deep, or has a key that is not text".into();
    let (events, flaw) = (Parser::new_from_str(text), Unreadable { line: 1, cause });
    let mut loader =
        Loader { text, events, anchors: HashMap::new(), aliases: AliasBudget::default(), flaw };
    loader.documents().ok_or(loader.flaw)
}

struct Loader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
    aliases: AliasBudget,
    /// What to say if loading stops here.
    flaw: Unreadable,
}

impl<'a> Loader<'a> {
    fn documents(&mut self) -> Option<Vec<Rc<Node>>> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Some(documents),
                (event, span) if event.is_node() => documents.push(self.node(event, span, 0)?),
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Option<(Event<'a>, Range<usize>)> {
        match self.events.next()? {
            Ok((event, Span { start, end, .. })) => {
                self.flaw.line = start.line();
                Some((event, start.byte_offset().unwrap_or(0)..end.byte_offset().unwrap_or(0)))
            }
            Err(error) => {
                self.flaw = Unreadable { line: error.marker().line(), cause: error.info() };
                None
            }
        }
    }

    fn node(&mut self, event: Event<'a>, mut span: Range<usize>, depth: usize) -> Option<Rc<Node>> {
        let anchor = event.anchor_id();
        let (mut flow, mut size) = (false, VALUE_BYTES);
        let (shape, children) = match event {
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id)?.clone();
                self.aliases
                    .count_alias(target.size)
                    .map_err(|cause| self.flaw.cause = cause)
                    .ok()?;
                (Shape::Alias(target.clone()), vec![target])
            }
            Event::Scalar { value, style, tag, .. } => {
                size += value.len();
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_string = tag.map_or(!is_plain, |tag| tag.is_yaml_core_schema_tag("str"));
                let literal = json_literal(&value).filter(|_| !is_string);
                let literal = literal.and_then(|json| serde_json::from_str(&json).ok());
                let written = self.text.get(span.clone())?.trim_end();
                // An absent value borrows the span of the token beside it.
                let is_absent = is_plain && ["", "~"].contains(&&*value) && written != "~";
                span.end = span.start + if is_absent { 0 } else { written.len() };
                (Shape::Scalar(literal.unwrap_or_else(|| value.into_owned().into())), Vec::new())
            }
            Event::SequenceStart { style, .. } => {
                flow = matches!(style, StructureStyle::Flow);
                let items = self.children(&mut span, flow, depth)?;
                (Shape::List(items.clone()), items)
            }
            Event::MappingStart { style, .. } => {
                flow = matches!(style, StructureStyle::Flow);
                let children = self.children(&mut span, flow, depth)?;
                let pairs = children.chunks_exact(2);
                let entries: Vec<Entry> =
                    pairs.map(|pair| self.entry(&pair[0], &pair[1])).collect::<Option<_>>()?;
                if let Some((first, last)) = entries.first().zip(entries.last()).filter(|_| !flow) {
                    span = first.key_span.start..last.value.span.end;
                }
                (Shape::Mapping(entries), children)
            }
            _ => return None,
        };
        self.aliases.count_written(size);
        size += children.iter().map(|child| child.size).sum::<usize>();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        if height > DEEPEST {
            return None;
        }
        let node = Rc::new(Node { span, shape, flow, size, height });
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Some(node)
    }

    /// Reads up to the collection's end, and extends `span` to it.
    fn children(
        &mut self,
        span: &mut Range<usize>,
        flow: bool,
        depth: usize,
    ) -> Option<Vec<Rc<Node>>> {
        let mut children: Vec<Rc<Node>> = Vec::new();
        if depth >= DEEPEST {
            return None;
        }
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, closing) => {
                    let last = children.last().filter(|_| !flow);
                    span.end = last.map_or(closing.start + 1, |last| last.span.end).max(span.start);
                    return Some(children);
                }
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
    }

    fn entry(&self, key: &Node, value: &Rc<Node>) -> Option<Entry> {
        let name = match &key.resolved().shape {
            Shape::Scalar(Value::String(text)) => text.clone(),
            Shape::Scalar(other) => other.to_string(),
            _ => return None,
        };
        let mut value = value.clone();
        // An absent value sits right after its colon.
        if value.span.is_empty() && matches!(value.shape, Shape::Scalar(Value::Null)) {
            let rest = self.text.get(key.span.end..)?;
            let colon = rest.trim_start_matches([' ', '\t']).strip_prefix(':');
            let at = self.text.len() - colon.unwrap_or(rest).len();
            let shape = Shape::Scalar(Value::Null);
            value =
                Rc::new(Node { span: at..at, shape, flow: false, size: VALUE_BYTES, height: 1 });
        }
        Some(Entry { key: name, key_span: key.span.clone(), value })
    }
}

pub(super) fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

/// Before the line's ending.
pub(super) fn line_end(text: &str, at: usize) -> usize {
    text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length)
}

pub(super) fn column(text: &str, at: usize) -> usize {
    text[line_start(text, at)..at].chars().count()
}
