//! Forecasts from the cluster as it is now: if nobody acts, and if a step is taken.
//!
//! A forecast reads only the objects, while an explanation also knows what Events and a watch have
//! shown. So each forecast is given a copy of the cluster in which the objects say the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nodeloss_engine::{Fault, first_match};
use nodeloss_forecast::{Forecast, KnockOn, ServiceForecast, WorkloadForecast, forecast};
use nodeloss_model::{
    Action, Cluster, Effect, NodeId, PodId, Ready, Replaces, Rules, Scenario, Source, Span, Step,
    Taint, Time, Toleration,
};

use super::{Analysis, NodeState, PodState};

/// No scenario has a step that deletes a pod, so a taint of this key evicts it at once.
const DELETION: &str = "nodeloss.io/deleted";
/// Deadlines that are closer than this have only been rounded another way.
const SAME_DEADLINE: Span = Span::secs(2);

/// What a forecast says, from one moment on.
#[derive(Debug)]
pub struct Outlook {
    pub(super) at: Time,
    pub(super) workloads: Vec<WorkloadForecast>,
    pub(super) services: Vec<ServiceForecast>,
    pub(super) knock_on: Vec<KnockOn>,
    /// By workload: the one that its recovery waits for.
    pub(super) waits_for: BTreeMap<String, String>,
    positions: [BTreeMap<String, usize>; 2],
}

impl Outlook {
    fn new(at: Time, Forecast { workloads, services, knock_on, events, .. }: Forecast) -> Self {
        let waits = events
            .into_iter()
            .filter_map(|it| Some((it.workload.unwrap_or(it.object), it.waits_for?)));
        let positions = [
            workloads.iter().map(|it| it.name.clone()).zip(0..).collect(),
            services.iter().map(|it| it.name.clone()).zip(0..).collect(),
        ];
        Self { at, workloads, services, knock_on, waits_for: waits.collect(), positions }
    }

    pub(super) fn workload(&self, name: &str) -> Option<&WorkloadForecast> {
        self.positions[0].get(name).map(|position| &self.workloads[*position])
    }

    pub(super) fn service(&self, name: &str) -> Option<&ServiceForecast> {
        self.positions[1].get(name).map(|position| &self.services[*position])
    }
}

impl Analysis<'_> {
    pub(super) fn forecast_outlook(&self) -> Option<Outlook> {
        self.forecast_after(&[], &[])
    }

    /// If these pods were deleted, and this were done to these nodes, now.
    pub(super) fn forecast_after(
        &self,
        pods: &[PodId],
        actions: &[(Action, NodeId)],
    ) -> Option<Outlook> {
        let (observation, index) = (self.observation, &self.observation.index);
        let (mut cluster, mut configuration) =
            (observation.cluster_now(), observation.configuration.clone());
        for &id in self.countdowns.keys() {
            let held = self.tolerations_in_effect(id);
            held.into_iter()
                .for_each(|list| Arc::make_mut(&mut cluster.pods[id].spec).tolerations = list);
        }
        let deleted: BTreeSet<PodId> = pods.iter().copied().chain(self.unreplaced()).collect();
        if !deleted.is_empty() {
            let evicts = index.settings.controllers.taint_eviction();
            if !evicts {
                configuration.settings.set("controllers", "*", Source::Flag).ok()?;
            }
            self.delete(&mut cluster, &deleted, evicts);
        }
        let mut steps: Vec<Step> = Vec::new();
        for (action, node) in self.unseen_changes().chain(actions.iter().copied()) {
            let name = index.node(node).name.clone();
            match steps.iter_mut().find(|step| step.action == action) {
                Some(step) => step.nodes.push(name),
                None => steps.push(Step { at: Time::ZERO, action, nodes: vec![name] }),
            }
        }
        let zones = observation.lost_zones().into_iter().cloned().collect();
        let scenario = Scenario { steps, zones, ..Scenario::default() };
        let forecast = forecast(&cluster, &configuration, &scenario).ok()?;
        Some(Outlook::new(observation.now, forecast))
    }

    /// What the heartbeats show, and the nodes' conditions do not yet.
    fn unseen_changes(&self) -> impl Iterator<Item = (Action, NodeId)> {
        self.observation.nodes().filter_map(|(id, node, status)| match node.ready? {
            Ready::Unknown if !status.is_silent && status.heard > node.ready_changed => {
                Some((Action::Recover, id))
            }
            // A forecast would allow for a slow clock, which the observation has already weighed.
            Ready::True | Ready::False if status.is_silent => Some((Action::Silence, id)),
            _ => None,
        })
    }

    /// Whether the controller, which should be acting on it, is not.
    pub(super) fn is_neglected(&self, id: PodId) -> bool {
        let node = self.observation.index.node_of(id);
        match self.countdowns.get(&id).map(|countdown| countdown.state) {
            Some(PodState::EvictionOverdue) => true,
            Some(PodState::WaitingForTaint) => {
                node.is_some_and(|node| self.states[node] == NodeState::ControllerStalled)
            }
            _ => false,
        }
    }

    /// The tolerations that would give it the deadline that it has, if its own do not. A restart, an
    /// edit or a swap of taints moves that.
    pub(super) fn tolerations_in_effect(&self, id: PodId) -> Option<Vec<Toleration>> {
        let (index, countdown) = (&self.observation.index, self.countdowns.get(&id)?);
        let mut list = index.tolerations(id).to_vec();
        if self.is_neglected(id) {
            let no_limit = |taint: &Taint| Toleration::exists(&taint.key, Effect::NoExecute, None);
            list.splice(
                ..0,
                Fault::ALL.map(|it| it.taint()).into_iter().chain(&countdown.taint).map(no_limit),
            );
            return Some(list);
        }
        let due = countdown.due.filter(|_| index.settings.rules == Rules::Upstream)?;
        let taints = index.node(index.node_of(id)?).taints.iter();
        let mut timed = taints.filter(|(taint, _)| taint.effect == Effect::NoExecute).filter_map(
            |(taint, added)| {
                let position =
                    first_match(&list, taint).filter(|it| list[*it].seconds.is_some())?;
                Some((position, (*added)?.max(index.pod(id).bound_at.unwrap_or(Time::MIN))))
            },
        );
        let (position, began) = timed.next().filter(|_| timed.next().is_none())?;
        let (seconds, wanted) = (list[position].seconds.as_mut()?, due - began);
        let apart = Span::secs((*seconds).max(0)) - wanted;
        *seconds = (wanted.0 / 1000).max(0);
        (apart.0.saturating_abs() > SAME_DEADLINE.0).then_some(list)
    }

    /// Deleted pods whose owner has yet to make another. A forecast would take them for replaced.
    pub(super) fn unreplaced(&self) -> Vec<PodId> {
        let index = &self.observation.index;
        let mut lacking = BTreeMap::new();
        let is_unreplaced = |id: &PodId| {
            let controller = index.controller(*id);
            let lacks = lacking.entry(index.controller_id(*id)).or_insert_with(|| {
                let staying = controller.pods.iter().filter(|it| !index.pod(**it).terminating);
                let wanted = controller.object.and_then(|owner| owner.replicas);
                wanted.unwrap_or(0).saturating_sub(staying.count())
            });
            std::mem::replace(lacks, lacks.saturating_sub(1)) > 0
        };
        let deleted = self.countdowns.keys().copied().filter(|id| {
            let pod = index.pod(*id);
            pod.terminating && !pod.finished && index.replaces(*id) == Replaces::OnDeletion
        });
        deleted.filter(|id| self.observation.is_on_lost_node(*id)).filter(is_unreplaced).collect()
    }

    /// Unless the cluster `evicts`, no other pod may go.
    fn delete(&self, cluster: &mut Cluster, deleted: &BTreeSet<PodId>, evicts: bool) {
        let index = &self.observation.index;
        let nodes: BTreeSet<NodeId> = deleted.iter().filter_map(|id| index.node_of(*id)).collect();
        for &node in &nodes {
            cluster.nodes[node].taints.push((Taint::new(DELETION, Effect::NoExecute), index.now));
            cluster.holds.remove(&index.node(node).name);
        }
        for &id in self.countdowns.keys() {
            let (pod, is_deleted) = (&mut cluster.pods[id], deleted.contains(&id));
            let (position, key, seconds) = match () {
                () if is_deleted => (0, DELETION, Some(0)),
                () if !evicts => (0, "", None),
                () if index.node_of(id).is_some_and(|it| nodes.contains(&it)) => {
                    (pod.spec.tolerations.len(), DELETION, None)
                }
                () => continue,
            };
            let toleration = Toleration::exists(key, Effect::NoExecute, seconds);
            Arc::make_mut(&mut pod.spec).tolerations.insert(position, toleration);
            pod.terminating &= !is_deleted;
        }
    }
}
