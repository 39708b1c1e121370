//! Puts NoExecute taints on and takes them off, and keeps the zones' queues.

use nodeloss_model::{Ready, Time};

use super::{Lifecycle, NodeAction, Reason, Record};
use crate::zone::Place;
use crate::{Fault, NodeKey, ZoneKey};

impl Lifecycle<'_> {
    pub(super) fn follow_readiness(&mut self, node: NodeKey, ready: Ready) {
        let Some(&mut Record { facts, served, .. }) = self.record(node) else { return };
        match Fault::of(ready) {
            None => self.clear(node, Reason::Recovered),
            Some(fault) if facts.tainted[fault.opposite() as usize] => {
                self.taint(node, fault, Reason::Swap);
            }
            Some(fault)
                if facts.tainted[fault as usize] && (served || self.has_nodeloss_rules()) => {}
            Some(_) => self.join_queue(node),
        }
    }

    /// The new taint comes before the old one goes, so that countdowns survive a swap.
    pub(super) fn taint(&mut self, node: NodeKey, fault: Fault, reason: Reason) {
        let Some(record) = self.record(node) else { return };
        if !std::mem::replace(&mut record.facts.tainted[fault as usize], true) {
            self.added_in_pass.insert((node, fault));
            self.actions.push_back(NodeAction::AddTaint { node, fault, reason });
        }
        self.untaint(node, fault.opposite(), Reason::Swap);
    }

    fn untaint(&mut self, node: NodeKey, fault: Fault, reason: Reason) {
        if let Some(record) = self.record(node).filter(|record| !record.deleted)
            && std::mem::take(&mut record.facts.tainted[fault as usize])
        {
            self.actions.push_back(NodeAction::RemoveTaint { node, fault, reason });
        }
    }

    pub(super) fn clear(&mut self, node: NodeKey, reason: Reason) {
        for fault in Fault::ALL {
            self.untaint(node, fault, reason);
        }
        self.leave_queue(node);
    }

    /// Upstream works from the list taken when the pass began, and misses any taint added since.
    pub(super) fn clear_all_taints(&mut self) {
        for node in (0..self.nodes.len()).map(NodeKey) {
            if self.facts(node).is_none() {
                continue;
            }
            for fault in Fault::ALL {
                if !self.added_in_pass.contains(&(node, fault)) {
                    self.untaint(node, fault, Reason::AllZonesDown);
                }
            }
            self.leave_queue(node);
            self.changed.insert(node);
        }
    }

    /// Under nodeloss's rules the first to fail is the first to be tainted.
    pub(super) fn join_queue(&mut self, node: NodeKey) {
        let in_order = self.has_nodeloss_rules();
        if let Some(&mut Record { facts, failed_at, .. }) = self.record(node) {
            let place = (failed_at.filter(|_| in_order).unwrap_or(Time::ZERO), facts.rank);
            self.set_queued(node, Some((facts.zone, place)));
        }
    }

    fn leave_queue(&mut self, node: NodeKey) {
        self.set_queued(node, None);
        if self.record(node).is_some_and(|record| std::mem::take(&mut record.wants_turn)) {
            self.actions.push_back(NodeAction::TurnGranted { node });
        }
    }

    pub(super) fn set_queued(&mut self, node: NodeKey, place: Option<(ZoneKey, Place)>) {
        let Some(record) = self.record(node) else { return };
        record.served = false;
        if let Some((zone, rank)) = std::mem::replace(&mut record.queued, place) {
            self.zone(zone).queue.remove(&(rank, node));
        }
        if let Some((zone, rank)) = place {
            self.zone(zone).queue.insert((rank, node));
        }
    }
}
