//! The pods on the nodes that fail. All their deletions share the API's rate limits.

use nodeloss_engine::fencing::eviction_queue_time;
use nodeloss_engine::rescue::Peers;
use nodeloss_index::{Index, Interner, WorkloadId};
use nodeloss_model::{NodeId, PodId, Span, Time};
use rustc_hash::FxHashMap;

use super::eviction_class::EvictionClassId;
use super::{EvictionClasses, Lags};
use crate::nodes::NodeTrials;
use crate::rate_limits::{collection_lag, deletion_lags};
use crate::scenario::AffectedNodes;

/// The most extreme trials are enough to bound the queues for the API.
const TRIALS_FOR_LAGS: usize = 12;

pub(crate) struct DisplacedPods {
    pub batches: Vec<Batch>,
    /// In order.
    pub unfinished: Vec<PodId>,
    /// The longest that the rate limits hold up any write.
    pub longest_lag: Span,
    batch_of: FxHashMap<PodId, usize>,
}

/// The pods on one class of nodes whose evictions are alike.
pub(crate) struct Batch {
    pub group: usize,
    pub eviction: Eviction,
    pub pods: Vec<PodId>,
    /// The position of each node that has some of the pods, and how many.
    per_node: Vec<(usize, usize)>,
}

/// All that decides one pod's times in one loss, beside its node's timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Eviction {
    pub class: EvictionClassId,
    pub lags: Lags,
    /// In a mass failure: its workload has no Ready pod on a node that is left alone.
    pub is_last: bool,
    /// Where a controller rescues one of several nodes.
    pub peers: Peers,
}

impl DisplacedPods {
    pub fn new(
        index: &Index<'_>,
        classes: &EvictionClasses<'_>,
        affected: &AffectedNodes,
        nodes: &NodeTrials,
    ) -> Self {
        let mut last_pods: FxHashMap<WorkloadId, bool> = FxHashMap::default();
        let is_left_alone = |node| affected.class_of(node).is_none_or(|class| !class.fails());
        let survives = |other: &PodId| {
            index.pod(*other).ready
                && !index.pod(*other).terminating
                && index.node_of(*other).is_some_and(is_left_alone)
        };
        let mut known_peers = FxHashMap::default();
        let mut peers = |pod: PodId| {
            let all = &index.controller(pod).pods;
            let of_controller = || {
                let nodes = all.iter().filter_map(|pod| index.node_of(*pod));
                let mut lost = nodes.filter(|node| !is_left_alone(*node));
                let first: Option<NodeId> = lost.next();
                match all.iter().any(survives) {
                    true => Peers::Serving,
                    false if lost.any(|node| Some(node) != first) => Peers::Silent,
                    false => Peers::None,
                }
            };
            match nodes.rescues && affected.nodes.len() > 1 {
                true => *known_peers.entry(index.controller_id(pod)).or_insert_with(of_controller),
                false => Peers::Serving,
            }
        };
        let mut is_last = |pod: PodId| {
            let none_survives = || !index.workload(pod).pods.iter().any(survives);
            nodes.leaves_pods_ready
                && *last_pods.entry(index.workload_id(pod)).or_insert_with(none_survives)
        };
        let (mut keys, mut batches, mut batch_of) =
            (Interner::default(), Vec::new(), FxHashMap::default());
        let groups = affected.scenario.groups.iter().enumerate();
        for (group, positions) in groups
            .filter(|(_, group)| group.class.fails())
            .map(|(id, group)| (id, &group.positions))
        {
            for position in positions.clone() {
                for &pod in &index.pods_on[affected.nodes[position]] {
                    let Some(class) = classes.class_of(pod) else { continue };
                    let eviction = Eviction {
                        class,
                        lags: Lags::default(),
                        is_last: is_last(pod),
                        peers: peers(pod),
                    };
                    let (batch, is_new) = keys.insert_full((group, eviction));
                    if is_new {
                        batches.push(Batch {
                            group,
                            eviction,
                            pods: Vec::new(),
                            per_node: Vec::new(),
                        });
                    }
                    batches[batch].add(pod, position);
                    batch_of.insert(pod, batch);
                }
            }
        }
        let mut unfinished: Vec<PodId> =
            batch_of.keys().copied().filter(|pod| !index.pod(*pod).finished).collect();
        unfinished.sort_unstable();
        let mut displaced =
            Self { batches, unfinished, longest_lag: nodes.longest_marking, batch_of };
        displaced.bound_lags(index, classes, nodes);
        displaced
    }

    /// Whether the pod is on a node that is down, or will be.
    pub fn contains(&self, pod: PodId) -> bool {
        self.batch_of.contains_key(&pod)
    }

    pub fn eviction(&self, pod: PodId) -> Option<Eviction> {
        Some(self.batches[*self.batch_of.get(&pod)?].eviction)
    }

    fn bound_lags(&mut self, index: &Index<'_>, classes: &EvictionClasses<'_>, nodes: &NodeTrials) {
        let (settings, scenario) = (index.settings, &nodes.scenario);
        let trials = if scenario.is_single_failure() { nodes.extremes } else { TRIALS_FOR_LAGS };
        for trial in nodes.trials.iter().take(trials) {
            let mut due: Vec<((Time, usize), usize)> = Vec::new();
            for (id, batch) in self.batches.iter().enumerate() {
                let class = classes.get(batch.eviction.class);
                due.extend(batch.per_node.iter().filter_map(|&(position, pods)| {
                    Some((
                        (
                            class.deadline(settings, &trial.timelines[position])?.max(Time::ZERO),
                            pods,
                        ),
                        id,
                    ))
                }));
            }
            due.sort_by_key(|((at, _), _)| *at);
            let sizes: Vec<_> = due.iter().map(|(size, _)| *size).collect();
            for (lag, (_, batch)) in deletion_lags(settings, &sizes).into_iter().zip(due) {
                let longest = &mut self.batches[batch].eviction.lags.eviction;
                *longest = lag.max(*longest);
            }
        }
        let is_collected = |position: &usize| {
            let mut ends = nodes.trials[..nodes.extremes]
                .iter()
                .map(|trial| trial.timelines[*position].state_at(Time::MAX));
            ends.any(|end| end.deleted || end.out_of_service)
        };
        let collected =
            (0..scenario.len()).filter(is_collected).map(|position| scenario.loads[position].1);
        let collection = collection_lag(settings, collected.sum());
        for batches in self.batches.chunk_by_mut(|a, b| a.group == b.group) {
            // Among several nodes, any pod may come right behind the busiest moment.
            let longest =
                batches.iter().map(|batch| batch.eviction.lags.eviction).max().unwrap_or_default();
            for Batch { group, eviction: Eviction { lags, .. }, .. } in batches {
                let positions = scenario.groups[*group].positions.clone();
                let eviction = if positions.len() > 1 { longest } else { lags.eviction };
                let most_pods = || positions.map(|position| scenario.loads[position].1).max();
                let release = nodes
                    .fences
                    .then(most_pods)
                    .flatten()
                    .map_or(Span::ZERO, |pods| eviction_queue_time(settings, pods));
                *lags = Lags { eviction, collection, release };
            }
            self.longest_lag = self.longest_lag.max(longest).max(collection);
        }
    }
}

impl Batch {
    fn add(&mut self, pod: PodId, position: usize) {
        self.pods.push(pod);
        match self.per_node.last_mut() {
            Some((last, pods)) if *last == position => *pods += 1,
            _ => self.per_node.push((position, 1)),
        }
    }
}
