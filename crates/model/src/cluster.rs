//! A cluster at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::{
    Annotations, Autoscaling, ControlPlanePod, Exception, FenceRules, Hold, Labels, Node,
    NodeSelector, OwnerKind, OwnerRef, Patch, Pod, PodSpec, Quota, Replaces, Role, Selector, Span,
    Text, Time, Toleration, Version, WitnessReport,
};

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    /// Sorted by name.
    pub nodes: Vec<Node>,
    /// Sorted by name.
    pub pods: Vec<Pod>,
    /// By kind and name.
    pub owners: BTreeMap<(Text, Name), Owner>,
    pub services: BTreeMap<Name, Service>,
    pub budgets: BTreeMap<Name, Budget>,
    pub claims: BTreeMap<Name, Claim>,
    pub volumes: BTreeMap<Text, Volume>,
    /// Whether each CSI driver attaches its volumes to a node.
    pub driver_attaches: BTreeMap<Text, bool>,
    /// By node: the most volumes of each CSI driver that it can attach.
    pub volume_limits: BTreeMap<Text, Vec<(Text, i64)>>,
    /// Longhorn's Setting `node-down-pod-deletion-policy`.
    pub longhorn_deletion_policy: Option<Text>,
    pub quotas: BTreeMap<Name, Quota>,
    pub autoscaling: Autoscaling,
    pub namespaces: BTreeMap<Text, Labels>,
    /// The annotation [`IMPORTANCE`] of each namespace that has one, as written.
    pub namespace_importance: BTreeMap<Text, Text>,
    /// By the kind and name of their configuration.
    pub webhooks: BTreeMap<(Text, Text), Vec<Webhook>>,
    pub leases: BTreeMap<Name, Lease>,
    pub control_plane: BTreeMap<Name, ControlPlanePod>,
    /// By node name. [`Cluster::hold_on`] tells whether one applies.
    pub holds: BTreeMap<Text, Hold>,
    /// The extended resources that a DeviceClass provides, so that nodes need not list them.
    pub device_resources: BTreeSet<Text>,
    /// Of manifests: the objects whose kinds have no bearing on a forecast, as `Kind name`.
    pub unread: BTreeSet<String>,
    /// Of manifests: those that hold only some fields of an object, in order.
    pub patches: Vec<Patch>,
    pub newest_event: Option<Time>,
    pub server_version: Option<Version>,
    /// OpenShift's `workerLatencyProfile`.
    pub latency_profile: Option<Text>,
    /// Resources that a live read was not allowed to list.
    pub forbidden: BTreeSet<String>,
    /// Custom resources that a live read could not get for another reason, each with that reason.
    pub unavailable: BTreeMap<String, String>,
}

impl Cluster {
    /// A sentence for each of [`Self::unavailable`].
    pub fn why_unavailable(&self) -> impl Iterator<Item = String> {
        self.unavailable.iter().map(|(resource, cause)| {
            format!("Left out {resource}, which cannot be read: {}.", cause.trim_end_matches('.'))
        })
    }

    /// The API server labels each namespace with its name.
    pub fn namespace_labels(&self, namespace: &Text) -> Labels {
        let by_name = [("kubernetes.io/metadata.name".into(), namespace.clone())];
        let labels = self.namespaces.get(namespace).into_iter().flat_map(Labels::iter).cloned();
        labels.filter(|(key, _)| *key != by_name[0].0).chain(by_name.clone()).collect()
    }

    pub fn node_index(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|node| (*node.name).cmp(name)).ok()
    }

    pub fn node_lease(&self, node: &Node) -> Option<&Lease> {
        self.leases.get(&Name { namespace: NODE_LEASES.into(), name: node.name.clone() })
    }

    /// The hold on this very Node. It may have ended.
    pub fn hold_on(&self, node: &Node) -> Option<&Hold> {
        self.holds.get(&node.name).filter(|hold| node.uid.is_empty() || hold.uid == node.uid)
    }

    /// Whether something is seen that adds nodes for Pending pods.
    pub fn has_autoscaler(&self) -> bool {
        let is_autoscaler =
            |name: &str| name.contains("cluster-autoscaler") || name.contains("karpenter");
        let adds_nodes = |pod: &Pod| {
            let mut roles = pod.spec.programs.iter().map(|program| program.role);
            is_autoscaler(&pod.name.name)
                || roles.any(|role| [Role::Karpenter, Role::ClusterAutoscaler].contains(&role))
        };
        let mut workloads = self.pods.chunk_by(|a, b| a.owner.is_some() && a.owner == b.owner);
        !self.autoscaling.pools.is_empty()
            || self.autoscaling.groups.is_some()
            || workloads.any(|pods| adds_nodes(&pods[0]))
            || self.nodes.iter().any(|node| node.labels.iter().any(|(key, _)| is_autoscaler(key)))
    }

    /// The host of the leading kube-controller-manager.
    pub fn manager_host(&self) -> Option<&str> {
        self.manager_lease()?.holders_host()
    }

    /// The Lease that elects the leading kube-controller-manager.
    pub fn manager_lease(&self) -> Option<&Lease> {
        self.leases.get(&Name::new("kube-system", "kube-controller-manager"))
    }
}

/// The annotation that gives a workload's objective, as a Go duration.
pub const MAX_RECOVERY: &str = "nodeloss.io/max-recovery";

/// The annotation that says how much a workload matters: `critical`, `normal` or `low`.
pub const IMPORTANCE: &str = "nodeloss.io/importance";

/// The namespace of the nodes' Leases.
pub const NODE_LEASES: &str = "kube-node-lease";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: Text,
    pub name: Text,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: &Text) -> Self {
        Self { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An object of one of the kinds that own pods.
#[derive(Debug, Clone, Default)]
pub struct Owner {
    /// Its kind's row in the table of owners, which has its group.
    pub row: Option<&'static OwnerKind>,
    pub owner: Option<Arc<OwnerRef>>,
    pub created: Option<Time>,
    pub replicas: Option<usize>,
    /// The pods that its status counts.
    pub reported: ReportedPods,
    /// A StatefulSet's `ordinals.start`.
    pub first_ordinal: u64,
    /// A StatefulSet's pods before this position are made again from their old revision.
    pub partition: u64,
    /// The `controller-revision-hash` of the pods that a StatefulSet makes from its template.
    pub revision: Option<Text>,
    /// The Deployment whose template a Rollout uses, by its `workloadRef`.
    pub template_from: Option<Text>,
    /// A Job's `managedBy`, unless that is the built-in controller.
    pub managed_by: Option<Text>,
    /// The template's `nodeName`.
    pub pinned_to: Option<Text>,
    /// The template's labels.
    pub labels: Labels,
    /// The template's spec, with only the tolerations that somebody wrote.
    pub template: Arc<PodSpec>,
    /// The list at each of its row's `tolerations` paths. `None` where it has none.
    pub copied_tolerations: Vec<Option<Vec<Toleration>>>,
    /// The names of a StatefulSet's `volumeClaimTemplates`.
    pub claim_templates: Vec<Text>,
    pub annotations: Arc<Annotations>,
    /// The first of its kind's exceptions that holds for it.
    pub exception: Option<&'static Exception>,
    /// How long its operator waits before it promotes a standby.
    pub failover_delay: Span,
    /// A JobSet's rules for a failed Job, in order. With none that matches, the JobSet fails.
    pub restart_rules: Vec<RestartRule>,
    /// The template has the annotation [`crate::KEEP_TOLERATIONS`].
    pub opts_out: bool,
    /// A StatefulSet's `podManagementPolicy` is `Parallel`.
    pub parallel: bool,
    /// A Deployment's strategy is `Recreate`.
    pub recreate: bool,
    pub job: Option<Job>,
}

impl Owner {
    /// What its kind does, as its own spec changes that.
    pub fn replaces(&self, row: &OwnerKind) -> Replaces {
        let excepted = self.exception.and_then(|exception| exception.replaces);
        match excepted.map_or_else(|| row.default_replaces(), Replaces::from) {
            Replaces::OnRemoval { ordered } => {
                Replaces::OnRemoval { ordered: ordered && !self.parallel }
            }
            Replaces::AsJob(default) => Replaces::AsJob(self.job.unwrap_or(default)),
            other => other,
        }
    }

    /// Whether it has a whole pod template. An operator's resource mostly has none.
    pub fn has_template(&self) -> bool {
        !self.template.stated_requests.containers.is_empty()
    }
}

/// An empty list matches everything.
#[derive(Debug, Clone, Default)]
pub struct RestartRule {
    /// `targetReplicatedJobs`.
    pub jobs: Vec<Text>,
    /// `onJobFailureReasons`.
    pub reasons: Vec<Text>,
    /// Its action is a restart, and none of its limits stands in the way.
    pub restarts: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReportedPods {
    pub all: usize,
    pub ready: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Job {
    /// How many more pods may fail before the Job does.
    pub retries_left: i64,
    /// `backoffLimitPerIndex`.
    pub retries_per_index: Option<i64>,
    pub failed: i64,
    /// It replaces a pod only once that pod's phase is Failed.
    pub waits_for_failed: bool,
    pub on_disruption: FailureAction,
}

impl Job {
    /// One that states no policy, and has had no failure.
    pub const DEFAULT: Self = Self {
        retries_left: 6,
        retries_per_index: None,
        failed: 0,
        waits_for_failed: false,
        on_disruption: FailureAction::Count,
    };
}

/// What a Job's `podFailurePolicy` does about a pod with the `DisruptionTarget` condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FailureAction {
    Count,
    Ignore,
    FailIndex,
    FailJob,
}

#[derive(Debug, Clone)]
pub struct Service {
    /// `None` when something else manages its endpoints.
    pub selector: Option<Selector>,
    pub exposure: Exposure,
    /// `externalTrafficPolicy: Local`.
    pub local_traffic: bool,
    pub publishes_not_ready: bool,
    /// It has no cluster IP, so clients find its pods through DNS.
    pub headless: bool,
    /// Its load balancer sends straight to its pods, as TKE's can.
    pub direct_to_pods: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    Internal,
    NodePort,
    LoadBalancer,
}

/// A PodDisruptionBudget.
#[derive(Debug, Clone)]
pub struct Budget {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub lets_unready_go: bool,
}

impl Budget {
    /// The pods that must stay Ready, where their owners want `scale`. Percentages round up.
    pub fn required(&self, scale: usize) -> Option<usize> {
        let pods_in = |amount| match amount {
            Amount::Pods(pods) => pods,
            Amount::Percent(percent) => (scale * percent).div_ceil(100),
        };
        let spared = self.max_unavailable.map(|amount| scale.saturating_sub(pods_in(amount)));
        spared.or(self.min_available.map(pods_in))
    }
}

/// An admission webhook that refuses some call that a recovery needs, if it gives no answer.
#[derive(Debug, Clone)]
pub struct Webhook {
    pub name: Text,
    pub service: Name,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    /// It has `matchConditions`, which may spare some pods.
    pub is_conditional: bool,
    pub covers: Calls,
}

/// The API calls that a recovery makes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Calls {
    pub create_pod: bool,
    pub delete_pod: bool,
    pub update_pod_status: bool,
    pub update_node: bool,
    pub update_node_status: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    Pods(usize),
    Percent(usize),
}

#[derive(Debug, Clone)]
pub struct Claim {
    /// `None` until it is bound.
    pub volume: Option<Text>,
    /// `ReadWriteOncePod`.
    pub single_pod: bool,
    /// It has access modes, and each allows many nodes.
    pub shared: bool,
}

#[derive(Debug, Clone)]
pub struct Volume {
    pub labels: Labels,
    pub node_affinity: Option<NodeSelector>,
    /// None of its access modes allows many nodes.
    pub single_node: bool,
    pub backing: Backing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Backing {
    /// By driver name.
    Csi(Text),
    /// An in-tree disk, which is attached to a node.
    Disk,
    /// Local, NFS and the like: mounted, never attached.
    Mount,
}

#[derive(Debug, Clone)]
pub struct Lease {
    pub holder: Option<Text>,
    /// The settings of a nodeloss controller that holds it and has replaced the built-in ones.
    pub declaration: Option<Vec<(String, String)>>,
    /// The rules of a nodeloss controller that holds it and fences.
    pub fence_rules: Option<FenceRules>,
    /// Only on [`crate::WITNESS_LEASE`].
    pub reports: Vec<WitnessReport>,
    pub renewed: Option<Time>,
    pub duration: Option<Span>,
}

impl Lease {
    /// Whether somebody holds it, and has renewed it in time.
    pub fn is_held(&self, now: Option<Time>) -> bool {
        let expires = self.renewed.zip(self.duration).map(|(renewed, duration)| renewed + duration);
        self.holder.as_deref().is_some_and(|holder| !holder.is_empty()) && expires > now
    }

    /// A leader's identity is `HOST_UUID`.
    pub fn holders_host(&self) -> Option<&str> {
        self.holder.as_deref()?.split('_').next()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Etcd,
}
