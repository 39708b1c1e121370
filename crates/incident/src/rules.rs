//! Questions for the engine, each answered by driving it through a few steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use nodeloss_engine::{
    DatedTaint, Deletion, Eviction, Fault, Lifecycle, NodeAction, NodeFacts, NodeKey, Pace, PodKey,
    ZoneHealth, ZoneKey,
};
use nodeloss_model::{Ready, Settings, Span, Taint, Time, Toleration};

/// The least and the most time that each step takes for a lone node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delays {
    /// From the last heartbeat to Unknown.
    pub detection: (Span, Span),
    /// From Unknown, and from the kubelet's own Ready=False, to joining the zone's queue.
    after_unknown: (Span, Span),
    after_report: (Span, Span),
}

impl Delays {
    pub fn new(settings: &Settings) -> Self {
        let mut settings = settings.clone();
        settings.eviction_rate = 1.0;
        let both =
            |ready| [Span::ZERO, settings.monitor_period].map(|at| fail(&settings, ready, at));
        let ([soon, late], reported) = (both(Ready::True), both(Ready::False));
        Self {
            detection: (soon.0, late.0),
            after_unknown: (soon.1 - soon.0, late.1 - late.0),
            after_report: (reported[0].1, reported[1].1),
        }
    }

    pub fn queueing(&self, fault: Fault) -> (Span, Span) {
        if fault == Fault::Unreachable { self.after_unknown } else { self.after_report }
    }
}

fn facts(zone: usize, ready: Ready) -> NodeFacts {
    NodeFacts {
        zone: ZoneKey(zone),
        excluded: false,
        created: Time::MIN,
        ready: Some(ready),
        status_posted: None,
        tainted: [false; 2],
        ready_changed: None,
        rank: 0,
    }
}

/// When a node is marked Unknown and tainted, if it last reported `ready`, `phase` before a pass.
fn fail(settings: &Settings, ready: Ready, phase: Span) -> (Span, Span) {
    let mut engine = Lifecycle::new(settings, Time::ZERO + phase);
    engine.add_healthy_nodes(ZoneKey(0), 1);
    engine.handle_node(Time::ZERO, NodeKey(0), facts(0, ready));
    let mut detection = Span::ZERO;
    while let Some(now) = engine.next_pass() {
        engine.begin_pass(now);
        engine.end_pass(now);
        engine.taint_due(now);
        while let Some(action) = engine.poll_action() {
            match action {
                NodeAction::MarkUnknown { .. } => detection = now - Time::ZERO,
                NodeAction::AddTaint { .. } => return (detection, now - Time::ZERO),
                _ => {}
            }
        }
    }
    (detection, detection)
}

/// A node that is not Ready.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DownNode {
    pub zone: usize,
    pub excluded: bool,
    pub fault: Fault,
    pub is_tainted: bool,
    pub since: Option<Time>,
}

/// What the engine needs to know of a zone, besides its down nodes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ZoneFacts {
    /// Counted nodes that are Ready.
    pub healthy: usize,
    pub token_spent: Option<Time>,
}

#[derive(Debug, Clone)]
pub(crate) struct Queue {
    pub health: ZoneHealth,
    pub pace: Pace,
    /// The waiting nodes, by their position, each with its turn. Empty at rate 0.
    pub turns: Vec<(usize, Time)>,
}

/// Each zone's queue from `now` on, if nothing else fails or returns.
pub(crate) fn queues(
    settings: &Settings,
    now: Time,
    zones: &[ZoneFacts],
    down_nodes: &[DownNode],
) -> Vec<Queue> {
    let mut engine = Lifecycle::new(settings, now);
    for (key, zone) in zones.iter().enumerate() {
        engine.add_healthy_nodes(ZoneKey(key), zone.healthy);
    }
    for (key, down_node) in down_nodes.iter().enumerate() {
        let ready = if down_node.fault == Fault::NotReady { Ready::False } else { Ready::Unknown };
        let facts = NodeFacts {
            excluded: down_node.excluded,
            tainted: Fault::ALL.map(|fault| down_node.is_tainted && fault == down_node.fault),
            ready_changed: down_node.since,
            ..facts(down_node.zone, ready)
        };
        engine.handle_node(now, NodeKey(key), facts);
        engine.assume_renewing(NodeKey(key));
    }
    engine.resume(now);
    engine.begin_pass(now);
    engine.end_pass(now);
    let mut queues = Vec::new();
    for (key, zone) in zones.iter().enumerate() {
        zone.token_spent.into_iter().for_each(|at| engine.assume_token_spent(ZoneKey(key), at));
        let health = engine.zone_health(ZoneKey(key));
        queues.push(Queue { health, pace: Pace::Normal, turns: Vec::new() });
    }
    let mut at = now;
    for _ in 0..=down_nodes.len() {
        while let Some(action) = engine.poll_action() {
            match action {
                NodeAction::PaceChanged { zone, pace, .. } => queues[zone.0].pace = pace,
                NodeAction::AddTaint { node, .. } => {
                    queues[down_nodes[node.0].zone].turns.push((node.0, at));
                }
                _ => {}
            }
        }
        let Some(next) = engine.next_taint() else { break };
        at = next;
        engine.taint_due(at);
    }
    queues
}

/// The time between two taints. `None` at rate 0.
pub(crate) fn interval(settings: &Settings, pace: Pace) -> Option<Span> {
    let rate = pace.rate(settings);
    (rate > 0.0).then(|| Span::from_secs_f64(1.0 / rate))
}

/// How late a healthy controller can be while it marks so many pods. Generous, since it decides
/// when to blame the controller.
pub(crate) fn allowed_lag(settings: &Settings, pods: usize) -> Span {
    let writes = Span::from_secs_f64(2.0 * pods as f64 / settings.api_qps);
    Span::secs(5) + settings.monitor_period * 2 + writes
}

/// A NoExecute taint's time on a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TaintPeriod {
    pub taint: Taint,
    pub from: Time,
    /// It came at `from` or at any time before.
    pub is_undated: bool,
    pub until: Option<Time>,
}

/// What has happened to a pod and its node, as far as its countdown goes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CountdownInput<'a> {
    pub taint_periods: &'a [TaintPeriod],
    pub restarts: &'a [Time],
    pub bound: Time,
    /// Each list of tolerations that it has had, from when on, in order.
    pub tolerations: &'a [(Time, Arc<[Toleration]>)],
}

/// The countdown that is running at `moment`, whether or not its time is up.
pub(crate) fn deadline(
    settings: &Settings,
    CountdownInput { taint_periods, restarts, bound, tolerations }: CountdownInput<'_>,
    moment: Time,
) -> Option<(Time, Deletion)> {
    let (node, pod) = (NodeKey(0), PodKey(0));
    let changes = taint_periods
        .iter()
        .flat_map(|taint_period| [Some(taint_period.from), taint_period.until])
        .flatten();
    let changes =
        changes.chain(restarts.iter().copied()).chain(tolerations.iter().map(|version| version.0));
    let changes: BTreeSet<Time> = changes.chain([bound]).filter(|at| *at <= moment).collect();
    let mut engine = Eviction::new(settings.rules);
    for &at in changes.range(bound..) {
        if restarts.contains(&at) {
            engine = Eviction::new(settings.rules);
        }
        let is_on = |taint_period: &&TaintPeriod| {
            taint_period.from <= at && taint_period.until.is_none_or(|until| at < until)
        };
        let taints = taint_periods
            .iter()
            .filter(is_on)
            .map(|taint_period| dated(taint_period, taint_periods));
        engine.handle_taints(at, node, taints.collect());
        let (_, current) =
            tolerations.iter().rfind(|version| version.0 <= at).or(tolerations.first())?;
        engine.handle_pod(at, pod, node, bound, current.clone());
    }
    engine.countdown(pod).cloned()
}

/// The period of the other fault that this one took over from.
pub(crate) fn swapped_from<'a>(
    taint_period: &TaintPeriod,
    all: &'a [TaintPeriod],
) -> Option<&'a TaintPeriod> {
    let fault = Fault::from_key(&taint_period.taint.key)?;
    all.iter().find(|old| {
        Fault::from_key(&old.taint.key).is_some_and(|other| other != fault)
            && old.from < taint_period.from
            && old.until.is_none_or(|until| until >= taint_period.from)
    })
}

fn dated(taint_period: &TaintPeriod, all: &[TaintPeriod]) -> DatedTaint {
    let TaintPeriod { taint, from, .. } = taint_period;
    match swapped_from(taint_period, all) {
        Some(old) => dated(old, all).swapped_for(taint, *from),
        None => DatedTaint::new(taint, *from),
    }
}
