//! `NodeAffinity`: a pod's node selector and required node affinity.

use nodeloss_model::{NodeSelector, Operator, Requirement, Selector};

use crate::topology::{DomainId, Topology};
use crate::{NodeSet, Scheduler};

impl Scheduler<'_> {
    pub(crate) fn nodes_matching(
        &self,
        selector: &Selector,
        affinity: Option<&NodeSelector>,
    ) -> NodeSet {
        let mut nodes = self.all_nodes.clone();
        selector.0.iter().for_each(|requirement| nodes.keep(&self.nodes_with_label(requirement)));
        let Some(affinity) = affinity else { return nodes };
        let mut in_any_term = self.no_nodes();
        // A term with no requirement matches no node.
        for term in affinity.0.iter().filter(|term| term.labels.0.len() + term.name.0.len() > 0) {
            let mut in_term = self.nodes_matching(&term.labels, None);
            for requirement in &term.name.0 {
                in_term.keep(&accepted(&self.per_node, requirement, &self.all_nodes));
            }
            in_any_term.add(&in_term);
        }
        nodes.keep(&in_any_term);
        nodes
    }

    fn nodes_with_label(&self, requirement: &Requirement) -> NodeSet {
        accepted(&self.topologies.get(self.index, &requirement.key), requirement, &self.all_nodes)
    }
}

/// Tries each distinct value once. `In` tries only those that it lists.
fn accepted(topology: &Topology, requirement: &Requirement, all: &NodeSet) -> NodeSet {
    if requirement.operator == Operator::In {
        let listed =
            requirement.values.iter().filter_map(|value| topology.values.get_index_of(value));
        return topology.nodes_in(listed.map(DomainId::new));
    }
    let is_accepted =
        |domain: &DomainId| requirement.accepts(Some(&topology.values[domain.position()]));
    let mut nodes = topology.nodes_in(topology.domains().filter(is_accepted));
    if requirement.accepts(None) {
        let mut unlabelled = all.clone();
        unlabelled.remove(&topology.labelled);
        nodes.add(&unlabelled);
    }
    nodes
}
