//! The one table of the kinds that own pods.

use crate::{Job, Labels, Text};

/// When an owner replaces a pod that is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Replaces {
    /// At once, as a ReplicaSet does.
    OnDeletion,
    /// Once the pod's object is gone, as a StatefulSet does.
    OnRemoval {
        /// It also waits until every lower ordinal is Ready.
        ordered: bool,
    },
    /// After a back-off, while it has retries left.
    AsJob(Job),
    /// On the same node only, as a DaemonSet does.
    OnSameNode,
    /// A static pod: the kubelet runs it from a file, whatever the API says.
    FromFile,
    /// A bare pod.
    Never,
    /// By rules that nodeloss does not know.
    Unknown,
}

impl Replaces {
    /// Whether its pods belong to their node, and are not missed elsewhere.
    pub fn is_per_node(self) -> bool {
        matches!(self, Self::OnSameNode | Self::FromFile)
    }

    /// Whether a deleted pod's replacement may come to look for a node.
    pub fn looks_for_nodes(self) -> bool {
        !self.is_per_node() && self != Self::Never
    }

    /// Whether a pod that is still Terminating has yet to be replaced.
    pub fn waits_until_gone(self) -> bool {
        match self {
            Self::OnRemoval { .. } | Self::OnSameNode => true,
            Self::AsJob(job) => job.waits_for_failed,
            _ => false,
        }
    }
}

/// A kind that owns pods, itself or through another kind.
#[derive(Debug, PartialEq, Eq)]
pub struct OwnerKind {
    /// `None` for one of Kubernetes' own groups, between which these kinds have moved.
    pub group: Option<&'static str>,
    pub kind: &'static str,
    /// With the kind's defaults. An object's spec may say otherwise.
    pub replaces: Replaces,
    /// Where its pod template is.
    pub template: &'static str,
    /// The kind that is its pods' direct owner.
    pub makes: &'static str,
    /// It names each ReplicaSet after itself and this label's value, which the pods have too.
    pub hash_label: Option<&'static str>,
    /// Its objects are read into the model. They are written as a Deployment is.
    pub is_read: bool,
    /// A replacement may get new claims, which is not modelled.
    pub makes_new_claims: bool,
}

const fn kind(kind: &'static str, replaces: Replaces) -> OwnerKind {
    let template = "spec.template";
    OwnerKind {
        group: None,
        kind,
        replaces,
        template,
        makes: kind,
        hash_label: None,
        is_read: true,
        makes_new_claims: false,
    }
}

const fn custom(group: &'static str, name: &'static str) -> OwnerKind {
    OwnerKind { group: Some(group), is_read: false, ..kind(name, Replaces::OnDeletion) }
}

/// A Deployment labels its pods with this. Nothing else on a new pod shows that it has one.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// The owner kind of a pod that has no owner.
pub const BARE: &str = "Pod";

/// The owners of pods that belong to their node. A static pod's mirror is owned by the Node.
pub const PER_NODE_OWNERS: [&str; 2] = ["DaemonSet", "Node"];

#[rustfmt::skip]
pub static OWNER_KINDS: [OwnerKind; 10] = [
    OwnerKind { makes: "ReplicaSet", hash_label: Some(TEMPLATE_HASH), ..kind("Deployment", Replaces::OnDeletion) },
    kind("ReplicaSet", Replaces::OnDeletion),
    kind("ReplicationController", Replaces::OnDeletion),
    kind("StatefulSet", Replaces::OnRemoval { ordered: true }),
    kind("DaemonSet", Replaces::OnSameNode),
    kind("Job", Replaces::AsJob(Job::DEFAULT)),
    OwnerKind { makes: "Job", template: "spec.jobTemplate.spec.template", is_read: false, ..kind("CronJob", Replaces::AsJob(Job::DEFAULT)) },
    OwnerKind { makes: "ReplicaSet", hash_label: Some("rollouts-pod-template-hash"), is_read: true, ..custom("argoproj.io", "Rollout") },
    OwnerKind { makes: "ReplicationController", ..custom("apps.openshift.io", "DeploymentConfig") },
    OwnerKind { makes_new_claims: true, ..custom("apps.kruise.io", "CloneSet") },
];

impl OwnerKind {
    /// A custom resource may borrow a built-in kind's name, so the group counts too.
    pub fn find(group: &str, kind: &str) -> Option<&'static Self> {
        let is_in_group =
            |row: &Self| row.group.map_or_else(|| is_built_in(group), |name| name == group);
        OWNER_KINDS.iter().find(|row| row.kind == kind && is_in_group(row))
    }

    /// For where no group is given, as in a policy's rule.
    pub fn named(kind: &str) -> Option<&'static Self> {
        OWNER_KINDS.iter().find(|row| row.kind == kind)
    }

    /// The kind and name of what made a ReplicaSet, going by its name and its pod's labels.
    pub fn above_replica_set<'a>(
        name: &'a str,
        labels: &Labels,
    ) -> Option<(&'static Self, &'a str)> {
        OWNER_KINDS.iter().find_map(|row| {
            Some((row, name.strip_suffix(&**labels.get(row.hash_label?)?)?.strip_suffix('-')?))
        })
    }
}

/// The group of an `apiVersion`. It is empty for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether it is one of Kubernetes' own groups. Longhorn has a `Node` too, and Knative a `Service`.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// A pod's or an owner's reference to what controls it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct OwnerRef {
    pub group: Text,
    pub kind: Text,
    pub name: Text,
}

impl OwnerRef {
    /// To an object of one of the table's kinds, or else of a kind in the core group.
    pub fn new(kind: &str, name: &str) -> Self {
        let group = OwnerKind::named(kind).and_then(|row| row.group).unwrap_or_default();
        Self { group: group.into(), kind: kind.into(), name: name.into() }
    }

    pub fn row(&self) -> Option<&'static OwnerKind> {
        OwnerKind::find(&self.group, &self.kind)
    }
}
