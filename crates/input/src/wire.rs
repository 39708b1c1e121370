//! The API's field types, which the model, the controller's cache and an incident's evidence all read.
//! Each of those three has its own view of a kind, so that it pays only for the fields that it keeps.

mod condition;
mod managed_fields;
mod scalar;

use std::collections::BTreeMap;
use std::ops::Deref;

use nodeloss_model::{Text, Time};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(crate) use condition::{Condition, ReadinessGates, condition, condition_that_is};
pub(crate) use managed_fields::ManagedFieldsEntry;
use scalar::Scalar;

/// Reads `null` as the default, as the API server does.
#[derive(Debug, Clone, Default)]
pub(crate) struct Or<T>(pub T);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Or<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(|value| Self(value.unwrap_or_default()))
    }
}

impl<T> Deref for Or<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Short ones cost no allocation.
pub(crate) type Word = compact_str::CompactString;
pub(crate) type List<T> = Or<Vec<T>>;
pub(crate) type StringMap = Or<BTreeMap<Word, Or<Word>>>;

/// An RFC 3339 instant.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stamp(pub Option<Time>);

impl<'de> Deserialize<'de> for Stamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Or::<Word>::deserialize(deserializer)?.0;
        match text.parse::<jiff::Timestamp>() {
            Ok(stamp) => Ok(Self(Some(Time(stamp.as_millisecond())))),
            Err(_) if text.is_empty() => Ok(Self(None)),
            Err(_) => {
                Err(Error::custom(format!("{text:?} is not a time such as 2026-01-05T09:00:00Z")))
            }
        }
    }
}

/// The text of a string or a number.
pub(crate) fn scalar_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    const EXPECTED: &str = "a number or a string";
    match Scalar::read(deserializer, EXPECTED)? {
        Scalar::Text(text) | Scalar::Number(text) => Ok(text),
        Scalar::Null => Ok("0".into()),
        Scalar::Bool(_) => Err(Error::custom(format!("expected {EXPECTED}"))),
    }
}

/// A `resourceVersion`, with or without its quotes, or else 0.
pub(crate) fn version_number(written: &Value) -> u64 {
    written.as_u64().or_else(|| written.as_str()?.parse().ok()).unwrap_or(0)
}

/// A VolumeAttachment's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSpec {
    pub node_name: Or<Text>,
    pub source: Or<AttachmentSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSource {
    pub persistent_volume_name: Option<Text>,
}
