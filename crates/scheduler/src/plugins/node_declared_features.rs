//! `NodeDeclaredFeatures`: a node must declare the features that a pod needs.

use nodeloss_model::NodeId;

use crate::{NodeSet, Scheduler};

impl Scheduler<'_> {
    /// The gate is off by default in 1.35, where a node that declares anything shows that it is on.
    pub(crate) fn nodes_declaring(&self, feature: &str) -> NodeSet {
        let index = self.index;
        let is_checked = index.settings.version.release().checks_declared_features
            || index.cluster.nodes.iter().any(|node| !node.declared_features.is_empty());
        let declares =
            |node: NodeId| index.node(node).declared_features.iter().any(|name| **name == *feature);
        self.nodes_where(|node| !is_checked || declares(node))
    }
}
