//! All that the recovery of some pods depends on, beside their nodes' trials.
//!
//! A problem names no pod or node, and its parts refer to one another by position. Where placement
//! is decided beforehand, the simulation is given nothing else. Equal problems then have equal
//! answers, so a problem is its own cache key.

use nodeloss_index::Attachment;
use nodeloss_model::{Replaces, Span, Time};
use smallvec::SmallVec;

use crate::pods::Eviction;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    /// For each node that its pods are on: its group of affected nodes, or `None` if it is left alone.
    pub hosts: SmallVec<[Option<usize>; 2]>,
    pub owners: SmallVec<[OwnerShape; 1]>,
    pub pods: SmallVec<[DisplacedPod; 1]>,
    /// For each webhook that refuses its own pods: the host and the eviction of each backend.
    pub webhooks: Vec<Vec<(usize, Eviction)>>,
}

/// A pod's direct owner.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct OwnerShape {
    pub replaces: Replaces,
    /// The least and the most time from bound to Ready.
    pub startup: (Span, Span),
    /// The input lacks some of its workload's pods.
    pub lacks_pods: bool,
    /// Equal for the owners of one workload.
    pub workload: usize,
}

/// An existing pod.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct DisplacedPod {
    pub owner: usize,
    /// Its host, and what decides its times there. `None` while it has no node.
    pub bound: Option<(usize, Eviction)>,
    pub is_on_failing_node: bool,
    pub ready: bool,
    pub terminating: bool,
    /// It is bound, and expected to turn Ready.
    pub is_starting: bool,
    /// Its workload is short for as long as neither it nor a replacement serves.
    pub is_wanted: bool,
    /// It is Terminating because its owner is scaling down.
    pub is_surplus: bool,
    /// The scheduler refuses it although it seems to fit, and so knows something that the model does not.
    pub is_refused: bool,
    /// Other workloads' replacements may take all the capacity that its own needs.
    pub may_be_outbid: bool,
    /// It is Terminating, and this pod is its replacement.
    pub successor: Option<usize>,
    pub is_successor: bool,
    /// For a Job's pod that is not Ready: since when.
    pub unready_since: Option<Time>,
    /// In an ordered StatefulSet: how many of the problem's pods have a lower ordinal, and whether a
    /// pod outside the problem has one and is not Ready.
    pub predecessors: (usize, bool),
    /// Its claims that tie a volume to one node, or may. Equal numbers are one claim.
    pub claims: SmallVec<[(u32, Attachment); 1]>,
    /// The webhook that refuses its own pods, if its replacement has to pass one.
    pub webhook: Option<usize>,
    pub doubt: Option<PodDoubt>,
}

/// What cannot be judged about a pod's replacement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PodDoubt {
    /// It has to pass a webhook that has no backend for a time.
    Webhook,
    /// Its scheduling is not modelled.
    Scheduling,
    /// One of its volumes is not in the input.
    Volume,
}
