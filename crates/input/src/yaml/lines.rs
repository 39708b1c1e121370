//! Gives the YAML parser its characters, less what it need not or must not see.
//!
//! A list item that stands alone is set aside, to be parsed on any core. The parser sees a
//! placeholder and blank lines in its stead, so that order and line numbers hold.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::BufRead;

use crate::error::Flaw;
use crate::limits::{LARGEST_OBJECT, MOST_WARNINGS};
use crate::terminal_noise::{TerminalNoise, noise_in};
use crate::text::{BYTE_ORDER_MARK, LOG_BEGINS, count_lines, read_line, skip_log};

pub(super) const PLACEHOLDER: &str = "\u{e000}";

/// What the lines held beside YAML.
#[derive(Default)]
pub(super) struct Aside {
    /// Each with its first line.
    pub items: VecDeque<(usize, Vec<u8>)>,
    pub terminal_noise: Vec<(usize, String)>,
    /// The last line so far that holds `{{`.
    pub template: Option<usize>,
    /// Bytes given since the parser's last event, which it may be holding.
    pub unparsed: usize,
    pub flaw: Option<Flaw>,
}

pub(super) struct Characters<'a, R> {
    text: R,
    aside: &'a RefCell<Aside>,
    /// What the parser is being given, and how much of it it has had.
    given: (String, usize),
    /// The number of the next line, and that line if it has been read.
    next: (usize, Vec<u8>),
    list: List,
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Outside,
    Announced,
    /// By its dashes' indentation.
    Inside(usize),
}

/// `None` for a blank line or a comment.
fn indentation(line: &[u8]) -> Option<usize> {
    let spaces = line.iter().position(|byte| *byte != b' ')?;
    (!matches!(line[spaces], b'#' | b'\n' | b'\r' | b'\t')).then_some(spaces)
}

/// Whether it may have an anchor or an alias, which other items can share.
fn has_links(item: &[u8]) -> bool {
    memchr::memchr2_iter(b'&', b'*', item).any(|at| {
        let begins_word =
            at.checked_sub(1).is_none_or(|before| b" \t\n[{,".contains(&item[before]));
        begins_word && item.get(at + 1).is_some_and(|next| !b" \r\n&".contains(next))
    })
}

impl<'a, R: BufRead> Characters<'a, R> {
    pub fn new(text: R, line: usize, aside: &'a RefCell<Aside>) -> Self {
        Self {
            text,
            aside,
            given: ("\n".repeat(line - 1), 0),
            next: (line, Vec::new()),
            list: List::Outside,
        }
    }

    fn refill(&mut self) -> Result<Vec<u8>, Flaw> {
        let (number, mut line) = (self.next.0, std::mem::take(&mut self.next.1));
        if line.is_empty() {
            read_line(&mut self.text, &mut line)?;
        }
        self.next.0 += 1;
        // Each of several files joined together may begin with a byte-order mark.
        if line.starts_with(BYTE_ORDER_MARK.as_bytes()) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        let Some(spaces) = indentation(&line) else { return Ok(line) };
        let has_dash =
            line[spaces] == b'-' && line.get(spaces + 1).is_some_and(u8::is_ascii_whitespace);
        if has_dash && [List::Announced, List::Inside(spaces)].contains(&self.list) {
            self.list = List::Inside(spaces);
            return self.item(number, spaces, line);
        }
        self.list =
            if line.trim_ascii_end() == b"items:" { List::Announced } else { List::Outside };
        if line.starts_with(LOG_BEGINS) {
            let skipped = skip_log(&mut self.text)?;
            self.next.0 += skipped;
            return Ok(format!("---\n{}", "\n".repeat(skipped)).into_bytes());
        }
        self.note_templates(number, &line);
        let text = String::from_utf8_lossy(if spaces == 0 { &line } else { &[] });
        let Some(kind) = noise_in(&text) else { return Ok(line) };
        let said = &mut self.aside.borrow_mut().terminal_noise;
        said.extend((said.len() < MOST_WARNINGS).then(|| (number, text.trim_end().to_owned())));
        // Another command's output is another document.
        Ok(if kind == TerminalNoise::Prompt { b"---\n".to_vec() } else { b"\n".to_vec() })
    }

    /// Reads up to the next line that is indented no deeper than the item's dash.
    fn item(&mut self, number: usize, dash: usize, mut item: Vec<u8>) -> Result<Vec<u8>, Flaw> {
        loop {
            let start = item.len();
            if !read_line(&mut self.text, &mut item)? {
                break;
            }
            if indentation(&item[start..]).is_some_and(|spaces| spaces <= dash) {
                self.next.1 = item.split_off(start);
                break;
            }
            if item.len() > LARGEST_OBJECT {
                return Err(Flaw::at(number, "this object is over 64 MiB"));
            }
        }
        let lines = count_lines(&item);
        self.next.0 = number + lines;
        if has_links(&item) {
            self.note_templates(number, &item);
            return Ok(item);
        }
        self.aside.borrow_mut().items.push_back((number, item));
        Ok(format!("{}- '{PLACEHOLDER}'{}", " ".repeat(dash), "\n".repeat(lines)).into_bytes())
    }

    fn counted(&self, bytes: Vec<u8>) -> Result<Vec<u8>, Flaw> {
        let unparsed = &mut self.aside.borrow_mut().unparsed;
        *unparsed += bytes.len();
        (*unparsed < LARGEST_OBJECT)
            .then_some(bytes)
            .ok_or_else(|| Flaw::at(self.next.0, "this value is over 64 MiB"))
    }

    fn note_templates(&self, number: usize, text: &[u8]) {
        if let Some(at) = memchr::memmem::rfind(text, b"{{") {
            self.aside.borrow_mut().template = Some(number + count_lines(&text[..at]));
        }
    }
}

impl<R: BufRead> Iterator for Characters<'_, R> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        if self.given.1 == self.given.0.len() && self.aside.borrow().flaw.is_none() {
            let bytes = self.refill().and_then(|bytes| self.counted(bytes));
            let bytes = bytes.map_err(|flaw| self.aside.borrow_mut().flaw = Some(flaw));
            self.given = (super::lossy(bytes.unwrap_or_default()), 0);
        }
        let next = self.given.0[self.given.1..].chars().next()?;
        self.given.1 += next.len_utf8();
        Some(next)
    }
}
