//! Whether enough witnesses outlive a loss to find each of its nodes unreachable.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::ZoneKey;
use nodeloss_engine::rescue::{Obstacle, are_enough};
use nodeloss_model::{Action, NodeId, Reach, Text, Time};

use crate::baseline::Baseline;

/// What sets a node apart for a controller that rescues. With none, all are alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rescue {
    /// Why the witnesses can never agree on it.
    pub obstacle: Option<Obstacle>,
    pub held_until: Option<Time>,
    /// The others wait for a witness that is lost too, until its report is old.
    pub loses_witness: bool,
    pub loses_leader: bool,
}

pub(super) struct Witnesses<'a> {
    baseline: &'a Baseline<'a>,
    /// The nodes that the scenario silences, or that are failing already.
    lost: BTreeSet<NodeId>,
    /// Where no controller is seen: the zones of two nodes that are left, in different zones if any are.
    supposed: Vec<ZoneKey>,
}

impl<'a> Witnesses<'a> {
    pub fn new(baseline: &'a Baseline<'a>, steps: &BTreeMap<NodeId, Vec<(Time, Action)>>) -> Self {
        let mut witnesses = Self { baseline, lost: BTreeSet::new(), supposed: Vec::new() };
        if !baseline.index.settings.rescue {
            return witnesses;
        }
        let stops = |(_, it): &(Time, Action)| matches!(it, Action::Silence | Action::Terminate);
        let stopped = steps.iter().filter(|(_, steps)| steps.iter().any(stops));
        witnesses.lost.extend(stopped.map(|(node, _)| node).chain(&baseline.failing));
        let left = baseline.index.node_ids().filter(|node| !witnesses.lost.contains(node));
        let mut zones = left.map(|node| baseline.zone_of[node]);
        if let Some(first) = zones.next() {
            let second = zones.clone().find(|zone| *zone != first).or(zones.next());
            witnesses.supposed = [first].into_iter().chain(second).collect();
        }
        witnesses
    }

    pub fn rescue(&self, id: NodeId) -> Rescue {
        let Self { baseline, lost, supposed } = self;
        let (index, node) = (baseline.index, baseline.index.node(id));
        if !index.settings.rescue {
            return Rescue::default();
        }
        let judge = |zones: &[ZoneKey]| {
            are_enough(&baseline.zone_of[id], zones, baseline.zones.len() > 1).err()
        };
        let held_until = index.cluster.hold_on(node).and_then(|hold| index.future(hold.until));
        let Some(running) = &index.settings.rescuer else {
            return Rescue { obstacle: judge(supposed), held_until, ..Rescue::default() };
        };
        let is_lost = |host: &Text| index.node_named(host).is_some_and(|it| lost.contains(&it));
        let left = running.reports.iter().filter(|report| !is_lost(&report.host));
        let (blind, agreeing): (Vec<_>, Vec<_>) = left.partition(|report| {
            report.findings.iter().any(|it| it.node == node.name && it.reach == Reach::NotReached)
        });
        let hosts: BTreeSet<_> =
            agreeing.iter().filter_map(|it| index.node_named(&it.host)).collect();
        let zones: Vec<_> = hosts.into_iter().map(|host| baseline.zone_of[host]).collect();
        Rescue {
            obstacle: judge(&zones)
                .map(|it| if blind.is_empty() { it } else { Obstacle::NotReached }),
            held_until,
            loses_witness: running
                .reports
                .iter()
                .any(|it| it.host != node.name && is_lost(&it.host)),
            loses_leader: running.host.as_ref().is_some_and(is_lost),
        }
    }
}
