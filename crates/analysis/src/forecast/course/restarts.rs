//! The controller's stops and starts.

use std::collections::BTreeSet;

use nodeloss_engine::{Lifecycle, NodeKey};
use nodeloss_model::{Ready, Rules, Span};

use super::{Cue, Player};
use crate::forecast::cast::Slot;
use crate::forecast::history::Change;
use crate::forecast::luck::Order;

/// From a new controller manager's start, or its election, to its first pass.
const CONTROLLER_START: Span = Span::secs(5);
/// A candidate tries for the leader's Lease this often.
const ELECTION_RETRY: Span = Span::secs(2);

impl Player<'_> {
    /// Another starts soon, unless the control plane is out.
    pub(super) fn stop_controller(&mut self) {
        (self.running, self.pass) = (false, None);
        self.cues.retain(|(.., cue)| ![Cue::ControllerUp, Cue::Settled].contains(cue));
        (0..self.actors.len()).for_each(|slot| self.happen(slot, Change::ControllerDown));
        if self.blackout {
            return;
        }
        let (least, most) = match self.settings.leader_lease {
            // The old leader last renewed up to one retry ago, and a candidate looks as often.
            lease if self.settings.leader_elect => (
                (lease - ELECTION_RETRY).max(Span::ZERO),
                lease + ELECTION_RETRY * 2 + CONTROLLER_START,
            ),
            _ => (Span::ZERO, CONTROLLER_START),
        };
        // Its start sets the phase of every later pass, so it is drawn as finely.
        let share = match self.luck.order {
            Order::Shuffled => self.luck.lag.draw(&mut self.rng),
            _ => self.luck.phase.0 as f64 / self.settings.monitor_period.0 as f64,
        };
        self.cue(self.now + least + (most - least).scaled(share), Cue::ControllerUp);
    }

    pub(super) fn start_controller(&mut self) {
        self.running = self.settings.controllers.node_lifecycle();
        (self.engine, self.tainter_held) = (Lifecycle::new(self.settings, self.now), self.now);
        self.introduce_nodes();
        if self.settings.rules == Rules::Nodeloss {
            self.cue(self.now + Lifecycle::settling_time(self.settings), Cue::Settled);
            self.restart_fencer(self.now);
            let tainted = self.tainted_slots();
            for slot in 0..self.actors.len() {
                if tainted.contains(&slot) || self.actors[slot].state.ready == Some(Ready::Unknown)
                {
                    self.happen(slot, Change::Gated(true));
                }
            }
        }
        (0..self.actors.len()).for_each(|slot| self.happen(slot, Change::ControllerUp));
    }

    pub(super) fn settle(&mut self) {
        // Whether a node has an overdue pod is not known here, so it is drawn.
        let tainted = self.tainted_slots();
        for slot in 0..self.actors.len() {
            if tainted.contains(&slot) && self.luck.lag.flip(&mut self.rng) {
                self.engine.request_turn(self.now, NodeKey(slot));
            } else {
                self.happen(slot, Change::Gated(false));
            }
        }
    }

    fn tainted_slots(&self) -> BTreeSet<Slot> {
        (0..self.actors.len())
            .filter(|slot| self.actors[*slot].state.tainted.contains(&true))
            .collect()
    }
}
