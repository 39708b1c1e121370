//! Makes the row of each workload, Service and budget.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::{Importance, Index, Stage, Workload, WorkloadId};
use nodeloss_model::{Budget, Name, PodId, Selector, Service};

use super::autoscaling::AddedNodes;
use super::events::{PodFacts, PodTrace};
use super::json::{BudgetForecast, Forecast, Why, WorkloadForecast};
use super::replacements::replacement_events;
use super::traffic::service_row;
use super::workload_row;
use crate::evaluation::{Evaluation, Played, Purpose, named_pods};
use crate::pods::DeletionCause;
use crate::recovery::Wait;
use crate::summary::values::{Lasting, Outcome, Range, Serving, Verdict};
use crate::summary::{Counts, Handover, ReplicaCounts, Subject, Summary, budget_breach};

/// Something that selects pods without owning them.
#[derive(Clone, Copy)]
enum Selection<'a> {
    Service(&'a Name, &'a Service),
    Budget(&'a Name, &'a Budget),
}

impl Selection<'_> {
    /// If it selects `pods` by a role that a failover moves: their primary.
    fn primary(self, index: &Index<'_>, pods: &[PodId]) -> Option<PodId> {
        let controller = index.controller(*pods.first()?);
        let (Self::Service(_, Service { selector, .. }) | Self::Budget(_, Budget { selector, .. })) =
            self;
        let roles = &controller.row?.failover.as_ref()?.labels;
        selector.as_ref()?.0.iter().find(|it| roles.iter().any(|role| **role == *it.key))?;
        controller.pods.iter().copied().find(|pod| index.is_primary(*pod))
    }
}

/// By the workloads that the scenario can change among their pods, so that they share trials.
type Selections<'a> = BTreeMap<Vec<WorkloadId>, Vec<(Selection<'a>, Vec<PodId>)>>;

struct Rows<'a, 'b> {
    evaluation: &'b Evaluation<'a>,
    index: &'a Index<'a>,
    forecast: Forecast,
    facts: PodFacts,
    added: AddedNodes,
}

/// Returns what the pods' own events need to know of their workloads and Services.
pub(crate) fn add_rows(evaluation: &Evaluation<'_>, forecast: &mut Forecast) -> PodFacts {
    let (index, partition) = (evaluation.scenario.index, &evaluation.partition);
    let (mut facts, mut added) = (PodFacts::default(), AddedNodes::default());
    if partition.is_large() && partition.may_lack_capacity(|_| true) {
        evaluation
            .contest()
            .new_nodes
            .iter()
            .for_each(|(pool, ready)| added.add_window(*pool, *ready));
    }
    let mut shares = vec![(Vec::new(), Selections::new()); evaluation.shares()];
    let cores = shares.len();
    index.workload_ids().for_each(|id| shares[id.position() % cores].0.push(id));
    for (workloads, selections) in selections(evaluation) {
        let first = workloads.first().map_or(0, |id| id.position());
        shares[first % cores].1.insert(workloads, selections);
    }
    let work = |evaluation: &Evaluation<'_>, (workloads, selections)| {
        let (forecast, facts, added) = Default::default();
        let mut rows =
            Rows { evaluation, index: evaluation.scenario.index, forecast, facts, added };
        rows.add_all(workloads, selections);
        (rows.forecast, rows.facts, rows.added)
    };
    for (part, more_facts, more_added) in evaluation.map(shares, work) {
        forecast.events.extend(part.events);
        forecast.outcome.extend(part.outcome);
        forecast.workloads.extend(part.workloads);
        forecast.services.extend(part.services);
        forecast.budgets.extend(part.budgets);
        facts.extend(more_facts);
        added.extend(more_added);
    }
    forecast.events.extend(added.events(index));
    facts
}

impl Rows<'_, '_> {
    fn add_all(&mut self, workloads: Vec<WorkloadId>, mut selections: Selections<'_>) {
        let (evaluation, index) = (self.evaluation, self.index);
        // Only a single failure's workloads get fewer trials than its traffic needs.
        let shares_trials = !evaluation.scenario.nodes.scenario.is_single_failure();
        for id in workloads {
            let (workload, mut row) = (&index.workloads()[id], None);
            if evaluation.partition.pods_of(id).is_empty() {
                let unchanged = Outcome::over([self.dumped(&workload.pods)].into_iter());
                self.forecast.outcome.insert(workload.title.clone(), unchanged);
            } else {
                let played = evaluation.play(&[id], Purpose::Workload);
                row = self.add_workload(id, &played);
                if let Some(own) = shares_trials.then(|| selections.remove(&[id][..])).flatten() {
                    self.add_selections(Some(&played), own);
                }
            }
            let importance = evaluation.scenario.baseline.importances.of(id);
            self.forecast.workloads.extend(row.or_else(|| incomplete(index, workload, importance)));
        }
        for (workloads, selections) in selections {
            let played =
                (!workloads.is_empty()).then(|| evaluation.play(&workloads, Purpose::Traffic));
            self.add_selections(played.as_ref(), selections);
        }
    }

    fn dumped(&self, pods: &[PodId]) -> Counts {
        Counts::of_dumped(pods.iter().map(|pod| self.index.pod(*pod)))
    }

    fn add_workload(&mut self, id: WorkloadId, played: &Played) -> Option<WorkloadForecast> {
        let workload = &self.index.workloads()[id];
        let subject =
            self.evaluation.workload_subject(&played.part, id, self.dumped(&workload.pods));
        let summary = self.evaluation.summary(played, &subject);
        self.forecast.outcome.insert(workload.title.clone(), summary.outcome(workload.pods.len()));
        self.forecast.events.extend(
            replacement_events(self.evaluation.scenario.baseline, &summary, &workload.title)
                .into_iter()
                .flatten(),
        );
        self.add_traces(&summary, played);
        self.added.add(&summary, &workload.title);
        let impact = summary.impact()?;
        Some(WorkloadForecast {
            name: workload.title.clone(),
            serving_over_time: summary.serving_over_time(),
            ..workload_row(self.evaluation, &impact, &named_pods(&impact, &played.part.pods))
        })
    }

    /// For the pods whose times their nodes alone do not decide.
    fn add_traces(&mut self, summary: &Summary<'_>, played: &Played) {
        use DeletionCause::{JobFailed, Preempted, Restart};
        for &origin in &summary.subject.pods {
            let timelines = || played.runs.iter().map(|run| &run.pods[origin]);
            let mut stages =
                played.part.problem.pods[origin].waits_for.iter().map(|(stage, _)| stage);
            let may_be_refused =
                stages.any(|it| [Stage::Marking, Stage::Tainting, Stage::Deletion].contains(it));
            if may_be_refused
                || timelines()
                    .any(|pod| matches!(pod.deletion.cause, Some(JobFailed | Preempted | Restart)))
            {
                let traces = timelines().map(|pod| PodTrace::new(pod.deletion, &pod.statuses));
                self.facts.more_traces.insert(played.part.pods[origin], traces.collect());
                self.facts
                    .may_be_refused
                    .extend(may_be_refused.then_some(played.part.pods[origin]));
                self.facts.taints_are_refused |= timelines().all(|pod| {
                    matches!(pod.wait, Some(Wait::Prerequisite(_, Stage::Tainting)))
                        && pod.deletion.requested.is_none()
                });
            }
        }
    }

    fn add_selections(
        &mut self,
        played: Option<&Played>,
        selections: Vec<(Selection<'_>, Vec<PodId>)>,
    ) {
        let (evaluation, index) = (self.evaluation, self.index);
        for (selection, pods) in selections {
            let before = self.dumped(&pods);
            let (trials, is_in_doubt): (Vec<ReplicaCounts>, bool) =
                played.map_or_else(Default::default, |played| {
                    let handover = selection.primary(index, &pods).and_then(|pod| {
                        let primary = played.part.pods.binary_search(&pod).ok()?;
                        Some(Handover { primary, selects_primary: pods.contains(&pod) })
                    });
                    let subject = evaluation.subject(&played.part, pods.iter().copied(), before);
                    let subject = Subject { handover, ..subject };
                    let summary = evaluation.summary(played, &subject);
                    (summary.counts, summary.doubt.is_some())
                });
            let judged = |lasting: Lasting| if is_in_doubt { lasting.in_doubt() } else { lasting };
            match selection {
                Selection::Service(name, service) => {
                    for pod in
                        pods.iter().filter(|pod| evaluation.scenario.followed.contains(**pod))
                    {
                        self.facts.listed.entry(*pod).or_default()
                            [usize::from(service.publishes_not_ready)] = true;
                    }
                    let mut row = service_row(evaluation.scenario, name, service, &pods, &trials);
                    row.iter_mut().for_each(|row| row.empty_for = judged(row.empty_for));
                    self.forecast.services.extend(row);
                }
                Selection::Budget(name, budget) => {
                    let row = || {
                        let required =
                            index.required_by(budget, &pods).filter(|_| played.is_some())?;
                        let (lowest, broken_for) = budget_breach(required, &trials)?;
                        Some(BudgetForecast {
                            name: name.to_string(),
                            required,
                            lowest,
                            broken_for: judged(broken_for),
                        })
                    };
                    self.forecast.budgets.extend(row());
                }
            }
        }
    }
}

fn selections<'a>(evaluation: &Evaluation<'a>) -> Selections<'a> {
    let (index, followed) = (evaluation.scenario.index, &evaluation.scenario.followed);
    let select = |name: &Name, selector: &Option<Selector>| {
        Some(index.select(&name.namespace, selector.as_ref()?))
    };
    let services = (index.cluster.services.iter()).map(|(name, service)| {
        Some((Selection::Service(name, service), select(name, &service.selector)?))
    });
    let budgets = (index.cluster.budgets.iter()).map(|(name, budget)| {
        Some((Selection::Budget(name, budget), select(name, &budget.selector)?))
    });
    let mut selections = Selections::new();
    for (selection, pods) in services.chain(budgets).flatten() {
        let primary = selection.primary(index, &pods);
        let workloads: BTreeSet<WorkloadId> = (pods.iter().chain(&primary))
            .filter(|pod| followed.contains(**pod))
            .map(|pod| index.workload_id(*pod))
            .collect();
        selections.entry(workloads.into_iter().collect()).or_default().push((selection, pods));
    }
    selections
}

/// The row of a workload whose missing pods may be on any node.
fn incomplete(
    index: &Index<'_>,
    workload: &Workload,
    importance: Importance,
) -> Option<WorkloadForecast> {
    let cause = workload.why_incomplete().filter(|_| &*workload.kind != "DaemonSet")?;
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
        why: Why { all_replicas: None, cause },
        if_terminated: None,
        partition: None,
        importance,
        hindrances: Vec::new(),
        startup: None,
        serving_over_time: Vec::new(),
    })
}
