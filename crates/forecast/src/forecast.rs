//! The forecast of one scenario.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::{Configuration, Index};
use nodeloss_model::{Action, Cluster, Node, Ready, Scenario, Step, Text, Time};

use crate::evaluation::{Cores, Evaluation, Forecaster};
use crate::report::events::{PodFacts, events};
use crate::report::notes::Notes;
use crate::report::{add_rows, knock_on, settings};
use crate::scenario::{add_elections, checked_steps};
use crate::summary::Counts;
use crate::{Error, Forecast, Kind, StepSummary, Verdict};

/// What happens, and when, if the scenario is played on the cluster.
pub fn forecast(
    cluster: &Cluster,
    configuration: &Configuration,
    scenario: &Scenario,
) -> Result<Forecast, Error> {
    let mut scenario = Scenario { steps: checked_steps(cluster, scenario)?, ..scenario.clone() };
    let index = Index::new(cluster, configuration);
    let forecaster = Forecaster::new(&index, Cores::All);
    add_elections(&forecaster.baseline, configuration, &mut scenario.steps);
    let mut forecast = forecaster.evaluate(&scenario, |evaluation, _| play(evaluation, &scenario));
    forecast.settings = settings(configuration, &index);
    forecast.notes.extend(configuration.notes.iter().cloned());
    add_if_terminated(&forecaster, scenario, &mut forecast);
    Ok(forecast)
}

fn play(evaluation: &Evaluation<'_>, scenario: &Scenario) -> Forecast {
    let (resolved, index, steps) =
        (evaluation.scenario, evaluation.scenario.index, &scenario.steps);
    let lost: BTreeSet<&Text> =
        steps.iter().filter(|step| step.action.is_failure()).flat_map(|step| &step.nodes).collect();
    let is_in_zones = |name: &&Text| {
        let node = index.node_named(name).map(|node| index.node(node));
        node.is_some_and(|node| node.zone_names().any(|zone| scenario.zones.contains(zone)))
    };
    let mut forecast = Forecast {
        schema: "nodeloss.forecast/1",
        zones: if lost.iter().all(is_in_zones) { scenario.zones.clone() } else { Vec::new() },
        lost: lost.into_iter().cloned().collect(),
        until: scenario.until.map(|until| until.0 / 1000),
        knock_on: knock_on(resolved, steps),
        provider: index.settings.provider.title,
        ..Forecast::default()
    };
    let mut facts = add_rows(evaluation, &mut forecast);
    forecast.events.extend(events(resolved, &mut facts));
    forecast.events.retain(|event| forecast.until.is_none_or(|until| event.earliest <= until));
    forecast.steps = steps.iter().map(|step| summary(index, step, &facts)).collect();
    forecast.put_in_order();

    let has_pending = forecast.events.iter().any(|event| event.kind == Kind::ReplacementPending);
    let shortfall =
        has_pending.then(|| evaluation.contest().left_over).flatten().filter(|pods| pods.1 > 0);
    let notes = Notes { scenario: resolved, steps, forecast: &forecast, shortfall };
    (forecast.warnings, forecast.notes) = (notes.warnings(), notes.notes());
    forecast
}

/// For the workloads that may not recover: when they would, had the cloud deleted the lost Nodes.
fn add_if_terminated(forecaster: &Forecaster<'_>, scenario: Scenario, forecast: &mut Forecast) {
    let index = forecaster.baseline.index;
    let stuck = forecast.workloads.iter_mut().filter(|row| row.verdict <= Verdict::MayNotRecover);
    let mut stuck: BTreeMap<&str, _> =
        stuck.map(|row| (&*row.name, &mut row.if_terminated)).collect();
    let Some(steps) = as_terminations(index.cluster, &scenario.steps).filter(|_| !stuck.is_empty())
    else {
        return;
    };
    forecaster.evaluate(&Scenario { steps, until: None, ..scenario }, |evaluation, cache| {
        for (id, _) in evaluation.partition.workloads() {
            let workload = &index.workloads()[id];
            if let Some(back_after) = stuck.get_mut(&*workload.title) {
                let dumped = Counts::of_dumped(workload.pods.iter().map(|pod| index.pod(*pod)));
                **back_after = evaluation.impact(id, dumped, cache).map(|(it, _)| it.back_after);
            }
        }
    });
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

fn summary(index: &Index<'_>, step: &Step, facts: &PodFacts) -> StepSummary {
    let nodes = step.nodes.iter().filter_map(|name| index.node_named(name));
    let pods =
        nodes.flat_map(|node| &index.pods_on[node]).filter(|pod| facts.listed.contains_key(pod));
    let serving = pods.map(|pod| index.pod(*pod)).filter(|pod| pod.ready && !pod.terminating);
    let serving_pods = serving.map(|pod| pod.name.clone()).collect();
    StepSummary {
        at: step.at.0 / 1000,
        action: step.action,
        nodes: step.nodes.clone(),
        serving_pods,
    }
}
