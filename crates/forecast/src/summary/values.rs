//! The ranges and verdicts that summaries are made of. They are serialised as they are.

use std::cmp::Reverse;

use nodeloss_model::Span;
use serde::Serialize;

/// The least and the most, over every way that things may go. Times are whole seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Range<T>(pub T, pub T);

impl<T: Ord + Copy> Range<T> {
    pub fn over(values: impl IntoIterator<Item = T>) -> Option<Self> {
        let widen = |range: Self, next: Self| Self(range.0.min(next.0), range.1.max(next.1));
        values.into_iter().map(|value| Self(value, value)).reduce(widen)
    }

    /// The range with this value too.
    pub(crate) fn including(range: Option<Self>, value: T) -> Self {
        range.map_or(Self(value, value), |range| Self(range.0.min(value), range.1.max(value)))
    }

    pub fn contains(self, value: T) -> bool {
        (self.0..=self.1).contains(&value)
    }
}

/// How long something lasts. The longest is `None` if it may never end, and so is the shortest
/// if it never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Lasting(pub Option<i64>, pub Option<i64>);

impl Range<i64> {
    /// From milliseconds, rounded outwards.
    pub(crate) fn in_seconds(self) -> Self {
        Self(self.0.div_euclid(1000), self.1.saturating_add(999).div_euclid(1000))
    }
}

impl Lasting {
    /// Covers all of these. `None` is for ever.
    pub(crate) fn over(spans: impl Iterator<Item = Option<Span>>) -> Self {
        let mut always_ends = true;
        let finite = spans.inspect(|span| always_ends &= span.is_some()).flatten();
        let finite = Range::over(finite.map(|span| span.0)).map(Range::in_seconds);
        Self(finite.map(|range| range.0), finite.filter(|_| always_ends).map(|range| range.1))
    }

    pub const NOT_AT_ALL: Self = Self(Some(0), Some(0));

    /// The same, where something that is not modelled could end it at any time, or never.
    pub(crate) fn in_doubt(self) -> Self {
        if self == Self::NOT_AT_ALL { self } else { Self(Some(0), None) }
    }

    pub fn worst(self) -> i64 {
        self.1.unwrap_or(i64::MAX)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Outcome {
    pub ready: Range<usize>,
    pub pending: Range<usize>,
    pub terminating: Range<usize>,
}

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NeverRecovers,
    MayNotRecover,
    /// It turns on something that the model or the dump lacks.
    Unknown,
    /// For a time it has no serving pod, or fewer than it needs, or may have.
    Down,
    Degraded,
    /// A DaemonSet or a static pod: it goes with its node.
    PerNode,
    Unharmed,
}

/// Pods that are Ready, not being deleted, and on a node that is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Serving {
    pub before: usize,
    pub lowest: Range<usize>,
    pub after: Range<usize>,
}

/// What a node that was only cut off finds when it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// Pods that were deleted meanwhile.
    pub killed_on_return: Range<usize>,
    /// Of those, the ones whose replacement was already running.
    pub ran_twice: Range<usize>,
}

/// Orders workloads by how badly they fare. Lower is worse.
pub type Rank = (Verdict, Reverse<([i64; 3], usize)>);

/// `times` are how long it is down, how long it is degraded, and when it is back.
pub(crate) fn rank(verdict: Verdict, serving: Serving, times: [Lasting; 3]) -> Rank {
    (verdict, Reverse((times.map(Lasting::worst), serving.before.saturating_sub(serving.lowest.0))))
}
