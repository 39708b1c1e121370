//! Events, in the shapes of both `v1` and `events.k8s.io/v1`.

use nodeloss_model::{Name, Text, Time};
use serde::Deserialize;

use super::fields::{Head, Reference, name};
use crate::wire::Stamp;

/// The reasons that bear on node loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Reason {
    NodeNotReady,
    NodeReady,
    NodeNotSchedulable,
    NodeSchedulable,
    RegisteredNode,
    RemovingNode,
    TaintManagerEviction,
    Preempted,
    Evicted,
    Killing,
    Scheduled,
    SuccessfulCreate,
    FailedCreate,
    FailedAttachVolume,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone)]
pub struct Event {
    pub reason: Reason,
    pub message: String,
    pub kind: Text,
    pub object: Name,
    pub uid: Option<Text>,
    /// A kubelet reported it, and not a controller.
    pub from_kubelet: bool,
    /// The node of that kubelet.
    pub host: Option<Text>,
    /// Repeats are folded into one Event, which keeps only the first and the last time.
    pub first: Time,
    pub last: Time,
    pub count: usize,
}

impl Event {
    /// Whether another node holds the pod's volume. Newer releases word that in the second way
    /// (`pkg/controller/volume/attachdetach/reconciler/reconciler.go`).
    pub fn waits_for_detach(&self) -> bool {
        self.reason == Reason::FailedAttachVolume
            && ["Multi-Attach error", "Waiting for detach"]
                .iter()
                .any(|start| self.message.starts_with(start))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Fields {
    reason: Option<Reason>,
    #[serde(alias = "note")]
    message: Option<String>,
    #[serde(alias = "regarding")]
    involved_object: Option<Reference>,
    #[serde(alias = "deprecatedSource")]
    source: Option<Reporter>,
    #[serde(alias = "reportingController")]
    reporting_component: Option<String>,
    #[serde(alias = "deprecatedFirstTimestamp")]
    first_timestamp: Stamp,
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Stamp,
    #[serde(alias = "deprecatedCount")]
    count: Option<usize>,
    event_time: Stamp,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
struct Reporter {
    component: Option<String>,
    host: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: Option<usize>,
    last_observed_time: Stamp,
}

impl Event {
    pub(super) fn new(head: &Head, fields: Fields) -> Option<Self> {
        let reason = fields.reason.filter(|reason| *reason != Reason::Other)?;
        let (about, series) = (fields.involved_object?, fields.series.unwrap_or_default());
        let Reporter { component, host } = fields.source.unwrap_or_default();
        let first = fields.first_timestamp.0.or(fields.event_time.0).or(fields.last_timestamp.0);
        let first = first.or(head.creation_timestamp.0)?;
        Some(Self {
            reason,
            message: fields.message.unwrap_or_default(),
            object: name(about.namespace.as_deref(), about.name.as_deref()),
            kind: about.kind?,
            uid: about.uid.filter(|uid| !uid.is_empty()),
            from_kubelet: [component, fields.reporting_component].contains(&Some("kubelet".into())),
            host,
            first,
            last: series.last_observed_time.0.or(fields.last_timestamp.0).unwrap_or(first),
            count: series.count.or(fields.count).unwrap_or(1).max(1),
        })
    }

    /// The times that it still shows.
    pub fn times(&self) -> impl Iterator<Item = Time> + use<> {
        std::iter::once(self.first).chain((self.last != self.first).then_some(self.last))
    }
}
