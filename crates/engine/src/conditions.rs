//! The taints and labels that mirror a node's state (`pkg/controller/nodelifecycle`).

use std::sync::LazyLock;

use nodeloss_model::{Effect, Labels, NOT_READY, Ready, Taint, Text, UNREACHABLE, UNSCHEDULABLE};

pub(crate) const NETWORK_UNAVAILABLE: &str = "node.kubernetes.io/network-unavailable";
pub(crate) const PRESSURES: [&str; 3] = [
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
];

/// Why a node is not Ready. Each has a taint key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fault {
    NotReady,
    Unreachable,
}

impl Fault {
    pub const ALL: [Self; 2] = [Self::NotReady, Self::Unreachable];

    pub fn of(ready: Ready) -> Option<Self> {
        match ready {
            Ready::True => None,
            Ready::False => Some(Self::NotReady),
            Ready::Unknown => Some(Self::Unreachable),
        }
    }

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|fault| fault.key() == key)
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::NotReady => NOT_READY,
            Self::Unreachable => UNREACHABLE,
        }
    }

    /// Its NoExecute taint.
    pub fn taint<'a>(self) -> &'a Taint {
        static TAINTS: LazyLock<[Taint; 2]> =
            LazyLock::new(|| Fault::ALL.map(|fault| Taint::new(fault.key(), Effect::NoExecute)));
        &TAINTS[self as usize]
    }

    pub(crate) fn opposite(self) -> Self {
        match self {
            Self::NotReady => Self::Unreachable,
            Self::Unreachable => Self::NotReady,
        }
    }
}

/// What the NoSchedule taints follow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeConditions {
    pub ready: Option<Ready>,
    pub cordoned: bool,
    /// Disk, memory and PID pressure.
    pub pressures: [bool; 3],
    pub network_unavailable: bool,
}

impl NodeConditions {
    /// The keys of the NoSchedule taints that the node should have. No rate limit applies.
    pub fn no_schedule_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        // Marking a node Unknown makes the pressure conditions Unknown too.
        let reporting = self.ready != Some(Ready::Unknown);
        let pressures = PRESSURES.into_iter().zip(self.pressures);
        pressures
            .filter_map(move |(key, present)| (present && reporting).then_some(key))
            .chain(self.ready.and_then(Fault::of).map(Fault::key))
            .chain(self.network_unavailable.then_some(NETWORK_UNAVAILABLE))
            .chain(self.cordoned.then_some(UNSCHEDULABLE))
    }

    /// Reads the conditions other than Ready and the cordon back from a node's taints.
    pub fn from_taints<'a>(taints: impl Iterator<Item = &'a Taint> + Clone) -> Self {
        let has = |key| taints.clone().any(|taint| is_condition_taint(taint) && &*taint.key == key);
        Self {
            pressures: PRESSURES.map(has),
            network_unavailable: has(NETWORK_UNAVAILABLE),
            ..Self::default()
        }
    }
}

/// Whether the controller removes this NoSchedule taint when no condition backs it.
pub fn is_condition_taint(taint: &Taint) -> bool {
    let key = &*taint.key;
    taint.effect == Effect::NoSchedule
        && (PRESSURES.contains(&key)
            || [NOT_READY, UNREACHABLE, NETWORK_UNAVAILABLE, UNSCHEDULABLE].contains(&key))
}

/// Whether the controller adds and removes this taint.
pub fn is_controllers_taint(taint: &Taint) -> bool {
    is_condition_taint(taint)
        || taint.effect == Effect::NoExecute && Fault::from_key(&taint.key).is_some()
}

/// The legacy labels to set, so that they agree with `kubernetes.io/os` and `kubernetes.io/arch`.
pub fn labels_to_copy(labels: &Labels) -> Vec<(&'static str, Text)> {
    let pairs = [
        ("kubernetes.io/os", "beta.kubernetes.io/os"),
        ("kubernetes.io/arch", "beta.kubernetes.io/arch"),
    ];
    let differs = |(current, legacy)| {
        let value = labels.get(current).filter(|value| labels.get(legacy) != Some(value))?;
        Some((legacy, value.clone()))
    };
    pairs.into_iter().filter_map(differs).collect()
}
