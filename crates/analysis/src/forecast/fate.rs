//! What becomes of one pod, given what happens to its node.

use std::sync::Arc;

use nodeloss_engine::fencing::releases;
use nodeloss_engine::{DatedTaint, Deletion, Eviction, Fault, NodeKey, Pause, PodKey, Stay, stay};
use nodeloss_model::{Effect, Ready, Settings, Span, Taint, Time, Toleration};

use super::history::{Change, History};
use crate::index::{Index, NodeId, PodId};
use crate::node_state::{Kubelet, NodeState, lasting_no_execute};
use crate::workloads::Policy;

/// `pkg/controller/podgc`: how often it runs, and how long it waits for a missing Node.
const COLLECTION_PERIOD: Span = Span::secs(20);
const QUARANTINE: Span = Span::secs(40);

/// All that decides a pod's fate, beside its node's history. Many pods share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Tenancy {
    tolerations: Arc<[Toleration]>,
    lasting_taints: Vec<Taint>,
    grace: Span,
    /// [`Time::MIN`] where it makes no difference.
    bound: Time,
    ready: bool,
    terminating: bool,
    finished: bool,
    daemon: bool,
    /// Its Job keeps it, by a finalizer, until the garbage collector has marked it Failed.
    awaits_failure: bool,
}

/// How long the rate limits may hold up a pod's deletion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Lags {
    pub eviction: Span,
    pub collection: Span,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Exit {
    /// When its deletion is requested. In the past if it is already Terminating.
    pub deleted: Option<Time>,
    pub cause: Option<Cause>,
    /// When the object is removed.
    pub gone: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cause {
    Taint(Deletion),
    NodeDeleted,
    Fenced,
    JobFailed,
}

/// A pod as others see it, from some time on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Presence {
    /// Its Ready condition.
    pub ready: bool,
    /// It has an address, and its object exists.
    pub listed: bool,
    pub terminating: bool,
    /// Its node has stopped, whatever the API says.
    pub dead: bool,
}

impl Tenancy {
    pub fn existing(index: &Index<'_>, id: PodId, node: NodeId) -> Self {
        let (pod, taints) = (index.pod(id), &index.node(node).taints);
        let counts_down = taints.iter().any(|(taint, _)| taint.effect == Effect::NoExecute);
        Self {
            bound: counts_down.then(|| arrival(index, id, node)).flatten().unwrap_or(Time::MIN),
            tolerations: index.tolerations(id).clone(),
            ready: pod.ready && !pod.finished,
            terminating: pod.terminating,
            finished: pod.finished,
            ..Self::new(index, id, node, Time::MIN)
        }
    }

    /// A copy of `pod` that is bound then.
    pub fn new(index: &Index<'_>, pod: PodId, node: NodeId, bound: Time) -> Self {
        Self {
            tolerations: index.replacement(pod).tolerations.clone(),
            lasting_taints: lasting_no_execute(index.node(node)).cloned().collect(),
            grace: index.pod(pod).spec.termination_grace,
            bound,
            ready: false,
            terminating: false,
            finished: false,
            daemon: *index.policy(pod) == Policy::Daemon,
            awaits_failure: matches!(index.policy(pod), Policy::Job(job) if job.waits_for_failed),
        }
    }

    /// Whether only its node's history starts a countdown.
    pub fn is_timeless(&self) -> bool {
        self.bound == Time::MIN && self.lasting_taints.is_empty()
    }

    /// `pace` runs from 0, where every step takes its least time, to 1.
    pub fn exit(&self, settings: &Settings, history: &History, lags: Lags, pace: f64) -> Exit {
        let mut exit = Exit::default();
        if self.terminating {
            exit.deleted = Some(Time(-1));
        } else if let Some((due, deletion)) = self.eviction(settings, history, pace < 0.5) {
            exit.deleted = Some(due.max(Time::ZERO) + lags.eviction.scaled(pace));
            exit.cause = Some(Cause::Taint(deletion));
        }
        self.exit_after(settings, history, exit, lags, pace)
    }

    /// Completes an exit whose deletion, if it has one, is already decided.
    pub fn exit_after(
        &self,
        settings: &Settings,
        history: &History,
        mut exit: Exit,
        lags: Lags,
        pace: f64,
    ) -> Exit {
        let released =
            history.powered_off().filter(|at| *at >= self.bound && releases(&self.tolerations));
        if released.is_some_and(|at| exit.deleted.is_none_or(|own| own >= at)) {
            (exit.deleted, exit.cause) = (released, Some(Cause::Fenced));
        }
        let removed = exit.deleted.and_then(|at| self.removal(settings, history, at, lags, pace));
        exit.gone = removed.into_iter().chain(released.filter(|_| !self.awaits_failure)).min();
        let orphaned =
            history.when(self.bound, |node| node.deleted).filter(|_| settings.controllers.pod_gc());
        // The quarantine can just miss a run of the collector, and then waits for the next.
        let wait = QUARANTINE + (COLLECTION_PERIOD * 2 + lags.collection).scaled(pace);
        if let Some(collected) = orphaned.map(|since| history.controller_waits(since, wait)) {
            if exit.deleted.is_none_or(|at| at > collected) {
                (exit.deleted, exit.cause) = (Some(collected), Some(Cause::NodeDeleted));
            }
            exit.gone = Some(exit.gone.map_or(collected, |at| at.min(collected)));
        }
        exit
    }

    /// In the past if the deletion is overdue.
    pub fn deadline(&self, settings: &Settings, history: &History) -> Option<Time> {
        self.eviction(settings, history, true).map(|(due, _)| due)
    }

    /// When the engine deletes the pod. A timer that is due as its taint goes fires if `hasty`.
    fn eviction(
        &self,
        settings: &Settings,
        history: &History,
        hasty: bool,
    ) -> Option<(Time, Deletion)> {
        // The DaemonSet controller itself deletes the pods that a taint rules out.
        if !settings.controllers.taint_eviction() && !self.daemon {
            return None;
        }
        let (node, pod) = (NodeKey(0), PodKey(0));
        let mut engine = Eviction::new(settings.rules);
        let (mut running, mut pause) = (true, Pause::None);
        let mut taints: Vec<DatedTaint> = Vec::new();
        let fire = |engine: &mut Eviction, since: Time, by: Time| {
            let due = engine.poll_timeout()?;
            engine.handle_timeout(by);
            engine.poll_action().map(|deletion| (due.max(since), deletion))
        };
        let changes = || history.states().map(|(at, change, state)| (at, Some(change), state));
        let arrival = (self.bound, None, history.state_at(self.bound));
        let before = changes().take_while(|(at, ..)| *at <= self.bound);
        let mut last = Time::MIN;
        for (at, change, state) in
            before.chain([arrival]).chain(changes().filter(|(at, ..)| *at > self.bound))
        {
            if let Some(fired) = fire(&mut engine, last, if hasty { at } else { at - Span(1) }) {
                return Some(fired);
            }
            match change {
                Some(Change::ControllerDown) => {
                    (engine, running) = (Eviction::new(settings.rules), false)
                }
                Some(Change::ControllerUp) => running = true,
                Some(Change::Gated(gated)) => {
                    pause = if gated { Pause::Faults } else { Pause::None }
                }
                Some(
                    Change::Tainted(_)
                    | Change::Untainted(..)
                    | Change::Fenced
                    | Change::PoweredOff
                    | Change::HoldEnds
                    | Change::Deleted,
                )
                | None => {}
                Some(_) => continue,
            }
            taints = state
                .no_execute(self.lasting_taints.iter())
                .map(|taint| dated(taint, &taints, at))
                .collect();
            last = at;
            if state.deleted {
                engine.handle_node_deleted(at, node);
            } else if running && at >= self.bound {
                engine.set_pause(at, node, if state.held { Pause::All } else { pause });
                engine.handle_taints(at, node, taints.clone());
                engine.handle_pod(at, pod, node, self.bound, self.tolerations.clone());
            }
            if let Some(fired) = fire(&mut engine, at, at) {
                return Some(fired);
            }
        }
        fire(&mut engine, last, Time::MAX)
    }

    /// When the object of a pod that is deleted then is removed, while its Node exists.
    fn removal(
        &self,
        settings: &Settings,
        history: &History,
        deleted: Time,
        lags: Lags,
        pace: f64,
    ) -> Option<Time> {
        let from = deleted.max(Time::ZERO);
        if self.finished || self.grace == Span::ZERO {
            return Some(from);
        }
        let by_kubelet = history.kubelet_finishes(from, self.grace.scaled(pace));
        let is_fenced = |node: &NodeState| {
            node.out_of_service && node.ready != Some(Ready::True) && !node.deleted
        };
        let wait = (COLLECTION_PERIOD + lags.collection).scaled(pace);
        let by_collector =
            (history.when(from, is_fenced).filter(|_| settings.controllers.pod_gc()))
                .map(|since| history.controller_waits(since, wait))
                .filter(|at| is_fenced(&history.state_at(*at)));
        by_kubelet.into_iter().chain(by_collector).min()
    }

    /// From zero on, each change in how the pod looks. A new pod first turns Ready at `started`.
    pub fn presence(
        &self,
        history: &History,
        exit: &Exit,
        started: Option<Time>,
        pace: f64,
    ) -> Vec<(Time, Presence)> {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        enum Mark {
            NotReady,
            Silent(bool),
            Started,
            Deleted,
            Restored,
            Gone,
        }
        let mut marks = vec![(
            Time::ZERO,
            Mark::Silent(history.state_at(Time::ZERO).kubelet == Kubelet::Silent),
        )];
        for (at, change, state) in history.states().filter(|(at, ..)| *at >= Time::ZERO) {
            match change {
                Change::PodsMarked(takes) => {
                    let lands = at + takes.scaled(pace);
                    let returns = history.when(at, NodeState::is_working);
                    marks.extend(
                        returns.is_none_or(|back| lands <= back).then_some((lands, Mark::NotReady)),
                    );
                }
                Change::Silent | Change::Sick | Change::Recovered if at > Time::ZERO => {
                    marks.push((at, Mark::Silent(history.state_at(at).kubelet == Kubelet::Silent)));
                }
                _ => {}
            }
            marks.extend(
                (change == Change::Recovered && !state.deleted).then_some((at, Mark::Restored)),
            );
        }
        let ends =
            [(started, Mark::Started), (exit.deleted, Mark::Deleted), (exit.gone, Mark::Gone)];
        marks.extend(ends.into_iter().filter_map(|(at, mark)| Some((at?.max(Time::ZERO), mark))));
        marks.sort_unstable();

        let existed = self.bound < Time::ZERO && !self.finished;
        // A pod that is unready on a node that is down is taken to be unready for that reason.
        let mut works = self.ready || existed && !history.start.is_working();
        let mut look = Presence { ready: self.ready, listed: existed, ..Presence::default() };
        let mut changes: Vec<(Time, Presence)> = vec![(Time::MIN, look)];
        for (at, mark) in marks {
            match mark {
                Mark::NotReady => look.ready = false,
                Mark::Silent(silent) => look.dead = silent,
                Mark::Started if !look.terminating => {
                    (works, look.ready, look.listed) = (true, true, true)
                }
                Mark::Restored if !look.terminating => look.ready = works,
                Mark::Started | Mark::Restored => {}
                Mark::Deleted => look.terminating = true,
                Mark::Gone => look = Presence::default(),
            }
            if changes.last().is_none_or(|(_, last)| *last != look) {
                changes.push((at, look));
            }
            if mark == Mark::Gone {
                break;
            }
        }
        changes
    }
}

/// A taint that the node has `now`, given those that it had just before.
fn dated(taint: &Taint, before: &[DatedTaint], now: Time) -> DatedTaint {
    let is_fault = |taint: &Taint| Fault::from_key(&taint.key).is_some();
    let replaced = before.iter().find(|old| is_fault(&old.taint) && is_fault(taint));
    before.iter().find(|old| old.taint == *taint).cloned().unwrap_or_else(|| DatedTaint {
        taint: taint.clone(),
        since: replaced.map_or(now, |old| old.since),
        swapped: replaced.map(|_| now),
    })
}

/// When an existing pod's countdowns can have begun. A lasting taint's begins when it was added.
fn arrival(index: &Index<'_>, pod: PodId, node: NodeId) -> Option<Time> {
    let node = index.node(node);
    let lasting =
        node.taints.iter().filter(|(taint, _)| lasting_no_execute(node).any(|own| own == taint));
    let timed = lasting.filter(|(taint, _)| {
        stay(index.tolerations(pod), std::slice::from_ref(taint)) != Stay::Forever
    });
    let added = timed.map(|(_, added)| index.past(*added).unwrap_or(Time(-1))).min();
    index.past(index.pod(pod).bound_at).max(added)
}

impl Presence {
    /// Whether a Service sends it new connections.
    pub fn is_endpoint(self, publishes_not_ready: bool) -> bool {
        if publishes_not_ready { self.listed } else { self.ready && !self.terminating }
    }
}
