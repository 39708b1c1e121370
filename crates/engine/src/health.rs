//! When a node was last heard from (`tryUpdateNodeHealth` in `pkg/controller/nodelifecycle`).
//!
//! The time that counts is the controller's own, at the pass that notices a heartbeat. Times that
//! a node wrote are compared only with each other, so a wrong clock on the node does no harm.

use nodeloss_model::{Rules, Settings, Time};

use crate::NodeFacts;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Health {
    pub noticed: Time,
    /// `None` while the node has no Ready condition.
    status: Option<Option<Time>>,
    lease: Option<Time>,
}

pub(crate) struct Noticed {
    pub heard: bool,
    /// The next pass must look again.
    pub look_again: bool,
}

impl Health {
    /// A Lease that exists counts as just renewed.
    pub fn first_seen(now: Time, facts: &NodeFacts, lease: Option<Time>) -> Self {
        let noticed = if facts.ready.is_some() || lease.is_some() { now } else { facts.created };
        Self { noticed, status: facts.ready.map(|_| facts.status_posted), lease }
    }

    /// Either channel alone keeps a node alive.
    pub fn notice(
        &mut self,
        now: Time,
        facts: &NodeFacts,
        lease: Option<Time>,
        rules: Rules,
    ) -> Noticed {
        let status = facts.ready.map(|_| facts.status_posted);
        // Upstream stops counting renewals when a node's clock steps back.
        let renewed = lease > self.lease
            || rules == Rules::Nodeloss && lease.is_some() && lease != self.lease;
        let posted = std::mem::replace(&mut self.status, status) != status;
        if renewed {
            self.lease = lease;
        } else if posted && rules == Rules::Upstream {
            // Upstream forgets the Lease here, and next pass takes the old one for a renewal.
            self.lease = None;
        }
        if renewed || posted {
            self.noticed = now;
        }
        Noticed { heard: renewed || posted, look_again: lease > self.lease }
    }

    /// The controller's own write of Unknown is not a heartbeat.
    pub fn record_marked_unknown(&mut self, facts: &NodeFacts) {
        self.status = Some(facts.status_posted);
    }

    /// Upstream waits until strictly after this, but its passes run a little late, so a pass
    /// that is due at this instant already marks the node Unknown.
    pub fn expires(&self, settings: &Settings) -> Time {
        self.noticed + if self.status.is_some() { settings.grace } else { settings.startup_grace }
    }
}
