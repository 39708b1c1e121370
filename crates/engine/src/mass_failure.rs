//! When nearly every node goes silent at once, the fault is more likely the path to the API server
//! than the nodes. Marking all their pods not Ready would then empty Services that still work.

use nodeloss_model::{Rules, Settings};

use crate::ZoneHealth;

/// Whether at least two, and three quarters, of the cluster's counted nodes are down. Count the
/// nodes that are silent and not yet marked Unknown as down too.
pub fn is_mass_failure(zones: &[ZoneHealth]) -> bool {
    let nodes: usize = zones.iter().map(|zone| zone.nodes).sum();
    let down: usize = zones.iter().map(|zone| zone.not_ready).sum();
    down > 1 && down * 4 >= nodes * 3
}

/// Whether a Ready pod on an Unknown node is left Ready during a mass failure.
///
/// `has_other_ready_pod` is whether its workload has a Ready pod, not being deleted, on a node that
/// is Ready and still heard from.
pub fn stays_ready_in_mass_failure(settings: &Settings, has_other_ready_pod: bool) -> bool {
    settings.rules == Rules::Nodeloss && (settings.readiness_brake || !has_other_ready_pod)
}
