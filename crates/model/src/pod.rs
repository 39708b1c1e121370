//! Pods, and the parts of their spec that decide eviction and placement.

use std::sync::Arc;

use crate::{
    Labels, Name, NodeSelector, OwnerRef, PolicyMarks, Program, Requests, Resources, Selector,
    Span, Text, Time, Toleration,
};

#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub name: Name,
    pub labels: Labels,
    pub owner: Option<Arc<OwnerRef>>,
    pub node: Option<Text>,
    pub spec: Arc<PodSpec>,
    /// It came from an API server, so admission has already added its tolerations.
    pub admitted: bool,
    /// Its requests are those that admission gave it, and would give a replacement: it has not been
    /// resized since, or a VerticalPodAutoscaler chose them.
    pub keeps_requests: bool,
    /// It stands for a static pod, which the kubelet runs from a file.
    pub mirror: bool,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    /// Its phase is Pending, and it has a node.
    pub starting: bool,
    pub ready: bool,
    pub terminating: bool,
    /// The scheduler has tried it and found no node.
    pub unschedulable: bool,
    /// It has a finalizer other than the Job controller's, which that controller removes itself.
    pub held_by_finalizer: bool,
    pub bound_at: Option<Time>,
    /// When its Ready condition last changed.
    pub ready_changed: Option<Time>,
    /// From bound to Ready, where its status shows an undisturbed first start.
    pub startup: Option<Span>,
    pub annotations: Arc<Annotations>,
    pub marks: PolicyMarks,
}

/// What a pod or an owner says of its workload, as it is written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Annotations {
    /// [`crate::MAX_RECOVERY`]
    pub max_recovery: Option<Text>,
    /// [`crate::MIN_SERVING`]
    pub min_serving: Option<Text>,
    /// [`crate::IMPORTANCE`]
    pub importance: Option<Text>,
}

/// Shared by the pods that have the same one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    pub tolerations: Vec<Toleration>,
    pub termination_grace: Span,
    /// What the scheduler reserves. During a resize, that is not the total of `stated_requests`.
    pub requests: Resources,
    pub stated_requests: Requests,
    /// Of the [`crate::LIMITED`] resources, added up as requests are.
    pub limits: [i64; 3],
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    /// Only the constraints that say `DoNotSchedule`.
    pub spread: Vec<Spread>,
    /// It has a preferred affinity, or a spread that says `ScheduleAnyway`.
    pub has_preferences: bool,
    pub host_ports: Vec<HostPort>,
    pub host_network: bool,
    pub claims: Vec<Text>,
    /// It has an `emptyDir` volume, whose data goes with it.
    pub has_scratch: bool,
    /// It has a volume of one of the [`crate::REMOTE_VOLUMES`].
    pub has_remote_volume: bool,
    /// One of those is a disk, and not a network file system.
    pub has_exclusive_volume: bool,
    /// The pod, or the template, has `false` in its annotation [`crate::RESCUE`].
    pub opts_out_of_rescue: bool,
    pub priority: i32,
    pub priority_class: Option<Text>,
    /// It has `activeDeadlineSeconds`.
    pub has_deadline: bool,
    /// Of its containers, those that bear on a recovery.
    pub programs: Vec<Program>,
    pub may_preempt: bool,
    /// Set unless it is the default scheduler.
    pub other_scheduler: Option<Text>,
    /// It claims devices through dynamic resource allocation.
    pub claims_devices: bool,
    /// It belongs to a pod group, whose pods the scheduler may place all together or not at all.
    pub is_in_group: bool,
    /// What its node has to list in `status.declaredFeatures`.
    pub node_features: Vec<&'static str>,
}

impl PodSpec {
    /// Whether it has data that a second copy of it, on another node, would share.
    pub fn keeps_data(&self) -> bool {
        self.has_remote_volume || !self.claims.is_empty()
    }

    /// Whether anything but taints and capacity narrows its choice of nodes.
    pub fn is_particular(&self) -> bool {
        !(self.node_selector.0.is_empty()
            && self.node_affinity.is_none()
            && self.affinity.is_empty()
            && self.spread.is_empty()
            && self.claims.is_empty())
    }
}

/// A required pod affinity or anti-affinity term.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// With no namespace selector either, the pod's own namespace.
    pub namespaces: Vec<Text>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Text,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spread {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub match_label_keys: Vec<Text>,
    pub topology_key: Text,
    pub max_skew: i64,
    pub min_domains: usize,
    pub honor_affinity: bool,
    pub honor_taints: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` for every address.
    pub address: Option<Text>,
    pub protocol: Text,
    pub port: u16,
}
