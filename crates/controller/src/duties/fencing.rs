//! The controller's fencing. The cache says which node is due; its fence then reads all afresh.

mod leader;
mod metrics;
mod monitor;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nodeloss_client::api::Failure;
use nodeloss_client::election::Election;
use nodeloss_client::events::Events;
use nodeloss_client::watch::Change;
use nodeloss_engine::fencing::{Attempt, FenceQueue, Heartbeats, PendingOff, Policy};
use nodeloss_input::declaration::Declaration;
use nodeloss_input::holds::Holds;
use nodeloss_input::stored::{Identity, StoredLease};
use nodeloss_model::{FENCER_LEASE, Text, Time};
use prometheus_client::registry::Registry;
use tokio::time::{sleep, timeout};

use super::Context;
use super::Message::Fencing as ToFencing;
use crate::Options;
use crate::cache::{Cache, Update};
use crate::fencing::Fencing;
use crate::fencing::records::Records;
use crate::fencing::target::Base;
use metrics::Metrics;

const POLL_PERIOD: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Message {
    Polled(Result<Box<Polled>, Failure>),
    Attempted(Identity, Attempt),
    Monitor(monitor::Report),
}

pub struct Polled {
    sent: Time,
    records: Records,
    holds: (Holds, Option<StoredLease>),
}

pub struct FencingDuty<'a> {
    options: &'a Options,
    fencing: &'a Fencing,
    context: Context,
    base: Arc<Base>,
    pub election: Election,
    events: Events,
    metrics: Metrics,
    is_on_duty: bool,
    queue: FenceQueue,
    /// By UID: what was last said of a node that is due and not fenced.
    blocked: BTreeMap<Text, String>,
    /// By UID, for each node that has progress stored.
    pending_offs: BTreeMap<Text, PendingOff>,
    monitor: monitor::Monitor,
    last_error: Option<String>,
}

async fn poll(base: Arc<Base>, context: Context) {
    loop {
        let sent = base.clock.now();
        let both = async { tokio::try_join!(Records::read(&base.api), base.holds()) };
        let answer = timeout(POLL_TIMEOUT, both).await.map_err(Failure::other).flatten();
        let polled = answer.map(|(records, holds)| Box::new(Polled { sent, records, holds }));
        drop(context.inbox.send(ToFencing(Message::Polled(polled))).await);
        sleep(POLL_PERIOD).await;
    }
}

impl<'a> FencingDuty<'a> {
    pub fn start(
        options: &'a Options,
        fencing: &'a Fencing,
        context: &Context,
        registry: &mut Registry,
    ) -> Self {
        let Policy { after, most_down_percent, most_fenced, .. } = fencing.policy;
        let declared = Declaration::fencing(&fencing.config, after, most_down_percent, most_fenced);
        let election = Election::new(FENCER_LEASE, &context.api, options.election, declared);
        let base = Arc::new(Base {
            target: options.target.clone(),
            api: context.api.clone(),
            clock: context.clock,
            settings: options.settings.clone(),
            heartbeats: Mutex::new(Heartbeats::watched()),
            reports: Mutex::default(),
            leadership: election.leadership.clone(),
            is_controller: true,
            tell: |node, text| tracing::info!(node, step = text, "fencing"),
        });
        tokio::spawn(poll(base.clone(), context.clone()));
        Self {
            options,
            fencing,
            context: context.clone(),
            base,
            events: Events::start(context.api.clone(), election.leadership.clone()),
            election,
            metrics: Metrics::new(registry),
            is_on_duty: false,
            queue: FenceQueue::default(),
            blocked: BTreeMap::new(),
            pending_offs: BTreeMap::new(),
            monitor: monitor::Monitor::default(),
            last_error: None,
        }
    }

    /// Any change is a sign of life, even one that the cache ignores for its resource version.
    pub fn see(&self, now: Time, update: &Update, cache: &Cache) {
        let mut heartbeats = self.base.heartbeats();
        match update {
            Update::Node(Change::Listed(stored) | Change::Applied(stored)) => {
                heartbeats.handle_node(now, &stored.node)
            }
            Update::Node(Change::Deleted(node)) => heartbeats.forget(&node.name.name),
            Update::Lease(Change::Listed(lease) | Change::Applied(lease)) => {
                heartbeats.handle_lease(now, &lease.identity.name.name, lease.renewed);
            }
            Update::Lease(Change::Deleted(lease)) => match cache.identity_of(&lease.name.name) {
                Some(_) => _ = heartbeats.handle_lease(now, &lease.name.name, None),
                None => heartbeats.forget(&lease.name.name),
            },
            _ => {}
        }
    }

    pub fn take_in(&mut self, now: Time, message: Message, cache: &Cache) {
        match message {
            Message::Attempted(node, attempt) => self.attempted(now, &node, attempt),
            Message::Monitor(report) => self.take_report(now, report, cache),
            Message::Polled(Ok(polled)) => {
                self.last_error = None;
                self.base.heartbeats().handle_contact(now, polled.sent);
                self.act(now, &polled, cache);
            }
            Message::Polled(Err(failure)) => {
                let error = failure.to_string();
                self.metrics.leader.set(0);
                if self.last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!(
                        error,
                        "cannot read the stored fences and holds; fencing is paused"
                    );
                }
            }
        }
    }

    /// Whether no fence or check is under way.
    pub fn is_idle(&self) -> bool {
        self.queue.is_idle() && !self.monitor.is_busy
    }

    pub fn is_ready(&self, cache: &Cache) -> bool {
        cache.has_nodes_and_leases() && self.last_error.is_none()
    }
}
