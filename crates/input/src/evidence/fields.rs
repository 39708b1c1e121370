//! The fields that only evidence needs. Any of them may be missing or null.

use nodeloss_model::{Name, Text, Time};
use serde::Deserialize;

use super::{Slice, VolumeAttachment};
use crate::wire::{
    AttachmentSpec, Condition, List, ManagedFieldsEntry, Stamp, condition_that_is, version_number,
};

#[derive(Deserialize)]
pub(super) struct Object {
    #[serde(default)]
    pub metadata: Head,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Head {
    name: Option<Text>,
    namespace: Option<Text>,
    pub uid: Option<Text>,
    resource_version: serde_json::Value,
    pub generation: Option<i64>,
    pub creation_timestamp: Stamp,
    pub deletion_timestamp: Stamp,
    pub deletion_grace_period_seconds: Option<i64>,
    labels: Option<Labels>,
    managed_fields: List<ManagedFieldsEntry>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: Option<Text>,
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
        version_number(&self.resource_version)
    }

    /// The last write by whoever owns the field at `path`, among the managers that `counts`.
    pub fn last_write_to(&self, path: &str, counts: impl Fn(&str) -> bool) -> Option<Time> {
        let owners = self.managed_fields.iter().filter(|it| counts(&it.manager) && it.owns(path));
        owners.filter_map(|entry| entry.time.0).max()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub conditions: List<Condition<Option<String>>>,
    pub reason: serde_json::Value,
    pub message: serde_json::Value,
}

#[derive(Deserialize)]
pub(super) struct Node {
    status: Option<Status>,
}

impl Node {
    pub fn complaint(self) -> Option<String> {
        let conditions = self.status?.conditions;
        condition_that_is(&conditions, "Ready", false)?.message.clone().filter(|it| !it.is_empty())
    }
}

#[derive(Deserialize)]
pub(super) struct Lease {
    pub spec: Option<LeaseSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseSpec {
    pub acquire_time: Stamp,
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
struct AttachmentStatus {
    attached: Option<bool>,
}

pub(super) fn attachment(fields: AttachmentFields) -> Option<VolumeAttachment> {
    let (spec, attached) = (fields.spec?, fields.status.and_then(|status| status.attached));
    Some(VolumeAttachment {
        volume: spec.source.0.persistent_volume_name?,
        node: Some(spec.node_name.0).filter(|node| !node.is_empty())?,
        attached: attached.unwrap_or(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_may_lack_its_quotes() {
        for version in [r#""12""#, "12"] {
            let json = format!(r#"{{"resourceVersion": {version}}}"#);
            assert_eq!(serde_json::from_str::<Head>(&json).unwrap().version(), 12);
        }
    }
}
