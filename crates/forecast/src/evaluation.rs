//! Chooses the trials that bound what happens to some workloads, and runs them.
//!
//! | The workloads' replacements | Are simulated |
//! |---|---|
//! | Fit wherever the others land, on a node that stays healthy | With no scheduler. The answer is cached |
//! | Have rules or volumes for which the node matters | With a search of the cluster, beside the workloads that those concern |
//! | Could lose their capacity to other workloads | With a search, beside all the others |
//! | The same, in a large loss | Once as though they got it and, if there is a shortfall, once as though they did not |

mod cache;
mod trials;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use nodeloss_index::WorkloadId;
use nodeloss_model::PodId;
use smallvec::SmallVec;

use crate::partition::{Part, Partition};
use crate::pods::ResolvedScenario;
use crate::recovery::{Given, Run, Search, SharedStates, Trial, Wait, simulate};
use crate::summary::{Counts, Subject, Summary, WorkloadImpact};
use cache::Key;
pub(crate) use cache::{Forecaster, ImpactCache};
pub(crate) use trials::Purpose;
use trials::TrialCount;

/// A pod with no more nodes than this to choose from might as well have found none.
const CLOSE_CALL: usize = 2;

/// One scenario, ready to be asked about its workloads.
pub(crate) struct Evaluation<'a> {
    pub scenario: &'a ResolvedScenario<'a>,
    pub partition: Partition<'a>,
    pub states: SharedStates,
    /// Trials of everyone together, in which nobody is favoured.
    joint: OnceCell<Played>,
    shortfall: OnceCell<Option<(usize, usize)>>,
}

/// The trials of one problem.
pub(crate) struct Played {
    pub part: Rc<Part>,
    pub runs: Vec<Rc<Run>>,
}

impl<'a> Evaluation<'a> {
    pub fn new(scenario: &'a ResolvedScenario<'a>) -> Self {
        let (states, joint, shortfall) = Default::default();
        Self { scenario, partition: Partition::new(scenario), states, joint, shortfall }
    }

    fn given<'b>(&'b self, part: &'b Part) -> Given<'b> {
        let ResolvedScenario { index, nodes, classes, .. } = self.scenario;
        Given { problem: &part.problem, settings: index.settings, nodes, classes }
    }

    /// `pods` are in order, and `dumped` counts them as they are in the dump.
    pub fn subject(
        &self,
        part: &Part,
        pods: impl Iterator<Item = PodId>,
        mut dumped: Counts,
    ) -> Subject {
        let pods: SmallVec<_> = pods.filter_map(|pod| part.pods.binary_search(&pod).ok()).collect();
        dumped -= Counts::of_dumped(
            pods.iter().map(|pod: &usize| self.scenario.index.pod(part.pods[*pod])),
        );
        Subject { pods, unchanged: dumped }
    }

    pub fn summary<'b>(&'b self, played: &'b Played, subject: &'b Subject) -> Summary<'b> {
        Summary::new(
            self.given(&played.part),
            subject,
            &played.runs,
            self.scenario.baseline.has_autoscaler,
        )
    }

    /// How a workload fares, and the pod that the cause is about. `dumped` counts all its pods.
    pub fn impact(
        &self,
        workload: WorkloadId,
        dumped: Counts,
        cache: &ImpactCache,
    ) -> Option<(Arc<WorkloadImpact>, PodId)> {
        let pods = self.partition.pods_of(workload);
        let summarise = |played: &Played| {
            let subject = self.subject(&played.part, pods.iter().copied(), dumped);
            self.summary(played, &subject).impact().map(Arc::new)
        };
        let plan = self.plan(pods);
        if plan.skips_search {
            let part = Part::new(self.scenario, pods, |_| plan.may_be_outbid);
            let trials = TrialCount::alone(self, Purpose::Workload, pods.len(), pods.len());
            let key = Key {
                subject: self.subject(&part, pods.iter().copied(), dumped),
                problem: part.problem,
                trials,
            };
            let play = |problem: &_| {
                let part =
                    Part { problem: Clone::clone(problem), pods: part.pods, hosts: part.hosts };
                summarise(&self.without_search(part, trials, plan)?)
            };
            if let Some(impact) = cache.get(key, play) {
                let pod = pods[impact.pod];
                return Some((impact, pod));
            }
        }
        let played = self.with_search(&[workload], pods, Purpose::Workload, plan);
        let impact = summarise(&played)?;
        let pod = played.part.pods[impact.pod];
        Some((impact, pod))
    }

    /// Trials that cover the ways in which these workloads may fare. They may hold others too.
    pub fn play(&self, workloads: &[WorkloadId], purpose: Purpose) -> Played {
        let mut pods: Vec<PodId> = workloads
            .iter()
            .flat_map(|workload| self.partition.pods_of(*workload))
            .copied()
            .collect();
        pods.sort_unstable();
        let plan = self.plan(&pods);
        let alone = || {
            let part = Part::new(self.scenario, &pods, |_| plan.may_be_outbid);
            self.without_search(
                part,
                TrialCount::alone(self, purpose, pods.len(), pods.len()),
                plan,
            )
        };
        plan.skips_search
            .then(alone)
            .flatten()
            .unwrap_or_else(|| self.with_search(workloads, &pods, purpose, plan))
    }

    fn plan(&self, pods: &[PodId]) -> Plan {
        let (headroom, is_large) = (self.partition.headroom(pods), self.partition.is_large());
        Plan {
            skips_search: headroom.fits_alone && (is_large || !headroom.is_contested),
            is_contested: headroom.is_contested,
            may_be_outbid: is_large && headroom.is_contested && self.shortfall().is_some(),
        }
    }

    /// `None` if it turns out that a failing node could have taken a replacement.
    fn without_search(&self, part: Part, trials: TrialCount, plan: Plan) -> Option<Played> {
        let run = |trial| {
            Some(Rc::new(simulate(self.given(&part), trial, &[], None)))
                .filter(|run| !run.needs_search)
        };
        let trials = trials
            .trials(&self.scenario.nodes)
            .chain(trials::outbid(&self.scenario.nodes, plan.may_be_outbid));
        let runs = trials.map(run).collect::<Option<_>>()?;
        Some(Played { part: part.into(), runs })
    }

    fn with_search(
        &self,
        workloads: &[WorkloadId],
        pods: &[PodId],
        purpose: Purpose,
        plan: Plan,
    ) -> Played {
        let is_in_focus = |pod: PodId| pods.binary_search(&pod).is_ok();
        let company = self.partition.company(workloads);
        let part = Part::new(self.scenario, &company, |pod| plan.may_be_outbid && is_in_focus(pod));
        let focus: Vec<bool> = company.iter().copied().map(is_in_focus).collect();
        let mut count = TrialCount::alone(self, purpose, pods.len(), company.len());
        let mut runs: Vec<Rc<Run>> = Vec::new();
        while runs.is_empty() {
            for trial in count.trials(&self.scenario.nodes) {
                let run = self.search(&part, trial, &focus, false);
                let needs_others = plan.is_contested && run.has_scheduled || run.depends_on_others;
                if needs_others
                    && !self.partition.is_large()
                    && self.has_other_competitors(&company)
                {
                    return self.with_everyone(pods);
                }
                // The extreme trials are enough only while every pod has plenty of nodes to choose from.
                if run.was_tight && count == TrialCount::Extremes {
                    (count, runs) = (
                        TrialCount::alone(self, Purpose::Traffic, pods.len(), company.len()),
                        Vec::new(),
                    );
                    break;
                }
                runs.push(run);
            }
        }
        let outbid = trials::outbid(&self.scenario.nodes, plan.may_be_outbid);
        runs.extend(outbid.map(|trial| self.search(&part, trial, &focus, false)));
        Played { part: part.into(), runs }
    }

    fn has_other_competitors(&self, company: &[PodId]) -> bool {
        let is_other = |pod: &&PodId| company.binary_search(pod).is_err();
        self.scenario.followed.all.iter().filter(is_other).any(|pod| self.scenario.competes(*pod))
    }

    fn with_everyone(&self, pods: &[PodId]) -> Played {
        let joint = self.joint();
        let (part, shared) = match pods.iter().all(|pod| joint.part.pods.binary_search(pod).is_ok())
        {
            true => (joint.part.clone(), &joint.runs[..]),
            false => (
                Part::new(self.scenario, &self.partition.everyone(pods), |_| false).into(),
                &[][..],
            ),
        };
        let focus: Vec<bool> =
            part.pods.iter().map(|pod| pods.binary_search(pod).is_ok()).collect();
        let trials =
            TrialCount::joint(self, pods.len(), part.pods.len()).trials(&self.scenario.nodes);
        let runs = trials.map(|trial| self.search(&part, trial, &focus, false));
        let mut runs: Vec<Rc<Run>> = runs.chain(shared.iter().cloned()).collect();
        // One packing in a hundred may leave a pod over, so a pod that only just found a node gets more trials.
        let fewest_choices = |run: &Rc<Run>| {
            let new = run.pods.iter().filter(|pod| pod.generation > 0 && focus[pod.origin]);
            new.map(|pod| pod.binding.map_or(0, |binding| binding.choices))
                .min()
                .unwrap_or(usize::MAX)
        };
        if matches!(runs.iter().map(fewest_choices).min(), Some(1..=CLOSE_CALL)) {
            let mut more = trials::last_in_queue(self, pods.len(), part.pods.len())
                .map(|trial| self.search(&part, trial, &focus, false));
            runs.extend(more.find(|run| fewest_choices(run) == 0));
        }
        Played { runs, part }
    }

    fn joint(&self) -> &Played {
        self.joint.get_or_init(|| {
            let part = Part::new(self.scenario, &self.partition.everyone(&[]), |_| false);
            let trials = trials::unbiased(&self.scenario.nodes, part.pods.len(), true);
            let runs = trials.map(|trial| self.search(&part, trial, &[], false)).collect();
            Played { part: part.into(), runs }
        })
    }

    fn search(&self, part: &Part, trial: Trial, focus: &[bool], only_counts: bool) -> Rc<Run> {
        let search = Search {
            scenario: self.scenario,
            states: &self.states,
            pods: &part.pods,
            hosts: &part.hosts,
            only_counts,
        };
        Rc::new(simulate(self.given(part), trial, focus, Some(search)))
    }

    /// The least and the most replacements that find no capacity when all compete, if any trial has some.
    pub fn shortfall(&self) -> Option<(usize, usize)> {
        *self.shortfall.get_or_init(|| {
            let left_over = |run: &Rc<Run>| {
                let unbound =
                    run.pods.iter().filter(|pod| pod.generation > 0 && pod.binding.is_none());
                unbound.filter(|pod| pod.wait.as_ref().is_some_and(Wait::lacks_capacity)).count()
            };
            let counts: Vec<usize> = match self.partition.is_large() {
                // Each of these trials is as large as the loss, so none is kept.
                true => {
                    let part = Part::new(self.scenario, &self.partition.everyone(&[]), |_| false);
                    let trials = trials::unbiased(&self.scenario.nodes, part.pods.len(), false);
                    trials.map(|trial| left_over(&self.search(&part, trial, &[], true))).collect()
                }
                false => self.joint().runs.iter().map(left_over).collect(),
            };
            Some((*counts.iter().min()?, counts.into_iter().max().filter(|most| *most > 0)?))
        })
    }

    /// One trial of everyone, with every draw left to chance.
    #[cfg(test)]
    pub fn sample(&self, seed: u64) -> Played {
        let part = Part::new(self.scenario, &self.scenario.followed.all, |_| false);
        let draws = crate::recovery::PodDraws::all(crate::nodes::Sampling::Uniform);
        let run = self.search(
            &part,
            Trial { node_trial: 0, at_front: None, draws, is_outbid: false, seed },
            &[],
            false,
        );
        Played { part: part.into(), runs: vec![run] }
    }
}

#[derive(Clone, Copy)]
struct Plan {
    skips_search: bool,
    is_contested: bool,
    may_be_outbid: bool,
}
