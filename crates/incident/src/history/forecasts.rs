//! As a loss begins, forecasts it from the cluster as it was just before, to be scored later.

use std::collections::BTreeMap;

use nodeloss_engine::Fault;
use nodeloss_forecast::{Basis, Event, Forecast, Kind, Verdict, forecast};
use nodeloss_model::{
    Action, Cluster, NODE_LEASES, Name, NodeId, Ready, Scenario, Step, Text, Time,
};

use super::{
    Entry, Expectation, Fact, ForecastEvent, History, SAME_TIME, Source, UsedSetting, What,
};
use crate::Observation;

/// The events that are scored, which are those that a history can date.
pub const SCORED: [Kind; 5] = [
    Kind::NodeUnknown,
    Kind::NodeTainted,
    Kind::PodNotReady,
    Kind::PodEvicted,
    Kind::ReplacementReady,
];

/// The setting that most decides when each kind of event comes, in the order of the events.
pub(crate) const DECIDING: [(Kind, &str); 4] = [
    (Kind::NodeUnknown, "node-monitor-grace-period"),
    (Kind::NodeTainted, "node-eviction-rate"),
    (Kind::PodEvicted, "kube-api-qps"),
    (Kind::ReplacementReady, "startup-time"),
];

/// After so many heartbeat intervals, every node that failed together with the first is silent too.
const GATHERING: f64 = 3.5;

struct Failure {
    node: NodeId,
    action: Action,
    at: Time,
}

impl History {
    /// [`Self::observe`], and a forecast of any loss that has just begun.
    pub fn watch(&mut self, observation: &Observation<'_>) -> Vec<Entry> {
        let mut news = self.observe(observation);
        let failures = self.unforecast(observation);
        let waited = observation.index.settings.heartbeat_interval.scaled(GATHERING);
        let is_due = |failure: &Failure| {
            observation.statuses[failure.node].is_down || observation.now - failure.at >= waited
        };
        if failures.iter().any(is_due) {
            let names = failures.iter().map(|it| observation.index.node(it.node).name.clone());
            self.forecast_for.extend(names);
            expectation(observation, &failures).into_iter().for_each(|fact| self.note(fact));
            news.append(&mut self.news);
        }
        news
    }

    pub fn has_forecast(&self) -> bool {
        self.nodes.values().any(|node| node.first(What::Forecast).is_some())
    }

    /// The nodes that failed in plain view, and whose loss has no forecast yet.
    fn unforecast(&mut self, observation: &Observation<'_>) -> Vec<Failure> {
        let index = &observation.index;
        let is_lost = |name: &Text| {
            index.node_named(name).is_some_and(|id| observation.statuses[id].is_lost())
        };
        self.forecast_for.retain(is_lost);
        let lost = observation.nodes().filter(|(_, node, status)| {
            status.is_lost() && !self.forecast_for.contains(&node.name)
        });
        let failure = lost.filter_map(|(id, node, status)| {
            let (action, at) = match node.ready? {
                // A node that is joining has lost nothing.
                Ready::False if index.pods_on[id].iter().all(|pod| !index.pod(*pod).ready) => {
                    return None;
                }
                Ready::False => (Action::NotReady, node.ready_changed?),
                _ => (Action::Silence, status.heard?),
            };
            Some(Failure { node: id, action, at })
        });
        let watched_since = self.views.last().map_or(Time::MAX, |view| view.0);
        failure.filter(|failure| failure.at >= watched_since).collect()
    }
}

fn expectation(observation: &Observation<'_>, failures: &[Failure]) -> Option<Fact> {
    let (index, first) = (&observation.index, failures.iter().min_by_key(|failure| failure.at)?);
    // Nodes that fail together were last heard up to an interval apart, and the last dates the loss.
    let mut steps: BTreeMap<(i64, &str), Step> = BTreeMap::new();
    for &Failure { node, action, at } in failures {
        let round = (at - first.at).0 / index.settings.heartbeat_interval.0.max(1);
        let step =
            steps.entry((round, action.name())).or_insert(Step { at, action, nodes: Vec::new() });
        step.at = step.at.max(at);
        step.nodes.push(index.node(node).name.clone());
    }
    let zero = steps.values().map(|step| step.at).min()?;
    let from_zero = |step: Step| Step { at: Time::ZERO + (step.at - zero), ..step };
    let scenario = Scenario {
        exact_heartbeats: failures.len() == 1,
        steps: steps.into_values().map(from_zero).collect(),
        zones: observation.lost_zones().into_iter().cloned().collect(),
        ..Scenario::default()
    };
    let before = cluster_before(observation, failures)?;
    let Forecast { events, settings, lost, workloads, .. } =
        forecast(&before, observation.configuration, &scenario).ok()?;
    let is_ours = |event: &Event| match event.kind {
        Kind::NodeUnknown | Kind::NodeTainted => {
            lost.binary_search_by(|it| (**it).cmp(&event.object)).is_ok()
        }
        kind => SCORED.contains(&kind),
    };
    let events = events.into_iter().filter(is_ours).map(|event| ForecastEvent {
        kind: event.kind,
        object: event.object,
        earliest: event.earliest,
        latest: event.latest,
        certain: event.certain,
    });
    let settings =
        settings.into_iter().filter(|it| DECIDING.iter().any(|(_, name)| *name == it.name));
    let settings = settings.map(|it| {
        (it.name.to_owned(), UsedSetting { value: it.value, assumed: it.source == Basis::Assumed })
    });
    let unjudged = workloads.into_iter().filter(|it| it.verdict == Verdict::Unknown);
    let expectation = Expectation {
        events: events.collect(),
        nodes: lost,
        settings: settings.collect(),
        unjudged: unjudged.map(|workload| workload.name).collect(),
    };
    let fact =
        Fact::new(zero, What::Forecast, Source::Inferred).of_node(&index.node(first.node).name);
    Some(Fact { forecast: Some(Box::new(expectation)), ..fact })
}

/// The cluster with the first effects of these failures undone. `None` once a pod has been deleted.
fn cluster_before(observation: &Observation<'_>, failures: &[Failure]) -> Option<Cluster> {
    let mut cluster = observation.cluster_now();
    for &Failure { node: id, at, .. } in failures {
        let node = &mut cluster.nodes[id];
        node.ready = Some(Ready::True);
        node.taints.retain(|(taint, _)| Fault::from_key(&taint.key).is_none());
        let lease = cluster.leases.get_mut(&Name::new(NODE_LEASES, &node.name));
        lease.into_iter().for_each(|lease| lease.renewed = Some(observation.now));
        let is_new = |time: Option<Time>| time.is_some_and(|time| time >= at - SAME_TIME);
        for &id in &observation.index.pods_on[id] {
            if is_new(observation.detail(id).deleted) {
                return None;
            }
            let pod = &mut cluster.pods[id];
            pod.ready |= !pod.starting && !pod.finished && is_new(pod.ready_changed);
        }
    }
    Some(cluster)
}
