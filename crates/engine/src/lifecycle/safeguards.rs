//! What nodeloss's rules add to upstream's.

use nodeloss_model::{Ready, Settings, Span, Time};

use super::{LeaseRead, Lifecycle, NodeAction, Record};
use crate::{NodeKey, Pace, ZoneHealth, ZoneKey, heartbeat, is_mass_failure};

impl Lifecycle<'_> {
    /// How long a kubelet that was cut off from the API needs to be heard from again.
    pub fn settling_time(settings: &Settings) -> Span {
        heartbeat::longest_gap(settings.heartbeat_interval).min(settings.grace)
    }

    /// From now on a node is marked Unknown only after [`NodeAction::ReadLease`], so a stale watch
    /// cannot cause that.
    pub fn read_leases_before_marking(&mut self) {
        self.reads_leases = true;
    }

    /// `renewed` is `None` if the node has no Lease.
    pub fn handle_lease_read(&mut self, now: Time, node: NodeKey, renewed: Option<Time>) {
        if let Some(record) =
            self.record(node).filter(|record| record.lease_read == LeaseRead::Asked)
        {
            (record.lease, record.lease_read) = (renewed.or(record.lease), LeaseRead::Fresh);
            self.touch(now, node);
        }
    }

    /// Queues a node that is already tainted, so that its overdue pods go at the zone's pace.
    pub fn request_turn(&mut self, now: Time, node: NodeKey) {
        self.now = now;
        if let Some(record) = self.record(node) {
            record.wants_turn = true;
            self.join_queue(node);
        }
    }

    /// Whether any Ready pod on the node should be marked not Ready.
    pub fn is_presumed_lost(&self, node: NodeKey) -> bool {
        let record = self.nodes.get(node.0).and_then(Option::as_ref);
        record.is_some_and(|record| record.presumed_lost) && !self.unmarked.contains(&node)
    }

    /// Whether it is Unknown, and has renewed its Lease since.
    pub fn is_returning(&self, node: NodeKey) -> bool {
        let record = self.nodes.get(node.0).and_then(Option::as_ref);
        record.is_some_and(|record| {
            record.facts.ready == Some(Ready::Unknown) && !record.presumed_lost
        })
    }

    /// Whether it is Ready, and has not been silent for over two heartbeat intervals.
    pub fn is_ready_and_heard(&self, now: Time, node: NodeKey) -> bool {
        let record = self.nodes.get(node.0).and_then(Option::as_ref);
        record.is_some_and(|record| {
            !record.deleted
                && record.facts.ready == Some(Ready::True)
                && !self.is_silent(now, record)
        })
    }

    /// Whether the nodes that are down or silent now make a [mass failure](is_mass_failure).
    pub fn is_mass_failure(&self, now: Time) -> bool {
        is_mass_failure(&self.health_with_suspects(now))
    }

    /// As of the last pass.
    pub fn zone_health(&self, zone: ZoneKey) -> ZoneHealth {
        self.zones.get(zone.0).map(|zone| zone.health).unwrap_or_default()
    }

    pub(super) fn mark_pods_of_lost_nodes(&mut self, now: Time) {
        let nodes = &self.nodes;
        self.unmarked
            .retain(|node| nodes[node.0].as_ref().is_some_and(|record| record.presumed_lost));
        if self.unmarked.is_empty() || self.settings.readiness_brake && self.is_mass_failure(now) {
            return;
        }
        let marked = std::mem::take(&mut self.unmarked);
        self.actions.extend(marked.into_iter().map(|node| NodeAction::MarkPodsNotReady { node }));
    }

    /// Whether the zone's queue would stop, if the nodes that are silent now were marked Unknown.
    pub(super) fn is_about_to_halt(&self, now: Time, zone: ZoneKey) -> bool {
        let zones = self.health_with_suspects(now);
        Pace::among(&zones, zones[zone.0], self.settings).rate(self.settings) == 0.0
    }

    /// Counts as down the Ready nodes that have been silent for over two heartbeat intervals.
    fn health_with_suspects(&self, now: Time) -> Vec<ZoneHealth> {
        let mut zones: Vec<ZoneHealth> = self.zones.iter().map(|zone| zone.health).collect();
        for record in self.nodes.iter().flatten().filter(|record| self.is_silent(now, record)) {
            if let Some((zone, _)) =
                record.counted.filter(|_| record.facts.ready == Some(Ready::True))
            {
                zones[zone.0].not_ready += 1;
            }
        }
        zones
    }

    fn is_silent(&self, now: Time, record: &Record) -> bool {
        let interval = self.settings.heartbeat_interval;
        !record.assumed_renewing
            && record
                .health
                .is_some_and(|health| heartbeat::is_silent(now, health.noticed, interval))
    }
}
