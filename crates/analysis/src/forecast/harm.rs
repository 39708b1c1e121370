//! What the runs of one workload add up to.

use std::collections::BTreeSet;
use std::rc::Rc;

use nodeloss_model::{Action, Span, Time};

use super::aftermath::{Life, Run};
use super::census::{Census, Counts, State, Subject};
use super::events::{OwnTraces, PodTrace};
use super::fate::Cause;
use super::report::{
    Basis, Event, Kind, Lasting, Outcome, Partition, Range, Serving, Startup, Verdict,
    WorkloadForecast,
};
use super::why;
use super::windows::{Window, lasting, seconds};
use super::world::World;
use crate::count;
use crate::index::PodId;
use crate::workloads::{Policy, Workload};

/// When something happens to a life, if it does.
type When = fn(&Life) -> Option<Time>;

pub(super) struct Harm<'a> {
    pub world: &'a World<'a>,
    pub workload: &'a Workload,
    pub subject: &'a Subject,
    pub runs: &'a [Rc<Run>],
    pub censuses: Vec<Census>,
    pub doubt: Option<String>,
}

impl<'a> Harm<'a> {
    pub fn new(
        world: &'a World<'a>,
        workload: &'a Workload,
        subject: &'a Subject,
        runs: &'a [Rc<Run>],
    ) -> Self {
        Self {
            world,
            workload,
            subject,
            runs,
            doubt: workload.why_incomplete().or_else(|| why::doubt(world, subject, runs)),
            censuses: runs.iter().map(|run| subject.census(run)).collect(),
        }
    }

    pub fn outcome(&self) -> Outcome {
        let until = self.world.until.unwrap_or(Time::MAX);
        let mut outcome = outcome_of(self.censuses.iter().map(|census| census.at(until)));
        // The scheduler may yet place what the model cannot, or refuse what it can.
        if self.doubt.is_some() {
            let in_doubt = self.replacements(|_| true).1;
            outcome.ready = Range(
                outcome.ready.0.saturating_sub(in_doubt).max(self.ready_anyway(outcome)),
                (outcome.ready.1 + in_doubt.max(outcome.pending.1)).min(self.workload.pods.len()),
            );
            outcome.pending = Range(0, outcome.pending.1.max(in_doubt));
        }
        outcome
    }

    fn ready_anyway(&self, outcome: Outcome) -> usize {
        self.subject.unchanged.get(State::Ready).min(outcome.ready.0)
    }

    /// `None` if it has no pod on a failing node.
    pub fn forecast(&self) -> Option<WorkloadForecast> {
        let (index, exposed) = (self.world.index, self.exposed().next()?);
        let before = self.subject.unchanged.serving()
            + self.subject.followed.iter().filter(|pod| self.is_wanted(**pod)).count();
        let censuses = || self.censuses.iter();
        let is_short = |counts: Counts| counts.serving() < before;
        let is_down = |counts: Counts| is_short(counts) && counts.serving() == 0;
        let serving = Serving {
            before,
            lowest: Range::over(
                censuses().filter_map(|census| census.counts().map(Counts::serving).min()),
            )?,
            after: Range::over(censuses().map(|census| census.at(Time::MAX).serving()))?,
        };
        let back_after = lasting(censuses().map(|census| census.end_of(is_short)));
        let worst = (0..self.runs.len()).max_by_key(|run| {
            let census = &self.censuses[*run];
            let back = census.end_of(is_short).unwrap_or(Span(i64::MAX));
            (back, std::cmp::Reverse((census.at(Time::MAX).serving(), *run)))
        })?;
        let doubt = self.doubt.clone();
        let verdict = match back_after {
            _ if self.exposed().all(|pod| index.policy(pod).is_per_node()) => Verdict::PerNode,
            _ if doubt.is_some() => Verdict::Unknown,
            Lasting(None, _) => Verdict::NeverRecovers,
            Lasting(_, None) => Verdict::MayNotRecover,
            _ if serving.lowest.0 >= before => Verdict::Unharmed,
            _ if serving.lowest.0 == 0 => Verdict::Down,
            _ => Verdict::Degraded,
        };
        let was_replaced = self.replacements(|life| life.started.is_some()).1 > 0;
        let judged = |lasting: Lasting| {
            if verdict == Verdict::Unknown { lasting.in_doubt() } else { lasting }
        };
        let lost = |pod: PodId| index.node_of(pod).and_then(|node| self.world.cast.slot_of(node));
        let predates_loss = self
            .exposed()
            .filter_map(lost)
            .all(|slot| self.world.cast.group(slot).role.script.is_empty());
        Some(WorkloadForecast {
            predates_loss,
            name: self.workload.title.clone(),
            kind: self.workload.kind.clone(),
            verdict,
            serving,
            back_after: judged(back_after),
            down_for: judged(lasting(censuses().map(|census| census.time_while(is_down)))),
            degraded_for: judged(lasting(censuses().map(|census| census.time_while(is_short)))),
            why: doubt
                .unwrap_or_else(|| why::why(self, &self.runs[worst], exposed, verdict, serving)),
            if_terminated: None,
            partition: self.partition(),
            startup: was_replaced.then(|| self.startup()),
            serving_over_time: Vec::new(),
        })
    }

    pub fn serving_over_time(&self) -> Vec<(i64, Range<usize>)> {
        let seconds: BTreeSet<i64> =
            self.censuses.iter().flat_map(Census::times).map(|at| at.0 / 1000).collect();
        let by_end_of = |second: i64| {
            let counts = self
                .censuses
                .iter()
                .map(|census| census.at(Time::secs(second + 1) - Span(1)).serving());
            Some((second, Range::over(counts)?))
        };
        let mut steps: Vec<_> = seconds.into_iter().filter_map(by_end_of).collect();
        steps.dedup_by_key(|(_, serving)| *serving);
        steps
    }

    pub fn exposed(&self) -> impl Iterator<Item = PodId> {
        self.subject.followed.iter().copied().filter(|pod| self.world.is_exposed(*pod))
    }

    /// Whether the workload is short for as long as neither this pod nor a copy serves.
    pub fn is_wanted(&self, id: PodId) -> bool {
        let (index, pod) = (self.world.index, self.world.index.pod(id));
        let standing = index.node_of(id).and_then(|node| self.world.cast.slot_of(node));
        let is_already_down =
            standing.is_some_and(|slot| self.world.cast.group(slot).role.standing.is_troubled());
        if pod.terminating {
            let is_unreplaced = index.policy(id).waits_until_gone()
                || matches!(index.policy(id), Policy::Bare | Policy::Unknown(_));
            return is_already_down
                && (is_unreplaced || self.world.roster.successors.contains_key(&id));
        }
        pod.ready
            || is_already_down
            || self.world.is_exposed(id) && self.world.roster.starting.contains(&id)
    }

    /// How many pods end with a replacement that is as wanted.
    pub fn replacements(&self, wanted: impl Fn(&Life) -> bool) -> Range<usize> {
        let is_last =
            |life: &&Life| life.generation > 0 && life.successor.is_none() && wanted(life);
        Range::over(self.runs.iter().map(|run| self.subject.lives(run).filter(is_last).count()))
            .unwrap_or_default()
    }

    fn startup(&self) -> Startup {
        let (least, most) = self.world.index.startup(self.workload);
        let basis = match (self.world.index.settings.startup_time, self.workload.startup) {
            (Some(_), _) => Basis::Given,
            (_, Some(_)) => Basis::Observed,
            _ => Basis::Assumed,
        };
        Startup { took: seconds(Range(least.0, most.0)), basis }
    }

    fn partition(&self) -> Option<Partition> {
        let counts = |run: &Rc<Run>| {
            let (mut killed, mut twice) = (0, 0);
            for life in self.subject.lives(run).filter(|life| life.generation == 0) {
                let Some(returns) = self.return_after_deletion(life) else { continue };
                let mut successors =
                    std::iter::successors(life.successor, |id| run.lives[*id].successor);
                killed += 1;
                twice += usize::from(
                    successors.any(|id| run.lives[id].running.is_some_and(|at| at < returns)),
                );
            }
            (killed, twice)
        };
        let counts: Vec<(usize, usize)> = self.runs.iter().map(counts).collect();
        let killed_on_return =
            Range::over(counts.iter().map(|(killed, _)| *killed)).filter(|range| range.1 > 0)?;
        Some(Partition {
            killed_on_return,
            ran_twice: Range::over(counts.iter().map(|(_, twice)| *twice))?,
        })
    }

    /// When the kubelet learns that a pod which it kept running was deleted.
    fn return_after_deletion(&self, life: &Life) -> Option<Time> {
        let slot = self.world.cast.slot_of(life.binding.as_ref()?.node)?;
        // A provider's repair is no return: nothing ran on meanwhile.
        let (history, deleted) =
            (&self.world.courses()[life.course].histories[slot], life.exit.deleted?);
        let mut script = self.world.cast.group(slot).role.script.iter();
        let returns = script.find(|(at, action)| *at > deleted && *action == Action::Recover);
        returns.map(|(at, _)| *at).filter(|_| !history.state_at(deleted).is_working())
    }

    /// When its replacements turn Ready, and when those that find no node are created.
    pub fn replacement_events(&self) -> Vec<Event> {
        let ready = |life: &Life| {
            life.started.filter(|at| life.exit.deleted.is_none_or(|deleted| *at < deleted))
        };
        let pending = |life: &Life| {
            (life.binding.is_none() && life.exit.deleted.is_none()).then_some(life.created)
        };
        let kinds: [(Kind, When); 2] =
            [(Kind::ReplacementReady, ready), (Kind::ReplacementPending, pending)];
        let event = |(kind, when): (Kind, When)| {
            let lives = || {
                self.runs
                    .iter()
                    .flat_map(|run| self.subject.lives(run))
                    .filter(|life| life.generation > 0)
            };
            let times = Range::over(lives().filter_map(when).map(|at| at.0))?;
            let Range(least, most) = self.replacements(|life| when(life).is_some());
            let mut detail = count(most.max(1), "replacement");
            if (1..most).contains(&least) {
                detail = format!("{least}-{detail}");
            }
            let bindings = || {
                lives().filter(|life| when(life).is_some()).filter_map(|life| life.binding.as_ref())
            };
            let nodes: BTreeSet<_> = bindings().map(|binding| binding.node).take(64).collect();
            if let Some(node) =
                nodes.first().filter(|node| bindings().all(|b| b.only_choice && b.node == **node))
            {
                detail = format!("{detail} on {}", self.world.index.node(*node).name);
            }
            let window = Window {
                key: (kind, None),
                seconds: seconds(times),
                certain: least > 0 && self.doubt.is_none(),
            };
            Some(Event { detail: Some(detail), ..window.event(self.workload.title.clone()) })
        };
        kinds.into_iter().filter_map(event).collect()
    }

    /// A failed Job deletes pods that their nodes alone would have left.
    pub fn add_own_traces(&self, traces: &mut OwnTraces) {
        let existing = || {
            self.runs
                .iter()
                .flat_map(|run| self.subject.lives(run))
                .filter(|life| life.generation == 0)
        };
        let struck: BTreeSet<PodId> = existing()
            .filter(|life| life.exit.cause == Some(Cause::JobFailed))
            .map(|life| life.origin)
            .collect();
        for life in existing().filter(|life| struck.contains(&life.origin)) {
            traces.entry(life.origin).or_default().push(PodTrace::new(&life.exit, &life.presence));
        }
    }
}

pub(super) fn outcome_of(ends: impl Iterator<Item = Counts> + Clone) -> Outcome {
    let range =
        |state| Range::over(ends.clone().map(|counts| counts.get(state))).unwrap_or_default();
    Outcome {
        ready: range(State::Ready),
        pending: range(State::Pending),
        terminating: range(State::Terminating),
    }
}
