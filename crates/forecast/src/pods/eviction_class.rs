//! All that decides when a pod is evicted, beside its node's timeline. Many pods share one class.

use std::sync::{Arc, OnceLock};

use nodeloss_engine::rescue::{Peers, Treatment, leaves_alone};
use nodeloss_engine::{Stay, stay};
use nodeloss_index::{Index, Interner, TolerationsId, is_freed_by_longhorn, lasting_no_execute};
use nodeloss_model::{Effect, NodeId, PodId, Replaces, Span, Taint, Time, Toleration, define_id};

use super::{DeletionCause, Eviction};

define_id!(pub(crate) EvictionClassId);

/// For each fault, a class's deadline if its node gets just that taint, at zero.
type Deadlines = [OnceLock<Option<(Time, DeletionCause)>>; 2];

#[derive(Clone, Copy)]
pub(crate) struct EvictionClass<'a> {
    pub tolerations: &'a Arc<[Toleration]>,
    /// Its node's NoExecute taints that the node's health does not decide.
    pub lasting_taints: &'a [Taint],
    pub pod: PodFacts,
    /// For a rescue: what the loss leaves of its workload.
    pub peers: Peers,
    pub(super) deadlines: Option<&'a Deadlines>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PodFacts {
    pub grace: Span,
    /// [`Time::MIN`] where it makes no difference.
    pub bound: Time,
    pub ready: bool,
    pub terminating: bool,
    pub finished: bool,
    pub daemon: bool,
    /// Its Job keeps it, by a finalizer, until the garbage collector has marked it Failed.
    pub awaits_failure: bool,
    pub is_freed_by_longhorn: bool,
    /// Its owner deletes it once it has been silent for this long.
    pub abandoned_after: Option<Span>,
    pub rescue: Treatment,
}

/// The classes of all the pods of a cluster.
pub(crate) struct EvictionClasses<'a> {
    index: &'a Index<'a>,
    /// By pod. `None` for one with no node.
    class_of: Vec<Option<EvictionClassId>>,
    /// The last part is a position in `lasting_taints`.
    classes: Interner<(TolerationsId, PodFacts, usize)>,
    deadlines: Vec<Deadlines>,
    lasting_taints: Interner<Vec<Taint>>,
    lasting_taints_of: Vec<usize>,
}

impl<'a> EvictionClasses<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let (mut classes, mut lasting_taints) = (Interner::default(), Interner::default());
        let lasting =
            |node| lasting_taints.insert_full(lasting_no_execute(node).cloned().collect()).0;
        let lasting_taints_of: Vec<usize> = index.cluster.nodes.iter().map(lasting).collect();
        let class_of = index.pod_ids().map(|pod| {
            let node = index.node_of(pod)?;
            let class = (
                index.admitted(pod).tolerations,
                PodFacts::of(index, pod, Some(node)),
                lasting_taints_of[node],
            );
            Some(EvictionClassId::new(classes.insert_full(class).0))
        });
        let class_of = class_of.collect();
        let deadlines = classes.iter().map(|_| Default::default()).collect();
        Self { index, class_of, classes, deadlines, lasting_taints, lasting_taints_of }
    }

    pub fn class_of(&self, pod: PodId) -> Option<EvictionClassId> {
        self.class_of[pod]
    }

    pub fn get(&self, id: EvictionClassId) -> EvictionClass<'_> {
        let (tolerations, pod, lasting) = self.classes[id.position()];
        let lasting_taints = &self.lasting_taints[lasting][..];
        // Otherwise a countdown can start before the node's timeline does.
        let is_timeless = pod.bound == Time::MIN && lasting_taints.is_empty();
        let deadlines = is_timeless.then(|| &self.deadlines[id]);
        EvictionClass {
            tolerations: self.index.toleration_list(tolerations),
            lasting_taints,
            pod,
            peers: Peers::Serving,
            deadlines,
        }
    }

    /// The class of a pod in one loss.
    pub fn of(&self, eviction: Eviction) -> EvictionClass<'_> {
        EvictionClass { peers: eviction.peers, ..self.get(eviction.class) }
    }

    /// For the pod's replacement, or the pod itself if it has no node yet, once it is bound. A new
    /// node is `None`.
    pub fn bound_to(&self, pod: PodId, node: Option<NodeId>, at: Time) -> EvictionClass<'_> {
        let class = EvictionClass {
            tolerations: self.index.toleration_list(self.index.replacement(pod).tolerations),
            lasting_taints: node
                .map_or(&[], |node| &self.lasting_taints[self.lasting_taints_of[node]]),
            pod: match self.class_of[pod] {
                Some(class) => self.classes[class.position()].1,
                None => PodFacts::of(self.index, pod, node),
            },
            deadlines: None,
            peers: Peers::Serving,
        };
        class.for_replacement(at)
    }
}

impl EvictionClass<'_> {
    /// What a rescue does with the pod, where so many nodes went silent together.
    pub(super) fn rescue(&self, together: usize) -> Treatment {
        let is_left = self.pod.ready && leaves_alone(together, self.peers);
        if is_left { Treatment::Leave } else { self.pod.rescue }
    }

    /// For a copy of the pod that is bound then, to a node with the same taints.
    pub fn for_replacement(self, bound: Time) -> Self {
        let pod = PodFacts { bound, ready: false, terminating: false, finished: false, ..self.pod };
        Self { pod, deadlines: None, ..self }
    }
}

impl PodFacts {
    fn of(index: &Index<'_>, id: PodId, node: Option<NodeId>) -> Self {
        let (pod, row) = (index.pod(id), index.controller(id).row);
        let counts_down = |node: &NodeId| {
            index.node(*node).taints.iter().any(|(taint, _)| taint.effect == Effect::NoExecute)
        };
        Self {
            grace: pod.spec.termination_grace,
            bound: node
                .filter(counts_down)
                .and_then(|node| arrival(index, id, node))
                .unwrap_or(Time::MIN),
            ready: pod.ready && !pod.finished,
            terminating: pod.terminating,
            finished: pod.finished,
            daemon: index.replaces(id) == Replaces::OnSameNode,
            is_freed_by_longhorn: is_freed_by_longhorn(index.cluster, pod),
            rescue: index.rescue_treatment(id),
            abandoned_after: row.and_then(|row| Some(row.gives_up_after.as_ref()?.0)),
            awaits_failure: matches!(index.replaces(id), Replaces::AsJob(job) if job.waits_for_failed),
        }
    }
}

/// When an existing pod's countdowns can have begun. A lasting taint's begins when it was added.
fn arrival(index: &Index<'_>, pod: PodId, node: NodeId) -> Option<Time> {
    let node = index.node(node);
    let is_timed = |taint: &Taint| {
        lasting_no_execute(node).any(|lasting| lasting == taint)
            && stay(index.tolerations(pod), [taint]) != Stay::Forever
    };
    let timed = node.taints.iter().filter(|(taint, _)| is_timed(taint));
    let added = timed.map(|(_, added)| index.past(*added).unwrap_or(Time(-1))).min();
    index.past(index.pod(pod).bound_at).max(added)
}
