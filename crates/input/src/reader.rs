//! Gathers one cluster from files, folders, archives, streams and pages of a live list.

mod stream;
mod work;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use nodeloss_model::Cluster;

use crate::error::Flaw;
use crate::gzip::{Counted, GzipBudget};
use crate::objects::{Objects, Shared};
use crate::text::{Plain, Source};
use crate::yaml::AliasBudget;
use crate::{Error, folder, json};
use stream::Stream;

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

/// Sees every object, of any kind, in the order of the input, before the model does.
pub type Tap<'a> = &'a mut (dyn FnMut(Tapped<'_>) + Send);

#[derive(Default)]
pub struct Reader<'t> {
    tap: Option<Tap<'t>>,
    objects: Objects,
    progress: Option<Arc<dyn Fn(u64) + Send + Sync>>,
    gzip: GzipBudget,
    aliases: AliasBudget,
    skipped_files: usize,
    warnings: Vec<String>,
}

impl<'t> Reader<'t> {
    pub fn tapped(tap: Option<Tap<'t>>) -> Self {
        Self { tap, ..Self::default() }
    }

    /// For manifests and patches to lay over a cluster. Those that name no namespace get this one.
    /// Call it before any read.
    pub fn for_changes(mut self, namespace: &str) -> Self {
        self.objects.shared = Arc::new(Shared::for_changes(namespace));
        self
    }

    /// For manifests to check. Tolerations that cannot be decoded are no error.
    pub(crate) fn checking(mut self, namespace: &str) -> Self {
        self.objects.shared = Arc::new(Shared::checking(namespace));
        self
    }

    /// `progress` is given the size of each piece that is read.
    pub fn reporting(self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// A file, or every file below a folder.
    pub fn read_path(&mut self, path: &Path) -> Result<(), Error> {
        let open = |path: &Path| {
            File::open(path).map_err(|error| Flaw::from(error).in_file(&path.to_string_lossy()))
        };
        if !path.is_dir() {
            return self.read(&path.to_string_lossy(), open(path)?);
        }
        for file in folder::files(path)? {
            let name = file.to_string_lossy();
            let plain = self.open(&name, open(&file)?)?;
            match plain.is_tar {
                true => self.read_archive(&name, plain)?,
                false => self.read_if_objects(&name, &file, plain)?,
            }
        }
        Ok(())
    }

    /// `name` is for error messages.
    pub fn read(&mut self, name: &str, bytes: impl Read) -> Result<(), Error> {
        let plain = self.open(name, bytes)?;
        if plain.is_tar {
            return self.read_archive(name, plain);
        }
        let found =
            plain.into_text().map_err(Flaw::from).and_then(|source| self.feed(name, source));
        match found.map_err(|flaw| flaw.in_file(name))? {
            true => Ok(()),
            false => Err(Flaw::new("no Kubernetes objects; expected kubectl's -o json or -o yaml")
                .wanting_dump()
                .in_file(name)),
        }
    }

    /// One page of an API server's list. Returns the token for the next.
    pub fn read_page(&mut self, name: &str, page: &[u8]) -> Result<Option<String>, Error> {
        let mut stream = Stream::new(self, name);
        let split = json::split(page, 1, &mut stream);
        stream.finish(split).map(|read| read.next_page).map_err(|flaw| flaw.in_file(name))
    }

    /// Files in folders and archives that held no Kubernetes objects.
    pub fn skipped_files(&self) -> usize {
        self.skipped_files
    }

    /// About lines that were no data, and were passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn finish(self) -> Cluster {
        self.objects.into_cluster()
    }

    fn open<'a>(&self, name: &str, bytes: impl Read + 'a) -> Result<Plain<'a>, Error> {
        let progress = self.progress.clone();
        let counted = Counted(bytes, move |count| progress.iter().for_each(|tell| tell(count)));
        Plain::open(counted, &self.gzip).map_err(|error| Flaw::from(error).in_file(name))
    }

    /// Nothing is unpacked to disk, and an archive inside it is skipped.
    fn read_archive(&mut self, name: &str, plain: Plain<'_>) -> Result<(), Error> {
        let broken = |error: std::io::Error| Flaw::from(error).in_file(name);
        let mut archive = tar::Archive::new(folder::Whole(plain.bytes));
        for entry in archive.entries().map_err(broken)? {
            let entry = entry.map_err(broken)?;
            let path = entry.path().map_err(broken)?.into_owned();
            if entry.header().entry_type().is_file() && !folder::is_hidden(&path) {
                let inner = format!("{name}:{}", path.display());
                let plain = Plain::open_member(Box::new(entry), &self.gzip)
                    .map_err(|error| Flaw::from(error).in_file(&inner))?;
                self.read_if_objects(&inner, &path, plain)?;
            }
        }
        Ok(())
    }

    fn read_if_objects(&mut self, name: &str, path: &Path, plain: Plain<'_>) -> Result<(), Error> {
        let read = || {
            let source = plain.into_text()?;
            Ok(folder::holds_objects(path, &source.head) && self.feed(name, source)?)
        };
        let found = read().map_err(|flaw: Flaw| flaw.in_file(name))?;
        self.skipped_files += usize::from(!found);
        Ok(())
    }

    fn feed(&mut self, name: &str, source: Source<'_>) -> Result<bool, Flaw> {
        let mut aliases = self.aliases;
        let mut stream = Stream::new(self, name);
        let split = source.feed(&mut stream, &mut aliases);
        let read = stream.finish(split);
        self.aliases = aliases;
        let read = read?;
        if read.next_page.is_some() {
            return Err(Flaw::new("this is one page of a longer list").wanting_dump());
        }
        Ok(read.found)
    }
}
