//! Whether a change makes a workload fare worse or better.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Verdict;

/// Moving one pod shifts other pods' places in the controllers' queues by up to this many seconds.
const NOISE: i64 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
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
}

impl Harm {
    /// What is worse in one way is worse, whatever it gains in the other.
    pub fn direction_to(self, after: Self) -> Option<Direction> {
        let is_worse = |one: Self, other: Self| {
            one.verdict < other.verdict.min(Verdict::PerNode)
                || one.back_after > other.back_after.saturating_add(NOISE)
        };
        (is_worse(after, self).then_some(Direction::Worse))
            .or(is_worse(self, after).then_some(Direction::Better))
    }
}
