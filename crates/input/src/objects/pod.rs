//! Pods.

use nodeloss_model::{ControlPlanePod, Name, Pod, Span, Time};
use serde::Deserialize;

use super::fields::{Condition, List, Stamp, Word, condition};
use super::pod_spec::Spec;
use super::{Object, Or, Shared, control_plane};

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
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: Or<i64>,
    state: Or<State>,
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
    fn startup(&self, bound: Option<Time>) -> Option<Span> {
        let ready =
            condition(&self.conditions, "Ready").filter(|ready| ready.status == Some(true))?;
        let ready_at = ready.last_transition_time.0?;
        let containers = || self.container_statuses.iter();
        let started = containers().filter_map(|c| c.state.running.started_at.0).max().or(bound)?;
        let took = ready_at - bound?;
        let undisturbed = containers().all(|container| *container.restart_count == 0)
            && ready_at - started <= SLOWEST_PROBE
            && (Span::ZERO..=SLOWEST_START).contains(&took);
        undisturbed.then_some(took)
    }
}

impl Object<Spec, Status> {
    pub(super) fn into_model(self, name: Name, shared: &Shared) -> (Pod, Option<ControlPlanePod>) {
        let Object { metadata, spec, status, .. } = self;
        let owner = metadata.owner(shared);
        let node = (!spec.node_name.is_empty()).then(|| shared.text(&spec.node_name));
        let ready = condition(&status.conditions, "Ready");
        let scheduled = condition(&status.conditions, "PodScheduled");
        let bound_at = scheduled.and_then(|c| c.last_transition_time.0).or(status.start_time.0);
        let finished = ["Succeeded", "Failed"].contains(&status.phase.as_str());
        let control_plane = control_plane::flags(&name.namespace, &spec).filter(|_| !finished);
        let control_plane = control_plane.map(|(component, flags)| ControlPlanePod {
            component,
            node: node.clone(),
            flags,
        });
        let spec = shared.spec(spec.to_model());
        let pod = Pod {
            name,
            labels: shared.labels(&metadata.labels),
            marks: metadata.annotations.marks(&spec.tolerations),
            spec,
            admitted: metadata.was_stored(),
            mirror: metadata.annotations.mirror.is_some()
                || owner.as_ref().is_some_and(|owner| owner.built_in && &*owner.kind == "Node"),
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
            max_recovery: metadata.annotations.max_recovery.clone(),
            owner,
            node,
        };
        (pod, control_plane)
    }
}
