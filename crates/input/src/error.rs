//! Errors that name the file, the place and the cause.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<usize>,
    cause: String,
}

/// An error whose file is not yet known.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    line: Option<usize>,
    cause: String,
}

impl Flaw {
    pub fn new(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    pub fn at(line: usize, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }

    pub fn about(self, subject: &str) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    pub fn in_file(self, file: &str) -> Error {
        Error { file: file.to_owned(), line: self.line, cause: self.cause }
    }
}

pub(crate) const TRUNCATED: &str = "the file is cut short; make the dump again";

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new(TRUNCATED),
            io::ErrorKind::NotFound => Self::new("no such file or folder"),
            _ => Self::new(error),
        }
    }
}
