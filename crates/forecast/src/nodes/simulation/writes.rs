//! When the engine's decisions land in the cluster.

use nodeloss_engine::{NodeAction, stays_ready_in_mass_failure};
use nodeloss_model::{Ready, Rules, Span, Time};
use rustc_hash::FxHashMap;

use super::Simulation;
use crate::nodes::{Change, PaceChange};
use crate::rate_limits::PassWork;

impl Simulation<'_> {
    /// Writes what the engine has decided, through the client's rate limit. Returns how long that takes.
    pub(super) fn write_decisions(&mut self) -> Span {
        let actions: Vec<_> = std::iter::from_fn(|| self.engine.poll_action()).collect();
        if actions.is_empty() {
            return Span::ZERO;
        }
        let work = self.work(&actions);
        let (least, most) = work.duration(self.settings);
        let duration = least + self.lag(most - least);
        let share = self.draws.lag.draw(&mut self.rng);
        let turn = self.now + work.turn(duration).scaled(share);
        let taints_land = self.now + work.taint_delay(self.settings, duration).scaled(share);
        self.tainter_held = self.tainter_held.max(taints_land);
        for action in actions {
            let at = match action {
                NodeAction::AddTaint { .. } | NodeAction::RemoveTaint { .. } => taints_land,
                NodeAction::PaceChanged { .. }
                | NodeAction::ReadLease { .. }
                | NodeAction::TurnGranted { .. } => self.now,
                NodeAction::MarkUnknown { .. } | NodeAction::MarkPodsNotReady { .. } => turn,
            };
            self.record(action, at, self.now + duration - at);
        }
        duration
    }

    /// Any node of a group may stand in any of its positions, so the counts of pods are bounds.
    fn work(&self, actions: &[NodeAction]) -> PassWork {
        let mut work = PassWork::default();
        let mut marked: FxHashMap<usize, usize> = FxHashMap::default();
        for action in actions {
            match action {
                NodeAction::MarkUnknown { .. } => work.marked_unknown += 1,
                NodeAction::AddTaint { .. } | NodeAction::RemoveTaint { .. } => {
                    work.taint_changes += 1
                }
                NodeAction::MarkPodsNotReady { node } => {
                    let before = marked.entry(self.scenario.group_id(node.0)).or_default();
                    let positions = &self.scenario.group(node.0).positions;
                    work.pods.0 += self.scenario.loads[positions.end - 1 - *before].0;
                    work.pods.1 += self.scenario.loads[positions.start + *before].1;
                    *before += 1;
                }
                NodeAction::PaceChanged { .. }
                | NodeAction::ReadLease { .. }
                | NodeAction::TurnGranted { .. } => {}
            }
        }
        if self.settings.rules == Rules::Upstream && self.settings.version.release().rereads_leases
        {
            let unknown = self.nodes.iter().filter(|node| node.state.ready == Some(Ready::Unknown));
            work.lease_reads =
                work.marked_unknown + unknown.filter(|node| !node.state.deleted).count();
        }
        work.pods.0 = work.pods.0.min(work.pods.1);
        work
    }

    fn leaves_last_pods_ready(&self) -> bool {
        stays_ready_in_mass_failure(self.settings, false) && self.engine.is_mass_failure(self.now)
    }

    pub(super) fn record(&mut self, action: NodeAction, at: Time, rest_of_pass: Span) {
        // What is overdue in the cluster is forecast for now.
        let at = at.max(Time::ZERO);
        let (node, change) = match action {
            NodeAction::MarkUnknown { node, .. } => (node, Change::Unknown),
            NodeAction::MarkPodsNotReady { node } if self.leaves_last_pods_ready() => {
                self.left_ready.push(node.0);
                (node, Change::SparePodsMarked(rest_of_pass))
            }
            NodeAction::MarkPodsNotReady { node } => (node, Change::PodsMarked(rest_of_pass)),
            NodeAction::AddTaint { node, fault, .. } => (node, Change::Tainted(fault)),
            NodeAction::RemoveTaint { node, fault, reason } => {
                (node, Change::Untainted(fault, reason))
            }
            NodeAction::TurnGranted { node } => (node, Change::Paused(false)),
            NodeAction::ReadLease { .. } => return,
            NodeAction::PaceChanged { zone, pace, health } => {
                return self.paces.push(PaceChange { at, zone, pace, health });
            }
        };
        let simulated = &mut self.nodes[node.0];
        let at = simulated.timeline.changes.last().map_or(at, |(last, _)| at.max(*last));
        change.apply(&mut simulated.state);
        simulated.timeline.changes.push((at, change));
        if change == Change::Unknown {
            self.await_cloud_deletion(node.0, at);
            self.await_repair(node.0, at);
            self.note_unknown(node.0, at);
        }
    }
}
