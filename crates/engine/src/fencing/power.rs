//! The order of attempts to switch a machine, and how long a power-off may still be under way.

use nodeloss_model::{Span, Time};

use super::Progress;

const BETWEEN_ATTEMPTS: Span = Span::secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerAction {
    /// The question before a power-off, and that of a check.
    Status,
    Off,
    /// The question after an action.
    Confirm,
    On,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
}

/// A digest of a method as it is configured for one node. It covers no credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub u32);

/// A clear answer: the state that a method reported, or the one that it says it has switched to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    pub power: Power,
    pub method: Fingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MethodLimits {
    pub attempts: u32,
    /// For each run of its program.
    pub timeout: Span,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Means {
    Methods(Vec<MethodLimits>),
    /// The operator sees to the power.
    Manual,
}

#[derive(Debug)]
pub(super) struct Attempts {
    /// The actions of one attempt, in order.
    actions: &'static [PowerAction],
    done: usize,
    failed: u32,
    not_before: Option<Time>,
}

impl Attempts {
    pub fn of(actions: &'static [PowerAction]) -> Self {
        Self { actions, done: 0, failed: 0, not_before: None }
    }

    /// The method whose turn it is, with its timeout. `None` once all are used up.
    pub fn method(&self, methods: &[MethodLimits]) -> Option<(usize, Span)> {
        let mut allowed = 0;
        let position = methods.iter().position(|method| {
            allowed += method.attempts;
            self.failed < allowed
        })?;
        Some((position, methods[position].timeout))
    }

    pub fn action(&self) -> PowerAction {
        self.actions[self.done]
    }

    pub fn is_pausing(&self, now: Time) -> bool {
        self.not_before.is_some_and(|at| now < at)
    }

    /// Returns whether that was the last action of an attempt that succeeded.
    pub fn handle_answer(&mut self, now: Time, is_as_wanted: bool) -> bool {
        if is_as_wanted {
            self.done = (self.done + 1) % self.actions.len();
        } else {
            (self.done, self.failed) = (0, self.failed + 1);
            self.not_before = Some(now + BETWEEN_ATTEMPTS);
        }
        is_as_wanted && self.done == 0
    }
}

/// When every power-off that was begun for a node is over, on the observer's own clock.
///
/// The stored progress has a length of time, and no instant. It is counted from when the observer
/// first sees it, which is after it was stored, so the clocks of two hosts need not agree.
#[derive(Debug, Clone, Copy, Default)]
pub struct PendingOff {
    last_seen: Option<Progress>,
    until: Option<Time>,
}

impl PendingOff {
    pub fn observe(&mut self, now: Time, progress: Option<Progress>) {
        if let Some(progress) = progress.filter(|_| progress != self.last_seen) {
            self.extend(now + progress.off_within);
        }
        self.last_seen = progress;
    }

    pub(super) fn extend(&mut self, until: Time) {
        self.until = self.until.max(Some(until));
    }

    pub fn remaining(&self, now: Time) -> Span {
        self.until.map_or(Span::ZERO, |until| (until - now).max(Span::ZERO))
    }
}
