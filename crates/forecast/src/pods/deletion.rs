//! When a pod is deleted, and when its object is gone, given its node's timeline.

use nodeloss_engine::fencing::{EVICTION_PATIENCE, eviction_queue_time, releases};
use nodeloss_engine::rescue::Treatment;
use nodeloss_engine::{DatedTaint, Eviction, Fault, NodeKey, Pause, PodKey};
use nodeloss_index::{Kubelet, NodeState};
use nodeloss_model::{Ready, Settings, Span, Time, define_id};

use super::EvictionClass;
use crate::nodes::{Change, NodeTimeline};

/// `pkg/controller/podgc`: how often it runs, and how long it waits for a missing Node.
const COLLECTION_PERIOD: Span = Span::secs(20);
const QUARANTINE: Span = Span::secs(40);

/// Longhorn has no timer, and looks at each pod again this often. It removes one attachment each time.
const LONGHORN_RESYNC: Span = Span::secs(30);
/// An owner that watches its own pods is taken to hear from each this often.
const OWNERS_HEARTBEAT: Span = Span::secs(10);

define_id!(
    /// A position among a pod's tolerations.
    pub(crate) TolerationId
);
define_id!(
    /// A position among a node's lasting taints.
    pub(crate) LastingTaintId
);

/// How long the rate limits may hold up a pod's deletion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lags {
    pub eviction: Span,
    pub collection: Span,
    /// Where a controller fences: how long it gives taint eviction for the node's pods.
    pub release: Span,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Deletion {
    /// In the past if the pod is already Terminating.
    pub requested: Option<Time>,
    pub cause: Option<DeletionCause>,
    /// When the object is removed.
    pub gone: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeletionCause {
    /// With the toleration that ran out, if any matched.
    Taint(TaintKey, Option<TolerationId>),
    NodeDeleted,
    Fenced,
    Rescued,
    /// Its owner has stopped hearing from it.
    Abandoned,
    JobFailed,
    /// Its operator restarts its group.
    Restart,
    Preempted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaintKey {
    Fault(Fault),
    Lasting(LastingTaintId),
    OutOfService,
}

impl EvictionClass<'_> {
    /// `delay_fraction` runs from 0, where every step takes its least time, to 1.
    pub fn deletion(
        &self,
        settings: &Settings,
        node: &NodeTimeline,
        lags: Lags,
        delay_fraction: f64,
    ) -> Deletion {
        let mut deletion = Deletion::default();
        if self.pod.terminating {
            deletion.requested = Some(Time(-1));
        } else if let Some((due, cause)) = self.eviction(settings, node, delay_fraction < 0.5) {
            deletion.requested = Some(due.max(Time::ZERO) + lags.eviction.scaled(delay_fraction));
            deletion.cause = Some(cause);
        }
        for (sooner, cause) in [
            (self.abandonment(node, delay_fraction), DeletionCause::Abandoned),
            (self.rescued(node), DeletionCause::Rescued),
        ] {
            if sooner.is_some_and(|at| deletion.requested.is_none_or(|evicted| at < evicted)) {
                (deletion.requested, deletion.cause) = (sooner, Some(cause));
            }
        }
        self.complete(settings, node, deletion, lags, delay_fraction)
    }

    fn rescued(&self, node: &NodeTimeline) -> Option<Time> {
        let changes = node.changes.iter().filter(|_| self.pod.rescue == Treatment::Replace);
        changes.filter(|(at, _)| *at > self.pod.bound).find_map(|&(at, change)| match change {
            Change::RescueDeletes { together } if self.rescue(together) == Treatment::Replace => {
                Some(at)
            }
            _ => None,
        })
    }

    fn abandonment(&self, node: &NodeTimeline, delay_fraction: f64) -> Option<Time> {
        let (wait, is_silent) =
            (self.pod.abandoned_after?, |it: &NodeState| it.kubelet == Kubelet::Silent);
        let silent = node.when(self.pod.bound.max(Time::ZERO), is_silent)?;
        let at = silent + wait + OWNERS_HEARTBEAT.scaled(2.0 * delay_fraction) - OWNERS_HEARTBEAT;
        is_silent(&node.state_at(at)).then_some(at.max(silent))
    }

    /// Adds what follows a deletion that is already decided, and what deletes a pod that has none.
    pub fn complete(
        &self,
        settings: &Settings,
        node: &NodeTimeline,
        mut deletion: Deletion,
        lags: Lags,
        delay_fraction: f64,
    ) -> Deletion {
        let released = self.release(settings, node, &mut deletion, lags, delay_fraction);
        let removed = deletion
            .requested
            .and_then(|at| self.removal(settings, node, at, lags, delay_fraction));
        deletion.gone =
            removed.into_iter().chain(released.filter(|_| !self.pod.awaits_failure)).min();
        let orphaned = node
            .when(self.pod.bound, |node| node.deleted)
            .filter(|_| settings.controllers.pod_gc());
        if let Some(since) = orphaned {
            // The quarantine can just miss a run of the collector, and then waits for the next.
            let wait =
                QUARANTINE + (COLLECTION_PERIOD * 2 + lags.collection).scaled(delay_fraction);
            let collected = node.controller_waits(since, wait);
            if deletion.requested.is_none_or(|at| at > collected) {
                (deletion.requested, deletion.cause) =
                    (Some(collected), Some(DeletionCause::NodeDeleted));
            }
            deletion.gone = Some(deletion.gone.map_or(collected, |at| at.min(collected)));
        }
        deletion
    }

    /// When a fence force-deletes it, which is only once taint eviction can no longer hit its
    /// replacement. If nothing was deleting it by the power-off, the fence is the cause.
    fn release(
        &self,
        settings: &Settings,
        node: &NodeTimeline,
        deletion: &mut Deletion,
        lags: Lags,
        delay_fraction: f64,
    ) -> Option<Time> {
        let off =
            node.powered_off().filter(|at| *at >= self.pod.bound && releases(self.tolerations))?;
        let least = eviction_queue_time(settings, 0);
        let queue_time = least + (lags.release.max(least) - least).scaled(delay_fraction);
        if deletion.requested.is_some_and(|at| at < off) {
            return Some(
                node.first_taint()
                    .filter(|at| *at < off)
                    .map_or(off, |at| off.max(at + queue_time)),
            );
        }
        let unevicted = off + queue_time + EVICTION_PATIENCE;
        deletion.requested = Some(deletion.requested.map_or(unevicted, |at| at.min(unevicted)));
        deletion.cause = Some(DeletionCause::Fenced);
        deletion.requested
    }

    /// When its toleration runs out. In the past if the deletion is overdue.
    pub fn deadline(&self, settings: &Settings, node: &NodeTimeline) -> Option<Time> {
        self.eviction(settings, node, true).map(|(due, _)| due)
    }

    /// Under one taint the deadline only moves with that taint, so the engine runs once for all.
    fn eviction(
        &self,
        settings: &Settings,
        node: &NodeTimeline,
        hasty: bool,
    ) -> Option<(Time, DeletionCause)> {
        if let Some((deadlines, (at, fault, next))) = self.deadlines.zip(node.first_taint_alone()) {
            let from_zero =
                || self.run_engine(settings, &NodeTimeline::tainted_at_zero(fault), true);
            let known = deadlines[fault as usize]
                .get_or_init(from_zero)
                .map(|(due, cause)| (at + (due - Time::ZERO), cause));
            if next == Time::MAX || known.is_some_and(|(due, _)| due < next) {
                return known;
            }
        }
        self.run_engine(settings, node, hasty)
    }

    /// A timer that is due just as its taint goes fires if `hasty`.
    fn run_engine(
        &self,
        settings: &Settings,
        timeline: &NodeTimeline,
        hasty: bool,
    ) -> Option<(Time, DeletionCause)> {
        // The DaemonSet controller itself deletes the pods that a taint rules out.
        if !settings.controllers.taint_eviction() && !self.pod.daemon {
            return None;
        }
        let (node, pod, bound) = (NodeKey(0), PodKey(0), self.pod.bound);
        let mut engine = Eviction::new(settings.rules);
        let (mut running, mut pause) = (true, Pause::None);
        let mut taints: Vec<DatedTaint> = Vec::new();
        let fire = |engine: &mut Eviction, since: Time, by: Time| {
            let due = engine.poll_timeout()?;
            engine.handle_timeout(by);
            let deletion = engine.poll_action()?;
            let lasting = self.lasting_taints.iter().position(|taint| *taint == deletion.taint);
            let key = Fault::from_key(&deletion.taint.key)
                .map(TaintKey::Fault)
                .or(lasting.map(LastingTaintId::new).map(TaintKey::Lasting));
            Some((
                due.max(since),
                DeletionCause::Taint(
                    key.unwrap_or(TaintKey::OutOfService),
                    deletion.toleration.map(TolerationId::new),
                ),
            ))
        };
        let changes = || timeline.states().map(|(at, change, state)| (at, Some(change), state));
        let arrival = (bound, None, timeline.state_at(bound));
        let before = changes().take_while(|(at, ..)| *at <= bound);
        let mut last = Time::MIN;
        for (at, change, state) in
            before.chain([arrival]).chain(changes().filter(|(at, ..)| *at > bound))
        {
            if let Some(fired) = fire(&mut engine, last, if hasty { at } else { at - Span(1) }) {
                return Some(fired);
            }
            match change {
                Some(Change::ControllerDown) => {
                    (engine, running) = (Eviction::new(settings.rules), false)
                }
                Some(Change::ControllerUp) => running = true,
                Some(Change::Paused(paused)) => {
                    pause = if paused { Pause::Faults } else { Pause::None }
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
            let now = state.no_execute(self.lasting_taints.iter());
            taints = now.map(|taint| DatedTaint::after(taint, &taints, at)).collect();
            last = at;
            if state.deleted {
                engine.handle_node_deleted(at, node);
            } else if running && at >= bound {
                engine.set_pause(at, node, if state.held { Pause::All } else { pause });
                engine.handle_taints(at, node, taints.clone());
                engine.handle_pod(at, pod, node, bound, self.tolerations.clone());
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
        node: &NodeTimeline,
        deleted: Time,
        lags: Lags,
        delay_fraction: f64,
    ) -> Option<Time> {
        let from = deleted.max(Time::ZERO);
        if self.pod.finished || self.pod.grace == Span::ZERO {
            return Some(from);
        }
        let by_kubelet = (node.kubelet_hears(from, delay_fraction))
            .and_then(|heard| node.kubelet_finishes(heard, self.pod.grace.scaled(delay_fraction)));
        let is_fenced = |node: &NodeState| {
            node.out_of_service && node.ready != Some(Ready::True) && !node.deleted
        };
        let by_collector = (node.when(from, is_fenced).filter(|_| settings.controllers.pod_gc()))
            .map(|since| {
                node.controller_waits(
                    since,
                    (COLLECTION_PERIOD + lags.collection).scaled(delay_fraction),
                )
            })
            .filter(|at| is_fenced(&node.state_at(*at)));
        let by_longhorn = || {
            // How long ago a Terminating pod was deleted is not known.
            let grace =
                self.pod.grace.scaled(if deleted < Time::ZERO { delay_fraction } else { 1.0 });
            let down = node.when(from + grace, |it| it.deleted || it.ready != Some(Ready::True))?;
            Some(down + (LONGHORN_RESYNC * 2).scaled(delay_fraction))
        };
        let by_longhorn = self.pod.is_freed_by_longhorn.then(by_longhorn).flatten();
        by_kubelet.into_iter().chain(by_collector).chain(by_longhorn).min()
    }
}
