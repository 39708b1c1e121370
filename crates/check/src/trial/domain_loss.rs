//! Whether one hard rule leaves replacements Pending when a domain of its topology is lost.
//!
//! Capacity is ignored, so one node can stand for each zone or host.

use std::sync::Arc;

use nodeloss_model::{
    Action, Cluster, Effect, NOT_READY, Node, NodeSelector, Operator, PodSpec, Requirement,
    Selector, Spread, Taint, Text, Toleration, UNREACHABLE,
};

use super::{LOST, Trials, anti_affinity_term, app_selector, node, pod};
use crate::workload::HOSTNAME;

/// Pods on the lost domain cost time, and once they are past the rule's skew more show nothing new.
const FEW_PODS: usize = 48;
/// More domains than a cluster has nodes.
const MOST_DOMAINS: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct DomainLoss {
    pub placement: PlacementRule,
    pub replicas: usize,
    pub domains: Domains,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum PlacementRule {
    AntiAffinity,
    Spread(Spread),
}

/// How many values the topology key has, by what their nodes offer the pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Domains {
    pub open: usize,
    /// Its selector allows a node there, but its tolerations do not.
    pub tainted: usize,
    pub unselected: usize,
}

/// All that a count of [`Domains`] turns on.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct DomainQuery {
    pub topology_key: Text,
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl Trials {
    /// At least so many replacements stay Pending.
    pub fn stranded(&self, DomainLoss { placement, replicas, domains }: DomainLoss) -> usize {
        let (mut skew, mut most_closed) = (1, 1);
        // Names are dropped, so that workloads of one shape share the answer.
        let placement = match placement {
            PlacementRule::Spread(rule) => {
                skew = usize::try_from(rule.max_skew).unwrap_or(1).min(FEW_PODS);
                most_closed = rule.min_domains.clamp(1, MOST_DOMAINS);
                let (selector, topology_key) = (app_selector(), HOSTNAME.into());
                PlacementRule::Spread(Spread {
                    selector,
                    topology_key,
                    match_label_keys: Vec::new(),
                    ..rule
                })
            }
            PlacementRule::AntiAffinity => placement,
        };
        let replicas = replicas.min(FEW_PODS.max((skew + 1) * domains.open));
        let domains = Domains {
            open: domains.open.min(replicas + most_closed),
            tainted: domains.tainted.min(most_closed),
            unselected: domains.unselected.min(most_closed),
        };
        let mut known = self.stranded.borrow_mut();
        *known.entry(DomainLoss { placement, replicas, domains }).or_insert_with_key(
            |domain_loss| {
                let forecast = self.play(domain_loss.cluster(), Action::Silence);
                forecast.outcome.values().map(|outcome| outcome.pending.0).sum()
            },
        )
    }
}

impl DomainLoss {
    fn cluster(&self) -> Cluster {
        let names = |word: &str, count| (0..count).map(|n| format!("{word}-{n}").into()).collect();
        let mut open: Vec<Text> = names("open", self.domains.open.saturating_sub(1));
        open.insert(0, LOST.into());
        let (tainted, unselected): (Vec<Text>, Vec<Text>) =
            (names("tainted", self.domains.tainted), names("unselected", self.domains.unselected));
        let taints = vec![(Taint::new("dedicated", Effect::NoSchedule), None)];
        let nodes = (open.iter().chain(&unselected).map(|name| node(name)))
            .chain(tainted.iter().map(|name| Node { taints: taints.clone(), ..node(name) }));

        let elsewhere = Requirement {
            key: HOSTNAME.into(),
            operator: Operator::NotIn,
            values: unselected.clone(),
        };
        let brief = |key| Toleration::exists(key, Effect::NoExecute, Some(60));
        let mut spec = PodSpec {
            tolerations: [NOT_READY, UNREACHABLE].map(brief).into(),
            termination_grace: nodeloss_model::Span::secs(30),
            node_selector: Selector(vec![elsewhere]),
            ..PodSpec::default()
        };
        match &self.placement {
            PlacementRule::AntiAffinity => spec.anti_affinity.push(anti_affinity_term()),
            PlacementRule::Spread(rule) => spec.spread.push(rule.clone()),
        }
        let spec = Arc::new(spec);
        let evenly = open.iter().cycle().take(self.replicas).enumerate();
        Cluster {
            pods: evenly
                .map(|(number, node)| pod(number, node, Some("ReplicaSet"), &spec))
                .collect(),
            nodes: nodes.collect(),
            ..Cluster::default()
        }
    }
}
