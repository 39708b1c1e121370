//! What a pod holds on its node while it is being resized in place (`PodRequests` in
//! `k8s.io/component-helpers/resource/helpers.go`). Few pods are, so theirs is a second reading.

use nodeloss_model::Resources;
use serde::Deserialize;

use super::Object;
use super::fields::ResourceList;
use super::pod_spec::Spec;
use crate::Piece;
use crate::error::Flaw;
use crate::wire::{Condition, List, Or, Word, condition};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    resize: Or<Word>,
    conditions: List<Condition>,
    container_statuses: List<Granted>,
    init_container_statuses: List<Granted>,
    allocated_resources: ResourceList,
    resources: Option<Applied>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Granted {
    name: Or<Word>,
    allocated_resources: ResourceList,
    resources: Option<Applied>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Applied {
    requests: ResourceList,
}

/// The most of what it asks for and what it has. A request that is Infeasible does not count.
pub(super) fn held(pod: Piece<'_>) -> Result<Resources, Flaw> {
    let Object::<Spec, Status> { spec, status, .. } = pod.parse()?;
    let pending = condition(&status.conditions, "PodResizePending");
    let is_infeasible = *pending.map_or(&*status.resize, |pending| &pending.reason) == "Infeasible";
    let settle = |asked: &mut Resources, allocated: &ResourceList, applied: &Applied| {
        let mut held = if is_infeasible { Resources::default() } else { asked.clone() };
        held.raise_to(&allocated.0);
        held.raise_to(&applied.requests.0);
        asked.override_with(&held);
    };
    let mut requests = spec.requests();
    for granted in status.init_container_statuses.iter().chain(status.container_statuses.iter()) {
        let container = requests.containers.iter_mut().find(|it| *it.name == **granted.name);
        if let Some((container, applied)) = container.zip(granted.resources.as_ref()) {
            settle(&mut container.requests, &granted.allocated_resources, applied);
        }
    }
    if let Some(applied) = status.resources.as_ref().filter(|_| !requests.pod.is_empty()) {
        settle(&mut requests.pod, &status.allocated_resources, applied);
    }
    Ok(requests.total())
}
