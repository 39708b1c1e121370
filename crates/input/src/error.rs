//! Errors that name the file, the place and the cause.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<usize>,
    cause: String,
    wants_dump: bool,
}

impl Error {
    /// Whether the way out is to make a proper dump.
    pub fn wants_dump(&self) -> bool {
        self.wants_dump
    }
}

/// An error whose file is not yet known.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    line: Option<usize>,
    cause: String,
    wants_dump: bool,
}

impl Flaw {
    pub fn new(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string(), wants_dump: false }
    }

    pub fn at(line: usize, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string(), wants_dump: false }
    }

    pub fn too_deep(line: usize) -> Self {
        Self::at(line, format!("values are nested over {} deep", crate::limits::DEEPEST))
    }

    pub fn about(self, subject: &str) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    pub fn into_cause(self) -> String {
        self.cause
    }

    pub fn wanting_dump(self) -> Self {
        Self { wants_dump: true, ..self }
    }

    /// A template on or just by its line is the likelier cause.
    pub fn or_template(self, template: Option<usize>) -> Self {
        match template.filter(|at| self.line.is_some_and(|line| line.abs_diff(*at) <= 3)) {
            Some(line) => Self::at(self.line.unwrap_or(line).min(line), TEMPLATE),
            None => self,
        }
    }

    pub fn in_file(self, file: &str) -> Error {
        Error {
            file: file.to_owned(),
            line: self.line,
            cause: self.cause,
            wants_dump: self.wants_dump,
        }
    }
}

/// Why a text is not YAML or JSON.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {cause}")]
pub struct Unreadable {
    pub(crate) line: usize,
    cause: String,
}

impl From<Flaw> for Unreadable {
    fn from(Flaw { line, cause, .. }: Flaw) -> Self {
        Self { line: line.unwrap_or(1), cause }
    }
}

pub(crate) const TRUNCATED: &str = "the file is cut short; make the dump again";
pub(crate) const TEMPLATE: &str =
    "this is an unrendered template; give the output of `helm template`";

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new(TRUNCATED),
            io::ErrorKind::NotFound => Self::new("no such file or folder"),
            _ => Self::new(error),
        }
    }
}
