//! The controller's stops and starts.

use std::collections::BTreeSet;

use nodeloss_engine::{Lifecycle, NodeKey};
use nodeloss_model::{Ready, Rules, Span};

use super::{Event, Simulation};
use crate::nodes::Change;
use crate::nodes::draws::Order;

/// From a new controller manager's start, or its election, to its first pass.
const CONTROLLER_START: Span = Span::secs(5);
/// A candidate tries for the leader's Lease this often.
const ELECTION_RETRY: Span = Span::secs(2);

impl Simulation<'_> {
    /// Another starts soon, unless the control plane is out.
    pub(super) fn stop_controller(&mut self) {
        (self.running, self.pass) = (false, None);
        self.events.retain(|(.., event)| ![Event::ControllerUp, Event::Settled].contains(event));
        (0..self.nodes.len()).for_each(|node| self.change_node(node, Change::ControllerDown));
        if self.outage {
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
        let share = match self.draws.order {
            Order::Shuffled => self.draws.lag.draw(&mut self.rng),
            _ => self.draws.phase.0 as f64 / self.settings.monitor_period.0 as f64,
        };
        self.plan(self.now + least + (most - least).scaled(share), Event::ControllerUp);
    }

    pub(super) fn start_controller(&mut self) {
        self.running = self.settings.controllers.node_lifecycle();
        (self.engine, self.tainter_held) = (Lifecycle::new(self.settings, self.now), self.now);
        self.introduce_nodes();
        if self.settings.rules == Rules::Nodeloss {
            self.plan(self.now + Lifecycle::settling_time(self.settings), Event::Settled);
            self.restart_fencer(self.now);
            let tainted = self.tainted_slots();
            for node in 0..self.nodes.len() {
                if tainted.contains(&node) || self.nodes[node].state.ready == Some(Ready::Unknown) {
                    self.change_node(node, Change::Paused(true));
                }
            }
        }
        (0..self.nodes.len()).for_each(|node| self.change_node(node, Change::ControllerUp));
    }

    pub(super) fn settle(&mut self) {
        // Whether a node has an overdue pod is not known here, so it is drawn.
        let tainted = self.tainted_slots();
        for node in 0..self.nodes.len() {
            if tainted.contains(&node) && self.draws.lag.flip(&mut self.rng) {
                self.engine.request_turn(self.now, NodeKey(node));
            } else {
                self.change_node(node, Change::Paused(false));
            }
        }
    }

    fn tainted_slots(&self) -> BTreeSet<usize> {
        (0..self.nodes.len())
            .filter(|node| self.nodes[*node].state.tainted.contains(&true))
            .collect()
    }
}
