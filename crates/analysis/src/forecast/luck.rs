//! How one run settles what cannot be known beforehand.

use fastrand::Rng;
use nodeloss_model::Span;

/// Where in their ranges a kind of draws fall.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Bias {
    Low,
    High,
    /// Mostly at either end, where the windows' edges are.
    Ends,
    Uniform,
}

impl Bias {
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
pub(super) struct NodeLuck {
    /// Health passes fall this long after each multiple of the monitor period.
    pub phase: Span,
    pub ages: Ages,
    pub order: Order,
    /// High: the controller is as slow as it can be.
    pub lag: Bias,
    /// High: the tainter gets in before a pass applies a zone's brake.
    pub race: Bias,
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
pub(super) enum Ages {
    /// So many of each group a whole interval before, and the others just then.
    Oldest(usize),
    Drawn(Bias),
}

/// The order in which waiting nodes leave the queue.
#[derive(Debug, Clone, Copy)]
pub(super) enum Order {
    Forward,
    Backward,
    Shuffled,
}

/// The draws for the pods. Low is good for them, and high is bad.
#[derive(Debug, Clone, Copy)]
pub(super) struct PodLuck {
    /// Deletions, garbage collection and start-up take their least or their most time.
    pub pace: Bias,
    /// Of the nodes that fit, the scheduler picks a sound, empty one or a doomed, full one.
    pub choice: Bias,
    /// What the dump does not show turns out well or badly.
    pub unknowns: Bias,
}

impl PodLuck {
    pub const fn all(bias: Bias) -> Self {
        Self { pace: bias, choice: bias, unknowns: bias }
    }
}
