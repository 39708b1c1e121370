//! A controller that fences every lost node, within its default limits.

use nodeloss_engine::fencing::{Objection, Policy};
use nodeloss_engine::{Lifecycle, Pace, ZoneHealth};
use nodeloss_model::{Ready, Rules, Span, Time};
use rustc_hash::FxHashSet;

use super::{Event, SimulatedNode, Simulation};
use crate::nodes::Change;
use crate::scenario::Selected;

/// It looks for a node that is due this often.
const POLL: Span = Span::secs(1);
/// From the start of a fence to its taint, at most. The agent runs three times in that.
pub(crate) const FENCE_TAKES: Span = Span::secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FenceState {
    NotDue,
    Due(Time),
    /// It is off, and released, then.
    Begun(Time),
    Off,
}

pub(super) struct Fencer {
    policy: Policy,
    phase: Span,
    looks: FxHashSet<Time>,
    /// Why it last left a node that was due.
    objection: Option<Objection>,
}

/// What the limits rest on.
struct NodeCounts {
    nodes: usize,
    down: usize,
    fenced: usize,
    /// By their conditions alone, and with the silent nodes too.
    zones: [Vec<ZoneHealth>; 2],
    /// By each reading of who etcd's members are.
    members_down: [usize; 3],
}

impl Simulation<'_> {
    /// For nodes that are lost already, it starts at zero.
    pub(super) fn start_fencer(&mut self) {
        let Some(after) = self.settings.fence_delay() else { return };
        let (mut policy, phase) = (Policy::after(after), self.lag(POLL));
        if let Some(rules) = self.settings.fencer.as_ref().and_then(|fencer| fencer.rules.as_ref())
        {
            (policy.most_down_percent, policy.most_fenced) =
                (rules.most_down_percent, rules.most_fenced);
        }
        self.fencer = Some(Fencer { policy, phase, looks: FxHashSet::default(), objection: None });
        for node in 0..self.nodes.len() {
            if self.scenario.group(node).class.fencing.is_fenced {
                self.nodes[node].fence = FenceState::Off;
            }
        }
        self.restart_fencer(Time::ZERO);
    }

    /// A new process, or one that has been without the API, times each silence afresh.
    pub(super) fn restart_fencer(&mut self, from: Time) {
        let Some(after) = self.settings.fence_delay() else { return };
        let wait = after.max(Lifecycle::settling_time(self.settings));
        for node in 0..self.nodes.len() {
            self.await_fence(node, from + wait);
        }
    }

    pub(super) fn note_unknown(&mut self, node: usize, at: Time) {
        if let Some(after) = self.settings.fence_delay() {
            self.await_fence(node, at + after);
            self.look_at(at);
        }
    }

    fn await_fence(&mut self, node: usize, due: Time) {
        let is_selected = match self.scenario.group(node).class.fencing.selected {
            Selected::Yes => true,
            Selected::Perhaps => self.draws.is_fenced,
            Selected::No => false,
        };
        let simulated = &mut self.nodes[node];
        if is_selected
            && simulated.state.ready == Some(Ready::Unknown)
            && simulated.fence != FenceState::Off
        {
            let due =
                self.scenario.group(node).class.fencing.held_until.map_or(due, |end| end.max(due));
            simulated.fence = FenceState::Due(due);
            self.look_at(due);
        }
    }

    /// Whatever happens to a node may lift a limit.
    pub(super) fn look_at(&mut self, from: Time) {
        let Some(fencer) = &mut self.fencer else { return };
        let at = from + fencer.phase;
        if fencer.looks.insert(at) {
            self.plan(at, Event::FencerLooks);
        }
    }

    pub(super) fn fence_those_due(&mut self) {
        let Some(mut fencer) = self.fencer.take() else { return };
        fencer.looks.remove(&self.now);
        // No agent confirms the power of an instance that is gone.
        let turn = |(node, simulated): (usize, &SimulatedNode)| match simulated.fence {
            FenceState::Due(at)
                if at <= self.now && !simulated.terminated && !simulated.state.deleted =>
            {
                Some((at, simulated.rank, node))
            }
            _ => None,
        };
        let mut due: Vec<_> = self.nodes.iter().enumerate().filter_map(turn).collect();
        due.retain(|_| self.is_fencer_up());
        due.sort_unstable();
        let mut counts = self.counts();
        for (.., node) in due {
            match self.objection(&fencer.policy, &counts, node) {
                Some(objection) => fencer.objection = Some(objection),
                None => {
                    let at = self.now + self.lag(FENCE_TAKES);
                    self.nodes[node].fence = FenceState::Begun(at);
                    self.plan(at, Event::PoweredOff(node));
                    counts.fenced += 1;
                }
            }
        }
        self.fencer = Some(fencer);
    }

    pub(super) fn power_off(&mut self, node: usize) {
        let simulated = &self.nodes[node];
        if simulated.fence == FenceState::Begun(self.now)
            && !simulated.state.deleted
            && self.is_fencer_up()
        {
            self.nodes[node].fence = FenceState::Off;
            self.change_node(node, Change::PoweredOff);
        }
    }

    /// Why a node that is due stays unfenced for good.
    pub(super) fn lasting_objection(&self) -> Option<Objection> {
        let waits = |simulated: &SimulatedNode| {
            matches!(simulated.fence, FenceState::Due(_)) && !simulated.state.deleted
        };
        self.fencer.as_ref()?.objection.clone().filter(|_| self.nodes.iter().any(waits))
    }

    /// Under upstream's rules it runs alongside the controller manager, and outlives it.
    fn is_fencer_up(&self) -> bool {
        !self.outage && (self.running || self.settings.rules == Rules::Upstream)
    }

    fn counts(&self) -> NodeCounts {
        let zones = self.scenario.zones.iter();
        let zones: Vec<_> =
            zones.map(|zone| ZoneHealth { nodes: zone.unaffected, not_ready: 0 }).collect();
        let mut counts = NodeCounts {
            nodes: self.scenario.cluster_size,
            down: 0,
            fenced: 0,
            zones: [zones.clone(), zones],
            members_down: [0; 3],
        };
        let silent_since = self.now - Lifecycle::settling_time(self.settings);
        for (node, simulated) in self.nodes.iter().enumerate() {
            let class = &self.scenario.group(node).class;
            let is_silent = !simulated.renewing && simulated.last_heard <= silent_since;
            for (down, is_etcd_member) in
                counts.members_down.iter_mut().zip(class.fencing.is_etcd_member)
            {
                *down += usize::from(is_etcd_member && is_silent);
            }
            if simulated.state.deleted {
                counts.nodes -= 1;
                continue;
            }
            let is_unready = simulated.state.ready != Some(Ready::True);
            counts.down += usize::from(is_unready || is_silent);
            counts.fenced +=
                usize::from(matches!(simulated.fence, FenceState::Begun(_) | FenceState::Off));
            for (zones, is_down) in
                counts.zones.iter_mut().zip([is_unready, is_unready || is_silent])
            {
                zones[class.zone.0].nodes += usize::from(!class.excluded);
                zones[class.zone.0].not_ready += usize::from(!class.excluded && is_down);
            }
        }
        counts
    }

    fn objection(&self, policy: &Policy, counts: &NodeCounts, node: usize) -> Option<Objection> {
        let (class, settings) = (&self.scenario.group(node).class, self.settings);
        let is_halted = |zones: &Vec<ZoneHealth>| {
            Pace::among(zones, zones[class.zone.0], settings).rate(settings) == 0.0
        };
        let quorum = |reading: usize| {
            let members = self.scenario.etcd_members[reading];
            Objection::for_quorum(members - counts.members_down[reading], members)
                .filter(|_| class.fencing.is_etcd_member[reading])
        };
        (counts.zones.iter().any(is_halted).then_some(Objection::ZoneHalted))
            .or_else(|| policy.limit(counts.down, counts.nodes, counts.fenced))
            .or_else(|| (0..counts.members_down.len()).find_map(quorum))
    }
}
