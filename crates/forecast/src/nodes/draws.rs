//! How one trial settles what cannot be known beforehand.

use fastrand::Rng;
use nodeloss_model::Span;

/// Where in their ranges a kind of draws fall.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sampling {
    Low,
    High,
    /// Mostly at either end, where the windows' edges are.
    Ends,
    Uniform,
}

impl Sampling {
    /// From 0 to 1.
    pub fn draw(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Low => 0.0,
            Self::High => 1.0,
            Self::Ends => (rng.f64() * 4.0 - 1.5).clamp(0.0, 1.0),
            Self::Uniform => rng.f64(),
        }
    }

    pub fn flip(self, rng: &mut Rng) -> bool {
        self.draw(rng) >= 0.5
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Low => Self::High,
            Self::High => Self::Low,
            other => other,
        }
    }
}

/// The draws for the nodes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NodeDraws {
    /// Health passes fall this long after each multiple of the monitor period.
    pub phase: Span,
    pub ages: Ages,
    pub order: Order,
    /// High: the controller is as slow as it can be.
    pub lag: Sampling,
    /// High: the tainter gets in before a pass applies a zone's brake.
    pub race: Sampling,
    /// The nodes whose Leases look overdue are not silent, and only have slow clocks.
    pub clocks_are_slow: bool,
    /// A provider's repair that may be on, is.
    pub is_repaired: bool,
    /// A controller that may fence a node, does.
    pub is_fenced: bool,
    pub seed: u64,
}

/// How long before its silence each node last renewed its Lease.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Ages {
    /// So many of each group a whole interval before, and the others just then.
    Oldest(usize),
    Drawn(Sampling),
}

/// The order in which waiting nodes leave the queue.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Order {
    Forward,
    Backward,
    Shuffled,
}
