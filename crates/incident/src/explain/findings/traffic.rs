//! Readiness that misleads: Ready on a lost node, and unready on a recovered one.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use nodeloss_model::{Name, Ready, Span};
use nodeloss_model::{PodId, Rules, count, listed};

use super::{Findings, Scope, agreeing, selected_by};
use crate::Stamp;
use crate::explain::{FindingKind, NodeState};

/// A kubelet that has returned looks over its pods' statuses every 10 s.
const RESYNC: Span = Span::secs(30);
/// A controller that is working off a large loss can mark a pod this long after its node is back.
const SLOW_PASS: Span = Span::secs(15 * 60);

impl Findings<'_> {
    pub(super) fn look_at_traffic(&mut self) {
        self.served_on_lost_nodes();
        self.unready_on_recovered_nodes();
    }

    fn served_on_lost_nodes(&mut self) {
        let (observation, analysis, index) =
            (self.observation, self.analysis, &self.observation.index);
        let selecting = LazyCell::new(|| {
            selected_by(observation, &index.cluster.services, |service| &service.selector)
        });
        // The Services that send a pod new connections: by their EndpointSlices, or else by selector.
        let services_of = |id: PodId| -> Vec<Name> {
            let pod = index.pod(id);
            if !observation.evidence.slices.is_empty() {
                let ready =
                    observation.listings.get(&id).into_iter().flatten().filter(|(_, ready)| *ready);
                return ready.map(|(service, _)| pod.name.sibling(service)).collect();
            }
            let serving = ((*selecting).get(&id).into_iter().flatten()).filter(|(_, service)| {
                pod.ready && !pod.terminating || service.publishes_not_ready
            });
            serving.map(|(name, _)| (*name).clone()).collect()
        };
        for (id, node, _) in observation
            .nodes()
            .filter(|(id, _, status)| status.is_lost() && !analysis.suspects_api_path(*id))
        {
            let served = index.pods_on[id].iter().map(|pod| (*pod, services_of(*pod)));
            let (pods, services): (Vec<_>, Vec<_>) = served
                .filter(|(pod, services)| {
                    !services.is_empty() && self.focus.has_pod(observation, *pod)
                })
                .unzip();
            let services: BTreeSet<Name> = services.into_iter().flatten().collect();
            let ready: Vec<PodId> =
                pods.iter().copied().filter(|pod| index.pod(*pod).ready).collect();
            let publishes = |name| {
                index.cluster.services.get(name).is_some_and(|service| service.publishes_not_ready)
            };
            let is_marking = node
                .ready_changed
                .is_some_and(|at| observation.now - at <= analysis.zones.allowed_lag);
            let why = match node.ready {
                _ if ready.is_empty() && !services.iter().any(publishes) => continue,
                _ if ready.is_empty() => {
                    "publishNotReadyAddresses keeps pods listed until they are gone"
                }
                Some(Ready::False) => {
                    "Kubernetes leaves pods Ready when their kubelet reports NotReady itself"
                }
                Some(Ready::Unknown) if is_marking => continue,
                Some(Ready::Unknown) if index.settings.readiness_brake => {
                    "The controller's --readiness-brake may be keeping them Ready"
                }
                Some(Ready::Unknown) if index.settings.rules == Rules::Nodeloss => {
                    "When most nodes go silent at once, nodeloss's controller leaves a workload's \
                     last pods Ready"
                }
                Some(Ready::Unknown) => {
                    "They were not marked unready when the node was marked Unknown, which \
                     happens if it was NotReady first. They stay Ready until they are deleted"
                }
                _ if analysis.states[id] == NodeState::Overdue => {
                    "That stops when the node is marked Unknown"
                }
                _ => "That continues until the controller acts",
            };
            let text = format!(
                "{} {} still {} traffic to {} on {}. {why}.",
                if services.len() == 1 { "Service" } else { "Services" },
                listed(&services, 3),
                if services.len() == 1 { "sends" } else { "send" },
                count(pods.len(), "pod"),
                node.name
            );
            let movable: Vec<_> =
                ready.into_iter().filter(|pod| !index.replaces(*pod).is_per_node()).collect();
            self.add(
                FindingKind::TrafficToLostNode,
                Scope::Node(id),
                text,
                self.steps_for(&movable),
            );
        }
    }

    fn unready_on_recovered_nodes(&mut self) {
        let (observation, index, kubectl) =
            (self.observation, &self.observation.index, self.analysis.kubectl);
        for (id, node, _) in observation.nodes().filter(|(.., status)| !status.is_lost()) {
            let Some(back) = node.ready_changed.filter(|at| observation.now - *at > RESYNC) else {
                continue;
            };
            let is_left_behind = |pod: &PodId| {
                let object = index.pod(*pod);
                !(object.ready || object.terminating || object.finished)
                    && observation.detail(*pod).should_be_ready
                    && object
                        .ready_changed
                        .is_some_and(|at| at <= back + SLOW_PASS && observation.now - at > RESYNC)
                    && self.focus.has_pod(observation, *pod)
            };
            let pods: Vec<PodId> =
                index.pods_on[id].iter().copied().filter(is_left_behind).collect();
            if pods.is_empty() {
                continue;
            }
            let text = format!(
                "{} has been Ready since {}, but {} {} not, although every container is ready \
                 and every readiness gate passes. The controller marked {} unready, and only the \
                 kubelet can undo that.",
                node.name,
                Stamp(back).near(observation.now),
                self.names(&pods),
                agreeing(&pods, "is", "are"),
                agreeing(&pods, "it", "them")
            );
            self.add(
                FindingKind::UnreadyAfterRecovery,
                Scope::Node(id),
                text,
                vec![kubectl.restart_kubelet(
                    node,
                    format!("The kubelet reports {} as Ready again.", self.names(&pods)),
                )],
            );
        }
    }
}
