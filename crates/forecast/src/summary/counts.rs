//! Counts a set of pods through one trial.

use std::ops::{AddAssign, SubAssign};

use nodeloss_model::{Pod, Span, Time};
use smallvec::{SmallVec, smallvec};

use crate::pods::PodStatus;
use crate::recovery::{PodTimeline, Run};

/// A number of pods in each [`State`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Counts([i32; 8]);

#[derive(Debug, Clone, Copy)]
pub(crate) enum State {
    /// Ready, and not being deleted.
    Ready,
    ReadyButDead,
    /// Ready while being deleted. A proxy falls back on these when no other is Ready.
    Draining,
    DrainingButDead,
    Listed,
    ListedButDead,
    Pending,
    Terminating,
}

impl Counts {
    const READY: Self = Self([1, 0, 0, 0, 1, 0, 0, 0]);
    const PENDING: Self = Self([0, 0, 0, 0, 0, 0, 1, 0]);

    pub fn get(self, state: State) -> usize {
        self.0[state as usize].max(0) as usize
    }

    pub fn serving(self) -> usize {
        self.get(State::Ready) - self.get(State::ReadyButDead)
    }

    fn of(status: PodStatus) -> Self {
        let (ready, draining) = (status.is_endpoint(false), status.ready && status.terminating);
        let PodStatus { listed, dead, terminating, .. } = status;
        Self(
            [
                ready,
                ready && dead,
                draining,
                draining && dead,
                listed,
                listed && dead,
                false,
                terminating,
            ]
            .map(i32::from),
        )
    }

    /// These pods as they are in the dump.
    pub fn of_dumped<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut counts = Self::default();
        for &Pod { ready, terminating, ref node, .. } in pods {
            let status = PodStatus { ready, listed: node.is_some(), terminating, dead: false };
            counts += if node.is_none() && !terminating { Self::PENDING } else { Self::of(status) };
        }
        counts
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, other)| *count += other);
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, other)| *count -= other);
    }
}

/// Some of a problem's pods with their replacements, and some pods that nothing happens to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    /// Positions in the problem, in order.
    pub pods: SmallVec<[usize; 2]>,
    pub unchanged: Counts,
    /// For a workload that needs more than one pod.
    pub quorum: Option<Box<Quorum>>,
    /// For pods that are selected by a role which a failover moves.
    pub handover: Option<Handover>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Quorum {
    pub members: Subject,
    pub needs: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Handover {
    /// Its position in the problem.
    pub primary: usize,
    /// Otherwise the standbys are selected.
    pub selects_primary: bool,
}

/// The counts from zero on, at each time that they change.
pub(crate) struct ReplicaCounts(SmallVec<[(Time, Counts); 8]>);

impl Subject {
    pub fn timelines<'a>(&self, run: &'a Run) -> impl Iterator<Item = &'a PodTimeline> {
        self.pods.iter().flat_map(|origin| run.with_replacements(*origin))
    }

    pub fn count(&self, run: &Run) -> ReplicaCounts {
        let mut changes: SmallVec<[(Time, Counts); 8]> = smallvec![(Time::ZERO, self.unchanged)];
        // The primary and a standby swap their roles then.
        let handover = self.handover.and_then(|it| Some((it, run.pods[it.primary].promoted?)));
        if let Some((Handover { selects_primary, .. }, at)) = handover {
            let mut change = Counts::default();
            match selects_primary {
                true => change += Counts::READY,
                false => change -= Counts::READY,
            }
            changes.push((at, change));
        }
        let joining = handover
            .filter(|(it, _)| !it.selects_primary)
            .into_iter()
            .flat_map(|(it, _)| run.with_replacements(it.primary));
        for pod in self.timelines(run).chain(joining) {
            let (from, until) = match handover.filter(|(it, _)| it.primary == pod.origin) {
                Some((it, at)) if it.selects_primary => (pod.created, at),
                Some((_, at)) => (pod.created.max(at), Time::MAX),
                None => (pod.created, Time::MAX),
            };
            let mut before = Counts::default();
            let mut enter = |at: Time, counts: Counts| {
                let (at, mut change) = (at.max(from).min(until), counts);
                change -= std::mem::replace(&mut before, counts);
                match changes.last_mut().filter(|(last, _)| *last == at) {
                    Some((_, sum)) => *sum += change,
                    None => changes.push((at, change)),
                }
            };
            enter(pod.created, Counts::PENDING);
            match pod.binding {
                Some(binding) => pod
                    .statuses
                    .iter()
                    .for_each(|(at, status)| enter(binding.at.max(*at), Counts::of(*status))),
                None => {
                    pod.deletion.requested.into_iter().for_each(|at| enter(at, Counts::default()))
                }
            }
            if until < Time::MAX {
                enter(until, Counts::default());
            }
        }
        changes.sort_unstable_by_key(|(at, _)| *at);
        changes.dedup_by(|later, first| {
            first.1 += if later.0 == first.0 { later.1 } else { Counts::default() };
            later.0 == first.0
        });
        let mut total = Counts::default();
        for (_, counts) in &mut changes {
            total += *counts;
            *counts = total;
        }
        ReplicaCounts(changes)
    }
}

impl ReplicaCounts {
    pub fn all(&self) -> impl Iterator<Item = Counts> {
        self.0.iter().map(|(_, counts)| *counts)
    }

    pub fn times(&self) -> impl Iterator<Item = Time> {
        self.0.iter().map(|(at, _)| *at)
    }

    pub fn at(&self, time: Time) -> Counts {
        self.0[..self.0.partition_point(|(at, _)| *at <= time)]
            .last()
            .map_or_else(Counts::default, |(_, counts)| *counts)
    }

    /// How long in all it holds. `None` if it never ends.
    pub fn time_while(&self, holds: impl Fn(Counts) -> bool) -> Option<Span> {
        let periods = self.0.windows(2).filter(|pair| holds(pair[0].1));
        let total = periods.fold(Span::ZERO, |total, pair| total + (pair[1].0 - pair[0].0));
        (!holds(self.at(Time::MAX))).then_some(total)
    }

    /// When it stops holding for good: zero if it never held, `None` if it never stops.
    pub fn end_of(&self, holds: impl Fn(Counts) -> bool) -> Option<Span> {
        let after_last =
            self.0.iter().rposition(|(_, counts)| holds(*counts)).map_or(0, |last| last + 1);
        self.0.get(after_last).map(|(at, _)| *at - Time::ZERO)
    }
}
