//! What a scenario does to the control plane: outages, and elections.

use std::collections::BTreeSet;

use nodeloss_index::Configuration;
use nodeloss_model::{Action, NodeId, Step, Time};

use crate::baseline::Baseline;

/// After each time that has steps, the nodes of the control plane that have stopped.
pub(crate) fn stopped_hosts(
    baseline: &Baseline<'_>,
    steps: &[Step],
) -> Vec<(Time, BTreeSet<NodeId>)> {
    let parts = &baseline.dependencies.control_plane;
    let is_host = |node: &NodeId| parts.iter().any(|hosts| hosts.nodes.contains(node));
    let mut stopped = BTreeSet::new();
    let after = |steps: &[Step]| {
        for step in steps {
            let nodes = step.nodes.iter().filter_map(|name| baseline.index.node_named(name));
            match step.action {
                Action::Silence | Action::Terminate => stopped.extend(nodes.filter(is_host)),
                Action::Recover | Action::NotReady => {
                    nodes.for_each(|node| _ = stopped.remove(&node))
                }
                _ => {}
            }
        }
        (steps[0].at, stopped.clone())
    };
    let steps = if parts.is_empty() { &[] } else { steps };
    steps.chunk_by(|a, b| a.at == b.at).map(after).collect()
}

/// When the control plane is sure to fail (`true`), and when it returns.
pub(super) fn outages(baseline: &Baseline<'_>, steps: &[Step]) -> Vec<(Time, bool)> {
    let mut changes: Vec<(Time, bool)> = Vec::new();
    for (at, stopped) in stopped_hosts(baseline, steps) {
        let mut parts = baseline.dependencies.control_plane.iter();
        let is_out =
            parts.any(|hosts| hosts.are_known && hosts.fail_without(baseline.index, &stopped));
        if is_out != changes.last().is_some_and(|(_, was_out)| *was_out) {
            changes.push((at, is_out));
        }
    }
    changes
}

/// Losing the leading controller's node is a restart, on another node.
pub(crate) fn add_elections(
    baseline: &Baseline<'_>,
    configuration: &Configuration,
    steps: &mut Vec<Step>,
) {
    let leader =
        configuration.leader_host.as_deref().filter(|_| configuration.settings.leader_elect);
    let stops_leader = |step: &Step| {
        [Action::Silence, Action::Terminate].contains(&step.action)
            && step.nodes.iter().any(|node| Some(&**node) == leader)
    };
    let is_outage = |at: Time| outages(baseline, steps).contains(&(at, true));
    if let Some(position) =
        steps.iter().position(stops_leader).filter(|step| !is_outage(steps[*step].at))
    {
        let election =
            Step { at: steps[position].at, action: Action::RestartController, nodes: Vec::new() };
        steps.insert(position + 1, election);
    }
}
