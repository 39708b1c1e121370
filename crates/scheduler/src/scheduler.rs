//! What all snapshots of one cluster share.

use std::sync::{Arc, OnceLock};

use nodeloss_index::{Index, TolerationsId, volume};
use nodeloss_model::{NodeId, NodeSelector, PodId, Selector};

use crate::class::{FixedFilters, OpenNodes, PodClass, classify};
use crate::memo::Memo;
use crate::plugins::node_resources::{Capacity, RequestsBuilder};
use crate::plugins::node_volume_limits::with_volumes;
use crate::plugins::taint_toleration::{Tolerated, tolerates_unready};
use crate::plugins::volume_binding::VolumeTopology;
use crate::plugins::{inter_pod_affinity, node_ports, pod_topology_spread, volume_restrictions};
use crate::preemption::{Budgets, Victim};
use crate::terms::{Term, TermsBuilder};
use crate::topology::{Topologies, Topology};
use crate::{DominantShare, NodeSet, PodClassId, TermId, Unschedulable};

/// The cluster as it was dumped. Making one takes time in proportion to its pods.
pub struct Scheduler<'a> {
    /// The cluster.
    pub index: &'a Index<'a>,
    /// The unit in which requests for different resources are compared.
    pub share: DominantShare,
    pub(crate) classes: Vec<PodClass<'a>>,
    pub(crate) terms: Vec<Term>,
    pub(crate) topologies: Topologies,
    pub(crate) per_node: Arc<Topology>,
    pub(crate) capacity: Capacity,
    pub(crate) all_nodes: NodeSet,
    pub(crate) lowest_priority: i32,
    pub(crate) memos: Memos,
    class_of: Vec<[PodClassId; 2]>,
}

/// The nodes that pass each filter, for each distinct thing that pods ask.
#[derive(Default)]
pub(crate) struct Memos {
    pub tolerated: Memo<TolerationsId, Tolerated>,
    pub budgets: OnceLock<Budgets>,
    /// By node: its pods in the dump, the least important first.
    pub residents: Vec<OnceLock<Box<[Victim]>>>,
    /// By template of a new node, and then by resource.
    pub template_sizes: Vec<OnceLock<Box<[i64]>>>,
    selected: Memo<(Selector, Option<NodeSelector>), NodeSet>,
    declaring: Memo<&'static str, NodeSet>,
    reaching: Memo<VolumeTopology, NodeSet>,
    open: Memo<NodeSet, OpenNodes>,
}

impl<'a> Scheduler<'a> {
    /// Sorts the pods into classes, and finds the pods that each of their rules counts.
    pub fn new(index: &'a Index<'a>) -> Self {
        let ((class_of, examples), mut requests) = (classify(index), RequestsBuilder::default());
        let classes = examples.into_iter().map(|(example, admitted)| PodClass {
            example,
            admitted,
            requests: requests.get(with_volumes(index, &index.pod(example).name, &admitted.spec)),
            terms: Default::default(),
            rules: Vec::new(),
            priority: admitted.spec.priority,
            tolerates_unready: tolerates_unready(index.toleration_list(admitted.tolerations)),
            fixed: OnceLock::new(),
            templates: OnceLock::new(),
        });
        let mut classes: Vec<PodClass<'a>> = classes.collect();
        let mut capacity = requests.finish(index);
        for pod in index.pod_ids().filter(|pod| !index.pod(*pod).finished) {
            if let Some(node) = index.node_of(pod) {
                capacity.take(node, &classes[class_of[pod][0]].requests);
            }
        }
        let (topologies, per_node) = (Topologies::default(), Topologies::per_node(index));
        let mut terms = TermsBuilder::new(index, &mut classes, &class_of);
        volume_restrictions::add_rules(&mut terms);
        pod_topology_spread::add_rules(&mut terms, &topologies);
        inter_pod_affinity::add_rules(&mut terms, &topologies);
        node_ports::add_rules(&mut terms, &per_node);
        Self {
            index,
            share: DominantShare::new(index),
            terms: terms.finish(),
            lowest_priority: classes.iter().map(|class| class.priority).min().unwrap_or(0),
            classes,
            topologies,
            per_node,
            capacity,
            all_nodes: NodeSet::of(index.cluster.nodes.len(), index.node_ids()),
            memos: Memos {
                residents: vec![OnceLock::new(); index.cluster.nodes.len()],
                template_sizes: vec![OnceLock::new(); index.node_pools().templates.len()],
                ..Memos::default()
            },
            class_of,
        }
    }

    /// The class of the pod as it is.
    pub fn class_of(&self, pod: PodId) -> PodClassId {
        self.class_of[pod][0]
    }

    /// The class of the pod that would replace it.
    pub fn replacement_class(&self, pod: PodId) -> PodClassId {
        self.class_of[pod][1]
    }

    /// The terms that count the class's pods.
    pub fn terms_counting(&self, class: PodClassId) -> &[TermId] {
        &self.classes[class].terms
    }

    /// The terms that the class's rules look at, and for each whether its domains are single nodes.
    pub fn terms_watched(&self, class: PodClassId) -> impl Iterator<Item = (TermId, bool)> {
        self.classes[class].rules.iter().map(|rule| (rule.term, rule.topology.is_per_node))
    }

    pub(crate) fn no_nodes(&self) -> NodeSet {
        NodeSet::of(self.index.cluster.nodes.len(), [])
    }

    pub(crate) fn nodes_where(&self, wanted: impl Fn(NodeId) -> bool) -> NodeSet {
        NodeSet::of(
            self.index.cluster.nodes.len(),
            self.index.node_ids().filter(|node| wanted(*node)),
        )
    }

    pub(crate) fn fixed(&self, id: PodClassId) -> &FixedFilters {
        let (class, memos) = (&self.classes[id], &self.memos);
        class.fixed.get_or_init(|| {
            let (name, spec) = (&self.index.pod(class.example).name, &*class.admitted.spec);
            let selectors = (spec.node_selector.clone(), spec.node_affinity.clone());
            let selected =
                memos.selected.get(selectors, |key, _| self.nodes_matching(&key.0, key.1.as_ref()));
            let features = spec.node_features.iter().map(|&feature| {
                let nodes = memos.declaring.get(feature, |_, _| self.nodes_declaring(feature));
                (Unschedulable::Feature(feature), nodes)
            });
            let volumes = spec.claims.iter().filter_map(|claim| {
                let key = VolumeTopology::of(volume(self.index.cluster, &name.sibling(claim))?);
                let nodes = memos.reaching.get(key, |key, _| self.nodes_reaching(key));
                Some((Unschedulable::VolumeTopology, nodes))
            });
            let others: Vec<_> = features.chain(volumes).collect();
            let mut open = self.tolerated(class.admitted.tolerations).nodes.clone();
            open.keep(&selected);
            others.iter().for_each(|(_, nodes)| open.keep(nodes));
            let open =
                memos.open.get(open, |nodes, number| OpenNodes { number, nodes: nodes.clone() });
            FixedFilters { selected, others, open }
        })
    }
}
