//! Undoes a fence: waits for what the node held to go and for any power-off to end, powers it on, and removes the taint.

use nodeloss_model::{Span, Time};

use super::power::Attempts;
use super::{
    Answer, End, FRESH_VIEW, Mark, Means, NodeView, PendingOff, Power, PowerAction, Progress,
    Stage, Step,
};

#[derive(Debug)]
pub struct Unfence {
    means: Means,
    run: u64,
    has_claimed: bool,
    attempts: Attempts,
    pending_off: PendingOff,
    is_on: bool,
}

impl Unfence {
    /// No two machines may have the same `run`.
    pub fn new(means: Means, run: u64) -> Self {
        let attempts = Attempts::of(&[PowerAction::On, PowerAction::Confirm]);
        let pending_off = PendingOff::default();
        Self { means, run, has_claimed: false, attempts, pending_off, is_on: false }
    }

    /// What the last [`Step::Power`] gave, if that was clear. Returns whether it counts.
    pub fn handle_answer(&mut self, now: Time, answer: Option<Answer>) -> bool {
        let counts = answer.is_some_and(|answer| answer.power == Power::On);
        self.is_on |= self.attempts.handle_answer(now, counts);
        counts
    }

    /// For how much longer a power-off may be under way.
    pub fn off_within(&self, now: Time) -> Span {
        self.pending_off.remaining(now)
    }

    pub fn has_begun(&self) -> bool {
        self.has_claimed
    }

    /// `is_cleared` once the node's old pods and their attachments are gone.
    pub fn next(&mut self, now: Time, view: &NodeView<'_>, is_cleared: bool) -> Step {
        if now - view.at > FRESH_VIEW {
            return Step::Wait;
        }
        let claim = view.progress.filter(|progress| progress.run == self.run);
        self.has_claimed |= claim.is_some();
        if !self.has_claimed {
            self.pending_off.observe(now, view.progress);
        }
        let (run, renewed, off_within) = (self.run, view.heartbeat.renewed(), self.off_within(now));
        let store = |stage| {
            let (by_hand, written, said_on) = (true, now, None);
            Step::Store(Some(Progress {
                stage,
                run,
                by_hand,
                written,
                renewed,
                off_within,
                said_on,
            }))
        };
        let Some(claim) = claim else {
            let has_released = |stored: Progress| {
                matches!(stored.stage, Stage::Releasing | Stage::Fenced) || view.mark == Mark::Own
            };
            return match view.progress {
                // A controller forgets a node as soon as it is back.
                None if self.has_claimed && off_within > Span::ZERO => Step::Wait,
                None if self.has_claimed && view.mark != Mark::Own => Step::End(End::Done),
                _ if self.has_claimed => Step::End(End::Overtaken),
                None => Step::End(End::NotFenced),
                Some(stored) if has_released(stored) && !is_cleared => Step::Wait,
                Some(_) => store(Stage::PoweringOn),
            };
        };
        match &self.means {
            // The claim keeps any new power-off from beginning.
            _ if off_within > Span::ZERO => Step::Wait,
            Means::Methods(methods) if !self.is_on => match self.attempts.method(methods) {
                None => Step::End(End::PowerFailed),
                Some(_) if self.attempts.is_pausing(now) => Step::Wait,
                Some((method, timeout)) => {
                    Step::Power { method, action: self.attempts.action(), until: now + timeout }
                }
            },
            _ if view.mark == Mark::Own => Step::Untaint,
            _ if claim.stage != Stage::Returning => store(Stage::Returning),
            _ => Step::End(End::Done),
        }
    }
}
