//! The nodes that something happens to, in groups that the controller cannot tell apart.
//!
//! Whatever befalls one node of a group in some run befalls any other in a run with the queue in
//! another order. So one run shows every node of the group at every place in the queue.

use std::collections::BTreeMap;
use std::ops::Range;

use nodeloss_engine::ZoneKey;
use nodeloss_model::{Action, Step, Time, Zone};
use rustc_hash::FxHashMap;

use crate::index::{Index, NodeId};
use crate::present::Standing;

/// A position in [`Cast::nodes`].
pub(super) type Slot = usize;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Role {
    pub zone: ZoneKey,
    pub excluded: bool,
    pub standing: Standing,
    pub script: Vec<(Time, Action)>,
}

#[derive(Debug)]
pub(super) struct Group {
    pub role: Role,
    /// Those with the most pods first.
    pub slots: Range<Slot>,
}

#[derive(Debug)]
pub(super) struct CastZone {
    pub name: Zone,
    /// Counted nodes outside the cast, which stay Ready.
    pub bystanders: usize,
    /// Nodes that count towards its health.
    pub counted: usize,
}

#[derive(Debug, Default)]
pub(super) struct Cast {
    pub nodes: Vec<NodeId>,
    pub groups: Vec<Group>,
    pub zones: Vec<CastZone>,
    pub restarts: Vec<Time>,
    pub step_times: Vec<Time>,
    pub exact_heartbeats: bool,
    slot_of: Vec<Option<Slot>>,
    group_of: Vec<usize>,
}

impl Cast {
    /// `steps` are in order of time.
    pub fn new(index: &Index<'_>, steps: &[Step], exact_heartbeats: bool) -> Self {
        let cluster = index.cluster;
        let mut cast =
            Self { exact_heartbeats, slot_of: vec![None; cluster.nodes.len()], ..Self::default() };
        let mut scripts: FxHashMap<NodeId, Vec<(Time, Action)>> = FxHashMap::default();
        for step in steps {
            cast.step_times.push(step.at);
            if step.action == Action::RestartController {
                cast.restarts.push(step.at);
            }
            for node in step.nodes.iter().filter_map(|name| cluster.node_index(name)) {
                scripts.entry(node).or_default().push((step.at, step.action));
            }
        }
        let mut zone_keys = BTreeMap::new();
        let mut positions = FxHashMap::default();
        let mut members: Vec<(Role, Vec<NodeId>)> = Vec::new();
        for (id, node) in cluster.nodes.iter().enumerate() {
            let zone = *zone_keys.entry(node.zone()).or_insert_with_key(|name| {
                cast.zones.push(CastZone { name: name.clone(), bystanders: 0, counted: 0 });
                ZoneKey(cast.zones.len() - 1)
            });
            let (excluded, standing) = (node.excluded_from_zone_health(), Standing::of(index, id));
            let script = scripts.remove(&id).unwrap_or_default();
            cast.zones[zone.0].counted += usize::from(!excluded);
            if script.is_empty() && !standing.is_troubled() {
                cast.zones[zone.0].bystanders += usize::from(!excluded);
                continue;
            }
            let role = Role { zone, excluded, standing, script };
            let position = *positions.entry(role).or_insert_with_key(|role| {
                members.push((role.clone(), Vec::new()));
                members.len() - 1
            });
            members[position].1.push(id);
        }
        for (role, mut nodes) in members {
            nodes.sort_by_key(|node| std::cmp::Reverse(index.pods_on[*node].len()));
            let slots = cast.nodes.len()..cast.nodes.len() + nodes.len();
            for (slot, node) in slots.clone().zip(&nodes) {
                cast.slot_of[*node] = Some(slot);
                cast.group_of.push(cast.groups.len());
            }
            cast.nodes.extend(nodes);
            cast.groups.push(Group { role, slots });
        }
        cast
    }

    pub fn slot_of(&self, node: NodeId) -> Option<Slot> {
        self.slot_of[node]
    }

    pub fn group_id(&self, slot: Slot) -> usize {
        self.group_of[slot]
    }

    pub fn group(&self, slot: Slot) -> &Group {
        &self.groups[self.group_of[slot]]
    }
}

impl Role {
    /// Whether the node is down, or will be at some time.
    pub fn fails(&self) -> bool {
        self.standing.is_troubled()
            || self
                .script
                .iter()
                .any(|(_, action)| action.is_failure() || *action == Action::OutOfService)
    }
}
