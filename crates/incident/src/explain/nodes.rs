//! Each node's state, in a word and in a few sentences.

use nodeloss_engine::{Fault, Pace};
use nodeloss_model::{Effect, Node, NodeId, OUT_OF_SERVICE, Ready, Span, Taint, Time, listed};

use super::zones::{self, Turn, Zones, fault_tainted};
use super::{Analysis, NodeReport, NodeState, PodState, Step, ZoneState};
use crate::{Observation, Stamp, about};

/// A node this young that is not Ready may simply be joining.
const JOINING: Span = Span::secs(300);

pub(super) fn state(observation: &Observation<'_>, zones: &Zones, id: NodeId) -> NodeState {
    let status = observation.statuses[id];
    match zones::state(zones.queues[status.zone].pace, observation.index.settings) {
        _ if overdue_action(observation, zones, id).is_some() => NodeState::ControllerStalled,
        _ if status.is_tainted && (status.is_down || !status.is_silent) => NodeState::Tainted,
        _ if !status.is_down && status.is_silent => NodeState::Overdue,
        _ if !status.is_down => NodeState::Healthy,
        ZoneState::AllZonesDown => NodeState::AllZonesDown,
        ZoneState::Halted => NodeState::Halted,
        ZoneState::Normal | ZoneState::Slowed => NodeState::Queued,
    }
}

/// What the controller should have done to the node, and by when, if it is well past that.
pub(super) fn overdue_action(
    observation: &Observation<'_>,
    zones: &Zones,
    id: NodeId,
) -> Option<(&'static str, Time)> {
    let (node, status, settings) =
        (observation.index.node(id), observation.statuses[id], observation.index.settings);
    let missed = |due: Time| Some(due).filter(|due| observation.now > *due + zones.allowed_lag);
    let has_taint = fault_tainted(node).is_some();
    if status.is_silent && node.ready != Some(Ready::Unknown) {
        // A node that has never posted its status has a grace period of its own.
        let extra = if node.ready.is_none() { settings.startup_grace } else { Span::ZERO };
        if let Some(due) =
            zones.detection(observation, id).and_then(|window| missed(window.1.0 + extra))
        {
            return Some(("marked Unknown", due));
        }
    }
    match (status.is_down, has_taint) {
        (true, false) if !status.is_tainted => {
            let is_off = !settings.controllers.node_lifecycle();
            let due = zones.stalled[status.zone].or(is_off.then_some(observation.now));
            due.map(|due| ("tainted", due))
        }
        (false, true) => {
            let since = node.ready_changed.max(fault_tainted(node).flatten())?;
            missed(since + settings.monitor_period).map(|due| ("untainted", due))
        }
        _ => None,
    }
}

pub(super) fn is_fenced(node: &Node) -> bool {
    node.taints.iter().any(|(taint, _)| &*taint.key == OUT_OF_SERVICE)
}

impl Analysis<'_> {
    pub(super) fn node(&self, id: NodeId) -> NodeReport {
        let (observation, state) = (self.observation, self.states[id]);
        let (node, status) = (observation.index.node(id), observation.statuses[id]);
        let is_troubled = self.is_troubled(id);
        let is_waiting = matches!(state, NodeState::Queued | NodeState::Overdue);
        let sentences = [
            self.heartbeat(id),
            nodeloss_index::witnesses_say(observation.index.cluster, node),
            self.readiness(id),
            self.next_action(id),
            self.taints(id),
        ];
        let sentences = sentences.into_iter().flatten().filter(|_| state != NodeState::Healthy);
        NodeReport {
            state,
            zone: observation.zones[status.zone].clone(),
            ready: node.ready.map(|ready| match ready {
                Ready::True => "True",
                Ready::False => "False",
                Ready::Unknown => "Unknown",
            }),
            cordoned: node.cordoned,
            last_heartbeat: status.heard.map(Stamp::whole),
            taint_between: self.zones.turns.get(&id).filter(|_| is_waiting).map(|turn| turn.window),
            why: sentences.collect::<Vec<_>>().join(" "),
            steps: if is_troubled { self.node_steps(id) } else { Vec::new() },
            is_troubled,
        }
    }

    /// A healthy node may keep a NoExecute taint for good, to reserve it for the pods that stay.
    pub(super) fn is_troubled(&self, id: NodeId) -> bool {
        let (node, status) = (self.observation.index.node(id), self.observation.statuses[id]);
        let is_leaving = |pod| {
            matches!(self.countdowns[pod].state, PodState::CountingDown | PodState::EvictionOverdue)
        };
        status.is_lost()
            || status.is_tainted
                && (is_fenced(node)
                    || fault_tainted(node).is_some()
                    || self.observation.index.pods_on[id].iter().any(is_leaving))
    }

    /// Whether the evidence points away from the nodes, so that nothing should be done to them.
    pub(super) fn suspects_api_path(&self, id: NodeId) -> bool {
        self.observation.statuses[id].is_silent && self.zones.stopped_together.is_some()
    }

    /// Whether it is marked Unknown, and has sent no heartbeat since.
    pub(super) fn may_be_off(&self, id: NodeId) -> bool {
        let (node, status) = (self.observation.index.node(id), self.observation.statuses[id]);
        node.ready == Some(Ready::Unknown) && (status.is_silent || status.heard.is_none())
    }

    fn node_steps(&self, id: NodeId) -> Vec<Step> {
        let (index, kubectl) = (&self.observation.index, self.kubectl);
        let (node, status) = (index.node(id), self.observation.statuses[id]);
        if self.suspects_api_path(id) {
            return vec![kubectl.check_api_path(), kubectl.diagnose()];
        }
        let mut steps = vec![kubectl.describe_node(node)];
        if is_fenced(node) {
            steps.push(kubectl.unfence(node, status.is_lost()));
        } else if status.is_lost() {
            steps.extend([
                kubectl.diagnose(),
                kubectl.restart_kubelet(node, self.gain_of_return(id)),
            ]);
            let fence = self.gain_of_fence(id);
            steps.extend(fence.map(|gain| kubectl.fence(node, self.may_be_off(id), gain)));
            steps
                .extend(self.gain_of_node_deletion(id).map(|gain| kubectl.delete_node(node, gain)));
        }
        steps
    }

    fn heartbeat(&self, id: NodeId) -> Option<String> {
        let (observation, status) = (self.observation, self.observation.statuses[id]);
        Some(match (status.heard, observation.index.node(id).status_posted) {
            (Some(heard), _) => format!("Last heartbeat {}.", observation.when(heard)),
            (None, Some(posted)) => format!(
                "It has no Lease. It last posted its status at {}, which can be minutes older \
                 than its last heartbeat.",
                observation.when(posted)
            ),
            (None, None) => return None,
        })
    }

    fn readiness(&self, id: NodeId) -> Option<String> {
        let observation = self.observation;
        let (node, status) = (observation.index.node(id), observation.statuses[id]);
        let since =
            node.ready_changed.map(|at| format!(" since {}", Stamp(at).near(observation.now)));
        let since = since.unwrap_or_default();
        let mut text = match node.ready? {
            Ready::True => return None,
            Ready::Unknown if self.may_be_off(id) => format!(
                "Ready=Unknown{since}: the machine is off, or cut off with its pods still running."
            ),
            Ready::Unknown => format!(
                "Ready=Unknown{since}, but its kubelet sends heartbeats again. The node turns \
                 Ready when the kubelet next posts its status."
            ),
            Ready::False => {
                let complaint = observation
                    .evidence
                    .complaint(&node.name)
                    .map(|message| format!(" ({message})"));
                let machine = match status.is_silent {
                    true => "Its heartbeats have stopped since then",
                    false => "The machine is up, and its pods may be running",
                };
                let complaint = complaint.unwrap_or_default();
                format!("Ready=False{since}, as reported by its kubelet{complaint}. {machine}.")
            }
        };
        if let Some(age) = node.created.map(|at| observation.now - at).filter(|age| *age < JOINING)
            && node.ready == Some(Ready::False)
            && node
                .ready_changed
                .zip(node.created)
                .is_some_and(|(at, made)| at - made <= Span::secs(5))
        {
            text += &format!(" It is only {} old, and may still be joining.", about(age));
        }
        Some(text)
    }

    fn next_action(&self, id: NodeId) -> Option<String> {
        let (observation, zones) = (self.observation, &self.zones);
        Some(match self.states[id] {
            NodeState::ControllerStalled => {
                let (action, due) = overdue_action(observation, zones, id)?;
                format!("It should have been {action} by {}.", observation.when(due))
            }
            NodeState::Overdue => {
                let detection = zones.detection(observation, id)?;
                format!(
                    "It still shows Ready. Unless a heartbeat arrives, it will be marked Unknown \
                     at {detection}."
                )
            }
            NodeState::Queued => match zones.turns.get(&id)? {
                Turn { window, waiting: 1, .. } => {
                    format!("It is next in its zone's queue, and will be tainted at {window}.")
                }
                Turn { window, place: Some(place), waiting } => {
                    format!(
                        "It is number {place} of {waiting} in its zone's queue, and will be \
                         tainted at {window}."
                    )
                }
                Turn { window, place: None, waiting } => format!(
                    "It is one of {waiting} in its zone's queue, which has no set order, and \
                     will be tainted at {window}."
                ),
            },
            NodeState::Halted => {
                "It is not tainted, because eviction is halted in its zone.".to_owned()
            }
            NodeState::AllZonesDown => {
                "It is not tainted, because eviction stops when every zone is down.".to_owned()
            }
            NodeState::Tainted | NodeState::Healthy => return None,
        })
    }

    fn taints(&self, id: NodeId) -> Option<String> {
        let observation = self.observation;
        let (node, status) = (observation.index.node(id), observation.statuses[id]);
        let no_execute = node.taints.iter().filter(|(taint, _)| taint.effect == Effect::NoExecute);
        let shown = no_execute.map(|(taint, added)| {
            let at = added.map(|at| format!(" at {}", Stamp(at).near(observation.now)));
            format!("{}:NoExecute{}", Taint::short_key(&taint.key), at.unwrap_or_default())
        });
        let mut text =
            format!("Tainted {}.", Some(listed(shown, 3)).filter(|_| status.is_tainted)?);
        let is_halted = self.zones.queues[status.zone].pace >= Pace::Halted;
        match (fault_tainted(node), node.ready.and_then(Fault::of)) {
            (Some(_), None) if self.states[id] == NodeState::Tainted => {
                text +=
                    " It is Ready again, so the controller's next node check removes the taint.";
            }
            (Some(_), Some(_)) if is_halted => {
                text += " The taint stays, although eviction is now halted in its zone."
            }
            _ => {}
        }
        if is_fenced(node) {
            text += " That taint is safe only if you first confirm that the machine is off.";
            if status.heard.is_some() && !status.is_silent {
                text += " Its kubelet still sends heartbeats, so the machine is on.";
            }
        }
        if let Some(hold) =
            observation.index.cluster.hold_on(node).filter(|hold| hold.until > observation.now)
        {
            let what = if hold.stops_deletions { "evictions are" } else { "fencing is" };
            text += &format!(" Its {what} on hold until {}.", observation.when(hold.until));
        }
        Some(text)
    }
}
