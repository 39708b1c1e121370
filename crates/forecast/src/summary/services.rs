//! What a loss does to a Service's endpoints (`k8s.io/endpointslice`, `pkg/proxy/topology.go`).

use nodeloss_model::Service;

use super::values::Lasting;
use super::{Counts, ReplicaCounts, State};

pub(crate) struct Traffic {
    pub endpoints: usize,
    /// The most of its endpoints, from 0 to 1, that are dead at once.
    pub dead_share: f64,
    pub dead_for: Lasting,
    pub empty_for: Lasting,
}

/// `before` counts the Service's pods in the dump, and `trials` count them through each trial.
pub(crate) fn traffic(service: &Service, before: Counts, trials: &[ReplicaCounts]) -> Traffic {
    let time_while = |holds: fn((usize, usize)) -> bool| match trials {
        [] => Lasting::NOT_AT_ALL,
        _ => Lasting::over(
            trials.iter().map(|trial| trial.time_while(|counts| holds(in_use(service, counts)))),
        ),
    };
    let uses = trials.iter().flat_map(ReplicaCounts::all).map(|counts| in_use(service, counts));
    Traffic {
        endpoints: in_use(service, before).0,
        dead_share: uses.map(|(all, dead)| dead as f64 / all.max(1) as f64).fold(0.0, f64::max),
        dead_for: time_while(|(_, dead)| dead > 0),
        empty_for: time_while(|(all, _)| all == 0),
    }
}

/// The endpoints that get new connections, and how many of those are dead.
fn in_use(service: &Service, counts: Counts) -> (usize, usize) {
    let (all, dead) = match counts.get(State::Ready) {
        _ if service.publishes_not_ready => (State::Listed, State::ListedButDead),
        0 if !service.headless => (State::Draining, State::DrainingButDead),
        _ => (State::Ready, State::ReadyButDead),
    };
    (counts.get(all), counts.get(dead))
}
