//! Takes one file's documents. It gives the items of a typed list their kind, which may come
//! before them, after, or never.

use std::sync::Arc;

use serde::Deserialize;

use super::work::{Parsed, Workers, parse};
use super::{Reader, Tapped};
use crate::error::{Flaw, TRUNCATED};
use crate::limits::{MOST_KINDLESS_BYTES, MOST_WARNINGS};
use crate::objects::TypeMeta;
use crate::text::Syntax;
use crate::wire::Or;
use crate::{Item, Piece, Sink, json};

const LONGEST_QUOTE: usize = 160;

pub(super) struct Stream<'a, 't> {
    reader: &'a mut Reader<'t>,
    origin: &'a str,
    workers: Workers,
    /// The type of the current list's items, once inside a list.
    list: Option<Arc<TypeMeta>>,
    kindless: (Vec<Item>, usize),
    nested: bool,
    read: Read,
}

#[derive(Default)]
pub(super) struct Read {
    pub found: bool,
    pub next_page: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    metadata: Or<Continuation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Continuation {
    r#continue: Or<String>,
}

impl<'a, 't> Stream<'a, 't> {
    pub fn new(reader: &'a mut Reader<'t>, origin: &'a str) -> Self {
        let workers = Workers::new(reader.objects.shared.clone());
        Self {
            reader,
            origin,
            workers,
            list: None,
            kindless: Default::default(),
            nested: false,
            read: Read::default(),
        }
    }

    /// A flaw in an item comes before one that the splitter met later, and may have caused it.
    pub fn finish(mut self, split: Result<(), Flaw>) -> Result<Read, Flaw> {
        self.drain().and(split).map(|()| self.read)
    }

    fn drain(&mut self) -> Result<(), Flaw> {
        while let Some(batch) = self.workers.take() {
            self.add_all(batch)?;
        }
        Ok(())
    }

    fn add_all(&mut self, batch: Vec<Parsed>) -> Result<(), Flaw> {
        batch
            .into_iter()
            .try_for_each(|parsed| self.add(parsed))
            .inspect_err(|_| self.workers.abandon())
    }

    fn add(&mut self, Parsed { item, of, kept }: Parsed) -> Result<(), Flaw> {
        self.read.found |= !of.kind.is_empty();
        if of.kind.is_empty() && self.list.is_some() && kept.is_ok() {
            return self.await_kind(item);
        }
        if of.kind.ends_with("List") && self.list.is_some() {
            if self.nested {
                return Err(Flaw::at(item.line, "lists are nested more than two deep"));
            }
            let mut inner = Stream { nested: true, ..Stream::new(self.reader, self.origin) };
            let split = json::split(&item.text[..], item.line, &mut inner);
            return inner.finish(split).map(drop);
        }
        if let Some(tap) = self
            .reader
            .tap
            .as_mut()
            .filter(|_| item.syntax == Syntax::Json && !item.text.is_empty())
        {
            let (api_version, kind) = (&of.api_version, &of.kind);
            tap(Tapped {
                origin: self.origin,
                line: item.line,
                api_version,
                kind,
                json: &item.text,
            });
        }
        kept?.map_or(Ok(()), |kept| self.reader.objects.add(kept, item.line))
    }

    fn await_kind(&mut self, item: Item) -> Result<(), Flaw> {
        self.kindless.1 += item.text.len() + size_of::<Item>();
        if self.kindless.1 > MOST_KINDLESS_BYTES {
            return Err(Flaw::at(item.line, "over 512 MiB of this list's items have no kind")
                .wanting_dump());
        }
        self.kindless.0.push(item);
        Ok(())
    }
}

impl Sink for Stream<'_, '_> {
    fn list_begins(&mut self, head: Piece<'_>) -> Result<(), Flaw> {
        self.drain()?;
        self.list = Some(Arc::new(head.parse::<TypeMeta>().unwrap_or_default().of_items()));
        Ok(())
    }

    fn item(&mut self, item: Item) -> Result<(), Flaw> {
        self.workers.give((item, self.list.clone()));
        while let Some(batch) = self.workers.take_surplus() {
            self.add_all(batch)?;
        }
        Ok(())
    }

    fn document(&mut self, document: Piece<'_>, syntax: Syntax) -> Result<(), Flaw> {
        if self.list.is_none() {
            return self.item(Item::json(document.json.to_vec(), document.line));
        }
        let list_type: TypeMeta = document.parse()?;
        // YAML has no closing bracket, but kubectl writes a list's kind after its items.
        if syntax == Syntax::Yaml
            && !list_type.api_version.is_empty()
            && !list_type.kind.ends_with("List")
        {
            self.workers.abandon();
            let cause = format!("this list does not end with `kind: List`: {TRUNCATED}");
            return Err(Flaw::at(document.line, cause));
        }
        self.drain()?;
        self.list = None;
        self.read.found |= !list_type.kind.is_empty();
        let token = document.parse::<Paging>()?.metadata.0.r#continue.0;
        self.read.next_page =
            self.read.next_page.take().or(Some(token).filter(|token| !token.is_empty()));
        let (of_items, shared) = (list_type.of_items(), self.reader.objects.shared.clone());
        let mut kindless = std::mem::take(&mut self.kindless).0.into_iter();
        kindless.try_for_each(|item| self.add(parse(item, Some(&of_items), &shared)))
    }

    fn terminal_noise(&mut self, line: usize, text: &str) {
        if self.reader.warnings.len() < MOST_WARNINGS {
            let quote: String = text.trim().chars().take(LONGEST_QUOTE).collect();
            self.reader
                .warnings
                .push(format!("{}:{line}: skipped a line that is not data: {quote}", self.origin));
        }
    }
}
