//! A shortcut from YAML to JSON for the block style that kubectl writes, ten times as fast.
//!
//! It does the nesting and the one-line scalars. Any other value goes to the full parser by
//! itself, and anything else that is odd makes it give up on the item.

use super::lines::indentation;
use super::scalar::json_literal;
use crate::limits::DEEPEST;
use crate::text::count_lines;

/// Repeats are looked for one by one.
const MOST_KEYS: usize = 200;

/// `text` is a sequence of one item. The JSON's lines match its lines.
pub(crate) fn item(text: &str) -> Option<Vec<u8>> {
    let column = indentation(text.as_bytes())?;
    let mut writer = Writer {
        rest: &text[column..],
        column: Some(column),
        json: Vec::with_capacity(text.len()),
        keys: Vec::new(),
    };
    let is_mapping = writer.rest.strip_prefix("- ").and_then(key).is_some();
    // The full parser takes a lone carriage return for a line break.
    let has_odd_breaks = || text.match_indices('\r').any(|(at, _)| !text[at..].starts_with("\r\n"));
    (is_mapping && !has_odd_breaks()).then_some(())?;
    writer.element(column, 1)?;
    writer.column.is_none().then_some(writer.json)
}

struct Writer<'a> {
    /// From the next thing to read, which is in that column. `None` at the end.
    rest: &'a str,
    column: Option<usize>,
    json: Vec<u8>,
    /// Those of the mappings that are open.
    keys: Vec<&'a str>,
}

/// Bytes that mean the same inside a plain scalar and a JSON string, wherever they stand.
static IS_INERT: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ');
    while byte <= b'~' {
        table[byte as usize] = !matches!(byte, b'"' | b'\\' | b'#' | b':');
        byte += 1;
    }
    table
};

/// The length of the plain scalar that the text starts with: up to `: `, or anything unusual.
fn plain(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 0);
    if !bytes.first().is_some_and(|first| first.is_ascii_alphanumeric() || b"/_".contains(first)) {
        return 0;
    }
    loop {
        at += bytes[at..]
            .iter()
            .position(|byte| !IS_INERT[*byte as usize])
            .unwrap_or(bytes.len() - at);
        match bytes[at..] {
            [b':', next, ..] if next.is_ascii_graphic() => at += 1,
            _ => return bytes[..at].trim_ascii_end().len(),
        }
    }
}

/// A key that is plain text, and what follows its colon.
fn key(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(plain(text));
    let rest = rest.strip_prefix(':').filter(|rest| rest.starts_with([' ', '\r', '\n']))?;
    ((1..256).contains(&key.len()) && json_literal(key).is_none()).then_some((key, rest))
}

/// If the line ends here: the next one's column, and its text from there. Blank lines are odd.
fn next_line(text: &str) -> Option<(Option<usize>, &str)> {
    let next = text.strip_prefix('\r').unwrap_or(text).strip_prefix('\n')?;
    if next.is_empty() {
        return Some((None, next));
    }
    indentation(next.as_bytes()).map(|column| (Some(column), &next[column..]))
}

fn has_dash(text: &str) -> bool {
    matches!(text.as_bytes(), [b'-', b' ' | b'\r' | b'\n', ..])
}

impl<'a> Writer<'a> {
    fn block(&mut self, column: usize, depth: usize) -> Option<()> {
        (depth < DEEPEST / 2).then_some(())?;
        let (is_sequence, outer_keys) = (has_dash(self.rest), self.keys.len());
        self.json.push(if is_sequence { b'[' } else { b'{' });
        loop {
            if is_sequence {
                self.element(column, depth + 1)
            } else {
                self.entry(column, depth + 1, outer_keys)
            }?;
            if self.column != Some(column) || has_dash(self.rest) != is_sequence {
                break;
            }
            self.json.push(b',');
        }
        self.keys.truncate(outer_keys);
        self.json.push(if is_sequence { b']' } else { b'}' });
        (self.column <= Some(column)).then_some(())
    }

    fn element(&mut self, column: usize, depth: usize) -> Option<()> {
        match self.rest.strip_prefix("- ") {
            Some(inner) if key(inner).is_some() => {
                self.rest = inner;
                self.block(column + 2, depth)
            }
            Some(inner) if self.scalar(inner, column).is_some() => Some(()),
            _ => self.hand_over(column, depth),
        }
    }

    fn entry(&mut self, column: usize, depth: usize, outer_keys: usize) -> Option<()> {
        let ((key, value), start) = (key(self.rest)?, self.json.len());
        let siblings = &self.keys[outer_keys..];
        (siblings.len() < MOST_KEYS && !siblings.contains(&key)).then_some(())?;
        self.keys.push(key);
        self.quote(key);
        self.json.push(b':');
        match next_line(value) {
            Some((Some(inner), rest))
                if has_dash(rest) && inner >= column
                    || inner > column && self::key(rest).is_some() =>
            {
                self.go_to((Some(inner), rest));
                self.block(inner, depth)
            }
            _ if value.strip_prefix(' ').and_then(|value| self.scalar(value, column)).is_some() => {
                Some(())
            }
            _ => {
                self.json.truncate(start);
                self.hand_over(column, depth)
            }
        }
    }

    /// Writes a value that is all on its line, or else nothing.
    fn scalar(&mut self, text: &'a str, column: usize) -> Option<()> {
        let quoted = |mark: u8| {
            text.bytes()
                .skip(1)
                .position(|byte| byte == mark || !IS_INERT[byte as usize] && byte != b':')
        };
        let length = match text.as_bytes() {
            [b'{', b'}', ..] | [b'[', b']', ..] => 2,
            [mark @ (b'"' | b'\''), ..] => {
                quoted(*mark).filter(|end| text.as_bytes()[end + 1] == *mark)? + 2
            }
            _ => Some(plain(text)).filter(|length| *length > 0)?,
        };
        let (value, rest) = text.split_at(length);
        let next = next_line(rest).filter(|(next, _)| *next <= Some(column))?;
        match value.as_bytes()[0] {
            b'{' | b'[' | b'"' => self.json.extend_from_slice(value.as_bytes()),
            b'\'' => self.quote(&value[1..length - 1]),
            _ => match json_literal(value) {
                Some(literal) => self.json.extend_from_slice(literal.as_bytes()),
                None => self.quote(value),
            },
        }
        self.go_to(next);
        Some(())
    }

    /// Gives the full parser the entry or element that starts here, as a collection of one.
    fn hand_over(&mut self, column: usize, depth: usize) -> Option<()> {
        let mut starts = memchr::memchr_iter(b'\n', self.rest.as_bytes()).map(|at| at + 1);
        let is_entry = !has_dash(self.rest);
        // A mapping's sequence may have its dashes under the key.
        let is_outside = |line: &str| {
            indentation(line.as_bytes()).is_some_and(|own| {
                own < column || own == column && !(is_entry && has_dash(&line[own..]))
            })
        };
        let (own, rest) = self.rest.split_at(
            starts.find(|start| is_outside(&self.rest[*start..])).unwrap_or(self.rest.len()),
        );
        let json = super::collection_as_json(&format!("{:column$}{own}", ""), depth - 1).ok()?;
        self.json.extend_from_slice(json.get(1..json.len() - 1)?);
        let lines = count_lines(own.as_bytes()).saturating_sub(count_lines(&json));
        self.json.extend(std::iter::repeat_n(b'\n', lines));
        self.column = indentation(rest.as_bytes());
        self.rest = &rest[self.column.unwrap_or(0)..];
        Some(())
    }

    fn quote(&mut self, text: &str) {
        self.json.push(b'"');
        self.json.extend_from_slice(text.as_bytes());
        self.json.push(b'"');
    }

    fn go_to(&mut self, (column, rest): (Option<usize>, &'a str)) {
        self.json.push(b'\n');
        (self.column, self.rest) = (column, rest);
    }
}
