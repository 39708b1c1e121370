//! A cluster with the look-ups that analyses need. Pods and nodes go by their position in it.

mod labels;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use nodeloss_engine::{add_daemon_tolerations, add_default_tolerations, static_pod_toleration};
use nodeloss_model::{
    Cluster, Node, Pod, PodSpec, Resources, Rules, Selector, Settings, Span, Time, Toleration,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::replacement::replacement;
use crate::workloads::{Controller, ControllerId, Ownership, Policy, Workload, WorkloadId};
use crate::{Configuration, present};
use labels::LabelIndex;

pub type NodeId = usize;
pub type PodId = usize;

/// For a workload none of whose pods shows how long it took.
pub const ASSUMED_STARTUP: Span = Span::secs(10);

pub struct Index<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    /// When the cluster was as it is here.
    pub now: Option<Time>,
    /// Finished pods too.
    pub pods_on: Vec<Vec<PodId>>,
    pub requested: Vec<Resources>,
    node_of: Vec<Option<NodeId>>,
    tolerations: Vec<Arc<[Toleration]>>,
    replacements: Vec<Replacement>,
    ownership: Ownership<'a>,
    by_label: OnceLock<LabelIndex>,
}

/// What a pod's owner would make in its place.
#[derive(Clone)]
pub struct Replacement {
    pub spec: Arc<PodSpec>,
    /// With those that nobody wrote.
    pub tolerations: Arc<[Toleration]>,
}

impl<'a> Index<'a> {
    pub fn new(cluster: &'a Cluster, configuration: &'a Configuration) -> Self {
        let mut index = Self {
            cluster,
            settings: &configuration.settings,
            now: present::now(cluster),
            pods_on: vec![Vec::new(); cluster.nodes.len()],
            requested: vec![Resources::default(); cluster.nodes.len()],
            node_of: Vec::new(),
            tolerations: Vec::new(),
            replacements: Vec::new(),
            ownership: Ownership::new(cluster),
            by_label: OnceLock::new(),
        };
        let mut distinct: FxHashSet<Arc<[Toleration]>> = FxHashSet::default();
        let nodes = cluster.nodes.iter().enumerate();
        let by_name: FxHashMap<&str, NodeId> = nodes.map(|(id, node)| (&*node.name, id)).collect();
        for (id, pod) in cluster.pods.iter().enumerate() {
            let node = pod.node.as_deref().and_then(|name| by_name.get(name).copied());
            index.node_of.push(node);
            if let Some(node) = node {
                index.pods_on[node].push(id);
                if !pod.finished {
                    index.requested[node].add(&pod.spec.requests);
                }
            }
            let spec = replacement(pod, index.controller(id).object.filter(|_| pod.node.is_some()));
            let before = id.checked_sub(1).filter(|before| index.have_one_spec(*before, id));
            if let Some(before) = before.filter(|it| index.replacements[*it].spec == spec) {
                index.tolerations.push(index.tolerations[before].clone());
                index.replacements.push(index.replacements[before].clone());
                continue;
            }
            let [tolerations, next] = [&pod.spec, &spec].map(|spec| {
                let all = as_admitted(pod, spec, index.policy(id), configuration);
                let shared = distinct.get(&all[..]).cloned().unwrap_or_else(|| all.into());
                distinct.insert(shared.clone());
                shared
            });
            index.tolerations.push(tolerations);
            index.replacements.push(Replacement { spec, tolerations: next });
        }
        index
    }

    fn have_one_spec(&self, one: PodId, other: PodId) -> bool {
        let (a, b) = (self.pod(one), self.pod(other));
        self.controller_id(one) == self.controller_id(other)
            && a.admitted == b.admitted
            && a.marks == b.marks
            && a.spec == b.spec
    }

    /// Whether two pods have one controller and one spec. Such pods mostly lie side by side.
    pub(crate) fn are_alike(&self, one: PodId, other: PodId) -> bool {
        self.have_one_spec(one, other) && self.replacement(one).spec == self.replacement(other).spec
    }

    /// A pod that waits for a node is its own.
    pub fn replacement(&self, pod: PodId) -> &Replacement {
        &self.replacements[pod]
    }

    pub fn node(&self, node: NodeId) -> &'a Node {
        &self.cluster.nodes[node]
    }

    pub fn pod(&self, pod: PodId) -> &'a Pod {
        &self.cluster.pods[pod]
    }

    /// `None` if it is unscheduled, or its node is not in the cluster.
    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.node_of[pod]
    }

    /// With those that nobody wrote.
    pub fn tolerations(&self, pod: PodId) -> &Arc<[Toleration]> {
        &self.tolerations[pod]
    }

    pub fn workloads(&self) -> &[Workload] {
        &self.ownership.workloads
    }

    pub fn workload_id(&self, pod: PodId) -> WorkloadId {
        self.ownership.of_pod[pod].0
    }

    pub fn workload(&self, pod: PodId) -> &Workload {
        &self.workloads()[self.workload_id(pod)]
    }

    pub fn controller_id(&self, pod: PodId) -> ControllerId {
        self.ownership.of_pod[pod].1
    }

    pub fn controller(&self, pod: PodId) -> &Controller<'a> {
        &self.ownership.controllers[self.controller_id(pod)]
    }

    pub fn policy(&self, pod: PodId) -> &Policy {
        &self.controller(pod).policy
    }

    /// The least and the most time from bound to Ready.
    pub fn startup(&self, workload: &Workload) -> (Span, Span) {
        let given = self.settings.startup_time.map(|time| (time, time));
        given.or(workload.startup).unwrap_or((ASSUMED_STARTUP, ASSUMED_STARTUP))
    }

    pub fn pods_in(&self, namespace: &str) -> Range<PodId> {
        let pods = &self.cluster.pods;
        pods.partition_point(|pod| &*pod.name.namespace < namespace)
            ..pods.partition_point(|pod| &*pod.name.namespace <= namespace)
    }

    /// Without finished pods.
    pub fn select(&self, namespace: &str, selector: &Selector) -> Vec<PodId> {
        let by_label = self.by_label.get_or_init(|| LabelIndex::new(&self.cluster.pods));
        let mut pods = by_label.select(namespace, self.pods_in(namespace), selector);
        pods.retain(|pod| !self.pod(*pod).finished);
        pods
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

/// A stored pod has what admission gave it then. Only a hand-written one still lacks that.
fn as_admitted(
    pod: &Pod,
    spec: &PodSpec,
    policy: &Policy,
    configuration: &Configuration,
) -> Vec<Toleration> {
    let mut tolerations = spec.tolerations.clone();
    if pod.admitted {
        return tolerations;
    }
    match policy {
        Policy::Daemon => add_daemon_tolerations(&mut tolerations, spec.host_network),
        Policy::Static => tolerations.push(static_pod_toleration()),
        _ => {}
    }
    if configuration.admits_defaults {
        add_default_tolerations(&mut tolerations, &configuration.settings);
    }
    tolerations
}
