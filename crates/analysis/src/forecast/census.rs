//! Counts a set of pods through a run.

use std::ops::{AddAssign, SubAssign};

use nodeloss_model::{Span, Time};

use super::aftermath::{Life, Run};
use super::fate::Presence;
use super::study::Study;
use crate::index::{Index, PodId};

/// A number of pods in each [`State`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts([isize; 8]);

#[derive(Debug, Clone, Copy)]
pub(super) enum State {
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
    pub fn get(self, state: State) -> usize {
        self.0[state as usize].max(0).unsigned_abs()
    }

    pub fn serving(self) -> usize {
        self.get(State::Ready) - self.get(State::ReadyButDead)
    }

    fn of(look: Presence) -> Self {
        let (ready, draining) = (look.is_endpoint(false), look.ready && look.terminating);
        let Presence { listed, dead, terminating, .. } = look;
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
            .map(isize::from),
        )
    }

    fn one(state: State) -> Self {
        let mut counts = Self::default();
        counts.0[state as usize] = 1;
        counts
    }

    /// A pod that stays as it is.
    pub fn of_unchanged(index: &Index<'_>, pod: PodId) -> Self {
        let pod = index.pod(pod);
        if pod.node.is_none() && !pod.terminating {
            return Self::one(State::Pending);
        }
        Self::of(Presence {
            ready: pod.ready,
            listed: pod.node.is_some(),
            terminating: pod.terminating,
            dead: false,
        })
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own -= other);
    }
}

/// Some existing pods, and so their replacements.
pub(super) struct Subject {
    /// In order.
    pub followed: Vec<PodId>,
    pub unchanged: Counts,
}

/// The counts from zero on, at each time that they change.
pub(super) struct Census(Vec<(Time, Counts)>);

impl Subject {
    /// `pods` are in order.
    pub fn new(index: &Index<'_>, study: &Study<'_>, pods: &[PodId]) -> Self {
        let mut subject = Self { followed: Vec::new(), unchanged: Counts::default() };
        for &pod in pods {
            if study.follows(pod) {
                subject.followed.push(pod);
            } else {
                subject.unchanged += Counts::of_unchanged(index, pod);
            }
        }
        subject
    }

    pub fn lives<'a>(&self, run: &'a Run) -> impl Iterator<Item = &'a Life> {
        run.lives.iter().filter(|life| self.followed.binary_search(&life.origin).is_ok())
    }

    pub fn census(&self, run: &Run) -> Census {
        let mut changes: Vec<(Time, Counts)> = vec![(Time::ZERO, self.unchanged)];
        for life in self.lives(run) {
            let mut before = Counts::default();
            let mut enter = |at: Time, counts: Counts| {
                let mut change = counts;
                change -= std::mem::replace(&mut before, counts);
                changes.push((at.max(life.created), change));
            };
            enter(life.created, Counts::one(State::Pending));
            match &life.binding {
                Some(binding) => life
                    .presence
                    .iter()
                    .for_each(|(at, look)| enter(binding.at.max(*at), Counts::of(*look))),
                None => life.exit.deleted.into_iter().for_each(|at| enter(at, Counts::default())),
            }
        }
        changes.sort_by_key(|(at, _)| *at);
        let mut total = Counts::default();
        let sum_up = |same_time: &[(Time, Counts)]| {
            same_time.iter().for_each(|(_, change)| total += *change);
            (same_time[0].0, total)
        };
        Census(changes.chunk_by(|a, b| a.0 == b.0).map(sum_up).collect())
    }
}

impl Census {
    pub fn counts(&self) -> impl Iterator<Item = Counts> {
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
        let spells = self.0.windows(2).filter(|pair| holds(pair[0].1));
        let total = spells.fold(Span::ZERO, |total, pair| total + (pair[1].0 - pair[0].0));
        (!holds(self.at(Time::MAX))).then_some(total)
    }

    /// When it stops holding for good: zero if it never held, `None` if it never stops.
    pub fn end_of(&self, holds: impl Fn(Counts) -> bool) -> Option<Span> {
        let after_last =
            self.0.iter().rposition(|(_, counts)| holds(*counts)).map_or(0, |last| last + 1);
        self.0.get(after_last).map(|(at, _)| *at - Time::ZERO)
    }
}
