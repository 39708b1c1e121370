//! Seeded properties: whatever the phases and orders, a run falls inside the forecast.
//!
//! `NODELOSS_CASES=5000` tries more clusters than the usual few.

mod generate;
mod plain_run;

use fastrand::Rng;
use nodeloss_index::{Configuration, Index, Overrides, configure};
use nodeloss_model::{Action, Cluster, Scenario, Span, Step, Time};

use crate::baseline::Baseline;
use crate::evaluation::{Cores, Evaluation};
use crate::nodes::{Ages, NodeDraws, NodeTrials, Order, Sampling, simulate};
use crate::pods::{EvictionClasses, ResolvedScenario};
use crate::report::events::{PodTrace, node_trace};
use crate::report::windows::Trace;
use crate::scenario::{AffectedNodes, checked_steps};
use crate::summary::Counts;
use crate::sweep::{Domain, Options, sweep};
use crate::{Event, Forecast, Kind, Lasting, Loss, Range, forecast};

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

/// Where most workloads have a choice of nodes, and so need no search.
fn spacious(rng: &mut Rng) -> (Cluster, Scenario) {
    let cluster = generate::cluster(rng, 10..=14, 20..=30);
    let nodes = cluster.pods[rng.usize(..cluster.pods.len())].node.iter().cloned().collect();
    let action = [Action::Silence, Action::NotReady, Action::Terminate][rng.usize(..3)];
    let provider = ["none", "none", "eks", "aks"][rng.usize(..4)];
    let (steps, settings) =
        (vec![Step { at: Time::ZERO, action, nodes }], vec![("provider".into(), provider.into())]);
    (cluster, Scenario { steps, settings, ..Scenario::default() })
}

/// One node of a full cluster, where a recovery may wait for capacity, a quota or a webhook.
fn tight(rng: &mut Rng) -> (Cluster, Scenario) {
    let mut cluster = generate::cluster(rng, 2..=3, 6..=12);
    cluster.nodes.iter_mut().for_each(|node| node.allocatable.set(&"cpu".into(), 3000));
    generate::add_systems(rng, &mut cluster);
    let nodes = cluster.pods[0].node.iter().cloned().collect();
    let action = [Action::Silence, Action::Terminate][rng.usize(..2)];
    let (steps, settings) =
        (vec![Step { at: Time::ZERO, action, nodes }], vec![("node-repair".into(), "off".into())]);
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

/// Small losses again, since the brakes stop most large ones.
fn rescued(rng: &mut Rng) -> (Cluster, Scenario) {
    let (cluster, mut scenario) = fenced(rng);
    scenario.settings.pop();
    scenario.settings.push(("rescue".into(), "true".into()));
    (cluster, scenario)
}

/// The plain driver has no cloud, no garbage collector, no Job controller and no rate limit. So that
/// no case is skipped, it draws until it has one that needs none of them.
fn plain(rng: &mut Rng) -> (Cluster, Scenario) {
    loop {
        let (cluster, scenario) = small(rng);
        if plain_run::can_play(&cluster, &scenario) {
            return (cluster, scenario);
        }
    }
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
    let covers = |window: &Event, &(key, at): &(_, Time)| {
        (window.kind, window.taint) == key
            && (Time::secs(window.earliest)..=Time::secs(window.latest)).contains(&at)
    };
    let until = forecast.until.map_or(Time::MAX, Time::secs);
    for event in trace.iter().filter(|((kind, _), at)| kinds.contains(kind) && *at <= until) {
        if !windows().any(|window| covers(window, event)) {
            let near: Vec<_> = windows()
                .filter(|window| window.kind == event.0.0)
                .map(|window| (window.earliest, window.latest))
                .collect();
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
    for_each_run(plain, |case, rng| {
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
fn so_it_does_where_workloads_need_no_search() {
    for_each_run(spacious, check_whole_run);
}

#[test]
fn so_it_does_with_preemption_new_nodes_quotas_and_webhooks() {
    for_each_run(tight, check_whole_run);
}

#[test]
fn so_it_does_where_nodes_are_fenced() {
    for_each_run(fenced, check_whole_run);
}

#[test]
fn so_it_does_where_pods_are_rescued() {
    for_each_run(rescued, check_whole_run);
}

/// Every pod is placed by a search, beside all the others, on a trial of the nodes that is left to chance.
fn check_whole_run(
    Case { cluster, scenario, configuration, forecast }: &Case,
    rng: &mut Rng,
) -> Result<(), String> {
    let index = Index::new(cluster, configuration);
    let (baseline, classes) = (Baseline::new(&index), EvictionClasses::new(&index));
    let checked = Scenario { steps: checked_steps(cluster, scenario).unwrap(), ..scenario.clone() };
    let affected = AffectedNodes::new(&baseline, &checked);
    let draws = NodeDraws {
        phase: Span(rng.i64(0..index.settings.monitor_period.0)),
        ages: Ages::Drawn(Sampling::Uniform),
        order: Order::Shuffled,
        lag: Sampling::Uniform,
        race: Sampling::Uniform,
        clocks_are_slow: false,
        is_repaired: rng.bool(),
        is_fenced: rng.bool(),
        seed: rng.u64(..),
    };
    let trial = simulate(index.settings, &affected.scenario, draws);
    for (node, timeline) in affected.nodes.iter().zip(&trial.timelines) {
        check_events(forecast, &index.node(*node).name, &node_trace(timeline), &NODE_KINDS)?;
    }
    let nodes = NodeTrials::of(&affected.scenario, vec![trial]).into();
    let mut resolved = ResolvedScenario::new(&baseline, &classes, affected, nodes);
    resolved.add_victims(index.pod_ids().filter(|pod| index.pod(*pod).spec.may_preempt));
    let evaluation = Evaluation::new(&resolved, Cores::One);
    let played = evaluation.sample(rng.u64(..));
    // Which of several pods a preemption takes is sampled, so only its workload's times are checked.
    let all = played.part.pods.iter().zip(&played.runs[0].pods);
    for (pod, timeline) in all
        .filter(|(pod, _)| resolved.displaced.contains(**pod) || !index.pod(**pod).spec.may_preempt)
    {
        let trace = PodTrace::new(timeline.deletion, &timeline.statuses).events;
        let kinds = [Kind::PodNotReady, Kind::PodEvicted, Kind::PodGone];
        check_events(forecast, &index.pod(*pod).name.to_string(), &trace, &kinds)
            .map_err(|fault| format!("{fault}, after {:?}", timeline.deletion))?;
    }
    for workload in index.workloads() {
        let dumped = Counts::of_dumped(workload.pods.iter().map(|pod| index.pod(*pod)));
        let subject = evaluation.subject(&played.part, workload.pods.iter().copied(), dumped);
        let (summary, title) = (evaluation.summary(&played, &subject), &workload.title);
        let (end, said) = (summary.outcome(workload.pods.len()), forecast.outcome[title]);
        let pairs = [
            (end.ready, said.ready),
            (end.pending, said.pending),
            (end.terminating, said.terminating),
        ];
        if summary.doubt.is_none() && pairs.iter().any(|(Range(end, _), said)| !said.contains(*end))
        {
            return Err(format!("{title} ends with {end:?}, outside {said:?}"));
        }
        let said = forecast.workloads.iter().find(|row| row.name == *title);
        // With later steps, a race can move a recovery by a whole toleration, and the search may miss it.
        if let Some((played, said)) =
            summary.impact().zip(said).filter(|_| resolved.nodes.scenario.is_simultaneous())
        {
            let ends = |back: Lasting| (back.0.unwrap_or(i64::MAX), back.worst());
            let why = format!("{:?}, where it said: {}", played.cause, said.why);
            let (played, said) = (ends(played.back_after), ends(said.back_after));
            if played.1 < said.0 || played.0 > said.1 {
                return Err(format!("{title} is back after {played:?}, outside {said:?}: {why}"));
            }
        }
    }
    Ok(())
}

/// A sweep takes most of its answers from the cache, and a forecast none.
#[test]
fn the_cache_changes_no_answer() {
    for seed in 0..6 {
        let cluster = spacious(&mut Rng::with_seed(seed)).0;
        let configuration = configure(&cluster, &Overrides::default()).unwrap();
        let options = Options {
            only: Some(Domain::Node),
            max_recovery: Some(Span::ZERO),
            ..Options::default()
        };
        for loss in
            sweep(&cluster, &configuration, &options, &|_, _| {}).unwrap().losses.iter().step_by(3)
        {
            let scenario = Loss { nodes: vec![loss.name.to_string()], ..Loss::default() }.scenario(
                &cluster,
                Action::Silence,
                None,
            );
            let alone = forecast(&cluster, &configuration, &scenario.unwrap()).unwrap();
            let swept = loss.workloads.iter().map(|row| {
                (&*row.name, row.outcome.rank(), row.outcome.back_after, &row.outcome.why)
            });
            let rows = alone
                .workloads
                .iter()
                .map(|row| (&*row.name, row.rank(), row.back_after, &row.why));
            let (mut swept, mut rows) = (Vec::from_iter(swept), Vec::from_iter(rows));
            [&mut swept, &mut rows].into_iter().for_each(|rows| rows.sort_by_key(|row| row.0));
            assert_eq!(swept, rows, "seed {seed}, losing {}", loss.name);
        }
    }
}
