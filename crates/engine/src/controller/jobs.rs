//! Requests to the API, one at a time for each object, and retried with back-off.

use std::collections::BTreeSet;

use nodeloss_model::{Span, Taint, Text, Time};
use rustc_hash::FxHashMap;

use super::Controller;
use crate::{NodeKey, PodKey};

const FIRST_BACKOFF: Span = Span(50);
const LONGEST_BACKOFF: Span = Span::secs(10);

/// Each write must carry the UID and resource version of the object as last reported.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Job {
    ReadLease {
        node: NodeKey,
    },
    ReadNode {
        node: NodeKey,
    },
    /// Set Ready and the pressure conditions to Unknown.
    MarkUnknown {
        node: NodeKey,
    },
    /// The whole list, each with its `timeAdded`.
    SetTaints {
        node: NodeKey,
        taints: Vec<(Taint, Option<Time>)>,
    },
    SetLabels {
        node: NodeKey,
        labels: Vec<(&'static str, Text)>,
    },
    MarkNotReady {
        pod: PodKey,
    },
    /// Add the `DisruptionTarget` condition.
    Condemn {
        pod: PodKey,
    },
    Delete {
        pod: PodKey,
        deadline: Time,
    },
}

/// Report it after the object that the answer held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The request was sent then.
    Done { sent: Time },
    /// The server may have asked for a wait.
    Failed { wait: Span },
}

/// Nodes come before pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Node(NodeKey),
    Pod(PodKey),
}

impl Job {
    /// `None` for a job about a pod.
    pub fn node(&self) -> Option<NodeKey> {
        match self.subject() {
            Subject::Node(node) => Some(node),
            Subject::Pod(_) => None,
        }
    }

    fn subject(&self) -> Subject {
        match *self {
            Self::ReadLease { node }
            | Self::ReadNode { node }
            | Self::MarkUnknown { node }
            | Self::SetTaints { node, .. }
            | Self::SetLabels { node, .. } => Subject::Node(node),
            Self::MarkNotReady { pod } | Self::Condemn { pod } | Self::Delete { pod, .. } => {
                Subject::Pod(pod)
            }
        }
    }
}

/// The objects that may need a request.
#[derive(Default)]
pub(super) struct WorkQueue {
    ready: BTreeSet<Subject>,
    later: BTreeSet<(Time, Subject)>,
    /// Objects with a request under way, or with a back-off.
    busy: BTreeSet<Subject>,
    failures: FxHashMap<Subject, u32>,
    /// Nodes that some pod's deletion waits to have read.
    node_reads: BTreeSet<NodeKey>,
}

impl WorkQueue {
    pub fn look_at(&mut self, subject: Subject) {
        if !self.busy.contains(&subject) {
            self.ready.insert(subject);
        }
    }

    pub fn next_after(&self, now: Time) -> Option<Time> {
        self.later.iter().map(|(at, _)| *at).find(|at| *at > now)
    }

    fn pop(&mut self, now: Time) -> Option<Subject> {
        while let Some(&(at, subject)) = self.later.first().filter(|(at, _)| *at <= now) {
            self.later.remove(&(at, subject));
            self.busy.remove(&subject);
            self.ready.insert(subject);
        }
        self.ready.pop_first()
    }
}

impl Controller<'_> {
    /// A request that is right at this instant.
    pub fn poll_job(&mut self, now: Time) -> Option<Job> {
        while !self.is_disconnected(now) {
            let subject = self.duty.as_mut()?.work_queue.pop(now)?;
            let job = match subject {
                Subject::Node(node) => self.node_job(now, node),
                Subject::Pod(pod) => self.pod_job(now, pod),
            };
            let work_queue = &mut self.duty.as_mut()?.work_queue;
            match (subject, job) {
                (_, None) => {
                    work_queue.failures.remove(&subject);
                }
                (Subject::Pod(_), Some(Job::ReadNode { node })) => {
                    work_queue.node_reads.insert(node);
                    work_queue.look_at(Subject::Node(node));
                }
                (_, Some(job)) => {
                    work_queue.busy.insert(subject);
                    return Some(job);
                }
            }
        }
        None
    }

    pub fn handle_outcome(&mut self, now: Time, job: &Job, outcome: Outcome) {
        let (Some(duty), subject) = (&mut self.duty, job.subject()) else { return };
        let sent = match outcome {
            Outcome::Done { sent } => sent,
            Outcome::Failed { wait } => {
                let failures = duty.work_queue.failures.entry(subject).or_default();
                let backoff = (FIRST_BACKOFF * (1 << (*failures).min(16))).min(LONGEST_BACKOFF);
                *failures += 1;
                duty.work_queue.later.insert((now + backoff.max(wait), subject));
                return;
            }
        };
        duty.work_queue.busy.remove(&subject);
        duty.work_queue.look_at(subject);
        match *job {
            Job::ReadLease { node } if duty.lease_reads.remove(&node) => {
                duty.lifecycle.handle_lease_read(now, node, self.leases.get(&node).copied());
            }
            Job::ReadNode { node } if now - sent < super::OUTAGE => {
                duty.work_queue.node_reads.remove(&node);
                duty.verified.insert(node, now);
                self.look_at_pods(node);
            }
            _ => {}
        }
    }

    /// Reads come first, so that a write that keeps failing holds up no deletion for long.
    fn node_job(&self, now: Time, node: NodeKey) -> Option<Job> {
        let duty = self.duty.as_ref().filter(|_| self.nodes.contains_key(&node))?;
        if duty.lease_reads.contains(&node) {
            return Some(Job::ReadLease { node });
        }
        if duty.work_queue.node_reads.contains(&node) {
            return Some(Job::ReadNode { node });
        }
        self.node_write(now, node)
    }
}
