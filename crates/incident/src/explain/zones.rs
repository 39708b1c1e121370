//! Each zone's arithmetic and queue, and when the controller should have acted.

use std::collections::BTreeMap;

use nodeloss_engine::{Fault, Pace, ZoneHealth};
use nodeloss_model::{Effect, Node, NodeId, Ready, Rules, Settings, Span, Time, count};

use super::{Analysis, ZoneReport, ZoneState};
use crate::history::{Fact, What};
use crate::observation::NodeStatus;
use crate::rules::{DownNode, Queue, ZoneFacts, allowed_lag, interval, queues};
use crate::{History, Observation, Window};

pub(super) struct Zones {
    pub queues: Vec<Queue>,
    /// The same, if each silent node were already marked Unknown.
    pub outlook: Vec<Queue>,
    /// For the nodes that wait for a taint, and for the silent ones that would.
    pub turns: BTreeMap<NodeId, Turn>,
    /// By zone: when its queue should have moved at the latest, if that is past.
    pub stalled: Vec<Option<Time>>,
    /// The last time that every node's grace period began again.
    pub fresh_start: Time,
    /// How late the controller may be, with so many pods to mark.
    pub allowed_lag: Span,
    /// If every worker is silent: how many stopped together, and how far apart.
    pub stopped_together: Option<(usize, Span)>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    pub window: Window,
    /// From 1, where the queue has an order.
    pub place: Option<usize>,
    pub waiting: usize,
}

/// When it got its `not-ready` or `unreachable` NoExecute taint, if it has one.
pub(super) fn fault_tainted(node: &Node) -> Option<Option<Time>> {
    let taints = node.taints.iter().filter(|(taint, _)| {
        taint.effect == Effect::NoExecute && Fault::from_key(&taint.key).is_some()
    });
    taints.map(|(_, added)| *added).max()
}

impl Zones {
    pub fn new(observation: &Observation<'_>, history: &History) -> Self {
        let (settings, now) = (observation.index.settings, observation.now);
        let restarted = history.restarts().into_iter().max().unwrap_or(Time::MIN);
        let nodes = || observation.nodes().map(|(_, node, _)| node);
        let ready_since =
            || nodes().filter(|node| node.ready == Some(Ready::True)).map(|it| it.ready_changed);
        let deletions =
            history.nodes.values().flat_map(|timeline| timeline.all(What::Gone).map(Fact::time));
        // A recovery or a deletion can change the rate, and a new token bucket starts empty.
        let lifted = ready_since().flatten().chain(deletions).fold(restarted, Time::max);
        let mut last_taint = vec![None; observation.zones.len()];
        let mut last_change = vec![None; observation.zones.len()];
        for (_, node, status) in observation.nodes().filter(|(.., status)| status.is_down) {
            last_taint[status.zone] = last_taint[status.zone].max(fault_tainted(node).flatten());
            last_change[status.zone] = last_change[status.zone].max(node.ready_changed);
        }
        let lost = observation.nodes().filter(|(.., status)| status.is_lost());
        let allowed_lag =
            allowed_lag(settings, lost.map(|(id, ..)| observation.index.pods_on[id].len()).sum());

        let (present, _) = play(observation, false, now, &last_taint);
        let mut zones = Self {
            outlook: play(observation, true, now, &last_taint).0,
            turns: BTreeMap::new(),
            stalled: Vec::new(),
            // The first node to return from a whole outage gives all the others a new grace period.
            fresh_start: restarted.max(ready_since().min().flatten().unwrap_or(Time::MIN)),
            allowed_lag,
            stopped_together: stopped_together(observation),
            queues: present,
        };
        for (zone, queue) in zones.queues.iter().enumerate() {
            let quiet_since =
                last_change[zone].map(|at| last_taint[zone].unwrap_or(at).max(at).max(lifted));
            // A token can be wasted. A zone of excluded nodes has no bound, and nodeloss's
            // controller waits for silent nodes that would halt the zone.
            let due = quiet_since.zip(interval(settings, queue.pace)).map(|(at, gap)| at + gap * 2);
            let is_bound = queue.health.nodes > 0
                && (settings.rules == Rules::Upstream || zones.outlook[zone].pace == queue.pace);
            zones.stalled.push(due.filter(|due| is_bound && now > *due + allowed_lag));
        }
        let emptied = |zone: usize| {
            let is_slowed = zones.queues[zone].pace == Pace::Slowed;
            last_taint[zone].max(Some(lifted)).max(last_change[zone].filter(|_| is_slowed))
        };
        let emptied: Vec<_> = (0..observation.zones.len()).map(emptied).collect();
        zones.find_turns(observation, &last_taint, &emptied);
        zones
    }

    /// When a silent node is marked Unknown.
    pub fn detection(&self, observation: &Observation<'_>, node: NodeId) -> Option<Window> {
        let heard = observation.statuses[node].heard?;
        Some(Window::after(heard.max(self.fresh_start), observation.delays.detection))
    }

    fn find_turns(
        &mut self,
        observation: &Observation<'_>,
        soonest: &[Option<Time>],
        latest: &[Option<Time>],
    ) {
        let (settings, delays) = (observation.index.settings, observation.delays);
        // When a node joins its queue.
        let joins = |id: NodeId| {
            let node = observation.index.node(id);
            match node.ready.and_then(Fault::of) {
                Some(fault) => Some(Window::after(node.ready_changed?, delays.queueing(fault))),
                None => {
                    let (detection, lag) =
                        (self.detection(observation, id)?, delays.queueing(Fault::Unreachable));
                    Some(Window::new(detection.0.0 + lag.0, detection.1.0 + lag.1))
                }
            }
        };
        let mut turns = BTreeMap::new();
        for with_silent in [true, false] {
            let counts = |status: &NodeStatus| status.is_down || with_silent && status.is_silent;
            let members = observation
                .index
                .node_ids()
                .zip(&observation.statuses)
                .filter(|(_, status)| counts(status));
            let all_in = members.filter_map(|(id, _)| joins(id)).map(|window| window.1.0).max();
            let late_start = all_in.unwrap_or(observation.now).max(observation.now);
            let (soon, ids) = play(observation, with_silent, observation.now, soonest);
            let (late, _) = play(observation, with_silent, late_start, latest);
            for (soon, late) in soon.iter().zip(&late) {
                let (waiting, is_ordered) = (soon.turns.len(), settings.rules == Rules::Nodeloss);
                for (place, (down_node, _)) in soon.turns.iter().enumerate() {
                    let id = ids[*down_node];
                    let is_known = is_ordered && observation.statuses[id].is_down;
                    let (first, last) = if is_known { (place, place) } else { (0, waiting - 1) };
                    let earliest =
                        joins(id).map_or(Time::MIN, |window| window.0.0).max(soon.turns[first].1);
                    // The tainter looks for a token ten times a second.
                    let latest = late.turns[last].1 + Span(100) * last as i64 + Span::secs(1);
                    let place = is_known.then_some(place + 1);
                    if observation.statuses[id].is_down != with_silent {
                        turns.insert(
                            id,
                            Turn { window: Window::new(earliest, latest), place, waiting },
                        );
                    }
                }
            }
        }
        self.turns = turns;
    }
}

/// The queues from `now` on, and the id of each down node in them.
fn play(
    observation: &Observation<'_>,
    with_silent: bool,
    now: Time,
    spent: &[Option<Time>],
) -> (Vec<Queue>, Vec<NodeId>) {
    let mut zones: Vec<_> =
        spent.iter().map(|at| ZoneFacts { healthy: 0, token_spent: *at }).collect();
    let (mut down_nodes, mut ids) = (Vec::new(), Vec::new());
    for (id, node, status) in observation.nodes() {
        let excluded = node.excluded_from_zone_health();
        let expected = (with_silent && status.is_silent).then_some(Fault::Unreachable);
        let Some(fault) = node.ready.and_then(Fault::of).or(expected) else {
            zones[status.zone].healthy += usize::from(!excluded);
            continue;
        };
        let since = if status.is_down { node.ready_changed } else { Some(now) };
        let is_tainted = fault_tainted(node).is_some();
        down_nodes.push(DownNode { zone: status.zone, excluded, fault, is_tainted, since });
        ids.push(id);
    }
    (queues(observation.index.settings, now, &zones, &down_nodes), ids)
}

/// Control-plane nodes often reach the API server by another path, so they may be spared.
fn stopped_together(observation: &Observation<'_>) -> Option<(usize, Span)> {
    let has_workers = observation.nodes().any(|(_, node, _)| !node.is_control_plane());
    let counts = |node: &Node| !has_workers || !node.is_control_plane();
    let statuses =
        || observation.nodes().filter(|(_, node, _)| counts(node)).map(|(.., status)| status);
    if statuses().any(|status| status.heard.is_some() && !status.is_silent) {
        return None;
    }
    let last = statuses().filter_map(|status| status.heard).max()?;
    let reach = observation.index.settings.heartbeat_interval.scaled(1.5);
    let together = || statuses().filter_map(|status| status.heard).filter(|at| last - *at <= reach);
    let nodes = together().count();
    (nodes > 1 && nodes * 2 > statuses().count()).then_some((nodes, last - together().min()?))
}

impl Analysis<'_> {
    pub(super) fn zone_reports(&self) -> BTreeMap<String, ZoneReport> {
        let (observation, settings) = (self.observation, self.observation.index.settings);
        let report = |(zone, name): (usize, &String)| {
            let (queue, outlook) = (&self.zones.queues[zone], &self.zones.outlook[zone]);
            let silent = outlook.health.not_ready - queue.health.not_ready;
            let mut why = describe_rate(queue, settings);
            if silent > 0 && outlook.pace != queue.pace {
                let then = describe_rate(outlook, settings);
                why +=
                    &format!(". Counting the {}, it will be {then}", count(silent, "silent node"));
            }
            let ZoneHealth { nodes, not_ready: down } = queue.health;
            (
                name.clone(),
                ZoneReport { state: state(queue.pace, settings), nodes, down, why, silent },
            )
        };
        observation.zones.iter().enumerate().map(report).collect()
    }
}

pub(super) fn state(pace: Pace, settings: &Settings) -> ZoneState {
    match (pace, interval(settings, pace)) {
        (Pace::AllZonesDown, _) => ZoneState::AllZonesDown,
        (_, None) => ZoneState::Halted,
        (Pace::Slowed, _) => ZoneState::Slowed,
        _ => ZoneState::Normal,
    }
}

fn describe_rate(Queue { health, pace, .. }: &Queue, settings: &Settings) -> String {
    let ZoneHealth { nodes, not_ready } = *health;
    if nodes == 0 {
        return "all its nodes are labelled exclude-disruption, so eviction is never slowed or \
                halted"
            .to_owned();
    }
    let sum = format!("{not_ready} of {nodes} down, {}%", not_ready * 100 / nodes);
    match (pace, interval(settings, *pace)) {
        (Pace::AllZonesDown, _) => {
            format!("{sum}, like every other zone: no more nodes are tainted until one recovers")
        }
        (Pace::Halted, _) => {
            format!(
                "{sum}, in a small zone: eviction is halted until {}",
                what_resumes_eviction(*health, settings)
            )
        }
        (_, None) => format!("{sum}: its eviction rate is set to 0"),
        (Pace::Slowed, Some(gap)) => {
            format!("{sum}, in a large zone: eviction is slowed to one taint every {gap}")
        }
        (_, Some(gap)) if not_ready == nodes => {
            format!("{sum}: a zone that is fully down gets the normal rate, one taint every {gap}")
        }
        (_, Some(gap)) => format!("{sum}: at most one taint every {gap}"),
    }
}

/// What would let eviction resume in a halted zone.
fn what_resumes_eviction(
    ZoneHealth { nodes, not_ready }: ZoneHealth,
    settings: &Settings,
) -> String {
    let fewest = |shrinks: bool| {
        let after = |gone: usize| ZoneHealth {
            nodes: nodes - if shrinks { gone } else { 0 },
            not_ready: not_ready - gone,
        };
        (1..not_ready).find(|gone| after(*gone).pace(settings) != Pace::Halted).unwrap_or(not_ready)
    };
    match (fewest(false), fewest(true)) {
        (1, 1) => "one node recovers or is deleted".to_owned(),
        (1, deleted) => format!("one node recovers, or {deleted} are deleted"),
        (back, deleted) => format!("{back} nodes recover, or {deleted} are deleted"),
    }
}
