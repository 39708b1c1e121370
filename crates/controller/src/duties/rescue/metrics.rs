//! The metrics of a controller that rescues.

use nodeloss_engine::rescue::Obstacle;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::duties::register;

type Label = [(&'static str, &'static str); 1];

#[derive(Default)]
pub(super) struct Metrics {
    pub leader: Gauge,
    pub witnesses: Gauge,
    pub not_reached: Gauge,
    pub dry_runs: Counter,
    pub failed_requests: Counter,
    blocked: Family<Label, Gauge>,
    actions: Family<Label, Counter>,
}

impl Metrics {
    #[rustfmt::skip]
    pub fn new(registry: &mut Registry) -> Self {
        let all = Self::default();
        register(registry, &all.leader, "nodeloss_rescue_leader",
            "1 while this process is the leader for rescue, and can act");
        register(registry, &all.witnesses, "nodeloss_rescue_witnesses",
            "Nodes that have a witness which is reporting");
        register(registry, &all.not_reached, "nodeloss_rescue_nodes_not_reached",
            "Nodes that renew their Leases, and whose kubelets this witness cannot reach");
        register(registry, &all.blocked, "nodeloss_rescue_blocked",
            "Nodes with a late Lease that are not being rescued, by reason");
        register(registry, &all.actions, "nodeloss_rescue_actions",
            "Nodes that rescue has tainted and untainted, and pods that it has marked, deleted and restored");
        register(registry, &all.dry_runs, "nodeloss_rescue_dry_runs",
            "Nodes that this process would have rescued, in shadow mode or a dry run");
        register(registry, &all.failed_requests, "nodeloss_rescue_failed_requests",
            "Readings and writes of a rescue that failed other than by conflict");
        // An alert on an increase needs the zero before it.
        for action in ["tainted", "untainted", "marked", "deleted", "restored"] {
            all.actions.get_or_create(&[("action", action)]).inc_by(0);
        }
        all
    }

    pub fn count(&self, action: &'static str) {
        self.actions.get_or_create(&[("action", action)]).inc();
    }

    pub fn show_obstacles(&self, obstacles: impl Iterator<Item = Obstacle>) {
        let mut counts = [0; Obstacle::ALL.len()];
        obstacles.for_each(|obstacle| counts[obstacle as usize] += 1);
        for ((_, reason, _), count) in Obstacle::ALL.into_iter().zip(counts) {
            self.blocked.get_or_create(&[("reason", reason)]).set(count);
        }
    }
}
