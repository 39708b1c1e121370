//! Steps over an object's fields without decoding them.

use super::extent::Extent;

/// The text that is still to come. After a `None`, it is of no further use.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// Whether `mark` came next.
    pub fn take(&mut self, mark: u8) -> bool {
        self.0.trim_ascii_start().strip_prefix(&[mark]).map(|rest| self.0 = rest).is_some()
    }

    /// A key that follows `mark`, and its colon.
    pub fn key_after(&mut self, mark: u8) -> Option<&'a [u8]> {
        self.take(mark).then(|| self.string())?.filter(|_| self.take(b':'))
    }

    /// A string that has no escape, without its quotes.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let text = self.take(b'"').then_some(self.0)?;
        let (text, rest) = text.split_at(memchr::memchr2(b'"', b'\\', text)?);
        self.0 = rest.strip_prefix(b"\"")?;
        Some(text)
    }

    /// A value of any type, which is not checked.
    pub fn value(&mut self) -> Option<&'a [u8]> {
        self.0.split_off(..Extent::default().find_end(self.0)?)
    }
}
