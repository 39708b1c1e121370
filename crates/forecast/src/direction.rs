//! Whether a change makes a workload fare worse or better.

use serde::Serialize;

use crate::Verdict;

/// Pods that are deleted together share the controllers' request limit, which can put the end of a
/// window off by this many seconds.
const QUEUEING: i64 = 15;
/// A longer toleration or start-up moves the whole window, which counts from this many seconds.
const SHIFT: i64 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Worse,
    Better,
}

#[derive(Debug, Clone, Copy)]
pub struct Harm {
    pub verdict: Verdict,
    /// The most seconds until it has all its pods again. `i64::MAX` if that may be never.
    pub back_after: i64,
    /// The least, in its worst loss.
    pub soonest: i64,
}

impl Harm {
    /// What is worse in one way is worse, whatever it gains in the other.
    pub fn direction_to(self, after: Self) -> Option<Direction> {
        let is_worse = |one: Self, other: Self| {
            let is_shifted = one.soonest > other.soonest.saturating_add(SHIFT);
            let allowed = if is_shifted { SHIFT } else { QUEUEING };
            one.verdict < other.verdict.min(Verdict::PerNode)
                || one.back_after > other.back_after.saturating_add(allowed)
        };
        (is_worse(after, self).then_some(Direction::Worse))
            .or(is_worse(self, after).then_some(Direction::Better))
    }
}
