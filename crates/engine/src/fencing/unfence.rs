//! Undoes a fence: waits for what the node held to go, powers it on, and removes the taint.

use nodeloss_model::Time;

use super::power::Attempts;
use super::{End, FRESH_SIGHT, Mark, Means, PowerAction, Progress, Sight, Stage, Step};

#[derive(Debug)]
pub struct Unfence {
    means: Means,
    run: u64,
    has_claimed: bool,
    attempts: Attempts,
    is_on: bool,
}

impl Unfence {
    /// No two machines may have the same `run`.
    pub fn new(means: Means, run: u64) -> Self {
        Self { means, run, has_claimed: false, attempts: Attempts::default(), is_on: false }
    }

    /// Whether the last [`Step::Power`] gave the very answer that it should.
    pub fn handle_answer(&mut self, now: Time, is_as_wanted: bool) {
        self.is_on |= self.attempts.handle_answer(now, is_as_wanted);
    }

    pub fn has_begun(&self) -> bool {
        self.has_claimed
    }

    /// `is_cleared` once the node's old pods and their attachments are gone.
    pub fn next(&mut self, now: Time, sight: &Sight<'_>, is_cleared: bool) -> Step {
        if now - sight.at > FRESH_SIGHT {
            return Step::Wait;
        }
        let (run, renewed) = (self.run, sight.pulse.renewed());
        let store = |stage| {
            Step::Store(Some(Progress { stage, run, by_hand: true, written: now, renewed }))
        };
        let own = sight.progress.filter(|progress| progress.run == run);
        self.has_claimed |= own.is_some();
        let Some(own) = own else {
            let has_released = |stored: Progress| {
                matches!(stored.stage, Stage::Releasing | Stage::Fenced) || sight.mark == Mark::Own
            };
            return match sight.progress {
                // A controller forgets a node as soon as it is back.
                None if self.has_claimed && sight.mark != Mark::Own => Step::End(End::Done),
                _ if self.has_claimed => Step::End(End::Overtaken),
                None => Step::End(End::NotFenced),
                Some(stored) if has_released(stored) && !is_cleared => Step::Wait,
                Some(_) => store(Stage::PoweringOn),
            };
        };
        match &self.means {
            Means::Methods(attempts) if !self.is_on => match self.attempts.method(attempts) {
                None => Step::End(End::PowerFailed),
                Some(_) if self.attempts.is_pausing(now) => Step::Wait,
                Some(method) if self.attempts.is_asking => {
                    Step::Power { method, action: PowerAction::ConfirmOn }
                }
                Some(method) => Step::Power { method, action: PowerAction::On },
            },
            _ if sight.mark == Mark::Own => Step::Untaint,
            _ if own.stage != Stage::Returning => store(Stage::Returning),
            _ => Step::End(End::Done),
        }
    }
}
