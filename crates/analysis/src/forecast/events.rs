//! The windows for the existing nodes and pods, and for the zones.

use std::cmp::{max_by_key, min_by_key};
use std::mem::discriminant;
use std::ops::Range;

use nodeloss_engine::Pace;
use nodeloss_model::{OUT_OF_SERVICE, Ready, Span, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cast::Slot;
use super::course::PaceChange;
use super::fate::{Exit, Presence};
use super::history::{Change, History};
use super::report::{Event, Kind};
use super::windows::{Trace, Window, windows};
use super::world::{Tenants, World};
use crate::index::PodId;

/// Pairs of a history and a tenancy to trace, in one group of nodes.
const EFFORT: usize = 250_000;

/// Whether some Service lists a pod while it is Ready, and whether one lists it regardless.
pub(super) type Listings = FxHashMap<PodId, [bool; 2]>;

/// Runs in which a pod's own workload, and not its node alone, decided its fate.
pub(super) type OwnTraces = FxHashMap<PodId, Vec<PodTrace>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct PodTrace {
    pub own: Trace,
    /// When it leaves Services of each kind in [`Listings`].
    delisted: [Vec<Time>; 2],
}

pub(super) fn events(world: &World<'_>, listings: &Listings, mut own: OwnTraces) -> Vec<Event> {
    let (index, mut events) = (world.index, zone_events(world));
    let add_pod = |events: &mut Vec<Event>, pod: PodId, windows: &PodWindows| {
        let listed = listings.get(&pod).copied().unwrap_or_default();
        let delisted =
            windows.delisted.iter().zip(listed).filter(|(_, listed)| *listed).flat_map(|(w, _)| w);
        let (name, workload) = (&index.pod(pod).name, &index.workload(pod).title);
        let event = |window: &Window| Event {
            workload: Some(workload.clone()),
            ..window.event(name.to_string())
        };
        events.extend(windows.own.iter().chain(delisted).map(event));
    };
    for (group, tenants) in world.cast.groups.iter().zip(&world.tenants) {
        let histories: FxHashSet<&History> = world
            .courses()
            .iter()
            .flat_map(|course| &course.histories[group.slots.clone()])
            .collect();
        let traces: Vec<Trace> = histories.iter().map(|history| node_trace(history)).collect();
        for window in windows(&traces, world.breaks()) {
            let names =
                world.cast.nodes[group.slots.clone()].iter().map(|node| &index.node(*node).name);
            events.extend(names.map(|name| window.event(name.to_string())));
        }
        let histories = affordable(world, group.slots.clone(), histories, tenants.len());
        for tenants in tenants {
            let mut traces = FxHashSet::default();
            for history in &histories {
                Tracer { world, tenants, history }.add_all(&mut traces);
            }
            let shared = PodWindows::new(world, traces.iter());
            for &pod in &tenants.pods {
                match own.remove(&pod) {
                    Some(more) => add_pod(
                        &mut events,
                        pod,
                        &PodWindows::new(world, traces.iter().chain(&more)),
                    ),
                    None => add_pod(&mut events, pod, &shared),
                }
            }
        }
    }
    for (pod, traces) in own {
        add_pod(&mut events, pod, &PodWindows::new(world, traces.iter()));
    }
    events
}

/// The histories to trace a group's pods on. If all are too many: those of the most extreme courses,
/// and those in which some change comes first or last.
fn affordable<'a>(
    world: &'a World<'_>,
    slots: Range<Slot>,
    all: FxHashSet<&'a History>,
    tenancies: usize,
) -> FxHashSet<&'a History> {
    if all.len() * tenancies <= EFFORT {
        return all;
    }
    let mut edges = FxHashMap::default();
    for history in all {
        for (at, change) in &history.changes {
            let ends = if let Change::PodsMarked(takes) = change { *at + *takes } else { *at };
            let (first, last) =
                edges.entry(discriminant(change)).or_insert(((*at, history), (ends, history)));
            *first = min_by_key(*first, (*at, history), |(at, _)| *at);
            *last = max_by_key(*last, (ends, history), |(at, _)| *at);
        }
    }
    let courses = (EFFORT / tenancies / slots.len()).max(world.ensemble.extremes);
    let courses = world.courses().iter().take(courses);
    (courses.flat_map(|course| &course.histories[slots.clone()]))
        .chain(edges.into_values().flat_map(|(first, last)| [first.1, last.1]))
        .collect()
}

/// Finds the traces that bound some pods' fate on one history.
struct Tracer<'a> {
    world: &'a World<'a>,
    tenants: &'a Tenants,
    history: &'a History,
}

impl Tracer<'_> {
    /// Halvings of the range of paces, which bring a trace within a fraction of a second of a jump.
    const DEPTH: usize = 7;

    fn add_all(&self, traces: &mut FxHashSet<PodTrace>) {
        let (quick, slow) = (self.trace(0.0, 0.0), self.trace(1.0, 1.0));
        self.add_between((0.0, &quick), (1.0, &slow), Self::DEPTH, traces);
        // Marking and deleting wait in different queues.
        let crossed = self.trace(0.0, 1.0);
        traces.extend([quick.delisted_with_node(self.world, self.history), slow, crossed]);
    }

    /// Times move smoothly with the pace, except where an event crosses a step or drops out.
    fn add_between(
        &self,
        low: (f64, &PodTrace),
        high: (f64, &PodTrace),
        depth: usize,
        traces: &mut FxHashSet<PodTrace>,
    ) {
        let steps = &self.world.cast.step_times;
        let shape = |&(key, at): &(_, Time)| (key, steps.partition_point(|step| *step <= at));
        if depth == 0 || low.1.own.iter().map(shape).eq(high.1.own.iter().map(shape)) {
            return;
        }
        let pace = low.0.midpoint(high.0);
        let middle = self.trace(pace, pace);
        self.add_between(low, (pace, &middle), depth - 1, traces);
        self.add_between((pace, &middle), high, depth - 1, traces);
        traces.insert(middle);
    }

    fn trace(&self, deleting: f64, marking: f64) -> PodTrace {
        let (tenancy, lags) = (self.world.ground.tenancy(self.tenants.tenancy), &self.tenants.lags);
        let exit = tenancy.exit(self.world.index.settings, self.history, *lags, deleting);
        PodTrace::new(&exit, &tenancy.presence(self.history, &exit, None, marking))
    }
}

struct PodWindows {
    own: Vec<Window>,
    delisted: [Vec<Window>; 2],
}

impl PodWindows {
    fn new<'a>(world: &World<'_>, traces: impl Iterator<Item = &'a PodTrace> + Clone) -> Self {
        let over = |part: &dyn Fn(&PodTrace) -> Trace| {
            windows(&traces.clone().map(part).collect::<Vec<_>>(), world.breaks())
        };
        let delisted = |kind: usize| {
            over(&|trace| {
                trace.delisted[kind].iter().map(|at| ((Kind::EndpointRemoved, None), *at)).collect()
            })
        };
        Self { own: over(&|trace| trace.own.clone()), delisted: [delisted(0), delisted(1)] }
    }
}

impl PodTrace {
    pub fn new(exit: &Exit, presence: &[(Time, Presence)]) -> Self {
        let changes = || presence.windows(2).map(|pair| (pair[1].0, pair[0].1, pair[1].1));
        let marked =
            changes().filter(|(_, before, after)| before.ready && !after.ready && after.listed);
        let evicted = exit.deleted.filter(|_| exit.cause.is_some());
        let own = (marked.map(|(at, ..)| (Kind::PodNotReady, at)))
            .chain(evicted.map(|at| (Kind::PodEvicted, at)))
            .chain(exit.gone.map(|at| (Kind::PodGone, at)));
        let delisted = [false, true].map(|publishes| {
            let left = changes().filter(|(_, before, after)| {
                before.is_endpoint(publishes) && !after.is_endpoint(publishes)
            });
            left.map(|(at, ..)| at).collect()
        });
        Self { own: own.map(|(kind, at)| ((kind, None), at)).collect(), delisted }
    }

    /// Once its Node is deleted, a pod leaves its Services at their next sync, which a change to any
    /// of their pods brings (`k8s.io/endpointslice/reconciler.go`). With one node lost and no
    /// eviction under way, the first such change is the garbage collector's.
    fn delisted_with_node(mut self, world: &World<'_>, history: &History) -> Self {
        let others_change = world.cast.nodes.len() > 1 || history.first_taint().is_some();
        let deleted = history.when(Time::ZERO, |node| node.deleted).filter(|_| others_change);
        if let (Some(deleted), Some(last)) = (deleted, self.delisted[0].last_mut()) {
            *last = deleted.min(*last);
        }
        self
    }
}

pub(super) fn node_trace(history: &History) -> Trace {
    let mut before = history.start;
    let event = |(at, change, after): (Time, Change, _)| {
        let before = std::mem::replace(&mut before, after);
        let key = match change {
            _ if at < Time::ZERO => return None,
            Change::Unknown => (Kind::NodeUnknown, None),
            Change::Sick if before.ready != Some(Ready::False) => (Kind::NodeNotReady, None),
            Change::Recovered if before.ready != Some(Ready::True) => (Kind::NodeReady, None),
            Change::Tainted(fault) => (Kind::NodeTainted, Some(fault.key())),
            Change::Untainted(fault, _) => (Kind::NodeUntainted, Some(fault.key())),
            Change::Fenced | Change::PoweredOff if !before.fenced => {
                (Kind::NodeTainted, Some(OUT_OF_SERVICE))
            }
            Change::Deleted => (Kind::NodeDeleted, None),
            Change::Repairing => (Kind::NodeRepair, None),
            _ => return None,
        };
        Some((key, at))
    };
    history.states().filter_map(event).collect()
}

fn zone_events(world: &World<'_>) -> Vec<Event> {
    let kind_of = |pace| match pace {
        Pace::Normal => Kind::ZoneResumed,
        Pace::Slowed => Kind::ZoneSlowed,
        Pace::Halted => Kind::ZoneHalted,
        Pace::AllZonesDown => Kind::AllZonesDown,
    };
    let mut events = Vec::new();
    for (key, zone) in world.cast.zones.iter().enumerate() {
        let changes = world
            .courses()
            .iter()
            .map(|course| course.paces.iter().filter(|change| change.zone.0 == key));
        let entry = |change: &PaceChange| ((kind_of(change.pace), None), change.at);
        let traces: Vec<Trace> = changes.clone().map(|own| own.map(entry).collect()).collect();
        for window in windows(&traces, world.breaks()) {
            let alike =
                changes.clone().flatten().filter(|change| kind_of(change.pace) == window.key.0);
            let worst = alike.map(|change| change.health).max_by_key(|health| health.not_ready);
            let detail = worst.map(|health| {
                let arithmetic = format!("{} of {} nodes down", health.not_ready, health.nodes);
                match Pace::Slowed.rate(world.index.settings) {
                    rate if window.key.0 == Kind::ZoneSlowed && rate > 0.0 => {
                        format!("{arithmetic}, one taint every {}", Span::from_secs_f64(1.0 / rate))
                    }
                    _ => arithmetic,
                }
            });
            events.push(Event { detail, ..window.event(zone.name.to_string()) });
        }
    }
    events
}
