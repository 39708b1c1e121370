//! The nodes that something happens to, in groups that the controller cannot tell apart.
//!
//! Whatever befalls one node of a group in some run befalls any other in a run with the queue in
//! another order. So one run shows every node of the group at every place in the queue.

use std::collections::BTreeSet;
use std::ops::Range;

use nodeloss_engine::fencing::Mark;
use nodeloss_engine::{Fault, ZoneKey};
use nodeloss_model::{Action, Ready, RepairSetting, Step, Time, Zone};
use rustc_hash::FxHashMap;

use super::ground::Ground;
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
    pub repair: Option<Repairs>,
    pub fencing: Fencing,
}

/// What sets a node apart for a controller that fences. With none, all are alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Fencing {
    /// Of etcd, by each reading.
    pub is_member: [bool; 3],
    pub held_until: Option<Time>,
    pub is_fenced: bool,
    pub selected: Selected,
}

/// Whether the controller that fences would take the node on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Selected {
    #[default]
    Yes,
    /// Its rules are not known, or it runs on a node that fails.
    Perhaps,
    No,
}

/// The provider may repair the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Repairs {
    pub surely: bool,
    /// When it failed, if that is in the past.
    pub since: Option<Time>,
}

#[derive(Debug)]
pub(super) struct Group {
    pub role: Role,
    /// Those with the most pods first.
    pub slots: Range<Slot>,
}

#[derive(Debug, Clone)]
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
    /// By slot: its Ready pods, and all of them.
    pub loads: Vec<(usize, usize)>,
    pub restarts: Vec<Time>,
    /// When the control plane fails (`true`), and when it returns.
    pub blackouts: Vec<(Time, bool)>,
    pub step_times: Vec<Time>,
    pub exact_heartbeats: bool,
    /// By each reading.
    pub etcd_members: [usize; 3],
    slot_of: FxHashMap<NodeId, Slot>,
    group_of: Vec<usize>,
}

impl Cast {
    /// `steps` are in order of time.
    pub fn new(ground: &Ground<'_>, steps: &[Step], exact_heartbeats: bool) -> Self {
        let (index, cluster) = (ground.index, ground.index.cluster);
        let (zones, blackouts) = (ground.zones.clone(), ground.lifelines.blackouts(steps));
        let etcd_members = ground.etcd.each_ref().map(Vec::len);
        let mut cast = Self { exact_heartbeats, zones, blackouts, etcd_members, ..Self::default() };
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
        let is_alone = scripts.len() == 1;
        let host = index.settings.fencer.as_ref().and_then(|fencer| fencer.host.as_deref());
        let loses_fencer = host.and_then(|host| cluster.node_index(host)).is_some_and(|host| {
            scripts.get(&host).into_iter().flatten().any(|(_, action)| action.is_failure())
        });
        let nodes: BTreeSet<NodeId> = scripts.keys().chain(&ground.troubled).copied().collect();
        let mut positions = FxHashMap::default();
        let mut members: Vec<(Role, Vec<NodeId>)> = Vec::new();
        for id in nodes {
            let (zone, excluded) = (ground.zone_of[id], index.node(id).excluded_from_zone_health());
            cast.zones[zone.0].bystanders -= usize::from(!excluded);
            let script = scripts.remove(&id).unwrap_or_default();
            let repair = Repairs::of(index, id, is_alone);
            let (standing, fencing) =
                (Standing::of(index, id), Fencing::of(ground, id, loses_fencer));
            let role = Role { zone, excluded, standing, script, repair, fencing };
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
                cast.slot_of.insert(*node, slot);
                let pods = &index.pods_on[*node];
                cast.loads
                    .push((pods.iter().filter(|pod| index.pod(**pod).ready).count(), pods.len()));
                cast.group_of.push(cast.groups.len());
            }
            cast.nodes.extend(nodes);
            cast.groups.push(Group { role, slots });
        }
        cast
    }

    pub fn slot_of(&self, node: NodeId) -> Option<Slot> {
        self.slot_of.get(&node).copied()
    }

    /// Whether the scenario is one failure of one node, at zero, and the control plane is spared.
    pub fn is_lone(&self) -> bool {
        let mut scripted = self.groups.iter().filter(|group| !group.role.script.is_empty());
        let fails_once = |Group { role, slots }: &Group| {
            slots.len() == 1
                && matches!(role.script[..], [(Time::ZERO, action)] if action.is_failure())
        };
        scripted.next().is_some_and(fails_once)
            && self.step_times.len() == 1
            && scripted.next().is_none()
            && self.blackouts.is_empty()
            && !self.exact_heartbeats
    }

    pub fn group_id(&self, slot: Slot) -> usize {
        self.group_of[slot]
    }

    pub fn group(&self, slot: Slot) -> &Group {
        &self.groups[self.group_of[slot]]
    }
}

impl Repairs {
    /// Providers limit or pause repairs when several nodes fail, by rules that are not all stated.
    fn of(index: &Index<'_>, id: NodeId, is_alone: bool) -> Option<Self> {
        let (node, settings) = (index.node(id), index.settings);
        let repair = settings
            .provider
            .repair
            .filter(|_| !node.is_control_plane() && settings.provider.could_run(node))?;
        let is_down = node.ready.is_some_and(|ready| ready != Ready::True);
        let since = is_down.then(|| index.past(node.ready_changed).unwrap_or(Time(-1)));
        // A repair that is long overdue is evidently off.
        if since.is_some_and(|since| since + repair.after.1 + repair.takes.1 < Time::ZERO) {
            return None;
        }
        let surely = match settings.node_repair {
            RepairSetting::Off => return None,
            RepairSetting::On => true,
            RepairSetting::Auto => is_alone && !is_down && repair.is_on_for(node),
        };
        Some(Self { surely, since })
    }
}

impl Fencing {
    fn of(ground: &Ground<'_>, id: NodeId, loses_fencer: bool) -> Self {
        let (index, node) = (ground.index, ground.index.node(id));
        if index.settings.fence_delay().is_none() {
            return Self::default();
        }
        let selected = match index.settings.fencer.as_ref().map(|fencer| &fencer.rules) {
            Some(Some(rules)) if !rules.nodes.iter().any(|it| it.selects(node)) => Selected::No,
            Some(rules) if rules.is_none() || loses_fencer => Selected::Perhaps,
            _ => Selected::Yes,
        };
        Self {
            selected,
            is_member: ground.etcd.each_ref().map(|members| members.binary_search(&id).is_ok()),
            held_until: index.cluster.hold_on(node).and_then(|hold| index.future(hold.until)),
            is_fenced: Mark::of(node) == Mark::Own && node.ready == Some(Ready::Unknown),
        }
    }
}

impl Role {
    /// Whether the node is down and tainted, and the scenario leaves it so.
    pub fn is_at_rest(&self) -> bool {
        let Standing { state, last_heard, .. } = self.standing;
        let is_tainted = |fault: Fault| state.tainted[fault as usize];
        self.script.is_empty()
            && last_heard.is_none()
            && state.ready.and_then(Fault::of).is_some_and(is_tainted)
    }

    /// Whether the node is down, or will be at some time.
    pub fn fails(&self) -> bool {
        self.standing.is_troubled()
            || self
                .script
                .iter()
                .any(|(_, action)| action.is_failure() || *action == Action::OutOfService)
    }
}
