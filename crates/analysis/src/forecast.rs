//! What happens, and when, under a scenario.
//!
//! Nodes, pods and workloads are simulated in turn, since each depends only on the one before:
//!
//! 1. `course` runs the lifecycle engine for the nodes in the `cast`, once for each draw in the
//!    `ensemble`.
//! 2. `fate` runs the eviction engine for a pod against its node's history, and `events` gathers
//!    the `windows` that cover all runs.
//! 3. `aftermath` replaces and places the pods, in the runs that `study` chooses. `harm`, `traffic`
//!    and `budgets` add those up.

mod aftermath;
mod budgets;
mod cast;
mod census;
mod course;
mod ensemble;
mod events;
mod fate;
mod harm;
mod history;
mod loss;
mod luck;
mod notes;
#[cfg(test)]
mod properties;
mod report;
mod roster;
mod study;
mod throttle;
mod traffic;
mod why;
mod windows;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{
    Action, Budget, Cluster, Name, Node, Ready, Scenario, Selector, Service, Step, Text, Time,
};

use crate::Configuration;
use crate::index::{Index, PodId};
use crate::workloads::{Workload, WorkloadId};
use cast::Cast;
use census::{Census, Subject};
use events::{Listings, OwnTraces};
use harm::{Harm, outcome_of};
pub use loss::{Error, Loss, require_namespace};
use notes::Notes;
pub use report::*;
use study::Study;
use world::World;

pub fn forecast(
    cluster: &Cluster,
    configuration: &Configuration,
    scenario: &Scenario,
) -> Result<Forecast, Error> {
    let mut steps = loss::checked_steps(cluster, scenario)?;
    loss::add_elections(configuration, &mut steps);
    let index = Index::new(cluster, configuration);
    let mut forecast = play(&index, scenario, &steps);
    forecast.settings = notes::settings(configuration);
    forecast.notes.extend(configuration.notes.iter().cloned());

    let may_never = |workload: &WorkloadForecast| workload.verdict <= Verdict::MayNotRecover;
    if forecast.workloads.iter().any(may_never)
        && let Some(steps) = as_terminations(cluster, &steps)
    {
        let instead = play(&index, &Scenario { until: None, ..scenario.clone() }, &steps);
        let back: BTreeMap<_, _> =
            instead.workloads.into_iter().map(|own| (own.name, own.back_after)).collect();
        for workload in forecast.workloads.iter_mut().filter(|workload| may_never(workload)) {
            workload.if_terminated = back.get(&workload.name).copied();
        }
    }
    Ok(forecast)
}

/// The same steps, had the cloud instances that stay lost been terminated. `None` if there are none.
fn as_terminations(cluster: &Cluster, steps: &[Step]) -> Option<Vec<Step>> {
    let mut last: BTreeMap<&Text, &Step> = BTreeMap::new();
    for step in
        steps.iter().filter(|step| step.action.is_failure() || step.action == Action::Recover)
    {
        last.extend(step.nodes.iter().map(|node| (node, step)));
    }
    let on_cloud = |name: &Text| {
        cluster.node_index(name).is_some_and(|node| cluster.nodes[node].is_cloud_instance())
    };
    let mut changed = steps.to_vec();
    for (node, step) in last {
        if [Action::Silence, Action::NotReady].contains(&step.action) && on_cloud(node) {
            changed.push(Step {
                at: step.at,
                action: Action::Terminate,
                nodes: vec![node.clone()],
            });
        }
    }
    let is_in_steps = |name: &Text| steps.iter().any(|step| step.nodes.contains(name));
    let is_down = |node: &&Node| {
        node.ready.is_some_and(|ready| ready != Ready::True) && node.is_cloud_instance()
    };
    for node in cluster.nodes.iter().filter(is_down).filter(|node| !is_in_steps(&node.name)) {
        changed.push(Step {
            at: Time::ZERO,
            action: Action::Terminate,
            nodes: vec![node.name.clone()],
        });
    }
    changed.sort_by_key(|step| step.at);
    (changed.len() > steps.len()).then_some(changed)
}

/// Something that a forecast reports on, by the pods that it covers.
enum Topic<'a> {
    Workload(&'a Workload),
    Service(&'a Name, &'a Service),
    Budget(&'a Name, &'a Budget),
}

fn play(index: &Index<'_>, scenario: &Scenario, steps: &[Step]) -> Forecast {
    let cast = Cast::new(index, steps, scenario.exact_heartbeats);
    let courses = ensemble::courses(index, &cast, scenario.until);
    let world = World::new(index, cast, courses, scenario.until);
    let study = Study::new(&world);
    let lost: BTreeSet<&Text> =
        steps.iter().filter(|step| step.action.is_failure()).flat_map(|step| &step.nodes).collect();
    let mut forecast = Forecast {
        schema: "nodeloss.forecast/1",
        lost: lost.into_iter().cloned().collect(),
        until: scenario.until.map(|until| until.0 / 1000),
        ..Forecast::default()
    };

    let (mut listings, mut own_traces) = (Listings::default(), OwnTraces::default());
    for (focus, topics) in topics(index, &study) {
        let runs = if focus.is_empty() { Vec::new() } else { study.runs(&focus) };
        let is_in_doubt = focus.iter().any(|workload| {
            let workload = &index.workloads()[*workload];
            why::doubt(&world, &Subject::new(index, &study, &workload.pods), &runs).is_some()
        });
        let judged = |lasting: Lasting| if is_in_doubt { lasting.in_doubt() } else { lasting };
        for (topic, pods) in topics {
            let subject = Subject::new(index, &study, &pods);
            let censuses = || runs.iter().map(|run| subject.census(run)).collect::<Vec<Census>>();
            match topic {
                Topic::Workload(workload) if runs.is_empty() => {
                    forecast.outcome.insert(
                        workload.title.clone(),
                        outcome_of([subject.unchanged].into_iter()),
                    );
                }
                Topic::Workload(workload) => {
                    let harm = Harm::new(&world, workload, &subject, &runs);
                    forecast.outcome.insert(workload.title.clone(), harm.outcome());
                    forecast.workloads.extend(harm.forecast());
                    forecast.events.extend(harm.replacement_events());
                    harm.add_own_traces(&mut own_traces);
                }
                Topic::Service(name, service) => {
                    for pod in &subject.followed {
                        listings.entry(*pod).or_default()
                            [usize::from(service.publishes_not_ready)] = true;
                    }
                    let own = traffic::service(&world, name, service, &pods, &censuses());
                    forecast.services.extend(
                        own.map(|own| ServiceForecast { empty_for: judged(own.empty_for), ..own }),
                    );
                }
                Topic::Budget(name, budget) => {
                    let own = budgets::budget(index, name, budget, &pods, &censuses());
                    forecast.budgets.extend(
                        own.map(|own| BudgetForecast { broken_for: judged(own.broken_for), ..own }),
                    );
                }
            }
        }
    }
    forecast.events.extend(events::events(&world, &listings, own_traces));
    forecast.events.retain(|event| forecast.until.is_none_or(|until| event.earliest <= until));
    forecast.steps = steps.iter().map(|step| summary(index, step, &listings)).collect();
    forecast.put_in_order();

    let has_pending = forecast.events.iter().any(|event| event.kind == Kind::ReplacementPending);
    let shortfall = has_pending.then(|| study.shortfall()).flatten();
    let notes = Notes { world: &world, steps, forecast: &forecast, shortfall };
    (forecast.warnings, forecast.notes, forecast.threatens_control_plane) =
        (notes.warnings(), notes.notes(), notes.threatens_control_plane());
    forecast
}

type Topics<'a> = BTreeMap<Vec<WorkloadId>, Vec<(Topic<'a>, Vec<PodId>)>>;

/// By the workloads that the scenario can change among their pods, so that they share runs.
fn topics<'a>(index: &'a Index<'a>, study: &Study<'_>) -> Topics<'a> {
    let select = |name: &Name, selector: &Option<Selector>| {
        Some(index.select(&name.namespace, selector.as_ref()?))
    };
    let workloads =
        index.workloads().iter().map(|own| Some((Topic::Workload(own), own.pods.clone())));
    let services = index
        .cluster
        .services
        .iter()
        .map(|(name, own)| Some((Topic::Service(name, own), select(name, &own.selector)?)));
    let budgets = index
        .cluster
        .budgets
        .iter()
        .map(|(name, own)| Some((Topic::Budget(name, own), select(name, &own.selector)?)));
    let mut topics = Topics::new();
    for (topic, pods) in workloads.chain(services).chain(budgets).flatten() {
        let focus: BTreeSet<WorkloadId> = pods
            .iter()
            .filter(|pod| study.follows(**pod))
            .map(|pod| index.workload_id(*pod))
            .collect();
        topics.entry(focus.into_iter().collect()).or_default().push((topic, pods));
    }
    topics
}

fn summary(index: &Index<'_>, step: &Step, listings: &Listings) -> StepSummary {
    let nodes = step.nodes.iter().filter_map(|name| index.cluster.node_index(name));
    let pods = nodes.flat_map(|node| &index.pods_on[node]).filter(|pod| listings.contains_key(pod));
    let serving = pods.map(|pod| index.pod(*pod)).filter(|pod| pod.ready && !pod.terminating);
    let serving_pods = serving.map(|pod| pod.name.clone()).collect();
    StepSummary {
        at: step.at.0 / 1000,
        action: step.action,
        nodes: step.nodes.clone(),
        serving_pods,
    }
}
