//! One run of the node lifecycle engine on a virtual clock, against the scenario's kubelets.

mod fencing;
mod provider;
mod restarts;
mod writes;

use std::collections::BTreeSet;

use fastrand::Rng;
use nodeloss_engine::fencing::Objection;
use nodeloss_engine::{
    Fault, Lifecycle, NodeAction, NodeFacts, NodeKey, Pace, ZoneHealth, ZoneKey,
};
use nodeloss_model::{Action, Ready, Rules, Settings, Span, Time};
use rustc_hash::FxHashMap;

use super::cast::{Cast, Slot};
use super::history::{Change, History};
use super::luck::{Ages, NodeLuck, Order};
use crate::index::Index;
use crate::node_state::{Kubelet, NodeState};
pub(super) use fencing::FENCE_TAKES;
use fencing::{FenceState, Fencer};

/// The tainter looks for a token this often.
const TAINTER_TICK: Span = Span(100);
/// In a zone of excluded nodes, those already tainted compete for each token, so the others' wait
/// has no bound. This stands in for one.
pub(super) const STARVATION: Span = Span::secs(120);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Course {
    /// By slot. Within each group, in the order in which they are fenced or tainted.
    pub histories: Vec<History>,
    pub paces: Vec<PaceChange>,
    /// When a Pending pod's prospects may change, in order.
    pub turning_points: Vec<Time>,
    /// From then on, every node of the cast is unready or deleted for good.
    pub all_out: Option<Time>,
    /// Why some node is never fenced, under `--fence-after`.
    pub objection: Option<Objection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PaceChange {
    pub at: Time,
    pub zone: ZoneKey,
    pub pace: Pace,
    pub health: ZoneHealth,
}

/// At one instant, cues come in the order in which they were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cue {
    LastHeartbeat(Slot),
    /// The step at this position in the slot's script.
    Step(Slot, usize),
    CloudDeletes(Slot),
    RepairBegins(Slot),
    RepairEnds(Slot),
    /// The control plane fails, or returns.
    Blackout(bool),
    ControllerDown,
    ControllerUp,
    /// Kubelets have had time to return since the restart.
    Settled,
    FencerLooks,
    PoweredOff(Slot),
    HoldEnds(Slot),
}

/// What comes first at one instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Cue,
    BeginPass,
    TaintInPass,
    EndPass,
    Taint,
}

struct Player<'a> {
    settings: &'a Settings,
    cast: &'a Cast,
    luck: NodeLuck,
    rng: Rng,
    engine: Lifecycle<'a>,
    actors: Vec<Actor>,
    cues: BTreeSet<(Time, usize, Cue)>,
    cues_made: usize,
    paces: Vec<PaceChange>,
    now: Time,
    running: bool,
    blackout: bool,
    /// When the current pass ends, and whether the tainter gets in before that.
    pass: Option<(Time, bool)>,
    /// No taint lands before this.
    tainter_held: Time,
    /// When the next token comes, and the tick that finds it.
    tick: (Time, Time),
    starved: FxHashMap<ZoneKey, Time>,
    fencer: Option<Fencer>,
    cluster_size: usize,
}

struct Actor {
    history: History,
    state: NodeState,
    rank: u64,
    renewing: bool,
    terminated: bool,
    /// The provider is waiting to repair it, or is at it.
    under_repair: bool,
    /// Stands for the node's clock: it only has to advance.
    heartbeats: i64,
    status_posted: Time,
    /// Once it has stopped renewing.
    last_heard: Time,
    fence: FenceState,
}

pub(super) fn play(index: &Index<'_>, cast: &Cast, luck: NodeLuck) -> Course {
    let settings = index.settings;
    // Early enough for a pass to have seen each node before its last heartbeat.
    let last_heard = cast.groups.iter().filter_map(|group| group.role.standing.last_heard);
    let earliest = last_heard.fold(Time::ZERO - settings.heartbeat_interval, Time::min);
    let periods = (Time::ZERO - earliest).0 / settings.monitor_period.0 + 2;
    let first_pass = Time::ZERO - settings.monitor_period * periods + luck.phase;
    let mut player = Player {
        settings,
        cast,
        luck,
        rng: Rng::with_seed(luck.seed),
        engine: Lifecycle::new(settings, first_pass),
        actors: Vec::with_capacity(cast.nodes.len()),
        cues: BTreeSet::new(),
        cues_made: 0,
        paces: Vec::new(),
        now: first_pass,
        running: settings.controllers.node_lifecycle(),
        blackout: false,
        pass: None,
        tainter_held: Time::ZERO,
        tick: (Time::MIN, Time::MIN),
        starved: FxHashMap::default(),
        fencer: None,
        cluster_size: index.cluster.nodes.len(),
    };
    player.set_up();
    while let Some((now, turn)) = player.next_turn() {
        player.now = now;
        match turn {
            Turn::Cue => player.take_cue(),
            Turn::BeginPass => player.begin_pass(),
            Turn::EndPass => player.end_pass(),
            Turn::TaintInPass | Turn::Taint => player.taint(),
        }
    }
    player.finish()
}

impl Player<'_> {
    fn set_up(&mut self) {
        let cast = self.cast;
        for slot in 0..cast.nodes.len() {
            self.add_actor(slot);
        }
        for &(at, is_out) in &cast.blackouts {
            self.cue(at, Cue::Blackout(is_out));
        }
        for &at in &cast.restarts {
            self.cue(at, Cue::ControllerDown);
        }
        self.start_fencer();
        self.introduce_nodes();
        self.engine.resume(self.now);
        let mut taints: Vec<(Time, ZoneKey)> = (cast.groups.iter())
            .filter_map(|group| {
                Some((group.role.standing.tainted.into_iter().max()??, group.role.zone))
            })
            .collect();
        taints.sort();
        for (at, zone) in taints {
            self.engine.assume_token_spent(zone, at);
        }
        self.carry_out();
    }

    fn add_actor(&mut self, slot: Slot) {
        let group = self.cast.group(slot);
        let mut standing = group.role.standing;
        if self.luck.clocks_are_slow
            && standing.last_heard.is_some()
            && !group.role.script.iter().any(|(_, action)| action.is_failure())
        {
            standing.last_heard = None;
            standing.state.kubelet = if standing.state.ready == Some(Ready::True) {
                Kubelet::Healthy
            } else {
                Kubelet::Sick
            };
        }
        let taints = Fault::ALL.into_iter().zip(standing.tainted);
        let mut changes: Vec<_> =
            taints.filter_map(|(fault, at)| Some((at?, Change::Tainted(fault)))).collect();
        changes.sort_by_key(|(at, _)| *at);
        self.actors.push(Actor {
            history: History {
                start: NodeState { tainted: [false; 2], ..standing.state },
                changes,
            },
            state: standing.state,
            rank: match self.luck.order {
                Order::Forward => slot as u64,
                Order::Backward => !(slot as u64),
                Order::Shuffled => self.rng.u64(..),
            },
            renewing: standing.state.kubelet != Kubelet::Silent || standing.last_heard.is_some(),
            terminated: false,
            under_repair: false,
            heartbeats: 0,
            status_posted: Time::ZERO,
            last_heard: Time::ZERO,
            fence: FenceState::Spared,
        });
        if let Some(at) = standing.last_heard {
            self.cue(at, Cue::LastHeartbeat(slot));
        }
        if let Some(at) = standing.held_until {
            self.cue(at, Cue::HoldEnds(slot));
        }
        if let Some(since) = group.role.repair.and_then(|repair| repair.since) {
            self.await_repair(slot, since);
        }
        let mut last_status = Time::MIN;
        for (position, &(at, action)) in group.role.script.iter().enumerate() {
            match action {
                Action::Silence | Action::Terminate => {
                    let age = match self.luck.ages {
                        _ if self.cast.exact_heartbeats => 0.0,
                        Ages::Oldest(count) => f64::from(slot - group.slots.start < count),
                        Ages::Drawn(bias) => bias.draw(&mut self.rng),
                    };
                    let heard = at - self.settings.heartbeat_interval.scaled(age);
                    self.cue(heard.max(last_status), Cue::LastHeartbeat(slot));
                }
                Action::NotReady | Action::Recover => last_status = at,
                _ => {}
            }
            self.cue(at, Cue::Step(slot, position));
        }
    }

    fn introduce_nodes(&mut self) {
        for (key, zone) in self.cast.zones.iter().enumerate() {
            self.engine.add_healthy_nodes(ZoneKey(key), zone.bystanders);
        }
        for slot in 0..self.actors.len() {
            if !self.actors[slot].state.deleted {
                self.show_node(slot);
            }
        }
    }

    fn show_node(&mut self, slot: Slot) {
        let (role, actor) = (&self.cast.group(slot).role, &self.actors[slot]);
        let facts = NodeFacts {
            zone: role.zone,
            excluded: role.excluded,
            created: role.standing.created.unwrap_or(Time::ZERO),
            ready: actor.state.ready,
            status_posted: Some(actor.status_posted),
            tainted: actor.state.tainted,
            ready_changed: actor
                .history
                .changes
                .iter()
                .rfind(|(_, change)| matches!(change, Change::Unknown | Change::Sick))
                .map(|(at, _)| *at),
            rank: actor.rank,
        };
        self.engine.handle_node(self.now, NodeKey(slot), facts);
        if actor.renewing {
            self.renew(slot);
            self.engine.assume_renewing(NodeKey(slot));
        }
    }

    fn renew(&mut self, slot: Slot) {
        self.actors[slot].heartbeats += 1;
        self.engine.handle_lease(self.now, NodeKey(slot), Time(self.actors[slot].heartbeats));
    }

    fn next_turn(&mut self) -> Option<(Time, Turn)> {
        let cue = self.cues.first().map(|(at, ..)| (*at, Turn::Cue));
        if !self.running {
            return cue;
        }
        let begin = self.engine.next_pass().map(|at| (at, Turn::BeginPass));
        let end = self.pass.map(|(ends, _)| (ends, Turn::EndPass));
        let taint = self.engine.next_taint().map(|due| {
            if due > self.now && due != self.tick.0 {
                self.tick = (due, due + self.lag(TAINTER_TICK));
            }
            let at = if (self.tick.0..=self.tick.1).contains(&due) { self.tick.1 } else { due };
            let races = self.pass.is_some_and(|(_, races)| races);
            (at.max(self.tainter_held), if races { Turn::TaintInPass } else { Turn::Taint })
        });
        [cue, begin, end, taint].into_iter().flatten().min()
    }

    fn take_cue(&mut self) {
        let Some((_, _, cue)) = self.cues.pop_first() else { return };
        match cue {
            Cue::LastHeartbeat(slot) => {
                if std::mem::take(&mut self.actors[slot].renewing)
                    && !self.actors[slot].state.deleted
                {
                    self.actors[slot].last_heard = self.now;
                    self.renew(slot);
                }
            }
            Cue::Step(slot, position) => {
                self.step(slot, self.cast.group(slot).role.script[position].1)
            }
            Cue::CloudDeletes(slot) => self.step(slot, Action::DeleteNode),
            Cue::RepairBegins(slot) => self.begin_repair(slot),
            Cue::RepairEnds(slot) => self.end_repair(slot),
            Cue::Blackout(is_out) => {
                self.blackout = is_out;
                self.stop_controller();
                self.restart_fencer(self.now);
            }
            Cue::ControllerDown => self.stop_controller(),
            Cue::ControllerUp => self.start_controller(),
            Cue::Settled => self.settle(),
            Cue::HoldEnds(slot) => self.happen(slot, Change::HoldEnds),
            Cue::FencerLooks => self.fence_those_due(),
            Cue::PoweredOff(slot) => self.power_off(slot),
        }
    }

    fn step(&mut self, slot: Slot, action: Action) {
        if self.actors[slot].state.deleted && action != Action::Silence {
            return;
        }
        self.look_at(self.now);
        match action {
            // It is off until somebody unfences it.
            Action::NotReady | Action::Recover if self.actors[slot].fence == FenceState::Off => {}
            Action::Silence | Action::Terminate => {
                self.happen(slot, Change::Silent);
                self.actors[slot].terminated |= action == Action::Terminate;
                self.call_the_cloud(slot, self.now);
            }
            Action::NotReady | Action::Recover => {
                self.happen(
                    slot,
                    if action == Action::Recover { Change::Recovered } else { Change::Sick },
                );
                let actor = &mut self.actors[slot];
                (actor.renewing, actor.status_posted) = (true, actor.status_posted + Span(1));
                actor.fence = FenceState::Spared;
                self.show_node(slot);
                match action {
                    Action::Recover => self.call_off_repair(slot),
                    _ => self.await_repair(slot, self.now),
                }
            }
            Action::DeleteNode => {
                self.happen(slot, Change::Deleted);
                self.engine.handle_node_deleted(self.now, NodeKey(slot));
            }
            Action::Cordon => self.happen(slot, Change::Cordoned),
            Action::OutOfService => self.happen(slot, Change::Fenced),
            Action::RestartController => {}
        }
    }

    fn begin_pass(&mut self) {
        self.engine.begin_pass(self.now);
        for (&zone, _) in self.starved.iter().filter(|(_, until)| **until > self.now) {
            self.engine.assume_token_spent(zone, self.now);
        }
        let duration = self.carry_out();
        self.pass = Some(match self.settings.rules {
            Rules::Upstream => (self.now + duration, self.luck.race.flip(&mut self.rng)),
            Rules::Nodeloss => (self.now, false),
        });
    }

    fn end_pass(&mut self) {
        self.pass = None;
        self.engine.end_pass(self.now);
        self.carry_out();
    }

    fn taint(&mut self) {
        self.engine.taint_due(self.now);
        while let Some(action) = self.engine.poll_action() {
            self.record(action, self.now, Span::ZERO);
            if let NodeAction::AddTaint { node, .. } = action {
                let zone = self.cast.group(node.0).role.zone;
                if self.cast.zones[zone.0].counted == 0 && self.settings.rules == Rules::Upstream {
                    let until = self.now + self.lag(STARVATION);
                    self.starved.insert(zone, until);
                }
            }
        }
    }

    /// A change from outside the controller. Its writes still on their way land first.
    fn happen(&mut self, slot: Slot, change: Change) {
        let actor = &mut self.actors[slot];
        change.apply(&mut actor.state);
        for (at, _) in actor.history.changes.iter_mut().rev().take_while(|(at, _)| *at > self.now) {
            *at = self.now;
        }
        actor.history.changes.push((self.now, change));
    }

    fn cue(&mut self, at: Time, cue: Cue) {
        self.cues_made += 1;
        self.cues.insert((at, self.cues_made, cue));
    }

    fn lag(&mut self, longest: Span) -> Span {
        longest.scaled(self.luck.lag.draw(&mut self.rng))
    }

    fn finish(self) -> Course {
        let objection = self.lasting_objection();
        let mut histories: Vec<History> =
            self.actors.into_iter().map(|actor| actor.history).collect();
        for group in &self.cast.groups {
            histories[group.slots.clone()].sort_by_cached_key(|history| {
                let times: Vec<Time> = history.changes.iter().map(|(at, _)| *at).collect();
                // A taint that stays does more than an earlier one that is taken off again.
                let untainted = !history.state_at(Time::MAX).tainted.contains(&true);
                let fenced = history.powered_off().unwrap_or(Time::MAX);
                (fenced, untainted, history.first_taint().unwrap_or(Time::MAX), times)
            });
        }
        let turning_points: BTreeSet<Time> =
            (histories.iter().flat_map(|history| &history.changes))
                .filter(|(_, change)| !matches!(change, Change::Tainted(_) | Change::PodsMarked(_)))
                .map(|(at, _)| *at)
                .collect();
        let all_out = histories
            .iter()
            .try_fold(Time::ZERO, |latest, history| Some(latest.max(history.out_for_good()?)));
        Course {
            histories,
            paces: self.paces,
            turning_points: turning_points.into_iter().collect(),
            all_out,
            objection,
        }
    }
}
