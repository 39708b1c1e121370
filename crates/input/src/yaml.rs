//! Cuts a YAML stream into list items, and gives each as the JSON that kubectl would make of it.

mod aliases;
mod lines;
pub(crate) mod scalar;
mod tree;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::BufRead;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use crate::error::Flaw;
use crate::limits::{DEEPEST, LARGEST_OBJECT, MOST_ANCHORED};
use crate::text::{Syntax, count_lines};
use crate::{Item, Piece, Sink};
pub(crate) use aliases::{AliasBudget, VALUE_BYTES};
use lines::{Aside, Characters, PLACEHOLDER};
use tree::{Mapping, Tree, Value};

pub(crate) fn split(
    text: impl BufRead,
    line: usize,
    sink: &mut impl Sink,
    aliases: &mut AliasBudget,
) -> Result<(), Flaw> {
    let aside = RefCell::<Aside>::default();
    let events = Parser::new_from_iter(Characters::new(text, line, &aside));
    let events = events.inspect(|_| aside.borrow_mut().unparsed = 0);
    let mut loader = Loader { aliases: *aliases, ..Loader::new(events, 1) };
    let loaded = loader.stream(sink, &aside);
    *aliases = loader.aliases;
    drop(loader);
    let Aside { chatter, template, flaw, .. } = aside.into_inner();
    chatter.iter().for_each(|(line, text)| sink.chatter(*line, text));
    // A failed read looks like the end of the text to the parser, so it comes first.
    flaw.map_or(loaded.map_err(|flaw| flaw.or_template(template)), Err)
}

/// `text` is a sequence of one item, which was set aside from that line on.
pub(crate) fn item_as_json(text: Vec<u8>, line: usize) -> Result<Item, Flaw> {
    let text = &lossy(text);
    let load = || {
        let mut loader = Loader::new(Parser::new_from_str(text), line);
        while !matches!(loader.next()?.0, Event::SequenceStart { .. }) {}
        let item = loader.child(1)?.ok_or_else(|| Flaw::at(line, "expected a YAML value"))?;
        while !matches!(loader.next()?.0, Event::StreamEnd { .. }) {}
        Ok(Item::json(item.to_json()?, item.line))
    };
    let template = || text.find("{{").map(|at| line + count_lines(&text.as_bytes()[..at]));
    load().map_err(|flaw: Flaw| flaw.or_template(template()))
}

/// An editor's legacy encoding in a comment or an annotation changes no answer.
fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

struct Loader<I> {
    events: I,
    lines_above: usize,
    /// Each with the bytes that it expands to.
    anchors: HashMap<usize, (Rc<Tree>, usize)>,
    anchored: usize,
    aliases: AliasBudget,
    /// Bytes in the current object, with aliases expanded.
    size: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Loader<I> {
    fn new(events: I, first_line: usize) -> Self {
        Self {
            events,
            lines_above: first_line - 1,
            anchors: HashMap::new(),
            anchored: 0,
            aliases: AliasBudget::EMPTY,
            size: 0,
        }
    }

    fn stream(&mut self, sink: &mut impl Sink, aside: &RefCell<Aside>) -> Result<(), Flaw> {
        loop {
            let (event, line) = self.next()?;
            self.size = 0;
            let document = match event {
                Event::StreamEnd { .. } => return Ok(()),
                Event::MappingStart { .. } => self.root_mapping(line, sink, aside)?,
                Event::SequenceStart { .. } => {
                    sink.list_begins(Piece { json: b"{}", line })?;
                    self.items(sink, aside)?;
                    Mapping::default()
                }
                _ => continue,
            };
            sink.document(Piece { json: &document.to_json(line)?, line }, Syntax::Yaml)?;
            (self.anchors, self.anchored) = Default::default();
        }
    }

    fn root_mapping(
        &mut self,
        line: usize,
        sink: &mut impl Sink,
        aside: &RefCell<Aside>,
    ) -> Result<Mapping, Flaw> {
        let mut mapping = Mapping::default();
        while let Some(key) = self.child(1)? {
            match self.next()? {
                (Event::SequenceStart { .. }, _) if key.is_string("items") => {
                    sink.list_begins(Piece { json: &mapping.to_json(line)?, line })?;
                    self.items(sink, aside)?;
                }
                (event, line) => mapping.insert(&key, self.tree(event, line, 1)?)?,
            }
        }
        Ok(mapping)
    }

    fn items(&mut self, sink: &mut impl Sink, aside: &RefCell<Aside>) -> Result<(), Flaw> {
        while let Some(item) = self.child(1)? {
            let set_aside = aside.borrow_mut().items.pop_front_if(|_| item.is_string(PLACEHOLDER));
            sink.item(match set_aside {
                Some((line, text)) => Item { text, line, syntax: Syntax::Yaml },
                None => Item::json(item.to_json()?, item.line),
            })?;
            self.size = 0;
        }
        Ok(())
    }

    /// The next value in a collection, or `None` at its end.
    fn child(&mut self, depth: usize) -> Result<Option<Rc<Tree>>, Flaw> {
        match self.next()? {
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => Ok(None),
            (event, line) => self.tree(event, line, depth).map(Some),
        }
    }

    fn tree(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Rc<Tree>, Flaw> {
        if depth > DEEPEST {
            return Err(Flaw::too_deep(line));
        }
        let (anchor, size_before) = (event.anchor_id(), self.size);
        let value = match event {
            Event::Alias { anchor_id, .. } => {
                let (tree, size) = self.anchors.get(&anchor_id).cloned().ok_or_else(|| {
                    Flaw::at(line, "this alias refers to itself, or to another document")
                })?;
                self.aliases.count_alias(size).map_err(|cause| Flaw::at(line, cause))?;
                self.grow(size, line)?;
                return Ok(tree);
            }
            Event::Scalar { value, style, tag, .. } => {
                self.aliases.count_written(value.len());
                self.grow(value.len(), line)?;
                let is_string = tag.map_or(!matches!(style, ScalarStyle::Plain { .. }), |tag| {
                    !["int", "float", "bool", "null"].iter().any(|t| tag.is_yaml_core_schema_tag(t))
                });
                let literal = if is_string { None } else { scalar::json_literal(&value) };
                literal.map_or_else(|| Value::String(value.into_owned()), Value::Literal)
            }
            Event::SequenceStart { .. } => {
                let children = std::iter::from_fn(|| self.child(depth + 1).transpose());
                Value::Sequence(children.collect::<Result<_, _>>()?)
            }
            Event::MappingStart { .. } => {
                let mut mapping = Mapping::default();
                while let Some(key) = self.child(depth + 1)? {
                    let (event, line) = self.next()?;
                    mapping.insert(&key, self.tree(event, line, depth + 1)?)?;
                }
                Value::Mapping(mapping)
            }
            _ => return Err(Flaw::at(line, "expected a YAML value")),
        };
        self.aliases.count_written(VALUE_BYTES);
        self.grow(VALUE_BYTES, line)?;
        let tree = Rc::new(Tree::new(value, line));
        if tree.height > DEEPEST {
            return Err(Flaw::too_deep(line));
        }
        if let Some(anchor) = anchor {
            self.anchored += self.size - size_before;
            if self.anchored > MOST_ANCHORED {
                return Err(Flaw::at(line, "this document's anchors hold over 128 MiB"));
            }
            self.anchors.insert(anchor, (tree.clone(), self.size - size_before));
        }
        Ok(tree)
    }

    fn grow(&mut self, bytes: usize, line: usize) -> Result<(), Flaw> {
        self.size += bytes;
        if self.size > LARGEST_OBJECT {
            return Err(Flaw::at(line, "this object is over 64 MiB with its aliases expanded"));
        }
        Ok(())
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Flaw> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, self.lines_above + span.start.line())),
            Some(Err(error)) => {
                Err(Flaw::at(self.lines_above + error.marker().line(), error.info()))
            }
            None => Err(Flaw::new(crate::error::TRUNCATED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    impl Sink for Vec<Value> {
        fn list_begins(&mut self, _: Piece<'_>) -> Result<(), Flaw> {
            Ok(())
        }

        fn item(&mut self, item: Item) -> Result<(), Flaw> {
            let item = if item.syntax == Syntax::Yaml {
                item_as_json(item.text, item.line)?
            } else {
                item
            };
            self.document(Piece { json: &item.text, line: item.line }, Syntax::Json)
        }

        fn document(&mut self, document: Piece<'_>, _: Syntax) -> Result<(), Flaw> {
            document.parse().map(|value| self.push(value))
        }
    }

    fn load(text: &str) -> Result<Value, Flaw> {
        let mut values = Vec::new();
        split(text.as_bytes(), 1, &mut values, &mut AliasBudget::default())
            .map(|()| values.remove(0))
    }

    #[test]
    fn reads_as_kubectl_does() {
        let cases = [
            (
                "[yes, on, y, N, ON, yEs, 'yes', ~]",
                json!([true, true, true, false, true, "yEs", "yes", null]),
            ),
            (
                "[0644, 089, 0x1f, 1_000, -.5, 1e3, 1.2.3]",
                json!([420, 89, 31, 1000, -0.5, 1000, "1.2.3"]),
            ),
            ("[!!str 1, nan, 100m]", json!(["1", "nan", "100m"])),
            ("{a: 1, a: 2}", json!({"a": 2})),
            ("{<<: *b, q: 2}", json!({"q": 2})),
            ("{q: 2, <<: *b}", json!({"q": 1})),
            ("{<<: [*b, *c]}", json!({"q": 1, "r": 3})),
            ("{<<: *b, <<: *c}", json!({"q": 3, "r": 3})),
            ("{on: 1, 010: 2}", json!({"true": 1, "8": 2})),
        ];
        for (text, expected) in cases {
            let document =
                load(&format!("b: &b {{q: 1}}\nc: &c {{q: 3, r: 3}}\nv: {text}")).unwrap();
            assert_eq!(document["v"], expected, "{text}");
        }
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let levels = |line: fn(usize) -> String, count| (1..count).map(line).collect::<String>();
        let wide = levels(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)), 10);
        let deep = levels(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1), 500);
        for (text, cause) in [(wide, "aliases stand for"), (deep, "nested")] {
            let error = load(&format!("a0: &a0 x\n{text}")).unwrap_err().in_file("f").to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
