//! What a loss does to a Service (`k8s.io/endpointslice`, `pkg/proxy/topology.go`).

use std::collections::BTreeSet;

use nodeloss_model::{Exposure, Name, Service, Time};

use super::census::{Census, Counts, State};
use super::report::{External, Lasting, ServiceForecast};
use super::windows::lasting;
use super::world::World;
use crate::index::{NodeId, PodId};
use crate::node_state::Kubelet;

/// The endpoints that get new connections, and how many of those are dead.
fn in_use(service: &Service, counts: Counts) -> (usize, usize) {
    let (all, dead) = match counts.get(State::Ready) {
        _ if service.publishes_not_ready => (State::Listed, State::ListedButDead),
        0 if !service.headless => (State::Draining, State::DrainingButDead),
        _ => (State::Ready, State::ReadyButDead),
    };
    (counts.get(all), counts.get(dead))
}

/// `censuses` count the Service's `pods`, in each run. `None` if it comes to no harm.
pub(super) fn service(
    world: &World<'_>,
    name: &Name,
    service: &Service,
    pods: &[PodId],
    censuses: &[Census],
) -> Option<ServiceForecast> {
    let mut before = Counts::default();
    pods.iter().for_each(|pod| before += Counts::of_unchanged(world.index, *pod));
    let (endpoints, _) = in_use(service, before);
    let time_while = |holds: &dyn Fn((usize, usize)) -> bool| match censuses {
        [] => Lasting::NOT_AT_ALL,
        _ => lasting(
            censuses
                .iter()
                .map(|census| census.time_while(|counts| holds(in_use(service, counts)))),
        ),
    };
    let uses = censuses.iter().flat_map(Census::counts).map(|counts| in_use(service, counts));
    let dead_share = uses.map(|(all, dead)| dead as f64 / all.max(1) as f64).fold(0.0, f64::max);
    let forecast = ServiceForecast {
        name: name.to_string(),
        endpoints,
        dead_share: (dead_share * 1000.0).round() / 1000.0,
        dead_for: time_while(&|(_, dead)| dead > 0),
        empty_for: time_while(&|(all, _)| all == 0),
        publishes_not_ready: service.publishes_not_ready,
        external: external(world, service, pods),
    };
    let is_harmed = [forecast.dead_for, forecast.empty_for] != [Lasting::NOT_AT_ALL; 2]
        || forecast.external.is_some_and(|external| external.lost_backends > 0);
    is_harmed.then_some(forecast)
}

/// A load balancer's nodes do not depend on their readiness (`stableNodeSetPredicates` in
/// `k8s.io/cloud-provider/controllers/service`), so only its own health check drops a dead one.
fn external(world: &World<'_>, service: &Service, pods: &[PodId]) -> Option<External> {
    let provider = world.index.settings.provider;
    // Straight to its pods, it follows the Service's endpoints and no node.
    if service.exposure == Exposure::Internal || service.direct_to_pods {
        return None;
    }
    let (index, load_balancer) = (world.index, service.exposure == Exposure::LoadBalancer);
    let mut backends: BTreeSet<NodeId> = if service.local_traffic {
        let serves = |pod: &&PodId| {
            service.publishes_not_ready || index.pod(**pod).ready && !index.pod(**pod).terminating
        };
        pods.iter().filter(serves).filter_map(|pod| index.node_of(*pod)).collect()
    } else {
        (0..index.cluster.nodes.len()).collect()
    };
    backends.retain(|node| {
        let node = index.node(*node);
        let is_left_out = node
            .labels
            .get("node.kubernetes.io/exclude-from-external-load-balancers")
            .is_some()
            || node.taints.iter().any(|(taint, _)| &*taint.key == "ToBeDeletedByClusterAutoscaler");
        !(load_balancer && is_left_out)
    });
    let stops = |node: &&NodeId| {
        let history = world.cast.slot_of(**node).map(|slot| &world.courses()[0].histories[slot]);
        history
            .and_then(|history| history.when(Time::ZERO, |state| state.kubelet == Kubelet::Silent))
            .is_some()
    };
    let lost_backends = backends.iter().filter(stops).count();
    Some(External {
        load_balancer,
        local: service.local_traffic,
        backends: backends.len(),
        lost_backends,
        drops_unready: load_balancer && provider.drops_unready_nodes,
    })
}
