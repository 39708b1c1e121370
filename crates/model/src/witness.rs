//! What the replicas of a controller that rescues have seen of the nodes.

use crate::{Span, Text, Time};

/// The Lease in `kube-system` that elects the nodeloss controller that rescues.
pub const RESCUER_LEASE: &str = "nodeloss-rescuer";

/// The Lease in `kube-system` that has an annotation for each witness's report.
pub const WITNESS_LEASE: &str = "nodeloss-witnesses";

/// As a label or an annotation of a pod or its namespace, `false` keeps rescue off the pod.
pub const RESCUE: &str = "nodeloss.io/rescue";

/// What one witness last wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WitnessReport {
    /// Differs for each process.
    pub id: Text,
    /// The node that it runs on.
    pub host: Text,
    /// Goes up by one with each write that the API server confirms.
    pub sequence: u64,
    /// By its own clock. No decision to act rests on this.
    pub written: Time,
    /// Only the nodes that are late, or that did not answer.
    pub findings: Vec<ProbeFinding>,
}

/// What a witness has found by probing one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProbeFinding {
    pub node: Text,
    pub uid: Text,
    /// The last renewal of the node's Lease. The finding is about the silence after it, and no other.
    pub renewed: Option<Time>,
    pub reach: Reach,
    /// From the start of the last probe that has ended, to the making of the report.
    pub age: Span,
}

/// Unless it says otherwise, the node's Lease is overdue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// It accepted or reset the last connection.
    Answers,
    /// It has answered since its Lease was due, but not the last probe.
    Answered,
    /// It is too soon to say.
    Probing,
    /// It answered this witness before, does not now, and other nodes do.
    Unreachable,
    /// No other node answers this witness either.
    Isolated,
    /// The witness could not send its probe.
    LocalError,
    /// It did not answer this witness while it was still renewing its Lease, or has no usable address.
    NotReached,
    /// Its Lease is not due yet, and it has just failed to answer a probe.
    Missed,
}

impl Reach {
    /// As a report stores them.
    pub const NAMES: [(&str, Self); 8] = [
        ("answers", Self::Answers),
        ("answered", Self::Answered),
        ("probing", Self::Probing),
        ("unreachable", Self::Unreachable),
        ("isolated", Self::Isolated),
        ("local-error", Self::LocalError),
        ("not-reached", Self::NotReached),
        ("missed", Self::Missed),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, reach)| *reach == self).map_or("", |(name, _)| name)
    }

    /// Whether the machine has been shown to be running during this silence.
    pub fn is_answer(self) -> bool {
        matches!(self, Self::Answers | Self::Answered)
    }
}

impl WitnessReport {
    /// What it says of the silence of this Node after this renewal.
    pub fn on(&self, uid: &str, renewed: Option<Time>) -> Option<&ProbeFinding> {
        self.findings.iter().find(|finding| *finding.uid == *uid && finding.renewed == renewed)
    }
}

/// A controller that leads now, and rescues.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningRescuer {
    /// The node that it runs on.
    pub host: Option<Text>,
    /// Of the witnesses that are reporting.
    pub reports: Vec<WitnessReport>,
}
