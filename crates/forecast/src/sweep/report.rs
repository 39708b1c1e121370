//! A sweep. What is serialised here is the stable `nodeloss.sweep/1`.

use std::cmp::Reverse;
use std::ops::Deref;
use std::sync::Arc;

use nodeloss_index::Importance;
use nodeloss_model::{Action, Text};
use serde::{Serialize, Serializer};

use super::Change;
use crate::report::json::in_words;
use crate::{Cost, Dependency, KnockOn, Lasting, Setting, Verdict, Why, WorkloadForecast};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    pub schema: &'static str,
    #[serde(skip)]
    pub failure: Action,
    #[serde(skip)]
    pub namespace: Option<String>,
    /// The label whose values stand in for zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip)]
    pub has_objectives: bool,
    /// The number of workloads that miss theirs.
    pub missed_objectives: usize,
    /// The worst first.
    pub losses: Vec<Loss>,
    /// The worst first.
    pub workloads: Vec<Exposure>,
    /// The workloads of the cluster as it is, where changes were laid over it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Vec<Exposure>>,
    /// With `before`: the workloads that fare worse, and then those that fare better.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    pub cliffs: Vec<Cliff>,
    pub settings: Vec<Setting>,
    /// What could overturn the whole answer.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Domain {
    Node,
    Zone,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub domain: Domain,
    pub name: Text,
    pub nodes: usize,
    /// The worst of its workloads'.
    pub verdict: Verdict,
    /// That of its first workload.
    #[serde(skip)]
    pub(super) cost: Option<Cost>,
    pub counts: Counts,
    /// The most seconds, among the workloads that do come back.
    pub longest_down: i64,
    pub longest_recovery: i64,
    pub knock_on: Vec<KnockOn>,
    /// For a zone, if the nodes that are left may not take every replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortage: Option<Shortage>,
    /// The worst first. Of those that are only degraded: the worst, and any that miss an objective.
    pub workloads: Vec<Harmed>,
}

/// The replacements that find no capacity on the existing nodes, at the most.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Shortage {
    pub pods: i64,
    /// What they request, in cores and in bytes.
    pub cpu: f64,
    pub memory: i64,
    /// The new nodes that it would take to run them all.
    pub nodes_needed: usize,
    /// Of those, the ones that the cluster's autoscalers add.
    pub nodes_added: usize,
}

/// Orders losses. Lower is worse.
pub(super) type LossRank =
    ((bool, Option<(bool, Dependency)>), (bool, Option<Cost>), Reverse<([i64; 7], Domain)>, Text);

impl Loss {
    pub(super) fn unharmed(
        domain: Domain,
        name: Text,
        nodes: usize,
        knock_on: Vec<KnockOn>,
    ) -> Self {
        let (verdict, counts, workloads) = (Verdict::Unharmed, Counts::default(), Vec::new());
        Self {
            domain,
            name,
            nodes,
            verdict,
            cost: None,
            counts,
            longest_down: 0,
            longest_recovery: 0,
            knock_on,
            shortage: None,
            workloads,
        }
    }

    pub(super) fn rank(&self) -> LossRank {
        let knock_on =
            self.knock_on.iter().map(|knock_on| (!knock_on.certain, knock_on.kind)).min();
        let Counts { never_recovers, may_not_recover, unknown, down, degraded } = self.counts;
        let [never, may_not, unknown, down, degraded] =
            [never_recovers, may_not_recover, unknown, down, degraded].map(|count| count as i64);
        let harm =
            [never, may_not, unknown, down, self.longest_down, degraded, self.longest_recovery];
        let (knock_on, cost) = ((knock_on.is_none(), knock_on), (self.cost.is_none(), self.cost));
        (knock_on, cost, Reverse((harm, self.domain)), self.name.clone())
    }
}

/// Workloads by verdict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub never_recovers: usize,
    pub may_not_recover: usize,
    pub unknown: usize,
    pub down: usize,
    pub degraded: usize,
}

impl Counts {
    pub fn of(verdicts: impl Iterator<Item = Verdict>) -> Self {
        let mut counts = Self::default();
        for verdict in verdicts {
            match verdict {
                Verdict::NeverRecovers => counts.never_recovers += 1,
                Verdict::MayNotRecover => counts.may_not_recover += 1,
                Verdict::Unknown => counts.unknown += 1,
                Verdict::Down => counts.down += 1,
                Verdict::Degraded => counts.degraded += 1,
                Verdict::PerNode | Verdict::Unharmed => {}
            }
        }
        counts
    }
}

/// How a workload fares in one loss. Its `name` is left empty.
#[derive(Debug, Clone)]
pub struct Outcome(pub(super) Arc<WorkloadForecast>);

impl Deref for Outcome {
    type Target = WorkloadForecast;

    fn deref(&self) -> &WorkloadForecast {
        &self.0
    }
}

/// The part of a workload's forecast that a sweep gives.
#[derive(Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
struct Brief<'a> {
    verdict: Verdict,
    back_after: Lasting,
    down_for: Lasting,
    #[cfg_attr(feature = "schemas", schemars(with = "String"))]
    why: &'a Why,
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let WorkloadForecast { verdict, back_after, down_for, ref why, .. } = **self;
        Brief { verdict, back_after, down_for, why }.serialize(serializer)
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Harmed {
    pub name: Text,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemas", schemars(with = "Brief<'static>"))]
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub misses_objective: bool,
}

/// A workload's worst loss of one node, and of one zone.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Exposure {
    pub name: Text,
    pub kind: Text,
    pub node: Option<Worst>,
    pub zone: Option<Worst>,
    /// By domain, the most seconds until it is back.
    #[serde(skip)]
    pub slowest: [i64; 2],
    /// Why it matters as much as it does, in words for people.
    #[serde(serialize_with = "in_words")]
    #[cfg_attr(feature = "schemas", schemars(with = "String"))]
    pub importance: Importance,
    /// Its objective, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_recovery: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub misses_objective: bool,
    /// The pods that its owner reports, and the input lacks. With any, it cannot meet an objective.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub missing_pods: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Exposure {
    pub fn worst(&self, domain: Domain) -> Option<&Worst> {
        if domain == Domain::Node { self.node.as_ref() } else { self.zone.as_ref() }
    }

    /// Lower is worse. A node is the likelier loss, so it counts first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let rank = |worst: &Option<Worst>| {
            (worst.is_none(), worst.as_ref().map(|it| (it.outcome.cost(), it.outcome.rank())))
        };
        (!self.misses_objective, rank(&self.node), rank(&self.zone), self.name.clone())
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Worst {
    /// The node's or the zone's name.
    pub loss: Text,
    #[serde(flatten)]
    #[cfg_attr(feature = "schemas", schemars(with = "Brief<'static>"))]
    pub outcome: Outcome,
}

/// A zone's outcome against the number of its nodes that are lost at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Cliff {
    pub zone: String,
    /// Those that are up, and count towards its health.
    pub nodes: usize,
    pub bands: Vec<Band>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Band {
    /// Nodes lost: the least and the most.
    pub from: usize,
    pub to: usize,
    pub eviction: Eviction,
    /// Seconds from the first taint to the last, with `to` nodes lost. `None` for never.
    pub last_taint_after: Option<i64>,
    /// The resource that the remaining nodes lack, even in sum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_of: Option<Text>,
    /// What would make up for that, in sum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_by: Option<Cover>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Cover {
    /// Of the pods with a negative priority, such as placeholders.
    Preemption,
    /// The nodes that the pools' limits still allow.
    Autoscaler,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Eviction {
    Normal,
    Slowed,
    Halted,
    AllZonesDown,
}
