//! Turns a file's bytes into UTF-8, and tells JSON from YAML by content.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::Flaw;
use crate::gzip::{self, GzipBudget};
use crate::limits::LARGEST_OBJECT;
use crate::yaml::AliasBudget;
use crate::{Sink, json, terminal_noise, yaml};

const HEAD_BYTES: u64 = 16 << 10;
/// A tar file's first header has this at this offset.
const TAR_MAGIC: (&[u8], usize) = (b"ustar", 257);

pub(crate) const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `kubectl cluster-info dump` prints each container's log between these.
pub(crate) const LOG_BEGINS: &[u8] = b"==== START logs for container ";
pub(crate) const LOG_ENDS: &[u8] = b"==== END logs for container ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    Yaml,
}

/// The text of a file as UTF-8, with any gzip undone within the limits.
pub fn open<'a>(bytes: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    Source::open(bytes).map(|source| source.text)
}

/// A file with any gzip undone.
pub(crate) struct Plain<'a> {
    pub is_tar: bool,
    pub bytes: Box<dyn Read + 'a>,
}

impl<'a> Plain<'a> {
    pub fn open(bytes: impl Read + 'a, budget: &GzipBudget) -> io::Result<Self> {
        Self::open_member(Box::new(budget.count_stored(bytes)), budget)
    }

    /// A file in an archive, whose stored bytes have been counted.
    pub fn open_member(bytes: Box<dyn Read + 'a>, budget: &GzipBudget) -> io::Result<Self> {
        let (magic, bytes) = peek(bytes, gzip::MAGIC.len() as u64)?;
        let bytes: Box<dyn Read + 'a> =
            if magic == gzip::MAGIC { Box::new(budget.gunzip(bytes)) } else { Box::new(bytes) };
        let (head, bytes) = peek(bytes, 512)?;
        let (magic, offset) = TAR_MAGIC;
        let is_tar =
            head.get(offset..).is_some_and(|rest| rest.starts_with(magic)) && head.contains(&0);
        Ok(Self { is_tar, bytes: Box::new(bytes) })
    }

    pub fn into_text(self) -> io::Result<Source<'a>> {
        let utf8 =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.bytes);
        let (head, text) = peek(utf8, HEAD_BYTES)?;
        let capacity = if (head.len() as u64) < HEAD_BYTES { head.len() + 1 } else { 1 << 18 };
        let text = Box::new(BufReader::with_capacity(capacity, text));
        Ok(Source { head: String::from_utf8_lossy(&head).into_owned(), text })
    }
}

pub(crate) struct Source<'a> {
    /// The first few lines.
    pub head: String,
    text: Box<dyn BufRead + 'a>,
}

impl<'a> Source<'a> {
    pub fn open(bytes: impl Read + 'a) -> io::Result<Self> {
        Plain::open(bytes, &GzipBudget::default())?.into_text()
    }

    pub fn feed(mut self, sink: &mut dyn Sink, aliases: &mut AliasBudget) -> Result<(), Flaw> {
        if self.head.contains('\0') {
            return Err(Flaw::new(
                "it has NUL bytes; if it is UTF-16 with no byte-order mark, save it as UTF-8; \
                 if it is an archive other than tar, unpack it",
            ));
        }
        let (above, said) = terminal_noise::preamble(&self.head)?;
        said.into_iter().for_each(|(line, text)| sink.terminal_noise(line, text));
        for _ in 0..above {
            self.text.skip_until(b'\n')?;
        }
        // YAML in flow style also opens with a bracket, but seldom quotes its first key.
        let start = self.head.splitn(above + 1, '\n').last().unwrap_or_default().trim_start();
        let inside = start.trim_start_matches(|c: char| "[{".contains(c) || c.is_whitespace());
        let is_json = start.starts_with(['{', '['])
            && (inside.is_empty() || inside.starts_with(['"', '}', ']']));
        if is_json {
            json::split(json::Unindented::new(self.text), above + 1, sink)
        } else {
            yaml::split(self.text, above + 1, sink, aliases)
        }
    }
}

fn peek<R: Read>(mut bytes: R, count: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(bytes)))
}

/// Appends a line, or as much of it as one object may hold. False at the end of the text.
pub(crate) fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    Ok(text.take(LARGEST_OBJECT as u64).read_until(b'\n', line)? > 0)
}

/// Skips the rest of a container's log, and returns the number of lines skipped.
pub(crate) fn skip_log(text: &mut impl BufRead) -> io::Result<usize> {
    let (mut line, mut skipped) = (Vec::new(), 0);
    while memchr::memmem::find(&line, LOG_ENDS).is_none() {
        line.clear();
        if !read_line(text, &mut line)? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        skipped += 1;
    }
    Ok(skipped)
}

pub(crate) fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}
