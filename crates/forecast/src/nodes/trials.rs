//! The trials that a forecast covers: every corner of what cannot be known, then seeded mixtures.
//!
//! Events move in step with the phase of the health pass, and jump where a pass meets a step of
//! the scenario. So phases just either side of each whole second and each step reach the edges.

use std::collections::BTreeSet;

use fastrand::Rng;
use nodeloss_engine::{Pace, ZoneHealth};
use nodeloss_index::Interner;
use nodeloss_model::{Settings, Span, Time};

use super::draws::{Ages, NodeDraws, Order, Sampling};
use super::simulation::simulate;
use super::{Change, NodeTimeline, NodeTrial};
use crate::scenario::{NodeClass, NodeScenario, Selected};

/// Changes to simulate, over all trials.
const EFFORT: usize = 60_000;
const FEWEST_TRIALS: usize = 24;
const MOST_TRIALS: usize = 3000;

/// Where all steps come at once and the controller keeps running, there are few races to find.
const MOST_SIMULTANEOUS_TRIALS: usize = 720;

/// The trials of one [`NodeScenario`].
pub(crate) struct NodeTrials {
    pub scenario: NodeScenario,
    /// All distinct, and the most extreme first.
    pub trials: Vec<NodeTrial>,
    /// How many of them are extreme in some way.
    pub extremes: usize,
    /// The longest that any pass takes to mark a node's pods.
    pub longest_marking: Span,
    /// In some trial, a mass failure leaves each workload's last pods Ready.
    pub leaves_pods_ready: bool,
    /// In some trial, a controller fences a node.
    pub fences: bool,
    /// In some trial, a controller rescues a node.
    pub rescues: bool,
}

impl NodeTrials {
    pub fn new(settings: &Settings, scenario: &NodeScenario) -> Self {
        let all = all_draws(settings, scenario)
            .into_iter()
            .map(|draws| simulate(settings, scenario, draws));
        Self::of(scenario, all.collect::<Interner<_>>().into_iter().collect())
    }

    pub fn of(scenario: &NodeScenario, mut trials: Vec<NodeTrial>) -> Self {
        let extremes = put_extremes_first(&mut trials, scenario.until.unwrap_or(Time::MAX));
        let timelines = || trials.iter().flat_map(|trial| &trial.timelines);
        let changes =
            || timelines().flat_map(|timeline| &timeline.changes).map(|(_, change)| *change);
        Self {
            scenario: scenario.clone(),
            longest_marking: changes().filter_map(Change::marking).max().unwrap_or_default(),
            leaves_pods_ready: changes().any(|change| matches!(change, Change::SparePodsMarked(_))),
            fences: changes().any(|change| change == Change::PoweredOff),
            rescues: changes().any(|change| matches!(change, Change::Rescued { .. })),
            trials,
            extremes,
        }
    }
}

fn all_draws(settings: &Settings, scenario: &NodeScenario) -> Vec<NodeDraws> {
    let stops = scenario.restarts.len() + scenario.outages.len();
    let moving = scenario.groups.iter().filter(|group| !group.class.is_at_rest());
    let size: usize =
        moving.map(|g| g.positions.len() * (g.class.steps.len() + stops).max(1)).sum();
    let most = if scenario.is_simultaneous() && stops == 0 {
        MOST_SIMULTANEOUS_TRIALS
    } else {
        MOST_TRIALS
    };
    let budget = (EFFORT / size.max(scenario.len()).max(1)).clamp(FEWEST_TRIALS, most);
    let phases = phases(settings, scenario);
    let mut all_draws = corners(settings, scenario, &phases);
    all_draws.truncate(budget * 2 / 3);
    all_draws.extend(slow_splits(scenario, &phases).take(budget / 6));
    // One node that fails once has no order, and the corners are all there is.
    if size > 1 || stops > 0 {
        let mut rng = Rng::with_seed(0);
        all_draws.resize_with(budget, || mixture(settings, scenario, &phases, &mut rng));
    }
    let mut also = |is_open: fn(&NodeClass) -> bool, other: fn(NodeDraws) -> NodeDraws| {
        if scenario.groups.iter().any(|group| is_open(&group.class)) {
            all_draws = all_draws.iter().flat_map(|draws| [*draws, other(*draws)]).collect();
        }
    };
    also(
        |class| class.initial.last_heard.is_some(),
        |draws| NodeDraws { clocks_are_slow: true, ..draws },
    );
    also(
        |class| class.repair.is_some_and(|repair| !repair.surely),
        |draws| NodeDraws { is_repaired: true, ..draws },
    );
    also(
        |class| class.fencing.selected == Selected::Perhaps,
        |draws| NodeDraws { is_fenced: true, ..draws },
    );
    all_draws
}

/// The two outermost come first.
fn phases(settings: &Settings, scenario: &NodeScenario) -> Vec<Span> {
    let period = settings.monitor_period.0;
    let seconds = (0..period).step_by((period / 10).max(1000) as usize);
    let heard = scenario.groups.iter().filter_map(|group| group.class.initial.last_heard);
    let steps = scenario.step_times.iter().copied().chain(heard).map(|at| at.0).take(16);
    let edges = seconds.chain(steps).flat_map(|edge| [edge, edge - 1]);
    let inner: BTreeSet<i64> = edges.map(|edge| edge.rem_euclid(period)).collect();
    let inner = inner.into_iter().filter(|phase| (1..period - 1).contains(phase));
    [0, period - 1].into_iter().chain(inner).map(Span).collect()
}

fn corners(settings: &Settings, scenario: &NodeScenario, phases: &[Span]) -> Vec<NodeDraws> {
    let mut oldest = vec![0];
    if !scenario.exact_heartbeats {
        oldest.push(usize::MAX);
        // The brake comes latest when as many nodes as can expire early without setting it off.
        for group in scenario.groups.iter().filter(|group| group.positions.len() > 1) {
            let (size, nodes) = (group.positions.len(), scenario.zones[group.class.zone.0].counted);
            let brakes =
                |&not_ready: &usize| ZoneHealth { nodes, not_ready }.pace(settings) != Pace::Normal;
            let before_brake = (1..size).find(brakes).unwrap_or(size) - 1;
            for count in [before_brake, 1, size - 1] {
                if !oldest.contains(&count) {
                    oldest.push(count);
                }
            }
        }
    }
    let orders = &[Order::Forward, Order::Backward][..scenario.len().clamp(1, 2)];
    let (low, high) = (Sampling::Low, Sampling::High);
    let mut all_draws = Vec::new();
    for pair in phases.chunks(2) {
        for &order in orders {
            for &count in &oldest {
                for (lag, race) in [(low, high), (high, low), (high, high), (low, low)] {
                    let ages = Ages::Oldest(count);
                    all_draws.extend(pair.iter().map(|&phase| NodeDraws {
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
    all_draws
}

/// A slow pass puts off the next one, so the latest times come with some share of the nodes expiring
/// a pass before the others.
fn slow_splits(scenario: &NodeScenario, phases: &[Span]) -> impl Iterator<Item = NodeDraws> {
    let largest = scenario
        .groups
        .iter()
        .map(|group| group.positions.len())
        .max()
        .filter(|_| !scenario.exact_heartbeats);
    let splits = move |&phase| {
        (2..largest.unwrap_or(0)).map(move |count| NodeDraws {
            phase,
            ages: Ages::Oldest(count),
            order: Order::Forward,
            lag: Sampling::High,
            race: Sampling::Low,
            clocks_are_slow: false,
            is_repaired: false,
            is_fenced: false,
            seed: 0,
        })
    };
    phases.iter().flat_map(splits)
}

fn mixture(
    settings: &Settings,
    scenario: &NodeScenario,
    phases: &[Span],
    rng: &mut Rng,
) -> NodeDraws {
    let any_phase = Span(rng.i64(0..settings.monitor_period.0));
    let mut sampling = || {
        [Sampling::Low, Sampling::High, Sampling::Ends, Sampling::Ends, Sampling::Uniform]
            [rng.usize(..5)]
    };
    let (lag, race, age) = (sampling(), sampling(), sampling());
    NodeDraws {
        phase: phases.get(rng.usize(..phases.len() * 5 / 4)).copied().unwrap_or(any_phase),
        ages: match age {
            Sampling::Low => Ages::Oldest(rng.usize(..=scenario.len())),
            Sampling::High => Ages::Drawn(Sampling::Ends),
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

/// A large loss can afford to follow only a few trials through to the workloads. Returns how
/// many are extreme.
fn put_extremes_first(trials: &mut [NodeTrial], until: Time) -> usize {
    let measure = |trial: &NodeTrial| -> [i64; 13] {
        let timelines = || trial.timelines.iter();
        let taints = || {
            timelines().filter_map(NodeTimeline::first_taint).map(|at| at.0).filter(|at| *at >= 0)
        };
        let marked_unknown = timelines()
            .flat_map(|timeline| &timeline.changes)
            .filter(|(_, change)| *change == Change::Unknown);
        let keeps_taint =
            |timeline: &&NodeTimeline| timeline.state_at(until).tainted.contains(&true);
        let rescues = || timelines().filter_map(NodeTimeline::rescue_deletes).map(|at| at.0);
        [
            rescues().min().unwrap_or(i64::MAX),
            rescues().max().unwrap_or(0),
            trial.repair_begins.map_or(i64::MAX, |at| at.0),
            // The limits may allow only one node, which may be of any group.
            timelines()
                .position(|timeline| timeline.powered_off().is_some())
                .map_or(-1, |node| node as i64),
            timelines().filter_map(NodeTimeline::powered_off).min().map_or(i64::MAX, |at| at.0),
            taints().max().unwrap_or(0),
            taints().min().unwrap_or(i64::MAX),
            timelines().filter(keeps_taint).count() as i64,
            taints().count() as i64,
            marked_unknown.map(|(at, _)| at.0).max().unwrap_or(0),
            trial.turning_points.last().map_or(0, |at| at.0),
            trial.turning_points.last().filter(|_| taints().count() == 0).map_or(0, |at| at.0),
            timelines()
                .filter_map(|timeline| timeline.changes.last())
                .map(|(at, _)| at.0)
                .max()
                .unwrap_or(0),
        ]
    };
    let mut measures: Vec<_> = trials.iter().map(measure).collect();
    let mut placed = 0;
    for (which, sign) in (0..13).flat_map(|which| [(which, 1), (which, -1)]) {
        if measures.iter().all(|other| other[which] == measures[0][which]) {
            continue;
        }
        let extreme = (0..trials.len()).min_by_key(|trial| measures[*trial][which] * sign);
        if let Some(extreme) = extreme.filter(|extreme| *extreme >= placed) {
            trials.swap(placed, extreme);
            measures.swap(placed, extreme);
            placed += 1;
        }
    }
    placed.max(1)
}
