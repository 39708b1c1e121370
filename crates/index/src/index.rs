//! A cluster with the look-ups that analyses need.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use nodeloss_engine::rescue::{Treatment, treatment};
use nodeloss_engine::{add_daemon_tolerations, add_default_tolerations, static_pod_toleration};
use nodeloss_model::{
    Budget, Cluster, Node, NodeId, Owner, Pod, PodId, PodSpec, Replaces, Rules, Selector, Settings,
    Span, Time, Toleration, define_id,
};

use crate::labels::LabelIndex;
use crate::replacement::replacement;
use crate::{
    Configuration, Controller, ControllerId, Interner, NodePools, Ownership, Workload, WorkloadId,
    dump_time,
};

/// The time from bound to Ready, for a workload none of whose pods shows how long it took.
pub const ASSUMED_STARTUP: Span = Span::secs(10);

define_id!(
    /// Equal for pods with the same list of tolerations.
    pub TolerationsId
);

/// A pod's spec once it has passed admission.
#[derive(Debug, Clone, PartialEq)]
pub struct AdmittedSpec {
    /// As written, which for a manifest lacks the default tolerations.
    pub spec: Arc<PodSpec>,
    /// With those that nobody wrote.
    pub tolerations: TolerationsId,
}

/// Building one takes time in proportion to the pods. Every look-up is then quick.
pub struct Index<'a> {
    /// The cluster that it indexes.
    pub cluster: &'a Cluster,
    /// The settings in force.
    pub settings: &'a Settings,
    /// When the cluster was as it is here.
    pub now: Option<Time>,
    /// By node. Finished pods too.
    pub pods_on: Vec<Vec<PodId>>,
    node_of: Vec<Option<NodeId>>,
    /// For each pod, a position in `specs`.
    spec_of: Vec<u32>,
    /// A pod's own, and its replacement's.
    specs: Vec<[AdmittedSpec; 2]>,
    tolerations: Interner<Arc<[Toleration]>>,
    ownership: Ownership<'a>,
    by_label: OnceLock<LabelIndex>,
    node_pools: NodePools<'a>,
}

impl<'a> Index<'a> {
    /// Indexes `cluster`.
    pub fn new(cluster: &'a Cluster, configuration: &'a Configuration) -> Self {
        let names: Interner<&str> = cluster.nodes.iter().map(|node| &*node.name).collect();
        let node_of = |pod: &Pod| names.get_index_of(pod.node.as_deref()?).map(NodeId::new);
        let mut index = Self {
            cluster,
            settings: &configuration.settings,
            now: dump_time(cluster),
            pods_on: vec![Vec::new(); cluster.nodes.len()],
            node_of: cluster.pods.iter().map(node_of).collect(),
            spec_of: Vec::with_capacity(cluster.pods.len()),
            specs: Vec::new(),
            tolerations: Interner::default(),
            ownership: Ownership::new(cluster),
            by_label: OnceLock::new(),
            node_pools: NodePools::default(),
        };
        let mut previous = None;
        for id in index.pod_ids() {
            if let Some(node) = index.node_of(id) {
                index.pods_on[node].push(id);
            }
            if previous.replace(id).is_none_or(|previous| !index.are_alike(previous, id)) {
                let specs = index.admit(id, configuration);
                index.specs.push(specs);
            }
            index.spec_of.push(index.specs.len() as u32 - 1);
        }
        index.node_pools = NodePools::new(&index);
        index
    }

    /// Whether two pods differ only in their names, nodes and status. Such pods mostly lie side by side.
    pub fn are_alike(&self, one: PodId, other: PodId) -> bool {
        let (a, b) = (self.pod(one), self.pod(other));
        self.controller_id(one) == self.controller_id(other)
            && (a.admitted, a.keeps_requests, a.marks) == (b.admitted, b.keeps_requests, b.marks)
            && a.node.is_some() == b.node.is_some()
            && a.spec == b.spec
            && a.labels.is(&b.labels)
    }

    /// A stored pod has what admission gave it then. Only a hand-written one still lacks that.
    fn admit(&mut self, id: PodId, configuration: &Configuration) -> [AdmittedSpec; 2] {
        let (pod, replaces) = (self.pod(id), self.replaces(id));
        let next = replacement(pod, self.controller(id).object.filter(|_| pod.node.is_some()));
        [pod.spec.clone(), next].map(|spec| {
            let known = self.tolerations.get_index_of(&spec.tolerations[..]);
            let position = known.filter(|_| pod.admitted).unwrap_or_else(|| {
                let mut all = spec.tolerations.clone();
                match replaces {
                    _ if pod.admitted => {}
                    Replaces::OnSameNode => add_daemon_tolerations(&mut all, spec.host_network),
                    Replaces::FromFile => all.push(static_pod_toleration()),
                    _ => {}
                }
                if configuration.admits_defaults && !pod.admitted {
                    add_default_tolerations(&mut all, &configuration.settings);
                }
                self.tolerations.insert_full(all.into()).0
            });
            AdmittedSpec { spec, tolerations: TolerationsId::new(position) }
        })
    }

    /// Every node, in order of name.
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + Clone + use<> {
        (0..self.cluster.nodes.len()).map(NodeId::new)
    }

    /// Every pod, in order of name.
    pub fn pod_ids(&self) -> impl DoubleEndedIterator<Item = PodId> + Clone + use<> {
        (0..self.cluster.pods.len()).map(PodId::new)
    }

    /// Every workload.
    pub fn workload_ids(&self) -> impl Iterator<Item = WorkloadId> + Clone + use<> {
        (0..self.workloads().len()).map(WorkloadId::new)
    }

    /// The node with this id.
    pub fn node(&self, node: NodeId) -> &'a Node {
        &self.cluster.nodes[node]
    }

    /// The node with this name.
    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        self.cluster.node_index(name).map(NodeId::new)
    }

    /// The pod with this id.
    pub fn pod(&self, pod: PodId) -> &'a Pod {
        &self.cluster.pods[pod]
    }

    /// `None` if it is unscheduled, or its node is not in the cluster.
    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.node_of[pod]
    }

    /// The pod's own spec.
    pub fn admitted(&self, pod: PodId) -> &AdmittedSpec {
        &self.specs[self.spec_of[pod] as usize][0]
    }

    /// What its owner would make in its place. For a pod that waits for a node, its own spec.
    pub fn replacement(&self, pod: PodId) -> &AdmittedSpec {
        &self.specs[self.spec_of[pod] as usize][1]
    }

    /// The pod's own, with those that nobody wrote.
    pub fn tolerations(&self, pod: PodId) -> &Arc<[Toleration]> {
        self.toleration_list(self.admitted(pod).tolerations)
    }

    /// The list with this id.
    pub fn toleration_list(&self, id: TolerationsId) -> &Arc<[Toleration]> {
        &self.tolerations[id.position()]
    }

    /// By [`WorkloadId`].
    pub fn workloads(&self) -> &[Workload] {
        &self.ownership.workloads
    }

    /// The pod's top owner.
    pub fn workload_id(&self, pod: PodId) -> WorkloadId {
        self.ownership.of_pod[pod].0
    }

    /// The pod's top owner.
    pub fn workload(&self, pod: PodId) -> &Workload {
        &self.workloads()[self.workload_id(pod)]
    }

    /// The object of a top owner, if the input has it.
    pub fn workload_object(&self, workload: &Workload) -> Option<&'a Owner> {
        self.cluster.owners.get(&(workload.kind.clone(), workload.name.clone()))
    }

    /// The pod's direct owner.
    pub fn controller_id(&self, pod: PodId) -> ControllerId {
        self.ownership.of_pod[pod].1
    }

    /// The pod's direct owner.
    pub fn controller(&self, pod: PodId) -> &Controller<'a> {
        &self.ownership.controllers[self.controller_id(pod)]
    }

    /// When the pod's owner would replace it.
    pub fn replaces(&self, pod: PodId) -> Replaces {
        self.controller(pod).replaces
    }

    /// What a rescue of its node does with the pod. Where no controller rescues, that is nothing.
    pub fn rescue_treatment(&self, pod: PodId) -> Treatment {
        match self.settings.rescue {
            true => treatment(self.settings, self.cluster, self.pod(pod), self.tolerations(pod)),
            false => Treatment::Leave,
        }
    }

    /// Whether an operator restarts the two pods together.
    pub fn share_restart_group(&self, one: PodId, other: PodId) -> bool {
        let groups = self.workload(one).row.and_then(|row| row.restarts_together.as_ref());
        let (a, b) = (&self.pod(one).labels, &self.pod(other).labels);
        self.workload_id(one) == self.workload_id(other)
            && groups.is_some_and(|groups| groups.labels.iter().all(|key| a.get(key) == b.get(key)))
    }

    /// Whether an operator would promote a standby in its place.
    pub fn is_primary(&self, pod: PodId) -> bool {
        let failover = self.controller(pod).row.and_then(|row| row.failover.as_ref());
        failover.is_some_and(|failover| failover.is_primary(&self.pod(pod).labels))
    }

    /// What the cluster's autoscalers could add.
    pub fn node_pools(&self) -> &NodePools<'a> {
        &self.node_pools
    }

    /// How many of a budget's `pods` must stay Ready (`getExpectedPodCount` in `pkg/controller/disruption`).
    pub fn required_by(&self, budget: &Budget, pods: &[PodId]) -> Option<usize> {
        let scale_of = |pod: PodId| {
            let controller = self.controller(pod);
            let staying =
                || controller.pods.iter().filter(|it| !self.pod(**it).terminating).count();
            controller.object.and_then(|owner| owner.replicas).unwrap_or_else(staying)
        };
        let controllers: BTreeMap<_, _> =
            pods.iter().map(|pod| (self.controller_id(*pod), *pod)).collect();
        budget.required(controllers.into_values().map(scale_of).sum())
    }

    /// The least and the most time from bound to Ready.
    pub fn startup(&self, workload: &Workload) -> (Span, Span) {
        let given = self.settings.startup_time.map(|time| (time, time));
        given.or(workload.startup).unwrap_or((ASSUMED_STARTUP, ASSUMED_STARTUP))
    }

    /// The namespace's pods, in order.
    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = PodId> + Clone + use<> {
        self.positions_in(namespace).map(PodId::new)
    }

    fn positions_in(&self, namespace: &str) -> Range<usize> {
        let pods = &self.cluster.pods;
        pods.partition_point(|pod| &*pod.name.namespace < namespace)
            ..pods.partition_point(|pod| &*pod.name.namespace <= namespace)
    }

    /// The unfinished pods of the namespace that the selector matches, in order.
    pub fn select(&self, namespace: &str, selector: &Selector) -> Vec<PodId> {
        let by_label = self.by_label.get_or_init(|| LabelIndex::new(&self.cluster.pods));
        let positions = by_label.select(namespace, self.positions_in(namespace), selector);
        positions.into_iter().map(PodId::new).filter(|pod| !self.pod(*pod).finished).collect()
    }

    /// The pods that are bound to a node that is not in the input.
    pub fn pods_on_missing_nodes(&self) -> usize {
        let is_stray = |pod: &PodId| self.pod(*pod).node.is_some() && self.node_of(*pod).is_none();
        self.pod_ids().filter(is_stray).count()
    }

    /// When the hold that stops the deletion of the node's pods ends, or ended.
    pub fn hold_on_deletions(&self, node: NodeId) -> Option<Time> {
        let hold = self.cluster.hold_on(self.node(node))?;
        (hold.stops_deletions && self.settings.rules == Rules::Nodeloss).then_some(hold.until)
    }

    /// An instant on a clock that reads zero now, unless it has passed.
    pub fn future(&self, instant: Time) -> Option<Time> {
        Some(Time::ZERO + (instant - self.now?)).filter(|at| *at > Time::ZERO)
    }

    /// An instant in the cluster's past, on a clock that reads zero now.
    pub fn past(&self, instant: Option<Time>) -> Option<Time> {
        Some((Time::ZERO + (instant? - self.now?)).min(Time(-1)))
    }
}
