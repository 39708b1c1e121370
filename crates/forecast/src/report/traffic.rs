//! The row of a Service: its endpoints, and the nodes that take its traffic from outside.

use std::collections::BTreeSet;

use nodeloss_index::Kubelet;
use nodeloss_model::{Exposure, Name, NodeId, PodId, Service, Time};

use super::json::{External, ServiceForecast};
use crate::pods::ResolvedScenario;
use crate::summary::values::Lasting;
use crate::summary::{Counts, ReplicaCounts, Traffic, traffic};

/// `trials` count the Service's `pods`. `None` if it comes to no harm.
pub(super) fn service_row(
    scenario: &ResolvedScenario<'_>,
    name: &Name,
    service: &Service,
    pods: &[PodId],
    trials: &[ReplicaCounts],
) -> Option<ServiceForecast> {
    let before = Counts::of_dumped(pods.iter().map(|pod| scenario.index.pod(*pod)));
    let Traffic { endpoints, dead_share, dead_for, empty_for } = traffic(service, before, trials);
    let external = external(scenario, service, pods);
    let is_harmed = [dead_for, empty_for] != [Lasting::NOT_AT_ALL; 2]
        || external.is_some_and(|external| external.lost_backends > 0);
    is_harmed.then(|| ServiceForecast {
        name: name.to_string(),
        endpoints,
        dead_share: (dead_share * 1000.0).round() / 1000.0,
        dead_for,
        empty_for,
        publishes_not_ready: service.publishes_not_ready,
        external,
        importance: (pods.iter())
            .map(|pod| scenario.baseline.importances.of(scenario.index.workload_id(*pod)))
            .min()
            .unwrap_or_default(),
    })
}

/// A load balancer's nodes do not depend on their readiness (`stableNodeSetPredicates` in
/// `k8s.io/cloud-provider/controllers/service`), so only its own health check drops a dead one.
fn external(
    scenario: &ResolvedScenario<'_>,
    service: &Service,
    pods: &[PodId],
) -> Option<External> {
    let provider = scenario.index.settings.provider;
    // Straight to its pods, it follows the Service's endpoints and no node.
    if service.exposure == Exposure::Internal || service.direct_to_pods {
        return None;
    }
    let (index, load_balancer) = (scenario.index, service.exposure == Exposure::LoadBalancer);
    let mut backends: BTreeSet<NodeId> = if service.local_traffic {
        let serves = |pod: &&PodId| {
            service.publishes_not_ready || index.pod(**pod).ready && !index.pod(**pod).terminating
        };
        pods.iter().filter(serves).filter_map(|pod| index.node_of(*pod)).collect()
    } else {
        index.node_ids().collect()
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
        let timeline = scenario
            .affected
            .position_of(**node)
            .map(|position| &scenario.nodes.trials[0].timelines[position]);
        timeline
            .and_then(|timeline| {
                timeline.when(Time::ZERO, |state| state.kubelet == Kubelet::Silent)
            })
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
