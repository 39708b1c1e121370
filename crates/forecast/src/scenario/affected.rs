//! The nodes that something happens to, in classes that the controller cannot tell apart.
//!
//! Whatever happens to one node of a class in some trial happens to any other in a trial with the
//! queue in another order. So one trial shows every node of the class at every place in the queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use nodeloss_engine::fencing::Mark;
use nodeloss_engine::rescue::Treatment;
use nodeloss_engine::{Fault, ZoneKey};
use nodeloss_index::{InitialNodeState, Interner};
use nodeloss_model::{Action, NodeId, Ready, Scenario, Step, Text, Time};
use rustc_hash::FxHashMap;

use super::control_plane::outages;
use super::repairs::{Failures, Repairs};
use super::witnesses::{Rescue, Witnesses};
use crate::baseline::Baseline;

/// The nodes that a scenario names, and those that are failing already.
pub(crate) struct AffectedNodes {
    /// In the order of their positions in `scenario`.
    pub nodes: Vec<NodeId>,
    pub scenario: NodeScenario,
    /// The zones that are lost as a whole, each with the position of one of its nodes.
    pub lost_zones: Vec<(Text, usize)>,
    position_of: FxHashMap<NodeId, usize>,
}

/// All that the affected nodes' timelines depend on, beside the settings. It names no node, so the
/// losses of many single nodes are equal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeScenario {
    pub groups: Vec<NodeGroup>,
    /// By position: its Ready pods, and all of them.
    pub loads: Vec<(usize, usize)>,
    pub zones: Vec<ZoneSize>,
    pub cluster_size: usize,
    pub restarts: Vec<Time>,
    /// When the control plane fails (`true`), and when it returns.
    pub outages: Vec<(Time, bool)>,
    pub step_times: Vec<Time>,
    pub exact_heartbeats: bool,
    pub until: Option<Time>,
    /// By each reading.
    pub etcd_members: [usize; 3],
    /// Where a controller rescues: of several nodes, one may have no pod for it to delete.
    pub has_idle_rescues: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeGroup {
    pub class: NodeClass,
    /// The nodes with the most pods come first.
    pub positions: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeClass {
    pub zone: ZoneKey,
    pub excluded: bool,
    pub initial: InitialNodeState,
    pub steps: Vec<(Time, Action)>,
    pub repair: Option<Repairs>,
    pub fencing: Fencing,
    pub rescue: Rescue,
}

/// In nodes that count towards the zone's health.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ZoneSize {
    pub counted: usize,
    /// These stay Ready.
    pub unaffected: usize,
}

/// What sets a node apart for a controller that fences. With none, all are alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fencing {
    /// By each reading.
    pub is_etcd_member: [bool; 3],
    pub held_until: Option<Time>,
    pub is_fenced: bool,
    pub selected: Selected,
}

/// Whether the controller that fences would take the node on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Selected {
    #[default]
    Yes,
    /// Its rules are not known, or it runs on a node that fails.
    Perhaps,
    No,
}

impl AffectedNodes {
    /// The scenario's steps are checked, and in order of time.
    pub fn new(
        baseline: &Baseline<'_>,
        Scenario { steps, exact_heartbeats, until, zones, .. }: &Scenario,
    ) -> Self {
        let index = baseline.index;
        let restarts = steps.iter().filter(|step| step.action == Action::RestartController);
        let size = |&(_, counted)| ZoneSize { counted, unaffected: counted };
        let mut scenario = NodeScenario {
            zones: baseline.zones.iter().map(size).collect(),
            cluster_size: index.cluster.nodes.len(),
            restarts: restarts.map(|step| step.at).collect(),
            outages: outages(baseline, steps),
            step_times: steps.iter().map(|step| step.at).collect(),
            exact_heartbeats: *exact_heartbeats,
            until: *until,
            etcd_members: baseline.etcd.each_ref().map(Vec::len),
            ..NodeScenario::default()
        };
        let mut nodes = Vec::new();
        for (class, mut members) in classes(baseline, steps) {
            members.sort_by_key(|node| Reverse(index.pods_on[*node].len()));
            for pods in members.iter().map(|node| &index.pods_on[*node]) {
                scenario
                    .loads
                    .push((pods.iter().filter(|pod| index.pod(**pod).ready).count(), pods.len()));
            }
            scenario.zones[class.zone.0].unaffected -=
                if class.excluded { 0 } else { members.len() };
            scenario
                .groups
                .push(NodeGroup { class, positions: nodes.len()..nodes.len() + members.len() });
            nodes.extend(members);
        }
        let is_idle = |node: &NodeId| {
            index.pods_on[*node]
                .iter()
                .all(|pod| index.rescue_treatment(*pod) != Treatment::Replace)
        };
        scenario.has_idle_rescues =
            index.settings.rescue && nodes.len() > 1 && nodes.iter().any(is_idle);
        let position_of = nodes.iter().copied().zip(0..).collect();
        let in_zone = |zone: &Text| {
            let is_there = |node: &NodeId| index.node(*node).zone_names().any(|name| name == zone);
            Some((zone.clone(), nodes.iter().position(is_there)?))
        };
        Self {
            lost_zones: zones.iter().filter_map(in_zone).collect(),
            nodes,
            scenario,
            position_of,
        }
    }

    pub fn position_of(&self, node: NodeId) -> Option<usize> {
        self.position_of.get(&node).copied()
    }

    pub fn class_of(&self, node: NodeId) -> Option<&NodeClass> {
        Some(&self.scenario.group(self.position_of(node)?).class)
    }
}

fn classes(
    baseline: &Baseline<'_>,
    steps: &[Step],
) -> impl Iterator<Item = (NodeClass, Vec<NodeId>)> {
    let index = baseline.index;
    let mut steps_of: BTreeMap<NodeId, Vec<(Time, Action)>> = BTreeMap::new();
    for step in steps {
        for node in step.nodes.iter().filter_map(|name| index.node_named(name)) {
            steps_of.entry(node).or_default().push((step.at, step.action));
        }
    }
    let failures = Failures::new(baseline, &steps_of);
    let witnesses = Witnesses::new(baseline, &steps_of);
    let fencer =
        index.settings.fencer.as_ref().and_then(|fencer| index.node_named(fencer.host.as_ref()?));
    let mut fencers_steps = fencer.and_then(|host| steps_of.get(&host)).into_iter().flatten();
    let loses_fencer = fencers_steps.any(|(_, action)| action.is_failure());
    baseline.failing.iter().for_each(|node| _ = steps_of.entry(*node).or_default());

    let (mut classes, mut members) = (Interner::default(), Vec::<Vec<NodeId>>::new());
    for (node, steps) in steps_of {
        let (class, _) = classes.insert_full(NodeClass {
            zone: baseline.zone_of[node],
            excluded: index.node(node).excluded_from_zone_health(),
            initial: InitialNodeState::of(index, node),
            steps,
            repair: failures.repairs(baseline, node),
            fencing: Fencing::of(baseline, node, loses_fencer),
            rescue: witnesses.rescue(node),
        });
        members.resize(classes.len(), Vec::new());
        members[class].push(node);
    }
    classes.into_iter().zip(members)
}

impl NodeScenario {
    /// The number of affected nodes.
    pub fn len(&self) -> usize {
        self.loads.len()
    }

    pub fn group_id(&self, position: usize) -> usize {
        self.groups.partition_point(|group| group.positions.end <= position)
    }

    pub fn group(&self, position: usize) -> &NodeGroup {
        &self.groups[self.group_id(position)]
    }

    /// Whether all its steps come at zero, as in a sweep. Later steps race with the controller, and
    /// it takes many more trials to cover those races.
    pub fn is_simultaneous(&self) -> bool {
        self.step_times.iter().all(|at| *at == Time::ZERO) && self.until.is_none()
    }

    /// Whether it is one failure of one node, at zero, and the control plane is spared.
    pub fn is_single_failure(&self) -> bool {
        let mut named = self.groups.iter().filter(|group| !group.class.steps.is_empty());
        let fails_once = |NodeGroup { class, positions }: &NodeGroup| {
            positions.len() == 1 && matches!(class.steps[..], [(_, action)] if action.is_failure())
        };
        named.next().is_some_and(fails_once)
            && self.step_times.len() == 1
            && self.is_simultaneous()
            && self.outages.is_empty()
            && !self.exact_heartbeats
    }
}

impl Fencing {
    fn of(baseline: &Baseline<'_>, id: NodeId, loses_fencer: bool) -> Self {
        let (index, node) = (baseline.index, baseline.index.node(id));
        if index.settings.fence_delay().is_none() {
            return Self::default();
        }
        Self {
            is_etcd_member: baseline.etcd.each_ref().map(|members| members.contains(&id)),
            held_until: index.cluster.hold_on(node).and_then(|hold| index.future(hold.until)),
            is_fenced: Mark::of(node) == Mark::Own && node.ready == Some(Ready::Unknown),
            selected: match index.settings.fencer.as_ref().map(|fencer| &fencer.rules) {
                Some(Some(rules)) if !rules.nodes.iter().any(|entry| entry.selects(node)) => {
                    Selected::No
                }
                Some(rules) if rules.is_none() || loses_fencer => Selected::Perhaps,
                _ => Selected::Yes,
            },
        }
    }
}

impl NodeClass {
    /// Whether the node is down and tainted, and the scenario leaves it so.
    pub fn is_at_rest(&self) -> bool {
        let InitialNodeState { state, last_heard, .. } = self.initial;
        let is_tainted = |fault: Fault| state.tainted[fault as usize];
        self.steps.is_empty()
            && last_heard.is_none()
            && state.ready.and_then(Fault::of).is_some_and(is_tainted)
    }

    /// Whether the node is down, or will be at some time.
    pub fn fails(&self) -> bool {
        let is_harmful = |action: Action| action.is_failure() || action == Action::OutOfService;
        self.initial.is_failing() || self.steps.iter().any(|(_, action)| is_harmful(*action))
    }
}
