//! `TaintToleration` and `NodeUnschedulable`. To the scheduler, a toleration with seconds is a toleration.

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, OnceLock};

use nodeloss_engine::{Fault, first_match, rescue};
use nodeloss_index::{NodeState, TolerationsId, condition_taint};
use nodeloss_model::{Effect, NodeId, OUT_OF_SERVICE, Taint, Toleration, UNSCHEDULABLE};
use rustc_hash::FxHashMap;

use crate::provisioning::PoolState;
use crate::{Diagnosis, NodeSet, PodClassId, Scheduler, Unschedulable};

/// The nodes whose taints one list of tolerations allows, and the others by what keeps it off.
#[derive(Clone, Default)]
pub(crate) struct Tolerated {
    pub nodes: NodeSet,
    refused: Vec<(Unschedulable, NodeSet)>,
    diagnosis: OnceLock<(usize, Diagnosis)>,
}

/// The nodes that are not as they were in the dump. Many snapshots can share one.
pub struct NodeStates {
    pub(crate) changed: Vec<(NodeId, NodeState)>,
    /// By pool.
    pub(crate) pools: OnceCell<Vec<PoolState>>,
    /// Those that are not deleted.
    pub(crate) existing: NodeSet,
    tolerated: RefCell<FxHashMap<TolerationsId, Arc<Tolerated>>>,
}

impl NodeStates {
    /// These nodes in these states, and all others as they were.
    pub fn new(scheduler: &Scheduler<'_>, mut changed: Vec<(NodeId, NodeState)>) -> Self {
        changed.sort_unstable_by_key(|(node, _)| *node);
        let mut existing = scheduler.all_nodes.clone();
        changed.iter().for_each(|(node, state)| existing.set(*node, !state.deleted));
        Self { changed, pools: OnceCell::new(), existing, tolerated: RefCell::default() }
    }

    /// `None` if the node is as it was.
    pub(crate) fn of(&self, node: NodeId) -> Option<NodeState> {
        Some(self.changed[self.changed.binary_search_by_key(&node, |(it, _)| *it).ok()?].1)
    }

    pub(crate) fn tolerated(&self, scheduler: &Scheduler<'_>, id: TolerationsId) -> Arc<Tolerated> {
        let apply_changes = || {
            let (index, mut tolerated) = (scheduler.index, scheduler.tolerated(id));
            for &(node, state) in &self.changed {
                let repelled =
                    || refusal(index.toleration_list(id), state.taints(index.node(node)));
                let reason = state.deleted.then_some(Unschedulable::Lost).or_else(repelled);
                Arc::make_mut(&mut tolerated).set(scheduler, node, reason);
            }
            tolerated
        };
        self.tolerated.borrow_mut().entry(id).or_insert_with(apply_changes).clone()
    }
}

impl Scheduler<'_> {
    /// Whether the class's pods could be placed on a node that is not Ready.
    pub fn tolerates_unready(&self, class: PodClassId) -> bool {
        self.classes[class].tolerates_unready
    }

    /// With the taints that the nodes have in the dump.
    pub(crate) fn tolerated(&self, id: TolerationsId) -> Arc<Tolerated> {
        self.memos.tolerated.get(id, |_, _| {
            let mut tolerated = Tolerated { nodes: self.all_nodes.clone(), ..Tolerated::default() };
            for node_id in self.index.node_ids() {
                let node = self.index.node(node_id);
                let cordon = if node.cordoned { condition_taint(UNSCHEDULABLE) } else { None };
                let taints = node.taints.iter().map(|(taint, _)| taint).chain(cordon);
                tolerated.set(self, node_id, refusal(self.index.toleration_list(id), taints));
            }
            tolerated
        })
    }
}

impl Tolerated {
    /// How many nodes it allows, and why not the others.
    pub fn diagnosis(&self) -> &(usize, Diagnosis) {
        self.diagnosis.get_or_init(|| {
            let mut diagnosis = Diagnosis::default();
            for (reason, nodes) in self.refused.iter().filter(|(_, nodes)| !nodes.is_empty()) {
                diagnosis.reasons.insert(reason.clone(), nodes.len());
            }
            (self.nodes.len(), diagnosis)
        })
    }

    fn set(&mut self, scheduler: &Scheduler<'_>, node: NodeId, reason: Option<Unschedulable>) {
        self.diagnosis.take();
        self.nodes.set(node, reason.is_none());
        if let Some(new) =
            reason.as_ref().filter(|new| self.refused.iter().all(|(old, _)| old != *new))
        {
            self.refused.push((new.clone(), scheduler.no_nodes()));
        }
        for (known, nodes) in &mut self.refused {
            nodes.set(node, Some(&*known) == reason.as_ref());
        }
    }
}

pub(crate) fn tolerates_unready(tolerations: &[Toleration]) -> bool {
    let mut taints = Fault::ALL.into_iter().filter_map(|fault| condition_taint(fault.key()));
    taints.any(|taint| first_match(tolerations, taint).is_some())
}

pub(crate) fn refusal<'a>(
    tolerations: &[Toleration],
    mut taints: impl Iterator<Item = &'a Taint>,
) -> Option<Unschedulable> {
    let taint = taints.find(|taint| {
        taint.effect != Effect::PreferNoSchedule && first_match(tolerations, taint).is_none()
    })?;
    Some(match &*taint.key {
        UNSCHEDULABLE => Unschedulable::Cordoned,
        rescue::TAINT_KEY => Unschedulable::Lost,
        key if key == OUT_OF_SERVICE || Fault::from_key(key).is_some() => Unschedulable::Lost,
        _ => Unschedulable::Taint(taint.key.clone()),
    })
}
