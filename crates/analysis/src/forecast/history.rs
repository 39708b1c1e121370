//! What happens to one node in one run.

use nodeloss_engine::{Fault, Reason};
use nodeloss_model::{Ready, Span, Time};

use crate::node_state::{Kubelet, NodeState};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Change {
    Silent,
    /// The kubelet posts Ready=False.
    Sick,
    /// The kubelet posts Ready=True.
    Recovered,
    Unknown,
    /// The controller starts to mark the node's pods unready, which takes up to this long.
    PodsMarked(Span),
    Tainted(Fault),
    Untainted(Fault, Reason),
    /// It gets the bare `out-of-service` taint.
    Fenced,
    /// A controller has confirmed that it is off, and taints it and force-deletes its pods.
    PoweredOff,
    Cordoned,
    Deleted,
    /// The provider sets about a repair.
    Repairing,
    ControllerDown,
    ControllerUp,
    /// Under nodeloss's rules, after a restart: its pods' deletions wait, or wait no longer.
    Gated(bool),
    HoldEnds,
}

/// In order of time. Changes before zero had already happened in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct History {
    pub start: NodeState,
    pub changes: Vec<(Time, Change)>,
}

/// For a node outside the cast.
pub(super) static UNEVENTFUL: History = History {
    start: NodeState {
        kubelet: Kubelet::Healthy,
        ready: Some(Ready::True),
        tainted: [false; 2],
        out_of_service: false,
        fenced: false,
        has_own_taint: false,
        cordoned: false,
        deleted: false,
        held: false,
    },
    changes: Vec::new(),
};

impl Change {
    pub fn apply(self, state: &mut NodeState) {
        match self {
            Self::Silent => state.kubelet = Kubelet::Silent,
            Self::Sick => (state.kubelet, state.ready) = (Kubelet::Sick, Some(Ready::False)),
            Self::Recovered => (state.kubelet, state.ready) = (Kubelet::Healthy, Some(Ready::True)),
            Self::Unknown => state.ready = Some(Ready::Unknown),
            Self::Tainted(fault) => state.tainted[fault as usize] = true,
            Self::Untainted(fault, _) => state.tainted[fault as usize] = false,
            Self::Fenced => (state.out_of_service, state.fenced) = (true, true),
            Self::PoweredOff => {
                state.has_own_taint = !state.fenced;
                Self::Fenced.apply(state);
            }
            Self::Cordoned => state.cordoned = true,
            Self::Deleted => state.deleted = true,
            Self::HoldEnds => state.held = false,
            Self::PodsMarked(_)
            | Self::Repairing
            | Self::ControllerDown
            | Self::ControllerUp
            | Self::Gated(_) => {}
        }
    }
}

impl History {
    /// Each change with the state that it leads to.
    pub fn states(&self) -> impl Iterator<Item = (Time, Change, NodeState)> {
        self.changes.iter().scan(self.start, |state, &(at, change)| {
            change.apply(state);
            Some((at, change, *state))
        })
    }

    pub fn state_at(&self, time: Time) -> NodeState {
        self.states()
            .take_while(|(at, ..)| *at <= time)
            .last()
            .map_or(self.start, |(.., state)| state)
    }

    /// The first time, not before `from`, that the state is as wanted.
    pub fn when(&self, from: Time, wanted: impl Fn(&NodeState) -> bool) -> Option<Time> {
        if wanted(&self.state_at(from)) {
            return Some(from);
        }
        self.states().find(|(at, _, state)| *at > from && wanted(state)).map(|(at, ..)| at)
    }

    /// When the kubelet, asked at `from`, finishes work that needs `takes` without a break.
    pub fn kubelet_finishes(&self, mut from: Time, takes: Span) -> Option<Time> {
        loop {
            let begins = self.when(from, NodeState::is_working)?;
            match self.when(begins, |state| !state.is_working()) {
                Some(breaks) if breaks < begins + takes => from = breaks,
                _ => return Some(begins + takes),
            }
        }
    }

    /// When a wait ends that the controller manager keeps in memory, and so begins anew on restart.
    pub fn controller_waits(&self, from: Time, wait: Span) -> Time {
        let (mut ends, mut interrupted) = (from + wait, false);
        for &(at, change) in &self.changes {
            match change {
                Change::ControllerDown => interrupted |= at < ends,
                Change::ControllerUp if std::mem::take(&mut interrupted) => {
                    ends = at.max(from) + wait
                }
                _ => {}
            }
        }
        ends
    }

    /// From when on it is unready or deleted, never to be Ready again.
    pub fn out_for_good(&self) -> Option<Time> {
        let is_out = |state: NodeState| state.deleted || state.ready.and_then(Fault::of).is_some();
        let at_first = is_out(self.start).then_some(Time::MIN);
        self.states()
            .fold(at_first, |since, (at, _, state)| since.or(Some(at)).filter(|_| is_out(state)))
    }

    pub fn repair_begins(&self) -> Option<Time> {
        self.changes.iter().find(|(_, change)| *change == Change::Repairing).map(|(at, _)| *at)
    }

    pub fn powered_off(&self) -> Option<Time> {
        self.changes.iter().find(|(_, change)| *change == Change::PoweredOff).map(|(at, _)| *at)
    }

    /// Its one taint, if nothing else happens that bears on eviction.
    pub fn lone_taint(&self) -> Option<(Time, Fault)> {
        let is_moot = |change| {
            matches!(
                change,
                Change::Silent | Change::Sick | Change::Unknown | Change::PodsMarked(_)
            )
        };
        let mut changes = self.changes.iter().filter(|(_, change)| !is_moot(*change));
        match (changes.next(), changes.next()) {
            (Some(&(at, Change::Tainted(fault))), None) if !self.start.fenced => Some((at, fault)),
            _ => None,
        }
    }

    pub fn tainted_at_zero(fault: Fault) -> Self {
        Self { changes: vec![(Time::ZERO, Change::Tainted(fault))], ..UNEVENTFUL.clone() }
    }

    pub fn first_taint(&self) -> Option<Time> {
        self.changes
            .iter()
            .find(|(_, change)| matches!(change, Change::Tainted(_)))
            .map(|(at, _)| *at)
    }
}
