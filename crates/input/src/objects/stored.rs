//! Single objects as an API server sends them, with the identity that a safe write needs.

mod rescue;
mod watch;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use nodeloss_model::{
    Component, ControlPlanePod, Labels, Name, Node, OwnerKind, TEMPLATE_HASH, Text, Time,
    Toleration,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::fields::{Reference, controlling};
use super::pod_spec::TolerationFields;
use super::{LeaseSpec, Object, Shared, control_plane, node, pod, pod_spec};
use crate::wire::{
    AttachmentSpec, Condition, List, ManagedFieldsEntry, Or, Stamp, condition_that_is,
};
use crate::{Error, Piece};
pub use rescue::{MARKED_BY_RESCUE, RESCUED_AT, WholePod, cluster_of};
use rescue::{NodeAnnotations, NodeEndpoints};
pub use watch::{WatchEvent, Watched};

/// The reason in a `DisruptionTarget` condition, for a pod that a taint evicts.
pub const DELETION_BY_TAINT: &str = "DeletionByTaintManager";

/// The names under which the built-in controllers write. A client is named after its program.
const BUILT_IN_WRITERS: [&str; 2] = ["kube-controller-manager", "k3s"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub name: Name,
    pub uid: Text,
    pub version: String,
}

impl Identity {
    /// A watch can deliver a version after an answer has already shown a later one.
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.version.len(), &self.version) < (other.version.len(), &other.version)
    }
}

/// A kind that is read from an API server's answer.
pub trait Stored: Sized + Send + 'static {
    fn parse(json: &[u8]) -> Result<Self, Error>;
}

fn parse<T: DeserializeOwned>(kind: &str, json: &[u8]) -> Result<T, Error> {
    Piece { json, line: 1 }.parse().map_err(|flaw| flaw.in_file(kind))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta<Annotations: Default> {
    name: Text,
    namespace: Text,
    uid: Text,
    resource_version: String,
    creation_timestamp: Stamp,
    deletion_timestamp: Stamp,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: List<String>,
    labels: HashLabels,
    owner_references: List<Reference>,
    annotations: Annotations,
}

/// The owner table's hash labels. The others are skipped, at no cost.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct HashLabels {
    pod_template_hash: Option<Text>,
    rollouts_pod_template_hash: Option<Text>,
}

impl HashLabels {
    fn to_model(&self) -> Labels {
        let labels = [
            (TEMPLATE_HASH, &self.pod_template_hash),
            ("rollouts-pod-template-hash", &self.rollouts_pod_template_hash),
        ];
        labels
            .into_iter()
            .filter_map(|(key, hash)| hash.clone().map(|it| (key.into(), it)))
            .collect()
    }
}

#[derive(Deserialize)]
#[serde(
    bound = "Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default, Annotations: DeserializeOwned + Default"
)]
struct Lean<Spec, Status = Skipped, Annotations: Default = Skipped> {
    metadata: Meta<Annotations>,
    #[serde(default)]
    spec: Or<Spec>,
    #[serde(default)]
    status: Or<Status>,
}

type Skipped = serde::de::IgnoredAny;

impl<Annotations: Default> Meta<Annotations> {
    fn identity(&self) -> Identity {
        let name =
            Name { namespace: super::shared::common(&self.namespace), name: self.name.clone() };
        Identity { name, uid: self.uid.clone(), version: self.resource_version.clone() }
    }

    fn workload(&self) -> String {
        let owner = controlling(&self.owner_references).filter(|owner| *owner.kind != "Node");
        let Some(owner) = owner else { return format!("Pod/{}", self.name) };
        let (kind, name) = (owner.kind.as_str(), owner.name.as_str());
        match OwnerKind::above_replica_set(name, &self.labels.to_model()) {
            Some((above, name)) if above.direct_owner() == kind => format!("{}/{name}", above.kind),
            _ => format!("{kind}/{name}"),
        }
    }
}

impl Stored for Identity {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        parse::<Lean<Skipped>>("object", json).map(|object| object.metadata.identity())
    }
}

#[derive(Debug, Clone)]
pub struct StoredNode {
    pub identity: Identity,
    pub node: Node,
    /// By type. `None` is Unknown.
    pub conditions: Vec<(String, Option<bool>)>,
    /// Whether the controller manager was the last to change its taints, and its Ready condition.
    pub manager_set_taints: bool,
    pub manager_set_ready: bool,
    /// For a k3s server, the controller manager that it runs.
    pub manager: Option<ControlPlanePod>,
    /// Its kubelet's, as that kubelet states them.
    pub addresses: Vec<SocketAddr>,
    pub has_rescue_annotation: bool,
}

#[derive(Deserialize)]
struct Managed {
    metadata: ManagedFields,
}

/// Read apart from the rest, and only when it is needed: it can be most of an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    managed_fields: List<ManagedFieldsEntry>,
}

fn managed_fields(kind: &str, json: &[u8]) -> Result<Vec<ManagedFieldsEntry>, Error> {
    parse::<Managed>(kind, json).map(|object| object.metadata.managed_fields.0)
}

impl Stored for StoredNode {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let object: Object<node::Spec, node::Status> = parse("Node", json)?;
        let mut built_in = managed_fields("Node", json)?;
        built_in.retain(|entry| BUILT_IN_WRITERS.contains(&entry.manager.as_str()));
        let built_in_set = |path| built_in.iter().any(|entry| entry.owns(path));
        let k3s = object.metadata.annotations.k3s_arguments.as_deref();
        let manager = (k3s.into_iter().flat_map(control_plane::k3s_flags))
            .find(|(component, _)| *component == Component::ControllerManager)
            .map(|(component, flags)| ControlPlanePod { component, node: None, flags });
        let Lean::<Skipped, NodeEndpoints, Or<NodeAnnotations>> { metadata, status, .. } =
            parse("Node", json)?;
        Ok(Self {
            identity: metadata.identity(),
            addresses: status.of_kubelet(),
            has_rescue_annotation: metadata.annotations.rescued_at.is_some(),
            conditions: object
                .status
                .conditions
                .iter()
                .map(|condition| (condition.r#type.to_string(), condition.status))
                .collect(),
            node: object.into_model(&Shared::default()),
            manager,
            manager_set_taints: built_in_set("/f:spec/f:taints"),
            manager_set_ready: built_in_set(
                r#"/f:status/f:conditions/k:{"type":"Ready"}/f:status"#,
            ),
        })
    }
}

#[derive(Debug, Clone)]
pub struct StoredPod {
    pub identity: Identity,
    pub node: Text,
    /// As `Kind/name`, within its namespace. A bare or static pod is a workload by itself.
    pub workload: String,
    pub tolerations: Vec<Toleration>,
    pub created: Option<Time>,
    pub scheduled: Option<Time>,
    pub ready: bool,
    pub condemned: bool,
    /// Something other than nodeloss is deleting it for a taint.
    pub condemned_by_another: bool,
    /// The controller manager that it runs.
    pub manager: Option<ControlPlanePod>,
    pub terminating: bool,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    /// It has been force-deleted, so that only its finalizers keep it.
    pub forced: bool,
    pub finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Text,
    tolerations: List<TolerationFields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Or<Text>,
    conditions: List<Condition>,
}

fn controller_manager(metadata: &Meta<Skipped>, json: &[u8]) -> Option<ControlPlanePod> {
    // Most pods are elsewhere, and need not be read in full.
    if !metadata.namespace.contains("kube-") {
        return None;
    }
    let object: Object<pod_spec::Spec, pod::Status> = parse("Pod", json).ok()?;
    let (_, program) = object.into_model(metadata.identity().name);
    program.filter(|program| program.component == Component::ControllerManager)
}

impl Stored for StoredPod {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let Lean::<PodSpec, PodStatus> { metadata, spec: Or(spec), status } = parse("Pod", json)?;
        let holds = |name| condition_that_is(&status.conditions, name, true);
        let condemned =
            holds("DisruptionTarget").is_some_and(|target| *target.reason == DELETION_BY_TAINT);
        let reason = r#"/f:status/f:conditions/k:{"type":"DisruptionTarget"}/f:reason"#;
        Ok(Self {
            identity: metadata.identity(),
            condemned_by_another: condemned
                && (managed_fields("Pod", json)?.iter())
                    .any(|entry| *entry.manager != "nodeloss" && entry.owns(reason)),
            manager: controller_manager(&metadata, json),
            node: spec.node_name,
            workload: metadata.workload(),
            tolerations: spec.tolerations.iter().map(TolerationFields::to_model).collect(),
            created: metadata.creation_timestamp.0,
            scheduled: holds("PodScheduled").and_then(|condition| condition.last_transition_time.0),
            ready: holds("Ready").is_some(),
            condemned,
            terminating: metadata.deletion_timestamp.0.is_some(),
            finished: ["Succeeded", "Failed"].contains(&&**status.phase),
            forced: metadata.deletion_grace_period_seconds == Some(0),
            finalizers: metadata.finalizers.0,
        })
    }
}

#[derive(Debug, Clone)]
pub struct StoredLease {
    pub identity: Identity,
    pub holder: Option<Text>,
    pub renewed: Option<Time>,
    pub seconds: Option<i64>,
    pub annotations: BTreeMap<String, String>,
}

impl Stored for StoredLease {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let Lean::<LeaseSpec, Skipped, BTreeMap<String, String>> {
            metadata, spec: Or(spec), ..
        } = parse("Lease", json)?;
        Ok(Self {
            identity: metadata.identity(),
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed: spec.renew_time.0,
            seconds: spec.lease_duration_seconds,
            annotations: metadata.annotations,
        })
    }
}

#[derive(Debug, Clone)]
pub struct StoredAttachment {
    pub node: Text,
    /// The PersistentVolume, or for an inline volume the attachment's own name.
    pub volume: Text,
}

impl Stored for StoredAttachment {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let Lean::<AttachmentSpec> { metadata, spec: Or(spec), .. } =
            parse("VolumeAttachment", json)?;
        Ok(Self {
            node: spec.node_name.0,
            volume: spec.source.0.persistent_volume_name.unwrap_or(metadata.name),
        })
    }
}

/// A whole list, in one answer.
pub struct StoredList<T>(pub Vec<T>);

#[derive(Deserialize)]
struct Items<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl<T: Stored> Stored for StoredList<T> {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let text = Piece { json, line: 1 }.text();
        let Items { items } = text.parse().map_err(|flaw| flaw.in_file("list"))?;
        items
            .iter()
            .flatten()
            .map(|item| T::parse(item.get().as_bytes()))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_is_named_by_every_hash_label_of_the_owner_table() {
        for row in OwnerKind::all() {
            let Some(label) = &row.hash_label else { continue };
            let workload = |kind: &str| {
                let owners = json!([{"kind": kind, "name": "web-5d4"}]);
                let pod =
                    json!({"metadata": {"labels": {label: "5d4"}, "ownerReferences": owners}});
                StoredPod::parse(pod.to_string().as_bytes()).unwrap().workload
            };
            assert_eq!(workload(row.direct_owner()), format!("{}/web", row.kind));
            assert_eq!(workload("StatefulSet"), "StatefulSet/web-5d4");
        }
    }
}
