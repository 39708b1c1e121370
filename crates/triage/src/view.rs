//! One node as the API shows it. Ages are seconds before [`View::as_of`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Quote;
use crate::words::{roughly, some_of};

const EVENTS_SHOWN: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    pub name: String,
    pub as_of: Option<Timestamp>,
    /// Its first internal address.
    pub address: Option<String>,
    /// The unit that runs its kubelet, going by its version and its role.
    pub unit: Option<String>,
    pub conditions: Vec<Condition>,
    pub lease: Option<Lease>,
    /// What the witnesses of a controller that rescues have seen of it, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witnesses: Option<String>,
    pub cordoned: bool,
    /// As `key:Effect`.
    pub taints: Vec<String>,
    /// The newest first.
    pub events: Vec<Event>,
    /// How many other nodes there are.
    pub neighbours: usize,
    pub also_down: Vec<String>,
    /// Those of them that went at about the same time.
    pub went_together: Vec<String>,
    /// The zone that all of those share with it, if the cluster has others.
    pub shared_zone: Option<String>,
    pub eviction: Option<Eviction>,
    pub gaps: Vec<String>,
    /// It was read from `kubectl describe node`, which tells nothing of the other nodes or the time.
    #[serde(skip)]
    pub is_described: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub message: String,
    /// Of its last change.
    pub age: Option<i64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Lease {
    /// By the date that the node gave its last renewal.
    pub age: i64,
    pub heartbeat: Heartbeat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Heartbeat {
    Fresh,
    /// Missed, but the node is not yet marked Unknown.
    Overdue,
    /// Older than the grace period.
    Stale,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Event {
    pub reason: String,
    pub message: String,
    pub count: u64,
    pub age: Option<i64>,
}

/// What becomes of the node's pods if nothing is done.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Eviction {
    pub as_of: Option<Timestamp>,
    /// How many will be evicted, or may be.
    pub pods: usize,
    /// The least and the most seconds until the first of them is.
    pub first: Option<[i64; 2]>,
    pub last: Option<[i64; 2]>,
    pub certain: bool,
    /// Pods that are being deleted already.
    pub terminating: usize,
    /// Pods that nothing will evict, as things stand.
    pub staying: usize,
    /// What could overturn this.
    pub warnings: Vec<String>,
}

impl Condition {
    pub(crate) fn quote(&self) -> Quote {
        Quote::new("condition", &format!("{}={} {}", self.kind, self.status, self.message))
    }

    /// ` for 5m`.
    pub(crate) fn lasting(&self) -> String {
        self.age.map(|age| format!(" for {}", roughly(age.max(0)))).unwrap_or_default()
    }
}

impl Event {
    pub(crate) fn quote(&self) -> Quote {
        let age = self.age.map(|age| format!(", {} ago", roughly(age.max(0)))).unwrap_or_default();
        let count = if self.count > 1 { format!(", {} times", self.count) } else { String::new() };
        Quote::new("event", &format!("{}{age}{count}: {}", self.reason, self.message))
    }
}

impl View {
    pub(crate) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
            && self.lease.is_none_or(|lease| lease.heartbeat == Heartbeat::Fresh)
    }

    /// The conditions, other than Ready, that report trouble.
    pub(crate) fn troubles(&self) -> impl Iterator<Item = &Condition> {
        // Others, such as k3s's EtcdIsVoter, are good news when true.
        let is_trouble = pattern!(
            "Pressure|Unavailable|Problem|Deadlock|Readonly|Unhealthy|Corrupt|Frequent|Shutdown|Fatal|BadBlock"
        );
        self.conditions
            .iter()
            .filter(|condition| condition.status == "True" && is_trouble.is_match(&condition.kind))
    }

    pub(crate) fn describe(&self) -> Vec<String> {
        let state = match self.condition("Ready") {
            None => "The node has never posted its status.".to_owned(),
            Some(ready) => {
                let meaning = match &*ready.status {
                    "True" => "",
                    "False" => ": the kubelet reaches the API, and says that it is not ready",
                    _ => ": the control plane does not hear from the kubelet",
                };
                format!("Ready={}{}{meaning}.", ready.status, ready.lasting())
            }
        };
        let lease = match self.lease {
            None if self.is_described => String::new(),
            None => "No Lease was found for it.".to_owned(),
            Some(lease) if lease.heartbeat == Heartbeat::Fresh => "Its Lease is fresh.".to_owned(),
            Some(lease) => format!("Its Lease was last renewed {} ago.", roughly(lease.age)),
        };
        let mut lines = vec![format!("{state} {lease}").trim_end().to_owned()];
        lines.extend(self.witnesses.clone());
        lines.extend(self.troubles().map(|condition| condition.quote().text));
        lines.extend(self.cordoned.then(|| "It is cordoned.".to_owned()));
        lines.extend(
            (!self.taints.is_empty()).then(|| format!("Taints: {}.", self.taints.join(", "))),
        );
        let zone = self
            .shared_zone
            .as_ref()
            .map(|zone| format!(", all in zone {zone}"))
            .unwrap_or_default();
        let (down, together) = (&self.also_down, &self.went_together);
        let others = match () {
            () if self.neighbours == 0 => "It is the only node.".to_owned(),
            () if down.is_empty() => "Every other node is Ready.".to_owned(),
            () if together.is_empty() => {
                format!("Also not Ready, but they failed at other times: {}.", some_of(down))
            }
            () => format!(
                "{} of the {} other nodes failed at about the same time{zone}: {}.",
                together.len(),
                self.neighbours,
                some_of(together)
            ),
        };
        lines.extend((!self.is_described).then_some(others));
        lines.extend(
            self.events
                .iter()
                .take(EVENTS_SHOWN)
                .map(|event| format!("Event {}", event.quote().text)),
        );
        lines
    }
}
