//! One YAML value as it is written, and the JSON that kubectl would make of it.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use crate::error::Flaw;

/// The key that merges other mappings into its own.
pub(super) const MERGE: &str = "<<";

#[derive(Debug)]
pub(crate) struct Node {
    pub shape: Shape,
    pub line: usize,
    /// Its bytes. It means something only in a tree from [`super::documents`].
    pub span: Range<usize>,
    /// It is written in brackets or braces.
    pub flow: bool,
    /// With aliases expanded.
    pub(super) height: usize,
}

#[derive(Debug)]
pub(crate) enum Shape {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// As written: with repeated keys and merges.
    Mapping(Vec<Entry>),
    Alias(Rc<Node>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: String,
    pub key_line: usize,
    pub key_span: Range<usize>,
    pub value: Rc<Node>,
}

impl Entry {
    pub fn span(&self) -> Range<usize> {
        self.key_span.start..self.value.span.end
    }
}

impl Node {
    pub(super) fn new(shape: Shape, line: usize, span: Range<usize>, flow: bool) -> Self {
        let below = match &shape {
            Shape::Scalar(_) => None,
            Shape::List(items) => items.iter().map(|item| item.height).max(),
            Shape::Mapping(entries) => entries.iter().map(|entry| entry.value.height).max(),
            Shape::Alias(target) => Some(target.height - 1),
        };
        Self { shape, line, span, flow, height: below.unwrap_or(0) + 1 }
    }

    pub fn resolved(&self) -> &Self {
        if let Shape::Alias(target) = &self.shape { target } else { self }
    }

    pub fn items(&self) -> &[Rc<Node>] {
        if let Shape::List(items) = &self.resolved().shape { items } else { &[] }
    }

    /// With merges expanded. The last entry for a key wins, so a merge overrides the keys above it.
    pub fn entries(&self) -> Vec<&Entry> {
        let Shape::Mapping(written) = &self.resolved().shape else { return Vec::new() };
        let mut entries = Vec::with_capacity(written.len());
        for entry in written {
            if entry.key == MERGE {
                entries.extend(entry.value.merged())
            } else {
                entries.push(entry)
            }
        }
        entries
    }

    /// In a list of merges, the first wins.
    fn merged(&self) -> Vec<&Entry> {
        self.items().iter().rev().flat_map(|item| item.merged()).chain(self.entries()).collect()
    }

    pub(super) fn can_be_merged(&self) -> bool {
        match &self.resolved().shape {
            Shape::List(items) => items.iter().all(|item| item.can_be_merged()),
            shape => matches!(shape, Shape::Mapping(_)),
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().into_iter().rfind(|entry| entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &*entry.value)
    }

    pub fn text(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.resolved().shape { value.as_str() } else { None }
    }

    pub fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::Alias(target) => target.to_json(),
            Shape::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Shape::Mapping(_) => self
                .entries()
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_json()))
                .collect(),
        }
    }

    /// With each part on its source line, for error messages.
    pub(super) fn to_json_text(&self) -> Result<Vec<u8>, Flaw> {
        let mut writer = Writer { json: Vec::new(), line: self.line };
        writer.node(self).map_err(Flaw::new)?;
        Ok(writer.json)
    }
}

struct Writer {
    json: Vec<u8>,
    line: usize,
}

impl Writer {
    fn go_to(&mut self, line: usize) {
        self.json.resize(self.json.len() + line.saturating_sub(self.line), b'\n');
        self.line = self.line.max(line);
    }

    fn node(&mut self, node: &Node) -> serde_json::Result<()> {
        self.go_to(node.line);
        match &node.shape {
            Shape::Scalar(value) => serde_json::to_writer(&mut self.json, value)?,
            Shape::Alias(target) => self.node(target)?,
            Shape::Mapping(_) => self.mapping(&node.entries())?,
            Shape::List(items) => {
                self.json.push(b'[');
                for item in items {
                    self.node(item)?;
                    self.json.push(b',');
                }
                self.close(b']');
            }
        }
        Ok(())
    }

    fn mapping(&mut self, entries: &[&Entry]) -> serde_json::Result<()> {
        let numbered = || entries.iter().enumerate();
        let last: HashMap<_, _> =
            numbered().map(|(position, entry)| (&entry.key, position)).collect();
        let has_repeats = last.len() < entries.len();
        self.json.push(b'{');
        for (_, entry) in numbered().filter(|(at, entry)| !has_repeats || last[&entry.key] == *at) {
            self.go_to(entry.key_line);
            serde_json::to_writer(&mut self.json, &entry.key)?;
            self.json.push(b':');
            self.node(&entry.value)?;
            self.json.push(b',');
        }
        self.close(b'}');
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|byte| *byte == b',');
        self.json.push(bracket);
    }
}
