//! A history in a file: a header, then one JSON entry to a line. Any first part of a recording is a
//! recording, so a crash costs at most the last line.

use std::fs;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use nodeloss_model::Time;
use serde::{Deserialize, Serialize};

use crate::{Entry, History, Stamp};

const FAMILY: &str = "nodeloss.recording/";
const SCHEMA: &str = "nodeloss.recording/1";
const FILE_PREFIX: &str = "recording-";
/// The forecast of a large loss is one line.
const LONGEST_LINE: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Header {
    schema: String,
}

/// One line of a recording. The first is the header.
#[cfg(feature = "schemas")]
#[derive(schemars::JsonSchema)]
#[serde(untagged)]
pub enum Line {
    Header(Header),
    Entry(Entry),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{file}: this is not a recording from `watch --record` or `exporter --record`; give a dump with -f"
    )]
    NotOne { file: String },
    #[error("{file}: {schema} needs a newer nodeloss; this one reads {SCHEMA}")]
    Newer { file: String, schema: String },
    #[error("{file}:{line}: {cause}")]
    Damaged { file: String, line: usize, cause: String },
    #[error("{file}: {cause}")]
    Io { file: String, cause: io::Error },
}

pub fn write_header(file: &mut impl Write) -> io::Result<()> {
    write_lines(file, &[Header { schema: SCHEMA.to_owned() }])
}

pub fn write_entries(file: &mut impl Write, entries: &[Entry]) -> io::Result<()> {
    write_lines(file, entries)
}

fn write_lines(file: &mut impl Write, lines: &[impl Serialize]) -> io::Result<()> {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, line)?;
        text.push(b'\n');
    }
    file.write_all(&text)
}

/// Plain or gzip, in UTF-8 or UTF-16. `name` is for error messages.
pub fn read(name: &str, bytes: impl Read) -> Result<History, Error> {
    let file = || name.to_owned();
    let mut lines = Lines::new(bytes).map_err(|cause| Error::Io { file: file(), cause })?;
    let header = lines.next().map_err(|cause| Error::Io { file: file(), cause })?;
    // A recorder that is killed as it starts a file leaves a part of the header, or nothing.
    let whole = format!(r#"{{"schema":"{SCHEMA}"}}"#);
    let is_cut = |line: &Vec<u8>| line.len() < whole.len() && whole.as_bytes().starts_with(line);
    let is_recorders =
        Path::new(name).file_name().is_some_and(|it| is_file_name(&it.to_string_lossy()));
    if is_recorders && header.as_ref().is_none_or(is_cut) {
        return Ok(History::default());
    }
    match header.and_then(|line| serde_json::from_slice(&line).ok()) {
        Some(Header { schema }) if schema == SCHEMA => {}
        Some(Header { schema }) if schema.starts_with(FAMILY) => {
            return Err(Error::Newer { file: file(), schema });
        }
        _ => return Err(Error::NotOne { file: file() }),
    }
    let (mut history, mut damaged) = (History::default(), None);
    while let Some(line) = lines.next().map_err(|cause| Error::Io { file: file(), cause })? {
        let number = lines.number;
        match serde_json::from_slice(&line) {
            Ok(entry) => history.apply(entry),
            // Its node may have lost power, and one torn write must not hide a month of other files.
            Err(_) if is_recorders => damaged = damaged.or(Some(number)),
            Err(error) if error.is_eof() && matches!(lines.next(), Ok(None)) => {
                history.notes.push(format!("{name} is cut short: line {number} is left out."));
            }
            Err(error) => {
                let cause = error.to_string().replace(" at line 1 column", " at column");
                return Err(Error::Damaged { file: file(), line: number, cause });
            }
        }
    }
    history.notes.extend(damaged.map(|line| {
        format!("{name} is cut short or damaged from line {line}. What cannot be read is left out.")
    }));
    history.close();
    Ok(history)
}

/// Whether it begins as a recording of any version does.
pub fn has_header(bytes: impl Read) -> bool {
    let line = Lines::new(bytes).and_then(|mut lines| lines.next()).ok().flatten();
    let header = line.and_then(|line| serde_json::from_slice::<Header>(&line).ok());
    header.is_some_and(|header| header.schema.starts_with(FAMILY))
}

/// The names of the recordings in a recorder's folder, the oldest first.
pub fn files_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().into_string().ok();
        names.extend(name.filter(|name| is_file_name(name)));
    }
    names.sort();
    Ok(names)
}

/// A name for a recorder's next file. Names sort by time, and two recorders' never collide.
pub fn file_name(now: Time) -> String {
    format!("{FILE_PREFIX}{}-{:08x}.jsonl", Stamp(now).compact(), fastrand::u32(..))
}

/// Whether a recorder could have given a file this name. It deletes and serves no other.
pub fn is_file_name(name: &str) -> bool {
    let stem = name.strip_prefix(FILE_PREFIX).and_then(|rest| rest.strip_suffix(".jsonl"));
    stem.is_some_and(|stem| stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))
}

struct Lines<'a> {
    text: Box<dyn BufRead + 'a>,
    number: usize,
}

impl<'a> Lines<'a> {
    fn new(bytes: impl Read + 'a) -> io::Result<Self> {
        Ok(Self { text: nodeloss_input::open(bytes)?, number: 0 })
    }

    /// The next that is not blank. A power cut can leave NULs where the last writes should be.
    fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            // Blank lines are skipped in bulk, as gzip can make millions of them from little.
            let blank = self.text.fill_buf()?.iter().take_while(|byte| **byte == b'\n').count();
            self.text.consume(blank);
            self.number += blank;
            if blank > 0 {
                continue;
            }
            let mut line = Vec::new();
            if self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let is_content = |byte: &u8| *byte != 0 && !byte.is_ascii_whitespace();
            if let Some(last) = line.iter().rposition(is_content) {
                line.truncate(last + 1);
                return Ok(Some(line));
            }
        }
    }
}
