//! A policy that gives new pods their tolerations, as data. The engine applies it.

use crate::{NOT_READY, Selector, Text};

/// With any value but `false`, this annotation keeps the policy off a pod.
pub const KEEP_TOLERATIONS: &str = "nodeloss.io/keep-tolerations";

/// The annotation that records what the policy gave a pod.
pub const POLICY_RECORD: &str = "nodeloss.io/tolerations";

/// The kinds of volume, beside claims, whose data outlives the pod and can be reached from
/// another node.
pub const REMOTE_VOLUMES: [&str; 13] = [
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cephfs",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "glusterfs",
    "iscsi",
    "nfs",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TolerationPolicy {
    /// What the API server gives a pod that asks for nothing.
    pub cluster_default: ByTaint<i64>,
    /// The first that matches wins.
    pub rules: Vec<PolicyRule>,
}

impl TolerationPolicy {
    /// The same, with a first rule that keeps it off the webhook's own namespace.
    pub fn sparing(mut self, namespace: &str) -> Self {
        let namespaces = vec![NamePattern::Exact(namespace.into())];
        let rule = PolicyRule { name: "own-namespace".into(), namespaces, ..PolicyRule::default() };
        self.rules.insert(0, rule);
        self
    }
}

/// An empty list matches every pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyRule {
    pub name: Text,
    pub namespaces: Vec<NamePattern>,
    pub selector: Selector,
    pub owners: Vec<Text>,
    /// It says `stateful: true`.
    pub stateful: bool,
    /// `None` leaves its pods as they are.
    pub seconds: Option<ByTaint<i64>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NamePattern {
    Exact(Text),
    Prefix(Text),
}

impl NamePattern {
    /// A last `*` stands for anything.
    pub fn new(written: &str) -> Self {
        written
            .strip_suffix('*')
            .map_or_else(|| Self::Exact(written.into()), |start| Self::Prefix(start.into()))
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => **exact == *name,
            Self::Prefix(prefix) => name.starts_with(&**prefix),
        }
    }
}

/// A value for each of the two taints of a lost node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ByTaint<T> {
    pub not_ready: T,
    pub unreachable: T,
}

impl<T: Copy> ByTaint<T> {
    pub fn both(value: T) -> Self {
        Self { not_ready: value, unreachable: value }
    }

    pub fn from_keys(value: impl Fn(&'static str) -> T) -> Self {
        Self { not_ready: value(NOT_READY), unreachable: value(crate::UNREACHABLE) }
    }

    pub fn of(&self, key: &str) -> T {
        if key == NOT_READY { self.not_ready } else { self.unreachable }
    }
}

/// What a pod's annotations say about the policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PolicyMarks {
    pub opts_out: bool,
    /// Whether each toleration is as a policy gave it.
    pub given: ByTaint<bool>,
}
