//! Scenario files. Unlike a dump, a scenario may hold no unknown key.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use nodeloss_model::{Action, Scenario, Settings, Span, Step, Text, Time, did_you_mean};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Error;
use crate::document::Format;
use crate::error::Flaw;
use crate::wire::Or;

const FORMAT: Format = Format {
    name: "scenario",
    version: 1,
    expected: "expected one scenario, such as `steps: [{at: 0, action: silence, nodes: [a-1]}]`",
};

pub fn read_scenario(path: &Path) -> Result<Scenario, Error> {
    let read = || {
        let fields: ScenarioFile = FORMAT.read(File::open(path)?)?;
        if fields.steps.len() > Scenario::MOST_STEPS {
            return Err(Flaw::new(format!(
                "a scenario has at most {} steps",
                Scenario::MOST_STEPS
            )));
        }
        Ok(Scenario {
            zones: Vec::new(),
            exact_heartbeats: matches!(*fields.heartbeats, Heartbeats::Exact),
            settings: fields.settings.0.0.into_iter().collect(),
            steps: fields.steps.into_iter().map(|step| step.0).collect(),
            until: fields.until.map(|until| until.0),
        })
    };
    read().map_err(|flaw: Flaw| flaw.in_file(&path.to_string_lossy()))
}

/// What happens to the nodes, and when.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    #[serde(default, rename = "version")]
    #[cfg_attr(feature = "schemas", schemars(range(min = FORMAT.version, max = FORMAT.version)))]
    _version: Option<u32>,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<Heartbeats>"))]
    heartbeats: Or<Heartbeats>,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(schema_with = "flags_schema"))]
    settings: Or<Flags>,
    #[cfg_attr(feature = "schemas", schemars(with = "Vec<StepFields>", length(max = Scenario::MOST_STEPS)))]
    steps: Vec<CheckedStep>,
    /// The end of the timeline. By default, when nothing changes any more.
    until: Option<Seconds>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum Heartbeats {
    /// A silenced node's last heartbeat is at `at`, and one that recovers hears about its pods then.
    Exact,
    /// Its last heartbeat is up to one heartbeat interval before `at`, and it may hear about its pods 70 s late.
    #[default]
    Unknown,
}

#[derive(Default)]
struct Flags(BTreeMap<String, String>);

#[cfg(feature = "schemas")]
fn flags_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    use nodeloss_model::FLAGS;
    use schemars::json_schema;

    let kinds = ["string", "number", "boolean"];
    let described =
        |flag: &nodeloss_model::Flag| json_schema!({"description": flag.help, "type": kinds});
    let known: BTreeMap<_, _> = FLAGS.iter().map(|flag| (flag.name, described(flag))).collect();
    json_schema!({
        "type": ["object", "null"],
        "properties": known,
        // As they are written on a command line.
        "patternProperties": {"^-": {"type": kinds}},
        "additionalProperties": false,
    })
}

impl<'de> Deserialize<'de> for Flags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Flags::default())
    }
}

impl<'de> Visitor<'de> for Flags {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("flag names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = entries.next_entry::<String, Value>()? {
            let name = name.trim_start_matches('-');
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            Settings::check(name, &value).map_err(A::Error::custom)?;
            self.0.insert(name.to_owned(), value);
        }
        Ok(self)
    }
}

/// A number of seconds, or a Go duration.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(try_from = "Value")]
#[cfg_attr(feature = "schemas", schemars(with = "f64", extend("type" = ["number", "string"], "minimum" = 0)))]
struct Seconds(Time);

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        span(&value)
            .map(|span| Self(Time::ZERO + span))
            .ok_or_else(|| format!("{value} is not a number of seconds from 0 to a year"))
    }
}

/// A number of seconds or a Go duration, from 0 to a year.
pub(crate) fn span(value: &Value) -> Option<Span> {
    let span = match value.as_str() {
        Some(text) => text.parse().or_else(|_| format!("{text}s").parse()).ok(),
        None => value.as_f64().map(Span::from_secs_f64),
    };
    span.filter(|span| (Span::ZERO..=Scenario::LONGEST).contains(span))
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemas", schemars(with = "String", extend("enum" = Action::NAMES.map(|(name, _)| name))))]
struct ActionName(Action);

impl TryFrom<String> for ActionName {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let names = Action::NAMES.map(|(name, _)| name);
        let action = Action::NAMES.into_iter().find(|(name, _)| *name == typed);
        action.map(|(_, action)| Self(action)).ok_or_else(|| {
            format!("{typed:?} is not one of {}{}", names.join(", "), did_you_mean(&typed, names))
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct StepFields {
    at: Seconds,
    action: ActionName,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<Vec<Text>>"))]
    nodes: Or<Vec<Text>>,
}

#[derive(Deserialize)]
#[serde(try_from = "StepFields")]
struct CheckedStep(Step);

impl TryFrom<StepFields> for CheckedStep {
    type Error = String;

    fn try_from(
        StepFields { at, action: ActionName(action), nodes }: StepFields,
    ) -> Result<Self, String> {
        match (action, nodes.is_empty()) {
            (Action::RestartController, false) => {
                Err("restart-controller takes no nodes".to_owned())
            }
            (Action::RestartController, true) | (_, false) => {
                Ok(Self(Step { at: at.0, action, nodes: nodes.0 }))
            }
            (_, true) => Err(format!("{} needs `nodes: [NAME, ...]`", action.name())),
        }
    }
}
