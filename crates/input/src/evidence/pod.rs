//! A pod's dates, and why it was disrupted.

use nodeloss_model::{Span, Text, Time};
use serde::Deserialize;

use super::fields::{Head, Status};
use crate::wire::{Or, ReadinessGates, condition_that_is};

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

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    pub metadata: Head,
    spec: Or<ReadinessGates>,
    status: Or<Status>,
}

impl PodDetail {
    pub(super) fn new(Fields { metadata: head, spec, status }: Fields) -> Self {
        let grace = Span::secs(head.deletion_grace_period_seconds.unwrap_or(0));
        let created = head.creation_timestamp.0;
        let written = head
            .last_write_to("/f:spec/f:tolerations", |manager| manager != "kube-controller-manager");
        let refusal = condition_that_is(&status.conditions, "PodScheduled", false);
        Self {
            uid: head.uid.clone(),
            created,
            deleted: head.deletion_timestamp.0.map(|due| due - grace),
            disruption: disruption(&status).map(Box::new),
            should_be_ready: spec.are_met_by(&status.conditions),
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
    if let Some(condition) = condition_that_is(&status.conditions, "DisruptionTarget", true) {
        return Some(Disruption {
            reason: condition.reason.to_string(),
            message: condition.message.clone().unwrap_or_default(),
            at: condition.last_transition_time.0,
        });
    }
    // Old kubelets set no condition.
    (status.reason == "Evicted").then(|| Disruption {
        reason: Disruption::BY_KUBELET.to_owned(),
        message: status.message.as_str().unwrap_or_default().to_owned(),
        at: condition_that_is(&status.conditions, "Ready", false)
            .and_then(|condition| condition.last_transition_time.0),
    })
}
