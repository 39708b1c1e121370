//! What a running nodeloss controller publishes on its Leases, so that forecasts can count on it.

use crate::{NamePattern, Node, Selector, Span, Text, Time};

/// The Lease in `kube-system` that elects the leading nodeloss controller.
pub const CONTROLLER_LEASE: &str = "nodeloss-controller";

/// The Lease in `kube-system` that elects the nodeloss controller that fences.
pub const FENCER_LEASE: &str = "nodeloss-fencer";

/// A hold that the controller has acknowledged. It always stops the node's fencing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    /// The Node's. A new Node with the same name is not held.
    pub uid: Text,
    pub until: Time,
    /// It stops the deletion of the node's pods too.
    pub stops_deletions: bool,
}

/// When a controller fences, and which nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FenceRules {
    /// From when a node is marked Unknown.
    pub after: Span,
    pub most_down_percent: u32,
    pub most_fenced: usize,
    pub nodes: Vec<FencedNodes>,
}

/// The nodes that one entry of a fence configuration selects.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FencedNodes {
    /// With none, the selector alone decides.
    pub names: Vec<NamePattern>,
    pub selector: Selector,
}

impl FencedNodes {
    pub fn selects(&self, node: &Node) -> bool {
        (self.names.is_empty() || self.names.iter().any(|name| name.matches(&node.name)))
            && self.selector.matches(&node.labels)
    }
}

/// A controller that leads now, and fences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningFencer {
    /// The node that it runs on.
    pub host: Option<Text>,
    /// `None` if its Lease does not state them.
    pub rules: Option<FenceRules>,
}
