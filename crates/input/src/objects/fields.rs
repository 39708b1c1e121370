//! An object's metadata, quantities and taint effects, as the model needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_model::{
    Effect, Labels, Owner, OwnerRef, PolicyMarks, Quantity, Resources, Text, Toleration, group_of,
};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::shared::common;
use crate::wire::{List, Or, Stamp, StringMap, Word, scalar_text};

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

impl Meta {
    pub fn owner(&self, shared: &super::Shared) -> Option<Arc<OwnerRef>> {
        let owner = controlling(&self.owner_references)?;
        Some(shared.owner_reference(OwnerRef {
            kind: common(&owner.kind),
            name: owner.name.as_str().into(),
            group: common(group_of(&owner.api_version)),
        }))
    }

    pub fn has_owner(&self, OwnerRef { kind, name, group }: &OwnerRef) -> bool {
        controlling(&self.owner_references).is_some_and(|it| {
            [it.kind.as_str(), &it.name, group_of(&it.api_version)] == [&**kind, name, group]
        })
    }

    /// Those and no others.
    pub fn has_labels(&self, labels: &Labels) -> bool {
        let own = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        own.eq(labels.iter().map(|(key, value)| (&**key, &**value)))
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
