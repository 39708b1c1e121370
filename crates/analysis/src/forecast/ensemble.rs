//! The runs that a forecast covers: every corner of what cannot be known, then seeded mixtures.
//!
//! Events move in step with the phase of the health pass, and jump where a pass meets a step of
//! the scenario. So phases just either side of each whole second and each step reach the edges.

use std::collections::BTreeSet;

use fastrand::Rng;
use nodeloss_engine::{Pace, ZoneHealth};
use nodeloss_model::{Span, Time};
use rustc_hash::FxHashSet;

use super::cast::{Cast, Role, Selected};
use super::course::{Course, play};
use super::history::{Change, History};
use super::luck::{Ages, Bias, NodeLuck, Order};
use crate::index::Index;

/// Changes to simulate, over all runs.
const EFFORT: usize = 60_000;
const FEWEST_RUNS: usize = 24;
const MOST_RUNS: usize = 3000;

pub(super) struct Ensemble {
    /// All distinct, and the most extreme first.
    pub courses: Vec<Course>,
    /// How many of them are extreme in some way.
    pub extremes: usize,
    /// The longest that any pass takes to mark a node's pods.
    pub longest_marking: Span,
}

impl Ensemble {
    pub fn new(index: &Index<'_>, cast: &Cast, until: Option<Time>) -> Self {
        let lucks = lucks(index, cast);
        let mut courses: Vec<Course> =
            lucks.into_iter().map(|luck| play(index, cast, luck)).collect();
        let mut seen = FxHashSet::default();
        let mut is_new =
            courses.iter().map(|course| seen.insert(course)).collect::<Vec<_>>().into_iter();
        courses.retain(|_| is_new.next() == Some(true));
        Self::of(courses, until)
    }

    pub fn of(mut courses: Vec<Course>, until: Option<Time>) -> Self {
        let extremes = put_extremes_first(&mut courses, until.unwrap_or(Time::MAX));
        let changes = courses.iter().flat_map(|course| &course.histories).flat_map(|h| &h.changes);
        let marking = changes.filter_map(|(_, change)| match change {
            Change::PodsMarked(takes) => Some(*takes),
            _ => None,
        });
        Self { longest_marking: marking.max().unwrap_or_default(), courses, extremes }
    }
}

fn lucks(index: &Index<'_>, cast: &Cast) -> Vec<NodeLuck> {
    let stops = cast.restarts.len() + cast.blackouts.len();
    let moving = cast.groups.iter().filter(|group| !group.role.is_at_rest());
    let size: usize = moving.map(|g| g.slots.len() * (g.role.script.len() + stops).max(1)).sum();
    let budget = (EFFORT / size.max(cast.nodes.len()).max(1)).clamp(FEWEST_RUNS, MOST_RUNS);
    let phases = phases(index, cast);
    let mut lucks = corners(index, cast, &phases);
    lucks.truncate(budget * 2 / 3);
    // One node that fails once has no order, and the corners are all there is.
    if size > 1 || stops > 0 {
        let mut rng = Rng::with_seed(0);
        lucks.resize_with(budget, || mixture(index, cast, &phases, &mut rng));
    }
    let mut also = |is_open: fn(&Role) -> bool, other: fn(NodeLuck) -> NodeLuck| {
        if cast.groups.iter().any(|group| is_open(&group.role)) {
            lucks = lucks.iter().flat_map(|luck| [*luck, other(*luck)]).collect();
        }
    };
    also(
        |role| role.standing.last_heard.is_some(),
        |luck| NodeLuck { clocks_are_slow: true, ..luck },
    );
    also(
        |role| role.repair.is_some_and(|own| !own.surely),
        |luck| NodeLuck { is_repaired: true, ..luck },
    );
    also(
        |role| role.fencing.selected == Selected::Perhaps,
        |luck| NodeLuck { is_fenced: true, ..luck },
    );
    lucks
}

/// The two outermost come first.
fn phases(index: &Index<'_>, cast: &Cast) -> Vec<Span> {
    let period = index.settings.monitor_period.0;
    let seconds = (0..period).step_by((period / 10).max(1000) as usize);
    let heard = cast.groups.iter().filter_map(|group| group.role.standing.last_heard);
    let steps = cast.step_times.iter().copied().chain(heard).map(|at| at.0).take(16);
    let edges = seconds.chain(steps).flat_map(|edge| [edge, edge - 1]);
    let inner: BTreeSet<i64> = edges.map(|edge| edge.rem_euclid(period)).collect();
    let inner = inner.into_iter().filter(|phase| (1..period - 1).contains(phase));
    [0, period - 1].into_iter().chain(inner).map(Span).collect()
}

fn corners(index: &Index<'_>, cast: &Cast, phases: &[Span]) -> Vec<NodeLuck> {
    let mut oldest = vec![0];
    if !cast.exact_heartbeats {
        oldest.push(usize::MAX);
        // The brake comes latest when as many nodes as can expire early without setting it off.
        for group in cast.groups.iter().filter(|group| group.slots.len() > 1) {
            let (size, nodes) = (group.slots.len(), cast.zones[group.role.zone.0].counted);
            let brakes = |&not_ready: &usize| {
                ZoneHealth { nodes, not_ready }.pace(index.settings) != Pace::Normal
            };
            let before_brake = (1..size).find(brakes).unwrap_or(size) - 1;
            for count in [before_brake, 1, size - 1] {
                if !oldest.contains(&count) {
                    oldest.push(count);
                }
            }
        }
    }
    let orders = &[Order::Forward, Order::Backward][..cast.nodes.len().clamp(1, 2)];
    let (low, high) = (Bias::Low, Bias::High);
    let mut lucks = Vec::new();
    for pair in phases.chunks(2) {
        for &order in orders {
            for &count in &oldest {
                for (lag, race) in [(low, high), (high, low), (high, high), (low, low)] {
                    let ages = Ages::Oldest(count);
                    lucks.extend(pair.iter().map(|&phase| NodeLuck {
                        phase,
                        ages,
                        order,
                        lag,
                        race,
                        clocks_are_slow: false,
                        is_repaired: false,
                        is_fenced: false,
                        seed: 0,
                    }));
                }
            }
        }
    }
    lucks
}

fn mixture(index: &Index<'_>, cast: &Cast, phases: &[Span], rng: &mut Rng) -> NodeLuck {
    let any_phase = Span(rng.i64(0..index.settings.monitor_period.0));
    let mut bias =
        || [Bias::Low, Bias::High, Bias::Ends, Bias::Ends, Bias::Uniform][rng.usize(..5)];
    let (lag, race, age) = (bias(), bias(), bias());
    NodeLuck {
        phase: phases.get(rng.usize(..phases.len() * 5 / 4)).copied().unwrap_or(any_phase),
        ages: match age {
            Bias::Low => Ages::Oldest(rng.usize(..=cast.nodes.len())),
            Bias::High => Ages::Drawn(Bias::Ends),
            drawn => Ages::Drawn(drawn),
        },
        order: Order::Shuffled,
        lag,
        race,
        clocks_are_slow: false,
        is_repaired: false,
        is_fenced: false,
        seed: rng.u64(..),
    }
}

/// A large loss can afford to follow only a few courses through to the workloads. Returns how
/// many are extreme.
fn put_extremes_first(courses: &mut [Course], until: Time) -> usize {
    let measure = |course: &Course| -> [i64; 11] {
        let histories = || course.histories.iter();
        let taints =
            || histories().filter_map(History::first_taint).map(|at| at.0).filter(|at| *at >= 0);
        let verdicts =
            histories().flat_map(|h| &h.changes).filter(|(_, change)| *change == Change::Unknown);
        let keeps_taint = |history: &&History| history.state_at(until).tainted.contains(&true);
        [
            histories().filter_map(History::repair_begins).min().map_or(i64::MAX, |at| at.0),
            // The limits may leave room for only one node, which may be of any group.
            histories().position(|own| own.powered_off().is_some()).map_or(-1, |slot| slot as i64),
            histories().filter_map(History::powered_off).min().map_or(i64::MAX, |at| at.0),
            taints().max().unwrap_or(0),
            taints().min().unwrap_or(i64::MAX),
            histories().filter(keeps_taint).count() as i64,
            taints().count() as i64,
            verdicts.map(|(at, _)| at.0).max().unwrap_or(0),
            course.turning_points.last().map_or(0, |at| at.0),
            course.turning_points.last().filter(|_| taints().count() == 0).map_or(0, |at| at.0),
            histories().filter_map(|h| h.changes.last()).map(|(at, _)| at.0).max().unwrap_or(0),
        ]
    };
    let mut measures: Vec<_> = courses.iter().map(measure).collect();
    let mut placed = 0;
    for (which, sign) in (0..11).flat_map(|which| [(which, 1), (which, -1)]) {
        if measures.iter().all(|own| own[which] == measures[0][which]) {
            continue;
        }
        let extreme = (0..courses.len()).min_by_key(|course| measures[*course][which] * sign);
        if let Some(extreme) = extreme.filter(|extreme| *extreme >= placed) {
            courses.swap(placed, extreme);
            measures.swap(placed, extreme);
            placed += 1;
        }
    }
    placed.max(1)
}
