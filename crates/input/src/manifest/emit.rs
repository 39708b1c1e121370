//! Writes new values in the manner of the text around them.

use serde_json::Value;

use super::position::{column, line_start};
use crate::yaml::scalar::json_literal;
use crate::yaml::{Entry, Node, Shape};

/// These lead a mapping, as people write them. The rest go by the alphabet.
const FIRST_KEYS: [&str; 5] = ["weight", "key", "operator", "value", "effect"];

#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    pub json: bool,
    /// From a key to the keys below it.
    step: usize,
    /// From a key to the dashes below it.
    dash: usize,
}

impl Style {
    pub fn of(text: &str, object: &Node) -> Self {
        let (mut step, mut dash) = (None, None);
        let mut below = vec![object];
        while let Some(node) = below.pop() {
            let Shape::Mapping(entries) = &node.shape else { continue };
            for entry in entries {
                let inset = |at| column(text, at).checked_sub(column(text, entry.key_span.start));
                let is_below = |at: usize| {
                    text.get(entry.key_span.start..at).is_some_and(|gap| gap.contains('\n'))
                };
                match &entry.value.shape {
                    Shape::Mapping(inner) => {
                        let first = inner.first().map(|first| first.key_span.start);
                        step = step.or(first.filter(|at| is_below(*at)).and_then(inset));
                        below.push(&entry.value);
                    }
                    Shape::List(items) if !entry.value.flow => {
                        let first = items.first().and_then(|first| dash_of(text, first));
                        dash = dash.or(first.and_then(inset));
                    }
                    _ => {}
                }
            }
        }
        let quotes_keys = |key: &&Entry| text[key.key_span.start..].starts_with('"');
        let json = object.flow && object.entries().iter().all(quotes_keys);
        Self { json, step: step.filter(|step| *step > 0).unwrap_or(2), dash: dash.unwrap_or(0) }
    }

    /// On one line.
    pub fn flow(self, value: &Value) -> String {
        match value {
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.flow(item)).collect();
                format!("[{}]", items.join(", "))
            }
            Value::Object(_) => {
                let pairs = entries(value)
                    .map(|(key, value)| format!("{}: {}", self.string(key), self.flow(value)));
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
            }
            Value::String(text) => self.string(text),
            other => other.to_string(),
        }
    }

    /// In brackets, with a line for each part. `margin` starts the line that it begins on.
    pub fn opened(self, value: &Value, margin: &str) -> String {
        let step = if margin.starts_with('\t') { "\t".to_owned() } else { " ".repeat(self.step) };
        let inner = format!("{margin}{step}");
        let (brackets, parts): (_, Vec<String>) = match value {
            Value::Array(items) if !items.is_empty() => {
                (['[', ']'], items.iter().map(|item| self.opened(item, &inner)).collect())
            }
            Value::Object(fields) if !fields.is_empty() => {
                let part = |(key, value): (&String, &Value)| {
                    format!("{}: {}", self.string(key), self.opened(value, &inner))
                };
                (['{', '}'], entries(value).map(part).collect())
            }
            _ => return self.flow(value),
        };
        let parts = parts.join(&format!(",\n{inner}"));
        format!("{}\n{inner}{parts}\n{margin}{}", brackets[0], brackets[1])
    }

    /// What follows the colon of a key in this column.
    pub fn after_key(self, value: &Value, column: usize) -> String {
        let inner = column + if value.is_array() { self.dash } else { self.step };
        match is_multiline(value) {
            true => format!("\n{}{}", " ".repeat(inner), self.block(value, inner)),
            false => format!(" {}", self.flow(value)),
        }
    }

    /// Without the margin of its first line.
    pub fn block(self, value: &Value, column: usize) -> String {
        let lines: Vec<String> = match value {
            _ if !is_multiline(value) => vec![self.flow(value)],
            Value::Array(items) => {
                items.iter().map(|item| format!("- {}", self.block(item, column + 2))).collect()
            }
            _ => entries(value)
                .map(|(key, value)| {
                    format!("{}:{}", self.string(key), self.after_key(value, column))
                })
                .collect(),
        };
        lines.join(&format!("\n{}", " ".repeat(column)))
    }

    pub fn string(self, text: &str) -> String {
        let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            && json_literal(text).is_none();
        if is_bare && !self.json { text.to_owned() } else { Value::from(text).to_string() }
    }
}

/// A document in block style, as kubectl prints it.
pub fn yaml(value: &Value) -> String {
    Style { json: false, step: 2, dash: 0 }.block(value, 0) + "\n"
}

/// Whether block style gives it lines of its own.
pub(super) fn is_multiline(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|fields| !fields.is_empty())
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let mut entries: Vec<_> = value.as_object().into_iter().flatten().collect();
    let rank = |key: &str| FIRST_KEYS.iter().take_while(|first| **first != key).count();
    entries.sort_by_key(|(key, _)| rank(key));
    entries.into_iter()
}

/// The dash of an item in a block list, which may be some lines above it.
pub(super) fn dash_of(text: &str, item: &Node) -> Option<usize> {
    let mut end = item.span.start;
    loop {
        let start = line_start(text, end);
        let written = text[start..end].trim_start();
        if written.starts_with('-') {
            return Some(end - written.len());
        }
        end = start.checked_sub(1)?;
    }
}
