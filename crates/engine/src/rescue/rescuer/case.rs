//! One node that is late, or that bears the marks of a rescue. Its work goes in rounds: a reading,
//! and then the writes that this reading calls for.

use std::collections::{BTreeSet, VecDeque};

use nodeloss_model::{Span, Text, Time};

use super::{Reading, Write};
use crate::rescue::nodes::Lease;
use crate::rescue::{DELETE_AFTER, Obstacle, PodState, Treatment};

const FIRST_BACK_OFF: Span = Span(250);
const LONGEST_BACK_OFF: Span = Span::secs(16);
/// A pod that was left is looked at again this often: a peer may be Ready by then.
const REVIEW_PERIOD: Span = Span::secs(10);
/// For the watch to show what a round has written.
const AFTER_UNDOING: Span = Span::secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Rescue,
    Untaint,
    Restore,
}

pub(super) struct Case {
    uid: Text,
    renewed: Option<Time>,
    pub obstacle: Option<Obstacle>,
    /// Since then it has renewed its Lease in time.
    pub back_since: Option<Time>,
    goal: Option<Goal>,
    progress: Progress,
    round: Option<Round>,
    next_round: Time,
    back_off: Span,
}

/// How far the rescue of the present silence has come.
#[derive(Default)]
struct Progress {
    tainted: Option<Time>,
    written: BTreeSet<Write>,
    /// The pods that it had at the first deletion. Later ones tolerate the taint or bypass the
    /// scheduler, and deleting them would go on for ever.
    pods: Option<BTreeSet<Text>>,
    /// When to look for pods to mark, and for pods to delete. `None` is at once.
    next_marking: Option<Time>,
    next_deletion: Option<Time>,
    left: usize,
    announced: Option<Obstacle>,
}

struct Round {
    /// `None` once it has been called off.
    goal: Option<Goal>,
    has_turn: bool,
    is_reading: bool,
    reading: Option<Reading>,
    queue: VecDeque<Write>,
    until: Time,
    in_flight: Vec<Write>,
    has_failed: bool,
    /// It leaves a pod that may yet be taken.
    needs_review: bool,
}

impl Case {
    pub fn new(uid: &Text, renewed: Option<Time>) -> Self {
        Self {
            uid: uid.clone(),
            renewed,
            obstacle: None,
            back_since: None,
            goal: None,
            progress: Progress::default(),
            round: None,
            next_round: Time::MIN,
            back_off: FIRST_BACK_OFF,
        }
    }

    /// Starts afresh after a renewal. Returns whether that ended a rescue.
    pub fn follow(&mut self, now: Time, uid: &Text, lease: &Lease) -> bool {
        self.back_since = lease.is_renewing(now).then(|| self.back_since.unwrap_or(now));
        if (&self.uid, self.renewed) == (uid, lease.renewed) {
            return false;
        }
        if self.goal == Some(Goal::Rescue) || self.uid != *uid {
            self.pursue(now, None);
        }
        (self.uid, self.renewed, self.obstacle) = (uid.clone(), lease.renewed, None);
        std::mem::take(&mut self.progress).tainted.is_some()
    }

    /// Returns the obstacle if it is news.
    pub fn announce(&mut self) -> Option<Obstacle> {
        let news = self.obstacle.filter(|it| !it.is_passing() && !self.is_finished())?;
        (self.progress.announced.replace(news) != Some(news)).then_some(news)
    }

    /// Calls off a round that no longer serves the goal, or whose reading has grown old.
    pub fn pursue(&mut self, now: Time, goal: Option<Goal>) {
        if std::mem::replace(&mut self.goal, goal) != goal && goal.is_some() {
            (self.next_round, self.back_off) = (Time::MIN, FIRST_BACK_OFF);
        }
        if let Some(round) = &mut self.round
            && (round.goal != goal || now > round.until && !round.queue.is_empty())
        {
            (round.goal, round.reading, round.has_failed) = (None, None, true);
            round.queue.clear();
        }
        self.end_round(now);
    }

    pub fn is_busy(&self) -> bool {
        self.round.is_some()
    }

    pub fn is_reading(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.is_reading)
    }

    /// Whether the round under way may delete pods.
    pub fn has_turn(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.has_turn)
    }

    pub fn is_finished(&self) -> bool {
        self.progress.next_deletion == Some(Time::MAX)
    }

    /// Begins a round if one is due. `is_turn` is whether the zone's rate limit allows deletions.
    pub fn begin_reading(&mut self, now: Time, is_turn: bool) -> bool {
        let Progress { tainted, next_marking, next_deletion, .. } = self.progress;
        let has_turn = is_turn
            && self.goal == Some(Goal::Rescue)
            && tainted.is_some_and(|at| now >= at + DELETE_AFTER)
            && next_deletion <= Some(now);
        let is_due = match self.goal {
            Some(Goal::Rescue) => has_turn || next_marking <= Some(now),
            goal => goal.is_some(),
        };
        if !is_due || self.is_busy() || now < self.next_round {
            return false;
        }
        self.round = Some(Round {
            goal: self.goal,
            has_turn,
            is_reading: true,
            reading: None,
            queue: VecDeque::new(),
            until: Time::MAX,
            in_flight: Vec::new(),
            has_failed: false,
            needs_review: false,
        });
        true
    }

    pub fn handle_reading(&mut self, now: Time, reading: Option<Reading>) {
        let Some(round) = self.round.as_mut().filter(|round| round.is_reading) else { return };
        round.reading = reading.filter(|it| it.node.uid == self.uid && round.goal.is_some());
        (round.is_reading, round.has_failed) = (false, round.reading.is_none());
        self.end_round(now);
    }

    pub fn take_reading(&mut self) -> Option<Reading> {
        self.round.as_mut()?.reading.take()
    }

    /// Queues the round's writes. Returns how many pods `is_left` holds back, if that is news.
    pub fn plan(
        &mut self,
        now: Time,
        until: Time,
        Reading { node, pods, .. }: &Reading,
        is_left: impl Fn(&PodState) -> bool,
    ) -> Option<usize> {
        let (round, progress) = (self.round.as_mut()?, &mut self.progress);
        let (pods, mut left) = (pods.iter().filter(|pod| !pod.terminating), 0);
        round.until = until;
        match round.goal {
            _ if now > until => round.has_failed = true,
            Some(Goal::Rescue) => {
                match progress.tainted {
                    None if node.is_tainted && node.is_annotated => progress.tainted = Some(now),
                    None => round.queue.push_back(Write::Taint),
                    Some(_) => {}
                }
                if round.has_turn && progress.pods.is_none() {
                    progress.pods = Some(pods.clone().map(|pod| pod.uid.clone()).collect());
                }
                let is_known = |uid| progress.pods.as_ref().is_none_or(|all| all.contains(uid));
                for pod in pods.filter(|pod| is_known(&pod.uid)) {
                    round.needs_review |= pod.treatment.is_none();
                    let write = match pod.treatment.unwrap_or_default() {
                        Treatment::Leave => continue,
                        _ if pod.ready && is_left(pod) => {
                            left += 1;
                            continue;
                        }
                        Treatment::Replace if round.has_turn => Write::Delete(pod.uid.clone()),
                        _ if pod.ready => Write::Mark(pod.uid.clone()),
                        _ => continue,
                    };
                    round.queue.extend(Some(write).filter(|it| !progress.written.contains(it)));
                }
                round.needs_review |= left > 0;
            }
            Some(Goal::Untaint) => round.queue.extend(node.is_tainted.then_some(Write::Untaint)),
            Some(Goal::Restore) if !node.is_tainted => {
                let restorable = pods.filter(|pod| pod.is_restorable);
                round.queue.extend(restorable.map(|pod| Write::Restore(pod.uid.clone())));
                round.queue.extend(node.is_annotated.then_some(Write::RemoveAnnotation));
            }
            _ => {}
        }
        let is_news = left > 0 && std::mem::replace(&mut progress.left, left) == 0;
        self.end_round(now);
        is_news.then_some(left)
    }

    /// The annotation must be there before any mark is, and stay until the last is gone. So a write
    /// to the Node goes alone.
    pub fn poll_write(&mut self, is_allowed: bool) -> Option<(Write, Time)> {
        let round = self.round.as_mut().filter(|_| is_allowed)?;
        let must_wait = match round.queue.front()? {
            Write::RemoveAnnotation => !round.in_flight.is_empty(),
            _ => round.in_flight.contains(&Write::Taint),
        };
        let write = round.queue.pop_front_if(|_| !must_wait)?;
        round.in_flight.push(write.clone());
        Some((write, round.until))
    }

    pub fn handle_written(&mut self, now: Time, write: Write, is_done: bool) {
        let Some(round) = &mut self.round else { return };
        round.in_flight.retain(|other| *other != write);
        round.has_failed |= !is_done;
        match (write, is_done) {
            (Write::Taint, false) => round.queue.clear(),
            (_, false) => round.queue.retain(|write| *write != Write::RemoveAnnotation),
            _ if round.goal != Some(Goal::Rescue) => {}
            (Write::Taint, true) => self.progress.tainted = Some(now),
            (write, true) => _ = self.progress.written.insert(write),
        }
        self.end_round(now);
    }

    fn end_round(&mut self, now: Time) {
        let is_over = |it: &mut Round| {
            !it.is_reading && it.reading.is_none() && it.queue.is_empty() && it.in_flight.is_empty()
        };
        let Some(round) = self.round.take_if(is_over) else { return };
        if round.has_failed {
            self.next_round = now + self.back_off;
            self.back_off = (self.back_off * 2).min(LONGEST_BACK_OFF);
        } else if round.goal == Some(Goal::Rescue) {
            let next = Some(if round.needs_review { now + REVIEW_PERIOD } else { Time::MAX });
            (self.progress.next_marking, self.back_off) = (next, FIRST_BACK_OFF);
            if round.has_turn {
                self.progress.next_deletion = next;
            }
        } else {
            self.next_round = now + AFTER_UNDOING;
        }
    }
}
