//! A zone's health, and how fast that lets its nodes be tainted (`ComputeZoneState` and
//! `setLimiterInZone` in `pkg/controller/nodelifecycle/node_lifecycle_controller.go`).

use std::collections::BTreeSet;

use nodeloss_model::{Settings, Time};

use crate::NodeKey;
use crate::limiter::Limiter;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ZoneState {
    Normal,
    PartialDisruption,
    FullDisruption,
}

/// How a zone's queue moves, from least to most restrained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pace {
    Normal,
    /// A large zone is mostly down.
    Slowed,
    /// A small zone is mostly down.
    Halted,
    AllZonesDown,
}

impl Pace {
    /// The pace of `zone`, which is one of `all`.
    pub fn among(all: &[ZoneHealth], zone: ZoneHealth, settings: &Settings) -> Self {
        let all_down = all.iter().any(|health| health.nodes > 0)
            && all.iter().all(|health| health.not_ready == health.nodes);
        if all_down { Self::AllZonesDown } else { zone.pace(settings) }
    }

    /// Nodes a second.
    pub fn rate(self, settings: &Settings) -> f64 {
        match self {
            Self::Normal => settings.eviction_rate,
            Self::Slowed => settings.secondary_eviction_rate,
            Self::Halted | Self::AllZonesDown => 0.0,
        }
    }
}

/// Counts of the nodes that are not excluded from disruption checks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ZoneHealth {
    pub nodes: usize,
    pub not_ready: usize,
}

impl ZoneHealth {
    /// `None` for a zone with no counted node.
    pub fn state(self, settings: &Settings) -> Option<ZoneState> {
        let share = self.not_ready as f32 / self.nodes as f32;
        (self.nodes > 0).then_some(if self.not_ready == self.nodes {
            ZoneState::FullDisruption
        } else if self.not_ready > 2 && share >= settings.unhealthy_zone {
            ZoneState::PartialDisruption
        } else {
            ZoneState::Normal
        })
    }

    /// The pace while some zone still has a Ready node.
    pub fn pace(self, settings: &Settings) -> Pace {
        match self.state(settings) {
            Some(ZoneState::PartialDisruption) if self.nodes > settings.large_zone => Pace::Slowed,
            Some(ZoneState::PartialDisruption) => Pace::Halted,
            _ => Pace::Normal,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Zone {
    pub health: ZoneHealth,
    /// As of the end of the last pass. `None` before the first.
    pub state: Option<ZoneState>,
    pub pace: Pace,
    pub limiter: Limiter,
    /// Nodes waiting for their NoExecute taint.
    pub queue: BTreeSet<(Place, NodeKey)>,
    /// Its queue waits for the next pass, as enough nodes are silent to halt it.
    pub waits_for_pass: bool,
}

/// When a node failed, and its rank.
pub(crate) type Place = (Time, u64);

impl Zone {
    pub fn new(settings: &Settings) -> Self {
        Self {
            health: ZoneHealth::default(),
            state: None,
            pace: Pace::Normal,
            limiter: Limiter::full(settings.eviction_rate),
            queue: BTreeSet::new(),
            waits_for_pass: false,
        }
    }
}
