//! When the engine's decisions land in the cluster.

use nodeloss_engine::NodeAction;
use nodeloss_model::{Ready, Rules, Span, Time};
use rustc_hash::FxHashMap;

use super::{PaceChange, Player};
use crate::forecast::history::Change;
use crate::forecast::throttle::PassWork;

impl Player<'_> {
    /// Writes what the engine has decided, through the client's rate limit. Returns how long that takes.
    pub(super) fn carry_out(&mut self) -> Span {
        let actions: Vec<_> = std::iter::from_fn(|| self.engine.poll_action()).collect();
        if actions.is_empty() {
            return Span::ZERO;
        }
        let work = self.work(&actions);
        let (least, most) = work.duration(self.settings);
        let duration = least + self.lag(most - least);
        let share = self.luck.lag.draw(&mut self.rng);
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

    /// Any node of a group may stand in any of its slots, so the counts of pods are bounds.
    fn work(&self, actions: &[NodeAction]) -> PassWork {
        let mut work = PassWork::default();
        let mut marked: FxHashMap<usize, usize> = FxHashMap::default();
        for action in actions {
            match action {
                NodeAction::MarkUnknown { .. } => work.verdicts += 1,
                NodeAction::AddTaint { .. } | NodeAction::RemoveTaint { .. } => {
                    work.taint_changes += 1
                }
                NodeAction::MarkPodsNotReady { node } => {
                    let before = marked.entry(self.cast.group_id(node.0)).or_default();
                    let slots = &self.cast.group(node.0).slots;
                    work.pods.0 += self.cast.loads[slots.end - 1 - *before].0;
                    work.pods.1 += self.cast.loads[slots.start + *before].1;
                    *before += 1;
                }
                NodeAction::PaceChanged { .. }
                | NodeAction::ReadLease { .. }
                | NodeAction::TurnGranted { .. } => {}
            }
        }
        if self.settings.rules == Rules::Upstream && self.settings.version.release().rereads_leases
        {
            let unknown =
                self.actors.iter().filter(|node| node.state.ready == Some(Ready::Unknown));
            work.lease_reads = work.verdicts + unknown.filter(|node| !node.state.deleted).count();
        }
        work.pods.0 = work.pods.0.min(work.pods.1);
        work
    }

    pub(super) fn record(&mut self, action: NodeAction, at: Time, rest_of_pass: Span) {
        // What is overdue in the cluster is forecast for now.
        let at = at.max(Time::ZERO);
        let (node, change) = match action {
            NodeAction::MarkUnknown { node, .. } => (node, Change::Unknown),
            NodeAction::MarkPodsNotReady { node } => (node, Change::PodsMarked(rest_of_pass)),
            NodeAction::AddTaint { node, fault, .. } => (node, Change::Tainted(fault)),
            NodeAction::RemoveTaint { node, fault, reason } => {
                (node, Change::Untainted(fault, reason))
            }
            NodeAction::TurnGranted { node } => (node, Change::Gated(false)),
            NodeAction::ReadLease { .. } => return,
            NodeAction::PaceChanged { zone, pace, health } => {
                return self.paces.push(PaceChange { at, zone, pace, health });
            }
        };
        let actor = &mut self.actors[node.0];
        let at = actor.history.changes.last().map_or(at, |(last, _)| at.max(*last));
        change.apply(&mut actor.state);
        actor.history.changes.push((at, change));
        if change == Change::Unknown {
            self.call_the_cloud(node.0, at);
            self.await_repair(node.0, at);
            self.note_verdict(node.0, at);
        }
    }
}
