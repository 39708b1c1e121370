//! Nodes.

use nodeloss_model::{Component, ControlPlanePod, Name, Node, Ready, Taint, Text, Time};
use serde::Deserialize;

use super::fields::{EffectName, ResourceList};
use super::{Object, Objects, control_plane};
use crate::wire::{Condition, List, Or, Stamp, condition};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    taints: List<TaintFields>,
    unschedulable: Or<bool>,
    #[serde(rename = "providerID")]
    provider_id: Or<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TaintFields {
    key: Or<String>,
    value: Or<String>,
    effect: Or<EffectName>,
    time_added: Stamp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub conditions: List<Condition>,
    allocatable: ResourceList,
    capacity: ResourceList,
    node_info: Or<Info>,
    declared_features: List<Text>,
    images: List<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: Or<String>,
}

/// The spec of OpenShift's own `Node`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Config {
    worker_latency_profile: Option<Text>,
}

impl TaintFields {
    /// With its `timeAdded`.
    pub fn to_model(&self, shared: &super::Shared) -> Option<(Taint, Option<Time>)> {
        let (key, value) = (shared.text(&self.key), shared.text(&self.value));
        Some((Taint { key, value, effect: self.effect.effect()? }, self.time_added.0))
    }
}

impl Objects {
    pub(super) fn add_node(&mut self, name: Name, node: Object<Spec, Status>) {
        let arguments = node.metadata.annotations.k3s_arguments.as_deref();
        for (component, flags) in arguments.map(control_plane::k3s_flags).unwrap_or_default() {
            let part =
                if component == Component::ApiServer { "apiserver" } else { "controller-manager" };
            let process = ControlPlanePod { component, node: Some(name.name.clone()), flags };
            self.cluster
                .control_plane
                .insert(Name::new(&name.name, &format!("k3s-{part}")), process);
        }
        self.nodes.insert(name.name, node.into_model(&self.shared));
    }

    pub(super) fn add_node_config(&mut self, _: Name, config: Object<Config>) {
        let profile = config.spec.0.worker_latency_profile;
        self.cluster.latency_profile = Some(profile.unwrap_or_else(|| "Default".into()));
    }
}

impl Object<Spec, Status> {
    pub(super) fn into_model(self, shared: &super::Shared) -> Node {
        let Object { metadata, spec, status: Or(status), .. } = self;
        let taints = spec.taints.iter().filter_map(|taint| taint.to_model(shared));
        let ready = condition(&status.conditions, "Ready");
        let stated = |first: &ResourceList, second: &ResourceList| {
            if first.0.is_empty() { second.0.clone() } else { first.0.clone() }
        };
        Node {
            taints: taints.collect(),
            name: shared.text(&metadata.name),
            uid: metadata.uid.as_str().unwrap_or_default().into(),
            declared_features: status.declared_features.iter().map(|it| shared.text(it)).collect(),
            created: metadata.creation_timestamp.0,
            labels: shared.labels(&metadata.labels),
            cordoned: *spec.unschedulable,
            ready: ready.map(|ready| match ready.status {
                Some(true) => Ready::True,
                Some(false) => Ready::False,
                None => Ready::Unknown,
            }),
            ready_changed: ready.and_then(|ready| ready.last_transition_time.0),
            status_posted: ready.and_then(|ready| ready.last_heartbeat_time.0),
            allocatable: stated(&status.allocatable, &status.capacity),
            capacity: stated(&status.capacity, &status.allocatable),
            has_images: !status.images.is_empty(),
            kubelet: status.node_info.kubelet_version.parse().ok(),
            build: shared.text(&status.node_info.kubelet_version),
            provider: spec.provider_id.split_once(':').map(|(scheme, _)| shared.text(scheme)),
        }
    }
}
