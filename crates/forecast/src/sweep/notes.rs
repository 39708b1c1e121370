//! What a sweep assumes, and what it could not judge.

use std::collections::BTreeMap;

use nodeloss_index::ASSUMED_STARTUP;
use nodeloss_model::{NODE_LEASES, NodeId, Text, count, listed};

use crate::baseline::Baseline;
use crate::report::autoscaling;
use crate::report::notes::{fencer, rescuer};

pub(super) fn notes(
    baseline: &Baseline<'_>,
    zones: &BTreeMap<&Text, Vec<NodeId>>,
    has_objectives: bool,
) -> Vec<String> {
    let (index, cluster) = (baseline.index, baseline.index.cluster);
    let down = baseline.failing.iter().map(|node| &cluster.nodes[*node].name);
    let mut is_zoned = vec![false; cluster.nodes.len()];
    zones.values().flatten().for_each(|node| is_zoned[*node] = true);
    let unzoned = is_zoned.iter().filter(|is_zoned| !**is_zoned).count();
    let has_total_loss =
        cluster.nodes.len() == 1 || zones.values().any(|nodes| nodes.len() == cluster.nodes.len());
    let strays = index.pods_on_missing_nodes();
    let workloads = index.workloads().iter();
    let assumed = workloads
        .filter(|workload| workload.startup.is_none() && !workload.pods.is_empty())
        .count();
    let has_leases = cluster.leases.keys().any(|name| &*name.namespace == NODE_LEASES);
    let how_far = if has_leases {
        ""
    } else {
        " The input has no node Leases, so it does not show how long they have been silent."
    };
    let notes = [
        fencer(index.settings),
        rescuer(index.settings),
        autoscaling::assumptions(index),
        baseline.importances.note.clone(),
        (down.len() > 0).then(|| {
            let down = listed(down, 3);
            format!(
                "Nodes that are already down are included in every loss: {down}. Each row lists \
                 only the workloads on the nodes that it names.{how_far}"
            )
        }),
        (unzoned > 0).then(|| {
            let nodes = count(unzoned, "node");
            format!(
                "No zone loss includes the {nodes} without a zone label (or the --by label). Each \
                 is still swept alone."
            )
        }),
        (has_total_loss && has_objectives).then(|| {
            "Objectives are not checked against the loss of every node at once.".to_owned()
        }),
        (assumed > 0 && index.settings.startup_time.is_none()).then(|| {
            let workloads = count(assumed, "workload");
            format!(
                "A start-up time of {ASSUMED_STARTUP} is assumed for {workloads} (--startup-time \
                 sets it)."
            )
        }),
        (!cluster.forbidden.is_empty()).then(|| {
            format!("Not judged: not allowed to list {}.", listed(&cluster.forbidden, usize::MAX))
        }),
        (strays > 0).then(|| {
            format!("Not judged: {} on nodes that are not in the input.", count(strays, "pod"))
        }),
    ];
    notes.into_iter().flatten().collect()
}
