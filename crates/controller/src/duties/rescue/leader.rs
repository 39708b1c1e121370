//! Carries out the rescuer's jobs, and says what came of them.

use nodeloss_client::api::Failure;
use nodeloss_engine::rescue::{Job, Notice, Reading, Rescuer, Write};
use nodeloss_engine::{Fault, Stay, stay};
use nodeloss_input::holds::ACKNOWLEDGED_FOR_FENCING;
use nodeloss_input::stored::{Identity, StoredLease};
use nodeloss_model::{Name, Span, Text, Time};

use super::reading::{self, Read};
use super::{Message, RescueDuty, ToRescue, writes};
use crate::Mode;
use crate::cache::Cache;
use crate::events::Reason;

const MOST_IN_FLIGHT: usize = 16;

impl RescueDuty<'_> {
    pub(super) fn lead(&mut self, now: Time) {
        let leads = self.election.leadership.is_held();
        if self.rescuer.is_some() != leads {
            tracing::info!(leads, writes = self.options.mode.writes(), "rescue leadership changed");
            self.rescuer = leads.then(|| Rescuer::new(now, &self.options.settings, &self.nodes));
            self.term += 1;
        }
        let is_able = leads && self.options.mode.writes() && self.nodes.is_in_contact(now);
        self.metrics.leader.set(is_able.into());
        self.metrics.show_obstacles(self.rescuer.iter().flat_map(Rescuer::obstacles));
        let Some(rescuer) = &mut self.rescuer else { return self.readings.clear() };
        let is_throttled = self.bucket.next_token() > now;
        let most_writes = if is_throttled { 0 } else { MOST_IN_FLIGHT - self.writes_in_flight };
        let jobs = rescuer.poll_jobs(now, (&self.nodes, &self.reports), &self.held, most_writes);
        let notices = Vec::from_iter(std::iter::from_fn(|| rescuer.poll_notice()));
        self.readings.retain(|node, _| rescuer.is_at_work(node));
        notices.into_iter().for_each(|notice| self.announce(notice));
        for job in jobs {
            match job {
                Job::Read { node, with_peers } => self.start_reading(node, with_peers),
                Job::Write { node, write, until } => self.start_write(now, node, write, until),
            }
        }
    }

    fn start_reading(&self, node: Text, with_peers: bool) {
        let (context, settings, term) =
            (self.context.clone(), self.options.settings.clone(), self.term);
        self.context.spawn(async move {
            let read =
                reading::read((&context.api, context.clock), &settings, &node, with_peers).await;
            ToRescue(Message::Read(term, node, read.map(Box::new)))
        });
    }

    pub(super) fn take_reading(
        &mut self,
        now: Time,
        term: u64,
        node: Text,
        read: Result<Box<Read>, Failure>,
    ) {
        if term != self.term {
            return;
        }
        let read = read.inspect_err(|failure| self.note_failure(now, &node, failure)).ok();
        let reading = read.map(|read| {
            self.see_lease(now, &node, read.lease.as_ref());
            let pods = read.pods.iter().map(|(_, state)| state.clone()).collect();
            let reading = Reading { at: read.at, node: self.facts(&read.node), pods };
            self.readings.insert(node.clone(), read);
            reading
        });
        if let Some(rescuer) = &mut self.rescuer {
            rescuer.handle_reading(now, &node, reading);
        }
    }

    fn start_write(&mut self, now: Time, node: Text, write: Write, until: Time) {
        let request = self.readings.get(&node).and_then(|read| read.request(&write, now));
        let (context, leadership) = (self.context.clone(), self.election.leadership.clone());
        let (term, is_dry_run) = (self.term, !self.options.mode.writes());
        self.writes_in_flight += 1;
        self.bucket.spend(now);
        self.context.spawn(async move {
            // It is decided afresh, as after a conflict.
            let is_fresh = || (context.clock.now() <= until).then_some(()).ok_or(Failure::Conflict);
            let result = match request {
                None => Err(Failure::NotFound),
                Some(_) if is_dry_run => Ok(()),
                Some(request) => {
                    let may_send = || leadership.require().and_then(|()| is_fresh());
                    writes::send(&context.api, &write, request, may_send).await
                }
            };
            ToRescue(Message::Written(term, node, write, result))
        });
    }

    pub(super) fn written(
        &mut self,
        now: Time,
        term: u64,
        node: &Text,
        write: Write,
        result: Result<(), Failure>,
    ) {
        self.writes_in_flight -= 1;
        match (&result, self.readings.get(node)) {
            (Ok(()), Some(read)) if self.options.mode.writes() => self.report(&write, read),
            (Ok(()), Some(read)) => self.report_dry_run(now, &write, read),
            (Ok(()), None) => {}
            (Err(failure), _) => self.note_failure(now, node, failure),
        }
        if let Some(rescuer) = self.rescuer.as_mut().filter(|_| term == self.term) {
            rescuer.handle_written(now, node, write, result.is_ok());
        }
    }

    fn note_failure(&mut self, now: Time, node: &str, failure: &Failure) {
        if let Failure::Other { cause, retry_after, .. } = failure {
            tracing::warn!(
                node,
                error = cause,
                "rescue request failed; will retry if it is still needed"
            );
            self.metrics.failed_requests.inc();
            self.bucket.pause_until(now + *retry_after);
        }
    }

    fn report(&self, write: &Write, read: &Read) {
        let about = read.pod(write).map_or(&read.node.identity, |pod| &pod.identity);
        let (node, pod) =
            (&*read.node.node.name, read.pod(write).map(|it| it.identity.name.to_string()));
        let (text, action, reason) = match write {
            Write::Taint => {
                ("rescuing: no witness can reach the node", "tainted", Some(Reason::Rescuing))
            }
            Write::Mark(_) => ("rescue marked the pod not Ready", "marked", None),
            Write::Delete(_) => ("rescue deleted the pod", "deleted", Some(Reason::Rescued)),
            Write::Untaint => (
                "rescue undone: the node renews its Lease",
                "untainted",
                Some(Reason::RescueUndone),
            ),
            Write::Restore(_) => {
                ("rescue marked the pod Ready again", "restored", Some(Reason::ReadyAgain))
            }
            Write::RemoveAnnotation => return,
        };
        tracing::info!(node, pod, "{text}");
        self.metrics.count(action);
        if let Some(reason) = reason {
            self.events.record(reason.event(about));
        }
    }

    /// `sooner` is by how much this comes before the ordinary rules would do the same, at least.
    fn report_dry_run(&self, now: Time, write: &Write, read: &Read) {
        let (node, pod) = (&*read.node.node.name, read.pod(write));
        let toleration =
            match pod.map(|it| stay(&it.pod.spec.tolerations, [Fault::Unreachable.taint()])) {
                Some(Stay::For { span, .. }) => span,
                _ => Span::ZERO,
            };
        let (text, waits) = match write {
            Write::Taint => ("would rescue the node", Span::ZERO),
            Write::Mark(_) => ("would mark the pod not Ready", Span::ZERO),
            Write::Delete(_) => ("would delete the pod", toleration),
            _ => return,
        };
        let unknown = self.nodes.quiet_since(node).unwrap_or(now) + self.options.settings.grace;
        let sooner = Span::secs((unknown + waits - now).0.max(0) / 1000);
        let pod = pod.map(|it| it.identity.name.to_string());
        tracing::info!(node, pod, %sooner, "{text}");
        if *write == Write::Taint {
            self.metrics.dry_runs.inc();
        }
    }

    fn announce(&self, notice: Notice) {
        let writes = self.options.mode.writes();
        match notice {
            Notice::Blocked(node, obstacle) => {
                tracing::warn!(node = &*node, why = obstacle.to_string(), "not rescued");
                // A slow API server makes many nodes late at once, and needs no more work.
                if let Some(facts) =
                    self.nodes.facts(&node).filter(|_| writes && obstacle.is_about_the_node())
                {
                    let (name, uid) = (Name::new("", &node), facts.uid.clone());
                    let about = Identity { name, uid, version: String::new() };
                    self.events.record(Reason::NotRescued(obstacle).event(&about));
                }
            }
            Notice::LastPodsLeft(node, pods) => tracing::warn!(
                node = &*node,
                pods,
                "several nodes went silent together, so rescue leaves the pods that have no Ready peer elsewhere"
            ),
            Notice::Returned(node) if !writes => {
                tracing::warn!(node = &*node, "would undo the rescue: the node renews its Lease")
            }
            Notice::Returned(_) => {}
        }
    }

    /// Beside the built-in controllers, and with no fencing, nothing else would.
    pub(super) fn acknowledge_holds(&self, now: Time, lease: Option<&StoredLease>, cache: &Cache) {
        let is_its_job = self.options.mode == Mode::Alongside
            && self.options.fencing.is_none()
            && self.rescuer.is_some();
        let acknowledge = |lease| {
            crate::holds::acknowledgement(now, lease, ACKNOWLEDGED_FOR_FENCING, |name| {
                cache.identity_of(name)
            })
        };
        if let Some(request) = lease.filter(|_| is_its_job).and_then(acknowledge) {
            let api = self.context.api.clone();
            tokio::spawn(async move { drop(api.send(request).await) });
        }
    }
}
