//! Gathers one cluster from files, folders, streams and pages of a live list.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nodeloss_model::Cluster;
use serde::Deserialize;

use crate::error::{Flaw, TRUNCATED};
use crate::objects::{Objects, Or, TypeMeta};
use crate::text::{Source, Syntax};
use crate::{Error, Piece, Sink, folder, json};

/// One object as it was read, for a command that needs more of it than the model keeps.
pub struct Tapped<'a> {
    /// The file, or the resource of a live list.
    pub origin: &'a str,
    /// Of the object's start. The JSON's lines match the source's from there.
    pub line: usize,
    pub api_version: &'a str,
    pub kind: &'a str,
    pub json: &'a [u8],
}

/// Sees every object, of any kind, in the order of the input.
pub type Tap<'a> = &'a mut (dyn FnMut(Tapped<'_>) + Send);

#[derive(Default)]
pub struct Reader<'t> {
    tap: Option<Tap<'t>>,
    objects: Objects,
    skipped_files: usize,
}

impl<'t> Reader<'t> {
    pub fn tapped(tap: Option<Tap<'t>>) -> Self {
        Self { tap, ..Self::default() }
    }

    /// A file, or every file below a folder.
    pub fn read_path(&mut self, path: &Path) -> Result<(), Error> {
        if !path.is_dir() {
            let name = path.to_string_lossy();
            return self.read(&name, File::open(path).map_err(|e| Flaw::from(e).in_file(&name))?);
        }
        for file in folder::files(path)? {
            let found =
                self.read_if_objects(&file).map_err(|f| f.in_file(&file.to_string_lossy()))?;
            self.skipped_files += usize::from(!found);
        }
        Ok(())
    }

    /// `name` is for error messages.
    pub fn read(&mut self, name: &str, bytes: impl Read) -> Result<(), Error> {
        let found =
            Source::open(bytes).map_err(Flaw::from).and_then(|source| self.feed(name, source));
        match found.map_err(|flaw| flaw.in_file(name))? {
            true => Ok(()),
            false => Err(Flaw::new("no Kubernetes objects; expected kubectl's -o json or -o yaml")
                .in_file(name)),
        }
    }

    /// One page of an API server's list. Returns the token for the next.
    pub fn read_page(&mut self, name: &str, page: &[u8]) -> Result<Option<String>, Error> {
        let mut stream = Stream::new(&mut self.objects, &mut self.tap, name);
        json::split(page, 1, &mut stream).map_err(|flaw| flaw.in_file(name))?;
        Ok(stream.next_page)
    }

    /// Files in folders that held no Kubernetes objects.
    pub fn skipped_files(&self) -> usize {
        self.skipped_files
    }

    pub fn finish(self) -> Cluster {
        self.objects.into_cluster()
    }

    fn read_if_objects(&mut self, file: &Path) -> Result<bool, Flaw> {
        let source = Source::open(File::open(file)?)?;
        Ok(folder::holds_objects(file, &source.head)
            && self.feed(&file.to_string_lossy(), source)?)
    }

    fn feed(&mut self, name: &str, source: Source<'_>) -> Result<bool, Flaw> {
        let mut stream = Stream::new(&mut self.objects, &mut self.tap, name);
        source.feed(&mut stream)?;
        if stream.next_page.is_some() {
            return Err(Flaw::new("this is one page of a longer list; dump it with kubectl get"));
        }
        Ok(stream.found)
    }
}

/// Gives the items of a typed list their kind, which may come before them, after, or never.
struct Stream<'a, 't> {
    objects: &'a mut Objects,
    tap: &'a mut Option<Tap<'t>>,
    origin: &'a str,
    /// The type of the current list's items, once inside a list.
    list: Option<TypeMeta>,
    kindless: Vec<(Vec<u8>, usize)>,
    nested: bool,
    found: bool,
    next_page: Option<String>,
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
    fn new(objects: &'a mut Objects, tap: &'a mut Option<Tap<'t>>, origin: &'a str) -> Self {
        Self {
            objects,
            tap,
            origin,
            list: None,
            kindless: Vec::new(),
            nested: false,
            found: false,
            next_page: None,
        }
    }

    fn add(&mut self, of: &TypeMeta, object: Piece<'_>) -> Result<(), Flaw> {
        self.found |= !of.kind.is_empty();
        if of.kind.ends_with("List") && self.list.is_some() {
            if self.nested {
                return Err(Flaw::at(object.line, "lists are nested more than two deep"));
            }
            let mut inner =
                Stream { nested: true, ..Stream::new(self.objects, self.tap, self.origin) };
            return json::split(object.json, object.line, &mut inner);
        }
        if let Some(tap) = self.tap {
            let (api_version, kind, Piece { json, line }) = (&of.api_version, &of.kind, object);
            tap(Tapped { origin: self.origin, line, api_version, kind, json });
        }
        self.objects.add(of, object)
    }
}

impl Sink for Stream<'_, '_> {
    fn list_begins(&mut self, head: Piece<'_>) {
        self.list = Some(head.parse::<TypeMeta>().unwrap_or_default().of_items());
    }

    fn item(&mut self, item: Piece<'_>) -> Result<(), Flaw> {
        if !item.json.starts_with(b"{") {
            return Ok(());
        }
        let own: TypeMeta = item.parse()?;
        match self.list.clone().filter(|list| !list.kind.is_empty()) {
            Some(list) if own.kind.is_empty() => self.add(&list, item),
            None if own.kind.is_empty() => {
                self.kindless.push((item.json.to_vec(), item.line));
                Ok(())
            }
            _ => self.add(&own, item),
        }
    }

    fn document(&mut self, document: Piece<'_>, syntax: Syntax) -> Result<(), Flaw> {
        let own: TypeMeta = document.parse()?;
        if self.list.take().is_none() {
            return self.add(&own, document);
        }
        // YAML has no closing bracket, but kubectl writes a list's kind after its items.
        if syntax == Syntax::Yaml && !own.api_version.is_empty() && own.kind.len() < "List".len() {
            let cause = format!("this list does not end with `kind: List`: {TRUNCATED}");
            return Err(Flaw::at(document.line, cause));
        }
        self.found |= !own.kind.is_empty();
        let token = document.parse::<Paging>()?.metadata.0.r#continue.0;
        self.next_page = self.next_page.take().or(Some(token).filter(|token| !token.is_empty()));
        let of_items = own.of_items();
        for (json, line) in std::mem::take(&mut self.kindless) {
            let item = Piece { json: &json, line };
            let of = if of_items.kind.is_empty() { &TypeMeta::by_shape(item) } else { &of_items };
            self.add(of, item)?;
        }
        Ok(())
    }
}
