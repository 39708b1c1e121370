//! Why a workload fares as it does, as a value. The report puts it into words.

use std::sync::Arc;

use nodeloss_engine::{Fault, Pace, Stay, ZoneKey, stay};
use nodeloss_index::{NodeState, PrerequisiteId, RestartTrigger, Stage};
use nodeloss_model::{Replaces, Span, Time};
use nodeloss_scheduler::{Diagnosis, NoNewNode};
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

/// One step in a chain of waits.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub prerequisite: PrerequisiteId,
    pub stage: Stage,
    /// The problem's pod that is the first of the prerequisite's to be back.
    pub pod: usize,
    /// `None` if the chain has been here before, and so is a loop.
    pub cause: Option<Cause>,
}

/// What the model cannot judge.
#[derive(Debug, Clone)]
pub(crate) enum Doubt {
    /// The input lacks some of the workload's pods, or its `min-serving` cannot be read.
    Workload,
    Owner,
    Pod(PodDoubt),
    /// It needs this, whose pods were not Ready before the loss.
    Prerequisite(PrerequisiteId),
    /// Its replacement is Pending, unless an autoscaler that cannot be judged adds a node.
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
    /// The chain says which.
    Prerequisite,
    /// A position among the baseline's quota limits.
    Quota(usize),
    /// Another pod of its restart group stays.
    Group,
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
    /// Among the baseline's quota limits, one that refuses its replacement for a time.
    pub quota: Option<usize>,
    pub lands_on_lost_node: bool,
    /// Its replacement is preempted in turn.
    pub is_preempted: bool,
}

impl Summary<'_> {
    pub(super) fn find_doubt(&self) -> Option<(usize, Doubt)> {
        let problem = self.given.problem;
        if let Some(pod) = self
            .subject
            .pods
            .iter()
            .find(|pod| problem.owners[problem.pods[**pod].owner].is_unjudged)
        {
            return Some((*pod, Doubt::Workload));
        }
        let is_evicted = |pod: &&PodTimeline| {
            let origin = self.origin(pod);
            pod.deletion.requested.is_some() && (origin.is_on_failing_node || origin.is_victim)
        };
        if let Some(pod) =
            self.timelines().filter(is_evicted).find(|pod| self.replaces(pod) == Replaces::Unknown)
        {
            return Some((pod.origin, Doubt::Owner));
        }
        if let Some((pod, at)) = self.timelines().find_map(|pod| Some((pod.origin, pod.assumed?))) {
            return Some((pod, Doubt::Prerequisite(problem.prerequisites[at].id)));
        }
        let mut repairs = self.given.nodes.scenario.groups.iter().filter_map(|it| it.class.repair);
        let starts_nodes = repairs.any(|it| it.repair.replaces);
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
                    (_, Some(Wait::NoNode(why)))
                        if why.no_new_node == Some(NoNewNode::Unjudged) =>
                    {
                        Doubt::Autoscaler(why.clone())
                    }
                    (_, Some(Wait::NoNode(why))) if gets_a_node && why.no_new_node.is_none() => {
                        Doubt::NewNode(why.clone())
                    }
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
    pub(super) fn cause(&self, run: &Run, verdict: Verdict) -> Option<(usize, Cause, Vec<Link>)> {
        let is_lost = |pod: &&PodTimeline| {
            let (origin, cause) = (self.origin(pod), pod.deletion.cause);
            origin.is_wanted
                && (origin.is_on_failing_node || cause == Some(DeletionCause::Preempted))
        };
        let back = |first: &&PodTimeline| serves_from(last_of(run, first)).unwrap_or(Time::MAX);
        let first =
            self.subject.pods.iter().map(|pod| &run.pods[*pod]).filter(is_lost).max_by_key(back)?;
        let (mut chain, mut waiting) = (Vec::<Link>::new(), first);
        while let Some((at, stage)) = successors(run, waiting).filter_map(|it| it.waited_for).last()
        {
            let shape = &self.given.problem.prerequisites[at];
            let Some(backend) = shape.backends.iter().map(|pod| &run.pods[*pod]).min_by_key(back)
            else {
                break;
            };
            let is_loop = back(&backend) == Time::MAX
                && (backend.origin == first.origin
                    || chain.iter().any(|it| it.pod == backend.origin));
            let is_repeated = chain.iter().any(|link| link.prerequisite == shape.id);
            if is_repeated && !is_loop {
                break;
            }
            let cause = (!is_loop).then(|| self.cause_for(run, backend, verdict));
            chain.push(Link { prerequisite: shape.id, stage, pod: backend.origin, cause });
            if is_loop {
                break;
            }
            waiting = backend;
        }
        Some((first.origin, self.cause_for(run, first, verdict), chain))
    }

    fn cause_for(&self, run: &Run, first: &PodTimeline, verdict: Verdict) -> Cause {
        let (last, nodes) = (last_of(run, first), self.given.nodes);
        let repair = nodes.trials[run.node_trial].repair_begins;
        match serves_from(last) {
            None => {
                let may_be_repaired =
                    nodes.scenario.groups.iter().any(|group| group.class.repair.is_some());
                let may_yet_be =
                    may_be_repaired && repair.is_none() && verdict == Verdict::MayNotRecover;
                Cause::Stuck(self.obstacle(run, first, last), may_yet_be)
            }
            Some(back) if repair.is_some_and(|begins| back > begins) => Cause::WaitsForRepair,
            Some(_) if first.deletion.requested.is_some() => {
                let is_lost = |pod: &PodTimeline| {
                    pod.deletion.cause.is_some_and(|it| it != DeletionCause::Preempted)
                };
                let lands_on_lost_node = successors(run, first).skip(1).any(is_lost);
                let is_preempted = (successors(run, first).skip(1))
                    .any(|pod| pod.deletion.cause == Some(DeletionCause::Preempted));
                Cause::Recovers(self.recovery(first, last, lands_on_lost_node, is_preempted))
            }
            Some(_) if self.end_state(run, first).is_working() => Cause::NodeReturns,
            Some(_) => Cause::StaysReady(self.not_deleted(run, first)),
        }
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
        let restarts = self.given.problem.owners[self.origin(last).owner].restarts_group;
        match (last.binding, &last.wait) {
            (_, Some(Wait::Prerequisite(..))) => Obstacle::Prerequisite,
            (_, Some(Wait::Quota(at))) => Obstacle::Quota(self.given.problem.quotas[*at].limit),
            (_, Some(Wait::Group)) => Obstacle::Group,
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
            (_, Some(Wait::JobFailed)) if restarts != Some(RestartTrigger::JobFailure) => {
                Obstacle::JobFailed
            }
            (_, Some(Wait::Predecessor)) => Obstacle::Predecessor,
            _ => match self.replaces(last) {
                _ if last.deletion.gone.is_some() => Obstacle::NotReplaced,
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
        let zone = nodes.scenario.group(position.position()).class.zone;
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

    fn recovery(
        &self,
        first: &PodTimeline,
        last: &PodTimeline,
        lands_on_lost_node: bool,
        is_preempted: bool,
    ) -> Recovery {
        let (nodes, deletion) = (self.given.nodes, first.deletion);
        let group = first
            .binding
            .and_then(|binding| binding.site.timeline)
            .map(|position| nodes.scenario.group(position.position()));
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
            is_preempted,
            held_until: group
                .and_then(|group| group.class.initial.held_until)
                .filter(|end| deletion.requested >= Some(*end)),
            queue: waits.max().filter(|wait| *wait > self.given.settings.monitor_period),
            waits_until_gone: self.replaces(first).waits_until_gone()
                && deletion.gone > deletion.requested,
            waits: [&first.wait, &last.wait].into_iter().flatten().cloned().collect(),
            quota: match first.wait {
                Some(Wait::Quota(at)) => Some(self.given.problem.quotas[at].limit),
                _ => None,
            },
            lands_on_lost_node: lands_on_lost_node
                && !self.origin(first).is_victim
                && self.origin(first).restart_group.is_none(),
        }
    }
}

/// The pod, and each that takes the place of the one before.
fn successors<'a>(run: &'a Run, first: &'a PodTimeline) -> impl Iterator<Item = &'a PodTimeline> {
    std::iter::successors(Some(first), |pod| Some(&run.pods[pod.successor?]))
}

fn last_of<'a>(run: &'a Run, first: &'a PodTimeline) -> &'a PodTimeline {
    successors(run, first).last().unwrap_or(first)
}

/// When it starts to serve for good.
fn serves_from(pod: &PodTimeline) -> Option<Time> {
    pod.statuses
        .last()
        .filter(|(_, status)| status.is_endpoint(false) && !status.dead)
        .map(|(at, _)| *at)
}
