//! The metrics of a controller that fences.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub leader: Gauge,
    pub fences: Counter,
    pub blocked: Gauge,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let own = Self::default();
        registry.register(
            "nodeloss_fence_leader",
            "1 while this process fences",
            own.leader.clone(),
        );
        registry.register("nodeloss_fences", "Nodes that it has fenced", own.fences.clone());
        let help = "Nodes that are due, and that a limit or a failure keeps from being fenced";
        registry.register("nodeloss_fences_blocked", help, own.blocked.clone());
        own
    }
}
