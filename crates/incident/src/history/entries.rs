//! The lines of a recording. What is serialised here is the stable `nodeloss.recording/1`.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_forecast::Kind;
use nodeloss_model::Replaces;
use nodeloss_model::{Effect, Text, Time, Toleration, TolerationOperator};
use serde::{Deserialize, Serialize};

use crate::Stamp;

/// A later setup or profile replaces an earlier one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Setup(Setup),
    Notes(Vec<String>),
    /// The cluster was seen then.
    Watched(Stamp),
    Node(NodeProfile),
    Pod(PodProfile),
    Fact(Fact),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Setup {
    pub version: String,
    pub settings: BTreeMap<String, String>,
    /// The number of counted nodes in each.
    pub zones: BTreeMap<String, usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct NodeProfile {
    pub name: Text,
    /// `None` if the Node was gone before it was ever seen.
    pub zone: Option<String>,
    /// It is left out of its zone's counts.
    pub excluded: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct PodProfile {
    /// Its UID, since a StatefulSet uses a name again. Its name if it has none.
    pub id: Text,
    /// `namespace/name`.
    pub name: String,
    pub node: Option<Text>,
    pub workload: String,
    /// Its direct owner, as `Kind/namespace/name`.
    pub owner: Option<String>,
    pub replaced: Replaced,
    /// It has a volume that only one node can attach.
    pub exclusive_volume: bool,
    /// The least and the most seconds that its older siblings took to start.
    pub startup: Option<(i64, i64)>,
    /// In order. Empty if they are not known.
    pub tolerations: Vec<Tolerations>,
    /// `None` in older recordings, which do not show whether any other pod served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Needs>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Membership>,
}

/// A workload is down while fewer than `pods` serve.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Needs {
    pub pods: usize,
    /// The pods that it should have.
    pub of: usize,
    /// For a quorum, the first of the workloads whose pods count together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quorum: Option<String>,
}

/// A Service that selects a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// `namespace/name`.
    pub name: String,
    /// Until then it did not select the pod, or the pod did not serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Stamp>,
    /// `publishNotReadyAddresses`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lists_unready: bool,
}

/// What was forecast as a loss began. Its times are seconds from its fact's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Expectation {
    pub nodes: Vec<Text>,
    pub events: Vec<ForecastEvent>,
    /// Those that most decide the times.
    pub settings: BTreeMap<String, UsedSetting>,
    /// The workloads whose verdict was `unknown`.
    pub unjudged: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct ForecastEvent {
    pub kind: Kind,
    pub object: String,
    pub earliest: i64,
    pub latest: i64,
    pub certain: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct UsedSetting {
    pub value: String,
    pub assumed: bool,
}

/// When its owner makes another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Replaced {
    AtOnce,
    AfterBackOff,
    OnceGone,
    /// It belongs to its node.
    InPlace,
    Never,
    #[default]
    Unknown,
}

impl Replaced {
    pub fn of(policy: Replaces) -> Self {
        match policy {
            policy if policy.is_per_node() => Self::InPlace,
            policy if policy.waits_until_gone() => Self::OnceGone,
            Replaces::OnDeletion => Self::AtOnce,
            Replaces::AsJob(_) => Self::AfterBackOff,
            Replaces::Never => Self::Never,
            _ => Self::Unknown,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Tolerations {
    /// `None` for those that it had when it was first seen.
    pub since: Option<Stamp>,
    pub list: Vec<StoredToleration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct StoredToleration {
    key: Text,
    #[serde(with = "Operator")]
    operator: TolerationOperator,
    value: Text,
    seconds: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(remote = "TolerationOperator")]
enum Operator {
    Equal,
    Exists,
    Gt,
    Lt,
}

impl Tolerations {
    /// Only those that can match a NoExecute taint are kept.
    pub fn new(since: Option<Time>, all: &[Toleration]) -> Self {
        let relevant = all
            .iter()
            .filter(|toleration| toleration.effect.is_none_or(|it| it == Effect::NoExecute));
        let stored = |Toleration { key, operator, value, seconds, .. }| StoredToleration {
            key,
            operator,
            value,
            seconds,
        };
        Self { since: since.map(Stamp), list: relevant.cloned().map(stored).collect() }
    }
}

impl PodProfile {
    pub fn membership(&self, service: &str) -> Option<&Membership> {
        self.services.iter().find(|known| known.name == service)
    }

    /// A view that saw it join a Service knows more than one that found it there.
    pub fn join(&mut self, new: Membership) {
        match self.services.iter_mut().find(|known| known.name == new.name) {
            Some(known) => known.since = known.since.max(new.since),
            None => self.services.push(new),
        }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.name.split('/').next() == Some(namespace)
    }

    pub fn toleration_history(&self) -> Vec<(Time, Arc<[Toleration]>)> {
        let model = |StoredToleration { key, operator, value, seconds }| Toleration {
            key,
            operator,
            value,
            effect: Some(Effect::NoExecute),
            seconds,
        };
        let version = |stored: &Tolerations| {
            (
                stored.since.map_or(Time::MIN, |at| at.0),
                stored.list.iter().cloned().map(model).collect(),
            )
        };
        self.tolerations.iter().map(version).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Fact {
    pub at: Stamp,
    /// It happened by then, and nothing says when.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub or_earlier: bool,
    pub what: What,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    /// A [`PodProfile::id`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Text>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Box<Expectation>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum What {
    /// The watch lost the API. The detail is the cause.
    Blind,
    Sighted,
    /// The detail is the leader, if known.
    ControllerStarted,
    LastHeartbeat,
    /// The first heartbeat that was seen after a silence.
    Heard,
    Unknown,
    /// A kubelet's report, with its message; or a pod's condition.
    NotReady,
    Cordoned,
    /// NoExecute taints only. The detail is `key` or `key=value`.
    Tainted,
    Untainted,
    /// The detail is the Service.
    EndpointRemoved,
    TolerationsEdited,
    EvictionAttempted,
    EvictionCancelled,
    /// The detail is the reason of `DisruptionTarget`, or `shutdown`.
    Disrupted,
    Deleted,
    /// The Node or Pod object is removed.
    Gone,
    Created,
    Bound,
    Ready,
    /// A rollout has come between the pod and those that run now, which so do not date its recovery.
    Superseded,
    /// On the first node of a loss.
    Forecast,
    /// From a later release.
    #[serde(other)]
    Other,
}

/// Where a fact comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Lease,
    Node,
    Pod,
    Event,
    EndpointSlice,
    /// The watch saw it change.
    Watch,
    /// Nothing shows it, but other facts imply it.
    Inferred,
}

impl Fact {
    pub fn new(at: Time, what: What, source: Source) -> Self {
        let (node, pod, detail, forecast) = Default::default();
        Self { at: Stamp(at), or_earlier: false, what, node, pod, detail, source, forecast }
    }

    pub fn of_node(self, node: &Text) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn of_pod(self, id: &Text) -> Self {
        Self { pod: Some(id.clone()), ..self }
    }

    pub fn saying(self, detail: &str) -> Self {
        Self { detail: detail.to_owned(), ..self }
    }

    pub fn time(&self) -> Time {
        self.at.0
    }
}
