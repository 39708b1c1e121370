//! What is done to a cluster, and when.

use crate::{Span, Text, Time};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scenario {
    /// A silenced node's last heartbeat is at its step, rather than up to one interval earlier.
    /// One that returns hears about its pods at once.
    pub exact_heartbeats: bool,
    /// Flag names and values.
    pub settings: Vec<(String, String)>,
    pub steps: Vec<Step>,
    /// `None` to go on until nothing changes.
    pub until: Option<Time>,
    /// The zones that are lost as a whole, so that no new node can start there.
    pub zones: Vec<Text>,
}

impl Scenario {
    /// No step comes later than this.
    pub const LONGEST: Span = Span::secs(365 * 24 * 3600);
    pub const MOST_STEPS: usize = 1000;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub at: Time,
    pub action: Action,
    pub nodes: Vec<Text>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// The kubelet is no longer heard from.
    Silence,
    /// The kubelet reports Ready=False, and confirms no deletion.
    NotReady,
    /// Silence, after which the cloud finds the instance gone and deletes the Node.
    Terminate,
    /// The kubelet reports Ready=True.
    Recover,
    Cordon,
    OutOfService,
    DeleteNode,
    RestartController,
}

impl Action {
    pub const NAMES: [(&str, Self); 8] = [
        ("silence", Self::Silence),
        ("not-ready", Self::NotReady),
        ("terminate", Self::Terminate),
        ("recover", Self::Recover),
        ("cordon", Self::Cordon),
        ("out-of-service", Self::OutOfService),
        ("delete-node", Self::DeleteNode),
        ("restart-controller", Self::RestartController),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, action)| *action == self).map_or("", |(name, _)| name)
    }

    /// Whether the node is lost by it.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Silence | Self::NotReady | Self::Terminate | Self::DeleteNode)
    }
}
