//! Marks nodes Unknown and taints them (`pkg/controller/nodelifecycle/node_lifecycle_controller.go`).

mod safeguards;
mod simulation;
mod tainting;

use std::collections::{BTreeSet, VecDeque};

use nodeloss_model::{Ready, Rules, Settings, Span, Time};

use crate::health::{Health, Noticed};
use crate::limiter::Limiter;
use crate::zone::{Place, Zone};
use crate::{Fault, NodeKey, Pace, ZoneHealth, ZoneKey, ZoneState};

/// What the engine needs to know of a Node object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeFacts {
    pub zone: ZoneKey,
    /// Left out of its zone's counts, and still tainted.
    pub excluded: bool,
    pub created: Time,
    pub ready: Option<Ready>,
    /// The Ready condition's `lastHeartbeatTime`, on the node's clock.
    pub status_posted: Option<Time>,
    /// Whether it has each NoExecute taint, in the order of [`Fault::ALL`].
    pub tainted: [bool; 2],
    /// When its Ready condition last changed. It orders the queue after a restart.
    pub ready_changed: Option<Time>,
    /// Among equals, the lowest rank leaves its zone's queue first. To upstream all are equal.
    pub rank: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeAction {
    /// Set Ready and the pressure conditions to Unknown.
    MarkUnknown {
        node: NodeKey,
        never_posted: bool,
    },
    /// Set Ready to False on each of the node's pods, but for those that
    /// [stay Ready in a mass failure](crate::stays_ready_in_mass_failure).
    MarkPodsNotReady {
        node: NodeKey,
    },
    AddTaint {
        node: NodeKey,
        fault: Fault,
        reason: Reason,
    },
    RemoveTaint {
        node: NodeKey,
        fault: Fault,
        reason: Reason,
    },
    /// Read the node's Lease from the API, and give it to [`Lifecycle::handle_lease_read`].
    ReadLease {
        node: NodeKey,
    },
    /// The turn asked for with [`Lifecycle::request_turn`] has come.
    TurnGranted {
        node: NodeKey,
    },
    /// Nothing to write: the zone's queue now moves at this pace.
    PaceChanged {
        zone: ZoneKey,
        pace: Pace,
        health: ZoneHealth,
    },
}

/// Why a NoExecute taint is added or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    TurnInQueue,
    /// False became Unknown, or the reverse. A swap bypasses the queue.
    Swap,
    Recovered,
    /// The controller had not seen the node before, as after a restart.
    FirstSeen,
    AllZonesDown,
}

/// Upstream runs two loops side by side, and the driver interleaves them here: health passes
/// ([`Self::begin_pass`], its writes, [`Self::end_pass`]) and the tainter ([`Self::taint_due`]).
/// A zone's rate changes only when a pass ends, so the tainter can act before it slows or stops.
///
/// The engine takes its own actions as done. A restart is a new `Lifecycle`.
#[derive(Debug)]
pub struct Lifecycle<'a> {
    settings: &'a Settings,
    nodes: Vec<Option<Record>>,
    zones: Vec<Zone>,
    /// Nodes that the next pass must look at, beside those that expire.
    changed: BTreeSet<NodeKey>,
    expiries: BTreeSet<(Time, NodeKey)>,
    /// Passes fall here and at whole periods after. `None` during a pass.
    pass_origin: Option<Time>,
    /// Taints added since the current pass listed the nodes.
    added_in_pass: BTreeSet<(NodeKey, Fault)>,
    now: Time,
    /// Whether a node's Lease is read from the API before the node is marked Unknown.
    reads_leases: bool,
    /// Silent nodes whose pods are yet to be marked, under nodeloss's rules.
    unmarked: BTreeSet<NodeKey>,
    actions: VecDeque<NodeAction>,
}

#[derive(Debug)]
struct Record {
    facts: NodeFacts,
    lease: Option<Time>,
    /// `None` until a pass has seen the node.
    health: Option<Health>,
    assumed_renewing: bool,
    deleted: bool,
    /// It has had its turn in the queue, and gets no other while it keeps its taint.
    served: bool,
    /// It waits in the queue for a turn, and not for a taint.
    wants_turn: bool,
    failed_at: Option<Time>,
    lease_read: LeaseRead,
    /// It is Unknown and not heard from, and its pods have been queued for marking.
    presumed_lost: bool,
    /// Its entries in `expiries`, in a zone's queue, and in a zone's counts.
    expiry: Option<Time>,
    queued: Option<(ZoneKey, Place)>,
    counted: Option<(ZoneKey, bool)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LeaseRead {
    Stale,
    Asked,
    Fresh,
}

impl<'a> Lifecycle<'a> {
    pub fn new(settings: &'a Settings, first_pass: Time) -> Self {
        Self {
            settings,
            nodes: Vec::new(),
            zones: Vec::new(),
            changed: BTreeSet::new(),
            expiries: BTreeSet::new(),
            pass_origin: Some(first_pass),
            added_in_pass: BTreeSet::new(),
            now: Time::MIN,
            reads_leases: false,
            unmarked: BTreeSet::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn handle_node(&mut self, now: Time, node: NodeKey, facts: NodeFacts) {
        self.zone(facts.zone);
        if self.nodes.len() <= node.0 {
            self.nodes.resize_with(node.0 + 1, || None);
        }
        // A Node made again under the same key inherits nothing.
        if self.record(node).is_some_and(|record| record.deleted) {
            self.examine(now, node);
            self.set_queued(node, None);
            self.nodes[node.0] = None;
        }
        let record = self.nodes[node.0].get_or_insert(Record {
            facts,
            lease: None,
            health: None,
            assumed_renewing: false,
            deleted: false,
            served: false,
            wants_turn: false,
            failed_at: None,
            lease_read: LeaseRead::Stale,
            presumed_lost: false,
            expiry: None,
            queued: None,
            counted: None,
        });
        record.facts = facts;
        self.touch(now, node);
    }

    /// `renewed` is the Lease's `renewTime`, on the node's clock.
    pub fn handle_lease(&mut self, now: Time, node: NodeKey, renewed: Time) {
        if let Some(record) = self.record(node) {
            (record.lease, record.assumed_renewing) = (Some(renewed), false);
            self.touch(now, node);
        }
    }

    pub fn handle_node_deleted(&mut self, now: Time, node: NodeKey) {
        if let Some(record) = self.record(node) {
            record.deleted = true;
            self.touch(now, node);
        }
    }

    /// The node as the engine believes it to be, its own actions included.
    pub fn facts(&self, node: NodeKey) -> Option<NodeFacts> {
        self.nodes.get(node.0)?.as_ref().filter(|record| !record.deleted).map(|record| record.facts)
    }

    pub fn poll_action(&mut self) -> Option<NodeAction> {
        self.actions.pop_front()
    }

    /// The next pass that has work to do. Upstream's fall on a grid, and nodeloss's when due.
    pub fn next_pass(&self) -> Option<Time> {
        let origin = self.pass_origin?;
        let due = if self.changed.is_empty() { self.expiries.first()?.0 } else { self.now };
        if self.has_nodeloss_rules() {
            return Some(due.max(self.now));
        }
        let period = self.settings.monitor_period;
        let wait = (due.max(self.now) - origin).max(Span::ZERO);
        Some(origin + period * wait.0.unsigned_abs().div_ceil(period.0.unsigned_abs()) as i64)
    }

    /// Marks silent nodes Unknown, queues failed nodes and clears recovered ones.
    pub fn begin_pass(&mut self, now: Time) {
        (self.now, self.pass_origin) = (now, None);
        self.added_in_pass.clear();
        // Upstream forgets a zone with no counted node after each pass, limiter and all.
        let forgets = !self.has_nodeloss_rules();
        for zone in self.zones.iter_mut().filter(|zone| forgets && zone.state.is_none()) {
            (zone.limiter, zone.pace) = (Limiter::full(self.settings.eviction_rate), Pace::Normal);
        }
        let mut due = std::mem::take(&mut self.changed);
        due.extend(self.expiries.range(..=(now, NodeKey(usize::MAX))).map(|(_, node)| *node));
        for node in due {
            self.examine(now, node);
        }
    }

    /// Recomputes zone states and rates. Call it once the pass's writes are done.
    pub fn end_pass(&mut self, now: Time) {
        (self.now, self.pass_origin) = (now, Some(now + self.settings.monitor_period));
        let full = Some(ZoneState::FullDisruption);
        let counted = || self.zones.iter().filter(|zone| zone.health.nodes > 0);
        let were_all_down = counted().all(|zone| zone.state == full);
        let are_all_down = counted().all(|zone| zone.health.state(self.settings) == full);
        if are_all_down && !were_all_down {
            self.clear_all_taints();
        } else if were_all_down && !are_all_down {
            self.restart_all_grace_periods(now);
        }
        for key in (0..self.zones.len()).map(ZoneKey) {
            let zone = &mut self.zones[key.0];
            let state = zone.health.state(self.settings);
            let state_changed = std::mem::replace(&mut zone.state, state) != state;
            if state.is_none()
                && self.settings.eviction_rate > 0.0
                && self.settings.rules == Rules::Upstream
            {
                self.changed.extend(zone.queue.first().map(|(_, node)| *node));
            }
            // The rate follows changes of state only, not a zone's growing or shrinking.
            if state_changed || are_all_down != were_all_down {
                self.set_pace(now, key, are_all_down);
            }
            self.zones[key.0].waits_for_pass = false;
        }
        self.mark_pods_of_lost_nodes(now);
    }

    /// When some zone next has both a waiting node and a token.
    pub fn next_taint(&self) -> Option<Time> {
        let waiting =
            self.zones.iter().filter(|zone| !zone.queue.is_empty() && !zone.waits_for_pass);
        waiting.filter_map(|zone| zone.limiter.next_token()).min().map(|due| due.max(self.now))
    }

    /// Taints the next node of each zone that has a token.
    pub fn taint_due(&mut self, now: Time) {
        self.now = now;
        for key in 0..self.zones.len() {
            let zone = &self.zones[key];
            if zone.queue.is_empty() || zone.limiter.next_token().is_none_or(|due| due > now) {
                continue;
            }
            let waits_for_pass =
                self.has_nodeloss_rules() && self.is_about_to_halt(now, ZoneKey(key));
            let zone = &mut self.zones[key];
            zone.waits_for_pass = waits_for_pass;
            if waits_for_pass {
                continue;
            }
            let Some((_, node)) = zone.queue.pop_first() else { continue };
            // The token is spent even if the node has recovered or gone meanwhile.
            zone.limiter.spend(now);
            let Some(record) = self.record(node) else { continue };
            (record.queued, record.served) = (None, true);
            if std::mem::take(&mut record.wants_turn) {
                self.actions.push_back(NodeAction::TurnGranted { node });
            }
            if let Some(fault) = self.facts(node).and_then(|facts| Fault::of(facts.ready?)) {
                self.taint(node, fault, Reason::TurnInQueue);
            }
        }
    }

    fn set_pace(&mut self, now: Time, key: ZoneKey, all_down: bool) {
        let zone = &mut self.zones[key.0];
        let health = zone.health;
        if health.nodes == 0 {
            return;
        }
        let pace = if all_down { Pace::AllZonesDown } else { health.pace(self.settings) };
        zone.limiter.set_rate(now, pace.rate(self.settings));
        if std::mem::replace(&mut zone.pace, pace) != pace {
            self.actions.push_back(NodeAction::PaceChanged { zone: key, pace, health });
        }
    }

    fn examine(&mut self, now: Time, node: NodeKey) {
        let (settings, nodeloss_rules, reads_leases) =
            (self.settings, self.has_nodeloss_rules(), self.reads_leases);
        let Some(record) = self.nodes.get_mut(node.0).and_then(Option::as_mut) else { return };
        if record.deleted {
            (record.health, record.presumed_lost) = (None, false);
            return self.reindex(node);
        }
        let first_seen = record.health.is_none();
        let health = record
            .health
            .get_or_insert_with(|| Health::first_seen(now, &record.facts, record.lease));
        let Noticed { heard, look_again } =
            health.notice(now, &record.facts, record.lease, settings.rules);
        let before = record.facts.ready;
        let silent = !record.assumed_renewing && now >= health.expires(settings);
        let mut marks_unknown = silent && before != Some(Ready::Unknown);
        record.lease_read = match record.lease_read {
            LeaseRead::Stale if marks_unknown && reads_leases => {
                self.actions.push_back(NodeAction::ReadLease { node });
                LeaseRead::Asked
            }
            LeaseRead::Asked if marks_unknown => LeaseRead::Asked,
            _ => LeaseRead::Stale,
        };
        marks_unknown &= record.lease_read != LeaseRead::Asked;
        if marks_unknown {
            record.facts.ready = Some(Ready::Unknown);
            health.record_marked_unknown(&record.facts);
        }
        let after = record.facts.ready;
        let failed_at = record.facts.ready_changed.filter(|_| first_seen).unwrap_or(now).min(now);
        record.failed_at = after.and_then(Fault::of).map(|_| record.failed_at.unwrap_or(failed_at));
        // By state, but not while a returning kubelet renews its Lease and has yet to post its status.
        let presumed_lost = after == Some(Ready::Unknown)
            && (silent || first_seen || record.presumed_lost && !heard);
        if nodeloss_rules
            && !std::mem::replace(&mut record.presumed_lost, presumed_lost)
            && presumed_lost
        {
            self.unmarked.insert(node);
        }
        let trails =
            marks_unknown && !nodeloss_rules && settings.version.release().taint_trails_verdict;

        if first_seen && !nodeloss_rules {
            self.clear(node, Reason::FirstSeen);
        }
        if marks_unknown {
            self.actions
                .push_back(NodeAction::MarkUnknown { node, never_posted: before.is_none() });
        }
        if let Some(ready) = if trails { before.or(after) } else { after } {
            self.follow_readiness(node, ready);
        }
        // Upstream marks none when the kubelet reports False itself, nor from False to Unknown.
        if marks_unknown && !nodeloss_rules && before == Some(Ready::True) {
            self.actions.push_back(NodeAction::MarkPodsNotReady { node });
        }
        if look_again || trails {
            self.changed.insert(node);
        }
        self.reindex(node);
    }

    fn restart_all_grace_periods(&mut self, now: Time) {
        for node in (0..self.nodes.len()).map(NodeKey) {
            if let Some(health) = self.record(node).and_then(|record| record.health.as_mut()) {
                health.noticed = now;
                self.reindex(node);
            }
        }
    }

    /// Brings the node's expiry, and its part in its zone's counts, up to date.
    fn reindex(&mut self, node: NodeKey) {
        let settings = self.settings;
        let Some(record) = self.record(node) else { return };
        let facts = record.facts;
        let is_judged = facts.ready == Some(Ready::Unknown)
            && (record.presumed_lost || settings.rules == Rules::Upstream);
        let can_expire =
            !record.assumed_renewing && !is_judged && record.lease_read != LeaseRead::Asked;
        let expiry = record.health.filter(|_| can_expire).map(|health| health.expires(settings));
        let counted = (record.health.is_some() && !facts.excluded)
            .then_some((facts.zone, facts.ready == Some(Ready::True)));
        let old_expiry = std::mem::replace(&mut record.expiry, expiry);
        let old_count = std::mem::replace(&mut record.counted, counted);
        if let Some(old) = old_expiry {
            self.expiries.remove(&(old, node));
        }
        self.expiries.extend(expiry.map(|due| (due, node)));
        if let Some((zone, ready)) = old_count {
            let health = &mut self.zone(zone).health;
            health.nodes -= 1;
            health.not_ready -= usize::from(!ready);
        }
        if let Some((zone, ready)) = counted {
            let health = &mut self.zone(zone).health;
            health.nodes += 1;
            health.not_ready += usize::from(!ready);
        }
    }

    fn has_nodeloss_rules(&self) -> bool {
        self.settings.rules == Rules::Nodeloss
    }

    fn touch(&mut self, now: Time, node: NodeKey) {
        self.now = now;
        self.changed.insert(node);
    }

    fn record(&mut self, node: NodeKey) -> Option<&mut Record> {
        self.nodes.get_mut(node.0)?.as_mut()
    }

    fn zone(&mut self, zone: ZoneKey) -> &mut Zone {
        if self.zones.len() <= zone.0 {
            self.zones.resize_with(zone.0 + 1, || Zone::new(self.settings));
        }
        &mut self.zones[zone.0]
    }
}
