//! Forecasts the loss of each node and each zone, and ranks them.

mod changes;
mod cliffs;
mod notes;
mod ranking;
mod report;
mod shortage;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodeloss_index::{Configuration, Index, Workload};
use nodeloss_model::{Action, Cluster, NodeId, Scenario, Span, Step, Text, Time, ZONE_LABELS};
use rayon::prelude::*;

use crate::Error;
use crate::evaluation::{Cores, Forecaster};
use crate::report::{input_faults, knock_on, settings};
use crate::scenario::{add_elections, not_found, require_nodes_and_pods};
pub use changes::{Change, changes};
use ranking::Ranking;
pub use report::*;

/// What to sweep, and against which objective.
#[derive(Debug, Clone)]
pub struct Options {
    pub failure: Action,
    /// The label whose values stand in for zones.
    pub by: Option<String>,
    pub only: Option<Domain>,
    pub namespace: Option<String>,
    /// For workloads with no objective of their own.
    pub max_recovery: Option<Span>,
}

impl Default for Options {
    fn default() -> Self {
        Self { failure: Action::Silence, by: None, only: None, namespace: None, max_recovery: None }
    }
}

/// Told how many losses are done, of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Plays the losses on every core.
pub fn sweep(
    cluster: &Cluster,
    configuration: &Configuration,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Sweep, Error> {
    require_nodes_and_pods(cluster)?;
    let index = Index::new(cluster, configuration);
    let (forecaster, ranking) =
        rayon::join(|| Forecaster::new(&index, Cores::One), || Ranking::new(&index, options));
    let (ranking, zones) = (ranking?, zones(&index, options.by.as_deref())?);
    let singles: Vec<[NodeId; 1]> = index.node_ids().map(|node| [node]).collect();
    let losses = (zones.iter().map(|(name, nodes)| (Domain::Zone, *name, &nodes[..])))
        .chain(singles.iter().map(|node| (Domain::Node, &index.node(node[0]).name, &node[..])));
    let losses: Vec<_> =
        losses.filter(|(domain, ..)| options.only.is_none_or(|only| only == *domain)).collect();
    let done = AtomicUsize::new(0);
    // In order, so that the few long ones start first.
    let played = losses.iter().par_bridge().map(|&(domain, name, nodes)| {
        let names = nodes.iter().map(|node| index.node(*node).name.clone()).collect();
        let mut steps = vec![Step { at: Time::ZERO, action: options.failure, nodes: names }];
        add_elections(&forecaster.baseline, configuration, &mut steps);
        let is_zone = domain == Domain::Zone
            && options.by.as_deref().is_none_or(|it| ZONE_LABELS.contains(&it));
        let zones = is_zone.then(|| name.clone()).into_iter().collect();
        let scenario = Scenario { steps, zones, ..Scenario::default() };
        let loss = forecaster.evaluate(&scenario, |evaluation, cache| {
            let knock_on = knock_on(evaluation.scenario, &scenario.steps);
            let mut loss = Loss::unharmed(domain, name.clone(), nodes.len(), knock_on);
            loss.shortage =
                (domain == Domain::Zone).then(|| shortage::shortage(evaluation)).flatten();
            ranking.add(loss, nodes, evaluation, cache)
        });
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, losses.len());
        loss
    });
    let (mut losses, cliffs) = rayon::join(
        || played.collect::<Vec<_>>(),
        || cliffs::cliffs(&forecaster.baseline.scheduler),
    );
    losses.sort_by_cached_key(Loss::rank);

    let has_objectives = ranking.has_objectives();
    let workloads = ranking.into_workloads(&forecaster.baseline.importances);
    Ok(Sweep {
        schema: "nodeloss.sweep/1",
        failure: options.failure,
        by: options.by.clone(),
        namespace: options.namespace.clone(),
        missed_objectives: workloads.iter().filter(|workload| workload.misses_objective).count(),
        has_objectives,
        losses,
        workloads,
        before: None,
        changes: None,
        cliffs,
        settings: settings(configuration, &index),
        warnings: input_faults(&index),
        notes: [
            notes::notes(&forecaster.baseline, &zones, has_objectives),
            configuration.notes.clone(),
        ]
        .concat(),
    })
}

/// Its own annotation, then its pods', then `otherwise`.
pub fn objective(
    index: &Index<'_>,
    workload: &Workload,
    otherwise: Option<Span>,
) -> Result<Option<Span>, Error> {
    let Some(written) = index.written_objective(workload) else { return Ok(otherwise) };
    written
        .trim()
        .parse()
        .map(Some)
        .map_err(|cause| Error::Objective { workload: workload.title.clone(), cause })
}

/// The members of each, in order, as `forecast --zone` or `-l` chooses them.
fn zones<'a>(
    index: &Index<'a>,
    by: Option<&str>,
) -> Result<BTreeMap<&'a Text, Vec<NodeId>>, Error> {
    let mut zones: BTreeMap<&Text, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in index.node_ids().zip(&index.cluster.nodes) {
        let mut names: Vec<&Text> = match by {
            Some(label) => node.labels.get(label).into_iter().collect(),
            None => node.zone_names().filter(|name| !name.is_empty()).collect(),
        };
        names.dedup();
        names.into_iter().for_each(|name| zones.entry(name).or_default().push(id));
    }
    match by {
        Some(label) if zones.is_empty() => {
            let keys = index
                .cluster
                .nodes
                .iter()
                .flat_map(|node| node.labels.iter())
                .map(|(key, _)| &**key);
            Err(not_found("node label", label, keys))
        }
        _ => Ok(zones),
    }
}
