//! Cuts any bytes into clean lines, in bounded memory.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use crate::Quote;

/// The rest of a longer line is skipped.
const LONGEST_LINE: u64 = 8 << 10;
/// Of a file that is not a log.
const MOST_ROWS: usize = 4000;

/// A line of a small file.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub file: &'static str,
    pub number: usize,
    pub text: String,
}

impl Row {
    pub fn quote(&self) -> Quote {
        Quote::new(format!("{}:{}", self.file, self.number), &self.text)
    }
}

/// Calls `visit` with each line that is not blank, and its number.
pub(crate) fn each_line(
    mut reader: impl BufRead,
    mut visit: impl FnMut(usize, &str),
) -> io::Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.last() != Some(&b'\n') {
            reader.skip_until(b'\n')?;
        }
        let text = String::from_utf8_lossy(&line);
        // An old Mac ends its lines with a bare return.
        for part in text.trim_end().split('\r').map(clean).filter(|part| !part.trim().is_empty()) {
            visit(number, part.trim());
        }
    }
    Ok(())
}

pub(crate) fn rows(file: &'static str, bytes: impl BufRead) -> io::Result<Vec<Row>> {
    let mut rows = Vec::new();
    each_line(bytes, |number, text| {
        if rows.len() < MOST_ROWS {
            rows.push(Row { file, number, text: text.to_owned() });
        }
    })?;
    Ok(rows)
}

/// Without terminal escapes and control characters. Other kinds of space become plain ones.
pub(crate) fn clean(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')) {
        return text.into();
    }
    let plain = anstream::adapter::strip_str(text).to_string();
    let spaced = plain.chars().map(|c| if c.is_whitespace() && c != '\n' { ' ' } else { c });
    spaced.filter(|c| *c == '\n' || !(c.is_control() || *c == '\u{feff}')).collect()
}
