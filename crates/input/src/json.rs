//! Cuts a stream of JSON documents into list items, by brackets alone. Serde checks the rest.

mod cursor;
mod decode;
mod extent;
mod margins;

use std::io::BufRead;

use crate::error::{Flaw, TRUNCATED};
use crate::limits::{DEEPEST, LARGEST_OBJECT};
use crate::terminal_noise::noise_in;
use crate::text::{BYTE_ORDER_MARK, LOG_BEGINS, Syntax, count_lines, read_line, skip_log};
use crate::{Item, Piece, Sink};
pub(crate) use cursor::Cursor;
use extent::Extent;
pub(crate) use margins::Unindented;

pub(crate) fn split(text: impl BufRead, line: usize, sink: &mut dyn Sink) -> Result<(), Flaw> {
    let mut scanner = Scanner { text, line };
    while let Some(byte) = scanner.peek()? {
        let line = scanner.line;
        match byte {
            b'{' => scanner.document(sink)?,
            b'[' if !scanner.is_at_terminal_noise()? => {
                sink.list_begins(Piece { json: b"{}", line })?;
                scanner.items(sink)?;
                sink.document(Piece { json: b"{}", line }, Syntax::Json)?;
            }
            _ => scanner.between_documents(sink)?,
        }
    }
    Ok(())
}

struct Scanner<R> {
    text: R,
    line: usize,
}

impl<R: BufRead> Scanner<R> {
    fn document(&mut self, sink: &mut dyn Sink) -> Result<(), Flaw> {
        let (line, mut json) = (self.line, vec![b'{']);
        let mut mirrored_line = line;
        self.expect(b'{')?;
        while !self.take(b'}')? {
            if json.len() > 1 {
                self.expect(b',')?;
                json.push(b',');
            }
            self.require()?;
            json.resize(json.len() + (self.line - mirrored_line).min(LARGEST_OBJECT), b'\n');
            let key_start = json.len();
            self.value(&mut json)?;
            let holds_items = &json[key_start..] == b"\"items\"";
            self.expect(b':')?;
            json.push(b':');
            if self.require()? == b'[' && holds_items {
                json.extend(b"[]");
                sink.list_begins(Piece { json: &[&json[..], b"}"].concat(), line })?;
                self.items(sink)?;
            } else {
                self.value(&mut json)?;
            }
            mirrored_line = self.line;
        }
        json.push(b'}');
        sink.document(Piece { json: &json, line }, Syntax::Json)
    }

    fn items(&mut self, sink: &mut dyn Sink) -> Result<(), Flaw> {
        let mut is_first = true;
        self.expect(b'[')?;
        while !self.take(b']')? {
            if !std::mem::take(&mut is_first) {
                self.expect(b',')?;
            }
            self.require()?;
            let (line, mut json) = (self.line, Vec::new());
            self.value(&mut json)?;
            sink.item(Item::json(json, line))?;
        }
        Ok(())
    }

    fn is_at_terminal_noise(&mut self) -> Result<bool, Flaw> {
        let line = self.text.fill_buf()?.split(|byte| *byte == b'\n').next().unwrap_or_default();
        Ok(line.len() < 512 && noise_in(&String::from_utf8_lossy(line)).is_some())
    }

    fn between_documents(&mut self, sink: &mut dyn Sink) -> Result<(), Flaw> {
        // Each of several files joined together may begin with a byte-order mark.
        if self.text.fill_buf()?.starts_with(BYTE_ORDER_MARK.as_bytes()) {
            self.text.consume(BYTE_ORDER_MARK.len());
            return Ok(());
        }
        let mut line = Vec::new();
        read_line(&mut self.text, &mut line)?;
        let text = String::from_utf8_lossy(&line);
        if line.starts_with(LOG_BEGINS) {
            self.line += skip_log(&mut self.text)?;
        } else if noise_in(&text).is_some() {
            sink.terminal_noise(self.line, &text);
        } else if line.trim_ascii() != b"---" {
            return Err(Flaw::at(
                self.line,
                "expected another JSON object, or the end of the file",
            ));
        }
        self.line += 1;
        Ok(())
    }

    /// Copies one value of any type.
    fn value(&mut self, json: &mut Vec<u8>) -> Result<(), Flaw> {
        let (start, mut extent) = (json.len(), Extent::default());
        loop {
            let chunk = self.text.fill_buf()?;
            if chunk.is_empty() {
                return Err(self.unfinished(&json[start..]));
            }
            let end = extent.find_end(chunk);
            let used = end.unwrap_or(chunk.len());
            json.extend_from_slice(&chunk[..used]);
            self.text.consume(used);
            if json.len() > LARGEST_OBJECT {
                return Err(Flaw::at(self.line, "this object is over 64 MiB, or is never closed"));
            }
            if extent.deepest > DEEPEST {
                return Err(Flaw::too_deep(self.line));
            }
            if end.is_some() {
                if json.len() == start {
                    return Err(Flaw::at(self.line, "expected a JSON value"));
                }
                self.line += count_lines(&json[start..]);
                return Ok(());
            }
        }
    }

    /// A stray quote or bracket also runs to the end of the file; serde can say where it is.
    fn unfinished(&self, json: &[u8]) -> Flaw {
        match serde_json::from_slice::<serde::de::IgnoredAny>(json) {
            Err(error) if !error.is_eof() => located(self.line, &error),
            _ => Flaw::at(self.line + count_lines(json), TRUNCATED),
        }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, Flaw> {
        loop {
            let chunk = self.text.fill_buf()?;
            let blank = chunk.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            let next = chunk.get(blank).copied();
            self.line += count_lines(&chunk[..blank]);
            self.text.consume(blank);
            if next.is_some() || blank == 0 {
                return Ok(next);
            }
        }
    }

    fn require(&mut self) -> Result<u8, Flaw> {
        self.peek()?.ok_or_else(|| Flaw::at(self.line, TRUNCATED))
    }

    fn take(&mut self, byte: u8) -> Result<bool, Flaw> {
        let found = self.require()? == byte;
        self.text.consume(usize::from(found));
        Ok(found)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Flaw> {
        if self.take(byte)? {
            return Ok(());
        }
        Err(Flaw::at(self.line, format!("expected `{}`", char::from(byte))))
    }
}

fn located(first_line: usize, error: &serde_json::Error) -> Flaw {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Flaw::at(first_line + error.line().saturating_sub(1), cause)
}
