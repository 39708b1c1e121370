//! A forecast. What is serialised here is the stable `nodeloss.forecast/1`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nodeloss_model::{Action, Name, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The least and the most, over every way that things may go. Times are whole seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Range<T>(pub T, pub T);

impl<T: Ord + Copy> Range<T> {
    pub fn over(values: impl IntoIterator<Item = T>) -> Option<Self> {
        let widen = |range: Self, next: Self| Self(range.0.min(next.0), range.1.max(next.1));
        values.into_iter().map(|value| Self(value, value)).reduce(widen)
    }

    pub fn contains(self, value: T) -> bool {
        (self.0..=self.1).contains(&value)
    }
}

/// How long something lasts. The longest is `None` if it may never end, and so is the shortest
/// if it never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Lasting(pub Option<i64>, pub Option<i64>);

impl Lasting {
    pub const NOT_AT_ALL: Self = Self(Some(0), Some(0));

    /// The same, where something that is not modelled could end it at any time, or never.
    pub(super) fn in_doubt(self) -> Self {
        if self == Self::NOT_AT_ALL { self } else { Self(Some(0), None) }
    }

    pub fn worst(self) -> i64 {
        self.1.unwrap_or(i64::MAX)
    }
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub schema: &'static str,
    /// The nodes that the scenario makes fail.
    pub lost: Vec<Text>,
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
    /// Those with a pod on a failed node, the worst first.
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
        let is_inside = |name: &str| name.split_once('/').is_some_and(|(own, _)| own == namespace);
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

    pub(super) fn put_in_order(&mut self) {
        self.events.sort_by(|a, b| a.order().cmp(&b.order()));
        self.events.dedup();
        self.workloads.sort_by(|a, b| (a.rank(), &a.name).cmp(&(b.rank(), &b.name)));
        self.services.sort_by_cached_key(|own| {
            let harm = (own.empty_for.worst(), own.dead_for.worst(), own.dead_share.to_bits());
            (Reverse(harm), own.name.clone())
        });
        self.budgets.sort_by_cached_key(|own| (Reverse(own.broken_for.worst()), own.name.clone()));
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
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
    /// In words, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// In the order in which they tend to happen.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NodeNotReady,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Outcome {
    pub ready: Range<usize>,
    pub pending: Range<usize>,
    pub terminating: Range<usize>,
}

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NeverRecovers,
    MayNotRecover,
    /// It turns on something that the model or the dump lacks.
    Unknown,
    /// For a time it has no serving pod, or may have none.
    Down,
    Degraded,
    /// A DaemonSet or a static pod: it goes with its node.
    PerNode,
    Unharmed,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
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
    /// With no serving pod.
    pub down_for: Lasting,
    /// With fewer serving pods than before.
    pub degraded_for: Lasting,
    pub why: String,
    /// `backAfter` if the instances are gone and the cloud deletes their Nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_terminated: Option<Lasting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
    #[serde(skip)]
    pub startup: Option<Startup>,
    /// From each second on, the least and the most serving pods.
    #[serde(skip)]
    pub serving_over_time: Vec<(i64, Range<usize>)>,
}

impl WorkloadForecast {
    /// Lower is worse.
    pub fn rank(&self) -> (Verdict, Reverse<(i64, i64, i64, usize)>) {
        let lost = self.serving.before.saturating_sub(self.serving.lowest.0);
        (
            self.verdict,
            Reverse((
                self.down_for.worst(),
                self.degraded_for.worst(),
                self.back_after.worst(),
                lost,
            )),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct KnockOn {
    pub kind: Lifeline,
    pub certain: bool,
    /// In words, for people.
    pub detail: String,
}

/// The worst to lose first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lifeline {
    ApiServer,
    EtcdQuorum,
    Dns,
    Webhook,
}

impl Lifeline {
    pub fn is_control_plane(self) -> bool {
        self <= Self::EtcdQuorum
    }
}

/// Pods that are Ready, not being deleted, and on a node that is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Serving {
    pub before: usize,
    pub lowest: Range<usize>,
    pub after: Range<usize>,
}

/// What a node that was only cut off finds when it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// Pods that were deleted meanwhile.
    pub killed_on_return: Range<usize>,
    /// Of those, the ones whose replacement was already running.
    pub ran_twice: Range<usize>,
}

/// From bound to Ready, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Startup {
    pub took: Range<i64>,
    pub basis: Basis,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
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
}

/// The nodes that take a NodePort's or a load balancer's traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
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

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetForecast {
    pub name: String,
    pub required: usize,
    pub lowest: Range<usize>,
    pub broken_for: Lasting,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Given,
    Observed,
    Assumed,
}
