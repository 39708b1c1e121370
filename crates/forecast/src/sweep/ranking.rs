//! Ranks the workloads within each loss, and keeps each workload's worst losses.

use std::cell::LazyCell;
use std::sync::{Arc, Mutex, PoisonError};

use nodeloss_index::{Importances, Index, WorkloadId};
use nodeloss_model::{NodeId, PodId, Span, Text};

use super::report::{Counts, Exposure, Harmed, Loss, LossRank, Outcome, Worst};
use super::{Options, objective};
use crate::evaluation::{Evaluation, ImpactCache, NamedPods};
use crate::report::workload_row;
use crate::summary::{self, WorkloadImpact};
use crate::{Cost, Error, Rank, Verdict};

pub(super) struct Ranking<'a> {
    index: &'a Index<'a>,
    /// By workload. `None` for one outside the namespace that is asked about.
    workloads: Vec<Option<Ranked>>,
}

struct Ranked {
    title: Text,
    objective: Option<Span>,
    dumped: summary::Counts,
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    /// By domain.
    worst: [Option<(Rank, Arc<LossRank>, Worst)>; 2],
    /// By domain, the most seconds until it is back. The worst loss need not be the slowest.
    slowest: [i64; 2],
    misses_objective: bool,
}

impl<'a> Ranking<'a> {
    pub fn new(index: &'a Index<'a>, options: &Options) -> Result<Self, Error> {
        let workloads = index.workloads().iter().map(|workload| {
            if options
                .namespace
                .as_deref()
                .is_some_and(|namespace| *namespace != *workload.name.namespace)
            {
                return Ok(None);
            }
            Ok(Some(Ranked {
                title: workload.title.as_str().into(),
                objective: objective(index, workload, options.max_recovery)?,
                dumped: summary::Counts::of_dumped(workload.pods.iter().map(|pod| index.pod(*pod))),
                found: Mutex::default(),
            }))
        });
        Ok(Self { index, workloads: workloads.collect::<Result<_, _>>()? })
    }

    pub fn has_objectives(&self) -> bool {
        self.workloads.iter().flatten().any(|workload| workload.objective.is_some())
    }

    /// Completes a loss with the workloads that have a pod on its `nodes` or lose one to preemption,
    /// apart from those that go with a node. Only the rows that are shown get their sentences.
    pub fn add(
        &self,
        mut loss: Loss,
        nodes: &[NodeId],
        evaluation: &Evaluation<'_>,
        cache: &ImpactCache,
    ) -> Loss {
        let (index, scenario, shares) = (self.index, evaluation.scenario, evaluation.shares());
        let victims = &scenario.followed.victims;
        let is_lost = |pod: &PodId| {
            !index.replaces(*pod).is_per_node()
                && (index.node_of(*pod).is_some_and(|node| nodes.binary_search(&node).is_ok())
                    || victims.contains(pod) && !scenario.displaced.contains(*pod))
        };
        let impacts = evaluation.map((0..shares).collect(), |evaluation, share| {
            let workloads = evaluation.partition.workloads().skip(share).step_by(shares);
            Vec::from_iter(workloads.filter_map(|(id, pods)| {
                let ranked = self.workloads[id].as_ref().filter(|_| pods.iter().any(is_lost))?;
                let (impact, pod) = evaluation.impact(id, ranked.dumped, cache)?;
                Some((id, ranked, impact, pod))
            }))
        });
        let mut impacts: Vec<(WorkloadId, &Ranked, Arc<WorkloadImpact>, NamedPods)> =
            impacts.into_iter().flatten().collect();
        let importances = &evaluation.scenario.baseline.importances;
        let cost = |id, it: &WorkloadImpact| Cost::new(importances.of(id), it.verdict, it.down_for);
        impacts.sort_by_cached_key(|(id, _, impact, _)| (cost(*id, impact), impact.rank(), *id));
        let harmed = || {
            impacts
                .iter()
                .map(|(_, _, impact, _)| impact)
                .filter(|impact| impact.verdict < Verdict::PerNode)
        };
        loss.verdict = harmed().map(|impact| impact.verdict).min().unwrap_or(Verdict::Unharmed);
        loss.cost = (impacts.first().map(|(id, _, impact, _)| cost(*id, impact)))
            .filter(|_| loss.verdict < Verdict::PerNode);
        loss.counts = Counts::of(harmed().map(|impact| impact.verdict));
        loss.longest_down = harmed().filter_map(|impact| impact.down_for.1).max().unwrap_or(0);
        loss.longest_recovery =
            harmed().filter_map(|impact| impact.back_after.1).max().unwrap_or(0);

        let loss_rank = Arc::new(loss.rank());
        for (place, (_, ranked, impact, pod)) in impacts.iter().enumerate() {
            let outcome =
                LazyCell::new(|| Outcome(Arc::new(workload_row(evaluation, impact, pod))));
            // What cannot be shown to meet an objective, misses it. Nothing could once every node is lost.
            let misses_objective = nodes.len() < index.cluster.nodes.len()
                && ranked
                    .objective
                    .is_some_and(|most| Span::secs(impact.back_after.worst()) > most);
            if impact.verdict < Verdict::PerNode
                && (place == 0 || impact.verdict < Verdict::Degraded || misses_objective)
            {
                loss.workloads.push(Harmed {
                    name: ranked.title.clone(),
                    outcome: outcome.clone(),
                    misses_objective,
                });
            }
            let mut found = ranked.found.lock().unwrap_or_else(PoisonError::into_inner);
            found.misses_objective |= misses_objective;
            if impact.verdict < Verdict::PerNode {
                let slowest = &mut found.slowest[loss.domain as usize];
                *slowest = impact.back_after.worst().max(*slowest);
            }
            let worst = &mut found.worst[loss.domain as usize];
            if worst
                .as_ref()
                .is_none_or(|(rank, known, _)| (impact.rank(), &loss_rank) < (*rank, known))
            {
                *worst = Some((
                    impact.rank(),
                    loss_rank.clone(),
                    Worst { loss: loss.name.clone(), outcome: outcome.clone() },
                ));
            }
        }
        loss
    }

    /// The worst first.
    pub fn into_workloads(self, importances: &Importances) -> Vec<Exposure> {
        let exposures =
            self.workloads.into_iter().zip(self.index.workload_ids()).filter_map(|(ranked, id)| {
                let workload = &self.index.workloads()[id];
                let Ranked { title, objective, found, .. } = ranked?;
                let found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
                let [node, zone] = found.worst.map(|worst| worst.map(|(.., worst)| worst));
                // A DaemonSet has no objective to miss.
                let missing_pods =
                    if &*workload.kind == "DaemonSet" { 0 } else { workload.missing_pods };
                (node.is_some() || zone.is_some() || missing_pods > 0).then(|| Exposure {
                    name: title,
                    kind: workload.kind.clone(),
                    node,
                    zone,
                    slowest: found.slowest,
                    importance: importances.of(id),
                    max_recovery: objective.map(Span::as_secs_f64),
                    misses_objective: found.misses_objective
                        || missing_pods > 0 && objective.is_some(),
                    missing_pods,
                })
            });
        let mut exposures: Vec<_> = exposures.collect();
        exposures.sort_by_cached_key(Exposure::rank);
        exposures
    }
}
