//! When a node was last heard from (`tryUpdateNodeHealth` in `pkg/controller/nodelifecycle`).
//!
//! The time that counts is the controller's own, at the pass that notices a heartbeat. Times that
//! a node wrote are compared only with each other, so a wrong clock on the node does no harm.

use nodeloss_model::{Settings, Time};

use crate::NodeFacts;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Health {
    pub noticed: Time,
    /// `None` while the node has no Ready condition.
    status: Option<Option<Time>>,
    lease: Option<Time>,
}

impl Health {
    pub fn first_seen(now: Time, facts: &NodeFacts) -> Self {
        let noticed = if facts.ready.is_some() { now } else { facts.created };
        Self { noticed, status: facts.ready.map(|_| facts.status_posted), lease: None }
    }

    /// Either channel alone keeps a node alive. Returns whether the next pass must look again.
    pub fn notice(&mut self, now: Time, facts: &NodeFacts, lease: Option<Time>) -> bool {
        let saved_lease = self.lease;
        let status = facts.ready.map(|_| facts.status_posted);
        if status != self.status {
            // Upstream forgets the Lease here, and next pass takes the old one for a renewal.
            *self = Self { noticed: now, status, lease: None };
        }
        if lease > saved_lease {
            (self.noticed, self.lease) = (now, lease);
        }
        lease > self.lease
    }

    /// The controller's own verdict is no heartbeat.
    pub fn record_verdict(&mut self, facts: &NodeFacts) {
        self.status = Some(facts.status_posted);
    }

    /// Upstream waits until strictly after this, but its passes run a little late, so a pass
    /// that is due at this instant already gives the verdict.
    pub fn expires(&self, settings: &Settings) -> Time {
        self.noticed + if self.status.is_some() { settings.grace } else { settings.startup_grace }
    }
}
