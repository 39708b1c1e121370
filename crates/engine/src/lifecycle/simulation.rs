//! Shortcuts for a driver on a virtual clock, which starts mid-life and knows the future.

use nodeloss_model::Time;

use super::Lifecycle;
use crate::health::Health;
use crate::{NodeKey, ZoneKey};

impl Lifecycle<'_> {
    /// Counts nodes that stay Ready throughout, without tracking each.
    pub fn add_healthy_nodes(&mut self, zone: ZoneKey, count: usize) {
        self.zone(zone).health.nodes += count;
    }

    /// Stands for a renewal in every interval, up to the next [`Self::handle_lease`].
    pub fn assume_renewing(&mut self, node: NodeKey) {
        if let Some(record) = self.record(node) {
            record.assumed_renewing = true;
        }
    }

    /// Takes the nodes given so far as long known, so that the first pass strips no taint, and
    /// their zones as having had their present state all along.
    pub fn resume(&mut self, now: Time) {
        for node in (0..self.nodes.len()).map(NodeKey) {
            if let Some(record) = self.record(node) {
                record.health = Some(Health::first_seen(now, &record.facts, record.lease));
                record.served = true;
                record.failed_at = record.facts.ready_changed;
                self.reindex(node);
            }
        }
        for zone in &mut self.zones {
            zone.state = zone.health.state(self.settings);
        }
        let all_down = self.zones.iter().any(|zone| zone.state.is_some())
            && self.zones.iter().all(|zone| zone.health.not_ready == zone.health.nodes);
        for key in (0..self.zones.len()).map(ZoneKey) {
            self.set_pace(now, key, all_down);
        }
    }

    /// The zone's limiter last gave a token then.
    pub fn assume_token_spent(&mut self, zone: ZoneKey, at: Time) {
        self.zone(zone).limiter.spend(at);
    }
}
