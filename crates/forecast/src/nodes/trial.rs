//! What happens to all the affected nodes in one trial.

use nodeloss_engine::fencing::Objection;
use nodeloss_engine::rescue::Obstacle;
use nodeloss_engine::{Pace, ZoneHealth, ZoneKey};
use nodeloss_model::Time;

use super::{Change, NodeTimeline};
use crate::scenario::NodeScenario;

/// In a large loss, nodes can return or be deleted at thousands of different times. Pending pods are
/// tried again at no more than about twice this many of them.
const TURNING_POINTS: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeTrial {
    /// By position. Within each class, in the order in which they are fenced or tainted.
    pub timelines: Vec<NodeTimeline>,
    pub paces: Vec<PaceChange>,
    /// When a Pending pod's prospects may change, in order.
    pub turning_points: Vec<Time>,
    /// From then on, no node that is going to fail takes a pod that needs a Ready one.
    pub closed_at: Time,
    /// When a provider first begins a repair.
    pub repair_begins: Option<Time>,
    /// Why some node is never fenced, where a controller fences.
    pub objection: Option<Objection>,
    /// Why some node is not rescued at once, where a controller rescues.
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PaceChange {
    pub at: Time,
    pub zone: ZoneKey,
    pub pace: Pace,
    pub health: ZoneHealth,
}

impl NodeTrial {
    pub(super) fn new(
        scenario: &NodeScenario,
        mut timelines: Vec<NodeTimeline>,
        paces: Vec<PaceChange>,
        objection: Option<Objection>,
    ) -> Self {
        for group in &scenario.groups {
            let key = |timeline: &NodeTimeline| {
                // A taint that stays does more than an earlier one that is taken off again.
                let untainted = !timeline.state_at(Time::MAX).tainted.contains(&true);
                let fenced = timeline.powered_off().unwrap_or(Time::MAX);
                (
                    fenced,
                    timeline.rescue_deletes().unwrap_or(Time::MAX),
                    untainted,
                    timeline.first_taint().unwrap_or(Time::MAX),
                )
            };
            let times = |timeline: &NodeTimeline| {
                timeline.changes.iter().map(|(at, _)| *at).collect::<Vec<_>>()
            };
            timelines[group.positions.clone()]
                .sort_by_cached_key(|timeline| (key(timeline), times(timeline)));
        }
        let changes = timelines.iter().flat_map(|timeline| &timeline.changes);
        let mut points: Vec<Time> = changes
            .filter(|(_, change)| {
                !matches!(change, Change::Tainted(_) | Change::RescueDeletes { .. })
                    && change.marking().is_none()
            })
            .map(|(at, _)| *at)
            .collect();
        points.sort_unstable();
        points.dedup();
        let kept = TURNING_POINTS + 4 * scenario.step_times.len();
        if points.len() > 2 * kept {
            let later = points.split_off(kept);
            points.extend(later.chunks(later.len().div_ceil(kept)).filter_map(<[Time]>::last));
        }
        Self {
            closed_at: timelines
                .iter()
                .map(NodeTimeline::last_misleading)
                .max()
                .unwrap_or(Time::MIN),
            repair_begins: timelines.iter().filter_map(NodeTimeline::repair_begins).min(),
            turning_points: points,
            timelines,
            paces,
            objection,
            obstacle: None,
        }
    }
}
