//! Decodes one JSON value. An error gives the line, and the path to the field.
//!
//! Serde compiles a type again for each deserializer that reads it, which is most of this crate's
//! build time. So each type has one: the path is found without decoding it in another way.

use std::borrow::Cow;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};
use serde_path_to_error::Segment;

use super::located;
use crate::Piece;
use crate::error::Flaw;

/// Stands for bytes that are not UTF-8. Like them, half a surrogate pair passes in a string that is
/// skipped, and is refused in one that is read.
const NOT_UTF8: &str = r"\udc00";

/// A [`Piece`] as text. Checking the whole for UTF-8 is quicker than checking each string.
pub(crate) struct JsonText<'a> {
    text: Cow<'a, str>,
    line: usize,
}

impl<'a> Piece<'a> {
    /// For Kubernetes objects.
    pub(crate) fn parse<T: DeserializeOwned>(self) -> Result<T, Flaw> {
        self.text().parse()
    }

    /// For nodeloss's own files. It is slower, and its path also names an unknown key.
    pub(crate) fn parse_tracing<T: DeserializeOwned>(self) -> Result<T, Flaw> {
        let json = self.text();
        let mut deserializer = Deserializer::from_str(&json.text);
        let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
            let flaw = json.flaw(error.inner());
            match error.inner().is_data() && error.path().iter().len() > 0 {
                true => flaw.about(&error.path().to_string()),
                false => flaw,
            }
        })?;
        deserializer.end().map_err(|error| json.flaw(&error))?;
        Ok(value)
    }

    pub(crate) fn text(self) -> JsonText<'a> {
        let marked = |_| {
            let parts = self.json.utf8_chunks().flat_map(|chunk| {
                [chunk.valid(), if chunk.invalid().is_empty() { "" } else { NOT_UTF8 }]
            });
            Cow::Owned(parts.collect())
        };
        let text = simdutf8::basic::from_utf8(self.json).map_or_else(marked, Cow::Borrowed);
        JsonText { text, line: self.line }
    }
}

impl Deref for JsonText<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl JsonText<'_> {
    /// The result may borrow from the text.
    pub fn parse<'t, T: Deserialize<'t>>(&'t self) -> Result<T, Flaw> {
        let decode = |length: usize| serde_json::from_str::<T>(&self.text[..length]);
        decode(self.text.len()).map_err(|error| {
            self.flaw_with_path(&error, &|length| decode(length).is_err_and(|it| it.is_data()))
        })
    }

    fn flaw(&self, error: &serde_json::Error) -> Flaw {
        let is_marked = matches!(self.text, Cow::Owned(_));
        if is_marked && error.to_string().starts_with("lone leading surrogate") {
            return Flaw::at(self.line + error.line() - 1, "invalid unicode code point");
        }
        located(self.line, error)
    }

    /// `is_refused` tells whether the text, cut to a length, already holds the bad value. The error's
    /// own column will not do: it may be past the end of the object that holds the value.
    fn flaw_with_path(
        &self,
        error: &serde_json::Error,
        is_refused: &dyn Fn(usize) -> bool,
    ) -> Flaw {
        let flaw = self.flaw(error);
        if !error.is_data() {
            return flaw;
        }
        let (mut passed, mut refused) = (0, self.text.len());
        while passed + 1 < refused {
            let middle = passed.midpoint(refused);
            match is_refused(self.text.floor_char_boundary(middle)) {
                true => refused = middle,
                false => passed = middle,
            }
        }
        match path_to_last_value(&self.text[..refused]) {
            Some(path) => flaw.about(&path),
            None => flaw,
        }
    }
}

/// The path to the value that the last token opens, closes or is. For a key, that is its object.
fn path_to_last_value(start: &str) -> Option<String> {
    // The text is made to end inside that value, so that this is where the library stops.
    let unfinished = match start.strip_suffix(['"', '}', ']']) {
        Some(open) => open.to_owned(),
        None => {
            let is_in_scalar = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
            let before = start.strip_suffix(['{', '[']);
            format!("{}\"", before.unwrap_or_else(|| start.trim_end_matches(is_in_scalar)))
        }
    };
    let unfinished = unfinished.replace(NOT_UTF8, r"\ufffd");
    let error =
        serde_path_to_error::deserialize::<_, Value>(&mut Deserializer::from_str(&unfinished))
            .err()
            .filter(|error| error.inner().is_eof())?;
    let path = error.path().to_string();
    match error.path().iter().next_back()? {
        Segment::Unknown => path.strip_suffix(".?").map(str::to_owned),
        _ => Some(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        name: String,
        port: u16,
        at: Option<jiff::Timestamp>,
        claim: Option<Claim>,
        items: Vec<Sample>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Claim {
        name: String,
    }

    fn parse(json: &[u8]) -> Result<Sample, Flaw> {
        Piece { json, line: 1 }.parse()
    }

    #[test]
    fn an_error_is_the_same_as_with_tracing() {
        let faults = [
            r#"{"port": 70000}"#,
            r#"{"port": -1.5, "name": "a"}"#,
            r#"{"port": "é\"}"}"#,
            r#"{"name": null}"#,
            r#"{"name": true}"#,
            r#"{"name": []}"#,
            r#"{"name": {"a": 1}}"#,
            "{\"at\": \"noon\"\n}",
            r#"{"claim": {}}"#,
            r#"{"claim": {"other": 12}}"#,
            r#"{"claim": []}"#,
            r#"{"port": 1, "port": 2}"#,
            r#"{"items": [7]}"#,
            r#"{"items": [{}, "a"]}"#,
            r#"{"port": }"#,
            "12",
        ];
        for fault in faults {
            let nested = format!("{{\"other\": [\"é\", 1],\n\"items\": [{{}}, {fault}]}}");
            for json in [fault.as_bytes(), nested.as_bytes()] {
                let traced = Piece { json, line: 1 }.parse_tracing::<Sample>().unwrap_err();
                assert_eq!(parse(json), Err(traced), "{fault}");
            }
        }
    }

    #[test]
    fn bytes_that_are_not_utf8_are_refused_only_where_they_are_read() {
        assert_eq!(parse(b"{\"note\": \"caf\xe9\", \"port\": 1}").unwrap().port, 1);
        assert_eq!(
            parse(b"{\n\"name\": \"caf\xe9\"}"),
            Err(Flaw::at(2, "invalid unicode code point"))
        );
        assert_eq!(
            parse(b"{\"note\": \"caf\xe9\", \"port\": true}"),
            Err(Flaw::at(1, "port: invalid type: boolean `true`, expected u16"))
        );
    }
}
