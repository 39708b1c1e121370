//! The controller's rescue. Every replica is a witness, and the leader acts on what they all report.
//!
//! It keeps no pods in memory: a node's pods are read when that node is found unreachable.

mod leader;
mod metrics;
mod reading;
mod witness;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nodeloss_client::api::{Failure, SYSTEM_LEASES};
use nodeloss_client::bucket::Bucket;
use nodeloss_client::election::{Election, Timing};
use nodeloss_client::events::Events;
use nodeloss_client::watch::Change;
use nodeloss_engine::rescue::{NodeFacts, Nodes, Outcome, Probe, Reports, Rescuer, Witness, Write};
use nodeloss_input::declaration::Declaration;
use nodeloss_input::holds::{self, Holds};
use nodeloss_input::stored::{StoredLease, StoredNode};
use nodeloss_input::witnesses;
use nodeloss_model::{RESCUER_LEASE, Span, Text, Time, WITNESS_LEASE};
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::Context;
use super::Message::Rescue as ToRescue;
use crate::Options;
use crate::cache::{Cache, Update};
use metrics::Metrics;
use reading::Read;
pub use witness::Network;

const TICK: Span = Span(100);
/// Between reads of the reports and the holds, while a silence is recent and while none is.
const QUICK_POLL: Span = Span(200);
const SLOW_POLL: Span = Span::secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a controller needs to rescue.
#[derive(Debug, Clone)]
pub struct Rescue {
    /// The node that it runs on.
    pub host: Text,
    pub network: Network,
}

pub enum Message {
    Probed(Probe, Outcome),
    Reported(Result<(), Failure>),
    Polled(Result<Box<Polled>, Failure>),
    /// Each with the term of leadership that asked for it.
    Read(u64, Text, Result<Box<Read>, Failure>),
    Written(u64, Text, Write, Result<(), Failure>),
}

pub struct Polled {
    sent: Time,
    reports: Option<StoredLease>,
    holds: Option<StoredLease>,
}

pub struct RescueDuty<'a> {
    options: &'a Options,
    rescue: &'a Rescue,
    context: Context,
    pub election: Election,
    events: Events,
    metrics: Metrics,
    nodes: Nodes,
    witness: Witness,
    reports: Reports,
    /// The UIDs of the Nodes under a hold.
    held: BTreeSet<Text>,
    /// `None` on standby.
    rescuer: Option<Rescuer<'a>>,
    term: u64,
    /// By node: the reading that its writes rest on.
    readings: BTreeMap<Text, Box<Read>>,
    bucket: Bucket,
    writes_in_flight: usize,
    is_reporting: bool,
    is_urgent: bool,
    next_tick: Time,
    /// [`Time::MAX`] while one is under way.
    next_poll: Time,
    /// By subject: the trouble that was last logged.
    warned: BTreeMap<&'static str, String>,
}

impl<'a> RescueDuty<'a> {
    pub fn start(
        options: &'a Options,
        rescue: &'a Rescue,
        context: &Context,
        registry: &mut Registry,
    ) -> Self {
        // The leader may be on the very node that dies, so a standby takes over in half the time.
        let timing = options.election.map(|timing| Timing {
            lease_duration: timing.lease_duration / 2,
            renew_deadline: timing.renew_deadline / 2,
            retry_period: timing.retry_period / 2,
        });
        let election = Election::new(RESCUER_LEASE, &context.api, timing, Declaration::rescue());
        let id = format!("{:016x}", fastrand::u64(..));
        Self {
            options,
            rescue,
            context: context.clone(),
            events: Events::start(context.api.clone(), election.leadership.clone()),
            election,
            metrics: Metrics::new(registry),
            nodes: Nodes::new(options.settings.heartbeat_interval),
            witness: Witness::new(id.into(), rescue.host.clone()),
            reports: Reports::default(),
            held: BTreeSet::new(),
            rescuer: None,
            term: 0,
            readings: BTreeMap::new(),
            bucket: Bucket::new(&options.settings, context.clock.now()),
            writes_in_flight: 0,
            is_reporting: false,
            is_urgent: false,
            next_tick: Time::MIN,
            next_poll: Time::MIN,
            warned: BTreeMap::new(),
        }
    }

    pub fn see(&mut self, now: Time, update: &Update) {
        match update {
            Update::Node(Change::Listed(stored) | Change::Applied(stored)) => {
                self.nodes.handle_node(now, &stored.node.name, self.facts(stored))
            }
            Update::Lease(Change::Listed(lease) | Change::Applied(lease)) => {
                self.see_lease(now, &lease.identity.name.name, Some(lease))
            }
            Update::Lease(Change::Deleted(lease)) => self.see_lease(now, &lease.name.name, None),
            _ => {}
        }
    }

    pub fn take_in(&mut self, now: Time, message: Message, cache: &Cache) {
        match message {
            Message::Probed(probe, outcome) => {
                return self.witness.handle_outcome(now, &probe, outcome);
            }
            Message::Reported(result) => return self.reported(result),
            Message::Polled(polled) => self.polled(now, polled, cache),
            Message::Read(term, node, read) => self.take_reading(now, term, node, read),
            Message::Written(term, node, write, result) => {
                self.written(now, term, &node, write, result)
            }
        }
        self.next_tick = now;
    }

    /// Does what is due, and returns when more will be.
    pub fn act(&mut self, now: Time, cache: &Cache) -> Time {
        if !cache.has_nodes_and_leases() {
            return Time::MAX;
        } else if now < self.next_tick {
            return self.next_tick;
        }
        (self.next_tick, self.is_urgent) = (now + TICK, self.nodes.is_any_urgent(now));
        self.election.enter();
        if now >= self.next_poll {
            self.poll(now);
        }
        self.probe_and_report(now);
        self.lead(now);
        self.next_tick
    }

    pub fn is_idle(&self) -> bool {
        !self.is_urgent && self.writes_in_flight == 0
    }

    pub fn is_ready(&self, now: Time, cache: &Cache) -> bool {
        cache.has_nodes_and_leases() && self.nodes.is_in_contact(now)
    }

    fn facts(&self, stored: &StoredNode) -> NodeFacts {
        let addresses = self.rescue.network.addresses(&stored.addresses);
        let facts = NodeFacts::new(&stored.node, addresses, stored.has_rescue_annotation);
        match self.options.mode.writes() {
            true => facts,
            // Another controller's rescue is none of a dry run's business.
            false => NodeFacts { is_tainted: false, is_annotated: false, ..facts },
        }
    }

    fn see_lease(&mut self, now: Time, node: &Text, lease: Option<&StoredLease>) {
        let duration = lease.and_then(|lease| lease.seconds).map(Span::secs);
        self.nodes.handle_lease(now, node, lease.and_then(|lease| lease.renewed), duration);
    }

    /// These are read and not watched, since a watch can be stale without showing it.
    fn poll(&mut self, sent: Time) {
        self.next_poll = Time::MAX;
        let api = self.context.api.clone();
        self.context.spawn(async move {
            let find = |name| api.find::<StoredLease>(format!("{SYSTEM_LEASES}/{name}"));
            let both = async { tokio::try_join!(find(WITNESS_LEASE), find(holds::LEASE)) };
            let answer = timeout(REQUEST_TIMEOUT, both).await.map_err(Failure::other).flatten();
            let polled = answer.map(|(reports, holds)| Box::new(Polled { sent, reports, holds }));
            ToRescue(Message::Polled(polled))
        });
    }

    fn polled(&mut self, now: Time, polled: Result<Box<Polled>, Failure>, cache: &Cache) {
        let read = polled.and_then(|polled| {
            let holds = polled.holds.as_ref().map_or_else(|| Ok(Holds::default()), Holds::of);
            Ok((holds.map_err(Failure::other)?, polled))
        });
        self.next_poll = now + if self.is_urgent && read.is_ok() { QUICK_POLL } else { SLOW_POLL };
        let trouble = read.as_ref().err().map(Failure::to_string);
        self.warn("cannot read the witnesses' reports and the holds; rescue is paused", trouble);
        self.nodes.retain(|name| cache.identity_of(name).is_some());
        if let Ok((holds, polled)) = read {
            let reports = polled.reports.as_ref().map(|lease| witnesses::read(&lease.annotations));
            self.nodes.handle_contact(now, polled.sent);
            self.reports.handle_read(now, polled.sent, reports.unwrap_or_default());
            let lasting = holds.holds.values().filter(|hold| hold.until(now).is_some());
            self.held = lasting.map(|hold| hold.uid.as_str().into()).collect();
            self.acknowledge_holds(now, polled.holds.as_ref(), cache);
        }
        self.show_witnesses(now);
    }

    /// Logs a trouble when it begins, and when it changes.
    fn warn(&mut self, subject: &'static str, trouble: Option<String>) {
        match trouble {
            None => drop(self.warned.remove(subject)),
            Some(detail) if self.warned.get(subject) == Some(&detail) => {}
            Some(detail) => {
                tracing::warn!(detail, "{subject}");
                self.warned.insert(subject, detail);
            }
        }
    }
}
