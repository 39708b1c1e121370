//! A pod's dates, and why it was disrupted.

use nodeloss_model::{Span, Text, Time};
use serde::Deserialize;

use super::fields::{Head, Status, time};

#[derive(Debug, Clone, Default)]
pub struct PodDetail {
    pub uid: Option<Text>,
    pub created: Option<Time>,
    /// When its deletion was asked for, which is a grace period before its `deletionTimestamp`.
    pub deleted: Option<Time>,
    pub disruption: Option<Box<Disruption>>,
    /// Its containers and its readiness gates are all ready, whatever its Ready condition says.
    pub should_be_ready: bool,
    /// Whether its spec has changed since it was made. Pods show that from 1.34 on.
    pub was_edited: Option<bool>,
    /// The last write by someone who has set its tolerations, other than its controller.
    pub tolerations_written: Option<Time>,
    /// What the scheduler said when it found no node.
    pub unschedulable: Option<Box<str>>,
}

/// A `DisruptionTarget` condition.
#[derive(Debug, Clone)]
pub struct Disruption {
    pub reason: String,
    pub message: String,
    pub at: Option<Time>,
}

impl Disruption {
    pub const BY_KUBELET: &str = "TerminationByKubelet";
}

#[derive(Deserialize)]
pub(super) struct Fields {
    #[serde(default)]
    pub metadata: Head,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    readiness_gates: Option<Vec<Gate>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

impl PodDetail {
    pub(super) fn new(Fields { metadata: head, spec, status }: Fields) -> Self {
        let status = status.unwrap_or_default();
        let gates = spec.and_then(|spec| spec.readiness_gates).unwrap_or_default();
        let holds = |kind: &str| status.condition(kind, true).is_some();
        let grace = Span::secs(head.deletion_grace_period_seconds.unwrap_or(0));
        let created = time(head.creation_timestamp);
        let written =
            head.last_write_to("f:tolerations", |manager| manager != "kube-controller-manager");
        let refusal = status.condition("PodScheduled", false);
        Self {
            uid: head.uid.clone(),
            created,
            deleted: time(head.deletion_timestamp).map(|due| due - grace),
            disruption: disruption(&status).map(Box::new),
            should_be_ready: holds("ContainersReady")
                && gates.iter().all(|gate| holds(&gate.condition_type)),
            was_edited: head
                .generation
                .filter(|generation| *generation > 0)
                .map(|generation| generation > 1),
            tolerations_written: written.filter(|at| Some(*at - Span::secs(1)) > created),
            unschedulable: refusal
                .and_then(|condition| condition.message.as_deref())
                .map(Box::from),
        }
    }
}

fn disruption(status: &Status) -> Option<Disruption> {
    if let Some(condition) = status.condition("DisruptionTarget", true) {
        return Some(Disruption {
            reason: condition.reason.clone().unwrap_or_default(),
            message: condition.message.clone().unwrap_or_default(),
            at: time(condition.last_transition_time),
        });
    }
    // Old kubelets set no condition.
    status.reason.as_ref().filter(|reason| *reason == "Evicted")?;
    Some(Disruption {
        reason: Disruption::BY_KUBELET.to_owned(),
        message: status
            .message
            .as_ref()
            .and_then(|message| message.as_str())
            .unwrap_or("")
            .to_owned(),
        at: status
            .condition("Ready", false)
            .and_then(|condition| time(condition.last_transition_time)),
    })
}
