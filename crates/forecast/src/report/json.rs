//! A forecast. What is serialised here is the stable `nodeloss.forecast/1`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use nodeloss_index::Importance;
use nodeloss_model::{Action, Name, Text};
use rayon::slice::ParallelSliceMut;
use serde::{Deserialize, Serialize};

use super::hindrance::Hindered;
use crate::summary::cost::Cost;
use crate::summary::values::{Lasting, Outcome, Partition, Range, Rank, Serving, Verdict, rank};

#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub schema: &'static str,
    /// The nodes that the scenario makes fail.
    pub lost: Vec<Text>,
    /// The zones that were asked about, if the lost nodes are all in them.
    #[serde(skip)]
    pub zones: Vec<Text>,
    #[serde(skip)]
    pub steps: Vec<StepSummary>,
    #[serde(skip)]
    pub until: Option<i64>,
    #[serde(skip)]
    pub namespace: Option<String>,
    /// What the loss takes that a recovery depends on.
    pub knock_on: Vec<KnockOn>,
    /// The workloads of the cluster as it is, where changes were laid over it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Vec<WorkloadForecast>>,
    /// Who repairs nodes.
    #[serde(skip)]
    pub provider: &'static str,
    /// In order of their earliest times.
    pub events: Vec<Event>,
    /// Every workload, at the end.
    pub outcome: BTreeMap<String, Outcome>,
    /// Those with a pod on a failed node or a pod that is preempted, the worst first.
    pub workloads: Vec<WorkloadForecast>,
    pub services: Vec<ServiceForecast>,
    /// Those that are broken, or may be.
    pub budgets: Vec<BudgetForecast>,
    pub settings: Vec<Setting>,
    /// What could overturn the whole answer.
    pub warnings: Vec<String>,
    /// What is assumed, or could not be judged.
    pub notes: Vec<String>,
}

impl Forecast {
    /// Keeps the nodes and zones, and one namespace's objects.
    pub fn keep_namespace(&mut self, namespace: &str) {
        let is_inside =
            |name: &str| name.split_once('/').is_some_and(|(prefix, _)| prefix == namespace);
        self.events.retain(|event| !event.kind.is_namespaced() || is_inside(&event.object));
        self.outcome.retain(|name, _| is_inside(name));
        self.workloads.retain(|workload| is_inside(&workload.name));
        self.before.iter_mut().for_each(|all| all.retain(|workload| is_inside(&workload.name)));
        self.services.retain(|service| is_inside(&service.name));
        self.budgets.retain(|budget| is_inside(&budget.name));
        for step in &mut self.steps {
            step.serving_pods.retain(|pod| &*pod.namespace == namespace);
        }
        self.namespace = Some(namespace.to_owned());
    }

    pub(crate) fn put_in_order(&mut self) {
        self.events.par_sort_by(|a, b| a.order().cmp(&b.order()));
        self.events.dedup();
        self.workloads.sort_by_cached_key(|it| (it.cost(), it.rank(), it.name.clone()));
        self.services.sort_by_cached_key(|service| {
            let harm =
                (service.empty_for.worst(), service.dead_for.worst(), service.dead_share.to_bits());
            (service.cost(), Reverse(harm), service.name.clone())
        });
        self.budgets
            .sort_by_cached_key(|budget| (Reverse(budget.broken_for.worst()), budget.name.clone()));
    }
}

impl Event {
    fn order(&self) -> impl Ord {
        (self.earliest, self.latest, self.kind, &self.object, self.taint, self.certain)
    }
}

#[derive(Debug, Clone)]
pub struct StepSummary {
    pub at: i64,
    pub action: Action,
    pub nodes: Vec<Text>,
    /// Ready pods behind a Service on those nodes.
    pub serving_pods: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Event {
    pub kind: Kind,
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint: Option<&'static str>,
    pub earliest: i64,
    pub latest: i64,
    pub certain: bool,
    /// The workload of a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The workload that replacements have to wait for.
    #[serde(rename = "waitsFor", skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// In words, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// In the order in which they tend to happen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NodeNotReady,
    NodeRescued,
    NodeUnknown,
    NodeReady,
    PodNotReady,
    EndpointRemoved,
    NodeUntainted,
    NodeTainted,
    ZoneSlowed,
    ZoneHalted,
    AllZonesDown,
    ZoneResumed,
    NodeAdded,
    NodeRepair,
    NodeDeleted,
    PodEvicted,
    PodGone,
    ReplacementPending,
    ReplacementReady,
}

impl Kind {
    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::PodNotReady | Self::EndpointRemoved) || self >= Self::PodEvicted
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct WorkloadForecast {
    pub name: String,
    pub kind: Text,
    pub verdict: Verdict,
    /// Its harm comes from nodes that were already down.
    pub predates_loss: bool,
    pub serving: Serving,
    /// From zero until it has all its pods again.
    pub back_after: Lasting,
    /// With no serving pod, or with fewer than it needs.
    pub down_for: Lasting,
    /// With fewer serving pods than before.
    pub degraded_for: Lasting,
    #[cfg_attr(feature = "schemas", schemars(with = "String"))]
    pub why: Why,
    /// `backAfter` if the instances are gone and the cloud deletes their Nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_terminated: Option<Lasting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
    /// Why it matters as much as it does, in words for people.
    #[serde(serialize_with = "in_words")]
    #[cfg_attr(feature = "schemas", schemars(with = "String"))]
    pub importance: Importance,
    #[serde(skip)]
    pub hindrances: Vec<Hindered>,
    #[serde(skip)]
    pub startup: Option<Startup>,
    /// From each second on, the least and the most serving pods.
    #[serde(skip)]
    pub serving_over_time: Vec<(i64, Range<usize>)>,
}

/// Why a workload fares as it does, in words for people.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Why {
    /// Its number of replicas, if it is down because all of them are lost.
    pub all_replicas: Option<usize>,
    pub cause: String,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.all_replicas {
            None => {}
            Some(1) => f.write_str("only replica; ")?,
            Some(2) => f.write_str("both replicas are lost; ")?,
            Some(all) => write!(f, "all {all} replicas are lost; ")?,
        }
        f.write_str(&self.cause)
    }
}

impl Serialize for Why {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(crate) fn in_words<S: serde::Serializer>(it: &Importance, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(it.reason.words())
}

impl WorkloadForecast {
    pub fn cost(&self) -> Cost {
        Cost::new(self.importance, self.verdict, self.down_for)
    }

    /// Of its harm alone. Lower is worse.
    pub fn rank(&self) -> Rank {
        rank(self.verdict, self.serving, [self.down_for, self.degraded_for, self.back_after])
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct KnockOn {
    pub kind: Dependency,
    pub certain: bool,
    /// In words, for people.
    pub detail: String,
}

/// The worst to lose first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Dependency {
    ApiServer,
    EtcdQuorum,
    Dns,
    Webhook,
    CsiController,
    Operator,
    Autoscaler,
}

impl Dependency {
    pub fn is_control_plane(self) -> bool {
        self <= Self::EtcdQuorum
    }
}

/// From bound to Ready, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Startup {
    pub took: Range<i64>,
    pub basis: Basis,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ServiceForecast {
    pub name: String,
    pub endpoints: usize,
    /// The most of its endpoints, from 0 to 1, that are dead at once.
    pub dead_share: f64,
    /// With requests going to dead pods.
    pub dead_for: Lasting,
    /// With no endpoint at all.
    pub empty_for: Lasting,
    pub publishes_not_ready: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<External>,
    /// That of the most important workload behind it.
    #[serde(skip)]
    pub importance: Importance,
}

impl ServiceForecast {
    pub fn cost(&self) -> Cost {
        let ends = self.empty_for.1.and(self.dead_for.1).is_some();
        let verdict = if ends { Verdict::Degraded } else { Verdict::MayNotRecover };
        Cost::new(self.importance, verdict, self.empty_for)
    }
}

/// The nodes that take a NodePort's or a load balancer's traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct External {
    pub load_balancer: bool,
    /// `externalTrafficPolicy: Local`.
    pub local: bool,
    pub backends: usize,
    pub lost_backends: usize,
    /// The provider drops a node that is not Ready, without waiting for a health check.
    pub drops_unready: bool,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct BudgetForecast {
    pub name: String,
    pub required: usize,
    pub lowest: Range<usize>,
    pub broken_for: Lasting,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
    pub source: Basis,
    /// Where it was observed or given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip)]
    pub is_default: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Given,
    Observed,
    Assumed,
}
