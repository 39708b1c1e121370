//! What happens to one node in one trial.

use nodeloss_engine::{Fault, Reason};
use nodeloss_model::{Ready, Span, Time};

use nodeloss_index::{Kubelet, NodeState};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    Silent,
    /// The kubelet posts Ready=False.
    NotReady,
    /// The kubelet posts Ready=True. It may take this much longer to hear what became of its pods.
    Recovered(Span),
    Unknown,
    /// The controller starts to mark the node's pods unready, which takes up to this long.
    PodsMarked(Span),
    /// The same in a mass failure, when nodeloss's rules leave each workload's last pods Ready.
    SparePodsMarked(Span),
    Tainted(Fault),
    Untainted(Fault, Reason),
    /// It gets the bare `out-of-service` taint.
    Fenced,
    /// A controller has confirmed that it is off, and taints it and force-deletes its pods.
    PoweredOff,
    /// A controller finds it unreachable, taints it, and marks pods, which takes up to this long.
    /// `together` counts the nodes that went silent with it, as far as that matters.
    Rescued {
        takes: Span,
        together: usize,
    },
    /// That controller deletes the pods that can safely run twice.
    RescueDeletes {
        together: usize,
    },
    RescueUndone,
    Cordoned,
    Deleted,
    /// The provider sets about a repair.
    Repairing,
    ControllerDown,
    ControllerUp,
    /// Under nodeloss's rules, after a restart: its pods' deletions wait, or wait no longer.
    Paused(bool),
    HoldEnds,
}

/// In order of time. Changes before zero had already happened in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeTimeline {
    pub start: NodeState,
    pub changes: Vec<(Time, Change)>,
}

/// For a node that the scenario leaves alone.
pub(crate) static HEALTHY: NodeTimeline = NodeTimeline {
    start: NodeState {
        kubelet: Kubelet::Healthy,
        ready: Some(Ready::True),
        tainted: [false; 2],
        out_of_service: false,
        fenced: false,
        has_nodeloss_taint: false,
        is_rescued: false,
        cordoned: false,
        deleted: false,
        held: false,
    },
    changes: Vec::new(),
};

impl Change {
    /// How long the marking of pods takes, if this starts one.
    pub fn marking(self) -> Option<Span> {
        match self {
            Self::PodsMarked(takes) | Self::SparePodsMarked(takes) => Some(takes),
            _ => None,
        }
    }

    pub fn apply(self, state: &mut NodeState) {
        match self {
            Self::Silent => state.kubelet = Kubelet::Silent,
            Self::NotReady => {
                (state.kubelet, state.ready) = (Kubelet::NotReady, Some(Ready::False))
            }
            Self::Recovered(_) => {
                (state.kubelet, state.ready) = (Kubelet::Healthy, Some(Ready::True))
            }
            Self::Unknown => state.ready = Some(Ready::Unknown),
            Self::Tainted(fault) => state.tainted[fault as usize] = true,
            Self::Untainted(fault, _) => state.tainted[fault as usize] = false,
            Self::Fenced => (state.out_of_service, state.fenced) = (true, true),
            Self::PoweredOff => {
                state.has_nodeloss_taint = !state.fenced;
                Self::Fenced.apply(state);
            }
            Self::Rescued { .. } => state.is_rescued = true,
            Self::RescueUndone => state.is_rescued = false,
            Self::Cordoned => state.cordoned = true,
            Self::Deleted => state.deleted = true,
            Self::HoldEnds => state.held = false,
            Self::PodsMarked(_)
            | Self::SparePodsMarked(_)
            | Self::Repairing
            | Self::RescueDeletes { .. }
            | Self::ControllerDown
            | Self::ControllerUp
            | Self::Paused(_) => {}
        }
    }
}

impl NodeTimeline {
    /// Each change with the state that it leads to.
    pub fn states(&self) -> impl Iterator<Item = (Time, Change, NodeState)> {
        self.changes.iter().scan(self.start, |state, &(at, change)| {
            change.apply(state);
            Some((at, change, *state))
        })
    }

    pub fn state_at(&self, time: Time) -> NodeState {
        let mut state = self.start;
        self.changes
            .iter()
            .take_while(|(at, _)| *at <= time)
            .for_each(|(_, change)| change.apply(&mut state));
        state
    }

    /// The first time, not before `from`, that the state is as wanted.
    pub fn when(&self, from: Time, wanted: impl Fn(&NodeState) -> bool) -> Option<Time> {
        if wanted(&self.state_at(from)) {
            return Some(from);
        }
        self.states().find(|(at, _, state)| *at > from && wanted(state)).map(|(at, ..)| at)
    }

    /// When the kubelet hears of a change that is made to one of its pods at `from`.
    pub fn kubelet_hears(&self, from: Time, delay_fraction: f64) -> Option<Time> {
        let back = self.when(from, NodeState::is_working)?;
        let so_far = self.changes.iter().take_while(|(at, _)| *at <= back);
        let watching = so_far.filter_map(|&(at, change)| match change {
            Change::Recovered(takes) => Some(at + takes.scaled(delay_fraction)),
            _ => None,
        });
        self.when(watching.fold(back, Time::max), NodeState::is_working)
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

    /// The last time at which it still takes new pods and is yet to fail them, or [`Time::MIN`].
    pub fn last_misleading(&self) -> Time {
        let (mut last, mut open_until, mut state) = (Time::MIN, Time::MIN, self.start);
        for (at, _, next) in
            self.states().chain([(Time::MAX, Change::Silent, self.state_at(Time::MAX))])
        {
            if !state.deleted && state.ready.and_then(Fault::of).is_none() && !state.fenced {
                open_until = at;
            }
            if !state.is_working() || state.fenced {
                last = open_until;
            }
            state = next;
        }
        last
    }

    pub fn repair_begins(&self) -> Option<Time> {
        self.changes.iter().find(|(_, change)| *change == Change::Repairing).map(|(at, _)| *at)
    }

    pub fn powered_off(&self) -> Option<Time> {
        self.changes.iter().find(|(_, change)| *change == Change::PoweredOff).map(|(at, _)| *at)
    }

    /// When a rescue first deletes pods.
    pub fn rescue_deletes(&self) -> Option<Time> {
        let mut changes = self.changes.iter();
        changes
            .find(|(_, change)| matches!(change, Change::RescueDeletes { .. }))
            .map(|(at, _)| *at)
    }

    /// Its first taint, if nothing before that bears on eviction, and when the next thing that does happens.
    pub fn first_taint_alone(&self) -> Option<(Time, Fault, Time)> {
        let bears_on_eviction = |change: Change| {
            !matches!(
                change,
                Change::Silent
                    | Change::NotReady
                    | Change::Unknown
                    | Change::Repairing
                    | Change::Rescued { .. }
                    | Change::RescueDeletes { .. }
                    | Change::RescueUndone
            ) && change.marking().is_none()
        };
        let mut changes = self.changes.iter().filter(|(_, change)| bears_on_eviction(*change));
        match (changes.next()?, changes.next().map_or(Time::MAX, |(at, _)| *at)) {
            (&(at, Change::Tainted(fault)), next) if !self.start.fenced && !self.start.held => {
                Some((at, fault, next))
            }
            _ => None,
        }
    }

    pub fn tainted_at_zero(fault: Fault) -> Self {
        Self { changes: vec![(Time::ZERO, Change::Tainted(fault))], ..HEALTHY.clone() }
    }

    pub fn first_taint(&self) -> Option<Time> {
        self.changes
            .iter()
            .find(|(_, change)| matches!(change, Change::Tainted(_)))
            .map(|(at, _)| *at)
    }
}
