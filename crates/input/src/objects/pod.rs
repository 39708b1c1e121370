//! Pods.

use std::sync::Arc;

use nodeloss_model::{
    Component, ControlPlanePod, Name, Pod, PodSpec, Resources, Span, Text, Time, is_built_in,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fields::is_false;
use super::pod_spec::Spec;
use super::{Object, Shared, control_plane};
use crate::wire::{Condition, List, Or, Stamp, Word, condition, condition_that_is};

/// A pod that turned Ready longer than this after its containers started has probably flapped.
const SLOWEST_PROBE: Span = Span::secs(600);
const SLOWEST_START: Span = Span::secs(1800);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: Or<Word>,
    conditions: List<Condition>,
    container_statuses: List<ContainerStatus>,
    start_time: Stamp,
    /// Before 1.33. Conditions have replaced it.
    resize: Or<Word>,
    observed_generation: Option<u64>,
    extended_resource_claim_status: Or<DeviceClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceClaim {
    request_mappings: List<DeviceRequest>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceRequest {
    resource_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: Or<i64>,
    state: Or<State>,
    /// Only a kubelet that can resize pods reports these.
    resources: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Or<Running>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Stamp,
}

impl Status {
    pub fn is_resizing(&self) -> bool {
        !self.resize.is_empty()
            || self.conditions.iter().any(|it| it.r#type.starts_with("PodResize"))
    }

    pub fn device_resources(&self) -> Vec<Text> {
        let requests = self.extended_resource_claim_status.request_mappings.iter();
        requests.map(|request| request.resource_name.clone()).collect()
    }

    /// Any change to a pod's spec raises its generation, where it has one.
    fn rules_out_resize(&self, generation: Option<u64>) -> bool {
        let containers = &self.container_statuses;
        let cannot_resize =
            !containers.is_empty() && containers.iter().all(|it| it.resources.is_none());
        generation.or(self.observed_generation).map_or(cannot_resize, |generation| generation <= 1)
    }

    fn startup(&self, bound: Option<Time>) -> Option<Span> {
        let ready_at = condition_that_is(&self.conditions, "Ready", true)?.last_transition_time.0?;
        let containers = || self.container_statuses.iter();
        let started = containers().filter_map(|c| c.state.running.started_at.0).max().or(bound)?;
        let took = ready_at - bound?;
        let undisturbed = containers().all(|container| *container.restart_count == 0)
            && ready_at - started <= SLOWEST_PROBE
            && (Span::ZERO..=SLOWEST_START).contains(&took);
        undisturbed.then_some(took)
    }
}

/// All that is kept of a spec, but for its node.
pub(super) struct DecodedSpec {
    pub model: Arc<PodSpec>,
    control_plane: Option<(Component, Vec<(String, String)>)>,
}

impl DecodedSpec {
    pub fn new(spec: &Spec, shared: &Shared) -> Self {
        Self { model: shared.spec(spec.to_model()), control_plane: control_plane::flags(spec) }
    }
}

impl Object<Spec, Status> {
    /// For a pod that is read alone.
    pub(super) fn into_model(self, name: Name) -> (Pod, Option<ControlPlanePod>) {
        let shared = Shared::default();
        let decoded = DecodedSpec::new(&self.spec, &shared);
        self.with_spec(name, None, &decoded, None, &shared)
    }

    /// `held` is what it holds on its node, if that may not be what its spec requests. A `replica`
    /// mostly has the same labels and owner, which then need not be looked up.
    pub(super) fn with_spec(
        self,
        name: Name,
        held: Option<Resources>,
        decoded: &DecodedSpec,
        replica: Option<&Pod>,
        shared: &Shared,
    ) -> (Pod, Option<ControlPlanePod>) {
        let Object { metadata, spec, status, .. } = self;
        let owner = replica.and_then(|it| it.owner.as_ref()).filter(|it| metadata.has_owner(it));
        let owner = owner.cloned().or_else(|| metadata.owner(shared));
        let labels = replica.map(|it| &it.labels).filter(|it| metadata.has_labels(it));
        let node = (!spec.node_name.is_empty()).then(|| shared.text(&spec.node_name));
        let ready = condition(&status.conditions, "Ready");
        let scheduled = condition(&status.conditions, "PodScheduled");
        let bound_at = scheduled.and_then(|c| c.last_transition_time.0).or(status.start_time.0);
        let finished = ["Succeeded", "Failed"].contains(&status.phase.as_str());
        let mirror = metadata.annotations.mirror.is_some()
            || owner
                .as_ref()
                .is_some_and(|owner| is_built_in(&owner.group) && &*owner.kind == "Node");
        let control_plane = (decoded.control_plane.as_ref())
            .filter(|_| !finished && control_plane::is_own(&name.namespace, mirror))
            .cloned()
            .map(|(component, flags)| ControlPlanePod { component, node: node.clone(), flags });
        let opts_out_of_rescue = is_false(&metadata.annotations.rescue);
        let mut spec = decoded.model.clone();
        if held.is_some() || opts_out_of_rescue {
            let requests = held.unwrap_or_else(|| spec.requests.clone());
            spec = shared.spec(PodSpec { requests, opts_out_of_rescue, ..PodSpec::clone(&spec) });
        }
        let pod = Pod {
            name,
            labels: labels.cloned().unwrap_or_else(|| shared.labels(&metadata.labels)),
            marks: metadata.annotations.marks(&spec.tolerations),
            spec,
            admitted: metadata.was_stored(),
            keeps_requests: metadata.annotations.vpa_updates.is_some()
                || status.rules_out_resize(metadata.generation.as_u64()),
            mirror,
            finished,
            starting: node.is_some() && *status.phase == "Pending",
            // A trimmed or hand-written pod has no conditions to go by.
            ready: match ready {
                Some(ready) => ready.status == Some(true),
                None => node.is_some() && ["", "Running"].contains(&status.phase.as_str()),
            },
            terminating: metadata.deletion_timestamp.0.is_some(),
            unschedulable: scheduled.is_some_and(|scheduled| scheduled.status == Some(false)),
            held_by_finalizer: metadata
                .finalizers
                .iter()
                .any(|f| f != "batch.kubernetes.io/job-tracking"),
            bound_at,
            ready_changed: ready.and_then(|ready| ready.last_transition_time.0),
            startup: status.startup(bound_at),
            annotations: metadata.annotations.to_model(shared),
            owner,
            node,
        };
        (pod, control_plane)
    }
}
