//! A token bucket that holds one token (`nodelifecycle/scheduler/rate_limited_queue.go`).

use nodeloss_model::{Span, Time};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limiter {
    rate: f64,
    /// `None` at rate 0.
    next_token: Option<Time>,
}

impl Limiter {
    pub fn full(rate: f64) -> Self {
        Self { rate, next_token: (rate > 0.0).then_some(Time::MIN) }
    }

    pub fn next_token(&self) -> Option<Time> {
        self.next_token
    }

    pub fn spend(&mut self, now: Time) {
        self.next_token = (self.rate > 0.0).then(|| now + Span::from_secs_f64(1.0 / self.rate));
    }

    /// The new bucket starts empty unless the old one had its token.
    pub fn set_rate(&mut self, now: Time, rate: f64) {
        if rate != self.rate {
            let had_token = self.next_token.is_some_and(|due| due <= now);
            *self = Self::full(rate);
            if !had_token {
                self.spend(now);
            }
        }
    }
}
