//! A controller that rescues. A node that falls silent in a scenario is taken to answer no probe.

use nodeloss_engine::rescue::{
    self, DELETE_AFTER, DUE_AFTER, LATE_AFTER, MANY, MOST_FOLLOWED, Obstacle, UNANSWERED_FOR,
    WITNESS_GONE_AFTER,
};
use nodeloss_engine::{ZoneHealth, ZoneKey};
use nodeloss_index::Kubelet;
use nodeloss_model::{Ready, Span, Time};
use rustc_hash::FxHashMap;

use super::{Event, SimulatedNode, Simulation};
use crate::nodes::Change;

/// For a step's reports, readings and writes, at most.
const STEP_TAKES: Span = Span::secs(2);
/// For a pod, at most: its owners are read, and it is written twice.
const POD_TAKES: Span = Span(20);
/// For a standby to take the lead, beside the wait for the last leader's Lease to expire.
const ELECTION_TAKES: Span = Span::secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RescueState {
    NotDue,
    /// It is found unreachable then.
    Due(Time),
    /// Its pods may be deleted from then on.
    Marked(Time),
    Done,
}

#[derive(Default)]
pub(super) struct Rescuer {
    /// When each zone's rate limit next allows a node's deletions.
    turns: FxHashMap<ZoneKey, Time>,
    /// Why it last left a node that was due.
    pub obstacle: Option<Obstacle>,
    marked: usize,
}

impl Simulation<'_> {
    /// For a node that has just stopped, or whose silence is timed afresh after an outage.
    pub(super) fn await_rescue(&mut self, node: usize, quiet_since: Time) {
        let class = self.scenario.group(node).class.rescue;
        if !self.settings.rescue || self.nodes[node].rescue == RescueState::Done {
            return;
        }
        if class.obstacle.is_some() {
            return self.rescuer.obstacle = class.obstacle;
        }
        let found = quiet_since + self.settings.heartbeat_interval + DUE_AFTER + UNANSWERED_FOR;
        let others = [
            class.held_until,
            class.loses_witness.then(|| self.now + self.lag(WITNESS_GONE_AFTER)),
            class
                .loses_leader
                .then(|| self.now + self.lag(self.settings.leader_lease + ELECTION_TAKES)),
        ];
        let at = others.into_iter().flatten().fold(found, Time::max) + self.lag(STEP_TAKES);
        self.nodes[node].rescue = RescueState::Due(at);
        self.nodes[node].quiet_since = quiet_since;
        self.look_for_rescues(at);
    }

    /// Without the API nothing is written, and afterwards each silence is timed afresh.
    pub(super) fn restart_rescuer(&mut self) {
        for node in 0..self.nodes.len() {
            if !self.outage && self.nodes[node].rescue != RescueState::NotDue {
                self.await_rescue(node, self.now);
            }
        }
    }

    /// The node has renewed its Lease, which may also lift a brake.
    pub(super) fn call_off_rescue(&mut self, node: usize) {
        self.nodes[node].rescue = RescueState::NotDue;
        if self.nodes[node].state.is_rescued {
            self.change_node(node, Change::RescueUndone);
        }
        self.look_for_rescues(self.now);
    }

    pub(super) fn look_for_rescues(&mut self, at: Time) {
        // One look at an instant serves every node.
        let at_that_time = (at, 0, Event::RescuerLooks)..=(at, usize::MAX, Event::RescuerLooks);
        let is_planned = || self.events.range(at_that_time).any(|it| it.2 == Event::RescuerLooks);
        if self.settings.rescue && !is_planned() {
            self.plan(at, Event::RescuerLooks);
        }
    }

    pub(super) fn rescue_those_due(&mut self) {
        let turn = |(node, simulated): (usize, &SimulatedNode)| match simulated.rescue {
            RescueState::Due(at) | RescueState::Marked(at)
                if at <= self.now && !simulated.state.deleted && !self.outage =>
            {
                Some((simulated.rank, node))
            }
            _ => None,
        };
        let mut due: Vec<_> = self.nodes.iter().enumerate().filter_map(turn).collect();
        due.sort_unstable();
        let (zones, silent) = (self.health_with_silent_nodes(), self.silent_since());
        for (_, node) in due {
            let zone = self.scenario.group(node).class.zone;
            if let Some(obstacle) = rescue::brake(self.settings, &zones, zones[zone.0]) {
                self.rescuer.obstacle = Some(obstacle);
                continue;
            }
            let (since, grace) = (self.nodes[node].quiet_since, self.settings.grace);
            let before = |time: Time| silent.partition_point(|at| *at < time);
            let together = before(since + grace + Span(1)) - before(since - grace);
            match self.nodes[node].rescue {
                RescueState::Due(_) => self.mark_for_rescue(node, together),
                _ => self.delete_for_rescue(node, zone, together),
            }
        }
    }

    fn mark_for_rescue(&mut self, node: usize, together: usize) {
        let counted = self.nodes[node].quiet_since + self.settings.heartbeat_interval * 2;
        if together >= MANY && self.now < counted + LATE_AFTER {
            let at = counted + LATE_AFTER + self.lag(STEP_TAKES);
            self.nodes[node].rescue = RescueState::Due(at);
            return self.look_for_rescues(at);
        } else if self.rescuer.marked == MOST_FOLLOWED {
            return self.nodes[node].rescue = RescueState::NotDue;
        }
        self.rescuer.marked += 1;
        let most_pods = self.scenario.loads[self.scenario.group(node).positions.start].1;
        let takes = POD_TAKES * (most_pods * together.min(MOST_FOLLOWED)) as i64;
        self.change_node(node, Change::Rescued { takes, together: together.min(MANY) });
        let at = self.now + DELETE_AFTER + self.lag(STEP_TAKES + takes);
        self.nodes[node].rescue = RescueState::Marked(at);
        self.look_for_rescues(at);
    }

    fn delete_for_rescue(&mut self, node: usize, zone: ZoneKey, together: usize) {
        let turn = self.rescuer.turns.get(&zone).copied().unwrap_or(Time::MIN);
        if self.now < turn {
            self.nodes[node].rescue = RescueState::Marked(turn);
            return self.look_for_rescues(turn);
        }
        let wait = Span::from_secs_f64(1.0 / self.settings.eviction_rate) + self.lag(STEP_TAKES);
        // A node with no pod to delete uses no turn, and any node of a group may be such a one.
        let is_used = self.draws.lag.flip(&mut self.rng) || !self.scenario.has_idle_rescues;
        self.rescuer.turns.insert(zone, if is_used { self.now + wait } else { self.now });
        self.nodes[node].rescue = RescueState::Done;
        self.change_node(node, Change::RescueDeletes { together: together.min(MANY) });
    }

    /// The witnesses probe other nodes too, so a silent node counts before its Lease is due.
    fn health_with_silent_nodes(&self) -> Vec<ZoneHealth> {
        let zones = self.scenario.zones.iter();
        let mut zones: Vec<_> =
            zones.map(|zone| ZoneHealth { nodes: zone.unaffected, not_ready: 0 }).collect();
        for (node, SimulatedNode { state, .. }) in self.nodes.iter().enumerate() {
            let class = &self.scenario.group(node).class;
            if !class.excluded && !state.deleted {
                let is_down = state.kubelet == Kubelet::Silent || state.ready != Some(Ready::True);
                zones[class.zone.0].nodes += 1;
                zones[class.zone.0].not_ready += usize::from(is_down);
            }
        }
        zones
    }

    /// When each node that the scenario has silenced was last heard from, in order.
    fn silent_since(&self) -> Vec<Time> {
        let silent = self.nodes.iter().filter(|it| it.state.kubelet == Kubelet::Silent);
        let mut times: Vec<Time> =
            silent.filter(|it| !it.state.deleted).map(|it| it.quiet_since).collect();
        times.sort_unstable();
        times
    }
}
