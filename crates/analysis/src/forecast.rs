//! What happens, and when, under a scenario.
//!
//! Nodes, pods and workloads are simulated in turn, since each depends only on the one before:
//!
//! 1. `course` runs the lifecycle engine for the nodes in the `cast`, once for each draw in the
//!    `ensemble`.
//! 2. `fate` runs the eviction engine for a pod against its node's history, and `events` gathers
//!    the `windows` that cover all runs.
//! 3. `aftermath` replaces and places the pods, in the runs that `study` chooses. `harm`, `traffic`
//!    and `budgets` add those up. Of workloads with the same `sketch`, only one is played.

mod aftermath;
mod budgets;
mod cast;
mod census;
mod course;
mod ensemble;
mod events;
mod fate;
mod fates;
mod ground;
mod harm;
mod history;
mod lifelines;
mod loss;
mod luck;
mod notes;
#[cfg(test)]
mod properties;
mod report;
mod roster;
mod sketch;
mod study;
mod throttle;
mod topics;
mod traffic;
mod why;
mod windows;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Action, Cluster, Node, Ready, Scenario, Step, Text, Time};

use crate::Configuration;
use crate::index::Index;
use crate::workloads::Workload;
pub use aftermath::FORCE_DETACH;
pub(crate) use budgets::required;
use cast::Cast;
use events::Listings;
pub(crate) use fates::{Fate, Fates};
pub(crate) use ground::Ground;
pub use loss::{Error, Loss, require_namespace};
pub(crate) use loss::{checked_steps, not_found, require_nodes_and_pods};
use notes::Notes;
pub(crate) use notes::{fencer, missing_pods, settings};
pub use report::*;
use study::Study;
pub use throttle::deletion_lags;
use topics::Tally;
use world::World;

pub fn forecast(
    cluster: &Cluster,
    configuration: &Configuration,
    scenario: &Scenario,
) -> Result<Forecast, Error> {
    let mut steps = loss::checked_steps(cluster, scenario)?;
    let index = Index::new(cluster, configuration);
    let ground = Ground::new(&index);
    loss::add_elections(&ground, configuration, &mut steps);
    let mut forecast = play(&ground, scenario, &steps);
    forecast.settings = notes::settings(configuration);
    forecast.notes.extend(configuration.notes.iter().cloned());

    let stuck = forecast.workloads.iter_mut().filter(|own| own.verdict <= Verdict::MayNotRecover);
    let mut stuck: BTreeMap<String, _> =
        stuck.map(|own| (own.name.clone(), &mut own.if_terminated)).collect();
    if !stuck.is_empty()
        && let Some(steps) = as_terminations(cluster, &steps)
    {
        let title = |workload: usize| &index.workloads()[workload].title;
        let is_stuck = |workload, _: &_| stuck.contains_key(title(workload));
        let (instead, _) =
            Fates::new(&ground, configuration).under(&steps, scenario.exact_heartbeats, &is_stuck);
        for (workload, fate) in instead {
            stuck.entry(title(workload).clone()).and_modify(|back| **back = Some(fate.back_after));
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

fn stage<'a>(
    ground: &'a Ground<'a>,
    steps: &[Step],
    exact_heartbeats: bool,
    until: Option<Time>,
) -> World<'a> {
    let cast = Cast::new(ground, steps, exact_heartbeats);
    let ensemble = ground.ensemble(&cast, until);
    World::new(ground, cast, ensemble, until)
}

fn play<'a>(ground: &'a Ground<'a>, scenario: &Scenario, steps: &[Step]) -> Forecast {
    let (index, world) =
        (ground.index, stage(ground, steps, scenario.exact_heartbeats, scenario.until));
    let study = Study::new(&world);
    let lost: BTreeSet<&Text> =
        steps.iter().filter(|step| step.action.is_failure()).flat_map(|step| &step.nodes).collect();
    let mut forecast = Forecast {
        schema: "nodeloss.forecast/1",
        lost: lost.into_iter().cloned().collect(),
        until: scenario.until.map(|until| until.0 / 1000),
        knock_on: ground.lifelines.knock_on(&world, steps),
        provider: index.settings.provider.title,
        ..Forecast::default()
    };

    let (listings, own_traces) = Tally::add_up(&world, &study, &mut forecast);
    forecast.events.extend(events::events(&world, &listings, own_traces));
    forecast.events.retain(|event| forecast.until.is_none_or(|until| event.earliest <= until));
    forecast.steps = steps.iter().map(|step| summary(index, step, &listings)).collect();
    let listed: BTreeSet<String> = forecast.workloads.iter().map(|row| row.name.clone()).collect();
    let unlisted = index.workloads().iter().filter(|workload| !listed.contains(&workload.title));
    forecast.workloads.extend(unlisted.filter_map(|workload| incomplete(index, workload)));
    forecast.put_in_order();

    let has_pending = forecast.events.iter().any(|event| event.kind == Kind::ReplacementPending);
    let shortfall = has_pending.then(|| study.shortfall()).flatten();
    let notes = Notes { world: &world, steps, forecast: &forecast, shortfall };
    (forecast.warnings, forecast.notes) = (notes.warnings(), notes.notes());
    forecast
}

/// The row of a workload whose missing pods may be on any node.
fn incomplete(index: &Index<'_>, workload: &Workload) -> Option<WorkloadForecast> {
    let why = workload.why_incomplete().filter(|_| &*workload.kind != "DaemonSet")?;
    let seen = workload.pods.iter().filter(|pod| index.pod(**pod).ready).count();
    let (before, any_time) = (seen + workload.missing_pods, Lasting(Some(0), None));
    Some(WorkloadForecast {
        name: workload.title.clone(),
        kind: workload.kind.clone(),
        verdict: Verdict::Unknown,
        predates_loss: false,
        serving: Serving { before, lowest: Range(seen, before), after: Range(seen, before) },
        back_after: any_time,
        down_for: if seen > 0 { Lasting::NOT_AT_ALL } else { any_time },
        degraded_for: any_time,
        why,
        if_terminated: None,
        partition: None,
        startup: None,
        serving_over_time: Vec::new(),
    })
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
