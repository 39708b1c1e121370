//! The files that a check reads, which it may have to open again to show or to edit.

use std::cell::Cell;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use super::encoding::LARGEST_TEXT;
use super::{Gatherer, Manifests, SourceFile};
use crate::error::Flaw;
use crate::gzip::GzipBudget;
use crate::text::Plain;
use crate::{Error, Reader, Tapped, folder};

const STANDARD_INPUT: &str = "standard input";

pub struct File {
    pub name: String,
    /// `None` for a pipe.
    pub path: Option<PathBuf>,
    /// The bytes of a pipe, or those that stand in for what is on disk.
    held: Option<Vec<u8>>,
    /// What a pipe has beyond the bytes held. It can be read once.
    rest: Cell<Option<Box<dyn Read>>>,
    /// It is no error if it holds no objects.
    optional: bool,
}

/// The same for every path to a file or a folder, through any kind of link.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileId(#[cfg(unix)] (u64, u64), #[cfg(not(unix))] PathBuf);

impl FileId {
    #[cfg(unix)]
    pub fn of(path: &Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        path.metadata().ok().map(|metadata| Self((metadata.dev(), metadata.ino())))
    }

    #[cfg(not(unix))]
    pub fn of(path: &Path) -> Option<Self> {
        path.canonicalize().ok().map(Self)
    }
}

impl File {
    /// A file, every file below a folder, or standard input for `-`.
    pub fn all_at(path: &Path, optional: bool) -> Result<Vec<Self>, Error> {
        let on_disk = |path: PathBuf, optional| Self {
            name: path.to_string_lossy().into_owned(),
            path: Some(path),
            held: None,
            rest: Cell::default(),
            optional,
        };
        let name = path.to_string_lossy();
        Ok(match &*name {
            "-" => vec![Self::piped(STANDARD_INPUT, std::io::stdin())?],
            _ if path.is_dir() => {
                folder::files(path)?.into_iter().map(|file| on_disk(file, true)).collect()
            }
            _ if path.is_file() => vec![on_disk(path.to_owned(), optional)],
            _ => vec![Self::piped(&name, open(path, &name)?)?],
        })
    }

    fn piped(name: &str, mut pipe: impl Read + 'static) -> Result<Self, Error> {
        let mut held = Vec::new();
        let read = pipe.by_ref().take(LARGEST_TEXT + 1).read_to_end(&mut held);
        let has_more = read.map_err(|error| Flaw::from(error).in_file(name))? as u64 > LARGEST_TEXT;
        let rest = Cell::new(has_more.then(|| Box::new(pipe) as Box<dyn Read>));
        Ok(Self { name: name.to_owned(), path: None, held: Some(held), rest, optional: false })
    }

    pub fn is_standard_input(&self) -> bool {
        self.path.is_none() && self.name == STANDARD_INPUT
    }

    /// From now on it reads as these bytes. Nothing is written.
    pub fn hold(&mut self, bytes: Vec<u8>) {
        self.held = Some(bytes);
    }

    /// As it is saved. `None` if it is too large to hold.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream().ok()?.take(LARGEST_TEXT + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 <= LARGEST_TEXT).then_some(bytes)
    }

    /// `None` if it is too large, or is not one YAML or JSON text.
    pub fn parsed(&self) -> Option<SourceFile> {
        SourceFile::new(&self.bytes()?).ok()
    }

    fn stream(&self) -> Result<Box<dyn Read + '_>, Error> {
        Ok(match (&self.held, &self.path) {
            (None, Some(path)) => Box::new(open(path, &self.name)?),
            (held, _) => {
                let rest = self.rest.take().unwrap_or_else(|| Box::new(std::io::empty()));
                Box::new(Cursor::new(held.as_deref().unwrap_or_default()).chain(rest))
            }
        })
    }

    /// Whether it held objects.
    fn read_into(&self, reader: &mut Reader<'_>) -> Result<bool, Error> {
        if self.optional && !self.may_hold_objects()? {
            return Ok(false);
        }
        let Err(error) = reader.read(&self.name, self.stream()?) else { return Ok(true) };
        let is_other_data = self.optional && self.parsed().is_some_and(|file| !file.has_objects());
        if is_other_data { Ok(false) } else { Err(error) }
    }

    fn may_hold_objects(&self) -> Result<bool, Error> {
        let broken = |error| Flaw::from(error).in_file(&self.name);
        let plain = Plain::open(self.stream()?, &GzipBudget::default()).map_err(broken)?;
        Ok(plain.is_tar
            || folder::holds_objects(
                Path::new(&self.name),
                &plain.into_text().map_err(broken)?.head,
            ))
    }
}

fn open(path: &Path, name: &str) -> Result<std::fs::File, Error> {
    std::fs::File::open(path).map_err(|error| Flaw::from(error).in_file(name))
}

/// An object without a namespace is put in `namespace`, or else in `default`.
pub fn read(files: &[File], namespace: Option<&str>) -> Result<Manifests, Error> {
    let (mut gatherer, mut skipped_files) = (Gatherer::new(namespace), 0);
    let mut tap = |seen: Tapped<'_>| gatherer.see(seen);
    let mut reader = Reader::tapped(Some(&mut tap)).checking(namespace.unwrap_or("default"));
    for file in files {
        skipped_files += usize::from(!file.read_into(&mut reader)?);
    }
    let (skipped_files, warnings) =
        (skipped_files + reader.skipped_files(), reader.warnings().to_vec());
    let cluster = reader.finish();
    let mut manifests = Manifests { skipped_files, ..gatherer.finish(cluster) };
    manifests.warnings.extend(warnings);
    Ok(manifests)
}
