//! What happens to each pod in one trial.

use std::sync::Arc;

use nodeloss_model::{NodeId, Time};
use nodeloss_scheduler::Diagnosis;

use crate::pods::{Deletion, Statuses};

/// The result of one trial.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub node_trial: usize,
    /// The problem's pods, in its order, and then their replacements.
    pub pods: Vec<PodTimeline>,
    /// Some replacements were cut short, as they would have gone on for ever.
    pub is_endless: bool,
    /// Some pod was given a node.
    pub has_scheduled: bool,
    /// Without a search: a pod was scheduled while a failing node could still have taken it.
    pub needs_search: bool,
    /// Some pod had few nodes to choose from, or a failing one among them.
    pub was_tight: bool,
    /// Other workloads' replacements could have changed where a pod landed, whatever its headroom.
    pub depends_on_others: bool,
}

/// An existing pod, or a replacement.
#[derive(Debug, Default)]
pub(crate) struct PodTimeline {
    /// The pod of the problem that it is, or replaces.
    pub origin: usize,
    /// 0 for the existing pod itself.
    pub generation: usize,
    pub created: Time,
    pub binding: Option<Binding>,
    /// When a replacement's containers start, and when it turns Ready.
    pub running: Option<Time>,
    pub started: Option<Time>,
    pub deletion: Deletion,
    pub statuses: Statuses,
    /// What it waited for last, or waits for still.
    pub wait: Option<Wait>,
    pub successor: Option<usize>,
    /// From 0, where each of its steps takes the least time, to 1.
    pub(super) delay_fraction: f64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Binding {
    pub site: Site,
    pub at: Time,
    /// How many nodes would have done, as far as anyone looked.
    pub choices: usize,
}

/// A node. The default is any that stays healthy, and that no other pod of the problem is on.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Site {
    /// Known only in a search.
    pub node: Option<NodeId>,
    /// Outside a search: its position among the problem's hosts.
    pub(super) host: Option<usize>,
    /// The position of its timeline in the nodes' trial, if it is affected.
    pub timeline: Option<usize>,
}

impl Site {
    pub(super) fn is(self, other: Self) -> bool {
        (self.node.is_some() || self.host.is_some())
            && (self.node, self.host) == (other.node, other.host)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Wait {
    NoNode(Arc<Diagnosis>),
    /// No node fits, and nobody will ask why.
    Unexplained {
        lacks_capacity: bool,
    },
    /// A node fits, unless other workloads' replacements get there first.
    Outbid,
    Volume,
    /// Its replacement waits for a lower ordinal.
    Predecessor,
    /// Its replacement waits out a Job's back-off.
    Backoff,
    /// Its replacement is refused by a webhook that has no backend.
    Webhook,
    /// Its Job has run out of retries.
    JobFailed,
}

impl Wait {
    /// Whether some node would take the pod, but for what other pods use there.
    pub fn lacks_capacity(&self) -> bool {
        match self {
            Self::NoNode(why) => why.lacks_capacity(),
            other => *other == Self::Unexplained { lacks_capacity: true },
        }
    }
}
