//! Pods that the scheduler cannot tell apart, and the nodes that are open to them.

use std::sync::{Arc, OnceLock};

use nodeloss_index::{AdmittedSpec, Index};
use nodeloss_model::{PodId, define_id};
use smallvec::SmallVec;

use crate::plugins::Rule;
use crate::plugins::node_resources::Requests;
use crate::{NodeSet, TermId, Unschedulable};

define_id!(
    /// Equal for pods with one controller, one spec and the same labels.
    pub PodClassId
);

pub(crate) struct PodClass<'a> {
    /// One of its pods, or the pod that they replace.
    pub example: PodId,
    pub admitted: &'a AdmittedSpec,
    pub requests: Arc<Requests>,
    pub priority: i32,
    pub tolerates_unready: bool,
    /// The terms that count its pods.
    pub terms: SmallVec<[TermId; 2]>,
    /// Those that look at other pods, in the order in which they are checked.
    pub rules: Vec<Rule>,
    pub fixed: OnceLock<FixedFilters>,
    /// The templates of new nodes that its selectors, tolerations and volumes allow.
    pub templates: OnceLock<Box<[usize]>>,
}

/// The filters that look at a node's labels and status, which no loss changes.
pub(crate) struct FixedFilters {
    /// What its node selector and affinity allow.
    pub selected: Arc<NodeSet>,
    /// What its features and volumes allow.
    pub others: Vec<(Unschedulable, Arc<NodeSet>)>,
    pub open: Arc<OpenNodes>,
}

/// The nodes that pass a class's fixed filters, and whose present taints it tolerates.
pub(crate) struct OpenNodes {
    /// Equal sets have one number.
    pub number: usize,
    pub nodes: NodeSet,
}

/// For each pod, its own class and its replacement's; and for each class, an example and its spec.
pub(crate) fn classify<'a>(
    index: &'a Index<'a>,
) -> (Vec<[PodClassId; 2]>, Vec<(PodId, &'a AdmittedSpec)>) {
    let (mut class_of, mut classes) = (Vec::<[PodClassId; 2]>::new(), Vec::new());
    for pod in index.pod_ids() {
        let previous = pod.position().checked_sub(1).map(PodId::new);
        if let Some(previous) = previous.filter(|previous| index.are_alike(*previous, pod)) {
            class_of.push(class_of[previous]);
            continue;
        }
        let (first, current, next) = (classes.len(), index.admitted(pod), index.replacement(pod));
        classes.push((pod, current));
        classes.extend((next != current).then_some((pod, next)));
        class_of.push([first, classes.len() - 1].map(PodClassId::new));
    }
    (class_of, classes)
}
