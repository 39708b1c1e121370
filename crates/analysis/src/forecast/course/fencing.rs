//! A controller that fences every lost node, within its default limits.

use nodeloss_engine::fencing::{Objection, Policy};
use nodeloss_engine::{Lifecycle, Pace, ZoneHealth};
use nodeloss_model::{Ready, Rules, Span, Time};
use rustc_hash::FxHashSet;

use super::{Actor, Cue, Player};
use crate::forecast::cast::{Selected, Slot};
use crate::forecast::history::Change;

/// It looks for a node that is due this often.
const POLL: Span = Span::secs(1);
/// From the start of a fence to the release, at most.
pub(in crate::forecast) const FENCE_TAKES: Span = Span::secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FenceState {
    Spared,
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
struct Census {
    nodes: usize,
    down: usize,
    fenced: usize,
    /// By verdicts alone, and with the silent nodes too.
    zones: [Vec<ZoneHealth>; 2],
    /// By each reading of who etcd's members are.
    members_down: [usize; 3],
}

impl Player<'_> {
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
        for slot in 0..self.actors.len() {
            if self.cast.group(slot).role.fencing.is_fenced {
                self.actors[slot].fence = FenceState::Off;
            }
        }
        self.restart_fencer(Time::ZERO);
    }

    /// A new process, or one that has been without the API, times each silence afresh.
    pub(super) fn restart_fencer(&mut self, from: Time) {
        let Some(after) = self.settings.fence_delay() else { return };
        let wait = after.max(Lifecycle::settling_time(self.settings));
        for slot in 0..self.actors.len() {
            self.await_fence(slot, from + wait);
        }
    }

    pub(super) fn note_verdict(&mut self, slot: Slot, at: Time) {
        if let Some(after) = self.settings.fence_delay() {
            self.await_fence(slot, at + after);
            self.look_at(at);
        }
    }

    fn await_fence(&mut self, slot: Slot, due: Time) {
        let is_selected = match self.cast.group(slot).role.fencing.selected {
            Selected::Yes => true,
            Selected::Perhaps => self.luck.is_fenced,
            Selected::No => false,
        };
        let actor = &mut self.actors[slot];
        if is_selected
            && actor.state.ready == Some(Ready::Unknown)
            && actor.fence != FenceState::Off
        {
            let due = self.cast.group(slot).role.fencing.held_until.map_or(due, |end| end.max(due));
            actor.fence = FenceState::Due(due);
            self.look_at(due);
        }
    }

    /// Whatever happens to a node may lift a limit.
    pub(super) fn look_at(&mut self, from: Time) {
        let Some(fencer) = &mut self.fencer else { return };
        let at = from + fencer.phase;
        if fencer.looks.insert(at) {
            self.cue(at, Cue::FencerLooks);
        }
    }

    pub(super) fn fence_those_due(&mut self) {
        let Some(mut fencer) = self.fencer.take() else { return };
        fencer.looks.remove(&self.now);
        // No agent confirms the power of an instance that is gone.
        let turn = |(slot, actor): (Slot, &Actor)| match actor.fence {
            FenceState::Due(at) if at <= self.now && !actor.terminated && !actor.state.deleted => {
                Some((at, actor.rank, slot))
            }
            _ => None,
        };
        let mut due: Vec<_> = self.actors.iter().enumerate().filter_map(turn).collect();
        due.retain(|_| self.is_fencer_up());
        due.sort_unstable();
        let mut census = self.census();
        for (.., slot) in due {
            match self.objection(&fencer.policy, &census, slot) {
                Some(objection) => fencer.objection = Some(objection),
                None => {
                    let at = self.now + self.lag(FENCE_TAKES);
                    self.actors[slot].fence = FenceState::Begun(at);
                    self.cue(at, Cue::PoweredOff(slot));
                    census.fenced += 1;
                }
            }
        }
        self.fencer = Some(fencer);
    }

    pub(super) fn power_off(&mut self, slot: Slot) {
        let actor = &self.actors[slot];
        if actor.fence == FenceState::Begun(self.now) && !actor.state.deleted && self.is_fencer_up()
        {
            self.actors[slot].fence = FenceState::Off;
            self.happen(slot, Change::PoweredOff);
        }
    }

    /// Why a node that is due stays unfenced for good.
    pub(super) fn lasting_objection(&self) -> Option<Objection> {
        let waits =
            |actor: &Actor| matches!(actor.fence, FenceState::Due(_)) && !actor.state.deleted;
        self.fencer.as_ref()?.objection.clone().filter(|_| self.actors.iter().any(waits))
    }

    /// Under upstream's rules it runs alongside the controller manager, and outlives it.
    fn is_fencer_up(&self) -> bool {
        !self.blackout && (self.running || self.settings.rules == Rules::Upstream)
    }

    fn census(&self) -> Census {
        let zones = self.cast.zones.iter();
        let zones: Vec<_> =
            zones.map(|zone| ZoneHealth { nodes: zone.bystanders, not_ready: 0 }).collect();
        let mut census = Census {
            nodes: self.cluster_size,
            down: 0,
            fenced: 0,
            zones: [zones.clone(), zones],
            members_down: [0; 3],
        };
        let silent_since = self.now - Lifecycle::settling_time(self.settings);
        for (slot, actor) in self.actors.iter().enumerate() {
            let role = &self.cast.group(slot).role;
            let is_silent = !actor.renewing && actor.last_heard <= silent_since;
            for (down, is_member) in census.members_down.iter_mut().zip(role.fencing.is_member) {
                *down += usize::from(is_member && is_silent);
            }
            if actor.state.deleted {
                census.nodes -= 1;
                continue;
            }
            let is_unready = actor.state.ready != Some(Ready::True);
            census.down += usize::from(is_unready || is_silent);
            census.fenced +=
                usize::from(matches!(actor.fence, FenceState::Begun(_) | FenceState::Off));
            for (zones, is_down) in
                census.zones.iter_mut().zip([is_unready, is_unready || is_silent])
            {
                zones[role.zone.0].nodes += usize::from(!role.excluded);
                zones[role.zone.0].not_ready += usize::from(!role.excluded && is_down);
            }
        }
        census
    }

    fn objection(&self, policy: &Policy, census: &Census, slot: Slot) -> Option<Objection> {
        let (role, settings) = (&self.cast.group(slot).role, self.settings);
        let is_halted = |zones: &Vec<ZoneHealth>| {
            Pace::among(zones, zones[role.zone.0], settings).rate(settings) == 0.0
        };
        let quorum = |reading: usize| {
            let members = self.cast.etcd_members[reading];
            Objection::for_quorum(members - census.members_down[reading], members)
                .filter(|_| role.fencing.is_member[reading])
        };
        (census.zones.iter().any(is_halted).then_some(Objection::ZoneHalted))
            .or_else(|| policy.limit(census.down, census.nodes, census.fenced))
            .or_else(|| (0..census.members_down.len()).find_map(quorum))
    }
}
