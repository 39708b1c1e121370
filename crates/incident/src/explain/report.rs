//! An explanation. What is serialised here is the stable `nodeloss.explain/1`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nodeloss_forecast::{ServiceForecast, WorkloadForecast};
use nodeloss_model::{Span, Text};
use serde::Serialize;

use super::Outlook;
use crate::{Stamp, Window};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Explanation {
    pub schema: &'static str,
    /// `None` for a dump that bears no date at all.
    pub at: Option<Stamp>,
    #[serde(skip)]
    pub has_trouble: bool,
    /// What was asked about. Empty for everything.
    #[serde(skip)]
    pub subjects: Vec<String>,
    #[serde(skip)]
    pub grace: Span,
    /// The main settings and their sources, in words.
    #[serde(skip)]
    pub basis: String,
    /// If nobody acts, in the forecast's order. Their times count from `at`.
    pub workloads: Vec<WorkloadForecast>,
    pub services: Vec<ServiceForecast>,
    /// Of those, the ones with no live pod now.
    #[serde(skip)]
    pub down_services: BTreeSet<String>,
    pub zones: BTreeMap<String, ZoneReport>,
    pub nodes: BTreeMap<String, NodeReport>,
    /// Those on nodes that are not healthy.
    pub pods: BTreeMap<String, PodReport>,
    /// Of every workload that was asked about, and whose pods are not tied to their nodes.
    #[serde(skip)]
    pub replicas: Vec<Replicas>,
    #[serde(skip)]
    pub outlook: Option<Arc<Outlook>>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// What is missing or assumed.
    pub notes: Vec<String>,
}

/// Gives an enum its kebab-case names, for JSON, text and metrics alike.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        #[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}
pub(crate) use named;

named! {
    /// The gravest first.
    NodeState {
        ControllerStalled = "controller-stalled",
        AllZonesDown = "all-zones-down",
        Halted = "halted",
        Tainted = "tainted",
        Queued = "queued",
        Overdue = "overdue",
        Healthy = "healthy",
    }
}

named! {
    PodState {
        EvictionOverdue = "eviction-overdue",
        Terminating = "terminating",
        EvictionDisabled = "eviction-disabled",
        ToleratesForever = "tolerates-forever",
        CountingDown = "counting-down",
        WaitingForTaint = "waiting-for-taint",
    }
}

named! {
    /// How a zone's queue moves.
    ZoneState {
        Normal = "normal",
        Slowed = "slowed",
        Halted = "halted",
        AllZonesDown = "all-zones-down",
    }
}

named! {
    /// The gravest first.
    FindingKind {
        LeasesStoppedTogether = "leases-stopped-together",
        ControllerStalled = "controller-stalled",
        DependencyLost = "dependency-lost",
        EvictionFailed = "eviction-failed",
        TrafficToLostNode = "traffic-to-lost-node",
        StatefulSetStuck = "statefulset-stuck",
        OperatorStuck = "operator-stuck",
        JobStuck = "job-stuck",
        RecreateStuck = "recreate-stuck",
        WaitingForVolume = "waiting-for-volume",
        WaitingForRoom = "waiting-for-room",
        ReplacementRefused = "replacement-refused",
        UnreadyAfterRecovery = "unready-after-recovery",
        EvictedInALoop = "evicted-in-a-loop",
        Flapping = "flapping",
        CountdownRestarted = "countdown-restarted",
        EditIgnored = "edit-ignored",
        DrainBlocked = "drain-blocked",
        NodeDeleted = "node-deleted",
        Cordoned = "cordoned",
    }
}

named! {
    /// In the order in which to take them.
    Stage {
        Triage = "triage",
        Repair = "repair",
        Fence = "fence",
    }
}

named! {
    /// Who gave a pod a toleration.
    Origin {
        ClusterDefault = "cluster-default",
        Policy = "policy",
        Template = "template",
        DaemonSet = "daemonset",
        StaticPod = "static-pod",
        Pod = "pod",
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct ZoneReport {
    pub state: ZoneState,
    /// Those that count towards its health.
    pub nodes: usize,
    pub down: usize,
    /// How many of its nodes are down, and the eviction rate that follows.
    pub why: String,
    /// Its nodes that are Ready, and silent.
    #[serde(skip)]
    pub silent: usize,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub state: NodeState,
    pub zone: String,
    /// `True`, `False` or `Unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<&'static str>,
    pub cordoned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat: Option<Stamp>,
    /// When it gets its NoExecute taint, if nothing else changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint_between: Option<Window>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// False also for a healthy node with a taint that all its pods tolerate for ever.
    #[serde(skip)]
    pub is_troubled: bool,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    pub state: PodState,
    pub node: Text,
    pub workload: String,
    /// When its deletion is due, or was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evict_at: Option<Stamp>,
    /// Where the evidence, a queue or a rate limit leaves more than one time open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evict_between: Option<Window>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration: Option<TolerationReport>,
    /// Its workload waits for it, and nothing is going to end that.
    pub stuck: bool,
    pub why: String,
    pub next: Step,
    /// Nobody waits for it: it is finished, belongs to its node, or stays on a healthy one.
    #[serde(skip)]
    pub is_bystander: bool,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct TolerationReport {
    /// The taint that it tolerates.
    pub taint: Text,
    /// `None` for ever.
    pub seconds: Option<i64>,
    pub origin: Origin,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Finding {
    pub kind: FindingKind,
    /// A node, a workload, or `cluster`.
    pub object: String,
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Step {
    pub stage: Stage,
    /// It names no object, so that like steps can be shown as one.
    pub action: &'static str,
    /// For a POSIX shell.
    pub command: String,
    /// What it would gain, in words.
    pub gain: String,
    pub risk: &'static str,
}

/// A workload's pods.
#[derive(Debug, Clone, Default)]
pub struct Replicas {
    /// As [`PodReport::workload`].
    pub name: String,
    pub kind: Text,
    /// A loss has touched it.
    pub is_hit: bool,
    pub desired: usize,
    /// Ready, staying, and on a node that is heard from, which may report NotReady.
    pub serving: usize,
    /// None serves, or fewer than its quorum needs.
    pub is_down: bool,
    /// Ready, staying, and on a node that is not lost.
    pub ready: usize,
    /// On a lost node, deleted or not.
    pub lost: usize,
    /// With no node.
    pub pending: usize,
    /// On a healthy node, and not yet Ready.
    pub starting: usize,
}

named! {
    /// How a workload is doing now.
    Standing {
        Down = "down",
        Short = "short",
        Whole = "whole",
    }
}

impl Replicas {
    pub fn standing(&self) -> Standing {
        match () {
            () if self.is_down => Standing::Down,
            () if self.serving < self.desired => Standing::Short,
            () => Standing::Whole,
        }
    }
}
