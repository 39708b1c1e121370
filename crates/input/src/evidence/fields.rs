//! The API's own shapes. Any field may be missing or null.

use jiff::Timestamp;
use nodeloss_model::{Name, Text, Time};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Slice, VolumeAttachment};
use crate::objects::{condition_status, version_number};

pub(super) fn time(stamp: Option<Timestamp>) -> Option<Time> {
    stamp.map(|stamp| Time(stamp.as_millisecond()))
}

#[derive(Deserialize)]
pub(super) struct Object {
    #[serde(default)]
    pub metadata: Head,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    name: Option<Text>,
    namespace: Option<Text>,
    pub uid: Option<Text>,
    resource_version: Option<serde_json::Value>,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    labels: Option<Labels>,
    managed_fields: Option<Vec<Manager>>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manager {
    manager: Option<String>,
    time: Option<Timestamp>,
    fields_v1: Option<Box<RawValue>>,
}

pub(super) fn name(namespace: Option<&str>, name: Option<&str>) -> Name {
    let namespace = namespace.filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    Name::new(namespace, name.unwrap_or_default())
}

impl Head {
    pub fn name(&self) -> Name {
        name(self.namespace.as_deref(), self.name.as_deref())
    }

    pub fn version(&self) -> u64 {
        self.resource_version.as_ref().map_or(0, version_number)
    }

    /// The last write by whoever owns `field`, among the managers that `counts`.
    pub fn last_write_to(&self, field: &str, counts: impl Fn(&str) -> bool) -> Option<Time> {
        let owns = |entry: &&Manager| {
            counts(entry.manager.as_deref().unwrap_or_default())
                && entry.fields_v1.as_ref().is_some_and(|fields| fields.get().contains(field))
        };
        time(self.managed_fields.iter().flatten().filter(owns).filter_map(|entry| entry.time).max())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: Option<String>,
    #[serde(default, deserialize_with = "condition_status")]
    status: Option<bool>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn is(&self, kind: &str, holds: bool) -> bool {
        self.r#type.as_deref() == Some(kind) && self.status == Some(holds)
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Status {
    conditions: Option<Vec<Condition>>,
    pub reason: Option<serde_json::Value>,
    pub message: Option<serde_json::Value>,
}

impl Status {
    pub fn condition(&self, kind: &str, holds: bool) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.is(kind, holds))
    }
}

#[derive(Deserialize)]
pub(super) struct Node {
    status: Option<Status>,
}

impl Node {
    pub fn complaint(self) -> Option<String> {
        self.status?.condition("Ready", false)?.message.clone().filter(|text| !text.is_empty())
    }
}

#[derive(Deserialize)]
pub(super) struct Lease {
    pub spec: Option<LeaseSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LeaseSpec {
    pub acquire_time: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(super) struct Budget {
    pub status: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
pub(super) struct Reference {
    pub kind: Option<Text>,
    pub namespace: Option<Text>,
    pub name: Option<Text>,
    pub uid: Option<Text>,
}

#[derive(Deserialize)]
pub(super) struct SliceFields {
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    conditions: Option<EndpointConditions>,
    target_ref: Option<Reference>,
}

#[derive(Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
}

pub(super) fn slice(head: &Head, SliceFields { endpoints }: SliceFields) -> Option<Slice> {
    // The API takes an endpoint that does not say to be ready.
    let pod = |Endpoint { conditions, target_ref }| {
        Some((
            target_ref?.name?,
            conditions.and_then(|conditions| conditions.ready).unwrap_or(true),
        ))
    };
    let pods = endpoints.into_iter().flatten().filter_map(pod).collect();
    Some(Slice { service: head.labels.as_ref()?.service.clone()?, pods })
}

#[derive(Deserialize)]
pub(super) struct AttachmentFields {
    spec: Option<AttachmentSpec>,
    status: Option<AttachmentStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: Option<Text>,
    source: Option<AttachmentSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Text>,
}

#[derive(Deserialize)]
struct AttachmentStatus {
    attached: Option<bool>,
}

pub(super) fn attachment(fields: AttachmentFields) -> Option<VolumeAttachment> {
    let (spec, attached) = (fields.spec?, fields.status.and_then(|status| status.attached));
    Some(VolumeAttachment {
        volume: spec.source?.persistent_volume_name?,
        node: spec.node_name?,
        attached: attached.unwrap_or(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_status_and_a_version_as_the_model_does() {
        for status in [r#""False""#, r#""false""#, "false"] {
            let json = format!(r#"{{"type": "Ready", "status": {status}}}"#);
            assert!(serde_json::from_str::<Condition>(&json).unwrap().is("Ready", false));
        }
        for version in [r#""12""#, "12"] {
            let json = format!(r#"{{"resourceVersion": {version}}}"#);
            assert_eq!(serde_json::from_str::<Head>(&json).unwrap().version(), 12);
        }
    }
}
