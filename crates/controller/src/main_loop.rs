//! The controller's one loop, on one thread: the watches fill the cache, and then each duty acts.

use nodeloss_client::api::{Api, NODE_LEASES, NODES};
use nodeloss_client::clock::Clock;
use nodeloss_client::election::{Election, Leadership};
use nodeloss_client::watch::Change;
use nodeloss_input::stored::StoredNode;
use nodeloss_model::{Span, Time};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;

use crate::cache::{Cache, Update};
use crate::duties::fencing::FencingDuty;
use crate::duties::lifecycle::LifecycleDuty;
use crate::duties::rescue::RescueDuty;
use crate::duties::{Context, Message};
use crate::{Error, Options, Serve, Summary, batching};

const INBOX: usize = 256;
const TIDY_PERIOD: Span = Span::secs(60);

struct Controller<'a> {
    cache: Cache,
    lifecycle: Option<LifecycleDuty<'a>>,
    fencing: Option<FencingDuty<'a>>,
    rescue: Option<RescueDuty<'a>>,
    next_tidy: Time,
}

pub(crate) async fn run(
    options: &Options,
    serve: Serve<'_>,
    stop: impl Future<Output = ()>,
) -> Result<Option<Summary>, Error> {
    let ((inbox, mut messages), clock) = (mpsc::channel(INBOX), Clock::start());
    let context = Context { api: Api::connect(&options.target).await?, clock, inbox };
    let (mut registry, (ready, readiness)) = (Registry::default(), watch::channel(false));
    let mut controller = Controller::start(options, &context, &mut registry);
    serve(registry, readiness).map_err(Error::Serve)?;
    let mut stop = std::pin::pin!(stop);
    let mut leadership = (controller.lifecycle.as_ref())
        .map_or_else(Leadership::default, |duty| duty.election.leadership.clone());
    while controller.lifecycle.as_ref().is_none_or(|duty| duty.fatal.is_none()) {
        let wake = clock.instant_after(controller.act(clock.now()));
        ready.send_replace(controller.is_ready(clock.now()));
        batching::allow_until(controller.is_idle().then(|| wake.into_std()));
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(message) = messages.recv() => controller.take_in(clock.now(), message),
            () = leadership.changed() => {}
            () = sleep_until(wake) => {}
        }
        // Decide on all that has arrived, and not on part of it.
        for _ in 0..messages.len() {
            messages.try_recv().into_iter().for_each(|next| controller.take_in(clock.now(), next));
        }
    }
    tracing::info!("stopping");
    batching::allow_until(None);
    controller.stop(clock.now()).await
}

impl<'a> Controller<'a> {
    fn start(options: &'a Options, context: &Context, registry: &mut Registry) -> Self {
        let lifecycle = (!options.mode.is_alongside())
            .then(|| LifecycleDuty::start(options, context, registry));
        let fencing = (options.fencing.as_ref())
            .map(|fencing| FencingDuty::start(options, fencing, context, registry));
        let rescue = (options.rescue.as_ref())
            .map(|rescue| RescueDuty::start(options, rescue, context, registry));
        context.watch(NODES, None, |change: Change<StoredNode>| {
            Message::Update(Update::Node(change.map(Box::new)))
        });
        context.watch(NODE_LEASES, None, |change| Message::Update(Update::Lease(change)));
        if lifecycle.is_some() {
            let bound = Some("spec.nodeName!=".to_owned());
            context.watch("/api/v1/pods", bound, |change| Message::Update(Update::Pod(change)));
        }
        Self { cache: Cache::new(options), lifecycle, fencing, rescue, next_tidy: Time::MIN }
    }

    fn take_in(&mut self, now: Time, message: Message) {
        let Self { cache, lifecycle, fencing, rescue, .. } = self;
        match (message, lifecycle, fencing) {
            (Message::Update(update), lifecycle, fencing) => {
                fencing.iter().for_each(|duty| duty.see(now, &update, cache));
                rescue.iter_mut().for_each(|duty| duty.see(now, &update));
                let facts = cache.update(update);
                if let Some(duty) = lifecycle {
                    duty.see(now, facts, cache);
                }
            }
            (Message::Lifecycle(message), Some(duty), _) => duty.take_in(now, message, cache),
            (Message::Fencing(message), _, Some(duty)) => duty.take_in(now, message, cache),
            (Message::Rescue(message), ..) => {
                if let Some(duty) = rescue {
                    duty.take_in(now, message, cache);
                }
            }
            // Only a duty that runs sends itself messages.
            _ => {}
        }
    }

    /// Does what is due, and returns when to look again.
    fn act(&mut self, now: Time) -> Time {
        if now >= self.next_tidy && self.lifecycle.as_ref().is_none_or(|duty| duty.is_idle()) {
            self.next_tidy = now + TIDY_PERIOD;
            self.cache.tidy(|node| self.lifecycle.as_ref().is_some_and(|duty| duty.knows_of(node)));
        }
        // A leader with no view of the cluster would keep a better candidate waiting.
        if let Some(duty) = self.fencing.as_mut().filter(|_| self.cache.has_nodes_and_leases()) {
            duty.election.enter();
        }
        let wake = self.lifecycle.as_mut().and_then(|duty| duty.act(now, &self.cache));
        let rescue = self.rescue.as_mut().map(|duty| duty.act(now, &self.cache));
        wake.into_iter().chain(rescue).fold(now + TIDY_PERIOD, Time::min)
    }

    /// Whether no list, answer or fence is awaited, so that heartbeats may gather.
    fn is_idle(&self) -> bool {
        self.cache.is_listed()
            && self.lifecycle.as_ref().is_none_or(LifecycleDuty::is_idle)
            && self.fencing.as_ref().is_none_or(FencingDuty::is_idle)
            && self.rescue.as_ref().is_none_or(RescueDuty::is_idle)
    }

    fn is_ready(&self, now: Time) -> bool {
        match &self.lifecycle {
            Some(duty) => duty.is_ready(now, &self.cache),
            None => {
                self.fencing.as_ref().is_none_or(|duty| duty.is_ready(&self.cache))
                    && self.rescue.as_ref().is_none_or(|duty| duty.is_ready(now, &self.cache))
            }
        }
    }

    async fn stop(mut self, now: Time) -> Result<Option<Summary>, Error> {
        let outcome = self.lifecycle.as_mut().map_or(Ok(None), |duty| match duty.fatal {
            Some(why) => Err(Error::Refused(format!("{why}; start the controller again"))),
            None => Ok(duty.summary(now, &self.cache)),
        });
        let leave = async |election: Option<Election>| {
            if let Some(election) = election {
                election.leave().await;
            }
        };
        tokio::join!(
            leave(self.lifecycle.map(|duty| duty.election)),
            leave(self.fencing.map(|duty| duty.election)),
            leave(self.rescue.map(|duty| duty.election)),
        );
        outcome
    }
}
