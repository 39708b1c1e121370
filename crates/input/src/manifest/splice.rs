//! Turns an edit into one replacement of text. Whatever it does not touch stays byte for byte.

use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use super::emit::{Style, dash_of, is_multiline};
use super::field::Step;
use super::position::{column, line_end, line_start};
use super::{Edit, Field};
use crate::yaml::{Entry, Node, Shape};

/// The bytes to replace, and with what. New lines end in `\n`.
pub(super) type Splice = (Range<usize>, String);

pub(super) fn splice(text: &str, object: &Node, edit: &Edit) -> Option<Splice> {
    let editor = Editor { text, style: Style::of(text, object) };
    let mut edited = object.to_json();
    edit.apply(&mut edited)?;
    let (way, mut node) = (edit.container().0, object);
    for (depth, step) in way.iter().enumerate() {
        // From where the text has nothing of its own to edit, the rest is written whole.
        match written_child(node, step).filter(|child| is_filled(child)) {
            Some(child) => node = child,
            None => return editor.set(node, step, Field(way[..=depth].to_vec()).get(&edited)),
        }
    }
    match edit {
        Edit::Set(field, value) => editor.set(node, field.0.last()?, value),
        Edit::Rename(field, name) => Some((
            written_entry(node, field.0.last()?)?.key_span.clone(),
            editor.style.string(name),
        )),
        Edit::Remove(field) => editor.remove(node, field.0.last()?),
        Edit::Insert { at, value, .. } => editor.insert(node, *at, value),
        Edit::Raise { from, to, .. } => editor.raise(node, *from, *to),
    }
}

fn is_filled(node: &Node) -> bool {
    !parts(node).is_empty()
}

/// The spans of the entries or items that are written in it.
fn parts(node: &Node) -> Vec<Range<usize>> {
    match &node.shape {
        Shape::Mapping(entries) => entries.iter().map(Entry::span).collect(),
        Shape::List(items) => items.iter().map(|item| item.span.clone()).collect(),
        Shape::Scalar(_) | Shape::Alias(_) => Vec::new(),
    }
}

/// Not one that a merge brings in.
fn written_entry<'a>(node: &'a Node, step: &Step) -> Option<&'a Entry> {
    let (Step::Key(key), Shape::Mapping(written)) = (step, &node.shape) else { return None };
    node.entry(key).filter(|entry| written.iter().any(|other| std::ptr::eq(other, *entry)))
}

fn written_child<'a>(node: &'a Node, step: &Step) -> Option<&'a Node> {
    match step {
        Step::Key(_) => written_entry(node, step).map(|entry| &*entry.value),
        Step::Item(_) => node.child(step),
    }
}

struct Editor<'a> {
    text: &'a str,
    style: Style,
}

impl Editor<'_> {
    fn set(&self, parent: &Node, step: &Step, value: &Value) -> Option<Splice> {
        let Step::Key(key) = step else {
            return Some((parent.child(step)?.span.clone(), self.style.flow(value)));
        };
        let Some(entry) = written_entry(parent, step) else {
            return self.add_entry(parent, key, value);
        };
        let old = entry.value.span.clone();
        if parent.flow || !is_multiline(value) {
            let gap = if old.is_empty() { " " } else { "" };
            return Some((
                old,
                format!("{gap}{}", self.beside(parent, entry.key_span.start, value)),
            ));
        }
        // A comment after the old value stays on the key's line.
        let (start, end) = (self.text[..old.start].trim_end().len(), line_end(self.text, old.end));
        let below = self.style.after_key(value, column(self.text, entry.key_span.start));
        Some((start..end, format!("{}{below}", &self.text[old.end..end])))
    }

    fn add_entry(&self, mapping: &Node, key: &str, value: &Value) -> Option<Splice> {
        let Shape::Mapping(entries) = &mapping.shape else { return None };
        let (key, last) = (self.style.string(key), entries.last()?.span());
        if mapping.flow {
            let (gap, value) = (self.gap(mapping), self.beside(mapping, last.start, value));
            return Some((last.end..last.end, format!(",{gap}{key}: {value}")));
        }
        let column = column(self.text, last.start);
        let (at, value) = (self.block_end(last.end, column), self.style.after_key(value, column));
        Some((at..at, format!("\n{}{key}:{value}", " ".repeat(column))))
    }

    fn insert(&self, list: &Node, at: usize, value: &Value) -> Option<Splice> {
        let (items, next) = (list.items(), list.items().get(at));
        let model = next.or(items.last())?;
        if list.flow {
            let (gap, value) = (self.gap(list), self.beside(list, model.span.start, value));
            return Some(match next {
                Some(next) => (next.span.start..next.span.start, format!("{value},{gap}")),
                None => (model.span.end..model.span.end, format!(",{gap}{value}")),
            });
        }
        let dash = column(self.text, dash_of(self.text, model)?);
        let inner = column(self.text, model.span.start).clamp(dash + 2, dash + 4);
        let value =
            if model.flow { self.style.flow(value) } else { self.style.block(value, inner) };
        let item = format!("{}-{}{value}", " ".repeat(dash), " ".repeat(inner - dash - 1));
        Some(match next {
            Some(next) => {
                let at = self.item_lines(next)?.start;
                (at..at, format!("{item}\n"))
            }
            None => {
                let at = self.block_end(model.span.end, dash);
                (at..at, format!("\n{item}"))
            }
        })
    }

    /// What lies between the items stays where it is.
    fn raise(&self, list: &Node, from: usize, to: usize) -> Option<Splice> {
        let slot = |item: &Rc<Node>| match list.flow {
            true => Some(item.span.clone()),
            false => self.item_lines(item),
        };
        let slots: Vec<_> = list.items().get(to..=from)?.iter().map(slot).collect::<Option<_>>()?;
        let mut moved = self.text[slots.last()?.clone()].to_owned();
        for pair in slots.windows(2) {
            moved += self.text.get(pair[0].end..pair[1].start)?;
            moved += &self.text[pair[0].clone()];
        }
        Some((slots.first()?.start..slots.last()?.end, moved))
    }

    fn remove(&self, parent: &Node, step: &Step) -> Option<Splice> {
        let removed = match step {
            Step::Key(_) => written_entry(parent, step)?.span(),
            Step::Item(_) => parent.child(step)?.span.clone(),
        };
        let all = parts(parent);
        let position = all.iter().position(|part| *part == removed)?;
        let (before, after) = (all[..position].last(), all.get(position + 1));
        let start = match (step, before, after) {
            (_, _, Some(next)) if parent.flow => {
                return Some((removed.start..next.start, String::new()));
            }
            (_, Some(last), _) if parent.flow => {
                return Some((last.end..removed.end, String::new()));
            }
            (Step::Item(_), ..) if !parent.flow => dash_of(self.text, parent.child(step)?)?,
            _ => removed.start,
        };
        let margin = &self.text[line_start(self.text, start)..start];
        let end = line_end(self.text, removed.end);
        let comments: Vec<&str> = self.text[start..end].lines().filter_map(comment).collect();
        Some(match after {
            _ if !comments.is_empty() => {
                (start..end, comments.join(&format!("\n{}", " ".repeat(margin.len()))))
            }
            // It shares its line with a dash, which the next key takes over.
            Some(next) if !margin.trim().is_empty() => {
                (start..next.start, self.text[end..next.start].trim_start().to_owned())
            }
            _ => (
                self.text[..start - margin.len()].trim_end_matches(['\r', '\n']).len()..end,
                String::new(),
            ),
        })
    }

    /// An item of a block list, from the comments right above it to the end of its last line.
    fn item_lines(&self, item: &Node) -> Option<Range<usize>> {
        let dash = dash_of(self.text, item)?;
        let mut start = line_start(self.text, dash);
        while let Some(above) = start.checked_sub(1).map(|end| line_start(self.text, end)) {
            let line = &self.text[above..start];
            if !line.trim_start().starts_with('#') || indent(line) > column(self.text, dash) {
                break;
            }
            start = above;
        }
        Some(start..self.block_end(item.span.end, column(self.text, dash)))
    }

    /// The end of this line, or of the comments below it that are indented past `column`.
    fn block_end(&self, at: usize, column: usize) -> usize {
        let mut end = line_end(self.text, at);
        while let Some(next) = self.text[end..].find('\n').map(|newline| end + newline + 1) {
            let line = &self.text[next..line_end(self.text, next)];
            if !line.trim_start().starts_with('#') || indent(line) <= column {
                break;
            }
            end = next + line.len();
        }
        end
    }

    /// What follows a comma in a flow collection.
    fn gap(&self, collection: &Node) -> String {
        let margin = parts(collection).last().and_then(|last| self.margin(last.start));
        margin.map_or_else(|| " ".to_owned(), |margin| format!("\n{margin}"))
    }

    /// A value for a collection that has a part at `neighbour`.
    fn beside(&self, collection: &Node, neighbour: usize, value: &Value) -> String {
        match self.margin(neighbour).filter(|_| collection.flow && self.style.json) {
            Some(margin) => self.style.opened(value, margin),
            None => self.style.flow(value),
        }
    }

    /// The white space before `at`, if nothing else is before it on its line.
    fn margin(&self, at: usize) -> Option<&str> {
        let before = self.text[..at].trim_end_matches([' ', '\t']);
        (before.is_empty() || before.ends_with('\n')).then(|| &self.text[before.len()..at])
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn comment(line: &str) -> Option<&str> {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(starts_word).map(|at| &line[at..])
}
