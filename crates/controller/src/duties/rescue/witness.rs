//! Opens the witness's connections, and writes its report.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use nodeloss_client::api::{Api, Failure, Request, SYSTEM_LEASES};
use nodeloss_client::clock::duration;
use nodeloss_engine::rescue::{Outcome, PROBE_TIMEOUT, Probe};
use nodeloss_input::witnesses;
use nodeloss_model::{Text, Time, WITNESS_LEASE, listed};
use serde_json::{Map, Value, json};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{Message, REQUEST_TIMEOUT, RescueDuty, ToRescue};

const NAMES_LOGGED: usize = 10;
/// Stands in for a simulated node's address. Nothing is ever sent to it.
const SIMULATED_ADDRESS: [SocketAddr; 1] =
    [SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 10250)];

/// What lies between a witness and the kubelets.
#[derive(Debug, Clone)]
pub enum Network {
    Real,
    /// For a drill's sandbox, whose kubelets are simulated too. All nodes answer but those named here.
    Simulated(Arc<Mutex<BTreeSet<Text>>>),
}

impl Network {
    pub(super) fn addresses<'a>(&self, real: &'a [SocketAddr]) -> &'a [SocketAddr] {
        if matches!(self, Self::Real) { real } else { &SIMULATED_ADDRESS }
    }

    async fn probe(&self, probe: &Probe) -> Outcome {
        let within = duration(PROBE_TIMEOUT);
        let Self::Simulated(stopped) = self else {
            let connected = timeout(within, TcpStream::connect(probe.address)).await;
            return connected.map_or(Outcome::NoAnswer, |result| outcome(result.map(drop)));
        };
        if !stopped.lock().unwrap_or_else(PoisonError::into_inner).contains(&probe.node) {
            return Outcome::Answer;
        }
        sleep(within).await;
        Outcome::NoAnswer
    }
}

fn outcome(connected: io::Result<()>) -> Outcome {
    match connected.map_err(|error| error.kind()) {
        Ok(()) | Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset) => Outcome::Answer,
        Err(ErrorKind::TimedOut | ErrorKind::HostUnreachable) => Outcome::NoAnswer,
        Err(_) => Outcome::LocalError,
    }
}

async fn store(api: &Api, annotations: Map<String, Value>) -> Result<(), Failure> {
    let lease = json!({"metadata": {"name": WITNESS_LEASE, "annotations": annotations}});
    let patch = Request::patch(format!("{SYSTEM_LEASES}/{WITNESS_LEASE}"), lease.clone());
    match api.send(patch).await {
        Err(Failure::NotFound) => api.send(Request::post(SYSTEM_LEASES.to_owned(), lease)).await,
        answer => answer,
    }
    .map(drop)
}

impl RescueDuty<'_> {
    pub(super) fn probe_and_report(&mut self, now: Time) {
        for probe in self.witness.poll_probes(now, &self.nodes) {
            let network = self.rescue.network.clone();
            self.context.spawn(async move {
                let outcome = network.probe(&probe).await;
                ToRescue(Message::Probed(probe, outcome))
            });
        }
        if self.is_reporting || !self.nodes.is_in_contact(now) {
            return;
        }
        let Some(report) = self.witness.poll_report(now, &self.nodes) else { return };
        let abandoned = self.reports.abandoned(now).map(|id| (witnesses::key(id), Value::Null));
        let own = (witnesses::key(&report.id), json!(witnesses::write(&report)));
        let (api, annotations) = (self.context.api.clone(), abandoned.chain([own]).collect());
        self.is_reporting = true;
        self.context.spawn(async move {
            let stored = timeout(REQUEST_TIMEOUT, store(&api, annotations)).await;
            ToRescue(Message::Reported(stored.map_err(Failure::other).flatten()))
        });
    }

    pub(super) fn reported(&mut self, result: Result<(), Failure>) {
        self.is_reporting = false;
        if result.is_ok() {
            self.witness.handle_reported();
        }
        // Another witness has just made the Lease.
        let failure = result.err().filter(|failure| !matches!(failure, Failure::Conflict));
        self.warn("cannot write this witness's report", failure.map(|it| it.to_string()));
    }

    pub(super) fn show_witnesses(&mut self, now: Time) {
        let hosts = self.reports.hosts(now).filter(|host| self.nodes.facts(host).is_some());
        let witnesses = hosts.collect::<BTreeSet<_>>().len() as i64;
        if self.metrics.witnesses.get() != witnesses {
            tracing::info!(
                witnesses,
                "the number of nodes with a witness changed; a rescue needs two"
            );
        }
        self.metrics.witnesses.set(witnesses);
        let not_reached = Vec::from_iter(self.witness.not_reached());
        self.metrics.not_reached.set(not_reached.len() as i64);
        let names = Some(listed(not_reached, NAMES_LOGGED)).filter(|names| !names.is_empty());
        self.warn(
            "this witness cannot reach the kubelets of some nodes, so it cannot judge their loss",
            names,
        );
        let host = &self.rescue.host;
        let stray = self.nodes.facts(host).is_none().then(|| host.to_string());
        self.warn("NODE_NAME is no node of this cluster, so this witness does not count", stray);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_far_end_can_give_an_answer_or_withhold_one() {
        use ErrorKind::*;
        let kinds = [
            ConnectionRefused,
            HostUnreachable,
            NetworkUnreachable,
            PermissionDenied,
            AddrNotAvailable,
        ];
        let [reset, unreachable, local @ ..] = kinds.map(|kind| outcome(Err(kind.into())));
        assert_eq!((reset, unreachable), (Outcome::Answer, Outcome::NoAnswer));
        assert_eq!(local, [Outcome::LocalError; 3]);
    }
}
