//! `.nodeloss.yaml`. Unlike a manifest, it may hold no unknown key.

mod owners;

#[cfg(feature = "schemas")]
mod schema;

use std::collections::BTreeMap;
use std::str::FromStr;

use nodeloss_input::manifest::{Field, SourceFile};
use nodeloss_model::{OwnerKind, ParseError, Span, did_you_mean};
use serde_json::Value;

use crate::{Ignore, Report, Rule, Severity, Status};

const FORMAT: u64 = 1;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub fail_on: Option<FailOn>,
    pub max_recovery: Option<Span>,
    pub ignore: Vec<Ignore>,
    pub severity: BTreeMap<&'static str, Severity>,
    pub owners: Vec<OwnerKind>,
}

/// The least severity that fails a check. `None` for never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FailOn(Option<Severity>);

impl FailOn {
    pub const NAMES: [&str; 4] = ["error", "warning", "note", "never"];

    pub fn passes(self, report: &Report) -> bool {
        let mut lines = report.checklist.iter().flat_map(|checklist| &checklist.lines);
        report.new_findings().all(|finding| self.allows(finding.severity))
            && (self.allows(Severity::Warning) || lines.all(|line| line.status != Status::Fail))
    }

    fn allows(self, severity: Severity) -> bool {
        self.0.is_none_or(|least| severity < least)
    }
}

impl Default for FailOn {
    fn default() -> Self {
        Self(Some(Severity::Warning))
    }
}

impl FromStr for FailOn {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match severity(text).ok() {
            None if text != "never" => Err(ParseError::new(text, "error, warning, note or never")),
            least => Ok(Self(least)),
        }
    }
}

fn severity(text: &str) -> Result<Severity, ParseError> {
    let named = Severity::ALL.into_iter().find(|severity| severity.name() == text);
    named.ok_or_else(|| ParseError::new(text, "error, warning or note"))
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {cause}")]
pub struct ConfigError {
    line: usize,
    cause: String,
}

/// A time to recover in, as a flag, an annotation or the configuration gives it.
pub fn objective(text: &str) -> Result<Span, ParseError> {
    let span = text.trim().parse().ok().filter(|span| *span > Span::ZERO);
    span.ok_or_else(|| ParseError::new(text, "a duration above zero, such as 90s or 2m"))
}

impl Config {
    pub fn read(source_file: &SourceFile) -> Result<Self, ConfigError> {
        let documents: Vec<Value> =
            source_file.documents().into_iter().filter(|document| !document.is_null()).collect();
        let reader = Reader { source_file, root: documents.first().unwrap_or(&Value::Null) };
        if documents.len() > 1 {
            return Err(reader.error(&Field::default(), "expected one YAML document"));
        }
        // A later format may have keys that this one lacks, so its number is read first.
        let version = &reader.root["version"];
        let number = version.as_u64().or_else(|| version.as_str()?.parse().ok());
        if !version.is_null() && number != Some(FORMAT) {
            let cause = format!(
                "this file is version {version}, but this nodeloss reads only version {FORMAT}"
            );
            return Err(reader.error(&Field::of("version"), cause));
        }
        reader.keys(
            &Field::default(),
            &["version", "fail-on", "max-recovery", "ignore", "severity", "owners"],
        )?;
        let ignore =
            reader.list(&Field::of("ignore"))?.into_iter().map(|entry| reader.ignore(&entry));
        Ok(Self {
            fail_on: reader.optional(&Field::of("fail-on"), str::parse)?,
            max_recovery: reader.optional(&Field::of("max-recovery"), objective)?,
            ignore: ignore.collect::<Result<_, _>>()?,
            severity: reader.severities(&Field::of("severity"))?,
            owners: reader.owners()?,
        })
    }
}

struct Reader<'a> {
    source_file: &'a SourceFile,
    root: &'a Value,
}

impl Reader<'_> {
    fn ignore(&self, entry: &Field) -> Result<Ignore, ConfigError> {
        let id = |text: &str| Rule::named(text).map(|rule| rule.id);
        if !entry.get(self.root).is_object() {
            return Ok(Ignore { rule: self.text(entry, id)?, objects: Vec::new(), reason: None });
        }
        self.keys(entry, &["rule", "objects", "reason"])?;
        let objects = self.list(&entry.key("objects"))?.into_iter();
        let objects =
            objects.map(|item| self.text(&item, str::parse)).collect::<Result<Vec<_>, _>>()?;
        let (written, reason) = (entry.get(self.root), entry.key("reason"));
        if !written["reason"].is_null() && !written["reason"].is_string() {
            return Err(self.error(&reason, "the reason must be text"));
        }
        let reason = written["reason"].as_str().map(|reason| reason.trim().to_owned());
        // A list that was left empty must not silence every object.
        let is_for_all = reason.is_some() && written.get("objects").is_none();
        if objects.is_empty() && !is_for_all || written["rule"].is_null() {
            return Err(self.error(entry, "expected a rule, and the objects to silence it for"));
        }
        Ok(Ignore { rule: self.text(&entry.key("rule"), id)?, objects, reason })
    }

    fn severities(&self, field: &Field) -> Result<BTreeMap<&'static str, Severity>, ConfigError> {
        let entry = |id: &String| {
            let rule = Rule::named(id).map_err(|error| self.error(&field.key(id), error))?;
            Ok((rule.id, self.text(&field.key(id), severity)?))
        };
        match field.get(self.root) {
            Value::Null => Ok(BTreeMap::new()),
            Value::Object(entries) => entries.keys().map(entry).collect(),
            _ => Err(self.error(field, "expected rules as keys, such as `no-budget: warning`")),
        }
    }

    fn keys(&self, field: &Field, known: &[&str]) -> Result<(), ConfigError> {
        match field.get(self.root) {
            Value::Null => Ok(()),
            Value::Object(entries) => match entries.keys().find(|key| !known.contains(&&***key)) {
                Some(key) => {
                    let hint = did_you_mean(key, known.iter().copied());
                    Err(self.error(&field.key(key), format!("unknown key {key:?}{hint}")))
                }
                None => Ok(()),
            },
            _ => Err(self.error(field, "expected keys, such as `version: 1`")),
        }
    }

    fn list(&self, field: &Field) -> Result<Vec<Field>, ConfigError> {
        match field.get(self.root) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok((0..items.len()).map(|at| field.item(at)).collect()),
            _ => Err(self.error(field, format!("{field} must be a list"))),
        }
    }

    fn optional<T, E: ToString>(
        &self,
        field: &Field,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        (!field.get(self.root).is_null()).then(|| self.text(field, parse)).transpose()
    }

    fn text<T, E: ToString>(
        &self,
        field: &Field,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, ConfigError> {
        let value = field.get(self.root);
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parse(&text).map_err(|error| self.error(field, error))
    }

    fn error(&self, field: &Field, cause: impl ToString) -> ConfigError {
        ConfigError { line: self.line(field), cause: cause.to_string() }
    }

    fn line(&self, field: &Field) -> usize {
        self.source_file.line_of(field).unwrap_or(1)
    }
}
