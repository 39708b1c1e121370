//! Ready against desired replicas.

use nodeloss_index::{Workload, WorkloadId};
use nodeloss_model::Replaces;

use super::{Focus, Replicas};
use crate::Observation;

/// For each workload whose pods are not tied to their nodes.
pub fn replicas(observation: &Observation<'_>, focus: &Focus) -> Vec<Replicas> {
    let index = &observation.index;
    let count = |(id, workload): (WorkloadId, &Workload)| {
        let replaces = index.replaces(*workload.pods.first()?);
        if replaces.is_per_node() || !focus.has_workload(observation, id) {
            return None;
        }
        let name = workload.title.clone();
        let mut counts = Replicas { name, desired: 0, ready: 0, lost: 0, pending: 0, starting: 0 };
        for &id in &workload.pods {
            let pod = index.pod(id);
            let is_lost = observation.is_on_lost_node(id);
            let is_wanted = replaces == Replaces::Never || index.replaces(id).waits_until_gone();
            counts.desired += usize::from(!pod.terminating || is_wanted);
            match () {
                () if is_lost => counts.lost += 1,
                () if pod.terminating => {}
                () if pod.node.is_none() => counts.pending += 1,
                () if pod.ready => counts.ready += 1,
                () => counts.starting += 1,
            }
        }
        let top = index.cluster.owners.get(&(workload.kind.clone(), workload.name.clone()));
        let declared = top.filter(|top| top.job.is_none()).and_then(|top| top.replicas);
        Some(Replicas { desired: declared.unwrap_or(counts.desired), ..counts })
    };
    index.workload_ids().zip(index.workloads()).filter_map(count).collect()
}
