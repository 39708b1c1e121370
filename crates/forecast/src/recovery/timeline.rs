//! What happens to each pod in one trial.

use std::sync::Arc;

use nodeloss_index::{PoolId, Stage};
use nodeloss_model::{NodeId, PodId, Span, Time, define_id};
use nodeloss_scheduler::{Diagnosis, PodClassId};

use crate::pods::{Deletion, PodStatus, Statuses};

define_id!(
    /// A position in [`Run::new_nodes`].
    pub(crate) NewNodeId
);
define_id!(
    /// A position among the problem's hosts.
    pub(super) HostId
);
define_id!(
    /// A position among the timelines of the nodes' trial.
    pub(crate) TimelineId
);
define_id!(
    /// A position among the problem's prerequisites.
    pub(crate) PrerequisiteShapeId
);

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
    pub preempted: Vec<Preempted>,
    /// Each node that an autoscaler adds, and when it is Ready.
    pub new_nodes: Vec<(PoolId, Time)>,
    /// The longest that a pod could have waited for a new node, or for its victims to go.
    pub longest_capacity_wait: Span,
}

/// A pod that the scheduler preempts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Preempted {
    /// The existing pod that it is, or replaces.
    pub pod: PodId,
    pub at: Time,
    /// For one that is not among the problem's pods: whether its replacement finds no existing node,
    /// and whether it then gets a new one.
    pub lacks_capacity: bool,
    pub gets_new_node: bool,
    pub(super) class: PodClassId,
    pub(super) node: NodeId,
    pub(super) gone: Time,
}

/// An existing pod, or a replacement. A large loss has over a hundred thousand at a time.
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
    /// The last of the problem's prerequisites that held it up, and at which step.
    pub waited_for: Option<(PrerequisiteShapeId, Stage)>,
    /// It needed this prerequisite, whose pods were not Ready before the loss.
    pub assumed: Option<PrerequisiteShapeId>,
    /// An autoscaler adds this node for it.
    pub new_node: Option<NewNodeId>,
    /// When a standby takes over from it.
    pub promoted: Option<Time>,
    pub successor: Option<usize>,
    /// It has a node, which is not yet ready for it.
    pub(super) promised: Option<Site>,
    /// It stays Ready until then, as the node controller is refused.
    pub(super) unmarked_until: Option<Time>,
    /// Its operator restarts its group, and whether it then makes the pods again.
    pub(super) restart: Option<bool>,
    /// Its replacement was refused, and its owner has yet to sit out its back-off.
    pub(super) is_backing_off: bool,
    /// It no longer counts against the quotas on resources.
    pub(super) is_uncounted: bool,
    /// From 0, where each of its steps takes the least time, to 1.
    pub delay_fraction: f64,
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
    /// Known only outside a search.
    pub(super) host: Option<HostId>,
    /// `None` if the scenario leaves it alone.
    pub timeline: Option<TimelineId>,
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
    /// One of the problem's prerequisites has no pod that serves.
    Prerequisite(PrerequisiteShapeId, Stage),
    /// Its replacement would exceed one of the problem's quotas.
    Quota(usize),
    /// The pods that it has preempted are yet to go.
    Victims,
    NewNode,
    /// The rest of its group is yet to go.
    Group,
    /// Its Job has run out of retries.
    JobFailed,
}

impl Run {
    /// One of the problem's pods, its replacement, the replacement of that, and so on.
    pub fn with_replacements(&self, origin: usize) -> impl Iterator<Item = &PodTimeline> {
        let next = move |pod: &&PodTimeline| {
            Some(&self.pods[pod.successor?]).filter(|it| it.origin == origin)
        };
        std::iter::successors(Some(&self.pods[origin]), next)
    }
}

impl PodTimeline {
    pub(super) fn set_wait(&mut self, wait: Wait) {
        if let Wait::Prerequisite(prerequisite, stage) = wait {
            self.waited_for = Some((prerequisite, stage));
        }
        self.wait = Some(wait);
    }

    pub(super) fn status_at(&self, time: Time) -> PodStatus {
        let latest = self.statuses.iter().rfind(|(at, _)| *at <= time);
        latest.map(|(_, status)| *status).unwrap_or_default()
    }

    pub(super) fn is_deleted_by(&self, time: Time) -> bool {
        self.deletion.requested.is_some_and(|at| at <= time)
    }

    pub(super) fn is_gone_by(&self, time: Time) -> bool {
        self.deletion.gone.is_some_and(|at| at <= time)
    }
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
