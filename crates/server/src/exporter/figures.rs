//! The exporter's gauges of the cluster. Their names and labels are stable.

use std::collections::BTreeMap;

use nodeloss_forecast::Verdict;
use nodeloss_forecast::sweep::Exposure;
use nodeloss_incident::explain::{
    Depth, Explanation, Focus, Kubectl, NodeReport, NodeState, PodState, Replicas, ZoneState,
    explain,
};
use nodeloss_incident::{History, Observation};
use nodeloss_model::Time;
use nodeloss_model::inert;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

/// No metric has more series than this. Those in most trouble are kept.
const MOST_SERIES: usize = 1000;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub(super) struct Figures {
    gauges: Vec<Gauge>,
    /// When they were true, by this machine's clock. `None` if they are printed once.
    as_of: Option<Time>,
}

#[derive(Debug)]
struct Gauge {
    name: &'static str,
    help: &'static str,
    series: Vec<(Labels, f64)>,
    left_out: usize,
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, inert(value))]
}

fn labels(first: (&'static str, &str), second: (&'static str, &str)) -> Labels {
    [label(first.0, first.1), label(second.0, second.1)].concat()
}

impl Figures {
    pub fn new(
        observation: &Observation<'_>,
        history: &History,
        focus: &Focus,
        exposures: &[Exposure],
        as_of: Option<Time>,
    ) -> Self {
        let report = explain(observation, history, focus, &Kubectl::new(None, None), Depth::States);
        let mut figures = Self { gauges: Vec::new(), as_of };
        figures.nodes(&report, observation.now);
        figures.zones(&report);
        figures.pods(&report, observation.now);
        figures.workloads(report.replicas, exposures);
        let left_out: Vec<_> = figures
            .gauges
            .iter()
            .filter(|gauge| gauge.left_out > 0)
            .map(|gauge| (label("metric", gauge.name), gauge.left_out as f64))
            .collect();
        figures.add(
            "nodeloss_series_left_out",
            "Series left out because a metric reached its limit",
            left_out,
        );
        figures
    }

    pub fn encode(&self, mut encoder: DescriptorEncoder<'_>, now: Time) -> std::fmt::Result {
        if let Some(as_of) = self.as_of {
            let help = "Time since the exporter's view of the cluster was current";
            let mut age = encoder.encode_descriptor(
                "nodeloss_view_age_seconds",
                help,
                None,
                MetricType::Gauge,
            )?;
            age.encode_gauge(&(now - as_of).as_secs_f64())?;
        }
        for Gauge { name, help, series, .. } in
            self.gauges.iter().filter(|gauge| !gauge.series.is_empty())
        {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                match labels.is_empty() {
                    true => gauge.encode_gauge(value)?,
                    false => gauge.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }

    /// `all` has the most important first.
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        all: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let mut all = all.into_iter();
        let series = all.by_ref().take(MOST_SERIES).collect();
        self.gauges.push(Gauge { name, help, series, left_out: all.count() });
    }

    fn nodes(&mut self, report: &Explanation, now: Time) {
        let state = |node: &NodeReport| {
            if node.is_troubled { node.state } else { NodeState::Healthy }
        };
        let mut nodes: Vec<_> = report.nodes.iter().collect();
        nodes.sort_by_key(|(_, node)| state(node));
        let count = |wanted: &NodeState| {
            (
                label("state", wanted.name()),
                nodes.iter().filter(|(_, node)| state(node) == *wanted).count() as f64,
            )
        };
        self.add("nodeloss_nodes", "Nodes in each state", NodeState::ALL.iter().map(count));
        self.add(
            "nodeloss_node_state",
            "1 for the state of each node that is not healthy",
            nodes
                .iter()
                .filter(|(_, node)| node.is_troubled)
                .map(|(name, node)| (labels(("node", name), ("state", node.state.name())), 1.0)),
        );
        self.add(
            "nodeloss_node_lease_age_seconds",
            "Time since the node's last heartbeat",
            nodes.iter().filter_map(|(name, node)| {
                Some((
                    label("node", name),
                    (now - node.last_heartbeat?.0).as_secs_f64().max(0.0).floor(),
                ))
            }),
        );
        self.add(
            "nodeloss_grace_period_seconds",
            "Time without a heartbeat before a node is marked Unknown",
            [(Vec::new(), report.grace.as_secs_f64())],
        );
    }

    fn zones(&mut self, report: &Explanation) {
        let mut zones: Vec<_> = report.zones.iter().collect();
        zones.sort_by_key(|(_, zone)| std::cmp::Reverse((zone.state, zone.down)));
        let states = zones.iter().flat_map(|(name, zone)| {
            ZoneState::ALL.iter().map(|state| {
                (labels(("zone", name), ("state", state.name())), f64::from(*state == zone.state))
            })
        });
        self.add(
            "nodeloss_zone_state",
            "1 for the zone's current state, which sets how fast its nodes are tainted",
            states,
        );
        self.add(
            "nodeloss_zone_nodes",
            "Nodes that count towards the zone's health",
            zones.iter().map(|(name, zone)| (label("zone", name), zone.nodes as f64)),
        );
        self.add(
            "nodeloss_zone_nodes_down",
            "Nodes that count towards the zone's health and are not Ready",
            zones.iter().map(|(name, zone)| (label("zone", name), zone.down as f64)),
        );
    }

    fn pods(&mut self, report: &Explanation, now: Time) {
        let (mut next, mut stuck) = (BTreeMap::new(), BTreeMap::new());
        for pod in report.pods.values().filter(|pod| !pod.is_bystander) {
            let due = pod.evict_at.or(pod.evict_between.map(|window| window.0));
            if let Some(due) = due.filter(|_| pod.state == PodState::CountingDown) {
                next.entry(&*pod.node)
                    .and_modify(|at: &mut Time| *at = due.0.min(*at))
                    .or_insert(due.0);
            }
            if pod.stuck {
                *stuck.entry((&*pod.workload, pod.state)).or_insert(0.0) += 1.0;
            }
        }
        let mut next: Vec<_> = next.into_iter().collect();
        next.sort_by_key(|(_, at)| *at);
        self.add(
            "nodeloss_next_eviction_seconds",
            "Time until the next pod on the node is evicted",
            next.into_iter()
                .map(|(node, at)| (label("node", node), (at - now).as_secs_f64().max(0.0).ceil())),
        );
        self.add(
            "nodeloss_stuck_pods",
            "Pods on lost nodes that their workload is waiting for, and that no timer will release",
            stuck.into_iter().map(|((workload, state), pods)| {
                (labels(("workload", workload), ("state", state.name())), pods)
            }),
        );
    }

    fn workloads(&mut self, mut all: Vec<Replicas>, exposures: &[Exposure]) {
        all.sort_by_key(|workload| (workload.lost == 0, workload.ready >= workload.desired));
        let each = |of: fn(&Replicas) -> usize| {
            all.iter().map(move |workload| (label("workload", &workload.name), of(workload) as f64))
        };
        self.add(
            "nodeloss_workload_replicas_desired",
            "Pods that the workload should have",
            each(|workload| workload.desired),
        );
        self.add(
            "nodeloss_workload_replicas_ready",
            "The workload's Ready pods, not counting those on lost nodes",
            each(|workload| workload.ready),
        );
        self.add(
            "nodeloss_workload_replicas_lost",
            "The workload's pods on lost nodes, including Terminating ones",
            each(|workload| workload.lost),
        );
        let worst = exposures.iter().flat_map(|exposure| {
            [("node", &exposure.node), ("zone", &exposure.zone)].into_iter().filter_map(
                |(loss, worst)| {
                    let outcome = &worst.as_ref()?.outcome;
                    let seconds = match outcome.verdict {
                        Verdict::PerNode => return None,
                        Verdict::Unknown => f64::NAN,
                        _ => outcome.back_after.1.map_or(f64::INFINITY, |seconds| seconds as f64),
                    };
                    Some((labels(("workload", &exposure.name), ("loss", loss)), seconds))
                },
            )
        });
        self.add(
            "nodeloss_workload_worst_recovery_seconds",
            "Longest time until the workload has fully recovered from its worst loss; +Inf for never, NaN for unknown",
            worst,
        );
    }
}
