//! What the trials add up to for one workload.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use nodeloss_model::{Action, Span, Time};

use super::values::{Lasting, Outcome, Partition, Range, Rank, Serving, Verdict, rank};
use super::{Cause, Counts, Doubt, Link, ReplicaCounts, State, Subject};
use crate::partition::DisplacedPod;
use crate::pods::DeletionCause;
use crate::recovery::{Given, PodTimeline, Run};

/// How a workload fares in one loss. Like a problem, it names nobody.
#[derive(Debug, Clone)]
pub(crate) struct WorkloadImpact {
    pub verdict: Verdict,
    pub predates_loss: bool,
    pub serving: Serving,
    pub back_after: Lasting,
    pub down_for: Lasting,
    pub degraded_for: Lasting,
    pub partition: Option<Partition>,
    /// Some replacement turns Ready, so its start-up time counts.
    pub is_replaced: bool,
    /// If it has fewer pods than it needs for a time: the fewest that serve.
    pub fewest_voters: Option<usize>,
    /// A standby takes over from its primary.
    pub fails_over: bool,
    pub cause: Cause,
    /// What the cause waits for, what that waits for, and so on.
    pub chain: Vec<Link>,
    /// The pod of the problem that the cause is about, and the trial of the nodes that shows it.
    pub pod: usize,
    pub node_trial: usize,
}

impl WorkloadImpact {
    pub fn rank(&self) -> Rank {
        rank(self.verdict, self.serving, [self.down_for, self.degraded_for, self.back_after])
    }
}

/// One subject in each of a problem's trials.
pub(crate) struct Summary<'a> {
    pub given: Given<'a>,
    pub subject: &'a Subject,
    pub runs: &'a [Rc<Run>],
    pub counts: Vec<ReplicaCounts>,
    /// What the answer turns on, if the model cannot judge that, and for which pod.
    pub doubt: Option<(usize, Doubt)>,
}

impl<'a> Summary<'a> {
    pub fn new(given: Given<'a>, subject: &'a Subject, runs: &'a [Rc<Run>]) -> Self {
        let counts = runs.iter().map(|run| subject.count(run)).collect();
        let mut summary = Self { given, subject, runs, counts, doubt: None };
        summary.doubt = summary.find_doubt();
        summary
    }

    pub(super) fn origin(&self, pod: &PodTimeline) -> &'a DisplacedPod {
        &self.given.problem.pods[pod.origin]
    }

    /// Of all the trials.
    pub fn timelines(&self) -> impl Iterator<Item = &'a PodTimeline> {
        self.runs.iter().flat_map(|run| self.subject.timelines(run))
    }

    /// The pods as the API shows them at the scenario's end. There are `pods` in the dump.
    pub fn outcome(&self, pods: usize) -> Outcome {
        let until = self.given.nodes.scenario.until.unwrap_or(Time::MAX);
        let mut outcome = Outcome::over(self.counts.iter().map(|counts| counts.at(until)));
        // The scheduler may yet place what the model cannot, or refuse what it can.
        if self.doubt.is_some() {
            let in_doubt = self.replacements(|_| true).1;
            let ready_anyway = self.subject.unchanged.get(State::Ready).min(outcome.ready.0);
            outcome.ready = Range(
                outcome.ready.0.saturating_sub(in_doubt).max(ready_anyway),
                (outcome.ready.1 + in_doubt.max(outcome.pending.1)).min(pods),
            );
            outcome.pending = Range(0, outcome.pending.1.max(in_doubt));
        }
        outcome
    }

    /// `None` if it has no pod on a failing node, and none that is preempted.
    pub fn impact(&self) -> Option<WorkloadImpact> {
        let problem = self.given.problem;
        let pods = || self.subject.pods.iter().map(|pod| (*pod, &problem.pods[*pod]));
        let is_preempted = |pod: usize| {
            self.runs
                .iter()
                .any(|run| run.pods[pod].deletion.cause == Some(DeletionCause::Preempted))
        };
        let displaced = || {
            pods().filter(|(at, pod)| pod.is_on_failing_node || pod.is_victim && is_preempted(*at))
        };
        let (first, _) = displaced().next()?;
        let before = self.serving_before(self.subject);
        let is_short = |counts: Counts| counts.serving() < before;
        let is_down = |counts: Counts| is_short(counts) && counts.serving() == 0;
        let trials = || self.counts.iter();
        let serving = Serving {
            before,
            lowest: Range::over(
                trials().filter_map(|trial| trial.all().map(Counts::serving).min()),
            )?,
            after: Range::over(trials().map(|trial| trial.at(Time::MAX).serving()))?,
        };
        let back_after = Lasting::over(trials().map(|trial| trial.end_of(is_short)));
        let quorum = self.subject.quorum.as_ref().map(|quorum| {
            let needs = quorum.needs.min(self.serving_before(&quorum.members));
            (needs, Vec::from_iter(self.runs.iter().map(|run| quorum.members.count(run))))
        });
        let down_for = match &quorum {
            Some((needs, trials)) => {
                Lasting::over(trials.iter().map(|it| it.time_while(|now| now.serving() < *needs)))
            }
            None => Lasting::over(trials().map(|trial| trial.time_while(is_down))),
        };
        let fewest_voters = quorum.as_ref().and_then(|(needs, trials)| {
            trials
                .iter()
                .flat_map(ReplicaCounts::all)
                .map(Counts::serving)
                .min()
                .filter(|it| it < needs)
        });
        let verdict = match back_after {
            _ if displaced().all(|(_, pod)| problem.owners[pod.owner].replaces.is_per_node()) => {
                Verdict::PerNode
            }
            _ if self.doubt.is_some() => Verdict::Unknown,
            Lasting(None, _) => Verdict::NeverRecovers,
            Lasting(_, None) => Verdict::MayNotRecover,
            _ if serving.lowest.0 >= before => Verdict::Unharmed,
            _ if fewest_voters.is_some() || quorum.is_none() && serving.lowest.0 == 0 => {
                Verdict::Down
            }
            _ => Verdict::Degraded,
        };
        let (worst, _) = trials().enumerate().max_by_key(|(number, trial)| {
            (
                trial.end_of(is_short).unwrap_or(Span(i64::MAX)),
                Reverse((trial.at(Time::MAX).serving(), *number)),
            )
        })?;
        let (pod, cause, chain) = match self.doubt.clone() {
            Some((pod, doubt)) => (pod, Cause::Unknown(doubt), Vec::new()),
            None if verdict == Verdict::PerNode => (first, Cause::PerNode, Vec::new()),
            None => (self.cause(&self.runs[worst], verdict)).unwrap_or((
                first,
                Cause::NotServing,
                Vec::new(),
            )),
        };
        let judged = |lasting: Lasting| {
            if verdict == Verdict::Unknown { lasting.in_doubt() } else { lasting }
        };
        let is_down_already = |(_, pod): (usize, &DisplacedPod)| {
            let group = pod.bound.and_then(|(host, _)| problem.hosts[host]);
            group.is_some_and(|it| self.given.nodes.scenario.groups[it].class.steps.is_empty())
        };
        Some(WorkloadImpact {
            verdict,
            predates_loss: displaced().all(is_down_already),
            serving,
            back_after: judged(back_after),
            down_for: judged(down_for),
            degraded_for: judged(Lasting::over(trials().map(|trial| trial.time_while(is_short)))),
            partition: self.partition(),
            is_replaced: self
                .timelines()
                .any(|pod| pod.generation > 0 && pod.successor.is_none() && pod.started.is_some()),
            fewest_voters,
            fails_over: self.timelines().any(|pod| pod.promoted.is_some()),
            cause,
            chain,
            pod,
            node_trial: self.runs[worst].node_trial,
        })
    }

    /// From each second on, the least and the most serving pods.
    pub fn serving_over_time(&self) -> Vec<(i64, Range<usize>)> {
        let seconds: BTreeSet<i64> =
            self.counts.iter().flat_map(ReplicaCounts::times).map(|at| at.0 / 1000).collect();
        let by_end_of = |second: i64| {
            let counts = self
                .counts
                .iter()
                .map(|counts| counts.at(Time::secs(second + 1) - Span(1)).serving());
            Some((second, Range::over(counts)?))
        };
        let mut steps: Vec<_> = seconds.into_iter().filter_map(by_end_of).collect();
        steps.dedup_by_key(|(_, serving)| *serving);
        steps
    }

    fn serving_before(&self, subject: &Subject) -> usize {
        let wanted = subject.pods.iter().filter(|pod| self.given.problem.pods[**pod].is_wanted);
        subject.unchanged.serving() + wanted.count()
    }

    /// How many pods end with a replacement that is as wanted.
    pub fn replacements(&self, wanted: impl Fn(&PodTimeline) -> bool) -> Range<usize> {
        let is_last =
            |pod: &&PodTimeline| pod.generation > 0 && pod.successor.is_none() && wanted(pod);
        Range::over(self.runs.iter().map(|run| self.subject.timelines(run).filter(is_last).count()))
            .unwrap_or_default()
    }

    fn partition(&self) -> Option<Partition> {
        let counts = |run: &Rc<Run>| {
            let (mut killed, mut twice) = (0, 0);
            for pod in self.subject.pods.iter().map(|pod| &run.pods[*pod]) {
                let Some(returns) = self.return_after_deletion(run, pod) else { continue };
                let mut successors =
                    std::iter::successors(pod.successor, |next| run.pods[*next].successor);
                killed += 1;
                twice += usize::from(
                    successors.any(|next| run.pods[next].running.is_some_and(|at| at < returns)),
                );
            }
            (killed, twice)
        };
        let runs = || self.runs.iter().map(counts);
        let killed_on_return =
            Range::over(runs().map(|(killed, _)| killed)).filter(|range| range.1 > 0)?;
        Some(Partition {
            killed_on_return,
            ran_twice: Range::over(runs().map(|(_, twice)| twice))?,
        })
    }

    /// When the kubelet learns that a pod which it kept running was deleted.
    fn return_after_deletion(&self, run: &Run, pod: &PodTimeline) -> Option<Time> {
        let (nodes, position, deleted) =
            (self.given.nodes, pod.binding?.site.timeline?.position(), pod.deletion.requested?);
        // A provider's repair is no return: nothing ran on meanwhile.
        let mut steps = nodes.scenario.group(position).class.steps.iter();
        let (returns, _) =
            steps.find(|(at, action)| *at > deleted && *action == Action::Recover)?;
        let node = &nodes.trials[run.node_trial].timelines[position];
        let hears = |from| node.kubelet_hears(from, pod.delay_fraction).unwrap_or(from);
        (!node.state_at(deleted).is_working()).then(|| hears(*returns))
    }
}

impl Outcome {
    pub(crate) fn over(ends: impl Iterator<Item = Counts> + Clone) -> Self {
        let range =
            |state| Range::over(ends.clone().map(|counts| counts.get(state))).unwrap_or_default();
        Self {
            ready: range(State::Ready),
            pending: range(State::Pending),
            terminating: range(State::Terminating),
        }
    }
}
