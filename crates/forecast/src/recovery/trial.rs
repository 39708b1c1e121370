//! How one trial of a problem settles what cannot be known beforehand.

use crate::nodes::Sampling;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Trial {
    /// A position in [`crate::nodes::NodeTrials::trials`].
    pub node_trial: usize,
    /// Whether the pods in focus are first in every queue or last. With `None` they are anywhere.
    pub at_front: Option<bool>,
    pub draws: PodDraws,
    /// Other workloads take all the capacity that they could.
    pub is_outbid: bool,
    pub seed: u64,
}

/// Low is good for the pods, and high is bad.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PodDraws {
    /// Deletions, garbage collection and start-up take their least or their most time.
    pub delay: Sampling,
    /// Of the nodes that fit, the scheduler picks a sound, empty one or a failing, full one.
    pub choice: Sampling,
    /// What the dump does not show turns out well or badly.
    pub unknowns: Sampling,
}

impl PodDraws {
    pub const fn all(sampling: Sampling) -> Self {
        Self { delay: sampling, choice: sampling, unknowns: sampling }
    }

    /// For the pods outside the focus, which are slow when those in it are quick.
    pub(super) fn for_others(self) -> Self {
        Self { delay: self.delay.opposite(), ..Self::all(Sampling::Uniform) }
    }
}
