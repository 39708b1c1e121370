//! A postmortem. What is serialised here is the stable `nodeloss.postmortem/1`.

use std::collections::BTreeMap;

use nodeloss_model::Text;
use schemars::JsonSchema;
use serde::Serialize;

use crate::explain::named;
use crate::{Source, Stamp, Window};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Postmortem {
    pub schema: &'static str,
    /// The last moment that the evidence covers.
    pub until: Stamp,
    /// The number of counted nodes in each.
    #[serde(skip)]
    pub zones: BTreeMap<String, usize>,
    /// One for each failure of a node, in order.
    pub nodes: Vec<NodeChain>,
    /// The longest outage first. DaemonSet and static pods are left out.
    pub pods: Vec<PodChain>,
    pub time: BTreeMap<Phase, Spent>,
    /// The largest first.
    pub savings: Vec<Saving>,
    pub notes: Vec<String>,
    /// The main settings, in words.
    #[serde(skip)]
    pub basis: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct NodeChain {
    pub name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    pub from: Stamp,
    /// When it was Ready again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back: Option<Stamp>,
    pub steps: Vec<Link>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PodChain {
    pub name: String,
    pub workload: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    /// Why it was deleted, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub outcome: Outcome,
    /// When its outage began, and how long that lasted or has lasted.
    pub from: Stamp,
    pub seconds: i64,
    /// Those seconds, in order. They add up.
    pub phases: BTreeMap<Phase, i64>,
    pub steps: Vec<Link>,
}

/// One step in a chain of evidence.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub step: Happening,
    /// `None` if it did not happen.
    pub at: Option<Stamp>,
    /// It happened by then, and nothing says when.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub or_earlier: bool,
    /// In words, for people.
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// By the rules, given the steps before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Window>,
    /// How it departs from the rules, and why, as far as the evidence says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub pod_seconds: i64,
    /// For any one pod.
    pub longest: i64,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    pub change: &'static str,
    /// At most.
    pub pod_seconds: i64,
    pub pods: usize,
    pub text: String,
}

named! {
    Happening {
        LastHeartbeat = "last-heartbeat",
        Verdict = "verdict",
        Cordon = "cordon",
        Taint = "taint",
        Untaint = "untaint",
        ControllerRestart = "controller-restart",
        NodeDeleted = "node-deleted",
        NodeReady = "node-ready",
        NotReady = "not-ready",
        Endpoints = "endpoints",
        TolerationEdit = "toleration-edit",
        DisruptionTarget = "disruption-target",
        Deletion = "deletion",
        Gone = "gone",
        Replacement = "replacement",
        Scheduled = "scheduled",
        Recovery = "recovery",
    }
}

named! {
    Phase {
        /// From the last heartbeat until the node is marked Unknown or NotReady.
        Detection = "detection",
        Queue = "queue",
        Toleration = "toleration",
        /// From the deletion until the owner makes another pod.
        Release = "release",
        Scheduling = "scheduling",
        /// With any wait for a volume.
        StartUp = "start-up",
    }
}

named! {
    Cause {
        TaintEviction = "taint-eviction",
        /// Through the Eviction API.
        Drain = "drain",
        Preemption = "preemption",
        NodePressure = "node-pressure",
        NodeShutdown = "node-shutdown",
        NodeDeleted = "node-deleted",
        /// A plain delete, or nothing says.
        Unknown = "unknown",
    }
}

named! {
    Outcome {
        Replaced = "replaced",
        /// Its node came back before it was deleted.
        Returned = "returned",
        /// It has no owner.
        Lost = "lost",
        /// Still so when the evidence ends.
        Down = "down",
        /// It is gone, and the evidence shows no replacement.
        Unknown = "unknown",
    }
}
