//! Fencing: power a lost node off, confirm it, and only then release what it holds.
//!
//! [`Fence`] and [`Unfence`] each walk one node through their steps. Before every step the driver
//! reads the node afresh, and gives that [`NodeView`] to the machine. What outlives a process is the
//! [`Progress`] in the cluster, which never includes a confirmation, and each node's [`Check`].

mod check;
mod fence;
mod guards;
mod heartbeat;
mod power;
mod queue;
mod release;
mod unfence;

use nodeloss_model::{Effect, Node, OUT_OF_SERVICE, Span, Taint, Text, Time, Toleration};

use crate::{Stay, stay};
pub use check::{Check, CheckSchedule, Finding};
pub use fence::{Authority, Fence};
pub use guards::{ClusterView, Objection, Policy};
pub use heartbeat::{Heartbeat, Heartbeats};
pub use power::{Answer, Fingerprint, Means, MethodLimits, PendingOff, Power, PowerAction};
pub use queue::{Attempt, DueNode, FenceQueue};
pub use release::{EVICTION_PATIENCE, PodState, eviction_queue_time};
pub use unfence::Unfence;

/// Tells the taint that nodeloss adds from anyone else's.
const TAINT_VALUE: &str = "nodeloss";
/// No step rests on a view that is older than this.
const FRESH_VIEW: Span = Span::secs(5);
/// An operator's command that has stored nothing for this long is no longer running.
const ABANDONED: Span = Span::secs(3600);

pub fn taint() -> Taint {
    Taint { value: TAINT_VALUE.into(), ..Taint::new(OUT_OF_SERVICE, Effect::NoExecute) }
}

/// Whether a fence force-deletes a pod with these tolerations.
pub fn releases(tolerations: &[Toleration]) -> bool {
    matches!(stay(tolerations, [&taint()]), Stay::Untolerated(_))
}

/// Whose `out-of-service:NoExecute` a node has. It can have only one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    None,
    Own,
    Foreign,
}

impl Mark {
    pub fn of(node: &Node) -> Self {
        let (fence_taint, mut taints) = (taint(), node.taints.iter().map(|(taint, _)| taint));
        match taints
            .find(|taint| taint.key == fence_taint.key && taint.effect == fence_taint.effect)
        {
            None => Self::None,
            Some(taint) if *taint == fence_taint => Self::Own,
            Some(_) => Self::Foreign,
        }
    }
}

/// Each is stored before the work that it names begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    PoweringOff,
    Releasing,
    Fenced,
    PoweringOn,
    /// It is not to be fenced again for being silent while it boots.
    Returning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    /// The machine that is at work. Any other stops when it sees this change.
    pub run: u64,
    pub by_hand: bool,
    pub written: Time,
    /// The node's last Lease renewal when this was written.
    pub renewed: Option<Time>,
    /// A power-off that was never confirmed may take effect for this long after this was stored.
    pub off_within: Span,
    /// The method that said ON during this fence, so that whoever takes it up can believe its OFF.
    pub said_on: Option<Fingerprint>,
}

impl Progress {
    /// Whether a controller that is not at work on the node may forget this: the node has been heard
    /// from since, and there is no taint to account for. It must also wait out a [`PendingOff`].
    pub fn is_spent(&self, now: Time, heartbeat: &Heartbeat, mark: Mark) -> bool {
        let is_in_hand = self.by_hand
            && !matches!(self.stage, Stage::Fenced | Stage::Returning)
            && now - self.written < ABANDONED;
        mark != Mark::Own && heartbeat.renewed() != self.renewed && !is_in_hand
    }

    /// Whether a controller may take it up.
    pub fn is_resumable(&self) -> bool {
        !self.by_hand && matches!(self.stage, Stage::PoweringOff | Stage::Releasing)
    }
}

/// One node, by its UID, as just read from the API.
#[derive(Debug, Clone, Copy)]
pub struct NodeView<'a> {
    /// When the reading began.
    pub at: Time,
    pub name: &'a str,
    pub heartbeat: Heartbeat,
    pub mark: Mark,
    /// Each with when it was added.
    pub taints: &'a [(Taint, Option<Time>)],
    pub progress: Option<Progress>,
    pub is_held: bool,
    /// If a witness's last probe of it was answered: a time that the answer came after.
    pub answered_after: Option<Time>,
    /// Only after [`Step::ReadCluster`].
    pub cluster_view: Option<&'a ClusterView>,
    /// The methods that said ON in the node's stored [`Check`].
    pub said_on: &'a [Fingerprint],
    /// Only after [`Step::ListPods`]. They were read before the node was.
    pub pods: Option<&'a [PodState]>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Look again shortly.
    Wait,
    /// Look again, at the rest of the cluster too.
    ReadCluster,
    /// From now on, look at the node's pods too.
    ListPods,
    /// Store this, unless the stored progress of any node has changed since the view was read.
    Store(Option<Progress>),
    /// Run this method, by its position, and report the answer. It must have ended at `until`.
    Power {
        method: usize,
        action: PowerAction,
        until: Time,
    },
    /// Add or remove [`taint`], unless the Node has changed since the view was read.
    Taint,
    Untaint,
    /// Force-delete each of these pods unless it has changed, sending nothing after `until`.
    DeletePods {
        uids: Vec<Text>,
        until: Time,
    },
    End(End),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum End {
    Done,
    /// It was heard from, and has been left alone.
    Alive,
    /// It was heard from once a method had been told to power it off, so it may be off by now.
    HeardLate,
    /// It was heard from after the confirmation, so what is off is another machine, or it is on again.
    Disproved,
    /// It answered a witness after the confirmation.
    StillAnswers,
    Refused(Objection),
    /// No method gave a clear answer.
    PowerFailed,
    /// A method said OFF that is not known to have ever said ON, and no other confirmed.
    NeverOn,
    /// The operator's `--confirmed-off` is too old to act on.
    Expired,
    /// Someone else is fencing or unfencing it.
    Overtaken,
    /// There is nothing of nodeloss's to undo.
    NotFenced,
}
