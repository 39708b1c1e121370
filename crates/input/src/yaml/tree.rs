//! One YAML value, written out as JSON with each part on its source line, for error messages.

use std::collections::HashMap;
use std::rc::Rc;

use crate::error::{Flaw, TEMPLATE};

pub(super) struct Tree {
    value: Value,
    pub line: usize,
    pub height: usize,
}

pub(super) enum Value {
    String(String),
    /// A null, a boolean or a number, as JSON.
    Literal(String),
    Sequence(Vec<Rc<Tree>>),
    Mapping(Mapping),
}

/// In source order, with repeats: the last entry for a key wins.
#[derive(Default)]
pub(super) struct Mapping(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    key: String,
    line: usize,
    value: Rc<Tree>,
}

impl Tree {
    pub fn new(value: Value, line: usize) -> Self {
        let tallest = match &value {
            Value::Sequence(items) => items.iter().map(|item| item.height).max(),
            Value::Mapping(mapping) => mapping.0.iter().map(|entry| entry.value.height).max(),
            Value::String(_) | Value::Literal(_) => None,
        };
        Self { value, line, height: tallest.unwrap_or(0) + 1 }
    }

    pub fn is_string(&self, text: &str) -> bool {
        matches!(&self.value, Value::String(own) if own == text)
    }

    pub fn to_json(&self) -> Result<Vec<u8>, Flaw> {
        let mut writer = Writer { json: Vec::new(), line: self.line };
        writer.tree(self).map(|()| writer.json)
    }
}

impl Mapping {
    pub fn insert(&mut self, key: &Tree, value: Rc<Tree>) -> Result<(), Flaw> {
        match &key.value {
            Value::String(text) if text == "<<" => self.merge(&value),
            Value::String(text) | Value::Literal(text) => {
                self.0.push(Entry { key: text.clone(), line: key.line, value });
                Ok(())
            }
            // `{{ name }}` is a mapping whose key is a mapping.
            Value::Mapping(_) => Err(Flaw::at(key.line, TEMPLATE)),
            Value::Sequence(_) => Err(Flaw::at(key.line, "a key must be text")),
        }
    }

    /// A merge overrides the keys above it. In a list of merges, the first wins.
    fn merge(&mut self, from: &Tree) -> Result<(), Flaw> {
        match &from.value {
            Value::Mapping(other) => {
                self.0.extend(other.0.iter().cloned());
                Ok(())
            }
            Value::Sequence(others) => others.iter().rev().try_for_each(|other| self.merge(other)),
            _ => Err(Flaw::at(from.line, "`<<` merges mappings only")),
        }
    }

    pub fn to_json(&self, line: usize) -> Result<Vec<u8>, Flaw> {
        let mut writer = Writer { json: Vec::new(), line };
        writer.mapping(self).map(|()| writer.json)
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

    fn tree(&mut self, tree: &Tree) -> Result<(), Flaw> {
        self.go_to(tree.line);
        match &tree.value {
            Value::String(text) => self.string(text)?,
            Value::Literal(json) => self.json.extend(json.as_bytes()),
            Value::Mapping(mapping) => self.mapping(mapping)?,
            Value::Sequence(items) => {
                self.json.push(b'[');
                for item in items {
                    self.tree(item)?;
                    self.json.push(b',');
                }
                self.close(b']');
            }
        }
        Ok(())
    }

    fn mapping(&mut self, mapping: &Mapping) -> Result<(), Flaw> {
        let entries = || mapping.0.iter().enumerate();
        let last: HashMap<_, _> =
            entries().map(|(position, entry)| (&entry.key, position)).collect();
        self.json.push(b'{');
        for (_, Entry { key, line, value }) in
            entries().filter(|(position, entry)| last[&entry.key] == *position)
        {
            self.go_to(*line);
            self.string(key)?;
            self.json.push(b':');
            self.tree(value)?;
            self.json.push(b',');
        }
        self.close(b'}');
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|byte| *byte == b',');
        self.json.push(bracket);
    }

    fn string(&mut self, text: &str) -> Result<(), Flaw> {
        serde_json::to_writer(&mut self.json, text).map_err(Flaw::new)
    }
}
