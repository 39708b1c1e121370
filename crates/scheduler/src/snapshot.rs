//! The cluster at one instant, as its changes since the dump.

use std::rc::Rc;

use nodeloss_model::{NodeId, PodId};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::counts::{Delta, TopologyCounts};
use crate::plugins::node_resources::{Request, ResourceId};
use crate::plugins::{Limit, Rule};
use crate::preemption::PreemptionState;
use crate::provisioning::NewNode;
use crate::{Diagnosis, NodeSet, NodeStates, PodClassId, Scheduler, Unschedulable};

/// What happens to one pod of a class, on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It is bound there.
    Bind,
    /// Its deletion is requested. It keeps its resources and its ports.
    Terminate,
    /// The object of a Terminating pod is removed.
    Remove,
}

/// A [`Scheduler`]'s cluster with some changes. It holds only those.
pub struct Snapshot<'a> {
    pub(crate) scheduler: &'a Scheduler<'a>,
    pub(crate) log: Vec<(Change, PodClassId, NodeId)>,
    /// Where [`crate::NodeChoice::Likeliest`] goes on searching.
    pub(crate) next_node: usize,
    pub(crate) states: Rc<NodeStates>,
    pub(crate) counts: TopologyCounts,
    pub(crate) preemption: PreemptionState,
    pub(crate) new_nodes: Vec<NewNode>,
    nodes: FxHashMap<NodeId, NodeChanges>,
    /// For each request, the nodes with that much free once so much of the log had happened.
    fits: FxHashMap<usize, (NodeSet, usize)>,
    explained: Option<Explained>,
}

/// The last diagnosis. A Pending pod is tried again and again, mostly in vain.
struct Explained {
    class: PodClassId,
    /// Those that passed.
    nodes: NodeSet,
    diagnosis: Diagnosis,
    /// Nothing has changed since.
    is_current: bool,
}

#[derive(Default)]
struct NodeChanges {
    /// By resource.
    taken: SmallVec<[i64; 6]>,
    history: SmallVec<[(Change, PodClassId); 2]>,
}

/// The nodes that have passed the filters so far.
struct Filtering<'a> {
    nodes: NodeSet,
    /// Only a diagnosis counts them.
    counted: Option<Counted<'a>>,
}

struct Counted<'a> {
    /// As they were before the last filter, and how many. Most filters take none out.
    nodes: (NodeSet, usize),
    diagnosis: &'a mut Diagnosis,
}

impl Filtering<'_> {
    fn apply(&mut self, reason: impl FnOnce() -> Unschedulable, filter: impl FnOnce(&mut NodeSet)) {
        if self.nodes.is_empty() {
            return;
        }
        filter(&mut self.nodes);
        if let Some(Counted { nodes: (before, left), diagnosis }) = &mut self.counted
            && *before != self.nodes
        {
            before.clone_from(&self.nodes);
            let taken_out = std::mem::replace(left, self.nodes.len()) - *left;
            *diagnosis.reasons.entry(reason()).or_default() += taken_out;
        }
    }
}

impl<'a> Snapshot<'a> {
    /// The cluster as it was dumped.
    pub fn new(scheduler: &'a Scheduler<'a>) -> Self {
        Self::with_nodes(scheduler, Rc::new(NodeStates::new(scheduler, Vec::new())))
    }

    /// The dump's pods, on nodes in these states.
    pub fn with_nodes(scheduler: &'a Scheduler<'a>, states: Rc<NodeStates>) -> Self {
        let (log, next_node, nodes, counts, fits, preemption, new_nodes) = Default::default();
        Self {
            scheduler,
            log,
            next_node,
            states,
            nodes,
            counts,
            fits,
            preemption,
            new_nodes,
            explained: None,
        }
    }

    /// From now on the nodes are in these states.
    pub fn set_nodes(&mut self, states: Rc<NodeStates>) {
        self.states = states;
        self.outdate_diagnosis();
    }

    pub(crate) fn outdate_diagnosis(&mut self) {
        self.explained.iter_mut().for_each(|last| last.is_current = false);
    }

    /// Makes one change.
    pub fn apply(&mut self, change: Change, id: PodClassId, node: NodeId) {
        let class = &self.scheduler.classes[id];
        let (all, not_terminating) = match change {
            Change::Bind => (1, 1),
            Change::Terminate => (0, -1),
            Change::Remove => (-1, 0),
        };
        self.log.push((change, id, node));
        self.outdate_diagnosis();
        for term in &class.terms {
            self.counts.record(*term, Delta { node, all, not_terminating });
        }
        let changes = self.nodes.entry(node).or_default();
        changes.history.push((change, id));
        if changes.taken.is_empty() {
            changes.taken = smallvec![0; self.scheduler.capacity.names.len()];
        }
        for (taken, amount) in changes.taken.iter_mut().zip(&class.requests.amounts) {
            *taken = taken.saturating_add(amount * i64::from(all));
        }
        if change == Change::Remove {
            self.preemption.forget(node, class.priority);
        }
    }

    /// Takes one of the dump's pods away altogether.
    pub fn remove_pod(&mut self, pod: PodId) {
        let (index, class) = (self.scheduler.index, self.scheduler.class_of(pod));
        let Some(node) = index.node_of(pod).filter(|_| !index.pod(pod).finished) else { return };
        if !index.pod(pod).terminating {
            self.apply(Change::Terminate, class, node);
        }
        self.apply(Change::Remove, class, node);
    }

    /// The nodes that pass every filter.
    pub fn feasible(&mut self, class: PodClassId) -> NodeSet {
        match self
            .explained
            .as_ref()
            .is_some_and(|last| last.class == class && last.nodes.is_empty())
        {
            // It will be asked why again, so one pass serves for both.
            true => self.explain(class).nodes.clone(),
            false => self.filter(class, None),
        }
    }

    /// Why the nodes that do not take the pod refuse it.
    pub fn diagnose(&mut self, class: PodClassId) -> Diagnosis {
        self.explain(class).diagnosis.clone()
    }

    fn explain(&mut self, class: PodClassId) -> &Explained {
        let last = self.explained.take().filter(|last| last.class == class && last.is_current);
        let explained = last.unwrap_or_else(|| {
            let mut diagnosis = Diagnosis::default();
            let nodes = self.filter(class, Some(&mut diagnosis));
            Explained { class, nodes, diagnosis, is_current: true }
        });
        self.explained.insert(explained)
    }

    /// [`Snapshot::diagnose`], or `None` if some node takes the pod.
    pub fn why_pending(&mut self, class: PodClassId) -> Option<Diagnosis> {
        self.feasible(class).is_empty().then(|| self.diagnose(class))
    }

    fn filter(&mut self, id: PodClassId, diagnosis: Option<&mut Diagnosis>) -> NodeSet {
        let scheduler = self.scheduler;
        let (class, fixed) = (&scheduler.classes[id], scheduler.fixed(id));
        let tolerated = self.states.tolerated(scheduler, class.admitted.tolerations);
        let counted = diagnosis.map(|diagnosis| {
            let (allowed, refused) = tolerated.diagnosis();
            diagnosis.clone_from(refused);
            Counted { nodes: (tolerated.nodes.clone(), *allowed), diagnosis }
        });
        let mut filtering = Filtering { nodes: tolerated.nodes.clone(), counted };
        filtering.apply(|| Unschedulable::NodeSelector, |nodes| nodes.keep(&fixed.selected));
        for (reason, allowed) in &fixed.others {
            filtering.apply(|| reason.clone(), |nodes| nodes.keep(allowed));
        }
        for rule in &class.rules {
            filtering.apply(|| rule.reason.clone(), |nodes| self.keep_admitted(id, rule, nodes));
        }
        for request in &class.requests.each {
            let reason =
                || Unschedulable::Short(scheduler.capacity.names[request.resource].clone());
            filtering.apply(reason, |nodes| nodes.keep(self.nodes_with_capacity(request)));
        }
        filtering.nodes
    }

    /// Leaves the nodes that one of the class's rules admits.
    pub(crate) fn keep_admitted(&mut self, id: PodClassId, rule: &Rule, nodes: &mut NodeSet) {
        let (counts, limit) = self.counts.of_rule(self.scheduler, id, rule, &self.states);
        let (topology, domains) = (&*rule.topology, counts.by_domain.iter());
        match limit {
            Limit::Nobody => domains.for_each(|(domain, _)| topology.set(nodes, *domain, false)),
            Limit::Any => nodes.keep(&topology.labelled),
            Limit::Somebody => nodes.keep(&topology.nodes_in(domains.map(|(it, _)| *it))),
            Limit::AtMost(..0) => nodes.clear(),
            Limit::AtMost(most) => {
                nodes.keep(&topology.labelled);
                let full = domains.filter(|(_, pods)| i64::from(**pods) > most);
                full.for_each(|(domain, _)| topology.set(nodes, *domain, false));
            }
        }
    }

    fn nodes_with_capacity<'s>(&'s mut self, request: &'s Request) -> &'s NodeSet {
        let (capacity, dumped) =
            (&self.scheduler.capacity, self.scheduler.nodes_with_capacity(request));
        if self.nodes.is_empty() {
            return dumped;
        }
        let (fits, seen) = self.fits.entry(request.number).or_insert_with(|| (dumped.clone(), 0));
        let mut update = |node: NodeId| {
            let taken = self
                .nodes
                .get(&node)
                .map_or(0, |changes| changes.taken[request.resource.position()]);
            let free = capacity.free[request.resource][node].saturating_sub(taken);
            fits.set(node, free >= request.amount || capacity.unstated.contains(node));
        };
        let unseen = &self.log[std::mem::replace(seen, self.log.len())..];
        if unseen.len() > self.nodes.len() {
            self.nodes.keys().copied().for_each(update);
        } else {
            unseen.iter().for_each(|(.., node)| update(*node));
        }
        fits
    }

    /// What the node would have left of each resource that the class requests.
    pub(crate) fn slack(
        &self,
        class: PodClassId,
        node: NodeId,
    ) -> impl Iterator<Item = (ResourceId, i64)> {
        let (capacity, changes) = (&self.scheduler.capacity, self.nodes.get(&node));
        let requests = self.scheduler.classes[class].requests.each.iter();
        requests.filter(move |_| !capacity.unstated.contains(node)).map(move |request| {
            let taken = changes.map_or(0, |changes| changes.taken[request.resource.position()]);
            let free = capacity.free[request.resource][node].saturating_sub(taken);
            (request.resource, free.saturating_sub(request.amount))
        })
    }

    /// The node's pods, Terminating ones too. A pod that has gone is here twice, as 1 and as -1.
    pub(crate) fn pods_on(&self, node: NodeId) -> impl Iterator<Item = (PodClassId, i32)> {
        let (scheduler, index) = (self.scheduler, self.scheduler.index);
        let dumped = index.pods_on[node].iter().filter(|pod| !index.pod(**pod).finished);
        let changed = self.history(node).iter().filter_map(|(change, class)| match change {
            Change::Bind => Some((*class, 1)),
            Change::Terminate => None,
            Change::Remove => Some((*class, -1)),
        });
        dumped.map(|pod| (scheduler.class_of(*pod), 1)).chain(changed)
    }

    /// What has happened on the node since the dump, in order.
    pub(crate) fn history(&self, node: NodeId) -> &[(Change, PodClassId)] {
        self.nodes.get(&node).map_or(&[], |changes| &changes.history)
    }
}
