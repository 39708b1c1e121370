//! Seeded properties: whatever the phases and orders, a run falls inside the forecast.
//!
//! `NODELOSS_CASES=5000` tries more clusters than the usual few.

mod generate;
mod plain_run;

use fastrand::Rng;
use nodeloss_model::{Action, Cluster, Scenario, Span, Step, Time};

use super::cast::Cast;
use super::census::{State, Subject};
use super::ensemble::Ensemble;
use super::events::{PodTrace, node_trace};
use super::ground::Ground;
use super::harm::Harm;
use super::luck::{Ages, Bias, NodeLuck, Order};
use super::study::Study;
use super::windows::Trace;
use super::world::World;
use super::{Forecast, Kind, Lasting, course, forecast, loss};
use crate::index::Index;
use crate::{Configuration, Overrides, configure};

const RUNS_PER_CASE: usize = 20;

struct Case {
    cluster: Cluster,
    scenario: Scenario,
    configuration: Configuration,
    forecast: Forecast,
}

type Draw = fn(&mut Rng) -> (Cluster, Scenario);

fn small(rng: &mut Rng) -> (Cluster, Scenario) {
    let cluster = generate::cluster(rng, 1..=5, 1..=5);
    let scenario = generate::scenario(rng, &cluster);
    (cluster, scenario)
}

/// Where most workloads have a choice of nodes, and share their runs.
fn roomy(rng: &mut Rng) -> (Cluster, Scenario) {
    let cluster = generate::cluster(rng, 10..=14, 20..=30);
    let nodes = cluster.pods[rng.usize(..cluster.pods.len())].node.iter().cloned().collect();
    let action = [Action::Silence, Action::NotReady, Action::Terminate][rng.usize(..3)];
    let provider = ["none", "none", "eks", "aks"][rng.usize(..4)];
    let (steps, settings) =
        (vec![Step { at: Time::ZERO, action, nodes }], vec![("provider".into(), provider.into())]);
    (cluster, Scenario { steps, settings, ..Scenario::default() })
}

/// Small losses, since the limits leave most large ones unfenced.
fn fenced(rng: &mut Rng) -> (Cluster, Scenario) {
    let cluster = generate::cluster(rng, 3..=6, 1..=5);
    let mut scenario = generate::scenario(rng, &cluster);
    scenario.steps.iter_mut().for_each(|step| step.nodes.truncate(2));
    scenario.settings.push(("fence-after".into(), ["0s", "30s", "90s"][rng.usize(..3)].into()));
    (cluster, scenario)
}

fn for_each_run(draw: Draw, check: impl Fn(&Case, &mut Rng) -> Result<(), String>) {
    let cases = std::env::var("NODELOSS_CASES").map_or(40, |cases| cases.parse().unwrap());
    let mut failures = Vec::new();
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let (cluster, scenario) = draw(&mut rng);
        let overrides = Overrides { scenario: scenario.settings.clone(), ..Overrides::default() };
        let configuration = configure(&cluster, &overrides).unwrap();
        let forecast = forecast(&cluster, &configuration, &scenario).unwrap();
        let case = Case { cluster, scenario, configuration, forecast };
        if let Err(fault) = (0..RUNS_PER_CASE).try_for_each(|_| check(&case, &mut rng)) {
            failures
                .push(format!("seed {seed}: {fault}\n    {}", generate::describe(&case.scenario)));
        }
    }
    assert!(
        failures.is_empty(),
        "{} of {cases} cases fail:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

/// Every event lies in a window, and every certain window of these kinds holds an event.
fn check_events(
    forecast: &Forecast,
    object: &str,
    trace: &Trace,
    kinds: &[Kind],
) -> Result<(), String> {
    let windows = || {
        forecast.events.iter().filter(|event| event.object == object && kinds.contains(&event.kind))
    };
    let covers = |window: &super::Event, &(key, at): &(_, Time)| {
        (window.kind, window.taint) == key
            && (Time::secs(window.earliest)..=Time::secs(window.latest)).contains(&at)
    };
    let until = forecast.until.map_or(Time::MAX, Time::secs);
    for event in trace.iter().filter(|((kind, _), at)| kinds.contains(kind) && *at <= until) {
        if !windows().any(|window| covers(window, event)) {
            let near: Vec<_> =
                windows().filter(|w| w.kind == event.0.0).map(|w| (w.earliest, w.latest)).collect();
            return Err(format!("{object}: {event:?} is outside {near:?}"));
        }
    }
    match windows()
        .find(|window| window.certain && !trace.iter().any(|event| covers(window, event)))
    {
        Some(window) => Err(format!("{window:?} did not happen")),
        None => Ok(()),
    }
}

const NODE_KINDS: [Kind; 3] = [Kind::NodeUnknown, Kind::NodeTainted, Kind::NodeUntainted];

#[test]
fn every_run_of_the_bare_engines_falls_inside_the_forecast() {
    for_each_run(small, |case, rng| {
        // That driver has no cloud, no garbage collector, no Job controller and no rate limit.
        if !plain_run::can_play(&case.cluster, &case.scenario) {
            return Ok(());
        }
        let index = Index::new(&case.cluster, &case.configuration);
        let kinds = [&NODE_KINDS[..], &[Kind::PodEvicted]].concat();
        let traces = plain_run::play(&index, &case.scenario, rng);
        traces
            .iter()
            .try_for_each(|(object, trace)| check_events(&case.forecast, object, trace, &kinds))
    });
}

#[test]
fn every_run_of_the_whole_cluster_falls_inside_the_forecast() {
    for_each_run(small, check_whole_run);
}

#[test]
fn so_it_does_where_workloads_share_their_runs() {
    for_each_run(roomy, check_whole_run);
}

#[test]
fn so_it_does_where_nodes_are_fenced() {
    for_each_run(fenced, check_whole_run);
}

fn check_whole_run(
    Case { cluster, scenario, configuration, forecast }: &Case,
    rng: &mut Rng,
) -> Result<(), String> {
    let index = Index::new(cluster, configuration);
    let ground = Ground::new(&index);
    let cast = Cast::new(
        &ground,
        &loss::checked_steps(cluster, scenario).unwrap(),
        scenario.exact_heartbeats,
    );
    let luck = NodeLuck {
        phase: Span(rng.i64(0..index.settings.monitor_period.0)),
        ages: Ages::Drawn(Bias::Uniform),
        order: Order::Shuffled,
        lag: Bias::Uniform,
        race: Bias::Uniform,
        clocks_are_slow: false,
        is_repaired: rng.bool(),
        is_fenced: rng.bool(),
        seed: rng.u64(..),
    };
    let cast_is_lone = cast.is_lone();
    let course = course::play(&index, &cast, luck);
    for (node, history) in cast.nodes.iter().zip(&course.histories) {
        check_events(forecast, &index.node(*node).name, &node_trace(history), &NODE_KINDS)?;
    }
    let world = World::new(&ground, cast, Ensemble::of(vec![course], None).into(), scenario.until);
    let study = Study::new(&world);
    let run = study.sample(rng.u64(..));
    for life in run.lives.iter().filter(|life| life.generation == 0) {
        let kinds = [Kind::PodNotReady, Kind::PodEvicted, Kind::PodGone];
        let trace = PodTrace::new(&life.exit, &life.presence).own;
        check_events(forecast, &index.pod(life.origin).name.to_string(), &trace, &kinds)?;
    }
    for workload in index.workloads() {
        let end = Subject::new(&index, &study, &workload.pods)
            .census(&run)
            .at(scenario.until.unwrap_or(Time::MAX));
        let outcome = forecast.outcome[&workload.title];
        let ranges = [
            (State::Ready, outcome.ready),
            (State::Pending, outcome.pending),
            (State::Terminating, outcome.terminating),
        ];
        if let Some((state, range)) =
            ranges.into_iter().find(|(state, range)| !range.contains(end.get(*state)))
        {
            return Err(format!(
                "{} ends with {} {state:?}, outside {range:?}",
                workload.title,
                end.get(state)
            ));
        }
        let (subject, runs) = (Subject::new(&index, &study, &workload.pods), [run.clone()]);
        let played =
            Harm::new(&world, workload, &subject, &runs).forecast().filter(|_| cast_is_lone);
        let said = forecast.workloads.iter().find(|own| own.name == workload.title);
        if let Some((played, said)) = played.zip(said) {
            let ends = |back: Lasting| (back.0.unwrap_or(i64::MAX), back.worst());
            let (played, said) = (ends(played.back_after), ends(said.back_after));
            if played.1 < said.0 || played.0 > said.1 {
                return Err(format!(
                    "{} is back after {played:?}, outside {said:?}",
                    workload.title
                ));
            }
        }
    }
    Ok(())
}
