//! Chooses the trials that bound what happens to some workloads, and runs them.
//!
//! | The workloads' replacements | Are simulated |
//! |---|---|
//! | Fit wherever the others land, on a node that stays healthy | With no scheduler. The answer is cached |
//! | Have rules or volumes for which the node matters | With a search of the cluster, beside the workloads that those concern |
//! | Could lose their capacity to other workloads, or be preempted | With a search, beside all the others |
//! | The same, in a large loss | Once as though they got it and, if there is a shortfall, once as though they did not |

mod cache;
mod contest;
mod trials;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use nodeloss_index::WorkloadId;
use nodeloss_model::PodId;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::partition::{CapacityRisk, Involved, Part, Partition};
use crate::pods::ResolvedScenario;
use crate::recovery::{Given, Run, Search, SharedStates, Trial, simulate};
use crate::summary::{Counts, Quorum, Subject, Summary, WorkloadImpact};
use cache::Key;
pub(crate) use cache::{Forecaster, ImpactCache};
pub(crate) use contest::Contest;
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
    contest: OnceCell<Arc<Contest>>,
    cores: Cores,
}

/// How many cores one large loss is played on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cores {
    /// The others have losses of their own, and help only with a very large one.
    One,
    All,
}

/// The trials of one problem.
pub(crate) struct Played {
    pub part: Rc<Part>,
    pub runs: Vec<Rc<Run>>,
}

impl<'a> Evaluation<'a> {
    pub fn new(scenario: &'a ResolvedScenario<'a>, cores: Cores) -> Self {
        let (states, joint, contest) = Default::default();
        Self { scenario, partition: Partition::new(scenario), states, joint, contest, cores }
    }

    /// Into how many jobs its work is best divided.
    pub fn shares(&self) -> usize {
        let is_shared = match self.cores {
            Cores::One => self.partition.is_very_large(),
            Cores::All => self.partition.is_large(),
        };
        if is_shared { rayon::current_num_threads() } else { 1 }
    }

    /// The results are in order. In a large loss each core has an evaluation of its own.
    pub fn map<Job: Send, T: Send>(
        &self,
        jobs: Vec<Job>,
        work: impl Fn(&Evaluation<'_>, Job) -> T + Sync,
    ) -> Vec<T> {
        if self.shares() == 1 {
            return jobs.into_iter().map(|job| work(self, job)).collect();
        }
        let (scenario, contest) = (self.scenario, self.contest.get());
        let with_own_evaluation = |job| {
            let contest = contest.cloned().map(OnceCell::from).unwrap_or_default();
            work(&Evaluation { contest, ..Evaluation::new(scenario, Cores::One) }, job)
        };
        jobs.into_par_iter().map(with_own_evaluation).collect()
    }

    fn given<'b>(&'b self, part: &'b Part) -> Given<'b> {
        let ResolvedScenario { index, nodes, classes, baseline, .. } = self.scenario;
        let (problem, settings) = (&part.problem, index.settings);
        Given { problem, settings, nodes, classes, node_startup: baseline.node_startup }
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
        Subject { pods, unchanged: dumped, quorum: None, handover: None }
    }

    /// `dumped` counts all its pods.
    pub fn workload_subject(&self, part: &Part, workload: WorkloadId, dumped: Counts) -> Subject {
        let index = self.scenario.index;
        let quorum = index.workloads()[workload].quorum().map(|needs| {
            let members = needs.members.iter().flat_map(|member| &index.workloads()[*member].pods);
            let dumped = Counts::of_dumped(members.clone().map(|pod| index.pod(*pod)));
            Box::new(Quorum {
                members: self.subject(part, members.copied(), dumped),
                needs: needs.pods,
            })
        });
        Subject {
            quorum,
            ..self.subject(part, self.partition.pods_of(workload).iter().copied(), dumped)
        }
    }

    pub fn summary<'b>(&'b self, played: &'b Played, subject: &'b Subject) -> Summary<'b> {
        Summary::new(self.given(&played.part), subject, &played.runs)
    }

    /// How a workload fares, and the pods that it names. `dumped` counts all its pods.
    pub fn impact(
        &self,
        workload: WorkloadId,
        dumped: Counts,
        cache: &ImpactCache,
    ) -> Option<(Arc<WorkloadImpact>, NamedPods)> {
        let involved = self.partition.involved(&[workload]);
        let summarise = |played: &Played| {
            let subject = self.workload_subject(&played.part, workload, dumped);
            self.summary(played, &subject).impact().map(Arc::new)
        };
        let (plan, pods) = (self.plan(&involved), &*involved.pods);
        if plan.skips_search {
            let part = Part::new(self.scenario, pods, |pod| self.risk(plan, pod));
            let trials = self.trial_count(&involved, Purpose::Workload, pods.len());
            let key = Key {
                subject: self.workload_subject(&part, workload, dumped),
                problem: part.problem,
                focus: focus(&involved, if involved.has_rivals() { pods } else { &[] }),
                trials,
            };
            let play = |key: &Key| {
                let part =
                    Part { problem: key.problem.clone(), pods: part.pods, hosts: part.hosts };
                summarise(&self.without_search(part, &key.focus, trials, plan)?)
            };
            if let Some(impact) = cache.get(key, play) {
                let named = named_pods(&impact, pods);
                return Some((impact, named));
            }
        }
        let played = self.with_search(&involved, Purpose::Workload, plan);
        let impact = summarise(&played)?;
        let named = named_pods(&impact, &played.part.pods);
        Some((impact, named))
    }

    /// Trials that cover the ways in which these workloads may fare. They may hold others too.
    pub fn play(&self, workloads: &[WorkloadId], purpose: Purpose) -> Played {
        let involved = self.partition.involved(workloads);
        let (plan, pods) = (self.plan(&involved), &*involved.pods);
        let alone = || {
            let part = Part::new(self.scenario, pods, |pod| self.risk(plan, pod));
            let trials = self.trial_count(&involved, purpose, pods.len());
            self.without_search(part, &focus(&involved, pods), trials, plan)
        };
        plan.skips_search
            .then(alone)
            .flatten()
            .unwrap_or_else(|| self.with_search(&involved, purpose, plan))
    }

    /// With rivals for a quota, the order of events matters as it does for traffic.
    fn trial_count(
        &self,
        involved: &Involved<'_>,
        purpose: Purpose,
        simulated: usize,
    ) -> TrialCount {
        let purpose = if involved.has_rivals() { Purpose::Traffic } else { purpose };
        TrialCount::alone(self, purpose, involved.pods.len(), simulated)
    }

    fn plan(&self, involved: &Involved<'_>) -> Plan {
        let (headroom, is_large) =
            (self.partition.headroom(&involved.pods), self.partition.is_large());
        let has_victim =
            involved.pods.iter().any(|pod| self.scenario.followed.victims.contains(pod));
        let is_contested = headroom.is_contested || has_victim;
        Plan {
            skips_search: headroom.fits_alone && (is_large || !is_contested),
            is_contested,
            has_victim,
            may_be_outbid: is_large && is_contested && self.contest().is_tight(),
        }
    }

    fn risk(&self, plan: Plan, pod: PodId) -> CapacityRisk {
        if plan.may_be_outbid {
            self.contest().risk(self.scenario, pod)
        } else {
            CapacityRisk::default()
        }
    }

    /// `None` if it turns out that a failing node could have taken a replacement.
    fn without_search(
        &self,
        part: Part,
        focus: &[bool],
        trials: TrialCount,
        plan: Plan,
    ) -> Option<Played> {
        let run = |trial| {
            Some(Rc::new(simulate(self.given(&part), trial, focus, None)))
                .filter(|run| !run.needs_search)
        };
        let trials = trials
            .trials(&self.scenario.nodes)
            .chain(trials::outbid(&self.scenario.nodes, plan.may_be_outbid));
        let runs = trials.map(run).collect::<Option<_>>()?;
        Some(Played { part: part.into(), runs })
    }

    fn with_search(&self, involved: &Involved<'_>, purpose: Purpose, plan: Plan) -> Played {
        if plan.has_victim && !self.partition.is_large() {
            return self.with_everyone(involved);
        }
        let company = self.partition.company(&involved.workloads);
        let risk = |pod| {
            if involved.is_in_focus(pod) { self.risk(plan, pod) } else { CapacityRisk::default() }
        };
        let (part, focus) = (Part::new(self.scenario, &company, risk), focus(involved, &company));
        let mut count = self.trial_count(involved, purpose, company.len());
        let mut runs: Vec<Rc<Run>> = Vec::new();
        while runs.is_empty() {
            for trial in count.trials(&self.scenario.nodes) {
                let run = self.search(&part, trial, &focus, false);
                let needs_others = plan.is_contested && run.has_scheduled || run.depends_on_others;
                if needs_others
                    && !self.partition.is_large()
                    && self.has_other_competitors(&company)
                {
                    return self.with_everyone(involved);
                }
                // The extreme trials are enough only while every pod has plenty of nodes to choose from.
                if run.was_tight && count == TrialCount::Extremes {
                    (count, runs) =
                        (self.trial_count(involved, Purpose::Traffic, company.len()), Vec::new());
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

    fn with_everyone(&self, involved: &Involved<'_>) -> Played {
        let (joint, pods) = (self.joint(), &*involved.pods);
        let (part, shared) = match pods.iter().all(|pod| joint.part.pods.binary_search(pod).is_ok())
        {
            true => (joint.part.clone(), &joint.runs[..]),
            false => (
                Part::new(self.scenario, &self.partition.everyone(pods), |_| {
                    CapacityRisk::default()
                })
                .into(),
                &[][..],
            ),
        };
        let focus = focus(involved, &part.pods);
        let trials =
            TrialCount::joint(self, pods.len(), part.pods.len()).trials(&self.scenario.nodes);
        let runs = trials.map(|trial| self.search(&part, trial, &focus, false));
        let mut runs: Vec<Rc<Run>> = runs.chain(shared.iter().cloned()).collect();
        let in_focus = Vec::from_iter((0..focus.len()).filter(|pod| focus[*pod]));
        let fewest_choices = |run: &Rc<Run>| {
            let new = in_focus.iter().flat_map(|pod| run.with_replacements(*pod).skip(1));
            new.map(|pod| pod.binding.map_or(0, |binding| binding.choices))
                .min()
                .unwrap_or(usize::MAX)
        };
        // One packing in a hundred may leave a pod over, so a pod that only just found a node gets more trials.
        if matches!(runs.iter().map(fewest_choices).min(), Some(1..=CLOSE_CALL)) {
            let mut more = trials::last_in_queue(self, pods.len(), part.pods.len())
                .map(|trial| self.search(&part, trial, &focus, false));
            runs.extend(more.find(|run| fewest_choices(run) == 0));
        }
        Played { runs, part }
    }

    fn joint(&self) -> &Played {
        self.joint.get_or_init(|| {
            let part = Part::new(self.scenario, &self.partition.everyone(&[]), |_| {
                CapacityRisk::default()
            });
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

    /// One trial of everyone, with every draw left to chance.
    #[cfg(test)]
    pub fn sample(&self, seed: u64) -> Played {
        let part =
            Part::new(self.scenario, &self.scenario.followed.all, |_| CapacityRisk::default());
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
    has_victim: bool,
    may_be_outbid: bool,
}

/// The pod that an impact's cause is about, and then the pod of each link in its chain.
pub(crate) type NamedPods = SmallVec<[PodId; 2]>;

/// `pods` are those of the impact's problem.
pub(crate) fn named_pods(impact: &WorkloadImpact, pods: &[PodId]) -> NamedPods {
    [impact.pod]
        .into_iter()
        .chain(impact.chain.iter().map(|link| link.pod))
        .map(|at| pods[at])
        .collect()
}

fn focus(involved: &Involved<'_>, pods: &[PodId]) -> Vec<bool> {
    pods.iter().map(|pod| involved.is_in_focus(*pod)).collect()
}
