//! One trial of the node lifecycle engine on a virtual clock, against the scenario's kubelets.

mod fencing;
mod provider;
mod rescue;
mod restarts;
mod writes;

use std::collections::BTreeSet;

use fastrand::Rng;
use nodeloss_engine::{Fault, Lifecycle, NodeAction, NodeFacts, NodeKey, ZoneKey};
use nodeloss_index::{Kubelet, NodeState};
use nodeloss_model::{Action, Ready, Rules, Settings, Span, Time};
use rustc_hash::FxHashMap;

use super::draws::{Ages, NodeDraws, Order};
use super::{Change, NodeTimeline, NodeTrial, PaceChange};
use crate::scenario::NodeScenario;
pub(crate) use fencing::FENCE_TAKES;
use fencing::{FenceState, Fencer};
use rescue::{RescueState, Rescuer};

/// The tainter looks for a token this often.
const TAINTER_TICK: Span = Span(100);
/// In a zone of excluded nodes, those already tainted compete for each token, so the others' wait
/// has no bound. This stands in for one.
pub(crate) const STARVATION: Span = Span::secs(120);

/// A watch that keeps failing waits twice as long each time, up to 60 s (`client-go/tools/cache/reflector.go`).
/// The kubelet then corrects its pods' status within 10 s (`pkg/kubelet/status/status_manager.go`).
const RECONNECTION: Span = Span::secs(70);

/// At one instant, events come in the order in which they were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    LastHeartbeat(usize),
    /// The step at this position in the node's steps.
    Step(usize, usize),
    CloudDeletes(usize),
    RepairBegins(usize),
    RepairEnds(usize),
    /// The control plane fails, or returns.
    Outage(bool),
    ControllerDown,
    ControllerUp,
    /// Kubelets have had time to return since the restart.
    Settled,
    FencerLooks,
    RescuerLooks,
    PoweredOff(usize),
    HoldEnds(usize),
    /// A mass failure has been over for long enough to mark the pods that it left Ready.
    MarkLastPods,
}

/// What comes first at one instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Event,
    BeginPass,
    TaintInPass,
    EndPass,
    Taint,
}

struct Simulation<'a> {
    settings: &'a Settings,
    scenario: &'a NodeScenario,
    draws: NodeDraws,
    rng: Rng,
    engine: Lifecycle<'a>,
    nodes: Vec<SimulatedNode>,
    events: BTreeSet<(Time, usize, Event)>,
    events_planned: usize,
    paces: Vec<PaceChange>,
    now: Time,
    running: bool,
    outage: bool,
    /// When the current pass ends, and whether the tainter gets in before that.
    pass: Option<(Time, bool)>,
    /// No taint lands before this.
    tainter_held: Time,
    /// When the next token comes, and the tick that finds it.
    tick: (Time, Time),
    starved: FxHashMap<ZoneKey, Time>,
    fencer: Option<Fencer>,
    rescuer: Rescuer,
    /// The nodes that have pods which a mass failure left Ready.
    left_ready: Vec<usize>,
}

struct SimulatedNode {
    timeline: NodeTimeline,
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
    rescue: RescueState,
    /// For a rescue: since when its present silence has been timed.
    quiet_since: Time,
}

pub(crate) fn simulate(
    settings: &Settings,
    scenario: &NodeScenario,
    draws: NodeDraws,
) -> NodeTrial {
    // Early enough for a pass to have seen each node before its last heartbeat.
    let last_heard = scenario.groups.iter().filter_map(|group| group.class.initial.last_heard);
    let earliest = last_heard.fold(Time::ZERO - settings.heartbeat_interval, Time::min);
    let periods = (Time::ZERO - earliest).0 / settings.monitor_period.0 + 2;
    let first_pass = Time::ZERO - settings.monitor_period * periods + draws.phase;
    let mut simulation = Simulation {
        settings,
        scenario,
        draws,
        rng: Rng::with_seed(draws.seed),
        engine: Lifecycle::new(settings, first_pass),
        nodes: Vec::with_capacity(scenario.len()),
        events: BTreeSet::new(),
        events_planned: 0,
        paces: Vec::new(),
        now: first_pass,
        running: settings.controllers.node_lifecycle(),
        outage: false,
        pass: None,
        tainter_held: Time::ZERO,
        tick: (Time::MIN, Time::MIN),
        starved: FxHashMap::default(),
        fencer: None,
        rescuer: Rescuer::default(),
        left_ready: Vec::new(),
    };
    simulation.set_up();
    while let Some((now, turn)) = simulation.next_turn() {
        simulation.now = now;
        match turn {
            Turn::Event => simulation.take_event(),
            Turn::BeginPass => simulation.begin_pass(),
            Turn::EndPass => simulation.end_pass(),
            Turn::TaintInPass | Turn::Taint => simulation.taint(),
        }
    }
    simulation.finish()
}

impl Simulation<'_> {
    fn set_up(&mut self) {
        let scenario = self.scenario;
        for node in 0..scenario.len() {
            self.add_node(node);
        }
        for &(at, is_out) in &scenario.outages {
            self.plan(at, Event::Outage(is_out));
        }
        for &at in &scenario.restarts {
            self.plan(at, Event::ControllerDown);
        }
        self.start_fencer();
        self.introduce_nodes();
        self.engine.resume(self.now);
        let mut taints: Vec<(Time, ZoneKey)> = (scenario.groups.iter())
            .filter_map(|group| {
                Some((group.class.initial.tainted.into_iter().max()??, group.class.zone))
            })
            .collect();
        taints.sort();
        for (at, zone) in taints {
            self.engine.assume_token_spent(zone, at);
        }
        self.write_decisions();
    }

    fn add_node(&mut self, node: usize) {
        let group = self.scenario.group(node);
        let mut initial = group.class.initial;
        if self.draws.clocks_are_slow
            && initial.last_heard.is_some()
            && !group.class.steps.iter().any(|(_, action)| action.is_failure())
        {
            initial.last_heard = None;
            initial.state.kubelet = if initial.state.ready == Some(Ready::True) {
                Kubelet::Healthy
            } else {
                Kubelet::NotReady
            };
        }
        let taints = Fault::ALL.into_iter().zip(initial.tainted);
        let mut changes: Vec<_> =
            taints.filter_map(|(fault, at)| Some((at?, Change::Tainted(fault)))).collect();
        changes.sort_by_key(|(at, _)| *at);
        self.nodes.push(SimulatedNode {
            timeline: NodeTimeline {
                start: NodeState { tainted: [false; 2], ..initial.state },
                changes,
            },
            state: initial.state,
            rank: match self.draws.order {
                Order::Forward => node as u64,
                Order::Backward => !(node as u64),
                Order::Shuffled => self.rng.u64(..),
            },
            renewing: initial.state.kubelet != Kubelet::Silent || initial.last_heard.is_some(),
            terminated: false,
            under_repair: false,
            heartbeats: 0,
            status_posted: Time::ZERO,
            last_heard: Time::ZERO,
            fence: FenceState::NotDue,
            rescue: RescueState::NotDue,
            quiet_since: Time::MIN,
        });
        if let Some(at) = initial.last_heard {
            self.plan(at, Event::LastHeartbeat(node));
        }
        if let Some(at) = initial.held_until {
            self.plan(at, Event::HoldEnds(node));
        }
        if let Some(since) = group.class.repair.and_then(|repair| repair.since) {
            self.await_repair(node, since);
        }
        let mut last_status = Time::MIN;
        for (position, &(at, action)) in group.class.steps.iter().enumerate() {
            match action {
                Action::Silence | Action::Terminate => {
                    let age = match self.draws.ages {
                        _ if self.scenario.exact_heartbeats => 0.0,
                        Ages::Oldest(count) => f64::from(node - group.positions.start < count),
                        Ages::Drawn(sampling) => sampling.draw(&mut self.rng),
                    };
                    let heard = at - self.settings.heartbeat_interval.scaled(age);
                    self.plan(heard.max(last_status), Event::LastHeartbeat(node));
                }
                Action::NotReady | Action::Recover => last_status = at,
                _ => {}
            }
            self.plan(at, Event::Step(node, position));
        }
    }

    fn introduce_nodes(&mut self) {
        for (key, zone) in self.scenario.zones.iter().enumerate() {
            self.engine.add_healthy_nodes(ZoneKey(key), zone.unaffected);
        }
        for node in 0..self.nodes.len() {
            if !self.nodes[node].state.deleted {
                self.show_node(node);
            }
        }
    }

    fn show_node(&mut self, node: usize) {
        let (class, simulated) = (&self.scenario.group(node).class, &self.nodes[node]);
        let facts = NodeFacts {
            zone: class.zone,
            excluded: class.excluded,
            created: class.initial.created.unwrap_or(Time::ZERO),
            ready: simulated.state.ready,
            status_posted: Some(simulated.status_posted),
            tainted: simulated.state.tainted,
            ready_changed: simulated
                .timeline
                .changes
                .iter()
                .rfind(|(_, change)| matches!(change, Change::Unknown | Change::NotReady))
                .map(|(at, _)| *at),
            rank: simulated.rank,
        };
        self.engine.handle_node(self.now, NodeKey(node), facts);
        if simulated.renewing {
            self.renew(node);
            self.engine.assume_renewing(NodeKey(node));
        }
    }

    fn renew(&mut self, node: usize) {
        self.nodes[node].heartbeats += 1;
        self.engine.handle_lease(self.now, NodeKey(node), Time(self.nodes[node].heartbeats));
    }

    fn next_turn(&mut self) -> Option<(Time, Turn)> {
        let event = self.events.first().map(|(at, ..)| (*at, Turn::Event));
        if !self.running {
            return event;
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
        [event, begin, end, taint].into_iter().flatten().min()
    }

    fn take_event(&mut self) {
        let Some((_, _, event)) = self.events.pop_first() else { return };
        match event {
            Event::LastHeartbeat(node) => {
                if std::mem::take(&mut self.nodes[node].renewing) && !self.nodes[node].state.deleted
                {
                    self.nodes[node].last_heard = self.now;
                    self.renew(node);
                }
            }
            Event::Step(node, position) => {
                self.step(node, self.scenario.group(node).class.steps[position].1)
            }
            Event::CloudDeletes(node) => self.step(node, Action::DeleteNode),
            Event::RepairBegins(node) => self.begin_repair(node),
            Event::RepairEnds(node) => self.end_repair(node),
            Event::Outage(is_out) => {
                self.outage = is_out;
                self.stop_controller();
                self.restart_fencer(self.now);
                self.restart_rescuer();
            }
            Event::ControllerDown => self.stop_controller(),
            Event::ControllerUp => self.start_controller(),
            Event::Settled => self.settle(),
            Event::HoldEnds(node) => self.change_node(node, Change::HoldEnds),
            Event::MarkLastPods => self.mark_last_pods(),
            Event::FencerLooks => self.fence_those_due(),
            Event::RescuerLooks => self.rescue_those_due(),
            Event::PoweredOff(node) => self.power_off(node),
        }
    }

    fn step(&mut self, node: usize, action: Action) {
        if self.nodes[node].state.deleted && action != Action::Silence {
            return;
        }
        self.look_at(self.now);
        match action {
            // It is off until somebody unfences it.
            Action::NotReady | Action::Recover if self.nodes[node].fence == FenceState::Off => {}
            Action::Silence | Action::Terminate => {
                if self.nodes[node].state.kubelet != Kubelet::Silent {
                    let heard = self.nodes[node].last_heard;
                    self.nodes[node].quiet_since = heard;
                    self.await_rescue(node, heard);
                }
                self.change_node(node, Change::Silent);
                self.nodes[node].terminated |= action == Action::Terminate;
                self.await_cloud_deletion(node, self.now);
            }
            Action::NotReady | Action::Recover => {
                let change = match action {
                    Action::Recover => Change::Recovered(self.longest_reconnection(node)),
                    _ => Change::NotReady,
                };
                self.change_node(node, change);
                let simulated = &mut self.nodes[node];
                (simulated.renewing, simulated.status_posted) =
                    (true, simulated.status_posted + Span(1));
                simulated.fence = FenceState::NotDue;
                self.call_off_rescue(node);
                self.show_node(node);
                match action {
                    Action::Recover => self.call_off_repair(node),
                    _ => self.await_repair(node, self.now),
                }
            }
            Action::DeleteNode => {
                self.change_node(node, Change::Deleted);
                self.engine.handle_node_deleted(self.now, NodeKey(node));
                self.look_for_rescues(self.now);
            }
            Action::Cordon => self.change_node(node, Change::Cordoned),
            Action::OutOfService => self.change_node(node, Change::Fenced),
            Action::RestartController => {}
        }
    }

    /// For a node that returns now. One that its provider has restarted lists its pods at once.
    fn longest_reconnection(&self, node: usize) -> Span {
        let SimulatedNode { state, timeline, .. } = &self.nodes[node];
        if self.scenario.exact_heartbeats || state.kubelet != Kubelet::Silent {
            return Span::ZERO;
        }
        let mut changes = timeline.changes.iter();
        match changes.rfind(|(_, change)| matches!(change, Change::Silent | Change::Repairing)) {
            Some((_, Change::Repairing)) => Span::ZERO,
            Some((since, _)) => RECONNECTION.min((self.now - *since) * 2),
            None => RECONNECTION,
        }
    }

    fn begin_pass(&mut self) {
        self.engine.begin_pass(self.now);
        for (&zone, _) in self.starved.iter().filter(|(_, until)| **until > self.now) {
            self.engine.assume_token_spent(zone, self.now);
        }
        let duration = self.write_decisions();
        self.pass = Some(match self.settings.rules {
            Rules::Upstream => (self.now + duration, self.draws.race.flip(&mut self.rng)),
            Rules::Nodeloss => (self.now, false),
        });
    }

    fn end_pass(&mut self) {
        self.pass = None;
        self.engine.end_pass(self.now);
        if !self.left_ready.is_empty() && !self.engine.is_mass_failure(self.now) {
            self.plan(self.now + Lifecycle::settling_time(self.settings), Event::MarkLastPods);
        }
        self.write_decisions();
    }

    fn mark_last_pods(&mut self) {
        if self.running && !self.engine.is_mass_failure(self.now) {
            for node in std::mem::take(&mut self.left_ready) {
                if self.nodes[node].state.kubelet == Kubelet::Silent {
                    self.change_node(node, Change::PodsMarked(Span::secs(1)));
                }
            }
        }
    }

    fn taint(&mut self) {
        self.engine.taint_due(self.now);
        while let Some(action) = self.engine.poll_action() {
            self.record(action, self.now, Span::ZERO);
            if let NodeAction::AddTaint { node, .. } = action {
                let zone = self.scenario.group(node.0).class.zone;
                if self.scenario.zones[zone.0].counted == 0
                    && self.settings.rules == Rules::Upstream
                {
                    let until = self.now + self.lag(STARVATION);
                    self.starved.insert(zone, until);
                }
            }
        }
    }

    /// A change from outside the controller. Its writes still on their way land first.
    fn change_node(&mut self, node: usize, change: Change) {
        let simulated = &mut self.nodes[node];
        change.apply(&mut simulated.state);
        for (at, _) in
            simulated.timeline.changes.iter_mut().rev().take_while(|(at, _)| *at > self.now)
        {
            *at = self.now;
        }
        simulated.timeline.changes.push((self.now, change));
    }

    fn plan(&mut self, at: Time, event: Event) {
        self.events_planned += 1;
        self.events.insert((at, self.events_planned, event));
    }

    fn lag(&mut self, longest: Span) -> Span {
        longest.scaled(self.draws.lag.draw(&mut self.rng))
    }

    fn finish(self) -> NodeTrial {
        let objection = self.lasting_objection();
        let obstacle = self.rescuer.obstacle;
        let timelines = self.nodes.into_iter().map(|node| node.timeline).collect();
        NodeTrial { obstacle, ..NodeTrial::new(self.scenario, timelines, self.paces, objection) }
    }
}
