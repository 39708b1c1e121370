//! Why a workload fares as it does, as a value. The report puts it into words.

use std::sync::Arc;

use nodeloss_engine::{Fault, Pace, Stay, ZoneKey, stay};
use nodeloss_index::NodeState;
use nodeloss_model::{Replaces, Span, Time};
use nodeloss_scheduler::Diagnosis;
use smallvec::SmallVec;

use super::Summary;
use super::values::Verdict;
use crate::nodes::{Change, HEALTHY, NodeTimeline};
use crate::partition::PodDoubt;
use crate::pods::{DeletionCause, TaintKey};
use crate::recovery::{PodTimeline, Run, Wait};

#[derive(Debug, Clone)]
pub(crate) enum Cause {
    Unknown(Doubt),
    PerNode,
    /// Its pods on the failing nodes were not Ready, or are replaced already.
    NotServing,
    /// With whether the provider may yet repair the node.
    Stuck(Obstacle, bool),
    NodeReturns,
    /// Its pod stays Ready on a NotReady node.
    StaysReady(NotDeleted),
    WaitsForRepair,
    Recovers(Recovery),
}

/// What the model cannot judge.
#[derive(Debug, Clone)]
pub(crate) enum Doubt {
    /// The input lacks some of the workload's pods.
    MissingPods,
    Owner,
    Pod(PodDoubt),
    /// Its replacement is Pending, unless it preempts others.
    Preemption(Arc<Diagnosis>),
    /// The same, unless an autoscaler adds a node.
    Autoscaler(Arc<Diagnosis>),
    /// The same, unless it fits on the node that the provider starts in the lost one's place.
    NewNode(Arc<Diagnosis>),
}

/// What keeps a pod from being replaced by one that serves.
#[derive(Debug, Clone)]
pub(crate) enum Obstacle {
    NotDeleted(NotDeleted),
    /// Its owner waits until the pod is gone from a node that ends in this state.
    Terminating(NodeState),
    /// Its volume stays attached to a node that ends in this state.
    Volume(NodeState),
    NoNode(Arc<Diagnosis>),
    Outbid,
    /// Its replacements are bound to a lost node, and deleted there in turn.
    EvictedInTurn,
    /// Its replacement is bound to a lost node, and stays there.
    LandsOnLostNode(NotDeleted),
    JobFailed,
    Webhook,
    Predecessor,
    NotReplaced,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum NotDeleted {
    /// It is on a sound node, and does not turn Ready.
    NeverReady,
    ControlPlaneDown,
    LifecycleOff,
    Tolerates(Fault),
    EvictionOff,
    AllZonesDown,
    ZoneHalted(ZoneKey),
    RateIsZero,
    NeverTainted,
}

/// What a recovery takes its time over.
#[derive(Debug, Clone)]
pub(crate) struct Recovery {
    /// `None` if the pod is already Terminating.
    pub deleted_by: Option<DeletionCause>,
    /// A hold puts off its deletion until then.
    pub held_until: Option<Time>,
    /// The longest that its node may wait for its taint behind others, where that is notable.
    pub queue: Option<Span>,
    pub waits_until_gone: bool,
    pub waits: SmallVec<[Wait; 2]>,
    pub lands_on_lost_node: bool,
}

impl Summary<'_> {
    pub(super) fn find_doubt(&self, has_autoscaler: bool) -> Option<(usize, Doubt)> {
        let problem = self.given.problem;
        if let Some(pod) = self
            .subject
            .pods
            .iter()
            .find(|pod| problem.owners[problem.pods[**pod].owner].lacks_pods)
        {
            return Some((*pod, Doubt::MissingPods));
        }
        let is_evicted = |pod: &&PodTimeline| {
            pod.deletion.requested.is_some() && self.origin(pod).is_on_failing_node
        };
        if let Some(pod) =
            self.timelines().filter(is_evicted).find(|pod| self.replaces(pod) == Replaces::Unknown)
        {
            return Some((pod.origin, Doubt::Owner));
        }
        let starts_nodes =
            self.given.settings.provider.repair.is_some_and(|repair| repair.replaces);
        self.runs.iter().find_map(|run| {
            let gets_a_node =
                starts_nodes && self.given.nodes.trials[run.node_trial].repair_begins.is_some();
            let mut replacements = self
                .subject
                .timelines(run)
                .filter(|pod| pod.generation > 0 || self.origin(pod).is_successor);
            replacements.find_map(|pod| {
                let doubt = match (
                    self.origin(pod).doubt,
                    pod.wait.as_ref().filter(|_| pod.binding.is_none()),
                ) {
                    (Some(PodDoubt::Webhook), _) => Doubt::Pod(PodDoubt::Webhook),
                    (_, Some(Wait::NoNode(why))) if why.could_preempt => {
                        Doubt::Preemption(why.clone())
                    }
                    (_, Some(Wait::NoNode(why))) if has_autoscaler => {
                        Doubt::Autoscaler(why.clone())
                    }
                    (_, Some(Wait::NoNode(why))) if gets_a_node => Doubt::NewNode(why.clone()),
                    (doubt, _) => Doubt::Pod(doubt?),
                };
                Some((pod.origin, doubt))
            })
        })
    }

    fn replaces(&self, pod: &PodTimeline) -> Replaces {
        self.given.problem.owners[self.origin(pod).owner].replaces
    }

    /// For the pod that takes longest to be replaced in this trial. `None` if none is wanted.
    pub(super) fn cause(&self, run: &Run, verdict: Verdict) -> Option<(usize, Cause)> {
        let chain = |first| {
            std::iter::successors(Some(first), |pod: &&PodTimeline| Some(&run.pods[pod.successor?]))
        };
        let last_of = |first| chain(first).last().unwrap_or(first);
        let firsts = self.subject.pods.iter().map(|pod| &run.pods[*pod]);
        let firsts =
            firsts.filter(|pod| self.origin(pod).is_wanted && self.origin(pod).is_on_failing_node);
        let first = firsts.max_by_key(|first| serves_from(last_of(first)).unwrap_or(Time::MAX))?;
        let (last, nodes) = (last_of(first), self.given.nodes);
        let repair = nodes.trials[run.node_trial].repair_begins;
        let cause = match serves_from(last) {
            None => {
                let may_be_repaired =
                    nodes.scenario.groups.iter().any(|group| group.class.repair.is_some());
                let may_yet_be =
                    may_be_repaired && repair.is_none() && verdict == Verdict::MayNotRecover;
                Cause::Stuck(self.obstacle(run, first, last), may_yet_be)
            }
            Some(back) if repair.is_some_and(|begins| back > begins) => Cause::WaitsForRepair,
            Some(_) if first.deletion.requested.is_some() => {
                Cause::Recovers(self.recovery(first, last, chain(first).count()))
            }
            Some(_) if self.end_state(run, first).is_working() => Cause::NodeReturns,
            Some(_) => Cause::StaysReady(self.not_deleted(run, first)),
        };
        Some((first.origin, cause))
    }

    fn end_state(&self, run: &Run, pod: &PodTimeline) -> NodeState {
        let position = pod.binding.and_then(|binding| binding.site.timeline);
        let timelines = &self.given.nodes.trials[run.node_trial].timelines;
        position.map_or(&HEALTHY, |position| &timelines[position]).state_at(Time::MAX)
    }

    fn obstacle(&self, run: &Run, first: &PodTimeline, last: &PodTimeline) -> Obstacle {
        let is_replacement =
            !std::ptr::eq(first, last) && last.deletion.cause != Some(DeletionCause::JobFailed);
        let is_deleted = last.deletion.requested.is_some();
        match (last.binding, &last.wait) {
            (None, Some(Wait::NoNode(why))) if is_replacement => Obstacle::NoNode(why.clone()),
            (None, _) if is_replacement => Obstacle::Outbid,
            (_, Some(Wait::Volume)) if is_replacement && last.running.is_none() && !is_deleted => {
                Obstacle::Volume(self.end_state(run, first))
            }
            _ if is_replacement && run.is_endless => Obstacle::EvictedInTurn,
            _ if is_replacement && !is_deleted => {
                Obstacle::LandsOnLostNode(self.not_deleted(run, last))
            }
            _ if !is_deleted => Obstacle::NotDeleted(self.not_deleted(run, last)),
            (_, Some(Wait::JobFailed)) => Obstacle::JobFailed,
            (_, Some(Wait::Webhook)) => Obstacle::Webhook,
            (_, Some(Wait::Predecessor)) => Obstacle::Predecessor,
            _ => match self.replaces(last) {
                Replaces::OnRemoval { .. } | Replaces::AsJob(_) => {
                    Obstacle::Terminating(self.end_state(run, last))
                }
                _ => Obstacle::NotReplaced,
            },
        }
    }

    fn not_deleted(&self, run: &Run, pod: &PodTimeline) -> NotDeleted {
        let (settings, nodes) = (self.given.settings, self.given.nodes);
        let Some(position) = pod.binding.and_then(|binding| binding.site.timeline) else {
            return NotDeleted::NeverReady;
        };
        let fault =
            self.end_state(run, pod).ready.and_then(Fault::of).unwrap_or(Fault::Unreachable);
        let zone = nodes.scenario.group(position).class.zone;
        let pace = nodes.trials[run.node_trial]
            .paces
            .iter()
            .rfind(|change| change.zone == zone)
            .map(|change| change.pace);
        let class =
            self.origin(pod).bound.map(|(_, eviction)| self.given.classes.get(eviction.class));
        match pace {
            _ if nodes.scenario.outages.last().is_some_and(|(_, is_out)| *is_out) => {
                NotDeleted::ControlPlaneDown
            }
            _ if !settings.controllers.node_lifecycle() => NotDeleted::LifecycleOff,
            _ if class
                .is_some_and(|class| stay(class.tolerations, [fault.taint()]) == Stay::Forever) =>
            {
                NotDeleted::Tolerates(fault)
            }
            _ if !settings.controllers.taint_eviction() => NotDeleted::EvictionOff,
            Some(Pace::AllZonesDown) => NotDeleted::AllZonesDown,
            Some(Pace::Halted) => NotDeleted::ZoneHalted(zone),
            _ if pace.unwrap_or(Pace::Normal).rate(settings) == 0.0 => NotDeleted::RateIsZero,
            _ => NotDeleted::NeverTainted,
        }
    }

    fn recovery(&self, first: &PodTimeline, last: &PodTimeline, pods: usize) -> Recovery {
        let (nodes, deletion) = (self.given.nodes, first.deletion);
        let group = first
            .binding
            .and_then(|binding| binding.site.timeline)
            .map(|position| nodes.scenario.group(position));
        let queue_wait = |timeline: &NodeTimeline| {
            let (failed, _) = timeline
                .changes
                .iter()
                .find(|(_, change)| matches!(change, Change::Unknown | Change::NotReady))?;
            Some(Span::secs((timeline.first_taint()? - *failed).0 / 1000))
        };
        let is_queued = matches!(deletion.cause, Some(DeletionCause::Taint(key, _)) if key != TaintKey::OutOfService);
        let last_in_queue = group
            .filter(|_| is_queued && nodes.scenario.len() > 1)
            .map(|group| group.positions.end - 1);
        let waits = nodes
            .trials
            .iter()
            .take(4)
            .filter_map(|trial| queue_wait(&trial.timelines[last_in_queue?]));
        Recovery {
            deleted_by: deletion.cause,
            held_until: group
                .and_then(|group| group.class.initial.held_until)
                .filter(|end| deletion.requested >= Some(*end)),
            queue: waits.max().filter(|wait| *wait > self.given.settings.monitor_period),
            waits_until_gone: self.replaces(first).waits_until_gone()
                && deletion.gone > deletion.requested,
            waits: [&first.wait, &last.wait].into_iter().flatten().cloned().collect(),
            lands_on_lost_node: pods > 2,
        }
    }
}

/// When it starts to serve for good.
fn serves_from(pod: &PodTimeline) -> Option<Time> {
    pod.statuses
        .last()
        .filter(|(_, status)| status.is_endpoint(false) && !status.dead)
        .map(|(at, _)| *at)
}
