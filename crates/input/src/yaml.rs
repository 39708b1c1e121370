//! Reads YAML as kubectl does: a stream, cut into list items and given as JSON, or a whole text.

mod aliases;
mod lines;
mod loader;
pub(crate) mod scalar;
mod tree;

use std::cell::RefCell;
use std::io::BufRead;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScanError, Span};

use crate::error::Flaw;
use crate::text::{Syntax, count_lines};
use crate::{Item, Piece, Sink};
pub(crate) use aliases::AliasBudget;
use lines::{Aside, Characters, PLACEHOLDER};
use loader::{Loader, Token};
pub(crate) use tree::{Entry, Node, Shape};

pub(crate) fn split(
    text: impl BufRead,
    line: usize,
    sink: &mut dyn Sink,
    aliases: &mut AliasBudget,
) -> Result<(), Flaw> {
    let aside = RefCell::<Aside>::default();
    let events = Parser::new_from_iter(Characters::new(text, line, &aside));
    let events = events.inspect(|_| aside.borrow_mut().unparsed = 0);
    let mut loader = Loader::new(events, 1, *aliases);
    let loaded = loader.stream(sink, &aside);
    *aliases = loader.aliases;
    drop(loader);
    let Aside { terminal_noise, template, flaw, .. } = aside.into_inner();
    terminal_noise.iter().for_each(|(line, text)| sink.terminal_noise(*line, text));
    // A failed read looks like the end of the text to the parser, so it comes first.
    flaw.map_or(loaded.map_err(|flaw| flaw.or_template(template)), Err)
}

/// `text` is a sequence of one item, which was set aside from that line on.
pub(crate) fn item_as_json(text: Vec<u8>, line: usize) -> Result<Item, Flaw> {
    let text = lossy(text);
    let load = || {
        let mut loader = Loader::new(Parser::new_from_str(&text), line, AliasBudget::EMPTY);
        loader.next_document()?;
        let item = loader.child(1)?.ok_or_else(|| Flaw::at(line, "expected a YAML value"))?;
        while loader.next_document()?.is_some() {}
        Ok(Item::json(item.to_json_text()?, item.line))
    };
    let template = || text.find("{{").map(|at| line + count_lines(&text.as_bytes()[..at]));
    load().map_err(|flaw: Flaw| flaw.or_template(template()))
}

/// Each document of a text, with the span of every value.
pub(crate) fn documents(text: &str) -> Result<Vec<Rc<Node>>, Flaw> {
    let mut loader = Loader::new(Parser::new_from_str(text), 1, AliasBudget::default());
    loader.text = Some(text);
    let mut documents = Vec::new();
    while let Some(first) = loader.next_document()? {
        documents.push(loader.node(first, 0)?);
    }
    Ok(documents)
}

/// An editor's legacy encoding in a comment or an annotation changes no answer.
fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Loader<'a, I> {
    fn stream(&mut self, sink: &mut dyn Sink, aside: &RefCell<Aside>) -> Result<(), Flaw> {
        while let Some(Token { event, line, .. }) = self.next_document()? {
            let json =
                |entries| Node::new(Shape::Mapping(entries), line, 0..0, false).to_json_text();
            let mut entries = Vec::new();
            match event {
                Event::MappingStart { .. } => {
                    while let Some(key) = self.child(1)? {
                        let value = self.next()?;
                        if key.text() == Some("items")
                            && matches!(value.event, Event::SequenceStart { .. })
                        {
                            sink.list_begins(Piece { json: &json(entries.clone())?, line })?;
                            self.items(sink, aside)?;
                        } else {
                            entries.push(self.entry(&key, value, 1)?);
                        }
                    }
                }
                Event::SequenceStart { .. } => {
                    sink.list_begins(Piece { json: b"{}", line })?;
                    self.items(sink, aside)?;
                }
                _ => continue,
            }
            sink.document(Piece { json: &json(entries)?, line }, Syntax::Yaml)?;
        }
        Ok(())
    }

    fn items(&mut self, sink: &mut dyn Sink, aside: &RefCell<Aside>) -> Result<(), Flaw> {
        while let Some(item) = self.child(1)? {
            let set_aside =
                aside.borrow_mut().items.pop_front_if(|_| item.text() == Some(PLACEHOLDER));
            sink.item(match set_aside {
                Some((line, text)) => Item { text, line, syntax: Syntax::Yaml },
                None => Item::json(item.to_json_text()?, item.line),
            })?;
            self.size = 0;
        }
        Ok(())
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
        for (text, cause) in [(wide, "aliases expand to"), (deep, "nested")] {
            let error = load(&format!("a0: &a0 x\n{text}")).unwrap_err().in_file("f").to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
