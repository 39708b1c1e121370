//! The windows for the existing nodes and pods, and for the zones.

use std::cmp::{max_by_key, min_by_key};
use std::mem::discriminant;
use std::ops::Range;

use nodeloss_engine::Pace;
use nodeloss_index::PrerequisiteKind;
use nodeloss_model::{OUT_OF_SERVICE, PodId, Ready, Span, Time, Webhook};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::json::{Event, Kind};
use super::windows::{Breaks, Trace, Window, windows};
use crate::nodes::{Change, NodeTimeline, PaceChange};
use crate::pods::{Batch, Deletion, Eviction, PodStatus, ResolvedScenario};

/// Pairs of a timeline and a batch of pods to trace, in one class of nodes.
const EFFORT: usize = 250_000;

/// What a pod's events depend on, beside its node.
#[derive(Default)]
pub(crate) struct PodFacts {
    /// Whether some Service lists it while it is Ready, and whether one lists it regardless.
    pub listed: FxHashMap<PodId, [bool; 2]>,
    /// Trials in which its own workload, and not its node alone, decided what became of it.
    pub more_traces: FxHashMap<PodId, Vec<PodTrace>>,
    /// A lost webhook has a say in these pods' events, so only those trials count.
    pub may_be_refused: FxHashSet<PodId>,
    /// A webhook that covers Nodes never comes back.
    pub taints_are_refused: bool,
}

impl PodFacts {
    pub fn extend(&mut self, other: Self) {
        for (pod, [while_ready, regardless]) in other.listed {
            let listed = self.listed.entry(pod).or_default();
            *listed = [listed[0] || while_ready, listed[1] || regardless];
        }
        self.more_traces.extend(other.more_traces);
        self.may_be_refused.extend(other.may_be_refused);
        self.taints_are_refused |= other.taints_are_refused;
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodTrace {
    pub events: Trace,
    /// When it leaves Services of each kind in [`PodFacts::listed`].
    delisted: [Vec<Time>; 2],
}

pub(crate) fn events(scenario: &ResolvedScenario<'_>, facts: &mut PodFacts) -> Vec<Event> {
    let (index, mut events) = (scenario.index, zone_events(scenario));
    let add_pod = |events: &mut Vec<Event>, pod: PodId, windows: &PodWindows| {
        let listed = facts.listed.get(&pod).copied().unwrap_or_default();
        let delisted = windows
            .delisted
            .iter()
            .zip(listed)
            .filter(|(_, listed)| *listed)
            .flat_map(|(windows, _)| windows);
        let (name, workload) = (index.pod(pod).name.to_string(), &index.workload(pod).title);
        let event = |window: &Window| Event {
            workload: Some(workload.clone()),
            ..window.event(name.clone())
        };
        events.extend(windows.events.iter().chain(delisted).map(event));
    };
    for (id, group) in scenario.nodes.scenario.groups.iter().enumerate() {
        let trials = scenario.nodes.trials.iter();
        let timelines: FxHashSet<&NodeTimeline> =
            trials.flat_map(|trial| &trial.timelines[group.positions.clone()]).collect();
        let traces: Vec<Trace> = timelines.iter().map(|timeline| node_trace(timeline)).collect();
        for mut window in windows(&traces, breaks(scenario)) {
            if may_be_refused(scenario, window.key.0) {
                if facts.taints_are_refused {
                    continue;
                }
                window.certain = false;
            }
            let names = scenario.affected.nodes[group.positions.clone()]
                .iter()
                .map(|node| &index.node(*node).name);
            let by =
                group.class.repair.filter(|_| window.key.0 == Kind::NodeRepair).map(|it| it.by);
            events.extend(names.map(|name| Event {
                detail: by.map(str::to_owned),
                ..window.event(name.to_string())
            }));
        }
        let batches = || scenario.displaced.batches.iter().filter(|batch| batch.group == id);
        let timelines = affordable(scenario, group.positions.clone(), timelines, batches().count());
        let bounds = |batch: &&Batch| {
            let mut bounds = Bounds::new(scenario);
            for timeline in &timelines {
                Tracer { scenario, eviction: batch.eviction, timeline }.add_all(&mut bounds);
            }
            Vec::from_iter(bounds.by_shape.into_values().flatten())
        };
        let all: Vec<Vec<PodTrace>> = Vec::from_iter(batches()).par_iter().map(bounds).collect();
        for (batch, traces) in batches().zip(all) {
            let usual = PodWindows::new(scenario, traces.iter());
            for &pod in batch.pods.iter().filter(|pod| !facts.may_be_refused.contains(pod)) {
                let more = facts.more_traces.remove(&pod);
                let own = more.map(|more| PodWindows::new(scenario, traces.iter().chain(&more)));
                add_pod(&mut events, pod, own.as_ref().unwrap_or(&usual));
            }
        }
    }
    for (pod, traces) in &facts.more_traces {
        add_pod(&mut events, *pod, &PodWindows::new(scenario, traces.iter()));
    }
    events
}

/// Whether a lost webhook covers the update of a Node that makes such an event.
fn may_be_refused(scenario: &ResolvedScenario<'_>, kind: Kind) -> bool {
    scenario.blockers.lost.iter().any(|id| {
        match scenario.baseline.dependencies.prerequisites[*id].kind {
            PrerequisiteKind::Webhook(Webhook { covers, .. }) => match kind {
                Kind::NodeUnknown => covers.update_node_status,
                Kind::NodeRescued => covers.update_node,
                Kind::NodeTainted => covers.update_node || covers.update_node_status,
                _ => false,
            },
            _ => false,
        }
    })
}

fn breaks<'a>(scenario: &'a ResolvedScenario<'_>) -> Breaks<'a> {
    let gap = scenario.index.settings.monitor_period + scenario.displaced.longest_lag;
    Breaks { steps: &scenario.nodes.scenario.step_times, gap }
}

/// The timelines to trace a group's pods on. If all are too many: those of the most extreme trials,
/// and those in which some change comes first or last.
fn affordable<'a>(
    scenario: &'a ResolvedScenario<'_>,
    positions: Range<usize>,
    all: FxHashSet<&'a NodeTimeline>,
    batches: usize,
) -> FxHashSet<&'a NodeTimeline> {
    if all.len() * batches <= EFFORT {
        return all;
    }
    let mut edges = FxHashMap::default();
    for timeline in all {
        for (at, change) in &timeline.changes {
            let ends = *at + change.marking().unwrap_or_default();
            let (first, last) =
                edges.entry(discriminant(change)).or_insert(((*at, timeline), (ends, timeline)));
            *first = min_by_key(*first, (*at, timeline), |(at, _)| *at);
            *last = max_by_key(*last, (ends, timeline), |(at, _)| *at);
        }
    }
    let trials = (EFFORT / batches / positions.len()).max(scenario.nodes.extremes);
    let trials = scenario.nodes.trials.iter().take(trials);
    (trials.flat_map(|trial| &trial.timelines[positions.clone()]))
        .chain(edges.into_values().flat_map(|(first, last)| [first.1, last.1]))
        .collect()
}

/// Finds the traces that bound what becomes of some pods on one timeline.
struct Tracer<'a> {
    scenario: &'a ResolvedScenario<'a>,
    eviction: Eviction,
    timeline: &'a NodeTimeline,
}

impl Tracer<'_> {
    /// Halvings of the range of fractions, which bring a trace within a fraction of a second of a jump.
    const DEPTH: usize = 7;

    fn add_all(&self, traces: &mut Bounds<'_>) {
        let (quick, slow) = (self.trace(0.0, 0.0), self.trace(1.0, 1.0));
        self.add_between((0.0, &quick), (1.0, &slow), Self::DEPTH, traces);
        // Marking and deleting wait in different queues.
        let crossed = self.trace(0.0, 1.0);
        let unmarked = crossed.gone_before_marking(self.scenario.nodes.longest_marking);
        let others = [quick.delisted_with_node(self.scenario, self.timeline), slow, crossed];
        unmarked.into_iter().chain(others).for_each(|trace| traces.add(trace));
    }

    /// Times move smoothly with the fraction, except where an event crosses a step or drops out.
    fn add_between(
        &self,
        low: (f64, &PodTrace),
        high: (f64, &PodTrace),
        depth: usize,
        traces: &mut Bounds<'_>,
    ) {
        let steps = &self.scenario.nodes.scenario.step_times;
        let shape = |&(key, at): &(_, Time)| (key, steps.partition_point(|step| *step <= at));
        if depth == 0 || low.1.events.iter().map(shape).eq(high.1.events.iter().map(shape)) {
            return;
        }
        let fraction = low.0.midpoint(high.0);
        let middle = self.trace(fraction, fraction);
        self.add_between(low, (fraction, &middle), depth - 1, traces);
        self.add_between((fraction, &middle), high, depth - 1, traces);
        traces.add(middle);
    }

    fn trace(&self, deleting: f64, marking: f64) -> PodTrace {
        let Eviction { lags, is_last, .. } = self.eviction;
        let class = self.scenario.classes.of(self.eviction);
        let deletion = class.deletion(self.scenario.index.settings, self.timeline, lags, deleting);
        PodTrace::new(deletion, &class.statuses(self.timeline, deletion, None, is_last, marking))
    }
}

/// Of the traces that have the same events between the same steps, only the earliest and the latest
/// time of each event bear on a window.
struct Bounds<'a> {
    steps: &'a [Time],
    by_shape: FxHashMap<PodTrace, [PodTrace; 2]>,
}

impl<'a> Bounds<'a> {
    fn new(scenario: &'a ResolvedScenario<'_>) -> Self {
        Self { steps: &scenario.nodes.scenario.step_times, by_shape: FxHashMap::default() }
    }

    fn add(&mut self, mut trace: PodTrace) {
        let mut shape = trace.clone();
        let step_before = |at| self.steps[..self.steps.partition_point(|it| *it <= at)].last();
        shape.times().for_each(|at| *at = step_before(*at).copied().unwrap_or(Time::MIN));
        let [earliest, latest] =
            self.by_shape.entry(shape).or_insert_with(|| [trace.clone(), trace.clone()]);
        for ((at, earliest), latest) in trace.times().zip(earliest.times()).zip(latest.times()) {
            (*earliest, *latest) = (*at.min(earliest), *at.max(latest));
        }
    }
}

struct PodWindows {
    events: Vec<Window>,
    delisted: [Vec<Window>; 2],
}

impl PodWindows {
    fn new<'a>(
        scenario: &ResolvedScenario<'_>,
        traces: impl Iterator<Item = &'a PodTrace> + Clone,
    ) -> Self {
        let over = |part: &dyn Fn(&PodTrace) -> Trace| {
            windows(&traces.clone().map(part).collect::<Vec<_>>(), breaks(scenario))
        };
        let delisted = |kind: usize| {
            over(&|trace| {
                trace.delisted[kind].iter().map(|at| ((Kind::EndpointRemoved, None), *at)).collect()
            })
        };
        Self { events: over(&|trace| trace.events.clone()), delisted: [delisted(0), delisted(1)] }
    }
}

impl PodTrace {
    pub fn new(deletion: Deletion, statuses: &[(Time, PodStatus)]) -> Self {
        let changes = || statuses.windows(2).map(|pair| (pair[1].0, pair[0].1, pair[1].1));
        let marked =
            changes().filter(|(_, before, after)| before.ready && !after.ready && after.listed);
        let evicted = deletion.requested.filter(|_| deletion.cause.is_some());
        let events = (marked.map(|(at, ..)| (Kind::PodNotReady, at)))
            .chain(evicted.map(|at| (Kind::PodEvicted, at)))
            .chain(deletion.gone.map(|at| (Kind::PodGone, at)));
        let delisted = [false, true].map(|publishes| {
            let left = changes().filter(|(_, before, after)| {
                before.is_endpoint(publishes) && !after.is_endpoint(publishes)
            });
            left.map(|(at, ..)| at).collect()
        });
        Self { events: events.map(|(kind, at)| ((kind, None), at)).collect(), delisted }
    }

    fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        self.events.iter_mut().map(|(_, at)| at).chain(self.delisted.iter_mut().flatten())
    }

    /// The same without its marking, if a slower pass could have come too late for that.
    fn gone_before_marking(&self, longest_marking: Span) -> Option<Self> {
        let time =
            |wanted| self.events.iter().find(|((kind, _), _)| *kind == wanted).map(|it| it.1);
        let events = self.events.iter().filter(|((kind, _), _)| *kind != Kind::PodNotReady);
        (time(Kind::PodGone)? < time(Kind::PodNotReady)? + longest_marking)
            .then(|| Self { events: events.copied().collect(), delisted: self.delisted.clone() })
    }

    /// Once its Node is deleted, a pod leaves its Services at their next sync, which a change to any
    /// of their pods brings (`k8s.io/endpointslice/reconciler.go`). With one node lost and no
    /// eviction under way, the first such change is the garbage collector's.
    fn delisted_with_node(
        mut self,
        scenario: &ResolvedScenario<'_>,
        timeline: &NodeTimeline,
    ) -> Self {
        let others_change = scenario.affected.nodes.len() > 1 || timeline.first_taint().is_some();
        let deleted = timeline.when(Time::ZERO, |node| node.deleted).filter(|_| others_change);
        if let (Some(deleted), Some(last)) = (deleted, self.delisted[0].last_mut()) {
            *last = deleted.min(*last);
        }
        self
    }
}

pub(crate) fn node_trace(timeline: &NodeTimeline) -> Trace {
    let mut before = timeline.start;
    let event = |(at, change, after): (Time, Change, _)| {
        let before = std::mem::replace(&mut before, after);
        let key = match change {
            _ if at < Time::ZERO => return None,
            Change::Unknown => (Kind::NodeUnknown, None),
            Change::NotReady if before.ready != Some(Ready::False) => (Kind::NodeNotReady, None),
            Change::Recovered(_) if before.ready != Some(Ready::True) => (Kind::NodeReady, None),
            Change::Tainted(fault) => (Kind::NodeTainted, Some(fault.key())),
            Change::Untainted(fault, _) => (Kind::NodeUntainted, Some(fault.key())),
            Change::Fenced | Change::PoweredOff if !before.fenced => {
                (Kind::NodeTainted, Some(OUT_OF_SERVICE))
            }
            Change::Rescued { .. } => (Kind::NodeRescued, None),
            Change::Deleted => (Kind::NodeDeleted, None),
            Change::Repairing => (Kind::NodeRepair, None),
            _ => return None,
        };
        Some((key, at))
    };
    timeline.states().filter_map(event).collect()
}

fn zone_events(scenario: &ResolvedScenario<'_>) -> Vec<Event> {
    let kind_of = |pace| match pace {
        Pace::Normal => Kind::ZoneResumed,
        Pace::Slowed => Kind::ZoneSlowed,
        Pace::Halted => Kind::ZoneHalted,
        Pace::AllZonesDown => Kind::AllZonesDown,
    };
    let mut events = Vec::new();
    for (key, (zone, _)) in scenario.baseline.zones.iter().enumerate() {
        let changes = scenario
            .nodes
            .trials
            .iter()
            .map(|trial| trial.paces.iter().filter(|change| change.zone.0 == key));
        let entry = |change: &PaceChange| ((kind_of(change.pace), None), change.at);
        let traces: Vec<Trace> =
            changes.clone().map(|changes| changes.map(entry).collect()).collect();
        for window in windows(&traces, breaks(scenario)) {
            let alike =
                changes.clone().flatten().filter(|change| kind_of(change.pace) == window.key.0);
            let worst = alike.map(|change| change.health).max_by_key(|health| health.not_ready);
            let detail = worst.map(|health| {
                let arithmetic = format!("{} of {} nodes down", health.not_ready, health.nodes);
                match Pace::Slowed.rate(scenario.index.settings) {
                    rate if window.key.0 == Kind::ZoneSlowed && rate > 0.0 => {
                        format!("{arithmetic}, one taint every {}", Span::from_secs_f64(1.0 / rate))
                    }
                    _ => arithmetic,
                }
            });
            events.push(Event { detail, ..window.event(zone.to_string()) });
        }
    }
    events
}
