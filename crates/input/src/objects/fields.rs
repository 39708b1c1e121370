//! Field types that many kinds share.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use nodeloss_model::{
    Effect, Owner, OwnerRef, PolicyMarks, Quantity, Resources, Text, Time, Toleration, group_of,
};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::scalar::Scalar;
use super::shared::common;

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
pub(super) type List<T> = Or<Vec<T>>;
pub(super) type StringMap = Or<BTreeMap<Word, Or<Word>>>;

/// An RFC 3339 instant.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stamp(pub Option<Time>);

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
pub(super) fn scalar_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    const EXPECTED: &str = "a number or a string";
    match Scalar::read(deserializer, EXPECTED)? {
        Scalar::Text(text) | Scalar::Number(text) => Ok(text),
        Scalar::Null => Ok("0".into()),
        Scalar::Bool(_) => Err(Error::custom(format!("expected {EXPECTED}"))),
    }
}

struct Amount(Quantity);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar_text(deserializer)?.parse().map(Self).map_err(Error::custom)
    }
}

#[derive(Default)]
pub(super) struct ResourceList(pub Resources);

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut resources = Resources::default();
        for (name, amount) in Or::<BTreeMap<Word, Amount>>::deserialize(deserializer)?.0 {
            resources.set(&common(&name), amount.0.amount_of(&name));
        }
        Ok(Self(resources))
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub(super) enum EffectName {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl EffectName {
    pub fn effect(self) -> Option<Effect> {
        match self {
            Self::Any => None,
            Self::NoSchedule => Some(Effect::NoSchedule),
            Self::PreferNoSchedule => Some(Effect::PreferNoSchedule),
            Self::NoExecute => Some(Effect::NoExecute),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub name: Or<Word>,
    pub generate_name: Or<Word>,
    pub namespace: Or<Word>,
    pub uid: Value,
    pub generation: Value,
    pub resource_version: Value,
    pub creation_timestamp: Stamp,
    pub deletion_timestamp: Stamp,
    pub labels: StringMap,
    pub annotations: Or<Annotations>,
    pub finalizers: List<String>,
    owner_references: List<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<IgnoredAny>,
    #[serde(rename = "nodeloss.io/controller")]
    pub declaration: Option<String>,
    #[serde(rename = "nodeloss.io/holds-acknowledged")]
    pub holds: Option<String>,
    #[serde(rename = "nodeloss.io/holds-acknowledged-for-fencing")]
    pub holds_for_fencing: Option<String>,
    #[serde(rename = "vpaUpdates")]
    pub vpa_updates: Option<IgnoredAny>,
    #[serde(rename = "service.cloud.tencent.com/direct-access")]
    pub direct_access: Option<String>,
    #[serde(rename = "k3s.io/node-args")]
    pub k3s_arguments: Option<String>,
    #[serde(rename = "nodeloss.io/max-recovery")]
    pub max_recovery: Option<Text>,
    #[serde(rename = "nodeloss.io/importance")]
    pub importance: Option<Text>,
    #[serde(rename = "nodeloss.io/min-serving")]
    min_serving: Value,
    #[serde(rename = "nodeloss.io/keep-tolerations")]
    keep_tolerations: Value,
    #[serde(rename = "nodeloss.io/tolerations")]
    policy_record: Value,
    #[serde(rename = "nodeloss.io/rescue")]
    pub rescue: Value,
}

/// Whether an annotation says `false`, with or without its quotes.
pub(super) fn is_false(written: &Value) -> bool {
    written.as_str().map_or(*written == false, |text| text.eq_ignore_ascii_case("false"))
}

impl Annotations {
    pub fn to_model(&self, shared: &super::Shared) -> Arc<nodeloss_model::Annotations> {
        // People leave the quotes off a count.
        let count = |it: &Value| it.as_str().map_or_else(|| it.to_string().into(), Text::from);
        shared.annotations(nodeloss_model::Annotations {
            max_recovery: self.max_recovery.clone(),
            min_serving: Some(&self.min_serving).filter(|it| !it.is_null()).map(count),
            importance: self.importance.clone(),
        })
    }

    pub fn marks(&self, tolerations: &[Toleration]) -> PolicyMarks {
        crate::policy::marks(&self.keep_tolerations, &self.policy_record, tolerations)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    api_version: Or<Word>,
    pub kind: Or<Word>,
    pub name: Or<Word>,
    controller: Or<bool>,
}

/// The controlling owner. Failing that the first: some operators mark none.
pub(super) fn controlling(references: &[Reference]) -> Option<&Reference> {
    references.iter().find(|owner| *owner.controller).or(references.first())
}

/// A `resourceVersion`, with or without its quotes, or else 0.
pub(crate) fn version_number(written: &Value) -> u64 {
    written.as_u64().or_else(|| written.as_str()?.parse().ok()).unwrap_or(0)
}

impl Meta {
    pub fn owner(&self, shared: &super::Shared) -> Option<Arc<OwnerRef>> {
        let owner = controlling(&self.owner_references)?;
        Some(shared.owner_reference(OwnerRef {
            kind: common(&owner.kind),
            name: owner.name.as_str().into(),
            group: common(group_of(&owner.api_version)),
        }))
    }

    /// An owner of which nothing else is known.
    pub fn as_owner(&self, shared: &super::Shared) -> Owner {
        Owner {
            owner: self.owner(shared),
            created: self.creation_timestamp.0,
            annotations: self.annotations.to_model(shared),
            ..Owner::default()
        }
    }

    /// Whether an API server stored it, as opposed to a person writing it.
    pub fn was_stored(&self) -> bool {
        !self.uid.is_null()
            && !self.resource_version.is_null()
            && self.creation_timestamp.0.is_some()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: Or<Word>,
    pub reason: Or<Word>,
    #[serde(deserialize_with = "condition_status")]
    pub status: Option<bool>,
    pub last_heartbeat_time: Stamp,
    pub last_transition_time: Stamp,
}

/// `None` is Unknown. People who edit YAML by hand drop the quotes from "True".
pub(crate) fn condition_status<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<bool>, D::Error> {
    const EXPECTED: &str = "True, False or Unknown";
    match Scalar::read(deserializer, EXPECTED)? {
        Scalar::Bool(status) => Ok(Some(status)),
        Scalar::Text(text) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
        Scalar::Text(text) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
        Scalar::Text(_) | Scalar::Null => Ok(None),
        Scalar::Number(_) => Err(Error::custom(format!("expected {EXPECTED}"))),
    }
}

pub(super) fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| *condition.r#type == name)
}
