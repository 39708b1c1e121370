//! A postmortem. What is serialised here is the stable `nodeloss.postmortem/1`.

use std::collections::BTreeMap;

use nodeloss_forecast::Lasting;
use nodeloss_model::Text;
use serde::Serialize;

use crate::explain::named;
use crate::fit::Step;
use crate::{Source, Stamp, Window};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Postmortem {
    pub schema: &'static str,
    /// The last moment that the evidence covers.
    pub until: Stamp,
    /// The number of counted nodes in each.
    #[serde(skip)]
    pub zones: BTreeMap<String, usize>,
    /// Those with a pod that was hit, the longest down first.
    pub services: Vec<ServiceDowntime>,
    pub workloads: Vec<WorkloadDowntime>,
    /// One for each failure of a node, in order.
    pub nodes: Vec<NodeChain>,
    /// The longest outage first. DaemonSet and static pods are left out.
    pub pods: Vec<PodChain>,
    pub time: BTreeMap<Phase, Spent>,
    /// The largest first.
    pub savings: Vec<Saving>,
    /// One for each loss whose start was recorded, in order.
    pub forecasts: Vec<ForecastScore>,
    /// When no recorder had a view of the cluster.
    pub gaps: Vec<Gap>,
    pub notes: Vec<String>,
    /// The first note says so.
    #[serde(skip)]
    pub lacks_events: bool,
    /// The main settings, in words.
    #[serde(skip)]
    pub basis: String,
}

/// Each length is the least and the most seconds, from the loss until at most the evidence's end.
/// The most is null where nothing shows when the loss began.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ServiceDowntime {
    pub name: String,
    pub from: Stamp,
    /// With no live pod behind it.
    pub down_for: Lasting,
    /// With no ready endpoint, live or dead.
    pub empty_for: Lasting,
    /// With requests going to a pod on a lost node.
    pub dead_for: Lasting,
    pub still_down: bool,
}

/// The lengths are as a Service's.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct WorkloadDowntime {
    pub name: String,
    pub from: Stamp,
    /// With no serving pod, or with fewer than it needs.
    pub down_for: Lasting,
    /// With a pod out, and not yet replaced.
    pub degraded_for: Lasting,
    pub still_down: bool,
    pub still_degraded: bool,
}

/// A loss, against what was forecast from the cluster just before it.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ForecastScore {
    pub nodes: Vec<Text>,
    /// The steps' times are seconds from this.
    pub from: Stamp,
    /// Nothing later is scored.
    pub until: Stamp,
    /// Why, unless the evidence ends then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
    pub inside: usize,
    pub outside: usize,
    pub steps: Vec<Step>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspect: Option<Suspect>,
}

/// The setting that decides the first kind of event that missed its window.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Suspect {
    /// A flag's name.
    pub setting: &'static str,
    /// It was neither observed nor given.
    pub assumed: bool,
    pub text: String,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Gap {
    pub from: Stamp,
    /// Null if it lasts to the recording's end.
    pub until: Option<Stamp>,
    pub cause: String,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeChain {
    pub name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    pub from: Stamp,
    /// It had failed by then, and nothing says when.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub or_earlier: bool,
    /// When it was Ready again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back: Option<Stamp>,
    pub steps: Vec<Link>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct PodChain {
    pub name: String,
    pub workload: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    /// Why it was deleted, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub outcome: Outcome,
    /// When its outage began.
    pub from: Stamp,
    /// The least and the most seconds that it lasted or has lasted, from the loss.
    pub out_for: Lasting,
    /// From `from` to its last step whose date is known.
    pub seconds: i64,
    /// Those seconds, in order. They add up.
    pub phases: BTreeMap<Phase, i64>,
    pub steps: Vec<Link>,
}

/// One step in a chain of evidence.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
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

#[derive(Debug, Clone, Copy, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub pod_seconds: i64,
    /// For any one pod.
    pub longest: i64,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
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
        /// It is gone or no longer wanted, and the evidence shows no replacement.
        Unknown = "unknown",
    }
}
