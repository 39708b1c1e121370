//! The two engines as a controller on a real cluster needs them, where watches lag and writes fail.
//!
//! The driver reports every object that it sees, from a watch or in an answer. It asks for a
//! [`Job`] only when it can send one at once, so no job is ever stale: a failed one is asked for
//! again after a back-off, if it is still right.

mod jobs;
mod nodes;
mod pods;
mod readiness;
mod views;

use std::collections::{BTreeSet, VecDeque};

use nodeloss_model::{Ready, Rules, Settings, Span, Time};
use rustc_hash::FxHashMap;

use crate::{
    Eviction, Lifecycle, NodeAction, NodeKey, Pause, PodKey, WorkloadKey, ZoneHealth, ZoneKey,
};
pub use jobs::{Job, Outcome};
use jobs::{Subject, WorkQueue};
use nodes::NodeEntry;
use pods::PodEntry;
use readiness::Readiness;
pub use views::{NodeView, Notice, PodView};

/// With no answer from the API for this long, nothing that was seen is trusted.
pub(crate) const OUTAGE: Span = Span::secs(5);
/// A pass waits no longer than this for its writes.
const LONGEST_PASS: Span = Span::secs(5);
/// The API keeps whole seconds, so a stored time may be early by this much.
const STORED_PRECISION: Span = Span::secs(1);

pub struct Controller<'a> {
    settings: &'a Settings,
    nodes: FxHashMap<NodeKey, NodeEntry>,
    pods: FxHashMap<PodKey, Box<PodEntry>>,
    pods_by_node: BTreeSet<(NodeKey, PodKey)>,
    pods_by_workload: BTreeSet<(WorkloadKey, PodKey)>,
    leases: FxHashMap<NodeKey, Time>,
    holds: FxHashMap<NodeKey, Time>,
    last_contact: Time,
    /// `None` on standby.
    duty: Option<Duty<'a>>,
    notices: VecDeque<Notice>,
}

/// All that a change of leader forgets.
struct Duty<'a> {
    lifecycle: Lifecycle<'a>,
    eviction: Eviction,
    work_queue: WorkQueue,
    began: Time,
    /// When the pass under way began.
    pass: Option<Time>,
    /// Until then, kubelets may still be finding their way back to the API.
    settles: Option<Time>,
    /// Nodes whose pods wait for that, and then for a turn in their zone.
    gated: BTreeSet<NodeKey>,
    /// Nodes that differ from what the lifecycle engine has decided.
    unwritten: BTreeSet<NodeKey>,
    lease_reads: BTreeSet<NodeKey>,
    /// When each node was last read from the API.
    verified: FxHashMap<NodeKey, Time>,
    /// Pods to mark not Ready.
    marks: BTreeSet<PodKey>,
    readiness: Readiness,
}

impl<'a> Controller<'a> {
    /// It starts on standby, where it only keeps track.
    pub fn new(settings: &'a Settings) -> Self {
        let (nodes, pods, pods_by_node, pods_by_workload, leases, holds, notices) =
            Default::default();
        Self {
            settings,
            nodes,
            pods,
            pods_by_node,
            pods_by_workload,
            leases,
            holds,
            last_contact: Time::MIN,
            duty: None,
            notices,
        }
    }

    /// Starts to decide. Call it only when every kind has been listed.
    pub fn take_over(&mut self, now: Time) {
        let nodeloss_rules = self.settings.rules == Rules::Nodeloss;
        let mut lifecycle = Lifecycle::new(self.settings, now);
        if nodeloss_rules {
            lifecycle.read_leases_before_marking();
        }
        let (work_queue, unwritten, lease_reads, verified, marks) = Default::default();
        let doubted = self.nodes.iter().filter(|(_, entry)| {
            nodeloss_rules
                && (entry.view.tainted().contains(&true)
                    || entry.view.conditions.ready == Some(Ready::Unknown))
        });
        self.last_contact = now;
        self.duty = Some(Duty {
            lifecycle,
            eviction: Eviction::new(self.settings.rules),
            work_queue,
            pass: None,
            settles: nodeloss_rules.then(|| now + Lifecycle::settling_time(self.settings)),
            began: now,
            gated: doubted.map(|(node, _)| *node).collect(),
            unwritten,
            lease_reads,
            verified,
            marks,
            readiness: Readiness::default(),
        });
        for node in self.nodes.keys().copied().collect::<Vec<_>>() {
            self.introduce_node(now, node);
        }
        for pod in self.pods.keys().copied().collect::<Vec<_>>() {
            self.introduce_pod(now, pod);
        }
    }

    pub fn stand_by(&mut self) {
        self.duty = None;
    }

    pub fn is_on_duty(&self) -> bool {
        self.duty.is_some()
    }

    /// The API has answered a request that was sent then. Report this every second or so.
    pub fn handle_contact(&mut self, now: Time, sent: Time) {
        if now - sent >= OUTAGE {
            return;
        }
        if self.is_on_duty() && self.is_disconnected(now) {
            self.notices.push_back(Notice::OutageEnded { lasted: now - self.last_contact });
            self.take_over(now);
        }
        self.last_contact = self.last_contact.max(sent);
    }

    /// Pauses the node's evictions until then. Upstream's rules have no holds.
    pub fn handle_hold(&mut self, now: Time, node: NodeKey, until: Option<Time>) {
        match until.filter(|until| *until > now) {
            Some(until) => self.holds.insert(node, until),
            None => self.holds.remove(&node),
        };
        self.update_pause(now, node);
    }

    /// Makes the decisions that are due. Call it before asking for jobs.
    pub fn handle_timeout(&mut self, now: Time) {
        let expired: Vec<NodeKey> =
            self.holds.iter().filter(|(_, until)| **until <= now).map(|(node, _)| *node).collect();
        expired.into_iter().for_each(|node| self.handle_hold(now, node, None));
        if self.is_disconnected(now) {
            return;
        }
        self.run_lifecycle(now);
        self.settle(now);
        self.run_lifecycle(now);
        self.decide_readiness(now);
        let Some(duty) = &mut self.duty else { return };
        duty.eviction.handle_timeout(now);
        while let Some(deletion) = duty.eviction.poll_action() {
            duty.work_queue.look_at(Subject::Pod(deletion.pod));
        }
    }

    /// When to call [`Self::handle_timeout`] next, if nothing is seen before.
    pub fn poll_timeout(&self, now: Time) -> Option<Time> {
        let duty = self.duty.as_ref().filter(|_| !self.is_disconnected(now))?;
        let lifecycle = match duty.pass {
            Some(began) => [Some(began + LONGEST_PASS), None],
            None => [duty.lifecycle.next_pass(), duty.lifecycle.next_taint()],
        };
        let others = [
            duty.eviction.poll_timeout(),
            duty.settles,
            duty.readiness.next_review,
            duty.work_queue.next_after(now),
            self.holds.values().copied().min(),
        ];
        lifecycle.into_iter().chain(others).flatten().min()
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// `None` on standby.
    pub fn zone_health(&self, zone: ZoneKey) -> Option<ZoneHealth> {
        self.duty.as_ref().map(|duty| duty.lifecycle.zone_health(zone))
    }

    /// Whether it has lost touch with the API, and so decides nothing.
    pub fn is_disconnected(&self, now: Time) -> bool {
        self.settings.rules == Rules::Nodeloss && now - self.last_contact > OUTAGE
    }

    fn run_lifecycle(&mut self, now: Time) {
        let nodeloss_rules = self.settings.rules == Rules::Nodeloss;
        let Some(duty) = &mut self.duty else { return };
        if duty.pass.is_none() && duty.lifecycle.next_pass().is_some_and(|due| due <= now) {
            duty.lifecycle.begin_pass(now);
            duty.pass = Some(now);
            self.take_actions(now);
        }
        let Some(duty) = &mut self.duty else { return };
        // Upstream's pass lasts until its writes are done, so a taint that it strips is really gone.
        if duty
            .pass
            .take_if(|began| {
                nodeloss_rules || duty.unwritten.is_empty() || now - *began >= LONGEST_PASS
            })
            .is_some()
        {
            duty.lifecycle.end_pass(now);
        }
        if duty.pass.is_none() && duty.lifecycle.next_taint().is_some_and(|due| due <= now) {
            duty.lifecycle.taint_due(now);
        }
        self.take_actions(now);
    }

    fn take_actions(&mut self, now: Time) {
        while let Some(action) = self.duty.as_mut().and_then(|duty| duty.lifecycle.poll_action()) {
            let Some(duty) = &mut self.duty else { return };
            match action {
                NodeAction::MarkUnknown { node, .. } | NodeAction::RemoveTaint { node, .. } => {
                    self.compare_node(node)
                }
                NodeAction::AddTaint { node, .. } => {
                    self.compare_node(node);
                    // It may be one that was about to come off, for which deletions were held back.
                    self.look_at_pods(node);
                }
                NodeAction::ReadLease { node } => {
                    duty.lease_reads.insert(node);
                    duty.work_queue.look_at(Subject::Node(node));
                }
                NodeAction::MarkPodsNotReady { node } => {
                    let pods = pods::on(&self.pods_by_node, node);
                    match self.settings.rules {
                        Rules::Upstream => duty.marks.extend(pods),
                        Rules::Nodeloss => duty.readiness.undecided.extend(pods),
                    }
                    self.look_at_pods(node);
                }
                NodeAction::TurnGranted { node } => {
                    duty.gated.remove(&node);
                    self.update_pause(now, node);
                }
                NodeAction::PaceChanged { .. } => {}
            }
            self.notices.push_back(Notice::Decided(action));
        }
    }

    /// Once kubelets have had time to return, overdue nodes join the queue and the rest go free.
    fn settle(&mut self, now: Time) {
        let Some(duty) = &mut self.duty else { return };
        if duty.settles.take_if(|settles| *settles <= now).is_none() {
            return;
        }
        // A kubelet that renews its Lease again gets a whole grace period to post its status.
        let last_chance = Some(duty.began + self.settings.grace).filter(|at| *at > now);
        let returning: BTreeSet<_> = duty
            .gated
            .extract_if(.., |node| last_chance.is_some() && duty.lifecycle.is_returning(*node))
            .collect();
        duty.settles = last_chance.filter(|_| !returning.is_empty());
        let (overdue, free): (BTreeSet<_>, BTreeSet<_>) = duty.gated.iter().partition(|node| {
            let is_tainted =
                duty.lifecycle.facts(**node).is_some_and(|facts| facts.tainted.contains(&true));
            is_tainted && duty.eviction.overdue(now, **node).next().is_some()
        });
        overdue.iter().for_each(|node| duty.lifecycle.request_turn(now, *node));
        duty.gated = &overdue | &returning;
        free.into_iter().for_each(|node| self.update_pause(now, node));
    }

    fn update_pause(&mut self, now: Time, node: NodeKey) {
        let Some(duty) = self.duty.as_mut().filter(|_| self.settings.rules == Rules::Nodeloss)
        else {
            return;
        };
        let pause = match (self.holds.contains_key(&node), duty.gated.contains(&node)) {
            (true, _) => Pause::All,
            (_, true) => Pause::Faults,
            _ => Pause::None,
        };
        duty.eviction.set_pause(now, node, pause);
    }

    /// A time that the cluster stored, rounded up, for a change that was not seen as it happened.
    fn dated(now: Time, stored: Option<Time>, witnessed: bool) -> Time {
        stored.filter(|_| !witnessed).map_or(now, |stored| (stored + STORED_PRECISION).min(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_time_is_never_taken_for_earlier_than_the_truth() {
        let dated = |stored, witnessed| {
            Controller::dated(Time::secs(100), Some(Time::secs(stored)), witnessed).0
        };
        assert_eq!(
            [dated(40, false), dated(40, true), dated(7200, false)],
            [41_000, 100_000, 100_000]
        );
    }
}
