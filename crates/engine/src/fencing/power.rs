//! The order of attempts to switch a machine. Each is an action, and then a question.

use nodeloss_model::{Span, Time};

const BETWEEN_ATTEMPTS: Span = Span::secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerAction {
    Off,
    ConfirmOff,
    On,
    ConfirmOn,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Means {
    /// How many attempts each method gets.
    Methods(Vec<u32>),
    /// The operator sees to the power.
    Word,
}

#[derive(Debug, Default)]
pub(super) struct Attempts {
    failed: u32,
    /// The action has succeeded, and the question is next.
    pub is_asking: bool,
    not_before: Option<Time>,
}

impl Attempts {
    /// `None` once all are used up.
    pub fn method(&self, attempts: &[u32]) -> Option<usize> {
        let mut allowed = 0;
        attempts.iter().position(|own| {
            allowed += own;
            self.failed < allowed
        })
    }

    pub fn is_pausing(&self, now: Time) -> bool {
        self.not_before.is_some_and(|at| now < at)
    }

    /// Returns whether the machine is now confirmed to be as wanted.
    pub fn handle_answer(&mut self, now: Time, is_as_wanted: bool) -> bool {
        let was_asking = self.is_asking;
        self.is_asking = is_as_wanted && !was_asking;
        if !is_as_wanted {
            (self.failed, self.not_before) = (self.failed + 1, Some(now + BETWEEN_ATTEMPTS));
        }
        is_as_wanted && was_asking
    }
}
