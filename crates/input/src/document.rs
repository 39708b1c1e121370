//! A file of nodeloss's own: one document, with a format number.

use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Flaw;
use crate::text::{Source, Syntax};
use crate::yaml::AliasBudget;
use crate::{Item, Piece, Sink};

pub(crate) struct Format {
    /// Such as `scenario`.
    pub name: &'static str,
    pub version: u32,
    /// The complaint about a file with no document, or with several.
    pub expected: &'static str,
}

impl Format {
    pub fn read<T: DeserializeOwned>(&self, bytes: impl Read) -> Result<T, Flaw> {
        let mut document = OneDocument { format: self, read: None };
        Source::open(bytes)?.feed(&mut document, &mut AliasBudget::default())?;
        document.read.ok_or_else(|| Flaw::new(self.expected))
    }
}

struct OneDocument<'a, T> {
    format: &'a Format,
    read: Option<T>,
}

#[derive(Deserialize)]
#[serde(expecting = "keys, such as `version: 1`")]
struct Versioned {
    version: Option<Value>,
}

impl<T: DeserializeOwned> Sink for OneDocument<'_, T> {
    fn list_begins(&mut self, _: Piece<'_>) -> Result<(), Flaw> {
        Ok(())
    }

    fn item(&mut self, item: Item) -> Result<(), Flaw> {
        Err(Flaw::at(item.line, self.format.expected))
    }

    fn document(&mut self, document: Piece<'_>, _: Syntax) -> Result<(), Flaw> {
        let Format { name, version, expected } = self.format;
        if self.read.is_some() {
            return Err(Flaw::at(document.line, expected));
        }
        // A later format may have keys that this one lacks, so its number is read first.
        let is_known =
            |written: &Value| written.to_string().trim_matches('"') == version.to_string();
        if let Some(other) =
            document.parse::<Versioned>()?.version.filter(|written| !is_known(written))
        {
            let cause = format!(
                "this is {name} format {other}, and this nodeloss reads only format {version}"
            );
            return Err(Flaw::at(document.line, cause));
        }
        self.read = Some(document.parse_tracing()?);
        Ok(())
    }
}
