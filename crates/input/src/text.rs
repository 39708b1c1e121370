//! Turns a file's bytes into UTF-8, and tells JSON from YAML by content.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::Flaw;
use crate::{Sink, json, yaml};

const HEAD_BYTES: u64 = 4096;

/// `kubectl cluster-info dump` prints each container's log between these.
pub(crate) const LOG_BEGINS: &[u8] = b"==== START logs for container ";
pub(crate) const LOG_ENDS: &[u8] = b"==== END logs for container ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    Yaml,
}

pub(crate) struct Source<'a> {
    /// The first few lines.
    pub head: String,
    text: Box<dyn BufRead + 'a>,
}

impl<'a> Source<'a> {
    pub fn open(bytes: impl Read + 'a) -> io::Result<Self> {
        let (magic, bytes) = peek(bytes, 2)?;
        let plain: Box<dyn Read + 'a> = if magic == [0x1f, 0x8b] {
            Box::new(MultiGzDecoder::new(bytes))
        } else {
            Box::new(bytes)
        };
        let utf8 = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        let (head, text) = peek(utf8, HEAD_BYTES)?;
        let text = Box::new(BufReader::with_capacity(1 << 18, text));
        Ok(Self { head: String::from_utf8_lossy(&head).into_owned(), text })
    }

    pub fn feed(self, sink: &mut impl Sink) -> Result<(), Flaw> {
        if self.head.contains('\0') {
            return Err(Flaw::new(
                "this is not JSON or YAML text; unpack it first if it is an archive",
            ));
        }
        // YAML in flow style also opens with a bracket, but seldom quotes its first key.
        let start = self.head.trim_start();
        let inside = start.trim_start_matches(|c: char| "[{".contains(c) || c.is_whitespace());
        let is_json = start.starts_with(['{', '['])
            && (inside.is_empty() || inside.starts_with(['"', '}', ']']));
        if is_json { json::split(self.text, 1, sink) } else { yaml::split(self.text, sink) }
    }
}

fn peek<R: Read>(mut bytes: R, count: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(bytes)))
}

/// Appends a line, or as much of it as one object may hold. False at the end of the text.
pub(crate) fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    Ok(text.take(crate::LARGEST_OBJECT as u64).read_until(b'\n', line)? > 0)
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
